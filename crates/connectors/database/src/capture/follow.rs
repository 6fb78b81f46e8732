//! Follows the log, and commits between two transactions.

use std::time::{Duration, Instant};

use arrow_array::BooleanArray;
use arrow_select::filter::filter_record_batch;
use skippr_connector::changes::{ChangeBatch, Operation, RowChange};
use skippr_connector::{LogStanding, Urgency, WriteMode};
use skippr_error::{Error, Result};

use super::checkpoints::LOG_KEY;
use super::fences::uncovered;
use super::outlet::unreadable;
use super::recopy::warn_of;
use super::scan::{Scan, Setback};
use super::source::now;
use super::table::{Table, retyped};
use super::{LogMeasure, LoggedChange, Portion, Position, Snapshot, TableChanges};
use crate::Column;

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
    first_change: Option<Instant>,
    last_commit: Instant,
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
            first_change: None,
            last_commit: started,
            next_copy: started,
            streamed_until: None,
        };
        let (mut snapshot, mut last_listing) = (None::<Snapshot>, started);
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
            } else if self.has_stale_table()
                || (goal.is_none_or(|goal| position < goal) && !self.is_commit_due(&pace))
            {
                continue;
            }
            self.commit(position, &mut pace)?;
            if goal.is_some_and(|goal| position >= goal) {
                return self.outlet.settle();
            } else if self.is_outdated
                || (goal.is_none() && self.has_other_tables(started, &mut last_listing)?)
            {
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
        TableChanges { table: index, batch, mut changes }: TableChanges,
    ) -> Result<()> {
        let table = &mut self.tables[index];
        let takes_changes = table.takes_changes();
        let Some(captured) = table.captured.as_ref().filter(|_| takes_changes) else {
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
        let is_unknown = |table: &Table, column: &Column| {
            table.captured.as_ref().is_some_and(|known| {
                !known.columns.contains_key(&column.name) && !known.dropped.contains(&column.name)
            }) && table.definition.columns.iter().all(|known| known.name != column.name)
        };
        if batch.columns.iter().any(|column| is_unknown(table, column)) {
            self.look_again()?;
        }
        let table = &mut self.tables[index];
        // The catalog is never older than the stream, so this column has been renamed or dropped.
        if let Some(column) = batch.columns.iter().find(|column| is_unknown(table, column)) {
            table.lose(format!("the column \"{}\" has come and gone", column.name));
            return Ok(());
        }
        // Only a key that the server checks row by row is never held by two rows in between.
        let has_new_key = changes
            .iter()
            .zip(&is_new)
            .any(|(change, &is_new)| is_new && change.operation == Operation::OldKey);
        if has_new_key && table.definition.key != table.own_key {
            table.lose("a row has changed its key, which is not the table's own");
            return Ok(());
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

    fn commit(&mut self, position: Position, pace: &mut Pace) -> Result<()> {
        self.look_again()?;
        let looked_at = now();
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
        Ok(())
    }
}
