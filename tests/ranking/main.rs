//! The ranking commands, run as a user runs them.

mod arena;
mod audit;
mod claims;
mod judges;
mod layouts;
mod media;
mod public_data;
mod rank;
mod real_models;
mod run_folder;
mod support;
mod surrogate;
