//! The ranking commands, run as a user runs them.

mod arena;
mod audit;
mod cases;
mod claims;
mod conclusions;
mod config;
mod evidence;
#[cfg(unix)]
mod faults;
mod grade;
#[cfg(unix)]
mod guide;
mod input;
mod judges;
mod library;
mod library_calls;
mod limits;
mod manual;
mod media;
mod panel;
mod public_data;
mod rank;
mod real_models;
mod run_folder;
mod shards;
mod slices;
mod store;
mod stored;
#[path = "../support/mod.rs"]
mod support;
mod surrogate;
mod verify;
mod why;
