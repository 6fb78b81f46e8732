//! Which queue gets the next turn at each sink. It does no input or output of its own.

mod due;
mod outcomes;
mod turns;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use skippr_connector::{Backoff, WriteMode};
use skippr_error::{Error, Result};
use skippr_wal::{QueueId, SinkId, State, TableQueue};

use super::job::Outcome;
use super::leases::Leases;
use super::stopped::{OrphanCheck, StoppedTables};
use crate::events::Reporter;
use crate::options::SyncOptions;
use crate::pipeline::Pipeline;

/// A sink gets one more worker only once each of its turns has lasted this long. So short loads
/// come one by one and in order, and a slow one holds the others up for no longer than this.
pub(super) const SLOW_TURN: Duration = Duration::from_secs(1);
/// The reader waits for a working sink that is this many buffers behind, and at least this far.
const MAX_BUFFERS_BEHIND: u64 = 4;
const MIN_BYTES_BEHIND: u64 = 256 << 20;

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

    fn running_at<'s>(
        &'s self,
        sink: &'s SinkId,
    ) -> impl Iterator<Item = (&'s QueueId, &'s Instant)> {
        self.running.iter().filter(move |(id, _)| id.sink().as_ref() == Some(sink))
    }

    pub fn fail(&mut self, error: Error) {
        self.fatal.get_or_insert(error);
        self.halt();
    }
}
