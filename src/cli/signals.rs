//! Ctrl-C and SIGTERM. Every finished batch is stored already, so they wait only for files that
//! are being saved. A second signal does not wait.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use signal_hook::{flag, low_level};

use super::{CANCELLATION, output};

pub(super) fn watch() -> io::Result<()> {
    // A write past `ulimit -f` then fails with a message, as one to a full disk does.
    flag::register(SIGXFSZ, Arc::default())?;
    let has_come = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, Arc::clone(&has_come))?;
        flag::register(signal, Arc::clone(&has_come))?;
    }
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let wait = move || {
        let Some(signal) = signals.forever().next() else { return };
        output::note("\nStopping. The same command goes on from what is cached or saved.");
        let _idle = CANCELLATION.request();
        // Ending by the signal tells a shell or a scheduler why.
        drop(low_level::emulate_default_handler(signal));
    };
    std::thread::Builder::new().spawn(wait).map(drop)
}
