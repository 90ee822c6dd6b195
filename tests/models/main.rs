//! `dikast score`, `models`, `tune` and `generate`, run as a user would.

mod caching;
mod cards;
mod doctor;
mod generating;
#[cfg(feature = "hub")]
mod hub;
mod parity;
mod refusals;
mod rows;
mod tuning;

use std::path::{Path, PathBuf};

use assert_cmd::Command;
use serde_json::Value;
use tempfile::TempDir;

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

fn model(name: &str) -> String {
    fixtures().join("models").join(name).to_str().unwrap().to_owned()
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// A folder to work in, with its own result cache and Hub cache.
struct Sandbox(TempDir);

struct Run {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Run {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap(), stdout, stderr }
    }

    #[track_caller]
    fn rows(&self) -> Vec<Value> {
        assert_eq!(self.code, 0, "{}", self.stderr);
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    fn document(&self) -> Value {
        assert_eq!(self.code, 0, "{}", self.stderr);
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// Exit 2, no results, and a message that holds `cause`.
    #[track_caller]
    fn refused(&self, cause: &str) {
        assert!(self.stderr.contains(cause), "expected `{cause}` in: {}", self.stderr);
        assert_eq!((self.code, self.stdout.as_str()), (2, ""), "{}", self.stderr);
    }
}

impl Sandbox {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// Copies a fixture model to the folder `to`.
    fn copy(&self, name: &str, to: &str) {
        std::fs::create_dir_all(self.path(to)).unwrap();
        for file in std::fs::read_dir(model(name)).unwrap().map(Result::unwrap) {
            std::fs::copy(file.path(), self.path(to).join(file.file_name())).unwrap();
        }
    }

    /// Sets keys of a JSON file.
    fn edit(&self, name: &str, changes: &Value) {
        let mut document = read_json(&self.path(name));
        document.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.write(name, document.to_string());
    }

    /// The command, with no way to the network.
    fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_dikast"));
        command
            .current_dir(self.0.path())
            .env("DIKAST_CACHE", self.path("cache"))
            .env_remove("DIKAST_MODELS");
        command.env("HF_HUB_CACHE", self.path("hub")).env("HF_HUB_OFFLINE", "1");
        command
    }

    /// Runs a command line on the CPU. A word that starts with `@` is a path among the fixtures.
    fn run(&self, line: &str) -> Run {
        let word =
            |word: &str| word.strip_prefix('@').map_or(word.into(), |own| fixtures().join(own));
        Run::of(self.command().args(line.split_whitespace().map(word)).args(["--device", "cpu"]))
    }

    fn write_rows(&self, name: &str, rows: &[Value]) {
        self.write(name, rows.iter().map(|row| row.to_string() + "\n").collect::<String>());
    }

    fn scoring(&self, task: &str, model: &str, rows: &[Value]) -> Command {
        self.write_rows("rows.jsonl", rows);
        let mut command = self.command();
        command.args(["score", task, "rows.jsonl", "--device", "cpu", "--model", model]);
        command
    }

    fn score(&self, task: &str, model: &str, rows: &[Value], arguments: &[&str]) -> Run {
        Run::of(self.scoring(task, model, rows).args(arguments))
    }
}
