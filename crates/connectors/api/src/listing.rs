//! Reads one listing: hands over the records that have not landed, and moves its checkpoint.

use skippr_error::{Error, Result};
use skippr_wal::CheckpointUpdate;

use crate::job::Job;
use crate::parents::Parent;
use crate::progress::{Progress, Saved};
use crate::reading::Reading;
use crate::reply::Reply;
use crate::template::Values;

pub(crate) enum Output {
    /// A record on each.
    Lines(Vec<u8>),
    /// With these, the checkpoints cover just the lines so far. A listing that is not at its end
    /// says so only when it wants a commit.
    Checkpoints { updates: Vec<CheckpointUpdate>, is_midway: bool },
}

pub(crate) type Outlet<'a> = dyn FnMut(Output) -> Result<()> + 'a;

pub(crate) enum Outcome {
    Read,
    /// The URL for this parent does not exist, as when that has just been deleted.
    Gone(Error),
}

/// `first` is the reply for the plain first page, if that has been fetched.
pub(crate) fn read(
    job: &Job,
    parent: &Parent,
    mut saved: Saved,
    mut first: Option<Reply>,
    outlet: &mut Outlet,
) -> Result<Outcome> {
    let url = job
        .resource
        .request(&Values { since: None, parent: parent.values.clone() }, None)
        .map(|it| it.url);
    let mut read = || loop {
        let earlier = saved.progress()?.and_then(|saved| saved.for_job(job));
        let is_done = |it: &Progress| {
            it.parent == Some(parent.hash) && it.unfinished.is_none() && !it.has_failed
        };
        if job.resource.skips_unchanged_parents && earlier.as_ref().is_some_and(is_done) {
            return Ok(Outcome::Read);
        }
        let mut reading =
            Reading::new(job, parent, earlier.unwrap_or_default(), &mut saved, outlet)?;
        let outcome =
            reading.run(first.take()).or_else(|error| reading.salvage(&error).and(Err(error)))?;
        // What an earlier run had read may have changed since, so an ordinary reading follows.
        if !reading.is_resumed || matches!(outcome, Outcome::Gone(_)) {
            return Ok(outcome);
        }
    };
    let explain = |error| job.explain(url.as_ref().unwrap_or(&job.resource.base), error);
    match read().map_err(explain)? {
        Outcome::Gone(error) => Ok(Outcome::Gone(explain(error))),
        read => Ok(read),
    }
}
