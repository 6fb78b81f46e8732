//! One table's rows in scratch files: a new one when the columns change or the last is large.

use std::fs::File;
use std::sync::{Arc, Weak};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use skippr_columnar::arrow::Columns;
use skippr_columnar::parquet::{Encodings, RowGroup, Writer, column_chunks_per_file, stitch};
use skippr_connector::{Input, ScratchFolder, changes};
use skippr_error::{Context, Result};
use skippr_schema::Schema;
use skippr_wal::InputRuns;
use skippr_wal::disk::EagerFile;
use tempfile::TempPath;

use crate::committer::SegmentColumns;

const FILE_BYTES: u64 = 128 << 20;
/// Bounds the files that are open while they are joined.
const PARTS_PER_FILE: usize = 128;
/// What an open file counts for. It is more than its buffers take, which bounds their number too.
const OPEN_FILE_BYTES: usize = 1 << 20;

pub(super) struct Rows {
    pub batch: RecordBatch,
    /// Where they are from, if the log is to record that.
    pub input: Option<Arc<Input>>,
}

pub(crate) struct Part {
    pub path: TempPath,
    pub contents: Contents,
}

pub(crate) struct Contents {
    pub rows: u64,
    pub has_changes: bool,
    pub bookkeeping: u64,
    pub inputs: InputRuns,
    bytes: u64,
    row_groups: usize,
    /// Only the table's latest is kept, since thousands of tables may each have had several.
    schema: Weak<arrow_schema::Schema>,
}

#[derive(Default)]
pub(super) struct Parts {
    closed: Vec<Part>,
    open: Option<OpenPart>,
    /// Rows that are not encoded yet, with their table's columns.
    waiting: Option<(Vec<Rows>, Arc<Columns>)>,
    /// The columns of the last rows, whether those were changes, and the schema of a file for them.
    /// It is costly to make and to keep, so parts share it.
    last: Option<(Arc<Columns>, bool, SchemaRef)>,
}

/// It gets its file only with its first row group, so thousands of small tables hold none open.
struct OpenPart {
    contents: Contents,
    schema: SchemaRef,
    width: usize,
    group: RowGroup,
    file: Option<(Box<Writer<EagerFile>>, TempPath)>,
}

impl OpenPart {
    fn new(schema: SchemaRef, has_changes: bool, width: usize) -> Self {
        let (rows, bookkeeping, inputs, bytes, row_groups) = Default::default();
        Self {
            group: RowGroup::new(&schema, Encodings::Basic),
            contents: Contents {
                rows,
                has_changes,
                bookkeeping,
                inputs,
                bytes,
                row_groups,
                schema: Arc::downgrade(&schema),
            },
            schema,
            width,
            file: None,
        }
    }

    fn write(&mut self, all: &[Rows], scratch: &ScratchFolder) -> Result<()> {
        let batches: Vec<RecordBatch> = all.iter().map(|rows| rows.batch.clone()).collect();
        let mut rest = self.group.write(&batches).context(|| scratch.write_failure())?;
        while !rest.is_empty() {
            self.end_row_group(scratch)?;
            rest = self.group.write(&rest).context(|| scratch.write_failure())?;
        }
        let Contents { rows, has_changes, bookkeeping, inputs, .. } = &mut self.contents;
        for Rows { batch, input } in all {
            *rows += batch.num_rows() as u64;
            *bookkeeping += if *has_changes { changes::count_bookkeeping(batch) } else { 0 };
            input.iter().for_each(|input| inputs.push(&input.name, batch.num_rows() as u64));
        }
        if self.group.is_full() { self.end_row_group(scratch) } else { Ok(()) }
    }

    fn end_row_group(&mut self, scratch: &ScratchFolder) -> Result<()> {
        self.file = Some(self.file_with_all_rows(scratch)?);
        Ok(())
    }

    fn file_with_all_rows(
        &mut self,
        scratch: &ScratchFolder,
    ) -> Result<(Box<Writer<EagerFile>>, TempPath)> {
        let (mut writer, path) = match self.file.take() {
            Some(file) => file,
            None => {
                let (file, path) = scratch.file()?.into_parts();
                let writer = Writer::new(EagerFile::new(file), &self.schema);
                (Box::new(writer.context(|| scratch.write_failure())?), path)
            }
        };
        writer.append(&mut self.group).context(|| scratch.write_failure())?;
        (self.contents.bytes, self.contents.row_groups) = (writer.bytes(), writer.row_groups());
        Ok((writer, path))
    }

    /// Whether it could not take another row group.
    fn is_full(&self) -> bool {
        self.contents.bytes >= FILE_BYTES
            || (self.contents.row_groups + 1) * self.width > column_chunks_per_file()
    }

    fn close(mut self, scratch: &ScratchFolder) -> Result<Part> {
        let (writer, path) = self.file_with_all_rows(scratch)?;
        writer.finish().context(|| scratch.write_failure())?;
        Ok(Part { path, contents: self.contents })
    }
}

impl Parts {
    /// The batch has these columns, and those of changes if it holds that. All rows between two
    /// calls of [`Parts::encode`] must have the same.
    pub fn push(&mut self, rows: Rows, columns: &Arc<Columns>) {
        self.waiting.get_or_insert_with(|| (Vec::new(), columns.clone())).0.push(rows);
    }

    pub fn encode(&mut self, scratch: &ScratchFolder) -> Result<()> {
        let Some((all, columns)) = self.waiting.take() else { return Ok(()) };
        let are_plain_rows = changes::has_change_columns(&columns.stored);
        let has_changes = |rows: &Rows| {
            !are_plain_rows && rows.batch.column_by_name(changes::OPERATION).is_some()
        };
        for alike in all.chunk_by(|a, b| has_changes(a) == has_changes(b)) {
            let open = self.open_for(&columns, has_changes(&alike[0]), scratch)?;
            open.write(alike, scratch)?;
            if open.file.is_some() && open.is_full() {
                self.close(scratch)?;
            }
        }
        Ok(())
    }

    fn open_for(
        &mut self,
        columns: &Arc<Columns>,
        has_changes: bool,
        scratch: &ScratchFolder,
    ) -> Result<&mut OpenPart> {
        let is_current = |(known, had_changes, _): &(Arc<Columns>, bool, SchemaRef)| {
            Arc::ptr_eq(known, columns) && *had_changes == has_changes
        };
        let schema = match self.last.take().filter(is_current) {
            Some((.., schema)) => schema,
            None => SegmentColumns::of(&columns.stored, has_changes).parquet,
        };
        if self
            .open
            .as_ref()
            .is_some_and(|open| open.contents.has_changes != has_changes || open.schema != schema)
        {
            self.close(scratch)?;
        }
        let open =
            self.open.get_or_insert_with(|| OpenPart::new(schema, has_changes, columns.width));
        self.last = Some((columns.clone(), has_changes, open.schema.clone()));
        Ok(open)
    }

    /// What [`Parts::free_memory`] can free, in one call or in two.
    pub fn memory(&self) -> usize {
        let Some(OpenPart { group, file, .. }) = &self.open else { return 0 };
        group.memory() + file.as_ref().map_or(0, |(writer, _)| OPEN_FILE_BYTES + writer.memory())
    }

    pub fn free_memory(&mut self, scratch: &ScratchFolder) -> Result<()> {
        if let Some(open) =
            self.open.as_mut().filter(|open| open.group.memory() > 4 * OPEN_FILE_BYTES)
        {
            open.end_row_group(scratch)?;
            if !open.is_full() {
                return Ok(());
            }
        }
        self.close(scratch)
    }

    fn close(&mut self, scratch: &ScratchFolder) -> Result<()> {
        self.closed.extend(self.open.take().map(|open| open.close(scratch)).transpose()?);
        Ok(())
    }

    pub fn append(&mut self, later: Parts, scratch: &ScratchFolder) -> Result<()> {
        self.close(scratch)?;
        self.closed.extend(later.closed);
        (self.open, self.last) = (later.open, later.last.or(self.last.take()));
        Ok(())
    }

    /// As few files as their size allows, all with the columns of `schema`.
    pub fn finish(mut self, schema: &Schema, scratch: &ScratchFolder) -> Result<Vec<Part>> {
        self.close(scratch)?;
        let (mut groups, width): (Vec<Vec<Part>>, _) = (Vec::new(), schema.width());
        for part in self.closed {
            let has_room = |group: &&mut Vec<Part>| {
                let all = || group.iter().chain([&part]).map(|part| &part.contents);
                group[0].contents.has_changes == part.contents.has_changes
                    && group.len() < PARTS_PER_FILE
                    && all().map(|contents| contents.bytes).sum::<u64>() <= FILE_BYTES
                    && all().map(|contents| contents.row_groups).sum::<usize>() * width
                        <= column_chunks_per_file()
            };
            match groups.last_mut().filter(has_room) {
                Some(group) => group.push(part),
                None => groups.push(vec![part]),
            }
        }
        groups.into_iter().map(|group| join(group, schema, scratch)).collect()
    }
}

fn join(mut parts: Vec<Part>, table: &Schema, scratch: &ScratchFolder) -> Result<Part> {
    let SegmentColumns { parquet: schema, has_changes, .. } =
        SegmentColumns::of(table, parts[0].contents.has_changes);
    if parts.len() == 1 && parts[0].contents.schema.upgrade().is_some_and(|had| had == schema) {
        return Ok(parts.remove(0));
    }
    let (file, path) = scratch.file()?.into_parts();
    let files: std::io::Result<Vec<File>> =
        parts.iter().map(|part| File::open(&part.path)).collect();
    files
        .and_then(|files| stitch(&files, &schema, EagerFile::new(file)))
        .context(|| scratch.write_failure())?;
    let all = || parts.iter().map(|part| &part.contents);
    let contents = Contents {
        rows: all().map(|part| part.rows).sum(),
        has_changes,
        bookkeeping: all().map(|part| part.bookkeeping).sum(),
        inputs: all().flat_map(|part| part.inputs.covering(part.rows)).collect(),
        bytes: all().map(|part| part.bytes).sum(),
        row_groups: all().map(|part| part.row_groups).sum(),
        schema: Weak::new(),
    };
    Ok(Part { path, contents })
}
