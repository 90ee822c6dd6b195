//! A mixture of experts in plain Candle: routed on the host, and run an expert at a time.

use candle_core::{DType, Tensor};

use super::{Matrix, Plain, gate, gather};
use crate::ops::{Experts, Ops, Result};

impl Plain {
    pub(super) fn run_experts(
        &self,
        x: &Tensor,
        routed_by: &Tensor,
        experts: &Experts<Self>,
    ) -> Result<Tensor> {
        let count = experts.routing.experts;
        let logits = self.to_host(&self.wide_products(routed_by, &experts.router)?)?;
        let scales = experts.scales.as_ref().map(|scales| self.to_host(scales)).transpose()?;
        let routed = experts.routing.route(logits.chunks_exact(count), scales.as_deref());

        // Each row's outputs are gathered, since adding to rows in place copies all the others.
        let (mut outputs, mut weights) = (Vec::new(), Vec::new());
        let (mut places, mut next) = (vec![Vec::new(); x.dim(0)?], 0..);
        for (expert, to) in routed.iter().enumerate().filter(|(_, to)| !to.rows.is_empty()) {
            let linear = |x: &Tensor, all: &Matrix| {
                let rows = all.outputs / count;
                self.product(x, all, std::iter::once(expert * rows..(expert + 1) * rows))
            };
            let up = experts.up.apply(&gather(x, &to.rows)?, linear, |x, y| x + y)?;
            outputs
                .push(experts.down.apply(&gate(&up, experts.activation)?, linear, |x, y| x + y)?);
            weights.extend_from_slice(&to.weights);
            to.rows
                .iter()
                .zip(&mut next)
                .for_each(|(&row, place)| places[row as usize].push(place));
        }
        let outputs = Tensor::cat(&outputs, 0)?;
        let term = |choice: usize| {
            let places: Vec<u32> = places.iter().map(|of_row| of_row[choice]).collect();
            let weights = places.iter().map(|&place| weights[place as usize]);
            let weights = Tensor::from_iter(weights, x.device())?.unsqueeze(1)?;
            gather(&outputs, &places)?.to_dtype(DType::F32)?.broadcast_mul(&weights)
        };
        let sum = (1..experts.routing.chosen).try_fold(term(0)?, |sum, choice| sum + term(choice)?);
        sum?.to_dtype(x.dtype())
    }
}
