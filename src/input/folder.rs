//! The data files that a path stands for.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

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

/// Each file that `paths` stand for, and whether it was found in a folder.
pub(super) fn expanded(paths: &[PathBuf]) -> Result<Vec<(PathBuf, bool)>> {
    let mut files = Vec::new();
    for path in paths {
        files.extend(data_files(path)?.into_iter().map(|file| (file, path.is_dir())));
    }
    Ok(files)
}

/// `path` itself, or the data files at any depth below it, sorted. Hidden files, Excel's locks and
/// results that were written there are left out.
pub(crate) fn data_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = files_below(path)?;
    let holds_results = |folder: &Path| {
        folder.join("report.html").exists() && RESULTS.iter().any(|name| folder.join(name).exists())
    };
    files.retain(|file| {
        extension(file).is_some_and(|found| EXTENSIONS.contains(&found.as_str()))
            && !stem(file).starts_with("~$")
            && !file.ancestors().skip(1).take_while(|&folder| folder != path).any(holds_results)
    });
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
