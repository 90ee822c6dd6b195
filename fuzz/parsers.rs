//! Fuzzes the parsers that `PARSER` names. They share one binary, to be linked once.
#![no_main]

use std::sync::LazyLock;

use dikast::fuzzing::{citations, gguf, layouts, verdicts};

static CHECK: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("PARSER").as_deref() {
    Ok("citations") => citations,
    Ok("verdicts") => verdicts,
    Ok("layouts") => layouts,
    Ok("gguf") => gguf,
    _ => panic!("set PARSER to citations, verdicts, layouts or gguf"),
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| CHECK(bytes));
