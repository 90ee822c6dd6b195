//! `report.html` and the label sheet: single files that load nothing. `maud` escapes every value
//! of the summary, and the script gives users' text to the browser only as text.

mod audit;
mod charts;
mod claims;
mod explorer;
mod frame;
mod grade;
mod notebook;
mod run;
mod sheet;
mod texts;

pub(crate) use self::audit::audit_page;
pub(crate) use self::claims::claims_page;
pub(crate) use self::grade::grade_page;
pub(super) use self::notebook::excerpt;
pub(crate) use self::run::page;
pub(crate) use self::sheet::sheet;
