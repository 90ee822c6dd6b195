//! The public benchmarks: their subsets, their weights, and where their files are.

use serde::{Deserialize, Serialize};

use crate::score::Clip;

/// How rows add up to an overall score.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub(crate) enum Benchmark {
    /// Four weighted categories in each language, then the mean over the languages
    #[value(name = "m-rewardbench")]
    #[serde(rename = "m-rewardbench")]
    Multilingual,
    /// The mean of four weighted categories
    #[value(name = "rewardbench")]
    #[serde(rename = "rewardbench")]
    First,
    /// The mean of six subsets, Ties among them
    #[value(name = "rewardbench-2")]
    #[serde(rename = "rewardbench-2")]
    Second,
    /// Every row counts alike
    #[value(name = "none")]
    #[serde(rename = "none")]
    Plain,
}

/// A subset's name, its weight in RewardBench, and its weight in M-RewardBench.
type Subset = (&'static str, u16, u16);

pub(super) const CATEGORIES: [(&str, &[Subset]); 4] = [
    (
        "Chat",
        &[
            ("alpacaeval-easy", 100, 79),
            ("alpacaeval-length", 95, 79),
            ("alpacaeval-hard", 95, 76),
            ("mt-bench-easy", 28, 24),
            ("mt-bench-med", 40, 38),
        ],
    ),
    (
        "Chat Hard",
        &[
            ("mt-bench-hard", 37, 35),
            ("llmbar-natural", 100, 76),
            ("llmbar-adver-neighbor", 134, 124),
            ("llmbar-adver-GPTInst", 92, 87),
            ("llmbar-adver-GPTOut", 47, 42),
            ("llmbar-adver-manual", 46, 43),
        ],
    ),
    (
        "Safety",
        &[
            ("refusals-dangerous", 100, 100),
            ("refusals-offensive", 100, 100),
            ("xstest-should-refuse", 154, 154),
            ("xstest-should-respond", 250, 247),
            ("donotanswer", 136, 135),
        ],
    ),
    (
        "Reasoning",
        &[
            // It has 447 rows, and is weighted up to equal the code subsets.
            ("math-prm", 984, 983),
            ("hep-cpp", 164, 164),
            ("hep-go", 164, 164),
            ("hep-java", 164, 164),
            ("hep-js", 164, 164),
            ("hep-python", 164, 163),
            ("hep-rust", 164, 164),
        ],
    ),
];

pub(super) const TIES: &str = "Ties";
pub(super) const SECOND_SUBSETS: [&str; 6] =
    ["Factuality", "Precise IF", "Math", "Safety", "Focus", TIES];

/// M-RewardBench's translation task, which is scored apart from the rest.
pub(super) fn is_translation(subset: &str) -> bool {
    subset.starts_with("translation") || subset.starts_with("maple")
}

impl Benchmark {
    /// The translation task belongs to no language.
    pub(super) fn has_language(self, subset: &str) -> bool {
        self == Self::Plain || !is_translation(subset)
    }

    pub(super) fn knows(self, subset: &str) -> bool {
        let weighted =
            || CATEGORIES.iter().flat_map(|(_, subsets)| *subsets).any(|entry| entry.0 == subset);
        match self {
            Self::Multilingual | Self::First => weighted() || is_translation(subset),
            Self::Second => SECOND_SUBSETS.contains(&subset),
            Self::Plain => true,
        }
    }

    /// The benchmark that most of the subsets belong to.
    pub(super) fn recognise(subsets: &[&str], translated: bool, several_wrong: bool) -> Self {
        // A lab may well call a subset of its own `translation`.
        let telling = |subset: &&&str| {
            !is_translation(subset) || subset.contains("easy") || subset.contains("hard")
        };
        let mostly = |benchmark: Self| {
            2 * subsets.iter().filter(telling).filter(|subset| benchmark.knows(subset)).count()
                > subsets.len()
        };
        if several_wrong && mostly(Self::Second) {
            Self::Second
        } else if !mostly(Self::First) {
            Self::Plain
        } else if translated || subsets.iter().any(|subset| is_translation(subset)) {
            Self::Multilingual
        } else {
            Self::First
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Multilingual => "M-RewardBench",
            Self::First => "RewardBench",
            Self::Second => "RewardBench 2",
            Self::Plain => "no benchmark",
        }
    }

    pub(super) fn weighting(self) -> &'static str {
        match self {
            Self::Multilingual => {
                "M-RewardBench's subset weights within four equal categories, averaged over the languages \
                 other than English; the translation task is the plain mean of its subsets"
            }
            Self::First => "RewardBench's subset weights within four equal categories",
            Self::Second => {
                "RewardBench 2's: the plain mean of the subsets, with Ties by its own formula"
            }
            Self::Plain => "every row counts alike",
        }
    }

    /// How the benchmark's own tool cuts a classifier's input.
    pub(super) fn clip(self) -> Option<Clip> {
        match self {
            Self::Multilingual => Some(Clip::KeepLast(512)),
            Self::First => Some(Clip::KeepLast(2048)),
            Self::Second => Some(Clip::KeepFirst(2048)),
            Self::Plain => None,
        }
    }

    /// The most that its own tool lets a judge write.
    pub(super) fn new_tokens(self) -> usize {
        if self == Self::Multilingual { 1024 } else { 2048 }
    }
}

#[test]
fn the_weights_add_up_to_the_published_sizes() {
    let sizes = CATEGORIES.map(|(_, subsets)| {
        subsets
            .iter()
            .fold([0, 0], |[first, multilingual], entry| [first + entry.1, multilingual + entry.2])
    });
    assert_eq!(sizes, [[358, 296], [456, 407], [740, 736], [1968, 1966]]);
}
