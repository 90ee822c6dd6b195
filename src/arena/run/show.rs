//! One verdict of a run, and exactly what the judge read to reach it.

use serde::Serialize;

use super::{Run, VERDICTS, VerdictRow, required};
use crate::arena::judge::JudgeKind;
use crate::error::{Error, Result};
use crate::features::evidence;
use crate::features::scorers::{self, Role};
use crate::input::{ReadContext, for_each_row};
use crate::job::Context;
use crate::outcome::Outcome;
use crate::record::{Answer, AnswerSet, Query};
use crate::score::{ModelInfo, Prompt};

/// Which verdict to show. Whatever is left out matches any.
pub(crate) struct Wanted<'a> {
    pub query_id: Option<&'a str>,
    pub systems: &'a [String],
    pub language: Option<&'a str>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Shown {
    #[serde(flatten)]
    pub verdict: VerdictRow,
    /// Absent where the run kept no text.
    pub query: Option<String>,
    pub answers: Option<[String; 2]>,
    /// A pairwise judge's two prompts: with `model_a` first, then second.
    pub prompts: Vec<Prompt>,
    /// What the NLI model of `evidence` or `grounding` read.
    pub claims: Vec<ShownClaim>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct ShownClaim {
    pub system: String,
    pub hypothesis: String,
    pub premise: Option<String>,
    pub overlap: Option<f64>,
}

impl Run {
    /// A pairwise judge's tokenizer is needed; `model` says where that is if it has moved.
    pub fn show(&self, wanted: &Wanted, model: Option<&str>, context: &Context) -> Result<Shown> {
        let (mut verdict, others) = self.find_verdict(wanted)?;
        if wanted.systems.first() == Some(&verdict.model_b) {
            verdict.swap_sides();
        }
        let (prompts, claims, warnings) = Default::default();
        let mut shown = Shown { verdict, query: None, answers: None, prompts, claims, warnings };
        if others > 0 {
            shown.warnings.push(format!(
                "This is the first verdict that matches; {VERDICTS} has {others} more."
            ));
        }
        let set = self.answers()?;
        let Some((set, pair)) =
            set.as_ref().and_then(|set| Some((set, answers_of(set, &shown.verdict)?)))
        else {
            shown.warnings.push("The run does not hold the text of these answers.".into());
            return Ok(shown);
        };
        shown.query = Some(pair[0].question.to_string());
        shown.answers = Some(pair.map(|answer| answer.text.clone()));
        match (self.leaderboard.judge.kind, self.manifest.models.get(&Role::Judge.name())) {
            (JudgeKind::Pairwise, Some(used)) => {
                shown.prompts = self.prompts(pair, used, model, context)?
            }
            (kind @ (JudgeKind::Evidence | JudgeKind::Grounding), _) => {
                let claims = if kind == JudgeKind::Evidence {
                    evidence::statements
                } else {
                    scorers::claims
                };
                for answer in pair {
                    for (sentence, evidence) in claims(set, answer) {
                        let (overlap, premise) = evidence.map(|e| (e.overlap, e.premise)).unzip();
                        let system = set.index.systems[answer.system].clone();
                        shown.claims.push(ShownClaim {
                            system,
                            hypothesis: sentence.text,
                            premise,
                            overlap,
                        });
                    }
                }
            }
            _ => {}
        }
        Ok(shown)
    }

    /// The first verdict that matches, and how many others do.
    fn find_verdict(&self, wanted: &Wanted) -> Result<(VerdictRow, usize)> {
        let Wanted { query_id, systems, language } = *wanted;
        let (mut first, mut others) = (None::<VerdictRow>, 0);
        for_each_row(&required(&self.folder, VERDICTS)?, &ReadContext::default(), |row| {
            let is = |field, text: &str| row.get(field).is_some_and(|value| value == text);
            if !(query_id.is_none_or(|id| is("query_id", id))
                && language.is_none_or(|code| is("language", code))
                && systems.iter().all(|name| is("model_a", name) || is("model_b", name)))
            {
                return Ok(());
            }
            match (&first, query_id) {
                (None, _) => first = Some(row.parse()?),
                (Some(first), Some(id)) if !is("language", &first.language) => {
                    return Err(Error::Usage(format!(
                        "the query `{id}` exists in several languages; choose one with --language"
                    )));
                }
                _ => others += 1,
            }
            Ok(())
        })?;
        let none = || {
            Error::Usage(format!(
                "the run has no verdict on this query and these systems; {VERDICTS} lists those it has"
            ))
        };
        Ok((first.ok_or_else(none)?, others))
    }

    fn prompts(
        &self,
        pair: [&Answer; 2],
        used: &ModelInfo,
        model: Option<&str>,
        context: &Context,
    ) -> Result<Vec<Prompt>> {
        let context = context.with(|options| options.max_tokens = Some(used.context));
        let model = context.runtime()?.open(model.unwrap_or(&used.name))?;
        let options = &self.manifest.job.judge.options;
        let text_side = |info: &ModelInfo| {
            (info.tokenizer.clone(), info.chat_template.clone(), info.card.clone(), info.context)
        };
        if text_side(model.info()) != text_side(used)
            || self.manifest.job.templates.get("judge") != Some(&options.fingerprint())
        {
            let cause = "its tokenizer, template or card is not the run's, so the exact prompt cannot be rebuilt";
            return Err(Error::Model { model: model.info().name.clone(), cause: cause.into() });
        }
        match model.judge_prompts(&pair.map(Answer::exchange), options)? {
            Outcome::Scored { value, .. } => Ok(value.into()),
            Outcome::Unscored(reason) => {
                Err(Error::Run(format!("the prompt cannot be rebuilt: {reason}")))
            }
        }
    }
}

pub(super) fn answers_of<'a>(set: &'a AnswerSet, row: &VerdictRow) -> Option<[&'a Answer; 2]> {
    let query = Query { id: row.query_id.clone(), language: row.language.clone() };
    let answer = |name: &str| Some(&set.answers[set.find_named(&query, name)?]);
    Some([answer(&row.model_a)?, answer(&row.model_b)?])
}
