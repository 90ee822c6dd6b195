//! Stops a job from another thread, as Ctrl-C and SIGTERM do.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::error::{Error, Result};
use crate::progress::Progress;

/// A job looks at this after each batch and each training step.
#[derive(Default)]
pub(crate) struct Cancellation {
    is_requested: AtomicBool,
    guards: RwLock<()>,
    caller: Option<Arc<dyn Progress>>,
}

impl Cancellation {
    /// One that also holds for as long as the `caller` says that it has given up.
    pub fn following(caller: Arc<dyn Progress>) -> Self {
        Self { caller: Some(caller), ..Self::default() }
    }

    /// Returns once no [`guard`](Self::guard) is held, and keeps new ones waiting, so that the
    /// caller may end the process.
    #[cfg_attr(not(unix), allow(dead_code))]
    pub fn request(&self) -> RwLockWriteGuard<'_, ()> {
        self.is_requested.store(true, Ordering::SeqCst);
        self.guards.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn check(&self) -> Result<()> {
        let is_cancelled = self.is_requested.load(Ordering::SeqCst)
            || self.caller.as_ref().is_some_and(|caller| caller.is_cancelled());
        if is_cancelled { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Held during work that should finish first, such as a save. Guards must not be nested.
    pub fn guard(&self) -> RwLockReadGuard<'_, ()> {
        self.guards.read().unwrap_or_else(PoisonError::into_inner)
    }
}
