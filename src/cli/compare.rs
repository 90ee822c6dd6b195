//! `dikast compare`.

use std::path::PathBuf;

use super::Reported;
use super::runtime::Caller;
use crate::arena::run::{Run, compare::Question};
use crate::error::{Error, Result};
use crate::grade;
use crate::input::language_code;
use crate::job::Finished;
use crate::progress::Unit;
use crate::stats::gate::{Gate, Requirement};

#[derive(clap::Args)]
#[command(after_help = "Examples, as release gates:
  dikast compare runs/next candidate production --require non-inferior --margin 0.2
  dikast compare runs/next --against runs/last --criterion faithfulness --require no-regression")]
pub(super) struct Args {
    /// A run folder
    run: PathBuf,
    /// In an arena, the system in question
    #[arg(required_unless_present_any = ["against", "criterion"])]
    a: Option<String>,
    /// The system to compare it with
    #[arg(required_unless_present_any = ["against", "criterion"])]
    b: Option<String>,
    /// For a folder of grades, the earlier one to compare it with
    #[arg(long, value_name = "OLD_RUN", requires = "criterion", conflicts_with_all = ["a", "b", "style_control", "corrected"])]
    against: Option<PathBuf>,
    /// The criterion to compare on: of the grades, or of an arena's --criteria
    #[arg(long, value_name = "NAME")]
    criterion: Option<String>,
    /// The system whose grades to compare, where the run has several
    #[arg(long, value_name = "NAME", requires = "against")]
    system: Option<String>,
    /// Exit with 1 unless A is this against B, or the run against the old one
    #[arg(long, value_enum)]
    require: Option<Requirement>,
    /// The difference that matters to --require: in log-odds, or in grades from 0 to 1
    #[arg(long, value_name = "X", default_value_t = 0.0, requires = "require")]
    margin: f64,
    /// Use only this language's verdicts
    #[arg(long, value_name = "CODE")]
    language: Option<String>,
    /// Hold length and Markdown equal
    #[arg(long)]
    style_control: bool,
    /// Go by the board that human labels or a second judge correct
    #[arg(long, conflicts_with_all = ["criterion", "style_control"])]
    corrected: bool,
    /// Count the further queries needed if A's true lead is this [default: the one seen]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    difference: Option<f64>,
    /// How many of each side's clearest wins to show
    #[arg(long, value_name = "N", default_value_t = 2)]
    examples: usize,
    /// Print one JSON document
    #[arg(long = "json", id = "json")]
    _json: bool,
}

pub(super) fn run(args: Args, caller: &Caller) -> Result<Reported> {
    if !(0.0..f64::INFINITY).contains(&args.margin) {
        return Err(Error::Usage("--margin must be 0 or more".into()));
    }
    let gate = args.require.map(|requirement| (requirement, args.margin));
    let difference = args.difference;
    if difference.is_some_and(|it| !it.is_finite() || it == Gate::threshold(gate)) {
        let threshold = Gate::threshold(gate) + 0.0;
        return Err(Error::Usage(format!("--difference must be a number other than {threshold}")));
    }
    let language = args.language.as_deref().map(language_code);
    let (language, examples) = (language.as_deref(), args.examples);
    let is_graded = grade::folder::Run::is_in(&args.run);
    match (args.against.as_ref().zip(args.criterion.as_deref()), args.a.zip(args.b)) {
        (Some(_), _) if args.margin >= 1.0 => {
            Err(Error::Usage("grades run from 0 to 1, so --margin must be below 1".into()))
        }
        (Some((old, criterion)), _) => {
            let system = args.system.as_deref();
            let question = grade::compare::Question {
                criterion,
                system,
                language,
                difference,
                examples,
                gate,
            };
            let [new, old] = [&args.run, old].map(|folder| grade::folder::Run::open(folder));
            Ok(Finished::ok(new?.compare(&old?, &question)?).boxed())
        }
        (None, Some((a, b))) if !is_graded => {
            let style_control = args.style_control;
            let question = Question {
                systems: [&a, &b],
                language,
                criterion: args.criterion.as_deref(),
                style_control,
                corrected: args.corrected,
                difference,
                examples,
                gate,
            };
            let _step = caller.context_without_models().step("comparing", 0, Unit::Resamples);
            Ok(Finished::ok(Run::open(&args.run)?.compare(&question)?).boxed())
        }
        _ if is_graded => {
            Err(Error::file(&args.run, "it holds grades, so give --against and --criterion"))
        }
        _ => Err(Error::Usage("name the two systems to compare".into())),
    }
}
