//! The steps that verify any run of answers, and what they find.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::manifest::system_hashes;
use super::{TEXTS, texts};
use crate::error::{Error, Result};
use crate::features::scorers::Role;
use crate::input::{ReadContext, ReadOptions, reread_answers};
use crate::job::{Context, ModelSet};
use crate::record::{AnswerSet, Query};
use crate::score::CacheLocation;
use crate::stats::random::stable_hash;
use crate::store::files::hash_of;
use crate::store::{InputFile, Manifest, RunKind, differences, locate, model_differences};

pub(crate) struct Asked {
    /// How many queries are scored again.
    pub sample: usize,
    pub tolerance: f64,
    pub seed: u64,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Verification {
    /// Nothing has changed or drifted.
    pub passed: bool,
    /// How many hashes were compared.
    pub hashes: usize,
    /// The files, models and prompts that are no longer the run's.
    pub changed: Vec<String>,
    /// How many queries were scored again.
    pub queries: usize,
    pub tolerance: f64,
    /// By what was computed again: `strength`, `p_a`, `mean`, a feature or a criterion.
    pub drift: BTreeMap<String, Drift>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Drift {
    pub compared: usize,
    /// The values that moved by more than the tolerance, or that only one side has.
    pub drifted: usize,
    pub largest: f64,
    /// Names the first that drifted.
    pub example: Option<String>,
}

impl Verification {
    /// Checks the hashes of the folder's files and then, if they hold, the `rest`.
    pub fn of<K: RunKind>(
        folder: &Path,
        asked: &Asked,
        rest: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Self> {
        let mut found = Self { tolerance: asked.tolerance, ..Self::default() };
        // A damaged folder is a finding, and might not open.
        let files = Manifest::<K>::open(folder)?.files;
        for (name, hash) in &files {
            found.check_file(&locate(folder, name).unwrap_or_else(|| folder.join(name)), hash);
        }
        if files.is_empty() {
            found.warnings.push("The manifest has no hashes of the folder's own files.".into());
        }
        if found.changed.is_empty() {
            rest(&mut found)?;
        }
        found.passed =
            found.changed.is_empty() && found.drift.values().all(|drift| drift.drifted == 0);
        Ok(found)
    }

    pub fn compare(
        &mut self,
        what: &str,
        was: Option<f64>,
        now: Option<f64>,
        item: impl FnOnce() -> String,
    ) {
        let drift = self.drift.entry(what.into()).or_default();
        let gap = was.zip(now).map(|(was, now)| (was - now).abs());
        drift.compared += 1;
        drift.largest = drift.largest.max(gap.unwrap_or(0.0));
        if gap.map_or(was != now, |gap| gap > self.tolerance) {
            drift.drifted += 1;
            let [was, now] = [was, now]
                .map(|value| value.map_or("missing".into(), |value| format!("{value:.6}")));
            drift.example.get_or_insert_with(|| format!("{} was {was} and is {now}", item()));
        }
    }

    /// Whether the file could be read and has `hash`.
    fn check_file(&mut self, path: &Path, hash: &str) -> bool {
        self.hashes += 1;
        let fault = match hash_of(path) {
            Ok(found) if found == hash => return true,
            Ok(_) => "has changed".into(),
            Err(cause) => format!("cannot be read: {cause}"),
        };
        self.changed.push(format!("{} {fault}", path.display()));
        false
    }

    /// Whether they are all there as they were. A folder that was handed on has none of them, and
    /// that is no fault.
    fn check_inputs(&mut self, inputs: &[InputFile]) -> bool {
        let mut stand = true;
        for input in inputs {
            let path = Path::new(&input.path);
            stand &= match input.hash.as_ref().filter(|_| path.exists()) {
                Some(hash) => self.check_file(path, hash),
                None => {
                    let path = &input.path;
                    self.warnings.push(format!("The input {path} is not here to be checked."));
                    false
                }
            };
        }
        stand
    }

    /// The run's answers, from its folder or else from its inputs, unless they have changed.
    /// `systems` has the hashes of each system's answers.
    pub fn answers<K>(
        &mut self,
        folder: &Path,
        manifest: &Manifest<K>,
        systems: &BTreeMap<String, String>,
        asked: &Asked,
    ) -> Result<Option<AnswerSet>> {
        let inputs_stand = self.check_inputs(&manifest.inputs);
        match texts(folder)? {
            Some(set) if system_hashes(&set) != *systems => {
                self.changed
                    .push(format!("{TEXTS} does not hold the answers that the manifest names"));
                Ok(None)
            }
            Some(set) => Ok(Some(set)),
            None if inputs_stand => read_inputs(folder, manifest).map(Some),
            None if asked.sample == 0 || !self.changed.is_empty() => Ok(None),
            None => Err(Error::file(
                folder,
                "the run kept no text and its input is gone, so nothing can be scored again; --sample 0 checks the rest",
            )),
        }
    }

    /// Opens the run's models, and notes how they and the runtime differ from the run's.
    pub fn reopen<K>(
        &mut self,
        manifest: &Manifest<K>,
        context: &Context,
    ) -> Result<ModelSet<Role>> {
        let (runtime, mut opened) = (context.runtime()?, ModelSet::new());
        for (role, used) in &manifest.models {
            let role = Role::try_from(role.clone()).map_err(Error::Usage)?;
            let model = opened.insert(role, runtime.open(&used.name)?);
            self.hashes += 1;
            for (key, ..) in model_differences(used, model.info()) {
                let (role, name) = (role.name(), &used.name);
                self.changed.push(format!("`{key}` of the {role} model, {name}, has changed"));
            }
        }
        let conditions = differences("", &json!(manifest.runtime), &json!(runtime.info()));
        for (key, was, now) in conditions.into_iter().filter(|_| !manifest.models.is_empty()) {
            self.warnings.push(format!(
                "`{key}` was {was} and is now {now}, which can move scores by rounding."
            ));
        }
        Ok(opened)
    }

    pub fn check_prompts(
        &mut self,
        was: &BTreeMap<String, String>,
        now: &BTreeMap<String, String>,
    ) {
        self.hashes += was.len();
        for (name, ..) in differences("", &json!(was), &json!(now)) {
            self.changed.push(format!("the prompt of `{name}` has changed"));
        }
    }

    /// Leaves in `set` the answers to random queries, the `preferred` ones first. Gives those
    /// queries with their places.
    pub fn keep_sample(
        &mut self,
        set: &mut AnswerSet,
        asked: &Asked,
        preferred: impl Fn(&Query) -> bool,
    ) -> BTreeMap<Query, usize> {
        let mut queries = Vec::from_iter(set.index.queries.iter().enumerate());
        queries.sort_by_cached_key(|(_, query)| {
            (!preferred(query), stable_hash(asked.seed, &[&query.id, &query.language]))
        });
        let sample: BTreeMap<_, _> =
            queries.into_iter().take(asked.sample).map(|(at, query)| (query.clone(), at)).collect();
        let places = BTreeSet::from_iter(sample.values());
        set.answers.retain(|answer| places.contains(&answer.query));
        self.queries = sample.len();
        sample
    }
}

/// The context in which a run's scores are computed again. The result cache is never used.
pub(crate) fn uncached<K>(manifest: &Manifest<K>, context: &Context) -> Context {
    context.with(|options| {
        // Under the longest of the run's limits, every model has the one that it had.
        let longest = manifest.models.values().map(|used| used.context).max();
        options.max_tokens = options.max_tokens.or(longest);
        options.cache = CacheLocation::None;
    })
}

fn read_inputs<K>(folder: &Path, manifest: &Manifest<K>) -> Result<AnswerSet> {
    #[derive(Deserialize)]
    struct Reading {
        #[serde(default)]
        hints: ReadOptions,
        language: Option<String>,
    }
    let paths = |role: &str| {
        let inputs = manifest.inputs.iter().filter(|input| input.role == role);
        Vec::from_iter(inputs.map(|input| PathBuf::from(&input.path)))
    };
    let Reading { hints, language } = manifest.settings_as(folder)?;
    let reading = ReadContext::new(hints, paths("queries"), paths("passages"));
    reread_answers(&paths("answers"), language.as_deref(), &reading)
}
