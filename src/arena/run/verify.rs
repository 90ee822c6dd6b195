//! Whether a run still stands: its hashes, its board, and a sample of its scores computed again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use clap::ValueEnum;

use super::manifest::ArenaRun;
use super::records::Records;
use super::show::answers_of;
use super::verification::{Asked, Verification, uncached};
use super::{
    CRITERION_VERDICTS, FEATURES, Run, SECOND_VERDICTS, VERDICTS, VerdictRow, required, verdict_set,
};
use crate::arena::criteria::rubrics;
use crate::arena::judge::Judge;
use crate::arena::leaderboard::Leaderboard;
use crate::arena::panel::Panel;
use crate::arena::settings::Settings;
use crate::arena::slices::between;
use crate::error::{Error, Result};
use crate::features::failures::StageFailures;
use crate::features::scorers::Scorers;
use crate::features::{Feature, Features};
use crate::input::{ReadContext, Row, for_each_row};
use crate::job::Context;
use crate::ranking::board::{Board, Standing};
use crate::ranking::boards::in_language;
use crate::ranking::ratings::{FitOptions, Ratings, Source};
use crate::record::{AnswerSet, Index, Query, Slices, Verdict, VerdictSet, each_slice};
use crate::stats::summary::mean;

pub(crate) fn verify(folder: &Path, asked: &Asked, context: &Context) -> Result<Verification> {
    Verification::of::<ArenaRun>(folder, asked, |found| {
        let run = Run::open(folder)?;
        run.check_boards(found)?;
        match found.answers(folder, &run.manifest, &run.manifest.job.systems, asked)? {
            Some(set) => run.rescore(set, asked, &uncached(&run.manifest, context), found),
            None => Ok(()),
        }
    })
}

impl Run {
    /// Fits every board again from the stored verdicts.
    fn check_boards(&self, found: &mut Verification) -> Result<()> {
        let (Leaderboard { boards, criteria, .. }, method) =
            (&self.leaderboard, self.manifest.job.method);
        let mut check =
            |title: &str, stored: &Board, index: &Index, verdicts: &[Verdict], method| {
                let ratings =
                    Ratings::fit(index, verdicts, &[], &FitOptions { bootstrap: 0, ..method });
                let board = Board::new(&ratings.unwrap_or_default(), index);
                let now = |was: &Standing| board.standing(&was.system).map(|it| it.strength);
                for group in stored.groups() {
                    let judged = || group.iter().filter(|it| it.source != Source::Predicted);
                    // Release 0.1.0 counted barely measured systems in the zero too.
                    let of_old = judged().filter(|was| was.joint_rank_range.is_none());
                    let offset = mean(of_old.filter_map(|was| Some(was.strength - now(was)?)));
                    for was in judged() {
                        let now = now(was).map(|now| now + offset.unwrap_or(0.0));
                        found.compare("strength", Some(was.strength), now, || {
                            format!("{} {title}", was.system)
                        });
                    }
                }
            };
        let VerdictSet { index, verdicts, .. } = &verdict_set(&self.folder, VERDICTS, None)?;
        check("overall", &boards.overall, index, verdicts, method);
        for (code, stored) in &boards.languages {
            check(
                &format!("in `{code}`"),
                stored,
                index,
                &in_language(index, verdicts, code),
                method,
            );
        }
        for (name, stored) in criteria.iter().filter(|(_, stored)| stored.board.verdicts > 0) {
            let VerdictSet { index, verdicts, .. } =
                &verdict_set(&self.folder, CRITERION_VERDICTS, Some(name))?;
            check(&format!("on `{name}`"), &stored.board, index, verdicts, method.always_finite());
        }
        if boards.slices.is_empty() {
            return Ok(());
        }
        let Records { details, judged, .. } = self.records(false)?;
        let (set, verdicts, mut slices) = (&details.set, judged.verdicts(), Slices::default());
        details.slices.iter().enumerate().for_each(|(at, values)| slices.add(at, values));
        for (field, value, stored) in each_slice(&boards.slices).filter(|it| slices.has(it.0)) {
            let places = slices.members[field].get(value).map_or(&[][..], Vec::as_slice);
            let own = between(set, places, &verdicts);
            check(&format!("where {field} is {value}"), stored, &set.index, &own, method);
        }
        found.warnings.extend(boards.slices.keys().filter(|it| !slices.has(it)).map(|field| {
            format!(
                "The boards by `{field}` are not checked, since only the verdicts had that column."
            )
        }));
        Ok(())
    }

    fn rescore(
        &self,
        mut set: AnswerSet,
        asked: &Asked,
        context: &Context,
        found: &mut Verification,
    ) -> Result<()> {
        let (job, panel) = (&self.manifest.job, &Panel::of(&self.leaderboard));
        let (runtime, opened) = (context.runtime()?, found.reopen(&self.manifest, context)?);
        found.check_prompts(&job.templates, &job.current_templates(panel, &opened));
        let judged = BTreeSet::from_iter(verdict_set(&self.folder, VERDICTS, None)?.index.queries);
        let sample = found.keep_sample(&mut set, asked, |query| judged.contains(query));

        let Settings { reference_system, .. } = self.manifest.settings_as(&self.folder)?;
        let reference_system = reference_system.and_then(|name| set.index.system(name.trim()));
        let scorers = Scorers::new(&set, reference_system, &opened, runtime);
        self.check_features(&self.rows_on(FEATURES, &sample)?, &scorers, found)?;
        let mut check = |judge: &Judge, file: &str, criterion: Option<&String>| {
            let rows = self.rows_on(file, &sample)?.into_iter().map(|(_, row)| row.parse());
            let mut rows: Vec<VerdictRow> = rows.collect::<Result<_>>()?;
            rows.retain(|row| row.criterion.as_ref() == criterion);
            let (rows, pairs): (Vec<_>, Vec<_>) =
                rows.iter().filter_map(|row| Some((row, answers_of(&set, row)?))).unzip();
            for (row, outcome) in rows.into_iter().zip(judge.compare(&pairs)?) {
                found.compare(
                    "p_a",
                    row.p_a,
                    outcome.value().and_then(|verdict| verdict.p_a),
                    || {
                        format!(
                            "{} against {} on query {} in {file}",
                            row.model_a, row.model_b, row.query_id
                        )
                    },
                );
            }
            Ok::<_, Error>(())
        };
        if let Some(judge) = Judge::new(&panel.first, &job.judge.options, &scorers) {
            check(&judge, VERDICTS, None)?;
            for (name, criterion) in &job.criteria {
                let rubrics =
                    rubrics(criterion, &set).map_err(|cause| Error::file(&self.folder, cause))?;
                check(&judge.on(&rubrics), CRITERION_VERDICTS, Some(name))?;
            }
        }
        let second = Judge::new(panel.second.as_slice(), &job.judge.options, &scorers);
        second.map_or(Ok(()), |judge| check(&judge, SECOND_VERDICTS, None))
    }

    /// The rows of one of the run's files that concern `queries`, each with its query's place.
    fn rows_on(&self, file: &str, queries: &BTreeMap<Query, usize>) -> Result<Vec<(usize, Row)>> {
        let mut rows = Vec::new();
        for_each_row(&required(&self.folder, file)?, &ReadContext::default(), |row| {
            let query = Query { id: row.name("query_id")?, language: row.name("language")? };
            rows.extend(queries.get(&query).map(|&place| (place, row)));
            Ok(())
        })?;
        Ok(rows)
    }

    fn check_features(
        &self,
        rows: &[(usize, Row)],
        scorers: &Scorers,
        found: &mut Verification,
    ) -> Result<()> {
        let set = scorers.set;
        let names = rows.iter().take(1).flat_map(|(_, row)| row.names());
        let selected = names.filter_map(|name| Feature::from_str(name, false).ok()).collect();
        let (roles, failures) =
            (&Panel::of(&self.leaderboard).first_roles(), &mut StageFailures::new(&set.index));
        let features = Features::measure(&selected, scorers, roles, failures)?;
        for (query, row) in rows {
            let system = row.name("system")?;
            let answer = set.index.system(&system).and_then(|system| set.find(*query, system));
            for (feature, column) in &features.0 {
                let name = feature.name();
                found.compare(&name, row.field(&name)?, answer.and_then(|at| column[at]), || {
                    format!("{system} on query {}", set.index.queries[*query].id)
                });
            }
        }
        Ok(())
    }
}
