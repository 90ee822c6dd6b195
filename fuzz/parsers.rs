//! Fuzzes the parsers that `PARSER` names. They share one binary, to be linked once.
#![no_main]

use std::sync::LazyLock;

use dikast::fuzzing::{citations, layouts, verdicts};

static CHECK: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("PARSER").as_deref() {
    Ok("citations") => citations,
    Ok("verdicts") => verdicts,
    Ok("layouts") => layouts,
    _ => panic!("set PARSER to citations, verdicts or layouts"),
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| CHECK(bytes));
