use proptest::prelude::*;

use super::*;

fn passages(ids: &[&str]) -> Vec<Passage> {
    ids.iter().map(|&id| Passage { id: id.into(), text: id.into(), relevant: None }).collect()
}

fn restyled(text: &str, ids: &[&str]) -> (String, [usize; 3]) {
    let (text, counts) = CitationStyle::default().restyled(text, &passages(ids));
    (text, [counts.read, counts.not_understood, counts.unmatched])
}

/// Each style's mark, what stands between its ids, and whether each id has a mark of its own.
const STYLES: [(&str, &str, bool); 20] = [
    ("[^#]", "", true),
    (" [doc #]", ", doc ", false),
    (" [Document #]", " ", true),
    (" [Sources #]", " and ", false),
    (" [source_#]", "", true),
    (" [D#]", "", true),
    (" [ID: #]", "; ", false),
    (" (Source: #)", ", ", false),
    (" (Source: [#])", "], [", false),
    (" (see passage #)", " ", true),
    ("（来源：#）", "、", false),
    (" [#](https://example.org/a_(b))", ", ", true),
    (" [[#]](#note)", "", true),
    (" (https://example.org/doc/#)", " ", true),
    ("【#】", "", true),
    ("【4:#†notes.pdf】", "", true),
    ("［#］", "，", false),
    ("<cite id=\"#\"/>", "", true),
    ("<sup>[#]</sup>", ",", false),
    (" \\cite{#}", ",", false),
];

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(17),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Models and features see an answer only as it is after this step.
    #[test]
    fn any_style_gives_the_text_of_ours(
        sentences in prop::collection::vec(
            ("[A-Z][a-zé]{3,8}( [a-z]{6,9}| 1802| `x\\[1\\]`){0,4} mills", prop::collection::vec(1..=12_usize, 0..4), 0..STYLES.len()),
            1..5,
        ),
        from_zero: bool,
    ) {
        let ids = Vec::from_iter((1..=12).map(|id| id.to_string()));
        let passages = passages(&Vec::from_iter(ids.iter().map(String::as_str)));
        let (mut ours, mut theirs) = (String::new(), String::new());
        for (words, cited, style) in &sentences {
            let (mark, between, is_single) = STYLES[*style];
            let numbers = |less: usize| Vec::from_iter(cited.iter().map(|id| (id - less).to_string()));
            let numbers_of_theirs = numbers(usize::from(from_zero));
            let marked = |ids: &str| mark.replacen('#', ids, 1);
            let marks = match is_single {
                true => Vec::from_iter(numbers_of_theirs.iter().map(|id| marked(id))).join(between),
                false => marked(&numbers_of_theirs.join(between)),
            };
            let gap = format!("]{between}{}[", if mark.starts_with(' ') { " " } else { "" });
            let marks = [format!(" [{}]", numbers(0).join(if is_single { &gap } else { ", " })), marks];
            let [our_marks, their_marks] = marks.map(|marks| if cited.is_empty() { String::new() } else { marks });
            ours += &format!("{words}{our_marks}. ");
            theirs += &format!("{words}{their_marks}. ");
        }
        let style = CitationStyle { first: from_zero.then_some(0), ..CitationStyle::default() };
        let expected = CitationStyle::default().restyled(&ours, &passages);
        prop_assert_eq!(&expected.0, &ours);
        prop_assert_eq!(style.restyled(&theirs, &passages), expected);
    }
}

#[test]
fn other_marks_are_read_too() {
    for (written, expected) in [
        ("Stone [1-3].", "Stone [1, 2, 3]."),
        ("Stone [1]–[3].", "Stone [1, 2, 3]."),
        ("Stone [٢].", "Stone [2]."),
        ("Stone.¹ Owls².", "Stone. [1] Owls [2]."),
        ("石【1】。", "石[1]。"),
        ("<cite id='2'>Stone</cite>.", "Stone [2]."),
        ("Stone<ref>3</ref>.", "Stone [3]."),
        ("Stone[^1].\n\n[^1]: The ledger.", "Stone [1]."),
        ("Stone (as noted [doc 2], it seems).", "Stone (as noted [2], it seems)."),
    ] {
        assert_eq!(restyled(written, &["1", "2", "3"]).0, expected);
    }
    let ids = ["doc_7", "https://example.org/mill"];
    let written = "Stone (doc_7), [Doc 7] and [a page](https://example.org/mill) [doc_8].";
    let expected = "Stone [doc_7], [doc_7] and a page [https://example.org/mill] [doc_8].";
    assert_eq!(restyled(written, &ids), (expected.into(), [3, 0, 1]));
}

#[test]
fn our_own_marks_stay_as_they_are_spaced() {
    for text in ["Stone[1][2] [3].", "Stone [1,2; 3].", "Stone [ 1, 2, 3, p. 4]."] {
        assert_eq!(restyled(text, &["1", "2", "3"]), (text.into(), [3, 0, 0]));
    }
}

#[test]
fn brackets_that_are_no_citation_stay_in_the_text() {
    let passages = passages(&["1", "2", "3"]);
    for text in [
        r#"{"sizes": [1, 2], "grid": [[1], [2]], "names": ["1"]}"#,
        "[1, 2, 3]",
        "Use `a[1]`, x[2] or f([1, 2]), and set v = [3].",
        "```\nrows[1-2]\n```",
        "It lies in [0, 1], and items[7] is last.",
        "The grid [[1, 2], [3, 1]] is square.",
        "It has 3 km² and 10³ cubic metres³, x<sup>2</sup> [sic] [2020] [1914-1918].",
        "It is (1) tall and (2) old (source of pride) (ID: 2). See [the guide](https://example.org/2).",
    ] {
        assert_eq!(restyled(text, &["1", "2", "3"]), (text.into(), [0; 3]), "{text}");
        assert_eq!(Cited::new(text, &passages).text, text);
    }
}
