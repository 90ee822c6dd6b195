//! `report.html`: one file, with no script, that loads nothing. `maud` escapes every value.

mod audit;
mod charts;
mod claims;
mod frame;
mod grade;
mod run;

pub(crate) use self::audit::audit_page;
pub(crate) use self::claims::claims_page;
pub(crate) use self::grade::grade_page;
pub(crate) use self::run::page;
