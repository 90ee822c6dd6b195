//! The store that all jobs share: hashes, what may be replaced, and kills during a save.

use std::fs;

use serde_json::json;

use crate::support::*;

const AUDIT: &str = "audit p.jsonl --model reward --bootstrap 20 --out out";

fn audit_sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let row = |n| json!({"id": n, "prompt": format!("Is {n} odd?"), "chosen": "Yes, it is. ".repeat(20), "rejected": "No."});
    sandbox.write_rows("p.jsonl", &Vec::from_iter((0..6).map(row)));
    sandbox.copy_model("llama-reward", "reward");
    sandbox
}

#[test]
fn no_command_reads_a_run_whose_files_have_changed() {
    let sandbox = graded_sandbox(3, 8);
    let arena = format!("{BY_LENGTH} --probes 0 --out run");
    sandbox.json(&arena);
    let since = format!("{BY_LENGTH} --since run --out next");
    let readers = ["compare run s02 s00 --require no-regression", "show run", "report run", &since];
    for name in ["verdicts.jsonl", "texts.jsonl", "leaderboard.json"] {
        let (path, cause) = (format!("run/{name}"), format!("{name} has changed"));
        let sound = sandbox.read(&path);
        sandbox.write(&path, &String::from_iter(sound.split_inclusive('\n').take(10)));
        readers.iter().for_each(|line| sandbox.assert_refused(line, &cause));
        let verified = sandbox.run("verify run");
        assert!(verified.code == 1 && verified.stdout.contains(&cause), "{}", verified.stdout);
        sandbox.write(&path, &sound);
    }

    fs::remove_file(sandbox.path("run/texts.jsonl")).unwrap();
    assert_eq!(sandbox.json(readers[0])["gate"]["passed"], true, "users may delete their text");
    sandbox.edit("run/verdicts.jsonl", "model_b\",\"p_a", "model_a\",\"p_a");
    sandbox.assert_refused(&arena, "verdicts.jsonl has changed");
    assert_eq!(sandbox.json(&format!("{arena} --overwrite"))["verdicts"], 24);
}

#[test]
fn an_audit_is_not_replaced_by_one_that_could_have_other_results() {
    let sandbox = audit_sandbox();
    let first = sandbox.json(AUDIT);
    // The second round is on a folder as release 0.1.0 left it.
    for has_manifest in [true, false] {
        if !has_manifest {
            fs::remove_file(sandbox.path("out/manifest.json")).unwrap();
        }
        for (line, cause) in [
            (format!("{AUDIT} --max-tokens 40"), "`context of reward` was 2048 and not 40"),
            (format!("{AUDIT} --unparsed wrong"), "`method.unparsed`"),
            (format!("{AUDIT} --seed 1"), "holds other results"),
            (AUDIT.replace("20", "30"), "`method.bootstrap` was 20 and not 30"),
            (AUDIT.replace("reward", "@tests/fixtures/models/llama"), "other results, of reward"),
        ] {
            sandbox.assert_refused(&line, cause);
        }
        sandbox.edit("reward/config.json", "\"rms_norm_eps\": ", "\"rms_norm_eps\": 1");
        sandbox.assert_refused(AUDIT, "`config of reward`");
        sandbox.edit("reward/config.json", "\"rms_norm_eps\": 1", "\"rms_norm_eps\": ");
        assert_eq!(read_json(&sandbox.path("out/audit.json")), first);
    }
    sandbox.json(&format!("{AUDIT} --max-unscored 0.5 --unparsed skip"));
    let extended = format!("{AUDIT} --model @tests/fixtures/models/llama");
    assert_eq!(items(&sandbox.json(&extended)["models"]).len(), 2);
    assert_eq!(sandbox.json(&format!("{AUDIT} --max-tokens 40 --overwrite"))["cut"], 6);
}

#[test]
fn an_audit_by_one_benchmarks_weights_is_not_replaced_by_anothers() {
    let sandbox = Sandbox::new();
    let row = |id| json!({"id": id, "subset": "math-prm", "chosen": 1, "rejected": 0});
    sandbox.write_rows("s.jsonl", &Vec::from_iter((0..4).map(row)));
    let audit = "audit --scores s.jsonl --out out";
    assert_eq!(sandbox.json(audit)["benchmark"], "rewardbench");
    sandbox.json(&format!("{audit} --benchmark rewardbench"));
    sandbox.assert_refused(&format!("{audit} --benchmark none"), "`benchmark`");
}

#[test]
fn the_other_jobs_guard_their_models_and_checkpoints() {
    let sandbox = graded_sandbox(3, 2);
    let claims = "claims --predictions @tests/fixtures/claims/careful.json --references @tests/fixtures/claims/references.json \
        --verifier @tests/fixtures/models/deberta-v3 --out claims";
    for (line, cause) in
        [(&format!("{BY_MODEL} --out run")[..], "another limit"), (claims, "`context of")]
    {
        sandbox.json(line);
        sandbox.assert_refused(&format!("{line} --max-tokens 100"), cause);
    }

    let tune = "tune lora @tests/fixtures/training/answers.jsonl --model @tests/fixtures/models/llama --epochs 3 --out tuned";
    sandbox.json(&format!("{tune} --stop-after 1"));
    let mut checkpoint = fs::read(sandbox.path("tuned/checkpoint.safetensors")).unwrap();
    *checkpoint.last_mut().unwrap() ^= 1;
    sandbox.write("tuned/checkpoint.safetensors", &checkpoint);
    sandbox.assert_refused(tune, "checkpoint.safetensors has changed");
    assert_eq!(items(&sandbox.json(&format!("{tune} --overwrite"))["step_seconds"]).len(), 3);
}

/// A run of four systems, and the command that adds a fifth within a budget.
fn extension_sandbox() -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    let (new, old): (Vec<_>, Vec<_>) =
        graded_answers(5, 20).into_iter().partition(|row| row["system"] == "s04");
    sandbox.write_rows("a.jsonl", &old);
    sandbox.write_rows("new.jsonl", &new);
    let arena = "arena a.jsonl --judge longest --features none --probes 0 --bootstrap 20 --no-cache --out run";
    assert_eq!(sandbox.json(arena)["verdicts"], 120);
    (sandbox, format!("{arena} new.jsonl --budget 20 --no-text"))
}

#[test]
fn a_run_that_an_earlier_release_left_half_saved_keeps_its_pairs() {
    let (sandbox, extend) = extension_sandbox();
    let before = sandbox.read("run/verdicts.jsonl");
    let unbroken = sandbox.json(&extend);
    let after = sandbox.read("run/verdicts.jsonl");
    for verdicts in [&before, &after] {
        sandbox.write("run/verdicts.jsonl", verdicts);
        sandbox.set_keys("run/manifest.json", &json!({"complete": false}));
        assert_eq!(sandbox.json(&extend), unbroken);
        assert_eq!(sandbox.read("run/verdicts.jsonl"), after);
    }
}

#[cfg(target_os = "linux")]
mod kills {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;

    /// Runs `line` again and again, on a fresh sandbox each time, and kills it one step later each
    /// time. `check` sees each sandbox after its kill. Gives the number of steps.
    fn at_each_step(
        fresh: impl Fn() -> (Sandbox, String),
        check: impl Fn(&Sandbox, &str),
    ) -> usize {
        let build = Sandbox::new();
        let (mut compiler, library) = (Command::new("cc"), build.path("kill_at.so"));
        compiler.args(["-shared", "-fPIC", "-o"]).args([&library, &fixtures().join("kill_at.c")]);
        assert!(compiler.arg("-ldl").status().unwrap().success());
        let survives = |step: &usize| {
            let (sandbox, line) = fresh();
            let mut command = sandbox.command(&line);
            let status = command
                .env("LD_PRELOAD", &library)
                .env("KILL_AT", step.to_string())
                .output()
                .unwrap()
                .status;
            if !status.success() {
                assert_eq!(status.signal(), Some(9));
                check(&sandbox, &line);
            }
            status.success()
        };
        (1..).find(survives).unwrap() - 1
    }

    /// The paths below a folder.
    fn listing(sandbox: &Sandbox, folder: &str) -> Vec<String> {
        let mut all = Vec::new();
        for entry in fs::read_dir(sandbox.path(folder)).into_iter().flatten() {
            let path = format!("{folder}/{}", entry.unwrap().file_name().to_str().unwrap());
            all.extend(listing(sandbox, &path).into_iter().chain([path]));
        }
        all.sort();
        all
    }

    #[test]
    fn an_extended_run_killed_at_each_step_of_its_save_ends_with_an_unbroken_runs_pairs() {
        let (unbroken, extend) = extension_sandbox();
        assert_eq!(unbroken.json(&extend)["verdicts"], 140);
        let steps = at_each_step(extension_sandbox, |sandbox, extend| {
            // Until then, the folder reads as one whole run or the other.
            let board = sandbox.json("report run --out r.html");
            let has_text = !sandbox.json("compare run s03 s00")["examples"][0]["query"].is_null();
            assert_eq!(board["verdicts"], if has_text { 120 } else { 140 });
            sandbox.json("verify run");

            sandbox.json(extend);
            assert_eq!(sandbox.read("run/verdicts.jsonl"), unbroken.read("run/verdicts.jsonl"));
            assert_eq!(listing(sandbox, "run"), listing(&unbroken, "run"));
        });
        assert!(steps > 25, "only {steps} steps were met");
    }

    #[test]
    fn an_audit_killed_at_each_step_of_its_save_can_be_run_again() {
        let fresh = || {
            let (sandbox, audit) =
                (Sandbox::new(), "audit --out out --bootstrap 20 --scores a.jsonl");
            for model in ["a", "b"] {
                let row =
                    |id| json!({"id": id, "subset": "math-prm", "chosen": id % 3, "rejected": 1});
                sandbox.write_rows(&format!("{model}.jsonl"), &Vec::from_iter((0..6).map(row)));
            }
            sandbox.json(audit);
            (sandbox, format!("{audit} b.jsonl"))
        };
        let (unbroken, extend) = fresh();
        unbroken.json(&extend);
        let steps = at_each_step(fresh, |sandbox, extend| {
            sandbox.json(extend);
            assert_eq!(sandbox.read("out/scores.jsonl"), unbroken.read("out/scores.jsonl"));
            assert_eq!(listing(sandbox, "out"), listing(&unbroken, "out"));
        });
        assert!(steps > 25, "only {steps} steps were met");
    }
}
