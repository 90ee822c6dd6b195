//! Tiny random models as verifiers and writers.

use std::fs;

use serde_json::{Value, json};

use super::*;

const SOURCES: &str = "--media @tests/fixtures/claims/sources";
const CHAT: &str = "--verifier @tests/fixtures/models/qwen2";

/// A sandbox with a copy of a tiny model in the folder `name`.
fn sandbox_with(model: &str, name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.copy(&format!("tests/fixtures/models/{model}"), name);
    sandbox
}

/// A sandbox with a chat model in `writer` whose replies end.
fn sandbox_with_writer() -> Sandbox {
    let sandbox = sandbox_with("qwen2", "writer");
    let settings = json!({"eos_token_id": fixture("expected.json")["stop_tokens"]});
    sandbox.write("writer/generation_config.json", &settings.to_string());
    sandbox
}

#[test]
fn both_verifiers_give_the_scores_of_transformers_against_reference_and_collection() {
    let sandbox = Sandbox::new();
    for (kind, verifier) in [("nli", NLI), ("chat", CHAT)] {
        let expected = &fixture("expected.json")[kind];
        for against in ["reference", "collection"] {
            let threshold = &expected["threshold"];
            let results = sandbox.json(&format!(
                "{INPUTS} {SOURCES} {verifier} --against {against} --threshold {threshold}"
            ));
            assert_scores(&results, &expected[against], 1e-9);
            let f1s =
                entries(&expected[against]["careful"]).map(|topic| number(&topic.1["cite_f1"]));
            let system = &results["systems"]["careful"];
            assert_near(
                &system["cite_f1"],
                &json!(f1s.sum::<f64>() / 3.0),
                1e-9,
                "the mean of the F1s",
            );
            assert!(number(&system["intervals"]["info_f1"]["low"]) < number(&system["info_f1"]));
            assert_eq!((&results["calibrated"], &results["unscored"]), (&json!(false), &json!(0)));
            assert!(
                warns(&results, "uncalibrated") && warns(&results, "support nothing: invented.")
            );
        }
    }
}

#[test]
fn the_full_suite_matches_the_formulas_rouge_score_and_bert_score() {
    let (sandbox, expected) = (sandbox_with_writer(), fixture("expected.json"));
    let results = sandbox.json(&format!(
        "{INPUTS} {SOURCES} {NLI} --suite full --threshold {} --writer writer --max-unscored 1 \
         --embedder @tests/fixtures/models/bert --bertscore-model @tests/fixtures/models/bert --bertscore-layer 1",
        expected["nli"]["threshold"]
    ));
    for part in
        [&expected["nli"]["collection"], &expected["nli"]["baselines"], &expected["overlap"]]
    {
        assert_scores(&results, part, 1e-4);
    }
    let system = &results["systems"]["careful"];
    assert_eq!(system["alce_claim_recall"], system["info_recall"]);
}

#[test]
fn the_evidence_that_won_is_kept_with_its_probability() {
    let sandbox = Sandbox::new();
    sandbox.json(&format!("{INPUTS} {SOURCES} {NLI} --against collection --out out"));
    let rows = claim_rows(&sandbox, "info_precision");
    assert_eq!(rows.len(), 21);
    let pairs: Vec<_> = rows
        .iter()
        .map(|row| json!({"premise": row["passage"], "hypothesis": row["claim"]}))
        .collect();
    sandbox.write_rows("pairs.jsonl", &pairs);
    let scored = sandbox
        .run("score nli pairs.jsonl --model @tests/fixtures/models/deberta-v3 --no-cache")
        .stdout;
    for (row, line) in rows.iter().zip(scored.lines()) {
        let direct: Value = serde_json::from_str(line).unwrap();
        assert_near(&row["probability"], &direct["entailment"], 1e-5, "the winner's probability");
        assert!(
            items(&row["checks"])
                .iter()
                .all(|check| number(&check["probability"]) <= number(&row["probability"]))
        );
        let source =
            format!("tests/fixtures/claims/sources/{}.txt", row["source"].as_str().unwrap());
        assert_eq!(row["passage"], fs::read_to_string(repository(&source)).unwrap().trim());
    }
    assert_eq!(claim_rows(&sandbox, "info_recall")[7]["modalities"], json!(["audio", "ocr"]));
}

fn write_long_source(sandbox: &Sandbox, ending: &str) {
    let filler: String = (0..40).map(|day| format!("The water rose on day {day}. ")).collect();
    let passages = json!([{"id": "1", "text": filler + ending}]);
    let answer = json!({"query_id": 1, "query": "?", "system": "s", "answer": "A ferry sank.", "passages": passages});
    sandbox.write_rows("a.jsonl", [&answer]);
}

#[test]
fn the_end_of_a_long_source_is_found_by_search_and_read_by_windows() {
    let sandbox = Sandbox::new();
    let run = |flags: &str| {
        sandbox.json(&format!(
            "claims --predictions a.jsonl --against collection --out out --overwrite {flags}"
        ))
    };
    write_long_source(&sandbox, "Then the ferry sank.");
    run(NLI);
    assert_eq!(claim_rows(&sandbox, "info_precision")[0]["passage"], "Then the ferry sank.");

    for verifier in
        [format!("{NLI} --reading whole --max-tokens 128"), format!("{CHAT} --max-tokens 400")]
    {
        write_long_source(&sandbox, "Then the ferry sank.");
        assert!(number(&run(&verifier)["work"]["computed"]) > 2.0);
        write_long_source(&sandbox, "Then the ferry left.");
        assert_eq!(run(&verifier)["work"]["computed"], 1, "only the last window is new");
    }
    let cramped = run(&format!("{NLI} --reading whole --max-tokens 20 --max-unscored 1"));
    assert!(cramped["systems"]["s"]["info_precision"].is_null());
    assert!(cramped["failures"][0]["reason"].as_str().unwrap().contains("no room"));
}

#[test]
fn a_chat_verifier_reads_a_source_once_for_all_its_claims() {
    let tokens = |claims: usize| {
        let sandbox = Sandbox::new();
        let claims: Vec<_> = (0..claims).map(|n| format!("It has {n} bridges")).collect();
        let sources = json!({"long": {"text": "The river runs on to the sea. ".repeat(100)}});
        sandbox.write(
            "s.json",
            &json!({"t": {"sentences": ["S."], "claims": [claims], "sources": sources}})
                .to_string(),
        );
        number(
            &sandbox.json(&format!("claims --predictions s.json --against collection {CHAT}"))["work"]
                ["tokens"],
        )
    };
    assert!(tokens(20) < 2.0 * tokens(1));
}

#[test]
fn sentences_are_split_by_a_model_where_no_claims_are_supplied() {
    let (sandbox, replies) = (sandbox_with_writer(), &fixture("expected.json")["decomposed"]);
    let sentences: Vec<_> = entries(replies).map(|reply| reply.0).collect();
    let topics = json!({"River": {"sentences": sentences}, "Fire": {"sentences": ["A fire."], "claims": [["Given"]]}});
    sandbox.write("s.json", &topics.to_string());
    let line = format!(
        "claims --predictions s.json --references @tests/fixtures/claims/references.json {NLI}"
    );
    let origins =
        |flags: &str| sandbox.json(&format!("{line} {flags}"))["systems"]["s"]["claims"].clone();
    assert_eq!(origins(""), json!({"supplied": 1, "sentence": 4}));
    assert_eq!(origins("--decomposer @tests/fixtures/models/qwen2 --max-tokens 300"), origins(""));

    origins("--decomposer writer --out out");
    let rows = claim_rows(&sandbox, "info_precision");
    let written: Vec<_> = rows.iter().filter(|row| row["origin"] == "model").collect();
    assert!(!written.is_empty() && rows[0]["claim"] == "Given");
    for row in written {
        let reply = replies[sentences[number(&row["sentence"]) as usize]].as_str().unwrap();
        assert!(reply.lines().any(|line| line.trim() == row["claim"]), "{row}");
    }
}

#[test]
fn calibration_matches_scikit_learn_and_holds_for_its_verifier_alone() {
    let (sandbox, expected) = (Sandbox::new(), &fixture("expected.json")["calibration"]);
    sandbox.write_rows("labels.jsonl", items(&expected["labels"]));
    let fitted = sandbox.json(&format!("{INPUTS} {NLI} --calibrate labels.jsonl --out out"));
    let fit = &fitted["calibration"]["fits"]["text"];
    assert_eq!(fit["labels"], items(&expected["labels"]).len());
    for name in ["threshold", "auc", "balanced_accuracy", "balanced_accuracy_at_half"] {
        assert_near(fit[name].get("value").unwrap_or(&fit[name]), &expected[name], 1e-5, name);
    }
    assert!(fitted["calibrated"] == true && !warns(&fitted, "uncalibrated"));

    for flags in
        ["--calibration out/calibration.json".into(), format!("--threshold {}", fit["threshold"])]
    {
        assert_eq!(sandbox.json(&format!("{INPUTS} {NLI} {flags}"))["systems"], fitted["systems"]);
    }
    sandbox.assert_refused(
        &format!("{INPUTS} {CHAT} --calibration out/calibration.json"),
        "another --",
    );
    sandbox.write_rows(
        "one.jsonl",
        items(&expected["labels"]).iter().filter(|row| row["topic"] == "River"),
    );
    sandbox.assert_refused(&format!("{INPUTS} {NLI} --calibrate one.jsonl"), "two topics or more");
}

#[test]
fn answer_records_score_alike_in_claims_and_as_arena_features() {
    // The random model's own "entailment" never reaches one half.
    let sandbox = sandbox_with("deberta-v3", "nli");
    let mut config = read_json(&sandbox.path("nli/config.json"));
    config["id2label"] = json!({"0": "contradiction", "1": "neutral", "2": "entailment"});
    sandbox.write("nli/config.json", &config.to_string());
    let answers = fs::read_to_string(repository("examples/answers.jsonl")).unwrap();
    sandbox.write(
        "a.jsonl",
        &answers.lines().filter(|line| line.contains("\"en-")).collect::<Vec<_>>().join("\n"),
    );
    let results = sandbox.json("claims --predictions a.jsonl --verifier nli");
    let arena = "arena a.jsonl --judge longest --nli-model nli --bootstrap 0";
    sandbox.json(&format!("{arena} --features info_f1,cite_f1 --out run"));
    let rows = sandbox.read_rows("run/features.jsonl");
    for row in &rows {
        let topic = &results["systems"][row["system"].as_str().unwrap()]["topics"]
            [row["query_id"].as_str().unwrap()];
        assert_eq!([&row["info_f1"], &row["cite_f1"]], [&topic["info_f1"], &topic["cite_f1"]]);
    }
    assert!(rows.iter().any(|row| row["cite_f1"].as_f64() > Some(0.0)));
}

#[test]
fn a_missing_or_unreadable_source_is_a_failure_and_never_a_verdict() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("media")).unwrap();
    sandbox.write("media/good.txt", "The ferry sank.");
    sandbox.write("media/broken.png", "not a picture");
    let topic = |bad: &str| json!({"sentences": ["One.", "Two."], "citations": [["good"], [bad]], "sources": ["good", bad]});
    sandbox.write("s.json", &json!({"a": topic("broken"), "b": topic("absent")}).to_string());
    let line = format!("claims --predictions s.json --against collection --media media {NLI}");

    let output = sandbox.run(&format!("{line} --threshold 1 --json --out out"));
    let results: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!((output.code, &results["unscored"]), (1, &json!(6)), "{}", output.stderr);
    assert!(results["systems"]["s"]["info_precision"].is_null());
    assert!(warns(&results, "`broken` cannot be read") && warns(&results, "folder: absent."));
    let verdicts: Vec<_> =
        claim_rows(&sandbox, "cite_precision").iter().map(|row| row["supported"].clone()).collect();
    assert_eq!(json!(verdicts), json!([false, null, false, null]));

    // Where the readable source supports everything, the other could not have changed the score.
    let settled = sandbox.json(&format!("{line} --threshold 0 --metrics info"));
    assert_eq!(
        json!([settled["systems"]["s"]["info_precision"], settled["failed_checks"]]),
        json!([1.0, 4])
    );

    sandbox.write("media/absent.mp4", "");
    let output = sandbox.command(&line).env("PATH", "").output().unwrap();
    assert!(
        output.status.code() == Some(2)
            && String::from_utf8_lossy(&output.stderr).contains("ffmpeg")
    );
}

#[test]
fn a_source_counts_by_its_best_channel_and_media_need_their_own_calibration() {
    let (sandbox, expected) = (Sandbox::new(), fixture("expected.json"));
    fs::create_dir(sandbox.path("media")).unwrap();
    let line = format!(
        "{INPUTS} {NLI} --against collection --media media --metrics info --max-unscored 1 \
         --vision-model @tests/fixtures/media/idefics3 --out out --overwrite"
    );
    let checks_of_news = |flags: &str| {
        let results = sandbox.json(&format!("{line} {flags}"));
        let rows = claim_rows(&sandbox, "info_precision");
        let checks = rows
            .iter()
            .flat_map(|row| items(&row["checks"]))
            .filter(|check| check["source"] == "news");
        (results, checks.cloned().collect::<Vec<_>>())
    };
    let picture = repository("tests/fixtures/media/idefics3/resized.png");
    fs::copy(picture, sandbox.path("media/news.png")).unwrap();
    let (results, seen) = checks_of_news("");
    assert!(results["media_models"]["pictures"].as_str().unwrap().ends_with("idefics3"));
    assert!(sandbox.read("out/report.html").contains("For pictures: "));
    sandbox.write("media/news.txt", "A fire broke out.");
    sandbox.write_rows("labels.jsonl", items(&expected["calibration"]["labels"]));
    let (results, both) = checks_of_news("--calibrate labels.jsonl");
    assert!(results["calibrated"] == false && results["thresholds"]["media"] == 0.5);
    fs::remove_file(sandbox.path("media/news.png")).unwrap();
    let (results, read) = checks_of_news("");
    assert!(results["models"]["vision"].is_null());

    assert_eq!(
        json!([both.len(), seen[0]["channel"], read[0]["channel"]]),
        json!([7, "frames", "text"])
    );
    for ((both, seen), read) in both.iter().zip(&seen).zip(&read) {
        let best =
            if number(&seen["probability"]) > number(&read["probability"]) { seen } else { read };
        assert_eq!(
            [&both["channel"], &both["probability"]],
            [&best["channel"], &best["probability"]]
        );
    }
}

#[test]
fn an_embedder_pools_as_its_own_files_say() {
    let sandbox = sandbox_with_writer();
    sandbox.copy_model("bert", "embedder");
    let line = format!(
        "{INPUTS} {SOURCES} {NLI} --metrics ragas --writer writer --max-unscored 1 --embedder embedder"
    );
    let scores = |flags| sandbox.json(&format!("{line} {flags}"))["systems"].clone();
    let (mean, first) = (scores(""), scores("--pooling first"));
    assert_ne!(mean, first);

    let module =
        |path, kind| json!({"path": path, "type": format!("sentence_transformers.models.{kind}")});
    let mut modules = vec![module("", "Transformer"), module("1_Pooling", "Pooling")];
    sandbox.write("embedder/modules.json", &json!(modules).to_string());
    std::fs::create_dir(sandbox.path("embedder/1_Pooling")).unwrap();
    let pool = |config: Value| sandbox.write("embedder/1_Pooling/config.json", &config.to_string());
    pool(json!({"pooling_mode": "max"}));
    sandbox.assert_refused(&line, "1_Pooling/config.json asks for the pooling `max`");
    pool(
        json!({"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false, "include_prompt": true}),
    );
    assert_eq!(scores(""), first);

    modules.push(module("2_Dense", "Dense"));
    sandbox.write("embedder/modules.json", &json!(modules).to_string());
    sandbox.assert_refused(&line, "modules.json lists a Dense module");
    assert_eq!(scores("--pooling mean"), mean);
}
