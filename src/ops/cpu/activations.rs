//! Activations in host memory, and the pool that recycles their buffers.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::simd::{LANES, Line, flat, flat_mut};

/// Buffers that are free for reuse. A fresh allocation costs a page fault every 4 kB, which
/// would take a quarter of a forward pass.
#[derive(Default, Clone)]
pub(super) struct Pool(Arc<Mutex<Vec<Vec<Line>>>>);

impl Pool {
    /// A buffer serves requests down to this fraction of its size.
    const SLACK: usize = 4;

    fn free(&self) -> MutexGuard<'_, Vec<Vec<Line>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self, lines: usize) -> Vec<Line> {
        let mut free = self.free();
        let next = free.partition_point(|buffer| buffer.len() < lines);
        if free.get(next).is_some_and(|buffer| buffer.len() <= lines * Self::SLACK) {
            return free.remove(next);
        }
        // The new buffer takes over from the next smaller one, so sizes do not pile up.
        if next > 0 && free[next - 1].len() * Self::SLACK > lines {
            free.remove(next - 1);
        }
        drop(free);
        vec![Line::default(); lines]
    }

    fn give_back(&self, buffer: Vec<Line>) {
        let mut free = self.free();
        // Ahead of its equals: the buffer used last is the likeliest to be in cache.
        let place = free.partition_point(|other| other.len() < buffer.len());
        free.insert(place, buffer);
    }

    /// Rows whose contents are left over from earlier work.
    pub fn rows(&self, len: usize, width: usize) -> Activations {
        // An odd number of lines keeps the rows of a tile out of each other's cache sets.
        let lines = width.div_ceil(LANES) | 1;
        let buffer = self.take(len * lines);
        Activations {
            buffer,
            len,
            width,
            stride: lines * LANES,
            in_task: false,
            pool: self.clone(),
        }
    }
}

/// A matrix whose rows start on cache lines and are padded to whole lines.
pub(crate) struct Activations {
    buffer: Vec<Line>,
    pub(super) len: usize,
    pub(super) width: usize,
    pub(super) stride: usize,
    /// These rows are one parallel task's share, so work on them stays on its thread.
    pub(super) in_task: bool,
    pool: Pool,
}

impl Activations {
    /// As many rows as these, of another width, with leftover contents.
    pub(super) fn like(&self, width: usize) -> Self {
        let mut rows = self.pool.rows(self.len, width);
        rows.in_task = self.in_task;
        rows
    }

    pub(super) fn copy_of(&self, range: Range<usize>) -> Self {
        let mut copy = self.pool.rows(range.len(), self.width);
        self.copy_to(range, copy.place());
        copy
    }

    pub(super) fn copy_to(&self, range: Range<usize>, (place, stride): (&mut [f32], usize)) {
        if stride == self.stride {
            return place.copy_from_slice(&self.data()[range.start * stride..range.end * stride]);
        }
        for (row, index) in place.chunks_exact_mut(stride).zip(range) {
            row[..self.width].copy_from_slice(self.row(index));
        }
    }

    /// All rows with their padding, `stride` apart.
    pub(super) fn data(&self) -> &[f32] {
        &flat(&self.buffer)[..self.len * self.stride]
    }

    pub(super) fn data_mut(&mut self) -> &mut [f32] {
        &mut flat_mut(&mut self.buffer)[..self.len * self.stride]
    }

    /// Where a product writes: the numbers, and the distance from one row to the next.
    pub(super) fn place(&mut self) -> (&mut [f32], usize) {
        let stride = self.stride;
        (self.data_mut(), stride)
    }

    pub(super) fn row(&self, index: usize) -> &[f32] {
        &self.data()[index * self.stride..][..self.width]
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &[f32]> {
        self.data().chunks_exact(self.stride).map(|row| &row[..self.width])
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut [f32]> {
        let (stride, width) = (self.stride, self.width);
        self.data_mut().chunks_exact_mut(stride).map(move |row| &mut row[..width])
    }
}

impl Drop for Activations {
    fn drop(&mut self) {
        self.pool.give_back(std::mem::take(&mut self.buffer));
    }
}
