//! GGUF files as models: how they are named and reported, and what is refused. `parity` checks their
//! scores.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

const SPLIT: &str = "model/model-00001-of-00002.gguf";

fn copy_of(name: &str) -> Sandbox {
    let sandbox = Sandbox::offline();
    sandbox.copy(&format!("tests/fixtures/gguf/{name}"), "model");
    sandbox
}

fn score(sandbox: &Sandbox, model: &str) -> Output {
    sandbox.score("fluency", model, &[json!({"text": "The river runs north."})], &["--json"])
}

/// Overwrites the bytes that lie `skip` after the end of the first `mark`.
fn patched(bytes: &[u8], mark: &str, skip: isize, new: &[u8]) -> Vec<u8> {
    let found = bytes.windows(mark.len()).position(|part| part == mark.as_bytes());
    let start = (found.expect(mark) + mark.len()).strict_add_signed(skip);
    [&bytes[..start], new, &bytes[start + new.len()..]].concat()
}

fn renamed(bytes: &[u8], old: &str, new: &str) -> Vec<u8> {
    patched(bytes, old, -(old.len() as isize), new.as_bytes())
}

#[test]
fn an_arena_records_shows_and_verifies_the_format() {
    let sandbox = copy_of("llama");
    sandbox.write_rows("a.jsonl", &graded_answers(3, 2));
    let output = sandbox.run_on_cpu(
        "arena a.jsonl --judge model/model.gguf --features length --probes 1 --out run",
    );
    assert!(
        output.stderr.contains("model/model.gguf is quantised: GGUF (Q8_0)"),
        "{}",
        output.stderr
    );
    let manifest = read_json(&sandbox.path("run/manifest.json"));
    assert_eq!(manifest["models"]["judge"]["quantisation"], "GGUF (Q8_0)");
    assert!(sandbox.read("run/report.html").contains("model.gguf, GGUF (Q8_0), weights"));
    assert_eq!(sandbox.run_on_cpu("verify run").code, 0);
    fs::copy(fixtures().join("gguf/qwen3/model.gguf"), sandbox.path("model/model.gguf")).unwrap();
    let changed = sandbox.run_on_cpu("verify run");
    assert!(changed.code != 0 && (changed.stdout + &changed.stderr).contains("quantisation"));
}

#[test]
fn fewer_than_four_bits_are_warned_of() {
    let document = score(&copy_of("every-type"), SPLIT).document();
    assert!(
        warns(&document, "has fewer than 4 bits in 13% of its quantised weights"),
        "{document}"
    );
    assert_eq!(score(&copy_of("qwen3"), "model/model.gguf").document()["warnings"], json!([]));
}

#[test]
fn a_card_or_an_adapter_may_name_a_file() {
    let sandbox = copy_of("llama");
    let rows = |model: &str| score(&sandbox, model).document()["rows"].take();
    sandbox.write("card.toml", "repository = 'model/model.gguf'");
    let plain = rows("model/model.gguf");
    assert_eq!(rows("card.toml"), plain);

    let tuned = sandbox.run_on_cpu(
        "tune lora @tests/fixtures/training/answers.jsonl --model model/model.gguf --out adapter",
    );
    assert_eq!(tuned.code, 0, "{}", tuned.stderr);
    assert_ne!(rows("adapter"), plain);
    assert_eq!(rows("adapter"), rows("model/model.gguf+adapter"));
}

#[test]
fn of_the_files_beside_it_only_its_own_tokenizer_is_read() {
    let sandbox = copy_of("llama");
    let info = |output: Output| -> (Value, Value, bool) {
        let mut document = output.document();
        let is_warned = warns(&document, "another vocabulary");
        (document["rows"].take(), document["model"]["tokenizer"].take(), is_warned)
    };
    let (rows, own, _) = info(score(&sandbox, "model/model.gguf"));
    sandbox.copy_model("bert", "model");
    sandbox.write("model/chat_template.jinja", "{% broken");
    assert_eq!(info(score(&sandbox, "model/model.gguf")), (rows.clone(), own.clone(), true));
    sandbox.copy("tests/fixtures/quantised/awq", "model");
    let (same, beside, is_warned) = info(score(&sandbox, "model/model.gguf"));
    assert!(same == rows && beside != own && !is_warned);

    // With it, the file's own tokenizer need not be known.
    let bytes = fs::read(sandbox.path("model/model.gguf")).unwrap();
    sandbox.write("model/model.gguf", &renamed(&bytes, "gpt-2", "novel"));
    assert_eq!(info(score(&sandbox, "model/model.gguf")).0, rows);
}

#[test]
fn a_folder_or_a_stray_part_is_told_what_to_name() {
    let sandbox = copy_of("every-type");
    score(&sandbox, "model").refused(&format!("it holds GGUF files; name one, as in {SPLIT}"));
    score(&sandbox, "model/absent.gguf").refused("`model/absent.gguf` is not a file");
    fs::rename(sandbox.path("model/model-00002-of-00002.gguf"), sandbox.path("stray.gguf"))
        .unwrap();
    score(&sandbox, SPLIT).refused("has no model-00002-of-00002.gguf");
    score(&sandbox, "stray.gguf").refused("it is part 2 of 2");
}

#[test]
fn a_torn_absurd_or_unsupported_file_is_refused_with_the_cause() {
    let sandbox = copy_of("qwen3");
    let whole = fs::read(sandbox.path("model/model.gguf")).unwrap();
    let huge = u64::MAX.to_le_bytes();
    // After a matrix's name come its rank (4 bytes), two sizes (16), its type (4) and its start (8).
    let matrix = |skip, new: &[u8]| patched(&whole, "blk.1.ffn_up.weight", skip, new);
    let value = |key, skip: isize, new: &[u8]| patched(&whole, key, 4 + skip, new);
    let aligned = |to: u8| {
        let renamed = renamed(&whole, "general.file_type", "general.alignment");
        patched(&renamed, "general.alignment", 4, &[to])
    };
    for (bytes, cause) in [
        (Vec::new(), "cut short"),
        (whole[..2000].to_vec(), "cut short"),
        (whole[..whole.len() - 40].to_vec(), "it was cut short or damaged"),
        (b"version https://git-lfs.github.com/spec/v1\n".to_vec(), "Git LFS pointer"),
        (renamed(&whole, "GGUF", "ggjt"), "not a GGUF file"),
        (patched(&whole, "GGUF", 0, &[1]), "GGUF version 1"),
        (patched(&whole, "GGUF", 0, &[0, 0, 0, 3]), "big-endian"),
        (patched(&whole, "GGUF", 4, &huge), "announces 18446744073709551615 tensors"),
        (patched(&whole, "GGUF", 12, &huge), "announces 18446744073709551615 values"),
        (patched(&whole, "GGUF", 20, &huge), "announces 18446744073709551615 bytes"),
        (value("tokenizer.ggml.tokens", 4, &huge), "announces 18446744073709551615 values"),
        (value("qwen3.block_count", -4, &[77]), "a value has the type 77"),
        (aligned(3), "alignment is 3"),
        (aligned(0), "alignment is 0"),
        (matrix(0, &[0]), "must have 1 to 4 dimensions"),
        (matrix(4, &[0]), "has the shape [32, 0]"),
        (matrix(4, &[33]), "which no Q4_0 tensor can have"),
        (matrix(12, &huge), "which no Q4_0 tensor can have"),
        (matrix(12, &[31]), "has shape [31, 32], but its metadata implies [32, 32]"),
        (matrix(20, &[16]), "`blk.1.ffn_up.weight` has the type IQ2_XXS"),
        (matrix(20, &[99]), "has the type number 99"),
        (matrix(24, &[1]), "does not start at a multiple of 32"),
        (matrix(24, &[0; 8]), "overlaps another"),
        (matrix(25, &[255; 7]), "it was cut short or damaged"),
        (
            renamed(&whole, "blk.1.ffn_up", "blk.0.ffn_up"),
            "two tensors named `blk.0.ffn_up.weight`",
        ),
        (renamed(&whole, "blk.1.ffn_up", "blk.1.ffn_xx"), "`blk.1.ffn_xx.weight` is not supported"),
        (renamed(&whole, "qwen3", "mamba"), "`mamba` is not supported in GGUF files"),
        (
            renamed(&whole, "rope.freq_base", "rope.freq_tone"),
            "`qwen3.rope.freq_tone` is not supported",
        ),
        (value("rope.freq_base", 0, &f32::NAN.to_le_bytes()), "not a finite number"),
        (value("qwen3.block_count", 0, &[0, 0, 1, 0]), "the limit is 4096"),
        (value("qwen3.embedding_length", 0, &[255; 4]), "against its `embedding_length`"),
        (renamed(&whole, "gpt-2", "novel"), "pre-tokenizer `novel` is not known"),
        (renamed(&whole, "gpt2", "rwkv"), "tokenizer `rwkv` is not known"),
        (value("eos_token_id", 2, &[9]), "of 512 tokens"),
    ] {
        sandbox.write("torn.gguf", &bytes);
        score(&sandbox, "torn.gguf").refused(cause);
    }
}

#[test]
fn a_scale_that_is_not_finite_stops_the_run() {
    let sandbox = copy_of("qwen3");
    let mut bytes = fs::read(sandbox.path("model/model.gguf")).unwrap();
    // The last tensor is Q4_0, whose blocks of 18 bytes start with their scale.
    let last = bytes.len() - 18;
    bytes[last..last + 2].copy_from_slice(&[0, 0x7c]);
    sandbox.write("model/model.gguf", &bytes);
    let Output { code, stdout, stderr } = score(&sandbox, "model/model.gguf");
    assert!(stderr.contains("`blk.1.ffn_up.weight` holds a scale"), "{stderr}");
    assert_eq!((code, stdout.as_str()), (1, ""));
}
