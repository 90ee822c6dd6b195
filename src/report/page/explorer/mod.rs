//! Every query of a run, in the one shape that `script/explorer.js` reads whatever the job.

mod answers;
mod audit;
mod claims;
mod verdicts;

use std::collections::{HashMap, HashSet};

use maud::{Markup, html};
use serde::Serialize;
use serde_json::json;

pub(super) use self::answers::of_grades;
pub(super) use self::audit::of_audit;
pub(super) use self::claims::of_claims;
pub(super) use self::verdicts::{
    AGAINST_LABELS, FLIPPED, LABELS, SECOND_JUDGE, criterion_board, of_arena,
};
use super::frame::embedded;
use super::texts::Texts;
use crate::stats::random::stable_hash;

/// The outcomes of the queries may take this share of the room. Their texts and grounds get the rest.
const OUTCOMES_SHARE: f64 = 0.6;
/// A page that cannot hold all has this many of each system's outcomes, and of each slice.
const OF_EACH_KIND: usize = 3;
/// After so many that do not fit, the page counts as full.
const MOST_MISFITS: usize = 20;

pub(super) const UNSCORED: &str = "unscored";

pub(super) struct Explored {
    pub title: &'static str,
    pub section: Markup,
    /// JSON.
    pub data: String,
}

/// A system, its sets of outcomes and of slices, and its value of each measure.
type Answer = (usize, usize, usize, Vec<Option<f64>>);
/// Two systems, the board, each system's set of outcomes, and the chance that the first is better.
type Verdict = (usize, usize, usize, usize, usize, Option<f64>);

#[derive(Serialize)]
struct Entry<'a> {
    id: &'a str,
    language: &'a str,
    answers: Vec<Answer>,
    verdicts: Vec<Verdict>,
}

/// What is shown only when a query is opened.
#[derive(Default, Serialize)]
struct Detail {
    #[serde(skip_serializing_if = "Option::is_none")]
    texts: Option<Texts>,
    /// For each answer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
    /// For each verdict.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    grounds: Vec<verdicts::Grounds>,
}

/// Sets of labels, each stored once.
#[derive(Default)]
struct Sets(HashMap<Vec<String>, usize>);

impl Sets {
    fn of(&mut self, labels: impl IntoIterator<Item = impl Into<String>>) -> usize {
        let next = self.0.len();
        *self.0.entry(labels.into_iter().map(Into::into).collect()).or_insert(next)
    }

    fn in_order(self) -> Vec<Vec<String>> {
        let mut sets = Vec::from_iter(self.0);
        sets.sort_by_key(|set| set.1);
        sets.into_iter().map(|set| set.0).collect()
    }
}

/// The label of a slice, in the explorer and in addresses.
pub(super) fn slice(field: &str, value: &str) -> String {
    format!("{field} = {value}")
}

/// As the page will write it, so that it is not rounded twice.
fn rounded(value: f64, decimals: usize) -> f64 {
    format!("{value:.decimals$}").parse::<f64>().unwrap_or(value) + 0.0
}

struct Explorer<'a> {
    /// The section's title, and a query's name in the singular and the plural.
    words: [&'static str; 3],
    /// What a system is called.
    role: &'static str,
    systems: &'a [String],
    boards: Vec<String>,
    /// Each one's name, its title and its decimals.
    measures: Vec<(&'a str, String, usize)>,
    sets: Sets,
    entries: Vec<Entry<'a>>,
    has_text: bool,
}

impl Explorer<'_> {
    /// Takes about `room` bytes at most. `detail` is asked only about queries that may fit.
    fn finish(self, room: usize, detail: impl Fn(usize) -> Detail) -> Explored {
        let Self { words: [title, one, many], role, systems, boards, measures, entries, .. } = self;
        let (order, most) = (by_priority(&entries), (OUTCOMES_SHARE * room as f64) as usize);
        let (mut listed, used) = fitting(&order, most, |at| embedded(&entries[at]));
        let order = Vec::from_iter(listed.iter().map(|(at, _)| *at));
        let (details, _) = fitting(&order, room - used, |at| embedded(&detail(at)));
        let (all, details) = (entries.len(), HashMap::<_, _>::from_iter(details));
        listed.sort();
        let queries = listed.iter().map(|(at, entry)| {
            format!("[{entry},{}]", details.get(at).map_or("null", String::as_str))
        });
        let run = embedded(&json!({
            "noun": [one, many], "role": role, "systems": systems, "boards": boards, "measures": measures,
            "sets": self.sets.in_order(),
        }));
        let data = format!(r#"{{"queries":[{}],{}"#, Vec::from_iter(queries).join(","), &run[1..]);
        let section = html! {
            noscript { p { "Looking through the " (many) " needs JavaScript. The rest of the page does not." } }
            @if details.len() < all { p.note {
                "This run is too large for one page, which lists "
                @if listed.len() < all { (listed.len()) " of its " } @else { "all " }
                (all) " " (many) " and has the details of " (details.len()) ". They include " (OF_EACH_KIND)
                " of every outcome for every " (role.to_lowercase()) " and of every slice, as far as there is room. The others were drawn at "
                "random. The figures above are of the whole run."
            } }
            @if !self.has_text { p.quiet { "This page holds no text of the " (many) " or the answers." } }
            form #filters role="search" {}
            p #count .quiet role="status" {}
            #shown tabindex="-1" {}
        };
        Explored { title, section, data }
    }
}

/// First the queries that show something still rare, and then the others; both in random order.
fn by_priority(entries: &[Entry]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..entries.len());
    order.sort_by_cached_key(|&at| stable_hash(0, &[entries[at].id, entries[at].language]));
    let mut seen = HashMap::<_, usize>::new();
    let (rare, others): (Vec<_>, Vec<_>) = order.into_iter().partition(|&at| {
        let Entry { answers, verdicts, .. } = &entries[at];
        let of_answers = answers.iter().flat_map(|it| [(Some(it.0), it.1), (None, it.2)]);
        let of_verdicts = verdicts.iter().flat_map(|it| [(Some(it.0), it.3), (Some(it.1), it.4)]);
        let kinds = HashSet::<_>::from_iter(of_answers.chain(of_verdicts));
        let is_rare = kinds.iter().any(|kind| seen.get(kind).is_none_or(|&n| n < OF_EACH_KIND));
        kinds.into_iter().filter(|_| is_rare).for_each(|kind| *seen.entry(kind).or_default() += 1);
        is_rare
    });
    [rare, others].concat()
}

/// The JSON of as many queries in this `order` as fit in `most` bytes, and the bytes that they take.
fn fitting(
    order: &[usize],
    most: usize,
    json: impl Fn(usize) -> String,
) -> (Vec<(usize, String)>, usize) {
    const PUNCTUATION: usize = "[,null],".len();
    let (mut kept, mut used) = (Vec::new(), 0);
    for (tried, &at) in order.iter().enumerate() {
        if tried - kept.len() == MOST_MISFITS {
            break;
        }
        let json = json(at);
        if used + json.len() + PUNCTUATION <= most {
            used += json.len() + PUNCTUATION;
            kept.push((at, json));
        }
    }
    (kept, used)
}

#[test]
fn a_rare_outcome_and_a_small_slice_come_before_the_rest() {
    let ids = Vec::from_iter((0..500).map(|id| id.to_string()));
    let entry = |(at, id): (usize, _)| {
        let answer = (0, usize::from(at == 123), 2 + usize::from(at == 321), Vec::new());
        Entry { id, language: "en", answers: vec![answer], verdicts: Vec::new() }
    };
    let order = by_priority(&Vec::from_iter(ids.iter().map(String::as_str).enumerate().map(entry)));
    let (kept, used) = fitting(&order, 100, |at| "x".repeat(if at == order[0] { 200 } else { 12 }));
    let kept = Vec::from_iter(kept.into_iter().map(|(at, _)| at));
    assert!(kept.contains(&123) && kept.contains(&321) && !kept.contains(&order[0]), "{kept:?}");
    assert_eq!((kept.len(), used), (5, 100));
}
