//! Turns signals into a request to stop.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;
use skippr_connector::Stop;
use skippr_error::{Context, Result};

/// The first signal asks for a clean stop. A second Ctrl-C ends the process, which is as safe.
pub fn stop_on_signals() -> Result<Stop> {
    let (stop, interrupted) = (Stop::default(), Arc::new(AtomicBool::new(false)));
    flag::register_conditional_shutdown(SIGINT, 130, interrupted.clone())
        .and_then(|_| flag::register(SIGINT, interrupted))
        .and_then(|_| flag::register(SIGINT, stop.flag.clone()))
        .and_then(|_| flag::register(SIGTERM, stop.flag.clone()))
        // Handled, a file size limit is an error with a message and not a core dump.
        .and_then(|_| flag::register(SIGXFSZ, Arc::default()))
        .context(|| "cannot listen for signals")?;
    Ok(stop)
}
