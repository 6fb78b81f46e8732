//! Filters one scan of a table down to the new rows, and builds the next checkpoint.
//!
//! Every visible row lands at once. The *floor* is the cursor value from which the next pass reads
//! again, in case a row is committed late. Open transactions and the margin keep the floor low.
//! Rows at or above it that have already landed are recognised by their hashes.

use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::ArrowError;
use arrow_select::filter::filter_record_batch;
use skippr_error::{Error, ErrorKind, Result};

use crate::cursor::{BOTTOM, Cursor};
use crate::floor::{FloorTracker, MARGIN_ROWS};
use crate::horizon::CursorBounds;
use crate::landed::{LandedRows, MAX_COMPARED_ROWS, outgrown};
use crate::progress::{CursorValue, FirstLoad, Hashes, Progress, RowHasher, places};
use crate::retained::{Retained, RetainedRow};
use crate::{Batch, Column, Reader};

/// Bounds what open transactions add to a checkpoint.
pub(crate) const MAX_HELD_ROWS: usize = 2_000_000;

#[derive(Clone)]
pub(crate) struct CursorFilter {
    appends: bool,
    /// For each earlier checkpoint: the rows that it knows, and the cursor value to read it from.
    landed: Vec<(LandedRows, i128)>,
    floor: Option<FloorTracker>,
    /// The rows that the next checkpoint may need. `None` once there are too many.
    retained: Option<Retained>,
    rows: u64,
    /// In a first load with no cursor: each column that could be one, and its highest value.
    possible_cursors: Option<Vec<(Cursor, Option<i128>)>>,
    next: Progress,
}

impl CursorFilter {
    /// `next` has all of the next checkpoint that does not depend on the rows. A table has one
    /// `earlier` checkpoint or none, but for the parts of a shared copy, which have one each.
    ///
    /// No row can come late below any of their floors, so the highest holds for all once each part
    /// has been read from its own.
    pub fn new(
        cursor: Option<(Cursor, CursorBounds)>,
        earlier: &[&Progress],
        next: Progress,
        columns: &[Column],
        appends: bool,
    ) -> Result<Self> {
        let landed = |saved: &&Progress| {
            let landed = match appends {
                true => LandedRows::new(saved, cursor.as_ref().map(|(cursor, _)| cursor), columns)?,
                false => LandedRows::for_merge(saved, columns),
            };
            let mut start = CursorValue::value(landed.floor());
            if let Some((cursor, horizon)) = cursor.as_ref().filter(|_| saved.origin.is_none()) {
                start = horizon.margin.reach_back(start, cursor, MARGIN_ROWS);
            }
            Ok((landed, start))
        };
        let landed: Vec<_> = earlier.iter().map(landed).collect::<Result<_>>()?;
        let floor = cursor.map(|(cursor, horizon)| {
            let start = landed.iter().map(|(_, start)| *start).max().unwrap_or(BOTTOM);
            let frontier = earlier.iter().filter_map(|saved| saved.frontier).max();
            FloorTracker::new(cursor, horizon, start, CursorValue::value(frontier))
        });
        let retained = Some(Retained::new(places(&next.key_columns, columns)));
        let mut filter =
            Self { appends, landed, floor, retained, rows: 0, possible_cursors: None, next };
        if earlier.is_empty() {
            filter.continue_first_load(None, columns);
        }
        Ok(filter)
    }

    /// Makes this scan part of a first load, which may have more rows than can be remembered.
    /// `counted` has what is known of the rows that this scan will not see.
    pub fn continue_first_load(&mut self, counted: Option<&Progress>, columns: &[Column]) {
        let counted = counted.and_then(|saved| Some((saved, saved.first_load.as_ref()?)));
        let possible = |Column { name, .. }: &Column| {
            let cursor = Cursor::find(name, None, columns).ok()?;
            let Some((saved, first)) = counted else { return Some((cursor, None)) };
            let highest = first.highest.get(name).filter(|_| !saved.has_changed(name, columns))?;
            Some((cursor, highest.map(|highest| highest.0)))
        };
        self.possible_cursors =
            self.floor.is_none().then(|| columns.iter().filter_map(possible).collect());
        if let Some((_, first)) = counted {
            (self.rows, self.retained) = (first.rows, None);
        }
    }

    /// A condition that spares reading most of the rows that an earlier checkpoint knows.
    pub fn condition(&self, earlier: usize, reader: &dyn Reader) -> Option<String> {
        let (cursor, (_, start)) = (&self.floor.as_ref()?.cursor, self.landed.get(earlier)?);
        let (name, value) = (reader.quote(&cursor.column.name), cursor.literal(*start, reader)?);
        let is_blank = reader.has_no_value(&name, cursor.clock().is_some());
        Some(format!("{name} >= {value} OR {is_blank}"))
    }

    /// How many rows it has seen.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// At most this many rows would be in a checkpoint that was made now.
    pub fn remembered_rows(&self) -> u64 {
        let floor = self.floor.as_ref().map_or(BOTTOM, FloorTracker::value);
        self.retained.as_ref().map_or(0, |retained| retained.count_from(floor) as u64)
    }

    /// The batch's new rows, with the values that did not fit their types put back. All are new
    /// unless they are from the keys of an `earlier` checkpoint.
    pub fn new_rows(&mut self, batch: &Batch, earlier: Option<usize>) -> Result<RecordBatch> {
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
        let new = match earlier.and_then(|earlier| self.landed.get_mut(earlier)) {
            Some((landed, _)) if !landed.is_empty() => {
                let mut hasher = RowHasher::new(&whole).map_err(incomparable)?;
                let is_new = |(row, &value)| landed.has(value, row, &mut hasher).map(|has| !has);
                let is_new: Vec<bool> =
                    values.iter().enumerate().map(is_new).collect::<Result<_>>()?;
                filter_record_batch(&whole, &BooleanArray::from(is_new)).map_err(incomparable)?
            }
            _ => whole.clone(),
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
        self.landed.iter().try_for_each(|(landed, _)| landed.confirm())?;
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
        let missing = self.landed.iter().filter(|_| may_return).map(|(landed, _)| landed.missing());
        let (missing_hashes, missing_keys): (Vec<_>, Vec<_>) = missing.map(Into::into).unzip();
        let [missing_hashes, missing_keys] = [missing_hashes.concat(), missing_keys.concat()];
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
