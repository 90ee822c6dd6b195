//! How alike two texts are, by a model's hidden states: token by token, or as a whole.

use super::model::{ItemResult, Job, Model};
use super::widened;
use crate::engine::{Readout, Reply, Request};
use crate::error::Result;
use crate::load::Pooling;
use crate::outcome::Outcome;
use crate::stats::summary::dot;

/// Every token's state is held until its call ends.
const PAIRS_PER_CALL: usize = 128;

/// The tokens that the tokenizer puts before and after a text.
struct SpecialTokens {
    opening: Vec<u32>,
    closing: Vec<u32>,
}

fn unit(mut vector: Vec<f64>) -> Vec<f64> {
    let length = dot(&vector, &vector).sqrt().max(f64::MIN_POSITIVE);
    vector.iter_mut().for_each(|number| *number /= length);
    vector
}

impl Model {
    /// BERTScore's precision and recall for pairs of candidate and reference, with no idf weights
    /// and no rescaling.
    pub fn bert_score(&self, pairs: &[(&str, &str)]) -> Result<Vec<Outcome<[f64; 2]>>> {
        let special = self.special()?;
        // Each state, and whether it is of the text itself. Special tokens can only be matched.
        let states = |replies: &[Reply]| -> Vec<(Vec<f64>, bool)> {
            let mut all = Vec::new();
            for rows in replies.iter().map(|reply| self.rows(reply)) {
                let text = special.opening.len()..rows.len() - special.closing.len();
                all.extend((0..).zip(rows).map(|(at, row)| (unit(row), text.contains(&at))));
            }
            all
        };
        self.compare(
            "BERTScore",
            pairs,
            &special,
            &|length| Readout::States((0..length).collect()),
            &|sides| {
                let [ours, theirs] = sides.map(states);
                let mut best = [ours.len(), theirs.len()].map(|count| vec![-1.0_f64; count]);
                for (row, (a, _)) in ours.iter().enumerate() {
                    for (column, (b, _)) in theirs.iter().enumerate() {
                        let cosine = dot(a, b);
                        best[0][row] = best[0][row].max(cosine);
                        best[1][column] = best[1][column].max(cosine);
                    }
                }
                [(&ours, &best[0]), (&theirs, &best[1])].map(|(tokens, best)| {
                    let of_text = || tokens.iter().zip(best).filter(|((_, is_text), _)| *is_text);
                    of_text().map(|(_, cosine)| cosine).sum::<f64>() / of_text().count() as f64
                })
            },
        )
    }

    /// The cosine of each pair's embeddings. Where neither `pooling` nor the model's files say
    /// otherwise, an encoder's states are averaged, and a decoder's last one is taken.
    pub fn cosines(
        &self,
        pairs: &[(&str, &str)],
        pooling: Option<Pooling>,
    ) -> Result<Vec<Outcome<f64>>> {
        let pooling = match pooling {
            None => Pooling::stated_in(&self.folder).map_err(|cause| self.refuse(cause))?,
            given => given,
        };
        let is_decoder = self.engine.spec().architecture.is_decoder();
        let readout = |length: usize| match (pooling, is_decoder) {
            (Some(Pooling::Mean), _) | (None, false) => Readout::Sum,
            (Some(Pooling::Last), _) | (None, true) => Readout::States(vec![length - 1]),
            (Some(Pooling::First), _) => Readout::States(vec![0]),
        };
        let embedding = |replies: &[Reply]| {
            let rows = replies.iter().flat_map(|reply| self.rows(reply));
            let sum = rows.reduce(|sum, row| sum.iter().zip(row).map(|(a, b)| a + b).collect());
            unit(sum.unwrap_or_default())
        };
        let cosine = |[a, b]: [&[Reply]; 2]| [dot(&embedding(a), &embedding(b)); 2];
        let outcomes = self.compare("embedding", pairs, &self.special()?, &readout, &cosine)?;
        Ok(outcomes.into_iter().map(|outcome| outcome.map(|both| both[0])).collect())
    }

    fn rows(&self, reply: &Reply) -> Vec<Vec<f64>> {
        let hidden_size = self.engine.spec().architecture.hidden_size;
        reply.numbers().chunks(hidden_size).map(|row| widened(row).collect()).collect()
    }

    fn special(&self) -> Result<SpecialTokens> {
        let tokenizer = self.tokenizer();
        let find = || -> ItemResult<SpecialTokens> {
            let (bare, mut opening) = (tokenizer.encode("a")?, tokenizer.encode_text("a")?);
            opening.truncate(opening.len().saturating_sub(bare.len()));
            let pair = tokenizer.encode_pair("a", "a", usize::MAX)?.tokens;
            let closing = pair.rsplit(|token| bare.last() == Some(token)).next();
            Ok(SpecialTokens { opening, closing: closing.unwrap_or_default().to_vec() })
        };
        find().map_err(|cause| self.refuse(cause))
    }

    /// Gives `measure` the `readout` of both texts of each pair. A text over the limit
    /// is read in equal parts, each with a reply of its own.
    fn compare(
        &self,
        task: &str,
        pairs: &[(&str, &str)],
        special: &SpecialTokens,
        readout: &(dyn Fn(usize) -> Readout + Sync),
        measure: &dyn Fn([&[Reply]; 2]) -> [f64; 2],
    ) -> Result<Vec<Outcome<[f64; 2]>>> {
        let room =
            self.info().context.saturating_sub(special.opening.len() + special.closing.len());
        let requests = |text: &str| -> ItemResult<Vec<Request>> {
            let tokens = self.tokenizer().encode(&self.tokenizer().quote(text.trim()))?;
            if tokens.is_empty() || room == 0 {
                return Err("the text has no tokens, or the limit leaves no room for any".into());
            }
            let request = |part: &[u32]| {
                let tokens = [&special.opening, part, &special.closing].concat();
                let readout = readout(tokens.len());
                Request::new(tokens, readout)
            };
            let size = tokens.len().div_ceil(tokens.len().div_ceil(room));
            Ok(tokens.chunks(size).map(request).collect())
        };
        let prepare = |&(first, second): &(&str, &str)| {
            let (first, second) = (requests(first)?, requests(second)?);
            Ok(Job { context: first.len(), requests: [first, second].concat(), cut_tokens: 0 })
        };
        let mut outcomes = Vec::new();
        for pairs in pairs.chunks(PAIRS_PER_CALL) {
            outcomes.extend(self.score(task, pairs, prepare, |first_parts, replies| {
                Ok(measure(replies.split_at(first_parts).into()))
            })?);
        }
        Ok(outcomes)
    }
}
