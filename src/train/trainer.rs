//! A model that is loaded for training: passes over lessons, forward and back.

use super::course::passes;
use super::example::{ExampleLoss, TrainingExample};
use super::joint::Joint;
use super::parameters::Parameters;
use super::taped::{JointGradients, Node, Tape, Taped};
use crate::engine::{Readout, Request, Rules, Tree};
use crate::nn::{Layout, Memory, ModelSpec, Transformer};
use crate::ops::device::{Backend, WithOps};
use crate::ops::{LogitScale, Result, Reverse};
use crate::stats::random::stable_hash;

/// How passes are run.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TrainOptions {
    /// The tokens of one pass. A batch's gradient is added up over its passes.
    pub pass_tokens: usize,
    /// A pass of more tokens keeps only each layer's input, and runs the layer again on the way
    /// back. That changes time and memory, and no number.
    pub recompute_above: usize,
    pub dropout: f64,
    pub seed: u64,
}

pub(crate) trait Trainer {
    /// A mark for each lesson, with no dropout.
    fn evaluate(
        &self,
        parameters: &Parameters,
        lessons: &[&TrainingExample],
    ) -> Result<Vec<ExampleLoss>>;
    /// The marks, and the gradient of their mean loss. `step` decides the dropout.
    fn forward_backward(
        &self,
        parameters: &Parameters,
        lessons: &[&TrainingExample],
        step: usize,
    ) -> Result<(Vec<ExampleLoss>, Vec<f32>)>;
}

pub(crate) fn load_trainer(
    backend: Backend,
    spec: &ModelSpec,
    rules: Rules,
    parameters: &Parameters,
    options: TrainOptions,
) -> Result<Box<dyn Trainer>> {
    backend.run(Loader { spec, rules, parameters, options })
}

struct Loader<'a> {
    spec: &'a ModelSpec,
    rules: Rules,
    parameters: &'a Parameters,
    options: TrainOptions,
}

impl WithOps for Loader<'_> {
    type Output = Result<Box<dyn Trainer>>;

    fn call<B: Reverse + 'static>(self, inner: B) -> Self::Output {
        let Self { spec, rules, parameters, options } = self;
        let ops = Taped::new(inner, parameters.sites.clone());
        let transformer = spec.transformer(&ops)?;
        ops.draw_masks(options.dropout, options.seed)?;
        let architecture = &spec.architecture;
        let (width, logit_scale) = (architecture.width, architecture.logit_scale);
        let (joints, layers) = (ops.joints(), spec.depth);
        Ok(Box::new(Network {
            ops,
            transformer,
            joints,
            rules,
            options,
            layers,
            width,
            logit_scale,
        }))
    }
}

struct Network<B: Reverse + 'static> {
    ops: Taped<B>,
    transformer: Transformer<Taped<B>>,
    joints: Vec<Joint>,
    rules: Rules,
    options: TrainOptions,
    layers: usize,
    width: usize,
    logit_scale: LogitScale,
}

/// What the way back needs of one layer, or of the final norm.
enum Kept<B: Reverse> {
    Tape(Tape<B>),
    Input(Node<B>),
}

/// One prefix tree after its forward pass.
struct Grown<B: Reverse + 'static> {
    layout: Layout<Taped<B>>,
    draw: Option<u64>,
    rows: usize,
    kept: Vec<Kept<B>>,
    /// The gradient of the final states, on the host.
    gradient: Vec<f32>,
}

/// One number that a request reads, and how it moves with the final state of its row.
struct Reading {
    value: f64,
    tree: usize,
    row: usize,
    slopes: Vec<f32>,
    /// The state, where the number is the reward head's: how it moves with the head.
    state: Vec<f32>,
}

/// All that one request reads.
type Readings = Vec<Reading>;

/// The sums of a batch's gradients.
struct Sums<B: Reverse> {
    joints: JointGradients<B>,
    on_host: Vec<f32>,
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

fn add_scaled(sums: &mut [f32], scale: f64, terms: &[f32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += scale as f32 * term);
}

impl<B: Reverse + 'static> Trainer for Network<B> {
    fn evaluate(
        &self,
        parameters: &Parameters,
        lessons: &[&TrainingExample],
    ) -> Result<Vec<ExampleLoss>> {
        self.run(parameters, lessons, None)
    }

    fn forward_backward(
        &self,
        parameters: &Parameters,
        lessons: &[&TrainingExample],
        step: usize,
    ) -> Result<(Vec<ExampleLoss>, Vec<f32>)> {
        let joints = self.joints.iter().map(|_| [None, None]).collect();
        let mut sums = Sums { joints, on_host: vec![0.0; parameters.numbers.len()] };
        let losses = self.run(parameters, lessons, Some((step, &mut sums)))?;
        let mut gradient = sums.on_host;
        for (joint, sums) in self.joints.iter().zip(&sums.joints) {
            let [Some(down), Some(up)] = sums else {
                candle_core::bail!("no gradient reached an adapter")
            };
            joint.distribute(
                [&self.ops.inner.to_host(down)?, &self.ops.inner.to_host(up)?],
                &mut gradient,
            );
        }
        let terms: usize = losses.iter().map(|loss| loss.terms).sum();
        gradient.iter_mut().for_each(|sum| *sum /= terms as f32);
        Ok((losses, gradient))
    }
}

impl<B: Reverse + 'static> Network<B> {
    /// With a step and its sums, each pass also goes back.
    fn run(
        &self,
        parameters: &Parameters,
        lessons: &[&TrainingExample],
        mut learning: Option<(usize, &mut Sums<B>)>,
    ) -> Result<Vec<ExampleLoss>> {
        self.ops.set_weights(&parameters.numbers)?;
        let mut losses = Vec::new();
        for (number, pass) in
            passes(lessons, self.rules, self.options.pass_tokens).into_iter().enumerate()
        {
            let draw = learning.as_ref().map(|(step, _)| {
                stable_hash(self.options.seed, &[&step.to_string(), &number.to_string()])
            });
            let requests: Vec<&Request> =
                pass.iter().flat_map(|&own| &lessons[own].requests).collect();
            let (mut trees, readings) = self.forward(parameters, &requests, draw)?;
            let mut readings = readings.into_iter();
            for index in pass {
                let own: Vec<Reading> =
                    readings.by_ref().take(lessons[index].requests.len()).flatten().collect();
                let (loss, slopes) =
                    lessons[index].target.loss(&Vec::from_iter(own.iter().map(|own| own.value)));
                losses.push((index, loss));
                let Some((_, sums)) = &mut learning else { continue };
                for (reading, slope) in own.iter().zip(slopes) {
                    let of_state = &mut trees[reading.tree].gradient[reading.row * self.width..];
                    add_scaled(of_state, slope, &reading.slopes);
                    add_scaled(&mut sums.on_host[parameters.head.clone()], slope, &reading.state);
                }
            }
            if let Some((_, sums)) = &mut learning {
                trees.into_iter().try_for_each(|tree| self.backward(tree, &mut sums.joints))?;
            }
        }
        losses.sort_by_key(|&(index, _)| index);
        Ok(losses.into_iter().map(|(_, loss)| loss).collect())
    }

    /// The layer `index`, or after the last of them the final norm.
    fn stage(&self, index: usize, x: Node<B>, layout: &Layout<Taped<B>>) -> Result<Node<B>> {
        match index < self.layers {
            true => {
                self.transformer.layer(&self.ops, index, &x, layout, &mut Memory::scratch(), None)
            }
            false => self.transformer.end(&self.ops, x),
        }
    }

    /// The trees of a pass, and what each request reads. With a `draw`, they can go back.
    fn forward(
        &self,
        parameters: &Parameters,
        requests: &[&Request],
        draw: Option<u64>,
    ) -> Result<(Vec<Grown<B>>, Vec<Readings>)> {
        let rules = self.rules;
        let mut order: Vec<usize> = (0..requests.len()).collect();
        order.sort_by(|&a, &b| rules.order(requests[a], requests[b]));
        let (mut trees, mut readings) =
            (Vec::new(), Vec::from_iter(requests.iter().map(|_| Vec::new())));
        let kinds = order.chunk_by(|&a, &b| rules.kind(requests[a]) == rules.kind(requests[b]));
        let planned: Vec<_> = kinds
            .map(|own| {
                (own, Tree::new(&Vec::from_iter(own.iter().map(|&at| requests[at].clone())), rules))
            })
            .collect();
        let tokens: usize = planned.iter().map(|(_, tree)| tree.batch.tokens.len()).sum();
        for (members, Tree { batch, reads, .. }) in planned {
            let (rows, draw) =
                (batch.tokens.len(), draw.map(|draw| draw.wrapping_add(trees.len() as u64)));
            let (layout, mut x) = self.transformer.begin(&self.ops, &batch)?;
            self.ops.set_dropout(draw, rows);
            let mut kept = Vec::new();
            for index in 0..=self.layers {
                if draw.is_some() && tokens <= self.options.recompute_above {
                    let (output, tape) = self.ops.track(&x, |x| self.stage(index, x, &layout))?;
                    kept.push(Kept::Tape(tape));
                    x = output;
                } else {
                    kept.extend(draw.map(|_| Kept::Input(x.clone())));
                    x = self.stage(index, x, &layout)?;
                }
            }
            for (&member, read) in members.iter().zip(&reads) {
                let rows: Vec<u32> = read.iter().map(|&at| batch.read_rows[at as usize]).collect();
                let states = self.ops.inner.gather(&x.rows, &rows)?;
                let read = self.read(parameters, requests[member], &states, draw.is_some())?;
                // Logits all come from one row, and any other number from a row of its own.
                let placed = read.into_iter().zip(rows.iter().cycle());
                readings[member] = placed
                    .map(|(own, &row)| Reading { tree: trees.len(), row: row as usize, ..own })
                    .collect();
            }
            let gradient = vec![0.0; draw.map_or(0, |_| rows * self.width)];
            trees.push(Grown { layout, draw, rows, kept, gradient });
        }
        Ok((trees, readings))
    }

    fn read(
        &self,
        parameters: &Parameters,
        request: &Request,
        states: &B::Rows,
        learns: bool,
    ) -> Result<Readings> {
        let (ops, output, scale) =
            (&self.ops.inner, &self.transformer.lm_head().frozen, self.logit_scale);
        let reading = |value, slopes| Reading { value, tree: 0, row: 0, slopes, state: Vec::new() };
        Ok(match &request.readout {
            Readout::LogProbs(first) if !learns => {
                let log_probs = ops.log_probs(states, output, scale, &request.tokens[*first..])?;
                log_probs.into_iter().map(|value| reading(value.into(), Vec::new())).collect()
            }
            Readout::LogProbs(first) => {
                let [log_probs, slopes] =
                    ops.log_probs_with_gradients(states, output, scale, &request.tokens[*first..])?;
                let each = log_probs.into_iter().zip(slopes.chunks_exact(self.width));
                each.map(|(value, slopes)| reading(value.into(), slopes.to_vec())).collect()
            }
            Readout::Head(_) => {
                let (state, head) =
                    (ops.to_host(states)?, &parameters.numbers[parameters.head.clone()]);
                let value = dot(&state, head);
                vec![Reading { state, ..reading(value, head.to_vec()) }]
            }
            Readout::Logits(tokens) => {
                let (state, weights) =
                    (ops.to_host(states)?, ops.to_host(&ops.embed(output, tokens, 1.0)?)?);
                let logit = |weights: &[f32]| {
                    let logit = scale.apply(dot(&state, weights) as f32);
                    let slope =
                        scale.scale * scale.soft_cap.map_or(1.0, |cap| 1.0 - (logit / cap).powi(2));
                    reading(logit.into(), weights.iter().map(|weight| weight * slope).collect())
                };
                weights.chunks_exact(self.width).map(logit).collect()
            }
            other => candle_core::bail!("{other:?} cannot be trained"),
        })
    }

    fn backward(&self, tree: Grown<B>, joints: &mut JointGradients<B>) -> Result<()> {
        let mut gradient = self.ops.inner.to_device(&tree.gradient, self.width)?;
        self.ops.set_dropout(tree.draw, tree.rows);
        for (index, kept) in tree.kept.into_iter().enumerate().rev() {
            let tape = match kept {
                Kept::Tape(tape) => tape,
                Kept::Input(x) => self.ops.track(&x, |x| self.stage(index, x, &tree.layout))?.1,
            };
            gradient = tape.back(&self.ops.inner, gradient, joints)?;
        }
        Ok(())
    }
}
