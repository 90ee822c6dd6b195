//! How much a batch may take of the memory that the weights leave.

use super::placement::Placement;
use crate::nn::Architecture;
use crate::ops::device::DeviceId;
use crate::ops::largest_store;

const MOST_SEQUENCES: usize = 256;
/// The CPU is busy long before its memory is full of keys, and other programs want that memory.
const MOST_SLOTS_ON_A_CPU: usize = 65_536;

/// The size of batches.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Budget {
    /// Tokens that keep the device busy. More only pay where they spare a long prefix.
    pub enough: usize,
    /// Tokens that fit in memory. A single longer request still runs, alone.
    pub most: usize,
    /// Tokens whose keys and values fit in memory for every layer, as generation needs.
    pub slots: usize,
    /// Sequences that generate together.
    pub sequences: usize,
    /// Whether the model has delta layers, whose states generation keeps as well.
    pub recurrent: bool,
}

/// The states that are kept, beside the sequences' own, at places where waiting prompts part.
pub(super) fn snapshots_for(sequences: usize) -> usize {
    sequences.min(16)
}

impl Budget {
    /// For the tightest of the stages. Sizes are rounded down, so that a little more or less free
    /// memory seldom changes the batches.
    pub fn new(architecture: &Architecture, copies: &[Vec<Placement>]) -> Self {
        let device = copies[0][0].device;
        let number = device.dtype.size_in_bytes();
        // `count` is given a stage, and the bytes that each of its lanes has for generation.
        let least = |count: &dyn Fn(&Placement, usize) -> usize| {
            let stages =
                copies.iter().flat_map(|copy| copy.iter().map(|stage| (stage, copy.len())));
            // Of the eighths that are left, one is for activations. Metal rounds each buffer up to a
            // power of two, and shares its memory with the host, as the CPU does.
            let eighths = if let DeviceId::Cuda(_) = device.id { 6 } else { 3 };
            let counts = stages
                .map(|(stage, lanes)| count(stage, stage.spare as usize / 8 * eighths / lanes));
            counts.min().unwrap_or(0)
        };
        let [projected, inner] = architecture.widths();
        let activations = (4 * architecture.hidden_size + 3 * projected + 4 * inner) * number;
        let most = least(&|stage, _| stage.spare as usize / 2 / activations);
        let most: usize = 1 << most.clamp(256, 32_768).ilog2();

        let states = |stage: &Placement, sequences: usize| {
            (sequences + snapshots_for(sequences)) * architecture.state_bytes(stage.layers.clone())
        };
        let sequences = least(&|stage, room| {
            let halved = std::iter::successors(Some(MOST_SEQUENCES), |count| Some(count / 2));
            halved
                .take_while(|&count| count > 1)
                .find(|&count| states(stage, count) <= room / 2)
                .unwrap_or(1)
        });
        let slots = least(&|stage, room| {
            let each = architecture.kept_numbers(stage.layers.clone()) * number;
            room.saturating_sub(states(stage, sequences)) / each.max(1)
        });
        let (enough, slots) = match device.id {
            // Each expert needs as many rows as a thread does, to pay for reading its weights.
            DeviceId::Cpu => (
                256 * rayon::current_num_threads().max(8).max(architecture.sparsity()),
                slots.min(MOST_SLOTS_ON_A_CPU),
            ),
            _ => (16_384, slots),
        };
        Self {
            enough: most.min(enough),
            most,
            slots: largest_store(slots.max(256)),
            sequences,
            recurrent: architecture.state_bytes(0..architecture.layer_count()) > 0,
        }
    }

    /// The prompt tokens in a pass of generation, which has most of the memory full of keys.
    pub fn piece(self) -> usize {
        self.enough.min(self.most.div_ceil(4))
    }

    /// The budget to retry with after `tokens` in `requests` did not fit.
    pub fn halved(self, tokens: usize, requests: usize) -> Self {
        let most = self.most.min(tokens / 2).max(1);
        Self {
            enough: self.enough.min(most),
            most,
            sequences: self.sequences.min(requests / 2).max(1),
            ..self
        }
    }
}
