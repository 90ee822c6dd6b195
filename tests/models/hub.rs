//! Downloads, against a stand-in for the Hub on the loopback interface.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::hub_server::{COMMIT, Hub, TOKEN};
use crate::support::*;

impl Hub {
    fn scoring(&self, sandbox: &Sandbox, model: &str) -> std::process::Command {
        let mut command = sandbox.scoring("fluency", model, &rows());
        self.connect(sandbox, &mut command);
        command
    }

    fn score(&self, sandbox: &Sandbox, model: &str, arguments: &[&str]) -> Output {
        Output::of(self.scoring(sandbox, model).args(arguments))
    }

    fn pull(&self, sandbox: &Sandbox, model: &str) -> Output {
        let mut command = sandbox.command("models pull --out carried");
        Output::of(self.connect(sandbox, &mut command).arg(model))
    }

    /// The `Range` of each download of the weights since the last call.
    fn ranges(&self) -> Vec<String> {
        let is_for_weights =
            |line: &String| line.starts_with("GET") && line.contains("/model.safetensors");
        let requests = self.take_requests().into_iter().filter(is_for_weights);
        requests.map(|line| line.split_once("bytes=").unwrap_or_default().1.to_owned()).collect()
    }
}

fn snapshot(repository: &str, file: &str) -> String {
    format!("hub/models--{}/snapshots/{COMMIT}/{file}", repository.replace('/', "--"))
}

/// The scores of the `qwen3` fixture as a folder.
fn qwen3_rows(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.score("fluency", &fixture_model("qwen3"), &rows(), &["--no-cache"]).rows()
}

fn qwen3_weights() -> Vec<u8> {
    fs::read(fixture_model("qwen3") + "/model.safetensors").unwrap()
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
    fs::remove_file(snapshot.join("model-00002-of-00003.safetensors")).unwrap();
    hub.score(&sandbox, "lab/mistral", &["--offline"])
        .refused("model-00002-of-00003.safetensors is not on this machine");
    assert_eq!(hub.take_requests(), [""; 0]);
    assert_eq!(hub.score(&sandbox, "lab/mistral", &[]).rows(), expected);
}

#[test]
fn a_pulled_folder_works_on_a_machine_with_no_network() {
    let (hub, online, offline) = (Hub::start(), Sandbox::offline(), Sandbox::offline());
    for _ in 0..2 {
        let pulled = hub.pull(&online, "lab/mistral");
        assert_eq!(pulled.code, 0, "{}", pulled.stderr);
    }
    fs::rename(online.path("carried"), offline.path("carried")).unwrap();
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
    let expected = qwen3_rows(&sandbox);
    for model in ["replaced/qwen3", "denied/qwen3", "flipped/qwen3"] {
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
    fs::create_dir_all(&store).unwrap();
    fs::rename(&blob, &shared).unwrap();
    std::os::unix::fs::symlink(&shared, &blob).unwrap();

    // As after a new commit, the snapshot has no link to the weights yet.
    fs::remove_file(&link).unwrap();
    assert_eq!(hub.score(&sandbox, "lab/qwen3", &["--no-cache"]).rows(), expected);
    assert_eq!(link.canonicalize().unwrap(), shared.canonicalize().unwrap());

    fs::remove_file(&link).unwrap();
    fs::write(&shared, "damaged").unwrap();
    assert_eq!(hub.score(&sandbox, "lab/qwen3", &["--no-cache"]).rows(), expected);
    assert_eq!(blob.read_link().unwrap(), shared);
    assert_eq!(fs::read(&shared).unwrap(), b"damaged");
}

#[test]
fn a_gated_model_takes_the_standard_token_and_says_so() {
    let (hub, sandbox) = (Hub::start(), Sandbox::offline());
    hub.score(&sandbox, "gated/qwen3", &[])
        .refused("accept its terms at https://huggingface.co/gated/qwen3 and set HF_TOKEN");
    let with = |variables: &[(&str, &str)]| {
        let _ = fs::remove_dir_all(sandbox.path("hub"));
        Output::of(hub.scoring(&sandbox, "gated/qwen3").envs(variables.iter().copied()))
    };
    let line = format!("{TOKEN}\n");
    assert_eq!(with(&[("HF_TOKEN", &line)]).code, 0);
    assert_eq!(with(&[("HF_TOKEN", ""), ("HUGGING_FACE_HUB_TOKEN", TOKEN)]).code, 0);
    with(&[("HF_TOKEN", "hf_expired")]).refused("if it has expired");

    fs::create_dir(sandbox.path("home")).unwrap();
    sandbox.write("home/token", &line);
    assert_eq!(with(&[("HF_HUB_DISABLE_IMPLICIT_TOKEN", "0")]).code, 0);
    with(&[("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")]).refused("set HF_TOKEN");
    // A public model needs no token, so a bad one does no harm.
    assert_eq!(
        Output::of(hub.scoring(&sandbox, "lab/qwen3").env("HF_TOKEN", "hf_expired")).code,
        0
    );
}

#[test]
fn a_download_that_drops_or_stalls_goes_on_from_where_it_stopped() {
    let (hub, sandbox) = (Hub::start(), Sandbox::offline());
    let (expected, half) = (qwen3_rows(&sandbox), format!("{}-", qwen3_weights().len() / 2));
    // `deaf` drops the connection too, and then ignores the range.
    for model in ["torn/qwen3", "stalled/qwen3", "deaf/qwen3"] {
        let mut command = hub.scoring(&sandbox, model);
        assert_eq!(Output::of(command.env("HF_HUB_DOWNLOAD_TIMEOUT", "2")).rows(), expected);
        assert_eq!(hub.ranges(), ["", &half], "{model}");
    }
    assert_eq!(hub.score(&sandbox, "busy/qwen3", &[]).rows(), expected);
    assert_eq!(hub.ranges(), ["", ""]);

    // Six attempts that gain nothing end the run, and the next run keeps what had arrived.
    hub.score(&sandbox, "down/qwen3", &[]).refused("the server answered 503");
    assert_eq!(hub.ranges().len(), 7);
    assert_eq!(hub.score(&sandbox, "down/qwen3", &[]).rows(), expected);
    assert_eq!(hub.ranges(), [half]);
}

#[test]
fn a_redirect_needs_no_size_and_no_xet_service_and_never_carries_the_token() {
    let (hub, sandbox) = (Hub::start(), Sandbox::offline());
    let mut command = hub.scoring(&sandbox, "moved/qwen3");
    assert_eq!(Output::of(command.env("HF_TOKEN", TOKEN)).rows(), qwen3_rows(&sandbox));
    let requests = hub.take_requests();
    assert!(requests.iter().any(|line| line.starts_with("GET /storage/")));
    assert!(requests.iter().all(|line| !line.contains("xet")));
}

#[test]
#[cfg(unix)]
fn a_second_process_waits_on_pythons_lock_and_then_uses_its_blob() {
    let (hub, sandbox, weights) = (Hub::start(), Sandbox::offline(), qwen3_weights());
    let etag = crate::hub_server::sha256(&weights);
    let [locks, blobs] = ["hub/.locks/models--lab--qwen3", "hub/models--lab--qwen3/blobs"];
    [locks, blobs].iter().for_each(|folder| fs::create_dir_all(sandbox.path(folder)).unwrap());
    let lock = fs::File::create(sandbox.path(&format!("{locks}/{etag}.lock"))).unwrap();
    lock.lock().unwrap();
    let partial = format!("{blobs}/{etag}.incomplete");
    sandbox.write(&partial, "an older Python's");

    let mut command = hub.scoring(&sandbox, "lab/qwen3");
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut notes = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(notes.any(|line| line.unwrap().contains("Waiting for another process")));
    sandbox.write(&format!("{blobs}/{etag}"), &weights);
    lock.unlock().unwrap();
    assert!(child.wait().unwrap().success());

    assert_eq!(hub.ranges(), [""; 0]);
    let link = sandbox.path(&snapshot("lab/qwen3", "model.safetensors")).read_link().unwrap();
    assert_eq!(link.to_str().unwrap(), format!("../../blobs/{etag}"));
    assert_eq!(sandbox.read("hub/models--lab--qwen3/refs/main"), COMMIT);
    assert_eq!(sandbox.read(&partial), "an older Python's");
}

#[test]
#[cfg(unix)]
fn paths_and_offline_switches_in_the_environment_are_read_as_python_reads_them() {
    let (hub, sandbox) = (Hub::start(), Sandbox::offline());
    for (written, meant) in [("~/hf", "me/hf"), ("${HOME}/other", "me/other")] {
        let mut command = hub.scoring(&sandbox, "lab/qwen3");
        command.env_remove("HF_HUB_CACHE").env("HOME", sandbox.path("me")).env("HF_HOME", written);
        assert_eq!(Output::of(&mut command).code, 0);
        assert!(sandbox.path(meant).join(snapshot("lab/qwen3", "config.json")).is_file());
    }
    hub.take_requests();
    Output::of(hub.scoring(&sandbox, "lab/qwen3").env("TRANSFORMERS_OFFLINE", "1"))
        .refused("downloads are off");
    assert_eq!(hub.take_requests(), [""; 0]);
}

#[test]
fn a_pulled_folder_answers_to_its_tags_and_to_a_short_commit() {
    let (hub, sandbox) = (Hub::start(), Sandbox::offline());
    for model in ["lab/qwen3@v1.0", "lab/qwen3@refs/pr/1"] {
        assert_eq!(hub.pull(&sandbox, model).code, 0);
    }
    hub.pull(&sandbox, "lab/qwen3@gone").refused("it has no revision gone");
    fs::remove_dir_all(sandbox.path("hub")).unwrap();
    let score = |revision: &str| {
        let model = format!("lab/qwen3@{revision}");
        sandbox.score("fluency", &model, &rows(), &["--models-dir", "carried", "--json"])
    };
    for revision in ["v1.0", "refs/pr/1", &COMMIT[..7], COMMIT] {
        assert_eq!(score(revision).document()["model"]["revision"], COMMIT);
    }
    score("v2.0").refused("is not on this machine");
}

#[test]
fn a_cache_that_another_tool_filled_in_part_is_completed() {
    let (hub, sandbox) = (Hub::start(), Sandbox::offline());
    assert_eq!(hub.score(&sandbox, "lab/qwen3", &[]).code, 0);
    let settings = sandbox.path(&snapshot("lab/qwen3", "tokenizer_config.json"));
    fs::remove_file(&settings).unwrap();
    let offline = hub.score(&sandbox, "lab/qwen3", &["--offline"]);
    assert!(offline.code == 0 && offline.stderr.contains("tokenizer_config.json is not on this"));
    Output::of(&mut sandbox.command("models pull lab/qwen3"))
        .refused("tokenizer_config.json is not");

    hub.take_requests();
    assert_eq!(hub.pull(&sandbox, "lab/qwen3").code, 0);
    assert!(
        settings.is_file() && sandbox.path("carried/lab/qwen3/tokenizer_config.json").is_file()
    );
    assert_eq!(hub.ranges(), [""; 0]);
}

#[test]
fn a_file_that_a_mirror_lacked_once_is_not_lost_for_good() {
    let (hub, sandbox) = (Hub::start(), Sandbox::offline());
    hub.files.copy_model("qwen3", "late");
    fs::remove_file(hub.files.path("late/model.safetensors")).unwrap();
    hub.score(&sandbox, "mirror/late", &[]).refused("the Hub has none of");
    hub.files.copy_model("qwen3", "late");
    assert_eq!(hub.score(&sandbox, "mirror/late", &[]).code, 0);
    let pythons_note = format!("hub/models--mirror--late/.no_exist/{COMMIT}/chat_template.jinja");
    assert!(!sandbox.path(&pythons_note).exists());

    hub.take_requests();
    assert_eq!(hub.score(&sandbox, "mirror/late", &[]).code, 0);
    assert_eq!(hub.take_requests(), [""; 0]);
}

#[test]
fn the_files_beside_the_weights_are_fetched_and_pulled_and_leave_its_hash_alone() {
    let (hub, sandbox) = (Hub::start(), Sandbox::offline());
    hub.files.copy_model("qwen3", "sided");
    let sides =
        ["decision.json", "head.safetensors", "readout.safetensors", "1_Pooling/config.json"];
    for file in sides.map(|file| hub.files.path("sided").join(file)) {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, "{}").unwrap();
    }
    assert_eq!(hub.pull(&sandbox, "lab/sided").code, 0);
    assert!(sides.iter().all(|file| sandbox.read(&format!("carried/lab/sided/{file}")) == "{}"));
    let weights =
        |model| hub.score(&sandbox, model, &["--json"]).document()["model"]["weights"].clone();
    assert_eq!(weights("lab/sided"), weights("lab/qwen3"));
}

#[test]
fn an_adapters_hub_id_is_a_model_and_can_be_pulled() {
    let (hub, sandbox) = (Hub::start(), Sandbox::offline());
    let adapter = "tests/fixtures/training/llama-answers";
    let stack = format!("{}+{}", fixture_model("llama"), repository(adapter).display());
    let expected = sandbox.score("fluency", &stack, &rows(), &["--no-cache"]).rows();
    hub.files.copy(adapter, "tuned");
    hub.files
        .set_keys("tuned/adapter_config.json", &json!({"base_model_name_or_path": "lab/llama"}));
    hub.files.write("tuned/chat_template.jinja", "{{ messages[0].content }}");
    assert_eq!(hub.score(&sandbox, "lab/tuned", &["--no-cache"]).rows(), expected);

    assert_eq!(hub.pull(&sandbox, "lab/tuned").code, 0);
    assert!(sandbox.path("carried/lab/tuned/chat_template.jinja").is_file());
    fs::remove_dir_all(sandbox.path("hub")).unwrap();
    for model in ["lab/tuned", "lab/llama+lab/tuned"] {
        let arguments = ["--no-cache", "--models-dir", "carried"];
        assert_eq!(sandbox.score("fluency", model, &rows(), &arguments).rows(), expected);
    }
}

#[test]
fn a_model_with_only_the_older_tokenizer_files_says_how_to_convert_them() {
    let (hub, sandbox) = (Hub::start(), Sandbox::offline());
    hub.files.copy_model("qwen3", "older");
    fs::remove_file(hub.files.path("older/tokenizer.json")).unwrap();
    for model in ["lab/older", hub.files.path("older").to_str().unwrap()] {
        hub.score(&sandbox, model, &[]).refused("has no tokenizer.json. transformers makes one");
    }
}

#[test]
fn an_unsupported_model_is_refused_before_its_weights_are_fetched() {
    let (hub, sandbox) = (Hub::start(), Sandbox::offline());
    fs::create_dir(hub.files.path("unsupported")).unwrap();
    hub.files.write("unsupported/config.json", r#"{"model_type": "mamba"}"#);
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

#[test]
fn a_gguf_model_downloads_alone_and_can_be_carried() {
    let (hub, sandbox) = (Hub::start(), Sandbox::offline());
    hub.files.copy("tests/fixtures/gguf/qwen3", "many");
    hub.files.copy("tests/fixtures/gguf/every-type", "many/large");
    hub.score(&sandbox, "lab/many", &[]).refused("name one, as in lab/many:model.gguf");
    hub.score(&sandbox, "lab/many:other.gguf", &[]).refused("They are model.gguf");
    hub.score(&sandbox, "lab/many:../model.gguf", &[]).refused("owner/name:FILE.gguf");

    for (file, parts) in [("model.gguf", 1), ("large/model-00001-of-00002.gguf", 2)] {
        let (model, path) = (format!("lab/many:{file}"), hub.files.path("many").join(file));
        let expected =
            sandbox.score("fluency", path.to_str().unwrap(), &rows(), &["--no-cache"]).rows();
        hub.take_requests();
        assert_eq!(hub.score(&sandbox, &model, &[]).rows(), expected);
        let requests = hub.take_requests();
        assert!(
            requests.len() == 2 * parts && requests.iter().all(|line| line.contains(".gguf")),
            "{requests:?}"
        );
        let pinned = hub.score(&sandbox, &format!("{model}@{COMMIT}"), &["--json"]).document();
        assert_eq!((&pinned["model"]["revision"], hub.take_requests()), (&json!(COMMIT), vec![]));

        assert!(
            hub.pull(&sandbox, &model)
                .stdout
                .trim_end()
                .ends_with(&format!("carried/lab/many/{file}"))
        );
        let (elsewhere, carried) = (Sandbox::offline(), sandbox.path("carried"));
        let flags = ["--models-dir", carried.to_str().unwrap()];
        assert_eq!(elsewhere.score("fluency", &model, &rows(), &flags).rows(), expected);
    }
    sandbox.write("card.toml", "repository = 'lab/many:model.gguf'");
    let document = hub.score(&sandbox, "card.toml", &["--json"]).document();
    assert_eq!(document["model"]["quantisation"], "GGUF (Q4_0, Q8_0)");
}

#[test]
fn a_scheme_in_a_file_of_its_own_is_fetched_and_an_unknown_one_is_refused_before_the_weights() {
    let (hub, sandbox) = (Hub::start(), Sandbox::offline());
    hub.files.copy("tests/fixtures/quantised/awq", "awq");
    assert_eq!(
        hub.score(&sandbox, "lab/awq", &["--json"]).document()["model"]["quantisation"],
        "AWQ (int4)"
    );
    assert_eq!(hub.pull(&sandbox, "lab/awq").code, 0);
    assert!(sandbox.path("carried/lab/awq/quant_config.json").is_file());

    hub.files.copy_model("qwen3", "hqq");
    hub.files.set_keys("hqq/config.json", &json!({"quantization_config": {"quant_method": "hqq"}}));
    hub.take_requests();
    hub.score(&sandbox, "lab/hqq", &[]).refused("quantised with hqq");
    assert!(hub.ranges().is_empty());
}
