//! The commands of `docs/guide.md`, run in a shell as they stand in the page.

use std::path::Path;
use std::process::Command;

use crate::support::*;

/// The commands before this heading download nothing.
const FIRST_WITH_MODELS: &str = "\n## 4. ";

/// Runs each `$` line of the `console` blocks in a copy of `examples/guide`. It must print the
/// lines below it, where `...` stands for any lines. It must succeed, unless `echo $?` follows.
fn follow(page: &str) {
    let sandbox = Sandbox::new();
    sandbox.copy("examples/guide", ".");
    let binaries = Path::new(env!("CARGO_BIN_EXE_dikast")).parent().unwrap().display();
    let path = format!("{binaries}:{}", std::env::var("PATH").unwrap());
    let page = page.replace("\\\n", "");
    let blocks = page.split("```console").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let steps: Vec<_> = blocks.flat_map(|block| block.split("\n$ ").skip(1)).collect();
    assert!(steps.len() >= 3, "the guide's commands were not found");

    let mut code = 0;
    for step in steps {
        let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
        assert!(code == 0 || command == "echo $?", "exit {code} before `{command}`");
        let output = Output::of(
            Command::new("sh")
                .args(["-c", &format!("(exit {code}); {command} 2>&1")])
                .current_dir(sandbox.path("."))
                .env("PATH", &path)
                .env("DIKAST_CACHE", sandbox.path("cache")),
        );
        let printed = output.stdout;
        assert!(matches(&lines(shown), &lines(&printed)), "`{command}` printed:\n{printed}");
        code = output.code;
    }
    assert_eq!(code, 0);
}

fn lines(text: &str) -> Vec<&str> {
    text.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect()
}

fn matches(shown: &[&str], printed: &[&str]) -> bool {
    match shown {
        [] => printed.is_empty(),
        ["...", rest @ ..] => (0..=printed.len()).any(|skip| matches(rest, &printed[skip..])),
        [line, rest @ ..] => printed.first() == Some(line) && matches(rest, &printed[1..]),
    }
}

fn page() -> String {
    std::fs::read_to_string(repository("docs/guide.md")).unwrap()
}

#[test]
fn the_guide_starts_as_it_says() {
    follow(page().split_once(FIRST_WITH_MODELS).unwrap().0);
}

#[test]
#[ignore = "downloads models"]
fn the_whole_guide_runs_as_it_says() {
    follow(&page());
}
