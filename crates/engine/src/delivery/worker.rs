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
use super::job::{Job, Outcome};
use super::leases::Leases;
use super::schedule::Schedule;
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
    pub rows: BTreeMap<SinkId, u64>,
    pub refused_rows: BTreeMap<SinkId, u64>,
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
        let ended = self.run_caught(|| {
            while let Some(current) = job.take() {
                queue = current.queue.clone();
                job = self.finish_and_choose(current);
            }
        });
        self.end_thread(ended, |schedule| schedule.abandon(&queue));
    }

    /// The whole life of a worker that binds a sink, and compares its tables with the log.
    pub(super) fn inspect_sink(&self, sink: SinkId) {
        let ended = self.run_caught(|| {
            let outcome = match self.bind(&sink).and_then(|()| self.inspect_all(&sink)) {
                Ok(()) => Outcome::Idle,
                Err(error) => self.sink_failure(error),
            };
            let (mut schedule, state) = (self.schedule(), self.committer.state());
            schedule.end_inspection(sink.clone(), outcome, &state, self.reporter);
        });
        self.end_thread(ended, |schedule| schedule.abandon_inspection(&sink));
    }

    /// False if `run` could not be started.
    fn run_caught(&self, run: impl FnOnce() + Send) -> std::thread::Result<bool> {
        let pool = self
            .avoids_global_pool
            .then(|| rayon::ThreadPoolBuilder::new().stack_size(STACK_BYTES).build());
        catch_unwind(AssertUnwindSafe(|| match pool {
            Some(pool) => pool.map(|pool| pool.install(run)).is_ok(),
            None => {
                run();
                true
            }
        }))
    }

    fn end_thread(&self, ended: std::thread::Result<bool>, abandon: impl FnOnce(&mut Schedule)) {
        // Otherwise the reader would wait for this job for ever.
        if !matches!(ended, Ok(true)) {
            let mut schedule = self.schedule();
            abandon(&mut schedule);
            schedule
                .fail(Error::state("a delivery worker has failed").fix("run the command again"));
        }
        self.reader.unpark();
        if let Err(panic) = ended {
            resume_unwind(panic);
        }
    }

    /// They are reported whether or not they have new rows.
    pub(super) fn stop_tables_with_gaps(&self) -> Result<()> {
        let gaps: Vec<_> = self.committer.read(|state| {
            let gap = |(id, queue)| self.pipeline.open_gap(&id, queue).map(|error| (id, error));
            state.queues().filter_map(gap).collect()
        })?;
        gaps.into_iter().for_each(|(id, error)| self.schedule().stopped.stop(id, error, None));
        Ok(())
    }

    fn finish_and_choose(&self, job: Job) -> Option<Job> {
        let (outcome, sink) = (self.run_job(&job), job.sink.clone());
        let (mut schedule, state) = (self.schedule(), self.committer.state());
        schedule.record(job, outcome, &state, self.reporter);
        schedule.next_job(&sink, &state)
    }

    fn run_job(&self, job: &Job) -> Outcome {
        let gap = |queue| self.pipeline.open_gap(&job.queue, queue);
        let state = self.committer.state();
        if let Some(error) = state.queue(&job.queue).and_then(gap) {
            return Outcome::TableFailed(error);
        }
        drop(state);
        let Some(sink) = self.pipeline.sink_for(&job.sink) else { return Outcome::Idle };
        match self.bind(&job.sink).map(|()| self.take_turn(job, sink)) {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(error)) if self.is_fault_of_table(&error, sink) => Outcome::TableFailed(error),
            Ok(Err(error)) | Err(error) => self.sink_failure(error),
        }
    }

    fn sink_failure(&self, error: Error) -> Outcome {
        Outcome::SinkFailed { error, is_in_doubt: self.committer.is_in_doubt() }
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
