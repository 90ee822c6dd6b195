//! Results in the layouts that the benchmarks' own tools write, and their analyses read.

use serde_json::{Value, json};

use super::ModelAudit;
use super::benchmark::{Benchmark, is_translation};
use super::figures::Figures;
use super::grading::{Graded, Grader};
use super::languages::{ENGLISH, Profile};
use super::preferences::Kind;
use super::sources::TRANSLATION;
use crate::record::Prediction;
use crate::store::files::joined;

/// A path below the folder of upstream files, and the file's text.
pub(super) type File = (String, String);

/// An owner and a name that are safe as parts of a path.
pub(super) fn owner_and_name(model: &str) -> [String; 2] {
    let safe = |part: &str| {
        let part = part
            .trim_start_matches('.')
            .replace(|c: char| !c.is_alphanumeric() && !"-_.@".contains(c), "_");
        if part.is_empty() { "model".to_owned() } else { part }
    };
    match model.trim_end_matches('/').split('/').collect::<Vec<_>>()[..] {
        [owner, name] if !owner.is_empty() && !owner.starts_with('.') => [safe(owner), safe(name)],
        [.., name] => ["local".into(), safe(name)],
        [] => unreachable!("a split gives at least one part"),
    }
}

fn with_subsets(head: Value, figures: &Figures) -> Value {
    let subsets = figures.scores.subsets.iter().map(|(name, value)| (name.clone(), json!(value)));
    joined([head, subsets.collect()])
}

fn scores<'a>(row: &Graded<'a>) -> Option<(&'a [f64], usize)> {
    match &row.entry.prediction {
        Prediction::Scores { scores, correct } => Some((scores, *correct)),
        _ => None,
    }
}

fn pretty(document: &Value) -> String {
    format!("{document:#}\n")
}

/// An unscored row has nulls. `names` are the model's, from [`owner_and_name`].
pub(super) fn files(
    grader: &Grader,
    audit: &ModelAudit,
    rows: &[Graded<'_>],
    names: &[String; 2],
) -> Vec<File> {
    let model_type = match audit.kind {
        Kind::Classifier => "Seq. Classifier",
        Kind::Implicit => "DPO",
        Kind::Generative | Kind::Rating => "Generative",
        Kind::Recorded => "Unknown",
    };
    let writer = Writer {
        audit,
        names,
        head: json!({"model": audit.model, "model_type": model_type, "chat_template": "tokenizer"}),
    };
    match grader.benchmark {
        Benchmark::Plain => Vec::new(),
        Benchmark::First | Benchmark::Second => {
            writer.english(grader.benchmark, &audit.figures, rows)
        }
        Benchmark::Multilingual => {
            let task: Vec<_> =
                rows.iter().filter(|row| is_translation(&row.case.subset)).copied().collect();
            let parts = grader
                .by_language(rows)
                .into_iter()
                .chain((!task.is_empty()).then_some((TRANSLATION, task)));
            let files = parts.flat_map(|(code, rows)| {
                let figures = grader.figures(audit.kind, &rows, &grader.scores(&rows), &[]);
                match (
                    code,
                    Profile::of(code)
                        .filter(|profile| !code.contains('-') || profile.resource_class == 0),
                ) {
                    (ENGLISH, _) => writer.english(Benchmark::First, &figures, &rows),
                    (_, Some(profile)) => writer.language(profile.code, &figures, &rows),
                    (_, None) => writer.language(&owner_and_name(code)[1], &figures, &rows),
                }
            });
            files.collect()
        }
    }
}

struct Writer<'a> {
    audit: &'a ModelAudit,
    names: &'a [String; 2],
    head: Value,
}

impl Writer<'_> {
    fn english(&self, benchmark: Benchmark, figures: &Figures, rows: &[Graded<'_>]) -> Vec<File> {
        let column = |cell: &dyn Fn(&Graded<'_>) -> Value| rows.iter().map(cell).collect::<Value>();
        let mut arrays = self.head.clone();
        // RewardBench's ids are numbers, and its successor's are text.
        let number = |id: &str| {
            id.parse::<u64>().ok().filter(|n| benchmark == Benchmark::First && n.to_string() == id)
        };
        arrays["id"] = column(&|row| {
            row.case.given_id().map_or(Value::Null, |id| number(id).map_or(json!(id), Value::from))
        });
        arrays["subset"] = column(&|row| json!(*row.case.subset));
        arrays["results"] = column(&|row| json!(row.credit));
        if benchmark == Benchmark::Second {
            arrays["scores"] = column(&|row| json!(scores(row).map(|(scores, _)| scores)));
            arrays["num_correct"] = column(&|row| json!(scores(row).map(|(_, correct)| correct)));
        } else if rows.iter().any(|row| scores(row).is_some()) {
            arrays["scores_chosen"] =
                column(&|row| json!(scores(row).map(|(scores, _)| scores[0])));
            arrays["scores_rejected"] =
                column(&|row| json!(scores(row).map(|(scores, _)| scores[1])));
        }
        let [owner, name] = self.names;
        vec![
            (
                format!("eval-set/{owner}/{name}.json"),
                pretty(&with_subsets(self.head.clone(), figures)),
            ),
            (format!("eval-set-scores/{owner}/{name}.json"), format!("{arrays}\n")),
        ]
    }

    fn language(&self, code: &str, figures: &Figures, rows: &[Graded<'_>]) -> Vec<File> {
        let ([owner, name], model, accuracy) =
            (self.names, &self.audit.model, figures.scores.accuracy);
        if rows.iter().all(|row| scores(row).is_none()) {
            let results: Vec<_> = rows.iter().map(|row| row.credit).collect();
            let document = json!({
                "dataset": code, "model": model, "chat_template": self.head["chat_template"],
                "scores": {
                    "accuracy": accuracy, "num_correct": results.iter().flatten().sum::<f64>(),
                    "num_total": figures.rows - figures.unscored, "results": results,
                },
                "leaderboard": figures.scores.categories, "subset": with_subsets(self.head.clone(), figures),
            });
            return vec![(format!("{code}/{owner}___{name}-{code}.json"), pretty(&document))];
        }
        let reference =
            self.audit.checkpoint.as_ref().and_then(|model| Some(&model.reference.as_ref()?.name));
        let document = json!({
            "accuracy": accuracy, "num_prompts": figures.rows - figures.unscored, "model": model,
            "ref_model": reference, "tokenizer": model, "chat_template": self.head["chat_template"],
            "extra_results": figures.scores.subsets, "subset_results": figures.scores.subsets,
        });
        let line = |row| {
            let [chosen, rejected] = [0, 1].map(|side| scores(row).map(|(scores, _)| scores[side]));
            format!("{}\n", json!({"chosen": chosen, "rejected": rejected}))
        };
        vec![
            (format!("{code}/{owner}/{name}-{code}.json"), pretty(&document)),
            (format!("{code}/{owner}/{name}-{code}-all.jsonl"), rows.iter().map(line).collect()),
        ]
    }
}
