//! Which layers go on which device. A copy of the model takes the fewest devices that hold it, and
//! the devices that are left make further copies.

use std::cmp::Reverse;
use std::ops::Range;

use crate::nn::{Footprint, ModelSpec};
use crate::ops::describe;
use crate::ops::device::{DeviceConfig, DeviceId};

/// What a device is taken to have beside the weights, where the system does not tell.
const ASSUMED_SPARE: u64 = 4 << 30;
/// Devices hold a model if the weights leave this part of their memory to batches. With less, they
/// are used only where no more can be had.
const LEAST_SPARE: i64 = 16;
/// With this part spare on every device, layers are divided evenly, so that stages take equal time.
const AMPLE_SPARE: i64 = 8;

/// A stage's place.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Placement {
    pub device: DeviceConfig,
    pub layers: Range<usize>,
    /// The bytes that are left for batches.
    pub spare: u64,
}

/// What the layers of a model take.
struct Costs {
    whole: u64,
    /// Of each layer as a stage by itself. Empty if there is one device.
    layers: Vec<Footprint>,
    /// The weights that every stage has, and so each of those counts.
    common: u64,
    /// The layers with which a stage may begin, and then their number.
    cuts: Vec<usize>,
}

/// Some devices' layers, and their spare bytes, which are negative where the layers do not fit.
type Split = Vec<(Range<usize>, i64)>;

fn least_spare(split: &Split) -> i64 {
    split.iter().map(|(_, spare)| *spare).fold(i64::MAX, i64::min)
}

impl Costs {
    fn new(spec: &ModelSpec, devices: &[DeviceConfig]) -> crate::ops::Result<Self> {
        let of = |layers| spec.footprint(devices[0], layers);
        let splits = devices.len() > 1 && spec.depth > 1;
        let each = (0..spec.depth).filter(|_| splits).map(|layer| of(layer..layer + 1));
        let cuts = (1..spec.depth).filter(|&layer| splits && spec.can_split_before(layer));
        Ok(Self {
            whole: of(0..spec.depth)?.total(),
            layers: each.collect::<Result<_, _>>()?,
            common: if splits { of(1..1)?.weights } else { 0 },
            cuts: [0].into_iter().chain(cuts).chain([spec.depth]).collect(),
        })
    }

    fn of(&self, layers: Range<usize>) -> u64 {
        if self.cuts.last() == Some(&layers.len()) {
            return self.whole;
        }
        let layers = &self.layers[layers];
        let own: u64 = layers.iter().map(|layer| layer.weights - self.common).sum();
        self.common + own + layers.iter().map(|layer| layer.decoded).fold(0, u64::max)
    }

    /// The best split over all of the devices that have `free`, if the layers can be cut so often.
    fn split(&self, free: &[i64], ample: i64) -> Option<Split> {
        let worst = |split: &Split| {
            split.iter().map(|(layers, spare)| (ample.min(*spare), Reverse(layers.len()))).min()
        };
        // For each cut, the best split of the layers before it over the devices so far.
        let mut best: Vec<_> = self.cuts.iter().map(|&cut| (cut == 0).then(Split::new)).collect();
        for free in free {
            let up_to = |&end: &usize| {
                let starts = self.cuts.iter().zip(&best).filter(|(start, _)| **start < end);
                let splits = starts.filter_map(|(&start, before)| {
                    let last = (start..end, free - self.of(start..end) as i64);
                    Some([before.as_deref()?, &[last]].concat())
                });
                splits.max_by_key(worst)
            };
            best = self.cuts.iter().map(up_to).collect();
        }
        best.pop().flatten()
    }

    /// For each copy, its devices as indices into `free`, and their split.
    fn copies(&self, free: &[i64]) -> Vec<(Vec<usize>, Split)> {
        // The roomiest first, but a copy's stages keep the order in which devices were named.
        let mut left = Vec::from_iter(0..free.len());
        left.sort_by_key(|&device| Reverse(free[device]));
        let mut copies = Vec::new();
        while let Some(most) = left.first().map(|&device| free[device]) {
            let groups = (1..=left.len()).filter_map(|count| {
                let mut group = left[..count].to_vec();
                group.sort_unstable();
                let free = Vec::from_iter(group.iter().map(|&device| free[device]));
                Some((group, self.split(&free, most / AMPLE_SPARE)?))
            });
            let roomy = groups.clone().find(|(_, split)| least_spare(split) >= most / LEAST_SPARE);
            let tight = || {
                let fitting =
                    groups.filter(|(_, split)| least_spare(split) >= 0 && copies.is_empty());
                fitting.min_by_key(|(_, split)| Reverse(least_spare(split)))
            };
            let Some(copy) = roomy.or_else(tight) else { break };
            left.drain(..copy.0.len());
            copies.push(copy);
        }
        copies.sort_by_key(|(group, _)| group[0]);
        copies
    }
}

fn listed(devices: impl Iterator<Item = DeviceConfig>) -> String {
    Vec::from_iter(devices.map(|device| device.id.to_string())).join(", ")
}

/// The stages of each copy of the model, or why not even one fits. `free` is each device's memory.
pub(super) fn place(
    spec: &ModelSpec,
    devices: &[DeviceConfig],
    free: &[Option<u64>],
) -> Result<Vec<Vec<Placement>>, String> {
    let costs = Costs::new(spec, devices).map_err(|cause| describe(&cause))?;
    let assumed = 2 * costs.whole + ASSUMED_SPARE;
    let free = Vec::from_iter(free.iter().map(|free| free.unwrap_or(assumed) as i64));
    let copies = costs.copies(&free);
    if copies.is_empty() {
        let [needed, free] =
            [costs.whole as f64, free.iter().sum::<i64>() as f64].map(|bytes| bytes / 1e9);
        let names = listed(devices.iter().copied());
        let shortage = match devices.len() {
            1 => format!("{names} has {free:.1} GB free"),
            _ => format!("no split by layers fits in the {free:.1} GB that {names} have free"),
        };
        let other = match devices[0].id {
            DeviceId::Cuda(_) => "name more GPUs, as in --device cuda:0,1,2,3",
            _ => "another device",
        };
        return Err(format!(
            "its weights need {needed:.1} GB, but {shortage}; use a quantised or smaller model, or {other}"
        ));
    }
    let placement = |(device, (layers, spare)): (usize, (Range<usize>, i64))| Placement {
        device: devices[device],
        layers,
        spare: spare as u64,
    };
    let stages =
        |(group, split): (Vec<usize>, Split)| group.into_iter().zip(split).map(placement).collect();
    Ok(copies.into_iter().map(stages).collect())
}

/// How the model lies on the devices, unless each has a whole copy.
pub(super) fn summary(copies: &[Vec<Placement>], devices: &[DeviceConfig]) -> Option<String> {
    let stage = |Placement { device, layers, .. }: &Placement| match layers.len() {
        1 => format!("layer {} on {}", layers.end, device.id),
        _ => format!("layers {} to {} on {}", layers.start + 1, layers.end, device.id),
    };
    let each = copies.iter().map(|copy| Vec::from_iter(copy.iter().map(stage)).join(", "));
    let each = Vec::from_iter(each).join("; and a copy with ");
    let is_idle =
        |device: &DeviceConfig| copies.iter().flatten().all(|stage| stage.device != *device);
    match listed(devices.iter().copied().filter(is_idle)).as_str() {
        "" => (copies.len() < devices.len()).then_some(each),
        idle => Some(format!("{each}; that leaves {idle} idle, with too little memory for a copy")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The devices and layers of each copy of 8 layers of 10 bytes, the first with a table of 10 more.
    fn placed(free: &[i64], cuts: &[usize]) -> String {
        let layer = |index| Footprint { weights: if index == 0 { 20 } else { 10 }, decoded: 0 };
        let costs =
            Costs { whole: 90, layers: (0..8).map(layer).collect(), common: 0, cuts: cuts.into() };
        let copy = |(group, split): &(Vec<usize>, Split)| {
            let stages =
                group.iter().zip(split).map(|(device, (layers, _))| format!("{device}:{layers:?}"));
            Vec::from_iter(stages).join(" ")
        };
        Vec::from_iter(costs.copies(free).iter().map(copy)).join(" | ")
    }

    #[test]
    fn a_copy_takes_the_fewest_devices_and_the_rest_make_more() {
        let anywhere = Vec::from_iter(0..=8);
        let cases: [(&[i64], &str); 9] = [
            (&[100, 100], "0:0..8 | 1:0..8"),
            (&[91], "0:0..8"),
            (&[91, 91], "0:0..4 1:4..8"),
            (&[60; 5], "0:0..4 1:4..8 | 2:0..4 3:4..8"),
            (&[40; 3], "0:0..2 1:2..5 2:5..8"),
            (&[30, 80], "0:0..1 1:1..8"),
            (&[60, 100, 60], "0:0..4 2:4..8 | 1:0..8"),
            (&[50, 40], "0:0..4 1:4..8"),
            (&[49, 49], ""),
        ];
        for (free, expected) in cases {
            assert_eq!(placed(free, &anywhere), expected, "{free:?}");
        }
        assert_eq!(placed(&[80; 2], &[0, 1, 2, 8]), "0:0..2 1:2..8");
        assert_eq!(placed(&[59; 4], &[0, 1, 2, 8]), "");
    }
}
