//! Other tools' files. `scripts/fixtures/layouts.py` writes one data set in every layout.

use std::fs;
use std::io::Write;

use flate2::write::GzEncoder;

use super::*;

const SAMPLES: &str = "@tests/fixtures/layouts";

fn ours(name: &str) -> Vec<Value> {
    let text = fs::read_to_string(repository("tests/fixtures/layouts/ours").join(name)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The answers as a run keeps them, with only `fields`, in a fixed order.
fn kept(rows: &[Value], fields: &str) -> Vec<String> {
    let field = |row: &Value, name: &str| match name {
        "texts" => items(&row["passages"]).iter().map(|passage| passage["text"].clone()).collect(),
        "ids" => items(&row["passages"]).iter().map(|passage| passage["id"].clone()).collect(),
        "query_id" if row[name].is_number() => json!(row[name].to_string()),
        _ => row[name].clone(),
    };
    let line = |row| fields.split(' ').map(|name| field(row, name)).collect::<Value>().to_string();
    let mut lines: Vec<_> = rows.iter().map(line).collect();
    lines.sort();
    lines
}

fn strengths(board: &Value) -> Value {
    let pair = |standing: &Value| {
        (standing["system"].as_str().unwrap().to_owned(), standing["strength"].clone())
    };
    Value::Object(items(&board["systems"]).iter().map(pair).collect())
}

#[test]
fn every_layout_of_answers_reads_as_ours_does() {
    let sandbox = Sandbox::new();
    let everything = "query_id language reference passages";
    for (files, layout, more) in [
        ("ours/answers.csv", "dikast", everything),
        ("ours/answers.xlsx", "dikast", everything),
        ("ours/answers.parquet", "dikast", everything),
        ("mirage-bench", "MIRAGE-Bench", "query_id language passages"),
        ("alpaca-eval", "AlpacaEval", "query"),
        ("alpaca-eval/annotations.json", "AlpacaEval", "query"),
        ("arena-hard", "Arena-Hard", "query_id"),
        ("arena-hard-2024", "Arena-Hard 2024", "query_id"),
        ("mt-bench", "MT-Bench", "query_id reference"),
        ("rakuda", "Rakuda", "query_id"),
        ("chatbot-arena", "Chatbot Arena", "query_id language"),
        ("chatbot-arena-55k", "Chatbot Arena", "query_id"),
        ("ragas", "RAGAS", "reference passages"),
        ("deepeval", "DeepEval", "reference passages"),
        ("open-rag-eval", "open-rag-eval", "query_id ids texts"),
        ("openai-messages", "OpenAI messages", "query"),
        ("openai-batch", "OpenAI batch", "query_id"),
        ("openai-responses", "OpenAI batch", "query_id"),
        ("deepeval-runs", "DeepEval", "reference passages"),
        ("inspect", "Inspect", "query_id reference"),
        ("promptfoo", "promptfoo", "query_id"),
        ("wildbench", "WildBench", "query_id"),
        ("sharegpt", "ShareGPT", "query_id"),
    ] {
        let (rows, said) = read(&sandbox, &format!("{SAMPLES}/{files}"));
        let fields = format!("query system answer {more}");
        assert_eq!(kept(&rows, &fields), kept(&ours("answers.jsonl"), &fields), "{files}");
        assert!(said.contains(&format!("(layout: {layout})")), "{files}: {said}");
    }
}

#[test]
fn citations_that_count_from_zero_reach_the_right_passage() {
    let sandbox = Sandbox::new();
    for (files, suffix) in [("trec-rag", ""), ("trec-auto-judge", ""), ("crowdrag", "-news")] {
        let mut expected = ours("answers.jsonl");
        for row in &mut expected {
            row["answer"] = json!(row["answer"].as_str().unwrap().replace("[1]", "[0]"));
            row["system"] = json!(format!("{}{suffix}", row["system"].as_str().unwrap()));
            (0..2).for_each(|at| row["passages"][at]["id"] = json!(at.to_string()));
        }
        let fields = "query_id query system answer ids texts";
        let (rows, _) = read(&sandbox, &format!("{SAMPLES}/{files}"));
        assert_eq!(kept(&rows, fields), kept(&expected, fields), "{files}");
    }
    let runs = format!("{SAMPLES}/trec-rag/2024.jsonl {SAMPLES}/trec-rag/2025-format-1.jsonl");
    assert!(read(&sandbox, &runs).1.contains("name their passages only by id"));
    sandbox.write("corpus.tsv", "docid\ttext\ndoc_1#0\tA mill.\n");
    sandbox.assert_refused(
        &format!("arena {runs} {PLAIN} --passages corpus.tsv"),
        "2024.jsonl, line 1: no other file has the passage `doc_1#1`",
    );
}

#[test]
fn every_layout_of_verdicts_ranks_as_ours_does() {
    let sandbox = Sandbox::new();
    let rank =
        |files: &str| sandbox.json(&format!("rank {SAMPLES}/{files} --prior 0 --bootstrap 0"));
    let expected = strengths(&rank("ours/verdicts.jsonl"));
    for (files, verdicts, queries) in [
        ("mirage-bench", 6, 2),
        ("alpaca-eval", 6, 2),
        ("arena-hard", 12, 2),
        ("mt-bench", 6, 2),
        ("mt-bench-grades", 6, 2),
        ("rakuda", 6, 2),
        ("chatbot-arena", 6, 2),
        ("chatbot-arena-55k", 6, 2),
        ("comparia", 6, 2),
        ("evalica", 6, 6),
        ("crowdrag --map system=kind", 6, 2),
    ] {
        let board = rank(files);
        assert_eq!((&board["verdicts"], &board["queries"]), (&json!(verdicts), &json!(queries)));
        assert_fit(&board, &expected);
    }
    for files in ["mirage-bench", "alpaca-eval", "arena-hard", "mt-bench", "chatbot-arena"] {
        let both = format!("{SAMPLES}/{files} --verdicts {SAMPLES}/{files}");
        let run = sandbox.json(&format!("arena {both} --features none --prior 0 --out {files}"));
        assert_fit(&run, &expected);
    }

    let against_ash = ours("verdicts.jsonl").into_iter().filter(|row| row["model_a"] == "ash");
    sandbox
        .write_rows("v.jsonl", &against_ash.flat_map(|row| [row.clone(), row]).collect::<Vec<_>>());
    let old = format!("rank {SAMPLES}/arena-hard-2024");
    assert_fit(
        &sandbox.json(&format!("{old} --system ash")),
        &strengths(&sandbox.json("rank v.jsonl")),
    );
    sandbox.assert_refused(&old, "does not name the baseline");
}

#[test]
fn alpaca_evals_ties_and_failures_are_told_apart() {
    let sandbox = Sandbox::new();
    let row = |(at, preference)| json!({"instruction": format!("Q{at}"), "generator_1": "base", "generator_2": "ours", "preference": preference});
    let preferences = [json!(2), json!(1), json!(0), json!(1.5), json!(null)];
    let rows: Value = preferences.into_iter().enumerate().map(row).collect();
    sandbox.write("annotations.json", &rows.to_string());
    let board = sandbox.json("rank annotations.json --max-unscored 0.5");
    assert_eq!((&board["verdicts"], &board["unscored"]), (&json!(4), &json!(1)));
    assert_fit(&board, &json!({"base": 0, "ours": 0}));

    sandbox.write("annotations.json", &row((0, json!(1.75))).to_string());
    assert_fit(
        &sandbox.json("rank annotations.json --prior 0"),
        &json!({"ours": 3_f64.ln() / 2.0}),
    );
    sandbox.write("annotations.json", &row((0, json!(3))).to_string());
    sandbox.assert_refused("rank annotations.json", "line 1: `preference` is 3; accepted");
}

#[test]
fn strong_verdicts_count_three_times_and_failed_games_never() {
    let sandbox = Sandbox::new();
    let row = |games| json!({"uid": "q", "model": "ours", "baseline": "base", "games": games});
    let rows =
        [row(json!([{"score": "B>>A"}, {"score": "B>A"}])), row(json!([null, {"score": null}]))];
    sandbox.write_rows("j.jsonl", &rows);
    let board = sandbox.json("rank j.jsonl --prior 0 --max-unscored 0.5");
    assert_eq!((&board["verdicts"], &board["unscored"]), (&json!(4), &json!(2)));
    assert_fit(&board, &json!({"ours": 3_f64.ln() / 2.0}));
    sandbox.write_rows("j.jsonl", [&row(json!([{"score": "A>>>B"}]))]);
    sandbox.assert_refused("rank j.jsonl", "unknown score `A>>>B`; accepted: A>>B");

    sandbox.write("m.csv", "model_1,model_2,g1_winner,g2_winner\nx,y,model_1,error\nx,y,tie,tie\n");
    assert_eq!(sandbox.json("rank m.csv --max-unscored 0.5")["unscored"], 1);
}

#[test]
fn a_failed_call_is_left_out_and_counted() {
    let sandbox = Sandbox::new();
    let failures = [
        json!({"question_id": 1, "model_id": "dead", "choices": [{"turns": ["Fine.", "$ERROR$"]}]}),
        json!({"custom_id": "1", "response": null, "error": {"code": "timeout"}}),
        json!({"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "<think>Hm"}]}),
    ];
    for row in &failures {
        sandbox.write_rows("failed.jsonl", [row]);
        let run = sandbox.json(&format!("arena {SAMPLES}/mt-bench failed.jsonl {PLAIN}"));
        assert!(
            warns(&run, "left out: 1, the first in failed.jsonl, line 1") && order(&run).len() == 3
        );
    }
}

#[test]
fn flags_and_joined_files_fill_the_gaps() {
    let sandbox = Sandbox::new();
    let answers = ours("answers.jsonl");
    let bare = |row: &Value| json!({"Item": row["query_id"], "run": {"name": row["system"]}, "out": [row["answer"]], "split": "test"});
    let mut rows: Vec<_> = answers.iter().map(bare).collect();
    rows.push(json!({"Item": 1, "run": {"name": "ash"}, "out": ["Left out."], "split": "dev"}));
    sandbox.write_rows("a.jsonl", &rows);
    let firsts = || answers.iter().step_by(3);
    let query = |row: &Value| json!({"id": row["query_id"], "text": row["query"], "reference": row["reference"]});
    sandbox.write_rows("q.jsonl", &firsts().map(query).collect::<Vec<_>>());
    let passages = firsts().flat_map(|row| {
        items(&row["passages"]).iter().map(|passage| json!({"query_id": row["query_id"], "docid": passage["id"], "text": passage["text"], "relevant": passage["relevant"]}))
    });
    sandbox.write_rows("p.jsonl", &passages.collect::<Vec<_>>());

    let mapped =
        "a.jsonl --map query_id=item,system=run.name --map answer=out.0 --where split=test";
    let (rows, _) = read(
        &sandbox,
        &format!("{mapped} --queries q.jsonl --passages p.jsonl --language English"),
    );
    let fields = "query_id language query system answer reference passages";
    assert_eq!(kept(&rows, fields), kept(&answers, fields));

    sandbox.write("twice.jsonl", &sandbox.read("q.jsonl").repeat(2));
    for (flags, cause) in [
        ("", "a.jsonl, line 1: missing field `query`"),
        (
            "--queries twice.jsonl",
            "line 3: the query `1` appears twice; the other is in twice.jsonl, line 1",
        ),
        ("--queries q.jsonl --map reference=gold", "--map reference=gold: no file has that field"),
        ("--queries q.jsonl --map gold=reference", "our name comes first"),
        ("--queries q.jsonl --where split=train", "--where split=train: no row matches"),
        ("--queries q.jsonl --sheet One", "no file is one"),
    ] {
        sandbox.assert_refused(&format!("arena {mapped} {PLAIN} {flags}"), cause);
    }

    let ragas = format!("{SAMPLES}/ragas/ash.jsonl {SAMPLES}/ragas/birch.csv {PLAIN}");
    let systems = |flags: &str| order(&sandbox.json(&format!("arena {ragas} {flags}"))).join(" ");
    assert!(["old", "new"].iter().all(|name| systems("--system old --system new").contains(name)));
    assert!(systems("--map system={folder}/{file}").contains("ragas/birch"));
    sandbox.assert_refused(&format!("arena {ragas} --system one"), "system `one` answers query");
    sandbox.assert_refused(&format!("arena {ragas} --system a --system b --system c"), "3 times");
    sandbox.assert_refused(
        &format!("arena {SAMPLES}/evalica/comparisons.csv {PLAIN}"),
        "holds verdicts",
    );
    sandbox.assert_refused(
        &format!("arena {SAMPLES}/ours/answers.xlsx --sheet x {PLAIN}"),
        "are Sheet, Answers",
    );
}

#[test]
fn a_file_that_is_nearly_in_a_layout_is_told_what_it_lacks() {
    let sandbox = Sandbox::new();
    sandbox.write("votes.csv", "left,right,victor\nx,y,left\n");
    sandbox.assert_refused("rank votes.csv", "with `winner`, the layout would be Evalica");
    sandbox.write("a.json", r#"[{"instruction": "Q", "generator": "x"}]"#);
    sandbox.assert_refused(
        &format!("arena a.json {PLAIN}"),
        "with `output`, the layout would be AlpacaEval",
    );
    sandbox.write("a.json", r#"[{"generator_2": "x", "preference": NaN}]"#);
    sandbox.assert_refused("rank a.json", "JSON has no NaN");
}

#[test]
fn a_stray_space_or_accent_splits_no_subset_and_hides_no_gold_passage() {
    let sandbox = Sandbox::new();
    sandbox.write("s.csv", "subset,chosen,rejected\ncafé,1,0\ncafe\u{301},1,0\nCafé,0,1\n");
    let audit = sandbox.json("audit --scores s.csv");
    assert_eq!(audit["subsets"], json!({"café": 1.0, "Café": 0.0}));
    assert!(warns(&audit, "count as different subsets: Café, café"));
    sandbox.write("d.csv", "input,actual_output,system,retrieval_context,context\nQ,A,x,Owls. | Mills.,Mills.\nQ,B,y,,\n");
    assert_eq!(read(&sandbox, "d.csv").0[0]["passages"][1]["relevant"], true);
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn any_format_may_be_zipped_piped_or_in_a_folder_with_its_results() {
    let sandbox = Sandbox::new();
    let fields = "query_id language query system answer reference passages";
    let expected = kept(&ours("answers.jsonl"), fields);
    for format in ["jsonl", "csv", "xlsx", "parquet"] {
        let path = repository(&format!("tests/fixtures/layouts/ours/answers.{format}"));
        let zipped = format!("a.{format}.gz");
        fs::write(sandbox.path(&zipped), gzipped(&fs::read(&path).unwrap())).unwrap();
        for _ in 0..2 {
            assert_eq!(kept(&read(&sandbox, ".").0, fields), expected, "{format}");
        }
        for piped in [path, sandbox.path(&zipped)] {
            let mut command = sandbox.command(&format!("arena - {PLAIN}"));
            assert!(
                command.stdin(fs::File::open(piped).unwrap()).output().unwrap().status.success()
            );
            assert_eq!(kept(&sandbox.read_rows("run/texts.jsonl"), fields), expected, "{format}");
        }
        let bytes = fs::read(sandbox.path(&zipped)).unwrap();
        fs::write(sandbox.path(&zipped), &bytes[..bytes.len() - 20]).unwrap();
        sandbox.assert_refused(&format!("arena {zipped} {PLAIN}"), &zipped);
        fs::remove_file(sandbox.path(&zipped)).unwrap();
    }
}

#[test]
fn every_command_takes_the_same_path() {
    let sandbox = Sandbox::new();
    let claims = |files: &str| {
        let results =
            sandbox.json(&format!("claims --predictions {SAMPLES}/{files} --metrics rouge"));
        results["systems"]["birch"]["rouge_l_f1"].as_f64().unwrap()
    };
    assert_eq!([claims("ragas"), claims("ours/answers.xlsx")], [claims("ours/answers.jsonl"); 2]);

    let table =
        "Ratings of May;;\n\nItem;Model;Stars;Other\n1;a;1,5;2\n1;b;2;1\n2;a;3;4\n2;b;4;3\n";
    fs::write(sandbox.path("t.csv.gz"), gzipped(table.as_bytes())).unwrap();
    let agree = "agree t.csv.gz t.csv.gz --map topic=item,system=model,score=stars";
    assert_eq!(sandbox.json(&format!("{agree} --human-column other"))["tau_per_topic"], -1.0);
    let audit =
        sandbox.json("audit --scores t.csv.gz --map chosen=stars,rejected=other --where model=b");
    assert_eq!(audit["accuracy"], 1.0);
    let fit = sandbox.json("surrogate fit t.csv.gz --map system={model}{item},target=stars");
    assert_eq!(fit["importance"].as_object().unwrap().keys().collect::<Vec<_>>(), ["other"]);
    let score = "score fluency t.csv.gz --map text=model --model @tests/fixtures/models/llama";
    assert_eq!(items(&sandbox.json(score)["rows"]).len(), 4);
}

#[test]
fn input_past_a_limit_is_refused_by_name() {
    let sandbox = Sandbox::new();
    let filler = gzipped(&[b'x'; 1 << 20]).repeat(65);
    for (name, start) in
        [("a.jsonl.gz", "{\"winner\": \""), ("a.csv.gz", "left,right,winner\na,b,\"")]
    {
        fs::write(sandbox.path(name), [gzipped(start.as_bytes()), filler.clone()].concat())
            .unwrap();
        sandbox
            .assert_refused(&format!("rank {name}"), "the row is larger than the limit of 64 MiB");
    }
    sandbox.write("deep.json", &format!("[{{\"winner\": {}}}]", "[".repeat(100_000)));
    sandbox.assert_refused(
        "rank deep.json",
        "line 1: lists and objects are nested deeper than the limit",
    );
    sandbox.write(
        "deep.csv",
        &format!("query_id,query,system,answer,passages\n1,q,s,a,{}", "[".repeat(100_000)),
    );
    sandbox.assert_refused(&format!("arena deep.csv {PLAIN}"), "line 2: field `passages`");

    let votes: String = (0..2000).map(|n| format!("s{n},base,tie\n")).collect();
    sandbox.write("many.csv", &format!("left,right,winner\n{votes}"));
    sandbox.assert_refused("rank many.csv", "more than the limit of 2000 systems");
    for (field, value, cause) in [
        ("answer", json!("word ".repeat(1 << 20)), "the answer is larger than the limit of 4 MiB"),
        ("passages", json!(vec!["text"; 10_001]), "more than the limit of 10000 passages"),
    ] {
        let mut rows = graded_answers(2, 1);
        rows[1][field] = value;
        sandbox.write_rows("a.jsonl", &rows);
        sandbox.assert_refused(&format!("arena a.jsonl {PLAIN}"), cause);
    }
}

#[test]
fn generate_and_tune_take_it_too() {
    let sandbox = Sandbox::new();
    let model = "--model @tests/fixtures/models/llama";
    let written = |files: &str, fields| {
        let flags = format!("{model} --max-new-tokens 2 --language en");
        kept(
            items(&sandbox.json(&format!("generate answers {SAMPLES}/{files} {flags}"))["rows"]),
            fields,
        )
    };
    let fields = "query_id query passages answer";
    assert_eq!(written("mirage-bench/prompts", fields), written("ours/answers.xlsx", fields));
    assert_eq!(written("mt-bench/question.jsonl", "query"), written("ragas", "query"));

    let tune = |files: String| {
        let flags = format!("{model} --max-steps 1 --validation 0 --overwrite --out tuned");
        sandbox.json(&format!("tune lora {SAMPLES}/{files} {flags}"));
        fs::read(sandbox.path("tuned/adapter_model.safetensors")).unwrap()
    };
    let arena = format!("chatbot-arena --verdicts {SAMPLES}/chatbot-arena");
    assert!(tune(arena) == tune(format!("mt-bench --verdicts {SAMPLES}/mt-bench")));
    assert!(tune("ragas/ash.jsonl".into()) == tune("deepeval/ash.json".into()));
}
