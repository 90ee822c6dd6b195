//! Whether a run still stands: its hashes, its board, and a sample of its scores computed again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use serde::Serialize;
use serde_json::json;

use super::manifest::{ArenaManifest, system_hashes};
use super::show::answers_of;
use super::{FEATURES, Run, TEXTS, VERDICTS, VerdictRow, required, verdict_set};
use crate::arena::judge::Judge;
use crate::arena::settings::Settings;
use crate::error::{Error, Result};
use crate::features::failures::StageFailures;
use crate::features::scorers::{Role, Scorers};
use crate::features::{Feature, Features};
use crate::input::{ReadContext, Row, for_each_row, reread_answers};
use crate::job::{Context, ModelSet};
use crate::ranking::board::{Board, in_language};
use crate::ranking::ratings::{FitOptions, Ratings, Source};
use crate::record::{AnswerSet, Query};
use crate::score::CacheLocation;
use crate::stats::random::stable_hash;
use crate::store::files::hash_of;
use crate::store::{differences, locate, model_differences};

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
    /// By what was computed again: `strength`, `p_a`, or a feature.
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
    fn compare(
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
}

/// The result cache is never used.
pub(crate) fn verify(folder: &Path, asked: &Asked, context: &Context) -> Result<Verification> {
    let mut found = Verification { tolerance: asked.tolerance, ..Verification::default() };
    // A damaged folder is a finding, and might not open.
    let files = ArenaManifest::open(folder)?.files;
    for (name, hash) in &files {
        found.check_file(&locate(folder, name).unwrap_or_else(|| folder.join(name)), hash);
    }
    if !found.changed.is_empty() {
        return Ok(found);
    }
    let run = Run::open(folder)?;
    if files.is_empty() {
        found.warnings.push("The manifest has no hashes of the folder's own files.".into());
    }
    let inputs_stand = run.check_inputs(&mut found);
    run.check_boards(&mut found)?;
    match run.answers()? {
        Some(set) if system_hashes(&set) != run.manifest.job.systems => {
            let fault = format!("{TEXTS} does not hold the answers that the manifest names");
            found.changed.push(fault);
        }
        Some(set) => run.rescore(set, asked, context, &mut found)?,
        None if inputs_stand => run.rescore(run.read_inputs()?, asked, context, &mut found)?,
        None if asked.sample == 0 || !found.changed.is_empty() => {}
        None => {
            return Err(Error::file(
                folder,
                "the run kept no text and its input is gone, so nothing can be scored again; --sample 0 checks the rest",
            ));
        }
    }
    found.passed = found.changed.is_empty() && found.drift.values().all(|drift| drift.drifted == 0);
    Ok(found)
}

impl Run {
    /// Whether they are all there as they were. A folder that was handed on has none of them, and
    /// that is no fault.
    fn check_inputs(&self, found: &mut Verification) -> bool {
        let mut stand = true;
        for input in &self.manifest.inputs {
            let path = Path::new(&input.path);
            stand &= match input.hash.as_ref().filter(|_| path.exists()) {
                Some(hash) => found.check_file(path, hash),
                None => {
                    let path = &input.path;
                    found.warnings.push(format!("The input {path} is not here to be checked."));
                    false
                }
            };
        }
        stand
    }

    fn settings(&self) -> Result<Settings> {
        serde_json::from_value(self.manifest.settings.clone())
            .map_err(|cause| Error::file(&self.folder, format!("the manifest is damaged: {cause}")))
    }

    fn read_inputs(&self) -> Result<AnswerSet> {
        let paths = |role: &str| {
            let inputs = self.manifest.inputs.iter().filter(|input| input.role == role);
            Vec::from_iter(inputs.map(|input| PathBuf::from(&input.path)))
        };
        let Settings { hints, language, .. } = self.settings()?;
        let reading = ReadContext::new(hints, paths("queries"), paths("passages"));
        reread_answers(&paths("answers"), language.as_deref(), &reading)
    }

    /// Fits every board again from the stored verdicts.
    fn check_boards(&self, found: &mut Verification) -> Result<()> {
        let (set, boards) = (verdict_set(&self.folder)?, &self.leaderboard.boards);
        let method = FitOptions { bootstrap: 0, ..self.manifest.job.method };
        let by_language = boards.languages.iter().map(|(code, board)| (Some(code), board));
        for (code, stored) in [(None, &boards.overall)].into_iter().chain(by_language) {
            let verdicts = code.map_or_else(
                || set.verdicts.clone(),
                |code| in_language(&set.index, &set.verdicts, code),
            );
            let ratings = Ratings::fit(&set.index, &verdicts, &[], &method).unwrap_or_default();
            let board = Board::new(&ratings, &set.index);
            for was in stored.systems.iter().filter(|standing| standing.source != Source::Predicted)
            {
                let now = board.standing(&was.system).map(|standing| standing.strength);
                let board = code.map_or("overall".into(), |code| format!("in `{code}`"));
                found.compare("strength", Some(was.strength), now, || {
                    format!("{} {board}", was.system)
                });
            }
        }
        Ok(())
    }

    fn rescore(
        &self,
        mut set: AnswerSet,
        asked: &Asked,
        context: &Context,
        found: &mut Verification,
    ) -> Result<()> {
        let ArenaManifest { models, job, .. } = &self.manifest;
        let (kind, templates) = (self.leaderboard.judge.kind, &job.templates);
        let context = context.with(|options| {
            // Under the longest of the run's limits, every model has the one that it had.
            options.max_tokens =
                options.max_tokens.or(models.values().map(|used| used.context).max());
            options.cache = CacheLocation::None;
        });
        let (runtime, mut opened) = (context.runtime()?, ModelSet::new());
        for role in Role::ALL {
            let Some(used) = models.get(&role.name()) else { continue };
            let model = opened.insert(role, runtime.open(&used.name)?);
            found.hashes += 1;
            for (key, ..) in model_differences(used, model.info()) {
                let (role, name) = (role.name(), &used.name);
                found.changed.push(format!("`{key}` of the {role} model, {name}, has changed"));
            }
        }
        let now = job.current_templates(kind, &opened);
        found.hashes += templates.len();
        for (name, ..) in differences("", &json!(templates), &json!(now)) {
            found.changed.push(format!("the prompt of `{name}` has changed"));
        }
        let conditions = differences("", &json!(self.manifest.runtime), &json!(runtime.info()));
        for (key, was, now) in conditions.into_iter().filter(|_| !models.is_empty()) {
            found.warnings.push(format!(
                "`{key}` was {was} and is now {now}, which can move scores by rounding."
            ));
        }

        let judged: BTreeSet<Query> =
            verdict_set(&self.folder)?.index.queries.into_iter().collect();
        let mut queries = Vec::from_iter(set.index.queries.iter().enumerate());
        queries.sort_by_cached_key(|(_, query)| {
            (!judged.contains(query), stable_hash(asked.seed, &[&query.id, &query.language]))
        });
        let sample: BTreeMap<_, _> =
            queries.into_iter().take(asked.sample).map(|(at, query)| (query.clone(), at)).collect();
        let places = BTreeSet::from_iter(sample.values());
        set.answers.retain(|answer| places.contains(&answer.query));
        found.queries = sample.len();

        let reference_system =
            self.settings()?.reference_system.and_then(|name| set.index.system(name.trim()));
        let scorers = Scorers::new(&set, reference_system, &opened, runtime);
        self.check_features(&self.rows_on(FEATURES, &sample)?, &scorers, found)?;
        if let Some(judge) = Judge::new(kind, &job.judge.options, &scorers)? {
            let rows = self.rows_on(VERDICTS, &sample)?.into_iter().map(|(_, row)| row.parse());
            let rows: Vec<VerdictRow> = rows.collect::<Result<_>>()?;
            let (rows, pairs): (Vec<_>, Vec<_>) =
                rows.iter().filter_map(|row| Some((row, answers_of(&set, row)?))).unzip();
            for (row, outcome) in rows.into_iter().zip(judge.compare(&pairs)?) {
                found.compare(
                    "p_a",
                    row.p_a,
                    outcome.value().and_then(|verdict| verdict.p_a),
                    || format!("{} against {} on query {}", row.model_a, row.model_b, row.query_id),
                );
            }
        }
        Ok(())
    }

    /// The rows of one of the run's files that concern `queries`, each with its query's place.
    fn rows_on(&self, file: &str, queries: &BTreeMap<Query, usize>) -> Result<Vec<(usize, Row)>> {
        let mut rows = Vec::new();
        for_each_row(&required(&self.folder, file)?, &ReadContext::default(), |row| {
            let query = Query { id: row.name("query_id")?, language: row.name("language")? };
            rows.extend(queries.get(&query).map(|&place| (place, row)));
            Ok(())
        })?;
        Ok(rows)
    }

    fn check_features(
        &self,
        rows: &[(usize, Row)],
        scorers: &Scorers,
        found: &mut Verification,
    ) -> Result<()> {
        let set = scorers.set;
        let names = rows.iter().take(1).flat_map(|(_, row)| row.names());
        let selected = names.filter_map(|name| Feature::from_str(name, false).ok()).collect();
        let (roles, failures) =
            (self.leaderboard.judge.kind.roles(), &mut StageFailures::new(&set.index));
        let features = Features::measure(&selected, scorers, roles, failures)?;
        for (query, row) in rows {
            let system = row.name("system")?;
            let answer = set.index.system(&system).and_then(|system| set.find(*query, system));
            for (feature, column) in &features.0 {
                let name = feature.name();
                found.compare(&name, row.field(&name)?, answer.and_then(|at| column[at]), || {
                    format!("{system} on query {}", set.index.queries[*query].id)
                });
            }
        }
        Ok(())
    }
}
