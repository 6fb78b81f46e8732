//! What a run of changes comes to, so that a sink can apply it as sets of rows.

use std::collections::BTreeSet;

use ahash::AHashMap;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, StringArray, UInt32Array};
use arrow_schema::ArrowError;
use arrow_select::take::{take, take_record_batch};
use skippr_error::{Error, Result};
use skippr_wal::Deletes;

use super::key_bytes::KeyBytes;
use super::step::unreadable;
use super::{CHANGED_AT, ChangeStep, OPERATION, Operation, UNSENT};

/// The effect of a step under its load's write mode. Where deletes are ignored, nothing in it
/// removes a row. Times are in microseconds since 1970.
///
/// A sink applies it in this order:
///
/// 1. If it has a truncate, remove all rows.
/// 2. Complete the `partial` rows from the table as it then is.
/// 3. Remove the rows with the `deleted` keys.
/// 4. Write `rows`, each in the place of any row with its key.
/// 5. Note the `spared` keys. If it has a sweep, remove the rows of all other keys, and forget those.
pub struct NetChanges {
    pub truncated_at: Option<i64>,
    /// It has the key's columns alone. In a history it is empty, since deletions are among `rows`.
    pub deleted: RecordBatch,
    /// When each of those keys went.
    pub deleted_at: ArrayRef,
    /// With the columns of [`Load::columns`](crate::Load::columns). A key is here at most once, and
    /// not among the deleted too. In a history it is here once for each version, in their order.
    pub rows: RecordBatch,
    /// When each row was last changed.
    pub rows_changed_at: ArrayRef,
    /// When each row was deleted, or null. Such a row has its last values if deletes are marked. In
    /// a history it only ends the version before it, and just its key counts.
    pub rows_deleted_at: ArrayRef,
    /// `None` if every row has all of its values.
    pub partial: Option<PartialRows>,
    /// It has the key's columns alone.
    pub spared: RecordBatch,
    pub swept_at: Option<i64>,
}

/// For each of the rows: which values it must take from the table, and from which row there.
pub struct PartialRows {
    /// Every column that any row lacks.
    pub columns: BTreeSet<String>,
    /// Those that each row lacks, as [`UNSENT`] spells them.
    pub unsent: StringArray,
    /// The key under which the table has the row, which differs from its own after a change of key.
    pub old_keys: RecordBatch,
}

impl NetChanges {
    pub fn of(step: &ChangeStep, key: &[String]) -> Result<Self> {
        let failed = |cause| unreadable(step.table, cause);
        let schema = step.changes.schema_ref();
        let columns: Result<Vec<usize>, _> = key.iter().map(|name| schema.index_of(name)).collect();
        let keys = columns.and_then(|columns| step.changes.project(&columns)).map_err(failed)?;
        let key_bytes = KeyBytes::of(&keys).map_err(failed)?;
        let mut folding = NetChangesBuilder {
            step,
            keys: &keys,
            key_bytes: &key_bytes,
            times: step.times(),
            latest: AHashMap::with_capacity(keys.num_rows()),
            outcomes: Vec::new(),
            spared: Vec::new(),
            truncated_at: None,
            swept_at: None,
        };
        folding.fold()?;
        folding.finish().map_err(failed)
    }
}

/// The error for an update that leaves values out, of a row that has none to keep.
pub fn no_row_to_update(table: &str) -> Error {
    Error::data(format!("a change of {table} updates part of a row that the table does not have"))
        .cause("the source did not send the other values, so they cannot be known")
        .fix("restore that row, or empty the table and run `skipprd reset` to copy it again")
}

/// A commit refuses such a change, so it was committed under another key.
fn lacks_key(table: &str, column: &str) -> Error {
    Error::config(format!("a change of {table} has no value in the key column \"{column}\""))
        .cause("the table's key has changed since that change was read")
        .fix("set primary_key to the former key until the changes that wait are delivered")
}

struct NetChangesBuilder<'a> {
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
    deletion: Option<u32>,
    /// The columns that an earlier change has the value of, or with `None`, only the table.
    older: Box<[(usize, Option<u32>)]>,
    /// The change that has the key under which the table has the row.
    origin: u32,
}

impl Outcome {
    fn source_of(&self, column: usize) -> Option<u32> {
        let older = self.older.iter().find(|(older, _)| *older == column);
        older.map_or(Some(self.last), |(_, source)| *source)
    }
}

impl NetChangesBuilder<'_> {
    fn fold(&mut self) -> Result<()> {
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
                Operation::Insert | Operation::Update => {
                    self.write(index, old_key.take().unwrap_or(index), unsent)?
                }
                Operation::Read => {
                    self.write(index, index, unsent)?;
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
    fn write(&mut self, index: u32, before: u32, unsent: Option<&str>) -> Result<()> {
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
                _ => return Err(no_row_to_update(self.step.table)),
            }
        }
        if self.step.deletes != Deletes::Ignore
            && self.key_bytes.get(before) != self.key_bytes.get(index)
        {
            self.delete(before);
        }
        self.put(Outcome { last: index, is_written: true, deletion: None, older, origin });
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
        self.put(Outcome { last: index, is_written: false, deletion, older, origin: index });
    }

    /// Takes the place of the key's latest outcome, unless that is a version of its own.
    fn put(&mut self, outcome: Outcome) {
        let (end, time) =
            (self.outcomes.len() as u32, |row: &Outcome| self.times[row.last as usize]);
        let at = self.latest.entry(self.key_bytes.get(outcome.last)).or_insert(end);
        match self.outcomes.get_mut(*at as usize) {
            Some(earlier) if !self.step.keeps_history || time(earlier) == time(&outcome) => {
                *earlier = outcome
            }
            _ => {
                *at = end;
                self.outcomes.push(outcome);
            }
        }
    }

    fn finish(self) -> Result<NetChanges, ArrowError> {
        let ChangeStep { changes, keeps_history, .. } = self.step;
        drop(self.latest);
        let (rows, deleted): (Vec<&Outcome>, Vec<&Outcome>) =
            self.outcomes.iter().partition(|outcome| outcome.is_written || *keeps_history);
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
            rows_changed_at: take(&changes[CHANGED_AT], &last, None)?,
            rows_deleted_at: take(&changes[CHANGED_AT], &deletions, None)?,
            partial: if mixed.is_empty() { None } else { partial(&rows, changes, self.keys)? },
            spared: take_record_batch(self.keys, &UInt32Array::from(self.spared))?,
            swept_at: self.swept_at,
        })
    }
}

fn partial(
    rows: &[&Outcome],
    changes: &RecordBatch,
    keys: &RecordBatch,
) -> Result<Option<PartialRows>, ArrowError> {
    let (schema, mut columns) = (changes.schema_ref(), BTreeSet::new());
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
    Ok((unsent.null_count() < unsent.len()).then_some(PartialRows { columns, unsent, old_keys }))
}
