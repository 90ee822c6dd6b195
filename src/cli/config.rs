//! `dikast.toml`. Its keys are the commands' flags, and are added to the command line.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};
use serde_json::Value;
use toml::de::{DeTable, DeValue};

use super::flags::{self, Flags};
use super::runtime::Caller;
use crate::error::{Error, Result};
use crate::input::read_whole;

const FILE: &str = "dikast.toml";
const HEADING: &str = "Settings file";
/// To these commands, `out` or `language` means something else than to the run that they read.
const HELPERS: [&str; 8] =
    ["report", "label", "compare", "show", "verify", "merge", "models", "doctor"];
/// So these are all that they take from the top of the file.
const OF_THE_MACHINE: [&str; 8] =
    ["device", "dtype", "threads", "max-memory", "cache", "no-cache", "offline", "models-dir"];
/// At the top of the file these are for the answers, and `audit` more often reads other files.
const OF_ANSWERS: [&str; 5] = ["labels", "queries", "passages", "system", "answer-columns"];

#[derive(clap::Args)]
pub(super) struct ConfigArgs {
    /// Take flags from this file [default: ./dikast.toml, if there is one]
    #[arg(long, global = true, value_name = "FILE", help_heading = HEADING)]
    config: Option<PathBuf>,
    /// Ignore ./dikast.toml
    #[arg(long, global = true, conflicts_with = "config", help_heading = HEADING)]
    no_config: bool,
}

struct Setting<'a> {
    /// The table that it is in, such as `tune.lora`.
    section: Vec<&'a str>,
    name: String,
    value: &'a DeValue<'a>,
    offset: usize,
}

/// Where in the file, and what is wrong.
type Fault = (usize, String);

/// `line` with the file's settings. Those that the line or the environment gives are left out.
pub(super) fn extended(
    root: &Command,
    mut line: Vec<OsString>,
    caller: &Caller,
) -> Result<Vec<OsString>> {
    // The file may hold what the line lacks, and the line's own faults are reported later.
    let Ok(matches) = root.clone().ignore_errors(true).try_get_matches_from(&line) else {
        return Ok(line);
    };
    let (path, command, matches) = flags::chosen(root, &matches);
    let named = matches.get_one::<PathBuf>("config").map(PathBuf::as_path);
    let is_ignored = matches.get_one("no_config") == Some(&true) || path == ["completions"];
    let usual = Some(Path::new(FILE)).filter(|file| !is_ignored && file.exists());
    let Some(file) = named.or(usual).filter(|_| !command.has_subcommands()) else {
        return Ok(line);
    };

    let text = read_whole(file)?;
    let refuse = |(offset, cause): Fault| Error::at_offset(file, &text, offset, cause);
    let table = DeTable::parse(&text).map_err(|error| {
        refuse((error.span().map_or(0, |span| span.start), error.message().into()))
    })?;
    let mut settings = Vec::new();
    collect(root, table.get_ref(), &[], &mut settings).map_err(refuse)?;
    settings.retain(|setting| match setting.section.is_empty() {
        true if path[0] == "audit" && OF_ANSWERS.contains(&setting.name.as_str()) => false,
        true => !HELPERS.contains(&path[0]) || OF_THE_MACHINE.contains(&setting.name.as_str()),
        false => path.starts_with(&setting.section),
    });
    let added = to_add(command, matches, settings).map_err(refuse)?;
    if !added.is_empty() {
        let names = Vec::from_iter(added.keys().map(String::as_str)).join(", ");
        caller.progress.note(&format!("Settings from {}: {names}.", file.display()));
    }

    let [options, positional] = flags::words(command, &added);
    let end = line.iter().position(|word| word == "--").unwrap_or_else(|| {
        line.push("--".into());
        line.len() - 1
    });
    line.splice(end..end, options.into_iter().map(OsString::from));
    line.extend(positional.into_iter().map(OsString::from));
    Ok(line)
}

/// The keys that the table of `command` may have.
fn keys(command: &Command) -> Vec<String> {
    let is_setting =
        |name: &String| !["help", "version", "config", "no-config"].contains(&name.as_str());
    let names = command.get_arguments().map(flags::name).filter(is_setting);
    let inner = command.get_subcommands().filter(|inner| inner.get_name() != "help");
    names.chain(inner.flat_map(keys)).collect()
}

/// Checks every key, whichever command it is for.
fn collect<'a>(
    command: &Command,
    table: &'a DeTable<'a>,
    section: &[&'a str],
    settings: &mut Vec<Setting<'a>>,
) -> Result<(), Fault> {
    let known = keys(command);
    for (key, value) in table {
        let (offset, key, value) = (key.span().start, &**key.get_ref(), value.get_ref());
        let name = key.replace('_', "-");
        if let Some((inner, table)) = command.find_subcommand(key).zip(value.as_table()) {
            collect(inner, table, &[section, &[key]].concat(), settings)?;
        } else if !known.contains(&name) {
            let whose = if section.is_empty() {
                "any command".into()
            } else {
                format!("`dikast {}`", section.join(" "))
            };
            return Err((offset, format!("unknown key `{key}`: it is not a flag of {whose}")));
        } else if settings.iter().any(|other| other.section == section && other.name == name) {
            return Err((offset, format!("`{name}` is set twice")));
        } else {
            settings.push(Setting { section: section.into(), name, value, offset });
        }
    }
    Ok(())
}

/// The command line comes first, then a command's own table, and then the top of the file.
fn to_add(
    command: &Command,
    matches: &ArgMatches,
    mut settings: Vec<Setting>,
) -> Result<Flags, Fault> {
    let is_given = |arg: &&Arg| {
        matches
            .value_source(arg.get_id().as_str())
            .is_some_and(|source| source != ValueSource::DefaultValue)
    };
    let conflicts = |one: &Arg, other: &Arg| command.get_arg_conflicts_with(one).contains(&other);
    let clash =
        |one: &Arg, other: &Arg| one == other || conflicts(one, other) || conflicts(other, one);
    let mut settled: Vec<_> =
        command.get_arguments().filter(is_given).map(|arg| (usize::MAX, arg)).collect();
    let mut added = Flags::new();
    settings.sort_by_key(|setting| std::cmp::Reverse(setting.section.len()));
    for Setting { section, name, value, offset } in settings {
        let Some(arg) = flags::find(command, &name) else { continue };
        if settled.iter().any(|&(rank, other)| rank > section.len() && clash(arg, other)) {
            continue;
        }
        settled.push((section.len(), arg));
        let values = plain(value).and_then(|value| flags::values(arg, &value));
        let values = values.map_err(|cause| (offset, format!("`{name}`: {cause}")))?;
        added.extend(values.map(|values| (name, values)));
    }
    Ok(added)
}

/// Numbers stay as they were written.
fn plain(value: &DeValue) -> Result<Value, String> {
    Ok(match value {
        DeValue::String(text) => text.to_string().into(),
        DeValue::Integer(number) => number.to_string().into(),
        DeValue::Float(number) => number.to_string().into(),
        DeValue::Boolean(truth) => (*truth).into(),
        DeValue::Array(items) => {
            items.iter().map(|item| plain(item.get_ref())).collect::<Result<_, _>>()?
        }
        DeValue::Table(pairs) => {
            let pairs = pairs
                .iter()
                .map(|(key, value)| Ok((key.get_ref().to_string(), plain(value.get_ref())?)));
            pairs.collect::<Result<_, String>>()?
        }
        DeValue::Datetime(_) => return Err("expected a text or a number, not a datetime".into()),
    })
}
