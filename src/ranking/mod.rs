//! From verdicts to leaderboards, with Bradley-Terry.

pub(crate) mod agree;
pub(crate) mod align;
pub(crate) mod board;
pub(crate) mod ratings;
#[cfg(test)]
pub(crate) mod simulation;
