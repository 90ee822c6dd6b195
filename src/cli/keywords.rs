//! A program's arguments, which go through the parser of the command line.

use std::any::TypeId;
use std::ffi::OsString;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::{Arg, Command};
use serde::Serialize;
use serde_json::Value;
use tempfile::TempDir;

use super::flags::{self, Flags};
use crate::error::{Error, Result};
use crate::input::TABLES;

/// The flags and arguments of a command, by name, with `-` or `_`.
///
/// Values are as in `dikast.toml`: `true` sets a switch, a list repeats a flag, and an object gives
/// `KEY=VALUE` pairs. Null leaves the default. Where a flag names a file, an object is the content
/// of that file.
#[derive(Debug, Default)]
pub struct Keywords {
    given: Vec<(String, Value)>,
    /// Holds what was given in memory, since jobs read files, hash them and may read them again.
    folder: Option<TempDir>,
    tables: Vec<String>,
}

fn names_a_file(arg: &Arg) -> bool {
    arg.get_value_parser().type_id() == TypeId::of::<PathBuf>()
}

/// Other users of the machine are not to read the rows.
fn private_folder() -> std::io::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.prefix(TABLES).tempdir()
}

/// The parser's words, without its advice on the command line.
pub(super) fn refusal(error: &clap::Error) -> Error {
    let text = error.to_string();
    let cause = text
        .split("\n\n")
        .take_while(|part| !part.starts_with("Usage:") && !part.starts_with("For more"));
    let lines = cause.flat_map(str::lines).filter(|line| !line.contains("as a value, use"));
    let cause = Vec::from_iter(lines.map(str::trim)).join(" ");
    Error::Usage(cause.trim_start_matches("error: ").into())
}

impl Keywords {
    /// Gives a flag a value, or a further one.
    pub fn set(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.given.push((name.into(), value.into()));
        self
    }

    /// Gives rows in the place of a file, or beside others. Each must serialise as an object.
    pub fn rows(mut self, name: &str, rows: impl IntoIterator<Item: Serialize>) -> Result<Self> {
        let (table, path) = self.new_file(name)?;
        let mut file = BufWriter::new(File::create(&path).map_err(Error::io(&path))?);
        // An array, since one line of JSON Lines could be taken for an object around the rows.
        file.write_all(b"[").map_err(Error::io(&path))?;
        for (index, row) in rows.into_iter().enumerate() {
            let fault = |cause: serde_json::Error| Error::Row {
                table: table.clone(),
                index,
                cause: cause.to_string(),
            };
            let row = serde_json::to_string(&row).map_err(fault)?;
            write!(file, "{}{row}", if index > 0 { ",\n" } else { "" })
                .map_err(Error::io(&path))?;
        }
        file.write_all(b"]").and_then(|()| file.flush()).map_err(Error::io(&path))?;
        self.tables.push(table);
        Ok(self.set(name, path.to_string_lossy()))
    }

    /// The name by which messages know a new temporary file, and its path.
    fn new_file(&mut self, name: &str) -> Result<(String, PathBuf)> {
        let folder = match self.folder.take() {
            Some(folder) => folder,
            None => private_folder().map_err(Error::io(&std::env::temp_dir()))?,
        };
        let folder = self.folder.insert(folder).path();
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let (mut free, mut number) = (name.clone(), 1);
        while folder.join(&free).exists() {
            number += 1;
            free = format!("{name}-{number}");
        }
        let path = folder.join(&free);
        Ok((free, path))
    }

    /// The path of a file with this content: TOML for criteria, and otherwise JSON.
    fn document(&mut self, name: &str, content: &Value) -> Result<Value> {
        let text = match name {
            "criteria" => toml::to_string(&serde_json::json!({"criteria": content}))
                .map_err(|cause| Error::Usage(format!("`{name}`: {cause}")))?,
            _ => format!("{content:#}"),
        };
        let (_, path) = self.new_file(name)?;
        std::fs::write(&path, text).map_err(Error::io(&path))?;
        Ok(path.to_string_lossy().into())
    }

    /// What would be typed after the name of `command`, which must be built.
    pub(super) fn words(&mut self, command: &Command) -> Result<Vec<OsString>> {
        let mut all = Flags::new();
        for (keyword, value) in std::mem::take(&mut self.given) {
            let name = keyword.replace('_', "-");
            let has_alias =
                |arg: &&Arg| arg.get_all_aliases().is_some_and(|all| all.contains(&&*name));
            let found =
                flags::find(command, &name).or_else(|| command.get_arguments().find(has_alias));
            let Some(arg) = found else {
                // The parser refuses it, and names a similar one.
                all.insert(name, Vec::new());
                continue;
            };
            let is_in_memory = value.as_str().is_some_and(|path| self.holds(path.as_ref()));
            let value = match value {
                Value::Null => continue,
                Value::Object(_) if names_a_file(arg) => self.document(&keyword, &value)?,
                _ if is_in_memory && !names_a_file(arg) => {
                    return Err(Error::Usage(format!("`{keyword}` does not take rows")));
                }
                value => value,
            };
            let values = flags::values(arg, &value);
            if let Some(values) =
                values.map_err(|cause| Error::Usage(format!("`{keyword}`: {cause}")))?
            {
                all.entry(flags::name(arg)).or_default().extend(values);
            }
        }
        if self.folder.is_some() && all.contains_key("shard") {
            return Err(Error::Usage(
                "the merge reads the input again, so --shard needs files".into(),
            ));
        }
        // A program says so if it wants a file of settings.
        if flags::find(command, "config").is_some() && !all.contains_key("config") {
            all.entry("no-config".into()).or_default();
        }
        let [options, positional] = flags::words(command, &all);
        let separator = (!positional.is_empty()).then(|| "--".to_owned());
        Ok(options.into_iter().chain(separator).chain(positional).map(OsString::from).collect())
    }

    /// These keywords as some of a command's flags. Any file that they name lasts as long as they do.
    pub(crate) fn parse<A: clap::Args>(&mut self) -> Result<A> {
        let mut command = A::augment_args(Command::new("").no_binary_name(true));
        command.build();
        let words = self.words(&command)?;
        let parsed =
            command.try_get_matches_from(words).and_then(|found| A::from_arg_matches(&found));
        parsed.map_err(|error| refusal(&error))
    }

    fn holds(&self, path: &Path) -> bool {
        self.folder.as_ref().is_some_and(|folder| path.starts_with(folder))
    }

    /// Names what was given in memory as the program knows it.
    pub(crate) fn reworded(&self, error: Error) -> Error {
        let error = match error {
            Error::Input { path, line, cause } if self.holds(&path) => {
                let path = PathBuf::from(path.file_name().unwrap_or_default());
                // A document's lines are ours, and mean nothing to the program.
                let line =
                    line.filter(|_| self.tables.iter().any(|table| path == Path::new(table)));
                Error::Input { path, line, cause }
            }
            other => other,
        };
        self.tables.iter().fold(error, |error, table| error.in_table(table))
    }
}
