//! Applies a load of changes, a step at a time.

use std::ops::Range;

use arrow_array::{RecordBatch, RecordBatchOptions, new_null_array};
use arrow_select::interleave::interleave;
use skippr_columnar::arrow::conform_array;
use skippr_connector::Deletes;
use skippr_connector::changes::{ChangeStep, NetChanges, PartialRows};
use skippr_connector::lineage::{DELETED_AT, VALID_FROM, VALID_TO};
use skippr_error::Result;

use super::{Merge, times_in, with_columns};
use crate::errors::{arranging, converting};
use crate::index::{Matches, Sorter};
use crate::schema::Columns;
use crate::table::RowId;

/// `rows` of the pipeline as `columns` of the table. Those that they lack are null.
pub(super) fn as_stored(rows: &RecordBatch, columns: &Columns) -> Result<RecordBatch> {
    let arrays =
        columns.arrow.fields().iter().map(|field| match rows.column_by_name(field.name()) {
            Some(array) => {
                conform_array(array, field).map_err(|cause| converting(field.name(), cause))
            }
            None => Ok(new_null_array(field.data_type(), rows.num_rows())),
        });
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    RecordBatch::try_new_with_options(
        columns.arrow.clone(),
        arrays.collect::<Result<_>>()?,
        &options,
    )
    .map_err(arranging)
}

impl Merge<'_, '_> {
    pub(super) fn apply_changes(&mut self) -> Result<()> {
        let (load, key) = (self.load, Vec::from_iter(self.index.key.names().cloned()));
        let mut spared = Sorter::new(load.scratch);
        ChangeStep::each(load, |step| {
            let (net, times) = (NetChanges::of(&step, &key)?, step.times());
            let (first, last) = (times.first().copied(), times.last().copied());
            drop(step);
            self.apply(&net, self.last_time.filter(|_| self.last_time == first))?;
            self.flush()?;
            let keys = as_stored(&net.spared, &self.index.key)?;
            spared.extend(self.index.hashes(&keys)?.into_iter().flatten())?;
            if let Some(time) = net.swept_at {
                self.sweep(
                    std::mem::replace(&mut spared, Sorter::new(load.scratch)).finish()?,
                    time,
                )?;
            }
            self.last_time = last;
            Ok(())
        })
    }

    /// `goes_on` is the time of a source's transaction that an earlier step has begun.
    fn apply(&mut self, net: &NetChanges, goes_on: Option<i64>) -> Result<()> {
        if let Some(time) = net.truncated_at {
            self.truncate(time)?;
        }
        let rows = as_stored(&net.rows, &self.transaction.columns)?;
        let origins = net.partial.as_ref().map(|partial| self.find_origins(partial)).transpose()?;
        let (is_history, step) =
            (self.load.mode.keeps_history(), self.transaction.contents.rows_per_fetch());
        if is_history {
            let times = [
                (VALID_FROM, net.rows_changed_at.clone()),
                (VALID_TO, net.rows_deleted_at.clone()),
            ];
            let events = with_columns(rows, times)?;
            let complete = |merge: &Self, events, places: &[u32]| match (&net.partial, &origins) {
                (Some(partial), Some(origins)) => merge.complete(events, places, partial, origins),
                _ => Ok(events),
            };
            return self.add_versions(&events, goes_on, &complete);
        }
        let rows = with_columns(rows, [(DELETED_AT, net.rows_deleted_at.clone())])?;
        let (replaced, deleted) = (self.find(&rows)?, self.find(&net.deleted)?);
        self.remove_matches(&deleted, &net.deleted_at)?;
        replaced.all().iter().for_each(|(_, row)| self.transaction.delete(*row));
        if origins.is_none() && self.kept.is_empty() {
            return self.add(rows);
        }
        for start in (0..rows.num_rows()).step_by(step) {
            let places = start..rows.num_rows().min(start + step);
            let mut some =
                self.with_kept_values(rows.slice(start, places.len()), places.clone(), &replaced)?;
            if let (Some(partial), Some(origins)) = (&net.partial, &origins) {
                some = self.complete(
                    some,
                    &Vec::from_iter(places.map(|at| at as u32)),
                    partial,
                    origins,
                )?;
            }
            self.add(some)?;
        }
        Ok(())
    }

    /// The rows that have the keys of `rows`, which may be of the pipeline's types.
    pub(super) fn find(&mut self, rows: &RecordBatch) -> Result<Matches> {
        let keys = self.index.hashes(&as_stored(rows, &self.index.key)?)?;
        self.index.find(&self.transaction.contents, &keys)
    }

    /// For each row that lacks values, the stored row that has them.
    fn find_origins(&mut self, partial: &PartialRows) -> Result<Vec<Option<RowId>>> {
        let mut keys = self.index.hashes(&as_stored(&partial.old_keys, &self.index.key)?)?;
        keys.iter_mut()
            .zip(&partial.unsent)
            .filter(|(_, unsent)| unsent.is_none())
            .for_each(|(key, _)| *key = None);
        let matches = self.index.find(&self.transaction.contents, &keys)?;
        let rows = Vec::from_iter(matches.all().iter().map(|(_, row)| *row));
        let ends = match self.load.mode.keeps_history() {
            true => times_in(
                &self
                    .transaction
                    .contents
                    .fetch(&rows, &self.transaction.columns.select([VALID_TO]))?,
                VALID_TO,
            ),
            false => vec![None; rows.len()],
        };
        let mut origins = vec![None; keys.len()];
        for ((at, row), _) in matches.all().iter().zip(ends).filter(|(_, end)| end.is_none()) {
            origins[*at as usize] = Some(*row);
        }
        let table = &self.transaction.contents.table.full_name;
        partial.check_found(table, |row| origins[row].is_some()).map(|()| origins)
    }

    /// Fills in what was not sent. `places` says which of the step's rows these are.
    fn complete(
        &self,
        rows: RecordBatch,
        places: &[u32],
        partial: &PartialRows,
        origins: &[Option<RowId>],
    ) -> Result<RecordBatch> {
        let origins = Vec::from_iter(places.iter().map(|&at| origins[at as usize]));
        let lacks =
            |row: usize, name: &str| partial.unsent.value(places[row] as usize).contains(name);
        self.take_from_stored(
            rows,
            &origins,
            &self.transaction.columns.select(&partial.columns),
            lacks,
        )
    }

    fn with_kept_values(
        &self,
        rows: RecordBatch,
        places: Range<usize>,
        replaced: &Matches,
    ) -> Result<RecordBatch> {
        let origins = Vec::from_iter(places.map(|at| replaced.of(at).next_back()));
        self.take_from_stored(rows, &origins, &self.kept, |_, _| true)
    }

    /// `lacks` is given a row and the name of one of `columns` between commas.
    fn take_from_stored(
        &self,
        rows: RecordBatch,
        origins: &[Option<RowId>],
        columns: &Columns,
        lacks: impl Fn(usize, &str) -> bool,
    ) -> Result<RecordBatch> {
        if columns.is_empty() {
            return Ok(rows);
        }
        let stored = self
            .transaction
            .contents
            .fetch(&Vec::from_iter(origins.iter().flatten().copied()), columns)?;
        let mut arrays = Vec::new();
        for (name, old) in columns.names().zip(stored.columns()) {
            let (marked, mut next) = (format!(",{name},"), 0);
            let sources = origins.iter().enumerate().map(|(row, origin)| {
                next += usize::from(origin.is_some());
                if origin.is_some() && lacks(row, &marked) { (1, next - 1) } else { (0, row) }
            });
            let mixed = interleave(&[&*rows[name.as_str()], &**old], &Vec::from_iter(sources));
            arrays.push((name.as_str(), mixed.map_err(arranging)?));
        }
        with_columns(rows, arrays)
    }

    /// Whether a row that the source has lost leaves a trace.
    pub(super) fn keeps_lost_rows(&self) -> bool {
        self.load.mode.keeps_history() || self.load.mode.deletes() == Deletes::Mark
    }
}
