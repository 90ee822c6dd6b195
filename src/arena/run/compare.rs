//! Two systems of a run, head to head.

use std::collections::BTreeMap;

use serde::Serialize;

use super::records::Records;
use super::{LABEL_VERDICTS, Run};
use crate::arena::judging::plain;
use crate::arena::leaderboard::Corrected;
use crate::arena::style::Style;
use crate::arena::why::{Difference, Explainer, Loss, sides};
use crate::caveat::{Caveat, Caveats, Kind, Subject};
use crate::error::{Error, Result, listed};
use crate::ranking::board::{Board, Standing};
use crate::ranking::boards::in_language;
use crate::ranking::caveats::Coverage;
use crate::ranking::ratings::Ratings;
use crate::ranking::separation::{Joint, LEAST_DIFFERENCE};
use crate::record::{AnswerSet, Index, Verdict};
use crate::stats::gate::{Finding, Gate, Requirement};
use crate::stats::power::MoreQueries;
use crate::stats::summary::{Interval, mean};
use crate::store::locate;

pub(crate) struct Question<'a> {
    pub systems: [&'a str; 2],
    pub language: Option<&'a str>,
    /// Its board takes the place of the main one.
    pub criterion: Option<&'a str>,
    pub style_control: bool,
    /// Go by the board that human labels or a second judge correct.
    pub corrected: bool,
    /// The true difference for which to count the queries needed.
    pub difference: Option<f64>,
    /// How many examples to give for each side.
    pub examples: usize,
    /// The requirement and its margin.
    pub gate: Option<(Requirement, f64)>,
}

impl Question<'_> {
    fn covers(&self, index: &Index, query: usize) -> bool {
        self.language.is_none_or(|code| index.queries[query].language == code)
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct Comparison {
    pub model_a: String,
    pub model_b: String,
    pub language: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub criterion: Option<String>,
    /// What corrects the judge's verdicts here, if anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corrected_by: Option<&'static str>,
    /// A's strength less B's.
    pub difference: f64,
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// What A is, against B.
    pub finding: Finding,
    /// Verdicts between these two alone, and A's mean share of them.
    pub verdicts: usize,
    pub win_rate: Option<f64>,
    /// Those of them that A won, and those that B won.
    pub wins: [usize; 2],
    /// How each lost to the other, on the main board.
    pub losses: BTreeMap<String, BTreeMap<Loss, usize>>,
    /// The measures in which their answers clearly differ.
    pub differences: Vec<Difference>,
    pub judge_near_chance: bool,
    /// No caveat blocks a conclusion.
    pub trusted: bool,
    pub gate: Option<Gate>,
    /// To settle the gate or else the finding, where that is open.
    pub more_queries: Option<MoreQueries>,
    /// A's clearest wins, and then B's.
    pub examples: Vec<DirectVerdict>,
    #[serde(flatten)]
    pub caveats: Caveats,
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
        let correction = question.corrected.then(|| self.correction()).transpose()?;
        let board = self.board(question)?;
        let board = correction.map_or(board, |corrected| &corrected.board);
        let standings = standings(board, question)?;
        let records @ Records { details, judged, labels, .. } = &self.records(true)?;
        let (set, index) = (&details.set, &details.set.index);
        let answers = details.has_text.then_some(set);
        let read = |detailed: &[_]| match question.language {
            Some(code) => in_language(index, &plain(detailed), code),
            None => plain(detailed),
        };
        let verdicts = match question.criterion {
            Some(name) => read(judged.by_criterion.get(name).map_or(&[], Vec::as_slice)),
            None => read(&judged.detailed),
        };
        let method = &self.manifest.job.method;
        let ratings = match (correction, answers) {
            (Some(Corrected { by, .. }), _) => {
                let labels = read(if by.is_some() { &judged.second } else { labels });
                Ratings::corrected(index, &labels, &verdicts, method)?.0
            }
            _ if !question.style_control => Ratings::fit(index, &verdicts, &[], method)?,
            (_, Some(set)) => Style::new(set).ratings(&verdicts, method)?,
            (_, None) => {
                return Err(Error::Usage(
                    "--style-control needs the answers, and this run kept no text".into(),
                ));
            }
        };
        let [a, b] = question.systems.map(|name| index.named_system("compare", name));
        let (a, b) = (a?, b?);
        let (difference, undecided) = match ratings.of(a).zip(ratings.of(b)) {
            Some((a, b)) if a.group == b.group => {
                let joint = Joint::new(vec![a, b], ratings.queries);
                (joint.difference(0, 1), joint.undecided(0, 1, Gate::threshold(question.gate)))
            }
            _ if question.style_control || question.corrected || question.criterion.is_some() => {
                let flags = "--style-control, --corrected or --criterion";
                return Err(Error::Usage(format!("{flags} needs verdicts on both systems")));
            }
            _ => (unpaired_difference(standings), None),
        };
        let is_thin = |system| ratings.of(system).is_some_and(|it| it.too_little_data);
        let finding = Finding::of(difference.ends().filter(|_| !is_thin(a) && !is_thin(b)));
        let caveats = self.caveats(question, board, &ratings, set, finding);
        let direct = direct(&verdicts, [a, b]);
        let won = |pair| verdicts.iter().filter(|verdict| sides(verdict) == Some(pair)).count();
        let in_scope = |query| question.covers(index, query);
        let mut losses = BTreeMap::<_, BTreeMap<_, _>>::new();
        for ([winner, loser], loss) in records.losses(in_scope) {
            if question.criterion.is_none() && [[a, b], [b, a]].contains(&[winner, loser]) {
                *losses
                    .entry(index.systems[loser].clone())
                    .or_default()
                    .entry(loss)
                    .or_default() += 1;
            }
        }
        let judge = &self.leaderboard.judge;
        let in_language = question.language.and_then(|code| judge.languages.get(code));
        Ok(Comparison {
            model_a: standings[0].system.clone(),
            model_b: standings[1].system.clone(),
            language: question.language.map(str::to_owned),
            criterion: question.criterion.map(str::to_owned),
            corrected_by: correction.map(Corrected::basis),
            difference: difference.value,
            low: difference.low,
            high: difference.high,
            finding,
            verdicts: direct.len(),
            win_rate: mean(direct.iter().map(|&(_, score)| score)),
            wins: [[a, b], [b, a]].map(won),
            losses,
            differences: Explainer::new(records, in_scope).differences([a, b]),
            judge_near_chance: in_language
                .into_iter()
                .chain([&judge.overall])
                .any(|it| it.near_chance),
            trusted: !caveats.any_blocks(),
            gate: question.gate.map(|gate| Gate::new(gate, difference.ends(), &caveats)),
            more_queries: undecided
                .filter(|_| !caveats.any_blocks())
                .and_then(|it| it.more_queries(question.difference, LEAST_DIFFERENCE)),
            examples: examples(&direct, question.examples, [a, b], index, answers),
            caveats,
        })
    }

    /// All of the board's that concern the two systems. Those that depend on who is compared are
    /// worked out again for these two.
    fn caveats(
        &self,
        question: &Question,
        board: &Board,
        ratings: &Ratings,
        set: &AnswerSet,
        finding: Finding,
    ) -> Caveats {
        let [a, b] = question.systems;
        let subject = Subject { systems: &[a, b], language: question.language, criterion: None };
        let is_restated = |caveat: &&Caveat| {
            matches!(caveat.kind, Kind::TooLittleData | Kind::MissingAnswers | Kind::LabelsDisagree)
        };
        // The caveat on style is about a lead over all the others; --style-control is for these two.
        let stored = board.caveats.concerning(subject);
        let stored = stored.filter(|it| !is_restated(it) && it.kind != Kind::Style);
        let all = stored.chain(ratings.caveats.concerning(subject));
        // These two are linked, or they would have been refused.
        let mut caveats = Caveats::from_iter(all.filter(|it| it.kind != Kind::Unlinked).cloned());

        let own = set.answers.iter().filter(|it| question.covers(&set.index, it.query));
        let own = own.map(|answer| (answer.query, set.index.systems[answer.system].as_str()));
        let coverage = Coverage::of(own.filter(|(_, system)| [a, b].contains(system)));
        // What a system left out can only have helped that system.
        let may_gain: &[&str] = if finding == Finding::Worse { &[a, b] } else { &[a] };
        caveats.add(coverage.caveats(self.manifest.max_unscored()).map(|caveat| {
            let helps = caveat.concerns(Subject { systems: may_gain, ..subject });
            if helps { caveat } else { caveat.advisory() }
        }));
        // Labels are not about any one criterion.
        let is_overruled = question.criterion.is_none() && !question.corrected;
        for by in self.leaderboard.corrections().filter(|_| is_overruled) {
            let matters = finding != Finding::Worse || question.gate.is_some();
            caveats.add(by.puts_ahead([b, a]).filter(|_| matters));
            let advised = |it: Caveat| if finding == Finding::Worse { it } else { it.advisory() };
            caveats.add(by.puts_ahead([a, b]).filter(|_| finding != Finding::Better).map(advised));
        }
        caveats
    }

    fn correction(&self) -> Result<&Corrected> {
        let cause = match &self.leaderboard.corrected {
            Some(it) if it.by.is_some() || locate(&self.folder, LABEL_VERDICTS).is_some() => {
                return Ok(it);
            }
            Some(_) => "this folder is from a release that kept no labels; run its arena again",
            None => "the run has no corrected board; make it with --labels or --second-judge",
        };
        Err(Error::Usage(format!("--corrected: {cause}")))
    }

    fn board(&self, question: &Question) -> Result<&Board> {
        let boards = &self.leaderboard.boards;
        let board = match question.language {
            None => &boards.overall,
            Some(code) => boards.languages.get(code).ok_or_else(|| {
                Error::Usage(format!(
                    "the run has no board for `{code}`; it has: {}",
                    listed(boards.languages.keys())
                ))
            })?,
        };
        let Some(name) = question.criterion else { return Ok(board) };
        let criteria = &self.leaderboard.criteria;
        let unknown = || match listed(criteria.keys()) {
            names if names.is_empty() => "--criterion: the run was made without --criteria".into(),
            names => format!("the run has no board for `{name}`; it has: {names}"),
        };
        Ok(&criteria.get(name).ok_or_else(|| Error::Usage(unknown()))?.board)
    }
}

fn standings<'a>(board: &'a Board, question: &Question) -> Result<[&'a Standing; 2]> {
    let find = |name: &str| {
        let known = || listed(board.systems.iter().map(|standing| standing.system.as_str()));
        board.standing(name).ok_or_else(|| {
            Error::Usage(format!("`{name}` is not on the board; the systems are {}", known()))
        })
    };
    match [find(question.systems[0])?, find(question.systems[1])?] {
        [a, b] if a.system == b.system => Err(Error::Usage("name two different systems".into())),
        [a, b] if a.group != b.group => Err(Error::Usage(format!(
            "no chain of verdicts links {} and {}, so they cannot be compared",
            a.system, b.system
        ))),
        both => Ok(both),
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
