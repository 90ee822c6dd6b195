//! The names and versions of stored formats, and the migrations between versions.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::files::read_json;
use crate::error::{Error, Result};

pub(crate) struct Format {
    pub name: &'static str,
    /// The first turns a document of version 1 into one of version 2, and so on. Adding one
    /// raises the version that is written.
    pub migrations: &'static [fn(&mut Value)],
}

/// The two fields that every stored document has.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct FormatTag {
    format: String,
    format_version: usize,
}

impl Format {
    pub fn tag(&self) -> FormatTag {
        FormatTag { format: self.name.into(), format_version: self.migrations.len() + 1 }
    }

    pub fn read<T: DeserializeOwned>(&self, path: &Path) -> Result<T> {
        self.parse(read_json(path)?, path)
    }

    /// Reads a `document` of this or any earlier version, which came from `path`.
    pub fn parse<T: DeserializeOwned>(&self, mut document: Value, path: &Path) -> Result<T> {
        let refuse = |cause: String| Error::file(path, cause);
        if document["format"] != self.name {
            return Err(refuse(format!("this is not a {} file", self.name)));
        }
        let (found, newest) = (&document["format_version"], self.tag().format_version);
        let Some(version) = (1..=newest).find(|version| found == version) else {
            return Err(refuse(format!(
                "its format version is {found}, and this dikast reads version {newest}; upgrade dikast"
            )));
        };
        self.migrations[version - 1..].iter().for_each(|migrate| migrate(&mut document));
        document["format_version"] = newest.into();
        serde_path_to_error::deserialize(document)
            .map_err(|error| refuse(format!("the file is damaged: {error}")))
    }
}

#[test]
fn a_document_takes_only_the_migrations_after_its_version() {
    use serde_json::json;

    let migrations: &[fn(&mut Value)] =
        &[|old| old["metres"] = old["length"].take(), |old| old["metres"] = json!([old["metres"]])];
    let parse = |version: u8, key: &str, value| {
        let document = json!({"format": "f", "format_version": version, key: value});
        Format { name: "f", migrations }.parse::<Value>(document, Path::new("file"))
    };
    for (version, key, value) in
        [(1, "length", json!(7)), (2, "metres", json!(7)), (3, "metres", json!([7]))]
    {
        let document = parse(version, key, value).unwrap();
        assert_eq!((&document["metres"], &document["format_version"]), (&json!([7]), &json!(3)));
    }
    assert!(parse(4, "metres", json!(7)).unwrap_err().to_string().contains("upgrade dikast"));
}
