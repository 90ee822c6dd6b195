// Kernels that treat each element on its own: gather, pooling, sum or product, and activation.
#pragma once
#include "common.cuh"

// The chunk of a matrix that falls to this thread. Its row may be past the last.
struct Place {
    size_t row;
    uint32_t column;
};

__device__ __forceinline__ Place place_in(uint32_t width) {
    const uint32_t chunk = blockIdx.x * ROW_THREADS + threadIdx.x, chunks = width / CHUNK;
    return {chunk / chunks, chunk % chunks * CHUNK};
}

template <class T> static __device__ void gather_rows(const GatherRows<T>& a) {
    const auto [row, column] = place_in(a.width);
    if (row >= a.rows) return;
    const size_t id = a.ids ? a.ids[row] : 0;
    Chunk x = load(a.table + id * a.width + column);
    for (float& value : x.at) value *= a.scale;
    store(a.out + row * a.width + column, x);
}

template <class T> static __device__ void sum_rows(const SumRows<T>& a) {
    const auto [row, column] = place_in(a.width);
    if (row >= a.sums) return;
    Chunk sum = {};
#pragma unroll 4
    for (uint32_t at = a.starts[row]; at < a.starts[row + 1]; ++at) {
        const Chunk x = load(a.x + size_t(a.ids[at]) * a.width + column);
        for (uint32_t i = 0; i < CHUNK; ++i) sum.at[i] += x.at[i];
    }
    for (uint32_t i = 0; i < CHUNK; ++i) a.out[row * a.width + column + i] = sum.at[i];
}

template <class T> static __device__ void combine_rows(const CombineRows<T>& a) {
    const auto [row, column] = place_in(a.width);
    if (row >= a.rows) return;
    const size_t offset = row * a.width + column;
    Chunk x = load(a.x + offset);
    const Chunk y = a.y ? load(a.y + offset) : Chunk{};
    for (uint32_t i = 0; i < CHUNK; ++i) x.at[i] = (a.product ? x.at[i] * y.at[i] : x.at[i] + y.at[i]) * a.scale;
    store(a.out + offset, x);
}

__device__ __forceinline__ float sigmoid(float x) { return fast_reciprocal(1.0f + fast_exp2(-LOG2_E * x)); }

// Like the ReLU below, this keeps a NaN.
__device__ __forceinline__ float at_most_7(float x) { return x > 7.0f ? 7.0f : x; }

__device__ __forceinline__ void apply(uint32_t activation, Chunk& chunk) {
    if (activation == SILU) {
        for (float& x : chunk.at) x *= sigmoid(x);
    } else if (activation == GELU) {
        for (float& x : chunk.at) x *= 0.5f * (1.0f + erff(x * 0.7071067811865476f));
    } else if (activation == GELU_TANH) {
        // (1 + tanh(u)) / 2 is sigmoid(2u).
        for (float& x : chunk.at) x *= sigmoid(1.5957691216057308f * (x + 0.044715f * x * x * x));
    } else if (activation == SIGMOID) {
        for (float& x : chunk.at) x = sigmoid(x);
    } else if (activation == CLAMPED_SILU) {
        for (float& x : chunk.at) x = at_most_7(x) * sigmoid(1.702f * at_most_7(x));
    } else {
        // Not fmaxf, which would turn a NaN into a plausible zero.
        for (float& x : chunk.at) x = x < 0.0f ? 0.0f : x;
    }
}

template <class T> static __device__ void activate(const Activate<T>& a) {
    const auto [row, column] = place_in(a.width);
    if (row >= a.rows) return;
    const T* from = a.x + row * a.width * (a.gated ? 2 : 1) + column;
    const uint4 first = load_words(from), second = a.gated ? load_words(from + a.width) : first;
    Chunk x = widen<T>(first);
    apply(a.activation, x);
    if (a.gated) {
        const Chunk up = widen<T>(second);
        for (uint32_t i = 0; i < CHUNK; ++i) {
            x.at[i] *= a.activation == CLAMPED_SILU ? 1.0f - at_most_7(-at_most_7(up.at[i])) : up.at[i];
        }
    }
    store(a.out + row * a.width + column, x);
}
