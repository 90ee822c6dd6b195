//! Who judges a run: one judge or a jury, and perhaps a second judge.

use super::judge::JudgeKind;
use super::leaderboard::Leaderboard;
use super::settings::Settings;
use crate::features::scorers::Role;

#[derive(Debug, Clone)]
pub(crate) struct Member {
    pub name: String,
    pub kind: JudgeKind,
    /// That of its own model, if it is one.
    pub role: Role,
}

impl Member {
    /// The models that it uses.
    pub fn roles(&self) -> Vec<Role> {
        let own = |&role| if role == Role::Judge { self.role } else { role };
        self.kind.roles().iter().map(own).collect()
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Panel {
    /// Those of `--judge`, of which there is at least one.
    pub first: Vec<Member>,
    pub second: Option<Member>,
}

impl Panel {
    fn new<'a>(
        first: impl Iterator<Item = (&'a String, JudgeKind)>,
        second: Option<(&String, JudgeKind)>,
    ) -> Self {
        let member =
            |((name, kind), role): ((&String, _), _)| Member { name: name.clone(), kind, role };
        let roles = [Role::Judge].into_iter().chain((2..).map(Role::Juror));
        Self {
            first: first.zip(roles).map(member).collect(),
            second: second.zip(Some(Role::SecondJudge)).map(member),
        }
    }

    /// Before any model is open.
    pub fn named(settings: &Settings) -> Self {
        let with_kind = |name| (name, JudgeKind::named(String::as_str(name)));
        let second = settings.second_judge.as_ref().map(|second| with_kind(&second.name));
        Self::new([&settings.judge].into_iter().chain(&settings.jury).map(with_kind), second)
    }

    /// That of a finished run.
    pub fn of(leaderboard: &Leaderboard) -> Self {
        let Leaderboard { judge, jury, second_judge, .. } = leaderboard;
        let first = match jury {
            Some(jury) => jury.members.iter().map(|member| &member.judge).collect(),
            None => vec![judge],
        };
        let second = second_judge.as_ref().map(|second| (&second.judge.name, second.judge.kind));
        Self::new(first.into_iter().map(|judge| (&judge.name, judge.kind)), second)
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.first.iter().chain(&self.second)
    }

    /// Of the first judge, or of the jury.
    pub fn name(&self) -> String {
        Vec::from_iter(self.first.iter().map(|member| member.name.as_str())).join(", ")
    }

    /// Of the first judge, or of the jury.
    pub fn kind(&self) -> JudgeKind {
        if let [only] = &self.first[..] { only.kind } else { JudgeKind::Jury }
    }

    pub fn has(&self, kind: JudgeKind) -> bool {
        self.members().any(|member| member.kind == kind)
    }

    /// The models that judging starts with, and that are therefore not freed after the features.
    pub fn first_roles(&self) -> Vec<Role> {
        self.first[0].roles()
    }
}
