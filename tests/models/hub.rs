//! Downloads, against a stand-in for the Hub on the loopback interface.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::*;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const TOKEN: &str = "hf_made_up";

/// Serves each fixture as `lab/NAME`, and behind a token as `gated/NAME`. Any data set has three rows.
/// The owners `torn`, `denied` and `flipped` damage the first download of the weights.
struct Hub {
    address: String,
    requests: Arc<Mutex<Vec<String>>>,
}

fn respond(mut stream: TcpStream, requests: &Mutex<Vec<String>>) {
    let lines: Vec<String> = BufReader::new(&stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let Some(first) = lines.first() else { return };
    requests.lock().unwrap().push(first.clone());
    let parts: Vec<&str> = first.split(' ').nth(1).unwrap().split('/').collect();
    let is_dataset = parts[1] == "datasets";
    let parts = &parts[usize::from(is_dataset)..];
    let (owner, name, file) = (parts[1], parts[2], parts[5]);
    let allowed = owner != "gated" || lines.iter().any(|line| line.ends_with(TOKEN));
    let stored = if name == "unsupported" {
        Ok(br#"{"model_type": "mamba"}"#.to_vec())
    } else if is_dataset {
        let stem = match (name, file) {
            ("reward-bench", _) => "first",
            ("reward-bench-2", _) => "second",
            (_, "translation") => "translation",
            _ => "language",
        };
        std::fs::read(fixtures().join(format!("audit/{stem}.parquet")))
    } else {
        std::fs::read(Path::new(&fixture_model(name)).join(file))
    };
    let (mut status, mut body) = match stored {
        _ if !allowed => ("401 Unauthorized", Vec::new()),
        Ok(body) => ("200 OK", body),
        Err(_) => ("404 Not Found", Vec::new()),
    };
    let tag: String = Sha256::digest(&body).iter().map(|byte| format!("{byte:02x}")).collect();
    let mut length = body.len();
    let is_new = requests.lock().unwrap().iter().filter(|line| *line == first).count() == 1;
    match owner {
        _ if !(is_new && first.starts_with("GET") && file.ends_with(".safetensors")) => {}
        "torn" => body.truncate(length / 2),
        "denied" => (status, body, length) = ("403 Forbidden", b"No.".into(), 3),
        "flipped" => body[length - 1] ^= 1,
        _ => {}
    }
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nETag: \"{tag}\"\r\nX-Repo-Commit: {COMMIT}\r\nConnection: close\r\n\r\n"
    );
    stream
        .write_all(&[head.as_bytes(), if first.starts_with("GET") { &body } else { &[] }].concat())
        .unwrap();
}

impl Hub {
    fn start() -> Self {
        let (listener, requests) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::default());
        let hub = Self {
            address: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::clone(&requests),
        };
        std::thread::spawn(move || {
            listener.incoming().for_each(|stream| respond(stream.unwrap(), &requests))
        });
        hub
    }

    fn connect<'a>(&self, sandbox: &Sandbox, command: &'a mut Command) -> &'a mut Command {
        command
            .env_remove("HF_HUB_OFFLINE")
            .env_remove("HF_TOKEN")
            .env("HF_HOME", sandbox.path("home"));
        command.env("HF_ENDPOINT", &self.address).env("NO_PROXY", "127.0.0.1")
    }

    fn score(&self, sandbox: &Sandbox, model: &str, arguments: &[&str]) -> Output {
        Output::of(
            self.connect(sandbox, &mut sandbox.scoring("fluency", model, &rows())).args(arguments),
        )
    }

    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

fn rows() -> [Value; 1] {
    [json!({"text": "The river runs north."})]
}

#[test]
fn a_sharded_model_downloads_once_and_then_needs_no_connection() {
    let (hub, sandbox) = (Hub::start(), Sandbox::offline());
    let expected =
        sandbox.score("fluency", &fixture_model("mistral"), &rows(), &["--no-cache"]).rows();
    assert_eq!(hub.score(&sandbox, "lab/mistral", &[]).rows(), expected);
    assert!(!hub.take_requests().is_empty());
    let snapshot = sandbox.path(&format!("hub/models--lab--mistral/snapshots/{COMMIT}"));

    assert_eq!(
        hub.score(&sandbox, "lab/mistral", &["--json"]).document()["model"]["revision"],
        COMMIT
    );
    assert_eq!(hub.score(&sandbox, &format!("lab/mistral@{COMMIT}"), &[]).rows(), expected);
    std::fs::remove_file(snapshot.join("model-00002-of-00003.safetensors")).unwrap();
    hub.score(&sandbox, "lab/mistral", &["--offline"])
        .refused("model-00002-of-00003.safetensors is not on this machine");
    assert_eq!(hub.take_requests(), [""; 0]);
    assert_eq!(hub.score(&sandbox, "lab/mistral", &[]).rows(), expected);
}

#[test]
fn a_pulled_folder_works_on_a_machine_with_no_network() {
    let (hub, online, offline) = (Hub::start(), Sandbox::offline(), Sandbox::offline());
    for _ in 0..2 {
        let pulled = Output::of(hub.connect(&online, &mut online.command("")).args([
            "models",
            "pull",
            "lab/mistral",
            "--out",
            "carried",
        ]));
        assert_eq!(pulled.code, 0, "{}", pulled.stderr);
    }
    std::fs::rename(online.path("carried"), offline.path("carried")).unwrap();
    drop(online);

    offline
        .score("fluency", "lab/mistral", &rows(), &[])
        .refused("config.json is not on this machine");
    let document = offline
        .score("fluency", "lab/mistral", &rows(), &["--models-dir", "carried", "--json"])
        .document();
    assert_eq!(document["model"]["revision"], COMMIT);
    assert_eq!(
        document["rows"][0],
        offline.score("fluency", "carried/lab/mistral", &rows(), &["--no-cache"]).rows()[0]
    );
}

#[test]
fn a_broken_download_is_named_and_never_kept() {
    let (hub, sandbox) = (Hub::start(), Sandbox::offline());
    let expected =
        sandbox.score("fluency", &fixture_model("qwen3"), &rows(), &["--no-cache"]).rows();
    for model in ["torn/qwen3", "denied/qwen3", "flipped/qwen3"] {
        hub.score(&sandbox, model, &[]).refused("model.safetensors could not be downloaded");
        hub.score(&sandbox, model, &["--offline"])
            .refused("model.safetensors is not on this machine");
        assert_eq!(hub.score(&sandbox, model, &["--no-cache"]).rows(), expected);
    }
}

#[test]
#[cfg(unix)]
fn weights_in_the_store_that_python_shares_are_never_deleted() {
    let (hub, sandbox) = (Hub::start(), Sandbox::offline());
    let expected = hub.score(&sandbox, "lab/qwen3", &["--no-cache"]).rows();
    let link =
        sandbox.path(&format!("hub/models--lab--qwen3/snapshots/{COMMIT}/model.safetensors"));
    // huggingface_hub keeps a Xet download under its Xet hash, and links the repository's blob to it.
    let (blob, store) = (link.canonicalize().unwrap(), sandbox.path("hub/blobs/ab"));
    let shared = store.join("ab".repeat(32));
    std::fs::create_dir_all(&store).unwrap();
    std::fs::rename(&blob, &shared).unwrap();
    std::os::unix::fs::symlink(&shared, &blob).unwrap();

    // As after a new commit, the snapshot has no link to the weights yet.
    std::fs::remove_file(&link).unwrap();
    assert_eq!(hub.score(&sandbox, "lab/qwen3", &["--no-cache"]).rows(), expected);
    assert_eq!(link.canonicalize().unwrap(), shared.canonicalize().unwrap());

    std::fs::remove_file(&link).unwrap();
    std::fs::write(&shared, "damaged").unwrap();
    hub.score(&sandbox, "lab/qwen3", &[]).refused("model.safetensors could not be downloaded");
    assert_eq!(hub.score(&sandbox, "lab/qwen3", &["--no-cache"]).rows(), expected);
    assert_eq!(std::fs::read(&shared).unwrap(), b"damaged");
}

#[test]
fn a_gated_model_takes_the_standard_token_and_says_so() {
    let (hub, sandbox) = (Hub::start(), Sandbox::offline());
    hub.score(&sandbox, "gated/qwen3", &[])
        .refused("accept its terms at https://huggingface.co/gated/qwen3 and set HF_TOKEN");
    let mut command = sandbox.scoring("fluency", "gated/qwen3", &rows());
    assert_eq!(
        Output::of(hub.connect(&sandbox, &mut command).env("HF_TOKEN", TOKEN)).rows().len(),
        1
    );
}

#[test]
fn an_unsupported_model_is_refused_before_its_weights_are_fetched() {
    let (hub, sandbox) = (Hub::start(), Sandbox::offline());
    hub.score(&sandbox, "lab/unsupported", &[]).refused("`mamba` is not supported");
    assert!(hub.take_requests().iter().all(|request| request.contains("config.json")));
}

#[test]
fn a_benchmark_downloads_by_name_and_only_in_the_languages_asked_for() {
    let (hub, sandbox) = (Hub::start(), Sandbox::offline());
    let audit = |arguments: &[&str]| {
        let mut command = sandbox.command("");
        command.arg("audit").args(arguments).args([
            "--json",
            "--model",
            &fixture_model("llama-reward"),
        ]);
        Output::of(hub.connect(&sandbox, &mut command))
    };
    let some = ["m-rewardbench", "--languages", "Hebrew,en"];
    let languages = audit(&some).document()["languages"].clone();
    assert_eq!(languages.as_object().unwrap().keys().collect::<Vec<_>>(), ["eng_Latn", "heb_Hebr"]);
    let requests = hub.take_requests();
    assert!(
        requests
            .iter()
            .all(|line| line.contains("heb_Hebr/test-") || line.contains("data/filtered-"))
    );
    assert_eq!(audit(&some).document()["languages"], languages);
    audit(&["rewardbench-2", "--offline"]).refused("is not on this machine");
    assert_eq!(hub.take_requests(), [""; 0]);

    let whole = audit(&["m-rewardbench"]).document();
    assert_eq!((&whole["rows"], &whole["across_languages"]["languages"]), (&json!(75), &json!(22)));
    assert_eq!(audit(&["rewardbench-2"]).document()["benchmark"], "rewardbench-2");
}
