//! A shard's file: a line of JSON that says what was run, and then a journal of the replies.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Shard;
use super::fingerprint::Fingerprint;
use crate::cache::Cache;
use crate::cache::journal::{Batch, Journal, read_frame};
use crate::error::{Error, Result, listed};
use crate::limits::RECORD_BYTES;
use crate::store::files::{json_lines, write_whole};
use crate::store::{Format, FormatTag, Manifest, Output, RunKind};

const FORMAT: Format = Format { name: "dikast-shard", migrations: &[] };
const FOLDER: &str = "shards";

/// A command line, in a form that can be run again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct CommandLine {
    pub command: String,
    /// The values of each flag and argument, by its name.
    pub flags: BTreeMap<String, Vec<String>>,
    /// Where relative paths start.
    pub working_folder: String,
}

#[derive(Serialize, Deserialize)]
struct Header {
    #[serde(flatten)]
    tag: FormatTag,
    dikast_version: String,
    shard: Shard,
    #[serde(rename = "recipe")]
    command_line: CommandLine,
    #[serde(rename = "terms")]
    fingerprint: Fingerprint,
}

impl Shard {
    fn path_in(self, run: &Path) -> PathBuf {
        run.join(FOLDER).join(format!("{}-of-{}.shard", self.index, self.count))
    }

    /// Those that have a file in `run`, in order.
    fn all_in(run: &Path) -> Vec<Self> {
        let named = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let (index, count) = name.strip_suffix(".shard")?.split_once("-of-")?;
            let shard: Self = format!("{index}/{count}").parse().ok()?;
            (shard.path_in(run) == entry.path()).then_some(shard)
        };
        let entries = fs::read_dir(run.join(FOLDER)).into_iter().flatten().flatten();
        let mut shards: Vec<_> = entries.filter_map(named).collect();
        shards.sort_unstable_by_key(|shard| (shard.count, shard.index));
        shards
    }
}

fn open(path: &Path) -> Result<(Header, BufReader<File>)> {
    let mut file = BufReader::new(File::open(path).map_err(Error::io(path))?);
    let mut line = Vec::new();
    file.by_ref()
        .take(RECORD_BYTES as u64)
        .read_until(b'\n', &mut line)
        .map_err(Error::io(path))?;
    let damaged =
        |_| Error::file(path, "the file is damaged; run its shard again with --overwrite");
    let header = serde_json::from_slice(&line).map_err(damaged)?;
    Ok((FORMAT.parse(header, path)?, file))
}

/// The settings of the first shard in `run`, if it has one that can be read.
pub(crate) fn settings_in(run: &Path) -> Option<serde_json::Value> {
    let (header, _) = open(&Shard::all_in(run).first()?.path_in(run)).ok()?;
    Some(header.fingerprint.settings().clone())
}

/// Passes on every sound batch. Returns where they end, and whether the shard was finished.
fn replay(
    path: &Path,
    file: &mut BufReader<File>,
    mut take: impl FnMut(Batch) -> Result<()>,
) -> Result<(u64, bool)> {
    loop {
        let end = file.stream_position().map_err(Error::io(path))?;
        match read_frame(file).map_err(Error::io(path))? {
            Some(batch) if !batch.is_empty() => take(batch)?,
            last => return Ok((end, last.is_some())),
        }
    }
}

/// The file of a shard that is running.
pub(crate) struct ShardFile<'a> {
    path: PathBuf,
    cache: &'a Cache,
}

impl<'a> ShardFile<'a> {
    /// Starts the shard's file in `run`, or goes on with it. `cache` gets what it holds, and from then
    /// on writes to it.
    pub fn begin<K: RunKind>(
        &Output { path: ref run, overwrite }: &Output,
        shard: Shard,
        command_line: &CommandLine,
        manifest: &Manifest<K>,
        cache: &'a Cache,
    ) -> Result<Self> {
        let (path, fingerprint) = (shard.path_in(run), Fingerprint::new(manifest)?);
        for other in Shard::all_in(run).into_iter().filter(|other| other.count != shard.count) {
            if !overwrite {
                let count = other.count;
                return Err(Error::file(
                    run,
                    format!(
                        "this is shard {shard}, and the folder holds shard {other}. To run one task of an array again, pass --shard I/{count}; to start afresh, pass --overwrite"
                    ),
                ));
            }
            // Another shard may have been quicker; the merge names any that remain.
            drop(fs::remove_file(other.path_in(run)));
        }
        let mut is_ours = false;
        // With `overwrite`, a damaged file is as good as none.
        if let Some(opened) =
            path.exists().then(|| open(&path)).filter(|file| file.is_ok() || !overwrite)
        {
            let (earlier, mut file) = opened?;
            match earlier.fingerprint.differences(&fingerprint).next() {
                None => is_ours = true,
                // Replies are keyed by their content, so any that the new job needs are still right.
                Some(_) if overwrite => drop(replay(&path, &mut file, |batch| cache.put(batch))?),
                Some((key, was, now)) => {
                    let cause = format!(
                        "this shard is of another run, in which `{key}` was {was} and not {now}; choose another --out, or replace it with --overwrite"
                    );
                    return Err(Error::file(&path, cause));
                }
            }
        }
        if !is_ours {
            let (dikast_version, command_line) =
                (manifest.dikast_version.clone(), command_line.clone());
            let header =
                Header { tag: FORMAT.tag(), dikast_version, shard, command_line, fingerprint };
            fs::create_dir_all(run.join(FOLDER)).map_err(|cause| Error::file(run, cause))?;
            write_whole(&path, json_lines([header]))?;
        }

        let mut file = File::options().write(true).open(&path).map_err(Error::io(&path))?;
        // Where locks do not work, two writers leave damaged frames, which the merge refuses.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(Error::file(&path, "another dikast is running this shard"));
        }
        let mut written = HashSet::new();
        let (end, _) = replay(&path, &mut open(&path)?.1, |batch| {
            written.extend(batch.iter().map(|&(key, _)| key));
            cache.put(batch)
        })?;
        let cut: io::Result<_> = file.set_len(end).and_then(|()| file.seek(SeekFrom::Start(end)));
        cut.map_err(Error::io(&path))?;
        *cache.journal() = Some(Journal::new(&path, file, written));
        Ok(Self { path, cache })
    }

    pub fn finish(self) -> Result<PathBuf> {
        self.cache.journal().take().map(Journal::finish).transpose()?;
        Ok(self.path)
    }
}

/// All the shards of a job, finished and alike.
pub(crate) struct Shards {
    paths: Vec<PathBuf>,
    pub command_line: CommandLine,
    fingerprint: Fingerprint,
}

impl Shards {
    pub fn gather(run: &Path) -> Result<Self> {
        let refuse = |cause: String| Err(Error::file(run, cause));
        let shards = Shard::all_in(run);
        let (Some(&first), Some(&last)) = (shards.first(), shards.last()) else {
            return refuse(
                "there is no shard here; they are written by --shard I/N --out RUN".into(),
            );
        };
        if first.count != last.count {
            return refuse(format!(
                "shards {first} and {last} are of different jobs; remove those of one from {FOLDER}/"
            ));
        }
        let Header { command_line, fingerprint, .. } = open(&first.path_in(run))?.0;
        let mut unfinished = Vec::new();
        for &shard in &shards {
            let path = shard.path_in(run);
            let (header, mut file) = open(&path)?;
            if header.shard != shard {
                return Err(Error::file(
                    &path,
                    format!("this is a copy of shard {}", header.shard),
                ));
            } else if let Some((key, ours, theirs)) =
                fingerprint.differences(&header.fingerprint).next()
            {
                return refuse(format!(
                    "the shards differ: `{key}` is {ours} in shard {first}, and {theirs} in shard {shard}"
                ));
            } else if !replay(&path, &mut file, |_| Ok(()))?.1 {
                unfinished.push(shard);
            }
        }
        let all = (0..first.count).map(|index| Shard { index, ..first });
        let missing = Vec::from_iter(all.filter(|shard| shards.binary_search(shard).is_err()));
        let mut faults = Vec::new();
        for (what, shards) in [("missing", missing), ("unfinished or damaged", unfinished)] {
            let name = |shard: &Shard| match shard.index {
                0 => format!("{shard} (or {0}/{0})", shard.count),
                _ => shard.to_string(),
            };
            if !shards.is_empty() {
                faults.push(format!("{what}: {}", listed(shards.iter().map(name))));
            }
        }
        if !faults.is_empty() {
            let faults = faults.join("; ");
            return refuse(format!("shards are {faults}. Run them again, and then merge"));
        }
        let paths = shards.iter().map(|shard| shard.path_in(run)).collect();
        Ok(Self { paths, command_line, fingerprint })
    }

    pub fn settings(&self) -> &serde_json::Value {
        self.fingerprint.settings()
    }

    /// Gives `cache` every reply, if the merge's `manifest` matches the shards'.
    pub fn load_into<K: RunKind>(&self, manifest: &Manifest<K>, cache: &Cache) -> Result<()> {
        let mut differences = self.fingerprint.differences(&Fingerprint::new(manifest)?);
        // A later release may have settings that the shards did not know.
        if let Some((key, was, now)) = differences.find(|(_, was, _)| !was.is_null()) {
            return Err(Error::Usage(format!(
                "the merge needs the shards' files, models and kernels, but `{key}` was {was} and is now {now}"
            )));
        }
        self.paths.iter().try_for_each(|path| {
            replay(path, &mut open(path)?.1, |batch| cache.put(batch)).map(drop)
        })
    }
}
