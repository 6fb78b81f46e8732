//! Asks a source's server how far a pipeline is behind its log, for `status`.

use std::time::Duration;

use skippr_error::Result;
use skippr_wal::State;

use crate::events::LogLag;
use crate::patience::Answers;
use crate::pipeline::Pipeline;

/// A person waits for the answer, and the rest of the status is at hand without it.
const PATIENCE: Duration = Duration::from_secs(5);

/// `None` if no log has been followed. The source is not reached then.
pub fn log_lag(pipeline: &Pipeline, state: &State) -> Result<Option<LogLag>> {
    if state.followed_server.is_none() || state.checkpoints.is_empty() {
        return Ok(None);
    }
    let (source, checkpoints) = (pipeline.source.clone(), state.checkpoints.clone());
    let answers = Answers::of(source.describe(), PATIENCE, move |answer| {
        drop(answer.send(source.log_standing(&checkpoints)))
    });
    let standing = answers.next().map_err(|error| pipeline.redact(error))?;
    Ok(standing.map(|standing| LogLag::of(standing, pipeline.clock.utc(), true)))
}
