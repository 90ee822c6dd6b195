//! The Hugging Face Hub's ids, its variables and its cache on disk, all as huggingface_hub has them.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::gguf::is_gguf;

/// A repository at a revision.
#[derive(Debug, Clone)]
pub(super) struct HubId {
    pub owner: String,
    pub name: String,
    pub revision: Option<String>,
    pub is_dataset: bool,
    /// The GGUF file that is the model.
    pub file: Option<String>,
}

/// Whether `part` is a plain name that cannot lead out of a folder.
pub(super) fn is_plain_name(part: &str) -> bool {
    !part.is_empty()
        && !part.starts_with('.')
        && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// A variable of the environment, unless it is empty.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub(super) fn is_switched_on(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "true", "on", "yes"].contains(&&*value.to_lowercase()))
}

/// A path from the environment. As in huggingface_hub, `~` and `$NAME` are expanded, since `.env`
/// files and job scripts often leave them in.
pub(super) fn path_variable(name: &str) -> Option<PathBuf> {
    let expanded = |(at, part): (usize, &OsStr)| {
        let value = match part.to_str()? {
            "~" if at == 0 => std::env::home_dir()?.into(),
            text => std::env::var_os(text.strip_prefix('$')?.trim_matches(['{', '}']))?,
        };
        Some(value)
    };
    let path = PathBuf::from(std::env::var_os(name).filter(|value| !value.is_empty())?);
    Some(path.iter().enumerate().map(|part| expanded(part).unwrap_or(part.1.into())).collect())
}

pub(super) fn home_folder() -> Option<PathBuf> {
    let caches =
        || path_variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    path_variable("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))
}

pub(super) fn offline_by_environment() -> bool {
    let names = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"];
    names.into_iter().find(|name| variable(name).is_some()).is_some_and(is_switched_on)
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
            file: None,
        })
    }

    /// As [`parse`](Self::parse), or `owner/name:FILE.gguf`, which a revision may follow too.
    pub fn parse_model(text: &str) -> Option<Self> {
        let Some((repository, rest)) = text.split_once(':') else { return Self::parse(text) };
        let (file, revision) = rest.split_at(rest.find('@').unwrap_or(rest.len()));
        let id = Self::parse(&format!("{repository}{revision}"))
            .filter(|_| !repository.contains('@'))?;
        (is_gguf(file) && file.split('/').all(is_plain_name))
            .then(|| Self { file: Some(file.into()), ..id })
    }

    pub fn repository(&self) -> String {
        format!("{}/{}", self.owner, self.name)
    }

    /// Its folder in the cache.
    pub fn cache_folder(&self) -> Option<PathBuf> {
        let cache = path_variable("HF_HUB_CACHE")
            .or_else(|| path_variable("HUGGINGFACE_HUB_CACHE"))
            .or_else(|| Some(home_folder()?.join("hub")))?;
        let kind = if self.is_dataset { "datasets" } else { "models" };
        Some(cache.join(format!("{kind}--{}--{}", self.owner, self.name)))
    }

    pub fn revision(&self) -> &str {
        self.revision.as_deref().unwrap_or("main")
    }

    /// Whether its revision is `commit`, in full or shortened.
    pub fn names_commit(&self, commit: &str) -> bool {
        const SHORTEST: usize = 5;
        self.revision() == commit
            || self.revision().len() >= SHORTEST && commit.starts_with(self.revision())
    }

    /// The cached snapshot of this revision. A branch stays at the commit that was downloaded,
    /// so a later run has the same weights.
    pub fn snapshot(&self) -> Option<PathBuf> {
        let root = self.cache_folder()?;
        let Ok(commit) = std::fs::read_to_string(root.join("refs").join(self.revision())) else {
            let mut all = root.join("snapshots").read_dir().ok()?.flatten();
            let named = all.find(|entry| self.names_commit(&entry.file_name().to_string_lossy()));
            return Some(named?.path());
        };
        Some(root.join("snapshots").join(commit.trim())).filter(|folder| folder.is_dir())
    }
}

/// The commit that a snapshot folder is named for.
pub(super) fn commit_of(snapshot: &Path) -> Option<String> {
    Some(snapshot.file_name()?.to_string_lossy().into_owned())
}

/// The empty file by which the cache notes that a snapshot's commit has no `file`. Python trusts such
/// a note for good, so where the server did not name the commit, the note gets a name of our own.
pub(super) fn absence_note(snapshot: &Path, file: &str, is_unsure: bool) -> PathBuf {
    let root = snapshot.ancestors().nth(2).unwrap_or(snapshot);
    let file = format!("{file}{}", if is_unsure { ".dikast" } else { "" });
    root.join(".no_exist").join(snapshot.file_name().unwrap_or_default()).join(file)
}

/// Whether the cache has `file`, or knows that the repository has none.
pub(super) fn is_settled(snapshot: &Path, file: &str) -> bool {
    let is_noted = |is_unsure| absence_note(snapshot, file, is_unsure).is_file();
    snapshot.join(file).is_file() || is_noted(false) || is_noted(true)
}
