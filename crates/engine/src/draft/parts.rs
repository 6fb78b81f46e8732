//! One table's rows in scratch files: a new one when the columns change or the last is large.

use std::fs::File;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use skippr_error::{Context, Result};
use skippr_formats::arrow::Columns;
use skippr_formats::parquet::{Writer, stitch};
use skippr_wal::disk::EagerFile;
use tempfile::TempPath;

use crate::home::Home;

const FILE_BYTES: u64 = 128 << 20;
/// Bounds the files that are open while they are joined.
const PARTS_PER_FILE: usize = 128;

pub(crate) struct Part {
    pub path: TempPath,
    pub rows: u64,
    bytes: u64,
    schema: SchemaRef,
}

#[derive(Default)]
pub(super) struct Parts {
    closed: Vec<Part>,
    open: Option<(Part, Writer<EagerFile>)>,
}

impl Parts {
    pub fn write(&mut self, batches: &[RecordBatch], home: &Home) -> Result<()> {
        let Some(schema) = batches.first().map(RecordBatch::schema) else { return Ok(()) };
        let goes_on = |part: &Part| part.schema == schema && part.bytes < FILE_BYTES;
        if self.open.as_ref().is_some_and(|(part, _)| !goes_on(part)) {
            self.close(home)?;
        }
        let (part, writer) = match &mut self.open {
            Some(open) => open,
            none => {
                let (file, path) = home.scratch_file()?.into_parts();
                let writer =
                    Writer::new(EagerFile::new(file), &schema).context(|| home.write_failure())?;
                none.insert((Part { path, rows: 0, bytes: 0, schema }, writer))
            }
        };
        writer.write(batches).context(|| home.write_failure())?;
        part.rows += batches.iter().map(|batch| batch.num_rows() as u64).sum::<u64>();
        part.bytes = writer.bytes();
        Ok(())
    }

    pub fn close(&mut self, home: &Home) -> Result<()> {
        if let Some((part, writer)) = self.open.take() {
            writer.finish().context(|| home.write_failure())?;
            self.closed.push(part);
        }
        Ok(())
    }

    pub fn append(&mut self, later: Parts, home: &Home) -> Result<()> {
        self.close(home)?;
        self.closed.extend(later.closed);
        self.open = later.open;
        Ok(())
    }

    /// As few files as their size allows, all with `columns`.
    pub fn finish(mut self, columns: &Columns, home: &Home) -> Result<Vec<Part>> {
        self.close(home)?;
        let mut groups: Vec<Vec<Part>> = Vec::new();
        for part in self.closed {
            let has_room = |group: &&mut Vec<Part>| {
                let bytes: u64 = group.iter().map(|part| part.bytes).sum();
                group.len() < PARTS_PER_FILE && bytes + part.bytes <= FILE_BYTES
            };
            match groups.last_mut().filter(has_room) {
                Some(group) => group.push(part),
                None => groups.push(vec![part]),
            }
        }
        groups.into_iter().map(|group| join(group, &columns.arrow, home)).collect()
    }
}

fn join(mut parts: Vec<Part>, schema: &SchemaRef, home: &Home) -> Result<Part> {
    if parts.len() == 1 && parts[0].schema == *schema {
        return Ok(parts.remove(0));
    }
    let (file, path) = home.scratch_file()?.into_parts();
    let files: std::io::Result<Vec<File>> =
        parts.iter().map(|part| File::open(&part.path)).collect();
    files
        .and_then(|files| stitch(&files, schema, EagerFile::new(file)))
        .context(|| home.write_failure())?;
    let (rows, bytes) =
        parts.iter().fold((0, 0), |sum, part| (sum.0 + part.rows, sum.1 + part.bytes));
    Ok(Part { path, rows, bytes, schema: schema.clone() })
}
