//! The page on which people label pairs.

use maud::html;
use serde_json::json;

use super::frame::{document, embedded, percent_encoded};
use super::texts::Texts;
use crate::record::{Answer, AnswerSet};

/// It shows no system's name and no verdict.
pub(crate) fn sheet(set: &AnswerSet, pairs: &[[&Answer; 2]]) -> String {
    let pair = |pair: &[&Answer; 2]| {
        let query = set.query_of(pair[0]);
        let systems = pair.map(|it| percent_encoded(&set.index.systems[it.system], |_| false));
        let texts = Texts::new(pair.map(Answer::exchange));
        json!({"query_id": query.id, "language": query.language, "systems": systems, "texts": texts})
    };
    let listed = embedded(&Vec::from_iter(pairs.iter().map(pair)));
    let data = format!(r#"{{"id":"{}","pairs":{listed}}}"#, blake3::hash(listed.as_bytes()));
    let body = html! {
        header {
            h1 { "Which answer is better?" }
            p.quiet {
                "The systems are hidden and the sides are random. Take the pairs as they come, and stop where you like. "
                "Skipping the hard ones would bias the result, so call those a tie."
            }
            noscript { p.alarm { "This page needs JavaScript." } }
            p #unkept .alarm hidden { "This browser keeps no progress. Save your labels before you close the page." }
            p.steps {
                label { "Your name " input #name autocomplete="off"; }
                button #save { "Save the labels " kbd { "S" } }
                button #clear { "Start again" }
            }
            progress #done max=(pairs.len()) aria-label="Pairs labelled" {}
            p #count role="status" {}
        }
        main {
            #shown {}
            .choices {
                button #previous { "Back " kbd { "P" } }
                button #model_a { "Answer 1 " kbd { "1 ←" } }
                button #tie { "A tie " kbd { "3 T" } }
                button #model_b { "Answer 2 " kbd { "2 →" } }
                button #next { "Next " kbd { "N" } }
            }
        }
    };
    let title = format!("{} pairs to label · dikast label", pairs.len());
    document(&title, &body, &[include_str!("script/sheet.js")], &data)
}
