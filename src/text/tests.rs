use proptest::prelude::*;
use serde::Deserialize;

use super::citation::{Cited, pool, recall_and_map};
use super::evidence::{Sources, Wording, coverage};
use super::layout::Layout;
use super::sentences::{cited_sentences, sentences};
use super::{bleu, perturb, porter, rouge, words};
use crate::record::Passage;

/// Made by `scripts/fixtures/text_metrics.py` from sacreBLEU, rouge-score, NLTK and trec_eval.
#[derive(Deserialize)]
struct Reference {
    overlaps: Vec<Overlap>,
    stems: Vec<(String, String)>,
    rankings: Vec<Ranking>,
}

#[derive(Deserialize)]
struct Overlap {
    answer: String,
    reference: String,
    bleu: f64,
    /// Absent beyond ASCII, which rouge-score drops.
    rouge_l: Option<f64>,
    stemmed_rouge_l: Option<f64>,
}

#[derive(Deserialize)]
struct Ranking {
    relevant: Vec<bool>,
    cited: Vec<usize>,
    recall: f64,
    map: f64,
}

fn reference() -> Reference {
    serde_json::from_str(include_str!("../../tests/fixtures/ranking/text.json")).unwrap()
}

fn passages(entries: &[(&str, &str)]) -> Vec<Passage> {
    entries
        .iter()
        .map(|&(id, text)| Passage { id: id.into(), text: text.into(), relevant: None })
        .collect()
}

fn assert_overlap(case: &Overlap) {
    let Overlap { answer, reference, .. } = case;
    assert!((bleu::bleu(answer, reference) - case.bleu).abs() < 1e-9, "{answer:?} {reference:?}");
    for (language, expected) in [("und", case.rouge_l), ("en", case.stemmed_rouge_l)] {
        let ours =
            rouge::rouge_l(&rouge::stems(answer, language), &rouge::stems(reference, language));
        assert!(
            expected.is_none_or(|expected| (ours - expected).abs() < 1e-9),
            "{answer:?} {reference:?}"
        );
    }
}

#[test]
fn bleu_and_rouge_match_sacrebleu_and_rouge_score() {
    reference().overlaps.iter().for_each(assert_overlap);
}

#[test]
fn stems_match_nltk() {
    for (word, stem) in reference().stems {
        assert_eq!(porter::stem(&word), stem, "{word}");
    }
}

#[test]
fn recall_and_map_match_trec_eval() {
    for case in reference().rankings {
        let passage = |(n, &relevant)| Passage {
            id: format!("d{n}#1"),
            text: String::new(),
            relevant: Some(relevant),
        };
        let passages: Vec<_> = case.relevant.iter().enumerate().map(passage).collect();
        let text: String = case.cited.iter().map(|n| format!("A claim [d{n}#1]. ")).collect();
        let (recall, map) =
            recall_and_map(&Cited::new(&text, &passages).ranking(), &passages).unwrap();
        assert!((recall - case.recall).abs() < 1e-9 && (map - case.map).abs() < 1e-9);
    }
    assert_eq!(recall_and_map(&[0], &passages(&[("1", "unlabelled")])), None);
}

#[test]
fn lists_of_ids_are_citations_and_other_brackets_are_text() {
    let passages = passages(&[("12#3", ""), ("45#6", ""), ("doc-a", "")]);
    let cited = Cited::new("One [45#6, 12#3,] two [sic] [0.1] three【doc-a】 [45#6].", &passages);
    assert_eq!(cited.text, "One two [sic] [0.1] three.");
    assert_eq!(cited.ranking(), [1, 0, 2]);
}

#[test]
fn a_citation_belongs_to_its_own_sentence() {
    let passages = passages(&[("1", ""), ("2", ""), ("3", "")]);
    let cited =
        Cited::new("Dr. Ray left [1]. She ran. [2] It rained.\n- [3] Snow fell.", &passages);
    let found: Vec<_> =
        cited_sentences(&cited, "en").into_iter().map(|s| (s.text, s.cites)).collect();
    let expected = [
        ("Dr. Ray left.", vec![0]),
        ("She ran.", vec![1]),
        ("It rained.", vec![]),
        ("Snow fell.", vec![2]),
    ];
    assert_eq!(found, expected.map(|(text, cites)| (text.to_owned(), cites)));
}

#[test]
fn sentences_and_words_are_found_in_every_script() {
    assert_eq!(sentences("川は北へ流れる。橋は三つある", "ja").len(), 2);
    assert_eq!(sentences("नदी उत्तर की ओर बहती है।", "hi").len(), 1);
    assert_eq!(sentences("แม่น้ำไหลไปทางเหนือ", "th").len(), 1);
    assert_eq!(sentences(&"แม่น้ำไหลไปทางเหนือ ".repeat(6), "th").len(), 2);
    assert_eq!(words::words("नदी उत्तर की ओर।"), ["नदी", "उत्तर", "की", "ओर"]);
    assert_eq!(words::words("东京是日本的首都。"), ["东京", "是", "日本", "的", "首都"]);
}

#[test]
fn the_layout_survives_blank_lines_and_other_spellings() {
    for text in [
        "##Reason: One.\n\nTwo.\n\n##Answer: Three.",
        "## Reason\nOne.\n\nTwo.\n## Answer\nThree.",
        "**Reason:** One.\n\nTwo.\r\n**Answer**: Three.",
        "One.\n\nTwo. ##answer：Three.",
    ] {
        let layout = Layout::of(text);
        assert_eq!((layout.reason, layout.answer), ("One.\n\nTwo.", Some("Three.")), "{text}");
        assert_eq!(layout.body, "One.\n\nTwo.\nThree.");
    }
    assert_eq!(Layout::of("Reason: So it says [1]. Answer: Paris").answer, Some("Paris"));
    let plain = "The answer: for one reason: none.";
    assert_eq!((Layout::of(plain).reason, Layout::of(plain).answer), (plain, Some(plain)));
    assert_eq!(Layout::of("##Reason: It broke o").answer, None);
}

#[test]
fn pooling_merges_by_text_and_remaps_citations() {
    let ours = passages(&[("1", "rivers"), ("2", "bridges")]);
    let theirs = passages(&[("1", "bridges"), ("2", "mills")]);
    let pooled = pool([("A [1, 2] [3].", &ours), ("B [1][2, 99].", &theirs)]);
    assert_eq!(pooled.passages, passages(&[("P1", "bridges"), ("P2", "rivers"), ("P3", "mills")]));
    assert_eq!(pooled.answers, ["A [P2, P1] [3].", "B [P1][P3, 99]."]);
    assert_eq!(pool([("", &theirs), ("", &ours)]).passages, pooled.passages);
    assert_eq!(pool([("A [1].", &ours), ("B [2].", &ours)]).answers, ["A [1].", "B [2]."]);
}

#[test]
fn evidence_comes_from_the_cited_passages() {
    let passages =
        passages(&[("1", "Cats purr. The mill was built in 1802."), ("2", "Owls hunt.")]);
    let sources = Sources::new(&passages, "en");
    let evidence = sources.pick("The mill was built in 1802.", "", &[]).unwrap();
    assert_eq!((evidence.premise.as_str(), evidence.overlap), ("The mill was built in 1802.", 1.0));
    assert_eq!(sources.pick("The mill was built in 1802.", "", &[1]).unwrap().overlap, 0.0);
    let invented =
        |question| sources.pick("The mill was built in Peru.", question, &[]).unwrap().overlap;
    assert!(invented("") > 0.7 && invented("The mill was built in what place?") == 0.0);
}

#[test]
fn new_numbers_and_names_are_found_in_any_script_and_grouping() {
    let passages = passages(&[("1", "Lake Baikal is 1,642 m deep."), ("2", "यह १९३२ में खुला।")]);
    let wording = Wording::new(&passages, "How deep was it in 2020?");
    assert!(wording.has_numbers_of("In 2020 it was 1642 m, or 1.642 km, as in 1932."));
    assert!(!wording.has_numbers_of("It is 1,643 m deep."));
    assert!(
        wording.has_names_of("Surely Baikal's depth is great.")
            && !wording.has_names_of("It is Lake Geneva.")
    );
}

#[test]
fn a_fact_is_covered_once_and_echoing_the_question_covers_none() {
    let covered =
        |claims: &[(&str, f64)]| coverage(claims, &["Mills grind corn."], "Mills?").unwrap();
    assert_eq!(covered(&[("Mills grind corn.", 0.5), ("Mills grind corn.", 0.25)]), 0.5);
    assert_eq!(covered(&[("Mills.", 1.0)]), 0.0);
}

#[test]
fn changing_facts_spares_citations_and_list_numbers() {
    let passages = passages(&[("1", "")]);
    let change = |text| perturb::change_facts(text, &passages);
    assert_eq!(change("1. Built in 1802 [1].").unwrap(), "1. Built in 5346 [1].");
    assert_eq!(change("It lies in Peru [1].").unwrap(), "It lies in Brundel [1].");
    assert_eq!(change("It is blue [1]."), None);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_text_breaks_the_parsers(text in r"(\[|\]|【|】|1|2|, |\. | |\n|##|\*\*|Answer|Reason|:|：|- |é|İ|。|川|น้ำ|\PC){0,40}") {
        let passages = passages(&[("1", "a"), ("2", "b")]);
        let cited = Cited::new(&Layout::of(&text).body, &passages);
        prop_assert!(cited.citations.iter().all(|&(offset, _)| cited.text.is_char_boundary(offset)));
        prop_assert!(cited_sentences(&cited, "en").iter().all(|sentence| !sentence.text.is_empty()));
        prop_assert_ne!(perturb::change_facts(&text, &passages), Some(text.clone()));
        let score = bleu::bleu(&text, &text);
        prop_assert!(text.trim().is_empty() || (score - 1.0).abs() < 1e-12);
    }
}
