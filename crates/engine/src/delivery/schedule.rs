//! Which queue gets the next turn at each sink. It does no input or output of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use skippr_connector::{Backoff, Lifetime, Orphans, WriteMode};
use skippr_error::{Error, ErrorKind, Result};
use skippr_wal::{QueueId, SinkId, State, TableId, TableQueue};

use super::leases::Leases;
use super::stopped::{OrphanCheck, OrphanVerdict, StoppedTables};
use crate::events::Reporter;
use crate::options::SyncOptions;
use crate::pipeline::Pipeline;

/// A sink gets one more worker only once each of its turns has lasted this long. So short loads
/// come one by one and in order, and a slow one holds the others up for no longer than this.
pub(super) const SLOW_TURN: Duration = Duration::from_secs(1);
/// At a queue that another process is delivering.
const NEXT_LOOK: Duration = Duration::from_secs(2);
/// The reader waits for a working sink that is this many buffers behind, and at least this far.
const MAX_BUFFERS_BEHIND: u64 = 4;
const MIN_BYTES_BEHIND: u64 = 256 << 20;

/// One turn of one queue.
pub(super) struct Job {
    pub queue: QueueId,
    pub sink: SinkId,
    pub orphans: Orphans,
    /// Names the pass that it began in.
    pub pass: String,
    /// The schedule's counts when it began.
    round: u64,
    progress: u64,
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

/// How far a wanted queue is to be delivered. Rows that are committed later wait until they are due.
#[derive(Clone, Copy)]
struct DeliveryTarget {
    rows: u64,
    loads: u64,
}

impl DeliveryTarget {
    const EMPTY_QUEUE: Self = Self { rows: u64::MAX, loads: u64::MAX };

    fn of(queue: &TableQueue) -> Self {
        Self { rows: queue.rows(), loads: queue.finished_loads + 1 }
    }

    fn is_met(self, queue: &TableQueue) -> bool {
        queue.delivered_rows >= self.rows && queue.finished_loads >= self.loads
    }
}

/// A whole sink that is failing.
struct Outage {
    error: Error,
    /// `None` while it is being tried again.
    retry_at: Option<Instant>,
    backoff: Backoff,
}

pub(super) struct Schedule<'a> {
    pipeline: &'a Pipeline,
    leases: Leases<'a>,
    wanted: BTreeMap<QueueId, DeliveryTarget>,
    /// Wanted queues whose load another process has leased.
    left_to_others: BTreeMap<QueueId, DeliveryTarget>,
    /// When each turn that is under way began.
    running: BTreeMap<QueueId, Instant>,
    /// The sinks whose tables have all been compared with the log.
    pub inspected: BTreeSet<SinkId>,
    /// When each such comparison that is under way began. Its sink gets no turn until it ends.
    inspecting: BTreeMap<SinkId, Instant>,
    pub stopped: StoppedTables<'a>,
    outages: BTreeMap<SinkId, Outage>,
    /// The sinks that have turned a second worker away in this pass, as at a limit of connections.
    crowded: BTreeSet<SinkId>,
    /// Ends the pass, once the reader's thread has seen it.
    fatal: Option<Error>,
    pub judging: Option<OrphanCheck>,
    /// When the oldest undelivered rows will have waited long enough.
    due_at: Option<Instant>,
    /// The pass has been read, and its end waits for the workers.
    is_finishing: bool,
    /// Counts the ends of passes. Each gives every table a fresh try.
    round: u64,
    /// Counts the turns that have moved a table on, since that may be a parent that others wait for.
    progress: u64,
    /// Some segments may have become garbage.
    pub has_delivered: bool,
}

impl<'a> Schedule<'a> {
    pub fn new(pipeline: &'a Pipeline, options: &'a SyncOptions, leases: Leases<'a>) -> Self {
        Self {
            pipeline,
            leases,
            wanted: BTreeMap::new(),
            left_to_others: BTreeMap::new(),
            running: BTreeMap::new(),
            inspected: BTreeSet::new(),
            inspecting: BTreeMap::new(),
            stopped: StoppedTables::new(pipeline, options),
            outages: BTreeMap::new(),
            crowded: BTreeSet::new(),
            fatal: None,
            judging: None,
            due_at: None,
            is_finishing: false,
            round: 0,
            progress: 0,
            has_delivered: false,
        }
    }

    fn now(&self) -> Instant {
        self.pipeline.clock.now()
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.inspecting.is_empty()
    }

    pub fn is_failing(&self) -> bool {
        !self.outages.is_empty() || self.stopped.is_any_failing()
    }

    pub fn is_failing_at(&self, sink: &SinkId) -> bool {
        let is_own = |id: &&QueueId| id.sink().as_ref() == Some(sink);
        self.outages.contains_key(sink)
            || self.stopped.ids().filter(is_own).any(|id| self.stopped.has_failed(id))
    }

    pub fn busy_queues(&self) -> BTreeSet<QueueId> {
        self.wanted.keys().chain(self.running.keys()).cloned().collect()
    }

    pub fn is_far_behind(&self, state: &State) -> bool {
        let is_working = |id: &&QueueId| !self.stopped.contains(id) && !self.is_down(id);
        let mut backlogs = BTreeMap::new();
        for id in self.wanted.keys().filter(is_working) {
            *backlogs.entry(id.sink()).or_insert(0) +=
                state.queue(id).map_or(0, TableQueue::bytes_in_wal);
        }
        let limit =
            self.pipeline.buffer_bytes().saturating_mul(MAX_BUFFERS_BEHIND).max(MIN_BYTES_BEHIND);
        !self.is_idle() && backlogs.values().any(|&bytes| bytes > limit)
    }

    /// Whether all that is left are tables that have failed, at which turns have lasted `duration`.
    pub fn has_only_retries(&self, duration: Duration) -> bool {
        self.has_all_lasted(duration)
            && self.wanted.keys().chain(self.running.keys()).all(|id| self.stopped.has_failed(id))
    }

    fn has_all_lasted(&self, duration: Duration) -> bool {
        let mut starts = self.running.values().chain(self.inspecting.values());
        starts.all(|began| self.now() >= *began + duration)
    }

    /// Whether one of several sinks has all of its rows, and only waits for others that are slow.
    pub fn has_only_slow_sinks(&self) -> bool {
        let busy = || self.wanted.keys().chain(self.running.keys());
        let is_done = |sink: SinkId| {
            !self.inspecting.contains_key(&sink)
                && busy().all(|id| id.sink().as_ref() != Some(&sink))
        };
        // The next pass would take the place of a `replace` that is under way, time after time.
        let may_go_on =
            |id: &QueueId| self.is_down(id) || self.pipeline.mode_of(id) != WriteMode::Replace;
        self.pipeline.has_several_sinks()
            && self.has_all_lasted(SLOW_TURN)
            && self.pipeline.row_sink_ids().any(is_done)
            && busy().all(may_go_on)
    }

    /// False if the sink is being waited for already, or has a turn, which shows how it stands.
    pub fn begin_inspection(&mut self, sink: &SinkId) -> bool {
        let is_free = !self.inspecting.contains_key(sink)
            && !self.outages.contains_key(sink)
            && self.running_at(sink).next().is_none();
        self.inspecting.extend(is_free.then_some((sink.clone(), self.now())));
        is_free
    }

    pub fn abandon_inspection(&mut self, sink: &SinkId) {
        self.inspecting.remove(sink);
    }

    /// A sink that no rows wait for has not failed anybody yet.
    pub fn end_inspection(
        &mut self,
        sink: SinkId,
        outcome: Outcome,
        state: &State,
        reporter: &Reporter,
    ) {
        self.inspecting.remove(&sink);
        match outcome {
            Outcome::SinkFailed { error, is_in_doubt: true } => self.fail(error),
            Outcome::SinkFailed { error, .. } => {
                if state.queues_at(&sink).any(|(_, queue)| queue.next_load() > 0) {
                    self.pause(sink, error, reporter);
                }
            }
            _ => drop(self.inspected.insert(sink)),
        }
    }

    pub fn has_left_to_others(&self) -> bool {
        !self.left_to_others.is_empty()
    }

    pub fn take_fatal(&mut self) -> Result<()> {
        self.fatal.take().map_or(Ok(()), Err)
    }

    pub fn first_outage(&self) -> Result<()> {
        self.outage_errors().next().cloned().map_or(Ok(()), Err)
    }

    /// Of the sinks that are not being tried again just now.
    pub fn outage_errors(&self) -> impl Iterator<Item = &Error> {
        self.outages.values().filter(|outage| outage.retry_at.is_some()).map(|it| &it.error)
    }

    fn is_down(&self, id: &QueueId) -> bool {
        id.sink().is_some_and(|sink| self.outages.contains_key(&sink))
    }

    pub fn make_due_in(&mut self, patience: Duration) {
        let at = self.now() + patience;
        self.due_at = Some(self.due_at.map_or(at, |earlier| earlier.min(at)));
    }

    /// Rows that an earlier pass has left are due at once.
    pub fn begin_pass(&mut self, pass: String) {
        self.stopped.begin_pass(pass);
        self.crowded.clear();
        self.make_due_in(Duration::ZERO);
    }

    pub fn begin_finish(&mut self) {
        (self.is_finishing, self.judging, self.due_at) = (true, None, None);
        self.round += 1;
        self.outages.values_mut().for_each(|outage| outage.retry_at = None);
    }

    pub fn end_finish(&mut self, state: &State, is_all_read: bool) {
        (self.is_finishing, self.judging) = (false, None);
        self.stopped.excuse_short_waits(state, is_all_read);
    }

    /// A table that is being tried again may be about to recover, and is left out.
    pub fn report_stops(&mut self, reporter: &Reporter) {
        self.stopped.report_all(|id| !self.running.contains_key(id), reporter);
    }

    /// Gives out no more jobs, until something is wanted again.
    pub fn halt(&mut self) {
        (self.wanted, self.left_to_others, self.judging) = Default::default();
    }

    /// In mid-pass, the queues that should have a turn now.
    pub fn due_queues(&mut self, state: &State) -> Vec<QueueId> {
        let (now, mut backlogs, mut is_free) = (self.now(), BTreeMap::new(), false);
        for (id, queue) in self.pipeline.undelivered(state) {
            if !self.stopped.contains(&id) && !self.wanted.contains_key(&id) && !self.is_down(&id) {
                *backlogs.entry(id.sink()).or_insert(0) += queue.bytes_in_wal();
                is_free |= !self.leases.is_taken(&id, queue, state);
            }
        }
        // Another process may have died with its rows undelivered.
        if self.due_at.is_none() && !backlogs.is_empty() {
            self.make_due_in(self.pipeline.buffer_time());
        }
        let mut has_recovery = false;
        for outage in self.outages.values_mut() {
            has_recovery |= outage.retry_at.take_if(|at| now >= *at).is_some();
        }
        let is_open = |id: &QueueId| {
            let outage = id.sink().and_then(|sink| self.outages.get(&sink));
            outage.is_none_or(|outage| outage.retry_at.is_none())
        };
        let retries =
            self.stopped.due_for_retry().filter(|id| is_open(id) && !self.wanted.contains_key(id));
        let mut due: Vec<QueueId> = retries.cloned().collect();
        let is_all_due = has_recovery
            || self.due_at.is_some_and(|at| now >= at)
            || (is_free && backlogs.values().any(|&bytes| bytes >= self.pipeline.buffer_bytes()))
            // The rows that it waits for may be in the WAL by now.
            || due.iter().any(|id| !self.stopped.has_failed(id));
        if is_all_due {
            let undelivered = self.pipeline.undelivered(state).map(|(id, _)| id);
            due.extend(undelivered.filter(|id| is_open(id) && !self.stopped.contains(id)));
            self.due_at = None;
        }
        if !due.is_empty() && self.pipeline.source.capabilities().lifetime != Lifetime::Bounded {
            self.judging = Some(OrphanCheck::MidPass);
        }
        due
    }

    pub fn want(&mut self, queues: Vec<QueueId>, state: &State) {
        // In a cluster the others keep adding rows, which are theirs to see to.
        let wants_all = self.is_finishing && self.pipeline.storage.worker().is_none();
        for id in queues {
            let goal = state
                .queue(&id)
                .filter(|_| !wants_all)
                .map_or(DeliveryTarget::EMPTY_QUEUE, DeliveryTarget::of);
            self.left_to_others.remove(&id);
            self.wanted.insert(id, goal);
        }
    }

    /// At the end of a pass. A table that has failed gets a turn only `with_failed`, and then even
    /// with no rows, to see whether it has been mended.
    pub fn want_all(&mut self, with_failed: bool, state: &State) {
        let undelivered = self.pipeline.undelivered(state).map(|(id, _)| id);
        let all = undelivered.chain(self.stopped.ids().cloned());
        let chosen = all.filter(|id| with_failed || !self.stopped.has_failed(id)).collect();
        self.left_to_others.clear();
        self.want(chosen, state);
    }

    pub fn look_again(&mut self) {
        self.wanted.append(&mut self.left_to_others);
    }

    fn running_at<'s>(
        &'s self,
        sink: &'s SinkId,
    ) -> impl Iterator<Item = (&'s QueueId, &'s Instant)> {
        self.running.iter().filter(move |(id, _)| id.sink().as_ref() == Some(sink))
    }

    fn max_turns(&self, sink: &SinkId) -> usize {
        let most =
            self.pipeline.sink_for(sink).map_or(0, |sink| sink.capabilities().concurrent_loads);
        match self.crowded.contains(sink) {
            _ if self.inspecting.contains_key(sink) => 0,
            true => 1,
            false => most,
        }
    }

    pub fn needs_worker(&self, sink: &SinkId, may_have_several: bool) -> bool {
        let is_slow =
            |(_, began): (_, &Instant)| may_have_several && self.now() >= *began + SLOW_TURN;
        self.running_at(sink).count() < self.max_turns(sink) && self.running_at(sink).all(is_slow)
    }

    /// The job counts as running from here on, until [`Schedule::record`] is told of it.
    pub fn next_job(&mut self, sink: &SinkId, state: &State) -> Option<Job> {
        if self.running_at(sink).count() >= self.max_turns(sink) {
            return None;
        }
        let (queue, orphans) = match self.next_wanted(sink, state) {
            Some(queue) => (queue, Orphans::Wait),
            // A load that is under way may bring the parent rows.
            None if self.running_at(sink).any(|(id, _)| !self.stopped.has_failed(id)) => {
                return None;
            }
            None => {
                // Nothing is left to try it with, so it no longer counts as failing.
                if self.outages.get(sink).is_some_and(|outage| outage.retry_at.is_none())
                    && self.running_at(sink).next().is_none()
                {
                    self.outages.remove(sink);
                }
                let judging = self.judging.filter(|_| !self.outages.contains_key(sink))?;
                self.stopped.next_to_judge(sink, judging, state)?
            }
        };
        self.running.insert(queue.clone(), self.now());
        let (sink, pass) = (sink.clone(), self.stopped.pass.clone());
        Some(Job { queue, sink, orphans, pass, round: self.round, progress: self.progress })
    }

    /// Tables that have stopped come last and leave one worker free, so that the others do not wait
    /// for their timeouts.
    fn next_wanted(&mut self, sink: &SinkId, state: &State) -> Option<QueueId> {
        let retries = self.running_at(sink).filter(|(id, _)| self.stopped.contains(id)).count();
        let may_retry = retries == 0 || retries + 1 < self.max_turns(sink);
        loop {
            let open = self.wanted.iter().filter(|(id, _)| {
                id.sink().as_ref() == Some(sink) && !self.running.contains_key(id)
            });
            let working = open.clone().find(|(id, _)| !self.stopped.contains(id));
            let (id, &goal) = working.or_else(|| open.clone().next().filter(|_| may_retry))?;
            let (id, is_stopped) = (id.clone(), working.is_none());
            match state.queue(&id) {
                Some(queue) if !goal.is_met(queue) && self.leases.is_taken(&id, queue, state) => {
                    self.left_to_others.insert(id.clone(), goal);
                    self.stopped.postpone(&id, NEXT_LOOK);
                    self.make_due_in(NEXT_LOOK);
                }
                Some(queue) if is_stopped || (queue.next_load() > 0 && !goal.is_met(queue)) => {
                    return Some(id);
                }
                _ => {}
            }
            self.wanted.remove(&id);
        }
    }

    /// For a job that no worker will finish.
    pub fn abandon(&mut self, queue: &QueueId) {
        self.running.remove(queue);
    }

    pub fn fail(&mut self, error: Error) {
        self.fatal.get_or_insert(error);
        self.halt();
    }

    pub fn record(&mut self, job: Job, outcome: Outcome, state: &State, reporter: &Reporter) {
        let Job { queue, sink, orphans, .. } = job;
        self.running.remove(&queue);
        // The end of a pass tries each table once more, so a turn from before it settles nothing.
        let is_stale = job.round != self.round && self.is_finishing;
        let is_halted = !self.wanted.contains_key(&queue) && orphans == Orphans::Wait;
        if !matches!(outcome, Outcome::SinkFailed { .. }) {
            self.outages.remove(&sink);
        }
        match outcome {
            Outcome::Idle => self.stopped.resume(&queue, false),
            Outcome::MovedOn { has_caught_up } => {
                self.stopped.resume(&queue, has_caught_up);
                (self.progress, self.has_delivered) = (self.progress + 1, true);
                if orphans != Orphans::Wait && self.is_finishing && !is_stale {
                    self.judging = None;
                } else if !is_halted {
                    self.want_followers(queue, state);
                }
            }
            Outcome::AwaitsParent(error) => {
                if !is_stale && job.progress == self.progress {
                    self.wanted.remove(&queue);
                }
                self.stopped.stop(queue, error, Some(OrphanVerdict::after(&orphans)));
            }
            Outcome::TableFailed(error) => {
                if !is_stale {
                    self.wanted.remove(&queue);
                }
                self.stopped.stop(queue, error, None);
            }
            Outcome::SinkFailed { error, is_in_doubt }
                if is_in_doubt
                    || (error.kind != ErrorKind::Retry && !self.pipeline.has_several_sinks()) =>
            {
                self.fail(error)
            }
            // The turn that is still under way will show whether the sink is down. This queue waits for it.
            Outcome::SinkFailed { .. } if self.running_at(&sink).next().is_some() => {
                self.crowded.insert(sink);
            }
            Outcome::SinkFailed { .. } if is_stale => {}
            Outcome::SinkFailed { error, .. } => self.pause(sink, error, reporter),
        }
        if !self.is_finishing {
            self.stopped.report_new(reporter);
        }
    }

    /// A queue that has moved on may be the parent that others wait for, or have made dead letters.
    fn want_followers(&mut self, moved: QueueId, state: &State) {
        let dead_letters = QueueId::from(TableId::DeadLetters);
        let has_letters = state.dead_letters.next_load() > 0
            && self.pipeline.sink_of(&dead_letters).is_some()
            && !self.stopped.contains(&dead_letters);
        let awaiting = self.stopped.ids().filter(|id| !self.stopped.has_failed(id)).cloned();
        let followers = awaiting.chain(has_letters.then_some(dead_letters)).chain([moved]);
        let new =
            followers.filter(|id| !self.wanted.contains_key(id) && !self.is_down(id)).collect();
        self.want(new, state);
    }

    fn pause(&mut self, sink: SinkId, error: Error, reporter: &Reporter) {
        // Among several sinks, not even a wrong password ends the run.
        let error = Error { kind: ErrorKind::Retry, ..self.pipeline.blame(&sink, error) };
        if !self.is_finishing {
            reporter.warn(format!("{}; the rows wait in the WAL", error.summary()));
        }
        for queues in [&mut self.wanted, &mut self.left_to_others] {
            queues.retain(|id, _| id.sink().as_ref() != Some(&sink));
        }
        let mut backoff =
            self.outages.remove(&sink).map(|outage| outage.backoff).unwrap_or_default();
        let retry_at = Some(self.now() + backoff.next_pause());
        self.outages.insert(sink, Outage { error, retry_at, backoff });
    }
}
