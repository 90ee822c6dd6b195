//! Backward forms on any Candle device. Each runs one plain operation again, in f32, under
//! Candle's own differentiation, so that no graph outlives the call. A GPU's own kernels run
//! forward only, and may do no more here than decode frozen weights.

use candle_core::{DType, Tensor, Var};

use super::attention::{QUERY_STEP, attend_span, by_head};
use super::{Matrix, Norm, Plain, ROW_STEP, gate, log_probs_of, prepare_heads, scaled};
use crate::ops::{Activation, Attended, Backward, LogitScale, Ops, Result, Span};

fn wide(x: &Tensor) -> Result<Tensor> {
    x.to_dtype(DType::F32)
}

/// The gradients of `inputs`, in f32, given that of what `operation` makes of them.
fn input_gradients<const N: usize>(
    gradient: &Tensor,
    inputs: [&Tensor; N],
    operation: impl FnOnce(&[Var]) -> Result<Tensor>,
) -> Result<Vec<Tensor>> {
    let variables = inputs.iter().map(|input| Var::from_tensor(&wide(input)?));
    let variables: Vec<Var> = variables.collect::<Result<_>>()?;
    // Candle starts from a gradient of ones, so the products need not be added up.
    let found = (operation(&variables)? * wide(gradient)?)?.backward()?;
    let gradient_of = |variable: &Var| match found.get(variable) {
        Some(gradient) => gradient.detach().contiguous(),
        None => candle_core::bail!("an operation has no backward pass"),
    };
    variables.iter().map(gradient_of).collect()
}

impl Backward for Plain {
    fn copy(&self, x: &Tensor) -> Result<Tensor> {
        Ok(x.clone())
    }

    fn add_outer(&self, sum: Option<Tensor>, broad: &Tensor, narrow: &Tensor) -> Result<Tensor> {
        let product = wide(broad)?.t()?.matmul(&wide(narrow)?)?;
        sum.into_iter().try_fold(product, |product, sum| sum + product)
    }

    fn linear_backward(&self, gradient: &Tensor, matrix: &Matrix) -> Result<Tensor> {
        let terms = matrix.pieces().map(|rows| {
            let gradient = gradient.narrow(1, rows.start, rows.len())?.contiguous()?;
            gradient.matmul(&self.decoded(matrix, &rows)?)
        });
        let sum = terms.reduce(|sum, term| sum? + term?);
        sum.unwrap_or_else(|| candle_core::bail!("a matrix has no rows"))
    }

    fn norm_backward(&self, gradient: Tensor, x: &Tensor, norm: &Norm) -> Result<Tensor> {
        input_gradients(&gradient, [x], |x| norm.apply(&x[0]))?[0].to_dtype(self.dtype)
    }

    fn gate_backward(
        &self,
        gradient: &Tensor,
        x: &Tensor,
        activation: Activation,
    ) -> Result<Tensor> {
        input_gradients(gradient, [x], |x| gate(&x[0], activation))?[0].to_dtype(self.dtype)
    }

    fn attention_backward(
        &self,
        gradient: &Tensor,
        attended: Attended<'_, Self>,
    ) -> Result<Tensor> {
        let Attended { joined, steps, slots, spans, attention } = attended;
        let prepared = |joined: &Tensor| [0, 1, 2].map(|part| prepare_heads(joined, &steps, part));
        let [queries, keys, values] = prepared(&wide(joined)?);
        let (queries, keys, values) = (queries?, keys?, values?);
        let zeros = |rows: usize| Tensor::zeros((rows, keys.dim(1)?), DType::F32, &self.device);
        let stored = [zeros(slots.count)?, zeros(slots.count)?];
        self.store_rows(&keys, &stored[0], &slots.runs)?;
        self.store_rows(&values, &stored[1], &slots.runs)?;

        let (mut of_queries, of_stored) = (Vec::new(), [zeros(slots.count)?, zeros(slots.count)?]);
        for (span, first_key) in &spans.each {
            let path = spans.key_slots.narrow(0, *first_key, span.key_count())?;
            let on_path = |all: &Tensor| all.index_select(&path, 0);
            let (keys, values) = (on_path(&stored[0])?, on_path(&stored[1])?);
            let mut of_path = [on_path(&of_stored[0])?, on_path(&of_stored[1])?];
            for offset in (0..span.rows.len()).step_by(QUERY_STEP) {
                let count = QUERY_STEP.min(span.rows.len() - offset);
                let rows = |x: &Tensor| x.narrow(0, span.rows.start + offset, count);
                let piece =
                    Span { rows: 0..count, position: span.position + offset, ..span.clone() };
                let found =
                    input_gradients(&rows(gradient)?, [&rows(&queries)?, &keys, &values], |x| {
                        let heads = |x: &Var| by_head(x, attention.heads.key_value);
                        attend_span(&x[0], &[heads(&x[1])?, heads(&x[2])?], &piece, attention, None)
                    })?;
                of_queries.push(found[0].clone());
                for (sum, found) in of_path.iter_mut().zip(&found[1..]) {
                    *sum = (&*sum + found)?;
                }
            }
            for (sum, all) in of_path.iter().zip(&of_stored) {
                self.store_rows(sum, all, &span.keys)?;
            }
        }
        let [of_keys, of_values] = of_stored.map(|sum| sum.index_select(&slots.of_rows, 0));
        let of_prepared = Tensor::cat(&[Tensor::cat(&of_queries, 0)?, of_keys?, of_values?], 1)?;
        let rejoined =
            |x: &[Var]| Tensor::cat(&prepared(&x[0]).into_iter().collect::<Result<Vec<_>>>()?, 1);
        input_gradients(&of_prepared, [joined], rejoined)?[0].to_dtype(self.dtype)
    }

    fn log_probs_with_gradients(
        &self,
        x: &Tensor,
        output: &Matrix,
        scale: LogitScale,
        targets: &[u32],
    ) -> Result<[Vec<f32>; 2]> {
        let (mut log_probs, mut gradients) = (Vec::new(), Vec::new());
        for targets in targets.chunks(ROW_STEP) {
            let rows = x.narrow(0, log_probs.len(), targets.len())?;
            let ones = Tensor::ones((targets.len(), 1), DType::F32, &self.device)?;
            let of_products =
                input_gradients(&ones, [&self.wide_products(&rows, output)?], |products| {
                    let picked = log_probs_of(&scaled(&products[0], scale)?, targets)?;
                    log_probs.extend(self.to_host(&picked)?);
                    Ok(picked)
                })?;
            let of_rows = self.linear_backward(&of_products[0].to_dtype(self.dtype)?, output)?;
            gradients.extend(self.to_host(&of_rows)?);
        }
        Ok([log_probs, gradients])
    }
}
