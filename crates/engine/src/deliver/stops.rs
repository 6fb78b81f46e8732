//! Tables that cannot be delivered for now. Each waits and is tried again by itself.

use std::time::{Duration, Instant};

use skippr_error::{Error, ErrorKind};
use skippr_wal::{Segment, State, Table, TableId};

use super::{Backoff, Delivery};
use crate::events::Event;
use crate::modes::WriteMode;
use crate::orphans::{Orphans, Patience, Wait};
use crate::sink::Awaited;
use crate::source::Kind;

/// Where input never comes to an end, a whole load waits this long for its parent rows to be read.
const PARENT_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct StoppedTable {
    error: Error,
    pub awaits_parent: bool,
    /// Its rows are only a pass ahead of their parents, which is no failure.
    is_excused: bool,
    /// Whether a sync that goes on has told of this error.
    is_reported: bool,
    since: Instant,
    pub retry_at: Instant,
    backoff: Backoff,
}

pub(super) fn awaiting(namespace: &str, awaited: &Awaited) -> Error {
    let parent = &awaited.parent;
    Error::new(
        ErrorKind::Retry,
        format!("the rows of {namespace} wait in the WAL for their parent table"),
    )
    .cause(format!("a foreign key refers to rows that {parent} does not have yet"))
    .fix(format!(
        "load those rows into {parent} and sync again; or sync once with --append-anyway, which makes dead \
         letters of the rows that have no parent"
    ))
}

impl Delivery<'_> {
    /// The error of the first table that is stopped.
    pub fn first_stop(&self) -> Option<&Error> {
        self.stopped.values().find(|stopped| !stopped.is_excused).map(|stopped| &stopped.error)
    }

    pub(super) fn stop_table(&mut self, id: &TableId, error: Error, awaits_parent: bool) {
        let mut stopped = match self.stopped.remove(id) {
            Some(old) if old.error.what == error.what => StoppedTable { error, ..old },
            _ => StoppedTable {
                error,
                awaits_parent,
                is_excused: false,
                is_reported: false,
                since: Instant::now(),
                retry_at: Instant::now(),
                backoff: Backoff::default(),
            },
        };
        stopped.retry_at = Instant::now() + stopped.backoff.next_pause();
        self.stopped.insert(id.clone(), stopped);
    }

    /// In mid-pass. A run that ends after its pass tries each table again, and reports it then.
    pub(super) fn report_new_stops(&mut self) {
        for stopped in self.stopped.values_mut().filter(|stopped| !stopped.is_reported) {
            // A parent that is read later in the same pass is no news.
            let is_early = stopped.awaits_parent && stopped.since.elapsed() < PARENT_PATIENCE;
            if is_early || stopped.is_excused {
                continue;
            }
            stopped.is_reported = true;
            if self.options.once || stopped.error.kind == ErrorKind::Retry {
                self.reporter
                    .warn(format!("{}; the rows wait in the WAL", stopped.error.summary()));
            } else {
                self.reporter.emit(Event::SyncError(stopped.error.clone()));
            }
        }
    }

    pub(super) fn note_catching_up(&mut self, id: &TableId, delivered: &[Segment]) {
        let has_waited = |own: &Segment| {
            own.rows > 0 && own.deferral.as_ref().is_some_and(|since| since.pass != self.pass)
        };
        if delivered.iter().any(has_waited) {
            self.caught_up.insert(id.clone());
        }
    }

    /// A source that is being written has children at each pass whose parents the next one reads.
    /// That is expected of a database, and of any other source once it has been seen to happen.
    pub(super) fn excuse_short_waits(&mut self, state: &State, is_all_read: bool) {
        let is_database = self.pipeline.source.kind() == Kind::Database;
        let is_unjudged = !self.options.once && self.options.peers.are_others_working();
        let is_new = |own: &Segment| {
            own.rows == 0 || own.deferral.as_ref().is_some_and(|since| since.pass == self.pass)
        };
        for (id, stopped) in self.stopped.iter_mut().filter(|(_, own)| own.awaits_parent) {
            let is_one_pass_ahead = (is_database || self.caught_up.contains(id))
                && state.table(id).is_some_and(|table| table.segments.iter().all(is_new));
            let is_early = is_unjudged && stopped.since.elapsed() < PARENT_PATIENCE;
            stopped.is_excused = is_all_read && (is_one_pass_ahead || is_early);
        }
    }

    pub(super) fn report_all_stops(&mut self) {
        for stopped in self.stopped.values_mut() {
            stopped.is_reported = !stopped.is_excused;
            if stopped.is_excused {
                self.reporter
                    .warn(format!("{}; the next sync tries them again", stopped.error.summary()));
            } else {
                self.reporter.emit(Event::SyncError(stopped.error.clone()));
            }
        }
    }

    pub(super) fn is_any_table_failing(&self) -> bool {
        self.stopped.values().any(|stopped| !stopped.awaits_parent || stopped.is_reported)
    }

    /// The tables that wait for a parent: all if `is_settled` says that no more input is on its
    /// way, and else those that have waited long enough.
    pub(super) fn tables_to_judge(&self, is_settled: bool, state: &State) -> Vec<TableId> {
        // Otherwise one deferred row would hold up each later load for as long again.
        let has_waited = |id, own: &StoppedTable| {
            own.since.elapsed() >= PARENT_PATIENCE
                || state.table(id).is_some_and(Table::has_deferred_rows)
        };
        let waiting = self.stopped.iter().filter(|(_, own)| own.awaits_parent);
        waiting
            .filter(|(id, own)| is_settled || has_waited(id, own))
            .map(|(id, _)| id.clone())
            .collect()
    }

    pub(super) fn judgement(&self, id: &TableId, is_mid_pass: bool, state: &State) -> Orphans {
        let wait = match id {
            TableId::Rows(name) if *self.pipeline.modes.of(name) == WriteMode::Replace => {
                Wait::UntilReplaced
            }
            _ if self.pipeline.source.kind() == Kind::Database => Wait::OneReading,
            _ if self.options.once && !is_mid_pass => Wait::OneLoad,
            _ => Wait::OneLoadAndTime,
        };
        let with_rows = state.namespaces.iter().filter(|(_, own)| own.rows.rows_in_wal() > 0);
        let undelivered = with_rows.map(|(name, _)| name.clone()).collect();
        Orphans::Judge(Patience { pass: self.pass.clone(), undelivered, wait })
    }
}
