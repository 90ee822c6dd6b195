//! The result cache: an SQLite file of values keyed by a hash of everything that decides them.
//! Each batch is one transaction, so a killed run keeps all that it had finished.

pub(crate) mod journal;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension};

use self::journal::Journal;
use crate::error::{Error, Result};

/// What makes each format of the one before it. SQLite does not notice a damaged value, so from
/// format 2 on each new one has a checksum.
const UPGRADES: [&str; 2] = [
    "CREATE TABLE results (key BLOB PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;",
    "ALTER TABLE results ADD COLUMN checksum BLOB;",
];
const FORMAT_VERSION: usize = UPGRADES.len();
const FILE_NAME: &str = "results.sqlite";

pub(crate) type Key = blake3::Hash;

/// Hashes fields, each behind its length, so that no two lists of fields run together.
#[derive(Clone, Default)]
pub(crate) struct KeyBuilder(blake3::Hasher);

impl KeyBuilder {
    pub fn bytes(mut self, field: impl AsRef<[u8]>) -> Self {
        self.0.update(&(field.as_ref().len() as u64).to_le_bytes()).update(field.as_ref());
        self
    }

    pub fn words(self, field: impl IntoIterator<Item = u32>) -> Self {
        self.bytes(field.into_iter().flat_map(u32::to_le_bytes).collect::<Vec<_>>())
    }

    pub fn finish(&self) -> Key {
        self.0.finalize()
    }
}

fn checksum(key: &[u8], value: &[u8]) -> [u8; 8] {
    let mut sum = [0; 8];
    blake3::Hasher::new().update(key).update(value).finalize_xof().fill(&mut sum);
    sum
}

pub(crate) struct Cache {
    path: PathBuf,
    connection: Mutex<Connection>,
    journal: Mutex<Option<Journal>>,
}

impl Cache {
    /// `$XDG_CACHE_HOME/dikast`, or else `~/.cache/dikast`.
    pub fn default_folder() -> Result<PathBuf> {
        let base =
            std::env::var_os("XDG_CACHE_HOME").filter(|base| !base.is_empty()).map(PathBuf::from);
        let base = base.or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let base = base.ok_or_else(|| {
            Error::Usage(
                "there is no home folder for the cache; pass --cache DIR or --no-cache".into(),
            )
        })?;
        Ok(base.join("dikast"))
    }

    pub fn open(folder: &Path) -> Result<Self> {
        std::fs::create_dir_all(folder)
            .map_err(|cause| Error::file(folder, format!("cannot hold the cache: {cause}")))?;
        let path = folder.join(FILE_NAME);
        // Switching a new file to a write-ahead log does not wait for other processes by itself.
        let lock = std::fs::File::create(folder.join("open.lock")).map_err(Error::io(folder))?;
        lock.lock().map_err(Error::io(folder))?;
        Self::new(Connection::open(&path), path)
    }

    /// One that ends with the process.
    pub fn temporary() -> Result<Self> {
        Self::new(Connection::open(""), std::env::temp_dir())
    }

    fn new(connection: rusqlite::Result<Connection>, path: PathBuf) -> Result<Self> {
        let connection = Mutex::new(connection.map_err(|cause| failure(&path, &cause))?);
        let cache = Self { path, connection, journal: Mutex::new(None) };
        let version: u32 = cache.with(|connection| {
            connection.busy_timeout(Duration::from_secs(120))?;
            connection.pragma_query_value(None, "user_version", |row| row.get(0))
        })?;
        let Some(upgrades) = UPGRADES.get(version as usize..).map(<[_]>::concat) else {
            let cause = format!(
                "this cache has format {version}, and this release reads up to {FORMAT_VERSION}; upgrade, or pass another --cache"
            );
            return Err(Error::file(&cache.path, cause));
        };
        cache.with(|connection| {
            connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")?;
            if upgrades.is_empty() {
                return Ok(());
            }
            connection.execute_batch(&format!(
                "BEGIN IMMEDIATE; {upgrades} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
            ))
        })?;
        Ok(cache)
    }

    /// From now on, whatever is found or stored is also written to this.
    pub fn journal(&self) -> MutexGuard<'_, Option<Journal>> {
        self.journal.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        let mut connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        work(&mut connection).map_err(|cause| failure(&self.path, &cause))
    }

    /// A damaged value counts as missing, and so is computed again.
    pub fn get(&self, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        let found: Vec<_> = self.with(|connection| {
            let transaction = connection.transaction()?;
            let mut select =
                transaction.prepare_cached("SELECT value, checksum FROM results WHERE key = ?1")?;
            let find = |key: &Key| {
                let row = select.query_row([key.as_slice()], |row| {
                    Ok((row.get::<_, Vec<u8>>(0)?, row.get::<_, Option<Vec<u8>>>(1)?))
                });
                Ok(row.optional()?.and_then(|(value, sum)| {
                    sum.is_none_or(|sum| sum == checksum(key.as_slice(), &value)).then_some(value)
                }))
            };
            keys.iter().map(find).collect()
        })?;
        if let Some(journal) = &mut *self.journal() {
            journal.add(
                keys.iter().zip(&found).filter_map(|(key, value)| Some((key, value.as_ref()?))),
            )?;
        }
        Ok(found)
    }

    pub fn put(&self, entries: impl IntoIterator<Item = (Key, Vec<u8>)>) -> Result<()> {
        let entries = Vec::from_iter(entries);
        if let Some(journal) = &mut *self.journal() {
            journal.add(entries.iter().map(|(key, value)| (key, value)))?;
        }
        self.with(|connection| {
            let transaction =
                connection.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
            for (key, value) in &entries {
                transaction
                    .prepare_cached("INSERT OR REPLACE INTO results VALUES (?1, ?2, ?3)")?
                    .execute((key.as_slice(), value, checksum(key.as_slice(), value)))?;
            }
            transaction.commit()
        })
    }
}

fn failure(path: &Path, cause: &rusqlite::Error) -> Error {
    use rusqlite::ErrorCode::{DiskFull, SystemIoFailure};

    let remedy = match cause.sqlite_error_code() {
        Some(DiskFull | SystemIoFailure) => "If the disk is full, make room and run again",
        _ => "If it is damaged, delete it",
    };
    Error::Run(format!(
        "the cache {} cannot be used: {cause}. {remedy}; or pass another --cache, or --no-cache",
        path.display()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_do_not_run_together() {
        let key = |a: &str, b: &str| KeyBuilder::default().bytes(a).bytes(b).finish();
        assert_ne!(key("ab", "c"), key("a", "bc"));
    }

    #[test]
    fn values_survive_reopening() {
        let folder = tempfile::tempdir().unwrap();
        let [known, unknown] =
            ["known", "unknown"].map(|name| KeyBuilder::default().bytes(name).finish());
        Cache::open(folder.path()).unwrap().put([(known, vec![1, 2])]).unwrap();
        assert_eq!(
            Cache::open(folder.path()).unwrap().get(&[unknown, known]).unwrap(),
            [None, Some(vec![1, 2])]
        );
    }

    #[test]
    fn a_damaged_value_is_missing() {
        let (cache, key) = (Cache::temporary().unwrap(), KeyBuilder::default().finish());
        cache.put([(key, vec![1, 2])]).unwrap();
        cache
            .with(|connection| connection.execute("UPDATE results SET value = x'0103'", []))
            .unwrap();
        assert_eq!(cache.get(&[key]).unwrap(), [None]);
    }

    #[test]
    fn a_newer_or_damaged_file_is_refused_and_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(FILE_NAME);
        Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
        assert!(Cache::open(folder.path()).err().unwrap().to_string().contains("format 99"));

        let rubbish = "not a database".repeat(50);
        std::fs::write(&path, &rubbish).unwrap();
        assert!(Cache::open(folder.path()).err().unwrap().to_string().contains("delete it"));
        assert_eq!(std::fs::read_to_string(&path).unwrap(), rubbish);
    }
}
