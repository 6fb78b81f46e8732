//! Segments between their writing and the commit that names them.

use std::sync::atomic::Ordering;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use skippr_columnar::arrow::{self, Columns};
use skippr_columnar::field_ids::with_ids;
use skippr_columnar::parquet::Writer;
use skippr_connector::changes;
use skippr_error::{Context, Result};
use skippr_schema::Schema;
use skippr_wal::{Replaced, Segment};
use tempfile::NamedTempFile;

use super::Committer;

/// No segment is deleted while this is held. Otherwise a new one would look like garbage until its
/// commit, so hold it until then.
pub(crate) struct Staging<'c>(&'c Committer<'c>);

impl Committer<'_> {
    pub fn stage(&self) -> Staging<'_> {
        self.stagings.fetch_add(1, Ordering::SeqCst);
        Staging(self)
    }
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        self.0.stagings.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Staging<'_> {
    /// Makes a Parquet file durable.
    pub fn put(&self, file: NamedTempFile, rows: u64) -> Result<Segment> {
        self.0.with_log(|log| Ok(log.new_segment()))?.fill(file, rows)
    }

    /// A segment with no rows, which holds a deletion's place in the log.
    pub fn marker(&self, replaced: Replaced) -> Result<Segment> {
        Ok(Segment { replaces: Some(replaced), ..self.empty()? })
    }

    pub fn empty(&self) -> Result<Segment> {
        self.write(std::iter::empty(), &SegmentColumns::of(&Schema::default(), false))
    }

    pub fn write(
        &self,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        columns: &SegmentColumns,
    ) -> Result<Segment> {
        let scratch = self.0.storage.scratch();
        let (file, failure, mut rows) = (scratch.file()?, || scratch.write_failure(), 0);
        let mut writer = Writer::new(file.as_file(), &columns.parquet).context(failure)?;
        let (has_changes, mut bookkeeping) = (columns.has_changes, 0);
        for batch in batches {
            let batch = batch?;
            bookkeeping += if has_changes { changes::count_bookkeeping(&batch) } else { 0 };
            rows += batch.num_rows() as u64;
            writer.write(&[batch]).context(failure)?;
        }
        writer.finish().context(failure)?;
        self.put(file, rows).map(|segment| Segment { has_changes, bookkeeping, ..segment })
    }
}

/// The columns of a segment's file.
#[derive(Clone)]
pub(crate) struct SegmentColumns {
    /// To read the file with.
    pub schema: Schema,
    /// To write it with. It has the fields' ids.
    pub parquet: SchemaRef,
    pub has_changes: bool,
}

impl SegmentColumns {
    pub fn of(table: &Schema, has_changes: bool) -> Self {
        let stored = Columns::of(table).stored;
        let schema = if has_changes { changes::schema_of_segment(&stored) } else { stored };
        Self { parquet: with_ids(&arrow::schema(&schema), &schema), schema, has_changes }
    }
}
