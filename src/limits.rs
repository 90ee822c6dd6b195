//! The largest input that is taken. Each limit lies well above real use, and is there so that a
//! wrong file or number is refused at once instead of filling the memory. `docs/limits.md` states them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// One row of any file, with the blank lines before it.
pub(crate) const RECORD_BYTES: usize = 64 << 20;
/// In a row. A spreadsheet may write a million below its data.
pub(crate) const BLANK_LINES: usize = 2_000_000;
/// What has to be read whole, once unpacked: a workbook, a text, or one object with every topic.
pub(crate) const DOCUMENT_BYTES: usize = 1 << 30;
/// Of a sheet, with the empty ones in its rows.
pub(crate) const CELLS: usize = 20_000_000;
/// Unpacked. Writers aim at 1 MiB, but may put a thousand values in a page whatever their size.
pub(crate) const PARQUET_PAGE_BYTES: usize = 512 << 20;
/// Lists and objects within each other. This is also where serde_json stops.
pub(crate) const NESTING: usize = 127;
/// An answer or its reference. ROUGE takes time in proportion to their product.
pub(crate) const ANSWER_BYTES: usize = 4 << 20;
/// Before it is cut. A tokenizer takes over a hundred times a text's size.
pub(crate) const PROMPT_BYTES: usize = 10 << 20;
/// Of one answer.
pub(crate) const PASSAGES: usize = 10_000;
/// Every pair of them is compared.
pub(crate) const SYSTEMS: usize = 2_000;
pub(crate) const LANGUAGES: usize = 1_000;
/// Of one field of `--by`. Each gets a result of its own.
pub(crate) const SLICES: usize = 1_000;
/// Of a picture, or of one frame of a video.
pub(crate) const PIXELS: u64 = 128_000_000;
pub(crate) const RECORDING_HOURS: f64 = 24.0;

/// A file that people write: a template, a rubric, a card, criteria or settings.
pub(crate) const SETTINGS_BYTES: usize = 4 << 20;
/// For one rendering. Making or copying 64 bytes counts as a step too, which bounds its memory.
pub(crate) const TEMPLATE_STEPS: u64 = 10_000_000;
/// A template may write this much, and so many times what it is given.
pub(crate) const TEMPLATE_OWN_BYTES: usize = 1 << 20;
pub(crate) const TEMPLATE_COPIES: usize = 16;

/// Any file of a model but its weights, and the header of those.
pub(crate) const MODEL_FILE_BYTES: usize = 256 << 20;
/// Any size or count in a model's config, and any dimension of a GGUF tensor.
pub(crate) const MODEL_SIZE: usize = 1 << 24;
pub(crate) const LAYERS: usize = 4096;
pub(crate) const HEAD_SIZE: usize = 4096;
/// With relative positions, each layer keeps a number for every distance.
pub(crate) const RELATIVE_POSITIONS: usize = 1 << 16;
pub(crate) const GGUF_VALUES: u64 = 4 << 20;
pub(crate) const GGUF_TENSORS: u64 = 1 << 16;

pub(crate) const SHARDS: u32 = 100_000;
pub(crate) const THREADS: usize = 1024;
/// A forest's trees times its systems, which its size follows.
pub(crate) const FOREST_LEAVES: usize = 2_000_000;

/// Says that `what` has more than `limit` bytes.
pub(crate) fn too_large(what: &str, limit: usize) -> String {
    match limit >> 30 {
        0 => format!("{what} is larger than the limit of {} MiB", limit >> 20),
        whole => format!("{what} is larger than the limit of {whole} GiB"),
    }
}

/// Copies all of a file's bytes, unless there are more than `limit`.
pub(crate) fn copy_within(
    from: impl Read,
    to: &mut impl io::Write,
    limit: usize,
) -> io::Result<()> {
    match io::copy(&mut from.take(limit as u64 + 1), to)? > limit as u64 {
        true => Err(io::Error::other(too_large("the file", limit))),
        false => Ok(()),
    }
}

/// The whole of a file, unless it has more than `limit` bytes.
pub(crate) fn read_within(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    // A pipe states no length.
    let length = file.metadata()?.len() as usize;
    if length > limit {
        return Err(io::Error::other(too_large("the file", limit)));
    }
    let mut bytes = Vec::with_capacity(length);
    copy_within(file, &mut bytes, limit).map(|()| bytes)
}
