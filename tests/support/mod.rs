//! What the test binaries share: a sandbox in which the real binary runs, and readers of its output.

// Each test binary uses only a part of this.
#![allow(dead_code)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

/// A temporary folder in which the real binary runs, with a result cache of its own.
pub struct Sandbox {
    folder: TempDir,
    offline: bool,
}

/// The names by which `ranking/library.rs` knows these. It stays unedited, to show that the library does not change.
#[allow(unused_imports)]
pub use self::{Sandbox as Desk, graded_sandbox as graded_desk};

pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A file of this repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn fixtures() -> PathBuf {
    repository("tests/fixtures")
}

/// The folder of a tiny checkpoint.
pub fn fixture_model(name: &str) -> String {
    fixtures().join("models").join(name).to_str().unwrap().to_owned()
}

pub fn read_json(path: &Path) -> Value {
    serde_json::from_str(&fs::read_to_string(path).unwrap()).unwrap()
}

impl Output {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// The JSON Lines that a successful command printed.
    #[track_caller]
    pub fn rows(&self) -> Vec<Value> {
        assert_eq!(self.code, 0, "{}", self.stderr);
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The JSON that a successful command printed.
    #[track_caller]
    pub fn document(&self) -> Value {
        assert_eq!(self.code, 0, "{}", self.stderr);
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// Exit 2, no results, and a message that holds `cause`.
    #[track_caller]
    pub fn refused(&self, cause: &str) {
        assert!(self.stderr.contains(cause), "expected `{cause}` in: {}", self.stderr);
        assert_eq!((self.code, self.stdout.as_str()), (2, ""), "{}", self.stderr);
    }
}

/// Returns once `has_come` holds, or `child` has ended.
pub fn wait_until(child: &mut Child, has_come: impl Fn() -> bool) {
    while !has_come() && child.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Results without the count of work and the date, in which reruns differ.
pub fn findings(mut results: Value) -> Value {
    results
        .as_object_mut()
        .unwrap()
        .retain(|key, _| !["work", "created", "schedule"].contains(&key.as_str()));
    results
}

impl Sandbox {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), offline: false }
    }

    /// With an empty Hub cache, and no way to the network.
    pub fn offline() -> Self {
        Self { offline: true, ..Self::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: &(impl AsRef<[u8]> + ?Sized)) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn write_rows<'a>(&self, name: &str, rows: impl IntoIterator<Item = &'a Value>) {
        self.write(name, &rows.into_iter().map(|row| format!("{row}\n")).collect::<String>());
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn read_rows(&self, name: &str) -> Vec<Value> {
        self.read(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// `line` is split at spaces. In it, `~` stands for a space and a leading `@` for this repository.
    pub fn command(&self, line: &str) -> Command {
        let argument = |word: &str| match word.strip_prefix('@') {
            Some(path) => repository(path).into_os_string(),
            None => word.replace('~', " ").into(),
        };
        let mut command = Command::new(env!("CARGO_BIN_EXE_dikast"));
        command.args(line.split_whitespace().map(argument)).current_dir(self.folder.path());
        command.env("DIKAST_CACHE", self.path("cache"));
        if self.offline {
            command
                .env("HF_HUB_CACHE", self.path("hub"))
                .env("HF_HUB_OFFLINE", "1")
                .env_remove("DIKAST_MODELS");
        }
        command
    }

    pub fn run(&self, line: &str) -> Output {
        Output::of(&mut self.command(line))
    }

    pub fn run_on_cpu(&self, line: &str) -> Output {
        self.run(&format!("{line} --device cpu"))
    }

    /// The command that scores `rows` on the CPU.
    pub fn scoring(&self, task: &str, model: &str, rows: &[Value]) -> Command {
        self.write_rows("rows.jsonl", rows);
        let mut command = self.command(&format!("score {task} rows.jsonl --device cpu --model"));
        command.arg(model);
        command
    }

    pub fn score(&self, task: &str, model: &str, rows: &[Value], arguments: &[&str]) -> Output {
        Output::of(self.scoring(task, model, rows).args(arguments))
    }

    pub fn start(&self, line: &str) -> Child {
        self.command(line)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    /// Copies a folder of this repository.
    pub fn copy(&self, folder: &str, to: &str) {
        fs::create_dir_all(self.path(to)).unwrap();
        for entry in fs::read_dir(repository(folder)).unwrap().map(Result::unwrap) {
            let name = entry.file_name().into_string().unwrap();
            match entry.path().is_dir() {
                true => self.copy(&format!("{folder}/{name}"), &format!("{to}/{name}")),
                false => drop(fs::copy(entry.path(), self.path(to).join(name)).unwrap()),
            }
        }
    }

    pub fn copy_model(&self, name: &str, to: &str) {
        self.copy(&fixture_model(name), to);
    }

    /// Replaces the first `old` in a file.
    #[track_caller]
    pub fn edit(&self, name: &str, old: &str, new: &str) {
        let text = self.read(name);
        assert!(text.contains(old), "{name} has no `{old}`");
        self.write(name, &text.replacen(old, new, 1));
    }

    /// Sets keys of a JSON file.
    pub fn set_keys(&self, name: &str, changes: &Value) {
        let mut document = read_json(&self.path(name));
        document.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.write(name, &document.to_string());
    }

    pub fn cache(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path("cache/results.sqlite")).unwrap()
    }

    /// The JSON that a successful command prints.
    pub fn json(&self, line: &str) -> Value {
        let output = self.run(&format!("{line} --json"));
        assert_eq!(output.code, 0, "{line}: {}", output.stderr);
        serde_json::from_str(&output.stdout).unwrap()
    }

    #[track_caller]
    pub fn assert_refused(&self, line: &str, cause: &str) {
        let output = self.run(line);
        assert_eq!((output.code, output.stdout.as_str()), (2, ""), "{line}: {}", output.stderr);
        assert!(output.stderr.contains(cause), "{line}: {}", output.stderr);
    }
}

/// What a page's script reads. It is the page's only script but that one.
pub fn page_data(page: &str) -> Value {
    assert_eq!(page.matches("<script").count(), 2);
    let (_, rest) = page.split_once(r#"<script id="data" type="application/json">"#).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

pub fn standing<'a>(board: &'a Value, system: &str) -> &'a Value {
    items(&board["systems"]).iter().find(|standing| standing["system"] == system).unwrap()
}

pub fn order(board: &Value) -> Vec<&str> {
    items(&board["systems"]).iter().map(|standing| standing["system"].as_str().unwrap()).collect()
}

pub fn warns(result: &Value, text: &str) -> bool {
    items(&result["warnings"]).iter().any(|warning| warning.as_str().unwrap().contains(text))
}

/// `expected` maps systems, and perhaps `first_position`, to their coefficients.
#[track_caller]
pub fn assert_fit(board: &Value, expected: &Value) {
    for (name, expected) in expected.as_object().unwrap() {
        let ours = match name.as_str() {
            "first_position" => &board[name]["value"],
            system => &standing(board, system)["strength"],
        };
        assert!((number(ours) - number(expected)).abs() < 1e-6, "{name}: {ours}, not {expected}");
    }
}

/// Answers whose length grows with the system's number, and varies by query.
pub fn graded_answers(systems: usize, queries: usize) -> Vec<Value> {
    let answer = |query: usize, system: usize| {
        let words = 3 + 2 * system + (query + 1) * (5 * system + 3) % 31 % 9;
        let text: Vec<_> = (0..words).map(|word| format!("w{}", (word * 3 + query) % 50)).collect();
        json!({
            "query_id": query,
            "language": (["en", "de"][query % 2]),
            "query": format!("What is item {query}?"),
            "system": format!("s{system:02}"),
            "answer": text.join(" "),
        })
    };
    (0..queries).flat_map(|query| (0..systems).map(move |system| answer(query, system))).collect()
}

/// A sandbox with [`graded_answers`] in `a.jsonl`.
pub fn graded_sandbox(systems: usize, queries: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write_rows("a.jsonl", &graded_answers(systems, queries));
    sandbox
}

/// An arena run that needs no model.
pub const BY_LENGTH: &str =
    "arena a.jsonl --judge longest --features length,consensus --bootstrap 200";

/// An arena run in which a tiny model judges pairs.
pub const BY_MODEL: &str = "arena a.jsonl --judge @tests/fixtures/models/llama --features length --probes 1 --bootstrap 50";
