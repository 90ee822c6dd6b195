//! What the shards of one job, and their merge, must have in common.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::store::differences::{Difference, differences};
use crate::store::files::without;
use crate::store::{Manifest, RunKind};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Fingerprint(Value);

impl Fingerprint {
    /// Files count by their contents, and devices by their kernels, since each node may have its
    /// own paths and GPUs.
    pub fn new<K: RunKind>(manifest: &Manifest<K>) -> Result<Self> {
        let mut hashes = json!({});
        for input in &manifest.inputs {
            if input.is_pipe() {
                return Err(Error::Usage(format!(
                    "every shard and the merge read the {} again, so --shard needs a file and not a pipe",
                    input.role
                )));
            }
            let earlier = hashes[&input.role].as_array().into_iter().flatten().cloned();
            hashes[&input.role] = earlier.chain([json!(input.hash)]).collect();
        }
        let kernels = without(json!(manifest.runtime), &["device"]);
        Ok(Self(json!({
            "inputs": hashes,
            "settings": K::shard_settings(manifest),
            "models": manifest.models,
            "kernels": (!manifest.models.is_empty()).then_some(kernels),
        })))
    }

    pub fn settings(&self) -> &Value {
        &self.0["settings"]
    }

    pub fn differences(&self, other: &Self) -> impl Iterator<Item = Difference> + use<> {
        differences("", &self.0, &other.0).into_iter()
    }
}
