//! What the delivery workers share, and the loop that each of them runs.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::Thread;
use std::time::Instant;

use skippr_connector::{LogView, STACK_BYTES, Sink};
use skippr_error::{Error, ErrorKind, Result};
use skippr_wal::{QueueId, SinkId};

use super::busy::wait_while_busy;
use super::leases::Leases;
use super::schedule::{Job, Outcome, Schedule};
use crate::committer::Committer;
use crate::events::Reporter;
use crate::options::SyncOptions;
use crate::pipeline::Pipeline;
use crate::tally::IngestCounts;

/// Whoever needs both takes the lock of the schedule before the committer's.
pub(crate) struct Workers<'a> {
    pub(super) pipeline: &'a Pipeline,
    pub(super) options: &'a SyncOptions,
    pub(super) reporter: &'a Reporter<'a>,
    pub(super) committer: &'a Committer<'a>,
    pub(super) leases: Leases<'a>,
    schedule: Mutex<Schedule<'a>>,
    delivered: Mutex<Delivered>,
    /// The sinks whose destination is known to be the one in the log.
    pub(super) bound: Mutex<BTreeSet<SinkId>>,
    /// When a table whose files are slow to list is next listed.
    pub(super) next_listings: Mutex<BTreeMap<QueueId, Instant>>,
    /// The reader's thread, which may be waiting for them.
    reader: Thread,
    /// The run has a thread pool of its own, as in a forked process, where the global one is dead.
    avoids_global_pool: bool,
}

/// The counts of a run.
#[derive(Clone, Default)]
pub(crate) struct Delivered {
    /// To the first sink.
    pub rows: u64,
    /// By the first sink.
    pub refused_rows: u64,
    /// What sinks have refused or had to change.
    pub tally: IngestCounts,
}

pub(super) fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'a> Workers<'a> {
    pub fn new(
        pipeline: &'a Pipeline,
        options: &'a SyncOptions,
        reporter: &'a Reporter,
        committer: &'a Committer<'a>,
    ) -> Self {
        let leases = Leases::new(pipeline);
        Self {
            pipeline,
            options,
            reporter,
            committer,
            schedule: Mutex::new(Schedule::new(pipeline, options, leases.clone())),
            leases,
            delivered: Mutex::default(),
            bound: Mutex::default(),
            next_listings: Mutex::default(),
            reader: std::thread::current(),
            avoids_global_pool: rayon::current_thread_index().is_some(),
        }
    }

    pub(super) fn schedule(&self) -> MutexGuard<'_, Schedule<'a>> {
        lock(&self.schedule)
    }

    pub fn delivered(&self) -> MutexGuard<'_, Delivered> {
        lock(&self.delivered)
    }

    pub(super) fn now(&self) -> Instant {
        self.pipeline.clock.now()
    }

    pub(super) fn when_free<T>(&self, step: impl FnMut() -> Result<T>) -> Result<T> {
        wait_while_busy(self.reporter, &self.options.stop, &*self.pipeline.clock, step)
    }

    /// A worker's whole life: this job, and then its sink's next until there is none.
    pub(super) fn work(&self, first: Job) {
        let (mut queue, mut job) = (first.queue.clone(), Some(first));
        let mut run = || {
            while let Some(current) = job.take() {
                queue = current.queue.clone();
                job = self.finish_and_choose(current);
            }
        };
        let pool = self
            .avoids_global_pool
            .then(|| rayon::ThreadPoolBuilder::new().stack_size(STACK_BYTES).build());
        let ended = catch_unwind(AssertUnwindSafe(|| match pool {
            Some(pool) => pool.map(|pool| pool.install(run)),
            None => {
                run();
                Ok(())
            }
        }));
        // Otherwise the reader would wait for this job for ever.
        if !matches!(ended, Ok(Ok(()))) {
            let mut schedule = self.schedule();
            schedule.abandon(&queue);
            schedule
                .fail(Error::state("a delivery worker has failed").fix("run the command again"));
        }
        self.reader.unpark();
        if let Err(panic) = ended {
            resume_unwind(panic);
        }
    }

    fn finish_and_choose(&self, job: Job) -> Option<Job> {
        let (outcome, sink) = (self.run_job(&job), job.sink.clone());
        let (mut schedule, state) = (self.schedule(), self.committer.state());
        schedule.record(job, outcome, &state, self.reporter);
        schedule.next_job(&sink, &state)
    }

    fn run_job(&self, job: &Job) -> Outcome {
        let of_sink =
            |error| Outcome::SinkFailed { error, is_in_doubt: self.committer.is_in_doubt() };
        let Some(sink) = self.pipeline.sink_for(&job.sink) else { return Outcome::Idle };
        match self.bind(&job.sink).map(|()| self.take_turn(job, sink)) {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(error)) if self.is_fault_of_table(&error, sink) => Outcome::TableFailed(error),
            Ok(Err(error)) | Err(error) => of_sink(error),
        }
    }

    fn is_fault_of_table(&self, error: &Error, sink: &dyn Sink) -> bool {
        let is_cut_short = error.kind == ErrorKind::Retry && self.options.stop.is_requested();
        let is_reachable = || match sink.inspect(&[]) {
            Ok(_) => true,
            Err(probe) => probe.kind == ErrorKind::Busy && error.kind != ErrorKind::Retry,
        };
        // A sink that has judged the table is known to be reachable.
        !self.committer.is_in_doubt()
            && !is_cut_short
            && (error.kind == ErrorKind::State || is_reachable())
    }
}
