//! One job as several tasks, and their merge.

use std::fs;

use serde_json::Value;

use crate::support::*;

const NLI: &str = "@tests/fixtures/models/deberta-v3";

/// Runs `job` as `count` shards, and gives how many requests each computed.
fn shards(sandbox: &Sandbox, job: &str, count: usize) -> Vec<f64> {
    let shard =
        |index| sandbox.json(&format!("{job} --no-cache --out run --shard {index}/{count}"));
    (1..=count).map(|index| number(&shard(index)["work"]["computed"])).collect()
}

fn single(sandbox: &Sandbox, job: &str) -> Value {
    sandbox.json(&format!("{job} --no-cache --out single"))
}

#[test]
fn each_command_merges_to_a_single_run_and_leaves_no_work_to_the_merge() {
    let adapter = "--adapter @tests/fixtures/training/llama-answers";
    let claims = "claims --predictions @tests/fixtures/claims/careful.json @tests/fixtures/claims/careless.json \
        --references @tests/fixtures/claims/references.json";
    let features = format!(
        "--features length,consensus,focused_support,fluency --nli-model {NLI} --fluency-model @tests/fixtures/models/qwen3"
    );
    for (job, rows) in [
        (format!("arena @examples/answers.jsonl --where language=de --judge @tests/fixtures/models/llama {adapter} {features} --judge-queries 2 --probes 0"), "verdicts.jsonl"),
        ("audit p.jsonl --model @tests/fixtures/models/llama-reward --model @tests/fixtures/models/qwen3".into(), "scores.jsonl"),
        (format!("{claims} --verifier {NLI} --against collection --media @tests/fixtures/claims/sources"), "claims.jsonl"),
    ] {
        let sandbox = Sandbox::new();
        let row = |n| serde_json::json!({"id": n, "prompt": format!("Is {n} odd?"), "chosen": "Yes.", "rejected": "No."});
        sandbox.write_rows("p.jsonl", &Vec::from_iter((0..12).map(row)));
        let (expected, computed) = (single(&sandbox, &job), shards(&sandbox, &job, 3));
        let all = number(&expected["work"]["computed"]);
        assert!(computed.iter().all(|&count| count < all), "{job}: {computed:?} of {all}");
        let merged = sandbox.json("merge run");
        assert_eq!(merged["work"]["computed"], 0, "{job}");
        assert_eq!(findings(merged), findings(expected), "{job}");
        assert_eq!(sandbox.read(&format!("run/{rows}")), sandbox.read(&format!("single/{rows}")));
    }
}

#[test]
fn eight_shards_share_a_folder_and_one_is_killed_in_the_middle_of_a_write() {
    let sandbox = graded_sandbox(4, 40);
    // Two models make at least two batches.
    let job = BY_MODEL.replace("length", "fluency --fluency-model @tests/fixtures/models/qwen3");
    let (expected, file) = (single(&sandbox, &job), sandbox.path("run/shards/5-of-8.shard"));
    let line = |index| format!("{job} --no-cache --threads 1 --out run --shard {index}/8");
    let mut children = Vec::from_iter((0..8).map(|index| sandbox.start(&line(index))));
    let mut victim = children.remove(5);
    let has_replies = || {
        fs::read(&file)
            .is_ok_and(|bytes| bytes.iter().position(|&byte| byte == b'\n') < Some(bytes.len() - 1))
    };
    wait_until(&mut victim, has_replies);
    victim.kill().and_then(|()| victim.wait()).unwrap();
    assert!(children.into_iter().all(|child| child.wait_with_output().unwrap().status.success()));
    let tear = || {
        let bytes = fs::read(&file).unwrap();
        fs::write(&file, &bytes[..bytes.len() - 21]).unwrap();
    };
    for restart in 0..2 {
        tear();
        sandbox.assert_refused("merge run", "unfinished or damaged: 5/8");
        let work = &sandbox.json(&line(5))["work"];
        assert!(work["computed"] != 0 && (restart == 0 || work["cached"] != 0), "{work}");
    }
    assert_eq!(findings(sandbox.json("merge run")), findings(expected));
    sandbox.json("verify run");
}

#[test]
fn shards_that_are_missing_or_unlike_are_refused() {
    let sandbox = graded_sandbox(3, 4);
    sandbox.copy("tests/fixtures/models/llama", "judge");
    let job = "arena a.jsonl --judge judge --features none --probes 0 --out run";
    sandbox.assert_refused("merge run", "there is no shard here");
    sandbox.json(&format!("{job} --shard 0/2"));
    sandbox.assert_refused("merge run", "missing: 1/2");
    sandbox.assert_refused(&format!("{job} --shard 1/3"), "the folder holds shard 0/2");
    sandbox.assert_refused(&format!("{job} --shard 0/2 --seed 1"), "this shard is of another run");
    let second = |flags: &str| sandbox.json(&format!("{job} --shard 1/2 --overwrite {flags}"));
    for (flags, key) in [
        ("--seed 1", "`settings.method.seed` is 0 in shard 0/2, and 1 in shard 1/2"),
        ("--adapter @tests/fixtures/training/llama-answers", "`settings.judge`"),
        ("--rubric Be~kind", "`settings.prompts.judge`"),
        ("--max-tokens 500", "`models.judge.context`"),
    ] {
        second(flags);
        sandbox.assert_refused("merge run", key);
    }
    second("");
    for (file, old, new, key) in [
        ("a.jsonl", "w3", "edited", "`inputs.answers`"),
        ("judge/config.json", "\"rms_norm_eps\": ", "\"rms_norm_eps\": 1", "`models.judge.config`"),
    ] {
        sandbox.edit(file, old, new);
        sandbox.assert_refused("merge run", key);
        sandbox.edit(file, new, old);
    }
    let mut elsewhere = sandbox.command("merge ../run --out merged");
    assert_eq!(Output::of(elsewhere.current_dir(sandbox.path("judge"))).code, 0);
    assert_eq!(sandbox.read_rows("judge/merged/verdicts.jsonl").len(), 12);

    for (flags, cause) in
        [("3/2", "expected `slurm`, or I/N"), ("0/2 --budget 5", "cannot be used with")]
    {
        sandbox.assert_refused(&format!("{job} --shard {flags}"), cause);
    }
}

#[test]
fn a_task_of_a_slurm_array_finds_its_own_shard() {
    let sandbox = graded_sandbox(3, 4);
    sandbox.write("dikast.toml", "[arena]\nshard = 'slurm'\nseed = 3");
    let line = format!("{BY_LENGTH} --out run");
    let outside = Output::of(sandbox.command(&line).env_remove("SLURM_ARRAY_TASK_ID"));
    assert!(outside.code == 2 && outside.stderr.contains("sbatch --array"), "{}", outside.stderr);
    for task in ["1", "2"] {
        let array = [("ID", task), ("COUNT", "2"), ("MIN", "1"), ("MAX", "2"), ("STEP", "1")];
        let variables = array.map(|(name, value)| (format!("SLURM_ARRAY_TASK_{name}"), value));
        assert_eq!(Output::of(sandbox.command(&line).envs(variables)).code, 0);
    }
    fs::remove_file(sandbox.path("dikast.toml")).unwrap();
    assert_eq!(sandbox.json("merge run"), single(&sandbox, &format!("{BY_LENGTH} --seed 3")));
}
