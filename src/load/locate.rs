//! From what the user typed after `--model` to a folder that holds the model's files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::card::Card;
use super::hub::{Downloader, HubId, commit_of, offline_by_environment};
use super::{peft, read_architecture, read_json, tuned, weights};
use crate::error::{Error, Result};
use crate::nn::WhisperSpec;
use crate::progress::Progress;

/// A model's folder may carry its own card under this name.
const CARD_FILE: &str = "dikast-card.toml";
/// Where a pulled folder notes the commit that it came from.
const REVISION_FILE: &str = "dikast-revision.txt";

const REQUIRED: [&str; 2] = ["config.json", "tokenizer.json"];
const OPTIONAL: [&str; 7] = [
    "tokenizer_config.json",
    "special_tokens_map.json",
    "generation_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "preprocessor_config.json",
    "processor_config.json",
];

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
    pub card: Card,
    pub id: Option<HubId>,
    pub commit: Option<String>,
}

/// The first file that a model needs and `folder` lacks.
fn missing_file(folder: &Path) -> Option<String> {
    let required =
        REQUIRED.into_iter().find(|file| !folder.join(file).is_file()).map(str::to_owned);
    required.or_else(|| weights::missing_file(folder))
}

fn noted_commit(folder: &Path) -> Option<String> {
    Some(std::fs::read_to_string(folder.join(REVISION_FILE)).ok()?.trim().to_owned())
}

fn with_commit(snapshot: PathBuf) -> (PathBuf, Option<String>) {
    (snapshot.clone(), commit_of(&snapshot))
}

/// The built-in card that `model` names, by its own name or its Hub id, and any `@revision`.
fn built_in_card(model: &str) -> Result<Option<(Card, &str)>> {
    let (name, revision) = model.split_at(model.find('@').unwrap_or(model.len()));
    let matches = |card: &Card| {
        card.name.eq_ignore_ascii_case(name) || card.repository.eq_ignore_ascii_case(name)
    };
    Ok(Card::built_in()?.into_iter().find(matches).map(|card| (card, revision)))
}

/// One spelling for all the ways of naming a model. Nothing is downloaded.
pub(crate) fn canonical_name(model: &str) -> Result<String> {
    if let Some((below, tuning)) = tuned::split(model) {
        return Ok(tuned::stacked(&canonical_name(below)?, &canonical_name(tuning)?));
    }
    Ok(match (Path::new(model).canonicalize(), built_in_card(model)?) {
        (Ok(path), _) => path.to_string_lossy().into_owned(),
        (_, Some((card, revision))) => card.repository + revision,
        _ => model.to_owned(),
    })
}

impl Sources {
    pub(super) fn locate(&self, model: &str) -> Result<Located> {
        let refuse = |cause: String| Error::Model { model: model.to_owned(), cause };
        let local = |folder: PathBuf, card| match missing_file(&folder) {
            Some(file) => Err(refuse(format!("the folder {} has no {file}", folder.display()))),
            None => Ok(Located { commit: noted_commit(&folder), folder, card, id: None }),
        };

        let path = Path::new(model);
        let (card, repository) = if path.is_dir() {
            let file = path.join(CARD_FILE);
            let card = if file.is_file() { Card::read(&file)? } else { Card::default() };
            return local(path.to_owned(), card);
        } else if path.extension().is_some_and(|extension| extension == "toml") {
            let card = Card::read(path)?;
            let beside = Path::new(".").join(path).with_file_name(&card.repository);
            if beside.is_dir() {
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
        let id = HubId::parse(&repository).ok_or_else(|| {
            refuse(format!("`{repository}` is not a folder, a Hub id (owner/name) or a card's name; `dikast models list` shows the cards"))
        })?;
        let download = || self.download(&id).map(with_commit).map_err(refuse);
        let (folder, commit) = self.on_this_machine(&id).map_or_else(download, Ok)?;
        Ok(Located { folder, card, id: Some(id), commit })
    }

    /// A complete copy and its commit, found with no connection.
    fn on_this_machine(&self, id: &HubId) -> Option<(PathBuf, Option<String>)> {
        let pulled = self.models_dir.as_ref().map(|root| root.join(&id.owner).join(&id.name));
        let pulled = pulled.map(|folder| (folder.clone(), noted_commit(&folder)));
        let wanted = id.revision.as_ref().filter(|&revision| revision != "main");
        let pulled = pulled.filter(|(_, commit)| wanted.is_none() || wanted == commit.as_ref());
        let cached = id.snapshot().map(with_commit);
        pulled.into_iter().chain(cached).find(|(folder, _)| missing_file(folder).is_none())
    }

    /// Whether a Hub model can be used with no download.
    pub fn holds(&self, repository: &str) -> bool {
        HubId::parse(repository).is_some_and(|id| self.on_this_machine(&id).is_some())
    }

    fn download(&self, id: &HubId) -> Result<PathBuf, String> {
        if self.offline || offline_by_environment() {
            let missing = id.snapshot().and_then(|folder| missing_file(&folder));
            let file = missing.as_deref().unwrap_or(REQUIRED[0]);
            return Err(format!(
                "{file} is not on this machine, and downloads are off (--offline or HF_HUB_OFFLINE). Fetch the model with \
                 `dikast models pull` and pass --models-dir"
            ));
        }
        let mut hub = Downloader::new(id, self.progress.clone())?;
        let require = |hub: &mut Downloader, file: &str| {
            hub.fetch(file)?.ok_or_else(|| {
                format!("the Hub has no {file} for it; check the name and the revision")
            })
        };
        let folder = require(&mut hub, REQUIRED[0])?.with_file_name("");
        // An unsupported model is refused before its weights are fetched.
        if !WhisperSpec::is_for(&read_json(&folder, REQUIRED[0])?) {
            read_architecture(&folder)?;
        }
        // The weights come last: once they are whole, the copy counts as complete.
        OPTIONAL.iter().try_for_each(|file| hub.fetch(file).map(drop))?;
        require(&mut hub, REQUIRED[1])?;
        for entry in weights::ENTRIES {
            if hub.fetch(entry)?.is_some() {
                for file in weights::files(&folder)?.iter().filter(|&file| file != entry) {
                    require(&mut hub, file)?;
                }
                return Ok(folder);
            }
        }
        Err(format!("the Hub has none of {} for it", weights::ENTRIES.join(", ")))
    }

    /// The folder of an adapter or a fitted head. An adapter may also be on the Hub.
    pub fn tuning_folder(&self, name: &str) -> Result<PathBuf, String> {
        if Path::new(name).is_dir() {
            return Ok(name.into());
        }
        let absent = format!("`{name}` is not a folder, or an adapter on the Hub");
        let id = HubId::parse(name).ok_or(&absent)?;
        let has_weights =
            |folder: &PathBuf| peft::WEIGHT_FILES.iter().any(|file| folder.join(file).is_file());
        if let Some(folder) = id.snapshot().filter(has_weights) {
            return Ok(folder);
        } else if self.offline || offline_by_environment() {
            return Err(format!(
                "`{name}` is not a folder, and downloads are off (--offline or HF_HUB_OFFLINE)"
            ));
        }
        let mut hub = Downloader::new(&id, self.progress.clone())
            .map_err(|cause| format!("{absent}: {cause}"))?;
        let mut fetch = |file| hub.fetch(file).map_err(|cause| format!("{absent}: {cause}"));
        let config = fetch(peft::CONFIG_FILE)?.ok_or(&absent)?;
        for file in peft::WEIGHT_FILES {
            if fetch(file)?.is_some() {
                break;
            }
        }
        Ok(config.with_file_name(""))
    }

    /// One file of a data set (`owner/name[@revision]`), from the Hub cache or else the Hub.
    pub fn dataset_file(&self, repository: &str, file: &str) -> Result<PathBuf> {
        let refuse = |cause: String| Error::Usage(format!("data set {repository}: {cause}"));
        let id = HubId::parse(repository).ok_or_else(|| refuse("this is not a Hub id".into()))?;
        let id = HubId { is_dataset: true, ..id };
        if let Some(path) = id.snapshot().map(|folder| folder.join(file)).filter(|p| p.is_file()) {
            return Ok(path);
        }
        if self.offline || offline_by_environment() {
            return Err(refuse(format!(
                "{file} is not on this machine, and downloads are off (--offline or HF_HUB_OFFLINE)"
            )));
        }
        let fetched =
            Downloader::new(&id, self.progress.clone()).and_then(|mut hub| hub.fetch(file));
        fetched.map_err(refuse)?.ok_or_else(|| refuse(format!("the Hub has no {file} in it")))
    }

    /// Copies a Hub model to `root/owner/name`, as plain files, and returns that folder.
    pub fn pull(&self, model: &str, root: Option<&Path>) -> Result<(PathBuf, Card)> {
        let Located { folder, card, id, commit } = self.locate(model)?;
        let Some(root) = root else { return Ok((folder, card)) };
        let id =
            id.ok_or_else(|| Error::Usage(format!("{model} is a local folder; copy it as it is")))?;
        let target = root.join(&id.owner).join(&id.name);
        if target.canonicalize().ok() == folder.canonicalize().ok() {
            return Ok((target, card));
        }
        let parent = root.join(&id.owner);
        std::fs::create_dir_all(&parent).map_err(Error::io(&parent))?;
        if target.exists() {
            if missing_file(&target).is_none() && noted_commit(&target) == commit {
                return Ok((target, card));
            }
            let cause =
                "holds other files or another revision; remove it, or pull into another folder";
            return Err(Error::file(&target, cause));
        }

        // Built beside the target and renamed, so that a folder is never there in part.
        let staging = tempfile::tempdir_in(&parent).map_err(Error::io(&parent))?;
        let copy = staging.path().join(&id.name);
        std::fs::create_dir(&copy).map_err(Error::io(&copy))?;
        let weight_files = weights::files(&folder)
            .map_err(|cause| Error::Model { model: model.to_owned(), cause })?;
        let indices = weights::ENTRIES.into_iter().filter(|entry| entry.ends_with(".json"));
        let names = REQUIRED.into_iter().chain(OPTIONAL).chain(indices);
        let names = names.chain(weight_files.iter().map(String::as_str));
        for name in names.filter(|name| folder.join(name).is_file()) {
            std::fs::copy(folder.join(name), copy.join(name))
                .map_err(Error::io(&target.join(name)))?;
        }
        let standalone = card.chat_template.is_none()
            && card.prompt.template.is_none()
            && !card.source.is_empty();
        for (name, text) in
            [(REVISION_FILE, commit.as_ref()), (CARD_FILE, standalone.then_some(&card.source))]
        {
            text.map_or(Ok(()), |text| std::fs::write(copy.join(name), text))
                .map_err(Error::io(&target.join(name)))?;
        }
        std::fs::rename(&copy, &target).map_err(Error::io(&target))?;
        Ok((target, card))
    }
}
