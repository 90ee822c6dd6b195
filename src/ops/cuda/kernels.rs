//! Each operation as a launch: which inputs its kernel takes, its arguments and its grid.
#![expect(unsafe_code, reason = "launches kernels")]

use std::ops::Range;
use std::sync::atomic::Ordering;

use candle_core::{DType, Tensor, bail};

use super::arguments::{
    Activate, AddNorm, CHUNK, CLAMPED_SILU, CombineRows, GELU, GELU_TANH, GatherRows, NORM_CHUNKS,
    NORM_MAX_THREADS, RELU, ROW_THREADS, SIGMOID, SILU, SplitHeads, SumRows, WARP,
};
use super::driver::{Cuda, count};
use crate::ops::plain::{
    AttentionInputs, Band, Elementwise, Kernel, Kernels, Matrix, Norm, Packed, Plain, Slots,
};
use crate::ops::{
    Activation, Delta, Draw, Experts, HeadSteps, LogitScale, NormKind, Result, Segments,
};

pub(super) fn in_chunks(width: usize) -> bool {
    width.is_multiple_of(CHUNK as usize)
}

/// The rows and width of a matrix that the kernels can take.
pub(super) fn dense(x: &Tensor) -> Option<(usize, usize)> {
    x.dims2().ok().filter(|&(rows, width)| rows > 0 && in_chunks(width) && x.is_contiguous())
}

pub(super) fn blocks_for(threads: usize) -> Result<[usize; 2]> {
    Ok([count(threads)?.div_ceil(ROW_THREADS) as usize, 1])
}

pub(super) fn a_thread_a_chunk(out: &Tensor) -> Result<[usize; 2]> {
    blocks_for(out.elem_count() / CHUNK as usize)
}

impl Cuda {
    /// The least of `ids`, which must be below `bound`, and on the GPU each one's distance from it.
    /// Those stay the same where each layer reads its own row for every token.
    pub(super) fn indices(&self, ids: &[u32], bound: usize) -> Result<(usize, Tensor)> {
        if let Some(id) = ids.iter().find(|&&id| id as usize >= bound) {
            bail!("index {id} is out of range for {bound} rows");
        }
        let least = ids.iter().copied().min().unwrap_or(0);
        Ok((least as usize, self.table(&Vec::from_iter(ids.iter().map(|id| id - least)))?))
    }

    /// The rows `ids` of a table `[height, width]`, or else its first row `rows` times.
    fn gather_rows(
        &self,
        table: &Tensor,
        ids: Option<&[u32]>,
        (rows, width): (usize, usize),
        scale: f32,
    ) -> Result<Tensor> {
        let (table, height, ids) = match ids {
            None => (table.clone(), 1, None),
            Some(ids) => {
                let (least, ids) = self.indices(ids, table.dim(0)?)?;
                let height = table.dim(0)? - least;
                (table.narrow(0, least, height)?, height, Some(ids))
            }
        };
        let out = self.blank(rows, width, self.plain.dtype)?;
        let arguments = GatherRows {
            table: self.input(&table, height * width)?,
            ids: self.input(ids.as_ref(), rows)?,
            out: self.output(&out, rows * width)?,
            rows: count(rows)?,
            width: count(width)?,
            scale,
        };
        // SAFETY: the lengths and ids are checked above, and `out` is new.
        unsafe { self.launch("gather_rows", arguments, a_thread_a_chunk(&out)?, ROW_THREADS) }?;
        Ok(out)
    }
}

impl Kernels for Cuda {
    fn offered(&self) -> &[Kernel] {
        &Kernel::ALL
    }

    fn set_blocking(&self, blocking: bool) {
        self.blocking.store(blocking, Ordering::Relaxed);
    }

    fn gather(&self, table: &Tensor, ids: &[u32], scale: f32) -> Result<Option<Tensor>> {
        let Some((_, width)) = dense(table).filter(|_| !ids.is_empty()) else { return Ok(None) };
        self.gather_rows(table, Some(ids), (ids.len(), width), scale).map(Some)
    }

    fn sum_rows(&self, x: &Tensor, groups: &[&[u32]]) -> Result<Option<Tensor>> {
        let Some((rows, width)) = dense(x) else { return Ok(None) };
        let (least, ids) = self.indices(&groups.concat(), rows)?;
        let mut starts = vec![0];
        for group in groups {
            starts.push(count(starts[starts.len() - 1] as usize + group.len())?);
        }
        let (x, starts) = (x.narrow(0, least, rows - least)?, self.table(&starts)?);
        let out = self.blank(groups.len(), width, DType::F32)?;
        let arguments = SumRows {
            x: self.input(&x, (rows - least) * width)?,
            ids: self.input(&ids, ids.elem_count())?,
            starts: self.input(&starts, groups.len() + 1)?,
            out: self.output(&out, groups.len() * width)?,
            sums: count(groups.len())?,
            width: count(width)?,
        };
        // SAFETY: the lengths and ids are checked above, and `out` is new.
        unsafe { self.launch("sum_rows", arguments, a_thread_a_chunk(&out)?, ROW_THREADS) }?;
        Ok(Some(out))
    }

    fn copy_rows(&self, rows: &Tensor, to: &Tensor, first: usize) -> Result<bool> {
        let Some((count, _)) = dense(rows) else { return Ok(false) };
        self.copy(rows, &to.narrow(0, first, count)?).map(|()| true)
    }

    fn decode(&self, runs: &[(&Band, Range<usize>)], inputs: usize) -> Result<Option<Tensor>> {
        in_chunks(inputs).then(|| self.decode_runs(runs, inputs)).transpose()
    }

    fn decode_picked(&self, table: &Packed, ids: &[u32], scale: f32) -> Result<Option<Tensor>> {
        if !in_chunks(table.inputs) || ids.is_empty() {
            return Ok(None);
        }
        let out = self.blank(ids.len(), table.inputs, self.plain.dtype)?;
        self.decode_rows(table, (Some(ids), 0), scale, &out)?;
        Ok(Some(out))
    }

    fn linear(&self, plain: &Plain, x: &Tensor, matrix: &Matrix) -> Result<Option<Tensor>> {
        let Some((rows, _)) = dense(x) else { return Ok(None) };
        let width = matrix.outputs;
        let out = match &matrix.bias {
            None => self.blank(rows, width, self.plain.dtype)?,
            // The product is added to the bias, so their sum is rounded only once.
            Some(bias) if in_chunks(width) => self.gather_rows(bias, None, (rows, width), 1.0)?,
            Some(_) => return Ok(None),
        };
        self.product(plain, x, matrix, &out, matrix.bias.is_some())?;
        Ok(Some(out))
    }

    fn elementwise(&self, x: &Tensor, step: Elementwise<'_>) -> Result<Option<Tensor>> {
        let (y, scale) = match step {
            Elementwise::Add(y) | Elementwise::Multiply(y) => (Some(y), 1.0),
            Elementwise::Scale(factor) => (None, factor),
        };
        let Some((rows, width)) =
            dense(x).filter(|&shape| y.is_none_or(|y| dense(y) == Some(shape)))
        else {
            return Ok(None);
        };
        let out = self.blank(rows, width, self.plain.dtype)?;
        let arguments = CombineRows {
            x: self.input(x, rows * width)?,
            y: self.input(y, rows * width)?,
            out: self.output(&out, rows * width)?,
            rows: count(rows)?,
            width: count(width)?,
            product: matches!(step, Elementwise::Multiply(_)).into(),
            scale,
        };
        // SAFETY: the lengths are checked above, and `out` is new.
        unsafe { self.launch("combine_rows", arguments, a_thread_a_chunk(&out)?, ROW_THREADS) }?;
        Ok(Some(out))
    }

    fn add_norm(
        &self,
        x: &Tensor,
        y: Option<&Tensor>,
        norm: &Norm,
    ) -> Result<Option<(Tensor, Tensor)>> {
        let Some((rows, width)) =
            dense(x).filter(|&shape| y.is_none_or(|y| dense(y) == Some(shape)))
        else {
            return Ok(None);
        };
        let threads = count(width)?.div_ceil(CHUNK * NORM_CHUNKS).next_multiple_of(WARP);
        if threads > NORM_MAX_THREADS {
            return Ok(None);
        }
        let sum = y.map(|_| self.blank(rows, width, self.plain.dtype)).transpose()?;
        let out = self.blank(rows, width, self.plain.dtype)?;
        let arguments = AddNorm {
            x: self.input(x, rows * width)?,
            y: self.input(y, rows * width)?,
            weight: self.input(&norm.weight, width)?,
            bias: self.input(norm.bias.as_ref(), width)?,
            sum: self.output(sum.as_ref(), rows * width)?,
            out: self.output(&out, rows * width)?,
            width: count(width)?,
            centred: u32::from(norm.kind == NormKind::Layer),
            epsilon: norm.epsilon,
        };
        // SAFETY: the lengths are checked above, and the outputs are new.
        unsafe { self.launch("add_norm", arguments, [rows, 1], threads) }?;
        Ok(Some((sum.unwrap_or_else(|| x.clone()), out)))
    }

    fn activate(&self, x: &Tensor, activation: Activation, gated: bool) -> Result<Option<Tensor>> {
        let parts = if gated { 2 } else { 1 };
        let shape = dense(x).map(|(rows, width)| (rows, width / parts));
        let Some((rows, width)) = shape.filter(|&(_, width)| in_chunks(width)) else {
            return Ok(None);
        };
        let out = self.blank(rows, width, self.plain.dtype)?;
        let arguments = Activate {
            x: self.input(x, rows * width * parts)?,
            out: self.output(&out, rows * width)?,
            rows: count(rows)?,
            width: count(width)?,
            activation: match activation {
                Activation::Silu => SILU,
                Activation::Gelu => GELU,
                Activation::GeluTanh => GELU_TANH,
                Activation::Relu => RELU,
                Activation::Sigmoid => SIGMOID,
                Activation::ClampedSilu => CLAMPED_SILU,
            },
            gated: gated.into(),
        };
        // SAFETY: the lengths are checked above, and `out` is new.
        unsafe { self.launch("activate", arguments, a_thread_a_chunk(&out)?, ROW_THREADS) }?;
        Ok(Some(out))
    }

    fn split_heads(
        &self,
        joined: &Tensor,
        steps: &HeadSteps<'_, Plain>,
        slots: &Slots,
        stored: Option<&[Tensor; 2]>,
    ) -> Result<Option<Tensor>> {
        let (heads, rotation) = (steps.heads, steps.rotation);
        let [query_norm, key_norm, value_norm] = steps.norms;
        let form = |norm: Option<&Norm>| norm.map(|norm| (norm.kind, norm.epsilon));
        let centred = query_norm.is_some_and(|norm| norm.kind == NormKind::Layer);
        let across_heads = query_norm.is_some_and(|norm| norm.weight.elem_count() > heads.size);
        let [query_size, key_size] =
            if across_heads { [heads.query_width(), heads.key_width()] } else { [heads.size; 2] };
        let pairs = rotation.map_or(Ok(0), |rotation| rotation.cos.dim(2))?;
        let lanes = count(heads.size)?.div_ceil(2 * CHUNK).next_power_of_two();
        let suits = heads.size.is_multiple_of(2 * CHUNK as usize)
            && lanes <= WARP
            && in_chunks(pairs)
            && 2 * pairs <= heads.size
            && (form(key_norm) == form(query_norm) || stored.is_none())
            && value_norm
                .is_none_or(|norm| form(value_norm) == form(query_norm) && norm.bias.is_none())
            && !(centred && across_heads);
        let Some((rows, _)) = dense(joined).filter(|_| suits) else { return Ok(None) };

        let [keys, values] = [0, 1].map(|part| stored.map(|stored| &stored[part]));
        let stored = keys.map_or(Ok(0), |keys| keys.dim(0))?.max(slots.count) * heads.key_width();
        let queries = self.blank(rows, heads.query_width(), self.plain.dtype)?;
        let positions = rotation.and_then(|rotation| rotation.positions.as_ref());
        let table = rotation.filter(|_| positions.is_some());
        let angles = table.map_or(Ok(rows), |table| table.cos.dim(0))?;
        let arguments = SplitHeads {
            joined: self.input(joined, rows * heads.joined_width())?,
            slots: self.input(&slots.of_rows, rows)?,
            query_weight: self.input(query_norm.map(|norm| &norm.weight), query_size)?,
            query_bias: self.input(query_norm.and_then(|norm| norm.bias.as_ref()), query_size)?,
            key_weight: self.input(key_norm.map(|norm| &norm.weight), key_size)?,
            key_bias: self.input(key_norm.and_then(|norm| norm.bias.as_ref()), key_size)?,
            value_weight: self.input(value_norm.map(|norm| &norm.weight), heads.size)?,
            positions: self.input(positions, rows)?,
            cos: self.input(rotation.map(|rotation| &rotation.cos), angles * pairs)?,
            sin: self.input(rotation.map(|rotation| &rotation.sin), angles * pairs)?,
            query_scales: self
                .input(rotation.and_then(|rotation| rotation.query_scales.as_ref()), angles)?,
            queries: self.output(&queries, rows * heads.query_width())?,
            keys: self.output(keys, stored)?,
            values: self.output(values, stored)?,
            rows: count(rows)?,
            query_heads: count(heads.query)?,
            key_heads: count(heads.key_value)?,
            size: count(heads.size)?,
            pairs: count(pairs)?,
            lanes,
            centred: centred.into(),
            across_heads: across_heads.into(),
            epsilon: query_norm.map_or(0.0, |norm| norm.epsilon),
        };
        let blocks = blocks_for(rows * (heads.query + 2 * heads.key_value) * lanes as usize)?;
        // SAFETY: the lengths are checked above, the store's among them against the highest
        // slot, and positions were when the rotation was made. `queries` is new, and the caller has
        // the store to itself.
        unsafe { self.launch("split_heads", arguments, blocks, ROW_THREADS) }?;
        Ok(Some(queries))
    }

    fn attend(&self, inputs: AttentionInputs<'_>) -> Result<Option<Tensor>> {
        self.attend_tree(inputs)
    }

    fn gated_delta(
        &self,
        projected: &Tensor,
        delta: &Delta<Plain>,
        segments: &Segments,
        kept: Option<&Tensor>,
    ) -> Result<Option<Tensor>> {
        self.run_delta(projected, delta, segments, kept)
    }

    fn experts(
        &self,
        plain: &Plain,
        x: &Tensor,
        routed_by: &Tensor,
        experts: &Experts<Plain>,
    ) -> Result<Option<Tensor>> {
        self.run_experts(plain, x, routed_by, experts)
    }

    fn logits(
        &self,
        plain: &Plain,
        x: &Tensor,
        output: &Matrix,
        scale: LogitScale,
        targets: Option<&[u32]>,
    ) -> Result<Option<Vec<f32>>> {
        self.in_pieces(x, output, targets.map(<[_]>::len), |x, rows| {
            let targets = targets.map(|targets| &targets[rows]);
            self.read_logits(plain, x, output, scale, targets)?.flatten_all()?.to_vec1()
        })
    }

    fn choose(
        &self,
        plain: &Plain,
        x: &Tensor,
        output: &Matrix,
        scale: LogitScale,
        draws: &[Draw],
    ) -> Result<Option<Vec<Option<u32>>>> {
        self.in_pieces(x, output, Some(draws.len()), |x, rows| {
            self.choose_tokens(&self.read_logits(plain, x, output, scale, None)?, &draws[rows])
        })
    }
}
