//! A run of a model's layers, loaded on one device. The last stage also reads the replies.

use std::collections::HashMap;
use std::ops::Range;

use candle_core::Tensor;
use rayon::prelude::*;

use super::request::{Readout, Request};
use crate::nn::{Batch, Head, KvCache, ModelSpec, Transformer};
use crate::ops::cpu::Cpu;
use crate::ops::device::WithOps;
use crate::ops::{Backward, Draw, Ops, Result};

/// A batch on its way through the stages.
pub(super) struct Pass<'a> {
    pub batch: &'a Batch,
    /// The last stage's output, in host memory.
    pub residual: Option<Tensor>,
    /// The lane for which keys and states are kept, if later passes go on from this one.
    pub kept_for: Option<usize>,
    pub after_layer: &'a mut dyn FnMut(),
}

/// Each method that takes a pass first runs the stage's layers on it.
pub(super) trait Stage: Send {
    /// For any stage but the last.
    fn hand_on(&mut self, pass: &mut Pass<'_>) -> Result<()>;
    /// The numbers that each request reads from its rows, `reads`.
    fn read(
        &mut self,
        pass: Pass<'_>,
        requests: &[Request],
        reads: &[Vec<u32>],
    ) -> Result<Vec<Vec<f32>>>;
    /// The token that follows each read row.
    fn choose(&mut self, pass: Pass<'_>, draws: &[Draw]) -> Result<Vec<Option<u32>>>;
    fn forget(&mut self, lane: usize);
    fn settle(&self) {}
}

struct Network<O: Ops> {
    ops: O,
    transformer: Transformer<O>,
    host: Cpu,
    head: Option<Head<Cpu>>,
    scratch: KvCache<O>,
    /// By lane.
    kept: HashMap<usize, KvCache<O>>,
}

/// Reads the weights of some layers onto a backend.
pub(super) struct Loader<'a>(pub &'a ModelSpec, pub Range<usize>);

impl WithOps for Loader<'_> {
    type Output = Result<Box<dyn Stage>>;

    fn call<O: Backward + 'static>(self, ops: O) -> Self::Output {
        let (Self(spec, layers), host) = (self, Cpu::default());
        let is_last = layers.end == spec.depth;
        Ok(Box::new(Network {
            transformer: spec.transformer(&ops, layers)?,
            head: if is_last { spec.head(&host)? } else { None },
            scratch: KvCache::scratch(),
            kept: HashMap::new(),
            ops,
            host,
        }))
    }
}

impl<O: Ops> Stage for Network<O> {
    fn hand_on(&mut self, pass: &mut Pass<'_>) -> Result<()> {
        let x = self.forward(pass)?;
        pass.residual = Some(self.ops.export(&x, self.transformer.hidden_size)?);
        Ok(())
    }

    fn read(
        &mut self,
        mut pass: Pass<'_>,
        requests: &[Request],
        reads: &[Vec<u32>],
    ) -> Result<Vec<Vec<f32>>> {
        let states = self.forward(&mut pass)?;
        self.read_states(requests, reads, &states)
    }

    fn choose(&mut self, mut pass: Pass<'_>, draws: &[Draw]) -> Result<Vec<Option<u32>>> {
        let states = self.forward(&mut pass)?;
        self.ops.choose(&states, self.transformer.lm_head()?, self.transformer.logit_scale, draws)
    }

    fn forget(&mut self, lane: usize) {
        self.ops.bind_thread();
        self.kept.remove(&lane);
    }

    fn settle(&self) {
        self.ops.bind_thread();
        self.ops.settle();
    }
}

impl<O: Ops> Drop for Network<O> {
    fn drop(&mut self) {
        self.ops.bind_thread();
    }
}

/// Summed in f64, so that a logit read on the host is as exact as its inputs.
pub(crate) fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

fn sorted_set<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

/// Where `item` lies in a [`sorted_set`] that holds it.
fn place<T: Ord>(set: &[T], item: &T) -> usize {
    set.partition_point(|other| other < item)
}

impl<O: Ops> Network<O> {
    fn forward(&mut self, pass: &mut Pass<'_>) -> Result<O::Activations> {
        let Self { ops, transformer, scratch, kept, .. } = self;
        ops.bind_thread();
        let kv_cache = match pass.kept_for {
            Some(lane) => {
                *scratch = KvCache::scratch();
                kept.entry(lane).or_insert_with(KvCache::per_layer)
            }
            None => &mut *scratch,
        };
        let x = pass.residual.take().map(|rows| ops.import(&rows)).transpose();
        let x = x.and_then(|x| transformer.forward(ops, pass.batch, x, kv_cache, pass.after_layer));
        // After a failure, give the memory back for the retry.
        x.inspect_err(|_| *scratch = KvCache::scratch())
    }

    fn read_states(
        &self,
        requests: &[Request],
        reads: &[Vec<u32>],
        states: &O::Activations,
    ) -> Result<Vec<Vec<f32>>> {
        let Transformer { hidden_size, logit_scale, .. } = self.transformer;
        let (ops, lm_head) = (&self.ops, || self.transformer.lm_head());
        let with_rows = || requests.iter().zip(reads);
        // Only log-probabilities need the whole vocabulary, and they stay on the device.
        let targets = sorted_set(with_rows().flat_map(|(request, rows)| {
            let scored = match &request.readout {
                Readout::LogProbs(first) => &request.tokens[*first..],
                Readout::Logits(tokens) => &tokens[..1],
                _ => &[],
            };
            rows.iter().copied().zip(scored.iter().copied())
        }));
        let (rows, tokens): (Vec<u32>, Vec<u32>) = targets.iter().copied().unzip();
        let log_probs = if rows.is_empty() {
            Vec::new()
        } else {
            ops.log_probs(&ops.gather(states, &rows)?, lm_head()?, logit_scale, &tokens)?
        };

        // Pooled states are added up on the device, too.
        let is_pooled = |request: &Request| match &request.readout {
            Readout::Head(at) => at.len() > 1 && self.head.as_ref().is_some_and(Head::takes_mean),
            readout => *readout == Readout::Sum,
        };
        let pooled = with_rows().filter(|(request, _)| is_pooled(request));
        let pooled = sorted_set(pooled.map(|(_, rows)| rows.as_slice()));
        let sums = if pooled.is_empty() {
            Vec::new()
        } else {
            ops.sum_rows(states, hidden_size, &pooled)?
        };
        let sum = |rows: &[u32]| &sums[place(&pooled, &rows) * hidden_size..][..hidden_size];

        let others = with_rows().filter(|(request, _)| {
            !is_pooled(request) && !matches!(request.readout, Readout::LogProbs(_))
        });
        let rows = sorted_set(others.flat_map(|(_, rows)| rows.iter().copied()));
        let host_states =
            if rows.is_empty() { Vec::new() } else { ops.to_host(&ops.gather(states, &rows)?)? };
        let state = |row: &u32| &host_states[place(&rows, row) * hidden_size..][..hidden_size];

        let labels = sorted_set(requests.iter().flat_map(|request| match &request.readout {
            Readout::Logits(tokens) => tokens.clone(),
            _ => Vec::new(),
        }));
        let label_weights = if labels.is_empty() {
            Vec::new()
        } else {
            ops.to_host(&ops.embed(lm_head()?, &labels, 1.0)?)?
        };
        let (head, host) = (&self.head, &self.host);
        let logit = |state: &[f32], label: &u32| {
            let weights = &label_weights[place(&labels, label) * hidden_size..][..hidden_size];
            logit_scale.apply(dot(state, weights) as f32)
        };

        let replies =
            requests.par_iter().zip(reads).map(|(request, rows)| match (&request.readout, head) {
                (Readout::Sum, _) => Ok(sum(rows).to_vec()),
                (Readout::Head(_), Some(head)) if is_pooled(request) => {
                    let mean = sum(rows).iter().map(|sum| sum / rows.len() as f32);
                    head.apply(host, &[&Vec::from_iter(mean)])
                }
                (Readout::Head(_), Some(head)) => {
                    head.apply(host, &rows.iter().map(state).collect::<Vec<_>>())
                }
                (Readout::States(_), _) => Ok(rows.iter().flat_map(state).copied().collect()),
                (Readout::Logits(tokens), _) => {
                    let logits = tokens.iter().map(|label| logit(state(&rows[0]), label));
                    Ok(logits.chain([log_probs[place(&targets, &(rows[0], tokens[0]))]]).collect())
                }
                (Readout::LogProbs(first), _) => Ok(rows
                    .iter()
                    .zip(&request.tokens[*first..])
                    .map(|(&row, &token)| log_probs[place(&targets, &(row, token))])
                    .collect()),
                (readout, _) => candle_core::bail!("this model cannot give {readout:?}"),
            });
        replies.collect()
    }
}
