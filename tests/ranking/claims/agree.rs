//! A metric against ratings.

use serde_json::json;

use super::*;

#[test]
fn taus_and_their_intervals_match_scipy() {
    let (sandbox, case) = (Sandbox::new(), &fixture("expected.json")["agreement"]);
    for side in ["metric", "human"] {
        let mut table = "Topic,System,Score\n".to_owned();
        for (topic, scores) in items(&case[side]).iter().enumerate() {
            table.extend(
                items(scores)
                    .iter()
                    .zip(0..)
                    .map(|(score, system)| format!("{topic},s{system},{score}\n")),
            );
        }
        sandbox.write(&format!("{side}.csv"), &table);
    }
    let ours = sandbox.json("agree metric.csv human.csv");
    for (name, expected) in entries(&case["expected"]) {
        assert_near(&ours[name], &expected[0], 1e-12, name);
        // The two bootstraps draw different resamples.
        assert_near(&ours["intervals"][name]["low"], &expected[1], 0.03, name);
        assert_near(&ours["intervals"][name]["high"], &expected[2], 0.03, name);
    }
    assert_eq!(ours["undefined_topics"], case["undefined_topics"]);
    assert!(ours["topics"]["3"].is_null());
}

#[test]
fn gaps_are_left_out_and_repeats_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("m.csv", "topic,system,score\nt,a,1\nt,b,2\nt,c,\nu,a,3\nv,a,1\n");
    sandbox.write("h.csv", "topic,system,score\nt,a,1\nt,b,2\nt,c,0\nu,a,3\n");
    let ours = sandbox.json("agree m.csv h.csv");
    // The topic with one output is no tie.
    assert_eq!(
        json!([ours["tau_per_topic"], ours["pairs"], ours["unmatched"]]),
        json!([1.0, 3, 2])
    );
    assert!(warns(&ours, "a on v, c on t"));
    for (rows, cause) in [
        ("t,a,1\nt,a,2", "line 3: system `a` has two rows"),
        ("t,a,good", "line 2"),
        ("x,a,1", "in common"),
    ] {
        sandbox.write("h.csv", &format!("topic,system,score\n{rows}\n"));
        sandbox.assert_refused("agree m.csv h.csv", cause);
    }
}
