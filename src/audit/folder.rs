//! The folder that `audit --out` writes.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::benchmark::Benchmark;
use super::grading::{Graded, Grader};
use super::job::Report;
use super::preferences::PreferenceSet;
use super::{GradingOptions, upstream};
use crate::error::Result;
use crate::record::{Prediction, UNKNOWN_LANGUAGE};
use crate::store::files::{bytes, joined, json, json_lines, without};
use crate::store::{Format, Manifest, REPORT, RunKind, Staging};

const RESULTS: &str = "audit.json";
const SCORES: &str = "scores.jsonl";
const UPSTREAM: &str = "upstream";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AuditRun {
    /// The names of the models, or of those in the recorded scores.
    pub audited: Vec<String>,
    /// As given, or else as the rows show it.
    pub benchmark: Benchmark,
    pub method: GradingOptions,
}

impl RunKind for AuditRun {
    const FORMAT: Format = Format { name: "dikast-audit", migrations: &[] };
    const DATA_FILES: &[&str] = &[RESULTS, SCORES];
    const REPORTS: &[&str] = &[REPORT, UPSTREAM];

    /// An audit may be extended with more files, models and slices.
    fn conflict(new: &Manifest<Self>, earlier: &Manifest<Self>) -> Option<String> {
        if let Some(name) = earlier.job.audited.iter().find(|name| !new.job.audited.contains(name))
        {
            return Some(format!("other results, of {name}"));
        }
        // More files may show that the rows are another benchmark's.
        let is_open =
            new.settings["benchmark"].is_null() && new.inputs.len() > earlier.inputs.len();
        let as_graded = |manifest: &Manifest<Self>| {
            let mut manifest = manifest.clone();
            manifest.settings = without(manifest.settings, &["by"]);
            manifest.settings["benchmark"] = json!((!is_open).then_some(manifest.job.benchmark));
            manifest.settings["method"] = json!(manifest.job.method);
            manifest
        };
        as_graded(new).conflict_with(&as_graded(earlier))
    }

    fn shard_settings(manifest: &Manifest<Self>) -> Value {
        let settings = manifest.settings.clone();
        let title = (!settings["benchmark"].is_null()).then(|| manifest.job.benchmark.title());
        let method = json!({"method": [title, settings["method"]]});
        joined([without(settings, &["benchmark"]), method])
    }

    fn from_results(results: &mut Value) {
        let audits = results["models"].as_array().cloned().unwrap_or_default();
        results["audited"] = audits.iter().map(|audit| audit["model"].clone()).collect();
        let models = audits.iter().filter(|audit| !audit["checkpoint"].is_null());
        results["models"] =
            models.map(|audit| (audit["model"].to_string(), audit["checkpoint"].clone())).collect();
    }
}

pub(super) fn write(set: &PreferenceSet, report: &Report, files: &Staging) -> Result<()> {
    let audit = &report.audit;
    let grader = &Grader::new(set, GradingOptions { bootstrap: 0, ..audit.method });
    let rows = set.columns.iter().flat_map(|column| {
        grader.grade(set, column).into_iter().map(|row| score_row(set, &column.name, &row))
    });
    files.write(RESULTS, json(report))?;
    files.write(SCORES, json_lines(rows))?;

    let mut taken = HashSet::new();
    for column in &set.columns {
        let mut names = upstream::owner_and_name(&column.name);
        while !taken.insert(names.clone()) {
            names[1].push('_');
        }
        for model in audit.models.iter().filter(|model| model.model == column.name) {
            for (name, text) in upstream::files(grader, model, &grader.grade(set, column), &names) {
                files.write(&format!("{UPSTREAM}/{name}"), bytes(text))?;
            }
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
    fields["meta"] = json!(Some(&set.cases.slice_values[row.index]).filter(|it| !it.is_empty()));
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
