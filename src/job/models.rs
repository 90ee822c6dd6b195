//! The models of a job.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;

use crate::error::{Error, Result};
use crate::score::{Model, ModelInfo, Transcriber};

/// Open models, by what they are for.
pub(crate) struct ModelSet<Role> {
    models: BTreeMap<Role, Model>,
    pub transcriber: Option<Transcriber>,
}

/// As manifests spell it.
fn name_of(role: &impl Serialize) -> String {
    json!(role).to_string().trim_matches('"').into()
}

impl<Role: Ord + Serialize> ModelSet<Role> {
    pub fn new() -> Self {
        Self { models: BTreeMap::new(), transcriber: None }
    }

    pub fn insert(&mut self, role: Role, model: Model) -> &Model {
        self.models.entry(role).or_insert(model)
    }

    pub fn get(&self, role: Role) -> Option<&Model> {
        self.models.get(&role)
    }

    pub fn require(&self, role: Role) -> Result<&Model> {
        let missing = || Error::Run(format!("no {} model is open", name_of(&role)));
        self.models.get(&role).ok_or_else(missing)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Role, &Model)> {
        self.models.iter()
    }

    /// Frees the weights of all the other models. Each stage calls it first, so that memory holds
    /// only the models in use.
    pub fn keep_loaded(&self, roles: &[Role]) {
        self.iter().filter(|(role, _)| !roles.contains(role)).for_each(|(_, model)| model.unload());
        self.transcriber.iter().for_each(Transcriber::unload);
    }

    pub fn infos(&self) -> BTreeMap<String, ModelInfo> {
        let speech = self.transcriber.iter().map(|model| ("speech".into(), model.info().clone()));
        self.iter()
            .map(|(role, model)| (name_of(role), model.info().clone()))
            .chain(speech)
            .collect()
    }
}
