//! The adapters of projections that run as one product, such as queries, keys and values, and
//! adapters that are stacked on one projection.
//!
//! They too run as one: their `down` matrices are stacked, and their `up` matrices are the blocks
//! of one that is 0 elsewhere.

use std::collections::BTreeMap;

use candle_core::{DType, Device, Tensor};

use crate::ops::{Part, Result, Weight};

/// Adds `alpha / rank * up · down` to a weight. Both are f32, in host memory.
#[derive(Clone)]
pub(crate) struct LowRank {
    /// `[rank, inputs]`; PEFT's `lora_A`.
    pub down: Tensor,
    /// `[outputs, rank]`; PEFT's `lora_B`.
    pub up: Tensor,
    pub alpha: f64,
}

/// What adapters add to each tensor of a checkpoint, the lowest first.
pub(super) type LowRanks = BTreeMap<String, Vec<LowRank>>;

impl LowRank {
    pub fn rank(&self) -> usize {
        self.down.dims()[0]
    }

    /// `weight` with this added, in f32, as it is read.
    pub(super) fn merged(&self, weight: Weight) -> Weight {
        let (Self { down, up, alpha }, rank) = (self.clone(), self.rank() as f64);
        Weight::new(weight.shape().into(), DType::F32, move || {
            weight.read_f32()? + (&up * (alpha / rank))?.matmul(&down)?
        })
    }
}

/// One adapter among those that are fused.
#[derive(Clone)]
struct Member {
    part: Part,
    outputs: usize,
    rank: usize,
    scale: f32,
    /// Its first row in the stacked `down`.
    first: usize,
}

/// Where each member lies in the fused matrices. Members count in the order that they were added.
#[derive(Clone)]
pub(crate) struct FusedLora {
    members: Vec<Member>,
    outputs: usize,
    pub inputs: usize,
    /// Beyond the sum of the members' ranks, both matrices are 0.
    pub rank: usize,
}

fn copy_scaled(to: &mut [f32], from: &[f32], scale: f32) {
    to.iter_mut().zip(from).for_each(|(to, x)| *to = x * scale);
}

impl FusedLora {
    /// For a matrix, with no members yet.
    pub fn new(weight: &Weight) -> Self {
        Self { members: Vec::new(), outputs: weight.shape()[0], inputs: weight.shape()[1], rank: 0 }
    }

    /// Adds an adapter of `part`, whose own tensor has `outputs` rows.
    pub fn push(&mut self, part: &Part, outputs: usize, rank: usize, alpha: f64) {
        let (outputs, scale) = (part.order.as_ref().map_or(outputs, Vec::len), alpha / rank as f64);
        let (part, scale) = (part.clone(), scale as f32);
        self.members.push(Member { part, outputs, rank, scale, first: self.rank });
        self.rank += rank;
    }

    /// Where each row of a member's `up` starts in its own matrix, and in the fused one.
    fn up_rows(&self, member: &Member) -> impl Iterator<Item = (usize, usize)> {
        let Member { part, outputs, rank, first, .. } = member;
        (0..*outputs).map(move |row| {
            let stored = part.order.as_ref().map_or(row, |order| order[row] as usize);
            (stored * rank, (part.first_row + row) * self.rank + first)
        })
    }

    /// The fused `down`, from each member's.
    pub fn down(&self, members: &[impl AsRef<[f32]>]) -> Result<Tensor> {
        let mut down: Vec<f32> = members.iter().flat_map(AsRef::as_ref).copied().collect();
        down.resize(self.rank * self.inputs, 0.0);
        Tensor::from_vec(down, (self.rank, self.inputs), &Device::Cpu)
    }

    /// The fused `up`, from each member's.
    pub fn up(&self, members: &[impl AsRef<[f32]>]) -> Result<Tensor> {
        let mut up = vec![0.0; self.outputs * self.rank];
        for (member, own) in self.members.iter().zip(members) {
            for (from, to) in self.up_rows(member) {
                copy_scaled(&mut up[to..][..member.rank], &own.as_ref()[from..], member.scale);
            }
        }
        Tensor::from_vec(up, (self.outputs, self.rank), &Device::Cpu)
    }

    /// The gradient of a member's `down`, from the fused one, which is `[inputs, rank]`.
    pub fn down_gradient(&self, member: usize, fused: &[f32], own: &mut [f32]) {
        for (row, to) in own.chunks_exact_mut(self.inputs).enumerate() {
            let column = fused[self.members[member].first + row..].iter().step_by(self.rank);
            to.iter_mut().zip(column).for_each(|(to, x)| *to = *x);
        }
    }

    /// The gradient of a member's `up`, from the fused one.
    pub fn up_gradient(&self, member: usize, fused: &[f32], own: &mut [f32]) {
        let member = &self.members[member];
        for (to, from) in self.up_rows(member) {
            copy_scaled(&mut own[to..][..member.rank], &fused[from..], member.scale);
        }
    }
}

/// The fused `down` of each of `weights` and then their `up`, all of one rank, unless none of them
/// is adapted.
pub(super) fn halves(weights: &[&Weight], low_ranks: &LowRanks) -> Option<[Vec<Weight>; 2]> {
    // A GPU's kernels take rows in chunks of this many.
    const RANK_STEP: usize = 8;
    let fuse = |weight: &&Weight| {
        let (mut fused, mut members) = (FusedLora::new(weight), Vec::new());
        for part in weight.parts() {
            for member in low_ranks.get(&part.name).into_iter().flatten() {
                fused.push(part, member.up.dims()[0], member.rank(), member.alpha);
                members.push([member.down.clone(), member.up.clone()]);
            }
        }
        (fused, members)
    };
    let each: Vec<_> = weights.iter().map(fuse).collect();
    let rank = each.iter().map(|(fused, _)| fused.rank).max().filter(|&rank| rank > 0)?;
    let rank = rank.next_multiple_of(RANK_STEP);
    let half = |side: usize, (fused, members): (FusedLora, Vec<[Tensor; 2]>)| {
        let fused = FusedLora { rank, ..fused };
        let shape = [[rank, fused.inputs], [fused.outputs, rank]][side];
        Weight::new(shape.into(), DType::F32, move || {
            let own = members.iter().map(|halves| halves[side].flatten_all()?.to_vec1());
            let own: Vec<Vec<f32>> = own.collect::<Result<_>>()?;
            if side == 0 { fused.down(&own) } else { fused.up(&own) }
        })
    };
    Some([0, 1].map(|side| each.iter().map(|one| half(side, one.clone())).collect()))
}
