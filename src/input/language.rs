//! One spelling for each language.

use super::spelling::keyword;
use crate::record::UNKNOWN_LANGUAGE;

/// The languages of MIRAGE-Bench and M-RewardBench: the ISO 639-1 code, then other names.
const NAMES: [&str; 29] = [
    "ar ara arb arabic",
    "bn ben bengali bangla",
    "cs ces cze czech",
    "de deu ger german deutsch",
    "el ell gre greek",
    "en eng english",
    "es spa spanish español",
    "fa fas per pes persian farsi",
    "fi fin finnish suomi",
    "fr fra fre french français",
    "he heb hebrew",
    "hi hin hindi",
    "id ind indonesian",
    "it ita italian italiano",
    "ja jpn jp japanese",
    "ko kor kr korean",
    "nl nld dut dutch",
    "pl pol polish",
    "pt por portuguese português",
    "ro ron rum romanian",
    "ru rus russian",
    "sw swa swh swahili",
    "te tel telugu",
    "th tha thai",
    "tr tur turkish",
    "uk ukr ukrainian",
    "vi vie vietnamese",
    "yo yor yoruba",
    "zh zho chi cmn chinese",
];

/// The script that goes without saying for a listed language.
fn usual_script(code: &str) -> &'static str {
    match code {
        "ar" | "fa" => "arab",
        "bn" => "beng",
        "el" => "grek",
        "he" => "hebr",
        "hi" => "deva",
        "ja" => "jpan",
        "ko" => "hang",
        "ru" | "uk" => "cyrl",
        "te" => "telu",
        "th" => "thai",
        "zh" => "hans",
        _ => "latn",
    }
}

/// Whether `written` is a listed language, or has the form of a FLORES code such as `tam_Taml`.
pub(crate) fn is_known_language(written: &str) -> bool {
    let letters =
        |part: &str, count| part.len() == count && part.bytes().all(|b| b.is_ascii_alphabetic());
    let flores = written.split_once('_').is_some_and(|(name, script)| {
        letters(name, 3) && letters(script, 4) && script.starts_with(char::is_uppercase)
    });
    flores
        || NAMES
            .iter()
            .flat_map(|names| names.split(' '))
            .any(|name| name == written.to_lowercase())
}

/// `DE`, `deu_Latn` and `German` are all `de`. A region is kept, as in `zh-tw`, and so is a
/// language that is not in the list.
pub(crate) fn language_code(written: &str) -> String {
    let tag = keyword(written).replace('_', "-");
    let (name, rest) = tag.split_once('-').unwrap_or((&tag, ""));
    match NAMES.iter().find(|names| names.split(' ').any(|known| known == name)) {
        Some(names) if rest.is_empty() || rest == usual_script(&names[..2]) => {
            names[..2].to_owned()
        }
        Some(names) => format!("{}-{rest}", &names[..2]),
        None if ["", "unknown", "n/a"].contains(&tag.as_str()) => UNKNOWN_LANGUAGE.to_owned(),
        None => tag,
    }
}

/// The English name of a listed language, from its code.
pub(crate) fn language_name(code: &str) -> Option<String> {
    let names = NAMES.iter().find(|names| code.split('-').next() == Some(&names[..2]))?;
    let name = names.split(' ').find(|name| name.len() > 3)?;
    Some(name[..1].to_uppercase() + &name[1..])
}
