//! The memory that a model takes on a device, found without reading its weights.

use std::cell::Cell;

use crate::ops::device::{DeviceConfig, DeviceId};
use crate::ops::plain::{DECODED_EXPERTS, DECODED_ROWS};
use crate::ops::{Affine, Heads, Load, NormKind, RelativeWeights, Result, Weight};

/// In bytes.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Footprint {
    pub weights: u64,
    /// The most quantised weights that are held decoded at a time.
    pub decoded: u64,
}

impl Footprint {
    pub fn total(self) -> u64 {
        self.weights + self.decoded
    }
}

/// A backend that reads nothing, and adds up what a device would have held. With no device, it
/// serves to check a checkpoint's names and shapes.
#[derive(Default)]
pub(super) struct ByteCounter {
    device: Option<DeviceConfig>,
    footprint: Cell<Footprint>,
}

impl ByteCounter {
    pub fn on(device: DeviceConfig) -> Self {
        Self { device: Some(device), ..Self::default() }
    }

    pub fn footprint(&self) -> Footprint {
        self.footprint.get()
    }

    /// Of a packed weight, a Candle device decodes `decoded_rows` at a time.
    fn count(&self, Affine { weight, bias }: Affine, is_projection: bool, decoded_rows: usize) {
        let Some(device) = self.device else { return };
        let bands = weight.bands().iter().map(|band| device.weight_size(band, is_projection));
        let bytes: usize = bands.chain(bias.map(|bias| device.weight_size(&bias, false))).sum();
        let is_packed = weight.bands().iter().any(|band| band.packing().is_some());
        let decodes = is_packed && (device.plain || device.id != DeviceId::Cpu);
        let inputs = weight.shape().last().filter(|_| decodes).unwrap_or(&0);
        let buffer = decoded_rows * inputs * device.dtype.size_in_bytes();
        self.footprint.update(|Footprint { weights, decoded }| Footprint {
            weights: weights + bytes as u64,
            decoded: decoded.max(buffer as u64),
        });
    }

    fn count_matrix(&self, weights: Affine, is_projection: bool) -> Result<()> {
        let rows = weights.weight.shape().first().map_or(0, |&rows| rows.min(DECODED_ROWS));
        self.count(weights, is_projection, rows);
        Ok(())
    }
}

impl Load for ByteCounter {
    type Matrix = ();
    type Matrices = ();
    type Vector = ();
    type Norm = ();
    type Relative = ();
    type Rotation = ();

    fn load_matrix(&self, weights: Affine) -> Result<()> {
        self.count_matrix(weights, false)
    }

    fn load_projection(&self, weights: Affine) -> Result<()> {
        self.count_matrix(weights, true)
    }

    fn load_matrices(&self, weights: Vec<Affine>) -> Result<()> {
        let together = weights.len().min(DECODED_EXPERTS);
        for expert in weights {
            let rows = together * expert.weight.shape()[0];
            self.count(expert, true, rows);
        }
        Ok(())
    }

    fn load_vector(&self, weight: Weight) -> Result<()> {
        self.load_matrix(weight.unbiased())
    }

    fn load_norm(&self, _: NormKind, _: f32, weights: Affine) -> Result<()> {
        self.load_matrix(weights)
    }

    fn load_relative(&self, weights: RelativeWeights, _: Heads) -> Result<()> {
        self.load_vector(weights.keys).and(self.load_vector(weights.queries))
    }
}
