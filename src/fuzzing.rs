//! What must hold of the parsers on any bytes. The fuzzers in `fuzz/` and the property tests
//! below both call these.

use std::path::PathBuf;

use crate::input::{ReadContext, ReadOptions, Shown, for_each_row, read_answers, read_verdicts};
use crate::record::{Passage, Verdict};
use crate::score::verdict::last_verdict;
use crate::text::citation::{CitationStyle, Cited, pool, recall_and_map};
use crate::text::layout::Layout;
use crate::text::sentences::cited_sentences;

/// The first line lists the passages' ids, and the rest is an answer.
pub fn citations(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (ids, text) = text.split_once('\n').unwrap_or(("1 2", &text));
    let mut ids: Vec<_> = ids.split_whitespace().collect();
    ids.sort_unstable();
    ids.dedup();
    let passage = |(at, id): (usize, &&str)| Passage {
        id: (*id).into(),
        text: format!("passage {at}"),
        relevant: Some(at % 2 == 0),
    };
    let passages: Vec<_> = ids.iter().enumerate().map(passage).collect();

    let layout = Layout::of(text);
    assert!(layout.body.len() <= text.len() + 2 && text.contains(layout.reason));
    let cited = Cited::new(&layout.body, &passages);
    assert!(cited.text.len() <= layout.body.len());
    assert!(cited.citations.is_sorted_by_key(|&(offset, _)| offset));
    for &(offset, passage) in &cited.citations {
        assert!(cited.text.is_char_boundary(offset) && passage < passages.len());
    }
    if let Some((recall, map)) = recall_and_map(&cited.ranking(), &passages) {
        assert!(0.0 <= map && map <= recall && recall <= 1.0);
    }
    for language in ["en", "th"] {
        let sentences = cited_sentences(&cited, language);
        assert!(sentences.iter().all(|sentence| !sentence.text.is_empty()));
    }

    // The counts are those of the marks that are read, and a text with none is left alone.
    let patterns = [regex::Regex::new("@([^@]*)@").expect("a valid pattern")];
    for (patterns, first) in [(&[][..], None), (&patterns, Some(0))] {
        let style = CitationStyle { patterns, first };
        let (restyled, counts) = style.restyled(text, &passages);
        if first.is_none() {
            let cited = Cited::new(text, &passages);
            assert_eq!(
                [counts.read, counts.unmatched],
                [cited.citations.len(), cited.dangling.len()]
            );
            assert!(restyled == text || cited.text != text);
        }
        assert!(style.first_number(&[(text, &passages)]).is_none_or(|first| first <= 1));
    }

    // Renumbering for a judge leaves a text that cites nothing alone.
    let pooled = pool([(text, &passages), ("", &[])]);
    assert_eq!(pooled.passages.len(), passages.len());
    assert!(pooled.answers[0] == text || Cited::new(text, &passages).text != text);
}

/// As a judge's reply, and as a file of verdicts.
pub fn verdicts(bytes: &[u8]) {
    let reply = String::from_utf8_lossy(bytes);
    let _ = last_verdict(&reply);
    let verdict = last_verdict(&format!("{reply}\n[[B]]"));
    assert_eq!(verdict, Ok(crate::record::Winner::ModelB), "the last verdict counts");

    let Ok(set) = with_files(bytes, |paths, reading| read_verdicts(paths, None, reading)) else {
        return;
    };
    assert!(set.verdicts.is_sorted_by(|a, b| Verdict::order(a, b).is_le()));
    for verdict in &set.verdicts {
        assert!(verdict.a != verdict.b && verdict.a.max(verdict.b) < set.index.systems.len());
        assert!(verdict.query < set.index.queries.len() && (0.0..=1.0).contains(&verdict.score()));
        assert!((verdict.winner.score() - 0.5) * (verdict.score() - 0.5) >= 0.0);
    }
}

/// As files of preferences, answers and queries, in any layout.
pub fn layouts(bytes: &[u8]) {
    let _ = with_files(bytes, |paths, reading| {
        for_each_row(&paths[0], reading, |row| {
            if let Some(Ok(preference)) =
                row.preference(Shown { rubric: true, reference: true }, reading)?
            {
                assert!((1..preference.responses.len()).contains(&preference.correct));
            }
            Ok(())
        })
    });
    let Ok(set) = with_files(bytes, |paths, reading| read_answers(paths, None, reading)) else {
        return;
    };
    let keys: Vec<_> = set.answers.iter().map(|answer| (answer.query, answer.system)).collect();
    assert!(keys.is_sorted_by(|a, b| a < b), "no system answers a query twice");
    for answer in &set.answers {
        let (query, system) = (set.query_of(answer), &set.index.systems[answer.system]);
        assert!(![&*answer.question, &query.id, &query.language, system].contains(&""));
    }
}

/// As a GGUF file. It is opened as a model or refused, with exit code 2.
pub fn gguf(bytes: &[u8]) {
    let path = FOLDER.with(|folder| folder.path().join("model.gguf"));
    std::fs::write(&path, bytes).expect("a temporary file");
    match crate::load::open(&path.to_string_lossy(), &Default::default(), None) {
        Ok(model) => drop(model.text.tokenizer.encode_text("A text, in ünïcode.")),
        Err(error) => assert_eq!(error.exit_code(), 2, "{error}"),
    }
}

thread_local! {
    static FOLDER: tempfile::TempDir = tempfile::tempdir().expect("a temporary folder");
}

/// A form feed parts `bytes` into two files. Any refusal must be one of the input, with exit code 2.
fn with_files<T>(
    bytes: &[u8],
    read: impl FnOnce(&[PathBuf], &ReadContext) -> crate::error::Result<T>,
) -> crate::error::Result<T> {
    let write = |(name, part): (&str, &[u8])| {
        let path = FOLDER.with(|folder| folder.path().join(name));
        std::fs::write(&path, part).expect("a temporary file");
        path
    };
    let parts = bytes.splitn(2, |&byte| byte == b'\x0c');
    let paths: Vec<_> = ["first", "second"].into_iter().zip(parts).map(write).collect();
    let hints = ReadOptions { systems: vec!["named".into()], ..ReadOptions::default() };
    let result = read(&paths, &ReadContext::new(hints, vec![], vec![]));
    result.inspect_err(|error| assert_eq!(error.exit_code(), 2, "{error}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};

    use crate::input::files_below;

    /// The samples of every layout, each with a few stretches replaced by troublesome text.
    fn damaged_samples() -> impl Strategy<Value = Vec<u8>> {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/layouts");
        let files = files_below(folder.as_ref()).unwrap();
        let samples = files.iter().filter_map(|path| std::fs::read_to_string(path).ok());
        let patch = r#"(null|""|\[\]|\{\}|-1|1e999|"|'|,|;|\n|\\|\[|é|\|){0,2}"#;
        let edits = prop::collection::vec((any::<Index>(), 0..12_usize, patch), 0..3);
        (select(samples.collect::<Vec<_>>()), edits).prop_map(|(sample, edits)| {
            let mut bytes = sample.into_bytes();
            for (at, length, patch) in edits {
                let start = at.index(bytes.len());
                bytes.splice(start..bytes.len().min(start + length), patch.into_bytes());
            }
            bytes
        })
    }

    /// GGUF files with a few troublesome numbers in their headers, outside the long lists of tokens.
    fn damaged_ggufs() -> impl Strategy<Value = Vec<u8>> {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/gguf");
        let files = files_below(folder.as_ref()).unwrap().into_iter();
        let files = Vec::from_iter(files.filter(|path| path.ends_with("model.gguf")));
        let number = select(vec![0, 1, 2, 3, 9, 33, 255, 256, 4096, 1 << 24, 1 << 31, u32::MAX]);
        let edits =
            prop::collection::vec((any::<bool>(), 0..1500_usize, 1..=4_usize, number), 1..3);
        (select(files), edits).prop_map(|(path, edits)| {
            let mut bytes = std::fs::read(path).unwrap();
            let tensors = bytes.windows(4).position(|part| part == b"blk.").unwrap();
            for (is_tensor, at, len, number) in edits {
                let at = at + if is_tensor { tensors - 150 } else { 0 };
                bytes[at..at + len].copy_from_slice(&number.to_le_bytes()[..len]);
            }
            bytes
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 1000,
            rng_seed: proptest::test_runner::RngSeed::Fixed(9),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn citations_hold_in_any_text(text in r"(\[|\]|【|】|1|2|, |\. | |\n|##|Answer:|Reason|\(|\)|\^|-|doc |<cite |>|</cite>|²|`|。|น้ำ|\PC){0,40}") {
            super::citations(text.as_bytes());
        }

        #[test]
        fn the_last_verdict_counts_after_any_reply(text in r#"(\[\[|\]\]|A|B|tie|\[RESULT\]|Result:|"score":|\[Response |\]|Assistant |İ| |\PC){0,20}"#) {
            super::verdicts(text.as_bytes());
        }

        #[test]
        fn a_damaged_file_is_read_soundly_or_refused(bytes in damaged_samples()) {
            super::layouts(&bytes);
            super::verdicts(&bytes);
        }

        #[test]
        fn a_damaged_gguf_file_is_opened_or_refused(bytes in damaged_ggufs()) {
            super::gguf(&bytes);
        }
    }
}
