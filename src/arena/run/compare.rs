//! Two systems of a run, head to head.

use serde::Serialize;

use super::{Run, verdict_set, verdicts};
use crate::arena::leaderboard::Leaderboard;
use crate::arena::style::Style;
use crate::error::{Error, Result, listed};
use crate::ranking::board::{Standing, in_language};
use crate::ranking::ratings::{Ratings, Source};
use crate::record::{AnswerSet, Index, Verdict};
use crate::stats::gate::{Finding, Gate, Requirement};
use crate::stats::summary::{Interval, mean};

pub(crate) struct Question<'a> {
    pub systems: [&'a str; 2],
    pub language: Option<&'a str>,
    /// Its board takes the place of the main one.
    pub criterion: Option<&'a str>,
    pub style_control: bool,
    /// How many examples to give for each side.
    pub examples: usize,
    /// The requirement and its margin.
    pub gate: Option<(Requirement, f64)>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Comparison {
    pub model_a: String,
    pub model_b: String,
    pub language: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub criterion: Option<String>,
    /// A's strength less B's.
    pub difference: f64,
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// What A is, against B.
    pub finding: Finding,
    /// Verdicts between these two alone, and A's mean share of them.
    pub verdicts: usize,
    pub win_rate: Option<f64>,
    pub judge_near_chance: bool,
    /// The judge is not near chance, the run did not fail, and no corrected board puts B ahead.
    pub trusted: bool,
    pub gate: Option<Gate>,
    /// A's clearest wins, and then B's.
    pub examples: Vec<DirectVerdict>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct DirectVerdict {
    pub query_id: String,
    pub language: String,
    pub p_a: f64,
    /// Absent where the run kept no text.
    pub query: Option<String>,
    pub answer_a: Option<String>,
    pub answer_b: Option<String>,
}

impl Run {
    pub fn compare(&self, question: &Question) -> Result<Comparison> {
        let standings = self.standings(question)?;
        let answers = self.answers()?;
        let index = match &answers {
            Some(set) => set.index.clone(),
            None => Index {
                systems: self.manifest.job.systems.keys().cloned().collect(),
                ..verdict_set(&self.folder, None)?.index
            },
        };
        let mut verdicts = verdicts(&self.folder, question.criterion, &index)?;
        if let Some(code) = question.language {
            verdicts = in_language(&index, &verdicts, code);
        }
        let [a, b] = question.systems.map(|name| index.named_system("compare", name));
        let (a, b) = (a?, b?);
        let stats = question.language.and_then(|code| self.leaderboard.judge.languages.get(code));
        let judge_near_chance = self.leaderboard.judge.overall.near_chance
            || stats.is_some_and(|stats| stats.near_chance);
        let Leaderboard { boards, judge, too_many_unscored, .. } = &self.leaderboard;
        let [name_a, name_b] = standings.map(|standing| standing.system.as_str());
        // Labels are not about any one criterion.
        let mut corrections =
            self.leaderboard.corrections().filter(|_| question.criterion.is_none());
        let overruled = corrections.find(|by| by.clearly_ahead_of(name_a).any(|it| it == name_b));
        let objections = [
            too_many_unscored.as_ref().map(|excess| format!("The run failed: {excess}.")),
            overruled
                .map(|by| format!("The {} put {name_b} clearly ahead of {name_a}.", by.basis())),
        ];
        let trusted = !judge_near_chance && objections.iter().all(Option::is_none);
        let unscored = boards.unscored;
        let remarks = [
            judge.alarm(),
            judge.untested(),
            (unscored > 0).then(|| format!("Unscored items are left out; the run has {unscored}.")),
        ];
        let mut warnings: Vec<_> = objections.into_iter().chain(remarks).flatten().collect();

        let method = &self.manifest.job.method;
        let ratings = match (&answers, question.style_control) {
            (_, false) => Ratings::fit(&index, &verdicts, &[], method)?,
            (Some(set), true) => Style::new(set).ratings(&verdicts, method)?,
            (None, true) => {
                return Err(Error::Usage(
                    "--style-control needs the answers, and this run kept no text".into(),
                ));
            }
        };
        warnings.extend_from_slice(&ratings.warnings);
        let difference = match ratings.of(a).zip(ratings.of(b)) {
            Some((a, b)) => a.minus(b),
            None if question.style_control => {
                return Err(Error::Usage("--style-control needs verdicts on both systems".into()));
            }
            None if question.criterion.is_some() => {
                return Err(Error::Usage("--criterion needs verdicts on both systems".into()));
            }
            None => unpaired_difference(standings),
        };
        for standing in standings.iter().filter(|standing| standing.source == Source::Predicted) {
            warnings.push(format!(
                "{} was not judged; its strength is the forest's prediction.",
                standing.system
            ));
        }
        let (direct, interval) = (direct(&verdicts, [a, b]), difference.low.zip(difference.high));
        Ok(Comparison {
            model_a: standings[0].system.clone(),
            model_b: standings[1].system.clone(),
            language: question.language.map(str::to_owned),
            criterion: question.criterion.map(str::to_owned),
            difference: difference.value,
            low: difference.low,
            high: difference.high,
            finding: Finding::of(interval),
            verdicts: direct.len(),
            win_rate: mean(direct.iter().map(|&(_, score)| score)),
            judge_near_chance,
            trusted,
            gate: question.gate.map(|gate| Gate::new(gate, interval, trusted)),
            examples: examples(&direct, question.examples, [a, b], &index, answers.as_ref()),
            warnings,
        })
    }

    fn standings(&self, question: &Question) -> Result<[&Standing; 2]> {
        let boards = &self.leaderboard.boards;
        let mut board = match question.language {
            None => &boards.overall,
            Some(code) => boards.languages.get(code).ok_or_else(|| {
                Error::Usage(format!(
                    "the run has no board for `{code}`; it has: {}",
                    listed(boards.languages.keys())
                ))
            })?,
        };
        if let Some(name) = question.criterion {
            let criteria = &self.leaderboard.criteria;
            let unknown = || match listed(criteria.keys()) {
                names if names.is_empty() => {
                    "--criterion: the run was made without --criteria".into()
                }
                names => format!("the run has no board for `{name}`; it has: {names}"),
            };
            board = &criteria.get(name).ok_or_else(|| Error::Usage(unknown()))?.board;
        }
        let find = |name: &str| {
            let known = || listed(board.systems.iter().map(|standing| standing.system.as_str()));
            board.standing(name).ok_or_else(|| {
                Error::Usage(format!("`{name}` is not on the board; the systems are {}", known()))
            })
        };
        match [find(question.systems[0])?, find(question.systems[1])?] {
            [a, b] if a.system == b.system => {
                Err(Error::Usage("name two different systems".into()))
            }
            [a, b] if a.group != b.group => Err(Error::Usage(format!(
                "no chain of verdicts links {} and {}, so they cannot be compared",
                a.system, b.system
            ))),
            both => Ok(both),
        }
    }
}

/// A prediction's error is independent of the resampling, so the two margins add in squares.
fn unpaired_difference([a, b]: [&Standing; 2]) -> Interval {
    let value = a.strength - b.strength;
    let margin = |ours: Option<f64>, theirs: Option<f64>| {
        Some((ours? - a.strength).hypot(theirs? - b.strength))
    };
    Interval {
        value,
        low: margin(a.low, b.high).map(|m| value - m),
        high: margin(a.high, b.low).map(|m| value + m),
    }
}

/// The query and A's score of each verdict between the two, A's best first.
fn direct(verdicts: &[Verdict], [a, b]: [usize; 2]) -> Vec<(usize, f64)> {
    let verdict = |v: &Verdict| match (v.a, v.b) {
        sides if sides == (a, b) => Some((v.query, v.score())),
        sides if sides == (b, a) => Some((v.query, 1.0 - v.score())),
        _ => None,
    };
    let mut direct: Vec<_> = verdicts.iter().filter_map(verdict).collect();
    direct.sort_by(|x, y| y.1.total_cmp(&x.1));
    direct
}

fn examples(
    direct: &[(usize, f64)],
    count: usize,
    systems: [usize; 2],
    index: &Index,
    answers: Option<&AnswerSet>,
) -> Vec<DirectVerdict> {
    let mut distinct = direct.to_vec();
    distinct.dedup();
    let wins = distinct.iter().filter(|(_, score)| *score > 0.5).take(count);
    let losses = distinct.iter().rev().filter(|(_, score)| *score < 0.5).take(count);
    let example = |&(query, p_a): &(usize, f64)| {
        let [a, b] = systems
            .map(|system| answers.and_then(|set| Some(&set.answers[set.find(query, system)?])));
        DirectVerdict {
            query_id: index.queries[query].id.clone(),
            language: index.queries[query].language.clone(),
            p_a,
            query: a.map(|answer| answer.question.to_string()),
            answer_a: a.map(|answer| answer.text.clone()),
            answer_b: b.map(|answer| answer.text.clone()),
        }
    };
    wins.chain(losses).map(example).collect()
}
