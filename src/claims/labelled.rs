//! Labelled claims with their evidence, for training a verifier.

use std::collections::BTreeSet;
use std::path::Path;

use super::articles;
use super::media_folder::MediaFolder;
use super::recorded::Recorded;
use super::settings::{Files, Unlabelled};
use super::verifier::text_of;
use crate::error::Result;
use crate::input::{ReadContext, Row, read_labels, source_id};
use crate::media::Media;
use crate::record::UNKNOWN_LANGUAGE;
use crate::record::article::{Article, EvidenceRef, Label};

pub(crate) enum Evidence {
    Text(String),
    Frames(Media),
    /// Why there is none to show.
    Absent(String),
}

pub(crate) struct LabelledClaim {
    /// Claims on one topic are held out together.
    pub topic: String,
    pub claim: String,
    pub evidence: Evidence,
    pub supported: bool,
    /// Names it in a message.
    pub place: String,
}

/// A source with a picture is shown as frames, and any other as its text.
fn evidence(media_folder: &MediaFolder, article: &Article, basis: &EvidenceRef) -> Evidence {
    let text = match (text_of(article, basis), basis.source_ids()) {
        (Some(text), _) => text.into_owned(),
        (None, ids) => {
            let contents = media_folder.contents(article, ids.first().map_or("", String::as_str));
            match (contents.failure, contents.pictures.first()) {
                (Some(failure), _) => return Evidence::Absent(failure.into()),
                (None, Some(&media)) => return Evidence::Frames(media.clone()),
                (None, None) => Vec::from_iter(contents.texts.iter().map(|text| text.1)).join("\n"),
            }
        }
    };
    if text.trim().is_empty() {
        Evidence::Absent("the evidence is blank".into())
    } else {
        Evidence::Text(text)
    }
}

/// The labels of `files` on its predictions, as `claims --calibrate` reads them.
pub(crate) fn of_labels(
    files: &Files,
    reading: &ReadContext,
    warnings: &mut Vec<String>,
) -> Result<Vec<LabelledClaim>> {
    let (articles, _) = articles::read(files, UNKNOWN_LANGUAGE, reading, warnings)?;
    let mut labels = Vec::new();
    for path in &files.labels {
        labels.extend(read_labels(path, &articles, reading)?.0);
    }
    let mut media_folder = MediaFolder::find(files.media.as_deref())?;
    let on_sources = labels.iter().filter(|label| matches!(label.basis, EvidenceRef::Sources(_)));
    let on_file = on_sources.flat_map(|Label { article, basis, .. }| {
        basis.source_ids().iter().filter(|id| articles[*article].passage(id).is_none())
    });
    warnings.extend(media_folder.open(&on_file.cloned().collect())?);

    let (mut claims, mut seen) = (Vec::new(), BTreeSet::new());
    for ((place, claim, basis), supported) in Recorded::new(&labels, Unlabelled::Skip).verdicts() {
        let article @ Article { system, topic, .. } = &articles[place];
        // A label that names no system stands once for each, and must count once.
        let passages: Vec<_> = basis.source_ids().iter().map(|id| article.passage(id)).collect();
        if seen.insert((topic, claim, basis, text_of(article, basis), passages, supported)) {
            let evidence = evidence(&media_folder, article, basis);
            let (place, topic) = (format!("{system} on topic {topic}"), topic.clone());
            claims.push(LabelledClaim { topic, claim: claim.into(), evidence, supported, place });
        }
    }
    Ok(claims)
}

/// Rows that bring their own evidence: `text` or `evidence`, or a `source` in the folder `media`.
pub(crate) fn of_rows(
    rows: &[Row],
    media: Option<&Path>,
    warnings: &mut Vec<String>,
) -> Result<Vec<LabelledClaim>> {
    let basis = |row: &Row| {
        match (row.field("text")?, row.field::<String>("source")?, row.field::<String>("evidence")?) {
        (Some(text), ..) => Ok(EvidenceRef::Text(text)),
        (_, source, Some(kind)) if ["reference", "prediction", "proxy", "citing"].contains(&kind.trim()) || (source.is_none() && kind == "source") => {
            Err(row.error(format!("the evidence is the {kind} text of an article, so give --predictions and --references")))
        }
        (_, Some(source), kind) if media.is_some() || kind.as_deref().is_none_or(|kind| kind == "source") => Ok(EvidenceRef::source(&source_id(&source))),
        (_, _, Some(text)) => Ok(EvidenceRef::Text(text)),
        _ => Err(row.missing("evidence")),
    }
    };
    let bases: Vec<EvidenceRef> = rows.iter().map(basis).collect::<Result<_>>()?;
    let mut media_folder = MediaFolder::find(media)?;
    warnings.extend(
        media_folder.open(&bases.iter().flat_map(EvidenceRef::source_ids).cloned().collect())?,
    );
    let claim = |(row, basis): (&Row, &EvidenceRef)| {
        let (path, line) = row.place();
        let shared = || match basis {
            EvidenceRef::Text(text) => text.clone(),
            other => other.source_ids().concat(),
        };
        Ok(LabelledClaim {
            topic: row.field("topic")?.or(row.field("query_id")?).unwrap_or_else(shared),
            claim: row.name("claim")?,
            evidence: evidence(&media_folder, &Article::default(), basis),
            supported: row.field("supported")?.ok_or_else(|| row.missing("supported"))?,
            place: format!("{}:{line}", path.display()),
        })
    };
    rows.iter().zip(&bases).map(claim).collect()
}
