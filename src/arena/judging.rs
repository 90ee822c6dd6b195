//! Works through the schedule, and keeps the verdicts.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::Arena;
use super::judge::{Judge, VerdictDetail};
use super::schedule::{
    Pair, Pairing, STEERING_ROUNDS, SystemsByQuery, candidate_pairs, draw_queries, spend,
};
use super::second::sample;
use crate::error::Result;
use crate::features::failures::{JUDGE_STAGE, StageFailures};
use crate::features::scorers::Scorers;
use crate::job::Failures;
use crate::outcome::Outcome;
use crate::ranking::align::Aligned;
use crate::ranking::ratings::{FitOptions, Ratings};
use crate::record::Verdict;
use crate::store::shard::Shard;

/// A judge gets this many pairs at a time, which bounds the memory that its prompts take.
const PAIRS_A_CALL: usize = 20_000;

/// A pair that the judge could not decide.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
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
    pub detailed: Vec<Verdict<VerdictDetail>>,
    pub undecided: Vec<Undecided>,
    /// Pairs that an earlier run had judged.
    pub kept: usize,
    /// Pairs that the budget did not reach.
    pub skipped: usize,
    /// The second judge's verdicts, and the first's on each criterion.
    pub second: Vec<Verdict<VerdictDetail>>,
    pub by_criterion: BTreeMap<String, Vec<Verdict<VerdictDetail>>>,
    /// Decided or not.
    pairs: Vec<Pair>,
    /// Those of the whole schedule, whatever the shard or the budget.
    queries: BTreeSet<usize>,
}

pub(super) fn plain(detailed: &[Verdict<VerdictDetail>]) -> Vec<Verdict> {
    detailed.iter().map(|verdict| verdict.with_detail(())).collect()
}

impl Judged {
    /// Before any of the pairs is judged.
    fn of_schedule(kept: &[Pair], candidates: &[Pair]) -> Self {
        let queries = kept.iter().chain(candidates).map(|pair| pair.query).collect();
        Self { kept: kept.len(), queries, ..Self::default() }
    }

    pub fn verdicts(&self) -> Vec<Verdict> {
        plain(&self.detailed)
    }
}

/// Gathers an arena's verdicts: from its judge, or else from the recorded ones.
pub(super) struct Judging<'a, 'f> {
    pub arena: &'a Arena,
    pub judge: Option<&'a Judge<'a>>,
    pub scorers: &'a Scorers<'a>,
    pub failures: &'a mut StageFailures<'f>,
}

impl Judging<'_, '_> {
    pub fn all(&mut self) -> Result<Judged> {
        let arena = self.arena;
        let recorded = arena.recorded_pairs();
        if let Some(Aligned { verdicts, unscored, .. }) = &arena.recorded {
            let rows = Failures::of(*unscored, verdicts.len() + unscored);
            self.failures.stages.insert(JUDGE_STAGE.into(), rows);
        }
        let (kept, candidates) = schedule(arena, &recorded);
        let budget = arena.budget.filter(|&budget| budget < candidates.len());
        let skipped = budget.map_or(0, |budget| candidates.len() - budget);
        let mut judged = Judged { skipped, ..Judged::of_schedule(&kept, &candidates) };
        let Some(budget) = budget else {
            self.add([kept, candidates].concat(), &recorded, &mut judged)?;
            return Ok(judged);
        };
        self.add(kept, &recorded, &mut judged)?;
        let (index, method) = (&arena.set.index, arena.settings.method.always_finite());
        let steering = FitOptions { bootstrap: STEERING_ROUNDS, ..method };
        spend(candidates, budget, index.systems.len(), |pairs| {
            self.add(pairs.to_vec(), &recorded, &mut judged)?;
            // With nothing to fit yet, every rank is equally unsure.
            Ok(Ratings::fit(index, &judged.verdicts(), &[], &steering).unwrap_or_default())
        })?;
        Ok(judged)
    }

    /// Puts the pairs of the shard's queries to the judge. No budget applies.
    pub fn of_shard(&mut self, shard: Shard) -> Result<Judged> {
        let recorded = self.arena.recorded_pairs();
        let (kept, candidates) = schedule(self.arena, &recorded);
        let mut judged = Judged::of_schedule(&kept, &candidates);
        let pairs = kept.into_iter().chain(candidates).filter(|pair| shard.has(pair.query));
        self.add(pairs.collect(), &recorded, &mut judged).map(|()| judged)
    }

    /// Asks about the same pairs again: all on each criterion, and a share of the second judge.
    pub fn again(&mut self, judged: &mut Judged) -> Result<()> {
        let Arena { set, settings, criteria, .. } = self.arena;
        for (judge, (name, (_, rubrics))) in self.judge.into_iter().cycle().zip(criteria) {
            let mut more = Judged::default();
            self.ask(
                &judge.on(rubrics),
                &format!("{JUDGE_STAGE} on {name}"),
                judged.pairs.clone(),
                &mut more,
            )?;
            judged.by_criterion.insert(name.clone(), more.detailed);
        }
        if let Some((judge, second)) =
            self.arena.second_judge(self.scorers).zip(settings.second_judge.as_ref())
        {
            let drawn = sample(&set.index, &judged.queries, second.share, settings.method.seed);
            let pairs = judged.pairs.iter().copied().filter(|pair| drawn.contains(&pair.query));
            let mut more = Judged::default();
            self.ask(&judge, "second judge", pairs.collect(), &mut more)?;
            judged.second = more.detailed;
        }
        Ok(())
    }

    fn add(
        &mut self,
        pairs: Vec<Pair>,
        recorded: &HashMap<Pair, Vec<Verdict>>,
        judged: &mut Judged,
    ) -> Result<()> {
        judged.pairs.extend(&pairs);
        if let Some(judge) = self.judge {
            return self.ask(judge, JUDGE_STAGE, pairs, judged);
        }
        let verdicts = pairs.iter().flat_map(|pair| &recorded[pair]);
        judged
            .detailed
            .extend(verdicts.map(|verdict| verdict.with_detail(VerdictDetail::Recorded {})));
        judged.detailed.sort_by(Verdict::order);
        Ok(())
    }

    fn ask(
        &mut self,
        judge: &Judge,
        stage: &str,
        mut pairs: Vec<Pair>,
        judged: &mut Judged,
    ) -> Result<()> {
        pairs.sort_unstable();
        let (mut chunks, mut rest) = (Vec::new(), pairs.as_slice());
        // A query's pairs share their prompts' beginnings, so they stay together.
        while let Some(last) = rest[..rest.len().min(PAIRS_A_CALL)].last() {
            let chunk;
            (chunk, rest) = rest.split_at(rest.partition_point(|pair| pair.query <= last.query));
            chunks.push(chunk);
        }
        self.scorers
            .runtime
            .in_parts(chunks, |chunk| self.ask_at_once(judge, stage, chunk, judged))?;
        judged.detailed.sort_by(Verdict::order);
        Ok(())
    }

    fn ask_at_once(
        &mut self,
        judge: &Judge,
        stage: &str,
        pairs: &[Pair],
        judged: &mut Judged,
    ) -> Result<()> {
        let set = &self.arena.set;
        let answers = |pair: &Pair| {
            let [a, b] = pair.systems.map(|system| set.find(pair.query, system));
            Some([&set.answers[a?], &set.answers[b?]])
        };
        let pairs: Vec<_> = pairs.iter().filter_map(answers).collect();
        for (pair @ [a, b], outcome) in pairs.iter().zip(judge.compare(&pairs)?) {
            self.failures.record(stage, pair, &outcome);
            match outcome {
                Outcome::Scored { value, .. } => judged.detailed.push(value),
                Outcome::Unscored(unscored) => judged.undecided.push(Undecided {
                    query_id: set.query_of(a).id.clone(),
                    language: set.query_of(a).language.clone(),
                    model_a: set.index.systems[a.system].clone(),
                    model_b: set.index.systems[b.system].clone(),
                    unscored,
                }),
            }
        }
        Ok(())
    }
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
    let mut answering = SystemsByQuery::new();
    for &(query, system) in present.iter().filter(|(_, system)| !arena.predicted.contains(system)) {
        answering.entry(query).or_default().push(system);
    }
    let queries = draw_queries(&set.index, &answering, arena.settings.judge_queries, seed);
    let possible = |pair: &Pair| {
        answering
            .get(&pair.query)
            .is_some_and(|systems| pair.systems.iter().all(|s| systems.binary_search(s).is_ok()))
            && (arena.recorded.is_none() || recorded.contains_key(pair))
    };
    let mut seen = HashSet::new();
    let earlier = arena.earlier.iter().map(Pair::of);
    let kept = earlier.filter(|pair| possible(pair) && seen.insert(*pair)).collect();
    // Human labels are of use only beside the judge's verdict on the same pair.
    let labelled = arena.labels.iter().map(Pair::of);
    let candidates =
        labelled.chain(candidate_pairs(&set.index, &answering, &queries, arena.pairing(), seed));
    (kept, candidates.filter(|pair| possible(pair) && seen.insert(*pair)).collect())
}

impl Arena {
    fn recorded_pairs(&self) -> HashMap<Pair, Vec<Verdict>> {
        let mut recorded: HashMap<Pair, Vec<Verdict>> = HashMap::new();
        for verdict in self.recorded.iter().flat_map(|recorded| &recorded.verdicts) {
            recorded.entry(Pair::of(verdict)).or_default().push(*verdict);
        }
        recorded
    }

    pub(super) fn first_judge<'a>(&'a self, scorers: &'a Scorers) -> Option<Judge<'a>> {
        Judge::new(&self.panel.first, &self.settings.judge_options, scorers)
    }

    pub(super) fn second_judge<'a>(&'a self, scorers: &'a Scorers) -> Option<Judge<'a>> {
        Judge::new(self.panel.second.as_slice(), &self.settings.judge_options, scorers)
    }

    pub(super) fn pairing(&self) -> Pairing {
        let judged = self.set.index.systems.len() - self.predicted.len();
        let many = self.recorded.is_none() && judged > super::schedule::MOST_SYSTEMS_FOR_ALL_PAIRS;
        self.settings.pairs.unwrap_or(if many { Pairing::Sparse } else { Pairing::All })
    }
}
