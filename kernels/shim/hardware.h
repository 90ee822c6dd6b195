// Stands in for ../hardware.cuh and CUDA's built-ins, so that g++ compiles the kernels unchanged.
// The 16-bit conversions are the toolkit's own host versions.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <string>
#include <type_traits>

#include "warp.h"

#undef __device__
#undef __forceinline__
#undef __shared__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define threadIdx shim::thread_index
#define blockIdx shim::block_index
#define blockDim shim::block_size

using std::max;
using std::min;

inline void __syncthreads() { shim::sync_threads(); }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline float rsqrtf(float x) { return 1.0f / std::sqrt(x); }
inline float fast_exp2(float x) { return std::exp2(x); }
inline float fast_reciprocal(float x) { return 1.0f / x; }

inline float __shfl_xor_sync(uint32_t lanes, float value, uint32_t flip) {
    if (lanes != 0xffffffff) shim::fail("partial-warp shuffles are not emulated");
    return shim::shuffle(value, threadIdx.x ^ flip);
}

template <class T> void multiply_add(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    const shim::Sums sums = shim::multiply({a[0], a[1], a[2], a[3]}, b0, b1, std::is_same_v<T, __nv_bfloat16>);
    for (int i = 0; i < 4; ++i) c[i] += sums.at[i];
}

namespace shim {

inline void check_alignment(const void* address) {
    if (reinterpret_cast<uintptr_t>(address) % 16) fail("a 16-byte access is misaligned");
}

inline void load_rows(uint32_t (&m)[4], const void* row, bool transposed) {
    check_alignment(row);
    const Words loaded = load_matrices(*static_cast<const Words*>(row), transposed);
    for (int i = 0; i < 4; ++i) m[i] = loaded.at[i];
}

struct Entry {
    void (*run)(const void* arguments);
    uint32_t max_threads;
    const char* name;
};

inline std::map<std::string, Entry> entries;

}  // namespace shim

inline void load_matrices(uint32_t (&m)[4], const void* row) { shim::load_rows(m, row, false); }
inline void load_matrices_transposed(uint32_t (&m)[4], const void* row) { shim::load_rows(m, row, true); }

// A real copy lands at any time before the wait. This one does its worst at both ends: it writes
// NaNs at once, and the data only at the wait.
inline void start_copy(void* shared, const void* global, bool wanted) {
    shim::check_alignment(shared);
    shim::check_alignment(global);
    *static_cast<shim::Words*>(shared) = {~0u, ~0u, ~0u, ~0u};
    shim::push_copy({shared, wanted ? global : nullptr});
}

inline void finish_copies() {
    for (shim::Copy copy = shim::pop_copy(); copy.to; copy = shim::pop_copy()) {
        *static_cast<shim::Words*>(copy.to) = copy.from ? *static_cast<const shim::Words*>(copy.from) : shim::Words{};
    }
}

#define ENTRY(name, Arguments, threads, blocks, ...)                                    \
    static void name(const void* a) { __VA_ARGS__(*static_cast<const Arguments*>(a)); } \
    static const bool name##_is_listed = shim::entries.emplace(#name, shim::Entry{name, threads, #name}).second;
