//! One spelling for texts that look the same.

use icu_normalizer::ComposingNormalizerBorrowed;

/// `text` with Unix line ends, and accents joined to their letters (NFC). Windows changes the
/// first inside a table's cells, and macOS the second.
pub(super) fn canonical_text(text: &str) -> String {
    composed(text).replace("\r\n", "\n")
}

/// For a text that comes only as a JSON string, whose line ends no editor changes.
pub(super) fn composed(text: &str) -> String {
    ComposingNormalizerBorrowed::new_nfc().normalize(text).into_owned()
}

/// A name or an id, which must also match its other mentions if it was pasted from a page.
pub(super) fn canonical_name(name: &str) -> String {
    let name = name.trim();
    if name.is_ascii() && !name.contains('\r') {
        return name.to_owned();
    }
    canonical_text(name).replace(['\u{a0}', '\u{202f}'], " ")
}

/// A word from a fixed list, whatever its case, its width or the stop after it.
pub(crate) fn keyword(written: &str) -> String {
    let plain = ComposingNormalizerBorrowed::new_nfkc().normalize(written);
    plain.trim().trim_end_matches('.').to_lowercase()
}

/// A warning about names that are probably one name mistyped, whose rows would be split in silence.
pub(crate) fn lookalikes<'a>(
    what: &str,
    names: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    let mut spellings = std::collections::BTreeMap::<String, Vec<&str>>::new();
    for name in names {
        spellings.entry(keyword(name).split_whitespace().collect()).or_default().push(name);
    }
    let names =
        crate::error::listed(spellings.into_values().filter(|names| names.len() > 1).flatten());
    (!names.is_empty()).then(|| {
        format!("These names differ only in case, spacing or a final stop, and count as different {what}: {names}.")
    })
}
