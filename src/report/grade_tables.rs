//! The tables of a grading run.

use std::collections::BTreeMap;

use super::format::{NONE, decimal, short_hash};
use super::tables::{self, Column, Table};
use crate::arena::diagnostics::Rate;
use crate::arena::probes::Probe as Degradation;
use crate::caveat::Subject;
use crate::error::listed;
use crate::grade::folder::GradeManifest;
use crate::grade::probes::Probe;
use crate::grade::results::{JudgeRecord, Means, Results, Slice};
use crate::stats::bounded::Mean;

pub(super) fn span(mean: &Mean) -> String {
    format!("{:.2} to {:.2}", mean.low, mean.high)
}

/// A criterion, a system, and its mean.
pub(super) type Line<'a> = (&'a str, &'a str, &'a Mean);

/// Criterion by criterion, the best system first.
pub(super) fn lines(means: &Means) -> Vec<Line<'_>> {
    let lines = means
        .iter()
        .flat_map(|(system, all)| all.iter().map(move |(name, mean)| (&**name, &**system, mean)));
    let mut lines = Vec::from_iter(lines);
    lines.sort_by(|a, b| a.0.cmp(b.0).then(b.2.mean.total_cmp(&a.2.mean)));
    lines
}

pub(super) fn means(results: &Results) -> Table {
    let columns: &[Column<Line>] = &[
        ("Criterion", &|line| line.0.into()),
        ("System", &|line| line.1.into()),
        ("Mean", &|line| decimal(Some(line.2.mean))),
        ("95% interval", &|line| span(line.2)),
        ("Answers", &|line| line.2.count.to_string()),
        ("Notes", &|line| results.notes_on(line.0, Some(line.1))),
    ];
    Table::of(lines(&results.systems), columns)
}

/// For each criterion, which system does best; or, of one system, its weakest criterion.
pub(super) fn gist(results: &Results) -> Vec<String> {
    let lines = lines(&results.systems);
    let figure = |mean: &Mean| format!("{:.2} ({})", mean.mean, span(mean));
    let objection = |criterion: &str, system: &str| {
        let subject = Subject { systems: &[system], language: None, criterion: Some(criterion) };
        results
            .caveats
            .reasons(subject)
            .map(|why| format!("On {criterion}, nothing can be concluded, because {why}."))
    };
    if results.systems.len() == 1 {
        let sound = lines.iter().filter(|line| objection(line.0, line.1).is_none());
        let weakest = sound.min_by(|a, b| a.2.mean.total_cmp(&b.2.mean));
        return Vec::from_iter(weakest.map(|(name, _, mean)| {
            format!("Of the grades that can be trusted, the lowest is {name}: {}.", figure(mean))
        }));
    }
    let of_criterion = |lines: &[Line]| {
        let ((criterion, best, mean), rest) = (lines[0], &lines[1..]);
        let lead = match listed(rest.iter().filter(|it| it.2.high >= mean.low).map(|it| it.1)) {
            close if close.is_empty() => String::new(),
            close => format!(", but its interval overlaps with {close}"),
        };
        objection(criterion, best).unwrap_or(format!(
            "On {criterion}, {best} has the highest mean, {}{lead}.",
            figure(mean)
        ))
    };
    lines.chunk_by(|a, b| a.0 == b.0).map(of_criterion).collect()
}

pub(super) fn corrected(results: &Results) -> Table {
    let columns: &[Column<Line>] = &[
        ("Criterion", &|line| line.0.into()),
        ("System", &|line| line.1.into()),
        ("Corrected by labels", &|line| decimal(Some(line.2.mean))),
        ("95% interval", &|line| span(line.2)),
        ("Labels", &|line| line.2.count.to_string()),
        ("By the judge alone", &|line| decimal(Some(results.systems[line.1][line.0].mean))),
    ];
    Table::of(results.corrected.iter().flat_map(|corrected| lines(&corrected.systems)), columns)
}

/// Each column of `--by` with its slices, after the languages.
pub(super) fn slicings(
    results: &Results,
) -> impl Iterator<Item = (&str, &BTreeMap<String, Slice>)> {
    let languages = (!results.slices.contains_key("language") && results.languages.len() > 1)
        .then_some(("language", &results.languages));
    languages
        .into_iter()
        .chain(results.slices.iter().map(|(field, slices)| (field.as_str(), slices)))
}

pub(super) fn slices(field: &str, slices: &BTreeMap<String, Slice>) -> Table {
    let rows = slices.iter().flat_map(|(value, slice)| {
        lines(&slice.systems).into_iter().map(move |line| (value, line))
    });
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|&(_, (criterion, system, _))| (criterion, system));
    let row = |(value, (criterion, system, mean)): (&String, Line)| {
        [
            criterion.into(),
            system.into(),
            value.clone(),
            decimal(Some(mean.mean)),
            span(mean),
            mean.count.to_string(),
        ]
    };
    Table::new(
        ["Criterion", "System", field, "Mean", "95% interval", "Answers"],
        rows.into_iter().map(row),
    )
}

/// Without the columns that no criterion has.
pub(super) fn judges(results: &Results) -> Table {
    type Judged<'a> = (&'a String, &'a JudgeRecord);
    let probe = |probe| {
        move |(_, record): Judged| {
            record.overall.probes.get(&probe).map(Rate::to_string).unwrap_or_default()
        }
    };
    let columns: &[Column<Judged>] = &[
        ("The judge of", &|(name, _)| name.clone()),
        ("Near chance", &|(_, record)| match (
            record.overall.near_chance,
            record.overall.are_enough(),
        ) {
            (true, _) => "YES".into(),
            (_, true) => "no".into(),
            _ => NONE.into(),
        }),
        ("Off topic", &probe(Probe::Degraded(Degradation::OffTopic))),
        ("Changed facts", &probe(Probe::Degraded(Degradation::ChangedFacts))),
        ("Cut short", &probe(Probe::Degraded(Degradation::CutShort))),
        ("Refusal", &probe(Probe::Refusal)),
        ("Options reversed", &probe(Probe::Reversed)),
        ("Agrees with labels", &|(_, record)| {
            record.overall.agreement.as_ref().map(Rate::to_string).unwrap_or_default()
        }),
        ("AUC", &|(_, record)| {
            record.overall.auc.map(|auc| decimal(Some(auc))).unwrap_or_default()
        }),
    ];
    Table::of(&results.criteria, columns).without_empty_columns()
}

pub(super) fn failures(results: &Results) -> Table {
    tables::failures("Criterion", &results.failures, &results.cuts)
}

pub(super) fn provenance(results: &Results, manifest: &GradeManifest) -> Table {
    let prompts = manifest
        .job
        .templates
        .iter()
        .map(|(name, hash)| ("Prompt", format!("{name} {}", short_hash(hash))));
    let method = [("Preset", results.preset.clone())].into_iter().chain(prompts).collect();
    tables::provenance(&manifest.provenance(results.work, results.label_shares.clone()), method)
}
