//! The gated delta rule of Qwen3.5's linear attention, and the paths that its state takes through
//! a prefix tree.
//!
//! Queries, keys and values pass a short causal convolution and SiLU, and each head's query and key
//! are scaled to length 1. A value head then takes each token into its matrix `S`:
//!
//! ```text
//! S *= exp(-exp(log_rate) * softplus(a + step_bias))
//! S += k (sigmoid(b) * (v - Sᵀk))ᵀ
//! output = rms_norm(Sᵀq / sqrt(key_size))
//! ```

use std::ops::Range;

use super::{KeyRun, Load, Span};

/// Tokens that the convolution reads: a row's own and those before it.
pub(crate) const TAPS: usize = 4;
/// Added to the squared length of a query or key.
pub(super) const LENGTH_EPSILON: f32 = 1e-6;

/// How a projected row divides: all queries, all keys, all values, each head's `a`, each head's `b`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct DeltaHeads {
    pub key: usize,
    /// A multiple of `key`: value head `h` reads query and key head `h / (value / key)`.
    pub value: usize,
    pub key_size: usize,
    pub value_size: usize,
}

impl DeltaHeads {
    pub fn value_width(self) -> usize {
        self.value * self.value_size
    }

    /// The columns that are convolved.
    pub fn channels(self) -> usize {
        2 * self.key * self.key_size + self.value_width()
    }

    pub fn projected_width(self) -> usize {
        self.channels() + 2 * self.value
    }

    /// The columns of a value head's query, key and value.
    pub(super) fn columns(self, head: usize) -> [Range<usize>; 3] {
        let (first, keys) =
            (head / (self.value / self.key) * self.key_size, self.key * self.key_size);
        let value = 2 * keys + head * self.value_size;
        [
            first..first + self.key_size,
            keys + first..keys + first + self.key_size,
            value..value + self.value_size,
        ]
    }

    pub(super) fn head_channels(self) -> usize {
        2 * self.key_size + self.value_size
    }

    /// The f32 numbers of one value head's state: `S`, then the convolution's last inputs.
    pub fn state_size(self) -> usize {
        self.key_size * self.value_size + (TAPS - 1) * self.head_channels()
    }
}

/// The weights of one layer's rule.
pub(crate) struct Delta<L: Load> {
    pub heads: DeltaHeads,
    /// `[TAPS, channels]`, the earliest token first.
    pub convolution: L::Vector,
    /// One for each value head.
    pub log_rates: L::Vector,
    pub step_biases: L::Vector,
    /// The weight of the norm over each head's output.
    pub norm: L::Vector,
    pub epsilon: f32,
}

/// Neighbouring rows of one sequence, with no fork between them.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Segment {
    pub rows: Range<usize>,
    /// The state that it starts from; `None` at the start of a sequence.
    pub from: Option<usize>,
    /// The state that receives its last, if anything goes on from there.
    pub to: Option<usize>,
}

/// Segments that cover a batch's rows in order. Each comes after the one that it starts from.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Segments {
    list: Vec<Segment>,
    /// States below this outlive the pass, for generation to go on from.
    kept: usize,
    /// States from `kept` on are those at forks, and last for one layer.
    forks: usize,
}

impl Segments {
    pub const NONE: Self = Self { list: Vec::new(), kept: 0, forks: 0 };

    /// Cuts `spans`, whose rows lie in `slots`, wherever another starts from them.
    pub fn of_tree(spans: &[Span], slots: &[u32]) -> Self {
        let parent = |span: &Span| {
            let run = KeyRun::first(&span.keys, span.position).pop()?;
            Some(slots.partition_point(|&slot| (slot as usize) < run.slot + run.len - 1))
        };
        let mut forks: Vec<usize> = spans.iter().filter_map(parent).collect();
        forks.sort_unstable();
        forks.dedup();
        let state_after = |row: usize| forks.binary_search(&row).ok();

        let mut list = Vec::new();
        for span in spans {
            let (mut start, mut from) = (span.rows.start, parent(span).and_then(state_after));
            while start < span.rows.end {
                let fork = forks.get(forks.partition_point(|&row| row < start));
                let end = fork.map_or(span.rows.end, |row| span.rows.end.min(row + 1));
                let to = state_after(end - 1);
                list.push(Segment { rows: start..end, from, to });
                (start, from) = (end, to);
            }
        }
        Self { list, kept: 0, forks: forks.len() }
    }

    /// For a pass of generation, with no rows yet. All passes that share states must keep as many.
    pub fn keeping(kept: usize) -> Self {
        Self { kept, ..Self::NONE }
    }

    /// Adds `len` rows between two kept states. No earlier segment may read `to`, unless this one
    /// follows from it.
    pub fn push(&mut self, len: usize, from: Option<usize>, to: usize) {
        assert!(len > 0 && from.unwrap_or(0).max(to) < self.kept);
        let start = self.list.last().map_or(0, |last| last.rows.end);
        self.list.push(Segment { rows: start..start + len, from, to: Some(to) });
    }

    pub fn list(&self) -> &[Segment] {
        &self.list
    }

    pub(super) fn kept(&self) -> usize {
        self.kept
    }

    pub(super) fn forks(&self) -> usize {
        self.forks
    }
}
