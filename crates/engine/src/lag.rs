//! Asks a source's server how far a pipeline is behind its log, for `status`.

use std::sync::mpsc;
use std::time::Duration;

use skippr_connector::server_timeout;
use skippr_error::{Error, ErrorKind, Result};
use skippr_wal::State;

use crate::events::LogLag;
use crate::pipeline::Pipeline;

/// A person waits for the answer, and the rest of the status is at hand without it.
const PATIENCE: Duration = Duration::from_secs(5);

/// `None` if no log has been followed. The source is not reached then.
pub fn log_lag(pipeline: &Pipeline, state: &State) -> Result<Option<LogLag>> {
    if state.followed_server.is_none() || state.checkpoints.is_empty() {
        return Ok(None);
    }
    let (source, checkpoints) = (pipeline.source.clone(), state.checkpoints.clone());
    let (sender, answer) = mpsc::channel();
    // The thread ends by the source's own, longer bound.
    std::thread::spawn(move || sender.send(source.log_standing(&checkpoints)));
    let patience = PATIENCE.min(server_timeout());
    let standing = answer.recv_timeout(patience).unwrap_or_else(|_| {
        let (server, seconds) = (pipeline.source.describe(), patience.as_secs());
        Err(Error::new(ErrorKind::Retry, format!("{server} has not answered in {seconds} s"))
            .fix("check that it is up; --offline does not ask it"))
    });
    let standing = standing.map_err(|error| pipeline.redact(error))?;
    Ok(standing.map(|standing| LogLag::of(standing, pipeline.clock.utc(), true)))
}
