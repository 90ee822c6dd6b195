// Tree attention: every span of a batch in one launch, with an online softmax on tensor cores.
//
// A block takes one tile of queries past its span's keys, a step at a time. Keys are fetched by
// slot, so ancestors are read where they lie however short their runs are. Steps start at
// multiples of their length in *position*, so a query's sums come in the same order whatever
// tree or batch it is in. Values are copied in while scores are computed, and the next keys
// while values are weighed.
//
// A generating sequence has too few queries to keep a GPU busy, so its keys are split among blocks,
// again by position, and `merge_parts` puts their sums together.
//
// In the fragments of `multiply_add`, lane `l` holds rows `l / 4` and `l / 4 + 8` (its two
// "halves" below) and, of every 8 columns, `2 * (l % 4)` and the next.
#pragma once
#include "rows.cuh"

template <class T, uint32_t SIZE, bool RELATIVE> struct TreeAttention {
    // Keys in a step. Wide heads and relative terms leave registers for only half as many scores.
    static constexpr uint32_t STEP = SIZE > 256 ? 16 : SIZE > 128 || RELATIVE ? 32 : 64;
    // The widest heads' outputs do not fit in registers. Several blocks then compute the same
    // scores, and each weighs some columns of the values.
    static constexpr uint32_t COLUMNS = SIZE < VALUE_COLUMNS ? SIZE : VALUE_COLUMNS, PARTS = SIZE / COLUMNS;
    // The padding puts the eight rows of a matrix in different banks.
    template <uint32_t WIDTH> using Buffer = T[STEP][WIDTH + CHUNK];
    // Neighbouring threads copy neighbouring chunks of one key.
    static constexpr uint32_t COPIERS = SIZE % 64 == 0 ? 8 : SIZE % 32 == 0 ? 4 : 2;
    static constexpr uint32_t KEYS_A_PASS = ATTEND_THREADS / COPIERS;
    static constexpr uint32_t PASSES = STEP / KEYS_A_PASS;
    static constexpr uint32_t NO_SLOT = 0xffffffff;
    // The query fragments that stay in registers. Wide heads park the rest in shared memory.
    static constexpr uint32_t HELD = SIZE / 16 - (SIZE > 256 ? 11 : SIZE >= 128 ? 4 : 0);
    using Parking = uint4[HELD < SIZE / 16 ? SIZE / 16 - HELD : 1][ATTEND_THREADS];

    const Attend<T>& a;
    // Read again where it is needed: a copy would take registers that the loop cannot spare.
    const Tile& tile;
    Parking& parked;
    const uint32_t first_key = tile.first_key;
    const uint32_t lane = threadIdx.x % WARP;
    // The last key that any of the block's queries sees.
    int last_key;
    // Of the keys that this thread copies in the current step.
    uint32_t slots[PASSES];

    // For each half: its position, its greatest score so far, and this lane's part of its sum.
    int position[2];
    float peak[2] = {-INFINITY, -INFINITY};
    float total[2] = {};
    uint4 queries[HELD];
    float scores[STEP / 8][4];
    float out[COLUMNS / 8][4] = {};

    __device__ __forceinline__ uint32_t key_head() const { return blockIdx.y / PARTS; }

    __device__ __forceinline__ uint32_t first_column() const { return blockIdx.y % PARTS * COLUMNS; }

    __device__ __forceinline__ uint32_t query_count() const { return tile.rows * a.group; }

    __device__ __forceinline__ uint32_t warp_query() const { return tile.first_query + threadIdx.x / WARP * 16; }

    __device__ __forceinline__ uint32_t query_of(int half) const { return warp_query() + lane / 4 + half * 8; }

    // Queries past the span's end repeat its last one, and are never stored.
    __device__ __forceinline__ int position_of(uint32_t query) const {
        return tile.position + min(query, query_count() - 1) / a.group;
    }

    // Counts heads from the start of the batch.
    __device__ __forceinline__ size_t head_of(int half) const {
        const uint32_t query = min(query_of(half), query_count() - 1);
        return (size_t(tile.first_row + query / a.group) * a.key_heads + key_head()) * a.group + query % a.group;
    }

    __device__ __forceinline__ void load_queries() {
        const uint32_t* words[2];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            position[half] = position_of(query_of(half));
            words[half] = reinterpret_cast<const uint32_t*>(a.queries + head_of(half) * SIZE) + lane % 4;
        }
#pragma unroll
        for (uint32_t k = 0; k < SIZE / 16; ++k) {
            const uint4 fragment = {words[0][k * 8], words[1][k * 8], words[0][k * 8 + 4], words[1][k * 8 + 4]};
            if (k < HELD) queries[k] = fragment;
            else parked[k - HELD][threadIdx.x] = fragment;
        }
    }

    __device__ __forceinline__ void find_slots(int start) {
#pragma unroll
        for (uint32_t pass = 0; pass < PASSES; ++pass) {
            const int key = start + pass * KEYS_A_PASS + threadIdx.x / COPIERS;
            slots[pass] = key <= last_key ? a.key_slots[first_key + key] : NO_SLOT;
        }
    }

    // Rows past the last key become zeros: a weight of zero would not cancel a stray NaN.
    template <uint32_t WIDTH> __device__ __forceinline__ void start_copies(Buffer<WIDTH>& buffer, const T* store) const {
        const uint32_t column = threadIdx.x % COPIERS * CHUNK;
#pragma unroll
        for (uint32_t pass = 0; pass < PASSES; ++pass) {
            const bool wanted = slots[pass] != NO_SLOT;
            const T* from = store + (size_t(wanted ? slots[pass] : 0) * a.key_heads + key_head()) * SIZE + column;
            T* to = &buffer[pass * KEYS_A_PASS + threadIdx.x / COPIERS][column];
#pragma unroll
            for (uint32_t offset = 0; offset < WIDTH; offset += COPIERS * CHUNK) {
                start_copy(to + offset, from + offset, wanted);
            }
        }
    }

    __device__ __forceinline__ void score(const Buffer<SIZE>& keys) {
#pragma unroll
        for (auto& four : scores) four[0] = four[1] = four[2] = four[3] = 0.0f;
#pragma unroll
        for (uint32_t k = 0; k < SIZE / 16; ++k) {
            const uint4 fragment = k < HELD ? uint4(queries[k]) : uint4(parked[k - HELD][threadIdx.x]);
            const uint32_t query[4] = {fragment.x, fragment.y, fragment.z, fragment.w};
#pragma unroll
            for (uint32_t n = 0; n < STEP / 16; ++n) {
                uint32_t b[4];
                load_matrices(b, &keys[n * 16 + lane / 16 * 8 + lane % 8][k * 16 + lane / 8 % 2 * 8]);
                multiply_add<T>(scores[2 * n], query, b[0], b[1]);
                multiply_add<T>(scores[2 * n + 1], query, b[2], b[3]);
            }
        }
    }

    // Calls `visit(score, half, key)` on each of this lane's scores.
    template <class Visit> __device__ __forceinline__ void each_score(int start, Visit visit) {
#pragma unroll
        for (uint32_t n = 0; n < STEP / 8; ++n) {
#pragma unroll
            for (int i = 0; i < 4; ++i) visit(scores[n][i], i / 2, int(start + n * 8 + lane % 4 * 2 + i % 2));
        }
    }

    __device__ __forceinline__ void add_relative_terms(int start) {
        const int limit = a.max_distance;
        const T* by_query[2] = {a.query_terms + head_of(0) * a.bucket_count,
                                a.query_terms + head_of(1) * a.bucket_count};
        each_score(start, [&](float& score, int half, int key) {
            const size_t slot = a.key_slots[first_key + min(key, last_key)];
            const T* by_key = a.key_terms + (slot * a.key_heads + key_head()) * a.bucket_count;
            const uint32_t bucket = a.buckets[min(max(position[half] - key, -limit), limit) + limit];
            score += float(by_query[half][bucket]) + float(by_key[bucket]);
        });
    }

    __device__ __forceinline__ void hide_unseen(int start) {
        each_score(start, [&](float& score, int half, int key) {
            const int distance = position[half] - key;
            if (key > last_key || distance > int(a.behind) || -distance > int(a.ahead)) score = -INFINITY;
        });
    }

    // Turns scores into weights relative to the new peak, and rescales what was summed before.
    __device__ __forceinline__ void soften(float to_exponent) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            float new_peak = peak[half];
#pragma unroll
            for (auto& four : scores) new_peak = fmaxf(new_peak, fmaxf(four[2 * half], four[2 * half + 1]));
            new_peak = reduce_lanes(new_peak, 4, Max{});
            // A window can hide all the keys so far from one query of the tile.
            const float origin = new_peak == -INFINITY ? 0.0f : new_peak;
            const float shrink = fast_exp2((peak[half] - origin) * to_exponent);
            const float offset = -origin * to_exponent;
            peak[half] = new_peak;
            total[half] *= shrink;
#pragma unroll
            for (int i = 2 * half; i < 2 * half + 2; ++i) {
#pragma unroll
                for (auto& four : out) four[i] *= shrink;
#pragma unroll
                for (auto& four : scores) {
                    four[i] = fast_exp2(fmaf(four[i], to_exponent, offset));
                    total[half] += four[i];
                }
            }
        }
    }

    __device__ __forceinline__ void weigh(const Buffer<COLUMNS>& values) {
#pragma unroll
        for (uint32_t k = 0; k < STEP / 16; ++k) {
            // Two score fragments side by side are already laid out as a left operand.
            const float *left = scores[2 * k], *right = scores[2 * k + 1];
            const uint32_t weights[4] = {pack<T>(left[0], left[1]), pack<T>(left[2], left[3]),
                                         pack<T>(right[0], right[1]), pack<T>(right[2], right[3])};
#pragma unroll
            for (uint32_t n = 0; n < COLUMNS / 16; ++n) {
                uint32_t b[4];
                load_matrices_transposed(b, &values[k * 16 + lane % 16][n * 16 + lane / 16 * 8]);
                multiply_add<T>(out[2 * n], weights, b[0], b[1]);
                multiply_add<T>(out[2 * n + 1], weights, b[2], b[3]);
            }
        }
    }

    __device__ __forceinline__ void store_out() const {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            float sum = reduce_lanes(total[half], 4, Sum{});
            if (a.sinks) {
                const float sink = a.sinks[key_head() * a.group + query_of(half) % a.group];
                sum += fast_exp2((sink - peak[half] * (a.soft_cap > 0.0f ? a.soft_cap : a.scale)) * LOG2_E);
            }
            const float share = fast_reciprocal(sum);
            if (query_of(half) >= query_count()) continue;
            uint32_t* words = reinterpret_cast<uint32_t*>(a.out + head_of(half) * SIZE + first_column()) + lane % 4;
#pragma unroll
            for (uint32_t n = 0; n < COLUMNS / 8; ++n) {
                words[n * 4] = pack<T>(out[n][2 * half] * share, out[n][2 * half + 1] * share);
            }
        }
    }

    // The tile has one row, so a query is a head of the group.
    __device__ __forceinline__ void store_part() const {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const float sum = reduce_lanes(total[half], 4, Sum{});
            if (query_of(half) >= query_count()) continue;
            const size_t head = (size_t(tile.part) * a.key_heads + key_head()) * a.group + query_of(half);
            float2* pairs = reinterpret_cast<float2*>(a.part_sums + head * SIZE + first_column()) + lane % 4;
#pragma unroll
            for (uint32_t n = 0; n < COLUMNS / 8; ++n) pairs[n * 4] = {out[n][2 * half], out[n][2 * half + 1]};
            if (lane % 4 > 0 || first_column() > 0) continue;
            a.part_totals[2 * head] = peak[half] * ((a.soft_cap > 0.0f ? a.soft_cap : a.scale) * LOG2_E);
            a.part_totals[2 * head + 1] = sum;
        }
    }

    __device__ __forceinline__ void run(Buffer<SIZE>& keys, Buffer<COLUMNS>& values) {
        const int lowest = position_of(tile.first_query), highest = position_of(tile.first_query + TILE_QUERIES - 1);
        last_key = min(highest + int(a.ahead), int(tile.key_count) - 1);
        const int first_step = max(lowest - int(a.behind), int(tile.skipped_keys)) / STEP * STEP;
        // Steps between these two keys are seen whole by every query.
        const int clear_from = highest - int(a.behind), clear_to = min(lowest + int(a.ahead), last_key);
        // A warp with no queries only helps to copy.
        const bool computes = warp_query() < query_count();
        const bool capped = a.soft_cap > 0.0f;
        const float to_tanh = capped ? a.scale * fast_reciprocal(a.soft_cap) : 0.0f;

        find_slots(first_step);
        start_copies<SIZE>(keys, a.keys);
        load_queries();
        for (int start = first_step; start <= last_key; start += STEP) {
            // The keys have come, and everyone is done with the last values.
            finish_copies();
            __syncthreads();
            start_copies<COLUMNS>(values, a.values + first_column());
            find_slots(start + STEP);
            if (computes) score(keys);

            // The values have come, and everyone is done with the keys.
            finish_copies();
            __syncthreads();
            if (start + int(STEP) <= last_key) start_copies<SIZE>(keys, a.keys);
            if (!computes) continue;
            if constexpr (RELATIVE) add_relative_terms(start);
            if (capped) each_score(start, [&](float& score, int, int) { score = fast_tanh(score * to_tanh); });
            // The widest heads have few scores to hide, and no registers to spare for these bounds.
            if (SIZE > 256 || start < clear_from || start + int(STEP) - 1 > clear_to) hide_unseen(start);
            soften((capped ? a.soft_cap : a.scale) * LOG2_E);
            weigh(values);
        }
        if (computes && tile.part == NO_PART) store_out();
        else if (computes) store_part();
    }
};

template <uint32_t SIZE, bool RELATIVE, class T> static __device__ __forceinline__ void attend(const Attend<T>& a) {
    using Block = TreeAttention<T, SIZE, RELATIVE>;
    __shared__ __align__(16) typename Block::template Buffer<SIZE> keys;
    __shared__ __align__(16) typename Block::template Buffer<Block::COLUMNS> values;
    __shared__ typename Block::Parking parked;
    Block{a, a.tiles[blockIdx.x], parked}.run(keys, values);
}

template <class T> static __device__ void merge_parts(const MergeParts<T>& a) {
    const auto [index, column] = place_in(a.heads * a.size);
    if (index >= a.count) return;
    const SplitRow split = a.rows[index];
    const uint32_t head = column / a.size, end = split.first_part + split.parts;
    const auto totals = [&](size_t part) { return a.part_totals + 2 * (part * a.heads + head); };
    const float sink = a.sinks ? a.sinks[head] * LOG2_E : -INFINITY;
    float origin = sink;
    for (uint32_t part = split.first_part; part < end; ++part) origin = fmaxf(origin, totals(part)[0]);

    Chunk merged = {};
    float total = fast_exp2(sink - origin);
    for (uint32_t part = split.first_part; part < end; ++part) {
        const float weight = fast_exp2(totals(part)[0] - origin);
        const Chunk sums = load(a.part_sums + size_t(part) * a.heads * a.size + column);
        total = fmaf(weight, totals(part)[1], total);
        for (uint32_t i = 0; i < CHUNK; ++i) merged.at[i] = fmaf(weight, sums.at[i], merged.at[i]);
    }
    for (float& value : merged.at) value *= fast_reciprocal(total);
    store(a.out + size_t(split.row) * a.heads * a.size + column, merged);
}
