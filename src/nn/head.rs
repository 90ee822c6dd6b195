//! Scoring heads. They run in f32 on the host whatever the device, since two rewards near 20
//! that differ by 0.05 are the same number in bf16.

use serde::{Deserialize, Serialize};

use super::architecture::Architecture;
use super::builder::{Builder, Tensors};
use super::config::refusal;
use crate::ops::cpu::Cpu;
use crate::ops::{Activation, Load, Ops, Result, Weight};

/// What a checkpoint has on top of its body.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum HeadKind {
    /// A language model's output layer.
    LanguageModel,
    /// transformers' sequence classification.
    Classifier,
    /// GRM's and TRL's `v_head`.
    ValueHead,
    /// ArmoRM: objectives weighed by a gate that reads the prompt.
    Armo,
    /// URM: the means of several attributes, weighed by a second network.
    Urm,
    /// Nothing that gives a score.
    Absent,
}

/// The positions whose states a head reads.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Pooling {
    First,
    Mean,
    /// The last token that is not the pad token, as in transformers.
    Last,
    /// The very last token. A value head finds it by the attention mask, whatever the pad token is.
    End,
    /// The token that ends the prompt, then as `Last`.
    PromptEndAndLast,
}

impl HeadKind {
    /// Decided by the class in `config.json` and the tensors, never by the model's name.
    pub(super) fn of(architecture: &Architecture, tensors: &Tensors) -> Result<Self> {
        let has = |part: &str| tensors.keys().any(|name| name.contains(part));
        let classes: Vec<String> =
            architecture.config.optional("architectures")?.unwrap_or_default();
        let class = classes.first().map_or("", String::as_str);
        let decoder = architecture.is_decoder();
        let generates =
            class.ends_with("ForCausalLM") || class.ends_with("ForConditionalGeneration");
        Ok(match class {
            "LlamaForRewardModelWithGating" => Self::Armo,
            "LlamaForSequenceClassificationWithNormal_Weights" => Self::Urm,
            _ if class.ends_with("ForSequenceClassification") => Self::Classifier,
            "" if has("score.weight") || has("classifier.") => Self::Classifier,
            _ if decoder && (generates || class.is_empty()) => {
                if has("v_head.summary.") {
                    Self::ValueHead
                } else {
                    Self::LanguageModel
                }
            }
            _ if !decoder || class.ends_with("Model") => Self::Absent,
            _ => {
                return Err(refusal(format!(
                    "the class `{class}` is not supported; supported are ...ForCausalLM (with or without a `v_head`), \
                     ...ForSequenceClassification, and the classes of ArmoRM and URM"
                )));
            }
        })
    }

    pub fn pooling(self, architecture: &Architecture) -> Pooling {
        match self {
            Self::Armo => Pooling::PromptEndAndLast,
            Self::ValueHead => Pooling::End,
            _ if architecture.is_decoder() || architecture.body.decoder.is_some() => Pooling::Last,
            _ if architecture.body.mean_pooling => Pooling::Mean,
            _ => Pooling::First,
        }
    }
}

pub(crate) enum Step<L: Load> {
    Linear(L::Matrix),
    Norm(L::Norm),
    Activate(Activation),
    Map(fn(f32) -> f32),
}

/// A scoring head, as chains of steps on pooled states.
pub(crate) enum Head<L: Load> {
    Chain(Vec<Step<L>>),
    Armo { objectives: Vec<Step<L>>, gate: Vec<Step<L>>, temperature: f32, scale: L::Matrix },
    Urm { means_and_spreads: Vec<Step<L>>, weights: Vec<Step<L>> },
}

fn selu(x: f32) -> f32 {
    const SCALE: f32 = 1.050_701;
    const ALPHA: f32 = 1.673_263_2;
    SCALE * if x > 0.0 { x } else { ALPHA * x.exp_m1() }
}

/// The linear layers `0`, `1`, ... of a PyTorch list, where other indices hold activations and
/// dropout. Their sizes come from the tensors.
fn numbered<L: Load>(
    list: &Builder<'_, L>,
    [outputs, mut inputs]: [usize; 2],
    between: fn() -> Step<L>,
) -> Result<Vec<Step<L>>> {
    const MOST_ENTRIES: usize = 32;
    let layers: Vec<_> = (0..MOST_ENTRIES)
        .filter_map(|index| Some((index, *list.shape_of(&format!("{index}.weight"))?.first()?)))
        .collect();
    let mut steps = Vec::new();
    for (place, &(index, stored)) in layers.iter().enumerate() {
        let size = if place + 1 == layers.len() { outputs } else { stored };
        steps.extend((place > 0).then(between));
        steps.push(linear(list, &index.to_string(), [size, inputs])?);
        inputs = size;
    }
    if steps.is_empty() {
        // Fails, and names the tensor that is missing.
        list.tensor("0.weight", &[outputs, inputs])?;
    }
    Ok(steps)
}

/// A linear layer, with a bias if the checkpoint has one.
fn linear<L: Load>(place: &Builder<'_, L>, name: &str, shape: [usize; 2]) -> Result<Step<L>> {
    place.linear(name, shape, place.at(name).shape_of("bias").is_some()).map(Step::Linear)
}

fn relu<L: Load>() -> Step<L> {
    Step::Activate(Activation::Relu)
}

impl<L: Load> Head<L> {
    pub(super) fn load(
        root: &Builder<'_, L>,
        architecture: &Architecture,
        kind: HeadKind,
    ) -> Result<Option<Self>> {
        let head = match kind {
            HeadKind::LanguageModel | HeadKind::Absent => return Ok(None),
            HeadKind::Classifier => Self::classifier(root, architecture).map(Self::Chain),
            HeadKind::ValueHead => Self::value(root, architecture.hidden_size).map(Self::Chain),
            HeadKind::Armo => Self::armo(root, architecture),
            HeadKind::Urm => Self::urm(root, architecture.hidden_size),
        };
        head.map(Some)
            .map_err(|cause| refusal(format!("its scoring head is missing or damaged: {cause}")))
    }

    fn classifier(root: &Builder<'_, L>, architecture: &Architecture) -> Result<Vec<Step<L>>> {
        let (hidden_size, labels) = (architecture.hidden_size, architecture.labels.len());
        let Some(read) = architecture.body.classifier else {
            return Ok(vec![Step::Linear(root.linear("score", [labels, hidden_size], false)?)]);
        };
        let spec = read(&architecture.config)?;
        let place = if spec.dense_in_body {
            &root.holding(&format!("{}.weight", spec.dense))?
        } else {
            root
        };
        let mut steps = vec![
            Step::Linear(place.linear(
                spec.dense,
                [hidden_size, hidden_size],
                !spec.dense_unbiased,
            )?),
            spec.activation.map_or(Step::Map(f32::tanh), Step::Activate),
        ];
        if let Some(name) = spec.norm {
            steps.push(Step::Norm(root.norm(name, hidden_size, architecture.norm)?));
        }
        steps.push(Step::Linear(root.linear(spec.output, [labels, hidden_size], true)?));
        Ok(steps)
    }

    fn value(root: &Builder<'_, L>, hidden_size: usize) -> Result<Vec<Step<L>>> {
        if let Ok(place) = root.holding("v_head.summary.weight") {
            return Ok(vec![linear(&place, "v_head.summary", [1, hidden_size])?]);
        }
        numbered(
            &root.holding("v_head.summary.0.weight")?.at("v_head.summary"),
            [1, hidden_size],
            relu,
        )
    }

    fn armo(root: &Builder<'_, L>, architecture: &Architecture) -> Result<Self> {
        let Architecture { ref config, hidden_size, .. } = *architecture;
        let count = config.optional_count("num_objectives")?.unwrap_or(19);
        // Stored to multiply from the right, unlike a linear layer's weight.
        let transform = root.tensor("reward_transform_matrix", &[count, count])?;
        let transform =
            Weight::new(vec![count, count], transform.dtype(), move || transform.read()?.t());
        let scale = root.tensor("gating.logit_scale", &[1])?;
        let scale = Weight::new(vec![1, 1], scale.dtype(), move || scale.read()?.unsqueeze(0));
        Ok(Self::Armo {
            objectives: vec![
                linear(root, "regression_layer", [count, hidden_size])?,
                Step::Linear(root.load.load_matrix(transform.unbiased())?),
            ],
            gate: numbered(&root.at("gating.layers"), [count, hidden_size], relu)?,
            temperature: config.optional("gating_temperature")?.unwrap_or(10.0),
            scale: root.load.load_matrix(scale.unbiased())?,
        })
    }

    fn urm(root: &Builder<'_, L>, hidden_size: usize) -> Result<Self> {
        const ATTRIBUTES: usize = 5;
        Ok(Self::Urm {
            means_and_spreads: vec![linear(root, "score", [2 * ATTRIBUTES, hidden_size])?],
            weights: numbered(&root.at("weights.fc"), [ATTRIBUTES, hidden_size], || {
                Step::Map(selu)
            })?,
        })
    }
}

fn run(cpu: &Cpu, steps: &[Step<Cpu>], state: &[f32]) -> Result<Vec<f32>> {
    steps.iter().try_fold(state.to_vec(), |numbers, step| {
        let row = cpu.rows_from(&numbers, numbers.len());
        cpu.to_host(&match step {
            Step::Linear(matrix) => cpu.linear(&row, matrix)?,
            Step::Norm(norm) => cpu.norm(&row, norm)?,
            Step::Activate(activation) => cpu.activate(row, *activation)?,
            Step::Map(function) => return Ok(numbers.into_iter().map(function).collect()),
        })
    })
}

fn weighted_sum(values: impl IntoIterator<Item = f32>, weights: &[f32]) -> f32 {
    values.into_iter().zip(weights).map(|(value, weight)| value * weight).sum()
}

impl Head<Cpu> {
    /// Whether it reads several states as their mean.
    pub fn takes_mean(&self) -> bool {
        matches!(self, Self::Chain(_))
    }

    /// The head's outputs, given the states at the positions that its [`Pooling`] names, or their
    /// mean if it [takes that](Self::takes_mean).
    pub fn apply(&self, cpu: &Cpu, states: &[&[f32]]) -> Result<Vec<f32>> {
        let last = states[states.len() - 1];
        match self {
            Self::Chain(steps) => run(cpu, steps, last),
            Self::Armo { objectives, gate, temperature, scale } => {
                let logits = run(cpu, gate, states[0])?;
                let most = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
                let weights: Vec<f32> =
                    logits.iter().map(|logit| ((logit - most) / temperature).exp()).collect();
                let rewards = run(cpu, objectives, last)?;
                let mean = weighted_sum(rewards, &weights) / weights.iter().sum::<f32>();
                cpu.to_host(&cpu.linear(&cpu.rows_from(&[mean], 1), scale)?)
            }
            Self::Urm { means_and_spreads, weights } => {
                let means = run(cpu, means_and_spreads, last)?.into_iter().step_by(2);
                Ok(vec![weighted_sum(means, &run(cpu, weights, last)?)])
            }
        }
    }
}
