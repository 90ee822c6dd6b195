//! How long work tells of its progress, without printing anything itself.

/// Receives the progress of long work.
pub(crate) trait Progress: Send + Sync {
    /// Says what is going on.
    fn note(&self, text: &str);
    /// Gives a warning early, so that the user can stop before the long work.
    fn warn(&self, text: &str);
    /// A new piece of work starts; it replaces any earlier one.
    fn begin(&self, label: &str, total: u64, unit: Unit);
    fn advance(&self, amount: u64);
    /// Less work remains than was expected, as when generation stops before its limit.
    fn shorten(&self, amount: u64);
    fn end(&self);
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Unit {
    Tokens,
    #[cfg_attr(not(feature = "hub"), allow(dead_code))]
    Bytes,
}

/// An estimated time, in a unit that suits it.
pub(crate) fn duration(seconds: f64) -> String {
    match seconds {
        s if s < 100.0 => format!("{s:.0} s"),
        s if s < 6000.0 => format!("{:.0} min", s / 60.0),
        s => format!("{:.1} h", s / 3600.0),
    }
}
