//! GGUF files, read back into what llama.cpp's converter made them from: a config, tensors under
//! transformers' names, and a tokenizer.

mod blocks;
mod config;
mod header;
mod tensors;
mod vocabulary;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use safetensors::Dtype;

use self::blocks::{Encoding, TensorType};
use self::config::Family;
use self::header::{Header, Metadata};
pub(super) use self::vocabulary::Vocabulary;
use super::Base;
use super::quantised::{Formats, packed};
use super::weights::{Checkpoint, Stored};
use crate::error::listed;
use crate::nn::Architecture;
use crate::ops::{Weight, describe};

type Result<T> = std::result::Result<T, String>;

pub(super) fn is_gguf(name: impl AsRef<Path>) -> bool {
    name.as_ref().extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"))
}

/// All the files of the model that `file` is part of: `x-00001-of-00003.gguf` has two more.
pub(super) fn parts(file: &str) -> Vec<String> {
    let split = || {
        let (rest, extension) = file.rsplit_once('.')?;
        let (rest, count) = rest.rsplit_once("-of-")?;
        let (stem, number) = rest.rsplit_once('-')?;
        let parse = |digits: &str| digits.parse::<u16>().ok().filter(|_| digits.len() == 5);
        let numbers = 1..=parse(count)?;
        let name = |number| format!("{stem}-{number:05}-of-{count}.{extension}");
        numbers.contains(&parse(number)?).then(|| numbers.map(name).collect())
    };
    split().unwrap_or_else(|| vec![file.to_owned()])
}

/// What to do about a folder or repository that is no whole model, if some of its `files` are GGUF.
/// `start` comes before a file's name.
pub(super) fn advice(start: &str, mut files: Vec<String>) -> Option<String> {
    files.retain(|file| is_gguf(file) && parts(file)[0] == *file && !file.contains("mmproj"));
    files.sort();
    let first = files.first()?;
    Some(format!(
        "it holds GGUF files; name one, as in {start}{first}. They are {}",
        listed(&files)
    ))
}

/// A tensor under the converter's name.
struct Tensor {
    kind: &'static TensorType,
    stored: Stored,
}

impl Tensor {
    fn weight(&self) -> Weight {
        let stored = self.stored.clone();
        let Encoding::Blocks(packing, unpack) = self.kind.encoding else { return stored.numbers() };
        let Stored { name, shape, .. } = &self.stored;
        let inputs = shape[shape.len() - 1];
        let (count, at) = (shape.iter().product::<usize>() / inputs, packing.sections(inputs));
        let width = inputs / self.kind.len * self.kind.bytes;
        packed(name, (packing, shape), true, move |rows, bytes| {
            let stored = stored.parts(rows, count)?;
            stored.par_chunks(width).zip(bytes.par_chunks_mut(at.row_bytes())).for_each(
                |(stored, row)| {
                    let (codes, rest) = row.split_at_mut(inputs);
                    let (scales, rest) = rest.split_at_mut(at.scales.len());
                    let (offsets, rest) = rest.split_at_mut(at.offsets.len());
                    let (block_scales, block_minima) = rest.split_at_mut(at.block_scales.len());
                    unpack(stored, (codes, [scales, offsets, block_scales, block_minima]));
                },
            );
            Ok(())
        })
    }
}

struct Gguf {
    metadata: Metadata,
    tensors: BTreeMap<String, Tensor>,
}

impl Gguf {
    /// Reads the headers of the file at `path` and of its other parts.
    fn open(path: &Path) -> Result<(Self, Checkpoint)> {
        let names = parts(&path.file_name().unwrap_or_default().to_string_lossy());
        let (mut checkpoint, mut tensors, mut first) =
            (Checkpoint::default(), BTreeMap::new(), None);
        for (number, name) in names.iter().enumerate() {
            let mut read = || -> std::result::Result<_, Box<dyn std::error::Error>> {
                let path = path.with_file_name(name);
                let (shard, file) = (checkpoint.add(&path)?, File::open(&path)?);
                let Header { metadata, tensors: own } =
                    Header::read(BufReader::new(&file), file.metadata()?.len())?;
                let stated = metadata.optional("split.no")?.unwrap_or(0);
                let count = metadata.optional::<usize>("split.count")?.unwrap_or(1).max(1);
                if (stated, count) != (number, names.len()) {
                    let part = usize::saturating_add(stated, 1);
                    Err(format!(
                        "it is part {part} of {count}, so its name must end in -{part:05}-of-{count:05}.gguf"
                    ))?;
                }
                for (name, info) in own {
                    let dtype = if let Encoding::Numbers(dtype) = info.kind.encoding {
                        dtype
                    } else {
                        Dtype::U8
                    };
                    let stored = shard.tensor(&name, dtype, info.shape, info.start, info.len);
                    if tensors.insert(name.clone(), Tensor { kind: info.kind, stored }).is_some() {
                        Err(format!("an earlier part has the tensor `{name}` too"))?;
                    }
                }
                Ok(metadata)
            };
            let metadata = read().map_err(|cause| format!("{name} cannot be read: {cause}"))?;
            first.get_or_insert(metadata);
        }
        Ok((Self { metadata: first.ok_or("it has no parts")?, tensors }, checkpoint))
    }
}

/// The model in the file at `path`. `tokenizer` is a tokenizer.json that may be its own.
pub(super) fn open(
    path: &Path,
    tokenizer: Option<&Path>,
    value_head: Option<PathBuf>,
) -> Result<Base> {
    let (mut file, mut checkpoint) = Gguf::open(path)?;
    let family = Family::of(&file.metadata)?;
    let config = family.config(&mut file)?;
    let architecture = Architecture::parse(config.clone()).map_err(|cause| describe(&cause))?;
    let mut formats = Formats::of("GGUF");
    let mut tensors = family.tensors(file.tensors, &config, &mut formats)?;
    tensors.extend(checkpoint.read(value_head)?);
    Ok(Base {
        architecture,
        config: blake3::hash(serde_json::Value::from(config).to_string().as_bytes()),
        checkpoint,
        tensors,
        formats: Some(formats),
        vocabulary: Some(Vocabulary::read(&file.metadata, tokenizer)?),
    })
}
