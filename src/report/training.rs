//! What training and generating print in a terminal.

use super::format::decimal;
use crate::generate::Counts;

use crate::tune::{head, lora};

pub(crate) fn head(report: &head::Report) -> String {
    let head::Report { pairs, prompts, ties, folds, penalty, .. } = report;
    let mut lines = vec![
        format!(
            "Fitted on {pairs} pairs of {prompts} prompts, with a penalty of {penalty}. Ties left out: {ties}."
        ),
        format!("Accuracy on unseen prompts, in {folds} folds: {}", report.accuracy.in_percent()),
        format!("Taking the longer response: {}", report.longest.in_percent()),
    ];
    lines.extend(report.tau.map(|tau| {
        format!(
            "Kendall's tau against the verdicts' own board: {tau:.2}; by length, {}",
            decimal(report.tau_longest)
        )
    }));
    lines.join("\n")
}

pub(crate) fn lora(report: &lora::Report) -> String {
    let lora::Report {
        rows,
        validation_rows,
        validation_groups,
        parameters,
        steps,
        planned_steps,
        ..
    } = report;
    let mut lines = vec![format!(
        "Trained {parameters} weights on {rows} rows, for {steps} of {planned_steps} steps. Held out: {validation_rows} rows of {validation_groups} prompts or topics."
    )];
    lines.extend(report.history.validation.iter().map(ToString::to_string));
    lines.extend((!report.finished).then(|| "Run the same command again to go on.".into()));
    lines.join("\n")
}

pub(crate) fn generated(counts: &Counts) -> String {
    let dropped = counts
        .dropped
        .iter()
        .map(|(flaw, count)| format!("\nDropped {count}, because {}.", flaw.words()));
    format!(
        "Wrote {} answers for {} queries.{}",
        counts.written,
        counts.queries,
        String::from_iter(dropped)
    )
}
