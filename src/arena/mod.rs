//! The main job: features, verdicts, Bradley-Terry, and a forest for the systems left unjudged.
//!
//! [`Arena::load`] reads and checks everything that needs no model, [`Arena::open_models`] checks
//! the models, and only then does [`Arena::run`] start the long work.

pub(crate) mod diagnostics;
pub(crate) mod examples;
pub(crate) mod judge;
pub(crate) mod judging;
pub(crate) mod leaderboard;
mod load;
pub(crate) mod probes;
pub(crate) mod run;
pub(crate) mod schedule;
pub(crate) mod settings;
pub(crate) mod style;
mod warnings;

use std::collections::BTreeSet;

use serde::Serialize;

use self::diagnostics::JudgeDiagnostics;
use self::examples::{Example, examples};
use self::judge::{Judge, JudgeKind};
use self::judging::{Judged, judge_all, judge_share};
use self::leaderboard::{Corrected, Leaderboard, Schedule, head_to_head};
use self::probes::{ProbeResult, probe};
use self::settings::Settings;
use self::style::Style;
use crate::error::{Error, Result};
use crate::features::scorers::{Load, Role, Scorers};
use crate::features::{Feature, Features};
use crate::job::failures::Ledger;
use crate::ranking::align::Aligned;
use crate::ranking::board::{Board, RatingsByLanguage};
use crate::ranking::ratings::{FitOptions, Ratings};
use crate::record::{AnswerSet, Verdict};
use crate::store::shard::Shard;
use crate::surrogate::inputs::Inputs;
use crate::surrogate::paper::test_languages;
use crate::surrogate::predict::predict;

pub(crate) struct Arena {
    pub set: AnswerSet,
    pub settings: Settings,
    features: BTreeSet<Feature>,
    reference_system: Option<usize>,
    predicted: Vec<usize>,
    recorded: Option<Aligned>,
    labels: Vec<Verdict>,
    /// From earlier runs with this judge. Their pairs are asked again, which the cache makes free
    /// unless an answer has changed.
    earlier: Vec<Verdict>,
    /// How many further pairs may be judged.
    budget: Option<usize>,
    pub warnings: Vec<String>,
}

/// A run's models, open and checked.
pub(crate) struct Panel<'a> {
    pub scorers: Scorers<'a>,
    pub judge: JudgeKind,
}

pub(crate) struct Results {
    pub leaderboard: Leaderboard,
    pub features: Features,
    pub judged: Judged,
    pub examples: Vec<Example>,
}

/// What a run would do.
#[derive(Debug, Serialize)]
pub(crate) struct Plan {
    pub dry_run: bool,
    pub preset: String,
    pub judge: String,
    pub answers: usize,
    pub pairs: usize,
    pub schedule: Schedule,
    /// In requests to models.
    pub work: Load,
    pub estimated_seconds: f64,
    pub models: Vec<ModelPlan>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct ModelPlan {
    pub role: Role,
    pub model: String,
    #[serde(flatten)]
    pub load: Load,
    pub estimated_seconds: f64,
}

/// Everything that the models say.
struct Scored<'a> {
    features: Features,
    judged: Judged,
    probes: Vec<ProbeResult>,
    ledger: Ledger<'a>,
}

impl Arena {
    fn score(&self, panel: &Panel) -> Result<Scored<'_>> {
        let (scorers, settings) = (&panel.scorers, &self.settings);
        let mut ledger = Ledger::new(&self.set.index);
        let features =
            Features::measure(&self.features, scorers, panel.judge.roles(), &mut ledger)?;
        let judge = Judge { kind: panel.judge, options: &settings.judge_options, scorers };
        let judged = judge_all(self, &judge, &mut ledger)?;
        let rough = FitOptions { bootstrap: 0, ..settings.method.always_finite() };
        let ratings = Ratings::fit(&self.set.index, &judged.verdicts(), &[], &rough).ok();
        let count = if self.recorded.is_some() { 0 } else { settings.probes };
        let probes = probe(&judge, ratings.as_ref(), count, settings.method.seed)?;
        panel.judge.roles().iter().for_each(|&role| scorers.unload(role));
        Ok(Scored { features, judged, probes, ledger })
    }

    /// Asks the models about the shard's queries, so that the cache has their replies. The probes
    /// depend on the whole board, and are left to the merge.
    pub fn run_shard(&self, panel: &Panel, shard: Shard) -> Result<()> {
        let (scorers, ledger) = (&panel.scorers, &mut Ledger::new(&self.set.index));
        let own = Vec::from_iter(self.set.answers.iter().filter(|answer| shard.has(answer.query)));
        Features::by_models(&self.features, &own, scorers, panel.judge.roles(), ledger)?;
        let judge = Judge { kind: panel.judge, options: &self.settings.judge_options, scorers };
        judge_share(self, &judge, shard, ledger)
    }

    fn schedule(&self, judged: &Judged) -> Schedule {
        Schedule { pairs: self.pairing(), kept: judged.kept, skipped: judged.skipped }
    }

    /// Goes through the run without computing anything, and counts what the cache lacks.
    pub fn plan(&self, panel: &Panel) -> Result<Plan> {
        let judged = self.score(panel)?.judged;
        let mut models = Vec::new();
        for (role, load) in panel.scorers.loads() {
            let model = &panel.scorers.models[&role];
            let estimated_seconds = model.estimated_seconds(load.tokens)?;
            model.unload();
            models.push(ModelPlan {
                role,
                model: model.info().name.clone(),
                load,
                estimated_seconds,
            });
        }
        let sum = |count: fn(&Load) -> u64| models.iter().map(|model| count(&model.load)).sum();
        Ok(Plan {
            dry_run: true,
            preset: self.settings.preset.clone(),
            judge: self.settings.judge.clone(),
            answers: self.set.answers.len(),
            pairs: judged.rulings.len() + judged.undecided.len(),
            schedule: self.schedule(&judged),
            work: Load {
                cached: sum(|l| l.cached),
                remaining: sum(|l| l.remaining),
                tokens: sum(|l| l.tokens),
            },
            estimated_seconds: models.iter().fold(0.0, |sum, model| sum + model.estimated_seconds),
            models,
            warnings: self.warnings.clone(),
        })
    }

    pub fn run(&self, panel: &Panel, max_unscored: f64) -> Result<Results> {
        let Scored { features, judged, probes, ledger } = self.score(panel)?;
        if let ([], [first, ..]) = (&judged.rulings[..], &judged.undecided[..]) {
            let pairs = judged.undecided.len();
            return Err(Error::Run(format!(
                "the judge decided none of {pairs} pairs; the first failed because {}",
                first.unscored
            )));
        }
        let (index, settings, method) = (&self.set.index, &self.settings, &self.settings.method);
        let verdicts = judged.verdicts();
        let mut ratings = RatingsByLanguage::fit(index, &verdicts, method)?;
        let inputs = Inputs::new(&self.set, &features, self.reference_system);
        let surrogate = predict(&inputs, &verdicts, &mut ratings, settings.forest, method);
        let boards = ratings.boards(index, ledger.unscored());
        let examples = examples(&panel.scorers, &features, &boards.overall)?;

        let style = Style::new(&self.set);
        let judge = JudgeDiagnostics::new(self, panel.judge, &judged.rulings, &probes, &style);
        let (failures, cuts) = ledger.incidents();
        let corrected = self.corrected(&verdicts);
        let mut leaderboard = Leaderboard {
            conclusion: warnings::conclusion(&boards.overall, &judge, corrected.as_ref()),
            boards,
            preset: settings.preset.clone(),
            notes: Vec::new(),
            judge,
            schedule: self.schedule(&judged),
            surrogate,
            // Length is all that `longest` sees, so nothing would be left to rank by.
            style_control: (panel.judge != JudgeKind::Longest)
                .then(|| style.control(&verdicts, method))
                .transpose()?,
            corrected,
            paper: settings
                .paper
                .as_ref()
                .map(|hold_out| test_languages(&inputs, &verdicts, hold_out, method)),
            head_to_head: head_to_head(index, &verdicts, method),
            failures,
            cuts,
            work: panel.scorers.runtime.work(),
            since: None,
            too_many_unscored: ledger.excess(max_unscored),
        };
        leaderboard.notes = warnings::notes(self, panel, &leaderboard);
        leaderboard.boards.overall.warnings =
            warnings::warnings(self, panel, &leaderboard, &features, &judged);
        Ok(Results { leaderboard, features, judged, examples })
    }

    fn corrected(&self, verdicts: &[Verdict]) -> Option<Corrected> {
        let index = &self.set.index;
        let (ratings, reliance) =
            Ratings::corrected(index, &self.labels, verdicts, &self.settings.method).ok()?;
        Some(Corrected { board: Board::new(&ratings, index), reliance })
    }
}
