//! From what the user typed after `--model` to a folder that holds the model's files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::card::Card;
use super::download::Downloader;
use super::hub::{HubId, is_settled, offline_by_environment};
use super::pull::Origin;
use super::repository::{Contents, TOKENIZER_CONFIG, lacks};
use super::{gguf, peft, tuned, weights};
use crate::error::{Error, Result};
use crate::progress::Progress;

/// A model's folder may carry its own card under this name.
pub(super) const CARD_FILE: &str = "dikast-card.toml";

/// Where models may come from.
#[derive(Clone, Default)]
pub(crate) struct Sources {
    pub offline: bool,
    /// A folder that `models pull` filled. It is searched before the Hub cache.
    pub models_dir: Option<PathBuf>,
    pub progress: Option<Arc<dyn Progress>>,
}

pub(super) struct Located {
    pub folder: PathBuf,
    /// The GGUF file in `folder` that is the model.
    pub file: Option<String>,
    pub card: Card,
    pub id: Option<HubId>,
    pub commit: Option<String>,
}

/// The built-in card that `model` names, by its own name or its Hub id, and any `@revision`.
fn built_in_card(model: &str) -> Result<Option<(Card, &str)>> {
    let (name, revision) = model.split_at(model.find('@').unwrap_or(model.len()));
    Ok(Card::built_in()?.into_iter().find_map(|card| card.named(name)).map(|card| (card, revision)))
}

fn folder_and_file(path: &Path) -> (PathBuf, String) {
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    (Path::new(".").join(path).with_file_name(""), file.into_owned())
}

/// One spelling for all the ways of naming a model. Nothing is downloaded.
pub(crate) fn canonical_name(model: &str) -> Result<String> {
    if let Some((below, tuning)) = tuned::split(model) {
        return Ok(tuned::stacked(&canonical_name(below)?, &canonical_name(tuning)?));
    }
    Ok(match (Path::new(model).canonicalize(), built_in_card(model)?) {
        // In the Hub cache it is a link to a file whose name says neither its format nor its part.
        (Ok(path), _) if gguf::is_gguf(model) => {
            let (folder, file) = folder_and_file(Path::new(model));
            folder
                .canonicalize()
                .map_or(path, |folder| folder.join(file))
                .to_string_lossy()
                .into_owned()
        }
        (Ok(path), _) => path.to_string_lossy().into_owned(),
        (_, Some((card, revision))) => card.repository + revision,
        _ => model.to_owned(),
    })
}

impl Sources {
    pub(super) fn locate(&self, model: &str) -> Result<Located> {
        let refuse = |cause: String| Error::Model { model: model.to_owned(), cause };
        let is_local = |path: &Path| path.is_dir() || gguf::is_gguf(path) && path.is_file();
        let local =
            |path: PathBuf, card| {
                let (folder, file) = match path.is_dir() {
                    true => (path, None),
                    false => {
                        let (folder, file) = folder_and_file(&path);
                        (folder, Some(file))
                    }
                };
                let Some(missing) =
                    file.as_deref().map_or(Contents::Model, Contents::Gguf).missing_file(&folder)
                else {
                    let commit = Origin::read(&folder).map(|origin| origin.commit);
                    return Ok(Located { folder, file, card, id: None, commit });
                };
                let names = folder.read_dir().into_iter().flatten().flatten();
                let names = names.filter_map(|entry| entry.file_name().into_string().ok());
                let advice = gguf::advice(&folder.join("").to_string_lossy(), names.collect())
                    .filter(|_| file.is_none());
                Err(refuse(advice.unwrap_or_else(|| {
                    lacks(&format!("the folder {}", folder.display()), &missing)
                })))
            };

        let path = Path::new(model);
        let (card, repository) = if is_local(path) {
            let file = path.join(CARD_FILE);
            let card = if file.is_file() { Card::read(&file)? } else { Card::default() };
            return local(path.to_owned(), card);
        } else if path.extension().is_some_and(|extension| extension == "toml") {
            let card = Card::read(path)?;
            let beside = Path::new(".").join(path).with_file_name(&card.repository);
            if is_local(&beside) {
                return local(beside, card);
            }
            let repository = card.repository.clone();
            (card, repository)
        } else {
            match built_in_card(model)? {
                Some((card, revision)) => (card.clone(), card.repository + revision),
                None => (Card::default(), model.to_owned()),
            }
        };
        let unknown = match repository.to_lowercase().contains(".gguf") {
            true => "a file, or one on the Hub (owner/name:FILE.gguf[@revision])",
            false => {
                "a folder, a Hub id (owner/name) or a card's name; `dikast models list` shows the cards"
            }
        };
        let id = HubId::parse_model(&repository)
            .filter(|id| id.file.is_some() || !gguf::is_gguf(&id.name));
        let id = id.ok_or_else(|| refuse(format!("`{repository}` is not {unknown}")))?;
        let folder = self.obtain(&id, id.contents()).map_err(refuse)?;
        Ok(Located {
            commit: id.commit_in(&folder),
            folder,
            file: id.file.clone(),
            card,
            id: Some(id),
        })
    }

    fn is_offline(&self) -> bool {
        self.offline || offline_by_environment()
    }

    /// The folder that `models pull` made of this revision.
    fn pulled(&self, id: &HubId) -> Option<PathBuf> {
        let folder = self.models_dir.as_ref()?.join(&id.owner).join(&id.name);
        let is_wanted = id.revision() == "main" || Origin::read(&folder)?.answers_to(id);
        is_wanted.then_some(folder)
    }

    /// A copy that has every file which it must have, found with no connection.
    fn on_this_machine(&self, id: &HubId, contents: Contents<'_>) -> Option<PathBuf> {
        let mut copies = self.pulled(id).into_iter().chain(id.snapshot());
        copies.find(|folder| contents.missing_file(folder).is_none())
    }

    /// Whether a Hub model can be used with no download.
    pub fn holds(&self, repository: &str) -> bool {
        HubId::parse_model(repository)
            .is_some_and(|id| self.on_this_machine(&id, id.contents()).is_some())
    }

    fn downloader(&self, id: &HubId, wanted: &str) -> Result<Downloader, String> {
        if self.is_offline() {
            let remedy = match id.is_dataset {
                true => "",
                false => ". Fetch this revision with `dikast models pull` and pass --models-dir",
            };
            return Err(format!(
                "{wanted} is not on this machine, and downloads are off (--offline, HF_HUB_OFFLINE or \
                 TRANSFORMERS_OFFLINE){remedy}"
            ));
        }
        Downloader::new(id, self.progress.clone())
    }

    /// A copy of a repository, which is downloaded if there is none.
    fn obtain(&self, id: &HubId, contents: Contents<'_>) -> Result<PathBuf, String> {
        let Some(folder) = self.on_this_machine(id, contents) else {
            let missing = id.snapshot().and_then(|folder| contents.missing_file(&folder));
            let wanted = missing.as_deref().unwrap_or(contents.config_file());
            return contents.download(&mut self.downloader(id, wanted)?);
        };
        if let Err(cause) = self.complete(id, contents, &folder)
            && let Some(progress) = &self.progress
        {
            progress.warn(&format!("{} is used as it is in the cache: {cause}.", id.repository()));
        }
        Ok(folder)
    }

    /// Another tool may have cached only some of the files that bear on scores, so the Hub is asked
    /// for the rest, once. With downloads off, only the one that nearly every model has is missed.
    pub(super) fn complete(
        &self,
        id: &HubId,
        contents: Contents<'_>,
        folder: &Path,
    ) -> Result<(), String> {
        let can_ask = cfg!(feature = "hub") && !self.is_offline();
        let is_due = |file: &&str| {
            !is_settled(folder, file)
                && (can_ask || (*file, contents) == (TOKENIZER_CONFIG, Contents::Model))
        };
        match contents.side_files().find(is_due) {
            Some(file) if id.snapshot().as_deref() == Some(folder) => {
                contents.download(&mut self.downloader(id, file)?.without_retries()).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// The folder of an adapter or a fitted head. An adapter may also be on the Hub.
    pub fn tuning_folder(&self, name: &str) -> Result<PathBuf, String> {
        if Path::new(name).is_dir() {
            return Ok(name.into());
        }
        let absent = format!("`{name}` is not a folder, or an adapter on the Hub");
        let id = HubId::parse(name).ok_or(&absent)?;
        self.obtain(&id, Contents::Adapter).map_err(|cause| format!("{absent}: {cause}"))
    }

    /// The id and the folder of `name`, if it is a Hub repository with an adapter and no whole model.
    pub(super) fn hub_adapter(&self, name: &str) -> Result<Option<(HubId, PathBuf)>, String> {
        let is_other = Path::new(name).exists()
            || name.ends_with(".toml")
            || gguf::is_gguf(name)
            || self.holds(name)
            || matches!(built_in_card(name), Ok(Some(_)));
        let Some(id) = HubId::parse(name).filter(|_| !is_other) else { return Ok(None) };
        if self.on_this_machine(&id, Contents::Adapter).is_none() {
            if self.is_offline() {
                return Ok(None);
            }
            let mut hub = Downloader::new(&id, self.progress.clone())?;
            // Asked for first, so that a wrong name or a dead network is reported as a model's.
            hub.fetch(Contents::Model.config_file())?;
            if hub.fetch(peft::CONFIG_FILE)?.is_none() {
                return Ok(None);
            }
            for entry in weights::ENTRIES {
                if hub.has(entry)? {
                    return Ok(None);
                }
            }
        }
        self.obtain(&id, Contents::Adapter).map(|folder| Some((id, folder)))
    }

    /// One file of a data set (`owner/name[@revision]`), from the Hub cache or else the Hub.
    pub fn dataset_file(&self, repository: &str, file: &str) -> Result<PathBuf> {
        let refuse = |cause: String| Error::Usage(format!("data set {repository}: {cause}"));
        let id = HubId::parse(repository).ok_or_else(|| refuse("this is not a Hub id".into()))?;
        let id = HubId { is_dataset: true, ..id };
        if let Some(path) = id.snapshot().map(|folder| folder.join(file)).filter(|p| p.is_file()) {
            return Ok(path);
        }
        let fetched = self.downloader(&id, file).and_then(|mut hub| hub.fetch(file));
        fetched.map_err(refuse)?.ok_or_else(|| refuse(format!("the Hub has no {file} in it")))
    }
}
