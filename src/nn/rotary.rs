//! Rotary position frequencies, with the ways of stretching them to a longer context.

use std::f32::consts::TAU;
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::config::{Config, refusal};
use crate::ops::{Angles, Load, Ops, Result};

/// How a family reads the rotary parameters of one type of layer.
#[derive(Clone, Copy)]
pub(super) struct RotaryOptions {
    /// Where transformers 4 writes the base.
    pub theta_key: &'static str,
    /// Whether `rope_scaling` applies.
    pub scaled: bool,
    /// Whether `partial_rotary_factor` is implemented.
    pub partial: bool,
    /// The first Phi-3 configs called LongRoPE `yarn`.
    pub yarn_is_longrope: bool,
    /// Whether `llama_4_scaling_beta` applies.
    pub scales_queries: bool,
}

impl RotaryOptions {
    pub const USUAL: Self = Self {
        theta_key: "rope_theta",
        scaled: true,
        partial: false,
        yarn_is_longrope: false,
        scales_queries: false,
    };
}

/// Unknown keys are refused, since each would change the numbers.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameters {
    rope_type: Option<String>,
    #[serde(rename = "type")]
    older_type: Option<String>,
    rope_theta: Option<f32>,
    partial_rotary_factor: Option<f64>,
    factor: Option<f32>,
    original_max_position_embeddings: Option<usize>,
    attention_factor: Option<f32>,
    low_freq_factor: Option<f32>,
    high_freq_factor: Option<f32>,
    beta_fast: Option<f32>,
    beta_slow: Option<f32>,
    truncate: Option<bool>,
    mscale: Option<f32>,
    mscale_all_dim: Option<f32>,
    llama_4_scaling_beta: Option<f32>,
    /// Ministral 3 repeats it here.
    #[serde(rename = "max_position_embeddings")]
    _context: Option<usize>,
    short_factor: Option<Vec<f32>>,
    long_factor: Option<Vec<f32>>,
    mrope_section: Option<[usize; 3]>,
    /// One for each frequency. A GGUF file has these in place of `llama3` or `proportional` settings.
    divisors: Option<Vec<f32>>,
}

impl Parameters {
    /// transformers 4 writes `rope_theta` and `rope_scaling`; version 5 writes `rope_parameters`,
    /// by layer type where they differ.
    fn read(config: &Config, options: RotaryOptions, sliding: bool) -> Result<Self> {
        let mut fields: Map<String, Value> =
            config.optional("rope_parameters")?.unwrap_or_default();
        if fields.contains_key("full_attention") || fields.contains_key("sliding_attention") {
            let key = if sliding { "sliding_attention" } else { "full_attention" };
            fields = Config(fields).optional(key)?.unwrap_or_default();
        }
        if options.scaled {
            fields.extend(config.optional::<Map<_, _>>("rope_scaling")?.unwrap_or_default());
        }
        let mut parameters: Self = serde_json::from_value(fields.into()).map_err(|cause| {
            refusal(format!("config.json: the rotary parameters are not supported: {cause}"))
        })?;
        if parameters.rope_theta.is_none() {
            parameters.rope_theta = config.optional(options.theta_key)?;
        }
        parameters.mrope_section = parameters.mrope_section.or(config.optional("mrope_section")?);
        parameters.partial_rotary_factor =
            parameters.partial_rotary_factor.or(config.optional("partial_rotary_factor")?);
        parameters.original_max_position_embeddings = config
            .optional("original_max_position_embeddings")?
            .or(parameters.original_max_position_embeddings);
        Ok(parameters)
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct Rotary {
    /// Radians a position, for each pair.
    frequencies: Vec<f32>,
    /// The frequencies of sequences longer than the given length.
    long: Option<(usize, Vec<f32>)>,
    /// For each pair, which of a token's three positions rotates it. They differ only in frames.
    axes: Vec<usize>,
    /// Multiplies every cosine and sine.
    amplitude: f32,
    /// `beta` and a length: queries are multiplied by `1 + beta * ln(1 + position div length)`.
    query_scaling: Option<(f32, usize)>,
    /// The context that YaRN gives, which configs do not repeat in `max_position_embeddings`.
    pub stretched_context: Option<usize>,
}

fn required<T>(value: Option<T>, key: &str) -> Result<T> {
    value.ok_or_else(|| refusal(format!("config.json: the rotary parameters lack `{key}`")))
}

impl Rotary {
    pub fn parse(
        config: &Config,
        options: RotaryOptions,
        sliding: bool,
        head_size: usize,
    ) -> Result<Self> {
        let given = Parameters::read(config, options, sliding)?;
        let share = given.partial_rotary_factor.unwrap_or(1.0);
        let kind = given.rope_type.or(given.older_type).unwrap_or("default".into());
        let turned = (head_size as f64 * share) as usize;
        // Proportional rotary pairs the halves of the whole head, and leaves its slowest pairs still.
        let rotary_dim = if kind == "proportional" { head_size } else { turned };
        if (share != 1.0 && !options.partial)
            || !(1..=head_size).contains(&turned)
            || rotary_dim % 2 == 1
        {
            return Err(refusal(format!(
                "config.json: turning {turned} of a head's {head_size} numbers is not supported"
            )));
        }
        let theta = required(given.rope_theta, "rope_theta")?;
        // In f32 throughout, as in transformers: at position 10,000 one bit is a visible angle.
        let mut plain: Vec<f32> = (0..rotary_dim / 2)
            .map(|pair| theta.powf((2 * pair) as f32 / rotary_dim as f32).recip())
            .collect();
        if let Some(divisors) = given.divisors {
            let divisors =
                required(Some(divisors).filter(|all| all.len() == plain.len()), "divisors")?;
            plain.iter_mut().zip(divisors).for_each(|(plain, divisor)| *plain /= divisor);
        }
        let context = config.count("max_position_embeddings")?;
        let original = given.original_max_position_embeddings.unwrap_or(context);
        let stretch = given.factor.unwrap_or(context as f32 / original as f32);

        let sections = given.mrope_section.unwrap_or([plain.len(), 0, 0]);
        let pairs = plain.len();
        if sections.into_iter().fold(0, usize::saturating_add) != pairs {
            return Err(refusal(format!("config.json: `mrope_section` must add up to {pairs}")));
        }
        let mut rotary = Self {
            axes: (0..3).flat_map(|axis| vec![axis; sections[axis]]).collect(),
            frequencies: plain.clone(),
            long: None,
            amplitude: 1.0,
            query_scaling: given.llama_4_scaling_beta.map(|beta| (beta, original.max(1))),
            stretched_context: None,
        };
        if rotary.query_scaling.is_some() && !options.scales_queries {
            return Err(refusal(
                "config.json: `llama_4_scaling_beta` is supported only in ministral3",
            ));
        }
        // Each pair's frequency moves towards `frequency / stretch` by `weight`, from 0 to 1.
        let mut slow_down = |weight: &dyn Fn(usize, f32) -> f32| {
            for (pair, frequency) in rotary.frequencies.iter_mut().enumerate() {
                let weight = weight(pair, *frequency).clamp(0.0, 1.0);
                *frequency = *frequency / stretch * weight + *frequency * (1.0 - weight);
            }
        };
        match kind.as_str() {
            "default" | "mrope" => {}
            "proportional" => {
                rotary.frequencies.iter_mut().for_each(|each| *each /= given.factor.unwrap_or(1.0));
                rotary.frequencies[turned / 2..].fill(0.0);
            }
            "linear" => {
                required(given.factor, "factor")?;
                slow_down(&|_, _| 1.0);
            }
            "llama3" => {
                required(given.factor, "factor")?;
                let low = required(given.low_freq_factor, "low_freq_factor")?;
                let high = required(given.high_freq_factor, "high_freq_factor")?;
                slow_down(&|_, frequency| {
                    (high - original as f32 * frequency / TAU) / (high - low)
                });
            }
            "yarn" if !options.yarn_is_longrope => {
                let pair_with = |turns: f32| {
                    rotary_dim as f32 * (original as f32 / (turns * TAU)).ln() / (2.0 * theta.ln())
                };
                let mut low = pair_with(given.beta_fast.unwrap_or(32.0));
                let mut high = pair_with(given.beta_slow.unwrap_or(1.0));
                if given.truncate.unwrap_or(true) {
                    (low, high) = (low.floor(), high.ceil());
                }
                let (low, high) = (low.max(0.0), high.min(rotary_dim as f32 - 1.0));
                slow_down(&|pair, _| {
                    (pair as f32 - low) / if high == low { 1e-3 } else { high - low }
                });
                let magnitude = |scale: f32| 0.1 * scale * stretch.max(1.0).ln() + 1.0;
                let scales = given.mscale.zip(given.mscale_all_dim);
                let scales = scales.filter(|&(own, all)| own != 0.0 && all != 0.0);
                let ratio = scales.map(|(own, all)| magnitude(own) / magnitude(all));
                rotary.amplitude = given.attention_factor.or(ratio).unwrap_or(magnitude(1.0));
                rotary.stretched_context = Some((original as f32 * stretch) as usize);
            }
            "longrope" | "su" | "yarn" => {
                let divided = |factors: Option<Vec<f32>>, key: &str| -> Result<Vec<f32>> {
                    let factors =
                        required(factors.filter(|factors| factors.len() == plain.len()), key)?;
                    Ok(plain.iter().zip(factors).map(|(plain, factor)| plain / factor).collect())
                };
                rotary.frequencies = divided(given.short_factor, "short_factor")?;
                rotary.long = Some((original, divided(given.long_factor, "long_factor")?));
                let amplitude = (1.0 + stretch.max(1.0).ln() / (original as f32).ln()).sqrt();
                rotary.amplitude = given.attention_factor.unwrap_or(amplitude);
            }
            other => {
                return Err(refusal(format!(
                    "config.json: rope scaling `{other}` is not supported; supported are linear, llama3, yarn, longrope and proportional"
                )));
            }
        }
        Ok(rotary)
    }

    pub fn long_above(&self) -> Option<usize> {
        self.long.as_ref().map(|(length, _)| *length)
    }

    pub fn rotation<O: Ops>(
        &self,
        ops: &O,
        positions: &[[usize; 3]],
        long: bool,
    ) -> Result<O::Rotation> {
        let long = self.long.as_ref().filter(|_| long);
        let frequencies = long.map_or(&self.frequencies, |(_, frequencies)| frequencies);
        let pairs = frequencies.len();
        let (sin, cos) = (0..positions.len() * pairs)
            .into_par_iter()
            .with_min_len(4096)
            .map(|index| {
                let (row, pair) = (index / pairs, index % pairs);
                let (sin, cos) =
                    (positions[row][self.axes[pair]] as f32 * frequencies[pair]).sin_cos();
                (sin * self.amplitude, cos * self.amplitude)
            })
            .unzip();
        let query_scales = self.query_scaling.map(|(beta, length)| {
            positions.iter().map(|at| 1.0 + beta * ((at[0] / length) as f32).ln_1p()).collect()
        });
        ops.rotation(Angles { cos, sin, pairs, query_scales })
    }
}

/// A number of positions, and their angles.
type Filled<L> = (usize, <L as Load>::Rotation);

/// A rotary's angles for the first positions, which stay on the device from batch to batch.
pub(super) struct RotaryTable<L: Load> {
    pub rotary: Rotary,
    /// For short sequences and for long ones.
    angles: [Mutex<Option<Filled<L>>>; 2],
}

impl<L: Load> RotaryTable<L> {
    pub fn new(rotary: Rotary) -> Self {
        Self { rotary, angles: Default::default() }
    }
}

impl<O: Ops> RotaryTable<O> {
    /// The table grows to hold the `positions`.
    pub fn rotation(&self, ops: &O, positions: &[u32], long: bool) -> Result<O::Rotation> {
        let needed = positions.iter().max().map_or(1, |&last| last as usize + 1);
        let mut held =
            self.angles[usize::from(long)].lock().unwrap_or_else(PoisonError::into_inner);
        let table = match held.take().filter(|(len, _)| needed <= *len) {
            Some(table) => table,
            None => {
                let all = Vec::from_iter((0..needed.next_power_of_two()).map(|at| [at; 3]));
                (all.len(), self.rotary.rotation(ops, &all, long)?)
            }
        };
        ops.rotation_at(&held.insert(table).1, positions)
    }
}
