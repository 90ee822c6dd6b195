//! An audit's caveats, and the headline that they allow.

use std::collections::BTreeSet;

use super::benchmark::{self, Benchmark};
use super::figures::Figures;
use super::languages::{Profile, is_foreign};
use super::preferences::PreferenceSet;
use super::{Audit, ModelAudit};
use crate::caveat::{Caveat, Kind, Subject};
use crate::error::listed;

/// A lead of more than this over a baseline may be real, even where the rows do not show it.
const SLIGHT_LEAD: f64 = 0.05;

/// What a model of any use must beat.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Baseline {
    Guessing,
    Longest,
}

impl Baseline {
    pub const ALL: [Self; 2] = [Self::Guessing, Self::Longest];

    fn name(self) -> &'static str {
        if self == Self::Guessing { "guessing" } else { "picking the longest response" }
    }

    /// How a model stands to it, unless it is shown to be better or there is no interval.
    pub fn shortfall(self, figures: &Figures) -> Option<String> {
        let (accuracy, _, longest) = figures.as_used();
        let accuracy = accuracy.filter(|accuracy| accuracy.low.is_some())?.value;
        let lead = match self {
            Self::Guessing => accuracy - figures.chance.filter(|_| !figures.better_than_chance)?,
            Self::Longest => longest.filter(|longest| !longest.better)?.lead.value,
        };
        let relation = if lead > SLIGHT_LEAD { "not shown to be better" } else { "no better" };
        Some(format!("{relation} than {}", self.name()))
    }

    /// A finding in single languages is never worded as one on all the rows.
    fn caveats(self, audited: &ModelAudit) -> Vec<Caveat> {
        let kind = if self == Self::Guessing { Kind::JudgeNearChance } else { Kind::WeakJudge };
        let model = &audited.model;
        let caveat = |text: String| Caveat::new(kind, format!("{model} is {text}.")).about([model]);
        if let Some(shortfall) = self.shortfall(&audited.figures) {
            return vec![caveat(shortfall)];
        }
        let weak = audited.languages.iter();
        let mut weak =
            Vec::from_iter(weak.filter_map(|it| Some((self.shortfall(&it.1.figures)?, it.0))));
        if !weak.is_empty() && weak.len() == audited.languages.len() {
            let name = self.name();
            let text =
                format!("better than {name} overall, but no language has rows enough to show it");
            return vec![caveat(text).within(weak.iter().map(|it| it.1))];
        }
        weak.sort();
        let alike = weak.chunk_by(|a, b| a.0 == b.0).map(|alike| {
            let names = || alike.iter().map(|it| it.1);
            caveat(format!("{} in {}", alike[0].0, listed(names()))).within(names())
        });
        alike.collect()
    }
}

impl Audit {
    /// `of_job` are the caveats that the rows do not show. A model may lack the share `allowed` of
    /// the rows.
    pub(super) fn conclude(
        &mut self,
        set: &PreferenceSet,
        two_translations: bool,
        of_job: impl IntoIterator<Item = Caveat>,
        allowed: f64,
    ) {
        self.caveats.add(of_job);
        let remarks = self.remarks(set, two_translations);
        for audited in &self.models {
            self.caveats.add(of_rows(audited, set.rows(), allowed));
            // The headline and the tables state these.
            self.caveats.add_silently(Baseline::ALL.iter().flat_map(|it| it.caveats(audited)));
        }
        self.caveats.remark(remarks);
        self.slice_differences.retain(|it| it.stands(&self.caveats));
        self.conclusion = self.caveats.headline(self.finding());
    }

    fn finding(&self) -> String {
        let best = &self.models[0];
        let Some(overall) = best.figures.intervals.overall else {
            return format!("{} has no overall score.", best.model);
        };
        let mut text = format!("{} scores {}", best.model, overall.in_percent());
        let next = self.comparisons.first().filter(|next| next.model_a == best.model);
        if let Some(next) = next.filter(|_| overall.ends().is_some()) {
            let subject = Subject { systems: &[&best.model], ..Subject::default() };
            text += &match (self.caveats.reasons(subject), next.contrast.better, &next.model_b) {
                (Some(reasons), ..) => format!(", but no winner can be named, because {reasons}"),
                (_, true, next) => format!(", ahead of {next}"),
                (_, false, next) => format!(", which cannot be separated from {next}"),
            };
        }
        text.push('.');
        let as_used = |audited: &ModelAudit| audited.figures.as_used().1;
        if let Some(averaged) = as_used(best).filter(|it| it.value != overall.value) {
            text += &format!(
                " With both orders averaged, as the arena uses it, it scores {}.",
                averaged.in_percent()
            );
        }
        let of_baselines = self.caveats.list.iter().filter(|caveat| {
            matches!(caveat.kind, Kind::JudgeNearChance | Kind::WeakJudge)
                && caveat.systems.contains(&best.model)
        });
        text.extend(of_baselines.map(|caveat| caveat.message.replacen(&best.model, " It", 1)));
        let others = self.models[1..].iter().filter_map(|it| Some((&it.model, as_used(it)?)));
        let higher =
            others.filter(|(_, other)| as_used(best).is_some_and(|it| other.value > it.value));
        if let Some((name, score)) = higher.max_by(|a, b| a.1.value.total_cmp(&b.1.value)) {
            text += &format!(" As the arena uses it, {name} scores more: {}.", score.in_percent());
        }
        text
    }

    fn remarks(&self, set: &PreferenceSet, two_translations: bool) -> Vec<String> {
        let has_ties = self.benchmark == Benchmark::Second
            && set.cases.list.iter().any(|case| case.ties_part().is_some());
        let expected = match self.benchmark {
            Benchmark::Plain => 0,
            Benchmark::Second => benchmark::SECOND_SUBSETS.len(),
            _ => benchmark::CATEGORIES.len(),
        };
        let mut remarks = Vec::new();
        for ModelAudit { model, figures, other_translation, .. } in &self.models {
            let categories = figures.scores.categories.len();
            let notes = [
                (
                    (1..expected).contains(&categories),
                    format!(
                        "has {categories} of {}'s {expected} categories, so its overall score is not comparable with published ones",
                        self.benchmark.title()
                    ),
                ),
                (has_ties && !figures.scores.subsets.contains_key(benchmark::TIES), "has no score for Ties, which needs the scores of both ref:N and tied:N for a question".into()),
                (
                    two_translations && other_translation.is_none(),
                    "shares no id, subset and language with the other translation".into(),
                ),
            ];
            let holding = notes.into_iter().filter(|(holds, _)| *holds);
            remarks.extend(holding.map(|(_, note)| format!("{model} {note}")));
        }
        let languages = self.models.iter().flat_map(|model| &model.languages);
        let is_unplaced = |code: &str| is_foreign(code) && Profile::of(code).is_none();
        let unplaced = languages.filter(|(_, language)| is_unplaced(&language.code));
        let unplaced = BTreeSet::from_iter(unplaced.map(|(name, _)| name));
        if !unplaced.is_empty() && !self.groups.family.is_empty() {
            remarks.push(format!(
                "M-RewardBench does not place {}; kept, but left out of the groups",
                listed(unplaced)
            ));
        }
        remarks
    }
}

/// For the rows, of so many, that a model lacks, lost or read in part.
fn of_rows(audited: &ModelAudit, rows: usize, allowed: f64) -> impl Iterator<Item = Caveat> {
    let ModelAudit { model, figures: Figures { rows: graded, cut, unparsed, .. }, reasons, .. } =
        audited;
    let caveat = |kind, text: String| Caveat::new(kind, format!("{model}{text}.")).about([model]);
    let lacking = (*graded < rows).then(|| {
        caveat(
            Kind::MissingAnswers,
            format!(" has predictions for only {graded} of the {rows} rows"),
        )
        .blocking_if(
            (rows - graded) as f64 > allowed * rows as f64,
            "Score the rest, or allow more with --max-unscored.",
        )
    });
    let others = [
        (*cut > 0)
            .then(|| caveat(Kind::Cuts, format!(" read {cut} of {graded} rows only in part"))),
        (*unparsed > 0)
            .then(|| caveat(Kind::Unscored, format!(" gave no verdict in {unparsed} orders"))),
    ];
    let unscored = Vec::from_iter(reasons.iter().map(|(reason, count)| {
        caveat(Kind::Unscored, format!(": {count} of {graded} rows went unscored: {reason}"))
    }));
    lacking.into_iter().chain(others.into_iter().flatten()).chain(unscored)
}
