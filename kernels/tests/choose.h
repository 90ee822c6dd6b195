// The choice of a token, against sorting and adding up in f64.
#pragma once
#include "harness.h"

// Each token's chance, as transformers gives it. Tokens that tie with the last one kept stay too.
inline vector<double> chances_f64(const vector<float>& logits, Draw draw) {
    const double peak = std::ranges::max(logits);
    vector<double> chances;
    for (float logit : logits) chances.push_back(std::exp((logit - peak) / draw.temperature));
    const auto keep = [&](auto is_last) {
        auto sorted = chances;
        std::ranges::sort(sorted, std::greater{});
        const double total = std::reduce(sorted.begin(), sorted.end());
        size_t last = 0;
        for (double held = sorted[0]; last + 1 < sorted.size() && !is_last(last, held / total);) held += sorted[++last];
        for (double& chance : chances) chance = chance < sorted[last] ? 0 : chance;
    };
    keep([&](size_t at, double) { return at + 1 == draw.top_k; });
    keep([&](size_t, double share) { return draw.top_p < 1 && share >= draw.top_p; });
    const double total = std::reduce(chances.begin(), chances.end());
    for (double& chance : chances) chance /= total;
    return chances;
}

template <class T> vector<uint32_t> chosen(const vector<float>& logits, const vector<Draw>& draws) {
    vector<float> rows;
    for (size_t row = 0; row < draws.size(); ++row) rows.insert(rows.end(), logits.begin(), logits.end());
    rows.shrink_to_fit();
    vector<uint32_t> tokens(draws.size(), NO_TOKEN - 1);
    launch<T>("choose_tokens", ChooseTokens<T>{rows.data(), draws.data(), tokens.data(), uint32_t(logits.size())},
              {uint32_t(draws.size())}, LOGIT_THREADS);
    return tokens;
}

template <class T> void test_choose(uint32_t width, const vector<Draw>& draws) {
    // Large enough to overflow an exponential that is not shifted, and with many ties.
    auto logits = random_values<float>(width, 6, 200);
    for (float& logit : logits) logit = std::round(logit * 16) / 16;
    Tally& tally = tally_of<T>("choose_tokens");
    const auto tokens = chosen<T>(logits, draws);
    for (size_t row = 0; row < draws.size(); ++row) {
        const uint32_t token = tokens[row];
        if (draws[row].temperature == 0) {
            expect(tally, token, std::ranges::max_element(logits) - logits.begin(), 0);
            continue;
        }
        // The point lies in the token's stretch, but for f32's own error.
        const auto chances = chances_f64(logits, draws[row]);
        const double chance = chances.at(token), before = std::reduce(chances.begin(), chances.begin() + token);
        expect(tally, chance > 0, true, 0);
        expect(tally, draws[row].point, std::clamp<double>(draws[row].point, before, before + chance), 2e-6);
    }
    for (float flaw : {NAN, INFINITY, -INFINITY}) {
        logits[below(width)] = flaw;
        expect(tally, chosen<T>(logits, {draws[below(2)]})[0], NO_TOKEN, 0);
        std::ranges::replace_if(logits, [](float logit) { return !std::isfinite(logit); }, 0.0f);
    }
}

template <class T> void test_choose() {
    const float last = 1 - 0x1p-23f;
    test_choose<T>(5, {{0, 0, 1, 0}, {9, 0, 1, last}, {1, 9, 1, 0}});
    // The types share one kernel, and so divide the slow cases.
    if (std::is_same_v<T, bf16>) {
        test_choose<T>(151936, {{0, 0, 1, 0}, {1, 0, 1, 0.37f}, {0.6f, 2000, 0.95f, 0.81f}});
    } else {
        test_choose<T>(2501, {{0, 0, 1, 0}, {2, 1, 1, 0.7f}, {1, 0, 0.5f, last}, {3, 300, 1, 0}, {1, 0, 0, 0.4f}});
    }
}
