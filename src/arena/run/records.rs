//! A run's answers and verdicts, as it ends or from its folder.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::details::Details;
use super::{
    CRITERION_VERDICTS, DETAILS, EXAMPLES, FEATURES, LABEL_VERDICTS, Run, SECOND_VERDICTS,
    UNSCORED, VERDICTS, VerdictRow, required,
};
use crate::arena::examples::Example;
use crate::arena::judge::VerdictDetail;
use crate::arena::judging::Judged;
use crate::arena::why::{Loss, sides};
use crate::error::Result;
use crate::features::sentences::Scale;
use crate::record::{Index, Query, Verdict};
use crate::store::files::{read_json, read_json_lines};
use crate::store::locate;

pub(crate) struct Records {
    pub details: Details,
    pub judged: Judged,
    /// For each of the main verdicts, how the loser lost.
    pub losses: Vec<Option<Loss>>,
    pub labels: Vec<Verdict<VerdictDetail>>,
}

impl Records {
    /// The winner, the loser and the kind of each loss on the queries `in_scope`.
    pub fn losses(
        &self,
        in_scope: impl Fn(usize) -> bool,
    ) -> impl Iterator<Item = ([usize; 2], Loss)> {
        let all = self.judged.detailed.iter().zip(&self.losses);
        all.filter(move |it| in_scope(it.0.query)).filter_map(|(it, &loss)| sides(it).zip(loss))
    }
}

#[derive(Deserialize)]
struct FeatureRow {
    query_id: String,
    language: String,
    system: String,
    #[serde(flatten)]
    features: BTreeMap<String, Option<f64>>,
}

impl VerdictRow {
    fn on(self, index: &Index) -> Option<Verdict<VerdictDetail>> {
        let Self { query_id: id, language, winner, p_a, detail, .. } = self;
        let query = index.queries.binary_search(&Query { id, language }).ok()?;
        let (a, b) = (index.system(&self.model_a)?, index.system(&self.model_b)?);
        Some(Verdict { query, a, b, winner, p_a, detail })
    }
}

impl Run {
    pub fn records(&self, with_text: bool) -> Result<Records> {
        let folder = &self.folder;
        let listed = |FeatureRow { query_id: id, language, system, features }| {
            (Query { id, language }, system, features, BTreeMap::new())
        };
        let listed = read_json_lines(&required(folder, FEATURES)?)?.into_iter().map(listed);
        let mut details = Details::read(folder, listed.collect(), with_text)?;
        if let (None, Some(path)) = (locate(folder, DETAILS), locate(folder, EXAMPLES)) {
            read_json::<Vec<_>>(&path)?.iter().for_each(|example| mark(example, &mut details));
        }
        let index = &details.set.index;
        let rows = |file| {
            let rows = locate(folder, file).map(|path| read_json_lines::<VerdictRow>(&path));
            rows.transpose().map(|rows| rows.into_iter().flatten())
        };
        let (mut judged, losses);
        judged = Judged::default();
        required(folder, VERDICTS)?;
        (losses, judged.detailed) =
            rows(VERDICTS)?.filter_map(|row| Some((row.loss, row.on(index)?))).unzip();
        judged.undecided = read_json_lines(&required(folder, UNSCORED)?)?;
        judged.second = rows(SECOND_VERDICTS)?.filter_map(|row| row.on(index)).collect();
        for mut row in rows(CRITERION_VERDICTS)? {
            let criterion = row.criterion.take().unwrap_or_default();
            judged.by_criterion.entry(criterion).or_default().extend(row.on(index));
        }
        let labels = rows(LABEL_VERDICTS)?.filter_map(|row| row.on(index)).collect();
        Ok(Records { details, judged, losses, labels })
    }
}

/// Earlier folders have the support of their examples' sentences alone, and no evidence.
fn mark(example: &Example, details: &mut Details) {
    let query = Query { id: example.query_id.clone(), language: example.language.clone() };
    let Some(at) = details.set.find_named(&query, &example.system) else { return };
    let scored = example.sentences.iter().filter_map(|it| Some((&*it.text, it.support?, None)));
    let (set, scored) = (&details.set, Vec::from_iter(scored));
    details.sentences[at] = Scale::Focused.located(set, &set.answers[at], &scored);
}
