//! DeBERTa's relative-position terms. Only the band of buckets that a task can reach is computed.

use candle_core::Tensor;

use super::Cpu;
use super::activations::Activations;
use super::attention::Task;
use super::matrix::Matrix;
use super::simd::{LANES, Line, Product, Start};
use crate::ops::{Heads, RelativeWeights, Result, Weight, bucket};

/// One layer's relative keys and queries, by head.
pub(crate) struct Relative {
    keys: Vec<Matrix>,
    /// A row for each bucket, in attention's form.
    queries: Vec<Activations>,
    buckets: Vec<u32>,
}

impl Relative {
    pub(super) fn load(cpu: &Cpu, weights: RelativeWeights, heads: Heads) -> Result<Self> {
        if heads.group() != 1 {
            candle_core::bail!("relative positions need a key head for each query head");
        }
        let by_head = |all: Tensor| all.chunk(heads.query, 1);
        let keys = by_head(weights.keys.read_f32()?)?;
        let queries = by_head(weights.queries.read_f32()?)?;
        let form = cpu.attention_form();
        let keys = keys.into_iter().map(|head| cpu.load_in(form, Weight::from(head).unbiased()));
        let queries = queries.iter().map(|head| {
            Ok(cpu.rounded(&cpu.rows_from(&head.flatten_all()?.to_vec1()?, heads.size), form))
        });
        let keys = keys.collect::<Result<_>>()?;
        Ok(Self { keys, queries: queries.collect::<Result<_>>()?, buckets: weights.buckets })
    }

    pub(super) fn add_terms(
        &self,
        cpu: &Cpu,
        task: &Task<'_>,
        head: usize,
        queries: &Activations,
        keys: &[Line],
        scores: &mut Activations,
    ) {
        let (words, last_query) = (queries.width, task.queries.end - 1);
        // Entry `(last query - query) + (key - origin)` is that pair's bucket. They never rise.
        let band: Vec<usize> = (task.origin..task.keys.end + LANES + queries.len)
            .map(|key| bucket(&self.buckets, last_query, key) as usize)
            .collect();

        let lowest = band[band.len() - 1] / LANES * LANES;
        let (rows, columns) = (0..queries.len, lowest..band[0] + 1);
        let mut by_query = cpu.pool.rows(rows.len(), columns.len());
        self.keys[head].multiply(cpu.isa, queries, rows, columns, by_query.place());

        let mut by_key = cpu.pool.rows(band[0] + 1 - lowest, LANES);
        let each = |(position, panels)| (position..).step_by(LANES).zip(panels);
        for (position, panel) in task.panels().flat_map(each) {
            let column = position - task.origin;
            let band = &band[column..column + LANES + queries.len - 1];
            let least = band[band.len() - 1];
            let stride = self.queries[head].stride;
            cpu.attention_form().multiply(
                cpu.isa,
                Product {
                    left: &self.queries[head].data()[least * stride..],
                    left_strides: [stride, 1],
                    rows: band[0] + 1 - least,
                    depth: self.keys[head].inputs,
                    panels: 1,
                    panel: &|at| keys.get((panel + at) * words..),
                    output_stride: by_key.stride,
                    output: by_key.data_mut(),
                    start: Start::Zero,
                },
            );

            let key_terms = by_key.data().as_chunks::<LANES>().0;
            for ((row, query_terms), buckets) in
                scores.iter_mut().zip(by_query.iter()).zip(band.windows(LANES).rev())
            {
                for (lane, (score, &bucket)) in
                    row[column..column + LANES].iter_mut().zip(buckets).enumerate()
                {
                    *score += query_terms[bucket - lowest] + key_terms[bucket - least][lane];
                }
            }
        }
    }
}
