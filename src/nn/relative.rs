//! Relative positions in attention, as DeBERTa has them.

use candle_core::{DType, Device, Tensor};

use super::builder::Builder;
use crate::ops::cpu::Cpu;
use crate::ops::{Heads, Load, NormKind, Ops, RelativeWeights, Result, Weight};

#[derive(Clone, Copy)]
pub(super) struct RelativeSpec {
    pub context: usize,
    pub max_distance: usize,
    /// The buckets on each side, if far distances share them on a logarithmic scale.
    pub log_buckets: Option<usize>,
    /// Whether the relative embeddings have a layer norm.
    pub normed: bool,
    /// The layers that project them to keys and to queries.
    pub projections: [&'static str; 2],
}

impl RelativeSpec {
    fn span(self) -> usize {
        self.log_buckets.unwrap_or(self.max_distance)
    }

    /// The bucket of each distance from `-(context - 1)` to `context - 1`.
    fn buckets(self) -> Vec<u32> {
        let (exact, span) = ((self.span() / 2) as f32, self.span() as i64);
        let (most, farthest) = ((self.max_distance - 1) as f32, self.context as i64 - 1);
        let bucket = |distance: i64| {
            let mut size = distance.abs() as f32;
            if self.log_buckets.is_some() && size > exact {
                size = ((size / exact).ln() / (most / exact).ln() * (exact - 1.0)).ceil() + exact;
            }
            (distance.signum() * size as i64 + span).clamp(0, 2 * span - 1) as u32
        };
        (-farthest..=farthest).map(bucket).collect()
    }

    /// The relative embeddings never change, so they are projected once, in f32, at load.
    pub fn load<L: Load>(
        self,
        layer: &Builder<'_, L>,
        hidden_size: usize,
        heads: Heads,
        epsilon: f32,
    ) -> Result<L::Relative> {
        let (encoder, count) = (layer.holding("rel_embeddings.weight")?, 2 * self.span());
        let table = encoder.tensor("rel_embeddings.weight", &[count, hidden_size])?;
        let norm =
            self.normed.then(|| encoder.weights("LayerNorm", &[hidden_size], true)).transpose()?;
        let [keys, queries] = self.projections.map(|name| -> Result<Weight> {
            let projection = layer.weights(name, &[heads.query_width(), hidden_size], true)?;
            let (table, norm, shape) = (table.clone(), norm.clone(), [count, heads.query_width()]);
            Ok(Weight::new(shape.into(), DType::F32, move || {
                let cpu = Cpu::default();
                let mut x =
                    cpu.rows_from(&table.read_f32()?.flatten_all()?.to_vec1()?, hidden_size);
                if let Some(norm) = norm.clone() {
                    x = cpu.norm(&x, &cpu.load_norm(NormKind::Layer, epsilon, norm)?)?;
                }
                let x = cpu.linear(&x, &cpu.load_matrix(projection.clone())?)?;
                Tensor::from_vec(cpu.to_host(&x)?, &shape, &Device::Cpu)
            }))
        });
        let weights = RelativeWeights { keys: keys?, queries: queries?, buckets: self.buckets() };
        layer.load.load_relative(weights, heads)
    }
}
