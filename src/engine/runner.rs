//! One loaded copy of a model, and the reading of replies from its final states.

use rayon::prelude::*;

use super::generate;
use super::plan::{Rules, Tree};
use super::request::{Answer, Readout, Reply, Request};
use crate::nn::{Head, Memory, ModelSpec, Transformer};
use crate::ops::cpu::Cpu;
use crate::ops::device::WithOps;
use crate::ops::{LogitScale, Ops, Result, Reverse};

pub(super) const NOT_FINITE: &str = "the model's output is not a finite number";

/// How far a batch has come.
#[derive(Debug, Clone, Copy)]
pub(super) enum Step {
    /// These many of its prompt tokens have, in effect, been through the model.
    Read(usize),
    /// These many tokens have been generated.
    Wrote(usize),
}

/// Runs batches, on the thread that made it.
pub(super) trait Runner {
    /// `requests` are one of the planner's groups.
    fn run(&mut self, requests: &[Request], report: &mut dyn FnMut(Step)) -> Result<Vec<Answer>>;
}

pub(super) struct Network<O: Ops> {
    pub ops: O,
    pub transformer: Transformer<O>,
    pub rules: Rules,
    pub layers: usize,
    pub logit_scale: LogitScale,
    width: usize,
    host: Cpu,
    head: Option<Head<Cpu>>,
    scratch: Memory<O>,
}

/// Reads a blueprint's weights onto a backend.
pub(super) struct Loader<'a>(pub &'a ModelSpec, pub Rules);

impl WithOps for Loader<'_> {
    type Output = Result<Box<dyn Runner>>;

    fn call<O: Reverse + 'static>(self, ops: O) -> Self::Output {
        let (Self(spec, rules), host) = (self, Cpu::default());
        Ok(Box::new(Network {
            transformer: spec.transformer(&ops)?,
            head: spec.head(&host)?,
            layers: spec.depth,
            logit_scale: spec.architecture.logit_scale,
            width: spec.architecture.width,
            scratch: Memory::scratch(),
            ops,
            rules,
            host,
        }))
    }
}

/// Calls `report` with an even share of `tokens` each time that it is itself called.
pub(super) fn by_layer(tokens: usize, layers: usize, report: &mut dyn FnMut(Step)) -> impl FnMut() {
    let mut done = 0;
    move || {
        done += 1;
        report(Step::Read(tokens * done / layers - tokens * (done - 1) / layers));
    }
}

impl<O: Ops> Runner for Network<O> {
    fn run(&mut self, requests: &[Request], report: &mut dyn FnMut(Step)) -> Result<Vec<Answer>> {
        if requests[0].generation().is_some() {
            self.scratch = Memory::scratch();
            return generate::run(self, requests, report);
        }
        let tree = Tree::new(requests, self.rules);
        let mut after_layer = by_layer(tree.batch.tokens.len(), self.layers, report);
        let states =
            self.transformer.forward(&self.ops, &tree.batch, &mut self.scratch, &mut after_layer);
        // After a failure, give the memory back for the retry.
        let states = states.inspect_err(|_| self.scratch = Memory::scratch())?;
        let answer = |numbers: Vec<f32>| match numbers.iter().all(|number| number.is_finite()) {
            true => Ok(Reply::Numbers(numbers)),
            false => Err(NOT_FINITE.to_owned()),
        };
        Ok(self.read(requests, &tree.reads, &states)?.into_iter().map(answer).collect())
    }
}

fn sorted_set<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

/// Where `item` lies in a [`sorted_set`] that holds it.
fn place<T: Ord>(set: &[T], item: &T) -> usize {
    set.partition_point(|other| other < item)
}

impl<O: Ops> Network<O> {
    fn read(
        &self,
        requests: &[Request],
        reads: &[Vec<u32>],
        states: &O::Rows,
    ) -> Result<Vec<Vec<f32>>> {
        let (ops, output, width) = (&self.ops, self.transformer.lm_head(), self.width);
        let with_rows = || requests.iter().zip(reads);
        let on_host = |rows: &[u32], pick: &dyn Fn() -> Result<O::Rows>| {
            if rows.is_empty() { Ok(Vec::new()) } else { ops.to_host(&pick()?) }
        };

        // Only log-probabilities need the whole vocabulary, and they stay on the device.
        let targets = sorted_set(with_rows().flat_map(|(request, rows)| {
            let scored = if let Readout::LogProbs(first) = request.readout {
                &request.tokens[first..]
            } else {
                &[]
            };
            rows.iter().copied().zip(scored.iter().copied())
        }));
        let (rows, tokens): (Vec<u32>, Vec<u32>) = targets.iter().copied().unzip();
        let log_probs = if rows.is_empty() {
            Vec::new()
        } else {
            ops.log_probs(&ops.gather(states, &rows)?, output, self.logit_scale, &tokens)?
        };

        let others =
            with_rows().filter(|(request, _)| !matches!(request.readout, Readout::LogProbs(_)));
        let rows = sorted_set(others.flat_map(|(_, rows)| rows.iter().copied()));
        let host_states = on_host(&rows, &|| ops.gather(states, &rows))?;
        let state = |row: &u32| &host_states[place(&rows, row) * width..][..width];

        let labels = sorted_set(requests.iter().flat_map(|request| match &request.readout {
            Readout::Logits(tokens) => tokens.clone(),
            _ => Vec::new(),
        }));
        let label_weights = on_host(&labels, &|| ops.embed(output, &labels, 1.0))?;
        let (head, host, logit_scale) = (&self.head, &self.host, self.logit_scale);
        let logit = |state: &[f32], label: &u32| {
            let weights = &label_weights[place(&labels, label) * width..][..width];
            logit_scale.apply(
                state.iter().zip(weights).map(|(&x, &w)| f64::from(x) * f64::from(w)).sum::<f64>()
                    as f32,
            )
        };

        let replies =
            requests.par_iter().zip(reads).map(|(request, rows)| match (&request.readout, head) {
                (Readout::Head(_), Some(head)) => {
                    head.apply(host, &rows.iter().map(state).collect::<Vec<_>>())
                }
                (Readout::States(_), _) => Ok(rows.iter().flat_map(state).copied().collect()),
                (Readout::Logits(tokens), _) => {
                    Ok(tokens.iter().map(|label| logit(state(&rows[0]), label)).collect())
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
