//! Which text and pages each job's report has.

use super::page::{audit_page, claims_page, grade_page, page};
use super::{export, terminal, training};
use crate::arena::plan::Plan;
use crate::arena::run::compare::Comparison;
use crate::arena::run::{CSV, MARKDOWN};
use crate::job::{JobReport, Render};
use crate::ranking::board::Boards;
use crate::store::REPORT;
use crate::tune::{head, lora};
use crate::{arena, audit, claims, grade};

impl Render for arena::Report {
    fn text(&self) -> String {
        terminal::leaderboard(&self.leaderboard)
    }

    fn warnings(&self) -> &[String] {
        &self.leaderboard.boards.overall.caveats.warnings
    }

    fn pages(&self) -> Vec<(&'static str, String)> {
        let Self { leaderboard, manifest, records, exports, .. } = self;
        let exports = exports.iter().map(|it| (it.file(), it.rows(records, &manifest.job.method)));
        let pages = [
            (REPORT, page(leaderboard, manifest, records)),
            (MARKDOWN, export::markdown(leaderboard, manifest)),
            (CSV, export::csv(leaderboard)),
        ];
        pages.into_iter().chain(exports).collect()
    }
}

impl Render for grade::Report {
    fn text(&self) -> String {
        terminal::grades(&self.results)
    }

    fn warnings(&self) -> &[String] {
        &self.results.caveats.warnings
    }

    fn pages(&self) -> Vec<(&'static str, String)> {
        let Self { results, manifest, details } = self;
        vec![
            (REPORT, grade_page(results, manifest, details)),
            (grade::folder::MARKDOWN, export::grades_markdown(results, manifest)),
            (grade::folder::CSV, export::grades_csv(results)),
        ]
    }
}

impl Render for audit::job::Report {
    fn text(&self) -> String {
        terminal::audit(&self.audit)
    }

    fn warnings(&self) -> &[String] {
        &self.audit.caveats.warnings
    }

    fn pages(&self) -> Vec<(&'static str, String)> {
        vec![(REPORT, audit_page(self))]
    }
}

impl Render for claims::Report {
    fn text(&self) -> String {
        terminal::claims(&self.results)
    }

    fn warnings(&self) -> &[String] {
        &self.results.caveats.warnings
    }

    fn pages(&self) -> Vec<(&'static str, String)> {
        vec![(REPORT, claims_page(self))]
    }
}

impl Render for Boards {
    fn text(&self) -> String {
        terminal::boards(self)
    }

    fn warnings(&self) -> &[String] {
        &self.overall.caveats.warnings
    }
}

impl Render for Plan {
    fn text(&self) -> String {
        terminal::plan(self)
    }

    fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl Render for Comparison {
    fn text(&self) -> String {
        terminal::comparison(self)
    }

    fn warnings(&self) -> &[String] {
        &self.caveats.warnings
    }

    fn passed(&self) -> Option<bool> {
        self.gate.as_ref().map(|gate| gate.passed)
    }
}

impl Render for grade::compare::Comparison {
    fn text(&self) -> String {
        terminal::grade_comparison(self)
    }

    fn warnings(&self) -> &[String] {
        &self.caveats.warnings
    }

    fn passed(&self) -> Option<bool> {
        self.gate.as_ref().map(|gate| gate.passed)
    }
}

impl Render for head::Report {
    fn text(&self) -> String {
        training::head(self)
    }

    fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl Render for lora::Report {
    fn text(&self) -> String {
        training::lora(self)
    }

    fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl<R: Render> Render for JobReport<R> {
    fn text(&self) -> String {
        match self {
            Self::Whole(report) => report.text(),
            Self::Shard { shard, folder, .. } => {
                format!(
                    "Shard {shard} is finished. When all are, run: dikast merge {}",
                    folder.display()
                )
            }
        }
    }

    fn warnings(&self) -> &[String] {
        match self {
            Self::Whole(report) => report.warnings(),
            Self::Shard { warnings, .. } => warnings,
        }
    }
}
