//! Typed access to `config.json`, with errors that name the key.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::limits::MODEL_SIZE;
use crate::ops::{Activation, Result};

/// An error whose whole text is `cause`.
pub(super) fn refusal(cause: impl Into<String>) -> candle_core::Error {
    candle_core::Error::Msg(cause.into())
}

/// The `count` that `key` gives, unless it is past the `limit`.
pub(super) fn within(key: &str, count: usize, limit: usize) -> Result<usize> {
    let past = || refusal(format!("config.json: `{key}` is {count}; the limit is {limit}"));
    if count > limit { Err(past()) } else { Ok(count) }
}

#[derive(Clone)]
pub(super) struct Config(pub Map<String, Value>);

impl Config {
    /// Lifts the settings of a text model that is nested beside a vision tower. The class and its
    /// labels are those of the outer model.
    pub fn flatten(&mut self) {
        if let Some(Value::Object(text)) = self.0.remove("text_config") {
            let outer = ["architectures", "id2label", "text_config"];
            self.0.extend(text.into_iter().filter(|(key, _)| !outer.contains(&key.as_str())));
        }
    }

    /// As [`flatten`](Self::flatten). The tables are tied if either model says so.
    pub fn flatten_tied(&mut self) -> Result<()> {
        let outside = self.flag("tie_word_embeddings")?;
        self.flatten();
        if outside {
            self.set("tie_word_embeddings", true);
        }
        Ok(())
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.0.insert(key.into(), value.into());
    }

    /// Fills in the keys that the file leaves out. An explicit `null` stays, since it often
    /// means "off".
    pub fn fill(&mut self, defaults: Value) {
        for (key, value) in defaults.as_object().into_iter().flatten() {
            self.0.entry(key).or_insert_with(|| value.clone());
        }
    }

    pub fn optional<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let Some(value) = self.0.get(key) else { return Ok(None) };
        Option::deserialize(value)
            .map_err(|cause| refusal(format!("config.json: `{key}`: {cause}")))
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| refusal(format!("config.json has no `{key}`")))
    }

    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.optional(key)?.unwrap_or(false))
    }

    /// A size or count that is at least 1, if the key is set.
    pub fn optional_count(&self, key: &str) -> Result<Option<usize>> {
        match self.optional::<std::num::NonZeroUsize>(key)?.map(usize::from) {
            Some(count) => within(key, count, MODEL_SIZE).map(Some),
            None => Ok(None),
        }
    }

    pub fn count(&self, key: &str) -> Result<usize> {
        within(key, self.get::<std::num::NonZeroUsize>(key)?.get(), MODEL_SIZE)
    }

    /// Refuses an option unless it is unset or has the one value that is implemented.
    pub fn only(&self, key: &str, implemented: impl Into<Value>) -> Result<()> {
        let implemented = implemented.into();
        match self.0.get(key) {
            Some(value) if !value.is_null() && *value != implemented => Err(refusal(format!(
                "config.json: `{key}` is {value}, but only {implemented} is supported"
            ))),
            _ => Ok(()),
        }
    }

    pub fn activation(&self, key: &str) -> Result<Activation> {
        match self.get::<String>(key)?.as_str() {
            "silu" | "swish" => Ok(Activation::Silu),
            "gelu" => Ok(Activation::Gelu),
            "gelu_pytorch_tanh" | "gelu_new" => Ok(Activation::GeluTanh),
            "relu" => Ok(Activation::Relu),
            other => Err(refusal(format!(
                "config.json: `{key}` is \"{other}\"; supported are silu, gelu, gelu_pytorch_tanh, gelu_new and relu"
            ))),
        }
    }
}
