//! What a run grades: the built-in criteria, a row's own, and a lab's.

use std::collections::BTreeMap;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::folder::ROW_KEYS;
use super::settings::Settings;
use crate::error::{Error, Result, listed};
use crate::features::evidence::answerable;
use crate::features::scorers::Role;
use crate::input::{ReadContext, column, field_name, for_each_row};
use crate::record::{Answer, AnswerSet, UNKNOWN_LANGUAGE};
use crate::score::{Asked, Criterion, assess_fingerprint, verifier_fingerprint};
use crate::text::answer::{passages_for, prose};

const REMEDY: &str = "a language model; name one with --judge, or use --preset standard";
const BY_RUBRIC: &str = "How does the answer rate by this rubric?";
const ONE_TO_FIVE: [&str; 5] = ["worst", "poor", "middling", "good", "best"];

/// `docs/grade.md` defines each.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub(crate) enum BuiltIn {
    Faithfulness,
    Relevance,
    Correctness,
    Completeness,
    CitationPrecision,
    CitationCoverage,
    Abstention,
    Language,
    Checklist,
    Rubric,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Definition {
    BuiltIn(BuiltIn),
    Own(Criterion),
}

/// By name.
pub(crate) type Criteria = BTreeMap<String, Definition>;

impl BuiltIn {
    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    /// What a judge is asked, where that is the same for every answer.
    fn wording(self) -> Option<&'static str> {
        match self {
            Self::Faithfulness => Some("Do the passages back everything that the answer states?"),
            Self::Relevance => Some("Does the answer address the question that was asked?"),
            Self::Correctness => Some("Is the answer correct, going by the reference answer?"),
            Self::Completeness => Some("Does the answer give every fact of the reference answer?"),
            Self::Abstention => {
                Some("Does the answer decline, or say that the information is not available?")
            }
            Self::Rubric => Some(BY_RUBRIC),
            _ => None,
        }
    }

    /// What an answer needs, to have a grade.
    fn needs(self) -> &'static str {
        match self {
            Self::Faithfulness | Self::CitationCoverage => "passages",
            Self::Relevance => "a query",
            Self::Correctness | Self::Completeness => "a `reference`",
            Self::CitationPrecision => "a citation",
            Self::Abstention => "`answerable`, or passages with `relevant`",
            Self::Language => "a `language`",
            Self::Checklist => "a `checklist`",
            Self::Rubric => "a `rubric`",
        }
    }

    pub(super) fn applies(self, set: &AnswerSet, answer: &Answer) -> bool {
        let has = |name| column(set, answer, name).is_some();
        match self {
            Self::Faithfulness => !passages_for(set, answer).is_empty(),
            Self::Relevance => true,
            Self::Correctness | Self::Completeness => has("reference"),
            Self::CitationPrecision => {
                let cited = prose(answer);
                !cited.citations.is_empty() || !cited.dangling.is_empty()
            }
            Self::CitationCoverage => !answer.passages.is_empty(),
            Self::Abstention => answerable(set, answer).is_some(),
            Self::Language => set.query_of(answer).language != UNKNOWN_LANGUAGE,
            Self::Checklist => has("checklist"),
            Self::Rubric => has("rubric"),
        }
    }

    /// The questions of a row's `checklist` or `rubric`.
    fn of_row(self, cell: Value) -> Result<Vec<Criterion>, String> {
        let texts = |list| {
            Vec::<String>::deserialize(list).map_err(|_| "expected a text or a list of texts")
        };
        let questions = match (self, cell) {
            (Self::Checklist, Value::String(text)) => {
                let lines = text.lines().filter(|line| !line.trim().is_empty());
                lines.map(Criterion::yes_or_no).collect()
            }
            (Self::Checklist, list) => {
                texts(list)?.iter().map(|text| Criterion::yes_or_no(text)).collect()
            }
            (_, Value::String(text)) => {
                let levels = ONE_TO_FIVE.map(String::from).into();
                vec![Criterion { question: format!("{BY_RUBRIC}\n{}", text.trim()), levels }]
            }
            (_, table @ Value::Object(_)) => {
                vec![Criterion::deserialize(table).map_err(|cause| cause.to_string())?]
            }
            (_, list) => {
                let levels = Some(texts(list)?).filter(|levels| !levels.is_empty());
                Vec::from_iter(
                    levels.map(|levels| Criterion { question: BY_RUBRIC.into(), levels }),
                )
            }
        };
        questions.iter().try_for_each(Criterion::check).map(|()| questions)
    }

    /// Refuses a `checklist` or a `rubric` that cannot be asked, before any model is opened.
    fn check_rows(self, set: &AnswerSet, settings: &Settings) -> Result<()> {
        let name = self.name();
        for answer in &set.answers {
            let Some(Err(cause)) = column(set, answer, &name).map(|cell| self.of_row(cell)) else {
                continue;
            };
            let cause = format!("the `{name}` of query {}: {cause}", set.query_of(answer).id);
            // An answer does not know its line, so the row is looked for again.
            for path in settings.files.answers.iter().filter(|path| path.is_file()) {
                for_each_row(
                    path,
                    &ReadContext::new(settings.hints.clone(), vec![], vec![]),
                    |row| {
                        let is_it = row.get(&name) == answer.meta.get(&name);
                        if is_it { Err(row.error(&cause)) } else { Ok(()) }
                    },
                )?;
            }
            return Err(Error::Usage(cause));
        }
        Ok(())
    }
}

impl Definition {
    /// Whether only a language model can grade it.
    fn needs_judge(&self) -> bool {
        matches!(self, Self::Own(_) | Self::BuiltIn(BuiltIn::Checklist | BuiltIn::Rubric))
    }

    /// Whether a judge, if there is one, grades it by answering questions about the whole answer.
    pub(super) fn is_asked(&self) -> bool {
        self.needs_judge() || matches!(self, Self::BuiltIn(it) if it.wording().is_some())
    }

    /// The models that grade it.
    pub(super) fn roles(&self, has_judge: bool) -> &'static [Role] {
        match self {
            Self::BuiltIn(BuiltIn::Language) => &[],
            _ if has_judge => &[Role::Judge],
            Self::BuiltIn(BuiltIn::Relevance) => &[Role::Reranker],
            Self::BuiltIn(BuiltIn::Abstention) => &[],
            _ => &[Role::Nli],
        }
    }

    /// A hash of the prompt with which a judge grades it.
    pub(super) fn prompt(&self) -> Option<String> {
        match self {
            Self::Own(_) => Some(assess_fingerprint(None)),
            Self::BuiltIn(BuiltIn::Language) => None,
            Self::BuiltIn(it) if self.is_asked() => Some(assess_fingerprint(it.wording())),
            Self::BuiltIn(_) => Some(verifier_fingerprint(None)),
        }
    }

    /// Those of a row's `reference`, `checklist` and `rubric` on which the grade rests. Any other
    /// column that a question names may be the system's own output.
    pub(super) fn standards(&self) -> Vec<&'static str> {
        use BuiltIn::*;
        match self {
            Self::Own(criterion) => {
                let is_named = |name: &&str| criterion.columns().any(|it| field_name(&it) == *name);
                ["reference", "checklist", "rubric"].into_iter().filter(is_named).collect()
            }
            Self::BuiltIn(Correctness | Completeness) => vec!["reference"],
            Self::BuiltIn(Checklist) => vec!["checklist"],
            Self::BuiltIn(Rubric) => vec!["reference", "rubric"],
            Self::BuiltIn(_) => Vec::new(),
        }
    }

    /// What a judge is asked about an answer: nothing, if the criterion does not apply to it.
    pub(super) fn questions(&self, set: &AnswerSet, answer: &Answer) -> Result<Vec<Asked>, String> {
        use BuiltIn::*;
        let questions = match *self {
            Self::Own(ref criterion) => vec![criterion.for_answer(set, answer)?],
            Self::BuiltIn(it @ (Checklist | Rubric)) => {
                column(set, answer, &it.name()).map_or(Ok(Vec::new()), |cell| it.of_row(cell))?
            }
            Self::BuiltIn(it) if !it.applies(set, answer) => Vec::new(),
            Self::BuiltIn(it) => Vec::from_iter(it.wording().map(Criterion::yes_or_no)),
        };
        let shows_reference = matches!(self, Self::BuiltIn(Correctness | Completeness | Rubric));
        Ok(questions.into_iter().map(|criterion| Asked { criterion, shows_reference }).collect())
    }
}

/// The built-in criteria and the lab's. Those of `--only` must be among them.
fn known(set: &AnswerSet, settings: &Settings) -> Result<Criteria> {
    let built_in = BuiltIn::value_variants().iter();
    let mut known: Criteria = built_in.map(|&it| (it.name(), Definition::BuiltIn(it))).collect();
    if let Some(path) = &settings.files.criteria {
        for (name, criterion) in Criterion::read(path, set)? {
            if ROW_KEYS.contains(&name.as_str()) {
                let cause = format!("`{name}` is a key of every graded row; choose another name");
                return Err(Error::file(path, cause));
            }
            known.insert(name, Definition::Own(criterion));
        }
    }
    if let Some(name) = settings.only.iter().find(|&name| !known.contains_key(name)) {
        let names = Vec::from_iter(known.into_keys()).join(", ");
        return Err(Error::Usage(format!(
            "--only: there is no criterion `{name}`; there are {names}"
        )));
    }
    Ok(known)
}

fn lacking_judge(name: &str) -> Error {
    Error::Usage(format!("the criterion `{name}` needs {REMEDY}"))
}

/// The criteria of `--only`, or else the lab's, whether or not any answer allows them.
pub(super) fn named(settings: &Settings) -> Result<Criteria> {
    let mut named = known(&AnswerSet::default(), settings)?;
    named.retain(|name, definition| match settings.only.is_empty() {
        true => matches!(definition, Definition::Own(_)),
        false => settings.only.contains(name),
    });
    match named.iter().find(|(_, it)| it.needs_judge() && !settings.has_judge()) {
        Some((name, _)) => Err(lacking_judge(name)),
        None => Ok(named),
    }
}

/// The criteria of `--only`, or else the lab's and every built-in one that the data allow.
pub(super) fn choose(
    set: &AnswerSet,
    settings: &Settings,
    warnings: &mut Vec<String>,
) -> Result<Criteria> {
    let is_allowed = |it: BuiltIn| set.answers.iter().any(|answer| it.applies(set, answer));
    let mut chosen = Criteria::new();
    for (name, definition) in known(set, settings)? {
        let is_named = settings.only.contains(&name);
        let lacks_judge = definition.needs_judge() && !settings.has_judge();
        match definition {
            _ if !is_named && !settings.only.is_empty() => continue,
            Definition::BuiltIn(it) if !is_allowed(it) => match is_named {
                true => {
                    let needs = it.needs();
                    return Err(Error::Usage(format!(
                        "`{name}` needs {needs}, and no answer has that"
                    )));
                }
                false => continue,
            },
            // Systems that were never asked to cite should not all score 0.
            Definition::BuiltIn(BuiltIn::CitationCoverage)
                if !is_named && !is_allowed(BuiltIn::CitationPrecision) =>
            {
                continue;
            }
            Definition::BuiltIn(_) if lacks_judge && !is_named => {
                warnings
                    .push(format!("The rows' `{name}` is not graded, since it needs {REMEDY}."));
                continue;
            }
            _ if lacks_judge => return Err(lacking_judge(&name)),
            Definition::BuiltIn(it) if definition.needs_judge() => it.check_rows(set, settings)?,
            _ => {}
        }
        chosen.insert(name, definition);
    }
    Ok(chosen)
}

/// Says which columns the criteria read.
pub(super) fn mark_columns(criteria: &Criteria, reading: &ReadContext) {
    for (name, definition) in criteria {
        match definition {
            Definition::Own(criterion) => reading.uses(criterion.columns()),
            Definition::BuiltIn(_) => reading.uses([name]),
        }
    }
}

/// For a message about a criterion that is not among `criteria`.
pub(super) fn unknown(name: &str, criteria: &Criteria) -> String {
    format!("`{name}` is not a criterion of the run, which has {}", listed(criteria.keys()))
}
