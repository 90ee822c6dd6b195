//! Which text and pages each job's report has.

use super::format::{range, signed};
use super::page::{audit_page, claims_page, excerpt, grade_page, page};
use super::tables::{self, Table};
use super::{audit_tables, claims_tables, export, grade_tables, terminal, training};
use crate::arena::plan::Plan;
use crate::arena::run::compare::Comparison;
use crate::arena::run::{CSV, MARKDOWN};
use crate::caveat::Caveats;
use crate::job::{JobReport, Render};
use crate::ranking::board::Board;
use crate::ranking::boards::Boards;
use crate::store::REPORT;
use crate::tune::{head, lora};
use crate::{arena, audit, claims, grade};

fn standings(board: &Board) -> impl Iterator<Item = Table> {
    board.groups().map(|group| tables::standings(group, board))
}

/// A comparison for a notebook, under the first paragraph of its text.
fn compared(
    comparison: &impl Render,
    caveats: &Caveats,
    [system, other]: [&String; 2],
    difference: String,
    interval: String,
) -> Option<String> {
    let gate = comparison.passed().map_or("", |passed| if passed { "passed" } else { "FAILED" });
    let row = [system.clone(), other.clone(), difference, interval, gate.into()];
    let table = Table::new(["System", "Against", "Difference", "95% interval", "Gate"], [row]);
    excerpt(comparison.text().split("\n\n").next()?, caveats, [table])
}

impl Render for arena::Report {
    fn text(&self) -> String {
        terminal::leaderboard(&self.leaderboard)
    }

    fn html(&self) -> Option<String> {
        let board = &self.leaderboard.boards.overall;
        excerpt(&self.leaderboard.conclusion, &board.caveats, standings(board))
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

    fn html(&self) -> Option<String> {
        let results = &self.results;
        excerpt(
            &results.summary(),
            &results.caveats,
            [grade_tables::means(results), grade_tables::corrected(results)],
        )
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

    fn html(&self) -> Option<String> {
        excerpt(&self.audit.conclusion, &self.audit.caveats, [audit_tables::models(&self.audit)])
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

    fn html(&self) -> Option<String> {
        let results = &self.results;
        let tables =
            claims_tables::central(results).into_iter().chain(claims_tables::baselines(results));
        excerpt(&results.conclusion, &results.caveats, tables)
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

    fn html(&self) -> Option<String> {
        excerpt(&self.overall.conclusion(), &self.overall.caveats, standings(&self.overall))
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

    fn html(&self) -> Option<String> {
        compared(
            self,
            &self.caveats,
            [&self.model_a, &self.model_b],
            signed(self.difference),
            range(self.low, self.high),
        )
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

    fn html(&self) -> Option<String> {
        let Self { difference, low, high, .. } = self;
        let old = format!("the old run's {}", self.old_system);
        compared(
            self,
            &self.caveats,
            [&self.system, &old],
            format!("{difference:+.3}"),
            format!("{low:+.3} to {high:+.3}"),
        )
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

    fn html(&self) -> Option<String> {
        if let Self::Whole(report) = self { report.html() } else { None }
    }

    fn warnings(&self) -> &[String] {
        match self {
            Self::Whole(report) => report.warnings(),
            Self::Shard { warnings, .. } => warnings,
        }
    }
}
