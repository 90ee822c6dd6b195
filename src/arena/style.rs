//! Separates what a judge thinks of a system from what it thinks of length and Markdown.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::ranking::board::{Board, Standing};
use crate::ranking::ratings::{FitOptions, Ratings};
use crate::record::{AnswerSet, Verdict};
use crate::stats::summary::Interval;
use crate::text::layout::Layout;
use crate::text::shape::markdown_marks;

/// The board as it would be if all answers had the same length and Markdown.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StyleControl {
    pub systems: Vec<Standing>,
    /// Log-odds for twice the characters. `None` where the answers never differ in this.
    pub length: Option<Interval>,
    /// Log-odds for twice the headings, list items and bold spans.
    pub markdown: Option<Interval>,
}

const LENGTH: usize = 0;
const MARKDOWN: usize = 1;

pub(crate) struct Style<'a> {
    set: &'a AnswerSet,
    /// For each answer, its length and Markdown in doublings.
    measures: Vec<[f64; 2]>,
}

impl<'a> Style<'a> {
    pub fn new(set: &'a AnswerSet) -> Self {
        let counts =
            set.answers.iter().map(|a| [a.length(), markdown_marks(&Layout::of(&a.text).body)]);
        let measures = counts.map(|counts| counts.map(|n| (n as f64 + 1.0).log2())).collect();
        Self { set, measures }
    }

    /// A's measure less B's; 0 where a recorded verdict's answer is not at hand.
    fn lead(&self, verdict: &Verdict, measure: usize) -> f64 {
        let of = |system| Some(self.measures[self.set.find(verdict.query, system)?][measure]);
        of(verdict.a).zip(of(verdict.b)).map_or(0.0, |(a, b)| a - b)
    }

    /// A's share of the win if the longer answer always won.
    pub fn longest(&self, verdict: &Verdict) -> f64 {
        crate::record::Winner::favoured_by(0.5 + self.lead(verdict, LENGTH)).score()
    }

    fn varies(&self, verdicts: &[Verdict], measure: usize) -> bool {
        verdicts.iter().any(|verdict| self.lead(verdict, measure) != 0.0)
    }

    /// The log-odds that twice the length earns, between answers of the same two systems.
    pub fn length_slope(&self, verdicts: &[Verdict], method: &FitOptions) -> Option<Interval> {
        let method = method.with_covariates(verdicts.len());
        let fit =
            || Ratings::fit(&self.set.index, verdicts, &[&|v| self.lead(v, LENGTH)], &method).ok();
        self.varies(verdicts, LENGTH).then(fit)??.coefficients.pop()
    }

    pub fn ratings(&self, verdicts: &[Verdict], method: &FitOptions) -> Result<Ratings> {
        let (length, markdown) =
            (|v: &Verdict| self.lead(v, LENGTH), |v: &Verdict| self.lead(v, MARKDOWN));
        let method = method.with_covariates(verdicts.len());
        Ratings::fit(&self.set.index, verdicts, &[&length, &markdown], &method)
    }

    pub fn control(&self, verdicts: &[Verdict], method: &FitOptions) -> Result<StyleControl> {
        let ratings = self.ratings(verdicts, method)?;
        let coefficient =
            |measure| self.varies(verdicts, measure).then(|| ratings.coefficients[measure]);
        let systems = Board::new(&ratings, &self.set.index).systems;
        Ok(StyleControl { systems, length: coefficient(LENGTH), markdown: coefficient(MARKDOWN) })
    }
}
