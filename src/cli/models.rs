//! `dikast models`: the built-in cards, and fetching models for offline use.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::output;
use super::runtime::{Caller, SourceArgs};
use crate::error::Result;
use crate::load::{Card, Preset, Sources};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dikast models list
  dikast models pull bge-reranker-v2-m3")]
pub(super) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the built-in cards. Any other model of a supported architecture runs without one
    #[command(after_help = "Example:\n  dikast models list --models-dir models")]
    List {
        /// Print one JSON document with every key of every card
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        sources: SourceArgs,
    },
    /// Download models, into the Hub cache or into a folder that can be carried to another machine
    #[command(after_help = "Example:\n  dikast models pull --preset small --out models\n  \
        dikast arena answers.jsonl --out run --models-dir models --offline")]
    Pull {
        /// Hub ids, or cards' names or files
        #[arg(required_unless_present = "preset", value_name = "M")]
        models: Vec<String>,
        /// Also fetch every model of this preset: small, compact, standard or large
        #[arg(long)]
        preset: Option<String>,
        /// Copy each model to DIR/owner/name, as plain files
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// Print one JSON document
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        sources: SourceArgs,
    },
}

fn list(sources: &Sources, as_json: bool) -> Result<()> {
    let described = Card::built_in()?.into_iter().map(|card| {
        let mut fields = json!(card);
        fields["downloaded"] = sources.holds(&card.repository).into();
        fields
    });
    let mut cards: Vec<Value> = described.collect();
    cards.sort_by_key(|card| card["role"].to_string());
    if as_json {
        return output::print_json(&json!({"models": cards}));
    }
    const COLUMNS: [&str; 7] =
        ["name", "role", "context_limit", "languages", "licence", "checked", "downloaded"];
    let cell = |value: &Value| match value {
        Value::String(text) => text.clone(),
        Value::Bool(yes) => if *yes { "yes" } else { "" }.to_owned(),
        other => other.to_string(),
    };
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(COLUMNS);
    table.add_rows(cards.iter().map(|card| COLUMNS.map(|column| cell(&card[column]))));
    output::print(&table.trim_fmt())
}

pub(super) fn run(args: Args) -> Result<()> {
    match args.action {
        Action::List { json, sources } => list(&sources.sources(&Caller::terminal()), json)?,
        Action::Pull { mut models, preset, out, json, sources } => {
            if let Some(preset) = preset {
                models.extend(Preset::named(&preset)?.models().into_iter().map(str::to_owned));
            }
            let (sources, mut pulled) = (sources.sources(&Caller::terminal()), Vec::new());
            while let Some(model) = models.get(pulled.len()).cloned() {
                let (folder, needed) = sources.pull(&model, out.as_deref())?;
                models.extend(needed.filter(|needed| !models.contains(needed)));
                if !json {
                    output::print(&format!("{model}\t{}", folder.display()))?;
                }
                pulled.push(json!({"name": model, "folder": folder.to_string_lossy()}));
            }
            if json {
                output::print_json(&json!({"models": pulled}))?;
            }
        }
    }
    Ok(())
}
