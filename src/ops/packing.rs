//! The one form to which every quantised format is read, and from which every device decodes.
//!
//! A weight is `(level - zero) * scale * block scale - minimum * block minimum`, in f32, with the
//! two scales multiplied first. A row travels from the file to a device as bytes, in the order of
//! [`Sections`]. On the way a code takes a whole byte; each device packs them as suits it.

use std::ops::Range;

/// llama.cpp's IQ4 levels, which lie closer together around 0.
const IQ4: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
const E2M1: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

/// What a code stands for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Levels {
    /// The code less `zero`. `bits` is from 2 to 8.
    Integer {
        bits: u8,
        zero: u8,
    },
    Iq4,
    /// The 4-bit floats of MXFP4 and NVFP4.
    E2m1,
    /// FP8.
    E4m3,
}

impl Levels {
    pub fn bits(self) -> usize {
        match self {
            Self::Integer { bits, .. } => bits.into(),
            Self::Iq4 | Self::E2m1 => 4,
            Self::E4m3 => 8,
        }
    }

    #[inline(always)]
    pub fn level(self, code: u8) -> f32 {
        match self {
            Self::Integer { zero, .. } => f32::from(code) - f32::from(zero),
            Self::Iq4 => IQ4[usize::from(code & 15)].into(),
            Self::E2m1 => E2M1[usize::from(code & 7)] * if code & 8 == 0 { 1.0 } else { -1.0 },
            Self::E4m3 => e4m3(code),
        }
    }
}

#[inline(always)]
fn e4m3(code: u8) -> f32 {
    let magnitude = u32::from(code & 127);
    let value = match magnitude {
        0..8 => magnitude as f32 / 512.0,
        127 => f32::NAN,
        _ => f32::from_bits((magnitude << 20) + (120 << 23)),
    };
    f32::from_bits(value.to_bits() | u32::from(code & 128) << 24)
}

/// Unlike the `half` crate's conversion, this one vectorises.
#[inline(always)]
fn half(bits: u16) -> f32 {
    let magnitude = u32::from(bits & 0x7FFF);
    let value = match magnitude {
        0..0x400 => magnitude as f32 / (1 << 24) as f32,
        0x7C00.. => f32::from_bits(magnitude << 13 | 0xFF << 23),
        _ => f32::from_bits((magnitude << 13) + (112 << 23)),
    };
    f32::from_bits(value.to_bits() | u32::from(bits & 0x8000) << 16)
}

/// How a scale, a zero or a minimum is stored, little end first.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Number {
    F32,
    F16,
    Bf16,
    I8,
    U8,
    E4m3,
    /// 2 to the power of the byte less 127.
    E8m0,
}

impl Number {
    pub fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
            Self::I8 | Self::U8 | Self::E4m3 | Self::E8m0 => 1,
        }
    }

    /// Number `index` of those in `bytes`.
    #[inline(always)]
    pub fn read(self, bytes: &[u8], index: usize) -> f32 {
        match self {
            Self::F32 => f32::from_le_bytes(bytes.as_chunks().0[index]),
            Self::F16 => half(u16::from_le_bytes(bytes.as_chunks().0[index])),
            Self::Bf16 => {
                f32::from_bits(u32::from(u16::from_le_bytes(bytes.as_chunks().0[index])) << 16)
            }
            Self::I8 => bytes[index].cast_signed().into(),
            Self::U8 => bytes[index].into(),
            Self::E4m3 => e4m3(bytes[index]),
            Self::E8m0 => f32::from_bits((u32::from(bytes[index]) << 23).max(1 << 22)),
        }
    }
}

/// What shifts a group's weights.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Offset {
    None,
    /// A byte that is taken from each level.
    Zero,
    /// A number that is taken from each scaled level.
    Minimum(Number),
}

/// How the rows of a quantised weight are stored. The last group or block of a row may be short.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Packing {
    pub levels: Levels,
    /// Neighbours in a row that share a scale and an offset.
    pub group: usize,
    pub scale: Number,
    pub offset: Offset,
    /// A multiple of `group`, whose scales are multiplied by one more number, as are its minima.
    pub block: Option<(usize, Number)>,
}

/// Where each part of a row lies in its bytes. Parts that a packing lacks are empty.
pub(crate) struct Sections {
    pub codes: Range<usize>,
    pub scales: Range<usize>,
    pub offsets: Range<usize>,
    pub block_scales: Range<usize>,
    pub block_minima: Range<usize>,
}

impl Sections {
    pub fn row_bytes(&self) -> usize {
        self.block_minima.end
    }
}

impl Packing {
    pub fn sections(self, inputs: usize) -> Sections {
        let groups = inputs.div_ceil(self.group);
        let blocks = self.block.map_or(0, |(len, number)| inputs.div_ceil(len) * number.size());
        let (offsets, block_minima) = match self.offset {
            Offset::None => (0, 0),
            Offset::Zero => (groups, 0),
            Offset::Minimum(number) => (groups * number.size(), blocks),
        };
        let mut end = 0;
        let [codes, scales, offsets, block_scales, block_minima] =
            [inputs, groups * self.scale.size(), offsets, blocks, block_minima].map(|len| {
                end += len;
                end - len..end
            });
        Sections { codes, scales, offsets, block_scales, block_minima }
    }

    /// The bytes of a row on a device, where a code takes only its bits.
    pub fn packed_bytes(self, inputs: usize) -> usize {
        self.sections(inputs).row_bytes() - inputs + (inputs * self.levels.bits()).div_ceil(8)
    }

    /// The plain statement of the form, which every faster decoder is checked against.
    pub fn decode(self, row: &[u8], weights: &mut [f32]) {
        let at = self.sections(weights.len());
        let groups = weights.chunks_mut(self.group).zip(row[at.codes].chunks(self.group));
        for (group, (weights, codes)) in groups.enumerate() {
            let of_block = |section: &Range<usize>| {
                self.block.map_or(1.0, |(len, number)| {
                    number.read(&row[section.clone()], group * self.group / len)
                })
            };
            let scale =
                self.scale.read(&row[at.scales.clone()], group) * of_block(&at.block_scales);
            let offsets = &row[at.offsets.clone()];
            let (zero, minimum) = match self.offset {
                Offset::None => (0.0, 0.0),
                Offset::Zero => (offsets[group].into(), 0.0),
                Offset::Minimum(number) => {
                    (0.0, number.read(offsets, group) * of_block(&at.block_minima))
                }
            };
            for (weight, &code) in weights.iter_mut().zip(codes) {
                *weight = (self.levels.level(code) - zero) * scale - minimum;
            }
        }
    }
}
