//! Gives a GGUF file's tensors transformers' names, and undoes what the converter did to them. Whole
//! rows and groups are moved, so quantised weights stay packed.

use std::collections::BTreeMap;

use candle_core::{DType, Device, Tensor as Numbers};
use rayon::prelude::*;
use serde_json::{Map, Value};

use super::config::{Family, head_size, size};
use super::{Result, Tensor};
use crate::load::quantised::{Formats, each_expert};
use crate::nn::Tensors;
use crate::ops::{Packing, Weight};

const OUTSIDE_LAYERS: [(&str, &str); 6] = [
    ("token_embd.weight", "model.embed_tokens.weight"),
    ("output_norm.weight", "model.norm.weight"),
    ("output.weight", "lm_head.weight"),
    ("per_layer_token_embd.weight", "model.embed_tokens_per_layer.weight"),
    ("per_layer_model_proj.weight", "model.per_layer_model_projection.weight"),
    ("per_layer_proj_norm.weight", "model.per_layer_projection_norm.weight"),
];

/// A layer's modules, or single tensors, in the architectures whose names start so. The first that
/// fits is taken. Two names mean two tensors, one below the other.
const IN_LAYERS: [(&str, &str, &str); 48] = [
    ("attn_norm", "input_layernorm", ""),
    ("attn_q", "self_attn.q_proj", ""),
    ("attn_k", "self_attn.k_proj", ""),
    ("attn_v", "self_attn.v_proj", ""),
    ("attn_output", "self_attn.o_proj", ""),
    ("attn_q_norm", "self_attn.q_norm", ""),
    ("attn_k_norm", "self_attn.k_norm", ""),
    ("attn_sinks.weight", "self_attn.sinks", ""),
    ("attn_qkv", "self_attn.qkv_proj", "phi3"),
    ("post_attention_norm", "post_attention_layernorm", ""),
    ("ffn_norm", "pre_feedforward_layernorm", "gemma"),
    ("ffn_norm", "post_attention_layernorm", ""),
    ("post_ffw_norm", "post_feedforward_layernorm", ""),
    ("ffn_gate", "mlp.gate_proj", ""),
    ("ffn_up", "mlp.gate_up_proj", "phi3"),
    ("ffn_up", "mlp.up_proj", ""),
    ("ffn_down", "mlp.down_proj", ""),
    ("ffn_gate_inp.scale", "router.scale", "gemma4"),
    ("ffn_down_exps.scale", "router.per_expert_scale", "gemma4"),
    ("ffn_gate_inp", "router.proj", "gemma4"),
    ("ffn_gate_inp", "mlp.router", "gpt-oss"),
    ("ffn_gate_inp", "mlp.gate", ""),
    ("ffn_gate_exps", "experts.gate_proj", ""),
    ("ffn_up_exps", "experts.up_proj", ""),
    ("ffn_down_exps", "experts.down_proj", ""),
    ("ffn_gate_up_exps", "experts.gate_proj experts.up_proj", ""),
    ("ffn_gate_inp_shexp", "mlp.shared_expert_gate", ""),
    ("ffn_gate_shexp", "mlp.shared_expert.gate_proj", ""),
    ("ffn_up_shexp", "mlp.shared_expert.up_proj", ""),
    ("ffn_down_shexp", "mlp.shared_expert.down_proj", ""),
    ("attn_qkv", "linear_attn.in_proj_qkv", "qwen35"),
    ("attn_gate", "linear_attn.in_proj_z", "qwen35"),
    ("attn_qkv_gate", "linear_attn.in_proj_qkv linear_attn.in_proj_z", "qwen35"),
    ("ssm_alpha", "linear_attn.in_proj_a", "qwen35"),
    ("ssm_beta", "linear_attn.in_proj_b", "qwen35"),
    ("ssm_beta_alpha", "linear_attn.in_proj_b linear_attn.in_proj_a", "qwen35"),
    ("ssm_conv1d", "linear_attn.conv1d", "qwen35"),
    ("ssm_a", "linear_attn.A_log", "qwen35"),
    ("ssm_dt.bias", "linear_attn.dt_bias", "qwen35"),
    ("ssm_norm", "linear_attn.norm", "qwen35"),
    ("ssm_out", "linear_attn.out_proj", "qwen35"),
    ("pre_ffw_norm_2", "pre_feedforward_layernorm_2", "gemma4"),
    ("post_ffw_norm_1", "post_feedforward_layernorm_1", "gemma4"),
    ("post_ffw_norm_2", "post_feedforward_layernorm_2", "gemma4"),
    ("layer_output_scale.weight", "layer_scalar", "gemma4"),
    ("inp_gate", "per_layer_input_gate", "gemma4"),
    ("proj", "per_layer_projection", "gemma4"),
    ("post_norm", "post_per_layer_input_norm", "gemma4"),
];

/// Qwen3.5's delta heads. The converter lists the first value head of every key head, then the second
/// of each, and so on.
struct DeltaHeads {
    key: usize,
    value: usize,
    key_size: usize,
    value_size: usize,
}

impl DeltaHeads {
    fn of(config: &Map<String, Value>) -> Self {
        let [key, value, key_size, value_size] =
            ["num_key_heads", "num_value_heads", "key_head_dim", "value_head_dim"]
                .map(|name| size(config, &format!("linear_{name}")));
        Self { key, value, key_size, value_size }
    }

    /// The file's place for each value head.
    fn order(&self) -> Vec<usize> {
        let each = self.value / self.key.max(1);
        (0..self.key * each).map(|head| head % each * self.key + head / each).collect()
    }

    /// Restores the order of the value heads, of `size` rows each, that follow `first` other rows.
    fn rows(&self, weight: Weight, first: usize, size: usize) -> Weight {
        if weight.shape()[0] != first + self.value * size || self.key == self.value {
            return weight;
        }
        let heads = self
            .order()
            .into_iter()
            .flat_map(|head| first + head * size..first + (head + 1) * size);
        weight.reordered((0..first).chain(heads).map(|row| row as u32).collect())
    }

    /// As [`rows`](Self::rows), for a matrix that has the heads as its inputs.
    fn columns(&self, weight: Weight) -> Weight {
        let (size, order) = (self.value_size, self.order());
        let (&[outputs, inputs], true) = (weight.shape(), self.key != self.value) else {
            return weight;
        };
        if inputs != order.len() * size {
            return weight;
        }
        let source = move |column: usize| order[column / size] * size + column % size;
        let Some((old, bytes)) =
            weight.packing().filter(|(packing, _)| size.is_multiple_of(packing.group))
        else {
            let columns = Vec::from_iter((0..inputs).map(|column| source(column) as u32));
            return Weight::new(vec![outputs, inputs], weight.dtype(), move || {
                weight.read()?.index_select(&Numbers::new(&columns[..], &Device::Cpu)?, 1)
            });
        };
        // A block that spans several heads becomes a smaller one for each, with the same scales.
        let block = old.block.map_or(size, |(len, _)| len);
        let span = (1..=size)
            .rfind(|&span| size.is_multiple_of(span) && block.is_multiple_of(span))
            .unwrap_or(1);
        let new = Packing { block: old.block.map(|(_, number)| (span, number)), ..old };
        let (from, to) = (old.sections(inputs), new.sections(inputs));
        let (old_bytes, new_bytes) = (from.row_bytes(), to.row_bytes());
        let mut pieces = Vec::new();
        for (section, shared) in [
            (from.codes, 1),
            (from.scales, old.group),
            (from.offsets, old.group),
            (from.block_scales, block),
            (from.block_minima, block),
        ] {
            let width = section.len() / (inputs / shared);
            let starts = (0..inputs)
                .step_by(span)
                .map(|column| section.start + source(column) / shared * width);
            pieces.extend(starts.map(|start| start..start + span.div_ceil(shared) * width));
        }
        let bytes = bytes.clone();
        let read = move |rows: std::ops::Range<usize>| {
            let stored: Vec<u8> = bytes.rows(rows.clone()).read()?.flatten_all()?.to_vec1()?;
            let mut moved = vec![0; rows.len() * new_bytes];
            stored.par_chunks(old_bytes).zip(moved.par_chunks_mut(new_bytes)).for_each(
                |(stored, row)| {
                    pieces.iter().fold(0, |at, piece| {
                        row[at..at + piece.len()].copy_from_slice(&stored[piece.clone()]);
                        at + piece.len()
                    });
                },
            );
            Numbers::from_vec(moved, (rows.len(), new_bytes), &Device::Cpu)
        };
        Weight::packed(new, inputs, Weight::by_rows(vec![outputs, new_bytes], DType::U8, read))
    }

    /// `name` is within `linear_attn`.
    fn restore(&self, name: &str, weight: Weight) -> Weight {
        let (keys, size) = (2 * self.key * self.key_size, self.value_size);
        match (name, weight.shape()) {
            ("in_proj_qkv.weight", _) => self.rows(weight, keys, size),
            ("conv1d.weight", &[channels, taps]) => {
                self.rows(weight, keys, size).reshaped(vec![channels, 1, taps])
            }
            ("in_proj_z.weight", _) => self.rows(weight, 0, size),
            ("in_proj_a.weight" | "in_proj_b.weight" | "dt_bias", _) => self.rows(weight, 0, 1),
            ("A_log", shape) => {
                let (shape, rates) = (shape.to_vec(), self.rows(weight, 0, 1));
                Weight::new(shape, DType::F32, move || rates.read_f32()?.neg()?.log())
            }
            ("out_proj.weight", _) => self.columns(weight),
            _ => weight,
        }
    }
}

impl Family {
    /// The names of a layer's tensor: one, or two if it holds two.
    fn names(&self, tensor: &str) -> Option<Vec<String>> {
        let mut known = IN_LAYERS.iter().filter(|(.., start)| self.name.starts_with(start));
        known.find_map(|(theirs, ours, _)| {
            let end =
                tensor.strip_prefix(theirs).filter(|end| ["", ".weight", ".bias"].contains(end))?;
            Some(ours.split(' ').map(|name| format!("{name}{end}")).collect())
        })
    }

    /// A tensor of a shape that the config does not imply is left as it is, to be refused later.
    fn restore(&self, name: &str, weight: Weight, config: &Map<String, Value>) -> Weight {
        let (rows, head) = (weight.shape()[0], head_size(config));
        let is_turned =
            name.starts_with("self_attn.q_proj") || name.starts_with("self_attn.k_proj");
        if let Some(name) = name.strip_prefix("linear_attn.") {
            DeltaHeads::of(config).restore(name, weight)
        } else if self.interleaved
            && is_turned
            && rows.is_multiple_of(head)
            && head.is_multiple_of(2)
        {
            let pairs =
                |row: usize| row / head * head + row % (head / 2) * 2 + row % head / (head / 2);
            weight.reordered((0..rows).map(|row| pairs(row) as u32).collect())
        } else if self.shifted_norms && name.ends_with("norm.weight") {
            weight.affine(1.0, -1.0)
        } else if name == "mlp.shared_expert_gate.weight" && weight.shape().len() == 1 {
            weight.reshaped(vec![1, rows])
        } else {
            weight
        }
    }

    /// `config` has passed its family's checks.
    pub fn tensors(
        &self,
        stored: BTreeMap<String, Tensor>,
        config: &Map<String, Value>,
        formats: &mut Formats,
    ) -> Result<Tensors> {
        let (depth, mut all) = (size(config, "num_hidden_layers"), Vec::new());
        for (name, mut tensor) in stored {
            let in_layer = || {
                let (layer, rest) = name.strip_prefix("blk.")?.split_once('.')?;
                Some((layer.parse::<usize>().ok()?, rest))
            };
            if in_layer().is_some_and(|(layer, _)| layer >= depth)
                && self.name.starts_with("qwen35")
            {
                continue;
            }
            // The model reads it as a row for each token and layer, and only here can blocks be regrouped.
            let width = size(config, "hidden_size_per_layer_input");
            if let ("per_layer_token_embd.weight", &[rows, all]) =
                (&*name, &tensor.stored.shape[..])
                && all == depth * width
                && width.is_multiple_of(tensor.kind.len)
            {
                tensor.stored.shape = vec![rows * depth, width];
            }
            let weight = tensor.weight();
            formats.count(tensor.kind.name, &weight);
            if let Some((_, ours)) = OUTSIDE_LAYERS.iter().find(|(theirs, _)| *theirs == name) {
                all.push(((*ours).to_owned(), self.restore(ours, weight, config)));
                continue;
            }
            let known = in_layer().and_then(|(layer, rest)| Some((layer, self.names(rest)?)));
            let (layer, names) = known.ok_or_else(|| {
                format!("tensor `{name}` is not supported in the architecture `{}`", self.name)
            })?;
            for (index, ours) in names.iter().enumerate() {
                let part = |whole: Weight| {
                    let (rows, delta) = (whole.shape()[0], DeltaHeads::of(config));
                    let second = if name.contains("qkv_gate") {
                        (delta.value * delta.value_size).min(rows)
                    } else {
                        rows / 2
                    };
                    match (names.len(), index) {
                        (1, _) => whole,
                        (_, 0) => whole.rows(0..rows - second),
                        _ => whole.rows(rows - second..rows),
                    }
                };
                if let Some(ours) = ours.strip_prefix("experts.") {
                    let place = if self.name == "gemma4" { "experts" } else { "mlp.experts" };
                    all.extend(each_expert(
                        &format!("model.layers.{layer}.{place}"),
                        ours,
                        &weight,
                        part,
                    )?);
                } else {
                    all.push((
                        format!("model.layers.{layer}.{ours}"),
                        self.restore(ours, part(weight.clone()), config),
                    ));
                }
            }
        }
        let mut tensors = Tensors::new();
        for (name, weight) in all {
            if tensors.insert(name.clone(), weight).is_some() {
                return Err(format!("two of its tensors stand for `{name}`"));
            }
        }
        Ok(tensors)
    }
}
