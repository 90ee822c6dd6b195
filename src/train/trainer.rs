//! A model that is loaded for training: forward and backward passes over examples.

use super::autograd::{Autograd, LoraGradients, Node, Tape};
use super::batching::micro_batches;
use super::example::{ExampleLoss, TrainingExample};
use super::lora::FusedSites;
use super::parameters::Parameters;
use crate::engine::{BatchRules, PrefixTree, Readout, Request, dot};
use crate::nn::{KvCache, Layout, ModelSpec, Transformer};
use crate::ops::device::{Backend, WithOps};
use crate::ops::{Backward, Result, autoreleasing};
use crate::stats::random::stable_hash;

/// How micro-batches are run.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TrainOptions {
    /// The tokens of one micro-batch. A batch's gradient is accumulated over them.
    pub pass_tokens: usize,
    /// Gradient checkpointing: a micro-batch of more tokens keeps only each layer's input, and runs
    /// the layer again in the backward pass. That changes time and memory, and no number.
    pub recompute_above: usize,
    pub dropout: f64,
    pub seed: u64,
}

pub(crate) trait Trainer {
    /// The loss of each example, with no dropout.
    fn evaluate(
        &self,
        parameters: &Parameters,
        examples: &[&TrainingExample],
    ) -> Result<Vec<ExampleLoss>>;
    /// The losses, and the gradient of their mean. `step` decides the dropout.
    fn forward_backward(
        &self,
        parameters: &Parameters,
        examples: &[&TrainingExample],
        step: usize,
    ) -> Result<(Vec<ExampleLoss>, Vec<f32>)>;
}

pub(crate) fn load_trainer(
    backend: Backend,
    spec: &ModelSpec,
    rules: BatchRules,
    parameters: &Parameters,
    options: TrainOptions,
) -> Result<Box<dyn Trainer>> {
    backend.run(Loader { spec, rules, parameters, options })
}

struct Loader<'a> {
    spec: &'a ModelSpec,
    rules: BatchRules,
    parameters: &'a Parameters,
    options: TrainOptions,
}

impl WithOps for Loader<'_> {
    type Output = Result<Box<dyn Trainer>>;

    fn call<B: Backward + 'static>(self, inner: B) -> Self::Output {
        let Self { spec, rules, parameters, options } = self;
        let ops = Autograd::new(inner, parameters.sites.clone());
        let transformer = spec.transformer(&ops, 0..spec.depth)?;
        ops.make_masks(options.dropout, options.seed)?;
        Ok(Box::new(Network { loras: ops.loras(), ops, transformer, rules, options }))
    }
}

struct Network<B: Backward + 'static> {
    ops: Autograd<B>,
    transformer: Transformer<Autograd<B>>,
    loras: Vec<FusedSites>,
    rules: BatchRules,
    options: TrainOptions,
}

/// What the backward pass needs of one layer, or of the final norm.
enum Saved<B: Backward> {
    Tape(Tape<B>),
    Input(Node<B>),
}

/// One prefix tree after its forward pass.
struct ForwardPass<B: Backward + 'static> {
    layout: Layout<Autograd<B>>,
    seed: Option<u64>,
    rows: usize,
    saved: Vec<Saved<B>>,
    /// The gradient of the final states, on the host.
    gradient: Vec<f32>,
}

/// One number that a request reads, and its gradient by the final state of its row.
struct Output {
    value: f64,
    tree: usize,
    row: usize,
    slopes: Vec<f32>,
    /// The state, where the number is the reward head's: its gradient by the head.
    state: Vec<f32>,
}

/// All that one request reads.
type Outputs = Vec<Output>;

/// The sums of a batch's gradients.
struct Gradients<B: Backward> {
    loras: LoraGradients<B>,
    on_host: Vec<f32>,
}

fn add_scaled(sums: &mut [f32], scale: f64, terms: &[f32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += scale as f32 * term);
}

impl<B: Backward + 'static> Trainer for Network<B> {
    fn evaluate(
        &self,
        parameters: &Parameters,
        examples: &[&TrainingExample],
    ) -> Result<Vec<ExampleLoss>> {
        autoreleasing(|| self.run(parameters, examples, None))
    }

    fn forward_backward(
        &self,
        parameters: &Parameters,
        examples: &[&TrainingExample],
        step: usize,
    ) -> Result<(Vec<ExampleLoss>, Vec<f32>)> {
        let loras = self.loras.iter().map(|_| [None, None]).collect();
        let mut sums = Gradients { loras, on_host: vec![0.0; parameters.numbers.len()] };
        let losses = autoreleasing(|| self.run(parameters, examples, Some((step, &mut sums))))?;
        let mut gradient = sums.on_host;
        for (lora, sums) in self.loras.iter().zip(&sums.loras) {
            let [Some(down), Some(up)] = sums else {
                candle_core::bail!("no gradient reached an adapter")
            };
            let [down, up] = [down, up].map(|sum| self.ops.inner.to_host(sum));
            lora.distribute([&down?, &up?], &mut gradient);
        }
        let terms: usize = losses.iter().map(|loss| loss.terms).sum();
        gradient.iter_mut().for_each(|sum| *sum /= terms as f32);
        Ok((losses, gradient))
    }
}

impl<B: Backward + 'static> Network<B> {
    /// With a step and its sums, each micro-batch also has a backward pass.
    fn run(
        &self,
        parameters: &Parameters,
        examples: &[&TrainingExample],
        mut training: Option<(usize, &mut Gradients<B>)>,
    ) -> Result<Vec<ExampleLoss>> {
        self.ops.set_weights(&parameters.numbers)?;
        let mut losses = Vec::new();
        for (number, batch) in
            micro_batches(examples, self.rules, self.options.pass_tokens).into_iter().enumerate()
        {
            let seed = training.as_ref().map(|(step, _)| {
                stable_hash(self.options.seed, &[&step.to_string(), &number.to_string()])
            });
            let requests: Vec<&Request> =
                batch.iter().flat_map(|&at| &examples[at].requests).collect();
            let (mut trees, outputs) = self.forward(parameters, &requests, seed)?;
            let mut outputs = outputs.into_iter();
            for index in batch {
                let read: Vec<Output> =
                    outputs.by_ref().take(examples[index].requests.len()).flatten().collect();
                let values = Vec::from_iter(read.iter().map(|output| output.value));
                let (loss, slopes) = examples[index].target.loss(&values);
                losses.push((index, loss));
                let Some((_, sums)) = &mut training else { continue };
                for (output, slope) in read.iter().zip(slopes) {
                    let of_state = &mut trees[output.tree].gradient
                        [output.row * self.transformer.hidden_size..];
                    add_scaled(of_state, slope, &output.slopes);
                    add_scaled(&mut sums.on_host[parameters.head.clone()], slope, &output.state);
                }
            }
            if let Some((_, sums)) = &mut training {
                trees.into_iter().try_for_each(|tree| self.backward(tree, &mut sums.loras))?;
            }
        }
        losses.sort_by_key(|&(index, _)| index);
        Ok(losses.into_iter().map(|(_, loss)| loss).collect())
    }

    /// The layer `index`, or after the last of them the final norm.
    fn stage(&self, index: usize, x: Node<B>, layout: &Layout<Autograd<B>>) -> Result<Node<B>> {
        if index == self.transformer.layer_count() {
            return self.transformer.end(&self.ops, x);
        }
        self.transformer.layer(&self.ops, index, &x, layout, &mut KvCache::scratch(), None)
    }

    /// The forward passes of a micro-batch, and what each request reads. With a dropout `seed`,
    /// they save what the backward pass needs.
    fn forward(
        &self,
        parameters: &Parameters,
        requests: &[&Request],
        seed: Option<u64>,
    ) -> Result<(Vec<ForwardPass<B>>, Vec<Outputs>)> {
        let rules = self.rules;
        let mut order: Vec<usize> = (0..requests.len()).collect();
        order.sort_by(|&a, &b| rules.order(requests[a], requests[b]));
        let (mut trees, mut outputs) =
            (Vec::new(), Vec::from_iter(requests.iter().map(|_| Vec::new())));
        let kinds = order.chunk_by(|&a, &b| rules.kind(requests[a]) == rules.kind(requests[b]));
        let plan = |members: &[usize]| {
            PrefixTree::new(&Vec::from_iter(members.iter().map(|&at| requests[at].clone())), rules)
        };
        let planned: Vec<_> = kinds.map(|members| (members, plan(members))).collect();
        let tokens: usize = planned.iter().map(|(_, tree)| tree.batch.tokens.len()).sum();
        for (members, PrefixTree { batch, reads }) in planned {
            let (rows, seed) =
                (batch.tokens.len(), seed.map(|seed| seed.wrapping_add(trees.len() as u64)));
            let (layout, mut x) = self.transformer.begin(&self.ops, &batch)?;
            self.ops.set_dropout(seed, rows);
            let mut saved = Vec::new();
            for index in 0..=self.transformer.layer_count() {
                if seed.is_some() && tokens <= self.options.recompute_above {
                    let (output, tape) = self.ops.track(&x, |x| self.stage(index, x, &layout))?;
                    saved.push(Saved::Tape(tape));
                    x = output;
                } else {
                    saved.extend(seed.map(|_| Saved::Input(x.clone())));
                    x = self.stage(index, x, &layout)?;
                }
            }
            for (&member, read) in members.iter().zip(&reads) {
                let rows: Vec<u32> = read.iter().map(|&at| batch.read_rows[at as usize]).collect();
                let states = self.ops.inner.gather(&x.rows, &rows)?;
                let read = self.read(parameters, requests[member], &states, seed.is_some())?;
                // Logits all come from one row, and any other number from a row of its own.
                let placed = read.into_iter().zip(rows.iter().cycle());
                outputs[member] = placed
                    .map(|(output, &row)| Output { tree: trees.len(), row: row as usize, ..output })
                    .collect();
            }
            let gradient = vec![0.0; seed.map_or(0, |_| rows * self.transformer.hidden_size)];
            trees.push(ForwardPass { layout, seed, rows, saved, gradient });
        }
        Ok((trees, outputs))
    }

    fn read(
        &self,
        parameters: &Parameters,
        request: &Request,
        states: &B::Activations,
        is_training: bool,
    ) -> Result<Outputs> {
        let Transformer { hidden_size, logit_scale: scale, .. } = self.transformer;
        let (ops, lm_head) = (&self.ops.inner, &self.transformer.lm_head()?.frozen);
        let output = |value, slopes| Output { value, tree: 0, row: 0, slopes, state: Vec::new() };
        Ok(match &request.readout {
            Readout::LogProbs(first) if !is_training => {
                let log_probs = ops.log_probs(states, lm_head, scale, &request.tokens[*first..])?;
                log_probs.into_iter().map(|value| output(value.into(), Vec::new())).collect()
            }
            Readout::LogProbs(first) => {
                let targets = &request.tokens[*first..];
                let [log_probs, slopes] =
                    ops.log_probs_with_gradients(states, lm_head, scale, targets)?;
                let each = log_probs.into_iter().zip(slopes.chunks_exact(hidden_size));
                each.map(|(value, slopes)| output(value.into(), slopes.to_vec())).collect()
            }
            Readout::Head(_) => {
                let (state, head) =
                    (ops.to_host(states)?, &parameters.numbers[parameters.head.clone()]);
                let value = dot(&state, head);
                vec![Output { state, ..output(value, head.to_vec()) }]
            }
            Readout::Logits(tokens) => {
                let (state, weights) =
                    (ops.to_host(states)?, ops.to_host(&ops.embed(lm_head, tokens, 1.0)?)?);
                let logit = |weights: &[f32]| {
                    let logit = scale.apply(dot(&state, weights) as f32);
                    let slope =
                        scale.scale * scale.soft_cap.map_or(1.0, |cap| 1.0 - (logit / cap).powi(2));
                    output(logit.into(), weights.iter().map(|weight| weight * slope).collect())
                };
                weights.chunks_exact(hidden_size).map(logit).collect()
            }
            other => candle_core::bail!("{other:?} cannot be trained"),
        })
    }

    fn backward(&self, tree: ForwardPass<B>, loras: &mut LoraGradients<B>) -> Result<()> {
        let mut gradient =
            self.ops.inner.to_device(&tree.gradient, self.transformer.hidden_size)?;
        self.ops.set_dropout(tree.seed, tree.rows);
        for (index, saved) in tree.saved.into_iter().enumerate().rev() {
            let tape = match saved {
                Saved::Tape(tape) => tape,
                Saved::Input(x) => self.ops.track(&x, |x| self.stage(index, x, &tree.layout))?.1,
            };
            gradient = autoreleasing(|| tape.backward(&self.ops.inner, gradient, loras))?;
        }
        Ok(())
    }
}
