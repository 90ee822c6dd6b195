//! `dikast audit`.

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Value, json};

use super::input::{self, InputArgs};
use super::judge_args::JudgeArgs;
use super::output;
use super::rank::share;
use super::runtime::{RuntimeArgs, adapted};
use super::shard::{Output, Part, ShardArgs};
use crate::audit::benchmark::Benchmark;
use crate::audit::folder::{self, REPORT};
use crate::audit::grading::Unparsed;
use crate::audit::model::{AuditedModel, ScoringOptions};
use crate::audit::preferences::{Kind, PreferenceSet};
use crate::audit::{Audit, GradingOptions};
use crate::error::{Error, Result};
use crate::input::language_code;
use crate::report::{page::audit_page, terminal};
use crate::score::{Implicit, JudgeOptions, Runtime};

/// In `--reference-model` and `--adapter`, for a model that has none.
const NONE: &str = "none";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dikast audit m-rewardbench --model skywork-reward-v2-qwen3-4b --languages he,ko,en --out runs/audit
  dikast audit our-pairs.jsonl --model qwen3-8b --model aya-expanse-8b
  dikast audit --scores recorded.jsonl")]
pub(super) struct Args {
    /// Files or folders with prompt, chosen and rejected; or m-rewardbench, rewardbench or rewardbench-2
    #[arg(required_unless_present = "scores")]
    preferences: Vec<PathBuf>,
    /// A judge or reward model; repeat it to compare several
    #[arg(long, value_name = "M", required_unless_present = "scores")]
    model: Vec<String>,
    /// A LoRA adapter, ours or PEFT's: one for each --model, or `none`
    #[arg(long, value_name = "DIR", requires = "model")]
    adapter: Vec<String>,
    /// Recorded scores or verdicts, instead of a model; the preferences then give the baseline
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = [
        "model", "reference_model", "kind", "label", "implicit", "upstream_limits", "JudgeArgs",
    ])]
    scores: Vec<PathBuf>,
    /// The same rows in another translation (or their scores, with --scores); may be repeated
    #[arg(long, value_name = "FILE")]
    other_translation: Vec<PathBuf>,
    /// Only these languages; `translation` stands for M-RewardBench's translation task
    #[arg(long, value_name = "CODE,...", value_delimiter = ',')]
    languages: Vec<String>,
    /// Whose weighting gives the overall score [default: recognised by the subsets]
    #[arg(long)]
    benchmark: Option<Benchmark>,
    /// What a missing verdict earns [default: the benchmark's rule, or skip]
    #[arg(long)]
    unparsed: Option<Unparsed>,
    /// Resamples for the intervals; 0 gives none
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(..=100_000))]
    bootstrap: u32,
    /// The seed for resampling, and for a judge that samples
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Write the results, each row's scores, the report and the benchmark's own result files here
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace other results in that folder
    #[arg(long, requires = "out")]
    overwrite: bool,
    /// Exit with 1 if more than this share of a model's rows or verdicts is missing
    #[arg(long, value_name = "SHARE", default_value_t = 0.1, value_parser = share)]
    max_unscored: f64,
    #[command(flatten)]
    pub shard: ShardArgs,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// How to read a language model [default: generative, unless it has a reference or a reward card]
    #[arg(long, help_heading = "Models")]
    kind: Option<Kind>,
    /// The model that an implicit reward is measured against: one for each --model, or `none`
    #[arg(long, value_name = "M", help_heading = "Models")]
    reference_model: Vec<String>,
    /// Read implicit rewards with no reference model, in this way [default: mean]
    #[arg(long, num_args = 0..=1, default_missing_value = "mean", help_heading = "Models")]
    implicit: Option<Implicit>,
    /// The output to read, where a classifier has several
    #[arg(long, help_heading = "Models")]
    label: Option<String>,
    /// Cut inputs as the benchmark's own tool does, to compare with published figures
    #[arg(long, help_heading = "Models")]
    upstream_limits: bool,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    prompt: JudgeArgs,
    #[command(flatten)]
    runtime: RuntimeArgs,
}

impl Args {
    /// Checks the models' flags, and makes each adapter part of its model's name.
    fn settle_models(&mut self) -> Result<()> {
        for (flag, given) in
            [("--reference-model", &self.reference_model), ("--adapter", &self.adapter)]
        {
            if ![0, self.model.len()].contains(&given.len()) {
                return Err(Error::Usage(format!(
                    "give one {flag} for each --model, in their order, or `{NONE}`"
                )));
            }
        }
        for (model, adapter) in self.model.iter_mut().zip(&self.adapter) {
            *model = adapted(model, Some(adapter.as_str()).filter(|&name| name != NONE));
        }
        match (1..self.model.len()).find(|&place| self.model[..place].contains(&self.model[place]))
        {
            Some(place) => {
                Err(Error::Usage(format!("--model {} is given twice", self.model[place])))
            }
            None => Ok(()),
        }
    }

    /// The rows, and their other translation.
    fn sheets(&self) -> Result<(PreferenceSet, Option<PreferenceSet>)> {
        let sources = self.runtime.sources.sources();
        let languages: Vec<String> =
            self.languages.iter().map(|code| language_code(code)).collect();
        let reading = self.input.reading();
        let read = |preferences, scores| {
            PreferenceSet::read(
                preferences,
                scores,
                &languages,
                self.benchmark,
                &reading,
                &|set, file| sources.dataset_file(set, file),
            )
        };
        let other = match (self.other_translation.as_slice(), self.scores.is_empty()) {
            ([], _) => None,
            (other, true) => Some(read(other, &[])?),
            (other, false) => Some(read(&[], other)?),
        };
        let set = read(&self.preferences, &self.scores)?;
        input::finish(&reading)?;
        Ok((set, other))
    }

    fn audited_models(
        &self,
        runtime: &Runtime,
        scoring: &ScoringOptions,
        set: &PreferenceSet,
    ) -> Result<Vec<AuditedModel>> {
        let open = |(place, model): (usize, &String)| {
            let reference = self.reference_model.get(place).filter(|&name| name != NONE);
            AuditedModel::new(
                runtime.open_against(model, reference.map(String::as_str))?,
                scoring,
                set,
            )
        };
        let audited_models: Vec<_> =
            self.model.iter().enumerate().map(open).collect::<Result<_>>()?;
        scoring.check_used(&audited_models)?;
        Ok(audited_models)
    }
}

pub(super) fn run(mut args: Args, part: &Part) -> Result<ExitCode> {
    args.settle_models()?;
    args.runtime.set_threads()?;
    let scoring = ScoringOptions {
        kind: args.kind,
        label: args.label.clone(),
        implicit: args.implicit,
        judge: JudgeOptions { seed: args.seed, ..args.prompt.options()? },
        upstream_limits: args.upstream_limits,
    };
    let method = GradingOptions {
        unparsed: args.unparsed,
        bootstrap: args.bootstrap as usize,
        seed: args.seed,
    };
    let (mut set, mut other) = args.sheets()?;
    let mut settings = json!({
        "kind": scoring.kind, "label": scoring.label, "implicit": scoring.implicit,
        "reference_models": args.reference_model, "upstream_limits": scoring.upstream_limits,
        "languages": args.languages, "prompt": scoring.judge.fingerprint(),
    });
    let hints = args.input.reading().hints;
    if !hints.is_empty() {
        settings["hints"] = json!(hints);
    }
    let mut provenance = folder::provenance(&set, other.as_ref(), settings)?;
    let to = Output { folder: args.out.as_deref(), overwrite: args.overwrite, json: args.json };
    let reserve = |target| folder::reserve(target, &provenance, &set, &args.model);
    let folder = part.target(to).map(reserve).transpose()?;

    let mut warnings = Vec::new();
    let needs_runtime = !args.model.is_empty() || !part.is_whole();
    if let Some(runtime) = needs_runtime.then(|| part.start(&args.runtime)).transpose()? {
        let audited_models = args.audited_models(&runtime, &scoring, &set)?;
        let terms = || {
            let models = (1..)
                .zip(&audited_models)
                .map(|(place, own): (u32, _)| (place.to_string(), json!(own.info())));
            let mut terms = provenance.terms(Value::Object(models.collect()), &runtime.info())?;
            terms.add("method", json!([args.benchmark.map(Benchmark::title), method]));
            Ok(terms)
        };
        let work = |shard| {
            let sheets = || [&set].into_iter().chain(&other);
            audited_models
                .iter()
                .try_for_each(|own| sheets().try_for_each(|set| own.run_shard(set, shard)))
        };
        if let Some(code) = part.run(&runtime, to, terms, work)? {
            return Ok(code);
        }
        for (audited, name) in audited_models.into_iter().zip(&args.model) {
            for set in [Some(&mut set), other.as_mut()].into_iter().flatten() {
                let rows = set.rows();
                audited
                    .fill(set, &|done| output::note(&format!("{name}: {done} of {rows} rows")))?;
            }
        }
        provenance.runtime = (!args.model.is_empty()).then(|| runtime.info());
        (provenance.work, warnings) = (runtime.work(), runtime.warnings());
    }

    let mut audit = Audit::new(&set, other.as_ref(), method);
    audit.warnings.extend(warnings);
    let document = folder::document(&audit, &provenance);
    // Printed first, so that a full disk does not take the results with it.
    output::result(&document, &audit.warnings, args.json, |_| terminal::audit(&audit))?;
    if let Some(folder) = folder {
        folder::save(&folder, &set, &audit, &document, &audit_page(&audit, &provenance))?;
        output::note(&format!("Report: {}", folder.path.join(REPORT).display()));
    }
    match audit.excess(args.max_unscored) {
        Some(excess) => Err(Error::Run(format!(
            "{excess}, more than --max-unscored {} allows",
            args.max_unscored
        ))),
        None => Ok(ExitCode::SUCCESS),
    }
}
