// The decoding of quantised rows, against f64.
#pragma once
#include "harness.h"

// Numbers as a device holds them, and what they stand for.
struct Numbers {
    vector<uint8_t> bytes;
    vector<double> values;

    Numbers(size_t count, uint32_t number, const vector<float>& table) {
        if (number == NUMBER_F32) hold(random_values<float>(count));
        if (number == NUMBER_F16) hold(random_values<f16>(count));
        if (number == NUMBER_BF16) hold(random_values<bf16>(count));
        if (number != NUMBER_BYTE) return;
        bytes = vector<uint8_t>(count);
        for (uint8_t& byte : bytes) values.push_back(table[byte = below(256)]);
    }

    template <class N> void hold(const vector<N>& numbers) {
        const auto* start = reinterpret_cast<const uint8_t*>(numbers.data());
        bytes = vector<uint8_t>(start, start + numbers.size() * sizeof(N));
        values = widened(numbers);
    }
};

enum class Offset { None, Zero, Minimum };

template <class T> void test_decode(uint32_t bits, uint32_t group, Offset offset, bool blocked, bool picks) {
    const uint32_t height = 11, rows = 8, first_row = 3, width = 264, block = blocked ? min(3 * group, width) : width;
    const uint32_t groups = blocks_for(width, group), blocks = blocks_for(width, block);
    vector<uint32_t> codes(height * width), ids(picks ? rows : 0);
    for (uint32_t& code : codes) code = below(1 << bits);
    for (uint32_t& id : ids) id = below(height - first_row);
    vector<uint8_t> planes[9];
    for (uint32_t plane = 8, lower = 0; plane; lower += bits & plane, plane /= 2) {
        if (!(bits & plane)) continue;
        planes[plane] = vector<uint8_t>(codes.size() * plane / 8);
        for (size_t i = 0; i < codes.size(); ++i) {
            planes[plane][i * plane / 8] |= (codes[i] >> lower) % (1 << plane) << i * plane % 8;
        }
    }
    const auto levels = random_values<float>(1 << bits, 4);
    const vector<float> tables[] = {random_values<float>(256), random_values<float>(256), random_values<float>(256)};
    const uint32_t numbers[] = {below(4), below(4), below(4)};
    const Numbers scales(height * groups, numbers[0], tables[0]);
    const Numbers offsets(offset == Offset::None ? 0 : height * groups, numbers[1], tables[1]);
    const Numbers block_scales(blocked ? height * blocks : 0, numbers[2], tables[2]);
    const Numbers block_minima(blocked && offset == Offset::Minimum ? height * blocks : 0, numbers[2], tables[2]);

    auto out = unwritten<T>(rows * width);
    launch<T>("decode_rows",
              DecodeRows<T>{planes[8].data(), planes[4].data(), planes[2].data(), planes[1].data(), levels.data(),
                            scales.bytes.data(), offsets.bytes.data(), block_scales.bytes.data(),
                            block_minima.bytes.data(), tables[0].data(), tables[1].data(), tables[2].data(), ids.data(),
                            out.data(), first_row, rows, width, group, block, numbers[0], numbers[1], numbers[2],
                            offset == Offset::Zero, 1.5f},
              {blocks_for(rows * width / CHUNK, ROW_THREADS)}, ROW_THREADS);
    for (size_t i = 0; i < out.size(); ++i) {
        const size_t row = first_row + (picks ? ids[i / width] : i / width), column = i % width;
        const size_t own = row * groups + column / group, outer = row * blocks + column / block;
        double weight = levels[codes[row * width + column]] - (offset == Offset::Zero ? offsets.values[own] : 0);
        weight *= scales.values[own] * (blocked ? block_scales.values[outer] : 1);
        if (offset == Offset::Minimum) weight -= offsets.values[own] * (blocked ? block_minima.values[outer] : 1);
        expect_rounded(tally_of<T>("decode_rows"), out[i], 1.5 * weight);
    }
}

template <class T> void test_decode() {
    for (uint32_t bits = 2; bits <= 8; ++bits) {
        for (uint32_t group : {5, 32, 264}) {
            for (auto offset : {Offset::None, Offset::Zero, Offset::Minimum}) {
                test_decode<T>(bits, group, offset, below(2), below(2));
            }
        }
    }
}
