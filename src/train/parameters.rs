//! The weights that are learnt, as one list of numbers.

use std::ops::Range;

use candle_core::{Device, Tensor, bail};

use crate::nn::{Adapter, LowRank, ModelSpec, Projection, REWARD_HEAD};
use crate::ops::Result;
use crate::stats::random::Random;

/// One adapted projection, and where its two matrices lie in the list.
#[derive(Clone)]
pub(super) struct Site {
    pub projection: Projection,
    pub rank: usize,
    pub alpha: f64,
    /// `[rank, inputs]`.
    pub down: Range<usize>,
    /// `[outputs, rank]`.
    pub up: Range<usize>,
}

#[derive(Clone)]
pub(crate) struct Parameters {
    pub(super) sites: Vec<Site>,
    /// Empty without a reward head.
    pub(super) head: Range<usize>,
    pub numbers: Vec<f32>,
}

/// An adapter that changes nothing yet. It starts as PEFT's do: one half random, the other 0.
pub(crate) fn fresh_adapter(
    projections: &[&Projection],
    rank: usize,
    alpha: f64,
    seed: u64,
) -> Result<Adapter> {
    let layer = |projection: &&Projection| {
        let Projection { module, outputs, inputs, .. } = projection;
        let (mut random, bound) = (Random::new(seed, module, 0), (*inputs as f64).sqrt().recip());
        let down = (0..rank * inputs).map(|_| (bound * (2.0 * random.uniform() - 1.0)) as f32);
        let down = Tensor::from_vec(down.collect(), (rank, *inputs), &Device::Cpu)?;
        let up = Tensor::from_vec(vec![0f32; outputs * rank], (*outputs, rank), &Device::Cpu)?;
        Ok((module.clone(), LowRank { down, up, alpha }))
    };
    Ok(Adapter {
        layers: projections.iter().map(layer).collect::<Result<_>>()?,
        ..Adapter::default()
    })
}

impl Parameters {
    /// Starts from `adapter`. A reward head starts from the adapter's, else the model's, else 0.
    pub fn new(spec: &ModelSpec, adapter: &Adapter, rewards: bool) -> Result<Self> {
        if let Some(name) = adapter.replaced.keys().find(|name| !rewards || *name != REWARD_HEAD) {
            bail!("it replaces `{name}`, which this objective does not train");
        }
        let (projections, mut numbers) = (spec.projections()?, Vec::new());
        let mut append = |tensor: &Tensor| -> Result<Range<usize>> {
            numbers.extend(tensor.flatten_all()?.to_vec1::<f32>()?);
            Ok(numbers.len() - tensor.elem_count()..numbers.len())
        };
        let mut sites = Vec::new();
        for (module, layer) in &adapter.layers {
            let weight = spec.tensor_named(&format!("{module}.weight"))?;
            let sides = [layer.up.dim(0)?, layer.down.dim(1)?];
            let found = projections.iter().find(|linear| {
                linear.weight == *weight && [linear.outputs, linear.inputs] == sides
            });
            let Some(projection) = found.cloned() else {
                bail!(
                    "its `{module}` fits no projection of the text model, and only those are trained"
                );
            };
            let (down, up) = (append(&layer.down)?, append(&layer.up)?);
            sites.push(Site { projection, rank: layer.rank(), alpha: layer.alpha, down, up });
        }
        let hidden_size = spec.architecture.hidden_size;
        let head = match (adapter.replaced.get(REWARD_HEAD), spec.reward_head()) {
            _ if !rewards => 0..0,
            (Some(head), _) => append(head)?,
            (None, Some(head)) => append(&head.read_f32()?)?,
            (None, None) => append(&Tensor::new(vec![0f32; hidden_size], &Device::Cpu)?)?,
        };
        if rewards && head.len() != hidden_size {
            bail!("its head has several outputs, and a reward is one number");
        }
        Ok(Self { sites, head, numbers })
    }

    pub fn to_adapter(&self) -> Result<Adapter> {
        let matrix = |range: &Range<usize>, rows: usize| {
            let numbers = &self.numbers[range.clone()];
            Tensor::from_slice(numbers, (rows, numbers.len() / rows), &Device::Cpu)
        };
        let mut adapter = Adapter::default();
        for Site { projection, rank, alpha, down, up } in &self.sites {
            let (down, up) = (matrix(down, *rank)?, matrix(up, projection.outputs)?);
            adapter.layers.insert(projection.module.clone(), LowRank { down, up, alpha: *alpha });
        }
        if !self.head.is_empty() {
            adapter.replaced.insert(REWARD_HEAD.into(), matrix(&self.head, 1)?);
        }
        Ok(adapter)
    }
}
