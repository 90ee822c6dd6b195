//! `examples.json`: a few answers with the support of each sentence, which users' programs read.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::features::scorers::Scorers;
use crate::features::{Feature, Features};
use crate::ranking::board::Board;
use crate::record::Answer;
use crate::text::answer::sentences_of;

/// Examples come from this many systems at each end of the board.
const SYSTEMS_AT_EACH_END: usize = 3;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Example {
    pub system: String,
    pub query_id: String,
    pub language: String,
    pub query: String,
    pub sentences: Vec<ExampleSentence>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ExampleSentence {
    pub text: String,
    pub support: Option<f64>,
}

/// For the best and the worst systems, the least supported answer and a middling one. Where support
/// was not measured, their first answer.
pub(super) fn examples(
    scorers: &Scorers,
    features: &Features,
    board: &Board,
) -> Result<Vec<Example>> {
    let set = scorers.set;
    let support = |index: usize| features.0.get(&Feature::FocusedSupport)?[index];
    let at_an_end = |(place, _): &(usize, _)| {
        *place < SYSTEMS_AT_EACH_END || place + SYSTEMS_AT_EACH_END >= board.systems.len()
    };
    let mut examples = Vec::new();
    for (_, standing) in board.systems.iter().enumerate().filter(at_an_end) {
        let answers: Vec<_> = (0..set.answers.len())
            .filter(|&i| set.index.systems[set.answers[i].system] == standing.system)
            .collect();
        let mut measured: Vec<_> =
            answers.iter().filter_map(|&index| Some((support(index)?, index))).collect();
        measured.sort_by(|a, b| a.0.total_cmp(&b.0));
        let example = |answer: &Answer, support: &[f64]| Example {
            system: standing.system.clone(),
            query_id: set.query_of(answer).id.clone(),
            language: set.query_of(answer).language.clone(),
            query: answer.question.to_string(),
            sentences: (sentences_of(set, answer).into_iter().enumerate())
                .map(|(index, sentence)| ExampleSentence {
                    text: sentence.text,
                    support: support.get(index).copied(),
                })
                .collect(),
        };
        if measured.is_empty() {
            examples.extend(answers.first().map(|&index| example(&set.answers[index], &[])));
            continue;
        }
        let mut chosen: Vec<_> =
            [measured.len() / 2, 0].iter().map(|&place| &set.answers[measured[place].1]).collect();
        chosen.dedup();
        // These were scored with the features, so no model runs.
        for (answer, outcome) in chosen.iter().zip(scorers.sentence_support(&chosen)?) {
            let support = outcome.as_ref().and_then(|outcome| outcome.value());
            examples.push(example(answer, support.map_or(&[], Vec::as_slice)));
        }
    }
    Ok(examples)
}
