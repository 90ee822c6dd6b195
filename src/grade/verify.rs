//! Whether a grading run still stands: its hashes, its means, and a sample of its grades.

use std::path::Path;

use super::folder::{GradeRun, Run};
use super::grader::{grade, value};
use crate::arena::run::verification::{Asked, Verification, uncached};
use crate::error::Result;
use crate::features::scorers::{Role, Scorers};
use crate::job::Context;
use crate::stats::summary::mean;

pub(crate) fn verify(folder: &Path, asked: &Asked, context: &Context) -> Result<Verification> {
    Verification::of::<GradeRun>(folder, asked, |found| {
        let run = Run::open(folder)?;
        let (manifest, rows) = (&run.manifest, run.rows()?);
        for (system, means) in &run.results.systems {
            for (criterion, was) in means {
                let own = rows.iter().filter(|row| row.system == *system);
                let now = mean(own.filter_map(|row| row.grade(criterion)));
                found.compare("mean", Some(was.mean), now, || format!("{criterion} of {system}"));
            }
        }
        let Some(mut set) = found.answers(folder, manifest, &manifest.job.systems, asked)? else {
            return Ok(());
        };
        let (context, criteria) = (uncached(manifest, context), &manifest.job.criteria);
        let models = found.reopen(manifest, &context)?;
        let templates = GradeRun::templates(criteria, models.get(Role::Judge).is_some());
        found.check_prompts(&manifest.job.templates, &templates);
        found.keep_sample(&mut set, asked, |_| true);
        let scorers = Scorers::new(&set, None, &models, context.runtime()?);
        let graded = grade(criteria, &Vec::from_iter(&set.answers), &scorers)?;
        for (row, at) in rows.iter().filter_map(|row| Some((row, row.find_in(&set)?))) {
            for (criterion, column) in &graded {
                found.compare(criterion, row.grade(criterion), value(&column[at]), || {
                    format!("{} on query {}", row.system, row.query_id)
                });
            }
        }
        Ok(())
    })
}
