//! Reads rows that were printed as JSON Lines, under a schema that is already known.

use std::io;

use arrow_array::RecordBatch;
use skippr_schema::Schema;

use crate::arrow::{self, Columns, conform};
use crate::input::{ChunkReader, ReadError, Step, Text};
use crate::options::{Format, Limits, ReadOptions};
use crate::{build, shred};

/// These rows passed the limits on their way in.
const LIMITS: Limits = Limits { record_bytes: 1 << 30, depth: 1024, columns: 1 << 20 };

/// A row that does not fit `schema` is an error of the kind `InvalidData`.
pub fn read_json_lines(
    text: Text,
    schema: &Schema,
) -> impl Iterator<Item = io::Result<RecordBatch>> + use<> {
    let options = ReadOptions { format: Some(Format::Jsonl), ..ReadOptions::default() };
    let mut reader = ChunkReader::new(text, "", &options, &LIMITS);
    let (columns, target) = (Columns::of(&schema.clone().keyed_by_name()), arrow::schema(schema));
    let invalid = |cause: String| io::Error::new(io::ErrorKind::InvalidData, cause);
    let chunks = std::iter::from_fn(move || match reader.step() {
        Ok(Step::Chunk(chunk)) => Some(Ok(chunk)),
        Ok(Step::Idle | Step::End) => None,
        Err(ReadError::Io(error)) => Some(Err(error)),
        Err(ReadError::Refused { cause, .. }) => Some(Err(invalid(cause))),
    });
    chunks.flat_map(move |chunk| {
        let chunk = match chunk {
            Ok(chunk) => chunk,
            Err(error) => return vec![Err(error)],
        };
        let batch = |shred| {
            let built = build(&chunk.text, &shred, &columns, true, &LIMITS);
            let built = built.map_err(|error| invalid(error.to_string()))?;
            match built.rejects.first() {
                Some(reject) => Err(invalid(reject.reason.to_string())),
                None => conform(&built.rows, &target).map_err(|error| invalid(error.to_string())),
            }
        };
        shred(&chunk, &LIMITS, false).into_iter().map(batch).collect()
    })
}
