//! Pairwise judging, in both orders.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::fit::fit_conversations;
use super::identical::made_identical;
use super::labels::{Ask, Labels};
use super::model::{ItemResult, Job, Model, Written};
use super::prompt::{Prompt, PromptSpec, PromptTemplate};
use super::verdict::last_verdict;
use crate::engine::Reply;
use crate::error::{Error, Result};
use crate::load::{Chat, Role, Template, Tokenizer};
use crate::outcome::{MADE_IDENTICAL, Outcome};
use crate::record::{Conversation, Exchange, Message, Winner};
use crate::text::citation::pool;

// The passages precede the answers and the closing words are few, so that the pairs of one
// query share most of their tokens.
const PROMPT: PromptSpec = PromptSpec {
    built_in: include_str!("../../models/prompts/judge.jinja"),
    required: &["answer_a", "answer_b"],
    optional: &["query", "passages", "reference", "rubric", "reasoning", "ties"],
};
/// Stands before the answers on request. It is kept out of the built-in template, whose hash
/// stored runs hold.
const REFERENCE: &str =
    "{% if reference %}\n<reference_answer>\n{{ reference }}\n</reference_answer>\n\n{% endif %}\n";
const DEFAULT_NEW_TOKENS: usize = 1024;

/// Two answers to one query. The reference and the rubric are the first that either has.
pub(crate) type Pair<'a> = [Exchange<'a>; 2];

/// Whatever is unset comes from the model's card.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct JudgeOptions {
    /// Replaces the built-in criteria.
    pub rubric: Option<String>,
    /// The text of a Jinja template that replaces the whole prompt.
    pub template: Option<String>,
    /// Show the reference in the built-in prompt.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub show_reference: bool,
    /// Let the judge write before its verdict, instead of reading its first token's probabilities.
    pub reasoning: Option<bool>,
    pub max_new_tokens: Option<usize>,
    pub temperature: Option<f32>,
    /// For sampling, when the temperature is above 0.
    pub seed: u64,
}

impl JudgeOptions {
    pub fn fingerprint(&self) -> String {
        PROMPT.fingerprint(self)
    }

    /// Refuses `--show-reference` where it would change nothing.
    pub fn check_references(&self, are_given: bool) -> Result<()> {
        match self.show_reference && !are_given {
            true => Err(Error::Usage("--show-reference: no row has a `reference`".into())),
            false => Ok(()),
        }
    }

    /// Whether a judge, of pairs or of single answers, is shown references, as far as these options say.
    pub fn shows_reference(&self) -> bool {
        let shows =
            |source| Template::new(source).is_ok_and(|it| it.variables().contains("reference"));
        self.show_reference || self.template.as_deref().is_some_and(shows)
    }
}

/// One order's view. `a` is always `answer_a`, wherever it was shown.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct LabelProbabilities {
    pub a: f64,
    pub b: f64,
    pub tie: f64,
}

/// What a pairwise judge said of two answers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct BothOrders {
    /// With `answer_a` shown first, then second.
    pub orders: [LabelProbabilities; 2],
    /// The answers differ, but not in the part that was left after cutting.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub made_identical: bool,
    /// What a reasoning judge wrote in each order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replies: Vec<String>,
}

impl BothOrders {
    /// From each order's probabilities of "first shown", "second shown" and "tie".
    fn combine(
        [straight, swapped]: [[f64; 3]; 2],
        made_identical: bool,
        replies: Vec<String>,
    ) -> Self {
        let orders = [
            LabelProbabilities { a: straight[0], b: straight[1], tie: straight[2] },
            LabelProbabilities { a: swapped[1], b: swapped[0], tie: swapped[2] },
        ];
        Self { orders, made_identical, replies }
    }

    /// The chance that `answer_a` wins, with a tie as half, averaged over both orders.
    pub fn p_a(&self) -> f64 {
        let [first, second] = self.orders;
        // Written as a difference, so that like answers get exactly one half.
        (0.5 + ((first.a + second.a) - (first.b + second.b)) / 4.0).clamp(0.0, 1.0)
    }

    /// A's share of the win in each order, by the likelier of the two answers.
    pub fn leanings(&self) -> [f64; 2] {
        self.orders.map(|p| Winner::favoured_by(0.5 + p.a - p.b).score())
    }

    pub fn winner(&self) -> Winner {
        let [first, second] = self.orders;
        let (a, b, tie) = (first.a + second.a, first.b + second.b, first.tie + second.tie);
        match a.total_cmp(&b) {
            std::cmp::Ordering::Greater if a >= tie => Winner::ModelA,
            std::cmp::Ordering::Less if b >= tie => Winner::ModelB,
            _ => Winner::Tie,
        }
    }
}

/// One order's probabilities of "first shown", "second shown" and "tie", or why it gave no verdict.
type Choice = ItemResult<[f64; 3]>;

/// A model set up to judge.
struct Judge<'a> {
    model: &'a Model,
    chat: &'a Chat,
    template: PromptTemplate,
    rubric: Option<&'a str>,
    /// Whether the prompt offers a tie.
    ties: bool,
    /// The first token's possible verdicts. Absent for a judge that writes its reasons first.
    labels: Option<Labels<'a>>,
    ask: Ask,
}

/// What reading a pair's replies needs to know of its prompts.
struct PromptInfo {
    made_identical: bool,
    /// The prompt ends inside a thinking block.
    thinking: bool,
}

impl<'a> Judge<'a> {
    fn new(model: &'a Model, options: &'a JudgeOptions, ties: bool) -> Result<Self> {
        model.require_language_model("pairwise judging")?;
        let (chat, card) = (model.chat()?, &model.card.prompt);
        let for_judging = model.card_prompt(Role::Judge);
        let source = options.template.as_deref().or_else(|| for_judging?.template.as_deref());
        if source.is_none() && for_judging.is_some_and(|card| card.needs_template) {
            return Err(model.refuse(
                "it was trained on its makers' own prompt, and others give misleading scores. Copy that prompt from the \
                 model's page into a file and pass it with --template",
            ));
        }
        let with_reference = (options.show_reference)
            .then(|| PROMPT.built_in.replace("<answer_A>", &format!("{REFERENCE}<answer_A>")));
        let template = PROMPT.compile(source.or(with_reference.as_deref()))?;
        if options.show_reference && !template.shows("reference") {
            let cause =
                "--show-reference was given, but the prompt template has no {{ reference }}";
            return Err(Error::Usage(cause.into()));
        }
        let (ask, labels) = if model.reasons(options) {
            let context = model.info().context;
            let max_new_tokens = options
                .max_new_tokens
                .unwrap_or(card.max_new_tokens.unwrap_or(DEFAULT_NEW_TOKENS).min(context / 2));
            let temperature = options.temperature.or(card.temperature).unwrap_or(0.0);
            if !(1..context).contains(&max_new_tokens) {
                return Err(Error::Usage(format!(
                    "--max-new-tokens must be at least 1, and below the limit of {context} tokens"
                )));
            }
            if !(0.0..=10.0).contains(&temperature) {
                return Err(Error::Usage("--temperature must be from 0 to 10".into()));
            }
            (Ask::reply(model.generation(max_new_tokens, temperature, options.seed), true), None)
        } else if options.max_new_tokens.is_some() || options.temperature.is_some() {
            return Err(Error::Usage("--max-new-tokens and --temperature need --reasoning".into()));
        } else {
            let labels =
                model.labels("judging", if ties { &["A", "B", "C"] } else { &["A", "B"] })?;
            (labels.ask.clone(), Some(labels))
        };
        let rubric = options.rubric.as_deref();
        template.check_rubric(rubric.is_some())?;
        Ok(Self { model, chat, template, rubric, ties, labels, ask })
    }

    fn checked(self, inputs: &[Pair<'_>]) -> Result<Self> {
        self.template.check_rubric(inputs.as_flattened().iter().any(|one| one.rubric.is_some()))?;
        Ok(self)
    }

    /// Both orders' requests, cut alike, with the texts of their prompts, still quoted.
    fn prompts(&self, [a, b]: &Pair<'_>) -> ItemResult<Job<[String; 2]>> {
        let (tokenizer, reasoning) = (self.model.tokenizer(), self.labels.is_none());
        let rubric = self.model.rubric([self.rubric, a.rubric.or(b.rubric)]);
        let job = |conversations, passages: &str, texts: [&str; 5]| {
            let [question_a, question_b, answer_a, answer_b, reference] = texts;
            let (query, [a, b]) =
                shown(conversations, [question_a, question_b], [answer_a, answer_b]);
            let prompt = |first: &str, second: &str| {
                let variables = json!({
                    "query": query, "passages": passages, "answer_a": first, "answer_b": second,
                    "reference": reference, "rubric": rubric, "reasoning": reasoning,
                    "ties": self.ties,
                });
                self.template.in_chat(self.chat, &variables, self.ask.turn)
            };
            let prompts = [prompt(&a, &b)?, prompt(&b, &a)?];
            let request = |text: &String| Ok(self.ask.request(tokenizer.encode(text)?));
            let requests = prompts.iter().map(request).collect::<ItemResult<_>>()?;
            Ok(Job { requests, cut_tokens: 0, context: prompts })
        };
        let pooled = pool([a, b].map(|side| (self.model.judged(side.answer), side.passages)));
        let reference = a.reference.or(b.reference).filter(|_| self.template.shows("reference"));
        let [answer_a, answer_b] = &pooled.answers;
        // What both sides share is fitted once, so that a cut is counted once.
        let other_question = if a.question == b.question { "" } else { b.question };
        let parts = parted([a.conversation, b.conversation]);
        let texts = [a.question, other_question, answer_a, answer_b, reference.unwrap_or_default()];
        let limit = self.model.prompt_limit(&self.ask.readout);
        let passages = self.template.passages(self.model, &pooled.passages);
        fit_conversations(tokenizer, limit, parts.each_ref(), passages, texts, job)
    }

    fn job(&self, input: &Pair<'_>) -> ItemResult<Job<PromptInfo>> {
        let Job { requests, cut_tokens, context: prompts } = self.prompts(input)?;
        let made_identical =
            made_identical(cut_tokens, input.map(|it| it.answer), [&requests[0], &requests[1]]);
        let thinking = self.chat.thought.is_opened_by(&prompts[0]);
        Ok(Job { requests, cut_tokens, context: PromptInfo { made_identical, thinking } })
    }

    /// The probabilities of "first shown", "second shown" and "tie", and what the judge wrote.
    fn read_order(
        &self,
        prompt: &PromptInfo,
        reply: &Reply,
    ) -> ItemResult<([f64; 3], Option<String>)> {
        if let Some(labels) = &self.labels {
            return Ok((labels.probabilities(reply), None));
        }
        // A verdict in an unfinished reply may not be the judge's final one.
        let Written { text, finished: true } = self.model.decode(reply)? else {
            return Err("the judge's reply was cut off; raise --max-new-tokens".into());
        };
        let answer = self.chat.thought.answer_in(&text, prompt.thinking);
        let probabilities = match last_verdict(answer.ok_or("the judge never finished thinking")?)?
        {
            Winner::ModelA => [1.0, 0.0, 0.0],
            Winner::ModelB => [0.0, 1.0, 0.0],
            Winner::Tie => [0.0, 0.0, 1.0],
        };
        Ok((probabilities, Some(text)))
    }

    fn read(&self, prompt: &PromptInfo, replies: &[Reply]) -> ItemResult<BothOrders> {
        let (straight, first_text) = self.read_order(prompt, &replies[0])?;
        let (swapped, second_text) = self.read_order(prompt, &replies[1])?;
        let texts = first_text.into_iter().chain(second_text).collect();
        Ok(BothOrders::combine([straight, swapped], prompt.made_identical, texts))
    }
}

/// The turns with which both conversations start, and the rest of each.
fn parted([a, b]: [&Conversation; 2]) -> [Conversation; 3] {
    let shared = a.earlier.iter().zip(&b.earlier).take_while(|(a, b)| a == b).count();
    let rest = |side: &Conversation| Conversation {
        earlier: side.earlier[shared..].to_vec(),
        steps: side.steps.clone(),
    };
    [Conversation { earlier: a.earlier[..shared].to_vec(), steps: Vec::new() }, rest(a), rest(b)]
}

/// The query and the two answers of a prompt. Where the sides were asked differently, each answer
/// follows its own turns, and the query keeps the lines that both questions have. An empty second
/// question stands for the first.
fn shown(
    [shared, a, b]: [Conversation; 3],
    [first, second]: [&str; 2],
    answers: [&str; 2],
) -> (String, [String; 2]) {
    let questions = [first, if second.is_empty() { first } else { second }];
    let is_alike = second.is_empty() && a.earlier.is_empty() && b.earlier.is_empty();
    let answer = |side: Conversation, at: usize| {
        let steps: Vec<Message> = if is_alike { side.steps } else { side.around(questions[at]) };
        Conversation { earlier: Vec::new(), steps }.answering(answers[at]).into_owned()
    };
    // Sorted, so that the query does not depend on which side is the first.
    let (one, other) = (questions[0].min(questions[1]), questions[0].max(questions[1]));
    let other: HashSet<_> = other.split('\n').collect();
    let common = Vec::from_iter(one.split('\n').filter(|line| other.contains(line))).join("\n");
    (shared.asking(&common).into_owned(), [answer(a, 0), answer(b, 1)])
}

impl Model {
    pub fn judge(
        &self,
        inputs: &[Pair<'_>],
        options: &JudgeOptions,
    ) -> Result<Vec<Outcome<BothOrders>>> {
        let judge = Judge::new(self, options, true)?.checked(inputs)?;
        let read = |prompt, replies: &[Reply]| judge.read(&prompt, replies);
        self.score("judging", inputs, |input| judge.job(input), read)
    }

    /// As [`judge`](Self::judge), but no tie is offered and each order stands alone.
    pub fn choose(
        &self,
        inputs: &[Pair<'_>],
        options: &JudgeOptions,
    ) -> Result<Vec<Outcome<[Choice; 2]>>> {
        let judge = Judge::new(self, options, false)?.checked(inputs)?;
        let read = |prompt: PromptInfo, replies: &[Reply]| {
            if prompt.made_identical {
                return Err(MADE_IDENTICAL.into());
            }
            Ok([0, 1].map(|order| Ok(judge.read_order(&prompt, &replies[order])?.0)))
        };
        self.score("judging", inputs, |input| judge.job(input), read)
    }

    /// Whether it writes before its verdict under these options.
    pub fn reasons(&self, options: &JudgeOptions) -> bool {
        options.reasoning.unwrap_or(self.card.prompt.reasoning)
    }

    /// The prompts that [`judge`](Self::judge) runs for `input`. It needs no weights.
    pub fn judge_prompts(
        &self,
        input: &Pair<'_>,
        options: &JudgeOptions,
    ) -> Result<Outcome<[Prompt; 2]>> {
        let job = Judge::new(self, options, true)?.prompts(input);
        Ok(job.map_or_else(Outcome::Unscored, |Job { requests, cut_tokens, context: texts }| {
            let prompt = |at: usize| Prompt {
                text: Tokenizer::unquote(&texts[at]),
                tokens: requests[at].tokens.clone(),
            };
            Outcome::Scored { value: [0, 1].map(prompt), cut_tokens }
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::score::tests::fixture;

    #[test]
    fn orders_are_unswapped_and_averaged() {
        let combine = |orders| BothOrders::combine(orders, false, Vec::new());
        let judgement = combine([[0.7, 0.2, 0.1], [0.3, 0.5, 0.2]]);
        assert!((judgement.p_a() - (0.75 + 0.6) / 2.0).abs() < 1e-12);
        assert_eq!((judgement.winner(), judgement.orders[1].a), (Winner::ModelA, 0.5));

        let always_first = combine([[0.9, 0.1, 0.0], [0.9, 0.1, 0.0]]);
        assert_eq!((always_first.p_a(), always_first.winner()), (0.5, Winner::Tie));
        assert_eq!(combine([[0.2, 0.1, 0.7], [0.1, 0.1, 0.8]]).winner(), Winner::Tie);
        assert_eq!(combine([[0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]).winner(), Winner::ModelB);
    }

    #[test]
    fn a_written_verdict_counts_only_in_a_finished_reply() {
        let model = fixture("llama");
        let options = JudgeOptions { reasoning: Some(true), ..JudgeOptions::default() };
        let judge = Judge::new(&model, &options, true).unwrap();
        let read = |texts: [&str; 2]| {
            let replies = texts.map(|text| Reply::Tokens(model.tokenizer().encode(text).unwrap()));
            judge.read(&PromptInfo { made_identical: false, thinking: false }, &replies)
        };
        let judgement = read(["[[A]], no: [[B]]<|eot_id|>", "[[A]]<|eot_id|>"]).unwrap();
        assert_eq!(
            (judgement.p_a(), judgement.winner(), judgement.replies[1].as_str()),
            (0.0, Winner::ModelB, "[[A]]")
        );
        assert!(read(["[[A]]<|eot_id|>", "[[A]] but then"]).unwrap_err().contains("cut off"));
        assert!(read(["[[A]]<|eot_id|>", "Unsure.<|eot_id|>"]).unwrap_err().contains("no verdict"));
        let thinking = |text| read(["[[A]]<|eot_id|>", text]).unwrap_err();
        assert!(thinking("<think>[[A]]</think>Hm.<|eot_id|>").contains("no verdict"));
        assert!(thinking("<think>[[A]]<|eot_id|>").contains("never finished thinking"));
        let opened = PromptInfo { made_identical: false, thinking: true };
        let reply = Reply::Tokens(model.tokenizer().encode("so [[A]]<|eot_id|>").unwrap());
        assert!(judge.read_order(&opened, &reply).unwrap_err().contains("never finished"));
    }
}
