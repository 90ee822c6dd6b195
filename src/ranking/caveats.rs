//! The caveats that verdicts bring with them, whoever gave them.

use std::collections::{BTreeMap, BTreeSet};

use super::ratings::{FitOptions, Rating, Ratings};
use crate::caveat::{Caveat, Kind};
use crate::error::listed;
use crate::input::MOST_JUDGES;
use crate::record::{Index, Judges};

/// Two equal systems split four queries 4 to 0 one time in eight. A system that won or lost every
/// verdict needs one more, since 5 to 0 comes up one time in sixteen.
pub(crate) const MIN_QUERIES: usize = 5;
/// Below this many queries, intervals are rough.
const FEW_QUERIES: usize = 20;
/// Fewer resamples than this do not reach the ends of a 95% interval.
const FEW_ROUNDS: usize = 100;

/// Whether a system with verdicts on so many `queries` is barely measured: in itself, or beside the
/// `second_most` that a system of its group has.
pub(super) fn is_too_little(queries: usize, is_one_sided: bool, second_most: usize) -> bool {
    queries < MIN_QUERIES + usize::from(is_one_sided)
        || queries < FEW_QUERIES && 4 * queries < second_most
}

pub(crate) fn too_little_data(systems: &[&str]) -> Option<Caveat> {
    let message = format!("Too little data for: {}.", listed(systems));
    let remedy = format!(
        "Each system needs verdicts on {MIN_QUERIES} queries, or one more if it won or lost all. Under \
         {FEW_QUERIES}, it also needs a quarter of what the others have."
    );
    (!systems.is_empty())
        .then(|| Caveat::new(Kind::TooLittleData, message).blocking(&remedy).about(systems))
}

pub(crate) fn predicted(systems: &[&str]) -> Option<Caveat> {
    let message = format!("Not judged, but predicted by the forest: {}.", listed(systems));
    let remedy = "Only a judged system can win or pass a gate.";
    (!systems.is_empty())
        .then(|| Caveat::new(Kind::Predicted, message).blocking(remedy).about(systems))
}

/// Those of a fit. `one_sided` are places among its systems, and `failed` counts resamples.
pub(super) fn of_fit(
    ratings: &Ratings,
    index: &Index,
    method: &FitOptions,
    one_sided: &[usize],
    failed: usize,
) -> impl Iterator<Item = Caveat> {
    let name = |rating: &Rating| index.systems[rating.system].as_str();
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    ratings.systems.iter().for_each(|it| groups.entry(it.group).or_default().push(name(it)));
    let unlinked = (groups.len() > 1).then(|| {
        let groups = listed(groups.values().map(|members| format!("({})", listed(members))));
        let message = format!(
            "These groups of systems never meet, so they are not ranked against each other: {groups}."
        );
        Caveat::new(Kind::Unlinked, message).blocking("Add verdicts between the groups.")
    });
    let one_sided = Vec::from_iter(one_sided.iter().map(|&place| name(&ratings.systems[place])));
    let one_sided = (!one_sided.is_empty()).then(|| {
        let message = format!(
            "These systems only won or only lost against the others, so the data cannot say by \
             how much, and their ratings rest on the prior ({}): {}.",
            method.prior,
            listed(&one_sided)
        );
        Caveat::new(Kind::OneSided, message).about(one_sided)
    });
    let thin = Vec::from_iter(ratings.systems.iter().filter(|it| it.too_little_data).map(name));
    let intervals = of_intervals(ratings, method.bootstrap, failed);
    [unlinked, one_sided, too_little_data(&thin), intervals].into_iter().flatten()
}

fn of_intervals(ratings: &Ratings, rounds: usize, failed: usize) -> Option<Caveat> {
    let caveat = |message: String| Caveat::new(Kind::Intervals, message);
    if let Some(too_few) = of_rounds(rounds) {
        Some(too_few)
    } else if ratings.queries == 1 {
        let message = "There are no intervals, because one query cannot be resampled.";
        Some(caveat(message.into()).blocking("Add queries."))
    } else if failed > 0 {
        let are_none = ratings.systems[0].draws.is_empty();
        let effect = if are_none { "there are no intervals" } else { "they were left out" };
        let message = format!("{failed} of {rounds} resamples have no finite fit, so {effect}.");
        Some(caveat(message).blocking_if(are_none, "Use a --prior above 0."))
    } else {
        let message = format!("With only {} queries the intervals are rough.", ratings.queries);
        (ratings.queries < FEW_QUERIES).then(|| caveat(message))
    }
}

/// For too small a `--bootstrap`.
pub(crate) fn of_rounds(rounds: usize) -> Option<Caveat> {
    let message = match rounds {
        0 => "With --bootstrap 0 there are no intervals.".into(),
        1..FEW_ROUNDS => format!("With --bootstrap {rounds} the intervals cannot be trusted."),
        _ => return None,
    };
    Some(Caveat::new(Kind::Intervals, message).blocking(&format!("Use at least {FEW_ROUNDS}.")))
}

/// Judges who all saw the same systems make a jury. Where two systems had no judge in common, the
/// difference between the judges passes for one between the systems.
pub(crate) fn pooled_judges(judges: &Judges) -> Option<Caveat> {
    let first = judges.keys().next().filter(|_| (2..=MOST_JUDGES).contains(&judges.len()))?;
    let mut seen_by = BTreeMap::<&String, u32>::new();
    for (place, systems) in judges.values().enumerate() {
        systems.iter().for_each(|system| *seen_by.entry(system).or_default() |= 1 << place);
    }
    let panels = BTreeSet::from_iter(seen_by.values().copied());
    seen_by.retain(|_, own| panels.iter().any(|other| *own & other == 0));
    let message = format!(
        "The verdicts of {} judges are pooled: {}. To keep one, add --where {first}.",
        judges.len(),
        listed(judges.keys())
    );
    let remedy = "Some systems have no judge in common, and need one.";
    let caveat = Caveat::new(Kind::PooledJudges, message).about(seen_by.keys());
    Some(caveat.blocking_if(!seen_by.is_empty(), remedy))
}

/// How many queries each system answered.
pub(crate) struct Coverage<'a> {
    queries: usize,
    /// By name: its answers, and those of them to queries that no other answered.
    systems: BTreeMap<&'a str, (usize, usize)>,
}

impl<'a> Coverage<'a> {
    /// From each answer's query and system, in any order and perhaps repeated.
    pub fn of<Q: Ord>(answers: impl IntoIterator<Item = (Q, &'a str)>) -> Self {
        let mut answers = Vec::from_iter(answers);
        answers.sort_unstable();
        answers.dedup();
        let mut coverage = Self { queries: 0, systems: BTreeMap::new() };
        for of_query in answers.chunk_by(|a, b| a.0 == b.0) {
            coverage.queries += 1;
            for (_, system) in of_query {
                let (answered, alone) = coverage.systems.entry(system).or_default();
                *answered += 1;
                *alone += usize::from(of_query.len() == 1);
            }
        }
        coverage
    }

    pub fn share(&self, system: &str) -> Option<f64> {
        Some(self.systems.get(system)?.0 as f64 / self.queries as f64)
    }

    /// A system may have left out the hard queries, so it must not lack more than the share
    /// `allowed` of those that its rivals answered.
    pub fn caveats(&self, allowed: f64) -> impl Iterator<Item = Caveat> {
        let all = self.queries;
        let caveat = move |blocking: bool| {
            let short = self.systems.iter().filter(|(_, (answered, alone))| {
                *answered < all
                    && blocking == ((all - answered) as f64 > allowed * (all - alone) as f64)
            });
            let counts =
                listed(short.clone().map(|(name, (own, _))| format!("{name} ({own} of {all})")));
            let message = format!(
                "These systems answered only some queries, and are measured on those: {counts}."
            );
            let remedy = "Add the answers, or allow more with --max-unscored.";
            let caveat = Caveat::new(Kind::MissingAnswers, message).blocking_if(blocking, remedy);
            (!counts.is_empty()).then(|| caveat.about(short.map(|(name, _)| name)))
        };
        [true, false].into_iter().filter_map(caveat)
    }
}
