//! Takes committed segments to the sinks, on threads beside the reader.
//!
//! The reader's thread holds the [`Delivery`]. It says when rows are due, and starts workers. Each
//! worker takes jobs from the [`Schedule`] until its sink has none. A job is one *turn* of one
//! queue: plan a load in the log, hand it to the sink, and mark it finished.

mod busy;
mod drift;
mod enrolment;
mod flush;
mod guards;
mod job;
mod lakes;
mod leases;
mod order;
mod overtake;
mod planned;
mod quarantine;
mod schedule;
mod stopped;
mod together;
mod turn;
mod worker;

use std::collections::BTreeSet;
use std::thread::Scope;
use std::time::{Duration, Instant};

use skippr_connector::{Lifetime, LogView, STACK_BYTES};
use skippr_error::{Context, Error, ErrorKind, Result};
use skippr_wal::{QueueId, SinkId, random_id};

use crate::events::Event;
pub(crate) use busy::wait_while_busy;
pub use drift::sink_checks;
pub(crate) use drift::{checks_of_sink, require_no_drift, sign_ledgers};
pub(crate) use enrolment::claim;
pub(crate) use flush::{flush, flush_for};
pub(crate) use guards::half_renamed;
use schedule::{SLOW_TURN, Schedule};
use stopped::OrphanCheck;
pub(crate) use worker::{Delivered, Workers};

/// How often a thread that waits for workers looks whether one more is called for.
const NAP: Duration = Duration::from_millis(200);
/// While loads follow each other without a pause, their segments are cleared away this often.
const TIDY_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Delivery<'scope, 'a> {
    workers: &'a Workers<'a>,
    scope: &'scope Scope<'scope, 'a>,
    last_tidy: Instant,
}

impl Drop for Delivery<'_, '_> {
    fn drop(&mut self) {
        self.workers.schedule().halt();
    }
}

impl<'scope, 'a> Delivery<'scope, 'a> {
    /// Call it on the thread that made `workers`, since they wake that one.
    pub fn new(workers: &'a Workers<'a>, scope: &'scope Scope<'scope, 'a>) -> Self {
        Self { workers, scope, last_tidy: workers.now() }
    }

    pub fn delivered(&self) -> Delivered {
        self.workers.delivered().clone()
    }

    pub fn is_failing(&self) -> bool {
        self.workers.schedule().is_failing()
    }

    pub fn is_failing_at(&self, sink: &SinkId) -> bool {
        self.workers.schedule().is_failing_at(sink)
    }

    /// The error of the first table that is stopped.
    pub fn first_stop(&self) -> Option<Error> {
        self.first_stop_of(&|_| true)
    }

    fn first_stop_of(&self, is_concerned: &dyn Fn(&QueueId) -> bool) -> Option<Error> {
        self.workers.schedule().stopped.first_error(is_concerned).cloned()
    }

    /// The queues that a worker is at, or soon will be.
    pub fn busy_queues(&self) -> BTreeSet<QueueId> {
        self.workers.schedule().busy_queues()
    }

    /// Whether the reader should wait for a sink that works, but more slowly than it reads.
    pub fn is_far_behind(&self) -> bool {
        let schedule = self.workers.schedule();
        schedule.is_far_behind(&self.workers.committer.state())
    }

    /// Refuses a wrong destination before anything is read. A sink that is down does not stop that.
    ///
    /// Where there are several sinks, each is inspected beside the reader, and stops only itself.
    pub fn begin(&mut self) -> Result<()> {
        let (workers, pipeline) = (self.workers, self.workers.pipeline);
        workers.note_pipeline()?;
        workers.refuse_starting_over()?;
        workers.locate_tables()?;
        workers.stop_tables_with_gaps()?;
        for sink in pipeline.sink_ids() {
            if workers.schedule().inspected.contains(&sink) {
                continue;
            }
            if pipeline.has_several_sinks() {
                self.start_inspection(sink)?;
                continue;
            }
            self.quiesce();
            match workers.bind(&sink).and_then(|()| workers.inspect_all(&sink)) {
                Ok(()) => drop(workers.schedule().inspected.insert(sink)),
                Err(error) if workers.committer.is_in_doubt() => return Err(error),
                Err(error) if matches!(error.kind, ErrorKind::Retry | ErrorKind::Busy) => {}
                failed => return failed,
            }
        }
        workers.schedule().begin_pass(random_id()?);
        Ok(())
    }

    fn start_inspection(&self, sink: SinkId) -> Result<()> {
        let (workers, mut schedule) = (self.workers, self.workers.schedule());
        if !schedule.begin_inspection(&sink) {
            return Ok(());
        }
        let inspected = sink.clone();
        let started = self.start_thread(move || workers.inspect_sink(inspected));
        started.inspect_err(|_| schedule.abandon_inspection(&sink))
    }

    /// `has_waited` if the committed rows have been held back for as long as they may.
    pub fn note_commit(&self, has_waited: bool) {
        let patience =
            if has_waited { Duration::ZERO } else { self.workers.pipeline.buffer_time() };
        self.workers.schedule().make_due_in(patience);
    }

    /// Sets workers to whatever is due, and does not wait for them.
    ///
    /// A sink that may recover gets a warning and a pause, while the WAL takes the backlog. The error
    /// is of the log, or of a sink that cannot recover.
    pub fn poll(&mut self) -> Result<()> {
        if self.workers.pipeline.is_one_off {
            return Ok(());
        }
        let (committer, mut schedule) = (self.workers.committer, self.workers.schedule());
        schedule.take_fatal()?;
        let due = committer.read(|state| schedule.due_queues(state))?;
        if !due.is_empty() {
            committer.refresh()?;
            committer.read(|state| schedule.want(due, state))?;
        }
        self.start_workers(&mut schedule)?;
        let is_time = schedule.is_idle() || self.workers.now() >= self.last_tidy + TIDY_INTERVAL;
        if is_time && std::mem::take(&mut schedule.has_delivered) {
            self.last_tidy = self.workers.now();
            drop(schedule);
            committer.tidy()?;
        }
        Ok(())
    }

    /// Lets the workers end the turns that they are in, and gives them no others.
    pub fn quiesce(&self) {
        self.workers.schedule().halt();
        while !self.workers.schedule().is_idle() {
            self.workers.pipeline.clock.park(NAP);
        }
    }

    /// Replays the log if a commit is in doubt. That is also why any worker has failed.
    pub fn settle_doubt(&self) -> Result<()> {
        if self.workers.committer.is_in_doubt() {
            self.quiesce();
            drop(self.workers.schedule().take_fatal());
        }
        self.workers.committer.settle_doubt()
    }

    /// Delivers all that it can, and reports each table that is left as an error. The error that it
    /// returns is about a whole sink, or the log. `is_all_read` says that the pass has read the
    /// source to its end.
    pub fn finish_pass(&mut self, is_all_read: bool) -> Result<()> {
        if self.workers.pipeline.is_one_off {
            return Ok(());
        }
        self.workers.schedule().begin_finish();
        let delivered = self.deliver_parents_first(is_all_read);
        let mut schedule = self.workers.schedule();
        schedule.end_finish(&self.workers.committer.state(), is_all_read);
        schedule.report_stops(self.workers.reporter);
        // The caller reports the first.
        for error in schedule.outage_errors().skip(1) {
            self.workers.reporter.emit(Event::SyncError(error.clone()));
        }
        let has_delivered = std::mem::take(&mut schedule.has_delivered);
        drop(schedule);
        let tidied = if has_delivered { self.workers.committer.tidy() } else { Ok(()) };
        delivered.and(tidied)
    }

    fn deliver_parents_first(&self, is_all_read: bool) -> Result<()> {
        let Workers { pipeline, options, committer, .. } = self.workers;
        let (mut is_first_round, peers) = (true, &options.peers);
        loop {
            let loads = peers.loads();
            committer.refresh()?;
            let mut schedule = self.workers.schedule();
            committer
                .read(|state| schedule.want_all(std::mem::take(&mut is_first_round), state))?;
            drop(schedule);
            self.drain()?;
            if !is_all_read || !self.workers.schedule().stopped.is_any_awaiting() {
                return Ok(());
            }
            if options.once {
                peers.wait_for_others(&options.stop, &*pipeline.clock);
                if options.stop.is_requested() {
                    return Ok(());
                } else if peers.loads() > loads {
                    continue;
                }
            }
            // Another pipeline or worker may yet bring the parent rows.
            let is_alone = (options.once || !peers.are_others_working())
                && committer.state().workers.len() <= 1;
            self.workers.schedule().judging = Some(OrphanCheck::AtEnd { is_alone });
            self.drain()?;
            // The first judgement that moves a table on ends the judging, and the rest wait again.
            if self.workers.schedule().judging.take().is_some() {
                return Ok(());
            }
        }
    }

    /// Returns once each wanted queue is delivered or stopped.
    fn drain(&self) -> Result<()> {
        let Workers { pipeline, options, committer, .. } = self.workers;
        loop {
            let mut schedule = self.workers.schedule();
            self.start_workers(&mut schedule)?;
            // A sync that goes on leaves a table that keeps failing slowly to its worker.
            let goes_on = !options.once
                && !options.stop.is_requested()
                && pipeline.source.capabilities().lifetime != Lifetime::UntilClosed;
            let is_done = schedule.is_idle()
                || (goes_on
                    && (schedule.has_only_retries(SLOW_TURN) || schedule.has_only_slow_sinks()));
            // A run that ends must not leave a load behind on the word of a worker that may die.
            let awaits_others =
                options.once && schedule.has_left_to_others() && !options.stop.is_requested();
            if is_done {
                schedule.take_fatal()?;
                schedule.first_outage()?;
                if !awaits_others {
                    return Ok(());
                }
            }
            drop(schedule);
            pipeline.clock.park(NAP);
            if awaits_others {
                committer.refresh()?;
                self.workers.schedule().look_again();
            }
        }
    }

    fn start_workers(&self, schedule: &mut Schedule) -> Result<()> {
        let workers = self.workers;
        for sink in workers.pipeline.sink_ids() {
            // The first turn at a sink binds it, and no load may come before that.
            if !schedule.needs_worker(&sink, workers.is_bound(&sink)) {
                continue;
            }
            let Some(job) = workers.committer.read(|state| schedule.next_job(&sink, state))? else {
                continue;
            };
            let queue = job.queue.clone();
            self.start_thread(move || workers.work(job))
                .inspect_err(|_| schedule.abandon(&queue))?;
        }
        Ok(())
    }

    fn start_thread(&self, work: impl FnOnce() + Send + 'scope) -> Result<()> {
        let turn = self.workers.pipeline.clock.admit_worker();
        let thread = std::thread::Builder::new().name("delivery".into()).stack_size(STACK_BYTES);
        let started = thread.spawn_scoped(self.scope, move || {
            turn.iter().for_each(|turn| turn.wait());
            work();
        });
        started.map(drop).context(|| "cannot start a delivery worker")
    }
}
