//! `dikast.toml`, and shell completions.

use crate::support::*;

#[test]
fn the_file_does_what_the_flags_do_and_the_flags_come_first() {
    let sandbox = graded_sandbox(3, 6);
    let expected =
        sandbox.json(&format!("{BY_LENGTH} --seed 4 --hard --map query=query_id --out typed"));
    sandbox.write(
        "dikast.toml",
        "\u{feff}out = 'run'\r\nseed = 9\r\nhard = true\r\nposition = false\r\n[arena]\r\nanswers = ['a.jsonl']\r\njudge = 'longest'\r\n\
        features = ['length', 'consensus']\r\nbootstrap = 200\r\nseed = 4\r\nmax_unscored = 0.2\r\nmap = {query = 'query_id'}\r\n\
        [tune.lora]\r\nrank = 4\r\n",
    );
    assert_eq!(sandbox.json("arena"), expected);
    assert!(sandbox.run("arena").stderr.contains("Settings from dikast.toml: answers, bootstrap"));
    let manifest = |folder: &str| read_json(&sandbox.path(folder).join("manifest.json"));
    assert_eq!(manifest("run")["settings"], manifest("typed")["settings"]);

    sandbox.write_rows("b.jsonl", &graded_answers(2, 6));
    assert_eq!(order(&sandbox.json("arena b.jsonl --seed 5 --out other")).len(), 2);
    assert_eq!(manifest("other")["seed"], 5);
    assert_eq!(
        sandbox.json("arena --verdicts run/verdicts.jsonl --out recorded")["judge"]["kind"],
        "recorded"
    );
    let rank = "rank run/verdicts.jsonl";
    assert_eq!(sandbox.json(rank), sandbox.json(&format!("{rank} --no-config --seed 9 --hard")));
    assert!(
        sandbox.run("report run --format csv").stdout.contains("s02"),
        "`out` is the run's, and not the report's"
    );
    sandbox.write("other.toml", "bootstrap = 0");
    assert!(sandbox.json(&format!("--config other.toml {rank}"))["systems"][0]["low"].is_null());
}

#[test]
fn a_typo_in_the_file_is_named_with_its_line() {
    let sandbox = graded_sandbox(2, 2);
    for (text, cause) in [
        ("seed = 1\njugde = 'longest'", "line 2: unknown key `jugde`"),
        (
            "[rank]\njudge = 'longest'",
            "line 2: unknown key `judge`: it is not a flag of `dikast rank`",
        ),
        ("[areana]\nseed = 1", "line 1: unknown key `areana`"),
        ("\nseed = 'one'", "line 2: `seed`: `one` is not valid"),
        ("pairs = 'some'", "line 1: `pairs`: `some` is not valid: expected one of: all, sparse"),
        ("hard = 'yes'", "line 1: `hard`: expected true or false"),
        ("preset = true", "line 1: `preset`: expected a value"),
        ("seed = [1, 2]", "line 1: `seed`: expected one value"),
        ("no_text = true\nno-text = true", "`no-text` is set twice"),
        ("seed = 1\nout = ", "dikast.toml, line 2:"),
    ] {
        sandbox.write("dikast.toml", text);
        sandbox.assert_refused(&format!("{BY_LENGTH} --out run"), cause);
    }
    assert_eq!(sandbox.run("arena --help").code, 0);
    sandbox.assert_refused(&format!("{BY_LENGTH} --out run --config absent.toml"), "absent.toml");
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let script = Sandbox::new().run(&format!("completions {shell}")).stdout;
        assert!(script.contains("verify") && script.contains("judge-queries"), "{shell}");
    }
}
