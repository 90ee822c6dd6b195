//! From what the user named (a file, a folder or a benchmark) to files.

use std::path::{Path, PathBuf};

use super::benchmark::Benchmark;
use super::languages::{ENGLISH, PROFILES};
use crate::error::{Error, Result, listed};
use crate::input::{
    ReadContext, Row, data_files, distinct_paths, is_known_language, language_code, rows_of_file,
    stem,
};

const MULTILINGUAL: &str = "CohereLabsCommunity/multilingual-reward-bench";
const FIRST: &str = "allenai/reward-bench";
const SECOND: &str = "allenai/reward-bench-2";
const FIRST_FILE: &str = "data/filtered-00000-of-00001.parquet";
const TEST_FILE: &str = "test-00000-of-00001.parquet";
/// Stands for the translation task in `--languages`, and is its folder in the data set.
pub(super) const TRANSLATION: &str = "translation";

/// Finds a file of a data set (`owner/name[@revision]`).
pub(crate) type Fetch<'a> = &'a dyn Fn(&str, &str) -> Result<PathBuf>;

pub(super) struct Source {
    pub path: PathBuf,
    /// The language of all its rows, whatever they say.
    pub language: Option<String>,
    pub in_folder: bool,
}

impl Source {
    pub fn for_each_row(
        &self,
        reading: &ReadContext,
        visit: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        rows_of_file(&self.path, self.in_folder, reading, visit).map(drop)
    }
}

#[derive(Default)]
pub(super) struct Sources {
    pub files: Vec<Source>,
    /// The benchmark that was asked for by name.
    pub benchmark: Option<Benchmark>,
    pub warnings: Vec<String>,
}

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// The language in a file's name, as in `heb_Hebr.jsonl` or `model-heb_Hebr-all.jsonl`.
pub(super) fn language_in_name(path: &Path) -> Option<String> {
    let stem = stem(path);
    let code = stem.trim_end_matches("-all").rsplit('-').next()?;
    // After a hyphen, a short code is more likely something else: gemma-2-9b-it is not Italian.
    (is_known_language(code) && (code == stem || code.contains('_'))).then(|| code.to_owned())
}

impl Sources {
    /// `wanted` are language codes; a named benchmark's other languages are not fetched.
    pub fn find(
        named: &[PathBuf],
        reading: &ReadContext,
        wanted: &[String],
        fetch: Fetch<'_>,
    ) -> Result<Self> {
        let mut sources = Self::default();
        for path in distinct_paths(named, reading) {
            let text = path.to_string_lossy();
            let (name, revision) = text.split_at(text.find('@').unwrap_or(text.len()));
            let (benchmark, repository) = match name.to_lowercase().as_str() {
                _ if path.exists() || name == "-" => {
                    sources.add_local(path)?;
                    continue;
                }
                "m-rewardbench" => (Benchmark::Multilingual, MULTILINGUAL),
                id if id.ends_with("/multilingual-reward-bench") => (Benchmark::Multilingual, name),
                "rewardbench" | FIRST => (Benchmark::First, FIRST),
                "rewardbench-2" | "rewardbench2" | SECOND => (Benchmark::Second, SECOND),
                _ => {
                    let cause = "there is no such file or folder, and it is none of m-rewardbench, \
                                 rewardbench and rewardbench-2";
                    return Err(Error::file(path, cause));
                }
            };
            if sources.benchmark.replace(benchmark).is_some() {
                return Err(Error::Usage("name one benchmark at a time".into()));
            }
            sources.add_benchmark(benchmark, &format!("{repository}{revision}"), wanted, fetch)?;
        }
        Ok(sources)
    }

    fn add_local(&mut self, path: &Path) -> Result<()> {
        let mut files = data_files(path)?;
        let in_folder = path.is_dir();
        if in_folder {
            // A benchmark's repository keeps older translations and unfiltered splits beside its own.
            let splits = ["test-", "test.", "filtered-", "filtered."];
            let is_split = |name: &str| splits.iter().any(|start| name.starts_with(start));
            let tests: [&dyn Fn(&str) -> bool; 2] = [&|name| name.ends_with(".parquet"), &is_split];
            let mut skipped = Vec::new();
            for test in tests {
                if files.iter().any(|file| test(file_name(file))) {
                    skipped.extend(files.extract_if(.., |file| !test(file_name(file))));
                }
            }
            let names = skipped.iter().filter_map(|file| file.strip_prefix(path).ok()?.to_str());
            self.warnings.extend((!skipped.is_empty()).then(|| {
                format!(
                    "{}: Parquet files and the test split come first, so these were not read: {}",
                    path.display(),
                    listed(names)
                )
            }));
        }
        self.files.extend(files.into_iter().map(|path| {
            let folder = path.parent().map(file_name);
            let language = folder.filter(|name| name.contains('_') && is_known_language(name));
            Source { language: language.map(str::to_owned), path, in_folder }
        }));
        Ok(())
    }

    fn add_benchmark(
        &mut self,
        benchmark: Benchmark,
        repository: &str,
        wanted: &[String],
        fetch: Fetch<'_>,
    ) -> Result<()> {
        let is_wanted = |code: &str| wanted.is_empty() || wanted.contains(&language_code(code));
        let mut add = |path, language: &str| {
            self.files.push(Source { path, language: Some(language.into()), in_folder: false })
        };
        match benchmark {
            Benchmark::First => add(fetch(repository, FIRST_FILE)?, "eng_Latn"),
            Benchmark::Second => add(fetch(repository, &format!("data/{TEST_FILE}"))?, "eng_Latn"),
            Benchmark::Multilingual | Benchmark::Plain => {
                for profile in PROFILES.iter().filter(|profile| is_wanted(profile.code)) {
                    add(fetch(repository, &format!("{}/{TEST_FILE}", profile.code))?, profile.code);
                }
                // It has no English of its own: RewardBench is what it was translated from.
                if is_wanted(ENGLISH) {
                    add(fetch(FIRST, FIRST_FILE)?, "eng_Latn");
                }
                if is_wanted(TRANSLATION) {
                    match fetch(repository, &format!("{TRANSLATION}/{TEST_FILE}")) {
                        Ok(path) => {
                            self.files.push(Source { path, language: None, in_folder: false })
                        }
                        Err(error) if wanted.is_empty() => {
                            self.warnings.push(format!("the translation task is left out: {error}"))
                        }
                        Err(error) => return Err(error),
                    }
                }
            }
        }
        Ok(())
    }
}
