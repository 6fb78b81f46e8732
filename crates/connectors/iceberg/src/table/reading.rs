//! Reads a table's rows: all of a file's, or those at some positions.

use std::collections::BTreeMap;

use arrow_array::RecordBatch;
use arrow_select::interleave::interleave_record_batch;
use iceberg::spec::Transform;
use roaring::RoaringBitmap;
use skippr_connector::Batches;
use skippr_error::{Context, Result};

use super::contents::{Body, Contents, FileId, RowId, unsupported};
use super::manifests::Entry;
use crate::errors::arranging;
use crate::parquet::{FileSource, Matching, ParquetFile};
use crate::schema::Columns;

/// About how much memory the rows of one [`Contents::fetch`] may take.
const FETCH_BYTES: u64 = 32 << 20;
/// About how much larger rows are in memory than in a file.
const EXPANSION: u64 = 8;

impl Contents<'_> {
    pub(super) fn open_stored(&self, entry: &Entry) -> Result<ParquetFile> {
        let (location, bytes) = (entry.file.file_path(), entry.file.file_size_in_bytes());
        ParquetFile::open(location, FileSource::open(&self.table.storage, location, bytes)?)
    }

    /// The rows at `positions`, deleted or not.
    pub fn read(
        &self,
        id: FileId,
        columns: &Columns,
        positions: &RoaringBitmap,
    ) -> Result<Batches<'static>> {
        match &self.file(id).body {
            _ if positions.is_empty() => Ok(Box::new(std::iter::empty())),
            Body::Stored(entry) => {
                let file = self.open_stored(entry)?;
                self.require_partition_columns(entry, &file)?;
                file.read(columns, self.matching.clone(), positions)
            }
            Body::Segment(segment, store) => {
                let place = segment.locate(*store);
                let source = FileSource::of(segment.open(*store)?)
                    .context(|| format!("cannot read {place}"))?;
                ParquetFile::open(&place, source)?.read(columns, Matching::ByName, positions)
            }
        }
    }

    /// A file that came from a Hive table has some values only in its partition, and would read as nulls.
    fn require_partition_columns(&self, entry: &Entry, file: &ParquetFile) -> Result<()> {
        let metadata = &self.table.metadata;
        let fields =
            metadata.partition_spec_by_id(entry.spec_id).into_iter().flat_map(|spec| spec.fields());
        let mut filled = fields.zip(entry.file.partition().iter());
        let is_lacking = filled.any(|(field, value)| {
            value.is_some()
                && field.transform == Transform::Identity
                && !entry.file.value_counts().contains_key(&field.source_id)
                && (metadata.current_schema().as_struct().field_by_id(field.source_id))
                    .is_some_and(|source| file.schema().index_of(&source.name).is_err())
        });
        if is_lacking {
            Err(unsupported("files without their partitions' columns"))
        } else {
            Ok(())
        }
    }

    /// The live rows of one file. An error is its only item.
    pub fn read_live(&self, id: FileId, columns: &Columns) -> Batches<'static> {
        let rows = self.live_positions(id).and_then(|live| self.read(id, columns, &live));
        rows.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
    }

    /// These rows in this order, deleted or not. One may be named twice.
    pub fn fetch(&self, rows: &[RowId], columns: &Columns) -> Result<RecordBatch> {
        let mut wanted = BTreeMap::<FileId, RoaringBitmap>::new();
        let mut sorted = rows.to_vec();
        sorted.sort_unstable();
        sorted.dedup();
        for run in sorted.chunk_by(|a, b| a.file == b.file) {
            wanted.insert(run[0].file, run.iter().map(|row| row.position).collect());
        }
        let mut batches = Vec::new();
        for (id, positions) in &wanted {
            self.read(*id, columns, positions)?
                .try_for_each(|batch| batch.map(|it| batches.push(it)))?;
        }
        if batches.is_empty() {
            return Ok(RecordBatch::new_empty(columns.arrow.clone()));
        }
        let places = batches
            .iter()
            .enumerate()
            .flat_map(|(at, batch)| (0..batch.num_rows()).map(move |row| (at, row)));
        let places: Vec<(usize, usize)> = places.collect();
        let order =
            Vec::from_iter(rows.iter().map(|row| places[sorted.partition_point(|it| it < row)]));
        interleave_record_batch(&Vec::from_iter(&batches), &order).map_err(arranging)
    }

    /// How many whole rows may be fetched at once.
    pub fn rows_per_fetch(&self) -> usize {
        let live = self.files.iter().filter(|file| !file.is_removed);
        let (bytes, rows) =
            live.fold((0, 0), |(bytes, rows), it| (bytes + it.bytes, rows + u64::from(it.rows)));
        (FETCH_BYTES / (EXPANSION * bytes / rows.max(1)).max(1)).clamp(64, 200_000) as usize
    }
}
