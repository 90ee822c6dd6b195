use serde::Deserialize;

use super::*;

#[derive(Debug, PartialEq, Deserialize)]
struct Sample {
    query_id: String,
    score: Option<f64>,
}

fn read(name: &str, bytes: &[u8]) -> Result<Vec<Sample>> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), bytes).unwrap();
    read_rows(&folder.path().join(name), &ReadContext::default())?.iter().map(Row::parse).collect()
}

#[test]
fn every_way_of_saving_a_file_reads_alike() {
    let expected =
        [("7", Some(0.5)), ("é", None)].map(|(id, score)| Sample { query_id: id.into(), score });
    let utf16: Vec<_> = "\u{feff}query_id\tscore\r\n7\t0.5\r\né\t\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for (name, bytes) in [
        ("a.jsonl", "\u{feff}{\"query_id\": 7, \"score\": 0.5}\r\n\r\n{\"query_id\": \"é\"}".as_bytes()),
        ("a.json", "[\n{\"Query_ID\": 7.0,\n\"score\": \"0.5\"},\n{\"query_id\": \"é\", \"score\": null}\n]\n".as_bytes()),
        ("a.csv", "\u{feff}Query ID;Score\r\n\r\n7;0,5\r\n;\r\né;\r\n".as_bytes()),
        ("a", ",query_id,score,\n0,\"7\", 0.5,\n1,é,,".as_bytes()),
        ("a.csv", "sep=;\rquery_id;score\r7;0,5\ré;".as_bytes()),
        ("a.csv", "score, query_id\n0.5, 7\n, é".as_bytes()),
        ("a.csv", "Votes, round 2, final\nExported;today;\n\nquery_id;score;note\n7;0,5;\né;;".as_bytes()),
        ("a.csv", "query_id,score\n7,0.5\n\u{feff}query_id,score\né,".as_bytes()),
        ("a.txt", &utf16),
    ] {
        assert_eq!(read(name, bytes).unwrap(), expected, "{name}");
    }
}

#[test]
fn a_fault_is_named_with_its_line() {
    for (name, bytes, expected) in [
        (
            "a.jsonl",
            &b"{\"query_id\": 1}\n\n{\"query_id\": \"\xe9\"}"[..],
            "a.jsonl, line 3: the text is not UTF-8",
        ),
        ("a.csv", b"query_id\r\n1\r\n\xe9", "a.csv, line 3: the text is not UTF-8"),
        ("a.jsonl", b"{\"query_id\": 1}\n{\"query_id\": ", "a.jsonl, line 2: bad JSON"),
        (
            "a.json",
            b"[{\"query_id\": 1},\n\n{\"id\": 2}]",
            "a.json, line 3: missing field `query_id`; the row has: id",
        ),
        ("a.json", b"[{\"query_id\": 1},", "the array never closes"),
        (
            "a.csv",
            b"query_id,score\r\n\r\n1,1\r\n2,NaN\r\n",
            "a.csv, line 4: field `score`: expected a number",
        ),
        ("a.csv", b"score,query_id\n1,\"open\n2,b\n", "a.csv, line 2: a quote opens"),
        ("a.csv", b"query_id,score\n1,0,5\n", "a.csv, line 2: the row has 3 cells"),
        (
            "a.csv",
            b"Votes\n\nquery_id,score\n\"a\nb\",1\n\"c\nd\",x",
            "a.csv, line 6: field `score`",
        ),
        ("a.csv", b"query_id;score\n1;0,5\n2;1.200", "line 3: field `score`: \"1.200\" could have"),
        ("a.csv", b"query_id,Query_ID\n1,2\n", "the column `query_id` appears twice"),
        ("a.csv", b"query_id,score\n1,2\nTotal,2\n", "line 3: `Total` is a row of totals"),
        ("a.csv", b"query_id,score\n", "a.csv: the file has no rows"),
    ] {
        let error = read(name, bytes).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_language_has_one_code() {
    for written in ["de", " DE", "deu_Latn", "German.", "ｄｅ"] {
        assert_eq!(language_code(written), "de");
    }
    assert_eq!(
        ["zh_TW", "pt-BR", "hin_Latn", ""].map(language_code),
        ["zh-tw", "pt-br", "hi-latn", "und"]
    );
}

#[test]
fn a_number_is_read_as_any_country_writes_it() {
    use super::number::{Decimals, number_in};
    for written in [
        "1234.5",
        "1234,5",
        "1,234.5",
        "1.234,5",
        "1\u{202f}234,5",
        "1'234.5",
        "١٢٣٤٫٥",
        "１２３４．５",
        "123450%",
    ] {
        assert_eq!(number_in(written, Decimals::Points), Ok(1234.5), "{written}");
    }
    assert_eq!(
        ["−0,125", "1,23,456.0"].map(|one| number_in(one, Decimals::Points)),
        [Ok(-0.125), Ok(123_456.0)]
    );
    assert_eq!(number_in("1,234", Decimals::Either), Ok(1.234));
    assert!(number_in("1,234", Decimals::Points).unwrap_err().contains("write 1234, or 1.2340"));
    assert!(
        ["1,2,3", "1 2", "-", ".", "inf", "1.2.3"].iter().all(|one| number_in(
            one,
            Decimals::Points
        )
        .is_err())
    );
}
