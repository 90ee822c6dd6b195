//! Fits a reward head on a frozen model's states, and tests it on prompts that it has not seen.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::comparisons::{Comparisons, Response, is_decided};
use super::folder::{self, Role, TuneRun};
use super::{Files, check_rejects};
use crate::cache::KeyBuilder;
use crate::error::{Error, Result};
use crate::input::ReadOptions;
use crate::job::{Context, Finished, Job, Setup};

use crate::outcome::MADE_IDENTICAL;
use crate::record::Exchange;
use crate::score::{FittedHead, Model, ModelInfo, Reading, Runtime, Work};
use crate::stats::bradley_terry::Prior;
use crate::stats::estimate::Resampler;
use crate::stats::linear_reward::{Pair, fit, folds};
use crate::stats::summary::{Interval, kendall_tau, sigmoid};
use crate::stats::tournament::{Game, Tournament};
use crate::store::files::json;
use crate::store::{Manifest, Staging};

/// Testing holds out one fold, and choosing the penalty another.
const FEWEST_PROMPTS: usize = 3;
const RESAMPLES: usize = 1000;
/// Responses read at a time, which bounds the memory that their tokens take.
const RESPONSES_AT_A_TIME: usize = 16_384;

#[derive(Serialize, Deserialize)]
pub(crate) struct Settings {
    pub files: Files,
    pub hints: ReadOptions,
    pub model: String,
    #[serde(flatten)]
    pub hyperparameters: Hyperparameters,
    pub max_unscored: f64,
}

/// All that decides the head, besides the model and the data.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Hyperparameters {
    pub penalty: Option<f64>,
    pub folds: usize,
    pub seed: u64,
}

pub(crate) struct HeadJob {
    settings: Settings,
    data: Comparisons,
}

#[derive(Serialize)]
pub(crate) struct Report {
    kind: &'static str,
    /// Those with a winner. Ties are not learnt from.
    pub pairs: usize,
    pub ties: usize,
    pub prompts: usize,
    pub folds: usize,
    pub penalty: f64,
    /// Of heads that saw the pair's prompt neither in fitting nor in choosing their penalty.
    pub accuracy: Interval,
    /// Of always taking the longer response.
    pub longest: Interval,
    pub lead_over_longest: Interval,
    /// Between the board that the held-out heads give and the one that the verdicts give.
    pub tau: Option<f64>,
    pub tau_longest: Option<f64>,
    pub unscored: usize,
    pub work: Work,
    pub warnings: Vec<String>,
    #[serde(skip)]
    head: FittedHead,
}

fn check_prompts(pairs: &[Pair]) -> Result<usize> {
    match folds(pairs, usize::MAX).len() {
        prompts @ FEWEST_PROMPTS.. => Ok(prompts),
        prompts => Err(Error::Usage(format!(
            "a head is tested on prompts that it has not seen, so it needs pairs with a winner on {FEWEST_PROMPTS} prompts or more, and there are {prompts}"
        ))),
    }
}

fn decided(pairs: &[Pair]) -> Vec<Pair> {
    pairs.iter().copied().filter(is_decided).collect()
}

/// Bradley-Terry strengths when the first of each pair wins with the probability `chance`.
fn board(data: &Comparisons, chance: impl Fn(&Pair) -> f64) -> Option<Vec<f64>> {
    let mut present: Vec<usize> = data
        .pairs
        .iter()
        .flat_map(|pair| pair.items)
        .filter_map(|item| data.responses[item].system)
        .collect();
    present.sort_unstable();
    present.dedup();
    let game = |pair: &Pair| {
        let [first, second] =
            pair.items.map(|item| present.binary_search(&data.responses[item].system?).ok());
        Some(Game { query: 0, first: first?, second: second?, score: chance(pair) })
    };
    let games: Vec<Game> = data.pairs.iter().map(game).collect::<Option<_>>()?;
    let (tournament, zeros) =
        (Tournament::new(present.len(), &games, &[], false), vec![0.0; present.len()]);
    let comparable = present.len() > 2 && tournament.design.groups.iter().all(|&group| group == 0);
    // Only there to keep the strength of an unbeaten system finite.
    let prior = Prior { precision: 1e-3, means: &zeros };
    tournament.design.fit(&tournament.tally(&[1]), &prior, &zeros, 1e-8).filter(|_| comparable)
}

/// 1 if `lead` is positive, 0 if it is negative, and a half if it is neither.
fn win(lead: f64) -> f64 {
    f64::from(lead > 0.0) + f64::from(lead == 0.0) / 2.0
}

impl Comparisons {
    /// What can be refused before a model is opened. Gives the warnings so far.
    fn check_for_head(&self, settings: &Settings) -> Result<Vec<String>> {
        let named = check_rejects(&self.rejects, self.pairs.len(), settings.max_unscored)?;
        check_prompts(&decided(&self.pairs))?;
        Ok([self.warnings.clone(), named].concat())
    }

    /// Each response's state. Pairs that lack one, or that the cut made identical, are dropped.
    fn read(&mut self, runtime: &Runtime, model: &Model) -> Result<Vec<Vec<f32>>> {
        let (mut states, mut readings, rejects) = (Vec::new(), Vec::new(), &mut self.rejects);
        runtime.in_parts(self.responses.chunks(RESPONSES_AT_A_TIME).collect(), |part| {
            let inputs: Vec<_> = part.iter().map(Response::input).collect();
            for (response, outcome) in part.iter().zip(model.final_states(&inputs)?) {
                rejects.record(&outcome, &response.place);
                let (state, reading) = outcome.value().cloned().unzip();
                states.push(state.unwrap_or_default());
                readings.push(reading);
            }
            Ok(())
        })?;
        self.pairs.retain(|pair| pair.items.iter().all(|&item| !states[item].is_empty()));
        let is_identical = |pair: &mut Pair| {
            let [a, b] =
                pair.items.map(|at| Some((readings[at]?, self.responses[at].input().answer)));
            a.zip(b).is_some_and(|both| Reading::are_made_identical(both.into()))
        };
        for pair in self.pairs.extract_if(.., is_identical) {
            rejects.fail(MADE_IDENTICAL, &self.responses[pair.items[0]].place);
        }
        Ok(states)
    }

    fn fingerprint(&self, model: &Model, settings: &Hyperparameters) -> String {
        let ModelInfo { weights, context, .. } = model.info();
        let key =
            KeyBuilder::default().bytes(weights).bytes(json!([settings, context]).to_string());
        let key = self.responses.iter().map(Response::input).fold(key, |key, input| {
            let Exchange { conversation, passages, question, answer, .. } = input;
            let key =
                key.bytes(json!([conversation.earlier, passages, question, answer]).to_string());
            conversation.steps.iter().fold(key, |key, step| key.bytes(&step.content))
        });
        let pair = |key: KeyBuilder, pair: &Pair| {
            key.words(pair.items.map(|item| item as u32)).bytes(pair.first_wins.to_le_bytes())
        };
        self.pairs.iter().fold(key, pair).finish().to_string()
    }
}

impl Job for HeadJob {
    type Settings = Settings;
    type Data = Self;
    type Role = Role;
    type Kind = TuneRun;
    type Report = Report;

    fn read(mut settings: Settings, context: &Context) -> Result<(Self, Manifest<TuneRun>)> {
        let files = std::mem::take(&mut settings.files);
        let (reading, seed) = (&files.read_context(&settings.hints), settings.hyperparameters.seed);
        let mut data = match files.verdicts.as_slice() {
            [] => Comparisons::of_preferences(&files.read_rows(reading)?, seed, reading)?,
            verdicts => Comparisons::of_verdicts(&files.rows, verdicts, seed, reading)?,
        };
        data.warnings.extend(context.finish_reading(reading)?);
        context.warn(&data.check_for_head(&settings)?);
        let manifest = folder::manifest(&files, &settings)?;
        Ok((Self { settings, data }, manifest))
    }

    fn open(job: Self, setup: &mut Setup<Self>) -> Result<Self> {
        let Setup { context, manifest, models, .. } = setup;
        let model = models.insert(Role::Base, context.runtime()?.open(&job.settings.model)?);
        model.final_states(&[])?;
        manifest.job.fingerprint = job.data.fingerprint(model, &job.settings.hyperparameters);
        Ok(job)
    }

    fn run(&mut self, setup: &Setup<Self>) -> Result<Finished<Report>> {
        let (runtime, model) = (setup.context.runtime()?, setup.models.require(Role::Base)?);
        let mut finished =
            Finished::ok(fit_and_test(&mut self.data, &self.settings, runtime, model)?);
        finished.closing_note = (setup.folder.as_ref())
            .map(|folder| format!("Use it with --model {0} or --judge {0}", folder.path.display()));
        Ok(finished)
    }

    fn write(&self, report: &Report, setup: &Setup<Self>, files: &Staging) -> Result<()> {
        files.write(FittedHead::FILE, json(&report.head))?;
        folder::write_record(&setup.manifest, self.settings.hyperparameters, report, files)
    }
}

fn fit_and_test(
    data: &mut Comparisons,
    settings: &Settings,
    runtime: &Runtime,
    model: &Model,
) -> Result<Report> {
    let states = data.read(runtime, model)?;
    let mut warnings = data.check_for_head(settings)?;
    let (data, settings, pairs) = (&*data, settings.hyperparameters, decided(&data.pairs));

    let folds = folds(&pairs, settings.folds);
    let without = |fold: &std::collections::BTreeSet<u64>| {
        let kept: Vec<Pair> =
            pairs.iter().copied().filter(|pair| !fold.contains(&pair.cluster)).collect();
        fit(&states, kept, settings.penalty)
    };
    let (tested, head) = rayon::join(
        || folds.par_iter().map(without).collect::<Vec<_>>(),
        || fit(&states, pairs.clone(), settings.penalty),
    );
    let held_out_lead = |pair: &Pair| {
        // A prompt with nothing but ties is in no fold, and no head has seen it.
        let unseen = folds
            .iter()
            .position(|fold| fold.contains(&pair.cluster))
            .map_or(&head, |at| &tested[at]);
        unseen.of(&states[pair.items[0]]) - unseen.of(&states[pair.items[1]])
    };
    let longer = |pair: &Pair| {
        let [first, second] =
            pair.items.map(|item| data.responses[item].input().answer.trim().chars().count());
        win(first as f64 - second as f64)
    };

    let resampler = Resampler::new(settings.seed, RESAMPLES);
    let accuracy_of = |first_wins: &dyn Fn(&Pair) -> f64| {
        let credit = |pair: &Pair| {
            if pair.first_wins > 0.5 { first_wins(pair) } else { 1.0 - first_wins(pair) }
        };
        resampler.mean(pairs.iter().map(|pair| (pair.cluster, credit(pair))))
    };
    let untested = || Error::Run("no pair was left to test the head on".into());
    let accuracy = accuracy_of(&|pair| win(held_out_lead(pair))).ok_or_else(untested)?;
    let longest = accuracy_of(&longer).ok_or_else(untested)?;
    let lead_over_longest = accuracy.less(&longest).ok_or_else(untested)?.signed_interval();
    let truth = board(data, |pair| pair.first_wins);
    let tau_of = |board: Option<Vec<f64>>| kendall_tau(truth.as_ref()?, &board?);

    let accuracy = accuracy.few_shares_interval();
    if accuracy.low.is_none_or(|low| low <= 0.5) {
        warnings.push(
            "On unseen prompts the head is not clearly better than chance; do not rank with it."
                .into(),
        );
    } else if lead_over_longest.low.is_none_or(|low| low <= 0.0) {
        warnings.push(
            "On unseen prompts the head is not clearly better than taking the longer response."
                .into(),
        );
    }
    warnings.extend(runtime.warnings());
    let (name, commit) = folder::portable_name(model.info())?;
    let name = commit.map_or(name.clone(), |commit| format!("{name}@{commit}"));
    Ok(Report {
        kind: "head",
        pairs: pairs.len(),
        ties: data.pairs.len() - pairs.len(),
        prompts: check_prompts(&pairs)?,
        folds: folds.len(),
        penalty: head.penalty,
        accuracy,
        longest: longest.few_shares_interval(),
        lead_over_longest,
        tau: tau_of(board(data, |pair| sigmoid(held_out_lead(pair)))),
        tau_longest: tau_of(board(data, longer)),
        unscored: data.rejects.unscored,
        work: runtime.work(),
        warnings,
        head: FittedHead::new(name, model.info().weights.clone(), head.weights, head.bias),
    })
}
