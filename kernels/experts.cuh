// A mixture of experts, with no wait for the host and no atomics. A route is one of a row's choices:
// route `r` belongs to row `r / chosen`. Its numbers depend on that row alone.
#pragma once
#include "rows.cuh"

template <class T> static __device__ void route_rows(const RouteRows<T>& a) {
    const size_t row = (size_t(blockIdx.x) * ROW_THREADS + threadIdx.x) / WARP;
    if (row >= a.rows) return;
    const uint32_t lane = threadIdx.x % WARP;
    const auto logit = [&](uint32_t at) { return a.logits[row * a.experts + at] + (a.bias ? float(a.bias[at]) : 0.0f); };
    uint32_t* choices = a.choices + row * a.chosen;
    float* weights = a.weights + row * a.chosen;

    // Each turn takes the best expert that comes after the last, by logit and then by number.
    float top = 0.0f, total = 0.0f, last = INFINITY, last_expert = -1.0f;
    for (uint32_t turn = 0; turn < a.chosen; ++turn) {
        float best = -INFINITY, best_expert = 0.0f;
        for (uint32_t at = lane; at < a.experts; at += WARP) {
            const float own = logit(at);
            if (own > best && (own < last || (own == last && at > last_expert))) best = own, best_expert = at;
        }
        last = reduce_lanes(best, WARP, Max{});
        // A row of NaNs thus goes to expert 0, with weights of NaN.
        last_expert = -reduce_lanes(best == last ? -best_expert : -INFINITY, WARP, Max{});
        if (turn == 0) top = last;
        total += expf(last - top);
        if (lane == 0) choices[turn] = uint32_t(last_expert), weights[turn] = expf(last - top);
    }
    if (!a.renormalised) {
        total = 0.0f;
        for (uint32_t at = lane; at < a.experts; at += WARP) total += expf(logit(at) - top);
        total = reduce_lanes(total, WARP, Sum{});
    }
    for (uint32_t turn = 0; turn < a.chosen && lane == 0; ++turn) {
        weights[turn] *= (a.scales ? a.scales[choices[turn]] : 1.0f) / total;
    }
}

template <class T> static __device__ void sort_routes(const SortRoutes<T>& a) {
    // Each thread's count of the routes to earlier experts, and to this one.
    __shared__ uint32_t earlier[ROW_THREADS], own[ROW_THREADS];
    const uint32_t expert = blockIdx.x;
    uint32_t below = 0, equal = 0;
    for (uint32_t route = threadIdx.x; route < a.routes; route += ROW_THREADS) {
        below += a.choices[route] < expert;
        equal += a.choices[route] == expert;
    }
    earlier[threadIdx.x] = below;
    own[threadIdx.x] = equal;
    __syncthreads();
    uint32_t place = 0;
    for (uint32_t thread = 0; thread < ROW_THREADS; ++thread) place += earlier[thread] + (thread < threadIdx.x ? own[thread] : 0);
    if (threadIdx.x == 0) a.starts[expert] = place;
    for (uint32_t route = threadIdx.x; route < a.routes; route += ROW_THREADS) {
        if (a.choices[route] == expert) a.sorted[place++] = route;
    }
}

// Each warp computes 64 routes by 32 outputs, while the next inputs are copied in.
template <class T> static __device__ __forceinline__ void expert_product(const ExpertProduct<T>& a) {
    constexpr uint32_t DEPTH = 32, COPIERS = DEPTH / CHUNK, PASSES = EXPERT_TILE * COPIERS / ROW_THREADS;
    // Two buffers each of rows and of weights. The padding puts eight lines in different banks.
    __shared__ __align__(16) T tiles[2][2][EXPERT_TILE][DEPTH + CHUNK];

    // Expert `e` has the tiles from `starts[e] / EXPERT_TILE + e` on, which is room enough.
    uint32_t expert = 0;
    for (uint32_t end = a.experts; end - expert > 1;) {
        const uint32_t middle = (expert + end) / 2;
        if (a.starts[middle] / EXPERT_TILE + middle <= blockIdx.y) expert = middle;
        else end = middle;
    }
    const uint32_t first = a.starts[expert] % EXPERT_TILE + (blockIdx.y - expert) * EXPERT_TILE;
    const uint32_t end = a.starts[expert + 1], first_output = blockIdx.x * EXPERT_TILE;
    if (first < a.starts[expert] || first >= end) return;

    const uint32_t column = threadIdx.x % COPIERS * CHUNK;
    const auto line_of = [](uint32_t pass) { return (pass * ROW_THREADS + threadIdx.x) / COPIERS; };
    const T* sources[2][PASSES];
#pragma unroll
    for (uint32_t pass = 0; pass < PASSES; ++pass) {
        const uint32_t place = first + line_of(pass), output = first_output + line_of(pass);
        sources[0][pass] = place < end ? a.x + size_t(a.sorted[place] / a.routes_a_row) * a.inputs : nullptr;
        sources[1][pass] = output < a.outputs ? a.weight + (size_t(expert) * a.outputs + output) * a.inputs : nullptr;
    }
    const auto start_copies = [&](uint32_t input) {
#pragma unroll
        for (uint32_t i = 0; i < 2 * PASSES; ++i) {
            const T* line = sources[i / PASSES][i % PASSES];
            const bool wanted = line && input + column < a.inputs;
            start_copy(&tiles[input / DEPTH % 2][i / PASSES][line_of(i % PASSES)][column],
                       wanted ? line + input + column : a.x, wanted);
        }
    };

    const uint32_t lane = threadIdx.x % WARP, top = threadIdx.x / WARP / 4 * 64, left = threadIdx.x / WARP % 4 * 32;
    const bool computes = first + top < end && first_output + left < a.outputs;
    float sums[4][4][4] = {};
    start_copies(0);
    for (uint32_t input = 0; input < a.inputs; input += DEPTH) {
        // These inputs have come, and everyone is done with the other buffers.
        finish_copies();
        __syncthreads();
        if (input + DEPTH < a.inputs) start_copies(input + DEPTH);
        if (!computes) continue;
        const auto& tile = tiles[input / DEPTH % 2];
#pragma unroll
        for (uint32_t k = 0; k < DEPTH; k += 16) {
            uint32_t weights[2][4];
#pragma unroll
            for (uint32_t n = 0; n < 2; ++n) {
                load_matrices(weights[n], &tile[1][left + n * 16 + lane / 16 * 8 + lane % 8][k + lane / 8 % 2 * 8]);
            }
#pragma unroll
            for (uint32_t m = 0; m < 4; ++m) {
                if (first + top + m * 16 >= end) continue;
                uint32_t rows[4];
                load_matrices(rows, &tile[0][top + m * 16 + lane % 16][k + lane / 16 * 8]);
#pragma unroll
                for (uint32_t n = 0; n < 4; ++n) {
                    multiply_add<T>(sums[m][n], rows, weights[n / 2][n % 2 * 2], weights[n / 2][n % 2 * 2 + 1]);
                }
            }
        }
    }

#pragma unroll
    for (uint32_t i = 0; i < 8; ++i) {
        const uint32_t place = first + top + i * 8 + lane / 4;
        if (place >= end) continue;
        T* row = a.out + size_t(a.sorted[place]) * a.outputs;
#pragma unroll
        for (uint32_t n = 0; n < 4; ++n) {
            const uint32_t output = first_output + left + n * 8 + lane % 4 * 2;
            if (output >= a.outputs) continue;
            const size_t of_bias = size_t(expert) * a.outputs + output;
            const float2 bias = unpack<T>(a.bias ? *reinterpret_cast<const uint32_t*>(a.bias + of_bias) : 0);
            const float* pair = &sums[i / 2][n][i % 2 * 2];
            *reinterpret_cast<uint32_t*>(row + output) = pack<T>(pair[0] + bias.x, pair[1] + bias.y);
        }
    }
}

template <class T> static __device__ void sum_routes(const SumRoutes<T>& a) {
    const auto [row, column] = place_in(a.width);
    if (row >= a.rows) return;
    Chunk sum = {};
    for (size_t route = row * a.chosen; route < (row + 1) * a.chosen; ++route) {
        const Chunk term = load(a.x + route * a.width + column);
        for (uint32_t i = 0; i < CHUNK; ++i) sum.at[i] = fmaf(a.weights[route], term.at[i], sum.at[i]);
    }
    store(a.out + row * a.width + column, sum);
}
