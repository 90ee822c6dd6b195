//! Claim-level scores: which of an article's claims hold, what it missed, and whether its
//! citations bear it out.

pub(crate) mod articles;
pub(crate) mod baselines;
pub(crate) mod calibration;
mod decompose;
mod folder;
pub(crate) mod labelled;
pub(crate) mod measures;
pub(crate) mod media_folder;
pub(crate) mod model_verifier;
mod models;
mod recorded;
pub(crate) mod results;
pub(crate) mod scorecard;
pub(crate) mod settings;
pub(crate) mod verifier;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::PathBuf;

use serde::Serialize;

use self::calibration::{Calibration, CalibrationSet};
use self::folder::ClaimsRun;
use self::media_folder::MediaFolder;
use self::models::{Models, Role};
use self::recorded::Recorded;
use self::results::Results;
use self::scorecard::Scorecard;
use self::settings::{Against, Metric, Settings};
use crate::error::{Error, Result, listed};
use crate::input::{ReadContext, read_labels};
use crate::job::{Context, Failures, Finished, Job, Setup};
use crate::record::article::{Article, EvidenceRef, Label};
use crate::score::ModelInfo;
use crate::store::shard::Shard;
use crate::store::{Manifest, Provenance, Staging};
use crate::text::citation::CitationCounts;

/// Articles and their evidence, read and checked.
pub(crate) struct ClaimsJob {
    /// Sorted by system and topic.
    articles: Vec<Article>,
    settings: Settings,
    media_folder: MediaFolder,
    /// Judgements that take the place of a model's.
    labels: Option<Vec<Label>>,
    labelled: Option<CalibrationSet>,
    calibration: Option<Calibration>,
    /// By system, the topics on which it wrote nothing.
    missing: BTreeMap<String, Vec<String>>,
    citations: BTreeMap<String, CitationCounts>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Report {
    #[serde(flatten)]
    pub results: Results,
    #[serde(flatten)]
    pub provenance: Provenance,
    /// By role.
    pub models: BTreeMap<String, ModelInfo>,
    #[serde(skip)]
    pub articles: Vec<Article>,
    /// One for each article.
    #[serde(skip)]
    pub cards: Vec<Scorecard>,
    #[serde(skip)]
    pub has_text: bool,
}

impl Job for ClaimsJob {
    type Settings = Settings;
    type Data = Self;
    type Role = Role;
    type Kind = ClaimsRun;
    type Report = Report;

    fn read(settings: Settings, context: &Context) -> Result<(Self, Manifest<ClaimsRun>)> {
        let files = &settings.files;
        let (queries, passages) = (files.queries.clone(), files.passages.clone());
        let reading = &ReadContext::new(settings.hints.clone(), queries, passages);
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
        let (labels, calibration_labels) = (read_all(&files.labels)?, read_all(&files.calibrate)?);
        let recorded = labels.as_deref().unwrap_or_default();
        recorded::widen_collections(&mut articles, recorded, &mut warnings);

        let mut media_folder = MediaFolder::find(files.media.as_deref())?;
        articles::settle_citations(&mut articles, &|id| media_folder.has_file(id), &mut warnings);
        settings.check(&articles, &mut warnings)?;
        if let Some(labels) = &labels {
            warnings.extend(Recorded::new(labels, settings.unlabelled).check(&settings.scope)?);
        } else {
            let labels = calibration_labels.as_deref().unwrap_or_default();
            let needed = needed_files(&articles, &settings, labels);
            warnings.extend(media_folder.open(&needed)?);
        }
        let labelled = calibration_labels
            .map(|labels| CalibrationSet::new(&labels, &articles, &media_folder))
            .transpose()?;
        let calibration = files.calibration.as_deref().map(Calibration::read).transpose()?;
        warnings.extend(context.finish_reading(reading)?);
        let manifest = folder::manifest(&settings)?;
        let job = Self {
            articles,
            settings,
            media_folder,
            labels,
            labelled,
            calibration,
            missing,
            citations: reading.citation_counts(),
            warnings,
        };
        Ok((job, manifest))
    }

    fn open(mut job: Self, Setup { context, models, .. }: &mut Setup<Self>) -> Result<Self> {
        if job.needs_models() {
            job.open_models(context.runtime()?, models)?;
        }
        // A missing file is worth stopping for.
        context.warn(&job.warnings);
        Ok(job)
    }

    /// The job keeps only the shard's topics. A threshold is fitted on all, and so by the merge.
    fn run_shard(&mut self, shard: Shard, setup: &Setup<Self>) -> Result<()> {
        let topics = BTreeSet::from_iter(self.articles.iter().map(|article| article.topic.clone()));
        let topics = topics.into_iter().enumerate().filter(|&(place, _)| shard.has(place));
        let topics = BTreeSet::from_iter(topics.map(|(_, topic)| topic));
        self.articles.retain(|article| topics.contains(&article.topic));
        self.labels.iter_mut().for_each(Vec::clear);
        self.labelled = None;
        self.media_folder.keep_open(&needed_files(&self.articles, &self.settings, &[]));
        self.score(&setup.models).map(drop)
    }

    fn shortcuts(&self) -> Vec<&'static str> {
        vec!["fewer --metrics", "--shard I/N on several machines"]
    }

    fn run(&mut self, setup: &Setup<Self>) -> Result<Finished<Report>> {
        let Setup { context, manifest, models, .. } = setup;
        let (cards, allowed) = (self.score(models)?, self.settings.max_unscored);
        let groups = results::failures(&self.articles, &cards).into_iter();
        let groups = groups.map(|([system, score], failures)| {
            (failures, format!("items of {system}'s {score} went unscored"))
        });
        let excess = Failures::excess(groups, allowed);
        let mut results = Results::new(self, &cards, models, excess.as_deref());
        results.caveats.remark(context.warnings());
        let (provenance, articles) = (
            manifest.provenance(context.work(), context.label_shares()),
            std::mem::take(&mut self.articles),
        );
        let (models, has_text) = (manifest.models.clone(), !self.settings.no_text);
        let report = Report { results, provenance, models, articles, cards, has_text };
        Ok(Finished::new(report, excess, allowed))
    }

    fn write(&self, report: &Report, _: &Setup<Self>, files: &Staging) -> Result<()> {
        folder::write(report, files)
    }
}

impl ClaimsJob {
    /// Runs the models one after another.
    fn score(&mut self, models: &Models) -> Result<Vec<Scorecard>> {
        let Self { articles, settings, media_folder, warnings, .. } = self;
        if let Some(model) = models.get(Role::Decomposer) {
            warnings.extend(decompose::decompose(articles, model)?);
        }
        models.keep_loaded(&[]);
        models.transcriber.iter().try_for_each(|model| media_folder.transcribe(model))?;
        models.keep_loaded(&[]);

        let mut cards = match (&self.labels, models.verifier(media_folder, settings)) {
            (Some(labels), _) => {
                let recorded = Recorded::new(labels, settings.unlabelled);
                measures::score(articles, &settings.scope, &recorded)?
            }
            (None, Some(mut verifier)) => {
                if let Some(labelled) = &self.labelled {
                    let (calibration, warning) =
                        labelled.fit(articles, &verifier, models, settings)?;
                    self.calibration = Some(calibration);
                    warnings.extend(warning);
                }
                self.calibration.iter().for_each(|fitted| fitted.apply(&mut verifier.thresholds));
                measures::score(articles, &settings.scope, &verifier)?
            }
            (None, None) => vec![Scorecard::default(); articles.len()],
        };
        baselines::score(articles, &mut cards, media_folder, models, settings)?;
        Ok(cards)
    }
}

/// The sources that will be read and whose text is not in the records.
fn needed_files(articles: &[Article], settings: &Settings, labels: &[Label]) -> BTreeSet<String> {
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
    for label in labels {
        if let EvidenceRef::Sources(ids) = &label.basis {
            need(&articles[label.article], ids);
        }
    }
    needed
}

/// A warning that lists `names`, if there are any.
fn naming(what: &str, names: impl IntoIterator<Item: Ord + Display>) -> Option<String> {
    let names = BTreeSet::from_iter(names);
    (!names.is_empty()).then(|| format!("{what}: {}.", listed(names)))
}

fn usage<T>(cause: &str) -> Result<T> {
    Err(Error::Usage(cause.into()))
}
