//! Published figures, from the data sets in `DIKAST_DATA`.

use serde_json::{Value, json};

use crate::public_data::data;
use crate::support::*;

fn audit_of(path: &str) -> Value {
    let sandbox = Sandbox::new();
    std::fs::copy(data(path), sandbox.path("s.jsonl")).unwrap();
    sandbox.json("audit --scores s.jsonl --max-unscored 1")
}

fn audit_rows(rows: &[Value]) -> Value {
    let sandbox = Sandbox::new();
    sandbox.write_rows("s.jsonl", rows);
    sandbox.json("audit --scores s.jsonl --bootstrap 0")
}

fn entries(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    object.as_object().unwrap().iter().map(|(key, value)| (key.as_str(), value))
}

fn model<'a>(audit: &'a Value, name: &str) -> &'a Value {
    items(&audit["models"]).iter().find(|model| model["model"] == name).unwrap()
}

#[track_caller]
fn assert_near(ours: &Value, scale: f64, expected: f64, tolerance: f64) {
    assert!((scale * number(ours) - expected).abs() <= tolerance, "{ours} is not {expected}");
}

/// A published table: each model's name, and its figures by column.
fn table(file: &str) -> Vec<(String, Vec<(String, f64)>)> {
    let mut reader = csv::Reader::from_path(data("rewardbench-results").join(file)).unwrap();
    let header = reader.headers().unwrap().clone();
    let row = |row: csv::StringRecord| {
        let figures = header
            .iter()
            .zip(&row)
            .filter_map(|(name, cell)| Some((name.to_owned(), cell.parse().ok()?)));
        (row[0].to_owned(), figures.collect())
    };
    reader.records().map(Result::unwrap).map(row).collect()
}

#[test]
#[ignore = "needs DIKAST_DATA"]
fn rewardbench_weights_give_the_posted_categories() {
    let expected = read_json(&data("rewardbench-results/v1-expected.json"));
    let rows = entries(&expected["subsets"]).flat_map(|(subset, counts)| {
        let row = move |id| json!({"id": id, "subset": subset, "chosen": u8::from(id < counts["correct"].as_u64().unwrap()), "rejected": 0.5});
        (0..counts["n"].as_u64().unwrap()).map(row)
    });
    let audit = audit_rows(&rows.collect::<Vec<_>>());
    for (category, score) in entries(&expected["categories"]) {
        assert_near(&audit["categories"][category], 1.0, number(score), 1e-12);
    }
    assert_near(&audit["overall"], 100.0, number(&expected["overall_percent"]), 0.05);
}

#[test]
#[ignore = "needs DIKAST_DATA"]
fn rewardbench_2_is_reproduced_with_its_ties_formula() {
    for (name, expected) in entries(&read_json(&data("rewardbench-results/v2-expected.json"))) {
        let audit = audit_of(&format!("rewardbench-results/v2-scores-{name}.jsonl"));
        for (subset, score) in entries(&expected["this_run"]) {
            let ours =
                if subset == "average" { &audit["overall"] } else { &audit["subsets"][subset] };
            assert_near(ours, 1.0, number(score), 1e-4);
        }
    }
}

#[test]
#[ignore = "needs DIKAST_DATA"]
fn the_papers_averages_and_variances_follow_from_its_languages() {
    let (published, mut rows) = (table("m-rewardbench-by-language.csv"), Vec::new());
    for (name, figures) in &published {
        rows.extend(figures[2..].iter().map(|(language, score)| {
            json!({"model": name, "language": language, "subset": "math-prm", "result": score / 100.0})
        }));
    }
    let audit = audit_rows(&rows);
    assert_eq!(published.len(), 23);
    for (name, figures) in &published {
        assert_near(&model(&audit, name)["overall"], 100.0, figures[0].1, 0.06);
        assert_near(
            &model(&audit, name)["across_languages"]["variance"]["value"],
            1.0,
            figures[1].1,
            0.15,
        );
    }

    for (name, figures) in table("m-rewardbench-translation.csv") {
        let rows = figures[1..].iter().map(|(column, score)| {
            let (level, direction) = column.split_once('_').unwrap();
            json!({"model": name, "subset": format!("translation-{direction}-{level}"), "result": score / 100.0})
        });
        assert_near(
            &audit_rows(&rows.collect::<Vec<_>>())["translation"],
            100.0,
            figures[0].1,
            0.06,
        );
    }
}

#[test]
#[ignore = "needs DIKAST_DATA"]
fn judgebench_is_reproduced() {
    for (name, expected) in entries(&read_json(&data("judgebench/expected.json"))) {
        let audit = audit_of(&format!("judgebench/scores/{name}.jsonl"));
        for (subset, score) in entries(&expected["accuracy_percent"]) {
            let ours =
                if subset == "overall" { &audit["overall"] } else { &audit["subsets"][subset] };
            assert_near(ours, 100.0, number(score), 0.005);
        }
        assert_eq!((&audit["ties"], &audit["rows"]), (&expected["exact_ties"], &expected["n"]));
    }
}

#[test]
#[ignore = "needs DIKAST_DATA"]
fn llmbar_is_reproduced() {
    let audit = audit_of("llmbar/verdicts.jsonl");
    for (name, expected) in entries(&read_json(&data("llmbar/expected.json"))) {
        let (judge, subset) = name.split_once(' ').unwrap();
        let (ours, orders) =
            (model(&audit, judge), &model(&audit, judge)["orders"]["subsets"][subset]);
        assert_near(
            &ours["subsets"][subset],
            100.0,
            number(&expected["mean_accuracy_percent"]),
            1e-9,
        );
        for count in ["correct_original", "correct_swapped", "correct_both", "same_verdict"] {
            assert_eq!(orders[count], expected[count], "{name}: {count}");
        }
        match expected["kappa_between_orders"].as_f64() {
            Some(kappa) => assert_near(&orders["kappa"]["value"], 1.0, kappa, 1e-9),
            None => assert!(orders["kappa"].is_null(), "{name}"),
        }
    }
}
