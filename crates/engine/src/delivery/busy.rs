//! Waiting for a sink that someone else has.

use std::time::Duration;

use skippr_connector::{Clock, Stop, server_timeout};
use skippr_error::{Error, ErrorKind, Result};

use crate::events::Reporter;

/// Repeats `step` while someone else has the sink, and says so once. That may be another program's
/// whole load, so it gets several times as long as a lock in a server does.
pub(crate) fn wait_while_busy<T>(
    reporter: &Reporter,
    stop: &Stop,
    clock: &dyn Clock,
    mut step: impl FnMut() -> Result<T>,
) -> Result<T> {
    let (mut has_warned, until) = (false, clock.now() + 6 * server_timeout());
    loop {
        match step() {
            Err(error) if error.kind == ErrorKind::Busy => {
                if stop.is_requested() || clock.now() >= until {
                    return Err(Error { kind: ErrorKind::Retry, ..error });
                }
                if !std::mem::replace(&mut has_warned, true) {
                    reporter.warn(format!("{}; waiting until it is free", error.summary()));
                }
                clock.park(Duration::from_millis(200));
            }
            done => return done,
        }
    }
}
