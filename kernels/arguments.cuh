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
// The block size of every kernel but `add_norm`, `attend`, `read_logits` and `choose_tokens`.
constexpr uint32_t ROW_THREADS = 256;
// `add_norm` keeps its row in registers, this many chunks a thread.
constexpr uint32_t NORM_CHUNKS = 4;
constexpr uint32_t NORM_MAX_THREADS = 512;
constexpr uint32_t ATTEND_THREADS = 128;
// Queries in one attention block: 16 a warp.
constexpr uint32_t TILE_QUERIES = 64;
// A distance that hides no key, yet can be added to a position.
constexpr uint32_t UNLIMITED = 1073741824;
// A lone query's keys are split among blocks at the multiples of this position.
constexpr uint32_t PART_KEYS = 512;
constexpr uint32_t NO_PART = 4294967295;
constexpr uint32_t LOGIT_THREADS = 1024;
constexpr uint32_t NO_TOKEN = 4294967295;
// The most columns of values that one attention block weighs.
constexpr uint32_t VALUE_COLUMNS = 256;
// The largest key or value of a delta head, and the length of its convolution.
constexpr uint32_t DELTA_SIZE = 128;
constexpr uint32_t TAPS = 4;
constexpr uint32_t NO_STATE = 4294967295;
// The routes, and the outputs, in one block of an expert's product.
constexpr uint32_t EXPERT_TILE = 128;

constexpr uint32_t SILU = 0;
constexpr uint32_t GELU = 1;
constexpr uint32_t GELU_TANH = 2;
constexpr uint32_t RELU = 3;
constexpr uint32_t SIGMOID = 4;
constexpr uint32_t CLAMPED_SILU = 5;

// How a scale or an offset is stored. A byte indexes a table of 256 floats.
constexpr uint32_t NUMBER_F32 = 0;
constexpr uint32_t NUMBER_F16 = 1;
constexpr uint32_t NUMBER_BF16 = 2;
constexpr uint32_t NUMBER_BYTE = 3;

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
template <class T> struct SumRows {
    const T* x;
    const uint32_t* ids;
    const uint32_t* starts;  // Where each sum's rows begin in `ids`, and then their number.
    float* out;
    uint32_t sums;
    uint32_t width;
};

// The sum or the product of `x` and `y`, times `scale`. A thread for each chunk of `out`.
template <class T> struct CombineRows {
    const T* x;
    const T* y;  // Null for zeros.
    T* out;
    uint32_t rows;
    uint32_t width;
    uint32_t product;
    float scale;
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
    const float* query_weight;  // Null if heads are not normalised, and then so are the other weights.
    const float* query_bias;    // May be null.
    const float* key_weight;
    const float* key_bias;      // May be null.
    const float* value_weight;  // May be null.
    const uint32_t* positions;  // Each row's row of the next three. Null for its own.
    const float* cos;           // [positions, pairs]
    const float* sin;
    const float* query_scales;  // One for each position, or null.
    T* queries;
    T* keys;    // [slots, key_heads * size]
    T* values;  // Likewise.
    uint32_t rows;
    uint32_t query_heads;
    uint32_t key_heads;  // With 0, nothing is stored.
    uint32_t size;   // A multiple of two chunks.
    uint32_t pairs;  // A multiple of a chunk; 0 for no rotation.
    uint32_t lanes;  // A power of two from size / (2 * CHUNK) to WARP.
    uint32_t centred;
    uint32_t across_heads;  // 1 if one RMS norm spans all queries, and one all keys.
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
    uint32_t skipped_keys;  // A multiple of PART_KEYS, for a tile that takes one part of the keys...
    uint32_t part;          // ...and leaves its sums at this index. Or else 0 and NO_PART.
};

// A block for each tile (x), and each VALUE_COLUMNS of each key head (y).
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
    const float* sinks;       // One for each query head, or null.
    T* out;
    float* part_sums;    // [parts, heads, size]: the weighted values, not yet divided.
    float* part_totals;  // [parts, heads, 2]: the weights' origin as a power of two, and their sum.
    uint32_t key_heads;
    uint32_t group;
    uint32_t behind;  // How many positions back a query sees, at most UNLIMITED.
    uint32_t ahead;   // And forward: 0 is causal.
    uint32_t bucket_count;
    uint32_t max_distance;
    float scale;     // Positive.
    float soft_cap;  // 0 for none.
};

// A row of attention's output, and the neighbouring parts that it is made of.
struct SplitRow {
    uint32_t row;
    uint32_t first_part;
    uint32_t parts;
};

// A thread for each chunk of each of `rows`.
template <class T> struct MergeParts {
    const SplitRow* rows;
    const float* part_sums;
    const float* part_totals;
    const float* sinks;  // One for each head, or null.
    T* out;
    uint32_t count;
    uint32_t heads;
    uint32_t size;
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

// How one row's token is chosen.
struct Draw {
    float temperature;  // 0 takes the first of the likeliest.
    uint32_t top_k;     // 0 for no limit.
    float top_p;        // 1 for no limit.
    float point;        // From 0 to below 1.
};

// A block for each row, which may have any width below 2^24.
template <class T> struct ChooseTokens {
    float* logits;  // Overwritten.
    const Draw* draws;
    uint32_t* tokens;  // NO_TOKEN where a logit is not finite.
    uint32_t width;
};

// Rows of one sequence, and the states that they start from and end in. Either may be NO_STATE.
struct Segment {
    uint32_t first_row;
    uint32_t rows;
    uint32_t from;
    uint32_t to;
};

// A block for each segment (x) and value head (y). No segment may write a state that another of its
// launch reads. Any width will do. src/ops/delta.rs describes the rule and the layouts.
template <class T> struct GatedDelta {
    const T* projected;
    const Segment* segments;
    const float* convolution;
    const float* log_rates;
    const float* step_biases;
    const float* norm;
    float* kept;   // The states below `kept_count`: [states, value_heads, state size].
    float* forks;  // The others, likewise.
    T* out;
    uint32_t first_segment;
    uint32_t kept_count;
    uint32_t key_heads;
    uint32_t value_heads;
    uint32_t key_size;  // At most DELTA_SIZE, as is `value_size`.
    uint32_t value_size;
    float epsilon;
};

// A warp for each row, which may have any width.
template <class T> struct RouteRows {
    const float* logits;  // [rows, experts]
    const T* bias;        // May be null.
    const float* scales;  // May be null.
    uint32_t* choices;    // [rows, chosen]: each route's expert.
    float* weights;       // Likewise.
    uint32_t rows;
    uint32_t experts;
    uint32_t chosen;
    uint32_t renormalised;
};

// A block for each expert, and one more.
template <class T> struct SortRoutes {
    const uint32_t* choices;
    uint32_t* sorted;  // The routes, by expert.
    uint32_t* starts;  // Where each expert's begin there, and then their number.
    uint32_t routes;
};

// Blocks for each EXPERT_TILE outputs (x), and routes / EXPERT_TILE + experts of those (y).
// `weight`, `bias` and `starts` may begin at any expert; other experts' routes are left alone.
template <class T> struct ExpertProduct {
    const T* x;
    const T* weight;  // [experts, outputs, inputs]
    const T* bias;    // [experts, outputs], or null.
    const uint32_t* sorted;
    const uint32_t* starts;
    T* out;                 // A row for each route.
    uint32_t routes_a_row;  // Of `x`.
    uint32_t experts;
    uint32_t inputs;
    uint32_t outputs;
};

// A thread for each chunk of `out`.
template <class T> struct SumRoutes {
    const T* x;  // A row for each route.
    const float* weights;
    T* out;
    uint32_t rows;
    uint32_t width;
    uint32_t chosen;
};

// A thread for each chunk of `out`. src/ops/plain/packed.rs describes the planes.
template <class T> struct DecodeRows {
    const uint8_t* plane_8;  // Null where the codes have no such plane, as are the next three.
    const uint8_t* plane_4;
    const uint8_t* plane_2;
    const uint8_t* plane_1;
    const float* levels;          // One for each code.
    const uint8_t* scales;        // A number for each group of each row.
    const uint8_t* offsets;       // Likewise, or null.
    const uint8_t* block_scales;  // A number for each block of each row, or null.
    const uint8_t* block_minima;  // Likewise.
    const float* scale_table;
    const float* offset_table;
    const float* block_table;
    const uint32_t* ids;  // The rows to decode, counted from `first_row`. Null takes them in order.
    T* out;
    uint32_t first_row;
    uint32_t rows;
    uint32_t width;
    uint32_t group;  // From 1 to `width`, as is `block`. The last of a row may be short.
    uint32_t block;
    uint32_t scale_number;
    uint32_t offset_number;
    uint32_t block_number;
    uint32_t offsets_are_zeros;  // Or else minima.
    float scale;
};
