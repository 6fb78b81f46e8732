//! Adds data files to a transaction.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use iceberg::spec::{DataFileBuilder, NestedField, Struct, TableMetadata};
use skippr_columnar::parquet::{Footer, Writer, stitch};
use skippr_connector::{Batches, Load, ScratchFolder};
use skippr_error::{Context, Error, Result};

use super::Transaction;
use super::contents::{Body, Contents, DataFileState, FileId, Partition};
use super::manifests::Entry;
use super::naming::FileNames;
use crate::catalog::number;
use crate::parquet::{FileSource, ParquetFile, describe};
use crate::partitions::each_partition;
use crate::schema::{Columns, find_forbidden_null};
use crate::storage::Storage;

const TARGET_BYTES: u64 = 128 << 20;
/// Segments below this size are joined, where a load has several.
const SMALL_SEGMENT_BYTES: u64 = 1 << 20;
/// The writer shares this much among the cores at a time.
const ROUND_BYTES: usize = 8 << 20;

/// The size at which a data file ends.
pub(crate) fn target_bytes(table: &TableMetadata) -> u64 {
    number(table, "write.target-file-size-bytes").unwrap_or(TARGET_BYTES)
}

impl<'a> Transaction<'a> {
    /// Counts a load's segments among the files, so that their rows can be read and deleted as any
    /// others. [`Transaction::store_segments`] must follow.
    pub fn add_segments(&mut self, load: &'a Load) -> Result<Range<FileId>> {
        let (first, spec) =
            (self.contents.files.len() as FileId, self.metadata.default_partition_spec());
        for segment in load.segments.iter().filter(|segment| segment.rows > 0) {
            let partition = (spec.spec_id(), spec.fields().iter().map(|_| None).collect());
            let (size, body) = ((segment.rows, segment.bytes), Body::Segment(segment, load.store));
            self.contents.files.push(DataFileState::new(
                self.names.next_parquet(),
                size,
                partition,
                body,
            )?);
        }
        Ok(first..self.contents.files.len() as FileId)
    }

    /// A segment is taken as it is, unless its rows must be sorted into partitions, checked, or
    /// mostly left out.
    pub fn store_segments(&mut self, segments: Range<FileId>) -> Result<()> {
        let must_decode = !self.metadata.default_partition_spec().is_unpartitioned()
            || self
                .metadata
                .current_schema()
                .as_struct()
                .fields()
                .iter()
                .any(|it| has_required(it));
        let (are_several, mut waiting) = (segments.len() > 1, Vec::new());
        for id in segments {
            let file = self.contents.file(id);
            let is_whole = file.new_deletes.len() * 10 <= u64::from(file.rows);
            let is_small = are_several && file.bytes < SMALL_SEGMENT_BYTES;
            if must_decode || !is_whole || is_small || !self.adopt(id)? {
                waiting.push(id);
            }
        }
        self.rewrite(&waiting)
    }

    /// Stores a segment without decoding the columns that the table can take as they are.
    fn adopt(&mut self, id: FileId) -> Result<bool> {
        let state = self.contents.file(id);
        let Body::Segment(segment, store) = state.body else { return Ok(false) };
        let (location, partition) = (state.location.clone(), state.partition.clone());
        let (mut file, mut original) = (segment.open(store)?, segment.local_path(store));
        let failure = || format!("cannot read {}", segment.locate(store));
        // A segment of an earlier release may have delta encodings, which Spark refuses.
        if !Footer::of(&file).context(failure)?.is_basic() {
            return Ok(false);
        }
        let file_schema = self.open_local(&location, &file)?.schema().clone();
        let wanted = self.columns.select(file_schema.fields().iter().map(|field| field.name()));
        if wanted.is_empty() {
            return Ok(false);
        }
        if wanted.numbered.fields() != file_schema.fields() {
            let stitched = self.scratch.file()?.into_file();
            match stitch(&[file], &wanted.numbered, &stitched) {
                // Decoding the rows will name the column whose value does not fit.
                Err(error) if error.raw_os_error().is_none() => return Ok(false),
                result => result.context(|| self.scratch.write_failure())?,
            }
            (file, original) = (stitched, None);
        }
        let description =
            describe(&self.open_local(&location, &file)?, self.metadata.current_schema());
        self.written.push(location.clone());
        self.contents.table.storage.store(&location, &file, original.as_deref())?;
        self.contents.files[id as usize].body = Body::Stored(entry_of(description, &partition)?);
        Ok(true)
    }

    fn open_local(&self, location: &str, file: &File) -> Result<ParquetFile> {
        let source = file.try_clone().and_then(FileSource::of);
        ParquetFile::open(location, source.context(|| self.scratch.write_failure())?)
    }

    /// Replaces files by new ones with their live rows.
    pub fn rewrite(&mut self, files: &[FileId]) -> Result<()> {
        let columns = self.columns.clone();
        self.rewrite_as(files, &columns, Ok)
    }

    /// The same, where `change` makes rows of the table from those that were read as `columns`.
    pub fn rewrite_as(
        &mut self,
        files: &[FileId],
        columns: &Columns,
        change: impl Fn(RecordBatch) -> Result<RecordBatch>,
    ) -> Result<()> {
        let (mut writer, contents) = self.writer();
        let rows = files.iter().flat_map(|&id| contents.read_live(id, columns));
        let added = writer.write(Box::new(rows.map(|batch| change(batch?))))?;
        files.iter().for_each(|&id| self.remove_file(id));
        self.contents.files.extend(added);
        Ok(())
    }

    /// `rows` have all of the table's columns.
    pub fn append(&mut self, rows: Batches) -> Result<()> {
        self.writer().0.write(rows).map(|added| self.contents.files.extend(added))
    }

    fn writer(&mut self) -> (DataWriter<'_>, &Contents<'a>) {
        let Self { metadata, columns, scratch, contents, names, written, .. } = self;
        let storage = &*contents.table.storage;
        (DataWriter { metadata, columns, scratch, storage, names, written }, contents)
    }
}

/// The parts of a transaction that writing needs, so that the others can be read meanwhile.
struct DataWriter<'t> {
    metadata: &'t TableMetadata,
    columns: &'t Columns,
    scratch: &'t ScratchFolder,
    storage: &'t dyn Storage,
    names: &'t mut FileNames,
    written: &'t mut Vec<String>,
}

impl DataWriter<'_> {
    fn write(&mut self, rows: Batches) -> Result<Vec<DataFileState<'static>>> {
        let (metadata, mut added) = (self.metadata, Vec::new());
        let fields = metadata.current_schema().as_struct().fields();
        let rows = rows.filter(|batch| !batch.as_ref().is_ok_and(|it| it.num_rows() == 0));
        let mut rows = rows
            .map(|batch| {
                match find_forbidden_null(
                    fields,
                    batch.as_ref().map_err(Error::clone)?.columns(),
                    None,
                ) {
                    None => batch,
                    Some(name) => Err(Error::data(format!(
                        "its column \"{name}\" is required, and a row has no value for it"
                    ))
                    .fix("make the column optional; the rows wait in the WAL")),
                }
            })
            .peekable();
        if rows.peek().is_none() {
            return Ok(added);
        }
        each_partition(metadata, self.columns, Box::new(rows), self.scratch, |values, rows| {
            let mut rows = rows.peekable();
            while rows.peek().is_some() {
                added.push(self.write_file(&values, &mut rows)?);
            }
            Ok(())
        })?;
        Ok(added)
    }

    /// Takes rows until the file is large enough.
    fn write_file(
        &mut self,
        values: &Struct,
        rows: &mut impl Iterator<Item = Result<RecordBatch>>,
    ) -> Result<DataFileState<'static>> {
        let (file, target) = (self.scratch.file()?, target_bytes(self.metadata));
        let mut encode = || {
            let mut out = BufWriter::with_capacity(128 << 10, file.as_file());
            let mut writer = Writer::new(&mut out, &self.columns.numbered)?;
            let (mut round, mut bytes) = (Vec::new(), 0);
            for batch in rows.by_ref() {
                let batch = batch.map_err(io::Error::other)?;
                bytes += batch.get_array_memory_size();
                round.push(batch);
                if bytes >= ROUND_BYTES {
                    writer.write(&std::mem::take(&mut round))?;
                    bytes = 0;
                    if writer.bytes() >= target {
                        break;
                    }
                }
            }
            writer.write(&round).and_then(|()| writer.finish())?;
            out.flush().and_then(|()| file.as_file().try_clone()).and_then(FileSource::of)
        };
        let (source, location) =
            (encode().context(|| self.scratch.write_failure())?, self.names.next_parquet());
        let description =
            describe(&ParquetFile::open(&location, source)?, self.metadata.current_schema());
        self.written.push(location.clone());
        self.storage.store(&location, file.as_file(), Some(file.path()))?;
        let partition = (self.metadata.default_partition_spec_id(), values.clone());
        let entry = entry_of(description, &partition)?;
        let size = (entry.file.record_count(), entry.file.file_size_in_bytes());
        DataFileState::new(location, size, partition, Body::Stored(entry))
    }
}

pub(super) fn entry_of(
    mut description: DataFileBuilder,
    (spec_id, values): &Partition,
) -> Result<Entry> {
    let file = description.partition_spec_id(*spec_id).partition(values.clone()).build();
    let file = file.map_err(|cause| Error::state("cannot describe a new file").cause(cause))?;
    Ok(Entry { file: Arc::new(file), spec_id: *spec_id, provenance: None })
}

/// A map's keys do not count, since they are required in every table.
fn has_required(field: &NestedField) -> bool {
    use iceberg::spec::Type::{List, Map, Struct};
    field.required
        || match &*field.field_type {
            Struct(members) => members.fields().iter().any(|member| has_required(member)),
            List(list) => has_required(&list.element_field),
            Map(map) => has_required(&map.value_field),
            _ => false,
        }
}
