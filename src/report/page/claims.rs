//! The page of a claims run: each article, with its claims marked and their evidence.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::frame::{frame, section, shade, table, warnings};
use crate::claims::Report;
use crate::claims::measures::Measure;
use crate::claims::scorecard::{Item, Scorecard};
use crate::claims::verifier::Channel;
use crate::record::article::{Article, EvidenceRef, Origin, Statement};
use crate::report::claims_tables as tables;
use crate::report::format::percent;
use crate::report::tables::provenance;
use crate::stats::summary::mean;

/// No further topic is begun after this many articles, so that a browser can open the page.
const MOST_ARTICLES: usize = 300;

pub(crate) fn claims_page(report: &Report) -> String {
    let Report { results, articles, cards, .. } = report;
    let held_out = "Each topic is judged by a threshold that was fitted on the other topics.";
    let counts = [tables::counts(results), tables::failures(results)];
    let sections = [
        ("scores", "Scores", section(&tables::central(results), &tables::method(results))),
        ("baselines", "Baselines", section(&tables::baselines(results), "In percent.")),
        ("calibration", "Calibration", section(&[tables::calibration(results)], held_out)),
        (
            "counts",
            "Claims and failures",
            section(&counts, "What went unscored is left out of the scores."),
        ),
        ("articles", "Articles", topics(articles, cards)),
        ("provenance", "Provenance", Some(table(&provenance(&report.provenance, Vec::new())))),
    ];
    frame(&html! { h1 { (results.conclusion) } (warnings(&results.caveats)) }, sections)
}

fn topics(articles: &[Article], cards: &[Scorecard]) -> Option<Markup> {
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for (article, card) in articles.iter().zip(cards).filter(|entry| !entry.1.items.is_empty()) {
        by_topic.entry(&article.topic).or_default().push((article, card));
    }
    let (all, mut shown) = (by_topic.len(), 0);
    by_topic.retain(|_, entries| {
        shown += entries.len();
        shown - entries.len() < MOST_ARTICLES
    });
    (all > 0).then(|| html! {
        p.quiet {
            "A sentence is blue if its claims are supported, and orange if they are not. "
            "✓ is supported, ✗ is not, and ? could not be checked. Beside each mark is the probability."
            @if by_topic.len() < all {
                " These are the first " (by_topic.len()) " of " (all) " topics; claims.jsonl has them all."
            }
        }
        @for (place, (topic, entries)) in by_topic.iter().enumerate() {
            h3 { bdi { (topic) } @if let Some(query) = &entries[0].0.query { " " small { bdi { (query) } } } }
            @for (rank, (article, card)) in entries.iter().enumerate() {
                details open[place == 0 && rank == 0] {
                    summary { b { bdi { (article.system) } } " " small { (summary(card)) } }
                    (marked(article, card))
                }
            }
        }
    })
}

fn summary(card: &Scorecard) -> String {
    let part = |(prefix, title): (&str, &str)| {
        let scores =
            ["f1", "precision", "recall"].map(|end| card.score(&format!("{prefix}_{end}")));
        let [f1, precision, recall] = scores.map(percent);
        scores
            .iter()
            .any(Option::is_some)
            .then(|| format!("{title} {f1} (precision {precision}, recall {recall})"))
    };
    [("info", "InfoF1"), ("cite", "CiteF1")]
        .into_iter()
        .filter_map(part)
        .collect::<Vec<_>>()
        .join(" · ")
}

fn find<'a>(
    card: &'a Scorecard,
    measure: Measure,
    sentence: Option<usize>,
    claim: &str,
) -> Option<&'a Item> {
    let is_it = |item: &&Item| {
        item.claim.text == claim && item.sentence.is_none_or(|place| Some(place) == sentence)
    };
    card.items.get(&measure)?.iter().find(is_it)
}

fn marked(article: &Article, card: &Scorecard) -> Markup {
    let measured = |measures: &[(Measure, &'static str)]| -> Vec<_> {
        measures.iter().copied().filter(|measure| card.items.contains_key(&measure.0)).collect()
    };
    let precision = measured(&[
        (Measure::InfoPrecision, "Supported"),
        (Measure::CitePrecision, "By what it cites"),
        (Measure::Faithfulness, "By what it was given"),
    ]);
    let recall = measured(&[
        (Measure::InfoRecall, "In the article"),
        (Measure::CiteRecall, "With a right citation"),
    ]);
    let colour = |sentence: usize, statement: &Statement| {
        let measure = precision.first()?.0;
        let verdicts = statement
            .claims
            .iter()
            .filter_map(|claim| find(card, measure, Some(sentence), &claim.text)?.verdict());
        Some(shade(0.6 * (2.0 * mean(verdicts.map(f64::from))? - 1.0)))
    };
    let row = |claim: &str, sentence, columns: &[(Measure, &str)], note: Markup| {
        html! {
            tr {
                td { bdi { (claim) } (note) }
                @for (measure, _) in columns { td { @if let Some(item) = find(card, *measure, sentence, claim) { (verdict(item)) } } }
            }
        }
    };
    let head = |first: &str, columns: &[(Measure, &str)]| {
        html! {
            thead { tr { th scope="col" { (first) } @for (_, title) in columns { th scope="col" { (title) } } } }
        }
    };
    html! {
        article {
            p.answer dir="auto" lang=(article.language) {
                @for (sentence, statement) in article.statements.iter().enumerate() {
                    span style=[colour(sentence, statement)] { (statement.text) } (citations(statement)) " "
                }
            }
            @if !precision.is_empty() {
                table.claims {
                    (head("Claim", &precision))
                    @for (sentence, statement) in article.statements.iter().enumerate() {
                        tbody {
                            @if statement.claims.iter().all(|claim| claim.origin != Origin::Sentence) {
                                tr { th scope="rowgroup" colspan=(precision.len() + 1) { bdi { (statement.text) } (citations(statement)) } }
                            }
                            @for claim in &statement.claims { (row(&claim.text, Some(sentence), &precision, html! {})) }
                        }
                    }
                }
            }
            @if !recall.is_empty() && !article.facts().is_empty() {
                table.claims {
                    (head("Claim of the reference", &recall))
                    tbody { @for fact in article.facts() {
                        (row(&fact.claim.text, None, &recall, html! { @for name in &fact.modalities { " " small { (name) } } }))
                    } }
                }
            }
        }
    }
}

fn citations(statement: &Statement) -> Markup {
    html! {
        @for id in &statement.cites { " " small { "[" bdi { (id) } "]" } }
        @for id in &statement.dangling { " " small title="No source has this id" { s { "[" bdi { (id) } "]" } } }
    }
}

fn verdict(item: &Item) -> Markup {
    let (class, mark) = match item.verdict() {
        Some(true) => ("yes", "✓"),
        Some(false) => ("no", "✗"),
        None => ("unknown", "?"),
    };
    let winner = item.winner().and_then(|(basis, check)| Some((basis, check.best.as_ref()?)));
    html! {
        b class=(class) { (mark) } " "
        @if let Some((basis, finding)) = winner {
            (format!("{:.2}", finding.probability)) " "
            small {
                @match basis {
                    EvidenceRef::Proxy(_) => "the reference's claims from ",
                    EvidenceRef::Citing(_) => "the sentences that cite ",
                    _ => {},
                }
                bdi { (basis.source_ids().join(", ")) }
                @if matches!(finding.channel, Channel::Speech | Channel::Frames) {
                    ", " (format!("{:?}", finding.channel).to_lowercase())
                }
            }
            @if let Some(passage) = &finding.passage { blockquote dir="auto" { (passage) } }
        } @else if item.failure().is_none() {
            small { @if item.checks.iter().any(|checked| checked.1.unlabelled) { "no label" } @else { "no evidence" } }
        }
        @if let Some(reason) = item.failure() { " " small { (reason) } }
    }
}
