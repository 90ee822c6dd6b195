//! `dikast score`, `models`, `tune` and `generate`, run as a user would.

mod caching;
mod cards;
mod doctor;
mod generating;
#[cfg(feature = "hub")]
mod hub;
mod parity;
mod refusals;
mod rows;
#[path = "../support/mod.rs"]
mod support;
mod tuning;
