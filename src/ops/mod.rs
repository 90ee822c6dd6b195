//! The operations that every model is written against. Devices differ here and nowhere else.
//!
//! [`plain`] states each operation in Candle, runs on any device and is the reference. [`cpu`]
//! holds the tuned kernels. A GPU's own kernels take the place of the plain forms once they
//! have passed [`self_check`].

pub(crate) mod cpu;
#[cfg(any(test, feature = "cuda"))]
mod cuda;
pub(crate) mod device;

mod adapted;
mod backward;
mod delta;
mod experts;
mod layout;
#[cfg(any(test, feature = "metal"))]
mod metal;
mod packing;
pub(crate) mod plain;
mod random_packed;
mod sampling;
pub(crate) mod self_check;
mod weight;

#[cfg(test)]
mod tests;

use candle_core::{Device, Tensor};

pub(crate) use adapted::Adapted;
pub(crate) use backward::{Attended, Backward};
pub(crate) use candle_core::Result;
pub(crate) use delta::{Delta, DeltaHeads, Segments, TAPS};
pub(crate) use experts::{Experts, Routing};
pub(crate) use layout::{KeyRun, SLOT_ALIGNMENT, Span, append_span, largest_store, slot_count};
pub(crate) use packing::{Levels, Number, Offset, Packing};
pub(crate) use sampling::{Draw, argmax};
pub(crate) use weight::{Affine, Part, Weight};

/// The form of a normalisation layer.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum NormKind {
    /// Divides by the root mean square.
    Rms,
    /// Subtracts the mean, then divides by the standard deviation.
    Layer,
}

/// A pointwise non-linearity.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Activation {
    Silu,
    /// The exact form, with the error function.
    Gelu,
    GeluTanh,
    Relu,
    Sigmoid,
    /// gpt-oss's `x * sigmoid(CLAMPED_SLOPE * x)`, of `x` cut off at [`CLAMPED_LIMIT`]. As a gate,
    /// it also cuts off the values, at either end, and adds 1 to them.
    ClampedSilu,
}

pub(crate) const CLAMPED_SLOPE: f32 = 1.702;
pub(crate) const CLAMPED_LIMIT: f32 = 7.0;

/// How a row of joined queries, keys and values divides into heads.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Heads {
    pub query: usize,
    /// Divides `query`: query head `h` reads key and value head `h / (query / key_value)`. It is 0
    /// in the rows of a layer that reads another's keys.
    pub key_value: usize,
    pub size: usize,
}

impl Heads {
    /// Query heads that share one key and value head.
    pub fn group(self) -> usize {
        self.query / self.key_value
    }

    pub fn query_width(self) -> usize {
        self.query * self.size
    }

    pub fn key_width(self) -> usize {
        self.key_value * self.size
    }

    pub fn joined_width(self) -> usize {
        self.query_width() + 2 * self.key_width()
    }

    /// The columns of the queries, the keys and the values.
    fn columns(self) -> [std::ops::Range<usize>; 3] {
        let (keys, values) = (self.query_width(), self.query_width() + self.key_width());
        [0..keys, keys..values, values..self.joined_width()]
    }
}

/// Which keys a query sees, and how their scores are scaled.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Attention {
    pub heads: Heads,
    /// Multiplies every score, relative terms included.
    pub scale: f32,
    /// Scaled scores become `cap * tanh(score / cap)`.
    pub soft_cap: Option<f32>,
    /// Hides the keys that follow a query.
    pub causal: bool,
    /// The greatest distance, in positions, at which a key is still seen. That is one less than
    /// a decoder's `sliding_window` in `config.json`.
    pub sliding_window: Option<usize>,
    /// Keys have a bias, which can make scores too large to round to 16 bits, as in Qwen2.5.
    pub biased: bool,
}

impl Attention {
    /// Every query sees every key, at the usual scale.
    pub fn unmasked(heads: Heads) -> Self {
        let scale = (heads.size as f32).sqrt().recip();
        Self { heads, scale, soft_cap: None, causal: false, sliding_window: None, biased: false }
    }

    /// The positions that a query at `position` sees, in a sequence of `key_count` keys.
    pub fn visible(&self, position: usize, key_count: usize) -> std::ops::Range<usize> {
        let window = self.sliding_window.unwrap_or(key_count);
        let last = if self.causal { position } else { position + window };
        position.saturating_sub(window)..key_count.min(last + 1)
    }
}

/// Turns the output layer's products into logits: `cap * tanh(product * scale / cap)`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct LogitScale {
    pub scale: f32,
    pub soft_cap: Option<f32>,
}

impl LogitScale {
    pub const NONE: Self = Self { scale: 1.0, soft_cap: None };

    pub fn apply(self, product: f32) -> f32 {
        let logit = product * self.scale;
        self.soft_cap.map_or(logit, |cap| cap * (logit / cap).tanh())
    }
}

/// DeBERTa's relative positions for one layer. With `b` the bucket of query position less key
/// position, `query · keys[b] + key · queries[b]` is added to a score.
pub(crate) struct RelativeWeights {
    /// `[buckets, heads * size]`.
    pub keys: Weight,
    /// `[buckets, heads * size]`.
    pub queries: Weight,
    /// The bucket of each distance from `-n` to `n`, never decreasing. Greater distances take
    /// the bucket at the nearer end.
    pub buckets: Vec<u32>,
}

/// The entry of a [`RelativeWeights::buckets`] table for a query and a key position.
fn bucket(buckets: &[u32], query: usize, key: usize) -> u32 {
    buckets[(buckets.len() / 2 + query).saturating_sub(key).min(buckets.len() - 1)]
}

/// Each row's rotary angles. Pair `i` is a head's elements `i` and `i + pairs`; elements from
/// `2 * pairs` on are not rotated.
pub(crate) struct Angles {
    /// `[rows, pairs]`, as is `sin`.
    pub cos: Vec<f32>,
    pub sin: Vec<f32>,
    pub pairs: usize,
    /// Multiplies each row's queries.
    pub query_scales: Option<Vec<f32>>,
}

/// What happens to the heads before attention, in this order.
pub(crate) struct HeadSteps<'a, O: Ops> {
    pub heads: Heads,
    /// For queries, keys and values. Each is as wide as one head, or as all of them together.
    pub norms: [Option<&'a O::Norm>; 3],
    /// Of queries and keys.
    pub rotation: Option<&'a O::Rotation>,
}

impl<O: Ops> HeadSteps<'_, O> {
    pub fn none(heads: Heads) -> Self {
        Self { heads, norms: [None; 3], rotation: None }
    }
}

/// Learned terms of attention's softmax.
pub(crate) enum ScoreTerms<L: Load> {
    Relative(L::Relative),
    /// For each query head, one more logit, which has no value.
    Sinks(L::Vector),
}

impl<L: Load> ScoreTerms<L> {
    fn relative(&self) -> Option<&L::Relative> {
        if let Self::Relative(relative) = self { Some(relative) } else { None }
    }

    fn sinks(&self) -> Option<&L::Vector> {
        if let Self::Sinks(sinks) = self { Some(sinks) } else { None }
    }
}

/// Brings weights into the form that a backend computes with.
pub(crate) trait Load {
    /// A weight matrix `[outputs, inputs]` with its optional bias, or an embedding table.
    type Matrix: Send + Sync;
    /// Matrices of one shape, one for each expert.
    type Matrices: Send + Sync;
    /// A few numbers, in f32 on every device.
    type Vector: Send + Sync;
    type Norm: Send + Sync;
    type Relative: Send + Sync;
    /// Each row's rotary angles.
    type Rotation: Send + Sync;

    fn load_matrix(&self, weights: Affine) -> Result<Self::Matrix>;
    /// A matrix inside a layer. Unlike a table, a router or a head, it may be multiplied in a
    /// narrower arithmetic, as may [`load_matrices`](Self::load_matrices).
    fn load_projection(&self, weights: Affine) -> Result<Self::Matrix> {
        self.load_matrix(weights)
    }
    fn load_matrices(&self, weights: Vec<Affine>) -> Result<Self::Matrices>;
    fn load_vector(&self, weight: Weight) -> Result<Self::Vector>;
    fn load_norm(&self, kind: NormKind, epsilon: f32, weights: Affine) -> Result<Self::Norm>;
    fn load_relative(&self, weights: RelativeWeights, heads: Heads) -> Result<Self::Relative>;
}

/// The operations of a transformer, on packed rows with no padding.
pub(crate) trait Ops: Load + Send + Sync + Sized {
    /// One row a token.
    type Activations: Send + Sync;
    /// One layer's keys and values, by slot. It grows to hold whatever is stored.
    type KeyValues: Default + Send + Sync;
    /// One delta layer's states, for each sequence that is kept.
    type States: Default + Send + Sync;
    /// The slot that receives each row's key and value.
    type Slots: Send + Sync;
    /// The queries of one attention call, and the keys that each may read.
    type Spans: Send + Sync;

    /// No two rows may have the same slot.
    fn slots(&self, slots: &[u32]) -> Result<Self::Slots>;
    /// The spans must cover the query rows in order, with no gaps.
    fn spans(&self, spans: &[Span]) -> Result<Self::Spans>;
    fn rotation(&self, angles: Angles) -> Result<Self::Rotation>;
    /// The rows `positions` of a table that [`rotation`](Self::rotation) made.
    fn rotation_at(&self, table: &Self::Rotation, positions: &[u32]) -> Result<Self::Rotation>;

    /// The table's rows `ids`, times `scale`.
    fn embed(&self, table: &Self::Matrix, ids: &[u32], scale: f32) -> Result<Self::Activations>;
    fn gather(&self, x: &Self::Activations, rows: &[u32]) -> Result<Self::Activations>;
    /// Rows of `width`, from numbers in host memory.
    fn to_device(&self, numbers: &[f32], width: usize) -> Result<Self::Activations>;
    /// The rows as f32, one after another, in host memory.
    fn to_host(&self, x: &Self::Activations) -> Result<Vec<f32>>;
    /// For each group of rows of `width`, none of them empty, their sum in f32, in host memory.
    fn sum_rows(&self, x: &Self::Activations, width: usize, groups: &[&[u32]]) -> Result<Vec<f32>> {
        let mut sums = vec![0.0; groups.len() * width];
        for (sum, rows) in sums.chunks_exact_mut(width).zip(groups) {
            for row in self.to_host(&self.gather(x, rows)?)?.chunks_exact(width) {
                sum.iter_mut().zip(row).for_each(|(sum, number)| *sum += number);
            }
        }
        Ok(sums)
    }
    /// Rows of `width` in host memory, from which another backend of this kind can
    /// [`import`](Self::import) the same bits.
    fn export(&self, x: &Self::Activations, width: usize) -> Result<Tensor> {
        Tensor::from_vec(self.to_host(x)?, ((), width), &Device::Cpu)
    }
    fn import(&self, rows: &Tensor) -> Result<Self::Activations> {
        self.to_device(&rows.flatten_all()?.to_vec1()?, rows.dim(1)?)
    }
    /// For a thread that may have used another device last, before it frees anything on this one.
    fn bind_thread(&self) {}
    /// Waits for the work that is queued. CUDA may refuse memory that was freed until then.
    fn settle(&self) {}
    /// Runs all the steps of one layer.
    fn in_layer<T: Send>(&self, steps: impl FnOnce() -> T + Send) -> T {
        autoreleasing(steps)
    }

    /// Applies `steps`, which must treat each row on its own and give rows of `width`, to all
    /// rows of the inputs. The CPU takes a block of rows through every step while it is in cache.
    fn by_blocks<const N: usize>(
        &self,
        inputs: [&Self::Activations; N],
        width: usize,
        steps: impl Fn([Self::Activations; N]) -> Result<Self::Activations> + Sync,
    ) -> Result<Self::Activations>;

    fn linear(&self, x: &Self::Activations, matrix: &Self::Matrix) -> Result<Self::Activations>;
    fn project(
        &self,
        x: &Self::Activations,
        projection: &Adapted<Self::Matrix>,
    ) -> Result<Self::Activations> {
        projection.apply(x, |x, matrix| self.linear(x, matrix), |x, y| self.add(x, y))
    }
    fn norm(&self, x: &Self::Activations, norm: &Self::Norm) -> Result<Self::Activations>;
    fn add(&self, x: Self::Activations, y: &Self::Activations) -> Result<Self::Activations>;
    /// Number by number.
    fn multiply(&self, x: Self::Activations, y: &Self::Activations) -> Result<Self::Activations>;
    fn scale(&self, x: Self::Activations, factor: f32) -> Result<Self::Activations>;
    /// The sum, and the sum normalised.
    fn add_norm(
        &self,
        x: Self::Activations,
        y: &Self::Activations,
        norm: &Self::Norm,
    ) -> Result<(Self::Activations, Self::Activations)> {
        let sum = self.add(x, y)?;
        let normed = self.norm(&sum, norm)?;
        Ok((sum, normed))
    }
    fn activate(&self, x: Self::Activations, activation: Activation) -> Result<Self::Activations>;
    /// The activation of each row's first half, times its second half.
    fn gate(&self, x: &Self::Activations, activation: Activation) -> Result<Self::Activations>;

    /// Takes rows of joined queries, keys and values through `steps`, stores the keys and
    /// values at `slots`, and returns the queries.
    fn split_heads(
        &self,
        joined: Self::Activations,
        steps: HeadSteps<'_, Self>,
        slots: &Self::Slots,
        store: &mut Self::KeyValues,
    ) -> Result<Self::Activations>;
    /// Attention over a tree: each span reads its ancestors' keys and values where they lie.
    fn attend(
        &self,
        queries: &Self::Activations,
        store: &Self::KeyValues,
        spans: &Self::Spans,
        attention: &Attention,
        terms: Option<&ScoreTerms<Self>>,
    ) -> Result<Self::Activations>;
    /// The [gated delta rule](delta) over a tree. Gives each row's value heads. `project` must treat
    /// each row on its own. Its rows are wide, so the CPU holds only some at a time.
    fn gated_delta(
        &self,
        x: &Self::Activations,
        project: impl Fn(Self::Activations) -> Result<Self::Activations>,
        delta: &Delta<Self>,
        segments: &Segments,
        states: &mut Self::States,
    ) -> Result<Self::Activations>;
    /// For each row of `x`, the weighted sum of the experts that its row of `routed_by` chooses.
    /// Call it on a whole batch, so that each expert's weights are read once for many rows.
    fn experts(
        &self,
        x: &Self::Activations,
        routed_by: &Self::Activations,
        experts: &Experts<Self>,
    ) -> Result<Self::Activations>;

    /// Each row's logits over the whole vocabulary, in host memory.
    fn logits(
        &self,
        x: &Self::Activations,
        output: &Self::Matrix,
        scale: LogitScale,
    ) -> Result<Vec<f32>>;
    /// The token that follows each row, or `None` where a logit is not finite.
    fn choose(
        &self,
        x: &Self::Activations,
        output: &Self::Matrix,
        scale: LogitScale,
        draws: &[Draw],
    ) -> Result<Vec<Option<u32>>>;
    /// Each row's log-probability of its target token, computed in f32.
    fn log_probs(
        &self,
        x: &Self::Activations,
        output: &Self::Matrix,
        scale: LogitScale,
        targets: &[u32],
    ) -> Result<Vec<f32>>;
}

/// Runs `work`, and then frees the Objective-C objects that Metal left for the thread's pool. Only a
/// main thread with an event loop has one that is ever drained.
pub(crate) fn autoreleasing<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(feature = "metal")]
    return objc2::rc::autoreleasepool(|_| work());
    #[cfg(not(feature = "metal"))]
    work()
}

/// An error's message, without the backtrace that Candle may have attached.
pub(crate) fn describe(error: &candle_core::Error) -> String {
    match error {
        candle_core::Error::WithBacktrace { inner, .. } => describe(inner),
        other => other.to_string(),
    }
}
