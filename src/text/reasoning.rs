//! A model's reasoning, and the answer that follows it.

/// The marks around a thought that chat templates look for.
pub(crate) const TEMPLATE_MARKS: [[&str; 2]; 3] =
    [["<think>", "</think>"], ["<|channel>", "<channel|>"], ["[THINK]", "[/THINK]"]];

/// Other marks that models write, or are asked to write.
const OTHER_MARKS: [[&str; 2]; 7] = [
    ["<thinking>", "</thinking>"],
    ["<reasoning>", "</reasoning>"],
    ["<thought>", "</thought>"],
    ["<seed:think>", "</seed:think>"],
    ["◁think▷", "◁/think▷"],
    ["<|begin_of_thought|>", "<|end_of_thought|>"],
    ["<|channel|>analysis", "<|channel|>final<|message|>"],
];

/// What follows any reasoning at the start of `reply`, or `None` if the reasoning never ends.
/// Marks that an answer only mentions are a part of it.
pub(crate) fn after_reasoning(reply: &str) -> Option<&str> {
    for [start, end] in TEMPLATE_MARKS.iter().chain(&OTHER_MARKS) {
        let is_opened = reply.trim_start().starts_with(start);
        match reply.split_once(end) {
            None if is_opened => return None,
            Some((before, answer)) => {
                // Some templates write the opening mark themselves, at the end of the prompt.
                let is_quoted = before.ends_with(['`', '"']) && answer.starts_with(['`', '"']);
                if is_opened || !(before.contains(start) || is_quoted) {
                    return Some(answer.trim_start());
                }
            }
            None => {}
        }
    }
    Some(reply)
}
