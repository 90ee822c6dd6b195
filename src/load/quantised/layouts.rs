//! The tensors in which each scheme stores a weight.

use std::collections::{BTreeMap, BTreeSet};

use safetensors::Dtype;

use super::scheme::{Method, Scheme};
use super::section::{Section, Spread};
use super::{Formats, each_expert, packed};
use crate::load::weights::Stored;
use crate::nn::Tensors;
use crate::ops::{Levels, Number, Offset, Packing, Weight, describe};

type Result<T> = std::result::Result<T, String>;

/// How the names of the scales of activations, keys and values end.
const ACTIVATION_SCALES: [&str; 14] = [
    ".input_scale",
    ".input_scale_ub",
    ".input_global_scale",
    ".input_zero_point",
    ".output_scale",
    ".output_zero_point",
    "activation_scale",
    ".q_scale",
    ".k_scale",
    ".v_scale",
    ".kv_scale",
    ".prob_scale",
    ".k_zero_point",
    ".v_zero_point",
];

/// A quantised matrix, or a stack of them.
struct Layout {
    shape: Vec<usize>,
    packing: Packing,
    /// The codes, the scales, any zeros and any scale of the whole.
    sections: [Option<Section>; 4],
}

/// A checkpoint's tensors, from which the parts of quantised weights are taken.
struct Parts<'a> {
    scheme: &'a Scheme,
    stored: &'a BTreeMap<String, Stored>,
    tensors: &'a mut Tensors,
    formats: Formats,
}

/// With zeros of its own, a code is its level. Without, the middle code is 0.
fn integers(bits: usize, has_zeros: bool) -> Levels {
    Levels::Integer { bits: bits as u8, zero: if has_zeros { 0 } else { 1 << (bits - 1) } }
}

fn codes(stored: Stored, bits: usize) -> Section {
    Section::new(stored, if bits == 4 { Spread::Nibbles } else { Spread::Bytes(0) })
}

fn words(stored: Stored, bits: usize, is_awq: bool, plus: u32) -> Section {
    Section { shared: 32 / bits, ..Section::new(stored, Spread::Words { bits, is_awq, plus }) }
}

fn turned(section: Section) -> Option<Section> {
    Some(Section { transposed: true, ..section })
}

impl Stored {
    fn misfit(&self) -> String {
        let Self { name, dtype, shape, .. } = self;
        format!(
            "tensor `{name}` is {dtype} of shape {shape:?}, which fits no supported quantised layout"
        )
    }

    fn expect(self, dtype: Dtype, shape: &[usize]) -> Result<Self> {
        if self.dtype == dtype && self.shape == shape { Ok(self) } else { Err(self.misfit()) }
    }

    /// The dimensions of the stack that it is, if any, and of each matrix.
    fn matrices(&self) -> Result<(&[usize], [usize; 2])> {
        let split = self.shape.split_last_chunk().filter(|(stack, _)| stack.len() < 2);
        split.map(|(stack, matrix)| (stack, *matrix)).ok_or_else(|| self.misfit())
    }

    fn number(&self) -> Result<Number> {
        Ok(match self.dtype {
            Dtype::F32 => Number::F32,
            Dtype::F16 => Number::F16,
            Dtype::BF16 => Number::Bf16,
            Dtype::F8_E4M3 => Number::E4m3,
            Dtype::F8_E8M0 | Dtype::U8 => Number::E8m0,
            _ => return Err(self.misfit()),
        })
    }

    fn integers(&self) -> Result<Vec<i64>> {
        let bytes = self.all().map_err(|cause| describe(&cause))?;
        Ok(match self.dtype {
            Dtype::I32 => {
                bytes.as_chunks().0.iter().map(|x| i32::from_le_bytes(*x).into()).collect()
            }
            Dtype::I64 => bytes.as_chunks().0.iter().map(|x| i64::from_le_bytes(*x)).collect(),
            _ => return Err(self.misfit()),
        })
    }

    fn is_zero(&self) -> Result<bool> {
        Ok(self.all().map_err(|cause| describe(&cause))?.iter().all(|&byte| byte == 0))
    }
}

impl Layout {
    fn weight(self, name: &str) -> Weight {
        let Self { shape, packing, sections } = self;
        let (outputs, inputs) = (shape[shape.len() - 2], shape[shape.len() - 1]);
        let matrices = shape[..shape.len() - 2].iter().product();
        let seeks = sections.iter().flatten().all(|section| !section.transposed);
        packed(name, (packing, &shape), seeks, move |rows, bytes| {
            let at = packing.sections(inputs);
            for (section, at) in
                sections.iter().zip([at.codes, at.scales, at.offsets, at.block_scales])
            {
                if let Some(section) = section {
                    section.fill([matrices, outputs], rows.clone(), at, bytes)?;
                }
            }
            Ok(())
        })
    }

    fn format(&self) -> &'static str {
        match (self.packing.levels, self.packing.scale) {
            (Levels::E4m3, _) => "e4m3",
            (Levels::E2m1, Number::E4m3) => "nvfp4",
            (Levels::E2m1, _) => "e2m1",
            (levels, _) if levels.bits() == 4 => "int4",
            _ => "int8",
        }
    }
}

impl Parts<'_> {
    fn take(&mut self, name: &str) -> Result<Option<Stored>> {
        match (self.tensors.remove(name), self.stored.get(name)) {
            (None, _) => Ok(None),
            (_, None) => Err("quantised weights are read only from safetensors".into()),
            (_, Some(stored)) if stored.shape.contains(&0) => Err(stored.misfit()),
            (_, Some(stored)) => Ok(Some(stored.clone())),
        }
    }

    fn require(&mut self, name: &str) -> Result<Stored> {
        self.take(name)?.ok_or_else(|| format!("the checkpoint has no tensor `{name}`"))
    }

    /// The rows and columns of `matrix` that share each of a `grid` of `scales`. The blocks at its
    /// edges may be partial, so their size has to come from the config.
    fn block(&self, matrix: [usize; 2], grid: [usize; 2], scales: &Stored) -> Result<[usize; 2]> {
        let known = self.scheme.blocks.iter().copied().chain([[1, matrix[1]], matrix]);
        let mut fitting: BTreeSet<_> = known
            .map(|block| [0, 1].map(|axis| block[axis].min(matrix[axis])))
            .filter(|block| [0, 1].map(|axis| matrix[axis].div_ceil(block[axis])) == grid)
            .collect();
        fitting.pop_first().filter(|_| fitting.is_empty()).ok_or_else(|| scales.misfit())
    }

    /// Refuses a tensor that assigns inputs to groups in any but their own order.
    fn check_order(&mut self, name: &str, group: usize) -> Result<()> {
        let Some(order) = self.take(name)? else { return Ok(()) };
        match order.integers()?.iter().enumerate().all(|(at, &found)| found == (at / group) as i64)
        {
            true => Ok(()),
            false => Err(format!(
                "tensor `{name}` shuffles the inputs among groups (`desc_act`, or `actorder: group`), which is not supported"
            )),
        }
    }

    /// FP8 and compressed-tensors, whose rows are the weight's.
    fn scaled(&mut self, name: &str, scales: Stored) -> Result<Layout> {
        let zeros = self.take(&format!("{name}_zero_point"))?;
        let (stored, is_packed) = match self.take(&format!("{name}_packed"))? {
            Some(stored) => (stored, true),
            None => (self.require(name)?, false),
        };
        let stated =
            self.take(&format!("{name}_shape"))?.map(|shape| shape.integers()).transpose()?;
        let (stack, [outputs, width]) = stored.matrices()?;
        let stated = stated.and_then(|shape| usize::try_from(*shape.last()?).ok());
        let (levels, inputs, spread) = match (stored.dtype, is_packed, stated) {
            (Dtype::F8_E4M3, false, _) => (Levels::E4m3, width, Spread::Bytes(0)),
            (Dtype::I8, false, _) => (integers(8, zeros.is_some()), width, Spread::Bytes(128)),
            (Dtype::U8, true, _) => (Levels::E2m1, 2 * width, Spread::Nibbles),
            (Dtype::I32, true, Some(inputs)) if inputs.div_ceil(4) == width && inputs > 4 => {
                (integers(8, zeros.is_some()), inputs, Spread::Bytes(0))
            }
            (Dtype::I32, true, Some(inputs)) if inputs.div_ceil(8) == width && inputs > 4 => {
                (integers(4, zeros.is_some()), inputs, Spread::Nibbles)
            }
            _ => return Err(stored.misfit()),
        };
        let grid = match scales.shape.strip_prefix(stack) {
            Some([]) => [1, 1],
            Some(&[rows]) => [rows, 1],
            Some(&[rows, columns]) => [rows, columns],
            _ => return Err(scales.misfit()),
        };
        let [shared, group] = self.block([outputs, inputs], grid, &scales)?;
        self.check_order(&format!("{name}_g_idx"), group)?;

        let (bits, matrices) = (levels.bits(), stack.iter().product::<usize>());
        let by_block = |stored, spread| Section { shared, ..Section::new(stored, spread) };
        let zeros = match (zeros, levels) {
            (Some(zeros), Levels::Integer { .. }) if zeros.dtype == Dtype::I32 && shared == 1 => {
                let shape = [stack, &[outputs.div_ceil(32 / bits), grid[1]]].concat();
                Some(words(zeros.expect(Dtype::I32, &shape)?, bits, false, 0))
            }
            (Some(zeros), Levels::Integer { .. }) => Some(by_block(
                zeros.expect(Dtype::I8, &scales.shape)?,
                Spread::Bytes(1 << (bits - 1)),
            )),
            (Some(zeros), _) if !zeros.is_zero()? => return Err(zeros.misfit()),
            _ => None,
        };
        let whole = match self.take(&format!("{name}_global_scale"))? {
            Some(whole)
                if whole.dtype != Dtype::F32
                    || whole.shape.iter().product::<usize>() != matrices =>
            {
                return Err(whole.misfit());
            }
            None if levels == Levels::E2m1 && scales.dtype == Dtype::F8_E4M3 => {
                return Err(format!("the checkpoint has no tensor `{name}_global_scale`"));
            }
            whole => whole.map(|whole| Section {
                shared: outputs,
                ..Section::new(whole, Spread::Reciprocal)
            }),
        };
        let packing = Packing {
            levels,
            group,
            scale: scales.number()?,
            offset: if zeros.is_some() { Offset::Zero } else { Offset::None },
            block: whole.as_ref().map(|_| (inputs.next_multiple_of(group), Number::F32)),
        };
        let (shape, scales) =
            ([stack, &[outputs, inputs]].concat(), by_block(scales, Spread::Bytes(0)));
        Ok(Layout {
            shape,
            packing,
            sections: [Some(Section::new(stored, spread)), Some(scales), zeros, whole],
        })
    }

    /// GPTQ and AWQ, which store every tensor transposed. GPTQ packs codes along the inputs, and AWQ
    /// along the outputs.
    fn transposed(&mut self, module: &str) -> Result<Layout> {
        let [stored, zeros, scales] =
            ["qweight", "qzeros", "scales"].map(|part| self.require(&format!("{module}.{part}")));
        let (stored, zeros, scales) = (stored?, zeros?, scales?);
        let (([], [groups, outputs]), 16 | 32) = (scales.matrices()?, scales.dtype.bitsize())
        else {
            return Err(scales.misfit());
        };
        let is_awq = self.scheme.method == Method::Awq;
        let bits = if is_awq || zeros.shape == [groups, outputs.div_ceil(8)] { 4 } else { 8 };
        let across = outputs.div_ceil(32 / bits);
        let (zeros, height) =
            (zeros.expect(Dtype::I32, &[groups, across])?, stored.matrices()?.1[0]);
        let (inputs, codes) = match is_awq {
            true => (height, words(stored.expect(Dtype::I32, &[height, across])?, bits, true, 0)),
            false => {
                (height * 32 / bits, codes(stored.expect(Dtype::I32, &[height, outputs])?, bits))
            }
        };
        let [1, group] = self.block([outputs, inputs], [outputs, groups], &scales)? else {
            return Err(scales.misfit());
        };
        self.check_order(&format!("{module}.g_idx"), group)?;
        // AutoGPTQ gives a bias of zeros to layers that have none.
        let bias = format!("{module}.bias");
        if self.stored.get(&bias).map(Stored::is_zero).transpose()? == Some(true) && !is_awq {
            self.tensors.remove(&bias);
        }
        // One is added to every field at once, as it was taken: a zero of 0 borrowed from its neighbour.
        let less_one = self.scheme.method == Method::Gptq { zeros_less_one: true };
        let plus = if less_one { u32::MAX / ((1 << bits) - 1) } else { 0 };
        let (levels, scale) = (integers(bits, true), scales.number()?);
        let (scales, zeros) =
            (Section::new(scales, Spread::Bytes(0)), words(zeros, bits, is_awq, plus));
        Ok(Layout {
            shape: vec![outputs, inputs],
            packing: Packing { levels, group, scale, offset: Offset::Zero, block: None },
            sections: [turned(codes), turned(scales), turned(zeros), None],
        })
    }

    /// gpt-oss's experts. Unlike its unquantised ones they are not transposed, so each gets tensors of
    /// its own. Gates and values come in turn.
    fn mxfp4_experts(&mut self, name: &str) -> Result<()> {
        let (stored, scales) =
            (self.require(&format!("{name}_blocks"))?, self.require(&format!("{name}_scales"))?);
        let (&[count, outputs, groups], Number::E8m0) = (&scales.shape[..], scales.number()?)
        else {
            return Err(scales.misfit());
        };
        let stored = stored.expect(Dtype::U8, &[count, outputs, groups, 16])?;
        let biases = self.require(&format!("{name}_bias"))?;
        if biases.shape != [count, outputs] {
            return Err(biases.misfit());
        }
        let layout = Layout {
            shape: vec![count, outputs, 32 * groups],
            packing: Packing {
                levels: Levels::E2m1,
                group: 32,
                scale: Number::E8m0,
                offset: Offset::None,
                block: None,
            },
            sections: [
                Some(codes(stored, 4)),
                Some(Section::new(scales, Spread::Bytes(0))),
                None,
                None,
            ],
        };
        let (weights, biases) = (self.counted(name, layout), biases.numbers());
        let (experts, module) = name.rsplit_once('.').unwrap_or_default();
        let modules =
            if module == "gate_up_proj" { vec!["gate_proj", "up_proj"] } else { vec![module] };
        for (first, module) in (0..).zip(&modules) {
            let rows = Vec::from_iter((first..outputs as u32).step_by(modules.len()));
            let pick =
                |all: Weight| if modules.len() == 1 { all } else { all.reordered(rows.clone()) };
            for (end, stack) in [("weight", &weights), ("bias", &biases)] {
                self.tensors.extend(each_expert(experts, &format!("{module}.{end}"), stack, pick)?);
            }
        }
        Ok(())
    }

    fn counted(&mut self, name: &str, layout: Layout) -> Weight {
        let (format, weight) = (layout.format(), layout.weight(name));
        self.formats.count(format, &weight);
        weight
    }

    /// Puts together the weight that the tensor `part` marks, if it marks one.
    fn assemble(&mut self, part: &str) -> Result<()> {
        let scaled = part
            .strip_suffix("_scale_inv")
            .or(part.strip_suffix("_scale"))
            .filter(|name| name.ends_with(".weight") || self.tensors.contains_key(*name));
        let (name, layout) = match (self.scheme.method, scaled, part.rsplit_once(['.', '_'])) {
            (Method::Fp8 | Method::CompressedTensors, Some(name), _) => {
                let scales = self.require(part)?;
                (name.to_owned(), self.scaled(name, scales)?)
            }
            (Method::Gptq { .. } | Method::Awq, _, Some((module, "qweight"))) => {
                (format!("{module}.weight"), self.transposed(module)?)
            }
            (Method::Mxfp4, _, Some((name, "blocks"))) => return self.mxfp4_experts(name),
            _ => return Ok(()),
        };
        let weight = self.counted(&name, layout);
        self.tensors.insert(name, weight);
        Ok(())
    }
}

impl Scheme {
    /// Replaces the parts of each quantised weight in `tensors` by that weight, under its usual name.
    pub fn assemble(
        &self,
        stored: &BTreeMap<String, Stored>,
        tensors: &mut Tensors,
    ) -> Result<Formats> {
        let count = tensors.len();
        tensors.retain(|name, _| !ACTIVATION_SCALES.iter().any(|end| name.ends_with(end)));
        let rounds_activations = self.rounds_activations || tensors.len() < count;
        let formats = Formats { rounds_activations, ..Formats::of(self.method.name()) };
        let names = Vec::from_iter(tensors.keys().cloned());
        let mut parts = Parts { scheme: self, stored, tensors, formats };
        names.iter().try_for_each(|name| parts.assemble(name))?;
        Ok(parts.formats)
    }
}
