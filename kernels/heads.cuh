// From joined rows to attention's inputs: per-head norms, rotary angles, and each key and value
// sent to its slot.
#pragma once
#include "norm.cuh"

template <class T> static __device__ void split_heads(const SplitHeads<T>& a) {
    const uint32_t thread = blockIdx.x * ROW_THREADS + threadIdx.x;
    const uint32_t heads = a.query_heads + 2 * a.key_heads;
    const uint32_t lane = thread % a.lanes, head = thread / a.lanes % heads;
    const size_t row = thread / a.lanes / heads;
    const bool is_query = head < a.query_heads, is_value = head >= a.query_heads + a.key_heads;

    // A lane holds two chunks: those that turn together or, past them, two neighbours.
    const bool turns = lane * CHUNK < a.pairs;
    const uint32_t first = turns ? lane * CHUNK : lane * 2 * CHUNK;
    const uint32_t second = first + (turns ? a.pairs : CHUNK);
    // Idle lanes stay for the shuffles.
    const bool active = row < a.rows && lane * 2 * CHUNK < a.size;

    Chunk x = {}, y = {};
    if (active) {
        const T* from = a.joined + (row * heads + head) * a.size;
        x = load(from + first);
        y = load(from + second);
    }

    if (a.query_weight) {
        const float mean = a.centred ? reduce_lanes(sum_of(x) + sum_of(y), a.lanes, Sum{}) / a.size : 0.0f;
        float squares = active ? squares_about(x, mean) + squares_about(y, mean) : 0.0f;
        // Where a norm spans all the heads, the lanes of each add up all of them.
        const uint32_t spanned = a.across_heads && !is_value ? (is_query ? a.query_heads : a.key_heads) : 1;
        if (active && spanned > 1) {
            const T* from = a.joined + (row * heads + (is_query ? 0 : a.query_heads)) * a.size;
            squares = 0.0f;
            for (uint32_t other = 0; other < spanned; ++other, from += a.size) {
                squares += squares_about(load(from + first), 0.0f) + squares_about(load(from + second), 0.0f);
            }
        }
        const float scale = rsqrtf(reduce_lanes(squares, a.lanes, Sum{}) / (spanned * a.size) + a.epsilon);
        const float* weight = is_query ? a.query_weight : is_value ? a.value_weight : a.key_weight;
        if (active && weight) {
            const float* bias = is_query ? a.query_bias : is_value ? nullptr : a.key_bias;
            const uint32_t start = spanned > 1 ? (is_query ? head : head - a.query_heads) * a.size : 0;
            normalise(x, mean, scale, weight, bias, start + first);
            normalise(y, mean, scale, weight, bias, start + second);
        }
    }
    if (!active) return;

    const size_t position = a.positions ? a.positions[row] : row;
    if (turns && !is_value) {
        const Chunk cos = load(a.cos + position * a.pairs + first), sin = load(a.sin + position * a.pairs + first);
        for (uint32_t i = 0; i < CHUNK; ++i) {
            const float turned = x.at[i] * cos.at[i] - y.at[i] * sin.at[i];
            y.at[i] = y.at[i] * cos.at[i] + x.at[i] * sin.at[i];
            x.at[i] = turned;
        }
    }

    if (is_query && a.query_scales) {
        for (uint32_t i = 0; i < CHUNK; ++i) x.at[i] *= a.query_scales[position], y.at[i] *= a.query_scales[position];
    }

    T* to;
    if (is_query) {
        to = a.queries + (row * a.query_heads + head) * a.size;
    } else {
        const uint32_t key_head = head - a.query_heads - (is_value ? a.key_heads : 0);
        to = (is_value ? a.values : a.keys) + (size_t(a.slots[row]) * a.key_heads + key_head) * a.size;
    }
    store(to + first, x);
    store(to + second, y);
}
