//! Tables that cannot be delivered for now. Each waits and is tried again by itself.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use skippr_connector::{Backoff, Orphans, ParentWait, Patience, WriteMode};
use skippr_error::{Error, ErrorKind};
use skippr_wal::{QueueId, Segment, SinkId, State, TableQueue};

use crate::events::{Event, Reporter};
use crate::options::SyncOptions;
use crate::pipeline::Pipeline;

/// Where input never comes to an end, a whole load waits this long for its parent rows to be read.
const PARENT_PATIENCE: Duration = Duration::from_secs(60);

/// Lets a sink decide about the rows that wait for their parents.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OrphanCheck {
    /// The source may never end, so the tables that have waited long enough are judged.
    MidPass,
    /// All are judged if `is_alone`, which says that nobody else may bring their parents.
    AtEnd { is_alone: bool },
}

/// The sternest that a sink has been with a load that still waits for its parent table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum OrphanVerdict {
    Waited,
    Judged,
    Refused,
}

impl OrphanVerdict {
    pub fn after(orphans: &Orphans) -> Self {
        match orphans {
            Orphans::Wait => Self::Waited,
            Orphans::Judge(_) => Self::Judged,
            Orphans::Refuse => Self::Refused,
        }
    }
}

struct StoppedTable {
    error: Error,
    /// `None` if it has failed, and does not merely wait.
    awaits_parent: Option<OrphanVerdict>,
    /// Its rows are only a pass ahead of their parents, which is no failure.
    is_excused: bool,
    /// Whether a sync that goes on has told of this error.
    is_reported: bool,
    since: Instant,
    retry_at: Instant,
    backoff: Backoff,
}

pub(super) struct StoppedTables<'a> {
    pipeline: &'a Pipeline,
    options: &'a SyncOptions,
    tables: BTreeMap<QueueId, StoppedTable>,
    /// Random, and new for each pass.
    pub pass: String,
    /// The tables of which this pass has delivered rows that an earlier one had deferred.
    caught_up: BTreeSet<QueueId>,
}

impl<'a> StoppedTables<'a> {
    pub fn new(pipeline: &'a Pipeline, options: &'a SyncOptions) -> Self {
        Self {
            pipeline,
            options,
            tables: BTreeMap::new(),
            pass: String::new(),
            caught_up: BTreeSet::new(),
        }
    }

    pub fn begin_pass(&mut self, pass: String) {
        (self.pass, self.caught_up) = (pass, BTreeSet::new());
    }

    pub fn ids(&self) -> impl Iterator<Item = &QueueId> {
        self.tables.keys()
    }

    pub fn contains(&self, id: &QueueId) -> bool {
        self.tables.contains_key(id)
    }

    pub fn has_failed(&self, id: &QueueId) -> bool {
        self.tables.get(id).is_some_and(|table| table.awaits_parent.is_none())
    }

    pub fn is_any_awaiting(&self) -> bool {
        self.tables.values().any(|table| table.awaits_parent.is_some())
    }

    pub fn is_any_failing(&self) -> bool {
        self.tables.values().any(|table| table.awaits_parent.is_none() || table.is_reported)
    }

    pub fn first_error(&self, is_concerned: &dyn Fn(&QueueId) -> bool) -> Option<&Error> {
        let concerned = self.tables.iter().filter(|(id, _)| is_concerned(id));
        concerned.map(|(_, table)| table).find(|table| !table.is_excused).map(|table| &table.error)
    }

    pub fn due_for_retry(&self) -> impl Iterator<Item = &QueueId> {
        let now = self.pipeline.clock.now();
        self.tables.iter().filter(move |(_, table)| now >= table.retry_at).map(|(id, _)| id)
    }

    pub fn stop(&mut self, id: QueueId, error: Error, awaits_parent: Option<OrphanVerdict>) {
        let now = self.pipeline.clock.now();
        let error = self.pipeline.blame(&id.sink().unwrap_or(SinkId::DeadLetters), error);
        let mut table = match self.tables.remove(&id) {
            // People are told again only if there is something else to read.
            Some(old) if old.error.what == error.what => {
                StoppedTable { error, awaits_parent, ..old }
            }
            _ => StoppedTable {
                error,
                awaits_parent,
                is_excused: false,
                is_reported: false,
                since: now,
                retry_at: now,
                backoff: Backoff::default(),
            },
        };
        table.retry_at = now + table.backoff.next_pause();
        self.tables.insert(id, table);
    }

    pub fn postpone(&mut self, id: &QueueId, pause: Duration) {
        if let Some(table) = self.tables.get_mut(id) {
            table.retry_at = self.pipeline.clock.now() + pause;
        }
    }

    pub fn resume(&mut self, id: &QueueId, has_caught_up: bool) {
        self.tables.remove(id);
        self.caught_up.extend(has_caught_up.then(|| id.clone()));
    }

    /// In mid-pass. A run that ends after its pass tries each table again, and reports it then.
    pub fn report_new(&mut self, reporter: &Reporter) {
        let now = self.pipeline.clock.now();
        for table in self.tables.values_mut().filter(|table| !table.is_reported) {
            // A parent that is read later in the same pass is no news.
            let is_early = table.awaits_parent.is_some() && now < table.since + PARENT_PATIENCE;
            if is_early || table.is_excused {
                continue;
            }
            table.is_reported = true;
            if self.options.once || table.error.kind == ErrorKind::Retry {
                reporter.warn(format!("{}; the rows wait in the WAL", table.error.summary()));
            } else {
                reporter.emit(Event::SyncError(table.error.clone()));
            }
        }
    }

    pub fn report_all(&mut self, is_settled: impl Fn(&QueueId) -> bool, reporter: &Reporter) {
        for (_, table) in self.tables.iter_mut().filter(|(id, _)| is_settled(id)) {
            table.is_reported = !table.is_excused;
            if table.is_excused {
                reporter.warn(format!("{}; the next sync tries them again", table.error.summary()));
            } else {
                reporter.emit(Event::SyncError(table.error.clone()));
            }
        }
    }

    /// A source that is being written has children at each pass whose parents the next one reads.
    /// That is expected of a database, and of any other source once it has been seen to happen.
    pub fn excuse_short_waits(&mut self, state: &State, is_all_read: bool) {
        let (is_consistent, now) =
            (self.pipeline.source.capabilities().is_consistent, self.pipeline.clock.now());
        let is_unjudged = !self.options.once && self.options.peers.are_others_working();
        let is_new = |segment: &Segment| {
            segment.rows == 0
                || segment.deferral.as_ref().is_some_and(|since| since.pass == self.pass)
        };
        for (id, table) in self.tables.iter_mut().filter(|(_, table)| table.awaits_parent.is_some())
        {
            let is_one_pass_ahead = (is_consistent || self.caught_up.contains(id))
                && state.queue(id).is_some_and(|queue| queue.segments.iter().all(is_new));
            let is_early = is_unjudged && now < table.since + PARENT_PATIENCE;
            table.is_excused = is_all_read && (is_one_pass_ahead || is_early);
        }
    }

    /// A table that waits for its parent, and what its sink may now do with the rows that have none.
    /// Each is judged before any is refused outright, since it may be the parent of another.
    pub fn next_to_judge(
        &self,
        sink: &SinkId,
        judging: OrphanCheck,
        state: &State,
    ) -> Option<(QueueId, Orphans)> {
        let sternest =
            if self.options.append_anyway { OrphanVerdict::Refused } else { OrphanVerdict::Judged };
        let is_ripe = |(id, table): &(&QueueId, &StoppedTable)| {
            let has_waited = judging == OrphanCheck::AtEnd { is_alone: true }
                || self.pipeline.clock.now() >= table.since + PARENT_PATIENCE
                // Otherwise one deferred row would hold up each later load for as long again.
                || state.queue(id).is_some_and(TableQueue::has_deferred_rows);
            has_waited
                && id.sink().as_ref() == Some(sink)
                && table.awaits_parent.is_some_and(|verdict| verdict < sternest)
        };
        let (id, table) =
            self.tables.iter().filter(is_ripe).min_by_key(|(_, table)| table.awaits_parent)?;
        let is_first_time = table.awaits_parent == Some(OrphanVerdict::Waited);
        Some((
            id.clone(),
            if is_first_time {
                Orphans::Judge(self.patience(id, judging, state))
            } else {
                Orphans::Refuse
            },
        ))
    }

    fn patience(&self, id: &QueueId, judging: OrphanCheck, state: &State) -> Patience {
        let wait = if self.pipeline.mode_of(id) == WriteMode::Replace {
            ParentWait::UntilReplaced
        } else if self.pipeline.source.capabilities().is_consistent {
            ParentWait::OneReading
        } else if self.options.once && judging != OrphanCheck::MidPass {
            ParentWait::OneLoad
        } else {
            ParentWait::OneLoadAndTime
        };
        let with_rows = state.queues().filter(|(other, queue)| {
            other.further_sink == id.further_sink && queue.rows_in_wal() > 0
        });
        let undelivered = with_rows
            .filter_map(|(other, _)| Some(self.pipeline.table_of(other.namespace()?).into()))
            .collect();
        Patience { pass: self.pass.clone(), undelivered, wait, now: self.pipeline.clock.utc() }
    }
}
