//! What each kernel is given: the mirror of `kernels/arguments.cuh`, where the fields are
//! described. The driver copies these bytes blindly, so a test holds the two files together.

use std::marker::PhantomData;

/// The backend's 16-bit type, `T` in the kernels.
pub(super) enum Half {}

/// A device address that a kernel reads, or null.
#[repr(transparent)]
pub(super) struct In<'a, E>(pub u64, pub PhantomData<&'a E>);

/// A device address that a kernel writes, or null.
#[repr(transparent)]
pub(super) struct Out<'a, E>(pub u64, pub PhantomData<&'a E>);

/// The one parameter of some kernels.
pub(super) trait Arguments {
    /// Those kernels' names, less the suffix for the element type.
    const KERNELS: &[&str];
}

/// Declares the items, and lists them for the test.
macro_rules! mirrored {
    (
        $(const $constant:ident = $value:literal;)*
        $(struct $name:ident $(<$life:lifetime>)? for [$($kernel:literal),*] { $($field:ident: $type:ty,)* })*
    ) => {
        $(pub(super) const $constant: u32 = $value;)*
        $(
            #[repr(C)]
            pub(super) struct $name $(<$life>)? { $(pub $field: $type,)* }

            impl $(<$life>)? Arguments for $name $(<$life>)? {
                const KERNELS: &'static [&'static str] = &[$($kernel),*];
            }
        )*

        /// Every kernel's name, by its arguments.
        #[cfg(feature = "cuda")]
        pub(super) const KERNELS: &[&[&str]] = &[$($name::KERNELS),*];

        #[cfg(test)]
        pub(super) const CONSTANTS: &[(&str, u32)] = &[$((stringify!($constant), $constant)),*];

        #[cfg(test)]
        pub(super) const STRUCTURES: &[super::tests::Structure] = &[$(super::tests::Structure {
            name: stringify!($name),
            kernels: $name::KERNELS,
            size: size_of::<$name>(),
            fields: &[$((stringify!($field), stringify!($type), std::mem::offset_of!($name, $field))),*],
        }),*];
    };
}

mirrored! {
    const CHUNK = 8;
    const WARP = 32;
    const ROW_THREADS = 256;
    const NORM_CHUNKS = 4;
    const NORM_MAX_THREADS = 512;
    const ATTEND_THREADS = 128;
    const TILE_QUERIES = 64;
    const UNLIMITED = 1_073_741_824;
    const PART_KEYS = 512;
    const NO_PART = 4_294_967_295;
    const LOGIT_THREADS = 1024;
    const NO_TOKEN = 4_294_967_295;
    const VALUE_COLUMNS = 256;
    const DELTA_SIZE = 128;
    const TAPS = 4;
    const NO_STATE = 4_294_967_295;
    const EXPERT_TILE = 128;
    const SILU = 0;
    const GELU = 1;
    const GELU_TANH = 2;
    const RELU = 3;
    const SIGMOID = 4;
    const CLAMPED_SILU = 5;
    const NUMBER_F32 = 0;
    const NUMBER_F16 = 1;
    const NUMBER_BF16 = 2;
    const NUMBER_BYTE = 3;

    struct GatherRows<'a> for ["gather_rows"] {
        table: In<'a, Half>,
        ids: In<'a, u32>,
        out: Out<'a, Half>,
        rows: u32,
        width: u32,
        scale: f32,
    }

    struct SumRows<'a> for ["sum_rows"] {
        x: In<'a, Half>,
        ids: In<'a, u32>,
        starts: In<'a, u32>,
        out: Out<'a, f32>,
        sums: u32,
        width: u32,
    }

    struct CombineRows<'a> for ["combine_rows"] {
        x: In<'a, Half>,
        y: In<'a, Half>,
        out: Out<'a, Half>,
        rows: u32,
        width: u32,
        product: u32,
        scale: f32,
    }

    struct Activate<'a> for ["activate"] {
        x: In<'a, Half>,
        out: Out<'a, Half>,
        rows: u32,
        width: u32,
        activation: u32,
        gated: u32,
    }

    struct AddNorm<'a> for ["add_norm"] {
        x: In<'a, Half>,
        y: In<'a, Half>,
        weight: In<'a, f32>,
        bias: In<'a, f32>,
        sum: Out<'a, Half>,
        out: Out<'a, Half>,
        width: u32,
        centred: u32,
        epsilon: f32,
    }

    struct SplitHeads<'a> for ["split_heads"] {
        joined: In<'a, Half>,
        slots: In<'a, u32>,
        query_weight: In<'a, f32>,
        query_bias: In<'a, f32>,
        key_weight: In<'a, f32>,
        key_bias: In<'a, f32>,
        value_weight: In<'a, f32>,
        positions: In<'a, u32>,
        cos: In<'a, f32>,
        sin: In<'a, f32>,
        query_scales: In<'a, f32>,
        queries: Out<'a, Half>,
        keys: Out<'a, Half>,
        values: Out<'a, Half>,
        rows: u32,
        query_heads: u32,
        key_heads: u32,
        size: u32,
        pairs: u32,
        lanes: u32,
        centred: u32,
        across_heads: u32,
        epsilon: f32,
    }

    struct Tile for [] {
        first_row: u32,
        rows: u32,
        position: u32,
        first_key: u32,
        key_count: u32,
        first_query: u32,
        skipped_keys: u32,
        part: u32,
    }

    struct Attend<'a> for [
        "attend_32", "attend_64", "attend_80", "attend_96", "attend_128", "attend_256",
        "attend_512", "attend_relative_32", "attend_relative_64"
    ] {
        queries: In<'a, Half>,
        keys: In<'a, Half>,
        values: In<'a, Half>,
        tiles: In<'a, Tile>,
        key_slots: In<'a, u32>,
        query_terms: In<'a, Half>,
        key_terms: In<'a, Half>,
        buckets: In<'a, u32>,
        sinks: In<'a, f32>,
        out: Out<'a, Half>,
        part_sums: Out<'a, f32>,
        part_totals: Out<'a, f32>,
        key_heads: u32,
        group: u32,
        behind: u32,
        ahead: u32,
        bucket_count: u32,
        max_distance: u32,
        scale: f32,
        soft_cap: f32,
    }

    struct SplitRow for [] {
        row: u32,
        first_part: u32,
        parts: u32,
    }

    struct MergeParts<'a> for ["merge_parts"] {
        rows: In<'a, SplitRow>,
        part_sums: In<'a, f32>,
        part_totals: In<'a, f32>,
        sinks: In<'a, f32>,
        out: Out<'a, Half>,
        count: u32,
        heads: u32,
        size: u32,
    }

    struct ReadLogits<'a> for ["read_logits"] {
        products: Out<'a, f32>,
        bias: In<'a, Half>,
        targets: In<'a, u32>,
        log_probs: Out<'a, f32>,
        width: u32,
        scale: f32,
        soft_cap: f32,
    }

    struct Draw for [] {
        temperature: f32,
        top_k: u32,
        top_p: f32,
        point: f32,
    }

    struct ChooseTokens<'a> for ["choose_tokens"] {
        logits: Out<'a, f32>,
        draws: In<'a, Draw>,
        tokens: Out<'a, u32>,
        width: u32,
    }

    struct Segment for [] {
        first_row: u32,
        rows: u32,
        from: u32,
        to: u32,
    }

    struct GatedDelta<'a> for ["gated_delta"] {
        projected: In<'a, Half>,
        segments: In<'a, Segment>,
        convolution: In<'a, f32>,
        log_rates: In<'a, f32>,
        step_biases: In<'a, f32>,
        norm: In<'a, f32>,
        kept: Out<'a, f32>,
        forks: Out<'a, f32>,
        out: Out<'a, Half>,
        first_segment: u32,
        kept_count: u32,
        key_heads: u32,
        value_heads: u32,
        key_size: u32,
        value_size: u32,
        epsilon: f32,
    }

    struct RouteRows<'a> for ["route_rows"] {
        logits: In<'a, f32>,
        bias: In<'a, Half>,
        scales: In<'a, f32>,
        choices: Out<'a, u32>,
        weights: Out<'a, f32>,
        rows: u32,
        experts: u32,
        chosen: u32,
        renormalised: u32,
    }

    struct SortRoutes<'a> for ["sort_routes"] {
        choices: In<'a, u32>,
        sorted: Out<'a, u32>,
        starts: Out<'a, u32>,
        routes: u32,
    }

    struct ExpertProduct<'a> for ["expert_product"] {
        x: In<'a, Half>,
        weight: In<'a, Half>,
        bias: In<'a, Half>,
        sorted: In<'a, u32>,
        starts: In<'a, u32>,
        out: Out<'a, Half>,
        routes_a_row: u32,
        experts: u32,
        inputs: u32,
        outputs: u32,
    }

    struct SumRoutes<'a> for ["sum_routes"] {
        x: In<'a, Half>,
        weights: In<'a, f32>,
        out: Out<'a, Half>,
        rows: u32,
        width: u32,
        chosen: u32,
    }

    struct DecodeRows<'a> for ["decode_rows"] {
        plane_8: In<'a, u8>,
        plane_4: In<'a, u8>,
        plane_2: In<'a, u8>,
        plane_1: In<'a, u8>,
        levels: In<'a, f32>,
        scales: In<'a, u8>,
        offsets: In<'a, u8>,
        block_scales: In<'a, u8>,
        block_minima: In<'a, u8>,
        scale_table: In<'a, f32>,
        offset_table: In<'a, f32>,
        block_table: In<'a, f32>,
        ids: In<'a, u32>,
        out: Out<'a, Half>,
        first_row: u32,
        rows: u32,
        width: u32,
        group: u32,
        block: u32,
        scale_number: u32,
        offset_number: u32,
        block_number: u32,
        offsets_are_zeros: u32,
        scale: f32,
    }
}

const _: () = assert!(TAPS as usize == crate::ops::TAPS);
