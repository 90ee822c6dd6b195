//! The jobs that commands do, from checked records to results.

pub(crate) mod agree;
mod align;
pub(crate) mod arena;
pub(crate) mod audit;
pub(crate) mod board;
pub(crate) mod claims;
pub(crate) mod features;
pub(crate) mod files;
pub(crate) mod generate;
pub(crate) mod ledger;
pub(crate) mod provenance;
pub(crate) mod ratings;
pub(crate) mod run;
pub(crate) mod shard;
#[cfg(test)]
mod simulation;
pub(crate) mod surrogate;
pub(crate) mod tune;

use std::collections::BTreeMap;

use crate::error::{Error, Result};
use crate::input::keyword;
use crate::record::Roster;

/// The index of the system that `flag` names.
fn find_system(roster: &Roster, flag: &str, name: &str) -> Result<usize> {
    roster.system(name.trim()).ok_or_else(|| {
        let known = listed(roster.systems.iter().map(String::as_str));
        Error::Usage(format!("{flag}: there is no system `{name}`; the systems are {known}"))
    })
}

/// Names for a message: the first few, and how many more there are.
fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 8;
    let names: Vec<_> = names.into_iter().collect();
    match names.split_at_checked(SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => {
            format!("{} and {} more", shown.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}

/// A slip of the shift key would otherwise split one name's rows in silence.
fn lookalikes<'a>(what: &str, names: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let mut spellings: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for name in names {
        spellings.entry(keyword(name).split_whitespace().collect()).or_default().push(name);
    }
    let names = listed(spellings.into_values().filter(|names| names.len() > 1).flatten());
    (!names.is_empty()).then(|| {
        format!("These names differ only in case, spacing or a final stop, and count as different {what}: {names}.")
    })
}
