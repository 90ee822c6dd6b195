//! The arena's part of a manifest: enough to tell whether another run is the same.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    CRITERION_VERDICTS, CSV, DETAILS, EXAMPLES, FEATURES, LABEL_VERDICTS, LEADERBOARD, MARKDOWN,
    SECOND_VERDICTS, TEXTS, UNSCORED, VERDICTS,
};
use crate::arena::Arena;
use crate::arena::export::Export;
use crate::arena::judge::{JudgeKind, rating_options};
use crate::arena::panel::{Member, Panel};
use crate::arena::settings::{Files, RECORDED, Settings};
use crate::error::{Error, Result};
use crate::features::scorers::Role;
use crate::job::ModelSet;
use crate::ranking::ratings::FitOptions;
use crate::record::AnswerSet;
use crate::score::{Criterion, JudgeOptions, RatingOptions, RuntimeInfo, canonical_name};
use crate::store::files::{joined, without};
use crate::store::shard::{self, Shards};
use crate::store::{Format, InputFile, Manifest, REPORT, RunKind};

pub(crate) type ArenaManifest = Manifest<ArenaRun>;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ArenaRun {
    /// A hash of each system's answers, with their queries and passages.
    pub systems: BTreeMap<String, String>,
    pub judge: JudgeRecord,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub criteria: BTreeMap<String, Criterion>,
    /// A hash of each prompt template in use, with its options.
    pub templates: BTreeMap<String, String>,
    pub seed: u64,
    pub method: FitOptions,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct JudgeRecord {
    pub name: String,
    /// Alike however the judge was spelt.
    pub canonical_name: String,
    pub options: JudgeOptions,
}

impl RunKind for ArenaRun {
    const FORMAT: Format = Format { name: "dikast-run", migrations: &[] };
    const DATA_FILES: &[&str] = &[
        LEADERBOARD,
        VERDICTS,
        UNSCORED,
        FEATURES,
        DETAILS,
        TEXTS,
        EXAMPLES,
        LABEL_VERDICTS,
        SECOND_VERDICTS,
        CRITERION_VERDICTS,
    ];
    const REPORTS: &[&str] = &[REPORT, MARKDOWN, CSV, Export::BestOfN.file(), Export::Dpo.file()];

    /// A run may be extended if it has the same judge, and either reads all the same files, edited
    /// or not, or still has all the same answers.
    fn conflict(new: &ArenaManifest, earlier: &ArenaManifest) -> Option<String> {
        let is_kept = |old: &InputFile| {
            new.inputs.iter().any(|input| input.role == old.role && input.continues(old))
        };
        let all_kept =
            |role: &str| earlier.inputs.iter().filter(|input| input.role == role).all(is_kept);
        let same_answers =
            earlier.job.systems.iter().all(|(name, hash)| new.job.systems.get(name) == Some(hash));
        let (judge, was) = (&new.job.judge, &earlier.job.judge);
        let panel = Settings::deserialize(&new.settings).map(|settings| Panel::named(&settings));
        let mut roles = panel.iter().flat_map(|panel| &panel.first).flat_map(Member::roles);
        let has_changed = |role: Role| {
            let both = new.models.get(&role.name()).zip(earlier.models.get(&role.name()));
            both.is_some_and(|(now, was)| now.weights != was.weights || now.context != was.context)
        };
        let cause = if judge.canonical_name != was.canonical_name {
            &format!("whose judge was {}", was.name)
        } else if (&judge.options.rubric, &judge.options.template, judge.options.show_reference)
            != (&was.options.rubric, &was.options.template, was.options.show_reference)
        {
            "with another rubric or template"
        } else if new.settings["pointwise"] != earlier.settings["pointwise"] {
            "which differs in --pointwise"
        } else if roles.any(has_changed) {
            "whose judge had other weights or another limit on tokens"
        } else if !all_kept("answers") && !same_answers {
            "of other answers"
        } else if new.settings["hints"] != earlier.settings["hints"]
            && (!same_answers || judge.name == RECORDED)
        {
            "which read its files in another way"
        } else if !all_kept("verdicts") {
            "of other verdicts"
        } else {
            return None;
        };
        Some(format!("another run, {cause}"))
    }

    fn shard_settings(manifest: &ArenaManifest) -> Value {
        joined([manifest.settings.clone(), json!({"prompts": manifest.job.templates})])
    }
}

impl ArenaRun {
    /// Without the models and their templates, which are opened later.
    pub fn manifest(arena: &Arena, runtime: RuntimeInfo) -> Result<ArenaManifest> {
        let Arena { settings, set, panel, criteria, .. } = arena;
        let Settings { files, judge_options, method, .. } = settings.clone();
        let inputs = InputFile::all(&[
            ("answers", &files.answers),
            ("verdicts", &files.verdicts),
            ("labels", &files.labels),
            ("queries", &files.queries),
            ("passages", &files.passages),
            ("criteria", files.criteria.as_slice()),
        ])?;
        let canonical = |Member { name, kind, .. }: &Member| match kind {
            JudgeKind::Pairwise => canonical_name(name),
            _ => Ok(name.clone()),
        };
        let names: Vec<_> = panel.members().map(canonical).collect::<Result<_>>()?;
        // A model that rates answers alone may be its own second judge, since it then reads pairs.
        let distinct = if settings.pointwise { panel.first.len() } else { names.len() };
        if let Some(at) = (0..distinct).find(|&at| names[..at].contains(&names[at])) {
            return Err(Error::Usage(format!("the judge {} is named twice", names[at])));
        }
        let canonical_name = names[..panel.first.len()].join(", ");
        let judge = JudgeRecord { name: panel.name(), canonical_name, options: judge_options };
        let criteria =
            criteria.iter().map(|(name, (own, _))| (name.clone(), own.clone())).collect();
        let (systems, templates) = (system_hashes(set), BTreeMap::new());
        // A rubric may be private, and so stays out of the settings, which messages quote.
        let since = settings.since.as_ref().map(|path| path.display().to_string().into());
        let settings = Settings { files: Files::default(), since, ..settings.clone() };
        let settings = without(json!(settings), &["files", "notes", "judge_options"]);
        let mut manifest = Manifest::new(
            inputs,
            settings,
            Self { systems, judge, criteria, templates, seed: method.seed, method },
        );
        manifest.runtime = Some(runtime);
        Ok(manifest)
    }

    /// The hashes of the run's prompts, as this release writes them.
    pub(in crate::arena) fn current_templates(
        &self,
        panel: &Panel,
        models: &ModelSet<Role>,
    ) -> BTreeMap<String, String> {
        let mut templates = BTreeMap::new();
        for Member { kind, role, .. } in panel.members() {
            let fingerprint = match kind {
                JudgeKind::Pairwise => self.judge.options.fingerprint(),
                JudgeKind::Pointwise => rating_options(&self.judge.options).fingerprint(),
                _ => continue,
            };
            templates.insert(role.name(), fingerprint);
        }
        if models.get(Role::Rater).is_some() {
            templates.insert(
                "answer_overlap_score".into(),
                RatingOptions::answer_overlap().fingerprint(),
            );
            templates.insert("fluency_score".into(), RatingOptions::fluency().fingerprint());
        }
        templates
    }
}

impl ArenaManifest {
    pub fn is_same_command(&self, other: &Self) -> bool {
        let settings =
            |manifest: &Self| without(manifest.settings.clone(), &["judge", "jury", "by"]);
        self.has_judge_of(other)
            && self.job.systems == other.job.systems
            && settings(self) == settings(other)
    }

    /// The same judge, asked in the same way. Only a judge that samples heeds the seed.
    pub fn has_judge_of(&self, other: &Self) -> bool {
        let asked = |judge: &JudgeRecord| JudgeOptions { seed: 0, ..judge.options.clone() };
        let (ours, theirs) = (&self.job.judge, &other.job.judge);
        ours.canonical_name == theirs.canonical_name
            && asked(ours) == asked(theirs)
            && self.settings["pointwise"] == other.settings["pointwise"]
    }
}

/// The settings of the run that a new one continues: that of the shards to be `merged`, of the run or
/// the shards in `out`, or of the run `since`. A folder that cannot be read is left for the job to refuse.
pub(crate) fn continued(
    merged: Option<&Shards>,
    out: Option<&Path>,
    since: Option<&Path>,
) -> Option<Settings> {
    let [own, since] = [out, since].map(|folder| {
        let ArenaManifest { settings, job, .. } = ArenaManifest::read(folder?).ok()?;
        Some(Settings {
            judge_options: job.judge.options,
            ..serde_json::from_value(settings).ok()?
        })
    });
    let of_shards = match merged {
        Some(shards) => Some(shards.settings().clone()),
        None => out.filter(|_| own.is_none()).and_then(shard::settings_in),
    };
    let run = own.or(since);
    let Some(shards) = of_shards.and_then(|found| serde_json::from_value::<Settings>(found).ok())
    else {
        return run;
    };
    // Shards hold only a hash of the judge's options.
    let options = run.filter(|run| run.judge == shards.judge).map(|run| run.judge_options);
    Some(Settings { judge_options: options.unwrap_or_default(), ..shards })
}

pub(crate) fn system_hashes(set: &AnswerSet) -> BTreeMap<String, String> {
    let mut hashers = vec![blake3::Hasher::new(); set.index.systems.len()];
    for answer in &set.answers {
        let query = set.query_of(answer);
        let fields = [&query.id, &query.language, &*answer.question, &answer.text];
        let passages = answer.passages.iter().flat_map(|passage| [&*passage.id, &passage.text]);
        let turns = answer.conversation.turns().flat_map(|turn| [&*turn.role, &turn.content]);
        for text in fields.into_iter().chain(passages).chain(turns) {
            hashers[answer.system]
                .update(&(text.len() as u64).to_le_bytes())
                .update(text.as_bytes());
        }
    }
    let hashes = hashers.iter().map(|hasher| hasher.finalize().to_string());
    set.index.systems.iter().cloned().zip(hashes).collect()
}
