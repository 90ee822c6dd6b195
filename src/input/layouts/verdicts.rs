//! Files of verdicts.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::answers::BATTLE_IDS;
use super::{Layout, MIRAGE, NATIVE, id_of_text, instruction, layout};
use crate::error::Result;
use crate::input::spelling::{canonical_name, keyword};
use crate::input::{ReadContext, Row};
use crate::record::Winner::{self, ModelA, ModelB, Tie};

/// One comparison, as a file states it.
#[derive(Clone)]
pub struct Vote {
    pub query_id: Option<String>,
    pub language: Option<String>,
    /// The one shown first comes first.
    pub systems: [String; 2],
    pub outcome: Outcome,
    /// As `field=name`.
    pub judge: Option<String>,
}

/// The winner and any `p_a`; `None` where the judge failed.
type Outcome = Option<(Winner, Option<f64>)>;
type Spellings = [(Winner, &'static [&'static str]); 3];

pub enum Read {
    EachRow(fn(&Row, &ReadContext) -> Result<Vec<Vote>>),
    /// For rows that mean something only once every file is read.
    AtTheEnd(for<'a> fn(&'a [Row], &ReadContext) -> Result<Vec<Sourced<'a>>>),
}

/// A vote, with the row of each side.
type Sourced<'a> = (Vote, [&'a Row; 2]);

use Read::{AtTheEnd, EachRow};

pub const PLAIN: Layout<Read> =
    layout(NATIVE, "model_a model_b winner|p_a|unscored", EachRow(native));

/// Answers with a score beside them fit it too.
pub const GRADES: Layout<Read> = layout(
    "grades",
    "query_id|question_id|session_id system|model|model_test|generator score",
    AtTheEnd(grades),
);

/// The first that fits counts.
pub const LAYOUTS: &[Layout<Read>] = &[
    layout(
        "Chatbot Arena",
        "model_a model_b winner anony|conv_metadata|tstamp|timestamp",
        EachRow(battle),
    ),
    layout("MT-Bench", "question_id model_a model_b winner judge turn", EachRow(battle)),
    layout("Chatbot Arena", "model_a model_b winner conversation_a|response_a", EachRow(battle)),
    PLAIN,
    layout("Chatbot Arena", "model_a model_b winner_model_a winner_model_b", EachRow(one_hot)),
    layout("ComparIA", "model_a_name model_b_name chosen_model_name", EachRow(comparia)),
    layout(MIRAGE, "model_a model_b verdict", EachRow(mirage)),
    layout("Evalica", "left right winner", EachRow(evalica)),
    layout("AlpacaEval", "preference generator_2", EachRow(alpaca_eval)),
    layout("Arena-Hard", "uid|question_id model games", EachRow(arena_hard)),
    layout("MT-Bench", "model_1 model_2 g1_winner g2_winner", EachRow(mt_bench)),
    layout("MT-Bench grades", "question_id model score judgment|judge", AtTheEnd(grades)),
    layout("Rakuda", "model1_id model2_id score", EachRow(rakuda)),
    GRADES,
    layout(
        "CrowdRAG-25",
        "response_a response_b quality_overall_gold|quality_overall",
        AtTheEnd(crowdrag),
    ),
];

const SPELLINGS: Spellings = [
    (ModelA, &["model_a", "a", "left", "model_1"]),
    (ModelB, &["model_b", "b", "right", "model_2"]),
    (Tie, &["tie", "draw", "tie (bothbad)", "both_bad", "tie (inconsistent)"]),
];

impl Vote {
    /// Our own names for the id and the systems come before the layout's.
    fn between(row: &Row, ids: &[&str], sides: [&str; 2]) -> Result<Self> {
        let name = |ours, theirs| row.name(if row.has(ours) { ours } else { theirs });
        Self::of(row, ids, [name("model_a", sides[0])?, name("model_b", sides[1])?])
    }

    fn of(row: &Row, ids: &[&str], systems: [String; 2]) -> Result<Self> {
        let query_id = row.id(if row.has("query_id") { &["query_id"] } else { ids })?;
        // FastChat writes the judge and its prompt as a list.
        let judge = ["annotator", "judge"].into_iter().find_map(|field| {
            let value = row.get(field)?;
            let (place, name) = value.get(0).map_or(("", value), |first| (".0", first));
            Some(format!("{field}{place}={}", name.as_str()?))
        });
        Ok(Self { query_id, language: row.field("language")?, systems, outcome: None, judge })
    }

    /// A `winner` field, as `--map` can make one, comes before what the layout says.
    fn decided(
        self,
        row: &Row,
        layout: impl FnOnce(&Self) -> Result<Outcome>,
    ) -> Result<Vec<Self>> {
        let outcome = if row.has("winner") { self.stated(row)? } else { layout(&self)? };
        Ok(vec![Self { outcome, ..self }])
    }

    /// By `winner` and `p_a`.
    fn stated(&self, row: &Row) -> Result<Outcome> {
        if !["winner", "p_a", "unscored"].iter().any(|field| row.has(field)) {
            return Err(row.missing("winner"));
        }
        let p_a: Option<f64> = row.field("p_a")?;
        if let Some(p_a) = p_a.filter(|p_a| !(0.0..=1.0).contains(p_a)) {
            let cause = format!("`p_a` is {p_a}, but a probability lies between 0 and 1");
            return Err(row.error(cause));
        }
        match (self.named_in(row, "winner", &SPELLINGS)?, p_a) {
            (None, _) => Ok(p_a.map(|p_a| (Winner::favoured_by(p_a), Some(p_a)))),
            (Some((winner, _)), Some(p_a)) if (winner.score() - 0.5) * (p_a - 0.5) < 0.0 => {
                let written = row.name("winner")?;
                Err(row.error(format!("the winner is `{written}`, but `p_a` is {p_a}")))
            }
            (Some((winner, _)), _) => Ok(Some((winner, p_a))),
        }
    }

    /// A winner is a side, or the name of one of the two systems.
    fn named_in(&self, row: &Row, field: &str, spellings: &Spellings) -> Result<Outcome> {
        let Some(written) = row.id(&[field])? else { return Ok(None) };
        let lowered = keyword(&written);
        let spelled = spellings.iter().find(|(_, words)| words.contains(&lowered.as_str()));
        let named = self.systems.iter().zip([ModelA, ModelB]).find(|(name, _)| **name == written);
        // These are our layout's own words, whatever the systems are called.
        let is_ours = ["model_a", "model_b"].contains(&lowered.as_str());
        match (spelled.map(|(winner, _)| *winner), named.map(|(_, winner)| winner)) {
            (Some(_), Some(system)) if field == "winner" && ["model_1", "model_2"].contains(&lowered.as_str()) => {
                Ok(Some((system, None)))
            }
            (Some(side), Some(system)) if side != system && field == "winner" && !is_ours => {
                Err(row.error(format!(
                    "the winner `{written}` names one side and the other side's system; write model_a or model_b"
                )))
            }
            (Some(winner), _) | (None, Some(winner)) => Ok(Some((winner, None))),
            (None, None) if row.is_gap(field) => Ok(None),
            // As in our own judge's prompt.
            (None, None) if lowered == "c" && spellings[0].1.contains(&"a") => Ok(Some((Tie, None))),
            (None, None) => {
                let accepted = spellings.map(|(_, words)| words.join(", ")).join("; ");
                Err(row.error(format!(
                    "unknown winner `{written}`; accepted: {accepted}; or the winning system's name. \
                     Give another value its meaning with --map-value {field}:{written}=tie, or =model_a"
                )))
            }
        }
    }
}

fn native(row: &Row, _: &ReadContext) -> Result<Vec<Vote>> {
    let vote = Vote::between(row, &["question_id", "session_id"], ["model_a", "model_b"])?;
    vote.decided(row, |vote| vote.stated(row))
}

fn battle(row: &Row, _: &ReadContext) -> Result<Vec<Vote>> {
    Vote::between(row, &BATTLE_IDS, ["model_a", "model_b"])?.decided(row, |vote| vote.stated(row))
}

fn evalica(row: &Row, _: &ReadContext) -> Result<Vec<Vote>> {
    if row.field::<f64>("weight")?.is_some_and(|weight| weight != 1.0) {
        return Err(row.error("weighted comparisons are not supported; repeat the row instead"));
    }
    Vote::between(row, &["question_id"], ["left", "right"])?.decided(row, |vote| vote.stated(row))
}

fn mirage(row: &Row, _: &ReadContext) -> Result<Vec<Vote>> {
    let vote = Vote::between(row, &["question_id"], ["model_a", "model_b"])?;
    vote.decided(row, |vote| vote.named_in(row, "verdict", &SPELLINGS))
}

fn rakuda(row: &Row, _: &ReadContext) -> Result<Vec<Vote>> {
    let vote = Vote::between(row, &["question_id"], ["model1_id", "model2_id"])?;
    vote.decided(row, |vote| {
        vote.named_in(row, "score", &[(ModelA, &["1"]), (ModelB, &["2"]), (Tie, &["3"])])
    })
}

fn one_hot(row: &Row, _: &ReadContext) -> Result<Vec<Vote>> {
    Vote::between(row, &BATTLE_IDS, ["model_a", "model_b"])?.decided(row, |_| {
        let mut marked = Vec::new();
        for (field, winner) in
            [("winner_model_a", ModelA), ("winner_model_b", ModelB), ("winner_tie", Tie)]
        {
            marked.extend((row.field(field)? == Some(true)).then_some((winner, None)));
        }
        if marked.len() > 1 {
            let cause = "more than one of winner_model_a, winner_model_b and winner_tie is set";
            return Err(row.error(cause));
        }
        Ok(marked.pop())
    })
}

fn comparia(row: &Row, _: &ReadContext) -> Result<Vec<Vote>> {
    let vote = Vote::between(row, &BATTLE_IDS, ["model_a_name", "model_b_name"])?;
    vote.decided(row, |vote| match row.field("both_equal")? {
        Some(true) => Ok(Some((Tie, None))),
        _ => vote.named_in(row, "chosen_model_name", &SPELLINGS),
    })
}

fn alpaca_eval(row: &Row, _: &ReadContext) -> Result<Vec<Vote>> {
    let baseline = if row.has("generator_1") { "generator_1" } else { "generator" };
    let mut vote = Vote::between(row, &[], [baseline, "generator_2"])?;
    vote.query_id = vote.query_id.or(instruction(row)?.as_deref().map(id_of_text));
    vote.decided(row, |_| match row.field::<f64>("preference")? {
        None => Ok(None),
        // Older files write a tie as 0.
        Some(0.0 | 1.5) => Ok(Some((Tie, None))),
        Some(preference @ 1.0..=2.0) => {
            let p_a = 2.0 - preference;
            Ok(Some((Winner::favoured_by(p_a), (p_a.fract() != 0.0).then_some(p_a))))
        }
        Some(other) => {
            Err(row.error(format!("`preference` is {other}; accepted: 1 to 2, or 0 for a tie")))
        }
    })
}

/// Each game is a verdict, and a strong one is three, as on Arena-Hard's own board.
fn arena_hard(row: &Row, reading: &ReadContext) -> Result<Vec<Vote>> {
    const SCORES: [(&str, Winner, usize); 10] = [
        ("A>>B", ModelA, 3),
        ("B<<A", ModelA, 3),
        ("A>B", ModelA, 1),
        ("B<A", ModelA, 1),
        ("B>>A", ModelB, 3),
        ("A<<B", ModelB, 3),
        ("B>A", ModelB, 1),
        ("A<B", ModelB, 1),
        ("A=B", Tie, 1),
        ("B=A", Tie, 1),
    ];
    #[derive(Deserialize)]
    struct Game {
        score: Option<String>,
    }

    let baseline =
        row.first(&["model_a", "baseline"])?.or_else(|| reading.system_of(&row.place().0));
    let baseline = baseline.ok_or_else(|| {
        row.error(
            "the row does not name the baseline that it was judged against; pass --system NAME",
        )
    })?;
    let systems =
        [baseline, row.required(&["model_b", "model"])?].map(|name| canonical_name(&name));
    let mut vote = Vote::of(row, &["uid", "question_id"], systems)?;
    if row.has("winner") {
        return vote.decided(row, |_| Ok(None));
    }
    let outcome_of = |score: &str| {
        let known = SCORES.iter().find(|(name, ..)| score.trim().eq_ignore_ascii_case(name));
        let accepted = || SCORES.map(|(name, ..)| name).join(", ");
        let fault = || row.error(format!("unknown score `{score}`; accepted: {}", accepted()));
        known.map(|&(_, winner, weight)| (Some((winner, None)), weight)).ok_or_else(fault)
    };
    let mut votes = Vec::new();
    for game in row.field::<Vec<Option<Game>>>("games")?.unwrap_or_else(|| vec![None]) {
        let score = game.and_then(|game| game.score);
        let (outcome, weight) = score.as_deref().map_or(Ok((None, 1)), outcome_of)?;
        votes.extend(vec![Vote { outcome, ..vote.clone() }; weight]);
        // The baseline is A in the first game, and B in the second.
        vote.systems.reverse();
    }
    Ok(votes)
}

/// As in FastChat, a system wins only if it wins in both orders. The second is already unswapped.
fn mt_bench(row: &Row, _: &ReadContext) -> Result<Vec<Vote>> {
    Vote::between(row, &["question_id"], ["model_1", "model_2"])?.decided(row, |vote| {
        let game = |field| match row.field::<String>(field)? {
            Some(written) if keyword(&written) == "error" => Ok(None),
            _ => vote.named_in(row, field, &SPELLINGS),
        };
        let games = game("g1_winner")?.zip(game("g2_winner")?);
        Ok(games.map(|(first, second)| if first == second { first } else { (Tie, None) }))
    })
}

/// Every two systems that one judge graded on one turn make a verdict.
fn grades<'a>(rows: &'a [Row], _: &ReadContext) -> Result<Vec<Sourced<'a>>> {
    const IDS: [&str; 3] = ["query_id", "question_id", "session_id"];
    let mut turns = BTreeMap::<_, BTreeMap<String, (&Row, Vec<f64>)>>::new();
    for row in rows {
        let id = row
            .id(&IDS)?
            .ok_or_else(|| row.missing(IDS.iter().find(|id| row.has(id)).unwrap_or(&IDS[0])))?;
        let system: String = row.required(&["model", "system", "model_test", "generator"])?;
        let judge = row.get("judge").map(ToString::to_string);
        let graded =
            turns.entry((id, row.id(&["language"])?, row.id(&["turn"])?, judge)).or_default();
        if graded.contains_key(&canonical_name(&system)) {
            row.warn("a system is graded again on a query, and its grades are averaged");
        }
        // FastChat and LiveBench write -1 for a failure.
        let can_fail = ["judgment", "judge", "tstamp"].iter().any(|field| row.has(field));
        let grade = row.field("score")?.filter(|&grade: &f64| !can_fail || grade != -1.0);
        graded.entry(canonical_name(&system)).or_insert((row, Vec::new())).1.extend(grade);
        crate::input::index::check_size(graded.len(), &[])?;
    }
    let mean = |grades: &[f64]| {
        let mut sorted = grades.to_vec();
        sorted.sort_by(f64::total_cmp);
        (!sorted.is_empty()).then(|| sorted.iter().sum::<f64>() / sorted.len() as f64)
    };
    let mut votes = Vec::new();
    for graded in turns.values() {
        for (place, (a, (row, first))) in graded.iter().enumerate() {
            for (b, (other, second)) in graded.iter().skip(place + 1) {
                let outcome = mean(first)
                    .zip(mean(second))
                    .map(|(a, b)| (Winner::favoured_by(0.5 + (a - b)), None));
                let vote = Vote::of(row, &IDS, [a.clone(), b.clone()])?;
                votes.push((Vote { outcome, ..vote }, [*row, *other]));
            }
        }
    }
    Ok(votes)
}

/// It names answers, and the file of answers names their systems.
fn crowdrag<'a>(rows: &'a [Row], reading: &ReadContext) -> Result<Vec<Sourced<'a>>> {
    let vote = |row: &'a Row| {
        let author = |field| {
            let id = row.name(field)?;
            reading.author(&id).ok_or_else(|| {
                row.error(format!(
                    "no file of answers has the response `{id}`; add responses.jsonl"
                ))
            })
        };
        let vote = Vote::of(row, &[], [author("response_a")?, author("response_b")?])?;
        let field = ["winner", "quality_overall_gold"].into_iter().find(|field| row.has(field));
        let spellings: Spellings = [(ModelA, &["a"]), (ModelB, &["b"]), (Tie, &["n"])];
        let outcome = vote.named_in(row, field.unwrap_or("quality_overall"), &spellings)?;
        Ok((Vote { outcome, ..vote }, [row; 2]))
    };
    rows.iter().map(vote).collect()
}
