//! What each task reads from a row, and what it asks of a model.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::error::{Error, Result};
use crate::input::{ReadContext, ReadOptions, Row, Shown};
use crate::outcome::Outcome;
use crate::record::OwnedExchange;
use crate::score::{
    BothOrders, ChoiceInput, DecideInput, Implicit, JudgeOptions, Model, Question, RatingOptions,
    RerankOptions, RewardOptions, Task,
};
use crate::store::files::joined;

/// How rows are read and scored, whatever the model.
#[derive(Debug, Clone)]
pub(crate) struct Options {
    pub task: Task,
    pub hints: ReadOptions,
    pub label: Option<String>,
    pub has_reference_model: bool,
    pub implicit: Option<Implicit>,
    pub rendered: bool,
    pub prompt: JudgeOptions,
}

/// A model's input, as it was read from a row.
pub(crate) trait Input: Clone + Send + Sync + 'static {}
impl<R: Clone + Send + Sync + 'static> Input for R {}

pub(crate) trait Parse<R>:
    Fn(&Row, &ReadContext) -> Result<R> + Copy + Send + 'static
{
}
impl<R, F: Fn(&Row, &ReadContext) -> Result<R> + Copy + Send + 'static> Parse<R> for F {}

/// Work that is written once for every task.
pub(crate) trait WithTask {
    type Output;
    fn run<R: Input, T: Serialize>(
        self,
        parse: impl Parse<R>,
        score: impl Fn(&Model, &[R]) -> Result<Vec<Outcome<T>>>,
    ) -> Result<Self::Output>;
}

macro_rules! row_layouts {
    ($($name:ident { $($field:ident: $kind:ty),* })*) => { $(#[derive(Clone, Deserialize)] struct $name { $($field: $kind),* })* };
}

row_layouts! {
    RerankRow { query: String, passage: String }
    NliRow { premise: String, hypothesis: String }
    TextRow { text: String }
    ChoiceRow { prompt: String, choices: Vec<String> }
    DecideRow { questions: Map<String, Value>, assets: Option<Map<String, Value>> }
}

fn prompt_and_choices(row: &Row, _: &ReadContext) -> Result<ChoiceRow> {
    let parsed: ChoiceRow = row.parse()?;
    let choices = &parsed.choices;
    if choices.len() == 1 && row.get("choices").is_some_and(|one| *one == choices[0]) {
        Err(row.error("`choices` is one text; write it as a list"))
    } else if choices.is_empty() || choices.iter().any(String::is_empty) {
        Err(row.error("`choices` must hold at least one choice, and no empty one"))
    } else {
        Ok(parsed)
    }
}

fn state_and_questions(row: &Row, _: &ReadContext) -> Result<(Value, Vec<Question>)> {
    let state = row.get("state").ok_or_else(|| row.missing("state"))?;
    let DecideRow { questions, assets } = row.parse()?;
    if questions.is_empty() {
        return Err(row.error("`questions` must hold at least one question"));
    } else if assets.is_some_and(|assets| !assets.is_empty()) {
        return Err(row.error("`assets` (images) are not supported"));
    }
    let parsed = questions.iter().map(|(name, question)| Question::parse(name, question));
    Ok((state.clone(), parsed.collect::<Result<_, _>>().map_err(|cause| row.error(cause))?))
}

fn each<'a, R, I>(rows: &'a [R], input: impl Fn(&'a R) -> I) -> Vec<I> {
    rows.iter().map(input).collect()
}

impl Options {
    /// A flag that the task would ignore is an error.
    fn check(&self) -> Result<()> {
        let prompt = &self.prompt;
        use Task::{Decide, Judge, Rate, Rerank, Reward};
        let flags: [(&str, bool, &[Task]); 10] = [
            ("--label", self.label.is_some(), &[Reward, Rerank]),
            ("--reference-model", self.has_reference_model, &[Reward]),
            ("--implicit", self.implicit.is_some(), &[Reward]),
            ("--rendered", self.rendered, &[Reward]),
            ("--rubric", prompt.rubric.is_some(), &[Judge, Rate]),
            ("--template", prompt.template.is_some(), &[Judge, Rate, Rerank, Decide]),
            ("--show-reference", prompt.show_reference, &[Judge]),
            ("--reasoning", prompt.reasoning.is_some(), &[Judge]),
            ("--max-new-tokens", prompt.max_new_tokens.is_some(), &[Judge]),
            ("--temperature", prompt.temperature.is_some(), &[Judge]),
        ];
        if let Some((flag, ..)) =
            flags.iter().find(|(_, given, tasks)| *given && !tasks.contains(&self.task))
        {
            return Err(Error::Usage(format!(
                "{flag} does not apply to the task {}",
                format!("{:?}", self.task).to_lowercase()
            )));
        }
        if self.rendered && (self.implicit.is_some() || self.has_reference_model) {
            return Err(Error::Usage(
                "an implicit reward must know where the response starts, so it cannot be --rendered".into(),
            ));
        }
        Ok(())
    }
}

pub(crate) fn with_task<W: WithTask>(options: &Options, job: W) -> Result<W::Output> {
    options.check()?;
    let (prompt, label) = (&options.prompt, options.label.clone());
    let template = prompt.template.clone();
    match options.task {
        Task::Judge => {
            let shown = Shown { rubric: true, reference: prompt.shows_reference() };
            let parse = move |row: &Row, reading: &ReadContext| {
                let side = |field| row.exchange([&["query", "prompt"], &[field]], shown, reading);
                Ok([side("answer_a")?, side("answer_b")?])
            };
            job.run(parse, |model, rows| {
                let pairs = each(rows, |pair| pair.each_ref().map(OwnedExchange::borrowed));
                let row = |orders: BothOrders| {
                    joined([json!({"p_a": orders.p_a(), "winner": orders.winner()}), json!(orders)])
                };
                let outcomes = model.judge(&pairs, prompt)?.into_iter();
                Ok(outcomes.map(|outcome| outcome.map(row)).collect())
            })
        }
        Task::Reward if options.rendered => job.run(
            |row, _| row.parse(),
            |model, rows: &[TextRow]| {
                model.reward_of_rendered(&each(rows, |row| &*row.text), label.as_deref())
            },
        ),
        Task::Reward => {
            let options = RewardOptions { label, implicit: options.implicit, clip: None };
            let fields = [&["prompt", "query"], &["response", "completion", "answer"][..]];
            job.run(
                move |row, reading| row.exchange(fields, Shown::default(), reading),
                |model, rows| model.reward(&each(rows, OwnedExchange::borrowed), &options),
            )
        }
        Task::Rerank => {
            let options = RerankOptions { label, template };
            job.run(
                |row, _| row.parse(),
                |model, rows: &[RerankRow]| {
                    model.rerank_with(&each(rows, |row| (&*row.query, &*row.passage)), &options)
                },
            )
        }
        Task::Nli => job.run(
            |row, _| row.parse(),
            |model, rows: &[NliRow]| {
                model.nli(&each(rows, |row| (&*row.premise, &*row.hypothesis)))
            },
        ),
        Task::Fluency => job.run(
            |row, _| row.parse(),
            |model, rows: &[TextRow]| model.fluency(&each(rows, |row| &*row.text)),
        ),
        Task::Choice => job.run(prompt_and_choices, |model, rows| {
            model.choice(&each(rows, |ChoiceRow { prompt, choices }| ChoiceInput {
                prompt,
                choices,
            }))
        }),
        Task::Rate => {
            let options = RatingOptions { rubric: prompt.rubric.clone(), template };
            let fields = [&["query", "prompt"], &["answer", "response", "completion"][..]];
            let shown = Shown { rubric: true, reference: true };
            job.run(
                move |row, reading| row.exchange(fields, shown, reading),
                |model, rows| model.rate(&each(rows, OwnedExchange::borrowed), &options),
            )
        }
        Task::Decide => job.run(state_and_questions, |model, rows| {
            let inputs = each(rows, |(state, questions)| DecideInput { state, questions });
            model.decide(&inputs, template.as_deref())
        }),
    }
}
