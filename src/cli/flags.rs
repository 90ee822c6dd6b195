//! A command's flags by name: the form in which a settings file, a shard and a program hold them.

use std::collections::BTreeMap;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};
use serde_json::Value;

/// The values of each flag or argument. A switch has none.
pub(super) type Flags = BTreeMap<String, Vec<String>>;

pub(super) fn name(arg: &Arg) -> String {
    arg.get_long().map_or_else(|| arg.get_id().as_str().replace('_', "-"), str::to_owned)
}

pub(super) fn find<'a>(command: &'a Command, wanted: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|arg| name(arg) == wanted)
}

/// The innermost command of a line, such as `tune lora`: its path, its definition and its values.
pub(super) fn chosen<'a>(
    mut command: &'a Command,
    mut matches: &'a ArgMatches,
) -> (Vec<&'a str>, &'a Command, &'a ArgMatches) {
    let mut path = Vec::new();
    while let Some((name, inner)) = matches.subcommand()
        && let Some(definition) = command.find_subcommand(name)
    {
        path.push(name);
        (command, matches) = (definition, inner);
    }
    (path, command, matches)
}

/// Those that were on the command line.
pub(super) fn typed(command: &Command, matches: &ArgMatches) -> Flags {
    let is_typed = |arg: &&Arg| {
        !arg.is_global_set()
            && matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine)
    };
    let values = |arg: &Arg| {
        let raw =
            matches.get_raw(arg.get_id().as_str()).filter(|_| arg.get_action().takes_values());
        raw.into_iter().flatten().map(|value| value.to_string_lossy().into_owned()).collect()
    };
    command.get_arguments().filter(is_typed).map(|arg| (name(arg), values(arg))).collect()
}

/// The words that give `flags` to `command`: the options, and what belongs after `--`.
pub(super) fn words(command: &Command, flags: &Flags) -> [Vec<String>; 2] {
    let mut options = Vec::new();
    for (name, values) in flags {
        if !find(command, name).is_some_and(Arg::is_positional) {
            options.extend(values.is_empty().then(|| format!("--{name}")));
            options.extend(values.iter().map(|value| format!("--{name}={value}")));
        }
    }
    let positional = command.get_positionals().filter_map(|arg| flags.get(&name(arg)));
    [options, positional.flatten().cloned().collect()]
}

/// The checked values that a setting or a keyword gives a flag. `None` for a switch that is off, and
/// for an empty list.
pub(super) fn values(arg: &Arg, value: &Value) -> Result<Option<Vec<String>>, String> {
    let text = |value: &Value| match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        Value::Array(_) => Err("expected a text or a number, not a list".to_owned()),
        Value::Object(_) => Err("expected a text or a number, not a table".to_owned()),
        Value::Null => Err("a value is missing".to_owned()),
    };
    let (is_switch, named) =
        (!arg.get_action().takes_values(), arg.get_value_names().unwrap_or_default());
    let mut values: Vec<String> = match value {
        Value::Bool(true) if arg.get_num_args().is_some_and(|count| count.min_values() == 0) => {
            return Ok(Some(Vec::new()));
        }
        Value::Bool(false) if is_switch => return Ok(None),
        _ if is_switch => return Err("expected true or false".into()),
        Value::Bool(_) if named != ["BOOL"] => {
            return Err("expected a value, not true or false".into());
        }
        Value::Array(items) => items.iter().map(text).collect(),
        Value::Object(pairs) if named.iter().any(|name| name.contains('=')) => {
            pairs.iter().map(|(key, value)| Ok(format!("{key}={}", text(value)?))).collect()
        }
        single => text(single).map(|text| vec![text]),
    }?;
    if named == ["LIST"] {
        values = vec![values.join(",")];
    } else if values.len() > 1 && !matches!(arg.get_action(), clap::ArgAction::Append) {
        return Err("expected one value".into());
    }
    values.iter().try_for_each(|value| check(arg, value))?;
    Ok(Some(values).filter(|values| !values.is_empty()))
}

/// Tries a value by itself, so that a fault is named with its line.
fn check(arg: &Arg, value: &str) -> Result<(), String> {
    let alone = Arg::new("value")
        .value_parser(arg.get_value_parser().clone())
        .value_delimiter(arg.get_value_delimiter())
        .ignore_case(arg.is_ignore_case_set());
    let Err(error) = Command::new("").arg(alone).try_get_matches_from(["", "--", value]) else {
        return Ok(());
    };
    let cause = match (error.kind(), std::error::Error::source(&error)) {
        (ErrorKind::ValueValidation, Some(cause)) => cause.to_string(),
        _ if value.is_empty() => "it is empty".into(),
        _ => {
            let known = arg.get_possible_values();
            let names = Vec::from_iter(known.iter().map(|value| value.get_name()));
            format!("expected one of: {}", names.join(", "))
        }
    };
    Err(format!("`{value}` is not valid: {cause}"))
}
