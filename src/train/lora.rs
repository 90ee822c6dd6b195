//! The adapters of projections that run as one product, such as queries, keys and values.
//!
//! They too run as one: their `down` matrices are stacked, and their `up` matrices are the blocks
//! of one that is 0 elsewhere. Each keeps its own weights.

use candle_core::{Device, Tensor};

use super::parameters::Site;
use crate::ops::{Part, Result, Weight};

#[derive(Clone)]
pub(super) struct FusedLora {
    /// Each site, its rows in the product, and its first row in the stacked `down`.
    members: Vec<(Site, Part, usize)>,
    pub outputs: usize,
    pub inputs: usize,
    rank: usize,
}

fn copy_scaled(to: &mut [f32], from: &[f32], scale: f32) {
    to.iter_mut().zip(from).for_each(|(to, x)| *to = x * scale);
}

impl FusedLora {
    /// `None` if no part of `weight` is adapted.
    pub fn of(weight: &Weight, sites: &[Site]) -> Option<Self> {
        let (mut members, mut rank) = (Vec::new(), 0);
        for part in weight.parts() {
            if let Some(site) = sites.iter().find(|site| site.projection.weight == part.name) {
                members.push((site.clone(), part.clone(), rank));
                rank += site.rank;
            }
        }
        let (outputs, inputs) = (*weight.shape().first()?, *weight.shape().get(1)?);
        (rank > 0).then_some(Self { members, outputs, inputs, rank })
    }

    /// For each row of each member's `up`: where it starts in the parameters and in the fused
    /// matrix, its length, and the scale that the fused matrix has multiplied in.
    fn up_rows(&self) -> impl Iterator<Item = (usize, usize, usize, f32)> {
        self.members.iter().flat_map(move |(site, part, first)| {
            let scale = (site.alpha / site.rank as f64) as f32;
            (0..site.projection.outputs).map(move |row| {
                let stored = part.order.as_ref().map_or(row, |order| order[row] as usize);
                let fused = (part.first_row + row) * self.rank + first;
                (site.up.start + stored * site.rank, fused, site.rank, scale)
            })
        })
    }

    /// The fused `down` and `up`.
    pub fn matrices(&self, parameters: &[f32]) -> Result<[Weight; 2]> {
        let downs = self.members.iter().map(|(site, ..)| &parameters[site.down.clone()]);
        let mut up = vec![0.0; self.outputs * self.rank];
        for (from, to, len, scale) in self.up_rows() {
            copy_scaled(&mut up[to..][..len], &parameters[from..], scale);
        }
        let down = downs.collect::<Vec<_>>().concat();
        let down = Tensor::from_vec(down, (self.rank, self.inputs), &Device::Cpu)?;
        Ok([down.into(), Tensor::from_vec(up, (self.outputs, self.rank), &Device::Cpu)?.into()])
    }

    /// Hands the fused gradients, `[inputs, rank]` and `[outputs, rank]`, to the members.
    pub fn distribute(&self, [of_down, of_up]: [&[f32]; 2], gradient: &mut [f32]) {
        for (site, _, first) in &self.members {
            for (row, to) in gradient[site.down.clone()].chunks_exact_mut(self.inputs).enumerate() {
                let column = of_down[first + row..].iter().step_by(self.rank);
                to.iter_mut().zip(column).for_each(|(to, x)| *to = *x);
            }
        }
        for (to, from, len, scale) in self.up_rows() {
            copy_scaled(&mut gradient[to..][..len], &of_up[from..], scale);
        }
    }
}
