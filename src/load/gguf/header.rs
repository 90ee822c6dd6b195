//! The start of a GGUF file: its metadata, and where its tensors lie. Nothing is allocated on the word
//! of a count.

use std::collections::BTreeMap;
use std::io::{Read, Take};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::blocks::TensorType;
use crate::limits::{GGUF_TENSORS, GGUF_VALUES, MODEL_FILE_BYTES, MODEL_SIZE};

type Result<T> = std::result::Result<T, String>;

const CUT_SHORT: &str = "it is cut short, or its header is damaged";

pub(super) struct Metadata(pub Map<String, Value>);

impl Metadata {
    pub fn optional<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<Option<T>> {
        let value = self.0.get(key).map(T::deserialize).transpose();
        value.map_err(|cause| format!("its metadata's `{key}`: {cause}"))
    }

    pub fn get<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| format!("its metadata has no `{key}`"))
    }
}

pub(super) struct TensorInfo {
    /// Outermost first, which is the reverse of the file's order.
    pub shape: Vec<usize>,
    pub kind: &'static TensorType,
    /// From the start of the file.
    pub start: u64,
    pub len: usize,
}

pub(super) struct Header {
    pub metadata: Metadata,
    pub tensors: BTreeMap<String, TensorInfo>,
}

struct Reader<R> {
    source: Take<R>,
    values_left: u64,
}

impl<R: Read> Reader<R> {
    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.source.read_exact(&mut bytes).map_err(|_| CUT_SHORT)?;
        Ok(bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    /// A count of things that each take a byte or more.
    fn count(&mut self, things: &str, most: u64) -> Result<u64> {
        let count = self.u64()?;
        match count <= most.min(self.source.limit()) {
            true => Ok(count),
            false => Err(format!("{CUT_SHORT}: it announces {count} {things}")),
        }
    }

    fn values(&mut self) -> Result<u64> {
        let count = self.count("values", self.values_left)?;
        self.values_left -= count;
        Ok(count)
    }

    fn text(&mut self) -> Result<String> {
        let mut bytes = vec![0; self.count("bytes of text", MODEL_FILE_BYTES as u64 / 4)? as usize];
        self.source.read_exact(&mut bytes).map_err(|_| CUT_SHORT)?;
        Ok(String::from_utf8(bytes)
            .unwrap_or_else(|text| String::from_utf8_lossy(text.as_bytes()).into()))
    }

    /// A float that is not finite becomes null.
    fn value(&mut self, kind: u32, depth: usize) -> Result<Value> {
        Ok(match kind {
            0 => u8::from_le_bytes(self.bytes()?).into(),
            1 => i8::from_le_bytes(self.bytes()?).into(),
            2 => u16::from_le_bytes(self.bytes()?).into(),
            3 => i16::from_le_bytes(self.bytes()?).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.bytes()?).into(),
            6 => f32::from_le_bytes(self.bytes()?).into(),
            7 => (self.bytes()? != [0]).into(),
            8 => self.text()?.into(),
            9 if depth < 4 => {
                let (kind, count) = (self.u32()?, self.values()?);
                Value::Array(
                    (0..count).map(|_| self.value(kind, depth + 1)).collect::<Result<_>>()?,
                )
            }
            10 => self.u64()?.into(),
            11 => i64::from_le_bytes(self.bytes()?).into(),
            12 => f64::from_le_bytes(self.bytes()?).into(),
            _ => return Err(format!("its header is damaged: a value has the type {kind}")),
        })
    }

    fn check_version(&mut self) -> Result<()> {
        match &self.bytes()? {
            b"GGUF" => {}
            b"vers" => {
                return Err(
                    "it is a Git LFS pointer, not the file itself; run `git lfs pull`".into()
                );
            }
            _ => return Err("it is not a GGUF file".into()),
        }
        match self.u32()? {
            2 | 3 => Ok(()),
            version if (1..=3).contains(&version.swap_bytes()) => {
                Err("it is big-endian, which is not supported".into())
            }
            version => Err(format!("it has GGUF version {version}; supported are 2 and 3")),
        }
    }

    /// Its `start` counts from the first tensor.
    fn tensor(&mut self, name: &str) -> Result<TensorInfo> {
        let rank @ 1..=4 = self.u32()? else {
            return Err(format!("tensor `{name}` must have 1 to 4 dimensions"));
        };
        let mut shape = (0..rank).map(|_| self.u64()).collect::<Result<Vec<_>>>()?;
        let (kind, start) = (TensorType::of(name, self.u32()?)?, self.u64()?);
        let is_whole = shape[0].is_multiple_of(kind.len as u64) && (rank > 1 || kind.len == 1);
        shape.reverse();
        let grow = |count: usize, &size: &u64| {
            count.checked_mul(
                Some(size as usize).filter(|_| (1..=MODEL_SIZE as u64).contains(&size))?,
            )
        };
        let count = shape.iter().try_fold(1, grow).filter(|_| is_whole);
        let Some(len) = count.and_then(|count| (count / kind.len).checked_mul(kind.bytes)) else {
            return Err(format!(
                "tensor `{name}` has the shape {shape:?}, which no {} tensor can have",
                kind.name
            ));
        };
        Ok(TensorInfo {
            shape: shape.into_iter().map(|size| size as usize).collect(),
            kind,
            start,
            len,
        })
    }
}

impl Header {
    /// `size` is that of the whole file.
    pub fn read(file: impl Read, size: u64) -> Result<Self> {
        let limit = size.min(MODEL_FILE_BYTES as u64);
        let mut reader = Reader { source: file.take(limit), values_left: GGUF_VALUES };
        reader.check_version()?;
        let (count, keys) = (reader.count("tensors", GGUF_TENSORS)?, reader.values()?);
        let (mut metadata, mut tensors) = (Metadata(Map::new()), BTreeMap::new());
        for _ in 0..keys {
            let (key, kind) = (reader.text()?, reader.u32()?);
            if metadata.0.insert(key.clone(), reader.value(kind, 0)?).is_some() {
                return Err(format!("its metadata has `{}` twice", key.escape_debug()));
            }
        }
        for _ in 0..count {
            let name = reader.text()?;
            if name.len() > 256 || name.contains(char::is_control) {
                return Err("its header is damaged: a tensor's name is not text".into());
            } else if tensors.insert(name.clone(), reader.tensor(&name)?).is_some() {
                return Err(format!("it has two tensors named `{name}`"));
            }
        }

        let alignment = u64::from(metadata.optional::<u32>("general.alignment")?.unwrap_or(32));
        if !alignment.is_power_of_two() {
            return Err(format!("its alignment is {alignment}, which is not a power of two"));
        }
        let first = (limit - reader.source.limit()).next_multiple_of(alignment);
        let mut in_order = Vec::from_iter(&mut tensors);
        in_order.sort_by_key(|(_, tensor)| tensor.start);
        let mut end = first;
        for (name, tensor) in in_order {
            let is_aligned = tensor.start.is_multiple_of(alignment);
            tensor.start = tensor.start.saturating_add(first);
            if !is_aligned {
                return Err(format!(
                    "tensor `{name}` does not start at a multiple of {alignment} bytes"
                ));
            } else if tensor.start < end {
                return Err(format!("tensor `{name}` overlaps another"));
            }
            end = tensor.start.saturating_add(tensor.len as u64);
            if end > size {
                return Err(format!(
                    "it has {size} bytes, but tensor `{name}` ends at {end}; it was cut short or damaged"
                ));
            }
        }
        Ok(Self { metadata, tensors })
    }
}
