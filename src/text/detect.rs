//! Which of MIRAGE-Bench's 18 languages a text is in.

/// The detector's probability for each language that it knows, by ISO 639-1 code. Empty for a text
/// without letters.
#[cfg(feature = "languages")]
pub(crate) fn language_probabilities(text: &str) -> Vec<(String, f64)> {
    use std::sync::LazyLock;

    use lingua::{LanguageDetector, LanguageDetectorBuilder};

    /// More text only costs time.
    const ENOUGH_CHARACTERS: usize = 2000;
    static DETECTOR: LazyLock<LanguageDetector> =
        LazyLock::new(|| LanguageDetectorBuilder::from_all_languages().build());

    if !text.chars().any(char::is_alphabetic) {
        return Vec::new();
    }
    let sample: String = text.chars().take(ENOUGH_CHARACTERS).collect();
    // The detector adds in hash order, so its last digits differ from run to run.
    let steady = |probability: f64| (probability * 1e4).round() / 1e4;
    let values = DETECTOR.compute_language_confidence_values(sample).into_iter();
    values.map(|(language, p)| (language.iso_code_639_1().to_string(), steady(p))).collect()
}

/// Whether `text` is likeliest in `language`; `None` if the detector does not know that language.
pub(crate) fn is_in(language: &str, text: &str) -> Option<bool> {
    let found = language_probabilities(text);
    let &(_, chance) = found.iter().find(|(code, _)| language.split('-').next() == Some(code))?;
    Some(chance > 0.0 && found.iter().all(|&(_, other)| other <= chance))
}

/// This build has no language data.
#[cfg(not(feature = "languages"))]
pub(crate) fn language_probabilities(_text: &str) -> Vec<(String, f64)> {
    Vec::new()
}
