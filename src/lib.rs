//! Runs open-weight judge, reward, reranker and NLI models in-process, and turns their verdicts
//! into a ranking with intervals.
//!
//! [`Model`] scores texts, [`rank`] ranks verdicts, [`run`] runs a job, and [`main`] is the whole
//! command line. `examples/rank_answers.rs` uses the first two.

mod arena;
mod audit;
mod cache;
mod cancel;
mod caveat;
mod claims;
mod cli;
mod engine;
mod error;
mod features;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod generate;
mod grade;
mod input;
mod job;
mod library;
mod limits;
mod load;
mod media;
mod nn;
mod ops;
mod outcome;
mod progress;
mod ranking;
mod record;
mod report;
mod score;
mod score_rows;
mod stats;
mod store;
mod surrogate;
mod text;
mod train;
mod tune;

pub use cli::{Call, Keywords, main, main_with};
pub use error::{Error, Result};
pub use library::{Model, Options, Ranking, Report, Standing, Verdict, rank, run};
pub use outcome::Outcome;
