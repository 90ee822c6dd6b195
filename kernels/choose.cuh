// From a row of logits to the next token, so that only its id goes to the host. It follows
// src/ops/sampling.rs: the temperature, then top-k, then top-p, then a draw in vocabulary order.
#pragma once
#include "common.cuh"

// The greatest `least` such that the weights from it on, or with `counts` their number, reach
// `wanted`. Weights from 0 to 1 are ordered as their low 30 bits, and each round finds three.
static __device__ float find_least(const float* weights, uint32_t width, bool counts, float wanted) {
    constexpr uint32_t TRIED = 7;
    __shared__ float partials[TRIED][WARP];
    uint32_t found = 0;
    for (int shift = 27; shift >= 0; shift -= 3) {
        float sums[TRIED] = {};
        const auto bound = [&](uint32_t i) { return __uint_as_float(found | (i + 1) << shift); };
#pragma unroll 4
        for (uint32_t at = threadIdx.x; at < width; at += blockDim.x) {
            const float weight = weights[at];
#pragma unroll
            for (uint32_t i = 0; i < TRIED; ++i) sums[i] += weight < bound(i) ? 0.0f : counts ? 1.0f : weight;
        }
        uint32_t reached = 0;
#pragma unroll
        for (uint32_t i = 0; i < TRIED; ++i) reached += reduce_block(sums[i], partials[i], Sum{}) >= wanted;
        found |= reached << shift;
    }
    return __uint_as_float(found);
}

// Zeroes the weights below `least`, and gives the sum of the rest, added up as `find_least` does.
static __device__ float keep_from(float* weights, uint32_t width, float least, float (&partial)[WARP]) {
    float sum = 0.0f;
    for (uint32_t at = threadIdx.x; at < width; at += blockDim.x) {
        if (weights[at] < least) weights[at] = 0.0f;
        sum += weights[at];
    }
    return reduce_block(sum, partial, Sum{});
}

// The first of `weights` with which their sum passes `point`, and that leaves in `point` how far it
// lies into that one. Whatever the rounding, it is one above 0.
static __device__ uint32_t find_passing(const float* weights, uint32_t count, float& point) {
    uint32_t found = 0;
    float before = 0.0f, sum = 0.0f;
    for (uint32_t at = 0; at < count && sum <= point; ++at) {
        if (weights[at] > 0.0f) found = at, before = sum;
        sum += weights[at];
    }
    point -= before;
    return found;
}

template <class T> static __device__ void choose_tokens(const ChooseTokens<T>& a) {
    __shared__ float partials[5][WARP], stretches[LOGIT_THREADS];
    float* row = a.logits + size_t(blockIdx.x) * a.width;
    const Draw draw = a.draws[blockIdx.x];

    // `flaw` becomes NaN with any logit that is not finite. An id is exact in a float.
    float best = -INFINITY, best_id = 0.0f, flaw = 0.0f;
#pragma unroll 4
    for (uint32_t at = threadIdx.x; at < a.width; at += blockDim.x) {
        const float logit = row[at];
        if (logit > best) best = logit, best_id = at;
        flaw += logit - logit;
    }
    const float peak = reduce_block(best, partials[0], Max{});
    const bool is_finite = reduce_block(flaw, partials[1], Sum{}) == 0.0f;
    if (!is_finite || draw.temperature == 0.0f) {
        const float first = -reduce_block(best == peak ? -best_id : -INFINITY, partials[2], Max{});
        if (threadIdx.x == 0) a.tokens[blockIdx.x] = is_finite ? uint32_t(first) : NO_TOKEN;
        return;
    }

    for (uint32_t at = threadIdx.x; at < a.width; at += blockDim.x) row[at] = expf((row[at] - peak) / draw.temperature);
    const bool limits_count = draw.top_k > 0 && draw.top_k < a.width;
    float total = keep_from(row, a.width, limits_count ? find_least(row, a.width, true, draw.top_k) : 0.0f, partials[3]);
    if (draw.top_p < 1.0f) {
        const float least = fminf(find_least(row, a.width, false, draw.top_p * total), 1.0f);
        total = keep_from(row, a.width, least, partials[4]);
    }

    // Each thread adds up a stretch of neighbours, and one then searches the stretches and one of them.
    const uint32_t length = (a.width + blockDim.x - 1) / blockDim.x;
    float sum = 0.0f;
    for (uint32_t at = threadIdx.x * length; at < min((threadIdx.x + 1) * length, a.width); ++at) sum += row[at];
    stretches[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x > 0) return;
    float point = draw.point * total;
    const uint32_t start = find_passing(stretches, blockDim.x, point) * length;
    a.tokens[blockIdx.x] = start + find_passing(row + start, min(length, a.width - start), point);
}
