//! Pointwise ratings from 1 to 5, as the expected value over the digits' probabilities.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::fit::fit_conversations;
use super::identical::{WithReadings, without_readings};
use super::model::{Job, Model};
use super::prompt::PromptSpec;
use crate::error::Result;

use crate::outcome::Outcome;
use crate::record::{Conversation, Exchange};

const PROMPT: PromptSpec = PromptSpec {
    built_in: include_str!("../../models/prompts/rating.jinja"),
    required: &["answer"],
    optional: &["query", "passages", "reference", "rubric"],
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RatingOptions {
    /// Replaces the built-in scale.
    pub rubric: Option<String>,
    /// The text of a Jinja template that replaces the whole prompt.
    pub template: Option<String>,
}

impl RatingOptions {
    fn with_rubric(rubric: &str) -> Self {
        Self { rubric: Some(rubric.into()), template: None }
    }

    /// Agreement with a reference answer.
    pub fn answer_overlap() -> Self {
        Self::with_rubric(include_str!("../../models/prompts/rubric-answer-overlap.txt"))
    }

    /// Coherence, and coverage of the question.
    pub fn fluency() -> Self {
        Self::with_rubric(include_str!("../../models/prompts/rubric-fluency.txt"))
    }

    pub fn fingerprint(&self) -> String {
        PROMPT.fingerprint(self)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct Rating {
    pub score: f64,
    /// Of the ratings 1 to 5.
    pub probabilities: [f64; 5],
}

impl Model {
    pub fn rate(
        &self,
        inputs: &[Exchange<'_>],
        options: &RatingOptions,
    ) -> Result<Vec<Outcome<Rating>>> {
        self.rate_with_readings(inputs, options).map(without_readings)
    }

    pub fn rate_with_readings(
        &self,
        inputs: &[Exchange<'_>],
        options: &RatingOptions,
    ) -> Result<WithReadings<Rating>> {
        self.require_language_model("rating")?;
        if self.card.prompt.reasoning {
            return Err(self.refuse(
                "it writes its reasons before its verdict, so its first token is no rating",
            ));
        }
        let (chat, tokenizer) = (self.chat()?, self.tokenizer());
        let template = PROMPT.compile(options.template.as_deref())?;
        let has_rubric = options.rubric.is_some() || inputs.iter().any(|one| one.rubric.is_some());
        template.check_rubric(has_rubric)?;
        let digits = self.labels("rating", &["1", "2", "3", "4", "5"])?;

        let prepare = |input: &Exchange<'_>| {
            let rubric = self.rubric([options.rubric.as_deref(), input.rubric]);
            let job = |[conversation]: [Conversation; 1], passages: &str, texts: [&str; 3]| {
                let [query, reference, answer] = texts;
                let variables = json!({
                    "query": conversation.asking(query), "passages": passages,
                    "reference": reference, "answer": conversation.answering(answer),
                    "rubric": rubric,
                });
                Ok(Job::single(self.chat_request(chat, &template, &variables, &digits.ask)?, 0))
            };
            let (limit, passages) = (self.info().context, template.passages(self, input.passages));
            let texts =
                [input.question, input.reference.unwrap_or_default(), self.judged(input.answer)];
            fit_conversations(tokenizer, limit, [input.conversation], passages, texts, job)
        };
        self.score_with_readings("rating", inputs, prepare, |reply| {
            let probabilities: [f64; 5] = digits.probabilities(reply);
            let terms =
                probabilities.iter().zip(1..).map(|(share, digit)| share * f64::from(digit));
            Rating { score: terms.sum(), probabilities }
        })
    }
}
