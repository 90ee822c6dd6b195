//! Label Studio's exports, in which a task's fields and its labels lie deep inside it.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::input::Row;
use crate::input::row::field_name;

/// Gives a task the fields of its `data`, and the `label` that most of its annotators chose.
pub(in crate::input) fn flatten(row: &mut Row) {
    let (Some(Value::Object(data)), Some(Value::Array(annotations))) =
        (row.peek("data"), row.peek("annotations"))
    else {
        return;
    };
    let mut votes = BTreeMap::<&str, usize>::new();
    for annotation in annotations.iter().filter(|annotation| annotation["was_cancelled"] != true) {
        let mut results = annotation["result"].as_array().into_iter().flatten();
        let chosen = results.find_map(|result| {
            result["value"]["selected"].as_str().or(result["value"]["choices"][0].as_str())
        });
        chosen.into_iter().for_each(|label| *votes.entry(label).or_default() += 1);
    }
    let most = votes.values().copied().max();
    let leaders = votes.iter().filter(|&(_, &count)| Some(count) == most).map(|(&label, _)| label);
    let label = Value::from(
        leaders.reduce(|_, _| "tie").map(|one| if one == "none" { "tie" } else { one }),
    );
    let mut fields =
        Vec::from_iter(data.iter().map(|(name, value)| (field_name(name), value.clone())));
    fields.push((if data.contains_key("model_a") { "winner" } else { "label" }.into(), label));
    for (name, value) in fields {
        if !row.has(&name) {
            row.set(&name, value);
        }
    }
    ["data", "annotations"].into_iter().for_each(|field| row.mark_read(field));
}
