//! Avro values that have been checked against their schema, and are still in Avro's encoding.
//!
//! Finding where each ends is cheap, so the reading thread does no more. All cores decode them.

use std::io::{self, BufRead};
use std::ops::Range;
use std::sync::Arc;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::measure::measure;
use super::schema::Schema;
use super::values::{Decoder, write_sample};
use crate::chunk::{Chunk, Layout};
use crate::tagged::end_line;
use crate::typed::RowDigests;

const MISFIT: &str = "it is not one value of its Avro schema";

pub struct AvroSchema {
    pub(super) schema: Schema,
    /// The tagged line that shows its types, without its line end.
    sample: Vec<u8>,
}

impl std::fmt::Debug for AvroSchema {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&String::from_utf8_lossy(&self.sample))
    }
}

impl AvroSchema {
    /// The error ends a sentence about the schema.
    pub fn parse(json: &[u8]) -> Result<Self, &'static str> {
        Self::parse_with(json, &[])
    }

    /// `references` define the types that it names. Each comes after those that it needs itself.
    pub fn parse_with(json: &[u8], references: &[&[u8]]) -> Result<Self, &'static str> {
        let (schema, mut sample) = (Schema::parse(json, references)?, Vec::new());
        write_sample(&schema, schema.root, &mut Vec::new(), &mut sample);
        Ok(Self { schema, sample })
    }

    /// An empty chunk for [`Chunk::append_avro`], whose first record will be on `line`.
    pub fn chunk(self: &Arc<Self>, line: u64) -> Chunk {
        AvroRows::new(self.clone()).into_chunk(line.wrapping_sub(1), 0)
    }

    /// A tagged record that shows its types and holds nothing.
    pub fn sample(&self) -> &[u8] {
        &self.sample
    }

    /// Whether its values are no records, so that each is printed as the field `value` of one.
    pub fn is_wrapped(&self) -> bool {
        self.schema.is_wrapped
    }

    /// One message as a tagged record.
    pub fn print_message(
        &self,
        mut value: &[u8],
        record_bytes: usize,
    ) -> Result<Vec<u8>, &'static str> {
        let mut line = Vec::with_capacity(self.sample.len() + 2 * value.len());
        let printed = self.print(&mut value, record_bytes, &mut line);
        printed.ok().filter(|()| value.is_empty()).ok_or(MISFIT)?;
        line.pop();
        if line.len() > record_bytes { Err("it is over limits.record_bytes") } else { Ok(line) }
    }

    pub(crate) fn print_sample(&self, record_bytes: usize, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&self.sample);
        end_line(start, record_bytes, out);
    }

    /// Puts the next value of `input` in `line`, as a tagged line.
    pub(super) fn print(
        &self,
        input: &mut impl BufRead,
        record_bytes: usize,
        line: &mut Vec<u8>,
    ) -> io::Result<()> {
        line.clear();
        let (schema, end, scratch) = (&self.schema, record_bytes + 1, Vec::new());
        Decoder { schema, input, out: line, end, empty_values: &mut 0, scratch }
            .value(schema.root, 0)?;
        end_line(0, record_bytes, line);
        Ok(())
    }
}

impl Chunk {
    /// Adds one message to a chunk from [`AvroSchema::chunk`]. An error leaves the chunk as it was.
    pub fn append_avro(&mut self, value: &[u8]) -> Result<(), &'static str> {
        let Layout::Avro { schema, rows, bytes } = &mut self.layout else { return Err(MISFIT) };
        let measured = measure(&schema.schema, value, &mut 0).ok();
        let measured = measured.filter(|measured| measured.length == value.len()).ok_or(MISFIT)?;
        self.text.extend_from_slice(value);
        (*rows, *bytes) = (*rows + 1, *bytes + measured.size as usize);
        Ok(())
    }
}

pub struct AvroRows {
    schema: Arc<AvroSchema>,
    bytes: Vec<u8>,
    /// Each row's length in `bytes`, and about its size once it is decoded.
    measures: Vec<(usize, u64)>,
}

impl AvroRows {
    pub(super) fn new(schema: Arc<AvroSchema>) -> Self {
        Self { schema, bytes: Vec::new(), measures: Vec::new() }
    }

    pub(super) fn push(&mut self, value: &[u8], size: u64) {
        self.bytes.extend_from_slice(value);
        self.measures.push((value.len(), size));
    }

    pub(crate) fn len(&self) -> usize {
        self.measures.len()
    }

    pub(crate) fn schema(&self) -> &AvroSchema {
        &self.schema
    }

    /// Under one schema, equal values have equal bytes, whichever codec and blocks their file has.
    pub(crate) fn digests(&self) -> RowDigests {
        let (seed, mut rest) = (xxh3_64(&self.schema.sample), &self.bytes[..]);
        let digest = |&(length, size): &(usize, u64)| {
            (xxh3_64_with_seed(rest.split_off(..length).unwrap_or_default(), seed), size)
        };
        let (hashes, sizes) = self.measures.iter().map(digest).unzip();
        RowDigests { hashes, sizes }
    }

    pub(crate) fn slice(&self, rows: Range<usize>) -> Self {
        let length =
            |rows: Range<usize>| self.measures[rows].iter().map(|row| row.0).sum::<usize>();
        let bytes = self.bytes[length(0..rows.start)..][..length(rows.clone())].into();
        Self { schema: self.schema.clone(), bytes, measures: self.measures[rows].into() }
    }

    pub(crate) fn append(&mut self, later: Self) {
        self.bytes.extend(later.bytes);
        self.measures.extend(later.measures);
    }

    pub(crate) fn into_chunk(self, earlier: u64, bytes: usize) -> Chunk {
        let layout = Layout::Avro { rows: self.len(), schema: self.schema, bytes };
        Chunk::new(self.bytes, 0, earlier, layout)
    }

    pub(crate) fn print_each(
        &self,
        record_bytes: usize,
        take: impl FnMut(&[u8]) -> bool,
    ) -> io::Result<()> {
        print_each(&self.schema, &self.bytes, self.len(), record_bytes, take)
    }
}

/// Gives `take` each of the `rows` values in `bytes` as a tagged line, for as long as it returns true.
pub(crate) fn print_each(
    schema: &AvroSchema,
    mut bytes: &[u8],
    rows: usize,
    record_bytes: usize,
    mut take: impl FnMut(&[u8]) -> bool,
) -> io::Result<()> {
    let mut line = Vec::new();
    for _ in 0..rows {
        schema.print(&mut bytes, record_bytes, &mut line)?;
        if !take(&line) {
            break;
        }
    }
    Ok(())
}
