//! What a worker gets from the schedule, and what it reports back.

use skippr_connector::Orphans;
use skippr_error::Error;
use skippr_wal::{QueueId, SinkId};

/// One turn of one queue.
pub(super) struct Job {
    pub queue: QueueId,
    pub sink: SinkId,
    pub orphans: Orphans,
    /// Names the pass that it began in.
    pub pass: String,
    /// The schedule's counts when it began.
    pub round: u64,
    pub progress: u64,
}

impl Job {
    /// For a queue that is delivered outside of any schedule.
    pub fn unscheduled(queue: QueueId, sink: SinkId) -> Self {
        Self { queue, sink, orphans: Orphans::Wait, pass: String::new(), round: 0, progress: 0 }
    }
}

/// How a turn has ended.
pub(super) enum Outcome {
    /// It has nothing to do, or another process has done it.
    Idle,
    /// A load has landed, or rows have been taken out of it.
    MovedOn {
        has_caught_up: bool,
    },
    AwaitsParent(Error),
    TableFailed(Error),
    /// The whole sink cannot be reached, or the log cannot be written.
    SinkFailed {
        error: Error,
        is_in_doubt: bool,
    },
}
