//! Checkpoint files: safetensors or PyTorch archives, whole or in shards.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use blake3::hazmat::{self, ChainingValue, HasherExt as _, Mode};
use candle_core::pickle::PthTensors;
use candle_core::{DType, Device, Tensor};
use half::vec::HalfBitsVecExt as _;
use half::{bf16, f16};
use rayon::prelude::*;
use safetensors::Dtype;
use serde::Deserialize;

use super::hub::is_plain_name;
use super::read_json;
use crate::cache::{Cache, Key, KeyBuilder};
use crate::error::{Error, Result};
use crate::nn::Tensors;
use crate::ops::{Weight, describe};

/// The files that a checkpoint starts from, the preferred first.
pub(super) const ENTRIES: [&str; 4] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];

/// Where LLaMA-Factory keeps a reward head, beside a model's or an adapter's weights.
pub(super) const VALUE_HEADS: [&str; 2] = ["value_head.safetensors", "value_head.bin"];

pub(super) fn value_head(folder: &Path) -> Option<PathBuf> {
    VALUE_HEADS.into_iter().map(|name| folder.join(name)).find(|path| path.is_file())
}

/// The names of the files in `folder` that hold the weights.
pub(super) fn files(folder: &Path) -> Result<Vec<String>, String> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let entry =
        ENTRIES.into_iter().find(|entry| folder.join(entry).is_file()).unwrap_or(ENTRIES[0]);
    if !entry.ends_with(".json") {
        return Ok(vec![entry.to_owned()]);
    }
    let shards: BTreeSet<String> =
        read_json::<Index>(folder, entry)?.weight_map.into_values().collect();
    match shards.iter().find(|shard| !is_plain_name(shard)) {
        Some(shard) => {
            Err(format!("{entry} names `{shard}`, which is not a file in the model's folder"))
        }
        None => Ok(shards.into_iter().collect()),
    }
}

/// A weight file that `folder` lacks. A damaged index is reported when the model is opened.
pub(super) fn missing_file(folder: &Path) -> Option<String> {
    files(folder).ok()?.into_iter().find(|file| !folder.join(file).is_file())
}

/// A tensor's bytes in a weight file.
#[derive(Clone)]
pub(super) struct Stored {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    shard: Arc<Shard>,
    start: u64,
    len: usize,
}

impl Stored {
    /// Some of the `count` equal parts of its bytes. They are read, not mapped: mapped pages would count
    /// against memory beside the packed copy.
    pub fn parts(&self, parts: Range<usize>, count: usize) -> candle_core::Result<Vec<u8>> {
        let size = self.len / count.max(1);
        self.words(parts.start * size..parts.end * size, u8::from_le_bytes)
    }

    /// Some of its bytes as numbers. Each thread reads a little at a time, so that they are still in
    /// its cache when they go to their place, and new memory is written only once.
    fn words<const N: usize, T: Clone + Default + Send>(
        &self,
        bytes: Range<usize>,
        word: impl Fn([u8; N]) -> T + Sync,
    ) -> candle_core::Result<Vec<T>> {
        const PIECE: usize = 1 << 18;
        let mut words = vec![T::default(); bytes.len() / N];
        let pieces = words.par_chunks_mut(PIECE / N).enumerate();
        pieces.try_for_each_init(Vec::new, |read, (piece, words)| {
            read.resize(words.len() * N, 0);
            let start = self.start + (bytes.start + piece * PIECE) as u64;
            open_at(&self.shard.path, start)?.read_exact(read)?;
            words.iter_mut().zip(read.as_chunks().0).for_each(|(to, from)| *to = word(*from));
            std::io::Result::Ok(())
        })?;
        self.shard.check_unchanged()?;
        Ok(words)
    }

    pub fn all(&self) -> candle_core::Result<Vec<u8>> {
        self.parts(0..1, 1)
    }

    pub fn numbers(self) -> Weight {
        // A type that Candle lacks is refused only if the model needs that tensor.
        let dtype = DType::try_from(self.dtype).unwrap_or(DType::U8);
        Weight::by_rows(self.shape.clone(), dtype, move |rows| {
            let mut shape = self.shape.clone();
            let count = shape.first_mut().map_or(1, |all| std::mem::replace(all, rows.len()));
            let (size, cpu) = (self.len / count.max(1), &Device::Cpu);
            let bytes = rows.start * size..rows.end * size;
            let halves = || self.words(bytes.clone(), u16::from_le_bytes);
            match dtype {
                DType::BF16 => Tensor::from_vec(halves()?.reinterpret_into::<bf16>(), shape, cpu),
                DType::F16 => Tensor::from_vec(halves()?.reinterpret_into::<f16>(), shape, cpu),
                DType::F32 => Tensor::from_vec(self.words(bytes, f32::from_le_bytes)?, shape, cpu),
                _ => Tensor::from_raw_buffer(&self.parts(rows, count)?, dtype, &shape, cpu),
            }
        })
    }
}

fn open_at(path: &Path, start: u64) -> std::io::Result<File> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(start))?;
    Ok(file)
}

/// A file's BLAKE3 hash, with a thread for each subtree of up to `piece` bytes.
fn hash_file(path: &Path, piece: u64) -> std::io::Result<Key> {
    fn halves(path: &Path, bytes: Range<u64>, piece: u64) -> std::io::Result<[ChainingValue; 2]> {
        let subtree = |bytes: Range<u64>| {
            if bytes.end - bytes.start > piece {
                let [left, right] = halves(path, bytes, piece)?;
                return Ok(hazmat::merge_subtrees_non_root(&left, &right, Mode::Hash));
            }
            let file = open_at(path, bytes.start)?.take(bytes.end - bytes.start);
            let mut hasher = blake3::Hasher::new();
            if hasher.set_input_offset(bytes.start).update_reader(file)?.count() == 0 {
                return Err(std::io::Error::from(std::io::ErrorKind::UnexpectedEof));
            }
            Ok(hasher.finalize_non_root())
        };
        let middle = bytes.start + hazmat::left_subtree_len(bytes.end - bytes.start);
        let (left, right) =
            rayon::join(|| subtree(bytes.start..middle), || subtree(middle..bytes.end));
        Ok([left?, right?])
    }
    let len = path.metadata()?.len();
    if len <= piece {
        return Ok(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize());
    }
    let [left, right] = halves(path, 0..len, piece)?;
    Ok(hazmat::merge_subtrees_root(&left, &right, Mode::Hash))
}

/// A weight file, as it was when the model was opened.
pub(super) struct Shard {
    path: PathBuf,
    stamp: Key,
    modified: SystemTime,
}

impl Shard {
    /// The stamp changes whenever the file does.
    fn at(path: &Path) -> std::io::Result<Self> {
        let (path, metadata) = (path.canonicalize()?, path.metadata()?);
        let modified = metadata.modified()?;
        let since_epoch = modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let stamp = KeyBuilder::default().bytes("file").bytes(path.as_os_str().as_encoded_bytes());
        let stamp =
            stamp.bytes(metadata.len().to_le_bytes()).bytes(since_epoch.as_nanos().to_le_bytes());
        #[cfg(unix)]
        let stamp = {
            // Unlike the time of modification, a copy cannot keep these.
            use std::os::unix::fs::MetadataExt;
            stamp
                .bytes(metadata.ino().to_le_bytes())
                .bytes(metadata.ctime().to_le_bytes())
                .bytes(metadata.ctime_nsec().to_le_bytes())
        };
        Ok(Self { path, stamp: stamp.finish(), modified })
    }

    /// Results are stored under the hash taken at opening, so other weights must never load.
    fn check_unchanged(&self) -> candle_core::Result<()> {
        if Self::at(&self.path)?.stamp != self.stamp {
            candle_core::bail!("{} changed during the run", self.path.display());
        }
        Ok(())
    }

    /// Hashing 16 GB takes seconds, so the cache remembers the hash under the stamp.
    fn hash(&self, cache: Option<&Cache>) -> Result<Key> {
        // File times are coarse: a file this new could change again and keep its stamp.
        const SETTLED: Duration = Duration::from_secs(3);
        let known = cache
            .map(|cache| cache.get(&[self.stamp]))
            .transpose()?
            .and_then(|mut found| found.remove(0));
        if let Some(hash) = known.and_then(|bytes| Key::from_slice(&bytes).ok()) {
            return Ok(hash);
        }
        let settled = self.modified.elapsed().is_ok_and(|age| age > SETTLED);
        let hash = hash_file(&self.path, 1 << 25).map_err(Error::io(&self.path))?;
        if let Some(cache) = cache.filter(|_| settled) {
            cache.put([(self.stamp, hash.as_bytes().to_vec())])?;
        }
        Ok(hash)
    }

    pub fn tensor(
        self: &Arc<Self>,
        name: &str,
        dtype: Dtype,
        shape: Vec<usize>,
        start: u64,
        len: usize,
    ) -> Stored {
        Stored { name: name.into(), dtype, shape, shard: Arc::clone(self), start, len }
    }

    fn safetensors(self: &Arc<Self>) -> Result<Vec<Stored>, Box<dyn std::error::Error>> {
        let mut file = File::open(&self.path)?;
        let (size, mut prefix) = (file.metadata()?.len(), [0; 8]);
        let header_size =
            file.read_exact(&mut prefix).map_or(u64::MAX, |()| u64::from_le_bytes(prefix));
        if header_size > size.min(100_000_000) {
            return Err(
                "it is cut short, or is not safetensors (a Git LFS pointer, perhaps)".into()
            );
        }
        let header: safetensors::tensor::Metadata =
            serde_json::from_reader(std::io::BufReader::new(file.take(header_size)))?;
        let (data_start, expected) = (8 + header_size, 8 + header_size + header.data_len() as u64);
        if size != expected {
            return Err(format!("it has {size} bytes, but its header describes {expected}; it was cut short or damaged").into());
        }
        let tensors = header.tensors().into_iter().map(|(name, info)| {
            let (start, end) = info.data_offsets;
            self.tensor(
                &name,
                info.dtype,
                info.shape.clone(),
                data_start + start as u64,
                end - start,
            )
        });
        Ok(tensors.collect())
    }

    /// Candle reads the pickle as data. Nothing that it names is imported or called.
    fn pytorch(self: &Arc<Self>) -> Result<Tensors, Box<dyn std::error::Error>> {
        let archive = Arc::new(PthTensors::new(&self.path, None).map_err(|cause| {
            format!(
                "it is cut short, or is not an archive of tensors from PyTorch 1.6 or later ({})",
                describe(&cause)
            )
        })?);
        let tensors = archive.tensor_infos().iter().map(|(name, info)| {
            let (shard, archive, key) = (Arc::clone(self), Arc::clone(&archive), name.clone());
            let read = move || {
                let tensor = archive.get(&key)?;
                shard.check_unchanged()?;
                tensor.ok_or_else(|| candle_core::Error::msg(format!("tensor {key} is gone")))
            };
            (name.clone(), Weight::new(info.layout.dims().to_vec(), info.dtype, read))
        });
        Ok(tensors.collect())
    }
}

/// A checkpoint whose headers have been read and checked.
#[derive(Default)]
pub(super) struct Checkpoint {
    shards: Vec<Arc<Shard>>,
    /// The tensors of its safetensors files.
    pub stored: BTreeMap<String, Stored>,
}

impl Checkpoint {
    /// The weights in `folder`, with a [`value_head`] that is kept apart from them.
    pub fn open(folder: &Path, value_head: Option<PathBuf>) -> Result<(Self, Tensors), String> {
        Self::of_files(files(folder)?.iter().map(|name| folder.join(name)).chain(value_head))
    }

    pub fn of_files(paths: impl IntoIterator<Item = PathBuf>) -> Result<(Self, Tensors), String> {
        let mut checkpoint = Self::default();
        checkpoint.read(paths).map(|tensors| (checkpoint, tensors))
    }

    /// Adds files, and gives their tensors.
    pub fn read(&mut self, paths: impl IntoIterator<Item = PathBuf>) -> Result<Tensors, String> {
        let mut tensors = Tensors::new();
        for path in paths {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let shard = self.add(&path).map_err(|cause| format!("{name}: {cause}"))?;
            let unreadable = |cause| format!("{name} cannot be read: {cause}");
            if !name.ends_with(".safetensors") {
                tensors.extend(shard.pytorch().map_err(unreadable)?);
                continue;
            }
            for stored in shard.safetensors().map_err(unreadable)? {
                tensors.insert(stored.name.clone(), stored.clone().numbers());
                self.stored.insert(stored.name.clone(), stored);
            }
        }
        Ok(tensors)
    }

    pub fn add(&mut self, path: &Path) -> std::io::Result<Arc<Shard>> {
        let shard = Arc::new(Shard::at(path)?);
        self.shards.push(Arc::clone(&shard));
        Ok(shard)
    }

    /// A hash of the files' contents. Their names play no part.
    pub fn hash(&self, cache: Option<&Cache>) -> Result<Key> {
        let hashes: Vec<Key> =
            self.shards.par_iter().map(|shard| shard.hash(cache)).collect::<Result<_>>()?;
        if let [only] = hashes[..] {
            return Ok(only);
        }
        Ok(hashes.iter().map(Key::as_bytes).fold(KeyBuilder::default(), KeyBuilder::bytes).finish())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::plain::Plain;
    use crate::ops::{Ops, cpu::Cpu};

    #[test]
    fn a_file_hashed_in_pieces_has_its_usual_hash() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for len in [0, 2048, 2049, 4096, 7 * 1024 + 5, 20_000] {
            let bytes = Vec::from_iter((0..len).map(|at: usize| (at * at / 7) as u8));
            std::fs::write(&file, &bytes).unwrap();
            assert_eq!(hash_file(file.path(), 2048).unwrap(), blake3::hash(&bytes), "{len}");
        }
    }

    #[test]
    fn joined_tensors_that_load_in_many_pieces_have_every_row_in_its_place() {
        fn rows(ops: &impl Ops, weight: &Weight, ids: &[u32]) -> Vec<f32> {
            let table = ops.load_matrix(weight.clone().unbiased()).unwrap();
            ops.to_host(&ops.embed(&table, ids, 1.0).unwrap()).unwrap()
        }
        let folder = tempfile::tempdir().unwrap();
        let (path, width, heights) = (folder.path().join(ENTRIES[0]), 1000, [1301, 7, 1500]);
        let numbers = Vec::from_iter((0..2808 * width).map(|at| (at % 251) as f32));
        let all = Tensor::from_slice(&numbers, ((), width), &Device::Cpu).unwrap();
        for dtype in [DType::BF16, DType::F16, DType::F32] {
            let part =
                |at: usize| all.narrow(0, heights[..at].iter().sum(), heights[at])?.to_dtype(dtype);
            let parts = (0..3).map(|at| (at.to_string(), part(at).unwrap())).collect();
            candle_core::safetensors::save(&parts, &path).unwrap();
            let tensors = Checkpoint::open(folder.path(), None).unwrap().1;
            let weight = Weight::joined(["0", "1", "2"].map(|name| tensors[name].clone()).into());
            let ids = Vec::from_iter(0..2808);
            assert!(rows(&Plain::reference(), &weight, &ids) == numbers);
            assert!(rows(&Cpu::default(), &weight, &ids) == numbers);
        }
    }
}
