//! Results as text, tables and a page. Nothing here prints or runs a model.

mod audit_tables;
mod claims_tables;
pub(crate) mod export;
mod format;
mod grade_tables;
mod methods;
pub(crate) mod page;
mod render;
mod run_tables;
mod slice_tables;
mod tables;
pub(crate) mod terminal;
pub(crate) mod training;
mod why_tables;
