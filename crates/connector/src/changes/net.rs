//! What a run of changes comes to, so that a sink can apply it as sets of rows.

use std::collections::{BTreeSet, HashMap};

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, StringArray, UInt32Array};
use arrow_schema::ArrowError;
use arrow_select::concat::concat_batches;
use arrow_select::take::{take, take_record_batch};
use skippr_columnar::print::Printer;
use skippr_error::{Error, Result};

use super::{OPERATION, Operation, UNSENT, schema_of_segment};
use crate::sink::{Load, read_segments};

/// A step ends once it has this much, so that a load of any size is applied in bounded memory.
const STEP_BYTES: usize = 32 << 20;
const STEP_ROWS: usize = 200_000;

/// The effect of some adjacent changes. Each key is in it at most once.
///
/// A sink applies it in this order:
///
/// 1. If it `truncates`, delete all rows.
/// 2. Complete the `partial` rows from the table as it then is.
/// 3. Delete the rows with the `deleted` keys.
/// 4. Write `rows`, each in the place of any row with its key.
pub struct NetChanges {
    pub truncates: bool,
    /// It has the key's columns alone.
    pub deleted: RecordBatch,
    /// With the columns of [`Load::columns`].
    pub rows: RecordBatch,
    /// `None` if every row has all of its values.
    pub partial: Option<PartialRows>,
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
    /// A load's changes in steps, which must be applied in order and in one transaction.
    pub fn of_load(
        load: &Load,
        key: &[String],
        mut apply: impl FnMut(Self) -> Result<()>,
    ) -> Result<()> {
        let (table, schema) = (&load.id.namespace, schema_of_segment(&load.columns()));
        let mut apply_all = |batches: &[RecordBatch]| {
            let Some(first) = batches.first() else { return Ok(()) };
            let changes = concat_batches(first.schema_ref(), batches)
                .map_err(|cause| unreadable(table, cause))?;
            apply(Self::of(&changes, key, table)?)
        };
        let (mut step, mut bytes, mut rows) = (Vec::new(), 0, 0);
        for batch in read_segments(load.segments, load.store, &schema) {
            let batch = batch?;
            let last = batch[OPERATION].as_string::<i32>().iter().next_back().flatten();
            let ends_whole = last != Some(Operation::OldKey.name());
            (bytes, rows) = (bytes + batch.get_array_memory_size(), rows + batch.num_rows());
            step.push(batch);
            if ends_whole && (bytes >= STEP_BYTES || rows >= STEP_ROWS) {
                apply_all(&std::mem::take(&mut step))?;
                (bytes, rows) = (0, 0);
            }
        }
        apply_all(&step)
    }

    /// `changes` has the columns of a segment of changes.
    pub fn of(changes: &RecordBatch, key: &[String], table: &str) -> Result<Self> {
        let failed = |cause| unreadable(table, cause);
        let schema = changes.schema_ref();
        let key: Vec<usize> = key
            .iter()
            .map(|name| schema.index_of(name))
            .collect::<Result<_, _>>()
            .map_err(failed)?;
        let width = schema.index_of(OPERATION).map_err(failed)?;
        let (keys, values) = (changes.project(&key), changes.project(&Vec::from_iter(0..width)));
        let mut folding = NetChangesBuilder {
            keys: keys.map_err(failed)?,
            values: values.map_err(failed)?,
            truncates: false,
            outcomes: HashMap::new(),
        };
        folding.fold(changes, table)?;
        folding.finish().map_err(failed)
    }
}

/// The error for an update that leaves values out, of a row that has none to keep.
pub fn no_row_to_update(table: &str) -> Error {
    Error::data(format!("a change of {table} updates part of a row that the table does not have"))
        .cause("the source did not send the other values, so they cannot be known")
        .fix("restore that row, or empty the table and run `skipprd reset` to copy it again")
}

fn unreadable(table: &str, cause: ArrowError) -> Error {
    Error::state(format!("cannot read the changes of {table}")).cause(cause)
}

struct NetChangesBuilder {
    keys: RecordBatch,
    values: RecordBatch,
    truncates: bool,
    /// By the key as JSON.
    outcomes: HashMap<Vec<u8>, Outcome>,
}

/// Each number is the index of a change.
enum Outcome {
    Deleted(u32),
    Written(Row),
}

struct Row {
    /// The last change of the row, which has its key.
    last: u32,
    /// The columns that an earlier change has the value of, or with `None`, only the table.
    older: Vec<(usize, Option<u32>)>,
    /// The change that has the key under which the table has the row.
    origin: u32,
}

impl Row {
    fn source_of(&self, column: usize) -> Option<u32> {
        self.older
            .iter()
            .find(|(older, _)| *older == column)
            .map_or(Some(self.last), |(_, source)| *source)
    }
}

impl NetChangesBuilder {
    fn fold(&mut self, changes: &RecordBatch, table: &str) -> Result<()> {
        let (keys, schema) = (self.keys.clone(), self.values.schema());
        let printer = Printer::of_rows(&keys).map_err(|cause| unreadable(table, cause))?;
        let key_of = |index: u32| {
            let mut text = Vec::new();
            printer.json(index as usize, &mut text);
            text
        };
        let operations = changes[OPERATION].as_string::<i32>().iter();
        let mut old_key = None;
        for ((name, unsent), index) in operations.zip(changes[UNSENT].as_string::<i32>()).zip(0..) {
            match name.and_then(Operation::named) {
                None | Some(Operation::Read | Operation::Present | Operation::Sweep) => {
                    return Err(Error::state(format!(
                        "a change of {table} has no known operation"
                    )));
                }
                Some(Operation::Truncate) => {
                    (self.truncates, self.outcomes) = (true, HashMap::new())
                }
                Some(Operation::Delete) => {
                    drop(self.outcomes.insert(key_of(index), Outcome::Deleted(index)))
                }
                Some(Operation::OldKey) => old_key = Some(index),
                Some(Operation::Insert | Operation::Update) => {
                    // The row leaves its old key. If the key has not changed, it takes that again.
                    let before = old_key.take().unwrap_or(index);
                    let earlier = self.outcomes.insert(key_of(before), Outcome::Deleted(before));
                    let unsent = unsent
                        .unwrap_or_default()
                        .split(',')
                        .filter_map(|name| schema.index_of(name).ok());
                    let (older, origin): (Vec<_>, _) = match earlier {
                        Some(Outcome::Written(row)) => (
                            unsent.map(|column| (column, row.source_of(column))).collect(),
                            row.origin,
                        ),
                        None if !self.truncates => {
                            (unsent.map(|column| (column, None)).collect(), before)
                        }
                        _ if unsent.count() == 0 => (Vec::new(), before),
                        _ => return Err(no_row_to_update(table)),
                    };
                    self.outcomes.insert(
                        key_of(index),
                        Outcome::Written(Row { last: index, older, origin }),
                    );
                }
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<NetChanges, ArrowError> {
        let (mut deleted, mut rows) = (Vec::new(), Vec::new());
        for outcome in self.outcomes.into_values() {
            match outcome {
                Outcome::Deleted(index) => deleted.push(index),
                Outcome::Written(row) => rows.push(row),
            }
        }
        deleted.sort_unstable();
        rows.sort_unstable_by_key(|row| row.last);
        let schema = self.values.schema();
        let column = |(column, values): (usize, &ArrayRef)| {
            take(
                values,
                &rows.iter().map(|row| row.source_of(column)).collect::<UInt32Array>(),
                None,
            )
        };
        let arrays =
            self.values.columns().iter().enumerate().map(column).collect::<Result<_, _>>()?;

        let mut columns = BTreeSet::new();
        let unsent = |row: &Row| {
            let lacking = row.older.iter().filter(|(_, source)| source.is_none());
            let names: Vec<&str> =
                lacking.map(|&(column, _)| schema.field(column).name().as_str()).collect();
            columns.extend(names.iter().map(|&name| name.to_owned()));
            (!names.is_empty()).then(|| format!(",{},", names.join(",")))
        };
        let unsent: StringArray = rows.iter().map(unsent).collect();
        let origins = UInt32Array::from_iter_values(rows.iter().map(|row| row.origin));
        let old_keys = take_record_batch(&self.keys, &origins)?;
        Ok(NetChanges {
            truncates: self.truncates,
            deleted: take_record_batch(&self.keys, &UInt32Array::from(deleted))?,
            rows: RecordBatch::try_new(schema, arrays)?,
            partial: (unsent.null_count() < unsent.len()).then_some(PartialRows {
                columns,
                unsent,
                old_keys,
            }),
        })
    }
}
