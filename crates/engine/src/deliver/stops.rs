//! Tables that cannot be delivered for now. Each waits and is tried again by itself.

use std::time::{Duration, Instant};

use skippr_error::{Error, ErrorKind};
use skippr_wal::{State, TableId};

use super::{Backoff, Delivery};
use crate::events::Event;
use crate::sink::{Awaited, Orphans};

/// Where input never comes to an end, rows wait this long for their parent rows to be read.
const PARENT_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct StoppedTable {
    error: Error,
    pub awaits_parent: bool,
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
        "load {parent} and sync again; or sync once with --append-anyway, which makes dead \
             letters of the rows that have no parent"
    ))
}

impl Delivery<'_> {
    /// The error of the first table that is stopped.
    pub fn first_stop(&self) -> Option<&Error> {
        self.stopped.values().next().map(|stopped| &stopped.error)
    }

    pub(super) fn stop_table(&mut self, id: &TableId, error: Error, awaits_parent: bool) {
        let (mut backoff, since, is_reported) = match self.stopped.remove(id) {
            Some(old) if old.error.what == error.what => (old.backoff, old.since, old.is_reported),
            _ => (Backoff::default(), Instant::now(), false),
        };
        let retry_at = Instant::now() + backoff.next_pause();
        let stopped = StoppedTable { error, awaits_parent, is_reported, since, retry_at, backoff };
        self.stopped.insert(id.clone(), stopped);
    }

    /// In mid-pass. A run that ends after its pass tries each table again, and reports it then.
    pub(super) fn report_new_stops(&mut self) {
        for stopped in self.stopped.values_mut().filter(|stopped| !stopped.is_reported) {
            // A parent that is read later in the same pass is no news.
            if stopped.awaits_parent && stopped.since.elapsed() < PARENT_PATIENCE {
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

    pub(super) fn report_all_stops(&mut self) {
        for stopped in self.stopped.values_mut() {
            stopped.is_reported = true;
            self.reporter.emit(Event::SyncError(stopped.error.clone()));
        }
    }

    pub(super) fn is_any_table_failing(&self) -> bool {
        self.stopped.values().any(|stopped| !stopped.awaits_parent || stopped.is_reported)
    }

    /// The tables that wait for a parent: all if `is_settled` says that no more input is on its
    /// way, and else those that have waited long enough.
    pub(super) fn tables_to_judge(&self, is_settled: bool) -> Vec<TableId> {
        let waiting = self.stopped.iter().filter(|(_, own)| {
            own.awaits_parent && (is_settled || own.since.elapsed() >= PARENT_PATIENCE)
        });
        waiting.map(|(id, _)| id.clone()).collect()
    }

    /// How to treat orphans once nothing more is to be read for their parents.
    pub(super) fn judgement(state: &State) -> Orphans {
        let with_rows = state.namespaces.iter().filter(|(_, own)| own.rows.rows_in_wal() > 0);
        Orphans::Judge { undelivered: with_rows.map(|(name, _)| name.clone()).collect() }
    }
}
