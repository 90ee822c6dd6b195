// Quantised rows to 16-bit ones. src/ops/packing.rs states the arithmetic.
#pragma once
#include "rows.cuh"

__device__ __forceinline__ float read_number(const uint8_t* numbers, size_t index, uint32_t number, const float* table) {
    if (number == NUMBER_BYTE) return table[numbers[index]];
    if (number == NUMBER_F32) return reinterpret_cast<const float*>(numbers)[index];
    const uint16_t bits = reinterpret_cast<const uint16_t*>(numbers)[index];
    return number == NUMBER_F16 ? unpack<f16>(bits).x : unpack<bf16>(bits).x;
}

// Adds one plane's bits of a chunk to its codes. A `Word` holds those of all eight.
template <class Word>
__device__ __forceinline__ void add_plane(const uint8_t* plane, size_t chunk, uint32_t (&codes)[CHUNK], uint32_t& below) {
    constexpr uint32_t BITS = sizeof(Word);
    if (!plane) return;
    const Word word = reinterpret_cast<const Word*>(plane)[chunk];
#pragma unroll
    for (uint32_t i = 0; i < CHUNK; ++i) codes[i] |= (uint32_t(word >> i * BITS) & ((1u << BITS) - 1)) << below;
    below += BITS;
}

template <class T> static __device__ __forceinline__ void decode_rows(const DecodeRows<T>& a) {
    const auto [row, column] = place_in(a.width);
    if (row >= a.rows) return;
    const size_t source = a.first_row + (a.ids ? a.ids[row] : row), chunk = (source * a.width + column) / CHUNK;
    uint32_t codes[CHUNK] = {}, below = 0;
    add_plane<uint64_t>(a.plane_8, chunk, codes, below);
    add_plane<uint32_t>(a.plane_4, chunk, codes, below);
    add_plane<uint16_t>(a.plane_2, chunk, codes, below);
    add_plane<uint8_t>(a.plane_1, chunk, codes, below);

    const size_t first_group = source * ((a.width + a.group - 1) / a.group);
    const size_t first_block = source * ((a.width + a.block - 1) / a.block);
    float scale = 0, zero = 0, minimum = 0;
    uint32_t group_end = 0;
    Chunk weights;
#pragma unroll
    for (uint32_t i = 0; i < CHUNK; ++i) {
        // Only once, unless groups are no multiple of a chunk.
        if (column + i >= group_end) {
            const uint32_t group = (column + i) / a.group;
            const size_t block = first_block + group * a.group / a.block;
            group_end = (group + 1) * a.group;
            scale = read_number(a.scales, first_group + group, a.scale_number, a.scale_table);
            if (a.block_scales) scale *= read_number(a.block_scales, block, a.block_number, a.block_table);
            float offset = a.offsets ? read_number(a.offsets, first_group + group, a.offset_number, a.offset_table) : 0;
            if (a.block_minima) offset *= read_number(a.block_minima, block, a.block_number, a.block_table);
            zero = a.offsets_are_zeros ? offset : 0;
            minimum = a.offsets_are_zeros ? 0 : offset;
        }
        weights.at[i] = ((a.levels[codes[i]] - zero) * scale - minimum) * a.scale;
    }
    store(a.out + row * a.width + column, weights);
}
