//! The largest input that is taken. Each limit lies well above real use, and is there so that a
//! wrong file is refused at once instead of filling the memory. `docs/input.md` states them.

/// One row of any file.
pub(crate) const RECORD_BYTES: usize = 64 << 20;
/// A file that has to be read whole: a workbook, a text, or one object with every topic.
pub(crate) const DOCUMENT_BYTES: usize = 1 << 30;
/// Lists and objects within each other. This is also where serde_json stops.
pub(crate) const NESTING: usize = 127;
/// An answer or its reference. ROUGE takes time in proportion to their product.
pub(crate) const ANSWER_BYTES: usize = 4 << 20;
/// Of one answer.
pub(crate) const PASSAGES: usize = 10_000;
/// A board compares every two of them.
pub(crate) const SYSTEMS: usize = 2_000;
pub(crate) const LANGUAGES: usize = 1_000;
/// Of a picture, or of one frame of a video.
pub(crate) const PIXELS: u64 = 128_000_000;
pub(crate) const RECORDING_HOURS: f64 = 24.0;

/// Says that `what` has more than `limit` bytes.
pub(crate) fn too_large(what: &str, limit: usize) -> String {
    format!("{what} is larger than the limit of {} MiB", limit >> 20)
}
