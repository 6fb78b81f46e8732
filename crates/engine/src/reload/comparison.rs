//! Looks at the rows that have landed, where the log alone cannot vouch for a deletion.

use std::collections::{HashMap, HashSet};

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use serde_json::Value;
use skippr_columnar::arrow::{self, conform};
use skippr_columnar::print::Printer;
use skippr_connector::{lineage, read_segments};
use skippr_error::{Error, Result};
use skippr_schema::{Field, Schema, Type, retyped};
use skippr_wal::{QueueId, Segment};
use xxhash_rust::xxh3::xxh3_64;

use super::Reload;
use crate::exposure::is_hash;
use crate::read::Dataset;

impl Reload<'_> {
    fn each_landed(
        &self,
        id: &QueueId,
        mut take: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let dataset = Dataset::open(self.pipeline)?;
        let mut rows = dataset.rows_in(id, &self.silent)?;
        rows.batches.try_for_each(|batch| take(batch?))
    }

    /// How many rows the table has, whoever has put them there.
    pub(super) fn count_landed(&self, id: &QueueId) -> Result<u64> {
        let dataset = Dataset::open(self.pipeline)?;
        dataset.rows_in(id, &self.silent).map(|rows| rows.total)
    }

    /// How many rows of the table have no partner among `new_rows`. They are compared by the columns
    /// that the reload leaves as they were, and each new row is the partner of one at most.
    pub(super) fn count_unmatched(
        &self,
        id: &QueueId,
        [old, new]: [&Schema; 2],
        new_rows: &[Segment],
    ) -> Result<u64> {
        let namespace = id.namespace().unwrap_or_default();
        let siblings = |schema: &Schema, name: &String| -> Vec<String> {
            let all = schema.fields.iter().filter(|other| other.sibling_of.as_ref() == Some(name));
            all.map(|sibling| sibling.name.clone()).collect()
        };
        let is_comparable = |field: &&Field| {
            let primary = field.sibling_of.as_ref().unwrap_or(&field.name);
            field.ty != Type::Null
                && siblings(old, primary) == siblings(new, primary)
                && !lineage::is_lineage(primary)
                && !self.pipeline.transforms.of(namespace).sets_values_within(primary)
        };
        let in_common_type = |field: &Field| {
            let was = old.fields.iter().find(|was| was.name == field.name)?;
            let holds_both = |one: &&Field| was.surely_fits(&one.ty) && field.surely_fits(&one.ty);
            let is_same_struct = matches!((&was.ty, &field.ty), (Type::Struct(_), Type::Struct(_)))
                && retyped(&Schema::new(vec![was.clone()]), &Schema::new(vec![field.clone()]))
                    .is_empty();
            [was, field].into_iter().find(holds_both).or(is_same_struct.then_some(was)).cloned()
        };
        let columns = Schema::new(
            new.fields.iter().filter(is_comparable).filter_map(in_common_type).collect(),
        );
        let (mut partners, mut unmatched) = (HashMap::<u64, u64>::new(), 0);
        for batch in read_segments(new_rows, self.pipeline.storage.store(), &columns) {
            row_hashes(&batch?, &columns)?.for_each(|hash| *partners.entry(hash).or_default() += 1);
        }
        let lost = self.columns_that_source_has_lost(namespace, old, new);
        self.each_landed(id, |batch| {
            let lost: Vec<_> = lost.iter().filter_map(|name| batch.column_by_name(name)).collect();
            for (row, hash) in row_hashes(&batch, &columns)?.enumerate() {
                let is_whole = lost.iter().all(|values| values.is_null(row));
                match partners.get_mut(&hash).filter(|left| **left > 0 && is_whole) {
                    Some(left) => *left -= 1,
                    None => unmatched += 1,
                }
            }
            Ok(())
        })?;
        Ok(unmatched)
    }

    /// The columns that a database has dropped, as against those that today's config leaves out.
    pub(super) fn columns_that_source_has_lost<'s>(
        &self,
        namespace: &str,
        old: &'s Schema,
        new: &Schema,
    ) -> Vec<&'s str> {
        let transform = self.pipeline.transforms.of(namespace);
        let is_lost = |field: &&Field| {
            let is_read = |now: &Field| now.name == field.name && now.ty != Type::Null;
            self.pipeline.source.capabilities().declares_tables
                && field.loaded
                && field.sibling_of.is_none()
                && !lineage::is_lineage(&field.name)
                && !transform.sets_values_of(&field.name)
                && !transform.moves(field)
                && !new.fields.iter().any(is_read)
        };
        old.fields.iter().filter(is_lost).map(|field| &*field.name).collect()
    }

    /// How many rows of the table name each input in their lineage.
    pub(super) fn count_by_lineage(&self, id: &QueueId) -> Result<HashMap<String, u64>> {
        let mut counts = HashMap::new();
        self.each_landed(id, |batch| {
            let names = batch
                .column_by_name(lineage::SOURCE)
                .and_then(|names| names.as_string_opt::<i32>());
            for name in names.into_iter().flatten().flatten() {
                match counts.get_mut(name) {
                    Some(count) => *count += 1,
                    None => _ = counts.insert(name.to_owned(), 1),
                }
            }
            Ok(())
        })?;
        Ok(counts)
    }

    /// Whether a key column has gained or lost its hashing, or has another key for it.
    pub(super) fn is_hashed_otherwise(
        &self,
        id: &QueueId,
        column: &str,
        old: &Schema,
        new_rows: &[Segment],
    ) -> Result<bool> {
        let is_hashed =
            self.pipeline.transforms.of(id.namespace().unwrap_or_default()).hashes(column);
        let Some(field) = old.fields.iter().find(|field| field.name == column && field.loaded)
        else {
            return Ok(false);
        };
        if field.ty != Type::String {
            return Ok(is_hashed);
        }
        let (mut hashes, mut has_plain_keys) = (HashSet::new(), false);
        self.each_landed(id, |batch| {
            for key in batch[column].as_string::<i32>().iter().flatten() {
                has_plain_keys |= !is_hash(key);
                hashes.extend(is_hash(key).then(|| xxh3_64(key.as_bytes())));
            }
            Ok(())
        })?;
        if has_plain_keys || hashes.is_empty() {
            return Ok(is_hashed && has_plain_keys);
        }
        let keys = Schema::new(vec![field.clone()]);
        for batch in read_segments(new_rows, self.pipeline.storage.store(), &keys) {
            let batch = batch?;
            let mut keys = batch[column].as_string::<i32>().iter().flatten();
            if keys.any(|key| hashes.contains(&xxh3_64(key.as_bytes()))) {
                return Ok(false);
            }
        }
        Ok(!new_rows.is_empty())
    }
}

fn row_hashes(batch: &RecordBatch, columns: &Schema) -> Result<impl Iterator<Item = u64> + use<>> {
    let failure = |cause| Error::state("cannot compare the rows").cause(cause);
    let batch = conform(batch, &arrow::schema(columns)).map_err(failure)?;
    let (printers, mut text) = (Printer::of_columns(&batch).map_err(failure)?, Vec::new());
    let hash = |row| {
        text.clear();
        for (printer, field) in printers.iter().zip(&columns.fields) {
            let start = text.len();
            printer.json(row, &mut text);
            // A warehouse may give JSON back with its keys in another order.
            if field.ty.contains(|ty| matches!(ty, Type::Json | Type::Map(..)))
                && let Ok(mut value) = serde_json::from_slice::<Value>(&text[start..])
            {
                value.sort_all_objects();
                text.splice(start.., value.to_string().into_bytes());
            }
            text.push(b',');
        }
        xxh3_64(&text)
    };
    Ok((0..batch.num_rows()).map(hash).collect::<Vec<_>>().into_iter())
}
