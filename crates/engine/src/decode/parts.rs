//! One table's rows in scratch files: a new one when the columns change or the last is large.

use std::fs::File;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use skippr_columnar::parquet::{Writer, stitch};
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

pub(super) struct Rows {
    pub batch: RecordBatch,
    /// Where they are from, if the log is to record that.
    pub input: Option<Arc<Input>>,
}

pub(crate) struct Part {
    pub path: TempPath,
    pub rows: u64,
    pub has_changes: bool,
    pub bookkeeping: u64,
    pub inputs: InputRuns,
    bytes: u64,
    schema: SchemaRef,
}

#[derive(Default)]
pub(super) struct Parts {
    closed: Vec<Part>,
    open: Option<(Part, Writer<EagerFile>)>,
}

impl Parts {
    /// The batches have the columns of `schema`, and those of changes if they are that.
    pub fn write(&mut self, all: &[Rows], schema: &Schema, scratch: &ScratchFolder) -> Result<()> {
        let are_plain_rows = changes::has_change_columns(schema);
        let has_changes = |rows: &Rows| {
            !are_plain_rows && rows.batch.column_by_name(changes::OPERATION).is_some()
        };
        all.chunk_by(|a, b| has_changes(a) == has_changes(b)).try_for_each(|alike| {
            self.write_alike(alike, SegmentColumns::of(schema, has_changes(&alike[0])), scratch)
        })
    }

    fn write_alike(
        &mut self,
        all: &[Rows],
        columns: SegmentColumns,
        scratch: &ScratchFolder,
    ) -> Result<()> {
        let SegmentColumns { parquet: schema, has_changes, .. } = columns;
        if self
            .open
            .as_ref()
            .is_some_and(|(part, _)| part.schema != schema || part.bytes >= FILE_BYTES)
        {
            self.close(scratch)?;
        }
        let (part, writer) = match &mut self.open {
            Some(open) => open,
            none => {
                let (file, path) = scratch.file()?.into_parts();
                let writer = Writer::new(EagerFile::new(file), &schema)
                    .context(|| scratch.write_failure())?;
                let (rows, bookkeeping, inputs, bytes) = Default::default();
                let part = Part { path, rows, has_changes, bookkeeping, inputs, bytes, schema };
                none.insert((part, writer))
            }
        };
        let batches: Vec<RecordBatch> = all.iter().map(|rows| rows.batch.clone()).collect();
        writer.write(&batches).context(|| scratch.write_failure())?;
        for Rows { batch, input } in all {
            part.rows += batch.num_rows() as u64;
            part.bookkeeping += if has_changes { changes::count_bookkeeping(batch) } else { 0 };
            input.iter().for_each(|input| part.inputs.push(&input.name, batch.num_rows() as u64));
        }
        part.bytes = writer.bytes();
        Ok(())
    }

    pub fn close(&mut self, scratch: &ScratchFolder) -> Result<()> {
        if let Some((part, writer)) = self.open.take() {
            writer.finish().context(|| scratch.write_failure())?;
            self.closed.push(part);
        }
        Ok(())
    }

    pub fn append(&mut self, later: Parts, scratch: &ScratchFolder) -> Result<()> {
        self.close(scratch)?;
        self.closed.extend(later.closed);
        self.open = later.open;
        Ok(())
    }

    /// As few files as their size allows, all with the columns of `schema`.
    pub fn finish(mut self, schema: &Schema, scratch: &ScratchFolder) -> Result<Vec<Part>> {
        self.close(scratch)?;
        let mut groups: Vec<Vec<Part>> = Vec::new();
        for part in self.closed {
            let has_room = |group: &&mut Vec<Part>| {
                let bytes: u64 = group.iter().map(|part| part.bytes).sum();
                group[0].has_changes == part.has_changes
                    && group.len() < PARTS_PER_FILE
                    && bytes + part.bytes <= FILE_BYTES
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
        SegmentColumns::of(table, parts[0].has_changes);
    if parts.len() == 1 && parts[0].schema == schema {
        return Ok(parts.remove(0));
    }
    let (file, path) = scratch.file()?.into_parts();
    let files: std::io::Result<Vec<File>> =
        parts.iter().map(|part| File::open(&part.path)).collect();
    files
        .and_then(|files| stitch(&files, &schema, EagerFile::new(file)))
        .context(|| scratch.write_failure())?;
    Ok(Part {
        path,
        rows: parts.iter().map(|part| part.rows).sum(),
        has_changes,
        bookkeeping: parts.iter().map(|part| part.bookkeeping).sum(),
        inputs: parts.iter().flat_map(|part| part.inputs.covering(part.rows)).collect(),
        bytes: parts.iter().map(|part| part.bytes).sum(),
        schema,
    })
}
