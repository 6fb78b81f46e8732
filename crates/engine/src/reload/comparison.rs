//! Looks at the rows that have landed, where the log alone cannot vouch for a deletion.

use std::collections::HashMap;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use skippr_columnar::arrow::{self, conform};
use skippr_columnar::print::Printer;
use skippr_connector::{lineage, read_segments};
use skippr_error::{Error, Result};
use skippr_schema::{Field, Schema, Type};
use skippr_wal::{Segment, TableId};
use xxhash_rust::xxh3::xxh3_64;

use super::Reload;
use crate::read::Dataset;

/// The length of a hashed value.
const HASH_CHARS: usize = 64;

impl Reload<'_> {
    fn each_landed(
        &self,
        namespace: &str,
        mut take: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let dataset = Dataset::open(self.pipeline)?;
        let mut rows = dataset.rows(&TableId::Rows(namespace.into()), &self.silent)?;
        rows.batches.try_for_each(|batch| take(batch?))
    }

    /// How many rows the table has, whoever has put them there.
    pub(super) fn count_landed(&self, namespace: &str) -> Result<u64> {
        let dataset = Dataset::open(self.pipeline)?;
        dataset.rows(&TableId::Rows(namespace.into()), &self.silent).map(|rows| rows.total)
    }

    /// How many rows of the table have no partner among `new_rows`. They are compared by the columns
    /// that the reload leaves as they were, and each new row is the partner of one at most.
    pub(super) fn count_unmatched(
        &self,
        namespace: &str,
        [old, new]: [&Schema; 2],
        new_rows: &[Segment],
    ) -> Result<u64> {
        let is_comparable = |field: &&Field| {
            let has_sibling = |schema: &Schema| {
                schema.fields.iter().any(|other| other.sibling_of.as_ref() == Some(&field.name))
            };
            // A warehouse may respell nested values.
            let is_scalar = !matches!(
                field.ty,
                Type::Null | Type::Json | Type::Struct(_) | Type::Array(_) | Type::Map(..)
            );
            is_scalar
                && field.sibling_of.is_none()
                && !has_sibling(old)
                && !has_sibling(new)
                && !lineage::is_lineage(&field.name)
                && !self.pipeline.sets_values_of(&field.name)
        };
        let in_common_type = |field: &Field| {
            let was = old.fields.iter().find(|was| was.name == field.name)?;
            let holds_both = |one: &&Field| was.surely_fits(&one.ty) && field.surely_fits(&one.ty);
            [was, field].into_iter().find(holds_both).cloned()
        };
        let columns = Schema::new(
            new.fields.iter().filter(is_comparable).filter_map(in_common_type).collect(),
        );
        let (mut partners, mut unmatched) = (HashMap::<u64, u64>::new(), 0);
        for batch in read_segments(new_rows, self.pipeline.storage.store(), &columns) {
            row_hashes(&batch?, &columns)?.for_each(|hash| *partners.entry(hash).or_default() += 1);
        }
        self.each_landed(namespace, |batch| {
            for hash in row_hashes(&batch, &columns)? {
                match partners.get_mut(&hash).filter(|left| **left > 0) {
                    Some(left) => *left -= 1,
                    None => unmatched += 1,
                }
            }
            Ok(())
        })?;
        Ok(unmatched)
    }

    /// How many rows of the table name each input in their lineage.
    pub(super) fn count_by_lineage(&self, namespace: &str) -> Result<HashMap<String, u64>> {
        let mut counts = HashMap::new();
        self.each_landed(namespace, |batch| {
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

    /// Whether the column has a value that cannot be a hash.
    pub(super) fn has_plain_values(&self, namespace: &str, column: &str) -> Result<bool> {
        let mut is_found = false;
        self.each_landed(namespace, |batch| {
            is_found |= batch.column_by_name(column).is_some_and(|values| {
                let texts = values.as_string_opt::<i32>();
                texts
                    .is_none_or(|texts| texts.iter().flatten().any(|text| text.len() != HASH_CHARS))
            });
            Ok(())
        })?;
        Ok(is_found)
    }
}

fn row_hashes(batch: &RecordBatch, columns: &Schema) -> Result<impl Iterator<Item = u64> + use<>> {
    let failure = |cause| Error::state("cannot compare the rows").cause(cause);
    let batch = conform(batch, &arrow::schema(columns)).map_err(failure)?;
    let (printers, mut text) = (Printer::of_columns(&batch).map_err(failure)?, Vec::new());
    let hash = |row| {
        text.clear();
        for printer in &printers {
            printer.json(row, &mut text);
            text.push(b',');
        }
        xxh3_64(&text)
    };
    Ok((0..batch.num_rows()).map(hash).collect::<Vec<_>>().into_iter())
}
