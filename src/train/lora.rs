//! The sites that one product holds, and their places among the parameters.

use super::parameters::Site;
use crate::nn::FusedLora;
use crate::ops::{Result, Weight};

#[derive(Clone)]
pub(super) struct FusedSites {
    sites: Vec<Site>,
    pub fused: FusedLora,
}

impl FusedSites {
    /// `None` if no part of `weight` is adapted.
    pub fn of(weight: &Weight, all: &[Site]) -> Option<Self> {
        let (mut sites, mut fused) = (Vec::new(), FusedLora::new(weight));
        for part in weight.parts() {
            if let Some(site) = all.iter().find(|site| site.projection.weight == part.name) {
                fused.push(part, site.projection.outputs, site.rank, site.alpha);
                sites.push(site.clone());
            }
        }
        (!sites.is_empty()).then_some(Self { sites, fused })
    }

    /// The fused `down` and `up`.
    pub fn matrices(&self, parameters: &[f32]) -> Result<[Weight; 2]> {
        let halves = |site: &Site| (&parameters[site.down.clone()], &parameters[site.up.clone()]);
        let (downs, ups): (Vec<_>, Vec<_>) = self.sites.iter().map(halves).unzip();
        Ok([self.fused.down(&downs)?.into(), self.fused.up(&ups)?.into()])
    }

    /// Hands the fused gradients, `[inputs, rank]` and `[outputs, rank]`, to the sites.
    pub fn distribute(&self, [of_down, of_up]: [&[f32]; 2], gradient: &mut [f32]) {
        for (member, site) in self.sites.iter().enumerate() {
            self.fused.down_gradient(member, of_down, &mut gradient[site.down.clone()]);
            self.fused.up_gradient(member, of_up, &mut gradient[site.up.clone()]);
        }
    }
}
