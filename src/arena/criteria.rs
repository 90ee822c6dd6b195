//! A board for each of a lab's criteria, from the same pairs with the criterion as the rubric.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Arena;
use super::judging::{Judged, plain};
use crate::ranking::board::Board;
use crate::ranking::ratings::Ratings;
use crate::record::AnswerSet;
use crate::score::Criterion;

/// By query.
pub(crate) type Rubrics = BTreeMap<usize, String>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct CriterionBoard {
    pub question: String,
    #[serde(flatten)]
    pub board: Board,
}

impl Arena {
    pub(super) fn criterion_boards(&self, judged: &Judged) -> BTreeMap<String, CriterionBoard> {
        let (index, method) = (&self.set.index, self.settings.method.always_finite());
        let board = |(name, detailed): (&String, &Vec<_>)| {
            let ratings = Ratings::fit(index, &plain(detailed), &[], &method).unwrap_or_default();
            let question = self.criteria[name].0.question.clone();
            (name.clone(), CriterionBoard { question, board: Board::new(&ratings, index) })
        };
        judged.by_criterion.iter().map(board).collect()
    }
}

/// A criterion as the judge reads it. Both answers of a pair must be held to the same words.
pub(super) fn rubrics(criterion: &Criterion, set: &AnswerSet) -> Result<Rubrics, String> {
    let mut rubrics = Rubrics::new();
    for answer in &set.answers {
        let fault = |cause: &str| format!("on query {}, {cause}", set.query_of(answer).id);
        let filled = criterion.for_answer(set, answer).map_err(|cause| fault(&cause))?;
        let scale = match filled.levels.is_empty() {
            true => "Yes is better than no.".into(),
            false => format!("From worst to best: {}.", filled.levels.join("; ")),
        };
        let mut rubric =
            format!("Go only by this question about an answer: {}\n{scale}", filled.question);
        // A rubric may spell the prompt's tags, but a row's text must not.
        if filled != *criterion {
            rubric = rubric.replace('<', "&lt;");
        }
        if *rubrics.entry(answer.query).or_insert_with(|| rubric.clone()) != rubric {
            return Err(fault("a column that it names differs between the systems"));
        }
    }
    Ok(rubrics)
}
