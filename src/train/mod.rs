//! Trains a low-rank adapter through the same model code that scores.
//!
//! [`taped`] wraps any backend, adds the adapter to its products, and notes how to take each
//! operation back. The weights that are learnt, and the optimiser, stay in f32 on the host.

mod course;
mod dropout;
mod example;
mod joint;
mod optimiser;
mod parameters;
mod taped;
mod trainer;

pub(crate) use self::course::batches;
pub(crate) use self::example::{Target, TrainingExample, mean_loss};
pub(crate) use self::optimiser::{AdamW, Schedule};
pub(crate) use self::parameters::{Parameters, fresh_adapter};
pub(crate) use self::trainer::{TrainOptions, Trainer, load_trainer};
