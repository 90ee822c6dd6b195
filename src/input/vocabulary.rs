//! The names of fields that some command reads.

use super::layouts;

/// Our own, which `--map` can fill.
pub(super) const OURS: &[&str] = &[
    "answer",
    "answer_a",
    "answer_b",
    "choices",
    "chosen",
    "claim",
    "claims",
    "evidence",
    "hypothesis",
    "id",
    "judge",
    "label",
    "language",
    "messages",
    "model",
    "model_a",
    "model_b",
    "num_correct",
    "original",
    "p_a",
    "passage",
    "passage_id",
    "passage_ids",
    "passages",
    "prediction",
    "premise",
    "prompt",
    "query",
    "query_id",
    "reference",
    "rejected",
    "relevant",
    "response",
    "score",
    "scores",
    "sentence",
    "source",
    "subset",
    "supported",
    "swapped",
    "system",
    "target",
    "text",
    "topic",
    "weight",
    "winner",
];

pub(super) fn is_known(name: &str) -> bool {
    OURS.contains(&name) || layouts::telling_fields().any(|known| known == name)
}
