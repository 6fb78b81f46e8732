//! Makes a command that loads rows a run in the history.

use skippr_connector::LogView;
use skippr_error::Result;
use skippr_wal::{Ending, OpenRun, RunVerb, StartedRun};

use crate::committer::{Committer, Recorder};
use crate::delivery::claim;
use crate::events::{Event, Reporter};
use crate::options::SyncOptions;
use crate::pipeline::Pipeline;

/// Claims the log and calls `work`, whose commits and messages then count as one run's. The run is
/// in the history from its first commit on, so a command that is refused before that leaves no trace.
///
/// It ends with the outcome of `work`, unless that has committed an ending itself.
pub(crate) fn record<T>(
    verb: RunVerb,
    pipeline: &Pipeline,
    options: &SyncOptions,
    reporter: &Reporter,
    work: impl FnOnce(&Committer, &Reporter, &OpenRun) -> Result<T>,
) -> Result<T> {
    let mut committer = claim(pipeline, options, reporter)?;
    let life = pipeline.storage.show_life()?;
    let run = StartedRun { open: life.run.clone(), verb, conceals: pipeline.conceals() };
    committer.recorder = Recorder::of(run, pipeline.clock.clone());
    let recording = Reporter::new(&pipeline.name, |_, event| {
        committer.recorder.hear(event);
        reporter.emit(event.clone());
    });
    let outcome = work(&committer, &recording, &life.run);
    // A sync knows better how it has ended. If it could not commit that, it shows as interrupted.
    let is_open = verb != RunVerb::Sync
        && committer.state().history.runs.iter().any(|record| record.run.open.id == life.run.id);
    if is_open {
        let failure = outcome.as_ref().err().map(|error| pipeline.redact(error.clone()));
        committer.recorder.end(Ending::of(failure.as_ref()));
        failure.into_iter().for_each(|error| committer.recorder.hear(&Event::SyncError(error)));
        if let Err(error) = committer.commit_news() {
            log::warn!("{}: {}", pipeline.name, error.summary());
        }
    }
    outcome
}
