//! The networks. Each [`family`] reads its `config.json` into an [`Architecture`]. From that, one
//! [`Transformer`] is loaded, which is written once against [`Ops`](crate::ops::Ops).

mod adapter;
mod architecture;
mod builder;
mod config;
mod decoder;
mod family;
mod footprint;
mod head;
mod layer;
mod lora;
mod mixer;
mod mlp;
mod model;
mod per_layer;
mod relative;
mod rotary;
mod tower;
mod transformer;
mod vision;
mod whisper;

pub(crate) use self::adapter::{Adapter, Projection, REWARD_HEAD};
pub(crate) use self::architecture::Architecture;
use self::architecture::{BodySpec, ClassifierSpec, numbered_labels};
use self::builder::NormSpec;
pub(crate) use self::builder::Tensors;
use self::config::{Config, refusal};
use self::decoder::DecoderSpec;
pub(crate) use self::footprint::Footprint;
pub(crate) use self::head::{Head, HeadKind, Pooling};
use self::layer::{LayerSpec, Norms};
pub(crate) use self::lora::{FusedLora, LowRank};
use self::mixer::{DeltaSpec, HeadNorms};
use self::mlp::{MixtureForm, MixtureSpec};
pub(crate) use self::model::ModelSpec;
use self::per_layer::PerLayerSpec;
use self::relative::RelativeSpec;
use self::rotary::{Rotary, RotaryOptions};
pub(crate) use self::transformer::{Batch, KvCache, Layout, Transformer};
pub(crate) use self::vision::{PixelScaling, Vision, VisionInput, VisionKind};
pub(crate) use self::whisper::{Whisper, WhisperSpec, WhisperTokens};
