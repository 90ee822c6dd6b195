//! Results go to standard output; everything else goes to standard error.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::sync::Mutex;

use serde::Serialize;

use super::Reported;
use super::progress::suspend;
use crate::error::{Error, Result};
use crate::job::Finished;
use crate::report::terminal::{inert, is_active};

/// Prints `text` and ends the line if `text` does not.
pub(super) fn print(text: &str) -> Result<()> {
    let end = if text.ends_with('\n') { "" } else { "\n" };
    offer(|stdout| write!(stdout, "{text}{end}")).map(drop)
}

/// Lets `write` print, and says whether anyone still reads. A closed pipe is not an error: the
/// reader has seen all that it wants.
pub(super) fn offer(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    match suspend(|| write(&mut stdout).and_then(|()| stdout.flush())) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        result => result.map(|()| true).map_err(Error::io(Path::new("standard output"))),
    }
}

/// Prints one JSON document.
pub(super) fn print_json(document: &impl Serialize) -> Result<()> {
    print(&pretty_json(document)?)
}

pub(super) fn pretty_json(document: &impl Serialize) -> Result<String> {
    let text = serde_json::to_string_pretty(document);
    Ok(inert_json(&text.map_err(|error| Error::Run(error.to_string()))?))
}

/// JSON need not escape every character that acts on a terminal, but it may.
pub(super) fn inert_json(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_active(c) { escaped += &format!("\\u{:04x}", c as u32) } else { escaped.push(c) }
    }
    escaped
}

/// Gives a command's warnings, then prints its result as JSON or as `text` writes it.
pub(super) fn result<T: Serialize>(
    result: &T,
    warnings: &[String],
    json: bool,
    text: impl FnOnce(&T) -> String,
) -> Result<()> {
    warnings.iter().for_each(|warning| warn(warning));
    if json { print_json(result) } else { print(&text(result)) }
}

/// Prints a job's report with `print`, and gives the error with which the job ended, if any.
pub(super) fn finish<R>(finished: Finished<R>, print: impl FnOnce(&R) -> Result<()>) -> Result<()> {
    print(&finished.report)?;
    finished.closing_note.iter().for_each(|text| note(text));
    finished.error.map_or(Ok(()), Err)
}

pub(super) fn report(finished: Reported, json: bool) -> Result<()> {
    finish(finished, |report| {
        report.warnings().iter().for_each(|warning| warn(warning));
        print(&if json { inert_json(&report.json()?) } else { report.text() })
    })
}

/// Tells the user of something that weakens the result. A report repeats the warnings that its job
/// gave early, so each is printed only once.
pub(super) fn warn(text: &str) {
    static GIVEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if GIVEN.lock().map_or(true, |mut given| given.insert(text.into())) {
        note(&format!("warning: {text}"));
    }
}

/// Tells the user what is going on.
pub(super) fn note(text: &str) {
    // With standard error closed there is nobody left to tell.
    let _ = suspend(|| writeln!(io::stderr(), "{}", inert(text)));
}
