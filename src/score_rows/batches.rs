//! Rows in batches, read while the model works, so that only one batch is in memory.

use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;

use serde_json::Value;

use super::{Options, Parse, Settings};
use crate::error::{Error, Result};
use crate::input::{ReadContext, ReadSummary, Row, for_each_row};
use crate::limits::{PROMPT_BYTES, too_large};
use crate::record::Meta;

const MOST_ROWS: usize = 4096;
/// The text of a batch. It depends on no clock, since on a GPU a batch's shape can move a score.
const MOST_BYTES: usize = 8 << 20;
/// A CPU reads this much for each thread in seconds to minutes, and gains nothing from more.
const WATCHED_BYTES_A_THREAD: usize = 16 << 10;
/// A pipe that gives nothing for this long may be waiting for the scores.
const PATIENCE: Duration = Duration::from_millis(100);
const ROWS_READ_AHEAD: usize = 64;

/// What is printed beside a row's scores.
pub(crate) struct Carried {
    pub id: Option<Value>,
    pub meta: Meta,
    bytes: usize,
}

impl Carried {
    pub fn with_id(id: Option<Value>) -> Self {
        Self { id, meta: Meta::new(), bytes: 0 }
    }
}

pub(crate) struct Totals {
    pub rows: usize,
    pub bytes: usize,
    pub summary: ReadSummary,
}

pub(super) fn read_file<R>(
    settings: &Settings,
    parse: impl Parse<R>,
    visit: impl FnMut(R, Carried) -> Result<()>,
) -> Result<Totals> {
    read(
        &settings.options,
        |reading, each| for_each_row(&settings.file, reading, each),
        parse,
        visit,
    )
}

/// Checks and visits every row that `source` gives.
pub(crate) fn read<R>(
    options: &Options,
    source: impl FnOnce(&ReadContext, &mut dyn FnMut(Row) -> Result<()>) -> Result<()>,
    parse: impl Parse<R>,
    mut visit: impl FnMut(R, Carried) -> Result<()>,
) -> Result<Totals> {
    let reading = ReadContext::new(options.hints.clone(), Vec::new(), Vec::new());
    reading.uses(["id"]);
    let (mut rows, mut all_bytes, mut has_reference) = (0, 0, false);
    source(&reading, &mut |row| {
        let (input, bytes) = (parse(&row, &reading)?, row.text_bytes());
        let (id, mut meta) = (row.get("id").cloned(), row.meta());
        meta.shift_remove("id");
        if bytes > PROMPT_BYTES
            && bytes > PROMPT_BYTES + Value::from(meta.clone()).to_string().len()
        {
            return Err(row.error(too_large("the text for the model", PROMPT_BYTES)));
        }
        (rows, all_bytes) = (rows + 1, all_bytes + bytes);
        has_reference |= row.has("reference");
        visit(input, Carried { id, meta, bytes })
    })?;
    options.prompt.check_references(has_reference)?;
    Ok(Totals { rows, bytes: all_bytes, summary: reading.finish()? })
}

enum Event<R> {
    Row(R, Carried),
    End(Result<Totals>),
}

pub(super) struct Batch<R> {
    pub inputs: Vec<R>,
    pub rows: Vec<Carried>,
    pub bytes: usize,
}

pub(super) struct Batches<R> {
    events: Receiver<Event<R>>,
    is_stored: bool,
    most_bytes: usize,
    /// Set once every row is read.
    pub totals: Option<Totals>,
}

impl<R: Send + 'static> Batches<R> {
    /// The thread that reads is never joined, since it may wait on a pipe for ever.
    pub fn start(settings: &Settings, parse: impl Parse<R>, is_stored: bool, on_gpu: bool) -> Self {
        let most_bytes = match settings.is_watched && !on_gpu {
            true => WATCHED_BYTES_A_THREAD * rayon::current_num_threads(),
            false => MOST_BYTES,
        };
        let ((sender, events), settings) = (sync_channel(ROWS_READ_AHEAD), settings.clone());
        std::thread::spawn(move || {
            let send = |input, row| sender.send(Event::Row(input, row)).or(Err(Error::Cancelled));
            sender.send(Event::End(read_file(&settings, parse, send))).ok()
        });
        Self { events, is_stored, most_bytes, totals: None }
    }

    /// It is empty after the last row.
    pub fn next(&mut self) -> Result<Batch<R>> {
        let mut batch = Batch { inputs: Vec::new(), rows: Vec::new(), bytes: 0 };
        while self.totals.is_none() && batch.rows.len() < MOST_ROWS && batch.bytes < self.most_bytes
        {
            let event = match self.is_stored || batch.rows.is_empty() {
                true => {
                    self.events.recv().map_err(|_| Error::Run("reading the rows failed".into()))?
                }
                false => match self.events.recv_timeout(PATIENCE) {
                    Ok(event) => event,
                    Err(_) => break,
                },
            };
            match event {
                Event::Row(input, row) => {
                    batch.bytes += row.bytes;
                    batch.inputs.push(input);
                    batch.rows.push(row);
                }
                Event::End(totals) => self.totals = Some(totals?),
            }
        }
        Ok(batch)
    }
}
