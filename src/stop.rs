//! Lets Ctrl-C or SIGTERM wait for work that must not be cut in two.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

struct State {
    is_asked: bool,
    postponements: usize,
}

static STATE: Mutex<State> = Mutex::new(State { is_asked: false, postponements: 0 });
static CHANGED: Condvar = Condvar::new();

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While one lives, a stop waits. Long work that holds one looks at [`is_asked`].
pub(crate) struct Postponement(());

pub(crate) fn postpone() -> Postponement {
    state().postponements += 1;
    Postponement(())
}

impl Drop for Postponement {
    fn drop(&mut self) {
        let mut state = state();
        state.postponements -= 1;
        CHANGED.notify_all();
        // The process is about to end, and must not start anything else or report success.
        drop(CHANGED.wait_while(state, |state| state.is_asked && state.postponements == 0));
    }
}

pub(crate) fn is_asked() -> bool {
    state().is_asked
}

/// Calls `end`, which ends the process, as soon as nothing postpones it.
#[cfg_attr(not(unix), allow(dead_code))]
pub(crate) fn ask(end: impl FnOnce()) {
    let mut state = state();
    state.is_asked = true;
    let _held = CHANGED.wait_while(state, |state| state.postponements > 0);
    end();
}
