//! Filters one scan of a table down to the new rows, and builds the next checkpoint.
//!
//! Every visible row lands at once. The *floor* is the cursor value from which the next pass reads
//! again, in case a row is committed late. Open transactions and the margin keep the floor low.
//! Rows at or above it that have already landed are recognised by their hashes.

use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::ArrowError;
use arrow_select::filter::filter_record_batch;
use skippr_error::{Error, ErrorKind, Result};
use skippr_schema::calendar::Clock;

use crate::cursor::{BOTTOM, Cursor, SECOND};
use crate::horizon::{CursorBounds, LateRowMargin};
use crate::landed::{LandedRows, MAX_COMPARED_ROWS, outgrown};
use crate::progress::{CursorValue, FirstLoad, Hashes, Progress, RowHasher, places};
use crate::retained::{Retained, RetainedRow};
use crate::{Batch, Column, Reader};

/// Bounds what the margin adds to a checkpoint, at 11 bytes a row.
const MARGIN_ROWS: usize = 50_000;
/// Bounds what open transactions add to a checkpoint.
pub(crate) const MAX_HELD_ROWS: usize = 2_000_000;

/// Follows the values of a cursor, and says how far its floor can rise.
struct FloorTracker {
    cursor: Cursor,
    horizon: CursorBounds,
    /// The floor never goes below `start`, nor the frontier below `saved_frontier`.
    start: i128,
    saved_frontier: i128,
    /// The highest and lowest of the values that are not in the future.
    highest: i128,
    lowest: i128,
    /// The values at or above `margin_start`, which rises to keep this list short.
    newest: Vec<i128>,
    margin_start: i128,
}

impl FloorTracker {
    fn see(&mut self, values: &[Option<i128>]) {
        for &value in values.iter().flatten().filter(|&&value| value <= self.horizon.present) {
            (self.lowest, self.highest) = (self.lowest.min(value), self.highest.max(value));
            if value >= self.margin_start {
                self.newest.push(value);
            }
        }
        if self.newest.len() > 2 * MARGIN_ROWS {
            self.trim_margin();
        }
    }

    fn trim_margin(&mut self) {
        if let Some(surplus) = self.newest.len().checked_sub(MARGIN_ROWS + 1) {
            self.margin_start = *self.newest.select_nth_unstable(surplus).1 + 1;
            self.newest.retain(|&value| value >= self.margin_start);
        }
    }

    fn lookback_start(&self) -> i128 {
        self.highest.saturating_sub(self.horizon.lookback)
    }

    fn frontier(&self) -> i128 {
        self.lookback_start().min(self.horizon.ceiling).max(self.saved_frontier)
    }

    /// The floor that the values so far allow. Later values can only raise it.
    fn value(&self) -> i128 {
        let margin = self.horizon.margin.floor(self.highest, &self.cursor).max(self.margin_start);
        self.frontier().min(self.horizon.hold).min(margin).max(self.start)
    }

    /// The final floor, once all values are seen. Among distinct numbers, a late row can only fill
    /// a gap.
    fn finish(&mut self) -> i128 {
        self.trim_margin();
        self.newest.sort_unstable();
        if let (LateRowMargin::Gaps, Some(&lowest)) = (self.horizon.margin, self.newest.first()) {
            // Sequences start at 1, so nothing lower counts as a gap.
            self.margin_start = self.margin_start.max(lowest.min(1));
            if self.newest.windows(2).all(|pair| pair[0] != pair[1]) {
                let unbroken = self
                    .newest
                    .iter()
                    .zip(self.margin_start..)
                    .take_while(|(value, expected)| *value == expected);
                self.margin_start += unbroken.count() as i128;
            }
        }
        self.value()
    }

    /// Whether a row could change and keep this value, and must then land again. Other rows above the
    /// floor are known by their key, so that the margin does not make updates land as further rows.
    fn is_compared_in_full(&self, value: i128) -> bool {
        let CursorBounds { hold, margin, .. } = self.horizon;
        value >= self.lookback_start()
            || match self.cursor.clock() {
                Some(Clock::None) => value >= hold.min(margin.floor(i128::MAX, &self.cursor)),
                Some(_) => value % SECOND == 0 && value >= hold,
                None => false,
            }
    }
}

pub(crate) struct CursorFilter {
    appends: bool,
    landed: LandedRows,
    floor: Option<FloorTracker>,
    /// The rows that the next checkpoint may need. `None` once there are too many.
    retained: Option<Retained>,
    rows: u64,
    /// In a first load with no cursor: each column that could be one, and its highest value.
    possible_cursors: Option<Vec<(Cursor, Option<i128>)>>,
    next: Progress,
}

impl CursorFilter {
    /// `next` has all of the next checkpoint that does not depend on the rows.
    pub fn new(
        cursor: Option<(Cursor, CursorBounds)>,
        saved: Option<&Progress>,
        next: Progress,
        columns: &[Column],
        appends: bool,
    ) -> Result<Self> {
        let landed = match saved {
            Some(saved) if appends => {
                LandedRows::new(saved, cursor.as_ref().map(|(cursor, _)| cursor), columns)?
            }
            Some(saved) => LandedRows::for_merge(saved, columns),
            None => LandedRows::default(),
        };
        let floor = cursor.map(|(cursor, horizon)| {
            let mut start = CursorValue::value(landed.floor());
            if saved.is_some_and(|saved| saved.origin.is_none()) {
                start = horizon.margin.reach_back(start, &cursor, MARGIN_ROWS);
            }
            let saved_frontier = CursorValue::value(saved.and_then(|saved| saved.frontier));
            FloorTracker {
                cursor,
                horizon,
                start,
                saved_frontier,
                highest: BOTTOM,
                lowest: i128::MAX,
                newest: Vec::new(),
                margin_start: start,
            }
        });
        let possible_cursors = (floor.is_none() && saved.is_none()).then(|| {
            let cursors =
                columns.iter().filter_map(|column| Cursor::find(&column.name, None, columns).ok());
            cursors.map(|cursor| (cursor, None)).collect()
        });
        let retained = Some(Retained::new(places(&next.key_columns, columns)));
        Ok(Self { appends, landed, floor, retained, rows: 0, possible_cursors, next })
    }

    /// A condition that spares reading most old rows.
    pub fn condition(&self, reader: &dyn Reader) -> Option<String> {
        let FloorTracker { cursor, start, .. } = self.floor.as_ref()?;
        let (name, value) = (reader.quote(&cursor.column.name), cursor.literal(*start, reader)?);
        Some(format!("{name} >= {value} OR {name} IS NULL"))
    }

    /// The batch's new rows, with the values that did not fit their types put back.
    pub fn new_rows(&mut self, batch: &Batch) -> Result<RecordBatch> {
        let whole = batch.whole()?;
        self.rows += whole.num_rows() as u64;
        for (cursor, highest) in self.possible_cursors.iter_mut().flatten() {
            *highest = cursor.highest(&batch.rows).map_err(incomparable)?.max(*highest);
        }
        let values = match &mut self.floor {
            Some(floor) => floor
                .cursor
                .values(&batch.rows)
                .inspect(|values| floor.see(values))
                .map_err(incomparable)?,
            None => vec![None; whole.num_rows()],
        };
        let new = if self.landed.is_empty() {
            whole.clone()
        } else {
            let mut hasher = RowHasher::new(&whole).map_err(incomparable)?;
            let is_new = |(row, &value)| self.landed.has(value, row, &mut hasher).map(|has| !has);
            let is_new: Vec<bool> = values.iter().enumerate().map(is_new).collect::<Result<_>>()?;
            filter_record_batch(&whole, &BooleanArray::from(is_new)).map_err(incomparable)?
        };
        self.retain(whole, values).map(|()| new)
    }

    fn retain(&mut self, rows: RecordBatch, values: Vec<Option<i128>>) -> Result<()> {
        let Some(retained) = &mut self.retained else { return Ok(()) };
        let overflow = match &self.floor {
            None => (self.rows > MAX_COMPARED_ROWS as u64).then(outgrown),
            Some(floor) => (retained.has_more_than(MAX_HELD_ROWS, floor.value()..floor.frontier()))
                .then(|| held_too_long(&floor.horizon.holder)),
        };
        match overflow {
            None => {
                let floor = self.floor.as_ref().map_or(BOTTOM, FloorTracker::value);
                return retained.add(rows, values, floor).map_err(incomparable);
            }
            // Stopping keeps the last checkpoint, which still knows every row that has landed.
            Some(error) if self.appends && self.possible_cursors.is_none() => return Err(error),
            // A merge can safely take the same rows again, and a first load records `FirstLoad`
            // instead.
            Some(_) => self.retained = None,
        }
        Ok(())
    }

    pub fn finish(mut self, warnings: &mut Vec<String>) -> Result<Progress> {
        self.landed.confirm()?;
        let (value, mut next) =
            (self.floor.as_mut().map_or(BOTTOM, FloorTracker::finish), self.next);
        if let Some(floor) = &self.floor {
            let frontier = floor.frontier();
            let held = floor.horizon.held.iter().filter(|(_, bound)| **bound < frontier);
            next.held = held.map(|(id, &bound)| (id.clone(), CursorValue::of(bound))).collect();
            (next.floor, next.frontier) = (CursorValue::of(value), CursorValue::of(frontier));
            let highest = CursorValue::of(floor.highest);
            if floor.cursor.is_number() {
                // Rows that were committed after the range was measured may lie outside it, on either side.
                next.landmarks.lowest = next.landmarks.lowest.min(Some(CursorValue(floor.lowest)));
                next.landmarks.overshoot = highest.filter(|_| highest > next.landmarks.highest);
            } else {
                next.landmarks.highest = highest;
            }
        }
        let Some(retained) = self.retained else {
            let highest = |(cursor, highest): (Cursor, Option<i128>)| {
                (cursor.column.name, highest.map(CursorValue))
            };
            next.first_load = self.possible_cursors.map(|cursors| FirstLoad {
                rows: self.rows,
                highest: cursors.into_iter().map(highest).collect(),
            });
            return Ok(next);
        };
        let rows = retained.finish(value).map_err(incomparable)?;
        let count =
            rows.iter().filter(|row| row.value >= CursorValue::value(next.frontier)).count();
        if count > MAX_COMPARED_ROWS {
            warnings.push(format!("{count} rows have the latest cursor values or none, and each sync compares them again"));
        }
        let floor = self.floor.as_ref();
        let is_settled = |row: &&RetainedRow| {
            self.appends
                && next.is_key_unique
                && floor.is_some_and(|floor| !floor.is_compared_in_full(row.value))
        };
        let (settled, compared): (Vec<_>, Vec<_>) = rows.iter().partition(is_settled);
        // If the newest rows are missing, the table may be in the middle of being filled again.
        let may_return =
            self.appends && floor.is_some_and(|floor| floor.highest < floor.saved_frontier);
        let [missing_hashes, missing_keys] =
            if may_return { self.landed.missing() } else { Default::default() };
        next.hashes = Some(Hashes::of(compared.iter().map(|row| row.hash).chain(missing_hashes)));
        next.settled = Hashes::of(settled.iter().map(|row| row.key).chain(missing_keys));
        if !next.key_columns.is_empty() {
            next.keys = Hashes::of(compared.iter().map(|row| row.key));
        }
        Ok(next)
    }
}

pub(crate) fn incomparable(cause: ArrowError) -> Error {
    Error::state("cannot compare its rows").cause(cause)
}

fn held_too_long(holder: &str) -> Error {
    Error::new(ErrorKind::Retry, format!("its cursor cannot pass over {MAX_HELD_ROWS} rows"))
        .cause(format!("{holder} is still open, and could add rows among them"))
        .fix("sync again once that transaction has ended; or use write_mode merge")
}
