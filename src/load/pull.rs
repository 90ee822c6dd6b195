//! Copies of Hub repositories as plain files, for machines with no network.

use std::fs;
use std::path::{Path, PathBuf};

use super::card::Card;
use super::hub::{HubId, commit_of};
use super::locate::{CARD_FILE, Located, Sources};
use super::repository::Contents;
use super::{make_room, tuned};
use crate::error::{Error, Result};

/// Where a pulled folder came from.
pub(super) struct Origin {
    pub commit: String,
    /// The tags and branches by which it was pulled.
    names: Vec<String>,
}

impl Origin {
    /// The commit, and then a line for each name.
    const FILE: &str = "dikast-revision.txt";

    pub fn read(folder: &Path) -> Option<Self> {
        let text = fs::read_to_string(folder.join(Self::FILE)).ok()?;
        let mut lines = text.split_whitespace().map(str::to_owned);
        Some(Self { commit: lines.next()?, names: lines.collect() })
    }

    pub fn answers_to(&self, id: &HubId) -> bool {
        id.names_commit(&self.commit) || self.names.iter().any(|name| name == id.revision())
    }

    /// Its file's text, once it has been pulled as `id` too.
    fn text_with(mut self, id: &HubId) -> String {
        if id.revision() != "main" && !self.answers_to(id) {
            self.names.push(id.revision().into());
        }
        self.names.insert(0, self.commit);
        self.names.join("\n")
    }
}

/// Copies what `target` lacks of a repository. All is built beside it and then renamed, so that
/// neither a new folder nor a file is ever there in part.
fn copy(source: &Located, id: &HubId, mut files: Vec<String>, target: &Path) -> Result<()> {
    let Located { folder, card, commit, .. } = source;
    let (is_new, origin) = (!target.exists(), Origin::read(target));
    if !is_new && (commit.is_none() || origin.as_ref().map(|it| &it.commit) != commit.as_ref()) {
        let cause = "holds other files or another revision; remove it, or pull into another folder";
        return Err(Error::file(target, cause));
    }
    let origin = origin.or(commit.clone().map(|commit| Origin { commit, names: Vec::new() }));
    let is_standalone =
        card.chat_template.is_none() && card.prompt.template.is_none() && !card.source.is_empty();
    let texts = [
        (Origin::FILE, origin.map(|origin| origin.text_with(id))),
        (CARD_FILE, (is_new && is_standalone).then(|| card.source.clone())),
    ];
    files.retain(|file| !target.join(file).exists());

    let build = move || {
        make_room(target)?;
        let staging = tempfile::tempdir_in(target.with_file_name(""))?;
        let staged = staging.path().join(&id.name);
        fs::create_dir(&staged)?;
        for file in &files {
            make_room(&staged.join(file))?;
            fs::copy(folder.join(file), staged.join(file))?;
        }
        for (file, text) in texts.into_iter().filter_map(|(file, text)| Some((file, text?))) {
            fs::write(staged.join(file), text)?;
            files.push(file.into());
        }
        if is_new {
            return fs::rename(&staged, target);
        }
        files.iter().try_for_each(|file| {
            make_room(&target.join(file))?;
            fs::rename(staged.join(file), target.join(file))
        })
    };
    build().map_err(Error::io(target))
}

impl Sources {
    /// Downloads a model or an adapter, and with a `root` copies it to `root/owner/name`. Gives its
    /// folder or GGUF file, and any other model that it needs.
    pub fn pull(&self, model: &str, root: Option<&Path>) -> Result<(PathBuf, Option<String>)> {
        let refuse = |cause: String| Error::Model { model: model.to_owned(), cause };
        let (source, is_adapter, needed) = match self.hub_adapter(model).map_err(refuse)? {
            Some((id, folder)) => {
                let (commit, below) = (id.commit_in(&folder), tuned::stated_model(&folder));
                let source =
                    Located { folder, file: None, card: Card::default(), id: Some(id), commit };
                // An adapter may name a folder on the machine that trained it.
                (source, true, below.ok().flatten().filter(|b| HubId::parse_model(b).is_some()))
            }
            None => {
                let source = self.locate(model)?;
                let reference = source.card.reference_model.clone();
                (source, false, reference)
            }
        };
        let contents = match &source.file {
            Some(file) => Contents::Gguf(file),
            None if is_adapter => Contents::Adapter,
            None => Contents::Model,
        };
        let model_in =
            |folder: &Path| source.file.as_ref().map_or(folder.into(), |file| folder.join(file));
        if let Some(id) = &source.id {
            self.complete(id, contents, &source.folder).map_err(refuse)?;
        }
        let Some(root) = root else { return Ok((model_in(&source.folder), needed)) };
        let kind = if source.file.is_some() { "file" } else { "folder" };
        let local = || Error::Usage(format!("{model} is a local {kind}; copy it as it is"));
        let id = source.id.as_ref().ok_or_else(local)?;
        let target = root.join(&id.owner).join(&id.name);
        if target.canonicalize().ok() != source.folder.canonicalize().ok() {
            copy(&source, id, contents.files(&source.folder).map_err(refuse)?, &target)?;
        }
        Ok((model_in(&target), needed))
    }
}

impl HubId {
    /// The commit of its copy in `folder`, which was pulled or is in the cache.
    pub(super) fn commit_in(&self, folder: &Path) -> Option<String> {
        match self.snapshot().as_deref() == Some(folder) {
            true => commit_of(folder),
            false => Origin::read(folder).map(|origin| origin.commit),
        }
    }
}
