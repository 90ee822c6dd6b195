//! Whether a run still stands: its hashes, its board, and a sample of its scores computed again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use serde::Serialize;
use serde_json::json;

use super::manifest::{Manifest, system_hashes};
use super::show::answers_of;
use super::{FEATURES, Run, TEXTS, VERDICTS, VerdictRow, read_manifest};
use crate::arena::judge::{Judge, JudgeKind};
use crate::error::{Error, Result};
use crate::features::scorers::Scorers;
use crate::features::{Feature, Features};
use crate::input::{ReadContext, Row, for_each_row, reread_answers};
use crate::job::failures::Ledger;
use crate::ranking::board::{Board, in_language};
use crate::ranking::ratings::{FitOptions, Ratings, Source};
use crate::record::{AnswerSet, Query};
use crate::score::{ModelInfo, Runtime};
use crate::stats::random::stable_hash;
use crate::store::files::hash_of;
use crate::store::shard::fingerprint::differences;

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
            let [was, now] =
                [was, now].map(|value| value.map_or("missing".into(), |own| format!("{own:.6}")));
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

/// `runtime` must have no cache.
pub(crate) fn verify(
    folder: &Path,
    asked: &Asked,
    runtime: impl FnOnce(&Manifest) -> Result<Runtime>,
) -> Result<Verification> {
    let mut found = Verification { tolerance: asked.tolerance, ..Verification::default() };
    // A damaged folder is a finding, and might not open.
    let files = read_manifest(folder).map(|manifest| manifest.files).unwrap_or_default();
    for (name, hash) in &files {
        found.check_file(&folder.join(name), hash);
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
        Some(set) if system_hashes(&set) != run.manifest.systems => {
            found
                .changed
                .push(format!("{TEXTS} does not hold the answers that the manifest names"));
        }
        Some(set) => run.rescore(set, asked, &runtime(&run.manifest)?, &mut found)?,
        None if inputs_stand => {
            run.rescore(run.read_inputs()?, asked, &runtime(&run.manifest)?, &mut found)?
        }
        None if asked.sample == 0 || !found.changed.is_empty() => {}
        None => {
            return Err(Error::input(
                folder,
                None,
                "the run kept no text and its input is gone, so nothing can be scored again; --sample 0 checks the rest",
            ));
        }
    }
    found.passed = found.changed.is_empty() && found.drift.values().all(|own| own.drifted == 0);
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
                    found
                        .warnings
                        .push(format!("The input {} is not here to be checked.", input.path));
                    false
                }
            };
        }
        stand
    }

    fn read_inputs(&self) -> Result<AnswerSet> {
        let Manifest { inputs, settings, .. } = &self.manifest;
        let paths = |role: &str| {
            inputs
                .iter()
                .filter(|own| own.role == role)
                .map(|own| PathBuf::from(&own.path))
                .collect::<Vec<_>>()
        };
        let hints = serde_json::from_value(settings["hints"].clone()).unwrap_or_default();
        let reading = ReadContext::new(hints, paths("queries"), paths("passages"));
        reread_answers(&paths("answers"), settings["language"].as_str(), &reading)
    }

    /// Fits every board again from the stored verdicts.
    fn check_boards(&self, found: &mut Verification) -> Result<()> {
        let (set, boards) = (self.verdict_set()?, &self.leaderboard.boards);
        let method = FitOptions { bootstrap: 0, ..self.manifest.method };
        let by_language = boards.languages.iter().map(|(code, board)| (Some(code), board));
        for (code, stored) in [(None, &boards.overall)].into_iter().chain(by_language) {
            let verdicts = code.map_or_else(
                || set.verdicts.clone(),
                |code| in_language(&set.index, &set.verdicts, code),
            );
            let ratings = Ratings::fit(&set.index, &verdicts, &[], &method).unwrap_or_default();
            let board = Board::new(&ratings, &set.index);
            for was in stored.systems.iter().filter(|own| own.source != Source::Predicted) {
                let now = board.standing(&was.system).map(|own| own.strength);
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
        runtime: &Runtime,
        found: &mut Verification,
    ) -> Result<()> {
        let Manifest { models, settings, judge, templates, .. } = &self.manifest;
        let mut opened = BTreeMap::new();
        for (&role, used) in models {
            let model = opened.entry(role).or_insert(runtime.open(&used.name)?);
            // The name and the commit only say where the files came from.
            let contents = |info: &ModelInfo| json!(ModelInfo { revision: None, ..info.clone() });
            found.hashes += 1;
            for (key, ..) in differences("", &contents(used), &contents(model.info())) {
                found.changed.push(format!(
                    "`{key}` of the {} model, {}, has changed",
                    role.name(),
                    used.name
                ));
            }
        }
        let now = self.manifest.current_templates(self.leaderboard.judge.kind);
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

        let judged: BTreeSet<Query> = self.verdict_set()?.index.queries.into_iter().collect();
        let mut queries = Vec::from_iter(set.index.queries.iter().enumerate());
        queries.sort_by_cached_key(|(_, own)| {
            (!judged.contains(own), stable_hash(asked.seed, &[&own.id, &own.language]))
        });
        let sample: BTreeMap<_, _> =
            queries.into_iter().take(asked.sample).map(|(at, own)| (own.clone(), at)).collect();
        let places = BTreeSet::from_iter(sample.values());
        set.answers.retain(|answer| places.contains(&answer.query));
        found.queries = sample.len();

        let reference_system =
            settings["reference_system"].as_str().and_then(|name| set.index.system(name.trim()));
        let scorers = Scorers::new(&set, reference_system, opened, runtime);
        let judge =
            Judge { kind: self.leaderboard.judge.kind, options: &judge.options, scorers: &scorers };
        self.check_features(&self.rows_on(FEATURES, &sample)?, &judge, found)?;
        if judge.kind != JudgeKind::Recorded {
            let rows: Vec<VerdictRow> = self
                .rows_on(VERDICTS, &sample)?
                .iter()
                .map(|(_, row)| row.parse())
                .collect::<Result<_>>()?;
            let (rows, pairs): (Vec<_>, Vec<_>) =
                rows.iter().filter_map(|row| Some((row, answers_of(&set, row)?))).unzip();
            for (row, outcome) in rows.into_iter().zip(judge.compare(&pairs)?) {
                found.compare("p_a", row.p_a, outcome.value().map(|own| own.p_a), || {
                    format!("{} against {} on query {}", row.model_a, row.model_b, row.query_id)
                });
            }
        }
        Ok(())
    }

    /// The rows of one of the run's files that concern `queries`, each with its query's place.
    fn rows_on(&self, file: &str, queries: &BTreeMap<Query, usize>) -> Result<Vec<(usize, Row)>> {
        let mut rows = Vec::new();
        for_each_row(&self.folder.join(file), &ReadContext::default(), |row| {
            let query = Query { id: row.name("query_id")?, language: row.name("language")? };
            rows.extend(queries.get(&query).map(|&place| (place, row)));
            Ok(())
        })?;
        Ok(rows)
    }

    fn check_features(
        &self,
        rows: &[(usize, Row)],
        judge: &Judge,
        found: &mut Verification,
    ) -> Result<()> {
        let (scorers, set) = (judge.scorers, judge.scorers.set);
        let names = rows.iter().take(1).flat_map(|(_, row)| row.names());
        let selected = names.filter_map(|name| Feature::from_str(name, false).ok()).collect();
        let features = Features::measure(
            &selected,
            scorers,
            judge.kind.roles(),
            &mut Ledger::new(&set.index),
        )?;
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
