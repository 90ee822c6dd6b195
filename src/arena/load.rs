//! Everything that can refuse a run, before the long work starts.

use std::collections::BTreeMap;
use std::path::Path;

use super::Arena;
use super::criteria::rubrics;
use super::judge::{JudgeKind, ratings};
use super::jury::Agreement;
use super::panel::Panel;
use super::run::{self, manifest::ArenaManifest};
use super::settings::Settings;
use crate::error::{Error, Result};
use crate::features::Feature;
use crate::features::scorers::Role;
use crate::input::{answer_slices, read_answers};
use crate::job::{Context, ModelSet};
use crate::ranking::align::{Aligned, read_aligned};
use crate::score::{Criterion, JudgeOptions, ModelKind, Preset, Runtime, Task};
use crate::store::locate;
use crate::surrogate::MIN_SYSTEMS;
use crate::surrogate::paper::FEWEST_HELD_OUT;

impl Arena {
    pub(super) fn load(settings: Settings, context: &Context) -> Result<Self> {
        let (files, reading) = (&settings.files, &settings.read_context());
        let features = settings.selected_features()?;
        let set = read_answers(&files.answers, settings.language.as_deref(), reading)?;
        let index = &set.index;
        let find_all = |flag, names: &[String]| {
            names.iter().map(|name| index.named_system(flag, name)).collect::<Result<Vec<_>>>()
        };
        let mut predicted = find_all("--predict", &settings.predict)?;
        predicted.sort_unstable();
        predicted.dedup();
        if let Some(hold_out) = &settings.paper
            && (1..FEWEST_HELD_OUT).contains(&find_all("--hold-out", hold_out)?.len())
        {
            return Err(Error::Usage(format!(
                "--hold-out needs at least {FEWEST_HELD_OUT} systems"
            )));
        }
        let reference_system =
            find_all("--reference-system", settings.reference_system.as_slice())?.pop();
        let mut warnings = Vec::new();
        let recorded = read_aligned(&files.verdicts, index, reading, &mut warnings)?;
        let Aligned { verdicts: labels, by_file, .. } =
            read_aligned(&files.labels, index, reading, &mut warnings)?.unwrap_or_default();
        let label_agreement = Agreement::of_each_two(&by_file, index, &settings.method);
        let mut criteria = BTreeMap::new();
        if let Some(path) = &files.criteria {
            for (name, criterion) in Criterion::read(path, &set)? {
                let rubrics = rubrics(&criterion, &set)
                    .map_err(|cause| Error::file(path, format!("`{name}`: {cause}")))?;
                reading.uses(criterion.columns());
                criteria.insert(name, (criterion, rubrics));
            }
        }
        let mut arena = Self {
            budget: settings.budget,
            panel: Panel::named(&settings),
            criteria,
            slices: answer_slices(&set, &settings.by),
            set,
            settings,
            features,
            reference_system,
            predicted,
            recorded,
            labels,
            label_agreement,
            since: None,
            earlier: Vec::new(),
            interrupted: None,
            citations: reading.citation_counts(),
            warnings,
        };
        arena.check_slices(reading)?;
        arena.warnings.extend(context.finish_reading(reading)?);
        if let Some(cause) = arena.refusal() {
            // They may say why there is nothing to compare.
            context.warn(&arena.warnings);
            return Err(Error::Usage(cause));
        }
        arena.settings.judge_options.check_references(arena.set.has_references())?;
        Ok(arena)
    }

    fn refusal(&self) -> Option<String> {
        let (set, settings) = (&self.set, &self.settings);
        let judged =
            || set.answers.iter().filter(|answer| !self.predicted.contains(&answer.system));
        let meets = judged().zip(judged().skip(1)).any(|(a, b)| a.query == b.query);
        let trained = (0..set.index.systems.len())
            .filter(|s| !self.predicted.contains(s) && self.reference_system != Some(*s));
        if !meets {
            Some("no query is answered by two judged systems, so there is nothing to compare; check the `query_id` and `system` fields".into())
        } else if !self.predicted.is_empty()
            && (self.features.is_empty() || trained.count() < MIN_SYSTEMS)
        {
            Some(format!(
                "--predict needs features, and at least {MIN_SYSTEMS} judged systems to learn from"
            ))
        } else if settings.paper.is_some() && self.features.is_empty() {
            Some("--paper tests the forest, which needs features".into())
        } else if let Some(member) =
            self.panel.members().find(|it| it.kind.needs_passages() && !set.has_passages())
        {
            Some(format!(
                "the {} judge checks answers against their passages, and these answers have none. \
                 Use --preset compact, whose small reward model needs none, or --judge with a language or \
                 reward model, --verdicts FILE, or --judge longest as a baseline",
                member.name
            ))
        } else if settings.method.position && self.recorded.is_none() {
            Some("--position applies only to --verdicts; the arena's own verdicts already combine both orders".into())
        } else {
            None
        }
    }

    /// Keeps the pairs of an earlier run by the same judge. If that was this very command, its
    /// budget is already spent.
    pub(super) fn continue_from(
        &mut self,
        folder: &Path,
        earlier: &ArenaManifest,
        manifest: &ArenaManifest,
    ) -> Result<()> {
        if self.recorded.is_some() {
            return Ok(());
        } else if !manifest.has_judge_of(earlier) {
            let folder = folder.display();
            self.warnings
                .push(format!("No pair is kept from {folder}, which had another judge or prompt."));
            return Ok(());
        }
        let mut is_spent = manifest.is_same_command(earlier);
        match earlier.check_file(folder, run::VERDICTS) {
            checked if earlier.complete => checked?,
            // Release 0.1.0 was killed while saving. The verdicts are those before that save, if
            // there are any, or else its own.
            _ if locate(folder, run::VERDICTS).is_none() => return Ok(()),
            Err(_) => is_spent = false,
            Ok(()) if is_spent => self.interrupted = Some(run::leaderboard(folder)?.schedule),
            Ok(()) => {}
        }
        self.earlier.extend(run::verdicts(folder, &self.set.index)?);
        self.budget = self.budget.map(|budget| if is_spent { 0 } else { budget });
        Ok(())
    }

    pub(super) fn open_models(
        &mut self,
        runtime: &Runtime,
        models: &mut ModelSet<Role>,
    ) -> Result<()> {
        let settings = &self.settings;
        let Panel { first, second } = &mut self.panel;
        for member in first.iter_mut().chain(second).filter(|it| it.kind == JudgeKind::Pairwise) {
            let model = models.insert(member.role, runtime.open(&member.name)?);
            // With criteria, a template that has no place for a rubric is refused now.
            let mut options = settings.judge_options.clone();
            if !self.criteria.is_empty() && member.role != Role::SecondJudge {
                options.rubric.get_or_insert_default();
            }
            member.kind = match model.kind() {
                ModelKind::Causal if settings.pointwise && member.role != Role::SecondJudge => {
                    ratings([].into_iter(), model, &options).map(|_| JudgeKind::Pointwise)?
                }
                ModelKind::Causal => model.judge(&[], &options).map(|_| JudgeKind::Pairwise)?,
                ModelKind::Classifier => model.check(Task::Reward).map(|()| JudgeKind::Reward)?,
            };
        }
        let has_language_model = self.panel.first.iter().any(|it| it.kind.is_language_model());
        let plain = JudgeOptions { seed: settings.judge_options.seed, ..JudgeOptions::default() };
        let JudgeOptions { rubric, template, show_reference, .. } = settings.judge_options.clone();
        let misuse = match [JudgeKind::Pairwise, JudgeKind::Pointwise].map(|kind| self.panel.has(kind)) {
            _ if !has_language_model && !self.criteria.is_empty() => Some("--criteria needs a language model as --judge"),
            [true, pointwise] if pointwise == settings.pointwise => None,
            [_, true] => (settings.judge_options != JudgeOptions { rubric, template, show_reference, ..plain })
                .then_some("--pointwise reads a rating from the judge's first token, so the flags for reasoning do not apply"),
            _ => (settings.pointwise || settings.judge_options != plain)
                .then_some("--pointwise, --show-reference, a rubric, a template and reasoning apply only when the judge is a language model"),
        };
        if let Some(cause) = misuse {
            return Err(Error::Usage(cause.into()));
        }
        let has_input = |feature: &&Feature| feature.has_input(&self.set, self.reference_system);
        let for_features = self.features.iter().filter(has_input).filter_map(|f| f.role());
        let needed: Vec<_> =
            for_features.chain(self.panel.members().flat_map(|member| member.roles())).collect();
        let preset = Preset::named(&settings.preset)?;
        for (role, task, usual) in [
            (Role::Nli, Task::Nli, Some(preset.nli)),
            (Role::Reranker, Task::Rerank, Some(preset.reranker)),
            (Role::Fluency, Task::Fluency, Some(preset.fluency)),
            (Role::Rater, Task::Rate, preset.rater),
        ] {
            match settings.models.get(&role) {
                Some(name) if needed.contains(&role) => {
                    models.insert(role, runtime.open(name)?).check(task)?
                }
                Some(name) if Some(name) != usual.as_ref() => self.warnings.push(format!(
                    "--{}-model changes nothing, since neither the judge nor a feature needs it.",
                    role.name()
                )),
                _ => {}
            }
        }
        let three_way = [Feature::SupportNeutral, Feature::SupportContradiction];
        if let Some(feature) = three_way.iter().find(|f| settings.features.named.contains(f))
            && needed.contains(&Role::Nli)
        {
            let remedy = format!("leave {} out of --features", feature.name());
            models.require(Role::Nli)?.require_three_labels(&remedy)?;
        }
        Ok(())
    }
}
