//! Downloads into the Hub cache, with huggingface_hub's layout and locks.
//!
//! Python and other users share that cache. The only file that is ever removed here is dikast's own
//! partial download, and no file's contents are replaced but a branch's commit.

use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use ureq::http::Method;

use super::http::{Client, Failure, header};
use super::hub::{HubId, absence_note, commit_of, is_plain_name};
use super::{gguf, make_room};
use crate::progress::{Progress, Step, Unit};

/// Failures in a row, with nothing gained between them, that are tried again.
const RETRIES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(125);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// The Hub sends no more than 50 GB in one response.
const LARGEST_RANGE: u64 = 16 << 30;

/// A file as the Hub describes it.
struct Remote {
    /// Its name among the cache's blobs. For a large file, that is its SHA-256.
    etag: String,
    size: Option<u64>,
}

impl Remote {
    /// Why `path` is not this file, if it is not.
    fn fault_in(&self, path: &Path) -> io::Result<Option<String>> {
        let (mut file, mut hasher) =
            (BufReader::with_capacity(1 << 20, File::open(path)?), Sha256::new());
        let size = file.get_ref().metadata()?.len();
        if let Some(announced) = self.size.filter(|&announced| announced != size) {
            return Ok(Some(format!("{size} bytes arrived, and the Hub announced {announced}")));
        } else if self.etag.len() != 64 || !self.etag.bytes().all(|c| c.is_ascii_hexdigit()) {
            return Ok(None);
        }
        while let bytes @ [_, ..] = file.fill_buf()? {
            let count = bytes.len();
            hasher.update(bytes);
            file.consume(count);
        }
        let hash: String = hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
        Ok((hash != self.etag).then(|| "what arrived does not have the Hub's checksum".into()))
    }
}

/// Whether `link` now leads to `target`. Some file systems have no links.
fn link(target: &Path, link: &Path) -> bool {
    #[cfg(unix)]
    let _ = std::os::unix::fs::symlink(target, link);
    link.read_link().is_ok_and(|found| found == target)
}

/// Fetches files of one repository, all from one commit.
pub(super) struct Downloader {
    id: HubId,
    root: PathBuf,
    /// Known from the cache, or else from the Hub's first answer.
    commit: Option<String>,
    client: Client,
    retries: u32,
    progress: Option<Arc<dyn Progress>>,
}

impl Downloader {
    pub fn new(id: &HubId, progress: Option<Arc<dyn Progress>>) -> Result<Self, String> {
        Ok(Self {
            id: id.clone(),
            root: id
                .cache_folder()
                .ok_or("there is no home folder for the Hub cache; set HF_HOME")?,
            commit: id.snapshot().as_deref().and_then(commit_of),
            client: Client::from_environment(),
            retries: RETRIES,
            progress,
        })
    }

    /// For files that a run can do without, on a machine that may have no network.
    pub fn without_retries(self) -> Self {
        Self { retries: 0, ..self }
    }

    pub fn has(&mut self, file: &str) -> Result<bool, String> {
        let described = self.retrying(|hub| hub.describe(file));
        described.map(|remote| remote.is_some()).map_err(|failure| self.explain(file, failure))
    }

    /// The file's place in the cache, or `None` if the repository has no such file.
    pub fn fetch(&mut self, file: &str) -> Result<Option<PathBuf>, String> {
        if self.commit.is_none() || !self.snapshot().join(file).is_file() {
            let stored = self
                .retrying(|hub| hub.describe(file))
                .and_then(|remote| remote.map_or(Ok(()), |remote| self.store(file, &remote)));
            stored.map_err(|failure| self.explain(file, failure))?;
        }
        Ok(Some(self.snapshot().join(file)).filter(|path| self.commit.is_some() && path.is_file()))
    }

    /// How to name one of the repository's GGUF files, if the Hub lists any.
    pub fn gguf_advice(&mut self) -> Option<String> {
        let address = format!("api/models/{}/revision/{}", self.page(), self.revision());
        let body =
            self.client.send(Method::GET, &address, None).ok()?.into_body().read_to_vec().ok()?;
        let listing: serde_json::Value = serde_json::from_slice(&body).ok()?;
        let files =
            listing["siblings"].as_array()?.iter().filter_map(|file| file["rfilename"].as_str());
        gguf::advice(&format!("{}:", self.page()), files.map(str::to_owned).collect())
    }

    fn snapshot(&self) -> PathBuf {
        self.root.join("snapshots").join(self.commit.as_deref().unwrap_or_default())
    }

    fn revision(&self) -> String {
        self.commit.as_deref().unwrap_or(self.id.revision()).replace('/', "%2F")
    }

    fn page(&self) -> String {
        format!("{}{}", if self.id.is_dataset { "datasets/" } else { "" }, self.id.repository())
    }

    fn address(&self, file: &str) -> String {
        format!("{}/resolve/{}/{file}", self.page(), self.revision())
    }

    fn explain(&self, file: &str, failure: Failure) -> String {
        let remedy = match self.id.is_dataset {
            true => "download the data set on another and pass its folder",
            false => "run `dikast models pull` on another and pass --models-dir",
        };
        let expiry = match self.client.was_token_rejected {
            true => ". The token was not accepted; if it has expired, `hf auth whoami` renews it",
            false => "",
        };
        match failure {
            Failure::Refused => format!(
                "the Hub refused {file}. Check the name. If it is gated or private, accept its terms at \
                 https://huggingface.co/{} and set HF_TOKEN (or run `hf auth login`){expiry}",
                self.page()
            ),
            Failure::Passing(cause, _) => format!(
                "{file} could not be downloaded: {cause}. For a machine with no network, {remedy}"
            ),
            Failure::Lasting(cause) => format!("{file} could not be downloaded: {cause}"),
        }
    }

    fn retrying<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        for retry in 0..self.retries {
            let wait = match attempt(self) {
                Err(Failure::Passing(_, wait)) => wait.unwrap_or(FIRST_PAUSE * (1 << retry)),
                other => return other,
            };
            std::thread::sleep(wait.min(LONGEST_PAUSE));
        }
        attempt(self)
    }

    /// Asks the Hub about `file`, and notes in the cache the commit and the file's absence.
    fn describe(&mut self, file: &str) -> Result<Option<Remote>, Failure> {
        let response = self.client.send(Method::HEAD, &self.address(file), None)?;
        let field = |name| header(&response, name);
        let is_absent = match (response.status().as_u16(), field("x-error-code")) {
            (401 | 403, _) | (_, Some("RepoNotFound")) => return Err(Failure::Refused),
            (_, Some("RevisionNotFound")) => {
                return Err(Failure::Lasting(format!("it has no revision {}", self.revision())));
            }
            (404, _) => true,
            (400.., _) => return Err(Failure::of(&response)),
            _ => false,
        };
        // Both the commit and the tag become names of files.
        let commit = field("x-repo-commit").filter(|commit| is_plain_name(commit));
        if let Some(commit) = commit.filter(|_| self.commit.is_none()) {
            self.pin(commit)?;
        }
        if is_absent {
            if self.commit.is_some() {
                // In a cache that cannot be written, the Hub is simply asked again.
                let note = absence_note(&self.snapshot(), file, commit.is_none());
                drop(make_room(&note).and_then(|()| File::create_new(note)));
            }
            return Ok(None);
        }
        let etag = field("x-linked-etag").or(field("etag"));
        let etag = etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"'));
        let Some(etag) = etag.filter(|etag| is_plain_name(etag) && self.commit.is_some()) else {
            let cause =
                "the server does not answer as the Hub does; check HF_ENDPOINT and any proxy";
            return Err(Failure::Lasting(cause.into()));
        };
        // A redirect's own length is not the file's.
        let length = field("content-length").filter(|_| response.status().is_success());
        let size = field("x-linked-size").or(length).and_then(|size| size.parse().ok());
        Ok(Some(Remote { etag: etag.into(), size }))
    }

    fn pin(&mut self, commit: &str) -> io::Result<()> {
        self.commit = Some(commit.into());
        fs::create_dir_all(self.snapshot())?;
        if self.id.revision() == commit {
            return Ok(());
        }
        let reference = self.root.join("refs").join(self.id.revision());
        make_room(&reference)?;
        let mut draft = tempfile::Builder::new()
            .make_in(reference.with_file_name(""), |path| File::create_new(path))?;
        draft.write_all(commit.as_bytes())?;
        draft.persist(reference)?;
        Ok(())
    }

    /// Waits for any other process that is fetching this blob. `None` where files cannot be locked.
    fn lock(&self, file: &str, etag: &str) -> Option<File> {
        let path = self.root.with_file_name(".locks").join(self.root.file_name()?);
        let path = path.join(format!("{etag}.lock"));
        make_room(&path).ok()?;
        let opened = File::options().append(true).create(true).open(&path);
        let lock = opened.or_else(|_| File::open(&path)).ok()?;
        // Python opens it for writing, perhaps as another user of the group.
        #[cfg(unix)]
        drop(lock.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o664)));
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {}
            other => return other.ok().map(|()| lock),
        }
        let note = format!("Waiting for another process to download {}/{file}.", self.page());
        self.progress.iter().for_each(|progress| progress.note(&note));
        lock.lock().ok().map(|()| lock)
    }

    /// Puts `file` in the snapshot, as a link to its blob where that is possible.
    fn store(&mut self, file: &str, remote: &Remote) -> Result<(), Failure> {
        let (place, blob) =
            (self.snapshot().join(file), self.root.join("blobs").join(&remote.etag));
        let lock = self.lock(file, &remote.etag);
        let up = "../".repeat(file.split('/').count() + 1);
        let relative = Path::new(&up).join("blobs").join(&remote.etag);
        make_room(&place)?;
        let is_whole = || matches!(remote.fault_in(&blob), Ok(None));
        if place.is_file() || is_whole() && link(&relative, &place) {
            return Ok(());
        }

        make_room(&blob)?;
        // Without the lock, another process may be writing too, so each has a file of its own.
        let mark = if lock.is_some() { 0 } else { RandomState::new().hash_one(()) };
        let partial = blob.with_file_name(format!("{}.dikast{mark:x}.incomplete", remote.etag));
        let received = self.receive(file, remote, &partial);
        let fault = received.and_then(|()| Ok(remote.fault_in(&partial)?));
        if matches!(fault, Ok(Some(_))) || (fault.is_err() && lock.is_none()) {
            drop(fs::remove_file(&partial));
        }
        if let Some(fault) = fault? {
            return Err(Failure::Lasting(format!("{fault}. Try again")));
        }
        // A damaged blob is not ours, and may link to a store that other repositories share. It
        // stays, and the snapshot gets a plain file.
        let is_linked = blob.symlink_metadata().is_err() && link(&relative, &place);
        Ok(fs::rename(partial, if is_linked { blob } else { place })?)
    }

    /// Fills `partial`, from wherever an earlier attempt or an earlier run stopped.
    fn receive(&mut self, file: &str, remote: &Remote, partial: &Path) -> Result<(), Failure> {
        let mut output = File::options().append(true).create(true).open(partial)?;
        let mut reached = output.metadata()?.len();
        let label = format!("downloading {}/{file}", self.id.repository());
        let left = remote.size.map_or(0, |size| size.saturating_sub(reached));
        let step = Step::begin(self.progress.as_ref(), &label, left as usize, Unit::Bytes);
        let mut is_done = false;
        while !is_done && remote.size.is_none_or(|size| reached < size) {
            is_done = self.retrying(|hub| {
                let before = reached;
                let result = hub.append(file, remote.size, &mut output, |length| {
                    step.advance(length.saturating_sub(reached) as usize);
                    reached = reached.max(length);
                });
                match result {
                    // An attempt that got further than any before it is no failure.
                    Err(Failure::Passing(..)) if reached > before => Ok(false),
                    other => other.map(|is_last| is_last || reached == before),
                }
            })?;
        }
        Ok(output.sync_all()?)
    }

    /// Adds one response to `output`, tells `grown` of each new length, and says if it was the last.
    fn append(
        &mut self,
        file: &str,
        size: Option<u64>,
        output: &mut File,
        mut grown: impl FnMut(u64),
    ) -> Result<bool, Failure> {
        let mut length = output.metadata()?.len();
        let range = match size.filter(|&size| size > length + LARGEST_RANGE) {
            Some(_) => Some(format!("bytes={length}-{}", length + LARGEST_RANGE - 1)),
            None => (length > 0).then(|| format!("bytes={length}-")),
        };
        let response = self.client.send(Method::GET, &self.address(file), range.as_deref())?;
        let is_whole = response.status() == 200;
        match response.status().as_u16() {
            206 => {}
            // Nothing lies beyond what is here.
            416 => return Ok(true),
            200 => {
                output.set_len(0)?;
                length = 0;
            }
            _ => return Err(Failure::of(&response)),
        }
        let mut body = BufReader::with_capacity(1 << 20, response.into_body().into_reader());
        while let bytes @ [_, ..] = body.fill_buf().map_err(ureq::Error::from)? {
            let count = bytes.len();
            output.write_all(bytes)?;
            body.consume(count);
            length += count as u64;
            grown(length);
            if self.progress.as_ref().is_some_and(|progress| progress.is_cancelled()) {
                return Err(Failure::Lasting("the download was cancelled".into()));
            }
        }
        Ok(is_whole || size.is_none())
    }
}
