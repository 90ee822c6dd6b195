//! What weakens a result, and so what may be concluded from it. Every headline, table, page and
//! gate reads these, and none has a test of its own. `docs/caveats.md` lists them.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    TooLittleData,
    /// The system only won or only lost, so the size of its lead rests on the prior.
    OneSided,
    /// Intervals that are missing, rough or too narrow.
    Intervals,
    /// Systems that no chain of verdicts links.
    Unlinked,
    MissingAnswers,
    Unscored,
    Cuts,
    Predicted,
    UntestedJudge,
    JudgeNearChance,
    /// It does not beat picking the longer answer.
    WeakJudge,
    LabelsDisagree,
    PooledJudges,
    /// A lead that does not hold with length and Markdown held equal.
    Style,
    Filter,
    /// Two runs were not measured in the same way.
    ChangedMethod,
}

impl Kind {
    /// For a table's column of notes, and for a sentence after "because".
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::TooLittleData => ("too little data", "there is too little data"),
            Self::OneSided => ("one-sided", "a rating rests on the prior"),
            Self::Intervals => ("unreliable intervals", "the intervals cannot be trusted"),
            Self::Unlinked => ("unlinked", "some systems never met"),
            Self::MissingAnswers => ("missing answers", "too many answers are missing"),
            Self::Unscored => ("unscored items", "too much went unscored"),
            Self::Cuts => ("cut inputs", "too much was cut"),
            Self::Predicted => ("predicted", "a rating is only predicted"),
            Self::UntestedJudge => ("untested judge", "the judge is untested"),
            Self::JudgeNearChance => ("judge near chance", "the judge is near chance"),
            Self::WeakJudge => {
                ("weak judge", "the judge does worse than picking the longer answer")
            }
            Self::LabelsDisagree => ("overruled", "a corrected result disagrees"),
            Self::Style => ("style", "the lead may be one of style"),
            Self::PooledJudges => ("other judges", "the systems had different judges"),
            Self::Filter => ("filtered", "the rows were filtered"),
            Self::ChangedMethod => ("changed method", "the method changed"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Caveat {
    pub kind: Kind,
    /// While it stands, nothing that it concerns is named a winner or passes a gate.
    pub blocking: bool,
    pub message: String,
    /// What would lift a blocking one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    /// It concerns only these systems, if any are named. So with the languages and the criterion.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub systems: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub languages: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub criterion: Option<String>,
}

/// What a conclusion is about. The default is a whole result, and no system in particular.
#[derive(Clone, Copy, Default)]
pub(crate) struct Subject<'a> {
    pub systems: &'a [&'a str],
    pub language: Option<&'a str>,
    pub criterion: Option<&'a str>,
}

impl Caveat {
    /// One that a reader must know, and that leaves the conclusion standing.
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        let (remedy, systems, languages, criterion) = Default::default();
        Self {
            kind,
            blocking: false,
            message: message.into(),
            remedy,
            systems,
            languages,
            criterion,
        }
    }

    pub fn blocking(self, remedy: &str) -> Self {
        self.blocking_if(true, remedy)
    }

    pub fn blocking_if(self, blocking: bool, remedy: &str) -> Self {
        Self { blocking, remedy: blocking.then(|| remedy.into()), ..self }
    }

    /// The same as a remark, where the conclusion does not rest on what it concerns.
    pub fn advisory(self) -> Self {
        self.blocking_if(false, "")
    }

    pub fn about(self, systems: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { systems: systems.into_iter().map(|name| name.to_string()).collect(), ..self }
    }

    pub fn within(self, languages: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { languages: languages.into_iter().map(|code| code.to_string()).collect(), ..self }
    }

    pub fn on(self, criterion: &str) -> Self {
        Self { criterion: Some(criterion.into()), ..self }
    }

    /// For a job of which `excess` says that it lost more than it may.
    pub fn of_failed_run(excess: &str) -> Self {
        Self::new(Kind::Unscored, format!("The run failed: {excess}."))
            .blocking("Mend the cause and run again, or allow more with --max-unscored.")
    }

    /// The message, and then the remedy.
    pub fn in_full(&self) -> String {
        let remedy = self.remedy.iter();
        remedy.fold(self.message.clone(), |message, remedy| format!("{message} {remedy}"))
    }

    pub fn concerns(&self, subject: Subject) -> bool {
        let covers = |named: &[String], asked: &[&str]| {
            named.is_empty() || named.iter().any(|name| asked.contains(&name.as_str()))
        };
        covers(&self.systems, subject.systems)
            && covers(&self.languages, subject.language.as_slice())
            && covers(self.criterion.as_slice(), subject.criterion.as_slice())
    }
}

/// A result's caveats, the gravest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Caveats {
    /// Each caveat's message, and remarks that do not weaken the result.
    pub warnings: Vec<String>,
    /// Release 0.1.0 stored only the warnings.
    #[serde(rename = "caveats", default)]
    pub list: Vec<Caveat>,
    /// Of a board within a run: the run's own, which are stored once, with the run.
    #[serde(skip)]
    pub inherited: Vec<Caveat>,
}

impl Caveats {
    pub fn add(&mut self, caveats: impl IntoIterator<Item = Caveat>) {
        for caveat in caveats {
            // A filter is what the user asked for, and the headline states it.
            self.remark((caveat.kind != Kind::Filter).then(|| caveat.message.clone()));
            self.add_silently([caveat]);
        }
    }

    /// For caveats that the reader is told of in other words.
    pub fn add_silently(&mut self, caveats: impl IntoIterator<Item = Caveat>) {
        for caveat in caveats {
            if !self.list.contains(&caveat) {
                let graver = self.list.iter().filter(|it| it.blocking >= caveat.blocking);
                self.list.insert(graver.count(), caveat);
            }
        }
    }

    pub fn remark(&mut self, remarks: impl IntoIterator<Item = String>) {
        for remark in remarks {
            if !self.warnings.contains(&remark) {
                self.warnings.push(remark);
            }
        }
    }

    pub fn append(&mut self, other: Self) {
        self.add(other.list);
        self.remark(other.warnings);
    }

    fn all(&self) -> impl Iterator<Item = &Caveat> {
        self.inherited.iter().chain(&self.list)
    }

    pub fn concerning(&self, subject: Subject) -> impl Iterator<Item = &Caveat> {
        self.all().filter(move |caveat| caveat.concerns(subject))
    }

    /// Those that stand in the way of a conclusion on `subject`.
    pub fn blocks(&self, subject: Subject) -> impl Iterator<Item = &Caveat> {
        self.concerning(subject).filter(|caveat| caveat.blocking)
    }

    /// Whatever they concern. These are shown above the figures.
    pub fn blocking(&self) -> impl Iterator<Item = &Caveat> {
        self.all().filter(|caveat| caveat.blocking)
    }

    pub fn any_blocks(&self) -> bool {
        self.blocking().next().is_some()
    }

    /// The warnings that are not shown as blocking caveats.
    pub fn other_warnings(&self) -> Vec<String> {
        let is_other = |warning: &&String| self.blocking().all(|it| it.message != **warning);
        self.warnings.iter().filter(is_other).cloned().collect()
    }

    /// For a table's row: the kinds of the blocking caveats that single out its `subject`.
    pub fn notes(&self, subject: Subject) -> String {
        let own = self.blocks(subject).filter(|caveat| !caveat.concerns(Subject::default()));
        distinct(own.map(|caveat| caveat.kind.words().0)).join(", ")
    }

    /// Why nothing may be concluded on `subject`. `None` if it may.
    pub fn reasons(&self, subject: Subject) -> Option<String> {
        reasons(self.blocks(subject))
    }

    /// A `conclusion`, with the rows that it is limited to.
    pub fn headline(&self, conclusion: String) -> String {
        let filters = self.all().filter(|caveat| caveat.kind == Kind::Filter);
        filters.fold(conclusion, |text, filter| format!("{text} {}", filter.message))
    }
}

impl FromIterator<Caveat> for Caveats {
    fn from_iter<I: IntoIterator<Item = Caveat>>(caveats: I) -> Self {
        let mut all = Self::default();
        all.add(caveats);
        all
    }
}

/// The kinds of `caveats` in words that follow "because". `None` if there are none.
pub(crate) fn reasons<'a>(caveats: impl Iterator<Item = &'a Caveat>) -> Option<String> {
    let reasons = distinct(caveats.map(|caveat| caveat.kind.words().1));
    let (last, others) = reasons.split_last()?;
    Some(if others.is_empty() {
        last.to_string()
    } else {
        format!("{} and {last}", others.join(", "))
    })
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(Vec::new(), |mut kept, item| {
        if !kept.contains(&item) {
            kept.push(item);
        }
        kept
    })
}
