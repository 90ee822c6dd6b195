//! Writes a run folder, and never over anything that is not this run's.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::manifest::Manifest;
use super::{
    CSV, DATA_FILES, EXAMPLES, FEATURES, LEADERBOARD, MANIFEST, MARKDOWN, REPORT, Run, TEXTS,
    UNSCORED, VERDICTS, VerdictRow, read_manifest,
};
use crate::arena::Results;
use crate::arena::judging::Ruling;
use crate::error::{Error, Result};
use crate::features::Features;
use crate::record::{Answer, AnswerSet, Passage};
use crate::store::files::{Reservation, Staged, reserve};

pub(crate) struct Destination {
    pub folder: PathBuf,
    /// The finished run in this folder, which this one continues.
    pub earlier: Option<Run>,
}

impl Destination {
    /// Refuses a folder where the run described by `manifest` would destroy something. Nothing is
    /// written yet.
    pub fn check(folder: &Path, manifest: &Manifest, overwrite: bool) -> Result<Self> {
        let refuse = |cause: String| Err(Error::input(folder, None, cause));
        if folder.exists() && !folder.is_dir() {
            return refuse("this is a file, and --out needs a folder".into());
        }
        let names = DATA_FILES.into_iter().chain([REPORT, MARKDOWN, CSV]);
        let present: Vec<_> = names.filter(|name| folder.join(name).exists()).collect();
        let is_input = |name: &&&str| {
            let path = folder.join(name).canonicalize();
            path.is_ok_and(|path| {
                manifest.inputs.iter().any(|input| Path::new(&input.path) == path)
            })
        };
        if let Some(name) = present.iter().find(is_input) {
            return refuse(format!(
                "the run would replace its own input, {name}; choose another --out"
            ));
        }
        let mut destination = Self { folder: folder.to_owned(), earlier: None };
        if overwrite || present.is_empty() {
            return Ok(destination);
        }
        let advice = "choose another --out, or replace it with --overwrite";
        let Ok(earlier) = read_manifest(folder) else {
            return refuse(format!(
                "{} is here, and is not part of a run that this dikast can read; {advice}",
                present[0]
            ));
        };
        if let Some(conflict) = manifest.conflict_with(&earlier) {
            return refuse(format!("this folder holds another run, {conflict}; {advice}"));
        }
        destination.earlier = earlier.complete.then(|| Run::open(folder)).transpose()?;
        Ok(destination)
    }

    /// Makes sure, before the long work, that the results can be saved. Another run may have
    /// come since the first check, while models were fetched.
    pub fn reserve(&self, manifest: &Manifest, overwrite: bool) -> Result<Reservation> {
        let reservation = reserve(&self.folder)?;
        Self::check(&self.folder, manifest, overwrite).map(|_| reservation)
    }

    /// Every file is written in full before any is put in place. `reports` are names and contents.
    pub fn save(
        &self,
        set: &AnswerSet,
        results: &Results,
        manifest: &Manifest,
        reports: &[(&str, String)],
        keep_text: bool,
    ) -> Result<()> {
        let path = |name| self.folder.join(name);
        let verdicts = results
            .judged
            .rulings
            .iter()
            .map(|ruling| verdict_row(set, ruling, &manifest.judge.name, keep_text));
        let mut files = vec![
            (LEADERBOARD, Staged::json(&path(LEADERBOARD), &results.leaderboard)?),
            (VERDICTS, Staged::json_lines(&path(VERDICTS), verdicts)?),
            (UNSCORED, Staged::json_lines(&path(UNSCORED), &results.judged.undecided)?),
            (FEATURES, Staged::json_lines(&path(FEATURES), feature_rows(set, &results.features))?),
        ];
        if keep_text {
            let texts = set.answers.iter().map(|answer| TextRow::new(set, answer));
            files.push((TEXTS, Staged::json_lines(&path(TEXTS), texts)?));
            files.push((EXAMPLES, Staged::json(&path(EXAMPLES), &results.examples)?));
        }
        // The reports have no hash, since `report` may write them again.
        let hashes = files.iter().map(|(name, file)| Ok((name.to_string(), file.hash()?)));
        let manifest = Manifest { files: hashes.collect::<Result<_>>()?, ..manifest.clone() };
        for (name, contents) in reports {
            files.push((name, Staged::text(&path(name), contents)?));
        }
        let finished = Staged::json(&path(MANIFEST), &manifest)?;
        Staged::json(&path(MANIFEST), &Manifest { complete: false, ..manifest })?.commit()?;
        files.into_iter().try_for_each(|(_, file)| file.commit())?;
        for stale in [TEXTS, EXAMPLES].map(path).iter().filter(|path| !keep_text && path.exists()) {
            fs::remove_file(stale).map_err(Error::io(stale))?;
        }
        finished.commit()
    }
}

fn verdict_row(
    set: &AnswerSet,
    Ruling { verdict, grounds }: &Ruling,
    judge: &str,
    keep_text: bool,
) -> VerdictRow {
    let query = &set.index.queries[verdict.query];
    let mut grounds = grounds.clone();
    grounds.replies.retain(|_| keep_text);
    VerdictRow {
        query_id: query.id.clone(),
        language: query.language.clone(),
        model_a: set.index.systems[verdict.a].clone(),
        model_b: set.index.systems[verdict.b].clone(),
        winner: verdict.winner,
        p_a: verdict.p_a,
        judge: judge.to_owned(),
        grounds,
    }
}

fn feature_rows<'a>(
    set: &'a AnswerSet,
    features: &'a Features,
) -> impl Iterator<Item = Map<String, Value>> + 'a {
    let names: Vec<_> = features.0.keys().map(|feature| feature.name()).collect();
    set.answers.iter().enumerate().map(move |(index, answer)| {
        let query = set.query_of(answer);
        let keys = [
            ("query_id", &query.id),
            ("language", &query.language),
            ("system", &set.index.systems[answer.system]),
        ];
        let values = names
            .iter()
            .zip(features.0.values())
            .map(|(name, column)| (name.clone(), json!(column[index])));
        keys.into_iter().map(|(key, value)| (key.to_owned(), json!(value))).chain(values).collect()
    })
}

/// An answer in the layout that `arena` reads.
#[derive(Serialize)]
struct TextRow<'a> {
    query_id: &'a str,
    language: &'a str,
    query: &'a str,
    system: &'a str,
    answer: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reference: Option<&'a str>,
    passages: &'a [Passage],
}

impl<'a> TextRow<'a> {
    fn new(set: &'a AnswerSet, answer: &'a Answer) -> Self {
        let query = set.query_of(answer);
        Self {
            query_id: &query.id,
            language: &query.language,
            query: &answer.question,
            system: &set.index.systems[answer.system],
            answer: &answer.text,
            reference: answer.reference.as_deref(),
            passages: &answer.passages,
        }
    }
}
