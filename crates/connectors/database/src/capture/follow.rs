//! Follows the log, and commits between two transactions.

use std::time::{Duration, Instant};

use arrow_array::BooleanArray;
use arrow_select::filter::filter_record_batch;
use skippr_connector::changes::{ChangeBatch, RowChange};
use skippr_connector::{LogStanding, Urgency, WriteMode};
use skippr_error::{Error, Result};

use super::checkpoints::{LOG_KEY, type_of};
use super::fences::uncovered;
use super::outlet::unreadable;
use super::recopy::warn_of;
use super::scan::{RETRY_PAUSE, Scan, Setback};
use super::source::now;
use super::table::{define, retyped};
use super::{LogMeasure, LoggedChange, Portion, Position, Snapshot, TableChanges, TableDefinition};

const TICK: Duration = Duration::from_millis(50);
/// The longest that changes wait for their commit. A quiet log's position is committed as often, so
/// that the server can drop what others have written.
const COMMIT_INTERVAL: Duration = Duration::from_secs(5);
/// While a backlog lasts, a sink gets loads of this size, so that it works beside the stream.
const COMMIT_BYTES: u64 = 16 << 20;
/// Copying again gets at most one part in this many of a running sync's time.
const COPY_SHARE: u32 = 4;

/// When things were last done.
struct Pace {
    started: Instant,
    first_change: Option<Instant>,
    last_commit: Instant,
    last_listing: Instant,
    next_copy: Instant,
    /// The time of the last transaction that the stream has brought.
    streamed_until: Option<i64>,
}

impl LogMeasure {
    pub(super) fn standing(&self, committed: Position, as_of: Option<i64>) -> LogStanding {
        let Self { end, lag_bytes, retained_bytes } = *self;
        LogStanding { committed, end, lag_bytes, retained_bytes, as_of }
    }
}

impl Scan<'_> {
    /// Ends at `goal`, if there is one.
    pub(super) fn follow(&mut self, goal: Option<Position>) -> Result<()> {
        let from = self.progress.position.unwrap_or_default();
        let followed: Vec<String> =
            self.tables.iter().map(|table| table.namespace().into()).collect();
        self.leave_behind(|namespace| !followed.iter().any(|name| name == namespace))?;
        let definitions: Vec<_> = self.tables.iter().map(|table| &table.definition).collect();
        let mut stream = self.session.stream(from, &definitions)?;
        // Now that no other reader can move the log on, this is the last word.
        self.require_no_gap(from)?;
        self.outlet.shared.news().confirm = Some(stream.confirmer());

        let started = Instant::now();
        let mut pace = Pace {
            started,
            first_change: None,
            last_commit: started,
            last_listing: started,
            next_copy: started,
            streamed_until: None,
        };
        let mut snapshot: Option<Snapshot> = None;
        loop {
            self.outlet.check()?;
            if self.has_stale_table()
                && snapshot.is_none()
                && (goal.is_some() || Instant::now() >= pace.next_copy)
            {
                self.look_again()?;
                snapshot = Some(self.snapshot()?);
            }
            let portion = stream.read(TICK, snapshot.as_ref().map(|it| it.position).or(goal))?;
            let Some(position) = self.take(portion, &mut pace)? else { continue };
            // Nothing is committed while a table lacks what some transaction has done to it.
            if let Some(snapshot) = snapshot.take_if(|snapshot| position >= snapshot.position) {
                let start = Instant::now();
                self.copy_stale_tables(snapshot)?;
                pace.next_copy = start + start.elapsed() * COPY_SHARE;
                pace.first_change.get_or_insert(start);
            } else if self.has_stale_table() {
                continue;
            } else if goal.is_none_or(|goal| position < goal) && !self.is_commit_due(&pace) {
                continue;
            }
            let is_outdated = self.commit(position, &mut pace)?;
            if goal.is_some_and(|goal| position >= goal) {
                return self.outlet.settle();
            } else if is_outdated || (goal.is_none() && self.has_other_tables(&mut pace)?) {
                return self.outlet.settle().and(Err(Error::conflict()));
            }
        }
    }

    fn has_stale_table(&self) -> bool {
        self.tables.iter().any(|table| table.stale.is_some())
    }

    fn is_commit_due(&self, pace: &Pace) -> bool {
        match pace.first_change {
            None => pace.last_commit.elapsed() >= COMMIT_INTERVAL,
            Some(first) => {
                first.elapsed() >= COMMIT_INTERVAL.min(self.context.buffer_time)
                    || self.outlet.uncommitted_bytes >= COMMIT_BYTES.min(self.context.commit_bytes)
            }
        }
    }

    /// Returns the stream's position, if it stands between two transactions.
    fn take(&mut self, portion: Portion, pace: &mut Pace) -> Result<Option<Position>> {
        for (index, transaction, unlogged) in portion.unlogged {
            let table = &mut self.tables[index];
            let fence = table.captured.as_ref().and_then(|captured| captured.fences.iter().min());
            if fence.is_none_or(|&fence| transaction >= fence) {
                table.note(unlogged);
            }
        }
        for changes in portion.changes {
            let last = changes.changes.last().map(|change| change.committed_at);
            pace.streamed_until = pace.streamed_until.max(last);
            self.take_changes(changes)?;
        }
        if self.outlet.uncommitted_bytes > 0 {
            pace.first_change.get_or_insert_with(Instant::now);
        }
        Ok(portion.position)
    }

    fn take_changes(
        &mut self,
        TableChanges { table, batch, mut changes }: TableChanges,
    ) -> Result<()> {
        let table = &mut self.tables[table];
        let takes_changes = table.takes_changes();
        let Some(captured) = table.captured.as_mut().filter(|_| takes_changes) else {
            return Ok(());
        };
        let Some(is_new) = uncovered(captured, &batch.rows, &mut changes) else {
            table.lose("it has changed between two parts of its first copy");
            return Ok(());
        };
        if !is_new.contains(&true) {
            return Ok(());
        }
        if let Some(reason) = retyped(captured, &batch.columns) {
            table.lose(reason);
            return Ok(());
        }
        for column in batch.columns.iter().filter(|column| !captured.dropped.contains(&column.name))
        {
            captured.columns.entry(column.name.clone()).or_insert_with(|| type_of(column));
        }
        warn_of(&batch, table, self.outlet)?;
        let numbered = |(change, _): (LoggedChange, _)| {
            let LoggedChange { operation, committed_at: changed_at, unsent, .. } = change;
            self.progress.order += 1;
            RowChange { operation, order: self.progress.order, changed_at, unsent }
        };
        let changes =
            changes.into_iter().zip(&is_new).filter(|(_, is_new)| **is_new).map(numbered).collect();
        let rows = filter_record_batch(&batch.whole()?, &BooleanArray::from(is_new));
        let rows = rows.map_err(|cause| unreadable(&table.input, cause))?;
        self.outlet.changes(&table.input, &ChangeBatch { rows, changes })
    }

    /// Returns whether the scan should start over, with a new stream.
    fn commit(&mut self, position: Position, pace: &mut Pace) -> Result<bool> {
        let (is_outdated, looked_at) = (self.look_again()?, now());
        let measure = self.session.measure(position)?;
        if self.progress.position != Some(position) {
            self.progress.position = Some(position);
            let as_of = if position >= measure.end { Some(looked_at) } else { pace.streamed_until };
            self.progress.as_of = self.progress.as_of.max(as_of);
        }
        self.progress.subscription = self.session.subscription();
        self.outlet.save(LOG_KEY, &self.progress)?;
        for index in 0..self.tables.len() {
            if let Some(captured) = &mut self.tables[index].captured
                && captured.fences.iter().all(|&fence| fence <= position)
            {
                (captured.fences, captured.ranges) = (Vec::new(), None);
            }
            self.save(index)?;
        }
        // Loads of appended rows become files, which are better few and large.
        let is_due = self.context.buffer_time <= COMMIT_INTERVAL
            || (self.outlet.uncommitted_bytes >= COMMIT_BYTES
                && !self.context.modes.has(&WriteMode::Append));
        self.outlet.commit(if is_due { Urgency::Deliver } else { Urgency::Commit })?;
        let as_of = if position >= measure.end { Some(looked_at) } else { self.progress.as_of };
        self.outlet.shared.news().standing = Some(measure.standing(position, as_of));
        self.source.setbacks().retain(|_, setback| matches!(setback, Setback::Stopped(..)));
        (pace.first_change, pace.last_commit) = (None, Instant::now());
        Ok(is_outdated)
    }

    /// Compares the catalog with the tables' definitions. It is a conflict if rows have changed
    /// unseen, and true if something else has that the stream should know of.
    fn look_again(&mut self) -> Result<bool> {
        let followed = self.tables.iter().map(|table| &table.selection);
        let all: Vec<_> =
            followed.chain(self.left_out.iter().map(|(table, _)| table)).cloned().collect();
        let mut definitions = define(&mut *self.session, &all)?;
        let left_out = definitions.split_off(self.tables.len());
        let refusals = left_out.iter().map(|found| found.as_ref().err().map(|error| &error.what));
        let mut is_outdated =
            refusals.ne(self.left_out.iter().map(|(_, refusal)| refusal.as_ref()));
        for (index, found) in definitions.into_iter().enumerate() {
            let table = &mut self.tables[index];
            let was = &table.definition;
            let Some(now) =
                found.ok().filter(|now| now.key == table.own_key && now.identity == was.identity)
            else {
                return Err(self.restart_for(index));
            };
            if now.signature == was.signature {
                continue;
            }
            let names = |of: &TableDefinition| {
                of.columns.iter().map(|it| it.name.clone()).collect::<Vec<_>>()
            };
            is_outdated |= names(&now) != names(was);
            let was_stale = table.stale.is_some();
            table.definition = TableDefinition { key: was.key.clone(), ..now };
            table.catch_up(&mut *self.session)?;
            if was_stale || table.stale.is_some() {
                return Err(self.restart_for(index));
            }
        }
        Ok(is_outdated)
    }

    /// Whether a pattern matches other tables now, or one that has stopped is due another try.
    fn has_other_tables(&mut self, pace: &mut Pace) -> Result<bool> {
        let is_stopped = |setback: &Setback| matches!(setback, Setback::Stopped(..));
        if pace.started.elapsed() >= RETRY_PAUSE && self.source.setbacks().values().any(is_stopped)
        {
            return Ok(true);
        }
        if !self.source.tables.has_patterns() || pace.last_listing.elapsed() < COMMIT_INTERVAL {
            return Ok(false);
        }
        pace.last_listing = Instant::now();
        let listed = self.source.tables.resolve(&mut *self.source.tables.server.log_in()?)?.tables;
        let known = self
            .tables
            .iter()
            .map(|table| &table.selection)
            .chain(self.left_out.iter().map(|it| &it.0));
        let known: std::collections::BTreeSet<_> = known.map(|table| &table.namespace).collect();
        Ok(listed.len() != known.len()
            || listed.iter().any(|table| !known.contains(&table.namespace)))
    }
}
