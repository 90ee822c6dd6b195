//! The Hugging Face Hub: its standard cache on disk, and downloads into it. Nothing else in the
//! crate uses the network.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::progress::Progress;

/// A repository at a revision.
#[derive(Debug, Clone)]
pub(super) struct HubId {
    pub owner: String,
    pub name: String,
    pub revision: Option<String>,
    pub is_dataset: bool,
}

/// Whether `part` is a plain name that cannot lead out of a folder.
pub(super) fn is_plain_name(part: &str) -> bool {
    !part.is_empty()
        && !part.starts_with('.')
        && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn cache_folder() -> Option<PathBuf> {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    set("HF_HUB_CACHE").or_else(|| set("HUGGINGFACE_HUB_CACHE")).or_else(|| {
        let caches =
            || set("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        Some(set("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))?.join("hub"))
    })
}

pub(super) fn offline_by_environment() -> bool {
    std::env::var("HF_HUB_OFFLINE")
        .is_ok_and(|value| ["1", "true", "on", "yes"].contains(&value.to_lowercase().as_str()))
}

impl HubId {
    /// `owner/name`, optionally followed by `@revision`.
    pub fn parse(text: &str) -> Option<Self> {
        let (id, revision) =
            text.split_once('@').map_or((text, None), |(id, revision)| (id, Some(revision)));
        let (owner, name) = id.split_once('/')?;
        let plain = [owner, name]
            .into_iter()
            .chain(revision.iter().flat_map(|revision| revision.split('/')))
            .all(is_plain_name);
        plain.then(|| Self {
            owner: owner.into(),
            name: name.into(),
            revision: revision.map(str::to_owned),
            is_dataset: false,
        })
    }

    pub fn repository(&self) -> String {
        format!("{}/{}", self.owner, self.name)
    }

    /// The cached snapshot of this revision. A branch stays at the commit that was downloaded,
    /// so a later run has the same weights.
    pub fn snapshot(&self) -> Option<PathBuf> {
        let kind = if self.is_dataset { "datasets" } else { "models" };
        let root = cache_folder()?.join(format!("{kind}--{}--{}", self.owner, self.name));
        let revision = self.revision.as_deref().unwrap_or("main");
        let commit = std::fs::read_to_string(root.join("refs").join(revision))
            .unwrap_or_else(|_| revision.to_owned());
        Some(root.join("snapshots").join(commit.trim())).filter(|folder| folder.is_dir())
    }
}

/// The commit that a snapshot folder is named for.
pub(super) fn commit_of(snapshot: &Path) -> Option<String> {
    Some(snapshot.file_name()?.to_string_lossy().into_owned())
}

pub(super) struct Downloader {
    id: HubId,
    progress: Option<Arc<dyn Progress>>,
    #[cfg(feature = "hub")]
    client: hf_hub::HFClientSync,
}

#[cfg(not(feature = "hub"))]
impl Downloader {
    pub fn new(id: &HubId, progress: Option<Arc<dyn Progress>>) -> Result<Self, String> {
        Ok(Self { id: id.clone(), progress })
    }

    pub fn fetch(&mut self, file: &str) -> Result<Option<PathBuf>, String> {
        self.progress.take();
        Err(format!(
            "{file} of {} is not on this machine, and this build lacks the `hub` feature that downloads",
            self.id.repository()
        ))
    }
}

#[cfg(feature = "hub")]
mod download {
    use std::io::{self, BufRead, BufReader};
    use std::sync::atomic::{AtomicU64, Ordering};

    use hf_hub::HFError;
    use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};

    use sha2::{Digest, Sha256};

    use super::{Arc, Downloader, HubId, Path, PathBuf, Progress, cache_folder, commit_of};
    use crate::progress::Unit;

    struct Relay {
        progress: Option<Arc<dyn Progress>>,
        label: String,
        /// The size that the Hub announced; 0 if it gave none.
        size: Arc<AtomicU64>,
        shown: AtomicU64,
    }

    impl ProgressHandler for Relay {
        fn on_progress(&self, event: &ProgressEvent) {
            const WORTH_SHOWING: u64 = 20_000_000;
            if let ProgressEvent::Download(DownloadEvent::Start { total_bytes, .. }) = event {
                self.size.store(*total_bytes, Ordering::Relaxed);
            }
            let Some(progress) = &self.progress else { return };
            let done = match event {
                ProgressEvent::Download(DownloadEvent::Start { total_bytes, .. })
                    if *total_bytes > WORTH_SHOWING =>
                {
                    return progress.begin(&self.label, *total_bytes, Unit::Bytes);
                }
                ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                    files.iter().map(|file| file.bytes_completed).sum()
                }
                ProgressEvent::Download(DownloadEvent::AggregateProgress {
                    bytes_completed,
                    ..
                }) => *bytes_completed,
                _ => return,
            };
            progress.advance(done.saturating_sub(self.shown.fetch_max(done, Ordering::Relaxed)));
        }
    }

    fn sha256(path: &Path) -> io::Result<String> {
        let (mut file, mut hasher) =
            (BufReader::with_capacity(1 << 20, std::fs::File::open(path)?), Sha256::new());
        while let bytes @ [_, ..] = file.fill_buf()? {
            let count = bytes.len();
            hasher.update(bytes);
            file.consume(count);
        }
        Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
    }

    /// hf-hub keeps whatever arrives, even an error page. A large file's place in the cache is named
    /// for its SHA-256. That place may itself link to a store that Python shares between
    /// repositories, under another hash. So only one link is followed, and that store is left alone.
    fn discard_if_damaged(link: &Path, announced: u64) -> io::Result<()> {
        let blob = link.read_link().map_or(link.to_owned(), |target| link.with_file_name(target));
        let (size, name) =
            (blob.metadata()?.len(), blob.file_name().unwrap_or_default().to_string_lossy());
        let is_hash = name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        // A redirect can announce a wrong size, so a checksum that matches overrules it.
        let cause = if announced == 0 || (is_hash && sha256(&blob)? == name) {
            return Ok(());
        } else if size != announced {
            format!("{size} bytes arrived, and the Hub announced {announced}")
        } else if is_hash {
            "what arrived does not have the Hub's checksum".into()
        } else {
            return Ok(());
        };
        [link, &blob].map(std::fs::remove_file).into_iter().for_each(drop);
        Err(io::Error::other(cause))
    }

    impl Downloader {
        pub fn new(id: &HubId, progress: Option<Arc<dyn Progress>>) -> Result<Self, String> {
            let folder =
                cache_folder().ok_or("there is no home folder for the Hub cache; set HF_HOME")?;
            let client = hf_hub::HFClient::builder()
                .cache_dir(folder)
                .build_sync()
                .map_err(|cause| cause.to_string())?;
            // Files that are still missing must come from the same commit as those already here.
            let revision =
                id.snapshot().as_deref().and_then(commit_of).or_else(|| id.revision.clone());
            Ok(Self { id: HubId { revision, ..id.clone() }, progress, client })
        }

        /// The file's place in the cache, or `None` if the repository has no such file.
        pub fn fetch(&mut self, file: &str) -> Result<Option<PathBuf>, String> {
            let (id, repository) = (&self.id, self.id.repository());
            let label = format!("downloading {repository}/{file}");
            let size = Arc::new(AtomicU64::new(0));
            let relay = Relay {
                progress: self.progress.clone(),
                label,
                size: Arc::clone(&size),
                shown: AtomicU64::new(0),
            };
            let (client, revision) = (&self.client, id.revision.clone());
            let (fetched, page, remedy) = if id.is_dataset {
                let repository = client.dataset(&id.owner, &id.name);
                let request = repository.download_file().filename(file).maybe_revision(revision);
                let remedy = "download the data set on another and pass its folder";
                (request.progress(relay).send(), "datasets/", remedy)
            } else {
                let repository = client.model(&id.owner, &id.name);
                let request = repository.download_file().filename(file).maybe_revision(revision);
                let remedy = "run `dikast models pull` on another and pass --models-dir";
                (request.progress(relay).send(), "", remedy)
            };
            self.progress.iter().for_each(|progress| progress.end());
            match fetched {
                Ok(path) => {
                    discard_if_damaged(&path, size.load(Ordering::Relaxed)).map_err(|cause| {
                        format!("{file} could not be downloaded: {cause}. Try again")
                    })?;
                    let snapshot = path.ancestors().nth(file.split('/').count());
                    self.id.revision = snapshot.and_then(commit_of);
                    Ok(Some(path))
                }
                Err(HFError::EntryNotFound { .. }) => Ok(None),
                Err(
                    HFError::AuthRequired { .. }
                    | HFError::Forbidden { .. }
                    | HFError::RepoNotFound { .. },
                ) => Err(format!(
                    "the Hub refused {file}. Check the name. If it is gated or private, accept its terms at \
                     https://huggingface.co/{page}{repository} and set HF_TOKEN (or run `hf auth login`)"
                )),
                Err(cause) => Err(format!(
                    "{file} could not be downloaded: {cause}. For a machine with no network, {remedy}"
                )),
            }
        }
    }
}
