//! One rule for each oddity, in whatever layout and format it comes.

use super::*;

const HEADER: &str = "query_id,query,system,answer";

#[test]
fn other_columns_come_out_under_meta_and_are_named_once() {
    let sandbox = Sandbox::new();
    let more =
        json!({"Product": "mills", "meta": {"team": 4}, "rubric": "Be exact.", "answerable": "no"});
    sandbox.write_rows("a.jsonl", &["a", "b"].map(|system| answer(system, system, more.clone())));
    sandbox.write("q.csv", "query_id,query,topic\nq,When did the mill open?,history\n");
    let (rows, said) = read(&sandbox, "a.jsonl --queries q.csv --map chosen=product");
    assert_eq!(rows[0]["answerable"], false);
    assert_holds(&said, &["are not used: `rubric`", "--map chosen changes nothing"]);
    let (rows, said) = read(&sandbox, "a.jsonl --queries q.csv");
    assert_eq!(
        rows[1]["meta"],
        json!({"product": "mills", "team": 4, "rubric": "Be exact.", "topic": "history"})
    );
    assert_eq!(["`rubric`", "`product`"].map(|name| said.matches(name).count()), [1, 1]);

    sandbox.write("other.csv", "id,text\nx,Why?\n");
    for flag in ["--queries", "--passages", "--nli-model"] {
        assert_holds(
            &read(&sandbox, &format!("a.jsonl {flag} other.csv")).1,
            &[&format!("{flag} changes nothing")],
        );
    }

    sandbox.json(&format!("arena a.jsonl {PLAIN} --no-text"));
    for file in std::fs::read_dir(sandbox.path("run")).unwrap() {
        assert!(
            !std::fs::read_to_string(file.unwrap().path()).unwrap_or_default().contains("mills")
        );
    }
}

#[test]
fn verdicts_among_the_answers_are_named_and_a_file_counts_once() {
    let sandbox = Sandbox::new();
    for rival in ["x", "y"] {
        let row = json!({"instruction": "Q", "generator_1": "base", "output_1": "A", "generator_2": rival, "output_2": "B", "preference": 2});
        sandbox.write_rows(&format!("{rival}.jsonl"), [&row]);
    }
    let flags = "--features none --overwrite --out run";
    let run = sandbox.json(&format!("arena x.jsonl --verdicts x.jsonl y.jsonl {flags}"));
    assert!(warns(&run, "hold verdicts that are not used: y.jsonl"));
    let run = sandbox
        .json(&format!("arena x.jsonl x.jsonl --verdicts x.jsonl --verdicts ./x.jsonl {flags}"));
    assert!(run["verdicts"] == 1 && warns(&run, "named more than once"));
    assert_eq!(sandbox.json("rank x.jsonl x.jsonl")["verdicts"], 1);
}

#[test]
fn rows_inside_an_object_are_found_or_named() {
    let sandbox = Sandbox::new();
    let rows = ["a", "b"]
        .map(|system| answer(system, "So.", json!({"passages": [{"id": 1, "text": "T"}]})));
    let document = json!({"run": {"steps": [{"took": 1}], "language": "de", "cases": rows}});
    for text in [document.to_string(), format!("{document:#}")] {
        sandbox.write("a.json", &text);
        let (rows, said) = read(&sandbox, "a.json");
        assert_eq!(column(&rows, "language"), json!(["de", "de"]));
        assert_holds(&said, &["In a.json, the rows are run.cases."]);
    }
    sandbox.json("claims --predictions a.json --map reference=query --metrics rouge");
    sandbox.write("a.json", &format!("{{\"cases\": [\n{},\n{{\"answer\": 1}}]}}", rows[0]));
    sandbox.assert_refused(
        &format!("arena a.json {PLAIN}"),
        "a.json, line 3: missing field `query_id`",
    );

    sandbox.write("a.json", &json!({"old": [rows[0]], "new": [rows[0]]}).to_string());
    sandbox.assert_refused(&format!("arena a.json {PLAIN}"), "old, new; choose with --rows");
    assert_eq!(
        column(&read(&sandbox, "a.json --rows * --map system=key_1").0, "system"),
        json!(["new", "old"])
    );
    sandbox.write_rows("a.jsonl", &rows);
    sandbox.assert_refused(&format!("arena a.jsonl {PLAIN} --rows x"), "--rows x: no file");
}

#[test]
fn a_column_for_each_system_is_read() {
    let sandbox = Sandbox::new();
    sandbox.write("wide.csv", "Question,Answer Old,Answer New,Topic\nWhy?,So.,Just so.,owls\n");
    sandbox.assert_refused(&format!("arena wide.csv {PLAIN}"), "list them in --answer-columns");
    let (rows, _) = read(&sandbox, "wide.csv --answer-columns answer_*");
    assert_eq!(
        json!([column(&rows, "system"), column(&rows, "answer")]),
        json!([["new", "old"], ["Just so.", "So."]])
    );
    assert_eq!(rows[0]["meta"], json!({"topic": "owls"}));
    assert_eq!(
        read(&sandbox, "wide.csv --answer-columns Answer~Old,Answer~New").0[0]["system"],
        "Answer New"
    );
}

#[test]
fn several_samples_are_all_judged_and_narrow_no_interval() {
    let sandbox = Sandbox::new();
    let board = |rows: &[Value]| {
        sandbox.write_rows("a.jsonl", rows);
        sandbox.json(
            "arena a.jsonl --judge longest --features none --prior 0.000001 --overwrite --out run",
        )
    };
    let once = graded_answers(2, 30);
    let with = |row: &Value, field: &str, value: Value| {
        let mut row = row.clone();
        row[field] = value;
        row
    };
    let listed = Vec::from_iter(
        once.iter()
            .map(|row| with(row, "answer", json!([row["answer"], row["answer"], row["answer"]]))),
    );
    let numbered = Vec::from_iter(
        (0..3).flat_map(|n| once.iter().map(move |row| with(row, "epoch", json!(n)))),
    );
    let expected = board(&once);
    for sampled in [board(&listed), board(&numbered)] {
        assert_eq!((&sampled["verdicts"], &sampled["queries"]), (&json!(90), &json!(30)));
        for end in ["low", "high"] {
            assert!(
                (number(&sampled["systems"][0][end]) - number(&expected["systems"][0][end])).abs()
                    < 1e-3
            );
        }
    }
    assert_eq!(sandbox.run("verify run").code, 0);

    sandbox.write(
        "f.csv",
        &format!("{HEADER},filter\nq,Q,x,A,strict\nq,Q,x,B,loose\nq,Q,y,C,strict\n"),
    );
    sandbox.assert_refused(
        &format!("arena f.csv {PLAIN}"),
        "--where filter=strict, or read them as samples with --map sample=filter",
    );
    assert_eq!(read(&sandbox, "f.csv --where filter=strict").0.len(), 2);
    assert_eq!(
        column(&read(&sandbox, "f.csv --map sample=filter").0, "query_id"),
        json!(["q", "q", "q (sample 2)"])
    );
}

#[test]
fn a_missing_answer_is_left_out_in_every_format_and_a_blank_one_is_judged() {
    let sandbox = Sandbox::new();
    let answers = [json!("So."), json!(" "), Value::Null];
    sandbox.write_rows(
        "a.jsonl",
        &[0, 1, 2].map(|at| answer(&at.to_string(), answers[at].clone(), json!({}))),
    );
    sandbox.write("a.csv", &format!("{HEADER}\nq,Q,0,So.\nq,Q,1, \nq,Q,2,\n"));
    for file in ["a.jsonl", "a.csv"] {
        let (rows, said) = read(&sandbox, file);
        assert_eq!(column(&rows, "answer"), json!(["So.", ""]));
        assert_holds(&said, &["Rows with no answer", "left out: 1"]);
    }
}

#[test]
fn a_text_may_stand_for_a_list_of_one_and_the_reverse() {
    let sandbox = Sandbox::new();
    let document =
        json!({"id": null, "page_content": "[1] Stone.", "metadata": {"source": "a.txt"}});
    let forms = [
        json!("[1] Stone."),
        json!(["[1] Stone."]),
        json!([document]),
        document,
        json!({"1": "[1] Stone."}),
    ];
    let row = |(at, passages): (usize, &Value)| {
        answer(
            &at.to_string(),
            json!(["So."]),
            json!({"passages": passages, "reference": ["A.", "B."]}),
        )
    };
    sandbox.write_rows("a.jsonl", &Vec::from_iter(forms.iter().enumerate().map(row)));
    for row in read(&sandbox, "a.jsonl").0 {
        let expected = json!(["So.", "A.\n\nB.", [{"id": "1", "text": "[1] Stone."}]]);
        assert_eq!(json!([row["answer"], row["reference"], row["passages"]]), expected);
    }
}

#[test]
fn tables_give_what_was_typed() {
    let sandbox = Sandbox::new();
    let texts = ["\"Emma\" is a novel.", "\"To be", "12\" long."];
    let rows = String::from_iter((0..3).map(|at| format!("q\tQ\t{at}\t{}\n", texts[at])));
    sandbox.write("a.tsv", &format!("{}\n{rows}", HEADER.replace(',', "\t")));
    assert_eq!(column(&read(&sandbox, "a.tsv").0, "answer"), json!(texts));
    sandbox.write("a.csv", &sandbox.read("a.tsv").replace('\t', ","));
    sandbox.assert_refused(&format!("arena a.csv {PLAIN}"), "line 2: text follows the quote");

    sandbox
        .write("j.csv", &format!("{HEADER}\nq,Q,x,\"{{'from': 'Ulm', 'value': 3}}\"\nq,Q,y,No.\n"));
    assert_eq!(read(&sandbox, "j.csv").0[0]["answer"], "{'from': 'Ulm', 'value': 3}");

    sandbox.write(
        "r.csv",
        &format!("{HEADER},reference,language\nq,Q,x,So.,NA,NA\nq,Q,NA,NA,NA,NA\n"),
    );
    let (rows, said) = read(&sandbox, "r.csv");
    let expected = json!({"query_id": "q", "language": "und", "query": "Q", "system": "NA", "answer": "NA", "passages": []});
    assert!(rows[0] == expected && said.contains("line 3: an answer is just `NA`"), "{}", rows[0]);
    let (rows, _) = read(&sandbox, "@tests/fixtures/layouts/typed/answers.xlsx");
    assert_eq!(column(&rows, "answer"), json!(["7%", "10:30", "26:00:05", "2024-02-29"]));
}

#[test]
fn a_file_with_no_known_header_is_not_blamed_for_one() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("data")).unwrap();
    sandbox.write("data/a.csv", "query_id,system,answer\nt1,x,So.\nt1,y,No.\n");
    sandbox
        .write("data/docs.csv", "did,body\nd1,Plain.\nd2,a(); b(); c()\nd3,a(); b(); c(); d()\n");
    sandbox.write("data/empty.jsonl", "");
    sandbox.write("data/topics.txt", "t1\tIf so, then, why?\nt2\tHow?\n");
    let (rows, said) = read(&sandbox, "data --queries data/topics.txt");
    assert_eq!(rows[0]["query"], "If so, then, why?");
    assert_holds(
        &said,
        &["docs.csv is in no known layout", "empty.jsonl has no rows, and is left out"],
    );
    std::fs::remove_file(sandbox.path("data/a.csv")).unwrap();
    sandbox.assert_refused(
        &format!("arena data {PLAIN}"),
        "docs.csv, line 2: missing field `query_id`",
    );
}

#[test]
fn a_refusal_names_the_cause() {
    let sandbox = Sandbox::new();
    for (name, text, cause) in [
        (
            "a.parquet",
            "version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
            "`git lfs pull`",
        ),
        ("a.jsonl", r#"{"answer": "Half \ud83d"}"#, "a lone surrogate"),
        ("a.json", r#"{"system": {"0": "x"}, "answer": {"0": "So."}}"#, "orient=\"records\""),
        ("a.eval", "PK", "inspect log convert"),
    ] {
        sandbox.write(name, text);
        sandbox.assert_refused(&format!("arena {name} {PLAIN}"), cause);
    }
}

#[test]
fn reference_answers_are_no_system() {
    let sandbox = Sandbox::new();
    sandbox.copy("tests/fixtures/layouts/arena-hard-2024", "bench");
    std::fs::create_dir(sandbox.path("bench/reference_answer")).unwrap();
    let gold = json!({"question_id": 1, "model_id": "ash", "choices": [{"turns": ["Gold."]}]});
    sandbox.write_rows("bench/reference_answer/ash.jsonl", [&gold]);
    let (rows, _) = read(&sandbox, "bench");
    assert_eq!(column(&rows, "reference"), json!(["Gold.", "Gold.", "Gold.", null, null, null]));
}

#[test]
fn grades_and_votes_are_read_as_people_keep_them() {
    let sandbox = Sandbox::new();
    // x has 4 on average, and so ties once and wins once.
    sandbox
        .write("g.csv", "session_id,model_test,score\n1,x,2\n1,y,4\n1,x,6\n2,x,\"0,5\"\n2,y,-1\n");
    let board = sandbox.json("rank g.csv --prior 0");
    assert_fit(&board, &json!({"x": 3_f64.ln() / 2.0}));
    assert!(warns(&board, "line 4: a system is graded again"));

    sandbox.write("v.csv", "model_a,model_b,winner\nx,y,A\nx,y,C\nx,x,A\nx,y,NA\n");
    let board = sandbox.json("rank v.csv --prior 0 --max-unscored 0.5");
    assert_fit(&board, &json!({"x": 3_f64.ln() / 2.0}));
    assert!(board["unscored"] == 1 && warns(&board, "with itself are left out: 1"));
    sandbox.write("v.csv", "model_a,model_b,winner\nx,y,-1\nx,y,0.0\n");
    sandbox.assert_refused("rank v.csv", "--map-value winner:-1=");
    let board = sandbox.json("rank v.csv --prior 0 --map-value winner:-1=a,winner:0=tie");
    assert_fit(&board, &json!({"x": 3_f64.ln() / 2.0}));
}

#[test]
fn a_row_number_is_no_feature() {
    let sandbox = Sandbox::new();
    let rows = String::from_iter((0..8).map(|n| format!("{n},s{n},{},{}\n", n * 5 % 8, 9 - n)));
    sandbox.write("t.csv", &format!("Unnamed: 0,system,noise,target\n{rows}"));
    let fit = sandbox.json("surrogate fit t.csv --trees 10");
    assert_eq!(Vec::from_iter(fit["importance"].as_object().unwrap().keys()), ["noise"]);
    sandbox.edit("t.csv", "Unnamed: 0", "X");
    assert!(warns(&sandbox.json("surrogate fit t.csv --trees 10"), "`x` just counts the rows"));
}

#[test]
fn a_name_acts_on_no_terminal_and_makes_no_link() {
    let sandbox = Sandbox::new();
    let names = ["a\u{202e}b\u{9b}c\u{1b}[2J", "https://www.example.org"];
    sandbox.write_rows("a.jsonl", &names.map(|name| answer(name, name, json!({}))));
    let printed =
        ["", "--json"].map(|flag| sandbox.run(&format!("arena a.jsonl {PLAIN} {flag}")).stdout);
    let files = ["csv", "md"].map(|end| sandbox.read(&format!("run/leaderboard.{end}")));
    assert!(
        printed.iter().chain(&files).all(|text| !text.contains(['\u{202e}', '\u{9b}', '\u{1b}']))
    );
    assert!(order(&serde_json::from_str(&printed[1]).unwrap()).contains(&names[0]));
    assert!(!files[1].contains("://www.") && files[1].contains(r"https\://www\.example"));
}
