//! Progress on standard error: a bar in a terminal, and a line now and then in a log.

use std::io::IsTerminal;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, HumanCount, HumanDuration, ProgressBar, ProgressStyle};

use super::output;
use crate::progress::{Progress, Unit};

/// The time between lines where there is no terminal to redraw.
const LOG_INTERVAL: Duration = Duration::from_secs(20);
/// Work that ends sooner leaves no line behind.
const WORTH_A_LINE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Display(Mutex<Option<Stage>>);

struct Stage {
    label: String,
    unit: Unit,
    bar: ProgressBar,
    last_line: Instant,
}

impl Stage {
    fn amount(&self, amount: u64) -> String {
        match self.unit {
            Unit::Tokens => format!("{} tokens", HumanCount(amount)),
            Unit::Bytes => HumanBytes(amount).to_string(),
        }
    }

    fn per_second(&self) -> f64 {
        self.bar.position() as f64 / self.bar.elapsed().as_secs_f64().max(1e-3)
    }

    fn status(&self) -> String {
        let (total, rate) = (self.bar.length().unwrap_or(0), self.per_second());
        let left = Duration::from_secs_f64(
            total.saturating_sub(self.bar.position()) as f64 / rate.max(1e-3),
        );
        let percent = (100 * self.bar.position() / total.max(1)).min(100);
        format!(
            "{percent}% of {}, {}/s, {} left",
            self.amount(total),
            self.amount(rate as u64),
            HumanDuration(left)
        )
    }
}

impl Display {
    fn with(&self, update: impl FnOnce(&mut Option<Stage>)) {
        update(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner));
    }
}

impl Progress for Display {
    fn note(&self, text: &str) {
        output::note(text);
    }

    fn warn(&self, text: &str) {
        output::warn(text);
    }

    fn begin(&self, label: &str, total: u64, unit: Unit) {
        let style = ProgressStyle::with_template("{prefix}\n{bar:30} {msg}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(total).with_style(style).with_prefix(label.to_owned());
        bar.tick();
        self.with(|stage| {
            *stage = Some(Stage { label: label.to_owned(), unit, bar, last_line: Instant::now() })
        });
    }

    fn advance(&self, amount: u64) {
        self.with(|stage| {
            let Some(stage) = stage else { return };
            stage.bar.inc(amount);
            if std::io::stderr().is_terminal() {
                stage.bar.set_message(stage.status());
            } else if stage.last_line.elapsed() >= LOG_INTERVAL {
                stage.last_line = Instant::now();
                output::note(&format!("{}: {}", stage.label, stage.status()));
            }
        });
    }

    fn shorten(&self, amount: u64) {
        self.with(|stage| stage.iter().for_each(|stage| stage.bar.dec_length(amount)));
    }

    fn end(&self) {
        self.with(|stage| {
            let Some(stage) = stage.take() else { return };
            let (done, rate, elapsed) = (
                stage.amount(stage.bar.position()),
                stage.amount(stage.per_second() as u64),
                stage.bar.elapsed(),
            );
            stage.bar.finish_and_clear();
            if elapsed >= WORTH_A_LINE {
                output::note(&format!(
                    "{}: {done} in {}, {rate}/s",
                    stage.label,
                    HumanDuration(elapsed)
                ));
            }
        });
    }
}
