//! Whether a run still stands: its hashes, its board, and a sample of its scores computed again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use clap::ValueEnum;

use super::manifest::ArenaRun;
use super::show::answers_of;
use super::verification::{Asked, Verification, uncached};
use super::{FEATURES, Run, VERDICTS, VerdictRow, required, verdict_set};
use crate::arena::judge::Judge;
use crate::arena::settings::Settings;
use crate::error::Result;
use crate::features::failures::StageFailures;
use crate::features::scorers::Scorers;
use crate::features::{Feature, Features};
use crate::input::{ReadContext, Row, for_each_row};
use crate::job::Context;
use crate::ranking::board::{Board, in_language};
use crate::ranking::ratings::{FitOptions, Ratings, Source};
use crate::record::{AnswerSet, Query};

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
        let (set, boards) = (verdict_set(&self.folder)?, &self.leaderboard.boards);
        let method = FitOptions { bootstrap: 0, ..self.manifest.job.method };
        let by_language = boards.languages.iter().map(|(code, board)| (Some(code), board));
        for (code, stored) in [(None, &boards.overall)].into_iter().chain(by_language) {
            let verdicts = code.map_or_else(
                || set.verdicts.clone(),
                |code| in_language(&set.index, &set.verdicts, code),
            );
            let ratings = Ratings::fit(&set.index, &verdicts, &[], &method).unwrap_or_default();
            let board = Board::new(&ratings, &set.index);
            for was in stored.systems.iter().filter(|standing| standing.source != Source::Predicted)
            {
                let now = board.standing(&was.system).map(|standing| standing.strength);
                let board = code.map_or("overall".into(), |code| format!("in `{code}`"));
                found.compare("strength", Some(was.strength), now, || {
                    format!("{} {board}", was.system)
                });
            }
        }
        Ok(())
    }

    fn rescore(
        &self,
        mut set: AnswerSet,
        asked: &Asked,
        context: &Context,
        found: &mut Verification,
    ) -> Result<()> {
        let (job, kind) = (&self.manifest.job, self.leaderboard.judge.kind);
        let (runtime, opened) = (context.runtime()?, found.reopen(&self.manifest, context)?);
        found.check_prompts(&job.templates, &job.current_templates(kind, &opened));
        let judged = BTreeSet::from_iter(verdict_set(&self.folder)?.index.queries);
        let sample = found.keep_sample(&mut set, asked, |query| judged.contains(query));

        let Settings { reference_system, .. } = self.manifest.settings_as(&self.folder)?;
        let reference_system = reference_system.and_then(|name| set.index.system(name.trim()));
        let scorers = Scorers::new(&set, reference_system, &opened, runtime);
        self.check_features(&self.rows_on(FEATURES, &sample)?, &scorers, found)?;
        if let Some(judge) = Judge::new(kind, &job.judge.options, &scorers)? {
            let rows = self.rows_on(VERDICTS, &sample)?.into_iter().map(|(_, row)| row.parse());
            let rows: Vec<VerdictRow> = rows.collect::<Result<_>>()?;
            let (rows, pairs): (Vec<_>, Vec<_>) =
                rows.iter().filter_map(|row| Some((row, answers_of(&set, row)?))).unzip();
            for (row, outcome) in rows.into_iter().zip(judge.compare(&pairs)?) {
                found.compare(
                    "p_a",
                    row.p_a,
                    outcome.value().and_then(|verdict| verdict.p_a),
                    || format!("{} against {} on query {}", row.model_a, row.model_b, row.query_id),
                );
            }
        }
        Ok(())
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
            (self.leaderboard.judge.kind.roles(), &mut StageFailures::new(&set.index));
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
