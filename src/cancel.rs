//! Stops a job from another thread, as Ctrl-C and SIGTERM do.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::error::{Error, Result};

/// A job looks at this after each batch and each training step.
#[derive(Default)]
pub(crate) struct Cancellation {
    is_requested: AtomicBool,
    guards: RwLock<()>,
}

impl Cancellation {
    /// Returns once no [`guard`](Self::guard) is held, and keeps new ones waiting, so that the
    /// caller may end the process.
    #[cfg_attr(not(unix), allow(dead_code))]
    pub fn request(&self) -> RwLockWriteGuard<'_, ()> {
        self.is_requested.store(true, Ordering::SeqCst);
        self.guards.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn check(&self) -> Result<()> {
        if self.is_requested.load(Ordering::SeqCst) { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Held during work that should finish first, such as a save. Guards must not be nested.
    pub fn guard(&self) -> RwLockReadGuard<'_, ()> {
        self.guards.read().unwrap_or_else(PoisonError::into_inner)
    }
}
