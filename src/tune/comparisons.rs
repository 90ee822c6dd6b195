//! Pairs of responses and which is better, from preferences or from answers and verdicts.

use std::path::PathBuf;

use super::place_of;
use crate::error::{Error, Result};
use crate::input::{ReadContext, Row, Shown, distinct_paths, read_answers, read_verdicts};
use crate::job::Failures;
use crate::ranking::align::align;
use crate::record::{Exchange, OwnedExchange, Preference, Verdict};
use crate::stats::linear_reward::Pair;
use crate::stats::random::stable_hash;

pub(super) struct Response {
    exchange: OwnedExchange,
    pub system: Option<usize>,
    /// Names it in a message.
    pub place: String,
}

impl Response {
    pub fn input(&self) -> Exchange<'_> {
        self.exchange.borrowed()
    }
}

#[derive(Default)]
pub(crate) struct Comparisons {
    pub(super) responses: Vec<Response>,
    /// All the pairs of one prompt have one cluster. Ties are among them.
    pub(super) pairs: Vec<Pair>,
    pub(super) systems: Vec<String>,
    pub(super) rejects: Failures,
    pub warnings: Vec<String>,
}

/// A tie says nothing of a direction.
pub(super) fn is_decided(pair: &Pair) -> bool {
    pair.first_wins != 0.5
}

impl Comparisons {
    pub fn of_preferences(rows: &[Row], seed: u64, reading: &ReadContext) -> Result<Self> {
        let mut all = Self::default();
        for row in rows {
            if row.has("answer") && row.has("system") {
                return Err(
                    row.error("these are answers; give the verdicts on them with --verdicts")
                );
            }
            let preference = match row.preference(Shown::default(), reading)? {
                Some(Ok(preference)) => preference,
                Some(Err(reason)) => {
                    all.rejects.fail(reason, &place_of(row));
                    continue;
                }
                None => continue,
            };
            if preference.has_twins() {
                all.rejects
                    .fail("the chosen and the rejected response are the same", &place_of(row));
                continue;
            }
            let Preference { responses, correct } = preference;
            let (first, cluster) =
                (all.responses.len(), stable_hash(seed, &[responses[0].question.trim()]));
            for better in first..first + correct {
                let worse = first + correct..first + responses.len();
                all.pairs.extend(worse.map(|worse| Pair {
                    items: [better, worse],
                    first_wins: 1.0,
                    cluster,
                }));
            }
            let response = |exchange| Response { exchange, system: None, place: place_of(row) };
            all.responses.extend(responses.into_iter().map(response));
        }
        Ok(all)
    }

    /// A judge's `p_a` is kept as a soft label. Only the answers that have a verdict are kept.
    pub fn of_verdicts(
        answers: &[PathBuf],
        verdicts: &[PathBuf],
        seed: u64,
        reading: &ReadContext,
    ) -> Result<Self> {
        let set = read_answers(answers, None, reading)?;
        let mut all = Self { systems: set.index.systems.clone(), ..Self::default() };
        let mut places = vec![None; set.answers.len()];
        for path in distinct_paths(verdicts, reading) {
            let (aligned, left_out) = align(
                &read_verdicts(std::slice::from_ref(path), None, reading)?,
                &set.index,
                path,
            )?;
            all.warnings.extend(left_out.map(|cause| format!("In {}, {cause}.", path.display())));
            let before = all.pairs.len();
            for verdict @ &Verdict { query, a, b, .. } in &aligned.verdicts {
                let (Some(a), Some(b)) = (set.find(query, a), set.find(query, b)) else {
                    let place =
                        format!("query {} in {}", set.index.queries[query].id, path.display());
                    all.rejects.fail("a system in the verdict has no answer to its query", &place);
                    continue;
                };
                let items = [a, b].map(|index| {
                    *places[index].get_or_insert_with(|| {
                        let answer = &set.answers[index];
                        all.responses.push(Response {
                            exchange: answer.to_exchange(),
                            system: Some(answer.system),
                            place: format!(
                                "{} on query {}",
                                all.systems[answer.system],
                                set.query_of(answer).id
                            ),
                        });
                        all.responses.len() - 1
                    })
                });
                all.pairs.push(Pair {
                    items,
                    first_wins: verdict.score(),
                    cluster: stable_hash(seed, &[&set.answers[a].question]),
                });
            }
            if all.pairs.len() == before {
                return Err(Error::file(path, "no verdict matches the answers"));
            }
        }
        Ok(all)
    }
}
