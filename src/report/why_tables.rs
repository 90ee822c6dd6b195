//! Why a system wins, as tables.

use super::format::NONE;
use super::tables::Table;
use crate::arena::why::{
    ABSTAINS, BAD_CITATION, COVERAGE, Contrast, Difference, LENGTH, Profile, RELEVANCE,
    UNSUPPORTED, WRONG_LANGUAGE, Why,
};
use crate::ranking::board::Board;
use crate::stats::bounded::Mean;

/// Each measure in plain words. The first `MAIN` are those that the kinds of loss go by.
const TITLES: &[(&str, &str)] = &[
    (UNSUPPORTED, "Unsupported sentences"),
    (RELEVANCE, "Relevance, in logits"),
    (COVERAGE, "Reference's words used"),
    (WRONG_LANGUAGE, "Wrong language"),
    (ABSTAINS, "Abstains"),
    (BAD_CITATION, "Bad citation or none"),
    (LENGTH, "Length, in characters"),
    ("lines", "Lines"),
    ("markdown", "Markdown marks"),
    ("ends_sentence", "Ends in a whole sentence"),
    ("distinct_ratio", "Distinct words"),
    ("repeated_trigrams", "Repeated phrases"),
    ("unparsed", "No marked answer"),
    ("query_recall", "Query's words used"),
    ("consensus", "Words shared with the others"),
    ("answer_rouge_l", "ROUGE-L with the reference"),
    ("answer_bleu", "BLEU with the reference"),
    ("target_language", "Chance of the query's language"),
    ("english_language", "Chance of English"),
    ("other_language", "Chance of a third language"),
    ("uncited", "Cites nothing"),
    ("citation_recall", "Relevant passages cited"),
    ("citation_map", "Citations' average precision"),
    ("reranker_score", "Cited passages' relevance"),
    ("support_entailment", "Entailed by what it cites"),
    ("support_neutral", "Neutral to what it cites"),
    ("support_contradiction", "Contradicted by what it cites"),
    ("focused_support", "Focused support"),
    ("evidence_support", "Support by the passages"),
    ("info_f1", "InfoF1"),
    ("cite_f1", "CiteF1"),
    ("fluency", "Fluency, in log-probability"),
    ("answer_overlap_score", "Rated overlap"),
    ("fluency_score", "Rated fluency"),
];
const MAIN: usize = 7;

fn place(measure: &str) -> usize {
    TITLES.iter().position(|it| it.0 == measure).unwrap_or(TITLES.len())
}

pub(super) fn title(measure: &str) -> &str {
    TITLES.get(place(measure)).map_or(measure, |it| it.1)
}

pub(super) fn decimals(measure: &str) -> usize {
    if measure == LENGTH { 0 } else { 2 }
}

pub(super) fn in_order<'a>(
    names: impl Iterator<Item = &'a String>,
) -> impl Iterator<Item = &'a str> {
    let mut names = Vec::from_iter(names.map(String::as_str));
    names.sort_by_key(|&name| (place(name), name));
    names.dedup();
    names.into_iter()
}

/// The main measures, less the faults that no system has; and then the others.
pub(super) fn names(why: &Why) -> [Vec<&str>; 2] {
    let all = || why.systems.values().flat_map(|profile| &profile.measures);
    let is_main = |name: &&str| {
        place(name) < MAIN && all().any(|(own, mean)| own == name && mean.mean != 0.0)
    };
    in_order(all().map(|(name, _)| name)).partition::<Vec<_>, _>(is_main).into()
}

fn figure(measure: &str, &Mean { mean, low, high, .. }: &Mean, is_signed: bool) -> String {
    let decimals = decimals(measure);
    let [mean, low, high] = [mean, low, high].map(|value| match is_signed {
        true => format!("{value:+.decimals$}"),
        false => format!("{value:.decimals$}"),
    });
    format!("{mean} ({low} to {high})")
}

fn profiles<'a>(why: &'a Why, board: &'a Board) -> impl Iterator<Item = (&'a String, &'a Profile)> {
    board.systems.iter().filter_map(|standing| why.systems.get_key_value(&standing.system))
}

pub(super) fn measures(why: &Why, board: &Board, names: &[&str]) -> Table {
    let rows = profiles(why, board).filter(|_| !names.is_empty()).map(|(system, profile)| {
        let cell =
            |&name| profile.measures.get(name).map_or(NONE.into(), |it| figure(name, it, false));
        (system, names.iter().map(cell))
    });
    Table::grid("System", names.iter().map(|name| title(name)), rows)
}

/// The columns after the second are named as the kinds are.
pub(super) fn losses(why: &Why, board: &Board) -> Table {
    let kinds = why.systems.values().take(1).flat_map(|profile| profile.losses.keys());
    let rows = profiles(why, board).map(|(system, Profile { losses, .. })| {
        let counts = [losses.values().sum()].into_iter().chain(losses.values().copied());
        (system, counts.map(|count: usize| count.to_string()))
    });
    Table::grid("System", ["Losses"].into_iter().chain(kinds.map(|kind| kind.words())), rows)
}

pub(super) fn differences<'a>(contrasts: impl IntoIterator<Item = &'a Contrast>) -> Table {
    let rows = contrasts.into_iter().flat_map(|Contrast { model_a, model_b, measures }| {
        measures.iter().map(|Difference { measure, difference }| {
            [
                model_a.clone(),
                model_b.clone(),
                title(measure).into(),
                figure(measure, difference, true),
            ]
        })
    });
    Table::new(["System", "Against", "Measure", "Difference (95% interval)"], rows)
}

pub(super) fn in_words([model_a, model_b]: [&str; 2], measures: &[Difference]) -> String {
    let parts = measures.iter().take(3).map(|Difference { measure, difference }| {
        format!("“{}” {}", title(measure), figure(measure, difference, true))
    });
    match Vec::from_iter(parts).join("; ").as_str() {
        "" => format!("No measure clearly tells the answers of {model_a} from those of {model_b}."),
        parts => {
            format!("The answers of {model_a} differ most from those of {model_b} in: {parts}.")
        }
    }
}

#[test]
fn every_feature_has_a_title() {
    use clap::ValueEnum;
    for feature in crate::features::Feature::value_variants() {
        assert_ne!(title(&feature.name()), feature.name());
    }
}
