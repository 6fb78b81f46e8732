//! Follows each key through a step's changes, to what has become of it.

use std::collections::BTreeSet;

use ahash::AHashMap;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, RecordBatch, StringArray, UInt32Array};
use arrow_schema::ArrowError;
use arrow_select::take::{take, take_record_batch};
use skippr_error::{Error, Result};
use skippr_wal::Deletes;

use super::key_bytes::KeyBytes;
use super::net::meet_missing_row;
use super::{CHANGED_AT, ChangeStep, NetChanges, OPERATION, ORDER, Operation, PartialRows, UNSENT};

/// A commit refuses such a change, so it was committed under another key.
fn lacks_key(table: &str, column: &str) -> Error {
    Error::config(format!("a change of {table} has no value in the key column \"{column}\""))
        .cause("the table's key has changed since that change was read")
        .fix("set primary_key to the former key until the changes that wait are delivered")
}

pub(super) struct NetChangesBuilder<'a> {
    step: &'a ChangeStep<'a>,
    keys: &'a RecordBatch,
    key_bytes: &'a KeyBytes,
    times: &'a [i64],
    /// The place of each key's latest outcome.
    latest: AHashMap<&'a [u8], u32>,
    outcomes: Vec<Outcome>,
    spared: Vec<u32>,
    truncated_at: Option<i64>,
    swept_at: Option<i64>,
}

/// What has become of one key. Each number is the index of a change.
struct Outcome {
    /// The last change that wrote the row, or with no such change, the one that deleted it.
    last: u32,
    is_written: bool,
    /// The key's first change was an insert.
    is_new: bool,
    deletion: Option<u32>,
    /// The columns that an earlier change has the value of, or with `None`, only the table.
    older: Box<[(usize, Option<u32>)]>,
    /// The change that has the key under which the table has the row.
    origin: u32,
}

impl Outcome {
    fn is_new_row(&self) -> bool {
        self.is_new
            && self.deletion.is_none()
            && self.older.iter().all(|(_, source)| source.is_some())
    }

    fn source_of(&self, column: usize) -> Option<u32> {
        let older = self.older.iter().find(|(older, _)| *older == column);
        older.map_or(Some(self.last), |(_, source)| *source)
    }
}

impl<'a> NetChangesBuilder<'a> {
    pub fn new(step: &'a ChangeStep, keys: &'a RecordBatch, key_bytes: &'a KeyBytes) -> Self {
        Self {
            step,
            keys,
            key_bytes,
            times: step.times(),
            latest: AHashMap::with_capacity(keys.num_rows()),
            outcomes: Vec::new(),
            spared: Vec::new(),
            truncated_at: None,
            swept_at: None,
        }
    }

    pub fn fold(&mut self) -> Result<()> {
        let ChangeStep { table, changes, deletes, .. } = self.step;
        let (removes, mut old_key) = (*deletes != Deletes::Ignore, None);
        let fields = self.keys.schema_ref().fields().iter().zip(self.keys.columns());
        let nulls: Vec<_> =
            fields.filter_map(|(field, array)| Some((field, array.logical_nulls()?))).collect();
        let operations = changes[OPERATION].as_string::<i32>().iter();
        for ((name, unsent), index) in operations.zip(changes[UNSENT].as_string::<i32>()).zip(0..) {
            let operation = name.and_then(Operation::named).ok_or_else(|| {
                Error::state(format!("a change of {table} has no known operation"))
            })?;
            if let Some((field, _)) = nulls.iter().find(|(_, nulls)| nulls.is_null(index as usize))
                && !matches!(operation, Operation::Truncate | Operation::Sweep)
            {
                return Err(lacks_key(table, field.name()));
            }
            match operation {
                Operation::OldKey => old_key = Some(index),
                Operation::Insert => self.write(index, index, unsent, true)?,
                Operation::Update => {
                    self.write(index, old_key.take().unwrap_or(index), unsent, false)?
                }
                Operation::Read => {
                    self.write(index, index, unsent, false)?;
                    self.spared.extend(removes.then_some(index));
                }
                _ if !removes => {}
                Operation::Delete => self.delete(index),
                Operation::Truncate => {
                    self.truncated_at = Some(self.times[index as usize]);
                    self.latest.clear();
                    self.outcomes.clear();
                }
                Operation::Present => self.spared.push(index),
                Operation::Sweep => self.swept_at = Some(self.times[index as usize]),
            }
        }
        Ok(())
    }

    /// `before` is the change that has the row's key until now.
    fn write(&mut self, index: u32, before: u32, unsent: Option<&str>, is_new: bool) -> Result<()> {
        let (mut older, mut origin) = (Box::default(), before);
        if let Some(unsent) = unsent {
            let schema = self.step.changes.schema_ref();
            let names = unsent.split(',').filter(|name| !name.is_empty());
            let columns = names.filter_map(|name| Some(schema.fields().find(name)?.0));
            let earlier = self.latest.get(self.key_bytes.get(before));
            match earlier.map(|&at| &self.outcomes[at as usize]) {
                Some(row) if row.deletion.is_none() => {
                    older = columns.map(|column| (column, row.source_of(column))).collect();
                    origin = row.origin;
                }
                None if self.truncated_at.is_none() => {
                    older = columns.map(|column| (column, None)).collect()
                }
                _ if columns.count() == 0 => {}
                _ => meet_missing_row(
                    self.step.table,
                    &self.keys.slice(before as usize, 1),
                    unsent,
                    self.step.changes[ORDER].as_primitive::<Int64Type>().value(index as usize),
                    self.step.accepts_missing_values,
                )?,
            }
        }
        if self.step.deletes != Deletes::Ignore
            && self.key_bytes.get(before) != self.key_bytes.get(index)
        {
            self.delete(before);
        }
        self.put(Outcome { last: index, is_written: true, is_new, deletion: None, older, origin });
        Ok(())
    }

    fn delete(&mut self, index: u32) {
        let keeps_values = self.step.deletes == Deletes::Mark && !self.step.keeps_history;
        let key = self.key_bytes.get(index);
        if keeps_values && let Some(&at) = self.latest.get(key) {
            self.outcomes[at as usize].deletion.get_or_insert(index);
            return;
        }
        let (deletion, older) = (Some(index), Box::default());
        self.put(Outcome {
            last: index,
            is_written: false,
            is_new: false,
            deletion,
            older,
            origin: index,
        });
    }

    /// Takes the place of the key's latest outcome, unless that is a version of its own.
    fn put(&mut self, outcome: Outcome) {
        let (end, time) =
            (self.outcomes.len() as u32, |row: &Outcome| self.times[row.last as usize]);
        let at = self.latest.entry(self.key_bytes.get(outcome.last)).or_insert(end);
        match self.outcomes.get_mut(*at as usize) {
            Some(earlier) if !self.step.keeps_history || time(earlier) == time(&outcome) => {
                *earlier = Outcome { is_new: earlier.is_new, ..outcome }
            }
            _ => {
                *at = end;
                self.outcomes.push(outcome);
            }
        }
    }

    pub fn finish(self) -> Result<NetChanges, ArrowError> {
        let ChangeStep { changes, keeps_history, .. } = self.step;
        drop(self.latest);
        let (mut rows, mut deleted): (Vec<&Outcome>, Vec<&Outcome>) =
            self.outcomes.iter().partition(|outcome| outcome.is_written || *keeps_history);
        let mut new_rows = 0;
        if !keeps_history {
            // In the order of their keys, they visit each page of an index once.
            let key = |outcome: &Outcome| self.key_bytes.get(outcome.last);
            rows.sort_by_cached_key(|row| (row.is_new_row(), key(row)));
            deleted.sort_by_cached_key(|row| key(row));
            new_rows = rows.len() - rows.partition_point(|row| !row.is_new_row());
        }
        let lasts = |all: &[&Outcome]| UInt32Array::from_iter_values(all.iter().map(|it| it.last));
        let (last, deleted) = (lasts(&rows), lasts(&deleted));
        let mixed: BTreeSet<usize> =
            rows.iter().flat_map(|row| row.older.iter().map(|(column, _)| *column)).collect();
        let values = changes.project(&Vec::from_iter(0..changes.schema().index_of(OPERATION)?))?;
        let column = |(column, values): (usize, &ArrayRef)| match mixed.contains(&column) {
            true => {
                let sources: UInt32Array = rows.iter().map(|row| row.source_of(column)).collect();
                take(values, &sources, None)
            }
            false => take(values, &last, None),
        };
        let arrays = values.columns().iter().enumerate().map(column).collect::<Result<_, _>>()?;
        let deletions: UInt32Array = rows.iter().map(|row| row.deletion).collect();
        Ok(NetChanges {
            truncated_at: self.truncated_at,
            deleted: take_record_batch(self.keys, &deleted)?,
            deleted_at: take(&changes[CHANGED_AT], &deleted, None)?,
            rows: RecordBatch::try_new(values.schema(), arrays)?,
            new_rows,
            rows_changed_at: take(&changes[CHANGED_AT], &last, None)?,
            rows_deleted_at: take(&changes[CHANGED_AT], &deletions, None)?,
            partial: if mixed.is_empty() { None } else { partial(&rows, self.step, self.keys)? },
            spared: take_record_batch(self.keys, &UInt32Array::from(self.spared))?,
            swept_at: self.swept_at,
        })
    }
}

fn partial(
    rows: &[&Outcome],
    step: &ChangeStep,
    keys: &RecordBatch,
) -> Result<Option<PartialRows>, ArrowError> {
    let (schema, mut columns) = (step.changes.schema_ref(), BTreeSet::new());
    let unsent = |row: &&Outcome| {
        let lacking = row.older.iter().filter(|(_, source)| source.is_none());
        let names: Vec<&str> =
            lacking.map(|&(column, _)| schema.field(column).name().as_str()).collect();
        columns.extend(names.iter().copied());
        (!names.is_empty()).then(|| format!(",{},", names.join(",")))
    };
    let unsent: StringArray = rows.iter().map(unsent).collect();
    let origins = UInt32Array::from_iter_values(rows.iter().map(|row| row.origin));
    let old_keys = take_record_batch(keys, &origins)?;
    let columns = columns.into_iter().map(str::to_owned).collect();
    let all_orders = step.changes[ORDER].as_primitive::<Int64Type>();
    let orders = rows.iter().map(|row| all_orders.value(row.origin as usize)).collect();
    let accepts_missing_values = step.accepts_missing_values;
    let partial = PartialRows { columns, unsent, old_keys, orders, accepts_missing_values };
    Ok(Some(partial).filter(|partial| partial.unsent.null_count() < partial.unsent.len()))
}
