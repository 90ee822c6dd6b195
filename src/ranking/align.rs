//! Joins verdicts from a file to a run's answers.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result, listed};
use crate::input::{MOST_JUDGES, ReadContext, distinct_paths, read_verdicts, stem};
use crate::record::{
    Index, Judges, Query, Slices, UNKNOWN_LANGUAGE, Verdict, VerdictSet, map_slices,
};

/// Verdicts that refer to the answers' `Index`.
#[derive(Default)]
pub(crate) struct Aligned {
    pub verdicts: Vec<Verdict>,
    pub unscored: usize,
    pub judges: Judges,
    /// By the verdicts' own columns, in no order.
    pub slices: Slices<Verdict>,
    /// Where there are several files: each one's judge or else its own name, and its verdicts.
    pub by_file: Vec<(String, Vec<Verdict>)>,
}

impl Aligned {
    /// The judges that the rows name, unless they are a crowd.
    pub fn judge_names(&self) -> Vec<String> {
        let named = self.judges.keys().filter(|_| self.judges.len() <= MOST_JUDGES);
        named.filter_map(|judge| Some(judge.split_once('=')?.1.to_owned())).collect()
    }
}

/// The verdicts of all `paths`, if there are any paths.
pub(crate) fn read_aligned(
    paths: &[PathBuf],
    index: &Index,
    reading: &ReadContext,
    warnings: &mut Vec<String>,
) -> Result<Option<Aligned>> {
    let mut all: Option<Aligned> = None;
    for path in distinct_paths(paths, reading) {
        let set = read_verdicts(std::slice::from_ref(path), None, reading)?;
        let (aligned, left_out) = align(&set, index, path)?;
        if aligned.verdicts.is_empty() {
            let cause = left_out.map_or("no row has a winner".into(), |cause| {
                format!("no verdict matches the answers: {cause}")
            });
            return Err(Error::file(path, cause));
        }
        warnings.extend(left_out.map(|cause| format!("In {}, {cause}.", path.display())));
        let all = all.get_or_insert_default();
        if paths.len() > 1 {
            let name = <[_; 1]>::try_from(aligned.judge_names()).map_or(stem(path), |[name]| name);
            all.by_file.push((name, aligned.verdicts.clone()));
        }
        all.verdicts.extend(aligned.verdicts);
        all.verdicts.sort_by(Verdict::order);
        all.unscored += aligned.unscored;
        all.slices.append(aligned.slices);
        for (judge, systems) in aligned.judges {
            all.judges.entry(judge).or_default().extend(systems);
        }
    }
    Ok(all)
}

/// `path` is where `set` came from. Also says which verdicts were left out for naming a system or a
/// query that has no answers.
pub(crate) fn align(
    set: &VerdictSet,
    index: &Index,
    path: &Path,
) -> Result<(Aligned, Option<String>)> {
    let systems: Vec<_> = set.index.systems.iter().map(|name| index.system(name)).collect();
    let queries = set.index.queries.iter().map(|query| find_query(query, index));
    let queries: Vec<_> =
        queries.collect::<Result<_, _>>().map_err(|cause| Error::file(path, cause))?;
    let moved = |v: &Verdict| {
        Some(Verdict { query: queries[v.query]?, a: systems[v.a]?, b: systems[v.b]?, ..*v })
    };
    let mut verdicts: Vec<_> = set.verdicts.iter().filter_map(moved).collect();
    verdicts.sort_by(Verdict::order);

    let unknown_systems =
        set.index.systems.iter().zip(&systems).filter(|(_, found)| found.is_none());
    let unknown_queries =
        set.index.queries.iter().zip(&queries).filter(|(_, found)| found.is_none());
    let unknown_queries: BTreeSet<_> =
        unknown_queries.map(|(query, _)| query.id.as_str()).collect();
    let unknown = [
        ("systems", listed(unknown_systems.map(|(name, _)| name.as_str()))),
        ("queries", listed(unknown_queries)),
    ];
    let unknown = unknown
        .iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(kind, names)| format!("{kind} {names}"));
    let dropped = set.verdicts.len() - verdicts.len();
    let left_out = (dropped > 0).then(|| {
        let unknown = unknown.collect::<Vec<_>>().join("; ");
        format!("{dropped} verdicts are left out, because the answers lack the {unknown}")
    });
    let members =
        map_slices(&set.slices.members, |_, _, all| all.iter().filter_map(moved).collect());
    let slices = Slices { members, outside: set.slices.outside.clone() };
    let (unscored, judges) = (set.unscored, set.judges.clone());
    Ok((Aligned { verdicts, unscored, judges, slices, by_file: Vec::new() }, left_out))
}

/// The language may go unstated on either side, as long as the id alone is enough.
pub(crate) fn find_query(query: &Query, index: &Index) -> Result<Option<usize>, String> {
    if query.id.is_empty() {
        return Err("every verdict needs a query_id, to join it to its answers".into());
    }
    let having = |id: &str| {
        let start = index.queries.partition_point(|known| *known.id < *id);
        (start, &index.queries[start..index.queries.partition_point(|known| *known.id <= *id)])
    };
    // A table's 7.0 is read as 7, and the answers may have it as a text.
    let (start, same_id) = match having(&query.id) {
        (_, []) => having(&format!("{}.0", query.id)),
        found => found,
    };
    if let Some(offset) = same_id.iter().position(|known| known.language == query.language) {
        return Ok(Some(start + offset));
    }
    match same_id {
        [only] if [only, query].iter().any(|q| q.language == UNKNOWN_LANGUAGE) => Ok(Some(start)),
        [_, _, ..] if query.language == UNKNOWN_LANGUAGE => Err(format!(
            "the query `{}` exists in several languages, so its rows need a `language`",
            query.id
        )),
        _ => Ok(None),
    }
}
