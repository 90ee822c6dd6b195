// Every entry point. Each is built for both element types, as NAME_bf16 and NAME_f16.
#include "attention.cuh"
#include "choose.cuh"
#include "decode.cuh"
#include "delta.cuh"
#include "experts.cuh"
#include "heads.cuh"
#include "logits.cuh"
#include "norm.cuh"
#include "rows.cuh"

#ifndef ENTRY  // The shim has its own, which also records the name.
#define ENTRY(name, Arguments, threads, blocks, ...) \
    extern "C" __global__ void __launch_bounds__(threads, blocks) name(const Arguments a) { __VA_ARGS__(a); }
#endif

// `blocks` is how many should fit on a multiprocessor at once, which caps the registers.
#define KERNEL(name, Arguments, threads, blocks, ...)                 \
    ENTRY(name##_bf16, Arguments<bf16>, threads, blocks, __VA_ARGS__) \
    ENTRY(name##_f16, Arguments<f16>, threads, blocks, __VA_ARGS__)

KERNEL(gather_rows, GatherRows, ROW_THREADS, 4, gather_rows)
KERNEL(sum_rows, SumRows, ROW_THREADS, 4, sum_rows)
KERNEL(combine_rows, CombineRows, ROW_THREADS, 4, combine_rows)
KERNEL(activate, Activate, ROW_THREADS, 4, activate)
KERNEL(add_norm, AddNorm, NORM_MAX_THREADS, 2, add_norm)
KERNEL(split_heads, SplitHeads, ROW_THREADS, 4, split_heads)
KERNEL(read_logits, ReadLogits, LOGIT_THREADS, 1, read_logits)
KERNEL(choose_tokens, ChooseTokens, LOGIT_THREADS, 1, choose_tokens)
KERNEL(attend_32, Attend, ATTEND_THREADS, 4, attend<32, false>)
KERNEL(attend_64, Attend, ATTEND_THREADS, 4, attend<64, false>)
KERNEL(attend_80, Attend, ATTEND_THREADS, 3, attend<80, false>)
KERNEL(attend_96, Attend, ATTEND_THREADS, 3, attend<96, false>)
KERNEL(attend_128, Attend, ATTEND_THREADS, 3, attend<128, false>)
KERNEL(attend_256, Attend, ATTEND_THREADS, 2, attend<256, false>)
KERNEL(attend_512, Attend, ATTEND_THREADS, 2, attend<512, false>)
KERNEL(attend_relative_32, Attend, ATTEND_THREADS, 3, attend<32, true>)
KERNEL(attend_relative_64, Attend, ATTEND_THREADS, 3, attend<64, true>)
KERNEL(merge_parts, MergeParts, ROW_THREADS, 4, merge_parts)
KERNEL(gated_delta, GatedDelta, ROW_THREADS, 1, gated_delta)
KERNEL(route_rows, RouteRows, ROW_THREADS, 4, route_rows)
KERNEL(sort_routes, SortRoutes, ROW_THREADS, 4, sort_routes)
KERNEL(expert_product, ExpertProduct, ROW_THREADS, 2, expert_product)
KERNEL(sum_routes, SumRoutes, ROW_THREADS, 4, sum_routes)
KERNEL(decode_rows, DecodeRows, ROW_THREADS, 4, decode_rows)
