//! The main job: features, verdicts, Bradley-Terry, and a forest for the systems left unjudged.

mod caveats;
pub(crate) mod criteria;
pub(crate) mod diagnostics;
pub(crate) mod examples;
pub(crate) mod export;
pub(crate) mod judge;
pub(crate) mod judging;
pub(crate) mod jury;
pub(crate) mod leaderboard;
mod load;
mod panel;
pub(crate) mod plan;
pub(crate) mod probes;
pub(crate) mod run;
pub(crate) mod schedule;
pub(crate) mod second;
pub(crate) mod settings;
pub(crate) mod sheet;
mod slices;
pub(crate) mod style;
pub(crate) mod why;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use self::criteria::Rubrics;
use self::diagnostics::JudgeDiagnostics;
use self::examples::{Example, examples};
use self::export::Export;
use self::judge::{Judge, JudgeKind, VerdictDetail};
use self::judging::{Judged, Judging};
use self::jury::{Agreement, Jury};
use self::leaderboard::{Corrected, Leaderboard, Schedule, head_to_head};
use self::panel::Panel;
use self::probes::{Probed, probe};
use self::run::Run;
use self::run::changes::Changes;
use self::run::details::Details;
use self::run::manifest::{ArenaManifest, ArenaRun};
use self::run::records::Records;
use self::schedule::Pairing;
use self::settings::Settings;
use self::style::Style;
use self::why::{Explainer, Loss};
use crate::error::{Error, Result};
use crate::features::failures::StageFailures;
use crate::features::scorers::{Role, Scorers};
use crate::features::sentences::{Scale, SentenceSupport};
use crate::features::{Feature, Features};
use crate::job::{Context, Finished, Job, Setup};
use crate::progress::Unit;
use crate::ranking::align::Aligned;
use crate::ranking::board::Board;
use crate::ranking::boards::SlicedRatings;
use crate::ranking::ratings::{FitOptions, Ratings};
use crate::record::{AnswerSet, Slices, Verdict};
use crate::score::Criterion;
use crate::store::shard::Shard;
use crate::store::{Output, Staging};
use crate::surrogate::inputs::Inputs;
use crate::surrogate::paper::test_languages;
use crate::surrogate::predict::predict;
use crate::text::citation::CitationCounts;

pub(crate) struct Arena {
    set: AnswerSet,
    /// The answers' places.
    slices: Slices<usize>,
    settings: Settings,
    /// A model counts as pairwise until it is open.
    panel: Panel,
    /// By name.
    criteria: BTreeMap<String, (Criterion, Rubrics)>,
    features: BTreeSet<Feature>,
    reference_system: Option<usize>,
    predicted: Vec<usize>,
    recorded: Option<Aligned>,
    labels: Vec<Verdict>,
    label_agreement: Vec<Agreement>,
    since: Option<Run>,
    /// From earlier runs with this judge. Their pairs are asked again, which the cache makes free
    /// unless an answer has changed.
    earlier: Vec<Verdict>,
    /// The schedule of this very command, if a run of it was stopped while saving.
    interrupted: Option<Schedule>,
    /// How many further pairs may be judged.
    budget: Option<usize>,
    citations: BTreeMap<String, CitationCounts>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Report {
    #[serde(flatten)]
    pub leaderboard: Leaderboard,
    #[serde(skip)]
    pub manifest: ArenaManifest,
    #[serde(skip)]
    pub records: Records,
    #[serde(skip)]
    pub exports: Vec<Export>,
    /// None, if the run is to keep no text.
    #[serde(skip)]
    examples: Vec<Example>,
    #[serde(skip)]
    features: Features,
}

/// Everything that the models say.
struct Scored<'a> {
    features: Features,
    judged: Judged,
    probes: Probed,
    second_probes: Probed,
    failures: StageFailures<'a>,
}

impl Job for Arena {
    type Settings = Settings;
    type Data = Self;
    type Role = Role;
    type Kind = ArenaRun;
    type Report = Report;

    fn read(settings: Settings, context: &Context) -> Result<(Self, ArenaManifest)> {
        let mut arena = Self::load(settings, context)?;
        let manifest = ArenaRun::manifest(&arena, context.runtime()?.info())?;
        if let Some(since) = arena.settings.since.as_deref().map(Run::open).transpose()? {
            arena.continue_from(&since.folder, &since.manifest, &manifest)?;
            arena.since = Some(since);
        }
        Ok((arena, manifest))
    }

    fn open(mut arena: Self, setup: &mut Setup<Self>) -> Result<Self> {
        let Setup { context, manifest, models, .. } = setup;
        let (set, preset, judge) = (&arena.set, &arena.settings.preset, arena.panel.name());
        let [answers, systems, queries] =
            [set.answers.len(), set.index.systems.len(), set.index.queries.len()];
        context.note(&format!(
            "{answers} answers from {systems} systems to {queries} queries. Preset {preset}, judge {judge}."
        ));
        arena.open_models(context.runtime()?, models)?;
        manifest.job.templates = manifest.job.current_templates(&arena.panel, models);
        Ok(arena)
    }

    fn resume(
        &mut self,
        earlier: &ArenaManifest,
        output: &Output,
        setup: &Setup<Self>,
    ) -> Result<()> {
        if output.overwrite {
            Ok(())
        } else {
            self.continue_from(&output.path, earlier, &setup.manifest)
        }
    }

    /// The probes depend on the whole board, and are left to the merge.
    fn run_shard(&mut self, shard: Shard, setup: &Setup<Self>) -> Result<()> {
        let (scorers, failures) = (&self.scorers(setup)?, &mut StageFailures::new(&self.set.index));
        let answers =
            Vec::from_iter(self.set.answers.iter().filter(|answer| shard.has(answer.query)));
        Features::by_models(
            &self.features,
            &answers,
            scorers,
            &self.panel.first_roles(),
            failures,
        )?;
        let judge = self.first_judge(scorers);
        let mut judging = Judging { arena: self, judge: judge.as_ref(), scorers, failures };
        let mut judged = judging.of_shard(shard)?;
        judging.again(&mut judged)
    }

    fn rehearse(&mut self, shard: Shard, setup: &Setup<Self>) -> Result<()> {
        match shard {
            Shard::WHOLE => self.score(&self.scorers(setup)?).map(drop),
            _ => self.run_shard(shard, setup),
        }
    }

    fn shortcuts(&self) -> Vec<&'static str> {
        let (settings, is_pairwise) = (&self.settings, self.panel.has(JudgeKind::Pairwise));
        let has_model = !self.panel.first_roles().is_empty();
        let flags = [
            ("--features text", self.features.iter().any(|feature| feature.role().is_some())),
            ("--judge-queries N", has_model && settings.judge_queries.is_none()),
            (
                "--pairs sparse",
                is_pairwise && self.pairing() == Pairing::All && self.set.index.systems.len() > 5,
            ),
            ("--pointwise", is_pairwise),
        ];
        flags.into_iter().filter_map(|(flag, helps)| helps.then_some(flag)).collect()
    }

    fn run(&mut self, setup: &Setup<Self>) -> Result<Finished<Report>> {
        let scorers = &self.scorers(setup)?;
        let scored = self.score(scorers)?;
        let mut leaderboard = self.leaderboard(&scored, scorers, setup)?;
        let Scored { features, judged, .. } = scored;
        let examples = match self.settings.no_text {
            true => Vec::new(),
            false => examples(scorers, &features, &leaderboard.boards.overall)?,
        };
        let step = setup.context.step("working out why", 0, Unit::Resamples);
        let sentences = self.sentences(scorers, &judged)?;
        let records = self.records(&features, judged, sentences);
        leaderboard.why = Some(Explainer::new(&records, |_| true).why(&leaderboard.boards.overall));
        drop(step);
        leaderboard.notes.iter().for_each(|note| setup.context.note(&format!("note: {note}")));
        let (excess, manifest) = (leaderboard.too_many_unscored.clone(), setup.manifest.clone());
        let exports = self.settings.export.clone();
        let report = Report { leaderboard, manifest, records, exports, examples, features };
        Ok(Finished::new(report, excess, self.settings.max_unscored))
    }

    fn write(&self, report: &Report, _: &Setup<Self>, files: &Staging) -> Result<()> {
        run::write::data_files(report, files)
    }
}

impl Arena {
    fn scorers<'a>(&'a self, setup: &'a Setup<Self>) -> Result<Scorers<'a>> {
        Ok(Scorers::new(&self.set, self.reference_system, &setup.models, setup.context.runtime()?))
    }

    fn score(&self, scorers: &Scorers) -> Result<Scored<'_>> {
        let (set, settings) = (&self.set, &self.settings);
        let mut failures = StageFailures::new(&set.index);
        let features =
            Features::measure(&self.features, scorers, &self.panel.first_roles(), &mut failures)?;
        let judge = self.first_judge(scorers);
        let mut judging =
            Judging { arena: self, judge: judge.as_ref(), scorers, failures: &mut failures };
        let mut judged = judging.all()?;
        let probes_of = |judge: Option<&Judge>, verdicts: Vec<Verdict>| {
            let Some(judge) = judge else { return Ok(Probed::default()) };
            let rough = FitOptions { bootstrap: 0, ..settings.method.always_finite() };
            let ratings = Ratings::fit(&set.index, &verdicts, &[], &rough).ok();
            probe(set, judge, ratings.as_ref(), settings.probes, settings.method.seed)
        };
        let probes = probes_of(judge.as_ref(), judged.verdicts())?;
        judging.again(&mut judged)?;
        let second_probes = probes_of(self.second_judge(scorers).as_ref(), judged.verdicts())?;
        scorers.models.keep_loaded(&[]);
        Ok(Scored { features, judged, probes, second_probes, failures })
    }

    /// The support of whatever sentences a feature or the judge has had read.
    fn sentences(&self, scorers: &Scorers, judged: &Judged) -> Result<Vec<Vec<SentenceSupport>>> {
        let set = &self.set;
        let scales = [
            (Scale::Evidence, Feature::EvidenceSupport, JudgeKind::Evidence),
            (Scale::Focused, Feature::FocusedSupport, JudgeKind::Grounding),
        ];
        if let Some((scale, ..)) = scales.iter().find(|it| self.features.contains(&it.1)) {
            return scale.sentences(scorers, |_| set.has_passages());
        }
        let judges = || self.panel.first.iter().map(|member| member.kind);
        let Some((scale, ..)) = scales.iter().find(|it| judges().any(|kind| kind == it.2)) else {
            return Ok(vec![Vec::new(); set.answers.len()]);
        };
        let sides =
            judged.detailed.iter().flat_map(|it| [it.a, it.b].map(|s| set.find(it.query, s)));
        let scored = BTreeSet::from_iter(sides.flatten());
        scale.sentences(scorers, |at| scored.contains(&at))
    }

    /// Takes the answers from the job.
    fn records(
        &mut self,
        features: &Features,
        judged: Judged,
        sentences: Vec<Vec<SentenceSupport>>,
    ) -> Records {
        let set = std::mem::take(&mut self.set);
        let details = Details {
            has_text: !self.settings.no_text,
            measures: why::measures(&set, features, &sentences),
            sentences,
            slices: set.answers.iter().map(|it| set.slice_values(it, &self.settings.by)).collect(),
            unscored: BTreeMap::new(),
            set,
        };
        let losses = judged.detailed.iter().map(|verdict| Loss::of(verdict, &details)).collect();
        let labels = self.labels.iter().map(|it| it.with_detail(VerdictDetail::Recorded {}));
        Records { details, judged, losses, labels: labels.collect() }
    }

    fn schedule(&self, &Judged { kept, skipped, .. }: &Judged) -> Schedule {
        self.interrupted.unwrap_or(Schedule { pairs: self.pairing(), kept, skipped })
    }

    /// `by` is the judge that gave the `labels`, unless people did.
    fn corrected(
        &self,
        labels: &[Verdict],
        verdicts: &[Verdict],
        by: Option<String>,
    ) -> Result<Corrected> {
        let index = &self.set.index;
        let (ratings, reliance) =
            Ratings::corrected(index, labels, verdicts, &self.settings.method)?;
        Ok(Corrected { board: Board::new(&ratings, index), reliance, by })
    }

    fn leaderboard(
        &self,
        scored: &Scored,
        scorers: &Scorers,
        Setup { context, manifest, .. }: &Setup<Self>,
    ) -> Result<Leaderboard> {
        let Scored { features, judged, probes, failures, .. } = scored;
        if let ([], [first, ..]) = (&judged.detailed[..], &judged.undecided[..]) {
            let pairs = judged.undecided.len();
            return Err(Error::Run(format!(
                "the judge decided none of {pairs} pairs; the first failed because {}",
                first.unscored
            )));
        }
        let (index, settings, method) = (&self.set.index, &self.settings, &self.settings.method);
        let verdicts = judged.verdicts();
        let slices = self.verdicts_by_slice(&verdicts);
        let step = SlicedRatings::step(&verdicts, &slices, method, context);
        let mut ratings = SlicedRatings::fit(index, &verdicts, &slices, method, &step)?;
        drop((step, slices));
        let _step = context.step("making the other boards", 0, Unit::Resamples);
        let inputs = Inputs::new(&self.set, features, self.reference_system);
        let surrogate = predict(
            &inputs,
            &verdicts,
            &mut ratings,
            &self.slices.members,
            settings.forest,
            method,
        );
        let mut boards = ratings.boards(index, &settings.by, failures.unscored());

        let style = Style::new(&self.set);
        let judge = JudgeDiagnostics::new(
            self,
            (&self.panel.name(), self.panel.kind()),
            &judged.detailed,
            probes,
            &style,
        );
        let (unscored, cuts) = failures.counts();
        let mut second_judge = self.second_record(scored, &verdicts, &style);
        let by_labels =
            (!self.labels.is_empty()).then(|| self.corrected(&self.labels, &verdicts, None));
        let by_labels = by_labels.transpose().unwrap_or_else(|cause| {
            let warning = format!("The human labels give no corrected board, because {cause}.");
            boards.overall.caveats.remark([warning]);
            None
        });
        let corrected = by_labels.or_else(|| second_judge.as_mut()?.corrected.take());
        let changes = |since| Changes::new(since, &boards.overall, manifest, index, &verdicts);
        let mut leaderboard = Leaderboard {
            conclusion: String::new(),
            since: self.since.as_ref().map(changes).transpose()?,
            boards,
            preset: settings.preset.clone(),
            notes: caveats::notes(self, scorers, surrogate.is_some()),
            judge,
            recorded_by: self.recorded.as_ref().map(Aligned::judge_names).unwrap_or_default(),
            label_agreement: self.label_agreement.clone(),
            why: None,
            jury: Jury::new(self, &judged.detailed, probes, &style),
            second_judge,
            criteria: self.criterion_boards(judged),
            schedule: self.schedule(judged),
            surrogate,
            // Length is all that `longest` sees, so nothing would be left to rank by.
            style_control: (self.panel.kind() != JudgeKind::Longest)
                .then(|| style.control(&verdicts, method))
                .transpose()?,
            corrected,
            paper: settings
                .paper
                .as_ref()
                .map(|hold_out| test_languages(&inputs, &verdicts, hold_out, method)),
            head_to_head: head_to_head(index, &verdicts, method),
            failures: unscored,
            cuts,
            citations: self.citations.clone(),
            work: scorers.runtime.work(),
            label_shares: scorers.runtime.label_shares(),
            too_many_unscored: failures.excess(settings.max_unscored),
        };
        self.conclude(&mut leaderboard, scorers, features, judged);
        Ok(leaderboard)
    }
}
