//! Grades from 0 to 1 for each answer on each criterion, and each system's means.

pub(crate) mod compare;
pub(crate) mod criteria;
pub(crate) mod folder;
mod grader;
mod labels;
pub(crate) mod probes;
pub(crate) mod results;
pub(crate) mod rows;
pub(crate) mod settings;
pub(crate) mod verify;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use self::criteria::{BuiltIn, Criteria, Definition};
use self::folder::{GradeManifest, GradeRun};
use self::grader::{Graded, grade, value};
use self::labels::Labels;
use self::probes::probe;
use self::results::Results;
use self::settings::Settings;
use crate::arena::run::details::Details;
use crate::error::Result;
use crate::features::scorers::{Role, Scorers};
use crate::features::sentences::{Scale, SentenceSupport};
use crate::input::{ReadContext, answer_slices, read_answers};
use crate::job::{Context, Finished, Job, Setup};
use crate::outcome::Outcome;
use crate::record::{AnswerSet, Slices};
use crate::score::Task;
use crate::store::Staging;
use crate::store::shard::Shard;
use crate::text::citation::CitationCounts;

pub(crate) struct Grading {
    set: AnswerSet,
    /// The answers' places.
    slices: Slices<usize>,
    settings: Settings,
    criteria: Criteria,
    labels: Labels,
    citations: BTreeMap<String, CitationCounts>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Report {
    #[serde(flatten)]
    pub results: Results,
    #[serde(skip)]
    pub manifest: GradeManifest,
    #[serde(skip)]
    pub details: Details,
}

impl Job for Grading {
    type Settings = Settings;
    type Data = Self;
    type Role = Role;
    type Kind = GradeRun;
    type Report = Report;

    fn read(mut settings: Settings, context: &Context) -> Result<(Self, GradeManifest)> {
        let (files, mut warnings) = (&settings.files, Vec::new());
        let reading = &ReadContext::new(
            settings.hints.clone(),
            files.queries.clone(),
            files.passages.clone(),
        )
        .sliced_by(&settings.by);
        let set = read_answers(&files.answers, settings.language.as_deref(), reading)?;
        let criteria = criteria::choose(&set, &settings, &mut warnings)?;
        let labels = labels::read(&files.labels, &set, &criteria, reading, &mut warnings)?;
        let slices = answer_slices(&set, &settings.by);
        settings.by.iter().try_for_each(|field| reading.check_slices(field, &slices, "answer"))?;
        criteria::mark_columns(&criteria, reading);
        warnings
            .extend(set.unseen_turns("a run with no --judge").filter(|_| !settings.has_judge()));
        warnings.extend(context.finish_reading(reading)?);

        let roles = criteria.values().flat_map(|definition| definition.roles(settings.has_judge()));
        let roles = BTreeSet::from_iter(roles);
        settings.models.retain(|role, _| roles.contains(role));
        settings.notes.retain(|_| roles.contains(&Role::Reranker));
        let manifest = GradeRun::manifest(&settings, &set, &criteria)?;
        let citations = reading.citation_counts();
        Ok((Self { set, slices, settings, criteria, labels, citations, warnings }, manifest))
    }

    fn open(job: Self, setup: &mut Setup<Self>) -> Result<Self> {
        let names = Vec::from_iter(job.criteria.keys().map(String::as_str)).join(", ");
        setup.context.note(&format!("Preset {}. Criteria: {names}.", job.settings.preset));
        setup.context.warn(&job.warnings);
        for (&role, name) in &job.settings.models {
            let model = setup.models.insert(role, setup.context.runtime()?.open(name)?);
            match role {
                Role::Nli => model.check(Task::Nli)?,
                Role::Reranker => model.check(Task::Rerank)?,
                _ => drop(model.assess(&[])?),
            }
        }
        Ok(job)
    }

    /// The probes depend on all the grades, and are left to the merge.
    fn run_shard(&mut self, shard: Shard, setup: &Setup<Self>) -> Result<()> {
        let answers = self.set.answers.iter().filter(|answer| shard.has(answer.query));
        grade(&self.criteria, &Vec::from_iter(answers), &self.scorers(setup)?).map(drop)
    }

    fn rehearse(&mut self, shard: Shard, setup: &Setup<Self>) -> Result<()> {
        self.run_shard(shard, setup)
    }

    fn shortcuts(&self) -> Vec<&'static str> {
        let fewer = (self.criteria.len() > 1).then_some("--only with fewer criteria");
        fewer.into_iter().chain(["--shard I/N on several machines"]).collect()
    }

    fn run(&mut self, setup: &Setup<Self>) -> Result<Finished<Report>> {
        let (scorers, settings) = (&self.scorers(setup)?, &self.settings);
        let graded = grade(&self.criteria, &Vec::from_iter(&self.set.answers), scorers)?;
        let probed = probe(&self.criteria, &graded, scorers, settings.probes, settings.seed)?;
        let results = self.results(&graded, &probed, setup.context);
        results.notes.iter().for_each(|note| setup.context.note(&format!("note: {note}")));
        let (excess, manifest) = (results.too_many_unscored.clone(), setup.manifest.clone());
        // A judge grades faithfulness as a whole, and the NLI model sentence by sentence.
        let faithfulness = Definition::BuiltIn(BuiltIn::Faithfulness);
        let is_read = !settings.has_judge() && self.criteria.values().any(|it| *it == faithfulness);
        let sentences = Scale::Evidence.sentences(scorers, |_| is_read)?;
        let report = Report { results, manifest, details: self.details(graded, sentences) };
        Ok(Finished::new(report, excess, self.settings.max_unscored))
    }

    fn write(&self, report: &Report, _: &Setup<Self>, files: &Staging) -> Result<()> {
        folder::write(report, files)
    }
}

impl Grading {
    /// Takes the answers from the job.
    fn details(&mut self, graded: Graded, sentences: Vec<Vec<SentenceSupport>>) -> Details {
        let set = std::mem::take(&mut self.set);
        let mut details = Details {
            has_text: !self.settings.no_text,
            sentences,
            slices: set.answers.iter().map(|it| set.slice_values(it, &self.settings.by)).collect(),
            set,
            ..Details::default()
        };
        for (name, column) in graded {
            details.measures.insert(name.clone(), column.iter().map(value).collect());
            for (at, outcome) in column.into_iter().enumerate() {
                if let Some(Outcome::Unscored(reason)) = outcome {
                    details.unscored.entry(at).or_default().insert(name.clone(), reason);
                }
            }
        }
        details
    }

    fn scorers<'a>(&'a self, setup: &'a Setup<Self>) -> Result<Scorers<'a>> {
        Ok(Scorers::new(&self.set, None, &setup.models, setup.context.runtime()?))
    }
}
