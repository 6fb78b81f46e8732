//! Delivery for a verb that changes the log, and does not scan the source as a sync does.

use skippr_connector::LogView;
use skippr_error::Result;
use skippr_wal::QueueId;

use super::{Delivery, Workers};
use crate::committer::Committer;
use crate::events::{Event, Reporter};
use crate::options::SyncOptions;
use crate::pipeline::Pipeline;

/// Delivers all that waits. The error is that of a sink or of the first table that has stopped, and
/// is left to the caller to report.
pub(crate) fn flush(
    pipeline: &Pipeline,
    options: &SyncOptions,
    reporter: &Reporter,
    committer: &Committer,
) -> Result<()> {
    flush_for(pipeline, options, reporter, committer, &|_| true)
}

/// As [`flush`], for a caller that minds a stopped namespace only if it `is_concerned`.
pub(crate) fn flush_for(
    pipeline: &Pipeline,
    options: &SyncOptions,
    reporter: &Reporter,
    committer: &Committer,
    is_concerned: &dyn Fn(&str) -> bool,
) -> Result<()> {
    let options = SyncOptions { once: true, peers: Default::default(), ..options.clone() };
    let without_errors = Reporter::new(&pipeline.name, |_, event| {
        if !matches!(event, Event::SyncError(_)) {
            reporter.emit(event.clone());
        }
    });
    pipeline.source.recall(&committer.read(|state| state.checkpoints.clone())?)?;
    pipeline.learn_keys()?;
    let _working = options.peers.work();
    let workers = Workers::new(pipeline, &options, &without_errors, committer);
    std::thread::scope(|scope| {
        let mut delivery = Delivery::new(&workers, scope);
        let delivered = delivery.begin().and_then(|()| delivery.finish_pass(true));
        delivery.quiesce();
        // A sink that lacks a table's earlier rows is for a sync to report, and for a reload to mend.
        let has_gap = |id: &QueueId| {
            committer.state().queue(id).is_some_and(|it| pipeline.open_gap(id, it).is_some())
        };
        let counts = |id: &QueueId| id.namespace().is_none_or(is_concerned) && !has_gap(id);
        delivered.and(delivery.first_stop_of(&counts).map_or(Ok(()), Err))
    })
}
