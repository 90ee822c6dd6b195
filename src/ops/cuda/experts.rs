//! The launches of a mixture of experts. The routes never leave the GPU.
#![expect(unsafe_code, reason = "launches kernels")]

use candle_core::{DType, Tensor};

use super::arguments::{
    EXPERT_TILE, ExpertProduct, ROW_THREADS, RouteRows, SortRoutes, SumRoutes, WARP,
};
use super::driver::{Cuda, count};
use super::kernels::{a_thread_a_chunk, blocks_for, dense, in_chunks};
use crate::ops::plain::{DECODED_EXPERTS, Kernels as _, Matrix, Plain};
use crate::ops::{Adapted, Experts, Ops as _, Result};

/// Each row's choices of expert, as `kernels/arguments.cuh` describes them.
struct Routes {
    count: usize,
    experts: usize,
    weights: Tensor,
    sorted: Tensor,
    starts: Tensor,
}

impl Cuda {
    fn route(&self, plain: &Plain, x: &Tensor, experts: &Experts<Plain>) -> Result<Routes> {
        let (rows, Experts { routing, router, scales, .. }) = (x.dim(0)?, experts);
        let routes = rows * routing.chosen;
        let logits = self.blank(rows, routing.experts, DType::F32)?;
        self.product(plain, x, router, &logits, false)?;
        let (choices, weights) =
            (self.blank(routes, 1, DType::U32)?, self.blank(routes, 1, DType::F32)?);
        let arguments = RouteRows {
            logits: self.input(&logits, rows * routing.experts)?,
            bias: self.input(router.bias.as_ref(), routing.experts)?,
            scales: self.input(scales.as_ref(), routing.experts)?,
            choices: self.output(&choices, routes)?,
            weights: self.output(&weights, routes)?,
            rows: count(rows)?,
            experts: count(routing.experts)?,
            chosen: count(routing.chosen)?,
            renormalised: routing.renormalised.into(),
        };
        // SAFETY: the lengths are checked above, and the outputs are new.
        unsafe {
            self.launch("route_rows", arguments, blocks_for(rows * WARP as usize)?, ROW_THREADS)
        }?;

        let (sorted, starts) =
            (self.blank(routes, 1, DType::U32)?, self.blank(routing.experts + 1, 1, DType::U32)?);
        let arguments = SortRoutes {
            choices: self.input(&choices, routes)?,
            sorted: self.output(&sorted, routes)?,
            starts: self.output(&starts, routing.experts + 1)?,
            routes: count(routes)?,
        };
        // SAFETY: likewise. Every choice is one of the experts, whatever the logits were.
        unsafe { self.launch("sort_routes", arguments, [routing.experts + 1, 1], ROW_THREADS) }?;
        Ok(Routes { count: routes, experts: routing.experts, weights, sorted, starts })
    }

    /// Each route's row of `x` times its expert's matrix. `x` has a row for each route, or each token.
    fn expert_product(
        &self,
        plain: &Plain,
        x: &Tensor,
        matrices: &Matrix,
        routes: &Routes,
    ) -> Result<Tensor> {
        let ((rows, inputs), outputs) = (x.dims2()?, matrices.outputs / routes.experts);
        let out = self.blank(routes.count, outputs, self.plain.dtype)?;
        let step = if matrices.is_dense() { routes.experts } else { DECODED_EXPERTS };
        for first in (0..routes.experts).step_by(step) {
            let experts = step.min(routes.experts - first);
            let held = first * outputs..(first + experts) * outputs;
            let (weight, starts) =
                (plain.decoded(matrices, &held)?, routes.starts.narrow(0, first, experts + 1)?);
            let bias = matrices
                .bias
                .as_ref()
                .map(|bias| bias.narrow(0, held.start, held.len()))
                .transpose()?;
            let arguments = ExpertProduct {
                x: self.input(x, rows * inputs)?,
                weight: self.input(&weight, held.len() * inputs)?,
                bias: self.input(bias.as_ref(), held.len())?,
                sorted: self.input(&routes.sorted, routes.count)?,
                starts: self.input(&starts, experts + 1)?,
                out: self.output(&out, routes.count * outputs)?,
                routes_a_row: count(routes.count.div_ceil(rows))?,
                experts: count(experts)?,
                inputs: count(inputs)?,
                outputs: count(outputs)?,
            };
            let tile = EXPERT_TILE as usize;
            let blocks = [outputs.div_ceil(tile), routes.count / tile + experts];
            // SAFETY: the lengths are checked above, `route` made the indices, and `out` is new.
            unsafe { self.launch("expert_product", arguments, blocks, ROW_THREADS) }?;
        }
        Ok(out)
    }

    pub(super) fn run_experts(
        &self,
        plain: &Plain,
        x: &Tensor,
        routed_by: &Tensor,
        experts: &Experts<Plain>,
    ) -> Result<Option<Tensor>> {
        let halves =
            [&experts.up, &experts.down].map(|matrices| matrices.low_rank.iter().flatten());
        let mut matrices = halves.into_iter().flatten().chain([&experts.down.frozen]);
        let suits = dense(routed_by).is_some() && matrices.all(|matrix| in_chunks(matrix.inputs));
        let Some((rows, width)) = dense(x).filter(|_| suits) else { return Ok(None) };
        let routes = self.route(plain, routed_by, experts)?;
        let project = |x: &Tensor, matrices: &Adapted<Matrix>| {
            let product = |x: &_, matrices: &_| self.expert_product(plain, x, matrices, &routes);
            matrices.apply(x, product, |x, y| plain.add(x, y))
        };
        let up = project(x, &experts.up)?;
        let Some(inner) = self.activate(&up, experts.activation, true)? else { return Ok(None) };
        drop(up);
        let outputs = project(&inner, &experts.down)?;

        let (chosen, out) = (experts.routing.chosen, self.blank(rows, width, self.plain.dtype)?);
        let arguments = SumRoutes {
            x: self.input(&outputs, rows * chosen * width)?,
            weights: self.input(&routes.weights, rows * chosen)?,
            out: self.output(&out, rows * width)?,
            rows: count(rows)?,
            width: count(width)?,
            chosen: count(chosen)?,
        };
        // SAFETY: the lengths are checked above, and `out` is new.
        unsafe { self.launch("sum_routes", arguments, a_thread_a_chunk(&out)?, ROW_THREADS) }?;
        Ok(Some(out))
    }
}
