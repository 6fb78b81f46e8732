//! What becomes of the rows that the source no longer has: they are deleted or marked, or their
//! versions end.

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{ArrayRef, BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use roaring::RoaringBitmap;
use skippr_connector::Deletes;
use skippr_connector::lineage::{DELETED_AT, VALID_FROM, VALID_TO};
use skippr_error::{Context, Result};

use super::{Merge, times_in, timestamps, with_columns};
use crate::errors::arranging;
use crate::index::{Matches, Sorted};
use crate::table::{FileId, RowId};

const KEYS_AT_ONCE: usize = 500_000;

impl Merge<'_, '_> {
    /// Removes the rows of some keys, each of which went at its place in `times`. A history has none such.
    pub(super) fn remove_matches(&mut self, matches: &Matches, times: &ArrayRef) -> Result<()> {
        if !self.keeps_lost_rows() {
            matches.all().iter().for_each(|(_, row)| self.transaction.delete(*row));
            return Ok(());
        }
        let (mut all, times) =
            (matches.all().to_vec(), times.as_primitive::<TimestampMicrosecondType>());
        all.sort_unstable_by_key(|(_, row)| *row);
        for some in all.chunks(self.transaction.contents.rows_per_fetch()) {
            let ids = Vec::from_iter(some.iter().map(|(_, row)| *row));
            let rows = self.transaction.contents.fetch(&ids, &self.transaction.columns)?;
            let is_unmarked =
                Vec::from_iter(times_in(&rows, DELETED_AT).iter().map(Option::is_none));
            ids.iter()
                .zip(&is_unmarked)
                .filter(|(_, is)| **is)
                .for_each(|(row, _)| self.transaction.delete(*row));
            let marks = timestamps(some.iter().map(|(key, _)| Some(times.value(*key as usize))));
            self.add(filtered(&with_columns(rows, [(DELETED_AT, marks)])?, is_unmarked)?)?;
        }
        Ok(())
    }

    pub(super) fn truncate(&mut self, time: i64) -> Result<()> {
        if !self.keeps_lost_rows() {
            self.transaction.remove_all_files();
            return Ok(());
        }
        for file in self.transaction.contents.live_files() {
            self.remove(file, self.transaction.contents.live_positions(file)?, time)?;
        }
        self.flush()
    }

    /// Removes each row whose key is not among `spared`.
    pub(super) fn sweep(&mut self, mut spared: Sorted, time: i64) -> Result<()> {
        let contents = &self.transaction.contents;
        let mut staying = vec![RoaringBitmap::new(); contents.files.len()];
        loop {
            let keys = std::iter::from_fn(|| spared.next_entry().transpose()).take(KEYS_AT_ONCE);
            let keys = keys.map(|key| key.map(Some)).collect::<std::io::Result<Vec<_>>>();
            let keys = keys.context(|| self.load.scratch.write_failure())?;
            if keys.is_empty() {
                break;
            }
            for (_, RowId { file, position }) in self.index.find(contents, &keys)?.all() {
                staying[*file as usize].insert(*position);
            }
        }
        for file in contents.live_files() {
            let gone = self.transaction.contents.live_positions(file)? - &staying[file as usize];
            self.remove(file, gone, time)?;
        }
        self.flush()
    }

    fn remove(&mut self, file: FileId, positions: RoaringBitmap, time: i64) -> Result<()> {
        if !self.keeps_lost_rows() {
            self.transaction.delete_all(file, &positions);
            return Ok(());
        }
        let (is_history, marks) =
            (self.load.mode.keeps_history(), self.load.mode.deletes() == Deletes::Mark);
        let is_same_transaction = self.last_time == Some(time);
        self.update_where_null(
            file,
            &positions,
            if is_history { VALID_TO } else { DELETED_AT },
            |rows| {
                let starts = times_in(&rows, VALID_FROM);
                let ends = starts
                    .iter()
                    .map(|start| Some(start.map_or(time, |start| time.max(start + 1))));
                let mark =
                    marks.then(|| (DELETED_AT, timestamps(starts.iter().map(|_| Some(time)))));
                let rows = with_columns(
                    rows,
                    is_history.then(|| (VALID_TO, timestamps(ends))).into_iter().chain(mark),
                )?;
                // A version that was begun in the same transaction of the source has never held.
                let has_held = |start: &Option<i64>| {
                    !(is_history && is_same_transaction && *start == Some(time))
                };
                filtered(&rows, starts.iter().map(has_held).collect())
            },
        )
    }

    /// Puts what `change` makes of them in the place of those rows at `positions` that have no time in `column`.
    pub(super) fn update_where_null(
        &mut self,
        file: FileId,
        positions: &RoaringBitmap,
        column: &str,
        change: impl Fn(RecordBatch) -> Result<RecordBatch>,
    ) -> Result<()> {
        let (contents, columns) = (&self.transaction.contents, &self.transaction.columns);
        let (mut chosen, mut all) = (RoaringBitmap::new(), positions.iter());
        for rows in contents.read(file, &columns.select([column]), positions)? {
            let times = times_in(&rows?, column).into_iter().zip(all.by_ref());
            chosen.extend(times.filter(|(time, _)| time.is_none()).map(|(_, position)| position));
        }
        let mut rows = contents.read(file, columns, &chosen)?;
        self.transaction.delete_all(file, &chosen);
        rows.try_for_each(|rows| self.add(change(rows?)?))
    }
}

fn filtered(rows: &RecordBatch, stays: Vec<bool>) -> Result<RecordBatch> {
    filter_record_batch(rows, &BooleanArray::from(stays)).map_err(arranging)
}
