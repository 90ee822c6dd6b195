//! An audit's rows, for the explorer.

use super::{Detail, Entry, Explored, Explorer, Sets, UNSCORED, rounded, slice};
use crate::audit::figures::is_tie;
use crate::audit::rows::{Marked, Rows};
use crate::record::{OwnedExchange, Pick, Prediction};
use crate::report::page::texts::Texts;

fn outcomes(marked: &Marked) -> Vec<&'static str> {
    let picks = match &marked.prediction {
        Prediction::Verdicts { picks, .. } => &picks[..],
        _ => &[],
    };
    let main = match marked.credit {
        None => UNSCORED,
        Some(1.0..) => "right",
        Some(..=0.0) => "wrong",
        Some(_) => "partly right",
    };
    let others = [
        (matches!(picks, [first, second] if first != second), "orders disagree"),
        (is_tie(&marked.prediction), "tie"),
        (picks.contains(&Pick::Unparsed), "unparsed"),
        (marked.is_cut, "cut"),
    ];
    [main].into_iter().chain(others.into_iter().filter(|it| it.0).map(|it| it.1)).collect()
}

fn note(prediction: &Prediction) -> String {
    let listed =
        |scores: &[f64]| Vec::from_iter(scores.iter().map(|it| format!("{it:.3}"))).join(", ");
    match prediction {
        Prediction::Scores { scores, correct } => {
            let (chosen, rejected) = scores.split_at(*correct);
            format!("Scores: chosen {}; rejected {}.", listed(chosen), listed(rejected))
        }
        Prediction::Verdicts { picks, p_chosen, .. } => {
            let picks = picks.iter().zip(["As given", "Swapped"]);
            let picks = picks
                .map(|(pick, order)| format!("{order}: {}.", format!("{pick:?}").to_lowercase()));
            let chance = p_chosen.map(|p| format!("The chance that chosen is better: {p:.3}."));
            Vec::from_iter(picks.chain(chance)).join(" ")
        }
        Prediction::Credit(credit) => format!("Credit: {credit:.2}."),
        Prediction::Unscored(reason) => reason.clone(),
    }
}

pub(in crate::report::page) fn of_audit(rows: &Rows, room: usize) -> Explored {
    let (mut sets, mut entries) = (Sets::default(), Vec::new());
    for row in &rows.list {
        let slices = sets.of(row.slices.iter().map(|(field, value)| slice(field, value)));
        let answer = |marked: &Marked| {
            let credit = marked.credit.map(|credit| rounded(credit, 2));
            (marked.model, sets.of(outcomes(marked)), slices, vec![credit])
        };
        let answers = row.marked.iter().map(answer).collect();
        entries.push(Entry { id: &row.id, language: &row.language, answers, verdicts: vec![] });
    }
    let explorer = Explorer {
        words: ["The rows", "row", "rows"],
        role: "Model",
        systems: &rows.models,
        boards: Vec::new(),
        measures: vec![("credit", "Credit".into(), 2)],
        sets,
        entries,
        has_text: rows.has_text(),
    };
    explorer.finish(room, |at| {
        let row = &rows.list[at];
        let texts = rows.preference(row).map(|preference| {
            let mut texts = Texts::new(preference.responses.iter().map(OwnedExchange::borrowed));
            for (place, card) in texts.cards.iter_mut().enumerate() {
                card.title = Some(if place < preference.correct { "Chosen" } else { "Rejected" });
            }
            texts
        });
        let notes = row.marked.iter().map(|marked| note(&marked.prediction)).collect();
        Detail { texts, notes, ..Detail::default() }
    })
}
