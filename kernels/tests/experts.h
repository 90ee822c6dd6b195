// Each step of a mixture of experts against f64.
#pragma once
#include "harness.h"

template <class T> void test_experts(uint32_t rows, uint32_t experts, uint32_t chosen, uint32_t outputs, bool extras) {
    const uint32_t routes = rows * chosen, inputs = 72;
    // Whole numbers, so that many are equal. The second expert gets no route, and the first most.
    auto logits = random_values<float>(rows * experts, 3);
    for (size_t i = 0; i < logits.size(); ++i) logits[i] = i % experts == 1 ? -9 : std::round(logits[i]) + 3 * (i % experts == 0);
    const auto router_bias = random_values<T>(extras ? experts : 0), bias = random_values<T>(extras ? experts * outputs : 0);
    const auto scales = random_values<float>(extras ? experts : 0);
    vector<uint32_t> choices(routes), sorted(routes), starts(experts + 1);
    auto weights = unwritten<float>(routes);
    launch<T>("route_rows",
              RouteRows<T>{logits.data(), router_bias.data(), scales.data(), choices.data(), weights.data(), rows,
                           experts, chosen, extras},
              {blocks_for(rows * WARP, ROW_THREADS)}, ROW_THREADS);
    for (uint32_t row = 0; row < rows; ++row) {
        const auto logit = [&](uint32_t at) { return logits[row * experts + at] + (extras ? wide(router_bias[at]) : 0); };
        vector<uint32_t> order(experts);
        std::iota(order.begin(), order.end(), 0);
        std::ranges::stable_sort(order, std::greater{}, logit);
        double total = 0;
        for (uint32_t i = 0; i < (extras ? chosen : experts); ++i) total += std::exp(logit(order[i]));
        for (uint32_t i = 0; i < chosen; ++i) {
            const double weight = std::exp(logit(order[i])) / total * (extras ? scales[order[i]] : 1);
            expect(tally_of<T>("route_rows"), choices[row * chosen + i], order[i], 0);
            expect(tally_of<T>("route_rows"), weights[row * chosen + i], weight, 1e-6);
        }
    }

    launch<T>("sort_routes", SortRoutes<T>{choices.data(), sorted.data(), starts.data(), routes}, {experts + 1}, ROW_THREADS);
    Tally& sorts = tally_of<T>("sort_routes");
    expect(sorts, std::set(sorted.begin(), sorted.end()).size(), routes, 0);
    expect(sorts, starts[experts] - starts[0], routes, 0);
    for (uint32_t expert = 0; expert < experts; ++expert) {
        for (uint32_t at = starts[expert]; at < starts[expert + 1]; ++at) expect(sorts, choices[sorted[at]], expert, 0);
    }

    const auto x = random_values<T>(rows * inputs), weight = random_values<T>(experts * outputs * inputs);
    auto products = unwritten<T>(routes * outputs), sums = unwritten<T>(rows * outputs);
    // In two launches, as for quantised experts. The second must leave the routes of the first alone.
    for (const auto& [first, count] : {std::pair{0u, 2u}, {2u, experts - 2}}) {
        launch<T>("expert_product",
                  ExpertProduct<T>{x.data(), &weight[first * outputs * inputs], extras ? &bias[first * outputs] : nullptr,
                                   sorted.data(), &starts[first], products.data(), chosen, count, inputs, outputs},
                  {blocks_for(outputs, EXPERT_TILE), routes / EXPERT_TILE + count}, ROW_THREADS);
    }
    launch<T>("sum_routes", SumRoutes<T>{products.data(), weights.data(), sums.data(), rows, outputs, chosen},
              {blocks_for(rows * outputs / CHUNK, ROW_THREADS)}, ROW_THREADS);
    const auto left = widened(x), right = widened(weight);
    for (size_t i = 0; i < sums.size(); ++i) {
        const size_t row = i / outputs, output = i % outputs;
        double sum = 0;
        for (size_t route = row * chosen; route < (row + 1) * chosen; ++route) {
            const size_t line = choices[route] * outputs + output;
            const double* from = &left[row * inputs];
            expect_rounded(tally_of<T>("expert_product"), products[route * outputs + output],
                           std::inner_product(from, from + inputs, &right[line * inputs], extras ? wide(bias[line]) : 0));
            sum += weights[route] * wide(products[route * outputs + output]);
        }
        expect_rounded(tally_of<T>("sum_routes"), sums[i], sum);
    }
}

template <class T> void test_experts() {
    test_experts<T>(170, 4, 2, 136, false);
    test_experts<T>(3, 70, 8, 24, true);
}
