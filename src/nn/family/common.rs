//! The keys of `config.json` that mean the same in every family.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::limits::{HEAD_SIZE, LAYERS};
use crate::nn::config::within;
use crate::nn::{
    Architecture, BodySpec, Config, LayerSpec, MixtureForm, MixtureSpec, NormSpec, Rotary,
    RotaryOptions, numbered_labels, refusal,
};
use crate::ops::{Attention, Heads, LogitScale, Result, Routing};

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub(super) enum LayerType {
    #[serde(rename = "full_attention")]
    Full,
    #[serde(rename = "sliding_attention")]
    Sliding,
    #[serde(rename = "linear_attention")]
    Linear,
}

/// What varies from layer to layer.
#[derive(Clone, Copy)]
pub(super) struct Pattern {
    /// The [`Attention::sliding_window`] of the sliding layers.
    pub sliding_window: Option<usize>,
    /// Whether a layer slides, unless `layer_types` says.
    pub slides: fn(&Config, usize) -> Result<bool>,
    /// For full layers and for sliding ones. `None` if positions are not rotary.
    pub rotary: Option<[RotaryOptions; 2]>,
}

impl Pattern {
    /// Full attention and rotary positions in every layer.
    pub const FULL: Self = Self {
        sliding_window: None,
        slides: |_, _| Ok(false),
        rotary: Some([RotaryOptions::USUAL; 2]),
    };

    /// A decoder's `sliding_window`, in the layers that `slides` picks.
    pub fn sliding(config: &Config, slides: fn(&Config, usize) -> Result<bool>) -> Result<Self> {
        // A decoder's window counts the query itself.
        let sliding_window = config.optional_count("sliding_window")?.map(|window| window - 1);
        Ok(Self { sliding_window, slides, ..Self::FULL })
    }

    pub fn layer_types(self, config: &Config) -> Result<Vec<LayerType>> {
        let count = depth(config)?;
        match config.optional::<Vec<LayerType>>("layer_types")? {
            Some(types) if types.len() != count => Err(refusal(format!(
                "config.json: `layer_types` lists {} layers, not {count}",
                types.len()
            ))),
            Some(types) => Ok(types),
            None => {
                let kind = |slides| if slides { LayerType::Sliding } else { LayerType::Full };
                (0..count).map(|layer| (self.slides)(config, layer).map(kind)).collect()
            }
        }
    }
}

pub(super) fn depth(config: &Config) -> Result<usize> {
    within("num_hidden_layers", config.count("num_hidden_layers")?, LAYERS)
}

/// Fills in `defaults`, and refuses the options that no decoder implements.
pub(super) fn decoder_config(mut config: Config, defaults: Value) -> Result<Config> {
    config.fill(defaults);
    complete(config, json!({"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4}), true)
}

/// Fills in the rotary `parameters` of a family, unless the config has its own in either form.
pub(super) fn default_rotary(config: &mut Config, parameters: Value) {
    let unset = |key| config.0.get(key).is_none_or(Value::is_null);
    if unset("rope_parameters") && unset("rope_scaling") {
        config.set("rope_parameters", parameters);
    }
}

/// Fills in `defaults`, and refuses the options that no encoder implements.
pub(super) fn encoder_config(config: Config, defaults: Value) -> Result<Config> {
    complete(config, defaults, false)
}

fn complete(mut config: Config, defaults: Value, causal: bool) -> Result<Config> {
    config.fill(defaults);
    config.flatten();
    config.only(if causal { "is_causal" } else { "is_decoder" }, causal)?;
    for option in
        ["use_bidirectional_attention", "use_qk_norm", "rope_interleaved", "add_cross_attention"]
    {
        config.only(option, false)?;
    }
    Ok(config)
}

/// A layer of the config's sizes, with Llama's tensor names. `activation` is a key.
pub(super) fn layer(
    config: &Config,
    causal: bool,
    norm: NormSpec,
    activation: &str,
) -> Result<LayerSpec> {
    let (hidden_size, query) = (config.count("hidden_size")?, config.count("num_attention_heads")?);
    let decoder_only = |key| if causal { config.optional_count(key) } else { Ok(None) };
    let key_value = decoder_only("num_key_value_heads")?.unwrap_or(query);
    let size = decoder_only("head_dim")?.unwrap_or(hidden_size / query);
    if size == 0 || size > hidden_size.clamp(1024, HEAD_SIZE) || !query.is_multiple_of(key_value) {
        return Err(refusal(format!(
            "config.json: {query} query heads of size {size} cannot share {key_value} key heads"
        )));
    }
    let (heads, scale) = (Heads { query, key_value, size }, score_scale(size as f64));
    let attention = Attention { scale, causal, ..Attention::unmasked(heads) };
    let intermediate_size = config.count("intermediate_size")?;
    Ok(LayerSpec::new(
        hidden_size,
        intermediate_size,
        attention,
        norm,
        config.activation(activation)?,
    ))
}

/// `keys` name the number of experts, how many are chosen, and their inner size.
pub(super) fn mixture(
    config: &Config,
    keys: [&str; 3],
    renormalised: bool,
    form: MixtureForm,
) -> Result<MixtureSpec> {
    let (experts, chosen) = (config.count(keys[0])?, config.count(keys[1])?);
    if chosen > experts {
        return Err(refusal(format!(
            "config.json: `{}` is {chosen}, of {experts} experts",
            keys[1]
        )));
    }
    let routing = Routing { experts, chosen, renormalised };
    Ok(MixtureSpec { routing, intermediate_size: config.count(keys[2])?, form })
}

pub(super) fn score_scale(base: f64) -> f32 {
    base.powf(-0.5) as f32
}

/// A model whose layers are all `layer`, but for what `pattern` varies.
pub(super) fn assemble(
    config: Config,
    body: BodySpec,
    layer: LayerSpec,
    pattern: Pattern,
) -> Result<Architecture> {
    assemble_each(config, body, pattern, |_, _, _| Ok(layer))
}

/// A model whose layers are what `layer` gives for their number and type, but for what `pattern`
/// varies.
pub(super) fn assemble_each(
    config: Config,
    body: BodySpec,
    pattern: Pattern,
    layer: impl Fn(&Config, usize, LayerType) -> Result<LayerSpec>,
) -> Result<Architecture> {
    let (mut layers, mut rotaries) = (Vec::new(), Vec::new());
    for (index, kind) in pattern.layer_types(&config)?.into_iter().enumerate() {
        let (mut layer, sliding) = (layer(&config, index, kind)?, kind == LayerType::Sliding);
        if kind == LayerType::Linear && layer.delta.is_none() {
            return Err(refusal(
                "config.json: `layer_types` has linear_attention, which this family lacks",
            ));
        }
        layer.attention.sliding_window = pattern.sliding_window.filter(|_| sliding);
        if let Some(options) = pattern.rotary.map(|both| both[usize::from(sliding)]) {
            let rotary = Rotary::parse(&config, options, sliding, layer.attention.heads.size)?;
            let known = rotaries.iter().position(|other| *other == rotary);
            layer.rotary = Some(known.unwrap_or(rotaries.len()));
            rotaries.extend(known.is_none().then_some(rotary));
        }
        layers.push(layer);
    }
    let stretched = rotaries.iter().filter_map(|rotary| rotary.stretched_context);
    Ok(Architecture {
        pad_token: config.optional::<i64>("pad_token_id")?.and_then(|id| u32::try_from(id).ok()),
        context: stretched.fold(config.count("max_position_embeddings")?, usize::max),
        vocabulary: config.count("vocab_size")?,
        labels: match config.optional::<BTreeMap<usize, String>>("id2label")? {
            Some(names) => names.into_values().collect(),
            None => numbered_labels(config.optional::<u16>("num_labels")?.unwrap_or(2).into()),
        },
        norm: layers[0].norm,
        hidden_size: layers[0].hidden_size,
        logit_scale: LogitScale::NONE,
        vision: None,
        config,
        body,
        layers,
        rotaries,
    })
}
