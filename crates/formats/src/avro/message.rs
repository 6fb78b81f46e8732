//! Avro values that come one at a time, with their schema from elsewhere.

use super::schema::Schema;
use super::values::{Decoder, write_sample};
use crate::chunk::{Chunk, Layout};
use crate::typed::end_line;

pub struct AvroSchema(Schema);

impl AvroSchema {
    /// The error ends a sentence about the schema.
    pub fn parse(json: &str) -> Result<Self, String> {
        Schema::parse(json.as_bytes()).map(Self).map_err(|problem| problem.to_string())
    }

    /// An empty chunk for [`AvroSchema::append`], whose first record will be on `line`.
    pub fn chunk(&self, line: u64, record_bytes: usize) -> Chunk {
        let mut text = Vec::new();
        write_sample(&self.0, self.0.root, &mut Vec::new(), &mut text);
        end_line(0, record_bytes, &mut text);
        Chunk::new(text, 0, line.wrapping_sub(1), Layout::Typed)
    }

    /// Leaves the chunk as it was on an error.
    pub fn append(
        &self,
        mut input: &[u8],
        chunk: &mut Chunk,
        record_bytes: usize,
    ) -> Result<(), String> {
        let start = chunk.text.len();
        let (out, end) = (&mut chunk.text, start + record_bytes + 1);
        let decoded = Decoder {
            schema: &self.0,
            input: &mut input,
            out,
            end,
            empty_values: &mut 0,
            scratch: Vec::new(),
        }
        .value(self.0.root, 0);
        if decoded.is_ok() && input.is_empty() {
            end_line(start, record_bytes, &mut chunk.text);
            return Ok(());
        }
        chunk.text.truncate(start);
        Err("it is not one value of its Avro schema".into())
    }
}
