//! The sources in the `--media` folder. Files with one stem, such as a video and its notes, are
//! channels of one source.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::verifier::{Channel, Medium};
use super::{naming, usage};
use crate::error::{Error, Result, listed};
use crate::input::{files_below, is_text_file, read_document, source_id};
use crate::media::{Media, is_media_file};
use crate::outcome::Outcome;
use crate::record::article::{Article, EvidenceRef};
use crate::score::Transcriber;

const NO_FILE: &str = "the source has no file in the --media folder";
const UNHEARD: &str = "the source has only sound, and there is no speech model";

#[derive(Default)]
pub(crate) struct MediaFolder {
    folder: Option<PathBuf>,
    files: BTreeMap<String, Vec<PathBuf>>,
    opened: BTreeMap<String, Source>,
    transcribed: bool,
}

#[derive(Default)]
struct Source {
    texts: Vec<(Channel, String)>,
    media: Vec<Media>,
    failure: Option<String>,
}

/// All that can be read or seen of one source.
#[derive(Default)]
pub(super) struct Contents<'a> {
    pub texts: Vec<(Channel, &'a str)>,
    pub pictures: Vec<&'a Media>,
    /// Why some of it is lacking.
    pub failure: Option<&'a str>,
}

impl MediaFolder {
    pub(super) fn find(folder: Option<&Path>) -> Result<Self> {
        let mut files = BTreeMap::<_, Vec<_>>::new();
        let all = folder.map(files_below).transpose()?.unwrap_or_default();
        for path in all.into_iter().filter(|path| is_media_file(path) || is_text_file(path)) {
            files.entry(source_id(&path.to_string_lossy())).or_default().push(path);
        }
        Ok(Self { folder: folder.map(Path::to_owned), files, ..Self::default() })
    }

    pub(super) fn has_file(&self, id: &str) -> bool {
        self.files.contains_key(id)
    }

    /// Reads the texts and probes the media. It warns of each fault; the claims that need such a
    /// source will go unscored.
    pub(super) fn open(&mut self, needed: &BTreeSet<String>) -> Result<Vec<String>> {
        if !needed.is_empty() && !needed.iter().any(|id| self.has_file(id)) {
            let ids = listed(needed.iter());
            return match &self.folder {
                Some(folder) => Err(Error::file(
                    folder,
                    format!(
                        "it holds no video, image, audio or text file named after any of the sources {ids}"
                    ),
                )),
                None => usage(&format!(
                    "these scores need the sources {ids}; name their folder with --media"
                )),
            };
        }
        let missing = needed.iter().filter(|id| !self.has_file(id)).map(String::as_str);
        let mut warnings =
            Vec::from_iter(naming("Sources with no file in the --media folder", missing));
        for (id, paths) in self.files.iter().filter(|(id, _)| needed.contains(*id)) {
            let mut names = BTreeMap::new();
            for path in paths {
                if let Some(twin) = names.insert(path.file_name(), path) {
                    let cause = format!(
                        "{} has the same name, so the source `{id}` is ambiguous",
                        twin.display()
                    );
                    return Err(Error::file(path, cause));
                }
            }
            let source = self.opened.entry(id.clone()).or_default();
            for path in paths {
                let read = if is_text_file(path) {
                    let text = read_document(path).map_err(|error| error.to_string());
                    text.map(|text| source.texts.push((Channel::Text, text)))
                } else {
                    let media =
                        Media::open(path)?.map_err(|cause| format!("{}: {cause}", path.display()));
                    media.map(|media| source.media.push(media))
                };
                if let Err(cause) = read {
                    warnings.push(format!("The source `{id}` cannot be read: {cause}"));
                    source.failure = Some("a file of the source cannot be read".into());
                }
            }
        }
        Ok(warnings)
    }

    pub(super) fn keep_open(&mut self, needed: &BTreeSet<String>) {
        self.opened.retain(|id, _| needed.contains(id));
    }

    pub(super) fn media(&self) -> impl Iterator<Item = &Media> {
        self.opened.values().flat_map(|source| &source.media)
    }

    pub(super) fn transcribe(&mut self, transcriber: &Transcriber) -> Result<()> {
        for Source { texts, media, failure } in self.opened.values_mut() {
            for media in media.iter().filter(|media| media.has_sound) {
                match transcriber.transcribe(media)? {
                    Outcome::Scored { value, .. } => texts.push((Channel::Speech, value)),
                    Outcome::Unscored(reason) => *failure = Some(reason),
                }
            }
        }
        self.transcribed = true;
        Ok(())
    }

    /// A text that came with the records hides any file with its id.
    pub(super) fn contents<'a>(&'a self, article: &'a Article, id: &str) -> Contents<'a> {
        if let Some(text) = article.passage(id) {
            return Contents { texts: vec![(Channel::Text, text)], ..Contents::default() };
        }
        let Some(Source { texts, media, failure }) = self.opened.get(id) else {
            return Contents { failure: Some(NO_FILE), ..Contents::default() };
        };
        let pictures: Vec<_> = media.iter().filter(|media| media.has_picture).collect();
        let unheard = !self.transcribed && texts.is_empty() && pictures.is_empty();
        Contents {
            texts: texts.iter().map(|(channel, text)| (*channel, text.as_str())).collect(),
            pictures,
            failure: failure.as_deref().or(unheard.then_some(UNHEARD)),
        }
    }

    pub(super) fn medium(&self, article: &Article, basis: &EvidenceRef) -> Medium {
        let is_media = |id: &String| {
            article.passage(id).is_none()
                && self.opened.get(id).is_some_and(|source| !source.media.is_empty())
        };
        match basis {
            EvidenceRef::Sources(ids) if ids.iter().any(is_media) => Medium::Media,
            _ => Medium::Text,
        }
    }
}
