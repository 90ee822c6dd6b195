// Runs every kernel on the host shim. scripts/check-gpu-builds builds this under each sanitizer.
#include "attention.h"
#include "choose.h"
#include "decode.h"
#include "delta.h"
#include "experts.h"
#include "rows.h"

// Warps pass a value round with no barrier, and the last thread reads past the end. Each
// sanitizer must stop this, or its silence on the real kernels would mean nothing.
static void faulty_kernel(const void* arguments) {
    __shared__ float passed[2 * WARP];
    float* values = *static_cast<float* const*>(arguments);
    passed[threadIdx.x] = __shfl_xor_sync(ALL_LANES, values[threadIdx.x], 1);
    values[threadIdx.x] = passed[threadIdx.x ^ WARP] + (threadIdx.x == 2 * WARP - 1 ? values[2 * WARP] : 0);
}

int main(int count, char** words) {
    if (count > 1 && words[1] == std::string("--faulty")) {
        vector<float> values(2 * WARP);
        const float* start = values.data();
        shim::launch(faulty_kernel, &start, {}, 2 * WARP);
        return 0;
    }

    test_rows<bf16>();
    test_rows<f16>();
    test_attention<bf16>();
    test_attention<f16>();
    test_choose<bf16>();
    test_choose<f16>();
    test_delta<bf16>();
    test_delta<f16>();
    test_experts<bf16>();
    test_experts<f16>();
    test_decode<bf16>();
    test_decode<f16>();

    bool passed = true;
    for (const auto& [name, entry] : shim::entries) {
        const Tally& tally = tallies[name];
        std::printf("%-24s %7zu values, %zu wrong, worst error %.2f of that allowed\n", name.c_str(), tally.values,
                    tally.wrong, tally.worst_share);
        passed = passed && launched.contains(name) && tally.values > 0 && tally.wrong == 0;
    }
    return passed ? 0 : 1;
}
