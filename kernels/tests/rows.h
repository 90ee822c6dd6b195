// The kernels that treat each row alone, against f64.
#pragma once
#include "harness.h"

template <class T> void test_gather_and_add(uint32_t rows, uint32_t width) {
    const shim::Index grid = {blocks_for(rows * width / CHUNK, ROW_THREADS)};
    const auto table = random_values<T>(11 * width, 4), other = random_values<T>(rows * width, 4);
    vector<uint32_t> ids(rows);
    for (uint32_t& id : ids) id = below(11);
    auto gathered = unwritten<T>(rows * width), repeated = gathered, sum = gathered, product = sum, scaled = sum;
    launch<T>("gather_rows", GatherRows<T>{table.data(), ids.data(), gathered.data(), rows, width, 1.7f}, grid,
              ROW_THREADS);
    launch<T>("gather_rows", GatherRows<T>{table.data(), nullptr, repeated.data(), rows, width, 1}, grid, ROW_THREADS);
    const auto combine = [&](const T* y, vector<T>& out, bool multiplies, float scale) {
        launch<T>("combine_rows", CombineRows<T>{gathered.data(), y, out.data(), rows, width, multiplies, scale}, grid,
                  ROW_THREADS);
    };
    combine(other.data(), sum, false, 1);
    combine(other.data(), product, true, 1);
    combine(nullptr, scaled, false, -0.3f);
    Tally &gathers = tally_of<T>("gather_rows"), &adds = tally_of<T>("combine_rows");
    for (size_t i = 0; i < sum.size(); ++i) {
        expect_rounded(gathers, gathered[i], 1.7 * wide(table[ids[i / width] * width + i % width]));
        expect(gathers, wide(repeated[i]), wide(table[i % width]), 0);
        expect_rounded(adds, sum[i], wide(gathered[i]) + wide(other[i]));
        expect_rounded(adds, product[i], wide(gathered[i]) * wide(other[i]));
        expect_rounded(adds, scaled[i], -0.3 * wide(gathered[i]));
    }
}

template <class T> void test_sum_rows(uint32_t width) {
    const auto x = random_values<T>(11 * width, 4);
    const vector<uint32_t> starts = {0, 1, 70, 73};
    vector<uint32_t> ids(73);
    for (uint32_t& id : ids) id = below(11);
    auto out = unwritten<float>(3 * width);
    launch<T>("sum_rows", SumRows<T>{x.data(), ids.data(), starts.data(), out.data(), 3, width},
              {blocks_for(3 * width / CHUNK, ROW_THREADS)}, ROW_THREADS);
    Tally& tally = tally_of<T>("sum_rows");
    for (size_t i = 0; i < out.size(); ++i) {
        double sum = 0;
        for (uint32_t at = starts[i / width]; at < starts[i / width + 1]; ++at) sum += wide(x[ids[at] * width + i % width]);
        expect(tally, out[i], sum, 1e-4);
    }
}

inline double activated(uint32_t activation, double x) {
    if (activation == SILU) return x / (1 + std::exp(-x));
    if (activation == GELU) return x * std::erfc(-x / std::sqrt(2.0)) / 2;
    if (activation == GELU_TANH) return x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    if (activation == SIGMOID) return 1 / (1 + std::exp(-x));
    if (activation == CLAMPED_SILU) return std::min(x, 7.0) / (1 + std::exp(-1.702 * std::min(x, 7.0)));
    return std::max(x, 0.0);
}

template <class T> void test_activate(uint32_t rows, uint32_t width, uint32_t activation, uint32_t gated) {
    const uint32_t stride = gated ? 2 * width : width;
    auto x = random_values<T>(rows * stride, activation == CLAMPED_SILU ? 9 : 5);
    x[0] = T(-3000.0f);
    x[1] = T(3000.0f);
    auto out = unwritten<T>(rows * width);
    launch<T>("activate", Activate<T>{x.data(), out.data(), rows, width, activation, gated},
              {blocks_for(rows * width / CHUNK, ROW_THREADS)}, ROW_THREADS);
    Tally& tally = tally_of<T>("activate");
    for (size_t i = 0; i < out.size(); ++i) {
        const T* from = &x[i / width * stride + i % width];
        double value = gated ? wide(from[width]) : 1;
        if (gated && activation == CLAMPED_SILU) value = std::clamp(value, -7.0, 7.0) + 1;
        expect_rounded(tally, out[i], activated(activation, wide(*from)) * value);
    }
}

inline void normalise_f64(vector<double>& x, bool centred, const float* weight, const float* bias, double epsilon) {
    double mean = 0, variance = 0;
    for (double value : x) mean += centred ? value / x.size() : 0;
    for (double value : x) variance += (value - mean) * (value - mean) / x.size();
    for (size_t i = 0; i < x.size(); ++i) {
        x[i] = (x[i] - mean) / std::sqrt(variance + epsilon) * weight[i] + (bias ? bias[i] : 0);
    }
}

template <class T> void test_add_norm(uint32_t width, bool adds, bool centred) {
    const uint32_t rows = 2;
    // Far from zero mean, where a one-pass variance would lose its digits.
    const auto x = random_values<T>(rows * width, 3, 20), y = random_values<T>(rows * width, 2);
    const auto weight = random_values<float>(width, 0.5f, 1), bias = random_values<float>(width);
    const float* maybe_bias = centred ? bias.data() : nullptr;
    auto sum = unwritten<T>(rows * width), out = sum;
    launch<T>("add_norm",
              AddNorm<T>{x.data(), adds ? y.data() : nullptr, weight.data(), maybe_bias, adds ? sum.data() : nullptr,
                         out.data(), width, centred, 0.1f},
              {rows}, blocks_for(width, CHUNK * NORM_CHUNKS * WARP) * WARP);
    Tally& tally = tally_of<T>("add_norm");
    for (size_t start = 0; start < out.size(); start += width) {
        auto expected = widened(&(adds ? sum : x)[start], width);
        normalise_f64(expected, centred, weight.data(), maybe_bias, 0.1);
        for (size_t i = start; i < start + width; ++i) {
            if (adds) expect_rounded(tally, sum[i], wide(x[i]) + wide(y[i]));
            expect_rounded(tally, out[i], expected[i - start]);
        }
    }
}

enum class HeadNorm { None, Rms, Layer, WithValues, AcrossHeads };

template <class T> void test_split_heads(uint32_t size, uint32_t pairs, HeadNorm norm) {
    const uint32_t rows = 5, query_heads = 3 + 3 * below(2), key_heads = 3, heads = query_heads + 2 * key_heads;
    const vector<uint32_t> slots = {0, 1, 2, 16, 33};
    const auto positions = size < 100 ? vector<uint32_t>{3, 4, 0, 3, 1} : vector<uint32_t>{};
    const auto joined = random_values<T>(rows * heads * size, 3, 1);
    const auto cos = random_values<float>(rows * pairs), sin = random_values<float>(rows * pairs);
    const bool across = norm == HeadNorm::AcrossHeads;
    const auto weights = random_values<float>(heads * size, 0.5f, 1), biases = random_values<float>(2 * size);
    const auto query_scales = random_values<float>(across ? rows : 0);
    const auto weight = [&](bool key) { return norm == HeadNorm::None ? nullptr : &weights[key * query_heads * size]; };
    const float* value_weight = norm == HeadNorm::WithValues ? &weights[size] : nullptr;
    const auto bias = [&](bool key) { return norm == HeadNorm::Layer ? &biases[key * size] : nullptr; };
    auto queries = unwritten<T>(rows * query_heads * size), keys = unwritten<T>(34 * key_heads * size), values = keys;
    const uint32_t lanes = std::bit_ceil(size / (2 * CHUNK));
    launch<T>("split_heads",
              SplitHeads<T>{joined.data(), slots.data(), weight(false), bias(false), weight(true), bias(true),
                            value_weight, positions.data(), cos.data(), sin.data(), query_scales.data(),
                            queries.data(), keys.data(), values.data(), rows, query_heads, key_heads, size, pairs,
                            lanes, norm == HeadNorm::Layer, across, 0.1f},
              {blocks_for(rows * heads * lanes, ROW_THREADS)}, ROW_THREADS);

    Tally& tally = tally_of<T>("split_heads");
    for (uint32_t row = 0; row < rows; ++row) {
        const uint32_t at = positions.empty() ? row : positions[row];
        for (uint32_t head = 0; head < heads; ++head) {
            const bool is_query = head < query_heads, is_value = head >= query_heads + key_heads;
            auto x = widened(&joined[(row * heads + head) * size], size);
            if (is_value) {
                if (value_weight) normalise_f64(x, false, value_weight, nullptr, 0.1);
            } else if (across) {
                const uint32_t first = is_query ? 0 : query_heads;
                auto all = widened(&joined[(row * heads + first) * size], (is_query ? query_heads : key_heads) * size);
                normalise_f64(all, false, weight(!is_query), nullptr, 0.1);
                for (uint32_t i = 0; i < size; ++i) x[i] = all[(head - first) * size + i] * (is_query ? query_scales[at] : 1);
            } else if (norm != HeadNorm::None) {
                normalise_f64(x, norm == HeadNorm::Layer, weight(!is_query), bias(!is_query), 0.1);
            }
            for (uint32_t i = 0; i < pairs && !is_value; ++i) {
                const double c = cos[at * pairs + i], s = sin[at * pairs + i], low = x[i], high = x[i + pairs];
                x[i] = low * c - high * s;
                x[i + pairs] = high * c + low * s;
            }
            const size_t stored = slots[row] * key_heads + (head - query_heads) % key_heads;
            const T* found =
                is_query ? &queries[(row * query_heads + head) * size] : &(is_value ? values : keys)[stored * size];
            for (uint32_t i = 0; i < size; ++i) expect_rounded(tally, found[i], x[i]);
        }
    }
    // Other slots hold other prompts' keys, and must be left alone.
    for (const auto& store : {keys, values}) {
        const auto written = std::count_if(store.begin(), store.end(), [](T x) { return !std::isnan(float(x)); });
        expect(tally, written, rows * key_heads * size, 0);
    }
}

template <class T> void test_read_logits(uint32_t width, bool biased, float cap) {
    const uint32_t rows = 2;
    // Large enough to overflow an exponential that is not shifted.
    const auto products = random_values<float>(rows * width, 30, 200);
    const auto bias = random_values<T>(width);
    const vector<uint32_t> targets = {width - 1, below(width)};
    auto logits = products, scratch = products, log_probs = unwritten<float>(rows);
    const T* maybe_bias = biased ? bias.data() : nullptr;
    launch<T>("read_logits", ReadLogits<T>{logits.data(), maybe_bias, nullptr, nullptr, width, 0.5f, cap}, {rows},
              LOGIT_THREADS);
    launch<T>("read_logits",
              ReadLogits<T>{scratch.data(), maybe_bias, targets.data(), log_probs.data(), width, 0.5f, cap}, {rows},
              LOGIT_THREADS);
    Tally& tally = tally_of<T>("read_logits");
    for (uint32_t row = 0; row < rows; ++row) {
        double sum = 0, target = 0;
        for (uint32_t i = 0; i < width; ++i) {
            double logit = 0.5 * (products[row * width + i] + (biased ? wide(bias[i]) : 0));
            if (cap) logit = cap * std::tanh(logit / cap);
            expect(tally, logits[row * width + i], logit, 3e-5);
            sum += std::exp(logit);
            if (i == targets[row]) target = logit;
        }
        expect(tally, log_probs[row], target - std::log(sum), 5e-5);
    }
}

template <class T> void test_rows() {
    for (uint32_t width : {8, 264, 2056}) test_gather_and_add<T>(7, width), test_sum_rows<T>(width);
    for (uint32_t activation : {SILU, GELU, GELU_TANH, RELU, SIGMOID, CLAMPED_SILU}) {
        for (uint32_t gated : {0, 1}) test_activate<T>(9, 264, activation, gated);
    }
    for (uint32_t width : {8, 384, 1032, 4096, 16384}) {
        for (int form = 0; form < 4; ++form) test_add_norm<T>(width, form & 1, form & 2);
    }
    for (auto [size, pairs] :
         {std::pair{16, 8}, {32, 0}, {64, 32}, {80, 16}, {96, 48}, {128, 48}, {256, 128}, {512, 256}}) {
        for (auto norm : {HeadNorm::None, HeadNorm::Rms, HeadNorm::Layer, HeadNorm::WithValues, HeadNorm::AcrossHeads}) {
            test_split_heads<T>(size, pairs, norm);
        }
    }
    test_read_logits<T>(5, true, 0);
    test_read_logits<T>(2501, false, 90);
}
