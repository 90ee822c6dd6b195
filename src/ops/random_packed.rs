//! Seeded quantised weights, on which each device's decoder is held against [`Packing::decode`].

use candle_core::{Device, Tensor};
use half::{bf16, f16};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt as _, SeedableRng as _};

use super::{Number, Offset, Packing, Weight};

impl Number {
    /// Appends `count` numbers, near `wanted` if the type can be. Gives the size that they have.
    fn append(self, row: &mut Vec<u8>, count: usize, wanted: f32, random: &mut ChaCha8Rng) -> f32 {
        for _ in 0..count {
            let sign = if random.random_bool(0.25) { -1.0 } else { 1.0 };
            let (x, byte) = (sign * wanted * random.random_range(0.5..1.0), random.random::<u8>());
            match self {
                Self::F32 => row.extend(x.to_le_bytes()),
                Self::F16 => row.extend(f16::from_f32(x).to_le_bytes()),
                Self::Bf16 => row.extend(bf16::from_f32(x).to_le_bytes()),
                Self::I8 | Self::U8 => row.push(byte),
                Self::E4m3 => row.push(0x28 + byte % 16),
                Self::E8m0 => row.push((127.0 + wanted.log2()) as u8 - byte % 3),
            }
        }
        match self {
            Self::I8 => 128.0,
            Self::U8 => 256.0,
            Self::E4m3 => 1.0,
            _ => wanted,
        }
    }
}

impl Packing {
    /// Every kind of level, number, offset and block, mostly as real formats combine them.
    #[cfg(test)]
    pub fn samples() -> Vec<Self> {
        use super::Levels;
        use Number::{Bf16, E4m3, E8m0, F16, F32, I8, U8};
        use Offset::{Minimum, Zero};
        let integer = |bits, zero| Levels::Integer { bits, zero };
        let each = [
            (integer(8, 128), 32, F16, Offset::None, None),
            (integer(4, 8), 32, F16, Offset::None, None),
            (integer(5, 16), 32, F16, Offset::None, None),
            (integer(4, 0), 32, F16, Minimum(F16), None),
            (integer(2, 0), 16, U8, Minimum(U8), Some((256, F16))),
            (integer(3, 4), 16, I8, Offset::None, Some((256, F16))),
            (integer(4, 0), 32, U8, Minimum(U8), Some((256, F16))),
            (integer(5, 0), 32, U8, Minimum(U8), Some((64, F16))),
            (integer(6, 32), 16, I8, Offset::None, Some((256, F16))),
            (integer(4, 0), 128, F16, Zero, None),
            (integer(8, 0), 64, Bf16, Zero, None),
            (integer(7, 0), 20, F32, Zero, Some((60, Bf16))),
            (integer(3, 0), 7, Bf16, Minimum(F32), None),
            (integer(8, 128), 1 << 20, F32, Offset::None, None),
            (Levels::Iq4, 32, F16, Offset::None, None),
            (Levels::Iq4, 32, I8, Offset::None, Some((256, F16))),
            (Levels::E2m1, 32, E8m0, Offset::None, None),
            (Levels::E2m1, 16, E4m3, Offset::None, Some((1 << 20, F32))),
            (Levels::E4m3, 128, F32, Offset::None, None),
            (Levels::E4m3, 1 << 20, Bf16, Offset::None, None),
        ];
        let packing =
            |(levels, group, scale, offset, block)| Self { levels, group, scale, offset, block };
        each.into_iter().map(packing).collect()
    }
}

impl Weight {
    /// Of finite numbers, the largest of which are near 1.
    pub fn random_packed(packing: Packing, rows: usize, inputs: usize, seed: u64) -> Self {
        let Packing { levels, group, scale, offset, block } = packing;
        let (random, mut bytes) = (&mut ChaCha8Rng::seed_from_u64(seed), Vec::new());
        let codes =
            (0..=u8::MAX >> (8 - levels.bits())).filter(|&code| !levels.level(code).is_nan());
        let codes: Vec<u8> = codes.collect();
        let step = codes.iter().map(|&code| levels.level(code).abs()).fold(0.0, f32::max).recip();
        let groups = inputs.div_ceil(group);
        for _ in 0..rows {
            let mut draw = |count| {
                Vec::from_iter((0..count).map(|_| codes[random.random_range(0..codes.len())]))
            };
            let (drawn, zeros) =
                (draw(inputs), draw(if offset == Offset::Zero { groups } else { 0 }));
            bytes.extend(drawn);
            let mut wanted = vec![step / scale.append(&mut bytes, groups, step, random)];
            bytes.extend(zeros);
            if let Offset::Minimum(number) = offset {
                wanted.push(0.5 / number.append(&mut bytes, groups, 0.5, random));
            }
            for ((len, number), wanted) in block.into_iter().cycle().zip(wanted) {
                number.append(&mut bytes, inputs.div_ceil(len), wanted, random);
            }
        }
        let shape = [rows, packing.sections(inputs).row_bytes()];
        let read = move |rows: std::ops::Range<usize>| {
            let stored = &bytes[rows.start * shape[1]..rows.end * shape[1]];
            Tensor::from_slice(stored, (rows.len(), shape[1]), &Device::Cpu)
        };
        Self::packed(packing, inputs, Self::by_rows(shape.into(), candle_core::DType::U8, read))
    }
}
