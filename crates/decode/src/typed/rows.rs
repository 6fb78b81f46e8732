//! Rows as a typed input has them, and the chunks that carry them.

use std::io;
use std::ops::Range;

use arrow_array::RecordBatch;
use arrow_schema::{ArrowError, DataType};
use skippr_columnar::print::Printer;
use xxhash_rust::xxh3::xxh3_64;

use super::{RowDigests, damaged, guard};
use crate::avro::{self, AvroRows};
use crate::chunk::{Chunk, Layout};
use crate::options::Limits;
use crate::tagged::{end_line, write_tagged_json};

/// Of the batches that a source hands over.
const CHUNK_BYTES: usize = 1 << 20;

pub enum TypedRows {
    Batch(RecordBatch),
    Avro(AvroRows),
    /// One row that is over the limit, as the start of its tagged line.
    Oversized(Vec<u8>),
}

impl TypedRows {
    pub fn len(&self) -> usize {
        match self {
            Self::Batch(batch) => batch.num_rows(),
            Self::Avro(rows) => rows.len(),
            Self::Oversized(line) => usize::from(!line.is_empty()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn digests(&self) -> io::Result<RowDigests> {
        match self {
            Self::Batch(batch) => guard(|| RowDigests::of_batch(batch).map_err(damaged)),
            Self::Avro(rows) => Ok(rows.digests()),
            Self::Oversized(line) => {
                Ok(RowDigests { hashes: vec![xxh3_64(line)], sizes: vec![line.len() as u64] })
            }
        }
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        match self {
            Self::Batch(batch) => Self::Batch(batch.slice(range.start, range.len())),
            Self::Avro(rows) => Self::Avro(rows.slice(range)),
            Self::Oversized(line) => {
                Self::Oversized(if range.is_empty() { Vec::new() } else { line.clone() })
            }
        }
    }

    /// Whether [`TypedRows::join`] takes it along with others. Joined dictionaries may outgrow their keys.
    pub(crate) fn can_be_joined(&self) -> bool {
        let is_encoded = |ty: &DataType| {
            matches!(
                ty,
                DataType::Dictionary(..) | DataType::RunEndEncoded(..) | DataType::Union(..)
            )
        };
        match self {
            Self::Batch(batch) => !batch
                .schema_ref()
                .flattened_fields()
                .iter()
                .any(|field| is_encoded(field.data_type())),
            Self::Avro(_) => true,
            Self::Oversized(_) => false,
        }
    }

    /// Parts of one input as one. `None` if there are no parts.
    pub(crate) fn join(mut parts: Vec<Self>) -> io::Result<Option<Self>> {
        if parts.len() < 2 {
            return Ok(parts.pop());
        }
        let (mut batches, mut avro) = (Vec::new(), None);
        for part in parts {
            match (part, &mut avro) {
                (Self::Batch(batch), _) => batches.push(batch),
                (Self::Avro(rows), Some(joined)) => AvroRows::append(joined, rows),
                (Self::Avro(rows), None) => avro = Some(rows),
                (Self::Oversized(_), _) => return Err(damaged("it has changed")),
            }
        }
        let Some(first) = batches.first() else { return Ok(avro.map(Self::Avro)) };
        guard(|| {
            arrow_select::concat::concat_batches(first.schema_ref(), &batches).map_err(damaged)
        })
        .map(|batch| Some(Self::Batch(batch)))
    }

    /// `earlier` is the count of the rows before these, and `bytes` about their size.
    pub(crate) fn into_chunk(self, earlier: u64, bytes: usize) -> Chunk {
        match self {
            Self::Batch(rows) => Chunk::new(Vec::new(), 0, earlier, Layout::Batch { rows, bytes }),
            Self::Avro(rows) => rows.into_chunk(earlier, bytes),
            Self::Oversized(line) => {
                Chunk::new(line, 0, earlier + 1, Layout::Tagged { has_sample: false })
            }
        }
    }

    /// Appends a tagged line that shows the types, and holds no value.
    pub(crate) fn print_sample(&self, record_bytes: usize, out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::Batch(batch) => print_sample(batch, record_bytes, out),
            Self::Avro(rows) => {
                rows.schema().print_sample(record_bytes, out);
                Ok(())
            }
            Self::Oversized(_) => Ok(()),
        }
    }

    /// Gives `take` each row as a tagged line, for as long as it returns true.
    pub(crate) fn print_each(
        &self,
        record_bytes: usize,
        mut take: impl FnMut(&[u8]) -> bool,
    ) -> io::Result<()> {
        match self {
            Self::Batch(batch) => print_batch(batch, record_bytes, take),
            Self::Avro(rows) => rows.print_each(record_bytes, take),
            Self::Oversized(line) => {
                _ = !line.is_empty() && take(line);
                Ok(())
            }
        }
    }
}

fn print_sample(batch: &RecordBatch, record_bytes: usize, out: &mut Vec<u8>) -> io::Result<()> {
    let (start, no_rows) = (out.len(), RecordBatch::new_empty(batch.schema()));
    Printer::of_rows(&no_rows).map_err(damaged)?.sample(out);
    end_line(start, record_bytes, out);
    Ok(())
}

fn print_batch(
    batch: &RecordBatch,
    record_bytes: usize,
    mut take: impl FnMut(&[u8]) -> bool,
) -> io::Result<()> {
    guard(|| {
        let (printer, mut line) = (Printer::of_rows(batch).map_err(damaged)?, Vec::new());
        for row in 0..batch.num_rows() {
            line.clear();
            printer.tagged(row, write_tagged_json, &mut line);
            end_line(0, record_bytes, &mut line);
            if !take(&line) {
                break;
            }
        }
        Ok(())
    })
}

impl Chunk {
    /// Cuts a batch that a source hands over. `earlier` is the count of the rows before it.
    pub fn of_batch(batch: &RecordBatch, earlier: u64) -> Result<Vec<Chunk>, ArrowError> {
        Printer::of_rows(&RecordBatch::new_empty(batch.schema()))?;
        let sizes = batch.columns().iter().map(|array| array.to_data().get_slice_memory_size());
        let (count, bytes) = (batch.num_rows(), sizes.flatten().sum::<usize>());
        let row_bytes = bytes / count.max(1) + 1;
        let step = (CHUNK_BYTES / row_bytes).max(1);
        let chunk = |start: usize| {
            let rows = batch.slice(start, step.min(count - start));
            let bytes = rows.num_rows() * row_bytes;
            TypedRows::Batch(rows).into_chunk(earlier + start as u64, bytes)
        };
        Ok((0..count.max(1)).step_by(step).map(chunk).collect())
    }

    /// Turns typed rows into tagged lines, which can be shredded. Any other chunk stays as it is.
    pub fn print(&mut self, limits: &Limits) -> io::Result<()> {
        let (mut text, record_bytes) = (Vec::new(), limits.record_bytes);
        match &self.layout {
            Layout::Batch { rows, .. } => {
                print_sample(rows, record_bytes, &mut text)?;
                print_batch(rows, record_bytes, append_to(&mut text))?;
            }
            Layout::Avro { schema, rows, .. } => {
                schema.print_sample(record_bytes, &mut text);
                avro::print_each(schema, &self.text, *rows, record_bytes, append_to(&mut text))?;
            }
            _ => return Ok(()),
        }
        (self.text, self.layout) = (text, Layout::Tagged { has_sample: true });
        Ok(())
    }
}

fn append_to(text: &mut Vec<u8>) -> impl FnMut(&[u8]) -> bool {
    |line| {
        text.extend_from_slice(line);
        true
    }
}
