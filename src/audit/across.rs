//! M-RewardBench's analyses across languages.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::grading::{Graded, Grader, Scores, other_languages};
use super::languages::{Profile, TRADITIONAL_CHINESE};
use crate::stats::agreement::kappa;
use crate::stats::estimate::Estimate;
use crate::stats::summary::{Interval, variance};

/// Each language's scores, by its code.
pub(super) type ByLanguage<'a> = BTreeMap<&'a str, Scores<Estimate>>;

/// One set's scores less another's, as fractions.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Gap {
    pub overall: Interval,
    pub categories: BTreeMap<String, Interval>,
}

/// Means over the languages of each group.
#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct Groups {
    pub resource_class: BTreeMap<String, Interval>,
    pub family: BTreeMap<String, Interval>,
    pub script: BTreeMap<String, Interval>,
}

/// One model over the languages other than English, with both Chinese scripts as one.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Across {
    pub languages: usize,
    pub mean: Interval,
    /// The sample variance, in squared percentage points as the paper gives it.
    pub variance: Option<Interval>,
    /// Against all English rows, as in the paper.
    pub english_gap: Option<Gap>,
    /// With each language against English on the ids that both have.
    pub english_gap_shared: Option<Gap>,
    /// Of each language's kappa with English.
    pub kappa_mean: Option<Interval>,
    pub kappa_deviation: Option<Interval>,
    pub groups: Groups,
}

/// The scores of `ours` less those of `theirs`.
pub(super) fn difference(ours: &Scores<Estimate>, theirs: &Scores<Estimate>) -> Scores<Estimate> {
    let less = |a: &Option<Estimate>, b: &Option<Estimate>| a.as_ref()?.less(b.as_ref()?);
    let categories = (ours.categories.iter()).filter_map(|(name, score)| {
        Some((name.clone(), score.less(theirs.categories.get(name)?)?))
    });
    Scores {
        accuracy: less(&ours.accuracy, &theirs.accuracy),
        overall: less(&ours.overall, &theirs.overall),
        translation: None,
        categories: categories.collect(),
        subsets: BTreeMap::new(),
    }
}

impl Gap {
    pub(super) fn of(difference: &Scores<Estimate>) -> Option<Self> {
        let Scores { overall, categories, .. } = difference.map(Estimate::signed_interval);
        Some(Self { overall: overall?, categories })
    }

    /// The mean of the languages' differences.
    pub(super) fn averaged(differences: &ByLanguage<'_>) -> Option<Self> {
        let mean = |pick: &dyn for<'s> Fn(&'s Scores<Estimate>) -> Option<&'s Estimate>| {
            let values =
                differences.iter().filter_map(|(&code, scores)| Some((code, pick(scores)?)));
            Some(Estimate::plain_mean(&other_languages(values))?.signed_interval())
        };
        let names: std::collections::BTreeSet<&String> =
            differences.values().flat_map(|gap| gap.categories.keys()).collect();
        let categories = names
            .into_iter()
            .filter_map(|name| Some((name.clone(), mean(&|gap| gap.categories.get(name))?)));
        Some(Self { overall: mean(&|gap| gap.overall.as_ref())?, categories: categories.collect() })
    }
}

impl Groups {
    /// Languages that the paper does not place are left out, and so is traditional Chinese.
    pub(super) fn of<'a>(overall: impl IntoIterator<Item = (&'a str, &'a Estimate)>) -> Self {
        let placed =
            overall.into_iter().filter_map(|(code, value)| Some((Profile::of(code)?, value)));
        let placed: Vec<_> =
            placed.filter(|(profile, _)| profile.code != TRADITIONAL_CHINESE).collect();
        let by = |name: fn(&Profile) -> String| {
            let mut groups = BTreeMap::<String, Vec<&Estimate>>::new();
            placed
                .iter()
                .for_each(|&(profile, value)| groups.entry(name(profile)).or_default().push(value));
            let mean =
                |(name, members)| Some((name, Estimate::plain_mean(members)?.share_interval()));
            groups.into_iter().filter_map(mean).collect()
        };
        Self {
            resource_class: by(|profile| profile.resource_class.to_string()),
            family: by(|profile| profile.family.into()),
            script: by(|profile| profile.script().into()),
        }
    }
}

pub(super) fn overalls<'a>(
    languages: &'a ByLanguage<'_>,
) -> impl Iterator<Item = (&'a str, &'a Estimate)> {
    languages.iter().filter_map(|(&code, scores)| Some((code, scores.overall.as_ref()?)))
}

/// The scored rows of two sets that have the same subset and id, side by side.
pub(super) fn on_shared_ids<'a>(
    ours: &[Graded<'a>],
    theirs: &[Graded<'a>],
) -> (Vec<Graded<'a>>, Vec<Graded<'a>>) {
    let key = |row: &Graded<'a>| {
        Some((&*row.case.subset, row.case.given_id().filter(|_| row.credit.is_some())?))
    };
    let theirs: HashMap<_, _> = theirs.iter().filter_map(|row| Some((key(row)?, *row))).collect();
    ours.iter().filter_map(|row| Some((*row, *theirs.get(&key(row)?)?))).unzip()
}

impl Grader {
    /// Between two languages' rows, each wrong, right or neither.
    pub fn language_kappa(&self, ours: &[Graded<'_>], theirs: &[Graded<'_>]) -> Option<Estimate> {
        let class = |row: &Graded<'_>| row.credit.filter(|credit| [0.0, 1.0].contains(credit));
        let (ours, theirs) = on_shared_ids(ours, theirs);
        let rows: Vec<_> =
            ours.iter().zip(&theirs).map(|(a, b)| (a.cluster, [class(a), class(b)])).collect();
        kappa(&self.resampler, &rows)
    }
}

impl Across {
    /// `gaps` and `shared_gaps` are each language's difference from English.
    pub(super) fn new(
        languages: &ByLanguage<'_>,
        gaps: &ByLanguage<'_>,
        shared_gaps: &ByLanguage<'_>,
        kappas: &BTreeMap<&str, Estimate>,
    ) -> Option<Self> {
        let values = other_languages(overalls(languages));
        let (values, kappas): (Vec<_>, Vec<_>) =
            (values.iter().collect(), kappas.values().collect());
        let spread = |values: &[f64]| variance(values).unwrap_or(f64::NAN);
        Some(Self {
            languages: values.len(),
            mean: Estimate::plain_mean(values.iter().copied())?.share_interval(),
            variance: Estimate::of(&values, |values| 1e4 * spread(values))
                .map(|x| x.centred_interval()),
            english_gap: Gap::averaged(gaps),
            english_gap_shared: Gap::averaged(shared_gaps),
            kappa_mean: Estimate::plain_mean(kappas.iter().copied()).map(|x| x.signed_interval()),
            kappa_deviation: Estimate::of(&kappas, |values| spread(values).sqrt())
                .map(|x| x.centred_interval()),
            groups: Groups::of(overalls(languages)),
        })
    }
}
