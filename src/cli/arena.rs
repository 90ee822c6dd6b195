//! `dikast arena`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::Reported;
use super::input::AnswerArgs;
use super::job_args::ShardArgs;
use super::judge_args::JudgeArgs;
use super::rank::{FitArgs, share};
use super::runtime::{Caller, RuntimeArgs, adapted};
use crate::arena::Arena;
use crate::arena::export::Export;
use crate::arena::judge::JudgeKind;
use crate::arena::plan::plan;
use crate::arena::run::manifest::continued;
use crate::arena::schedule::Pairing;
use crate::arena::settings::{Files, RECORDED, SecondJudging, Settings};
use crate::error::{Error, Result};
use crate::features::Selection;
use crate::features::scorers::Role;
use crate::input::slice_field;
use crate::job::MAX_UNSCORED;
use crate::job::{self, Finished, ShardMode};
use crate::ranking::ratings::FitOptions;
use crate::score::Preset;
use crate::store::Output;
use crate::surrogate::{Rows, paper};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dikast arena examples/answers.jsonl --out runs/sample
  dikast arena answers.jsonl new.jsonl --out runs/next --since runs/last --dry-run
  dikast arena answers.jsonl --verdicts votes.csv --features text --out runs/votes")]
pub(super) struct Args {
    /// Files or folders of answers, in our layout or another tool's; - is standard input
    #[arg(required = true)]
    answers: Vec<PathBuf>,
    /// The run folder. Running into it again resumes or extends the run
    #[arg(long, value_name = "RUN", required_unless_present = "dry_run")]
    out: Option<PathBuf>,
    /// Replace another run in the folder
    #[arg(long)]
    overwrite: bool,
    /// Keep the verdicts of this earlier run, and show what changed
    #[arg(long, value_name = "RUN")]
    since: Option<PathBuf>,
    /// small, compact, standard or large [default: standard on a GPU, else small]
    #[arg(long)]
    preset: Option<String>,
    /// The language of answers that state none
    #[arg(long, value_name = "CODE")]
    language: Option<String>,
    /// Also give a board for each value of this column; may be repeated
    #[arg(long, value_name = "FIELD", value_parser = slice_field)]
    by: Vec<String>,
    /// Say what is cached, what remains and how long it would take, and write nothing
    #[arg(long, conflicts_with = "shard")]
    dry_run: bool,
    /// Keep queries, answers and passages out of the run folder and the report
    #[arg(long)]
    no_text: bool,
    /// Also write training data into the run folder
    #[arg(long, value_name = "KIND,...", value_delimiter = ',', conflicts_with = "no_text")]
    export: Vec<Export>,
    /// Exit with 1 if more than this share of a stage, or of one system's pairs, goes unscored
    #[arg(long, value_name = "SHARE", default_value_t = MAX_UNSCORED, value_parser = share)]
    max_unscored: f64,
    #[command(flatten)]
    pub shard: ShardArgs,
    /// Print one JSON document
    #[arg(long = "json", id = "json")]
    _json: bool,
    #[command(flatten)]
    input: AnswerArgs,
    #[command(flatten)]
    judging: Judging,
    #[command(flatten)]
    prompt: JudgeArgs,
    #[command(flatten)]
    forest: Forest,
    #[command(flatten)]
    method: FitArgs,
    #[command(flatten)]
    runtime: RuntimeArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Judging")]
struct Judging {
    /// A language model, a reward model, `evidence`, `grounding` or `longest`; repeat it for a jury
    /// [default: that of the run that is continued, or else the preset's]
    #[arg(long, value_name = "M")]
    judge: Vec<String>,
    /// Let a language model rate each answer alone, from 1 to 5, instead of comparing pairs
    #[arg(long, conflicts_with = "verdicts")]
    pointwise: bool,
    /// A LoRA adapter for that judge, ours or PEFT's: a folder or a Hub id
    #[arg(long, value_name = "DIR", requires = "judge")]
    adapter: Option<String>,
    /// Use these recorded verdicts instead of a judge; may be repeated
    #[arg(long, value_name = "FILE", conflicts_with = "judge")]
    verdicts: Vec<PathBuf>,
    /// Human verdicts on some queries, to test the judge and correct the board; may be repeated
    #[arg(long, value_name = "FILE")]
    labels: Vec<PathBuf>,
    /// A stronger judge, whose verdicts on a random share of the queries correct the board
    #[arg(long, value_name = "M")]
    second_judge: Option<String>,
    /// That share
    #[arg(long, value_name = "SHARE", default_value_t = 0.2, value_parser = share, requires = "second_judge")]
    second_share: f64,
    /// A TOML file of your own criteria; each gets a board, for which the pairs are judged again
    #[arg(long, value_name = "FILE", conflicts_with = "verdicts")]
    criteria: Option<PathBuf>,
    /// Judge only this many random queries of each language
    #[arg(long, value_name = "N")]
    judge_queries: Option<NonZeroUsize>,
    /// Which pairs to judge [default: sparse above 8 systems]
    #[arg(long, value_enum)]
    pairs: Option<Pairing>,
    /// Judge at most this many new pairs, where ranks are least sure
    #[arg(long, value_name = "PAIRS", conflicts_with = "shard")]
    budget: Option<usize>,
    /// Test the judge on degraded copies of this many answers a language; 0 skips it
    #[arg(long, value_name = "N", default_value_t = 12)]
    probes: usize,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Features and the forest")]
struct Forest {
    /// all, text (needs no model), none, or names separated by commas [default: those of the run
    /// that is continued, or else all]
    #[arg(long, value_name = "LIST")]
    features: Option<Selection>,
    /// Measure overlap with this system's answers, instead of the `reference` field
    #[arg(long, value_name = "NAME")]
    reference_system: Option<String>,
    /// Do not judge these systems; place them with the forest
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    predict: Vec<String>,
    /// What the forest learns from [default: answers]
    #[arg(long, value_enum)]
    forest: Option<Rows>,
    /// Follow MIRAGE-Bench: all pairs on 100 queries a language, 200 rounds, a forest on systems,
    /// R² on held-out systems and a feature ablation
    #[arg(long)]
    paper: bool,
    /// The systems that --paper holds out [default: a random set each round]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', requires = "paper")]
    hold_out: Vec<String>,
    /// Replaces the preset's NLI model
    #[arg(long, value_name = "M")]
    nli_model: Option<String>,
    /// Replaces the preset's reranker
    #[arg(long, value_name = "M")]
    reranker_model: Option<String>,
    /// Replaces the preset's fluency model
    #[arg(long, value_name = "M")]
    fluency_model: Option<String>,
    /// The language model behind answer_overlap_score and fluency_score
    #[arg(long, value_name = "M")]
    rater_model: Option<String>,
}

impl Args {
    /// The settings of the run that this one continues, unless another preset is named.
    fn continued(&self, mode: &ShardMode) -> Option<Settings> {
        let merged = if let ShardMode::Merge(shards) = mode { Some(shards) } else { None };
        let out = self.out.as_deref().filter(|_| !self.overwrite);
        let earlier = continued(merged, out, self.since.as_deref());
        earlier.filter(|earlier| self.preset.as_ref().is_none_or(|name| *name == earlier.preset))
    }

    /// What the flags leave open comes from the `earlier` run, and then from the preset.
    fn settings(&self, earlier: Option<&Settings>, usual: &str) -> Result<Settings> {
        let preset = self.preset.as_ref().or(earlier.map(|earlier| &earlier.preset));
        let preset = Preset::named(preset.map_or(usual, String::as_str))?;
        let (judging, forest, paper) = (&self.judging, &self.forest, self.forest.paper);
        let method =
            self.method.method(if paper { paper::ROUNDS } else { FitOptions::default().bootstrap });
        let models = [
            (Role::Nli, &forest.nli_model, Some(preset.nli)),
            (Role::Reranker, &forest.reranker_model, Some(preset.reranker)),
            (Role::Fluency, &forest.fluency_model, Some(preset.fluency)),
            (Role::Rater, &forest.rater_model, preset.rater),
        ]
        .map(|(role, given, usual)| {
            let kept = earlier.and_then(|earlier| earlier.models.get(&role));
            (role, given.as_ref().or(kept).or(usual.as_ref()).cloned(), usual)
        });
        let all_replaced =
            models.iter().all(|(_, chosen, usual)| chosen != usual || usual.is_none());
        let kept = earlier.filter(|earlier| {
            judging.judge.is_empty() && judging.verdicts.is_empty() && earlier.judge != RECORDED
        });
        let judge = judging.judge.first().or(kept.map(|kept| &kept.judge)).unwrap_or(&preset.judge);
        if judging.adapter.is_some() && JudgeKind::named(judge) != JudgeKind::Pairwise {
            return Err(Error::Usage(format!("--adapter needs a model as --judge, not `{judge}`")));
        }
        let jury = judging.judge.get(1..).or(kept.map(|kept| &*kept.jury)).unwrap_or_default();
        let misuse = if judging.adapter.is_some() && !jury.is_empty() {
            Some(
                "--adapter needs a single --judge; in a jury, name the adapter's folder as the judge",
            )
        } else if judging.judge.iter().chain(&judging.second_judge).any(|name| name == RECORDED) {
            Some("recorded verdicts are given with --verdicts, and cannot be a judge")
        } else {
            (judging.second_share == 0.0).then_some("--second-share must be above 0")
        };
        if let Some(cause) = misuse {
            return Err(Error::Usage(cause.into()));
        }
        let kept_options = kept.map(|kept| kept.judge_options.clone()).unwrap_or_default();
        let features = forest.features.as_ref().or(earlier.map(|earlier| &earlier.features));
        Ok(Settings {
            files: Files {
                answers: self.answers.clone(),
                verdicts: judging.verdicts.clone(),
                labels: judging.labels.clone(),
                queries: self.input.queries.clone(),
                passages: self.input.passages.clone(),
                criteria: judging.criteria.clone(),
            },
            preset: preset.name,
            notes: if all_replaced { Vec::new() } else { preset.notes },
            judge: if judging.verdicts.is_empty() {
                adapted(judge, judging.adapter.as_deref())
            } else {
                RECORDED.into()
            },
            jury: jury.into(),
            second_judge: judging
                .second_judge
                .clone()
                .map(|name| SecondJudging { name, share: judging.second_share }),
            judge_options: self.prompt.options_over(kept_options, method.seed)?,
            pointwise: judging.pointwise || kept.is_some_and(|kept| kept.pointwise),
            models: models
                .into_iter()
                .filter_map(|(role, chosen, _)| Some((role, chosen?)))
                .collect(),
            features: features.cloned().unwrap_or(Selection { all: true, ..Selection::default() }),
            language: self.language.clone(),
            hints: self.input.options(),
            by: self.by.clone(),
            reference_system: forest.reference_system.clone(),
            predict: forest.predict.clone(),
            judge_queries: judging
                .judge_queries
                .map(NonZeroUsize::get)
                .or(paper.then_some(paper::QUERIES)),
            pairs: judging.pairs.or(paper.then_some(Pairing::All)),
            budget: judging.budget,
            probes: judging.probes,
            forest: forest.forest.unwrap_or(if paper { Rows::Systems } else { Rows::Answers }),
            paper: paper
                .then(|| forest.hold_out.iter().map(|name| name.trim().to_owned()).collect()),
            method,
            since: self.since.clone(),
            no_text: self.no_text,
            export: self.export.clone(),
            max_unscored: self.max_unscored,
        })
    }
}

pub(super) fn run(mode: &ShardMode, args: Args, caller: &Caller) -> Result<Reported> {
    let context = args.runtime.context_for(caller)?;
    let usual = if context.on_gpu()? { "standard" } else { "small" };
    let settings = args.settings(args.continued(mode).as_ref(), usual)?;
    let out = args.out.map(|path| Output { path, overwrite: args.overwrite });
    if args.dry_run {
        return Ok(Finished::ok(plan(settings, out.as_ref(), &context)?).boxed());
    }
    Ok(job::run::<Arena>(settings, out.as_ref(), mode, &context)?.boxed())
}
