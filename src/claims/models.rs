//! The models of a study. Each is opened only if some score or source needs it.

use std::collections::BTreeMap;

use super::media_folder::MediaFolder;
use super::model_verifier::ModelVerifier;
use super::settings::{Metric, Settings};
use super::verifier::Medium;
use super::{Study, usage};
use crate::error::Result;
use crate::score::{HelperPrompt, Model, ModelInfo, Runtime, Transcriber, verifier_fingerprint};

/// In `--speech-model`: leave sound unheard.
const NO_MODEL: &str = "none";

/// The default on a CPU, and on a GPU.
type Defaults = [&'static str; 2];
const VERIFIER: &str = "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7";
const VISION: Defaults = ["HuggingFaceTB/SmolVLM-256M-Instruct", "Qwen/Qwen2.5-VL-7B-Instruct"];
const SPEECH: Defaults = ["openai/whisper-base", "openai/whisper-large-v3-turbo"];
const WRITER: Defaults = ["HuggingFaceTB/SmolLM2-135M-Instruct", "Qwen/Qwen3-4B-Instruct-2507"];
const EMBEDDER: &str = "sentence-transformers/all-MiniLM-L6-v2";
const BERTSCORE: Defaults = ["FacebookAI/roberta-base", "FacebookAI/roberta-large"];
/// The layers that the bert-score package reads.
const BERTSCORE_LAYERS: [(&str, usize); 4] = [
    ("roberta-base", 10),
    ("roberta-large", 17),
    ("xlm-roberta-base", 9),
    ("bert-base-multilingual-cased", 9),
];

#[derive(Default)]
pub(crate) struct Panel {
    pub(super) verifier: Option<Model>,
    /// Absent if the verifier itself is to see.
    pub(super) vision: Option<Model>,
    pub(super) transcriber: Option<Transcriber>,
    pub(super) decomposer: Option<Model>,
    pub(super) writer: Option<Model>,
    pub(super) embedder: Option<Model>,
    pub(super) bertscore: Option<Model>,
}

impl Study {
    pub fn needs_models(&self) -> bool {
        let Settings { scope, models, .. } = &self.settings;
        (scope.verifies() && self.labels.is_none())
            || scope.has(Metric::Bertscore)
            || models.decomposer.is_some()
    }

    /// Finds, downloads and checks every model. No weights load yet.
    pub fn open_models(&mut self, runtime: &Runtime) -> Result<Panel> {
        let Settings { scope, models, template, .. } = &self.settings;
        let choose = |named: &Option<String>, defaults: Defaults| {
            named.clone().unwrap_or_else(|| defaults[usize::from(runtime.on_gpu())].into())
        };
        let mut panel = Panel::default();
        if scope.has(Metric::Bertscore) {
            let name = choose(&models.bertscore, BERTSCORE);
            let Some(layer) = self.settings.bertscore_layer.or_else(|| usual_layer(&name)) else {
                return usage(&format!(
                    "say which layer of {name} to read, with --bertscore-layer"
                ));
            };
            panel.bertscore.insert(runtime.open_to_layer(&name, layer)?).bert_score(&[])?;
        }
        if scope.verifies() && self.labels.is_none() {
            let verifier = runtime.open(models.verifier.as_deref().unwrap_or(VERIFIER))?;
            verifier.verify(&[], template.as_deref())?;
            let needs_eyes = self.media_folder.media().any(|media| media.has_picture);
            if needs_eyes && (models.vision.is_some() || !verifier.has_vision()) {
                let name = choose(&models.vision, VISION);
                if !panel.vision.insert(runtime.open(&name)?).has_vision() {
                    return usage(&format!(
                        "--vision-model: {name} is not a vision-language model"
                    ));
                }
            }
            panel.verifier = Some(verifier);
            let speech = choose(&models.speech, SPEECH);
            if speech != NO_MODEL && self.media_folder.media().any(|media| media.has_sound) {
                panel.transcriber = Some(runtime.open_transcriber(&speech)?);
            }
        }
        if let Some(name) = &models.decomposer {
            panel.decomposer.insert(runtime.open(name)?).write(HelperPrompt::Decompose, &[])?;
        }
        if scope.has(Metric::Argue) || scope.has(Metric::Ragas) {
            let name = choose(&models.writer, WRITER);
            panel.writer.insert(runtime.open(&name)?).affirm(HelperPrompt::Relevant, &[])?;
            if models.writer.is_none() && !runtime.on_gpu() {
                self.warnings.push(format!(
                    "{name} is too small to be trusted with the questions of ARGUE and RAGAS; name a larger --writer."
                ));
            }
        }
        if scope.has(Metric::Ragas) {
            let name = models.embedder.as_deref().unwrap_or(EMBEDDER);
            panel.embedder.insert(runtime.open(name)?).cosines(&[], None)?;
            if self.articles.iter().any(|article| article.query.is_none()) {
                self.warnings
                    .push("Where a topic has no `query`, RAGAS takes its id for one.".into());
            }
        }
        if let Some(calibration) = &self.calibration {
            calibration.check(&panel, &self.media_folder, &self.settings)?;
        }
        Ok(panel)
    }
}

fn usual_layer(model: &str) -> Option<usize> {
    let name = model.trim_end_matches('/').rsplit('/').next()?.split('@').next()?;
    BERTSCORE_LAYERS.iter().find(|own| own.0 == name).map(|own| own.1)
}

impl Panel {
    /// The model that looks at frames.
    pub(super) fn eyes(&self) -> Option<&Model> {
        self.vision.as_ref().or(self.verifier.as_ref().filter(|model| model.has_vision()))
    }

    pub(super) fn reader<'a>(
        &'a self,
        media_folder: &'a MediaFolder,
        settings: &'a Settings,
    ) -> Option<ModelVerifier<'a>> {
        let plain = ModelVerifier::of_text(self.verifier.as_ref()?, media_folder);
        Some(ModelVerifier {
            template: settings.template.as_deref(),
            reading: settings.reading.unwrap_or(plain.reading),
            vision: self.eyes().map(|model| (model, settings.sampling)),
            thresholds: [settings.threshold; 2],
            ..plain
        })
    }

    /// By role.
    pub fn models(&self) -> BTreeMap<String, ModelInfo> {
        let roles = [
            ("verifier", self.verifier.as_ref().map(Model::info)),
            ("vision", self.vision.as_ref().map(Model::info)),
            ("speech", self.transcriber.as_ref().map(Transcriber::info)),
            ("decomposer", self.decomposer.as_ref().map(Model::info)),
            ("writer", self.writer.as_ref().map(Model::info)),
            ("embedder", self.embedder.as_ref().map(Model::info)),
            ("bertscore", self.bertscore.as_ref().map(Model::info)),
        ];
        roles.into_iter().filter_map(|(role, info)| Some((role.into(), info?.clone()))).collect()
    }

    /// What decides the probabilities for `medium`, by the flag that sets it.
    pub(super) fn setup(
        &self,
        reader: &ModelVerifier<'_>,
        medium: Medium,
    ) -> BTreeMap<String, String> {
        let mut setup = vec![
            ("--verifier", reader.text.info().weights.clone()),
            ("--reading", format!("{:?}", reader.reading).to_lowercase()),
        ];
        if reader.text.is_language_model() {
            setup.push(("--template", verifier_fingerprint(reader.template)));
        }
        if medium == Medium::Media {
            setup.extend(
                self.transcriber.iter().map(|own| ("--speech-model", own.info().weights.clone())),
            );
            if let Some((model, sampling)) = reader.vision {
                setup.push(("--vision-model", model.info().weights.clone()));
                setup.push(("--fps", sampling.fps.to_string()));
                setup.push(("--max-frames", sampling.max_frames.to_string()));
            }
        }
        setup.into_iter().map(|(flag, value)| (flag.into(), value)).collect()
    }
}
