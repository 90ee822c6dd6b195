//! What an interval on a difference shows, and whether that lets a release pass.

use serde::Serialize;

/// What a system must be, against another, for a release gate to pass.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Requirement {
    /// Shown to be ahead by more than the margin
    Better,
    /// Shown to be behind by less than the margin, if at all
    NonInferior,
    /// Not shown to be behind by more than the margin; weak data pass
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
}

impl Gate {
    /// No gate passes without an interval, or on a comparison that cannot be trusted.
    pub fn new(
        (require, margin): (Requirement, f64),
        interval: Option<(f64, f64)>,
        trusted: bool,
    ) -> Self {
        let met = interval.is_some_and(|(low, high)| match require {
            Requirement::Better => low > margin,
            Requirement::NonInferior => low > -margin,
            Requirement::NoRegression => high >= -margin,
        });
        Self { require, margin, passed: met && trusted }
    }
}
