//! Models, templates and texts that are past a limit.

use serde_json::{Value, json};

use crate::support::*;

const ENDLESS: &str =
    "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}";
/// Each with the limit that it meets.
const TEMPLATES: [(&str, &str); 8] = [
    (ENDLESS, "steps"),
    (
        "{% set n = namespace(s='x') %}{% for i in range(64) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
        "steps",
    ),
    ("{{ 'a\\nb' | indent(10**11) }}", "steps"),
    ("{{ ('a' * 10**6).replace('a', 'b' * 10**6) }}", "steps"),
    ("{{ '{:>9999999999}'.format(1) }}", "MiB for `format`"),
    ("{{ ('a ' * 10**7).split() | length }}", "MiB for `split`"),
    ("{{ 'ab ' * 10**7 }}", "MiB of output"),
    (
        "{% set n = namespace(s='x' * 9999) %}{% for i in range(64) %}{% set n.s = [n.s, n.s] %}{% endfor %}{{ n.s | tojson }}",
        "MiB for one value",
    ),
];

fn pair() -> [Value; 1] {
    [
        json!({"query": "Why?", "answer_a": "Because.", "answer_b": "No.", "premise": "A", "hypothesis": "B"}),
    ]
}

#[test]
fn a_template_past_a_limit_is_refused_wherever_it_comes_from() {
    let sandbox = Sandbox::offline();
    sandbox.copy_model("llama", "model");
    for (source, limit) in TEMPLATES {
        sandbox.write("judge.jinja", &format!("{source}{{{{ answer_a }}}} {{{{ answer_b }}}}"));
        let own = sandbox.score(
            "judge",
            &fixture_model("llama"),
            &pair(),
            &["--template", "judge.jinja"],
        );
        own.refused("the prompt template");
        own.refused(limit);
        sandbox.write("model/chat_template.jinja", source);
        let chat = sandbox.score("judge", "./model", &pair(), &[]);
        chat.refused("the chat template");
        chat.refused(limit);
    }
}

#[test]
fn a_template_that_loops_only_on_real_text_ends_the_run() {
    let sandbox = Sandbox::offline();
    let source = format!("{{% if 'No' in answer_b %}}{ENDLESS}{{% endif %}}{{{{ answer_a }}}}");
    sandbox.write("judge.jinja", &source);
    sandbox
        .score("judge", &fixture_model("llama"), &pair(), &["--template", "judge.jinja"])
        .refused("steps");
}

#[test]
fn a_size_in_a_config_is_checked_before_it_is_used() {
    for (model, key, value, cause) in [
        ("deberta-v3", "max_position_embeddings", 2_000_000_000, "`max_position_embeddings` is"),
        ("deberta-v3", "max_position_embeddings", 16_000_000, "the limit is 65536"),
        ("modernbert", "hidden_size", 2_000_000_000, "`hidden_size` is"),
        ("modernbert", "hidden_size", 16_000_000, "heads of size"),
        ("llama", "num_hidden_layers", 5000, "the limit is 4096"),
    ] {
        let sandbox = Sandbox::offline();
        sandbox.copy_model(model, "model");
        sandbox.set_keys("model/config.json", &json!({key: value}));
        sandbox.score("nli", "./model", &pair(), &[]).refused(cause);
    }
}

#[test]
fn a_file_that_is_read_whole_is_refused_by_its_size() {
    let sandbox = Sandbox::offline();
    let make_huge =
        |name| std::fs::File::create(sandbox.path(name)).unwrap().set_len(1 << 34).unwrap();
    make_huge("huge.toml");
    for flag in ["--template", "--rubric", "--config"] {
        let output = sandbox.score("judge", &fixture_model("llama"), &pair(), &[flag, "huge.toml"]);
        output.refused("huge.toml: the file is larger than the limit of 4 MiB");
    }
    sandbox.score("judge", "./huge.toml", &pair(), &[]).refused("limit of 4 MiB");
    sandbox.assert_refused("surrogate predict huge.toml rows.jsonl", "limit of 1 GiB");
    for file in ["model/config.json", "model/tokenizer.json", "model/tokenizer_config.json"] {
        sandbox.copy_model("llama", "model");
        make_huge(file);
        sandbox.score("judge", "./model", &pair(), &[]).refused("limit of 256 MiB");
    }
}

#[test]
fn a_text_too_large_to_tokenise_is_named_by_its_line() {
    let rows = [json!({"text": "a"}), json!({"text": "ab ".repeat(4 << 20)})];
    let output = Sandbox::offline().score("fluency", &fixture_model("llama"), &rows, &[]);
    output.refused("line 2: the text for the model is larger than the limit of 10 MiB");
}
