//! The default models, on model-written claims.

use serde_json::json;

use super::*;

#[test]
#[ignore = "downloads models"]
fn bert_score_matches_the_package_on_roberta_base() {
    let results = Sandbox::new().json(&format!(
        "{INPUTS} --metrics rouge,bertscore --bertscore-model FacebookAI/roberta-base"
    ));
    assert_scores(&results, &fixture("expected.json")["roberta-base"], 1e-3);
}

#[test]
#[ignore = "downloads models"]
fn the_default_verifier_rejects_negated_claims_and_changed_numbers() {
    let article = "The Alder river rises in the northern hills and runs for 212 kilometres to the sea. Three bridges \
        cross it, and the oldest was built of stone in 1843. In spring the water is high, so the ferry stops until \
        May. A flood in 1962 destroyed 40 houses in the town of Elm. Since then a dam has protected the valley. \
        About 9,000 people live along the river.";
    // Each true claim, then the same with a negation, and with another number.
    let claims = [
        [
            "The Alder runs for 212 kilometres",
            "The Alder does not run to the sea",
            "The Alder runs for 340 kilometres",
        ],
        [
            "Three bridges cross the river",
            "No bridges cross the river",
            "Five bridges cross the river",
        ],
        [
            "The oldest bridge was built in 1843",
            "The oldest bridge was not built of stone",
            "The oldest bridge was built in 1873",
        ],
        [
            "A flood destroyed 40 houses",
            "The flood did not destroy any houses",
            "A flood destroyed 400 houses",
        ],
        [
            "About 9,000 people live along the river",
            "Nobody lives along the river",
            "About 2,000 people live along the river",
        ],
    ];
    let sandbox = Sandbox::new();
    sandbox.write(
        "s.json",
        &json!({"t": {"sentences": ["."], "claims": [claims.concat()]}}).to_string(),
    );
    sandbox.write(
        "r.json",
        &json!({"t": {"article": article, "claims_to_supporting_videos": {}}}).to_string(),
    );
    sandbox.json("claims --predictions s.json --references r.json --out out");
    let rows = claim_rows(&sandbox, "info_precision");
    assert_eq!(rows.len(), 15);
    for (place, row) in rows.iter().enumerate() {
        assert_eq!(row["supported"], place % 3 == 0, "{row}");
    }
}
