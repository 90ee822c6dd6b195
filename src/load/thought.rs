//! Where a model's thoughts start and end.

use crate::text::reasoning::TEMPLATE_MARKS;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ThoughtMarks {
    pub(super) start: String,
    pub(super) end: String,
}

impl Default for ThoughtMarks {
    fn default() -> Self {
        Self::new(TEMPLATE_MARKS[0])
    }
}

impl ThoughtMarks {
    pub(super) fn new([start, end]: [&str; 2]) -> Self {
        Self { start: start.into(), end: end.into() }
    }

    /// The well-known marks that a chat template mentions. Many templates only strip them from
    /// earlier turns, and so never show them around a thought.
    pub(super) fn named_in(template: &str) -> Option<Self> {
        TEMPLATE_MARKS.into_iter().find(|[_, end]| template.contains(end)).map(Self::new)
    }

    /// Whether `prompt` leaves the model inside a thought.
    pub fn is_opened_by(&self, prompt: &str) -> bool {
        prompt.trim_end().ends_with(&self.start)
    }

    /// What follows the thoughts in `reply`, or `None` if they never end. `opened` says that the
    /// prompt began them.
    pub fn answer_in<'a>(&self, reply: &'a str, opened: bool) -> Option<&'a str> {
        match reply.rsplit_once(&self.end) {
            Some((_, answer)) => Some(answer),
            None => (!opened && !reply.contains(&self.start)).then_some(reply),
        }
    }
}
