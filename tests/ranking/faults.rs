//! Signals, full disks and damaged caches: each ends in the right result or a clear message.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::time::Instant;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::support::*;

fn signal(child: &Child, number: i32) {
    let line = format!("kill -{number} {}", child.id());
    assert!(Command::new("sh").args(["-c", &line]).status().unwrap().success());
}

/// The replies in the cache. A weight file's hash, which is also kept there, has 32 bytes.
fn replies(sandbox: &Sandbox) -> u32 {
    let count = "SELECT count(*) FROM results WHERE length(value) != 32";
    let has_log = sandbox.path("cache/results.sqlite-wal").exists();
    has_log
        .then(|| sandbox.cache().query_row(count, [], |row| row.get(0)).ok())
        .flatten()
        .unwrap_or(0)
}

fn unbroken(sandbox: &Sandbox, arena: &str) -> Value {
    findings(sandbox.json(&format!("{arena} --no-cache --out unbroken")))
}

#[test]
fn a_run_killed_at_twenty_random_moments_ends_with_the_board_of_an_unbroken_one() {
    let mut random = ChaCha8Rng::seed_from_u64(9);
    // With no model, many of the moments fall while the folder is being saved.
    for arena in [BY_MODEL, BY_LENGTH] {
        let (sandbox, started) = (graded_sandbox(4, 16), Instant::now());
        let (expected, whole) = (unbroken(&sandbox, arena), started.elapsed());
        let arena = format!("{arena} --out run");
        for _ in 0..20 {
            let mut child = sandbox.start(&arena);
            std::thread::sleep(whole.mul_f64(random.random::<f64>().powi(2)));
            child.kill().unwrap();
            let status = child.wait().unwrap();
            assert!(status.success() || status.signal() == Some(9), "{status}");
            // A folder that opens is whole.
            assert_ne!(sandbox.run("verify run --sample 0").code, 1);
        }
        assert_eq!(findings(sandbox.json(&arena)), expected);
        assert_eq!(sandbox.read("run/verdicts.jsonl"), sandbox.read("unbroken/verdicts.jsonl"));
        let files = |folder| fs::read_dir(sandbox.path(folder)).unwrap().count();
        assert_eq!(files("run"), files("unbroken"));
    }
}

#[test]
fn every_signal_keeps_the_finished_batches() {
    let expected = unbroken(&graded_sandbox(4, 24), BY_MODEL);
    for number in [2, 9, 15] {
        let (sandbox, arena) = (graded_sandbox(4, 24), format!("{BY_MODEL} --out run"));
        let mut child = sandbox.start(&arena);
        wait_until(&mut child, || replies(&sandbox) > 0);
        let finished = replies(&sandbox);
        if child.try_wait().unwrap().is_none() {
            signal(&child, number);
        }
        let status = child.wait().unwrap();
        assert!(status.success() || status.signal() == Some(number), "{status}");
        let again = sandbox.json(&arena);
        assert!(number_of(&again, "cached") >= finished.max(1).into());
        assert_eq!(findings(again), expected);
    }
}

fn number_of(results: &Value, work: &str) -> f64 {
    number(&results["work"][work])
}

#[test]
fn sigterm_says_how_to_resume_and_ends_the_process_as_a_scheduler_expects() {
    let mut child = Sandbox::new().start("rank -");
    let mut input = child.stdin.take().unwrap();
    // More than a pipe holds, so that the command is known to be reading.
    input.write_all(&vec![b'\n'; 1 << 20]).unwrap();
    signal(&child, 15);
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.signal(), Some(15));
    assert!(String::from_utf8_lossy(&output.stderr).contains("The same command goes on"));
}

#[test]
fn sigterm_leaves_a_checkpoint_of_the_step_that_it_met() {
    let sandbox = Sandbox::new();
    let tune = "tune lora @tests/fixtures/training/answers.jsonl --model @tests/fixtures/models/llama \
        --validation 0 --batch-size 1 --epochs 60000 --out tuned";
    let mut child = sandbox.start(tune);
    let mut said = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(said.any(|line| line.contains("loss")));
    signal(&child, 15);
    assert_eq!(child.wait_with_output().unwrap().status.signal(), Some(15));
    let steps = number(&read_json(&sandbox.path("tuned/tuning.json"))["results"]["steps"]);
    assert_eq!(sandbox.json(&format!("{tune} --stop-after 1"))["steps"], steps + 1.0);
}

/// Runs `line` where no file can grow past `blocks` of 512 bytes, as on a full disk.
fn cramped(sandbox: &Sandbox, blocks: u32, line: &str) -> Output {
    let (dikast, mut shell) = (sandbox.command(line), Command::new("sh"));
    shell.args(["-c", &format!("ulimit -f {blocks}; exec \"$@\""), "sh"]);
    shell.arg(dikast.get_program()).args(dikast.get_args());
    Output::of(shell.current_dir(sandbox.path("")).env("DIKAST_CACHE", sandbox.path("cache")))
}

#[test]
fn a_full_disk_is_named_and_damages_nothing() {
    let sandbox = graded_sandbox(4, 40);
    let arena = format!("{BY_LENGTH} --no-cache --out run");
    sandbox.json(&arena);
    let (earlier, files) = (sandbox.read("run/leaderboard.json"), || {
        fs::read_dir(sandbox.path("run")).unwrap().count()
    });
    let count = files();
    let full = cramped(&sandbox, 50, &format!("{arena} --seed 1"));
    assert!(
        full.code == 1 && full.stderr.contains("run/verdicts.jsonl: File too large"),
        "{}",
        full.stderr
    );
    assert_eq!((sandbox.read("run/leaderboard.json"), files()), (earlier, count));
    sandbox.json("verify run");

    let (expected, arena) = (unbroken(&sandbox, BY_MODEL), format!("{BY_MODEL} --out judged"));
    let full = cramped(&sandbox, 100, &arena);
    assert!(full.code == 1 && full.stderr.contains("If the disk is full"), "{}", full.stderr);
    assert_eq!(findings(sandbox.json(&arena)), expected);

    let shard = format!("{BY_MODEL} --out sharded --shard 0/1");
    let mut command = sandbox.command(&shard);
    assert_eq!(cramped(&sandbox, 8, &format!("{shard} --no-cache")).code, 1);
    sandbox.assert_refused("merge sharded", "unfinished");
    assert_eq!(Output::of(&mut command).code, 0);
    assert_eq!(findings(sandbox.json("merge sharded")), expected);
}

#[test]
fn a_cache_damaged_anywhere_gives_the_right_board_or_is_named() {
    let (sandbox, arena) = (graded_sandbox(3, 12), format!("{BY_MODEL} --out run"));
    let (expected, path) = (findings(sandbox.json(&arena)), sandbox.path("cache/results.sqlite"));
    sandbox.cache().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    let sound = fs::read(&path).unwrap();
    let mut random = ChaCha8Rng::seed_from_u64(9);
    for round in 0..12 {
        let (mut bytes, at) = (sound.clone(), random.random_range(0..sound.len() - 64));
        match round % 3 {
            0 => bytes.truncate(at),
            _ => bytes[at..at + 64].iter_mut().for_each(|byte| *byte ^= 0x21),
        }
        fs::remove_dir_all(sandbox.path("cache"))
            .and_then(|()| fs::create_dir(sandbox.path("cache")))
            .unwrap();
        fs::write(&path, bytes).unwrap();
        let output = sandbox.run(&format!("{arena} --json"));
        match output.code {
            0 => assert_eq!(findings(serde_json::from_str(&output.stdout).unwrap()), expected),
            _ => assert!(output.stderr.contains("delete it"), "{}", output.stderr),
        }
    }
}

#[test]
fn runs_share_a_cache_but_never_a_folder() {
    let sandbox = graded_sandbox(4, 12);
    let expected = unbroken(&sandbox, BY_MODEL);
    let folders = ["one", "two", "three"];
    let children = folders.map(|folder| sandbox.start(&format!("{BY_MODEL} --out {folder}")));
    for (child, folder) in children.into_iter().zip(folders) {
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(findings(read_json(&sandbox.path(folder).join("leaderboard.json"))), expected);
    }
    let writer = fs::File::open(sandbox.path("one")).unwrap();
    writer.lock().unwrap();
    sandbox
        .assert_refused(&format!("{BY_MODEL} --out one --overwrite"), "another dikast is writing");
}
