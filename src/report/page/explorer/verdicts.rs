//! An arena's verdicts, for the explorer.

use serde::Serialize;

use super::answers::{explorer, texts};
use super::{Detail, Explored, UNSCORED, rounded};
use crate::arena::diagnostics::{agreement, flips};
use crate::arena::judge::VerdictDetail;
use crate::arena::run::records::Records;
use crate::arena::why::{ABSTAINS, BAD_CITATION, Loss, UNSUPPORTED, WRONG_LANGUAGE};
use crate::ranking::ratings::{Consensus, FitOptions};
use crate::record::{Query, Verdict, Winner};
use crate::report::why_tables::{decimals, in_order, title};

/// The names of boards, and outcomes that both sides of a verdict have.
pub(in crate::report::page) const LABELS: &str = "Human labels";
pub(in crate::report::page) const SECOND_JUDGE: &str = "The second judge";
pub(in crate::report::page) const FLIPPED: &str = "flips with the order";
pub(in crate::report::page) const AGAINST_LABELS: &str = "against the labels";

/// The outcome of an answer whose measure is above 0.
const FAULTS: [(&str, &str); 4] = [
    (UNSUPPORTED, "has an unsupported sentence"),
    (ABSTAINS, "abstains"),
    (WRONG_LANGUAGE, "is in another language"),
    (BAD_CITATION, "has a bad citation or none"),
];

pub(in crate::report::page) fn criterion_board(name: &str) -> String {
    format!("The judge on {name}")
}

/// What a verdict rests on.
#[derive(Default, Serialize)]
pub(super) struct Grounds {
    /// With each system shown first: the chances of A, of B and of a tie.
    #[serde(skip_serializing_if = "Option::is_none")]
    orders: Option<[[f64; 3]; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scores: Option<[f64; 2]>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    replies: Vec<String>,
}

impl Grounds {
    fn new(detail: &VerdictDetail, first: &str, has_text: bool) -> Self {
        let both = detail.both_orders();
        let votes = detail
            .votes()
            .iter()
            .map(|vote| format!("{} gives {first} a chance of {:.3}.", vote.judge, vote.p_a));
        let written = detail.votes().iter().map(|vote| &vote.detail).chain([detail]);
        let written = written.filter_map(VerdictDetail::both_orders).filter(|_| has_text);
        Self {
            orders: both.map(|both| both.orders.map(|p| [p.a, p.b, p.tie].map(|p| rounded(p, 3)))),
            scores: match detail {
                VerdictDetail::Pointwise { scores } => Some(scores.map(|score| rounded(score, 3))),
                _ => None,
            },
            notes: votes.collect(),
            replies: written.flat_map(|both| both.replies.clone()).collect(),
        }
    }
}

/// A's outcomes and B's.
fn outcomes(winner: Winner, loss: Option<Loss>, shared: &[&str]) -> [Vec<String>; 2] {
    [winner, winner.swapped()].map(|winner| {
        let own = match winner {
            Winner::ModelA => "won",
            Winner::ModelB => "lost",
            Winner::Tie => "tied",
        };
        let kind = loss.filter(|_| own == "lost").map(|loss| format!("lost: {}", loss.words()));
        [own.into()].into_iter().chain(kind).chain(shared.iter().map(|&it| it.into())).collect()
    })
}

pub(in crate::report::page) fn of_arena(records: &Records, room: usize) -> Explored {
    let Records { details, judged, losses, labels } = records;
    let index = &details.set.index;
    let measures = in_order(details.measures.keys()).map(|it| (it, title(it).into(), decimals(it)));
    let mut explorer = explorer(details, measures.collect(), |at| {
        let own = FAULTS.iter().filter(|(measure, _)| details.value(measure, at) > Some(0.0));
        own.map(|&(_, outcome)| outcome.into()).collect()
    });
    let others = [(LABELS.into(), labels), (SECOND_JUDGE.into(), &judged.second)].into_iter();
    let others = others.chain(judged.by_criterion.iter().map(|it| (criterion_board(it.0), it.1)));
    let boards = [("The judge".into(), &judged.detailed)].into_iter();
    let (names, boards): (_, Vec<_>) = boards.chain(others.filter(|it| !it.1.is_empty())).unzip();
    explorer.boards = names;

    let plain = |verdict: &Verdict<_>| verdict.with_detail(());
    let people = Consensus::of(&Vec::from_iter(labels.iter().map(plain)), &FitOptions::default());
    // For each query, what each of its verdicts rests on, or why there is none.
    let mut grounds = vec![Vec::new(); index.queries.len()];
    for (board, verdicts) in boards.into_iter().enumerate() {
        for (at, verdict @ &Verdict { query, a, b, winner, .. }) in verdicts.iter().enumerate() {
            let is_opposed = |label| agreement(label, verdict.winner.score()) == 0.0;
            let shared = [
                (FLIPPED, verdict.detail.both_orders().is_some_and(|both| flips(both.leanings()))),
                (
                    AGAINST_LABELS,
                    board == 0 && people.score(&plain(verdict)).is_some_and(is_opposed),
                ),
            ];
            let shared = Vec::from_iter(shared.into_iter().filter(|it| it.1).map(|it| it.0));
            let loss = if board == 0 { losses[at] } else { None };
            let [of_a, of_b] = outcomes(winner, loss, &shared).map(|it| explorer.sets.of(it));
            let p_a = verdict.p_a.map(|p_a| rounded(p_a, 3));
            explorer.entries[query].verdicts.push((a, b, board, of_a, of_b, p_a));
            grounds[query].push(Ok(verdict));
        }
    }
    for pair in &judged.undecided {
        let query = Query { id: pair.query_id.clone(), language: pair.language.clone() };
        let systems = index.system(&pair.model_a).zip(index.system(&pair.model_b));
        if let (Ok(query), Some((a, b))) = (index.queries.binary_search(&query), systems) {
            let unscored = explorer.sets.of([UNSCORED]);
            explorer.entries[query].verdicts.push((a, b, 0, unscored, unscored, None));
            grounds[query].push(Err(&pair.unscored));
        }
    }
    explorer.finish(room, |query| {
        let grounds = grounds[query].iter().map(|verdict| match *verdict {
            Ok(it) => Grounds::new(&it.detail, &index.systems[it.a], details.has_text),
            Err(reason) => Grounds { notes: vec![reason.clone()], ..Grounds::default() },
        });
        Detail { texts: texts(details, query), grounds: grounds.collect(), ..Detail::default() }
    })
}
