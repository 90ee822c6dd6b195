//! The folder that `audit --out` writes.

use std::collections::HashSet;
use std::fs;

use serde::Deserialize;
use serde_json::{Value, json};

use super::grading::{Graded, Grader};
use super::preferences::PreferenceSet;
use super::{Audit, GradingOptions, upstream};
use crate::error::{Error, Result};
use crate::record::{Prediction, UNKNOWN_LANGUAGE};
use crate::store::files::{InputFile, Staged, UNFINISHED_PREFIX};
use crate::store::provenance::{Folder, Provenance, Target};

const FORMAT: &str = "dikast-audit";
/// Covers `audit.json` and `scores.jsonl`.
const FORMAT_VERSION: u32 = 1;
const RESULTS: &str = "audit.json";
const SCORES: &str = "scores.jsonl";
const UPSTREAM: &str = "upstream";
pub(crate) const REPORT: &str = "report.html";

#[derive(Deserialize)]
struct Earlier {
    models: Vec<EarlierModel>,
}

#[derive(Deserialize)]
struct EarlierModel {
    model: String,
}

pub(crate) fn provenance(
    set: &PreferenceSet,
    other: Option<&PreferenceSet>,
    settings: Value,
) -> Result<Provenance> {
    let other = other.map_or(&[][..], |other| &other.files);
    let inputs = InputFile::all(&[("rows", &set.files), ("other translation", other)])?;
    Ok(Provenance::new(FORMAT, FORMAT_VERSION, inputs, settings))
}

/// What `--json` prints. The best model's figures also stand at the top.
pub(crate) fn document(audit: &Audit, provenance: &Provenance) -> Value {
    let parts = [json!(audit.models[0]), json!(audit), json!(provenance)];
    Value::Object(
        parts
            .into_iter()
            .filter_map(|part| serde_json::from_value(part).ok())
            .flat_map(|part: serde_json::Map<_, _>| part)
            .collect(),
    )
}

/// An earlier audit in the folder may be extended with more files or `models`.
pub(crate) fn reserve(
    target: Target<'_>,
    provenance: &Provenance,
    set: &PreferenceSet,
    models: &[String],
) -> Result<Folder> {
    let names = || models.iter().chain(set.columns.iter().map(|own| &own.name));
    provenance.reserve(target, &[RESULTS, SCORES, REPORT, UPSTREAM], |earlier: Earlier| {
        earlier.models.iter().all(|old| names().any(|name| *name == old.model))
    })
}

/// Every file is written in full before any is put in place.
pub(crate) fn save(
    folder: &Folder,
    set: &PreferenceSet,
    audit: &Audit,
    document: &Value,
    page: &str,
) -> Result<()> {
    let grader = &Grader::new(set, GradingOptions { bootstrap: 0, ..audit.method });
    let rows = set.columns.iter().flat_map(|column| {
        grader.grade(set, column).into_iter().map(|row| score_row(set, &column.name, &row))
    });
    // The record comes first, so that a run killed in between still knows its own folder.
    let files = [
        Staged::json(&folder.path.join(RESULTS), document)?,
        Staged::json_lines(&folder.path.join(SCORES), rows)?,
        Staged::text(&folder.path.join(REPORT), page)?,
    ];

    let staging = tempfile::Builder::new()
        .prefix(UNFINISHED_PREFIX)
        .tempdir_in(&folder.path)
        .map_err(Error::io(&folder.path))?;
    let (new, mut taken) = (staging.path().join(UPSTREAM), HashSet::new());
    for column in &set.columns {
        let mut names = upstream::owner_and_name(&column.name);
        while !taken.insert(names.clone()) {
            names[1].push('_');
        }
        let own = audit.models.iter().filter(|own| own.model == column.name);
        for (name, text) in
            own.flat_map(|own| upstream::files(grader, own, &grader.grade(set, column), &names))
        {
            let path = new.join(name);
            let parent = path.parent().unwrap_or(&new);
            fs::create_dir_all(parent)
                .and_then(|()| fs::write(&path, text))
                .map_err(Error::io(&folder.path))?;
        }
    }

    files.into_iter().try_for_each(Staged::commit)?;
    let current = folder.path.join(UPSTREAM);
    for (from, to) in [(&current, &staging.path().join("earlier")), (&new, &current)] {
        if from.exists() {
            fs::rename(from, to).map_err(Error::io(&current))?;
        }
    }
    Ok(())
}

/// A row in the layout that `--scores` reads.
fn score_row(set: &PreferenceSet, model: &str, row: &Graded<'_>) -> Value {
    let language =
        Some(set.cases.spelling(&row.case.language)).filter(|&code| code != UNKNOWN_LANGUAGE);
    let mut fields = json!({"model": model, "id": row.case.given_id(), "subset": *row.case.subset, "language": language});
    match &row.entry.prediction {
        Prediction::Scores { scores, .. } if scores.len() == 2 => {
            (fields["chosen"], fields["rejected"]) = (json!(scores[0]), json!(scores[1]));
        }
        Prediction::Scores { scores, correct } => {
            (fields["scores"], fields["num_correct"]) = (json!(scores), json!(correct));
        }
        Prediction::Verdicts { picks, p_chosen, chosen_second } => {
            ["original", "swapped"]
                .iter()
                .zip(picks)
                .for_each(|(order, pick)| fields[order] = json!(pick));
            fields["p_chosen"] = json!(p_chosen);
            fields["chosen_second"] = json!(chosen_second.then_some(true));
        }
        Prediction::Credit(_) => {}
        Prediction::Unscored(reason) => fields["unscored"] = json!(reason),
    }
    fields["result"] = json!(row.credit);
    fields["cut_tokens"] = json!(Some(row.entry.cut_tokens).filter(|&tokens| tokens > 0));
    if let Some(Prediction::Scores { scores, .. }) =
        set.longest.get(row.index).map(|entry| &entry.prediction)
    {
        fields["lengths"] = scores.iter().map(|&length| length as u64).collect();
    }
    fields
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|_, value| !value.is_null()));
    fields
}
