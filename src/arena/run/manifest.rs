//! What a run was made from: enough to tell whether another run is the same.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::arena::judge::JudgeKind;
use crate::arena::settings::{Files, RECORDED};
use crate::arena::{Arena, Panel};
use crate::error::Result;
use crate::features::scorers::Role;
use crate::ranking::ratings::FitOptions;
use crate::record::AnswerSet;
use crate::score::{JudgeOptions, ModelInfo, RatingOptions, RuntimeInfo, canonical_name};
use crate::store::files::{InputFile, now};
use crate::store::shard::fingerprint::Terms;

pub(super) const FORMAT: &str = "dikast-run";
/// Covers every file of a run folder.
pub(super) const FORMAT_VERSION: u32 = 1;

/// All hashes are BLAKE3.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(super) format: String,
    pub(super) format_version: u32,
    /// False while the other files are being put in place.
    pub complete: bool,
    pub dikast_version: String,
    /// Seconds since 1970, UTC.
    pub created: u64,
    pub inputs: Vec<InputFile>,
    /// A hash of each system's answers, with their queries and passages.
    pub systems: BTreeMap<String, String>,
    pub judge: JudgeRecord,
    pub models: BTreeMap<Role, ModelInfo>,
    /// A hash of each prompt template in use, with its options.
    pub templates: BTreeMap<String, String>,
    #[serde(flatten)]
    pub runtime: RuntimeInfo,
    pub seed: u64,
    pub method: FitOptions,
    pub settings: Value,
    /// A hash of each data file of the folder, by its name. Early runs have none.
    #[serde(default)]
    pub(super) files: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct JudgeRecord {
    pub name: String,
    /// Alike however the judge was spelt.
    pub canonical_name: String,
    pub options: JudgeOptions,
}

impl Manifest {
    /// Without the models, which are opened later.
    pub fn new(arena: &Arena, files: &Files, runtime: RuntimeInfo) -> Result<Self> {
        let settings = &arena.settings;
        let inputs = InputFile::all(&[
            ("answers", &files.answers),
            ("verdicts", &files.verdicts),
            ("labels", &files.labels),
            ("queries", &files.queries),
            ("passages", &files.passages),
        ])?;
        Ok(Self {
            format: FORMAT.into(),
            format_version: FORMAT_VERSION,
            complete: true,
            dikast_version: env!("CARGO_PKG_VERSION").into(),
            created: now(),
            inputs,
            systems: system_hashes(&arena.set),
            judge: JudgeRecord {
                name: settings.judge.clone(),
                canonical_name: if settings.judge_is_model() {
                    canonical_name(&settings.judge)?
                } else {
                    settings.judge.clone()
                },
                options: settings.judge_options.clone(),
            },
            models: BTreeMap::new(),
            templates: BTreeMap::new(),
            runtime,
            seed: settings.method.seed,
            method: settings.method,
            settings: json!(settings),
            files: BTreeMap::new(),
        })
    }

    pub fn record_models(&mut self, panel: &Panel) {
        self.models = panel
            .scorers
            .models
            .iter()
            .map(|(&role, model)| (role, model.info().clone()))
            .collect();
        self.templates = self.current_templates(panel.judge);
    }

    /// The hashes of the run's prompts, as this release writes them.
    pub(super) fn current_templates(&self, judge: JudgeKind) -> BTreeMap<String, String> {
        let mut templates = BTreeMap::new();
        if judge == JudgeKind::Pairwise {
            templates.insert("judge".into(), self.judge.options.fingerprint());
        }
        if self.models.contains_key(&Role::Rater) {
            templates.insert(
                "answer_overlap_score".into(),
                RatingOptions::answer_overlap().fingerprint(),
            );
            templates.insert("fluency_score".into(), RatingOptions::fluency().fingerprint());
        }
        templates
    }

    pub fn terms(&self) -> Result<Terms> {
        let mut settings = self.settings.clone();
        settings["prompts"] = json!(self.templates);
        Terms::new(&self.inputs, settings, json!(self.models), &self.runtime)
    }

    pub fn is_same_command(&self, other: &Self) -> bool {
        let settings = |manifest: &Self| {
            let mut settings = manifest.settings.clone();
            settings["judge"] = Value::Null;
            settings
        };
        self.has_judge_of(other)
            && self.systems == other.systems
            && settings(self) == settings(other)
    }

    /// The same judge, asked in the same way. Only a judge that samples heeds the seed.
    pub fn has_judge_of(&self, other: &Self) -> bool {
        let asked = |judge: &JudgeRecord| JudgeOptions { seed: 0, ..judge.options.clone() };
        self.judge.canonical_name == other.judge.canonical_name
            && asked(&self.judge) == asked(&other.judge)
    }

    /// Why this run may not simply replace `earlier`. It may if it has the same judge, and either
    /// reads all the same files, edited or not, or still has all the same answers.
    pub(super) fn conflict_with(&self, earlier: &Self) -> Option<String> {
        let is_kept = |old: &InputFile| {
            self.inputs.iter().any(|new| new.role == old.role && new.continues(old))
        };
        let all_kept =
            |role: &str| earlier.inputs.iter().filter(|input| input.role == role).all(is_kept);
        let same_answers =
            earlier.systems.iter().all(|(name, hash)| self.systems.get(name) == Some(hash));
        if self.judge.canonical_name != earlier.judge.canonical_name {
            Some(format!("whose judge was {}", earlier.judge.name))
        } else if (&self.judge.options.rubric, &self.judge.options.template)
            != (&earlier.judge.options.rubric, &earlier.judge.options.template)
        {
            Some("with another rubric or template".into())
        } else if !all_kept("answers") && !same_answers {
            Some("of other answers".into())
        } else if self.settings["hints"] != earlier.settings["hints"]
            && (!same_answers || self.judge.name == RECORDED)
        {
            Some("which read its files in another way".into())
        } else if !all_kept("verdicts") {
            Some("of other verdicts".into())
        } else {
            None
        }
    }
}

pub(super) fn system_hashes(set: &AnswerSet) -> BTreeMap<String, String> {
    let mut hashers = vec![blake3::Hasher::new(); set.index.systems.len()];
    for answer in &set.answers {
        let query = set.query_of(answer);
        let own = [&query.id, &query.language, &*answer.question, &answer.text];
        let passages = answer.passages.iter().flat_map(|passage| [&*passage.id, &passage.text]);
        for text in own.into_iter().chain(passages) {
            hashers[answer.system]
                .update(&(text.len() as u64).to_le_bytes())
                .update(text.as_bytes());
        }
    }
    set.index
        .systems
        .iter()
        .cloned()
        .zip(hashers.iter().map(|hasher| hasher.finalize().to_string()))
        .collect()
}
