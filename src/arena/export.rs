//! Training data from a run's verdicts, in the conversational layout that TRL and `tune` read.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::judge::VerdictDetail;
use super::run::records::Records;
use crate::ranking::ratings::{Consensus, FitOptions, Ratings};
use crate::record::{Answer, AnswerSet, Index, Message, Verdict};
use crate::store::files::joined;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Export {
    /// Each query's best answer
    BestOfN,
    /// Each query's best answer, and the worst one that it beat
    Dpo,
}

impl Export {
    pub const fn file(self) -> &'static str {
        match self {
            Self::BestOfN => "best-of-n.jsonl",
            Self::Dpo => "dpo.jsonl",
        }
    }

    /// JSON Lines, with at most a row for each query.
    pub fn rows(self, records: &Records, method: &FitOptions) -> String {
        let set = &records.details.set;
        let queries = records.judged.detailed.chunk_by(|a, b| a.query == b.query);
        let rows = queries.filter_map(|verdicts| self.row(set, verdicts, method));
        rows.map(|row| format!("{row}\n")).collect()
    }

    fn row(
        self,
        set: &AnswerSet,
        detailed: &[Verdict<VerdictDetail>],
        method: &FitOptions,
    ) -> Option<Value> {
        let (query, method) = (detailed[0].query, &FitOptions { position: false, ..*method });
        let plain = |it: &Verdict<_>| Verdict { query: 0, ..it.with_detail(()) };
        let verdicts = Vec::from_iter(detailed.iter().map(plain));
        let mut order = merits(set, detailed, &verdicts, method);
        order.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        let answer =
            |&(system, merit): &(usize, f64)| Some((&set.answers[set.find(query, system)?], merit));
        let order = Vec::from_iter(order.iter().filter_map(answer));
        let &(best, merit) = order.first()?;
        // Where all are tied, the judge has chosen nothing.
        order.iter().find(|it| it.1 < merit - 1e-9)?;
        let name = |answer: &Answer| &set.index.systems[answer.system];
        let own = match self {
            Self::BestOfN => {
                json!({"completion": reply(best), "system": name(best), "candidates": order.len()})
            }
            Self::Dpo => {
                let consensus = Consensus::of(&verdicts, method);
                let (rejected, p_chosen) = order[1..].iter().rev().find_map(|&(other, _)| {
                    let pair = Verdict { a: best.system, b: other.system, ..verdicts[0] };
                    let is_pair = prompt(other) == prompt(best) && other.text != best.text;
                    Some((other, consensus.score(&pair).filter(|&p| p > 0.5 && is_pair)?))
                })?;
                json!({
                    "chosen": reply(best), "rejected": reply(rejected), "chosen_system": name(best),
                    "rejected_system": name(rejected), "p_chosen": p_chosen,
                })
            }
        };
        let query = set.query_of(best);
        let shared =
            json!({"query_id": query.id, "language": query.language, "prompt": prompt(best)});
        let passages = set.has_passages().then(|| json!({"passages": *best.passages}));
        Some(joined([shared, own].into_iter().chain(passages)))
    }
}

/// The systems' scores on one query or, where the judge gives none, their strengths on it alone.
fn merits(
    set: &AnswerSet,
    detailed: &[Verdict<VerdictDetail>],
    verdicts: &[Verdict],
    method: &FitOptions,
) -> Vec<(usize, f64)> {
    let scores = detailed.iter().map(|verdict| match verdict.detail {
        VerdictDetail::Pointwise { scores: [a, b] } => Some([(verdict.a, a), (verdict.b, b)]),
        _ => None,
    });
    if let Some(scores) = scores.collect::<Option<Vec<_>>>() {
        return Vec::from_iter(std::collections::BTreeMap::from_iter(scores.into_flattened()));
    }
    let queries = vec![set.index.queries[detailed[0].query].clone()];
    let index = Index { systems: set.index.systems.clone(), queries };
    let rough = FitOptions { bootstrap: 0, ..method.always_finite() };
    let ratings = Ratings::fit(&index, verdicts, &[], &rough).unwrap_or_default();
    let linked = ratings.systems.iter().filter(|rating| rating.group == 0);
    linked.map(|rating| (rating.system, rating.strength)).collect()
}

fn prompt(answer: &Answer) -> Vec<Message> {
    [&answer.conversation.earlier[..], &[Message::new("user", &*answer.question)]].concat()
}

fn reply(answer: &Answer) -> Vec<Message> {
    [&answer.conversation.steps[..], &[Message::new("assistant", &answer.text)]].concat()
}
