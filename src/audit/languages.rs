//! M-RewardBench's languages, grouped as its paper groups them.

use crate::input::language_code;
use crate::record::UNKNOWN_LANGUAGE;

pub(super) const ENGLISH: &str = "en";
pub(super) const TRADITIONAL_CHINESE: &str = "zho_Hant";

/// Of any region.
pub(super) fn is_english(code: &str) -> bool {
    code.split('-').next() == Some(ENGLISH)
}

/// Known, and not English.
pub(super) fn is_foreign(code: &str) -> bool {
    !is_english(code) && code != UNKNOWN_LANGUAGE
}

pub(super) struct Profile {
    /// The benchmark's own code.
    pub code: &'static str,
    pub family: &'static str,
    /// After Joshi et al.; 5 is the richest.
    pub resource_class: u8,
}

const fn profile(code: &'static str, family: &'static str, resource_class: u8) -> Profile {
    Profile { code, family, resource_class }
}

pub(super) const PROFILES: [Profile; 23] = [
    profile("arb_Arab", "Afro-Asiatic", 3),
    profile("ces_Latn", "Indo-European", 4),
    profile("deu_Latn", "Indo-European", 5),
    profile("ell_Grek", "Indo-European", 3),
    profile("fra_Latn", "Indo-European", 5),
    profile("heb_Hebr", "Afro-Asiatic", 3),
    profile("hin_Deva", "Indo-European", 4),
    profile("ind_Latn", "Austronesian", 3),
    profile("ita_Latn", "Indo-European", 4),
    profile("jpn_Jpan", "Japonic", 5),
    profile("kor_Hang", "Koreanic", 4),
    profile("nld_Latn", "Indo-European", 4),
    profile("pes_Arab", "Indo-European", 4),
    profile("pol_Latn", "Indo-European", 4),
    profile("por_Latn", "Indo-European", 4),
    profile("ron_Latn", "Indo-European", 3),
    profile("rus_Cyrl", "Indo-European", 4),
    profile("spa_Latn", "Indo-European", 5),
    profile("tur_Latn", "Turkic", 4),
    profile("ukr_Cyrl", "Indo-European", 3),
    profile("vie_Latn", "Austroasiatic", 4),
    profile("zho_Hans", "Sino-Tibetan", 4),
    profile(TRADITIONAL_CHINESE, "Sino-Tibetan", 0),
];

impl Profile {
    /// `code` is as [`language_code`] gives it. A region does not change a language's groups.
    pub fn of(code: &str) -> Option<&'static Self> {
        let code = match code.split_once('-') {
            Some(("zh", "hant" | "tw" | "hk")) => "zh-hant",
            Some((language, region)) if region.len() == 2 => language,
            _ => code,
        };
        PROFILES.iter().find(|profile| language_code(profile.code) == code)
    }

    pub fn script(&self) -> &'static str {
        match &self.code[4..] {
            "Arab" => "Arabic",
            "Cyrl" => "Cyrillic",
            "Deva" => "Devanagari",
            "Grek" => "Greek",
            "Hang" => "Hangul",
            "Hans" | "Hant" => "Han",
            "Hebr" => "Hebrew",
            "Jpan" => "Japanese",
            _ => "Latin",
        }
    }
}
