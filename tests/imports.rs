//! Imports between the top-level modules run one way.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// A module may import only from the layers below its own, so there can be no circle.
const LAYERS: &[&[&str]] = &[
    &["library"],
    &["cli", "fuzzing"],
    &["report"],
    &["grade"],
    &["arena", "audit", "generate", "score_rows", "tune"],
    &["surrogate"],
    &["features"],
    &["claims"],
    &["ranking"],
    &["job"],
    &["store"],
    &["score"],
    &["train"],
    &["engine"],
    &["load"],
    &["nn", "cache", "input"],
    &["ops", "media", "stats", "text"],
    &["record", "cancel"],
    &["caveat", "error", "limits", "outcome", "progress"],
];

fn layer(module: &str) -> usize {
    let found = LAYERS.iter().position(|layer| layer.contains(&module));
    found.unwrap_or_else(|| panic!("`{module}` is in no layer"))
}

/// The first name of each path that starts with `crate::`, and of each in a `crate::{...}`.
fn imported(code: &str) -> BTreeSet<&str> {
    fn first_name(path: &str) -> &str {
        let mut names = path.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_');
        names.next().unwrap()
    }
    let mut names = BTreeSet::new();
    for path in code.split("crate::").skip(1) {
        let Some(group) = path.strip_prefix('{') else {
            names.insert(first_name(path));
            continue;
        };
        let mut depth = 0;
        let items = group[..group.find(';').unwrap()].split(|c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            c == ',' && depth == 0
        });
        names.extend(items.map(first_name).filter(|name| !name.is_empty()));
    }
    names
}

/// The faults in the file or folder `path`, which lies `depth` modules below the crate's root.
fn faults(module: &str, path: &Path, depth: usize) -> Vec<String> {
    if let Ok(entries) = fs::read_dir(path) {
        return entries
            .flat_map(|entry| faults(module, &entry.unwrap().path(), depth + 1))
            .collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let code =
        Vec::from_iter(text.lines().filter(|line| !line.trim().starts_with("//"))).join("\n");
    let upwards = imported(&code)
        .into_iter()
        .filter(|&other| other != module && layer(other) <= layer(module));
    let mut found =
        Vec::from_iter(upwards.map(|other| format!("{} imports {other}", path.display())));
    let to_root = "super::".repeat(depth - usize::from(path.ends_with("mod.rs")));
    // A test module is one level further down, and may use `super::*`.
    let before_tests = code.split("mod tests {").next().unwrap();
    if before_tests.contains(&to_root) {
        found.push(format!("{} leaves its module by `super`", path.display()));
    }
    found
}

#[test]
fn each_module_imports_only_from_those_below_it() {
    let mut found = Vec::new();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
        let path = entry.unwrap().path();
        match path.file_stem().unwrap().to_str().unwrap() {
            "lib" | "main" => {}
            module => found.extend(faults(module, &path, 1)),
        }
    }
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn every_form_of_import_is_seen() {
    let code = "use crate::a::X;\nuse crate::{b, c::{Y, Z},\n    d::W,\n};\nlet x = crate::e::f();";
    assert_eq!(Vec::from_iter(imported(code)), ["a", "b", "c", "d", "e"]);
}
