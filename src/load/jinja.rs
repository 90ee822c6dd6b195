//! Templates, rendered as transformers renders them with Jinja2.

use std::collections::HashSet;
use std::io::Write;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Value};
use minijinja::{Environment, Error, ErrorKind};
use serde::Serialize;

use crate::limits::{PROMPT_BYTES, TEMPLATE_COPIES, TEMPLATE_OWN_BYTES, TEMPLATE_STEPS};

const NAME: &str = "template";
const PAST_A_LIMIT: &str = "it goes past the limit of";

/// A compiled template. It is filled in one pass, so a value that looks like a placeholder
/// stays text.
pub(crate) struct Template(Environment<'static>);

fn invalid(message: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_string())
}

/// Names the limit on steps, which minijinja calls fuel.
fn reworded(error: Error) -> Error {
    match error.kind() {
        ErrorKind::OutOfFuel => {
            invalid(format!("{PAST_A_LIMIT} {TEMPLATE_STEPS} steps, in a loop or with a long text"))
        }
        _ => error,
    }
}

/// Refuses a `text` that is out of all proportion to the `variables` that it was made from.
fn check_output(text: &str, variables: &impl Serialize) -> Result<(), Error> {
    let given = || serde_json::to_vec(variables).map_or(0, |json| json.len());
    match text.len().checked_sub(TEMPLATE_OWN_BYTES) {
        Some(more) if more > TEMPLATE_COPIES * given() => Err(invalid(format!(
            "{PAST_A_LIMIT} {} MiB of output, beyond {TEMPLATE_COPIES} times its input",
            TEMPLATE_OWN_BYTES >> 20
        ))),
        _ => Ok(()),
    }
}

/// These methods of a `text` take their memory before any step is counted.
fn check_method(text: &str, method: &str) -> Result<(), Error> {
    let size = match method {
        "split" | "splitlines" => text.len(),
        // The widths and precisions of its fields.
        "format" => {
            let fields = text.split('{').skip(1).filter_map(|rest| rest.split('}').next());
            let numbers = fields.flat_map(|field| field.split(|c: char| !c.is_ascii_digit()));
            numbers.filter_map(|number| number.parse().ok()).fold(0, usize::saturating_add)
        }
        _ => 0,
    };
    let past = || invalid(format!("{PAST_A_LIMIT} {} MiB for `{method}`", PROMPT_BYTES >> 20));
    if size > PROMPT_BYTES { Err(past()) } else { Ok(()) }
}

/// A list that holds another twice, and so on, takes few steps to make and has no end as text.
struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if self.0.len() > PROMPT_BYTES {
            let cause = format!("{PAST_A_LIMIT} {} MiB for one value", PROMPT_BYTES >> 20);
            return Err(std::io::Error::other(cause));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Some templates print today's date. Here it is always 1 January 2025, or no two days' runs
/// would agree.
fn strftime_now(format: &str) -> Result<String, Error> {
    let (mut text, mut chars) = (String::new(), format.chars());
    while let Some(c) = chars.next() {
        if c != '%' {
            text.push(c);
            continue;
        }
        text.push_str(match chars.next() {
            Some('Y') => "2025",
            Some('y') => "25",
            Some('m' | 'd') => "01",
            Some('b') => "Jan",
            Some('B') => "January",
            Some('a') => "Wed",
            Some('A') => "Wednesday",
            Some('H' | 'M' | 'S') => "00",
            Some('-') if matches!(chars.next(), Some('m' | 'd')) => "1",
            Some('%') => "%",
            _ => return Err(invalid(format!("the date format `{format}` is not supported"))),
        });
    }
    Ok(text)
}

/// Python's `json.dumps` on one line: a space after each comma and colon.
struct Spaced;

impl serde_json::ser::Formatter for Spaced {
    fn begin_array_value<W: ?Sized + std::io::Write>(
        &mut self,
        writer: &mut W,
        first: bool,
    ) -> std::io::Result<()> {
        writer.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_key<W: ?Sized + std::io::Write>(
        &mut self,
        writer: &mut W,
        first: bool,
    ) -> std::io::Result<()> {
        self.begin_array_value(writer, first)
    }

    fn begin_object_value<W: ?Sized + std::io::Write>(
        &mut self,
        writer: &mut W,
    ) -> std::io::Result<()> {
        writer.write_all(b": ")
    }
}

/// Unlike the built-in filter, this escapes no HTML.
fn to_json(value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent: Option<u8> = options.get("indent")?;
    if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
        return Err(invalid("tojson(ensure_ascii=true) is not supported"));
    }
    options.assert_all_used()?;
    let mut json = Bounded(Vec::new());
    match indent.map(|width| " ".repeat(width.into())) {
        Some(indent) => {
            let formatter = serde_json::ser::PrettyFormatter::with_indent(indent.as_bytes());
            value.serialize(&mut serde_json::Serializer::with_formatter(&mut json, formatter))
        }
        None => value.serialize(&mut serde_json::Serializer::with_formatter(&mut json, Spaced)),
    }
    .map_err(invalid)?;
    String::from_utf8(json.0).map_err(invalid)
}

/// `{% generation %}` only marks text for training. A block that is always taken keeps its
/// content and its effect on white space.
fn without_generation_tags(source: &str) -> String {
    let tags = source.split("{%").enumerate().map(|(index, rest)| {
        let keyword = rest
            .split("%}")
            .next()
            .unwrap_or_default()
            .trim_matches(|c: char| c.is_whitespace() || "-+".contains(c));
        match keyword {
            "generation" if index > 0 => rest.replacen(keyword, "if true", 1),
            "endgeneration" if index > 0 => rest.replacen(keyword, "endif", 1),
            _ => rest.to_owned(),
        }
    });
    tags.collect::<Vec<_>>().join("{%")
}

impl Template {
    /// As in Jinja2, one line end at the very end of `source` is dropped.
    pub fn new(source: &str) -> Result<Self, Error> {
        let mut environment = Environment::new();
        environment
            .set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_unknown_method_callback(|state, value, method, arguments| {
            check_method(value.as_str().unwrap_or_default(), method)?;
            minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments)
        });
        environment
            .add_function("raise_exception", |message: &str| Err::<String, _>(invalid(message)));
        environment.add_function("strftime_now", strftime_now);
        environment.add_filter("tojson", to_json);
        // minijinja iterates over `none`; Python does not.
        environment
            .add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
        environment.set_fuel(Some(TEMPLATE_STEPS));
        environment.add_template_owned(NAME, without_generation_tags(source))?;
        Ok(Self(environment))
    }

    /// Whether a rendering that failed for this `reason` went past a limit. That is the template's
    /// fault and not an input's, and every further input would take as long to fail.
    pub fn is_past_a_limit(reason: &str) -> bool {
        reason.contains(PAST_A_LIMIT)
    }

    /// The variables that the template reads and does not set itself.
    pub fn variables(&self) -> HashSet<String> {
        let mut names = self
            .0
            .get_template(NAME)
            .map(|template| template.undeclared_variables(false))
            .unwrap_or_default();
        names.retain(|name| self.0.globals().all(|(global, _)| global != name));
        names
    }

    pub fn render(&self, variables: &impl Serialize) -> Result<String, Error> {
        let template = self.0.get_template(NAME)?;
        let text = template.render(minijinja::value::Serde(variables)).map_err(reworded)?;
        check_output(&text, variables).map(|()| text)
    }

    /// As [`render`](Self::render), with the text that the template sets `name` to, if it does.
    pub fn render_setting(
        &self,
        variables: &impl Serialize,
        name: &str,
    ) -> Result<(String, Option<String>), Error> {
        let template = self.0.get_template(NAME)?;
        let rendered =
            template.render_captured(minijinja::value::Serde(variables)).map_err(reworded)?;
        let value = rendered.state().lookup(name).filter(|value| !value.is_undefined());
        let as_text = |value: Value| {
            let mut text = Bounded(Vec::new());
            write!(text, "{value}").map_err(invalid)?;
            String::from_utf8(text.0).map_err(invalid)
        };
        let (value, text) = (value.map(as_text).transpose()?, rendered.into_output());
        value.iter().chain([&text]).try_for_each(|text| check_output(text, variables))?;
        Ok((text, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quirks_render_as_in_jinja2() {
        #[derive(serde::Deserialize)]
        struct Case {
            name: String,
            template: String,
            variables: serde_json::Value,
            text: Option<String>,
            error: Option<String>,
        }
        let cases: Vec<Case> =
            serde_json::from_str(include_str!("../../tests/fixtures/chat-templates.json")).unwrap();
        assert!(cases.len() >= 10);
        for case in cases {
            match Template::new(&case.template).unwrap().render(&case.variables) {
                Ok(text) => assert_eq!(Some(text), case.text, "{}", case.name),
                Err(error) => assert!(
                    case.error.is_some_and(|expected| error.to_string().contains(&expected)),
                    "{}: {error}",
                    case.name
                ),
            }
        }
    }
}
