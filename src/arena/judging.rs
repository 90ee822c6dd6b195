//! Works through the schedule, and keeps the verdicts.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::Serialize;

use super::Arena;
use super::judge::{Grounds, Judge};
use super::schedule::{Entrants, Pair, Pairing, STEERING_ROUNDS, draw_queries, rings, spend};
use crate::error::Result;
use crate::job::failures::{JUDGE_STAGE, Ledger};
use crate::ranking::ratings::{FitOptions, Ratings};
use crate::record::Verdict;
use crate::store::shard::Shard;

/// A judge gets this many pairs at a time, which bounds the memory that its prompts take.
const PAIRS_A_CALL: usize = 20_000;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Ruling {
    pub verdict: Verdict,
    pub grounds: Grounds,
}

/// A pair that the judge could not decide.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct Undecided {
    pub query_id: String,
    pub language: String,
    pub model_a: String,
    pub model_b: String,
    pub unscored: String,
}

#[derive(Default)]
pub(crate) struct Judged {
    /// In [`Verdict::order`].
    pub rulings: Vec<Ruling>,
    pub undecided: Vec<Undecided>,
    /// Pairs that an earlier run had judged.
    pub kept: usize,
    /// Pairs that the budget did not reach.
    pub skipped: usize,
}

impl Judged {
    pub fn verdicts(&self) -> Vec<Verdict> {
        self.rulings.iter().map(|ruling| ruling.verdict).collect()
    }
}

pub(super) fn judge_all(arena: &Arena, judge: &Judge, ledger: &mut Ledger) -> Result<Judged> {
    let mut recorded: HashMap<Pair, Vec<Verdict>> = HashMap::new();
    for verdict in arena.recorded.iter().flat_map(|recorded| &recorded.verdicts) {
        recorded.entry(Pair::of(verdict)).or_default().push(*verdict);
    }
    let (kept, candidates) = schedule(arena, &recorded);
    let budget = arena.budget.filter(|&budget| budget < candidates.len());
    let skipped = budget.map_or(0, |budget| candidates.len() - budget);
    let judged = Judged { kept: kept.len(), skipped, ..Judged::default() };
    let mut session = Session { arena, judge, recorded, judged };
    match budget {
        None => session.judge([kept, candidates].concat(), ledger)?,
        Some(budget) => {
            session.judge(kept, ledger)?;
            let (index, method) = (&arena.set.index, arena.settings.method.always_finite());
            let steering = FitOptions { bootstrap: STEERING_ROUNDS, ..method };
            spend(candidates, budget, index.systems.len(), |pairs| {
                session.judge(pairs.to_vec(), ledger)?;
                // With nothing to fit yet, every rank is equally unsure.
                Ok(Ratings::fit(index, &session.judged.verdicts(), &[], &steering)
                    .unwrap_or_default())
            })?;
        }
    }
    if let Some(recorded) = &arena.recorded {
        ledger.record_file(recorded.verdicts.len(), recorded.unscored);
    }
    Ok(session.judged)
}

/// Puts the pairs of the shard's queries to the judge. No budget applies.
pub(super) fn judge_share(
    arena: &Arena,
    judge: &Judge,
    shard: Shard,
    ledger: &mut Ledger,
) -> Result<()> {
    let (kept, candidates) = schedule(arena, &HashMap::new());
    let own = kept.into_iter().chain(candidates).filter(|pair| shard.has(pair.query));
    Session { arena, judge, recorded: HashMap::new(), judged: Judged::default() }
        .judge(own.collect(), ledger)
}

/// The pairs that an earlier run judged, and the others in order of priority.
fn schedule(arena: &Arena, recorded: &HashMap<Pair, Vec<Verdict>>) -> (Vec<Pair>, Vec<Pair>) {
    let (set, seed) = (&arena.set, arena.settings.method.seed);
    let present: BTreeSet<_> = match arena.recorded {
        Some(_) => recorded
            .keys()
            .flat_map(|pair| pair.systems.map(|system| (pair.query, system)))
            .collect(),
        None => set.answers.iter().map(|answer| (answer.query, answer.system)).collect(),
    };
    let mut entrants = Entrants::new();
    for &(query, system) in present.iter().filter(|(_, system)| !arena.predicted.contains(system)) {
        entrants.entry(query).or_default().push(system);
    }
    let queries = draw_queries(&set.index, &entrants, arena.settings.judge_queries, seed);
    let possible = |pair: &Pair| {
        entrants
            .get(&pair.query)
            .is_some_and(|systems| pair.systems.iter().all(|s| systems.contains(s)))
            && (arena.recorded.is_none() || recorded.contains_key(pair))
    };
    let mut seen = HashSet::new();
    let kept = arena
        .earlier
        .iter()
        .map(Pair::of)
        .filter(|pair| possible(pair) && seen.insert(*pair))
        .collect();
    // Human labels are of use only beside the judge's verdict on the same pair.
    let labelled = arena.labels.iter().map(Pair::of);
    let candidates = labelled.chain(rings(&set.index, &entrants, &queries, arena.pairing(), seed));
    (kept, candidates.filter(|pair| possible(pair) && seen.insert(*pair)).collect())
}

struct Session<'a> {
    arena: &'a Arena,
    judge: &'a Judge<'a>,
    recorded: HashMap<Pair, Vec<Verdict>>,
    judged: Judged,
}

impl Session<'_> {
    fn judge(&mut self, mut pairs: Vec<Pair>, ledger: &mut Ledger) -> Result<()> {
        pairs.sort_unstable();
        if self.arena.recorded.is_some() {
            let verdicts = pairs.iter().flat_map(|pair| &self.recorded[pair]);
            self.judged
                .rulings
                .extend(verdicts.map(|&verdict| Ruling { verdict, grounds: Grounds::default() }));
        } else {
            let (mut chunks, mut rest) = (Vec::new(), pairs.as_slice());
            // A query's pairs share their prompts' beginnings, so they stay together.
            while let Some(last) = rest[..rest.len().min(PAIRS_A_CALL)].last() {
                let chunk;
                (chunk, rest) =
                    rest.split_at(rest.partition_point(|pair| pair.query <= last.query));
                chunks.push(chunk);
            }
            self.judge.scorers.runtime.in_parts(chunks, |chunk| self.ask(chunk, ledger))?;
        }
        self.judged.rulings.sort_by(|a, b| a.verdict.order(&b.verdict));
        Ok(())
    }

    fn ask(&mut self, pairs: &[Pair], ledger: &mut Ledger) -> Result<()> {
        let set = &self.arena.set;
        let answers = |pair: &Pair| {
            let [a, b] = pair.systems.map(|system| set.find(pair.query, system));
            Some([&set.answers[a?], &set.answers[b?]])
        };
        let pairs: Vec<_> = pairs.iter().filter_map(answers).collect();
        for (pair, outcome) in pairs.iter().zip(self.judge.compare(&pairs)?) {
            let (query, [a, b]) = (pair[0].query, pair.map(|answer| answer.system));
            match ledger.record(JUDGE_STAGE, pair, outcome) {
                Ok(decision) => {
                    let verdict =
                        Verdict { query, a, b, winner: decision.winner, p_a: Some(decision.p_a) };
                    self.judged.rulings.push(Ruling { verdict, grounds: decision.grounds });
                }
                Err(unscored) => self.judged.undecided.push(Undecided {
                    query_id: set.index.queries[query].id.clone(),
                    language: set.index.queries[query].language.clone(),
                    model_a: set.index.systems[a].clone(),
                    model_b: set.index.systems[b].clone(),
                    unscored,
                }),
            }
        }
        Ok(())
    }
}

impl Arena {
    pub(super) fn pairing(&self) -> Pairing {
        let judged = self.set.index.systems.len() - self.predicted.len();
        let many = self.recorded.is_none() && judged > super::schedule::MOST_SYSTEMS_FOR_ALL_PAIRS;
        self.settings.pairs.unwrap_or(if many { Pairing::Sparse } else { Pairing::All })
    }
}
