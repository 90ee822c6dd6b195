//! What training and generating print in a terminal.

use super::format::{decimal, duration};
use crate::generate::Tally;
use crate::stats::summary::Interval;
use crate::tune::{Validation, head, lora};

fn share(interval: Interval) -> String {
    let range = interval
        .low
        .zip(interval.high)
        .map(|(low, high)| format!(" ({:.1} to {:.1})", 100.0 * low, 100.0 * high));
    format!("{:.1}%{}", 100.0 * interval.value, range.unwrap_or_default())
}

pub(crate) fn head(report: &head::Report) -> String {
    let head::Report { pairs, prompts, ties, folds, penalty, .. } = report;
    let mut lines = vec![
        format!(
            "Fitted on {pairs} pairs of {prompts} prompts, with a penalty of {penalty}. Ties left out: {ties}."
        ),
        format!("Accuracy on unseen prompts, in {folds} folds: {}", share(report.accuracy)),
        format!("Taking the longer response: {}", share(report.longest)),
    ];
    lines.extend(report.tau.map(|tau| {
        format!(
            "Kendall's tau against the verdicts' own board: {tau:.2}; by length, {}",
            decimal(report.tau_longest)
        )
    }));
    lines.join("\n")
}

pub(crate) fn validation(validation: &Validation) -> String {
    let accuracy = validation.accuracy.map(|share| format!(", accuracy {:.1}%", 100.0 * share));
    let auc = validation.auc.map(|auc| format!(", AUC {auc:.3}"));
    let Validation { step, loss, .. } = validation;
    format!(
        "Held out, after {step} steps: loss {loss:.4}{}{}",
        accuracy.unwrap_or_default(),
        auc.unwrap_or_default()
    )
}

/// The latest step.
pub(crate) fn step(report: &lora::Report) -> String {
    let lora::Report { steps, planned_steps, step_seconds, history, .. } = report;
    let pace = step_seconds.iter().sum::<f64>() / step_seconds.len() as f64;
    let left = duration(pace * (planned_steps - steps) as f64);
    format!(
        "Step {steps} of {planned_steps}: loss {:.4}, {pace:.1} s a step, {left} left",
        history.losses[steps - 1]
    )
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
    lines.extend(report.history.validation.iter().map(validation));
    lines.extend((!report.finished).then(|| "Run the same command again to go on.".into()));
    lines.join("\n")
}

pub(crate) fn generated(tally: &Tally) -> String {
    let dropped = tally
        .dropped
        .iter()
        .map(|(flaw, count)| format!("\nDropped {count}, because {}.", flaw.words()));
    format!(
        "Wrote {} answers for {} queries.{}",
        tally.written,
        tally.queries,
        String::from_iter(dropped)
    )
}
