//! What scoring one item gives: a value, or the reason why there is none.

/// Why two responses that a model scores alone cannot be compared.
pub(crate) const MADE_IDENTICAL: &str =
    "the responses differ only in text that was cut, so they were made identical";

/// The result for one item. A failure is never a zero, a tie or NaN.
#[derive(Debug, Clone, PartialEq)]
pub enum Outcome<T> {
    /// The item was scored.
    Scored {
        /// The score.
        value: T,
        /// Tokens removed from the input to fit the model; 0 when it was read whole.
        cut_tokens: usize,
    },
    /// The item could not be scored, for this reason. Like faults have the same wording, so
    /// they can be counted by reason.
    Unscored(String),
}

impl<T> Outcome<T> {
    /// The score, if there is one.
    pub fn value(&self) -> Option<&T> {
        match self {
            Self::Scored { value, .. } => Some(value),
            Self::Unscored(_) => None,
        }
    }

    pub(crate) fn map<U>(self, change: impl FnOnce(T) -> U) -> Outcome<U> {
        match self {
            Self::Scored { value, cut_tokens } => {
                Outcome::Scored { value: change(value), cut_tokens }
            }
            Self::Unscored(reason) => Outcome::Unscored(reason),
        }
    }
}
