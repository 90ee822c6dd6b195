//! What a run would do, without doing it.

use serde::Serialize;

use super::Arena;
use super::leaderboard::Schedule;
use super::settings::Settings;
use crate::error::Result;
use crate::features::scorers::Role;
use crate::job::{self, Context};
use crate::score::Work;
use crate::store::Output;

#[derive(Debug, Serialize)]
pub(crate) struct Plan {
    pub dry_run: bool,
    pub preset: String,
    pub judge: String,
    pub answers: usize,
    pub pairs: usize,
    pub schedule: Schedule,
    pub work: Usage,
    pub estimated_seconds: f64,
    pub models: Vec<ModelPlan>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct ModelPlan {
    pub role: Role,
    pub model: String,
    #[serde(flatten)]
    pub usage: Usage,
    pub estimated_seconds: f64,
}

/// Requests to models, and the tokens of those that remain.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Usage {
    pub cached: u64,
    pub remaining: u64,
    pub tokens: u64,
}

impl Usage {
    fn of(work: impl IntoIterator<Item = Work>) -> Self {
        work.into_iter().fold(Self::default(), |sum, work| Self {
            cached: sum.cached + work.cached,
            remaining: sum.remaining + work.remaining,
            tokens: sum.tokens + work.remaining_tokens,
        })
    }
}

/// Goes through the run without computing or writing anything, and counts what the cache lacks.
pub(crate) fn plan(settings: Settings, output: Option<&Output>, context: &Context) -> Result<Plan> {
    let context = &context.with(|options| options.dry_run = true);
    let (arena, setup) = job::prepare::<Arena>(settings, output, false, context)?;
    let judged = arena.score(&arena.scorers(&setup)?)?.judged;
    let mut models = Vec::new();
    for (&role, model) in setup.models.iter() {
        let usage = Usage::of(model.work());
        setup.models.keep_loaded(&[role]);
        let estimated_seconds = model.estimated_seconds(usage.tokens)?;
        models.push(ModelPlan { role, model: model.info().name.clone(), usage, estimated_seconds });
    }
    Ok(Plan {
        dry_run: true,
        answers: arena.set.answers.len(),
        pairs: judged.detailed.len() + judged.undecided.len(),
        schedule: arena.schedule(&judged),
        work: Usage::of([context.work()]),
        estimated_seconds: models.iter().fold(0.0, |sum, model| sum + model.estimated_seconds),
        models,
        preset: arena.settings.preset,
        judge: arena.panel.name(),
        warnings: arena.warnings,
    })
}
