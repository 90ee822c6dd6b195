// What each kernel is given. src/ops/cuda/arguments.rs declares the same structures, and a test
// there reads this file to hold the two together: keep to one field a line.
//
// T is the 16-bit element type. Matrices are row-major with no padding, start on 16 bytes and,
// unless said otherwise, have a width that is a multiple of CHUNK.
#pragma once
#include <cstdint>

// Elements in one 16-byte access.
constexpr uint32_t CHUNK = 8;
constexpr uint32_t WARP = 32;
// The block size of every kernel but `add_norm`, `attend` and `read_logits`.
constexpr uint32_t ROW_THREADS = 256;
// `add_norm` keeps its row in registers, this many chunks a thread.
constexpr uint32_t NORM_CHUNKS = 4;
constexpr uint32_t NORM_MAX_THREADS = 512;
constexpr uint32_t ATTEND_THREADS = 128;
// Queries in one attention block: 16 a warp.
constexpr uint32_t TILE_QUERIES = 64;
// A distance that hides no key, yet can be added to a position.
constexpr uint32_t UNLIMITED = 1073741824;
constexpr uint32_t LOGIT_THREADS = 1024;

constexpr uint32_t SILU = 0;
constexpr uint32_t GELU = 1;
constexpr uint32_t GELU_TANH = 2;
constexpr uint32_t RELU = 3;

// A thread for each chunk of `out`.
template <class T> struct GatherRows {
    const T* table;
    const uint32_t* ids;  // Null repeats the table's first row.
    T* out;
    uint32_t rows;
    uint32_t width;
    float scale;
};

// A thread for each chunk of `out`.
template <class T> struct AddRows {
    const T* x;
    const T* y;
    T* out;
    uint32_t rows;
    uint32_t width;
};

// A thread for each chunk of `out`.
template <class T> struct Activate {
    const T* x;  // Twice as wide as `out` if gated.
    T* out;
    uint32_t rows;
    uint32_t width;
    uint32_t activation;
    uint32_t gated;
};

// A block for each row, of enough whole warps to hold it.
template <class T> struct AddNorm {
    const T* x;
    const T* y;  // Null normalises `x` alone, and leaves `sum` untouched.
    const float* weight;
    const float* bias;  // May be null.
    T* sum;
    T* out;
    uint32_t width;
    uint32_t centred;  // 1 for a layer norm, 0 for RMS.
    float epsilon;
};

// `lanes` threads for each head of each row of `joined`.
template <class T> struct SplitHeads {
    const T* joined;
    const uint32_t* slots;
    const float* query_weight;  // Null if heads are not normalised, and then so is `key_weight`.
    const float* query_bias;    // May be null.
    const float* key_weight;
    const float* key_bias;  // May be null.
    const float* cos;       // [rows, pairs]
    const float* sin;
    T* queries;
    T* keys;    // [slots, key_heads * size]
    T* values;  // Likewise.
    uint32_t rows;
    uint32_t query_heads;
    uint32_t key_heads;
    uint32_t size;   // A multiple of two chunks.
    uint32_t pairs;  // A multiple of a chunk; 0 for no rotation.
    uint32_t lanes;  // A power of two from size / (2 * CHUNK) to WARP.
    uint32_t centred;
    float epsilon;
};

// One attention block's share of a span. The query heads that read one key head are taken
// together: query `i` of a span is row `i / group` and head `i % group` of the group.
struct Tile {
    uint32_t first_row;  // The span's.
    uint32_t rows;
    uint32_t position;   // Of the span's first row.
    uint32_t first_key;  // Where the span's keys start in `key_slots`.
    uint32_t key_count;
    uint32_t first_query;  // This tile has up to TILE_QUERIES queries from here.
};

// A block for each tile (x) and key head (y).
template <class T> struct Attend {
    const T* queries;
    const T* keys;
    const T* values;
    const Tile* tiles;
    const uint32_t* key_slots;  // For each span, the slot at each position.
    // The next three are read by the `attend_relative` kernels only, for which `group` is 1.
    const T* query_terms;     // [rows, heads, bucket_count]
    const T* key_terms;       // [slots, heads, bucket_count]
    const uint32_t* buckets;  // For each distance from -max_distance to max_distance.
    T* out;
    uint32_t key_heads;
    uint32_t group;
    uint32_t behind;  // How many positions back a query sees, at most UNLIMITED.
    uint32_t ahead;   // And forward: 0 is causal.
    uint32_t bucket_count;
    uint32_t max_distance;
    float scale;     // Positive.
    float soft_cap;  // 0 for none.
};

// A block for each row, which may have any width.
template <class T> struct ReadLogits {
    float* products;          // Replaced by the logits if `targets` is null.
    const T* bias;            // May be null.
    const uint32_t* targets;  // Or else each row's log-probability of its target...
    float* log_probs;         // ...goes here.
    uint32_t width;
    float scale;
    float soft_cap;  // 0 for none.
};
