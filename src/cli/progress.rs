//! Progress on standard error: a bar in a terminal, and a line now and then in a log.
//!
//! A thread of its own draws it, so that a step shows even while its count stands still.

use std::io::IsTerminal;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, HumanCount, HumanDuration, ProgressBar, ProgressStyle};

use super::output;
use crate::progress::{Progress, Unit};
use crate::report::terminal::inert;

/// The time between lines where there is no terminal to redraw.
const LOG_INTERVAL: Duration = Duration::from_secs(20);
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);
/// Work that ends sooner is not shown.
const WORTH_SHOWING: Duration = Duration::from_secs(2);

/// The process has one standard error, so every `Display` shares one state.
pub(super) struct Display;

#[derive(Default)]
pub(super) struct State {
    /// Each is a part of the one before it.
    steps: Vec<Running>,
    bar: Option<ProgressBar>,
    last_line: Option<Instant>,
}

fn state() -> MutexGuard<'static, State> {
    static STATE: Mutex<State> =
        Mutex::new(State { steps: Vec::new(), bar: None, last_line: None });
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes the bar off the terminal while `print` writes.
pub(super) fn suspend<T>(print: impl FnOnce() -> T) -> T {
    let bar = state().bar.clone();
    match bar {
        Some(bar) => bar.suspend(print),
        None => print(),
    }
}

struct Running {
    label: String,
    unit: Unit,
    total: u64,
    done: u64,
    started: Instant,
}

impl Running {
    fn amount(&self, amount: u64) -> String {
        match self.unit {
            Unit::Bytes => HumanBytes(amount).to_string(),
            things => format!("{} {things:?}", HumanCount(amount)).to_lowercase(),
        }
    }

    /// The rate as words to append. One below 1 a second would be printed as 0.
    fn rate(&self, elapsed: Duration) -> String {
        match (self.done as f64 / elapsed.as_secs_f64()) as u64 {
            0 => String::new(),
            rate => format!(", {}/s", self.amount(rate)),
        }
    }

    fn status(&self, elapsed: Duration) -> String {
        let Self { label, total, done, .. } = self;
        match (*done, *total) {
            (0, 0) => format!("{label}: {} so far", HumanDuration(elapsed)),
            (0, _) => format!("{label}: 0% of {}", self.amount(*total)),
            (_, 0) => format!("{label}: {}{}", self.amount(*done), self.rate(elapsed)),
            _ => {
                let left = elapsed.as_secs_f64() * total.saturating_sub(*done) as f64;
                format!(
                    "{label}: {}% of {}{}, {} left",
                    (100 * done / total).min(100),
                    self.amount(*total),
                    self.rate(elapsed),
                    HumanDuration(Duration::from_secs(left as u64 / done))
                )
            }
        }
    }

    /// One that counts nothing only fills the silence between its parts.
    fn counts(&self) -> bool {
        self.total > 0 || self.done > 0
    }

    fn summary(&self, elapsed: Duration) -> String {
        let (label, time) = (&self.label, HumanDuration(elapsed));
        format!("{label}: {} in {time}{}", self.amount(self.done), self.rate(elapsed))
    }
}

impl State {
    pub fn begin(&mut self, label: &str, total: u64, unit: Unit) {
        self.steps.push(Running {
            label: label.into(),
            unit,
            total,
            done: 0,
            started: Instant::now(),
        });
    }

    pub fn advance(&mut self, amount: u64) {
        self.steps.last_mut().into_iter().for_each(|step| step.done += amount);
    }

    pub fn shorten(&mut self, amount: u64) {
        if let Some(step) = self.steps.last_mut() {
            step.total = step.total.saturating_sub(amount);
        }
    }

    /// The words for the steps that are worth showing, and the share of the outermost that is done.
    pub fn status(&self, now: Instant) -> Option<(String, Option<f64>)> {
        let &&Running { total, done, .. } = self.shown(now).first()?;
        let share = (total > 0).then(|| (done as f64 / total as f64).min(1.0));
        Some((self.statuses(now).join("; "), share))
    }

    /// The steps that have lasted long enough, the outermost first.
    fn shown(&self, now: Instant) -> Vec<&Running> {
        let lasting = self.steps.iter().filter(|step| now - step.started >= WORTH_SHOWING);
        let mut steps = Vec::from_iter(lasting);
        let innermost = steps.pop();
        steps.into_iter().filter(|step| step.counts()).chain(innermost).collect()
    }

    fn statuses(&self, now: Instant) -> Vec<String> {
        self.shown(now).iter().map(|step| step.status(now - step.started)).collect()
    }

    fn line_due(&mut self, now: Instant) -> Option<String> {
        let is_due = self.last_line.is_none_or(|last| now - last >= LOG_INTERVAL);
        let (line, _) = self.status(now).filter(|_| is_due)?;
        self.last_line = Some(now);
        Some(line)
    }

    fn draw(&mut self, now: Instant) {
        let Some(&&Running { total, done, .. }) = self.shown(now).first() else { return };
        let lines = Vec::from_iter(self.statuses(now).iter().map(|line| inert(line)));
        let style =
            ProgressStyle::with_template(if total == 0 { "{msg}" } else { "{bar:30}\n{msg}" });
        let bar = self.bar.get_or_insert_with(ProgressBar::no_length);
        bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        bar.update(|bar| {
            bar.set_len(total);
            bar.set_pos(done);
        });
        bar.set_message(lines.join("\n"));
    }

    /// Ends the innermost step, and gives the line that it leaves behind, if any.
    pub fn end(&mut self, now: Instant) -> Option<String> {
        let step = self.steps.pop()?;
        if self.steps.is_empty() {
            self.bar.take().inspect(ProgressBar::finish_and_clear);
        }
        let is_told = step.done > 0 && !self.steps.iter().any(Running::counts);
        let elapsed = now - step.started;
        (is_told && elapsed >= WORTH_SHOWING).then(|| step.summary(elapsed))
    }
}

fn keep_showing() {
    let is_terminal = std::io::stderr().is_terminal();
    loop {
        std::thread::sleep(REDRAW_INTERVAL);
        if is_terminal {
            state().draw(Instant::now());
        } else {
            let line = state().line_due(Instant::now());
            line.inspect(|line| output::note(line));
        }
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
        static THREAD: Once = Once::new();
        // The work goes on even if no thread can be had to show it.
        THREAD.call_once(|| drop(std::thread::Builder::new().spawn(keep_showing)));
        state().begin(label, total, unit);
    }

    fn advance(&self, amount: u64) {
        state().advance(amount);
    }

    fn shorten(&self, amount: u64) {
        state().shorten(amount);
    }

    fn end(&self) {
        let line = state().end(Instant::now());
        line.inspect(|line| output::note(line));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_gets_a_line_after_two_seconds_then_now_and_then_and_one_at_the_end() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let step = |label: &str, unit, total, done, started| Running {
            label: label.into(),
            unit,
            total,
            done,
            started,
        };
        let steps = vec![
            step("score", Unit::Parts, 0, 0, start),
            step("scoring", Unit::Rows, 4000, 1000, start),
        ];
        let mut state = State { steps, bar: None, last_line: None };
        assert_eq!(state.line_due(at(1)), None);
        let first = "scoring: 25% of 4,000 rows, 500 rows/s, 6 seconds left";
        assert_eq!(state.line_due(at(2)).unwrap(), first);
        assert_eq!(state.line_due(at(10)), None);

        state.steps.push(step("loading", Unit::Bytes, 0, 0, at(20)));
        assert!(state.line_due(at(25)).unwrap().ends_with("left; loading: 5 seconds so far"));
        assert_eq!(state.end(at(30)), None);
        assert_eq!(state.end(at(50)).unwrap(), "scoring: 1,000 rows in 50 seconds, 20 rows/s");

        state.steps.push(step("reading", Unit::Rows, 0, 10, at(50)));
        assert_eq!(state.line_due(at(51)).unwrap(), "score: 51 seconds so far");
        assert_eq!(state.end(at(51)), None);
    }
}
