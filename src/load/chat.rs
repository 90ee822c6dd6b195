//! A model's own chat template.

use serde_json::{Map, Value, json};

use super::TextSide;
use super::card::PromptSettings;
use super::jinja::Template;
use super::thought::ThoughtMarks;
use crate::record::Message;

// Texts for finding out what a template does with each part of a chat.
const SYSTEM: &str = "probe4system";
const QUESTION: &str = "probe4question";
const THOUGHT: &str = "probe4thought";
const REPLY: &str = "probe4reply";
const DROPS_SYSTEM: &str = "its chat template has no place for a system message";

/// What follows the user's last turn.
#[derive(Clone, Copy)]
pub(crate) enum Turn<'a> {
    /// The model is to reply; `thinking` lets a model that can think do so first.
    Open {
        thinking: bool,
    },
    /// The model is to reply with a label at once.
    Label,
    Answered(&'a str),
}

pub(crate) struct Chat {
    template: Template,
    /// `bos_token` and its like.
    named_tokens: Map<String, Value>,
    /// A vision-language model's template reads a message as a list of typed parts.
    in_parts: bool,
    pub thought: ThoughtMarks,
    /// What the template writes before an answer that it leaves out of an open turn, such as the
    /// name of a channel.
    answer_start: String,
    keeps_system: bool,
    /// From the model's card.
    system: Option<String>,
    answer_prefix: Option<String>,
    /// Why no chat can be put to the model, if none can.
    pub fault: Option<&'static str>,
}

/// The template in a `tokenizer_config.json` or `chat_template.json`, which may hold several.
pub(super) fn template_in(config: &Map<String, Value>) -> Option<String> {
    let template = match config.get("chat_template")? {
        Value::Array(named) => &named.iter().find(|entry| entry["name"] == "default")?["template"],
        single => single,
    };
    template.as_str().map(str::to_owned)
}

/// The `..._token` entries of tokenizer settings, each written as a string or as an object.
pub(super) fn named_tokens(config: &Map<String, Value>) -> impl Iterator<Item = (String, Value)> {
    config.iter().filter(|(key, _)| key.ends_with("_token")).filter_map(|(key, value)| {
        Some((key.clone(), value.as_str().or_else(|| value.get("content")?.as_str())?.into()))
    })
}

/// A prefix without the white space that belongs to the next word, and that white space.
fn split_gap(prefix: &str) -> (&str, &str) {
    prefix.split_at(if prefix.trim().is_empty() { 0 } else { prefix.trim_end_matches(' ').len() })
}

impl TextSide {
    /// A template in the place of the model's own, with the model's named tokens.
    pub fn chat_from(&self, source: &str) -> Result<Chat, String> {
        Chat::new(source, self.named_tokens.clone(), false)
    }
}

impl Chat {
    pub(super) fn new(
        source: &str,
        named_tokens: Map<String, Value>,
        in_parts: bool,
    ) -> Result<Self, String> {
        let template = Template::new(source)
            .map_err(|cause| format!("its chat template cannot be read: {cause}"))?;
        let mut chat = Self {
            template,
            named_tokens,
            in_parts,
            thought: ThoughtMarks::default(),
            answer_start: String::new(),
            keeps_system: false,
            system: None,
            answer_prefix: None,
            fault: None,
        };
        if let Some(reason) = chat
            .render(QUESTION, Turn::Label)
            .err()
            .filter(|reason| Template::is_past_a_limit(reason))
        {
            return Err(reason);
        }
        let shown = || {
            let turn = chat.answered_turn(true)?;
            let marks = turn.split_once(THOUGHT).map(|(start, end)| [start.trim(), end.trim()])?;
            marks.iter().all(|mark| !mark.is_empty()).then(|| ThoughtMarks::new(marks))
        };
        chat.thought = ThoughtMarks::named_in(source).or_else(shown).unwrap_or_default();
        // Some templates put an empty thought in a finished turn, though the model writes none.
        let start = chat.answered_turn(false).filter(|start| !start.contains(&chat.thought.end));
        chat.answer_start = start.unwrap_or_default();

        let open = |messages| chat.conversation(messages, Turn::Label);
        let [system, user] = [("system", SYSTEM), ("user", QUESTION)]
            .map(|(role, text)| chat.message(role, &[], text));
        let drops_user = open(vec![user.clone()]).is_ok_and(|text| !text.contains(QUESTION));
        chat.keeps_system = open(vec![system, user]).is_ok_and(|text| text.contains(SYSTEM));
        chat.fault = drops_user.then_some(
            "its chat template drops the user's text, so every input would get the same score. A \
             reranker's template serves only `rerank`; for other tasks, name a `chat_template` on a card",
        );
        Ok(chat)
    }

    /// What a finished turn has between the end of the open prompt and its reply.
    fn answered_turn(&self, thinking: bool) -> Option<String> {
        let (user, mut reply) =
            (self.message("user", &[], QUESTION), self.message("assistant", &[], REPLY));
        if thinking {
            // Templates differ on the field that holds a thought.
            for key in ["reasoning_content", "reasoning", "thinking"] {
                reply[key] = THOUGHT.into();
            }
        }
        let render = |messages, is_open: bool| {
            let variables = json!({"add_generation_prompt": is_open, "enable_thinking": thinking});
            self.fill(messages, variables).ok()
        };
        let (open, answered) =
            (render(vec![user.clone()], true)?, render(vec![user, reply], false)?);
        Some(answered.strip_prefix(&open)?.split_once(REPLY)?.0.to_owned())
    }

    /// Takes what a card says of the model's chats.
    pub fn follow(&mut self, card: &PromptSettings) {
        (self.system, self.answer_prefix) = (card.system.clone(), card.answer_prefix.clone());
        if let Some(mark) = &card.end_of_thought {
            self.thought.end.clone_from(mark);
        }
        if self.system.is_some() && !self.keeps_system {
            self.fault.get_or_insert(DROPS_SYSTEM);
        }
    }

    pub fn uses(&self, variable: &str) -> bool {
        self.template.variables().contains(variable)
    }

    pub fn drops_replies(&self) -> bool {
        self.render(QUESTION, Turn::Answered(REPLY)).is_ok_and(|text| !text.contains(REPLY))
    }

    fn label_prefix(&self) -> (&str, &str) {
        split_gap(self.answer_prefix.as_ref().unwrap_or(&self.answer_start))
    }

    /// The white space between a prompt that asks for a label, and the label.
    pub fn gap_before_label(&self) -> &str {
        self.label_prefix().1
    }

    /// Instructions travel in the user's turn, since not every template has a system role.
    /// Users' text must have been [quoted](super::Tokenizer::quote).
    pub fn render(&self, user: &str, turn: Turn<'_>) -> Result<String, String> {
        self.render_after(&[], user, turn)
    }

    /// As [`render`](Self::render), with a `system` message in the place of the card's.
    pub fn render_instructed(
        &self,
        system: String,
        user: &str,
        turn: Turn<'_>,
    ) -> Result<String, String> {
        if !self.keeps_system {
            return Err(DROPS_SYSTEM.into());
        }
        self.render_after(&[Message { role: "system".into(), content: system }], user, turn)
    }

    /// As [`render`](Self::render), after `earlier` turns, whose roles are kept.
    pub fn render_after(
        &self,
        earlier: &[Message],
        user: &str,
        turn: Turn<'_>,
    ) -> Result<String, String> {
        self.render_turns(&[earlier, &[Message::new("user", user)]].concat(), turn)
    }

    pub fn render_turns(&self, turns: &[Message], turn: Turn<'_>) -> Result<String, String> {
        let messages = turns.iter().map(|turn| self.message(&turn.role, &[], &turn.content));
        self.conversation(messages.collect(), turn)
    }

    /// Whether the template prints turns of these roles, in this order. Many refuse a system
    /// prompt or a tool's result, and some drop it in silence.
    pub fn shows(&self, turns: &[Message]) -> bool {
        let probe =
            |(at, turn): (_, &Message)| Message::new(&turn.role, format!("{QUESTION}{at}."));
        let probes = Vec::from_iter(turns.iter().enumerate().map(probe));
        let text = self.render_turns(&probes, Turn::Answered(REPLY));
        text.is_ok_and(|text| probes.iter().all(|probe| text.contains(&probe.content)))
    }

    /// A prompt in which `media`, each `image` or `video`, come before the user's text.
    pub fn render_showing(
        &self,
        media: &[&str],
        user: &str,
        turn: Turn<'_>,
    ) -> Result<String, String> {
        self.conversation(vec![self.message("user", media, user)], turn)
    }

    /// A reranker's input, from messages of the roles `query` and `document`.
    pub fn render_pair(
        &self,
        system: Option<&str>,
        [query, document]: [&str; 2],
        variables: &Map<String, Value>,
    ) -> Result<String, String> {
        let turns = system.map(|text| ("system", text)).into_iter();
        let turns = turns.chain([("query", query), ("document", document)]);
        let messages = turns.map(|(role, text)| self.message(role, &[], text));
        self.fill(messages.collect(), variables.clone().into())
    }

    pub fn takes_pair(&self, variables: &Map<String, Value>) -> bool {
        let text = self.render_pair(None, [QUESTION, REPLY], variables);
        text.is_ok_and(|text| text.contains(QUESTION) && text.contains(REPLY))
    }

    /// Whether it prints a message whatever its role.
    pub fn takes_any_role(&self) -> bool {
        let messages = vec![self.message(SYSTEM, &[], QUESTION), self.message(THOUGHT, &[], REPLY)];
        self.fill(messages, json!({})).is_ok_and(|text| text.contains(QUESTION))
    }

    /// The input of a template that shows `variables` in the place of messages.
    pub fn render_with(&self, mut variables: Value) -> Result<String, String> {
        variables["add_generation_prompt"] = true.into();
        variables["enable_thinking"] = false.into();
        self.fill(vec![self.message("user", &[], "")], variables)
    }

    fn message(&self, role: &str, media: &[&str], text: &str) -> Value {
        let parts = media
            .iter()
            .map(|kind| json!({"type": kind}))
            .chain([json!({"type": "text", "text": text})]);
        json!({"role": role, "content": if self.in_parts { parts.collect() } else { json!(text) }})
    }

    fn conversation(&self, mut messages: Vec<Value>, turn: Turn<'_>) -> Result<String, String> {
        if let Some(system) = self.system.as_ref().filter(|_| messages[0]["role"] != "system") {
            messages.insert(0, self.message("system", &[], system));
        }
        let (thinking, prefix) = match turn {
            Turn::Open { thinking: true } => (true, ""),
            Turn::Open { thinking: false } => (false, split_gap(&self.answer_start).0),
            Turn::Label => (false, self.label_prefix().0),
            Turn::Answered(reply) => {
                messages.push(self.message("assistant", &[], reply));
                return self.fill(messages, json!({"add_generation_prompt": false}));
            }
        };
        let variables = json!({"add_generation_prompt": true, "enable_thinking": thinking});
        Ok(self.fill(messages, variables)? + prefix)
    }

    /// `more` is an object of further variables.
    fn fill(&self, messages: Vec<Value>, more: Value) -> Result<String, String> {
        let mut variables = self.named_tokens.clone();
        variables.extend([
            ("messages".into(), messages.into()),
            ("tools".into(), Value::Null),
            ("documents".into(), Value::Null),
        ]);
        if let Value::Object(more) = more {
            variables.extend(more);
        }
        self.template
            .render(&variables)
            .map_err(|cause| format!("the chat template failed: {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chat_of(source: &str) -> Chat {
        Chat::new(
            source,
            Map::from_iter(["bos_token", "eos_token"].map(|name| (name.into(), "".into()))),
            false,
        )
        .unwrap()
    }

    #[test]
    fn the_marks_of_a_thought_come_from_the_template_or_the_card() {
        let channels = "{% for m in messages %}<{{ m.role }}>{% if m.thinking %}<aside>{{ m.thinking }}<back>{% endif %}\
                        {{ m.content }}{% endfor %}{{ '<assistant>' if add_generation_prompt }}";
        let marks = chat_of(channels).thought;
        assert_eq!(marks.answer_in("<aside>[[A]]?<back>[[B]]", false), Some("[[B]]"));
        assert_eq!(marks.answer_in("<aside>[[A]]?", false), None);
        let stripping = chat_of("{{ messages[-1].content.split('<channel|>')[-1] }}").thought;
        assert_eq!(
            stripping.answer_in("<|channel>thought\n[[A]]?<channel|>[[B]]", false),
            Some("[[B]]")
        );

        let mut chat = chat_of(channels);
        chat.follow(&PromptSettings { end_of_thought: Some("So:".into()), ..Default::default() });
        assert_eq!(chat.thought.answer_in("<aside>[[A]]? So: [[B]]", false), Some(" [[B]]"));
    }

    #[test]
    #[ignore = "needs Python with trl"]
    fn real_templates_show_where_a_thought_ends() {
        let script = "import importlib.util as u; print(u.find_spec('trl').origin, end='')";
        let found = std::process::Command::new("python3").args(["-c", script]).output().unwrap();
        let package = std::path::PathBuf::from(String::from_utf8(found.stdout).unwrap());
        let harmony =
            "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>";
        for (name, is_opened, thought) in [
            ("gptoss", false, harmony),
            ("gemma4", false, "<|channel>thought\nHm<channel|>"),
            ("gemma4_v10", false, "<|channel>thought\nHm<channel|>"),
            ("qwen3", false, "<think>Hm</think>"),
            ("qwen3_5_think", true, "Hm</think>"),
            ("qwen3_8", true, "Hm</think>"),
            ("olmo3_think", true, "Hm</think>"),
            ("mistral_medium_3_5", false, "[THINK]Hm[/THINK]"),
        ] {
            let file = package.with_file_name(format!("chat_templates/{name}.jinja"));
            let chat = chat_of(&std::fs::read_to_string(file).unwrap());
            let prompt = chat.render("Which?", Turn::Open { thinking: true }).unwrap();
            assert_eq!(chat.thought.is_opened_by(&prompt), is_opened, "{name}");
            assert_eq!(
                chat.thought.answer_in(&format!("{thought}A"), is_opened),
                Some("A"),
                "{name}"
            );
            assert_eq!(
                chat.thought.answer_in(thought.split("Hm").next().unwrap(), is_opened),
                None,
                "{name}"
            );
        }
    }
}
