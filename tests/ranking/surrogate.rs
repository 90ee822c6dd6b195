use crate::support::*;

/// Twenty systems whose target follows `signal`; `gappy` is noise, and sometimes missing.
fn with_table() -> Sandbox {
    let row = |n: usize| {
        let gappy = if n.is_multiple_of(5) { String::new() } else { (n * 7 % 11).to_string() };
        format!("s{n},{n},{gappy},{}\n", n as f64 / 10.0)
    };
    let sandbox = Sandbox::new();
    sandbox.write(
        "t.csv",
        &format!("system,signal,gappy,target\n{}", (0..20).map(row).collect::<String>()),
    );
    sandbox
}

#[test]
fn a_saved_forest_predicts_with_intervals_and_flags_outliers() {
    let sandbox = with_table();
    let fit = sandbox.json("surrogate fit t.csv --save forest.json");
    assert!(number(&fit["tau_held_out"]) > 0.9 && number(&fit["importance"]["signal"]) > 0.9);
    assert!(number(&fit["tau_noise"]) > 0.5, "a forest memorises noise");

    sandbox.write("new.csv", "gappy,system,signal\n,middling,9.5\n3,stranger,90\n");
    let predicted = sandbox.json("surrogate predict forest.json new.csv");
    let middling = standing(&predicted, "middling");
    assert!(number(&middling["low"]) < 0.95 && 0.95 < number(&middling["high"]));
    assert!(items(&middling["outside_training_range"]).is_empty());
    assert_eq!(standing(&predicted, "stranger")["outside_training_range"][0], "signal");
}

#[test]
fn bad_tables_and_forests_are_refused() {
    let sandbox = with_table();
    sandbox.assert_refused("surrogate fit t.csv --save t.csv", "is not a saved forest");
    sandbox.write("twice.csv", &(sandbox.read("t.csv") + "s3,1,1,1\n"));
    sandbox.assert_refused("surrogate fit twice.csv", "line 22: the system `s3` appears twice");

    sandbox.json("surrogate fit t.csv --save forest.json");
    sandbox.write("narrow.csv", "system,signal\nx,1\n");
    sandbox.assert_refused(
        "surrogate predict forest.json narrow.csv",
        "also needs these columns: gappy",
    );
    let saved = sandbox.read("forest.json");
    sandbox.write("future.json", &saved.replace("\"format_version\":1", "\"format_version\":2"));
    sandbox.assert_refused("surrogate predict future.json t.csv", "format version is 2");
    sandbox.write("looped.json", &saved.replace("\"left\":1}", "\"left\":0}"));
    sandbox.assert_refused("surrogate predict looped.json t.csv", "damaged");
}

#[test]
fn a_column_of_notes_is_left_out_but_a_typo_among_numbers_is_refused() {
    let sandbox = with_table();
    sandbox.write("noted.csv", &sandbox.read("t.csv").replace('\n', ",checked\n"));
    let (noted, plain) =
        (sandbox.json("surrogate fit noted.csv"), sandbox.json("surrogate fit t.csv"));
    assert!(warns(&noted, "left out: checked") && noted["importance"] == plain["importance"]);
    sandbox.write("slip.csv", &sandbox.read("t.csv").replace("s3,3,", "s3,three,"));
    sandbox.assert_refused("surrogate fit slip.csv", "line 5: field `signal`");
}

#[test]
fn in_folds_no_system_is_predicted_by_a_forest_that_saw_it() {
    let sandbox = Sandbox::new();
    let held_out = |changed_target: f64| {
        let row = |n: usize| {
            format!("s{n:02},{},{}\n", 2 * n, if n == 45 { changed_target } else { n as f64 })
        };
        sandbox.write(
            "t.csv",
            &format!("system,signal,target\n{}", String::from_iter((0..70).map(row))),
        );
        let fitted = sandbox.json("surrogate fit t.csv --trees 20");
        Vec::from_iter(items(&fitted["held_out"]).iter().map(|system| number(&system["predicted"])))
    };
    let (plain, changed) = (held_out(45.0), held_out(1000.0));
    assert!(plain.iter().zip(0..).all(|(predicted, n)| (predicted - f64::from(n)).abs() < 3.0));
    assert!(changed[45] == plain[45] && changed[44] > 100.0);
}
