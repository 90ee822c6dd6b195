//! Trains a low-rank adapter through the same model code that scores.
//!
//! [`autograd`] wraps any backend, adds the adapter to its products, and records a tape for the
//! backward pass. The weights that are learnt, and the optimiser, stay in f32 on the host.

mod autograd;
mod batching;
mod dropout;
mod example;
mod lora;
mod optimiser;
mod parameters;
mod trainer;

pub(crate) use self::batching::batches;
pub(crate) use self::example::{Target, TrainingExample, mean_loss};
pub(crate) use self::optimiser::{AdamW, Schedule};
pub(crate) use self::parameters::{Parameters, fresh_adapter};
pub(crate) use self::trainer::{TrainOptions, Trainer, load_trainer};
