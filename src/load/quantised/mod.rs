//! Quantised safetensors, and what they share with GGUF: rows in the one [`Packing`] form, and the
//! account of a model's formats.

mod layouts;
mod scheme;
mod section;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use candle_core::{DType, Device, Tensor};
use rayon::prelude::*;

pub(super) use self::scheme::{SETTINGS_FILES, Scheme};
use crate::ops::{Levels, Number, Offset, Packing, Weight};

/// Which formats a checkpoint's weights have.
pub(super) struct Formats {
    scheme: &'static str,
    /// The count of weights in each format.
    weights: BTreeMap<&'static str, usize>,
    under_four_bits: usize,
    /// Whether its makers meant activations, or keys and values, to be quantised too.
    rounds_activations: bool,
}

impl Formats {
    pub fn of(scheme: &'static str) -> Self {
        Self { scheme, weights: BTreeMap::new(), under_four_bits: 0, rounds_activations: false }
    }

    pub fn count(&mut self, format: &'static str, weight: &Weight) {
        let Some((packing, _)) = weight.packing() else { return };
        let count = weight.shape().iter().product::<usize>();
        *self.weights.entry(format).or_default() += count;
        self.under_four_bits += if packing.levels.bits() < 4 { count } else { 0 };
    }

    /// Such as `GGUF (Q4_K, Q6_K)`, the commonest first. It enters cache keys. `None` if no weight is
    /// quantised.
    pub fn name(&self) -> Option<String> {
        let mut formats = Vec::from_iter(self.weights.keys().copied());
        formats.sort_by_key(|format| Reverse(self.weights[format]));
        (!formats.is_empty()).then(|| format!("{} ({})", self.scheme, formats.join(", ")))
    }

    /// Each follows the model's name.
    pub fn warnings(&self) -> Vec<String> {
        let total: usize = self.weights.values().sum();
        let few_bits = (self.under_four_bits > 0).then(|| {
            format!(
                "has fewer than 4 bits in {}% of its quantised weights. That can change a judge's \
                 verdicts and pull them towards a tie; prefer 4 bits or more.",
                (100 * self.under_four_bits).div_ceil(total)
            )
        });
        let unused = "was made to run with quantised activations or keys. Only its weights' scales \
                      are used here, so scores will differ a little from vLLM's.";
        few_bits
            .into_iter()
            .chain((self.rounds_activations && total > 0).then(|| unused.into()))
            .collect()
    }
}

/// Whether a row's scales and codes all stand for finite numbers. A clamp or a choice of experts could
/// hide one that does not.
fn is_finite(packing: Packing, inputs: usize, row: &[u8]) -> bool {
    let at = packing.sections(inputs);
    let all = |number: Number, bytes: &[u8]| match number {
        Number::I8 | Number::U8 => true,
        Number::E4m3 => bytes.iter().fold(true, |all, byte| all & (byte & 127 != 127)),
        Number::F16 => {
            bytes.as_chunks().0.iter().fold(true, |all, [_, top]| all & (top & 124 != 124))
        }
        _ => (0..bytes.len() / number.size()).all(|index| number.read(bytes, index).is_finite()),
    };
    let blocks = &row[at.block_scales.start..];
    all(packing.scale, &row[at.scales])
        && packing.block.is_none_or(|(_, number)| all(number, blocks))
        && !matches!(packing.offset, Offset::Minimum(number) if !all(number, &row[at.offsets]))
        && (packing.levels != Levels::E4m3 || all(Number::E4m3, &row[at.codes]))
}

/// The tensor `name`, a matrix or a stack of them. `fill` writes the [sections](Packing::sections) of
/// a range of rows, which are counted through the stack. It `seeks` if a few rows cost less than all.
pub(super) fn packed(
    name: &str,
    (packing, shape): (Packing, &[usize]),
    seeks: bool,
    fill: impl Fn(Range<usize>, &mut [u8]) -> candle_core::Result<()> + Send + Sync + 'static,
) -> Weight {
    let (outer, inputs) = (&shape[..shape.len() - 1], shape[shape.len() - 1]);
    let (name, row_bytes) = (name.to_owned(), packing.sections(inputs).row_bytes());
    let (count, inner) = (outer[0], outer[1..].iter().product::<usize>());
    let shape = [outer, &[row_bytes]].concat();
    let entry = shape[1..].to_vec();
    let read = move |entries: Range<usize>| {
        let mut bytes = vec![0; entries.len() * inner * row_bytes];
        fill(entries.start * inner..entries.end * inner, &mut bytes)?;
        if !bytes.par_chunks(row_bytes).all(|row| is_finite(packing, inputs, row)) {
            candle_core::bail!(
                "tensor `{name}` holds a scale or a weight that is not a finite number"
            );
        }
        Tensor::from_vec(bytes, [&[entries.len()], &entry[..]].concat(), &Device::Cpu)
    };
    let bytes = match seeks {
        true => Weight::by_rows(shape, DType::U8, read),
        false => Weight::new(shape, DType::U8, move || read(0..count)),
    };
    Weight::packed(packing, inputs, bytes)
}

/// Beyond any real model. Each expert gets tensors of its own, which a damaged file must not multiply.
const MOST_EXPERTS: usize = 4096;

/// A stack of experts' matrices or biases, as a tensor for each: `{experts}.0.{name}` and so on.
pub(super) fn each_expert(
    experts: &str,
    name: &str,
    stack: &Weight,
    pick: impl Fn(Weight) -> Weight,
) -> Result<Vec<(String, Weight)>, String> {
    let rank = if name.ends_with("bias") && stack.packing().is_none() { 2 } else { 3 };
    let (count @ ..=MOST_EXPERTS, true) = (stack.shape()[0], stack.shape().len() == rank) else {
        return Err(format!("the `{name}` of `{experts}` has shape {:?}", stack.shape()));
    };
    Ok((0..count).map(|at| (format!("{experts}.{at}.{name}"), pick(stack.entry(at)))).collect())
}
