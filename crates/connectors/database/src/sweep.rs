//! Finds the rows that a table no longer has, by reading its keys after its rows.
//!
//! The keys are first only summed up. If that cannot show that none has gone, they are read again
//! and handed over, with a sweep that deletes all others. A commit holds all of those or none.

use std::collections::HashSet;

use arrow_array::{Array, BooleanArray, RecordBatch, new_null_array};
use arrow_select::filter::filter_record_batch;
use skippr_connector::adapters::table_scans::{ScanCallback, ScanOutput};
use skippr_connector::changes::{ChangeBatch, Operation, RowChange};
use skippr_connector::{Deletes, ReadContext, WriteMode};
use skippr_error::{Error, Result};
use skippr_wal::Checkpoint;

use crate::census::{Buckets, Census, KeyCount, SeenKeys, key_hashes};
use crate::cursor::Cursor;
use crate::filter::incomparable;
use crate::key_mapping::source_column;
use crate::progress::{CursorValue, Hashes, Progress};
use crate::scan::{TableQuery, same_columns};
use crate::table_sync::TableSync;
use crate::{Batch, Reader, unless_refused};

pub(crate) fn is_swept(mode: &WriteMode) -> bool {
    matches!(mode, WriteMode::Merge { deletes: Deletes::Apply | Deletes::Mark, .. })
}

/// The indexes of the columns that feed the merge's key. `None` if no deleted rows are looked for.
pub(crate) fn merge_key(
    query: &TableQuery,
    namespace: &str,
    mode: &WriteMode,
    context: &ReadContext,
) -> Result<Option<Vec<usize>>> {
    let WriteMode::Merge { primary_key, .. } = mode else { return Ok(None) };
    // A reload hands over rows alone. It leaves no census, so the next sync sweeps.
    if !is_swept(mode) || context.reread.is_some() {
        return Ok(None);
    }
    let place = |name: &String| {
        source_column(name, &query.columns, namespace, context).ok_or_else(|| {
            Error::config("its deleted rows cannot be found")
                .cause(format!("the key column \"{name}\" does not come from exactly one of its columns"))
                .fix("name its own columns in primary_key, or select the key in one of `queries`; or set `deletes: ignore`")
        })
    };
    primary_key.iter().map(place).collect::<Result<_>>().map(Some)
}

/// Reads the keys of a table, each with its row's cursor value.
struct KeyReader<'a> {
    query: &'a TableQuery,
    seen: &'a SeenKeys,
    /// The earlier census's, and the next checkpoint's.
    floors: [Option<CursorValue>; 2],
}

impl KeyReader<'_> {
    /// Gives `take` the key's columns. A row with no key has not landed, and is left out.
    fn read(
        &self,
        reader: &mut dyn Reader,
        take: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<KeyCount> {
        let (query, mut places) = (self.query, self.seen.places.clone());
        let key: Vec<usize> = (0..places.len()).collect();
        let cursor = query.cursor.as_ref().map(|cursor| {
            let at = places.iter().position(|&at| at == cursor.at).unwrap_or(places.len());
            places.extend((at == places.len()).then_some(cursor.at));
            Cursor { at, ..cursor.clone() }
        });
        let columns: Vec<_> = places.iter().map(|&at| query.columns[at].clone()).collect();
        let names: Vec<_> = columns.iter().map(|column| reader.quote(&column.name)).collect();
        let from = query.table.clone().unwrap_or_else(|| query.as_subquery());
        let sql = format!("SELECT {} FROM {from}", names.join(", "));
        let mut count = KeyCount::default();
        let mut add = |batch: Batch| {
            same_columns(&batch.columns, &columns)?;
            let values = cursor.as_ref().map(|cursor| cursor.values(&batch.rows));
            let values = values.transpose().map_err(incomparable)?.unwrap_or_default();
            let keys = batch.whole()?.project(&key).map_err(incomparable)?;
            let has_key = |row| key.iter().all(|&at| batch.has_value(at, row));
            let has_key: Vec<bool> = (0..keys.num_rows()).map(has_key).collect();
            for (row, hash) in key_hashes(&keys, &key)?.into_iter().enumerate() {
                let value = values.get(row).copied().flatten().map(CursorValue);
                if has_key[row] {
                    count.add(
                        hash,
                        self.floors.map(|floor| value.is_some() && value < floor),
                        self.seen,
                    );
                }
            }
            take(filter_record_batch(&keys, &BooleanArray::from(has_key)).map_err(incomparable)?)
        };
        if query.table.is_some() || unless_refused(reader.describe(&sql, None))?.is_some() {
            reader.read(&sql, None, &mut add)?;
        } else {
            query.read_rows(reader, &query.sql, &mut |batch| add(batch.project(&places)?))?;
        }
        Ok(count)
    }

    /// Hands over each key, and then the sweep.
    fn sweep(
        &self,
        reader: &mut dyn Reader,
        changed_at: i64,
        outlet: &mut ScanCallback,
    ) -> Result<KeyCount> {
        let mut send = |rows: RecordBatch, operation| {
            let change = RowChange { operation, order: 0, changed_at, unsent: Vec::new() };
            outlet(ScanOutput::Changes(ChangeBatch {
                changes: vec![change; rows.num_rows()],
                rows,
            }))
        };
        let count = self.read(reader, &mut |keys| match keys.num_rows() {
            0 => Ok(()),
            _ => send(keys, Operation::Present),
        })?;
        let key = self.seen.places.iter().map(|&at| self.query.columns[at].clone()).collect();
        let empty = Batch::empty(key)?.rows;
        let nulls = empty.columns().iter().map(|column| new_null_array(column.data_type(), 1));
        let no_key = RecordBatch::try_new(empty.schema(), nulls.collect()).map_err(incomparable)?;
        send(no_key, Operation::Sweep).map(|()| count)
    }

    /// Sends the rows below the earlier floor whose keys are in these buckets.
    fn send_again(
        &self,
        reader: &mut dyn Reader,
        buckets: &HashSet<usize>,
        outlet: &mut ScanCallback,
    ) -> Result<()> {
        let Some(cursor) = self.query.cursor.as_ref().filter(|_| !buckets.is_empty()) else {
            return Ok(());
        };
        self.query.read_rows(reader, &self.query.sql, &mut |batch| {
            let (rows, values) =
                (batch.whole()?, cursor.values(&batch.rows).map_err(incomparable)?);
            let is_wanted = |(hash, value): (u64, Option<i128>)| {
                let is_below = value.is_some() && value.map(CursorValue) < self.floors[0];
                is_below && buckets.contains(&Buckets::index_of(hash))
            };
            let hashes = key_hashes(&rows, &self.seen.places)?;
            let wanted: Vec<bool> = hashes.into_iter().zip(values).map(is_wanted).collect();
            let rows = filter_record_batch(&rows, &BooleanArray::from(wanted));
            outlet(ScanOutput::Batch(rows.map_err(incomparable)?))
        })
    }
}

impl TableSync<'_, '_> {
    /// Call it once the new rows are sent. It may commit those with `next`, and it brings `next` up
    /// to date for the commit that follows.
    pub fn find_deleted_rows(
        &mut self,
        reader: &mut dyn Reader,
        next: &mut Progress,
        earlier: Option<&Census>,
    ) -> Result<()> {
        let Some(seen) = &self.seen else { return Ok(()) };
        let columns: Vec<String> =
            seen.places.iter().map(|&at| self.query.columns[at].name.clone()).collect();
        let earlier = earlier.filter(|earlier| earlier.columns == columns);
        let floors = [earlier.and_then(|earlier| earlier.floor), next.floor];
        let keys = KeyReader { query: &self.query, seen, floors };
        let census = |keys, below_floor| {
            Some(Census { columns: columns.clone(), keys, floor: floors[1], below_floor })
        };
        let mut below_old_floor = Buckets::default();
        if let Some(earlier) = earlier {
            let count = keys.read(reader, &mut |_| Ok(()))?;
            let joined = count.below_old_floor.joined_since(&earlier.below_floor);
            let is_covered = joined.is_empty() && count.covers(earlier, seen);
            next.census = census(is_covered.then_some(count.all), count.below_new_floor);
            if is_covered {
                return Ok(());
            }
            keys.send_again(reader, &joined, self.outlet)?;
            below_old_floor = count.below_old_floor;
        }
        (self.outlet)(ScanOutput::Commit(Some(Checkpoint::new(next)?)))?;
        let mut count =
            keys.sweep(reader, self.context.clock.utc().timestamp_micros(), self.outlet)?;
        if count.lacks_any_of(seen) {
            // A row that has just gone must not pass for landed, should it come back as it was.
            (next.hashes, next.keys) = (Some(Hashes::default()), Hashes::default());
        }
        count.below_new_floor.forget(count.below_old_floor.joined_since(&below_old_floor));
        next.census = census(Some(count.all), count.below_new_floor);
        Ok(())
    }
}
