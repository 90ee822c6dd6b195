//! A backend that adds an adapter to another's products, and records a tape for the backward pass.
//!
//! Rows are tracked from [`Autograd::track`] on. Each operation on tracked rows adds a step to the
//! tape, which holds what that step's gradient needs. An operation with no backward form refuses
//! tracked rows, so a gradient is never lost in silence.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use candle_core::bail;

use super::dropout::{self, Masks};
use super::lora::FusedSites;
use super::parameters::Site;
use crate::ops::{
    Activation, Affine, Angles, Attended, Attention, Backward, Delta, Draw, Experts, HeadSteps,
    Heads, Load, LogitScale, NormKind, Ops, RelativeWeights, Result, ScoreTerms, Segments, Span,
    Weight,
};

/// Rows, and the step of the tape that made them, if they are tracked.
pub(super) struct Node<B: Ops> {
    pub rows: Arc<B::Activations>,
    step: Option<usize>,
}

impl<B: Ops> Clone for Node<B> {
    fn clone(&self) -> Self {
        Self { rows: Arc::clone(&self.rows), step: self.step }
    }
}

fn untracked<B: Ops>(rows: B::Activations) -> Node<B> {
    Node { rows: Arc::new(rows), step: None }
}

/// For each fused adapter, the sums so far of the gradients of its `down` and its `up`.
pub(super) type LoraGradients<B> = Vec<[Option<Gradient<B>>; 2]>;

type Gradient<B> = <B as Ops>::Activations;

/// Given its output's gradient, a step gives one for each of its inputs.
type BackwardFn<B> =
    dyn FnOnce(&B, Gradient<B>, &mut LoraGradients<B>) -> Result<Vec<Gradient<B>>> + Send;

struct Step<B: Ops> {
    inputs: Vec<Option<usize>>,
    backward: Box<BackwardFn<B>>,
}

/// The steps from one tracked input to one output.
pub(super) struct Tape<B: Ops>(Vec<Step<B>>);

impl<B: Ops> Tape<B> {
    /// The gradient of the tracked input, from that of the last step's output.
    pub fn backward(
        self,
        ops: &B,
        of_output: B::Activations,
        loras: &mut LoraGradients<B>,
    ) -> Result<B::Activations> {
        let mut gradients: Vec<_> = self.0.iter().map(|_| None).collect();
        gradients[self.0.len() - 1] = Some(of_output);
        for (index, step) in self.0.into_iter().enumerate().skip(1).rev() {
            let Some(gradient) = gradients[index].take() else { continue };
            for (input, of_input) in
                step.inputs.into_iter().zip((step.backward)(ops, gradient, loras)?)
            {
                let Some(input) = input else { continue };
                gradients[input] = Some(match gradients[input].take() {
                    Some(sum) => ops.add(sum, &of_input)?,
                    None => of_input,
                });
            }
        }
        gradients[0].take().ok_or_else(|| candle_core::Error::msg("no gradient reached the input"))
    }
}

pub(super) struct Matrix<B: Ops> {
    pub frozen: B::Matrix,
    lora: Option<usize>,
}

/// What [`Ops::split_heads`] was given, which only attention's step can use.
struct Split<B: Ops> {
    joined: Node<B>,
    norms: [Option<Arc<B::Norm>>; 3],
    rotation: Option<Arc<B::Rotation>>,
    slots: Arc<B::Slots>,
}

pub(super) struct KeyValues<B: Ops> {
    store: B::KeyValues,
    split: Option<Arc<Split<B>>>,
}

impl<B: Ops> Default for KeyValues<B> {
    fn default() -> Self {
        Self { store: B::KeyValues::default(), split: None }
    }
}

impl<B: Ops> Split<B> {
    fn steps(&self, heads: Heads) -> HeadSteps<'_, B> {
        let norms = self.norms.each_ref().map(Option::as_deref);
        HeadSteps { heads, norms, rotation: self.rotation.as_deref() }
    }
}

struct State<B: Backward> {
    loras: Vec<FusedSites>,
    /// Each fused adapter's `down` and `up`.
    adapters: Vec<Arc<[B::Matrix; 2]>>,
    masks: HashMap<usize, Arc<Masks<B>>>,
    /// While dropout is on: the seed of its masks, and the number of rows.
    seed: Option<(u64, usize)>,
    tape: Vec<Step<B>>,
}

pub(super) struct Autograd<B: Backward> {
    pub inner: B,
    sites: Vec<Site>,
    state: Mutex<State<B>>,
}

impl<B: Backward + 'static> Autograd<B> {
    pub fn new(inner: B, sites: Vec<Site>) -> Self {
        let (loras, adapters, tape) = (Vec::new(), Vec::new(), Vec::new());
        let state = State { loras, adapters, masks: HashMap::new(), seed: None, tape };
        Self { inner, sites, state: Mutex::new(state) }
    }

    fn state(&self) -> MutexGuard<'_, State<B>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The adapted products of the model that was loaded.
    pub fn loras(&self) -> Vec<FusedSites> {
        self.state().loras.clone()
    }

    pub fn make_masks(&self, share: f64, seed: u64) -> Result<()> {
        let State { loras, masks, .. } = &mut *self.state();
        for inputs in loras.iter().map(|lora| &lora.fused.inputs) {
            if !masks.contains_key(inputs) {
                let made = Masks::new(&self.inner, *inputs, share, seed)?;
                masks.extend(made.map(|made| (*inputs, Arc::new(made))));
            }
        }
        Ok(())
    }

    pub fn set_dropout(&self, seed: Option<u64>, rows: usize) {
        self.state().seed = seed.map(|seed| (seed, rows));
    }

    pub fn set_weights(&self, parameters: &[f32]) -> Result<()> {
        let State { loras, adapters, .. } = &mut *self.state();
        let load = |lora: &FusedSites| {
            let [down, up] =
                lora.matrices(parameters)?.map(|half| self.inner.load_matrix(half.unbiased()));
            Ok(Arc::new([down?, up?]))
        };
        *adapters = loras.iter().map(load).collect::<Result<_>>()?;
        Ok(())
    }

    /// Runs `work` on `x`, tracked. Gives its output, no longer tracked, and the tape.
    pub fn track(
        &self,
        x: &Node<B>,
        work: impl FnOnce(Node<B>) -> Result<Node<B>>,
    ) -> Result<(Node<B>, Tape<B>)> {
        self.state().tape =
            vec![Step { inputs: Vec::new(), backward: Box::new(|_, _, _| Ok(Vec::new())) }];
        let output = work(Node { step: Some(0), ..x.clone() });
        let (tape, output) = (std::mem::take(&mut self.state().tape), output?);
        if output.step != Some(tape.len() - 1) {
            bail!("the output is not that of the last tracked step");
        }
        Ok((Node { step: None, ..output }, Tape(tape)))
    }

    /// `rows`, made from `inputs`. They are tracked if any of those is.
    fn record(
        &self,
        rows: B::Activations,
        inputs: &[Option<usize>],
        backward: impl FnOnce(&B, B::Activations, &mut LoraGradients<B>) -> Result<Vec<B::Activations>>
        + Send
        + 'static,
    ) -> Node<B> {
        let step = inputs.iter().any(Option::is_some).then(|| {
            let tape = &mut self.state().tape;
            tape.push(Step { inputs: inputs.to_vec(), backward: Box::new(backward) });
            tape.len() - 1
        });
        Node { rows: Arc::new(rows), step }
    }

    /// The rows, for an operation that overwrites them.
    fn owned(&self, x: Node<B>) -> Result<B::Activations> {
        Arc::try_unwrap(x.rows).or_else(|shared| self.inner.copy(&shared))
    }

    fn adapted(&self, x: &Node<B>, matrix: Arc<Matrix<B>>, lora: usize) -> Result<Node<B>> {
        let (ops, state) = (&self.inner, self.state());
        let adapter = Arc::clone(&state.adapters[lora]);
        let masks = state.masks.get(&state.loras[lora].fused.inputs).cloned();
        let dropout = masks.zip(state.seed.map(|(seed, rows)| dropout::pick(seed, lora, rows)));
        drop(state);

        let dropped = match &dropout {
            Some((masks, picks)) => Arc::new(masks.apply(ops, &x.rows, picks)?),
            None => Arc::clone(&x.rows),
        };
        let narrow = ops.linear(&dropped, &adapter[0])?;
        let output =
            ops.add(ops.linear(&x.rows, &matrix.frozen)?, &ops.linear(&narrow, &adapter[1])?)?;
        Ok(self.record(output, &[x.step], move |ops, gradient, loras| {
            let of_narrow = ops.linear_backward(&gradient, &adapter[1])?;
            let [of_down, of_up] = &mut loras[lora];
            *of_down = Some(ops.add_outer(of_down.take(), &dropped, &of_narrow)?);
            *of_up = Some(ops.add_outer(of_up.take(), &gradient, &narrow)?);
            let mut of_x = ops.linear_backward(&of_narrow, &adapter[0])?;
            if let Some((masks, picks)) = dropout {
                of_x = masks.apply(ops, &of_x, &picks)?;
            }
            Ok(vec![ops.add(of_x, &ops.linear_backward(&gradient, &matrix.frozen)?)?])
        }))
    }
}

/// The rows, for an operation that has no backward form.
fn frozen<B: Ops>(x: &Node<B>) -> Result<&B::Activations> {
    match x.step {
        Some(_) => no_backward_form(),
        None => Ok(&x.rows),
    }
}

fn no_backward_form<T>() -> Result<T> {
    bail!("this model has an operation that cannot be trained through")
}

impl<B: Backward + 'static> Load for Autograd<B> {
    type Matrix = Arc<Matrix<B>>;
    type Matrices = ();
    type Vector = ();
    type Norm = Arc<B::Norm>;
    type Relative = ();
    type Rotation = Arc<B::Rotation>;

    fn load_matrix(&self, weights: Affine) -> Result<Self::Matrix> {
        let lora = FusedSites::of(&weights.weight, &self.sites).map(|lora| {
            let loras = &mut self.state().loras;
            loras.push(lora);
            loras.len() - 1
        });
        Ok(Arc::new(Matrix { frozen: self.inner.load_matrix(weights)?, lora }))
    }

    fn load_matrices(&self, _: Vec<Affine>) -> Result<()> {
        no_backward_form()
    }

    fn load_vector(&self, _: Weight) -> Result<()> {
        no_backward_form()
    }

    fn load_norm(&self, kind: NormKind, epsilon: f32, weights: Affine) -> Result<Self::Norm> {
        self.inner.load_norm(kind, epsilon, weights).map(Arc::new)
    }

    fn load_relative(&self, _: RelativeWeights, _: Heads) -> Result<()> {
        no_backward_form()
    }
}

impl<B: Backward + 'static> Ops for Autograd<B> {
    type Activations = Node<B>;
    type KeyValues = KeyValues<B>;
    type States = ();
    type Slots = Arc<B::Slots>;
    type Spans = Arc<B::Spans>;

    fn slots(&self, slots: &[u32]) -> Result<Self::Slots> {
        self.inner.slots(slots).map(Arc::new)
    }

    fn spans(&self, spans: &[Span]) -> Result<Self::Spans> {
        self.inner.spans(spans).map(Arc::new)
    }

    fn rotation(&self, angles: Angles) -> Result<Self::Rotation> {
        self.inner.rotation(angles).map(Arc::new)
    }

    fn rotation_at(&self, table: &Self::Rotation, positions: &[u32]) -> Result<Self::Rotation> {
        self.inner.rotation_at(table, positions).map(Arc::new)
    }

    fn embed(&self, table: &Self::Matrix, ids: &[u32], scale: f32) -> Result<Node<B>> {
        self.inner.embed(&table.frozen, ids, scale).map(untracked)
    }

    fn gather(&self, x: &Node<B>, rows: &[u32]) -> Result<Node<B>> {
        self.inner.gather(frozen(x)?, rows).map(untracked)
    }

    fn to_device(&self, numbers: &[f32], width: usize) -> Result<Node<B>> {
        self.inner.to_device(numbers, width).map(untracked)
    }

    fn to_host(&self, x: &Node<B>) -> Result<Vec<f32>> {
        self.inner.to_host(frozen(x)?)
    }

    fn by_blocks<const N: usize>(
        &self,
        inputs: [&Node<B>; N],
        _width: usize,
        steps: impl Fn([Node<B>; N]) -> Result<Node<B>> + Sync,
    ) -> Result<Node<B>> {
        steps(inputs.map(Node::clone))
    }

    fn linear(&self, x: &Node<B>, matrix: &Self::Matrix) -> Result<Node<B>> {
        let matrix = Arc::clone(matrix);
        if let Some(lora) = matrix.lora {
            return self.adapted(x, matrix, lora);
        }
        let output = self.inner.linear(&x.rows, &matrix.frozen)?;
        Ok(self.record(output, &[x.step], move |ops, gradient, _| {
            Ok(vec![ops.linear_backward(&gradient, &matrix.frozen)?])
        }))
    }

    fn norm(&self, x: &Node<B>, norm: &Self::Norm) -> Result<Node<B>> {
        let (given, norm) = (Arc::clone(&x.rows), Arc::clone(norm));
        Ok(self.record(self.inner.norm(&given, &norm)?, &[x.step], move |ops, gradient, _| {
            Ok(vec![ops.norm_backward(gradient, &given, &norm)?])
        }))
    }

    fn add(&self, x: Node<B>, y: &Node<B>) -> Result<Node<B>> {
        let inputs = [x.step, y.step];
        let sum = self.inner.add(self.owned(x)?, &y.rows)?;
        Ok(self.record(sum, &inputs, |ops, gradient, _| Ok(vec![ops.copy(&gradient)?, gradient])))
    }

    fn multiply(&self, _: Node<B>, _: &Node<B>) -> Result<Node<B>> {
        no_backward_form()
    }

    fn scale(&self, _: Node<B>, _: f32) -> Result<Node<B>> {
        no_backward_form()
    }

    fn activate(&self, x: Node<B>, activation: Activation) -> Result<Node<B>> {
        frozen(&x)?;
        self.inner.activate(self.owned(x)?, activation).map(untracked)
    }

    fn gate(&self, x: &Node<B>, activation: Activation) -> Result<Node<B>> {
        let given = Arc::clone(&x.rows);
        Ok(self.record(self.inner.gate(&given, activation)?, &[x.step], move |ops, gradient, _| {
            Ok(vec![ops.gate_backward(&gradient, &given, activation)?])
        }))
    }

    /// The queries are marked with the joined rows' step, so that only attention takes them.
    fn split_heads(
        &self,
        joined: Node<B>,
        steps: HeadSteps<'_, Self>,
        slots: &Self::Slots,
        store: &mut KeyValues<B>,
    ) -> Result<Node<B>> {
        let split = Split {
            norms: steps.norms.map(|norm| norm.cloned()),
            rotation: steps.rotation.cloned(),
            slots: Arc::clone(slots),
            joined,
        };
        let (given, step) = (self.inner.copy(&split.joined.rows)?, split.joined.step);
        let queries =
            self.inner.split_heads(given, split.steps(steps.heads), slots, &mut store.store)?;
        store.split = Some(Arc::new(split));
        Ok(Node { rows: Arc::new(queries), step })
    }

    fn attend(
        &self,
        queries: &Node<B>,
        store: &KeyValues<B>,
        spans: &Self::Spans,
        attention: &Attention,
        _: Option<&ScoreTerms<Self>>,
    ) -> Result<Node<B>> {
        let Some(split) = store.split.clone().filter(|split| split.joined.step == queries.step)
        else {
            bail!("the queries were not split with these keys");
        };
        let output = self.inner.attend(&queries.rows, &store.store, spans, attention, None)?;
        let (spans, attention) = (Arc::clone(spans), *attention);
        Ok(self.record(output, &[queries.step], move |ops, gradient, _| {
            let attended = Attended {
                joined: &*split.joined.rows,
                steps: split.steps(attention.heads),
                slots: &*split.slots,
                spans: &*spans,
                attention: &attention,
            };
            Ok(vec![ops.attention_backward(&gradient, attended)?])
        }))
    }

    fn gated_delta(
        &self,
        _: &Node<B>,
        _: impl Fn(Node<B>) -> Result<Node<B>>,
        _: &Delta<Self>,
        _: &Segments,
        _: &mut (),
    ) -> Result<Node<B>> {
        no_backward_form()
    }

    fn experts(&self, _: &Node<B>, _: &Node<B>, _: &Experts<Self>) -> Result<Node<B>> {
        no_backward_form()
    }

    fn logits(&self, x: &Node<B>, output: &Self::Matrix, scale: LogitScale) -> Result<Vec<f32>> {
        self.inner.logits(frozen(x)?, &output.frozen, scale)
    }

    fn choose(
        &self,
        x: &Node<B>,
        output: &Self::Matrix,
        scale: LogitScale,
        draws: &[Draw],
    ) -> Result<Vec<Option<u32>>> {
        self.inner.choose(frozen(x)?, &output.frozen, scale, draws)
    }

    fn log_probs(
        &self,
        x: &Node<B>,
        output: &Self::Matrix,
        scale: LogitScale,
        targets: &[u32],
    ) -> Result<Vec<f32>> {
        self.inner.log_probs(frozen(x)?, &output.frozen, scale, targets)
    }
}
