//! A command's flags by name: the form in which a settings file and a shard hold them.

use std::collections::BTreeMap;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};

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
