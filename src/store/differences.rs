//! Where two records differ.

use serde_json::{Value, json};

use super::files::without;
use crate::score::ModelInfo;

/// A key, such as `settings.seed`, and its two values.
pub(crate) type Difference = (String, Value, Value);

/// Everything in which two documents differ, under keys that start with `key`.
pub(crate) fn differences(key: &str, first: &Value, second: &Value) -> Vec<Difference> {
    let (Value::Object(ours), Value::Object(theirs)) = (first, second) else {
        return Vec::from_iter(
            (first != second).then(|| (key.into(), first.clone(), second.clone())),
        );
    };
    let names = ours.keys().chain(theirs.keys().filter(|name| !ours.contains_key(*name)));
    let within = |name| {
        differences(format!("{key}.{name}").trim_start_matches('.'), &first[name], &second[name])
    };
    names.flat_map(within).collect()
}

/// In what can change a score. The name and the commit only say where the files came from.
pub(crate) fn model_differences(first: &ModelInfo, second: &ModelInfo) -> Vec<Difference> {
    let contents = |model: &ModelInfo| {
        let mut fields = without(json!(model), &["name", "revision"]);
        fields["reference"] = without(fields["reference"].take(), &["name", "revision"]);
        fields
    };
    differences("", &contents(first), &contents(second))
}
