//! What the shards of one job, and their merge, must have in common.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::score::RuntimeInfo;
use crate::store::files::InputFile;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Terms(Value);

impl Terms {
    /// Files count by their contents, and devices by their kernels, since each node may have its
    /// own paths and cards.
    pub fn new(
        inputs: &[InputFile],
        settings: Value,
        models: Value,
        runtime: &RuntimeInfo,
    ) -> Result<Self> {
        let mut hashes = json!({});
        for input in inputs {
            if input.is_pipe() {
                return Err(Error::Usage(format!(
                    "every shard and the merge read the {} again, so --shard needs a file and not a pipe",
                    input.role
                )));
            }
            let earlier = hashes[&input.role].as_array().into_iter().flatten().cloned();
            hashes[&input.role] = earlier.chain([json!(input.hash)]).collect();
        }
        let RuntimeInfo { dtype, backend, numerics_version, .. } = runtime;
        let has_models = models.as_object().is_some_and(|models| !models.is_empty());
        let kernels =
            json!({"dtype": dtype, "backend": backend, "numerics_version": numerics_version});
        Ok(Self(json!({
            "inputs": hashes,
            "settings": settings,
            "models": models,
            "kernels": has_models.then_some(kernels),
        })))
    }

    /// For settings that the results record elsewhere.
    pub fn add(&mut self, name: &str, setting: Value) {
        self.0["settings"][name] = setting;
    }

    pub(crate) fn differences(&self, other: &Self) -> impl Iterator<Item = Difference> + use<> {
        differences("", &self.0, &other.0).into_iter()
    }
}

/// A key, such as `settings.seed`, and its two values.
pub(crate) type Difference = (String, Value, Value);

/// Everything in which two documents differ, under keys that start with `key`.
pub(crate) fn differences(key: &str, first: &Value, second: &Value) -> Vec<Difference> {
    let (Value::Object(ours), Value::Object(theirs)) = (first, second) else {
        return Vec::from_iter(
            (first != second).then(|| (key.into(), first.clone(), second.clone())),
        );
    };
    let names = ours.keys().chain(theirs.keys().filter(|name| !ours.contains_key(*name)));
    let within = |name| {
        differences(format!("{key}.{name}").trim_start_matches('.'), &first[name], &second[name])
    };
    names.flat_map(within).collect()
}
