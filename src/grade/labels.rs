//! People's grades for some of the answers.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::criteria::{Criteria, Definition, unknown};
use crate::error::{Error, Result, listed};
use crate::input::{ReadContext, Row, distinct_paths, field_name, for_each_row, language_code};
use crate::ranking::align::find_query;
use crate::record::{AnswerSet, Query, UNKNOWN_LANGUAGE};

/// By criterion and by the answer's place, each person's label from 0 to 1.
pub(super) type Labels = BTreeMap<String, BTreeMap<usize, Vec<f64>>>;

pub(super) fn read(
    paths: &[PathBuf],
    set: &AnswerSet,
    criteria: &Criteria,
    reading: &ReadContext,
    warnings: &mut Vec<String>,
) -> Result<Labels> {
    let mut labels = Labels::new();
    for path in distinct_paths(paths, reading) {
        let (mut used, mut unmatched) = (0, 0);
        for_each_row(path, reading, |row| {
            let (given, answer) = (labels_of(&row, criteria)?, answer_of(&row, set)?);
            *(if answer.is_some() { &mut used } else { &mut unmatched }) += given.len();
            for (at, (name, label)) in answer.into_iter().cycle().zip(given) {
                labels.entry(name.clone()).or_default().entry(at).or_default().push(label);
            }
            Ok(())
        })?;
        if used == 0 && unmatched == 0 {
            let names = listed(criteria.keys());
            let cause =
                format!("it needs `criterion` and `label`, or a column for one of: {names}");
            return Err(Error::file(path, cause));
        } else if used == 0 {
            return Err(Error::file(path, "no label's `query_id` and `system` match an answer"));
        } else if unmatched > 0 {
            let path = path.display();
            warnings
                .push(format!("In {path}, {unmatched} labels match no answer, and are left out."));
        }
    }
    Ok(labels)
}

/// `language` may be the query's, or the label on the criterion of that name.
fn has_language_label(row: &Row) -> bool {
    row.has("query_language") || row.field::<f64>("language").is_ok()
}

fn answer_of(row: &Row, set: &AnswerSet) -> Result<Option<usize>> {
    let id = row.id(&["query_id"])?.ok_or_else(|| row.missing("query_id"))?;
    let field = if has_language_label(row) { "query_language" } else { "language" };
    let language =
        row.field::<String>(field)?.map_or(UNKNOWN_LANGUAGE.into(), |it| language_code(&it));
    let query =
        find_query(&Query { id, language }, &set.index).map_err(|cause| row.error(cause))?;
    let system = match set.index.systems.len() {
        1 if !row.has("system") => Some(0),
        _ => set.index.system(&row.name("system")?),
    };
    Ok(query.zip(system).and_then(|(query, system)| set.find(query, system)))
}

fn labels_of<'a>(row: &Row, criteria: &'a Criteria) -> Result<Vec<(&'a String, f64)>> {
    let columns = match row.field::<String>("criterion")? {
        Some(_) if !row.has("label") => return Err(row.missing("label")),
        Some(name) => match criteria.get_key_value(name.trim()) {
            Some(criterion) => vec![(criterion, "label".into())],
            None => return Err(row.error(unknown(&name, criteria))),
        },
        None => Vec::from_iter(criteria.iter().map(|it| (it, field_name(it.0)))),
    };
    let mut labels = Vec::new();
    for ((name, definition), column) in columns {
        if column != "language" || has_language_label(row) {
            labels.extend(label(row, &column, definition)?.map(|label| (name, label)));
        }
    }
    Ok(labels)
}

fn label(row: &Row, column: &str, definition: &Definition) -> Result<Option<f64>> {
    let levels = match definition {
        Definition::Own(criterion) => criterion.levels.as_slice(),
        Definition::BuiltIn(_) => &[],
    };
    let text = row.field::<String>(column).ok().flatten().unwrap_or_default().to_lowercase();
    if let Some(at) = levels.iter().position(|level| level.to_lowercase() == text.trim()) {
        return Ok(Some(at as f64 / (levels.len() - 1) as f64));
    }
    match (row.field::<bool>(column), row.field::<f64>(column)) {
        (Ok(truth), _) => Ok(truth.map(f64::from)),
        (_, Ok(Some(number))) if (0.0..=1.0).contains(&number) => Ok(Some(number)),
        _ => {
            let levels = String::from_iter(levels.iter().map(|level| format!("`{level}`, ")));
            Err(row.error(format!(
                "field `{column}`: expected {levels}yes, no, or a number from 0 to 1"
            )))
        }
    }
}
