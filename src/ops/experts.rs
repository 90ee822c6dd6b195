//! A mixture of experts: a router sends each row to a few of many gated MLPs.

use super::{Activation, Adapted, Load};

/// The sizes of a mixture, and how its router's logits become weights.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Routing {
    pub experts: usize,
    /// The experts that each row goes to: those of the highest logits, and the first of equals.
    pub chosen: usize,
    /// Whether the softmax is over the chosen experts alone, rather than over all.
    pub renormalised: bool,
}

pub(crate) struct Experts<L: Load> {
    pub routing: Routing,
    pub router: L::Matrix,
    /// Multiplies each expert's weight.
    pub scales: Option<L::Vector>,
    /// Each expert's gates and values, as [`Ops::gate`](super::Ops::gate) takes them.
    pub up: Adapted<L::Matrices>,
    pub activation: Activation,
    pub down: Adapted<L::Matrices>,
}

/// The rows that go to one expert, in order, and the weight of its output in each.
#[derive(Clone, Default)]
pub(super) struct Routed {
    pub rows: Vec<u32>,
    pub weights: Vec<f32>,
}

impl Routing {
    /// What goes to each expert, given each row's logits.
    pub(super) fn route<'a>(
        self,
        logits: impl Iterator<Item = &'a [f32]>,
        scales: Option<&[f32]>,
    ) -> Vec<Routed> {
        let (mut routed, mut order) = (vec![Routed::default(); self.experts], Vec::new());
        for (row, logits) in logits.enumerate() {
            let higher = |&a: &usize, &b: &usize| logits[b].total_cmp(&logits[a]).then(a.cmp(&b));
            order.clear();
            order.extend(0..self.experts);
            order.select_nth_unstable_by(self.chosen - 1, higher);
            order[..self.chosen].sort_unstable_by(higher);
            let share = |&expert: &usize| (logits[expert] - logits[order[0]]).exp();
            let among = if self.renormalised { self.chosen } else { self.experts };
            let total: f32 = order[..among].iter().map(share).sum();
            for expert in &order[..self.chosen] {
                let scale = scales.map_or(1.0, |scales| scales[*expert]);
                routed[*expert].rows.push(row as u32);
                routed[*expert].weights.push(share(expert) / total * scale);
            }
        }
        routed
    }
}
