//! Everything that a run found. It holds no text of the user's but names and ids.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::criteria::CriterionBoard;
use super::diagnostics::JudgeDiagnostics;
use super::jury::{Agreement, Jury};
use super::schedule::{Pair, Pairing};
use super::second::SecondJudge;
use super::style::StyleControl;
use super::why::{Why, sides};
use crate::arena::run::changes::Changes;
use crate::caveat::{Caveat, Kind};
use crate::features::failures::FailureCount;
use crate::ranking::board::Board;
use crate::ranking::boards::Boards;
use crate::ranking::ratings::{FitOptions, Source};
use crate::record::{Index, Verdict};
use crate::score::{LabelShare, Work};
use crate::stats::bradley_terry::Count;
use crate::surrogate::Evaluation;
use crate::surrogate::paper::PaperTest;
use crate::text::citation::CitationCounts;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Leaderboard {
    /// The result in a sentence.
    pub conclusion: String,
    #[serde(flatten)]
    pub boards: Boards,
    pub preset: String,
    /// Limits of the judge and the models, whatever the data.
    pub notes: Vec<String>,
    pub judge: JudgeDiagnostics,
    /// The judges that recorded verdicts name, unless they are a crowd.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recorded_by: Vec<String>,
    /// Between each two files of labels that share pairs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub label_agreement: Vec<Agreement>,
    /// Earlier runs stored none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why: Option<Why>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jury: Option<Jury>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub second_judge: Option<SecondJudge>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub criteria: BTreeMap<String, CriterionBoard>,
    pub schedule: Schedule,
    pub surrogate: Option<Evaluation>,
    pub style_control: Option<StyleControl>,
    pub corrected: Option<Corrected>,
    /// MIRAGE-Bench's test of the forest, by language.
    pub paper: Option<BTreeMap<String, PaperTest>>,
    pub head_to_head: Vec<HeadToHead>,
    pub failures: Vec<FailureCount>,
    pub cuts: Vec<FailureCount>,
    /// By system, of those that have passages.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub citations: BTreeMap<String, CitationCounts>,
    pub work: Work,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub label_shares: Vec<LabelShare>,
    pub since: Option<Changes>,
    /// What lost too large a share of its items, if anything did. The run then counts as failed.
    pub too_many_unscored: Option<String>,
}

impl Leaderboard {
    /// Whether the forest placed any system, overall or in a language.
    pub fn predicts(&self) -> bool {
        let mut boards = self.boards.each_slice().map(|it| it.2).chain([&self.boards.overall]);
        boards.any(|board| board.systems.iter().any(|it| it.source == Source::Predicted))
    }

    /// Whose verdicts the board rests on.
    pub fn judge_name(&self) -> String {
        match &self.recorded_by[..] {
            [] => self.judge.name.clone(),
            names => format!("{} ({})", names.join(", "), self.judge.name),
        }
    }

    /// The board of human labels first.
    pub fn corrections(&self) -> impl Iterator<Item = &Corrected> {
        self.corrected.iter().chain(self.second_judge.iter().flat_map(|second| &second.corrected))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Schedule {
    pub pairs: Pairing,
    /// Pairs that an earlier run had judged.
    pub kept: usize,
    /// Pairs that the budget did not reach.
    pub skipped: usize,
}

/// The board that people or a second judge would give, from their verdicts on some queries and the
/// judge's on all.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Corrected {
    #[serde(flatten)]
    pub board: Board,
    /// The weight that the judge earned; at 0 this is the board of the labels alone.
    pub reliance: f64,
    /// The second judge, if it stands in the place of people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

impl Corrected {
    /// What corrects it, in the plural.
    pub fn basis(&self) -> &'static str {
        if self.by.is_some() { "second judge's verdicts" } else { "human labels" }
    }

    /// If this board separates the two, with the first ahead.
    pub fn puts_ahead(&self, names: [&str; 2]) -> Option<Caveat> {
        let [ahead, behind] = names.map(|name| self.board.standing(name));
        let (ahead, behind) = ahead.zip(behind)?;
        let is_clear = ahead.group == behind.group
            && ahead.strength > behind.strength
            && !behind.inseparable_from.contains(&ahead.system);
        let message =
            format!("The {} put {} clearly ahead of {}.", self.basis(), names[0], names[1]);
        let caveat = Caveat::new(Kind::LabelsDisagree, message).about([names[1]]);
        is_clear.then(|| caveat.blocking("Go by the corrected board, with compare --corrected."))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct HeadToHead {
    pub model_a: String,
    pub model_b: String,
    /// A's mean share of the win.
    pub win_rate: f64,
    pub verdicts: usize,
    /// The verdicts that A won, and those that B won. Earlier runs stored none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wins: Option<[usize; 2]>,
}

pub(super) fn head_to_head(
    index: &Index,
    verdicts: &[Verdict],
    method: &FitOptions,
) -> Vec<HeadToHead> {
    let mut counts: BTreeMap<[usize; 2], (Count, [usize; 2])> = BTreeMap::new();
    for verdict in verdicts {
        if let Some(score) = method.score(verdict) {
            let score = if verdict.a < verdict.b { score } else { 1.0 - score };
            let (count, wins) = counts.entry(Pair::of(verdict).systems).or_default();
            count.add(score, 1.0);
            sides(verdict)
                .iter()
                .for_each(|[winner, loser]| wins[usize::from(winner > loser)] += 1);
        }
    }
    let line = |(systems, (count, wins)): ([usize; 2], (Count, _))| {
        let [model_a, model_b] = systems.map(|system| index.systems[system].clone());
        let (win_rate, verdicts) = (count.wins / count.games, count.games as usize);
        HeadToHead { model_a, model_b, win_rate, verdicts, wins: Some(wins) }
    };
    counts.into_iter().map(line).collect()
}
