//! The launches that follow the output layer: logits, log-probabilities and the next tokens.
#![expect(unsafe_code, reason = "launches kernels")]

use std::ops::Range;

use candle_core::{DType, Tensor, bail};

use super::arguments::{self, ChooseTokens, LOGIT_THREADS, NO_TOKEN, ReadLogits};
use super::driver::{Cuda, count};
use super::kernels::dense;
use crate::ops::plain::{Matrix, Plain};
use crate::ops::{Draw, LogitScale, Result};

/// The most logits held at a time: 256 MB.
const LOGIT_BUDGET: usize = 1 << 26;

impl Cuda {
    /// What `read` makes of some rows of `x` at a time, if the kernels can take them and they are as
    /// many as `expected`.
    pub(super) fn in_pieces<T>(
        &self,
        x: &Tensor,
        output: &Matrix,
        expected: Option<usize>,
        read: impl Fn(&Tensor, Range<usize>) -> Result<Vec<T>>,
    ) -> Result<Option<Vec<T>>> {
        let Some((rows, _)) = dense(x).filter(|&(rows, _)| expected.is_none_or(|it| it == rows))
        else {
            return Ok(None);
        };
        let (step, mut all) = ((LOGIT_BUDGET / output.outputs).max(1), Vec::new());
        for start in (0..rows).step_by(step) {
            let len = step.min(rows - start);
            all.extend(read(&x.narrow(0, start, len)?, start..start + len)?);
        }
        Ok(Some(all))
    }

    /// All the logits or, given targets, their log-probabilities.
    pub(super) fn read_logits(
        &self,
        plain: &Plain,
        x: &Tensor,
        output: &Matrix,
        scale: LogitScale,
        targets: Option<&[u32]>,
    ) -> Result<Tensor> {
        let (rows, width) = (x.dim(0)?, output.outputs);
        if let Some(token) = targets.into_iter().flatten().find(|&&it| it as usize >= width) {
            bail!("token {token} is outside a vocabulary of {width}");
        }
        let targets = targets.map(|targets| self.table(targets)).transpose()?;
        let log_probs = targets.as_ref().map(|_| self.blank(rows, 1, DType::F32)).transpose()?;
        let products = self.blank(rows, width, DType::F32)?;
        self.product(plain, x, output, &products, false)?;
        let arguments = ReadLogits {
            products: self.output(&products, rows * width)?,
            bias: self.input(output.bias.as_ref(), width)?,
            targets: self.input(targets.as_ref(), rows)?,
            log_probs: self.output(log_probs.as_ref(), rows)?,
            width: count(width)?,
            scale: scale.scale,
            soft_cap: scale.soft_cap.unwrap_or(0.0),
        };
        // SAFETY: the lengths and targets are checked above, and the outputs are new.
        unsafe { self.launch("read_logits", arguments, [rows, 1], LOGIT_THREADS) }?;
        Ok(log_probs.unwrap_or(products))
    }

    /// `logits` are overwritten, and must be shared with nothing.
    pub(super) fn choose_tokens(
        &self,
        logits: &Tensor,
        draws: &[Draw],
    ) -> Result<Vec<Option<u32>>> {
        let (rows, width) = logits.dims2()?;
        let draw = |draw: &Draw| arguments::Draw {
            temperature: draw.temperature,
            top_k: draw.top_k.map_or(0, |count| count.min(width) as u32),
            top_p: draw.top_p.unwrap_or(1.0),
            point: draw.point(),
        };
        let draws = self.table(&Vec::from_iter(draws.iter().map(draw)))?;
        let tokens = self.blank(rows, 1, DType::U32)?;
        let arguments = ChooseTokens {
            logits: self.output(logits, rows * width)?,
            draws: self.input(&draws, 4 * rows)?,
            tokens: self.output(&tokens, rows)?,
            width: count(width)?,
        };
        // SAFETY: the lengths are checked above. `tokens` is new, and the caller has `logits` to itself.
        unsafe { self.launch("choose_tokens", arguments, [rows, 1], LOGIT_THREADS) }?;
        let tokens = tokens.flatten_all()?.to_vec1()?.into_iter();
        Ok(tokens.map(|token| Some(token).filter(|&token| token != NO_TOKEN)).collect())
    }
}
