// Tree attention against f64, on ragged trees.
#pragma once
#include "harness.h"

struct TestSpan {
    uint32_t first_row, rows, position;
    vector<uint32_t> slots;
};

struct Forest {
    vector<TestSpan> spans;
    uint32_t rows = 0, slots = 0;

    // Appends `count` new keys to `path`, leaving unused slots before them.
    vector<uint32_t> extend(vector<uint32_t> path, uint32_t count) {
        slots = (slots / 16 + 1) * 16;
        while (count--) path.push_back(slots++);
        return path;
    }

    void query(const vector<uint32_t>& path, uint32_t position, uint32_t count) {
        spans.push_back({rows, count, position, path});
        rows += count;
    }

    vector<uint32_t> grow(const vector<uint32_t>& parent, uint32_t count) {
        const auto path = extend(parent, count);
        query(path, parent.size(), count);
        return path;
    }
};

inline Forest ragged_tree() {
    Forest forest;
    const auto root = forest.grow({}, 67);
    const auto branch = forest.grow(root, 1 + below(40));
    forest.grow(branch, 1);
    // It leaves its parent part of the way along.
    forest.grow({root.begin(), root.begin() + 63}, 2);
    // A generated token, after dozens of one-key runs.
    auto generated = forest.extend(branch, 64);
    for (int step = 0; step < 30; ++step) generated = forest.extend(generated, 1);
    forest.grow(generated, 1);
    // Only some rows are read in a last layer, so keys run on past the queries.
    forest.query(generated, 126, 5);
    forest.grow({}, 1);
    return forest;
}

inline Forest separate_inputs() {
    Forest forest;
    for (uint32_t length : {1u, 64u, 65 + below(70), 17u}) forest.grow({}, length);
    forest.query(forest.extend({}, 150), 0, 1);
    return forest;
}

inline Forest short_fork() {
    Forest forest;
    forest.grow(forest.grow({}, 17), 2);
    return forest;
}

// Lone queries whose keys end before, at and after the end of a part, beside a span that is not split.
inline Forest generating() {
    Forest forest;
    const auto prompt = forest.extend({}, PART_KEYS - 1);
    forest.grow(prompt, 1);
    forest.grow(forest.extend(prompt, 1), 1);
    forest.grow({}, 3);
    forest.query(forest.extend(prompt, PART_KEYS + 90), 2 * PART_KEYS + 20, 1);
    return forest;
}

struct AttentionCase {
    uint32_t size, key_heads, group;
    uint32_t behind = UNLIMITED, ahead = 0;
    float cap = 0;
    bool relative = false, sinks = false;
};

template <class T> struct AttentionInputs {
    static constexpr int BUCKET_REACH = 20;
    static constexpr uint32_t BUCKETS = 14;

    AttentionCase c;
    uint32_t heads = c.key_heads * c.group;
    float scale = 1 / std::sqrt(float(c.size));
    vector<T> queries, keys, values, query_terms, key_terms;
    vector<uint32_t> buckets;
    vector<float> sinks = random_values<float>(c.sinks ? heads : 0, 4, 4);

    AttentionInputs(AttentionCase c, const Forest& forest) : c(c) {
        // Scores spread over several units, so that the running peak does move.
        queries = random_values<T>(forest.rows * heads * c.size, 6);
        keys = by_slot(forest, c.key_heads * c.size, 1);
        values = by_slot(forest, c.key_heads * c.size, 1);
        if (!c.relative) return;
        query_terms = random_values<T>(forest.rows * heads * BUCKETS, 8);
        key_terms = by_slot(forest, heads * BUCKETS, 8);
        for (int i = 0; i <= 2 * BUCKET_REACH; ++i) buckets.push_back(i / 3);
    }

    // Unused slots hold NaN.
    static vector<T> by_slot(const Forest& forest, uint32_t width, float spread) {
        auto store = unwritten<T>(forest.slots * width);
        std::set<uint32_t> used;
        for (const TestSpan& span : forest.spans) used.insert(span.slots.begin(), span.slots.end());
        for (uint32_t slot : used) std::ranges::copy(random_values<T>(width, spread), &store[slot * width]);
        return store;
    }

    std::string name() const { return (c.relative ? "attend_relative_" : "attend_") + std::to_string(c.size); }

    vector<T> run(const vector<TestSpan>& spans) const {
        vector<Tile> tiles;
        vector<SplitRow> splits;
        vector<uint32_t> key_slots;
        uint32_t parts = 0;
        for (const TestSpan& span : spans) {
            Tile tile = {span.first_row, span.rows, span.position, uint32_t(key_slots.size()),
                         uint32_t(span.slots.size()), 0, 0, NO_PART};
            key_slots.insert(key_slots.end(), span.slots.begin(), span.slots.end());
            const uint32_t first = (span.position - min(span.position, c.behind)) / PART_KEYS;
            const uint32_t last = min(span.position + c.ahead, tile.key_count - 1) / PART_KEYS;
            if (span.rows > 1 || first == last) {
                for (; tile.first_query < span.rows * c.group; tile.first_query += TILE_QUERIES) tiles.push_back(tile);
                continue;
            }
            splits.push_back({span.first_row, parts, last + 1 - first});
            for (uint32_t part = first; part <= last; ++part) {
                tile.skipped_keys = part * PART_KEYS, tile.part = parts++;
                tile.key_count = min<size_t>(span.slots.size(), tile.skipped_keys + PART_KEYS);
                tiles.push_back(tile);
            }
        }
        auto sums = unwritten<float>(parts * heads * c.size), totals = unwritten<float>(parts * heads * 2);
        key_slots.shrink_to_fit();
        auto out = unwritten<T>(queries.size());
        launch<T>(name(),
                  Attend<T>{queries.data(), keys.data(), values.data(), tiles.data(), key_slots.data(),
                            query_terms.data(), key_terms.data(), buckets.data(), sinks.data(), out.data(),
                            sums.data(), totals.data(), c.key_heads, c.group, c.behind, c.ahead, BUCKETS, BUCKET_REACH, scale, c.cap},
                  {uint32_t(tiles.size()), c.key_heads * blocks_for(c.size, VALUE_COLUMNS)}, ATTEND_THREADS);
        if (splits.empty()) return out;
        launch<T>("merge_parts",
                  MergeParts<T>{splits.data(), sums.data(), totals.data(), sinks.data(), out.data(),
                                uint32_t(splits.size()), heads, c.size},
                  {blocks_for(splits.size() * heads * c.size / CHUNK, ROW_THREADS)}, ROW_THREADS);
        return out;
    }
};

template <class T> void test_attention(AttentionCase c, const Forest& forest) {
    const AttentionInputs<T> in(c, forest);
    const vector<T> out = in.run(forest.spans);
    const auto queries = widened(in.queries), keys = widened(in.keys), values = widened(in.values);
    for (const TestSpan& span : forest.spans) {
        Tally& tally = tally_of<T>(span.position >= PART_KEYS ? "merge_parts" : in.name());
        for (uint32_t query = span.first_row * in.heads; query < (span.first_row + span.rows) * in.heads; ++query) {
            const int position = span.position + query / in.heads - span.first_row;
            vector<double> sum(c.size), magnitude(c.size);
            double total = c.sinks ? std::exp(double(in.sinks[query % in.heads])) : 0;
            for (int key = 0; key < int(span.slots.size()); ++key) {
                if (position - key > int(c.behind) || key - position > int(c.ahead)) continue;
                const size_t stored = span.slots[key] * c.key_heads + query % in.heads / c.group;
                double score = 0;
                for (uint32_t i = 0; i < c.size; ++i) score += queries[query * c.size + i] * keys[stored * c.size + i];
                if (c.relative) {
                    const int distance = std::clamp(position - key, -in.BUCKET_REACH, in.BUCKET_REACH);
                    const uint32_t bucket = in.buckets[distance + in.BUCKET_REACH];
                    score += wide(in.query_terms[query * in.BUCKETS + bucket]);
                    score += wide(in.key_terms[stored * in.BUCKETS + bucket]);
                }
                score *= in.scale;
                const double weight = std::exp(c.cap ? c.cap * std::tanh(score / c.cap) : score);
                total += weight;
                for (uint32_t i = 0; i < c.size; ++i) {
                    sum[i] += weight * values[stored * c.size + i];
                    magnitude[i] += weight * std::abs(values[stored * c.size + i]);
                }
            }
            // Each weight is rounded to T once, and so is the result.
            for (uint32_t i = 0; i < c.size; ++i) {
                expect(tally, wide(out[query * c.size + i]), sum[i] / total,
                       ROUNDING<T> * (magnitude[i] + std::abs(sum[i])) / total + 1e-5);
            }
        }
    }
}

// A prompt has the same bits whether it is one span or cut into a chain of them.
template <class T> void test_cuts_change_nothing(AttentionCase c) {
    Forest whole, cut;
    const auto path = whole.grow({}, 140);
    for (auto [start, end] : {std::pair{0, 5}, {5, 71}, {71, 72}, {72, 140}}) {
        cut.query({path.begin(), path.begin() + end}, start, end - start);
    }
    const AttentionInputs<T> in(c, whole);
    const vector<T> once = in.run(whole.spans), in_parts = in.run(cut.spans);
    Tally& tally = tally_of<T>(in.name());
    for (size_t i = 0; i < once.size(); ++i) expect(tally, wide(in_parts[i]), wide(once[i]), 0);
}

template <class T> void test_attention() {
    for (uint32_t size : {32, 64, 80, 96, 128, 256, 512}) {
        test_attention<T>({.size = size, .key_heads = size > 64 ? 1u : 2u, .group = size > 128 ? 2u : 3u},
                          ragged_tree());
        test_attention<T>({.size = size, .key_heads = 1, .group = 1, .behind = 20, .cap = 3}, ragged_tree());
    }
    for (uint32_t behind : {0, 63, 100}) {
        test_attention<T>({.size = 32, .key_heads = 1, .group = 2, .behind = behind}, ragged_tree());
    }
    test_attention<T>({.size = 32, .key_heads = 1, .group = 7, .cap = 50}, ragged_tree());
    for (uint32_t size : {32, 64}) {
        for (uint32_t window : {UNLIMITED, 9u}) {
            test_attention<T>({.size = size, .key_heads = 1, .group = 1, .behind = window, .ahead = window},
                              separate_inputs());
        }
        test_attention<T>({.size = size, .key_heads = 2, .group = 1, .ahead = UNLIMITED, .relative = true},
                          separate_inputs());
    }
    test_attention<T>({.size = 64, .key_heads = 2, .group = 3, .behind = 20, .sinks = true}, ragged_tree());
    test_attention<T>({.size = 512, .key_heads = 2, .group = 1, .cap = 9, .sinks = true}, short_fork());
    test_attention<T>({.size = 128, .key_heads = 1, .group = 4}, generating());
    test_attention<T>({.size = 32, .key_heads = 2, .group = 19, .behind = 300, .cap = 9, .sinks = true}, generating());
    test_attention<T>({.size = 512, .key_heads = 1, .group = 2, .behind = 30}, generating());
    test_cuts_change_nothing<T>({.size = 32, .key_heads = 1, .group = 2});
    test_cuts_change_nothing<T>({.size = 32, .key_heads = 1, .group = 1, .behind = 40});
}
