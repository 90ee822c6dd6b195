//! Grades and `evidence` for single answers, with no run around them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::{Map, Value};

use super::criteria::{self, Criteria};
use super::grader::grade;
use crate::error::Result;
use crate::features::quality;
use crate::features::scorers::{Role, Scorers};
use crate::input::ReadContext;
use crate::job::ModelSet;
use crate::outcome::Outcome;
use crate::record::{Answer, AnswerSet, Index, Query};
use crate::score::Runtime;

/// Each answer has a query to itself, so no score depends on the other answers.
fn set_of(answers: &[(Query, Answer)]) -> AnswerSet {
    let queries = answers.iter().map(|(query, _)| query.clone()).collect();
    let numbered = |(query, (_, answer)): (_, &(_, Answer))| Answer { query, ..answer.clone() };
    AnswerSet {
        index: Index { systems: vec!["model".into()], queries },
        answers: answers.iter().enumerate().map(numbered).collect(),
    }
}

/// Those of `only`, or else of the `file`, or else as a run on these answers would choose. A batch
/// to which a named one does not apply is no error, since the next may differ.
pub(crate) fn criteria(
    answers: &[(Query, Answer)],
    (file, only): (Option<PathBuf>, Vec<String>),
    models: &ModelSet<Role>,
    reading: &ReadContext,
) -> Result<Criteria> {
    let mut settings = super::Settings {
        only,
        models: BTreeMap::from_iter(models.iter().map(|(&role, _)| (role, String::new()))),
        ..Default::default()
    };
    settings.files.criteria = file;
    let mut warnings = Vec::new();
    let chosen = match settings.only.is_empty() && settings.files.criteria.is_none() {
        true => criteria::choose(&set_of(answers), &settings, &mut warnings)?,
        false => criteria::named(&settings)?,
    };
    warnings.into_iter().for_each(|warning| reading.warn(warning));
    criteria::mark_columns(&chosen, reading);
    Ok(chosen)
}

/// By criterion, or null where one does not apply. An answer that fails on one is unscored.
pub(crate) fn grades(
    answers: &[(Query, Answer)],
    criteria: &Criteria,
    models: &ModelSet<Role>,
    runtime: &Runtime,
) -> Result<Vec<Outcome<Map<String, Value>>>> {
    // As with every scorer, a call with no inputs refuses a model that is unfit.
    if let ([], Some(judge)) = (answers, models.get(Role::Judge)) {
        judge.assess(&[])?;
    }
    let set = set_of(answers);
    let scorers = Scorers::new(&set, None, models, runtime);
    let graded = grade(criteria, &Vec::from_iter(&set.answers), &scorers)?;
    let of_answer = |at: usize| {
        let (mut value, mut cut_tokens) = (Map::new(), 0);
        for (name, column) in &graded {
            match &column[at] {
                Some(Outcome::Unscored(reason)) => {
                    return Outcome::Unscored(format!("{name}: {reason}"));
                }
                Some(Outcome::Scored { value: grade, cut_tokens: cut }) => {
                    value.insert(name.clone(), (*grade).into());
                    cut_tokens = cut_tokens.max(*cut);
                }
                None => drop(value.insert(name.clone(), Value::Null)),
            }
        }
        Outcome::Scored { value, cut_tokens }
    };
    Ok((0..answers.len()).map(of_answer).collect())
}

/// What the judge `evidence` makes of each answer, from 0 to 1.
pub(crate) fn evidence(
    answers: &[(Query, Answer)],
    models: &ModelSet<Role>,
    runtime: &Runtime,
) -> Result<Vec<Outcome<f64>>> {
    let set = set_of(answers);
    quality::evidence(&Vec::from_iter(&set.answers), &Scorers::new(&set, None, models, runtime))
}
