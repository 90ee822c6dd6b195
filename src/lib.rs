//! Runs open-weight judge, reward, reranker and NLI models in-process, and turns their verdicts
//! into a ranking with intervals.

mod cache;
mod cli;
mod engine;
mod error;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod input;
mod limits;
mod load;
mod media;
mod nn;
mod ops;
mod outcome;
mod progress;
mod record;
mod report;
mod score;
mod stats;
mod text;
mod train;
mod workflow;

pub use cli::main;
pub use error::{Error, Result};
pub use outcome::Outcome;
