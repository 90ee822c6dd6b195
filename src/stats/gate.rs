//! What an interval on a difference shows, and whether that lets a release pass.

use serde::Serialize;

use crate::caveat::Caveats;

/// What a system must be, against another, for a release gate to pass.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Requirement {
    /// Shown to be ahead by more than the margin
    Better,
    /// Shown to be behind by less than the margin, if at all
    NonInferior,
    /// Not shown to be behind by more than the margin; a wide interval passes
    NoRegression,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Finding {
    Better,
    Worse,
    CannotBeSeparated,
}

impl Finding {
    pub fn of(interval: Option<(f64, f64)>) -> Self {
        match interval {
            Some((low, _)) if low > 0.0 => Self::Better,
            Some((_, high)) if high < 0.0 => Self::Worse,
            _ => Self::CannotBeSeparated,
        }
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct Gate {
    pub require: Requirement,
    pub margin: f64,
    pub passed: bool,
    /// Each blocking caveat, with what would let the gate decide.
    pub needs: Vec<String>,
}

impl Gate {
    /// `caveats` are those that concern the comparison. No gate passes while one of them blocks, or
    /// without an interval.
    pub fn new(
        (require, margin): (Requirement, f64),
        interval: Option<(f64, f64)>,
        caveats: &Caveats,
    ) -> Self {
        let threshold = Self::threshold(Some((require, margin)));
        let met = interval.is_some_and(|(low, high)| match require {
            Requirement::Better | Requirement::NonInferior => low > threshold,
            Requirement::NoRegression => high >= threshold,
        });
        let needs = Vec::from_iter(caveats.blocking().map(|caveat| caveat.in_full()));
        Self { require, margin, passed: met && needs.is_empty(), needs }
    }

    /// The difference that a gate turns on; 0 without a gate.
    pub fn threshold(gate: Option<(Requirement, f64)>) -> f64 {
        gate.map_or(0.0, |(require, margin)| match require {
            Requirement::Better => margin,
            Requirement::NonInferior | Requirement::NoRegression => -margin,
        })
    }
}
