//! Statistics: pure functions on numbers. Every random choice comes from a seeded stream of its
//! own, so neither the thread count nor the platform changes a result.

pub(crate) mod agreement;
pub(crate) mod bootstrap;
pub(crate) mod bounded;
pub(crate) mod bradley_terry;
pub(crate) mod calibration;
pub(crate) mod concordance;
mod conjugate_gradient;
pub(crate) mod contrast;
pub(crate) mod correction;
pub(crate) mod estimate;
pub(crate) mod forest;
pub(crate) mod gate;
pub(crate) mod graph;
mod lbfgs;
pub(crate) mod linear_reward;
pub(crate) mod power;
pub(crate) mod random;
pub(crate) mod simultaneous;
pub(crate) mod summary;
pub(crate) mod threshold;
pub(crate) mod tournament;
mod tree;
