//! One copy of a model, as stages that each hold a run of layers on a device. A model that fits one
//! device is a pipeline of one stage.
//!
//! A pipeline has a thread, or lane, for each stage. A lane takes one batch through all the stages,
//! and holds each only while that runs its layers, so every stage can work at once. Between stages
//! the residual stream waits in host memory.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use super::plan::{BatchRules, PrefixTree};
use super::request::{Reply, ReplyResult, Request};
use super::scheduler::Iteration;
use super::session::lock;
use super::stage::{Pass, Stage};
use crate::ops::{Result, autoreleasing};

pub(super) const NOT_FINITE: &str = "the model's output is not a finite number";

/// How far a batch has come.
#[derive(Debug, Clone, Copy)]
pub(super) enum Step {
    /// These many of its prompt tokens have, in effect, been through the model.
    Prefill(usize),
    /// These many tokens have been generated.
    Decode(usize),
}

/// Runs batches, on the thread that made it.
pub(super) trait Runner {
    /// `requests` are one of the planner's groups, and do not generate.
    fn run(
        &mut self,
        requests: &[Request],
        report: &mut dyn FnMut(Step),
    ) -> Result<Vec<ReplyResult>>;
    /// The token that follows each read row. Keys and states are kept for the next pass.
    fn choose(
        &mut self,
        pass: &Iteration,
        report: &mut dyn FnMut(Step),
    ) -> Result<Vec<Option<u32>>>;
    /// Frees what was kept.
    fn forget(&mut self);
    /// After a failure, waits until the devices have the memory back that was freed.
    fn settle(&mut self) {}
}

pub(super) struct Pipeline {
    /// Each lane loads one, and none runs before all have.
    stages: Vec<OnceLock<Mutex<Box<dyn Stage>>>>,
    rules: BatchRules,
    layers: usize,
}

impl Pipeline {
    pub fn new(stages: usize, layers: usize, rules: BatchRules) -> Arc<Self> {
        Arc::new(Self { stages: (0..stages).map(|_| OnceLock::new()).collect(), rules, layers })
    }

    /// Puts a stage in its place, and gives the lane of the same number.
    pub fn lane(self: Arc<Self>, index: usize, stage: Box<dyn Stage>) -> Lane {
        self.stages[index].get_or_init(|| Mutex::new(stage));
        Lane { pipeline: self, index }
    }

    fn stage(&self, index: usize) -> MutexGuard<'_, Box<dyn Stage>> {
        lock(self.stages[index].wait())
    }

    /// Calls `report` with an even share of `tokens` each time that it is itself called.
    fn by_layer(&self, tokens: usize, report: &mut dyn FnMut(Step)) -> impl FnMut() {
        let (layers, mut done) = (self.layers, 0);
        move || {
            done += 1;
            let share = tokens * done / layers - tokens * (done - 1) / layers;
            if share > 0 {
                report(Step::Prefill(share));
            }
        }
    }

    /// Takes `pass` through every stage but the last, which `finish` is given.
    fn run<T>(
        &self,
        mut pass: Pass<'_>,
        finish: impl FnOnce(&mut dyn Stage, Pass<'_>) -> Result<T>,
    ) -> Result<T> {
        let last = self.stages.len() - 1;
        autoreleasing(|| {
            (0..last).try_for_each(|index| self.stage(index).hand_on(&mut pass))?;
            finish(&mut **self.stage(last), pass)
        })
    }
}

pub(super) struct Lane {
    pipeline: Arc<Pipeline>,
    index: usize,
}

impl Runner for Lane {
    fn run(
        &mut self,
        requests: &[Request],
        report: &mut dyn FnMut(Step),
    ) -> Result<Vec<ReplyResult>> {
        let PrefixTree { batch, reads } = &PrefixTree::new(requests, self.pipeline.rules);
        let after_layer = &mut self.pipeline.by_layer(batch.tokens.len(), report);
        let pass = Pass { batch, residual: None, kept_for: None, after_layer };
        let read = self.pipeline.run(pass, |stage, pass| stage.read(pass, requests, reads))?;
        let reply = |(request, numbers): (_, Vec<f32>)| match numbers
            .iter()
            .all(|number| number.is_finite())
        {
            true => Ok(Reply::of_numbers(request, numbers)),
            false => Err(NOT_FINITE.to_owned()),
        };
        Ok(requests.iter().zip(read).map(reply).collect())
    }

    fn choose(
        &mut self,
        Iteration { batch, draws, prefill }: &Iteration,
        report: &mut dyn FnMut(Step),
    ) -> Result<Vec<Option<u32>>> {
        let after_layer = &mut self.pipeline.by_layer(*prefill, report);
        let pass = Pass { batch, residual: None, kept_for: Some(self.index), after_layer };
        self.pipeline.run(pass, |stage, pass| stage.choose(pass, draws))
    }

    fn forget(&mut self) {
        (0..self.pipeline.stages.len()).for_each(|at| self.pipeline.stage(at).forget(self.index));
    }

    fn settle(&mut self) {
        (0..self.pipeline.stages.len()).for_each(|at| self.pipeline.stage(at).settle());
    }
}
