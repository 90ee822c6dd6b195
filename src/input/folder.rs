//! The data files that a path stands for.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::ReadContext;
use crate::error::{Error, Result, listed};

const EXTENSIONS: [&str; 9] =
    ["parquet", "jsonl", "ndjson", "json", "csv", "tsv", "xlsx", "xls", "ods"];
/// A folder with a report and one of these holds our own results.
const RESULTS: [&str; 3] = ["leaderboard.json", "audit.json", "claims.jsonl"];

fn unzipped(path: &Path) -> PathBuf {
    let is_zipped = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("gz"));
    if is_zipped { path.with_extension("") } else { path.to_owned() }
}

/// In lower case, and before any `.gz`.
pub(super) fn extension(path: &Path) -> Option<String> {
    unzipped(path).extension().map(|extension| extension.to_string_lossy().to_lowercase())
}

/// The file's name without its extension or `.gz`.
pub(crate) fn stem(path: &Path) -> String {
    unzipped(path).file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// `paths` without those that repeat another, or lie in a folder that is named too.
pub(crate) fn distinct_paths<'a>(paths: &'a [PathBuf], reading: &ReadContext) -> Vec<&'a PathBuf> {
    let whole = |path: &PathBuf| path.canonicalize().unwrap_or_else(|_| path.clone());
    let folders = paths.iter().filter(|path| path.is_dir());
    let in_folders = folders.flat_map(|folder| data_files(folder).unwrap_or_default());
    let mut seen: HashSet<_> = in_folders.map(|file| whole(&file)).collect();
    let (distinct, again): (Vec<_>, Vec<_>) =
        paths.iter().partition(|path| seen.insert(whole(path)));
    if !again.is_empty() {
        let again = listed(again.iter().map(|path| path.display()));
        reading.warn(format!("Files that are named more than once are read once: {again}."));
    }
    distinct
}

/// Each file that `paths` stand for, and whether it was found in a folder.
pub(super) fn expanded(paths: &[PathBuf], reading: &ReadContext) -> Result<Vec<(PathBuf, bool)>> {
    let (mut files, mut seen) = (Vec::new(), HashSet::new());
    for path in distinct_paths(paths, reading) {
        let found = data_files(path)?.into_iter();
        let new =
            found.filter(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())));
        files.extend(new.map(|file| (file, path.is_dir())));
        let below = if path.is_dir() { user_files(path)? } else { Vec::new() };
        let others = listed(below.iter().filter(|file| !is_data(file)).map(|file| file.display()));
        if !others.is_empty() {
            reading.note(format!("Files of other formats are not read: {others}."));
        }
    }
    Ok(files)
}

fn is_data(file: &Path) -> bool {
    extension(file).is_some_and(|found| EXTENSIONS.contains(&found.as_str()))
}

/// The files below `folder`, but for Excel's locks and results that were written there.
fn user_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let holds_results = |folder: &Path| {
        folder.join("report.html").exists() && RESULTS.iter().any(|name| folder.join(name).exists())
    };
    let mut files = files_below(folder)?;
    files.retain(|file| {
        !stem(file).starts_with("~$")
            && !file.ancestors().skip(1).take_while(|&inner| inner != folder).any(holds_results)
    });
    Ok(files)
}

/// `path` itself, or the data files at any depth below it, sorted.
pub(crate) fn data_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let files = Vec::from_iter(user_files(path)?.into_iter().filter(|file| is_data(file)));
    if files.is_empty() {
        let cause = format!("the folder holds no file that ends in .{}", EXTENSIONS.join(", ."));
        return Err(Error::file(path, cause));
    }
    Ok(files)
}

/// Every file that is not hidden, at any depth below `folder`, sorted.
pub(crate) fn files_below(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    collect(folder, &mut files).map_err(|error| Error::file(folder, error))?;
    files.sort();
    Ok(files)
}

fn collect(folder: &Path, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_name().to_string_lossy().starts_with('.') {
            continue;
        }
        // A link to a folder is not followed, since it could lead in a circle.
        if entry.file_type()?.is_dir() {
            collect(&path, files)?;
        } else {
            files.push(path);
        }
    }
    Ok(())
}
