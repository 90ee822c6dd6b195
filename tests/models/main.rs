//! `dikast score`, `models`, `tune` and `generate`, run as a user would.

mod caching;
mod cards;
mod doctor;
mod generating;
mod gguf;
#[cfg(feature = "hub")]
mod hub;
#[cfg(feature = "hub")]
mod hub_server;
mod limits;
mod parity;
mod prompts;
mod quantised;
mod refusals;
mod rows;
mod side_files;
#[path = "../support/mod.rs"]
mod support;
mod tuning;
