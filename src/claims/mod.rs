//! Claim-level scores: which of an article's claims hold, what it missed, and whether its
//! citations bear it out.

pub(crate) mod articles;
mod baselines;
pub(crate) mod calibration;
mod decompose;
pub(crate) mod folder;
pub(crate) mod labelled;
pub(crate) mod measures;
pub(crate) mod media_folder;
pub(crate) mod model_verifier;
pub(crate) mod models;
mod recorded;
pub(crate) mod results;
pub(crate) mod scorecard;
pub(crate) mod settings;
pub(crate) mod verifier;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use self::calibration::{Calibration, CalibrationSet};
use self::media_folder::MediaFolder;
use self::models::Panel;
use self::recorded::Recorded;
use self::results::Results;
use self::scorecard::Scorecard;
use self::settings::{Against, Files, Metric, Settings};
use crate::error::listed;
use crate::error::{Error, Result};
use crate::input::{ReadContext, read_labels};
use crate::record::article::{Article, EvidenceRef, Label};
use crate::store::shard::Shard;

/// Articles and their evidence, read and checked.
pub(crate) struct Study {
    /// Sorted by system and topic.
    pub articles: Vec<Article>,
    pub settings: Settings,
    media_folder: MediaFolder,
    /// Judgements that take the place of a model's.
    labels: Option<Vec<Label>>,
    labelled: Option<CalibrationSet>,
    calibration: Option<Calibration>,
    /// By system, the topics on which it wrote nothing.
    missing: BTreeMap<String, Vec<String>>,
    pub warnings: Vec<String>,
}

impl Study {
    /// Everything that can be refused without a model is refused here.
    pub fn load(files: &Files, settings: Settings, reading: &ReadContext) -> Result<Self> {
        let mut warnings = Vec::new();
        let (mut articles, missing) =
            articles::read(files, &settings.language, reading, &mut warnings)?;
        let mut read_all = |paths: &[PathBuf]| -> Result<Option<Vec<Label>>> {
            let mut all = None::<Vec<_>>;
            for path in paths {
                let (labels, unmatched) = read_labels(path, &articles, reading)?;
                all.get_or_insert_default().extend(labels);
                warnings.extend((unmatched > 0).then(|| {
                    let path = path.display();
                    format!("In {path}, {unmatched} records are about other topics or systems.")
                }));
            }
            Ok(all)
        };
        let (labels, taught) = (read_all(&files.labels)?, read_all(&files.calibrate)?);
        recorded::widen_collections(
            &mut articles,
            labels.as_deref().unwrap_or_default(),
            &mut warnings,
        );

        let mut media_folder = MediaFolder::find(files.media.as_deref())?;
        articles::settle_citations(&mut articles, &|id| media_folder.has_file(id), &mut warnings);
        settings.check(&articles, &mut warnings)?;
        if let Some(labels) = &labels {
            warnings.extend(Recorded::new(labels, settings.unlabelled).check(&settings.scope)?);
        } else {
            let needed = needed_files(&articles, &settings, taught.as_deref().unwrap_or_default());
            warnings.extend(media_folder.open(&needed)?);
        }
        let labelled = taught
            .map(|labels| CalibrationSet::new(&labels, &articles, &media_folder))
            .transpose()?;
        let calibration = files.calibration.as_deref().map(Calibration::read).transpose()?;
        Ok(Self {
            articles,
            settings,
            media_folder,
            labels,
            labelled,
            calibration,
            missing,
            warnings,
        })
    }

    /// The scorecards are parallel to the articles.
    pub fn run(&mut self, panel: &Panel) -> Result<(Results, Vec<Scorecard>)> {
        let cards = self.score(panel)?;
        Ok((Results::new(self, &cards, panel), cards))
    }

    /// Asks the models about the shard's topics, so that the cache has their replies. A threshold
    /// is fitted on all the topics, and so by the merge. The study keeps only these topics.
    pub fn run_shard(&mut self, panel: &Panel, shard: Shard) -> Result<()> {
        let topics = BTreeSet::from_iter(self.articles.iter().map(|own| own.topic.clone()));
        let own = topics.into_iter().enumerate().filter(|&(place, _)| shard.has(place));
        let own = BTreeSet::from_iter(own.map(|(_, topic)| topic));
        self.articles.retain(|article| own.contains(&article.topic));
        self.labels.iter_mut().for_each(Vec::clear);
        self.labelled = None;
        self.media_folder.keep_open(&needed_files(&self.articles, &self.settings, &[]));
        self.score(panel).map(drop)
    }

    /// Runs the models one after another.
    fn score(&mut self, panel: &Panel) -> Result<Vec<Scorecard>> {
        let Self { articles, settings, media_folder, warnings, .. } = self;
        if let Some(model) = &panel.decomposer {
            warnings.extend(decompose::decompose(articles, model)?);
            model.unload();
        }
        if let Some(transcriber) = &panel.transcriber {
            media_folder.transcribe(transcriber)?;
            transcriber.unload();
        }

        let mut cards = match (&self.labels, panel.reader(media_folder, settings)) {
            (Some(labels), _) => {
                let recorded = Recorded::new(labels, settings.unlabelled);
                measures::score(articles, &settings.scope, &recorded)?
            }
            (None, Some(mut reader)) => {
                if let Some(labelled) = &self.labelled {
                    let (calibration, warning) =
                        labelled.fit(articles, &reader, panel, settings)?;
                    self.calibration = Some(calibration);
                    warnings.extend(warning);
                }
                self.calibration.iter().for_each(|fitted| fitted.apply(&mut reader.thresholds));
                measures::score(articles, &settings.scope, &reader)?
            }
            (None, None) => vec![Scorecard::default(); articles.len()],
        };
        baselines::score(articles, &mut cards, media_folder, panel, settings)?;
        Ok(cards)
    }
}

/// The sources that will be read and whose text is not in the records.
fn needed_files(articles: &[Article], settings: &Settings, taught: &[Label]) -> BTreeSet<String> {
    let scope = &settings.scope;
    let in_collection = |metric| scope.against == Against::Collection && scope.has(metric);
    let mut needed = BTreeSet::new();
    let mut need = |article: &Article, ids: &[String]| {
        needed.extend(ids.iter().filter(|id| article.passage(id).is_none()).cloned());
    };
    for article in articles {
        if in_collection(Metric::Info) || scope.must_attest(article) {
            need(article, &article.relevant);
        }
        if in_collection(Metric::Cite) || scope.has(Metric::Alce) || scope.has(Metric::Argue) {
            article.statements.iter().for_each(|statement| need(article, &statement.cites));
        }
        if scope.has(Metric::Ragas) {
            need(article, &article.given);
        }
    }
    for label in taught {
        if let EvidenceRef::Sources(ids) = &label.basis {
            need(&articles[label.article], ids);
        }
    }
    needed
}

/// A warning that lists `names`, if there are any.
fn naming<'a>(what: &str, names: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let names: BTreeSet<&str> = names.into_iter().collect();
    (!names.is_empty()).then(|| format!("{what}: {}.", listed(names)))
}

fn usage<T>(cause: &str) -> Result<T> {
    Err(Error::Usage(cause.into()))
}
