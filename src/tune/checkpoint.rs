//! All that a run needs to go on, in one file.

use std::collections::HashMap;
use std::fmt;
use std::io::Write;
use std::path::Path;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::{Error, Result};
use crate::store::files::joined;
use crate::store::{Format, FormatTag, Staging};
use crate::train::AdamW;

pub(super) const FILE: &str = "checkpoint.safetensors";
const FORMAT: Format = Format { name: "dikast-checkpoint", migrations: &[] };
const TENSORS: [&str; 3] = ["weights", "means", "squares"];

/// How the model did on the rows that were held out.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Validation {
    /// The steps taken before it.
    pub step: usize,
    pub loss: f64,
    pub accuracy: Option<f64>,
    pub auc: Option<f64>,
}

impl fmt::Display for Validation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Held out, after {} steps: loss {:.4}", self.step, self.loss)?;
        self.accuracy
            .iter()
            .try_for_each(|share| write!(formatter, ", accuracy {:.1}%", 100.0 * share))?;
        self.auc.iter().try_for_each(|auc| write!(formatter, ", AUC {auc:.3}"))
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct History {
    /// Of each step's batch, before the step.
    pub losses: Vec<f64>,
    pub validation: Vec<Validation>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    #[serde(flatten)]
    tag: FormatTag,
    fingerprint: String,
    #[serde(flatten)]
    history: History,
}

pub(super) fn write(
    files: &Staging,
    fingerprint: &str,
    weights: &[f32],
    optimiser: &AdamW,
    history: &History,
) -> Result<()> {
    let header =
        Header { tag: FORMAT.tag(), fingerprint: fingerprint.into(), history: history.clone() };
    let lists = [weights, &optimiser.moments[0], &optimiser.moments[1]];
    let bytes =
        lists.map(|numbers| numbers.iter().flat_map(|x| x.to_le_bytes()).collect::<Vec<u8>>());
    files.write(FILE, |writer: &mut dyn Write| {
        let views = bytes.iter().map(|data| TensorView::new(Dtype::F32, vec![weights.len()], data));
        let views: Vec<_> = views.collect::<Result<_, _>>().map_err(std::io::Error::other)?;
        let notes = HashMap::from([(FORMAT.name.to_owned(), serde_json::to_string(&header)?)]);
        writer.write_all(
            &safetensors::serialize(TENSORS.into_iter().zip(views), Some(notes))
                .map_err(std::io::Error::other)?,
        )
    })
}

/// The weights, the optimiser and the history, if `folder` has a checkpoint.
pub(super) fn read(
    folder: &Path,
    fingerprint: &str,
    len: usize,
) -> Result<Option<(Vec<f32>, AdamW, History)>> {
    let path = folder.join(FILE);
    let parse = || -> Result<_, Box<dyn std::error::Error>> {
        let bytes = std::fs::read(&path)?;
        let notes = SafeTensors::read_metadata(&bytes)?.1.metadata().clone().unwrap_or_default();
        let note = notes.get(FORMAT.name).ok_or("it is not one of dikast's")?;
        // Release 0.1.0 named the format only in the note's key.
        let header = joined([json!({"format": FORMAT.name}), serde_json::from_str(note)?]);
        let header: Header = FORMAT.parse(header, FILE.as_ref())?;
        let file = SafeTensors::deserialize(&bytes)?;
        let [weights, means, squares] = TENSORS.map(|name| {
            let words = file.tensor(name).ok()?.data().as_chunks().0;
            let numbers = words.iter().map(|&word| f32::from_le_bytes(word));
            Some(numbers.collect::<Vec<_>>())
                .filter(|numbers| numbers.len() == len && header.fingerprint == fingerprint)
        });
        let ((weights, means), squares) =
            weights.zip(means).zip(squares).ok_or("it belongs to another run")?;
        let optimiser =
            AdamW { moments: [means, squares], steps_taken: header.history.losses.len() };
        Ok((weights, optimiser, header.history))
    };
    let unusable = |cause| {
        Error::file(
            &path,
            format!("the checkpoint cannot be used: {cause}. Remove it to train from the start"),
        )
    };
    path.is_file().then(|| parse().map_err(unusable)).transpose()
}
