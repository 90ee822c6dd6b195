//! What cannot be done right is refused at the start, with the cause.

use serde_json::{Value, json};

use crate::support::*;

fn row() -> [Value; 1] {
    [json!({
        "text": "The river.", "prompt": "Is it?", "response": "Yes.", "query": "Which?", "passage": "This.",
        "answer_a": "North.", "answer_b": "South.", "premise": "It is.", "hypothesis": "It is.",
    })]
}

#[test]
fn options_that_are_not_implemented() {
    for (name, changes, cause) in [
        (
            "qwen3",
            json!({"model_type": "mamba"}),
            "`mamba` is not supported; supported are llama, ",
        ),
        (
            "qwen3",
            json!({"architectures": ["Qwen3ForTokenClassification"]}),
            "class `Qwen3ForTokenClassification`",
        ),
        (
            "qwen3",
            json!({"rope_scaling": {"rope_type": "dynamic", "factor": 2}}),
            "`dynamic` is not supported",
        ),
        (
            "qwen3",
            json!({"rope_scaling": {"rope_type": "yarn", "factor": 2, "finetuned": true}}),
            "finetuned",
        ),
        ("qwen3", json!({"quantization_config": {"bits": 4}}), "no `quant_method`"),
        ("qwen3", json!({"hidden_act": "mish"}), "`hidden_act` is \"mish\""),
        (
            "qwen3",
            json!({"layer_types": ["linear_attention", "full_attention"]}),
            "linear_attention",
        ),
        ("qwen3", json!({"num_attention_heads": 0}), "num_attention_heads"),
        ("qwen3", json!({"intermediate_size": 40}), "config.json implies [40, 32]"),
        ("qwen3", json!({"num_hidden_layers": 1, "layer_types": null}), "more layers than"),
        (
            "llama",
            json!({"mlp_bias": false}),
            "tensor `model.layers.0.mlp.down_proj.bias` and 5 more",
        ),
        (
            "qwen3",
            json!({"model_type": "llama"}),
            "`model.layers.0.self_attn.k_norm.weight` and 3 more",
        ),
        (
            "qwen3-reward",
            json!({"architectures": ["Qwen3ForCausalLM"]}),
            "tensor `score.weight`, which",
        ),
        ("qwen3", json!({"rope_scaling": {"llama_4_scaling_beta": 0.1}}), "llama_4_scaling_beta"),
        ("qwen3-moe", json!({"num_experts_per_tok": 7}), "is 7, of 6 experts"),
        ("qwen3-moe", json!({"num_experts": 4_000_000}), "mlp.gate.weight` has shape"),
        ("qwen3_5-moe", json!({"linear_conv_kernel_dim": 5}), "linear_conv_kernel_dim"),
        ("qwen3_5-moe", json!({"linear_num_key_heads": 4}), "cannot share 4 key heads"),
        ("qwen3_5-moe", json!({"output_gate_type": "tanh"}), "output_gate_type"),
        (
            "gemma4-moe",
            json!({"use_bidirectional_attention": "all"}),
            "use_bidirectional_attention",
        ),
        ("gemma4-moe", json!({"num_kv_shared_layers": 1}), "no keys to read"),
        ("gemma4-moe", json!({"per_layer_config": {"1": {"sliding_window": 4}}}), "sliding_window"),
        ("gpt-oss", json!({"swiglu_limit": 5.0}), "swiglu_limit"),
        ("granite", json!({"residual_multiplier": 0}), "residual_multiplier"),
        (
            "bart",
            json!({"architectures": ["BartForConditionalGeneration"]}),
            "only as a classifier",
        ),
        ("cohere", json!({"use_qk_norm": true}), "use_qk_norm"),
        ("bert", json!({"position_embedding_type": "relative_key"}), "position_embedding_type"),
        ("deberta-v3", json!({"conv_kernel_size": 3}), "conv_kernel_size"),
        (
            "qwen3",
            json!({"architectures": ["Qwen3ForSequenceClassification"]}),
            "no tensor `score.weight`",
        ),
    ] {
        let sandbox = Sandbox::offline();
        sandbox.copy_model(name, "model");
        sandbox.set_keys("model/config.json", &changes);
        sandbox.score("reward", "model", &row(), &[]).refused(cause);
    }
}

#[test]
fn torn_and_missing_files() {
    for (name, file, cause) in [
        ("qwen3", "model.safetensors", "cut short"),
        ("mistral", "model-00002-of-00003.safetensors", "cut short"),
        ("deberta-v2-bin", "pytorch_model.bin", "cut short"),
        ("qwen3", "tokenizer.json", "tokenizer.json: "),
        ("qwen3", "config.json", "config.json: "),
    ] {
        let (sandbox, path) = (Sandbox::offline(), format!("model/{file}"));
        sandbox.copy_model(name, "model");
        let bytes = std::fs::read(sandbox.path(&path)).unwrap();
        sandbox.write(&path, &bytes[..bytes.len() - 100]);
        sandbox.score("reward", "model", &row(), &[]).refused(cause);
        std::fs::remove_file(sandbox.path(&path)).unwrap();
        sandbox.score("reward", "model", &row(), &[]).refused("the folder model has no");
    }
}

#[test]
fn a_model_that_cannot_do_the_task() {
    let sandbox = Sandbox::offline();
    for (task, name, cause) in [
        ("judge", "bert", "needs a causal language model"),
        ("fluency", "llama-reward", "needs a causal language model"),
        ("nli", "bert", "needs the labels entailment"),
        ("nli", "llama", "needs a sequence classifier"),
        ("reward", "deberta-v3", "say which to read with --label"),
    ] {
        sandbox.score(task, &fixture_model(name), &row(), &[]).refused(cause);
    }
    sandbox.copy_model("llama", "base");
    sandbox.set_keys("base/tokenizer_config.json", &json!({"chat_template": null}));
    sandbox.score("judge", "base", &row(), &[]).refused("no chat template");
    sandbox.write("base/chat_template.jinja", "{{ messages[0].content }}<think>\n\n");
    sandbox.score("judge", "base", &row(), &[]).refused("--reasoning");
}

#[test]
fn bad_arguments_and_templates() {
    let sandbox = Sandbox::offline();
    sandbox.write("braces.txt", "A: {answer_a} B: {answer_b}");
    sandbox.write("typo.txt", "{{ qeury }} {{ answer_a }} {{ answer_b }}");
    sandbox.write("bare.txt", "{{ answer_a }} {{ answer_b }}");
    for (arguments, cause) in [
        (&["--template", "braces.txt"][..], "write {{ answer_a }}"),
        (&["--template", "typo.txt"], "uses `qeury`"),
        (&["--template", "bare.txt", "--rubric", "Be kind."], "no {{ rubric }}"),
        (&["--rubric", "rubrik.txt"], "rubrik.txt"),
        (&["--temperature", "0.5"], "need --reasoning"),
        (&["--label", "x"], "does not apply"),
        (&["--dtype", "f16"], "f32, bf16 or int8"),
    ] {
        sandbox.score("judge", &fixture_model("llama"), &row(), arguments).refused(cause);
    }
    sandbox.score("judge", "no-such-model", &row(), &[]).refused("is not a folder, a Hub id");
}

#[test]
fn bad_rows_are_named_before_the_model_is_even_looked_for() {
    let sandbox = Sandbox::offline();
    let rows = [json!({"premise": "a", "hypothesis": "b"}), json!({"premise": "a"})];
    let run = sandbox.score("nli", "no-such-model", &rows, &[]);
    run.refused("rows.jsonl, line 2");
    run.refused("hypothesis");
    sandbox
        .score("choice", "no-such-model", &[json!({"prompt": "a", "choices": []})], &[])
        .refused("line 1");
}

#[test]
fn weights_that_give_nan_leave_rows_unscored() {
    let sandbox = Sandbox::offline();
    sandbox.copy_model("qwen3", "model");
    let mut bytes = std::fs::read(sandbox.path("model/model.safetensors")).unwrap();
    let last = bytes.len() - 2;
    bytes[last..].fill(0xff);
    sandbox.write("model/model.safetensors", &bytes);
    let run = sandbox.score("fluency", "model", &[json!({"text": "It is so."})], &[]);
    assert_eq!(
        (run.code, run.stdout.trim()),
        (1, r#"{"unscored":"the model's output is not a finite number"}"#)
    );
}
