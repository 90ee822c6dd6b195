//! Results in a file that one process only ever appends to, which needs no lock and so is safe on
//! a network file system.
//!
//! Each batch is a frame: its length, a checksum, and for each result a key, a length and the
//! value. Lengths are 64 bits, little-endian. An empty frame says that the work is finished.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use super::{Key, checksum};
use crate::error::{Error, Result};
use crate::limits::DOCUMENT_BYTES;

pub(crate) type Batch = Vec<(Key, Vec<u8>)>;

pub(crate) struct Journal {
    path: PathBuf,
    file: File,
    written: HashSet<Key>,
}

impl Journal {
    /// Writes on from where `file` stands, which has the results `written` already.
    pub fn new(path: &Path, file: File, written: HashSet<Key>) -> Self {
        Self { path: path.to_owned(), file, written }
    }

    pub(super) fn add<'a>(
        &mut self,
        entries: impl Iterator<Item = (&'a Key, &'a Vec<u8>)>,
    ) -> Result<()> {
        let payload = payload(entries.filter(|(key, _)| self.written.insert(**key)));
        if payload.is_empty() { Ok(()) } else { self.write(&payload) }
    }

    pub fn finish(mut self) -> Result<()> {
        self.write(&[])
    }

    /// A network file system holds back what is written, and any failure, until it is synced.
    fn write(&mut self, payload: &[u8]) -> Result<()> {
        let length = (payload.len() as u64).to_le_bytes();
        let frame = [&length, &checksum(&length, payload), payload].concat();
        self.file
            .write_all(&frame)
            .and_then(|()| self.file.sync_data())
            .map_err(Error::io(&self.path))
    }
}

fn payload<'a>(entries: impl Iterator<Item = (&'a Key, &'a Vec<u8>)>) -> Vec<u8> {
    let mut payload = Vec::new();
    for (key, value) in entries {
        payload.extend(key.as_bytes());
        payload.extend((value.len() as u64).to_le_bytes());
        payload.extend(value);
    }
    payload
}

fn entries(mut payload: &[u8]) -> Option<Batch> {
    let mut batch = Batch::new();
    while let Some((key, rest)) = payload.split_first_chunk() {
        let (length, rest) = rest.split_first_chunk()?;
        let value;
        (value, payload) = rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
        batch.push((Key::from_bytes(*key), value.into()));
    }
    Some(batch)
}

/// The next frame's results. `None` at the end, and at a frame that is torn or damaged.
pub(crate) fn read_frame(file: &mut impl Read) -> io::Result<Option<Batch>> {
    let (mut head, mut payload) = (Vec::new(), Vec::new());
    file.by_ref().take(16).read_to_end(&mut head)?;
    let [length, sum] = head.as_chunks::<8>().0 else { return Ok(None) };
    file.take(u64::from_le_bytes(*length).min(DOCUMENT_BYTES as u64)).read_to_end(&mut payload)?;
    Ok((checksum(length, &payload) == *sum).then(|| entries(&payload)).flatten())
}

#[test]
fn a_file_cut_or_damaged_anywhere_gives_only_the_whole_batches_before() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let entry = |byte| (Key::from_bytes([byte; 32]), vec![byte; byte.into()]);
    let batches = [vec![entry(0), entry(5)], vec![entry(3)], vec![]];
    let mut journal = Journal::new(file.path(), file.reopen().unwrap(), HashSet::new());
    for batch in [&batches[0], &batches[0], &batches[1]] {
        journal.add(batch.iter().map(|(key, value)| (key, value))).unwrap();
    }
    journal.finish().unwrap();
    let read =
        |mut bytes: &[u8]| Vec::from_iter(std::iter::from_fn(|| read_frame(&mut bytes).unwrap()));
    let whole = std::fs::read(file.path()).unwrap();
    assert_eq!(read(&whole), batches);
    for at in 0..whole.len() {
        let before = [101, 160].iter().filter(|&&end| end <= at).count();
        let mut damaged = whole.clone();
        damaged[at] ^= 0x10;
        assert_eq!([read(&whole[..at]), read(&damaged)], [&batches[..before]; 2], "byte {at}");
    }
}
