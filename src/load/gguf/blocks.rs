//! GGUF's types of tensor, and how each block of a quantised one becomes part of a packed row.

use safetensors::Dtype;

use crate::ops::{Levels, Number, Offset, Packing};

#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Numbers(Dtype),
    /// With what turns a stored row into its sections.
    Blocks(Packing, fn(&[u8], Row<'_>)),
}

pub(super) struct TensorType {
    id: u32,
    pub name: &'static str,
    /// The weights and the bytes of a block.
    pub len: usize,
    pub bytes: usize,
    pub encoding: Encoding,
}

/// The codes of a packed row, and its scales, offsets, block scales and block minima.
pub(super) type Row<'a> = (&'a mut [u8], Fields<'a>);
type Fields<'a> = [&'a mut [u8]; 4];

const fn numbers(id: u32, name: &'static str, bytes: usize, dtype: Dtype) -> TensorType {
    TensorType { id, name, len: 1, bytes, encoding: Encoding::Numbers(dtype) }
}

/// A type whose blocks are one group of 32.
const fn small(
    (id, name, bytes): (u32, &'static str, usize),
    (levels, scale, offset): (Levels, Number, Offset),
    unpack: fn(&[u8], Row<'_>),
) -> TensorType {
    let packing = Packing { levels, group: 32, scale, offset, block: None };
    TensorType { id, name, len: 32, bytes, encoding: Encoding::Blocks(packing, unpack) }
}

/// A type whose blocks of 256 have an f16 scale, and groups with scales of a few bits.
const fn large(
    (id, name, bytes): (u32, &'static str, usize),
    (levels, group, offset): (Levels, usize, Offset),
    unpack: fn(&[u8], Row<'_>),
) -> TensorType {
    let scale = if matches!(offset, Offset::None) { Number::I8 } else { Number::U8 };
    let packing = Packing { levels, group, scale, offset, block: Some((256, Number::F16)) };
    TensorType { id, name, len: 256, bytes, encoding: Encoding::Blocks(packing, unpack) }
}

const fn centred(bits: u8) -> Levels {
    Levels::Integer { bits, zero: 1 << (bits - 1) }
}

const fn unsigned(bits: u8) -> Levels {
    Levels::Integer { bits, zero: 0 }
}

#[rustfmt::skip]
static TYPES: [TensorType; 16] = {
    use Number::{E8m0, F16, U8};
    use Offset::{Minimum, None};
    [
        numbers(0, "F32", 4, Dtype::F32),
        numbers(1, "F16", 2, Dtype::F16),
        numbers(30, "BF16", 2, Dtype::BF16),
        small((8, "Q8_0", 34), (centred(8), F16, None), |from, to| each(from, to, q8_0)),
        small((2, "Q4_0", 18), (centred(4), F16, None), |from, to| each(from, to, q4_0)),
        small((3, "Q4_1", 20), (unsigned(4), F16, Minimum(F16)), |from, to| each(from, to, q4_1)),
        small((6, "Q5_0", 22), (centred(5), F16, None), |from, to| each(from, to, q5_0)),
        small((7, "Q5_1", 24), (unsigned(5), F16, Minimum(F16)), |from, to| each(from, to, q5_1)),
        large((10, "Q2_K", 84), (unsigned(2), 16, Minimum(U8)), |from, to| each(from, to, q2_k)),
        large((11, "Q3_K", 110), (centred(3), 16, None), |from, to| each(from, to, q3_k)),
        large((12, "Q4_K", 144), (unsigned(4), 32, Minimum(U8)), |from, to| each(from, to, q4_k)),
        large((13, "Q5_K", 176), (unsigned(5), 32, Minimum(U8)), |from, to| each(from, to, q5_k)),
        large((14, "Q6_K", 210), (centred(6), 16, None), |from, to| each(from, to, q6_k)),
        small((20, "IQ4_NL", 18), (Levels::Iq4, F16, None), |from, to| each(from, to, q4_0)),
        large((23, "IQ4_XS", 136), (Levels::Iq4, 32, None), |from, to| each(from, to, iq4_xs)),
        small((39, "MXFP4", 17), (Levels::E2m1, E8m0, None), |from, to| each(from, to, mxfp4)),
    ]
};

#[rustfmt::skip]
const UNSUPPORTED: [(u32, &str); 20] = [
    (9, "Q8_1"), (15, "Q8_K"), (16, "IQ2_XXS"), (17, "IQ2_XS"), (18, "IQ3_XXS"), (19, "IQ1_S"),
    (21, "IQ3_S"), (22, "IQ2_S"), (24, "I8"), (25, "I16"), (26, "I32"), (27, "I64"), (28, "F64"),
    (29, "IQ1_M"), (34, "TQ1_0"), (35, "TQ2_0"), (40, "NVFP4"), (41, "Q1_0"), (42, "Q2_0"),
    (43, "F8_E4M3"),
];

impl TensorType {
    /// The type of the tensor `name`.
    pub fn of(name: &str, id: u32) -> Result<&'static Self, String> {
        TYPES.iter().find(|known| known.id == id).ok_or_else(|| {
            let found = UNSUPPORTED.iter().find(|known| known.0 == id);
            let found = found.map_or(format!("number {id}"), |known| known.1.into());
            let supported = TYPES.each_ref().map(|known| known.name).join(", ");
            format!("tensor `{name}` has the type {found}, which is not supported; supported are {supported}")
        })
    }
}

#[inline(always)]
fn each<const BYTES: usize, const LEN: usize>(
    stored: &[u8],
    (codes, mut fields): Row<'_>,
    unpack: impl Fn(&[u8; BYTES], &mut [u8; LEN], Fields<'_>),
) {
    let blocks = stored.as_chunks().0;
    let [s, o, b, m] = fields.each_ref().map(|field| field.len() / blocks.len());
    let [scales, offsets, block_scales, block_minima] = &mut fields;
    for (at, (block, codes)) in blocks.iter().zip(codes.as_chunks_mut().0).enumerate() {
        let fields = [
            &mut scales[at * s..][..s],
            &mut offsets[at * o..][..o],
            &mut block_scales[at * b..][..b],
            &mut block_minima[at * m..][..m],
        ];
        unpack(block, codes, fields);
    }
}

/// Adds fields of `BITS` to `codes`, above their lowest `shift` bits. Each `RUN` bytes hold `RUN`
/// codes in their lowest fields, the next `RUN` in the fields above, and so on.
#[inline(always)]
fn add_fields<const BITS: usize, const RUN: usize>(stored: &[u8], shift: u8, codes: &mut [u8]) {
    let runs = codes.as_chunks_mut::<RUN>().0.chunks_exact_mut(8 / BITS);
    for (bytes, runs) in stored.as_chunks::<RUN>().0.iter().zip(runs) {
        for (field, run) in runs.iter_mut().enumerate() {
            for (code, byte) in run.iter_mut().zip(bytes) {
                *code |= (byte >> (field * BITS) & ((1 << BITS) - 1)) << shift;
            }
        }
    }
}

/// An f16 that is added, as one that is taken away.
fn negated(half: &[u8]) -> [u8; 2] {
    [half[0], half[1] ^ 128]
}

fn q8_0(block: &[u8; 34], codes: &mut [u8; 32], [scale, ..]: Fields<'_>) {
    scale.copy_from_slice(&block[..2]);
    codes.iter_mut().zip(&block[2..]).for_each(|(code, signed)| *code = signed ^ 128);
}

fn q4_0(block: &[u8; 18], codes: &mut [u8; 32], [scale, ..]: Fields<'_>) {
    scale.copy_from_slice(&block[..2]);
    add_fields::<4, 16>(&block[2..], 0, codes);
}

fn q4_1(block: &[u8; 20], codes: &mut [u8; 32], [scale, minimum, ..]: Fields<'_>) {
    scale.copy_from_slice(&block[..2]);
    minimum.copy_from_slice(&negated(&block[2..]));
    add_fields::<4, 16>(&block[4..], 0, codes);
}

/// Four bytes of fifth bits, and then the nibbles.
#[inline(always)]
fn five_bits(stored: &[u8], codes: &mut [u8; 32]) {
    for (eight, &bits) in codes.as_chunks_mut::<8>().0.iter_mut().zip(&stored[..4]) {
        // Byte i keeps bit i, which the sum carries to the byte's top.
        let kept = (u64::from(bits) * 0x0101_0101_0101_0101) & 0x8040_2010_0804_0201;
        *eight = ((kept + 0x7f7f_7f7f_7f7f_7f7f) >> 3 & 0x1010_1010_1010_1010).to_le_bytes();
    }
    add_fields::<4, 16>(&stored[4..], 0, codes);
}

fn q5_0(block: &[u8; 22], codes: &mut [u8; 32], [scale, ..]: Fields<'_>) {
    scale.copy_from_slice(&block[..2]);
    five_bits(&block[2..], codes);
}

fn q5_1(block: &[u8; 24], codes: &mut [u8; 32], [scale, minimum, ..]: Fields<'_>) {
    scale.copy_from_slice(&block[..2]);
    minimum.copy_from_slice(&negated(&block[2..]));
    five_bits(&block[4..], codes);
}

fn mxfp4(block: &[u8; 17], codes: &mut [u8; 32], [scale, ..]: Fields<'_>) {
    scale[0] = block[0];
    add_fields::<4, 16>(&block[1..], 0, codes);
}

fn q2_k(block: &[u8; 84], codes: &mut [u8; 256], [scales, minima, scale, minimum]: Fields<'_>) {
    for (group, both) in block[..16].iter().enumerate() {
        (scales[group], minima[group]) = (both & 15, both >> 4);
    }
    add_fields::<2, 32>(&block[16..80], 0, codes);
    scale.copy_from_slice(&block[80..82]);
    minimum.copy_from_slice(&block[82..]);
}

fn less_32(scales: &mut [u8]) {
    scales.iter_mut().for_each(|scale| *scale = scale.wrapping_sub(32));
}

fn q3_k(block: &[u8; 110], codes: &mut [u8; 256], [scales, _, scale, _]: Fields<'_>) {
    add_fields::<1, 32>(&block[..32], 2, codes);
    add_fields::<2, 32>(&block[32..96], 0, codes);
    add_fields::<4, 8>(&block[96..104], 0, scales);
    add_fields::<2, 4>(&block[104..108], 4, scales);
    less_32(scales);
    scale.copy_from_slice(&block[108..]);
}

/// The first 16 bytes of Q4_K and Q5_K. Four groups have their 6 bits whole, and lend their top bits
/// to the other four.
#[inline(always)]
fn scales_and_minima(block: &[u8], [scales, minima, scale, minimum]: Fields<'_>) {
    scale.copy_from_slice(&block[..2]);
    minimum.copy_from_slice(&block[2..4]);
    for group in 0..4 {
        let (scale, minimum, nibbles) = (block[4 + group], block[8 + group], block[12 + group]);
        (scales[group], scales[group + 4]) = (scale & 63, nibbles & 15 | scale >> 6 << 4);
        (minima[group], minima[group + 4]) = (minimum & 63, nibbles >> 4 | minimum >> 6 << 4);
    }
}

fn q4_k(block: &[u8; 144], codes: &mut [u8; 256], fields: Fields<'_>) {
    scales_and_minima(block, fields);
    add_fields::<4, 32>(&block[16..], 0, codes);
}

fn q5_k(block: &[u8; 176], codes: &mut [u8; 256], fields: Fields<'_>) {
    scales_and_minima(block, fields);
    add_fields::<1, 32>(&block[16..48], 4, codes);
    add_fields::<4, 32>(&block[48..], 0, codes);
}

fn q6_k(block: &[u8; 210], codes: &mut [u8; 256], [scales, _, scale, _]: Fields<'_>) {
    add_fields::<4, 64>(&block[..128], 0, codes);
    add_fields::<2, 32>(&block[128..192], 4, codes);
    scales.copy_from_slice(&block[192..208]);
    scale.copy_from_slice(&block[208..]);
}

fn iq4_xs(block: &[u8; 136], codes: &mut [u8; 256], [scales, _, scale, _]: Fields<'_>) {
    scale.copy_from_slice(&block[..2]);
    add_fields::<2, 1>(&block[2..4], 4, scales);
    add_fields::<4, 1>(&block[4..8], 0, scales);
    less_32(scales);
    add_fields::<4, 16>(&block[8..], 0, codes);
}
