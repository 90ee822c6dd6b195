//! How a result was made, in a paragraph that can go into a paper.

use super::format::short_hash;
use crate::arena::judge::JudgeKind;
use crate::arena::leaderboard::Leaderboard;
use crate::arena::run::manifest::ArenaManifest;
use crate::arena::schedule::Pairing;
use crate::audit::benchmark::Benchmark;
use crate::audit::{Audit, GradingOptions};
use crate::caveat::Caveats;
use crate::claims;
use crate::claims::settings::Against;
use crate::grade::folder::GradeManifest;
use crate::grade::results::Results;
use crate::ranking::ratings::{FitOptions, Source, Ties};
use crate::store::Provenance;

/// What a judge of this kind does.
pub(super) fn judging(kind: JudgeKind) -> &'static str {
    match kind {
        JudgeKind::Pairwise => "a language model that reads each pair of answers in both orders",
        JudgeKind::Pointwise => "a language model that rates each answer alone, from 1 to 5",
        JudgeKind::Reward => "a reward model that scores each answer alone",
        JudgeKind::Evidence => {
            "a formula that rewards answers which are on topic and state much that their passages back"
        }
        JudgeKind::Grounding => {
            "a formula that rewards answers which are on topic and state only what their passages back"
        }
        JudgeKind::Longest => "a baseline that picks the longer answer",
        JudgeKind::Recorded => "verdicts that were read from a file",
        JudgeKind::Jury => "a jury whose members' probabilities are averaged",
    }
}

fn all_of(names: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(names.into_iter().map(|name| name.to_string())).join(", ")
}

fn resampling(rounds: usize, seed: u64, units: &str) -> String {
    match rounds {
        0 => "No intervals were computed.".into(),
        _ => format!(
            "The 95% intervals come from {rounds} bootstrap resamples of whole {units} (seed {seed})."
        ),
    }
}

/// A job's own `sentences`, and then the models and the caveats.
fn paragraph(mut sentences: Vec<String>, run: &Provenance, caveats: &Caveats) -> String {
    let models = run.models.values().map(|model| match &model.revision {
        Some(revision) => format!("{} (revision {})", model.name, short_hash(revision)),
        None => format!("{} (weights {})", model.name, short_hash(&model.weights)),
    });
    let models = all_of(models);
    let ran =
        run.runtime.as_ref().filter(|_| !models.is_empty()).map(|runtime| {
            format!(", which ran {models} in {} on {}", runtime.dtype, runtime.device)
        });
    sentences.push(format!("We used dikast {}{}.", run.dikast_version, ran.unwrap_or_default()));
    sentences.extend(caveats.list.iter().map(|caveat| caveat.message.clone()));
    sentences.join(" ")
}

pub(super) fn arena(leaderboard: &Leaderboard, manifest: &ArenaManifest) -> String {
    let Leaderboard { boards, judge, schedule, .. } = leaderboard;
    let (main, FitOptions { ties, hard, position, prior, bootstrap, seed }) =
        (&boards.overall, manifest.job.method);
    let pairs = match (judge.kind, schedule.pairs) {
        (JudgeKind::Recorded, _) => "",
        (_, Pairing::All) if schedule.skipped == 0 => ", for every pair of systems",
        _ => ", for a sample of the pairs of systems",
    };
    let mut sentences = vec![
        format!(
            "We compared {} systems on {} queries, with {} pairwise verdicts{pairs}. The judge was {}: {}.",
            main.systems.len(),
            main.queries,
            main.verdicts,
            leaderboard.judge_name(),
            judging(judge.kind)
        ),
        format!(
            "We fitted a Bradley-Terry model with a normal prior of precision {prior}{} to {}, {}.",
            if position { " and a term for the answer shown first" } else { "" },
            if hard {
                "the winners"
            } else {
                "the judge's probabilities where it gave any, and else to the winners"
            },
            if ties == Ties::Half { "with a tie as half a win" } else { "leaving out ties" },
        ),
        resampling(bootstrap, seed, "queries"),
    ];
    let is_joint = bootstrap > 0 && main.systems.iter().all(|it| it.joint_rank_range.is_some());
    sentences
        .extend(is_joint.then(|| "The rank ranges hold at 95% for all systems at once.".into()));
    let predicted = all_of(main.names(|it| it.source == Source::Predicted));
    sentences.extend((!predicted.is_empty()).then(|| {
        format!("A random forest placed {predicted} from the answers' features, without the judge.")
    }));
    sentences.extend(judge.overall.all_probes.map(|rate| {
        format!("The judge preferred an answer to a degraded copy of it in {rate} probes.")
    }));
    sentences.extend(
        judge
            .overall
            .agreement
            .map(|rate| format!("The judge's agreement with human labels was {rate}.")),
    );
    sentences.extend(leaderboard.corrections().map(|corrected| {
        let (board, basis) = (&corrected.board, corrected.basis());
        format!(
            "A second board corrects the judge by prediction-powered inference, with {} {basis} on {} queries.",
            board.verdicts, board.queries
        )
    }));
    paragraph(sentences, &manifest.provenance(leaderboard.work, Vec::new()), &main.caveats)
}

pub(super) fn grades(results: &Results, manifest: &GradeManifest) -> String {
    let criteria = results.criteria.iter().map(|(name, record)| match &record.models[..] {
        [] => format!("{name} (by rule)"),
        models => format!("{name} (by {})", all_of(models)),
    });
    let mut sentences = vec![
        format!(
            "We graded {} answers to {} queries from 0 to 1 on: {}.",
            results.answers,
            results.queries,
            all_of(criteria)
        ),
        "Each figure is a system's mean over the answers to which the criterion applies, with a 95% interval \
         from a Bayesian bootstrap of whole queries."
            .into(),
    ];
    sentences.extend(
        results.corrected.as_ref().map(|_| {
            "The corrected means use human labels, by prediction-powered inference.".into()
        }),
    );
    paragraph(sentences, &manifest.provenance(results.work, Vec::new()), &results.caveats)
}

pub(super) fn audit(audit: &Audit, run: &Provenance) -> String {
    let GradingOptions { bootstrap, seed, .. } = audit.method;
    let rows = audit.models.iter().map(|it| it.figures.rows).max().unwrap_or(0);
    let source = match audit.benchmark {
        Benchmark::Plain => String::new(),
        named => format!(" of {}", named.title()),
    };
    let mut sentences = vec![
        format!(
            "We measured how often {} preferred the response labelled as better, on {rows} rows{source}.",
            all_of(audit.models.iter().map(|audited| &audited.model))
        ),
        format!("The overall score is {}.", audit.weighting),
        resampling(bootstrap, seed, "questions"),
    ];
    sentences.extend(
        audit.models.iter().any(|it| it.figures.orders.is_some()).then(|| {
            "Judges of pairs saw each in both orders, and each order counts alone.".into()
        }),
    );
    paragraph(sentences, run, &audit.caveats)
}

pub(super) fn claims(report: &claims::Report) -> String {
    let results = &report.results;
    let against = if results.against == Against::Reference { "reference" } else { "sources" };
    let mut sentences = vec![format!(
        "We scored {} articles by {} systems. Each figure is a system's mean over its topics, with a 95% \
         interval from bootstrap resamples of whole topics, where one is given.",
        report.articles.len(),
        results.systems.len(),
    )];
    sentences.extend(results.verifier.as_ref().map(|verifier| {
        format!(
            "Following MiRAGE, precision is the share of an article's claims that the {against} support{}, and \
             recall is the share of the reference's claims that the article supports. Support was decided by {verifier}.",
            if results.against == Against::Reference { "s" } else { "" }
        )
    }));
    sentences.extend(results.thresholds.iter().map(|(medium, threshold)| {
        let medium = format!("{medium:?}").to_lowercase();
        format!("For {medium}, that means a probability of at least {threshold:.3}.")
    }));
    paragraph(sentences, &report.provenance, &results.caveats)
}
