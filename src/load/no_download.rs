//! Takes the place of `download` in a build without the `hub` feature.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;

use super::hub::HubId;
use crate::progress::Progress;

pub(super) struct Downloader(Infallible);

impl Downloader {
    pub fn new(id: &HubId, _: Option<Arc<dyn Progress>>) -> Result<Self, String> {
        Err(format!(
            "files of {} are not on this machine, and this build lacks the `hub` feature that downloads",
            id.repository()
        ))
    }

    pub fn without_retries(self) -> Self {
        self
    }

    pub fn has(&mut self, _: &str) -> Result<bool, String> {
        match self.0 {}
    }

    pub fn gguf_advice(&mut self) -> Option<String> {
        match self.0 {}
    }

    pub fn fetch(&mut self, _: &str) -> Result<Option<PathBuf>, String> {
        match self.0 {}
    }
}
