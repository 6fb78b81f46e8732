//! Reads rows that we wrote as text or Avro, under a schema that is already known.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use arrow_array::RecordBatch;
use skippr_schema::{Field, Schema, Tag, Type};

use super::csv::{Formulas, is_escaped};
use crate::arrow::{self, Columns, conform};
use crate::cell::Cell;
use crate::delimited::{self, Dialect};
use crate::input::{ChunkReader, Content, Step, Text};
use crate::json::write_string;
use crate::options::{DEEPEST, Format, Limits, ReadOptions};
use crate::tagged::{close, push_tag, retag, retag_fields};
use crate::typed::{BatchLines, Lines, STEP_BYTES, damaged, read_parquet};
use crate::{build, shred};

/// These rows passed the limits on their way in.
pub(super) const LIMITS: Limits =
    Limits { record_bytes: 1 << 30, depth: DEEPEST, columns: 1 << 20 };

/// Stands in for the sample that tagged lines start with.
const NO_SAMPLE: &[u8] = b"{}\n";

/// Rows that were printed under `written`, as they are under `schema`.
///
/// A row that does not fit is an error of the kind `InvalidData`.
pub fn read_json_lines(
    text: Text,
    written: &Schema,
    schema: &Schema,
) -> impl Iterator<Item = io::Result<RecordBatch>> + use<> {
    // A warehouse may spell a large double inside JSON as a whole number.
    let needs_tags = |field: &Field| {
        field.ty != Type::Double
            && field.ty.contains(|ty| matches!(ty, Type::Map(..) | Type::Binary | Type::Double))
    };
    let content = match written.fields.iter().any(needs_tags) {
        true => tagged(JsonLines { text: BufReader::new(text), schema: written.clone() }),
        false => Content::new(text, false),
    };
    decode(content, schema)
}

/// Rows that someone else wrote as Parquet, with types that may differ from those of `schema`.
pub fn read_foreign_parquet(
    file: File,
    schema: &Schema,
) -> io::Result<impl Iterator<Item = io::Result<RecordBatch>> + use<>> {
    let text = BatchLines::open(|| read_parquet(file), LIMITS.record_bytes)?.into_text();
    Ok(decode(Content::new(text, true), schema))
}

pub(super) fn read_csv(
    text: Text,
    formulas: Formulas,
    schema: &Schema,
) -> impl Iterator<Item = io::Result<RecordBatch>> + use<> {
    decode(
        tagged(CsvLines {
            text,
            formulas,
            schema: schema.clone(),
            waiting: Vec::new(),
            header: Vec::new(),
        }),
        schema,
    )
}

fn tagged(lines: impl Lines) -> Content {
    Content::new(Box::new(NO_SAMPLE.chain(lines.into_text())), true)
}

pub(super) fn decode(
    content: Content,
    schema: &Schema,
) -> impl Iterator<Item = io::Result<RecordBatch>> + use<> {
    let options = ReadOptions { format: Some(Format::Jsonl), ..ReadOptions::default() };
    let mut reader = ChunkReader::new(content, "", &options, &LIMITS);
    let (columns, target) = (Columns::of(&schema.clone().keyed_by_name()), arrow::schema(schema));
    let chunks = std::iter::from_fn(move || match reader.step() {
        Ok(Step::Chunk(chunk)) => Some(Ok(chunk)),
        Ok(Step::Idle | Step::End) => None,
        Err(error) => Some(Err(error.into())),
    });
    chunks.flat_map(move |chunk| {
        let chunk = match chunk {
            Ok(chunk) => chunk,
            Err(error) => return vec![Err(error)],
        };
        let batch = |shred| {
            let built = build(&chunk.text, shred, &columns, true, &LIMITS).map_err(damaged)?;
            match built.rejects.first() {
                Some(reject) => Err(damaged(reject.reason.to_string())),
                None => conform(&built.rows, &target).map_err(damaged),
            }
        };
        shred(&chunk, &LIMITS, false).iter().filter(|shred| shred.has_output()).map(batch).collect()
    })
}

fn changed<T>(_: T) -> io::Error {
    damaged("it is not as it was written")
}

struct JsonLines {
    text: BufReader<Text>,
    schema: Schema,
}

impl Lines for JsonLines {
    fn more(&mut self, out: &mut Vec<u8>) -> io::Result<bool> {
        let mut line = Vec::new();
        if self.text.read_until(b'\n', &mut line)? == 0 {
            return Ok(false);
        }
        retag_fields(&line, 0, &self.schema.fields, out).map_err(changed)?;
        out.push(b'\n');
        Ok(true)
    }
}

struct CsvLines {
    text: Text,
    formulas: Formulas,
    schema: Schema,
    waiting: Vec<u8>,
    header: Vec<Field>,
}

impl Lines for CsvLines {
    fn more(&mut self, out: &mut Vec<u8>) -> io::Result<bool> {
        let mut text = std::mem::take(&mut self.waiting);
        if (&mut self.text).take(text.len().max(STEP_BYTES) as u64).read_to_end(&mut text)? == 0 {
            return if text.is_empty() { Ok(false) } else { Err(changed(())) };
        }
        self.waiting = text.split_off(delimited::cut(&text, Dialect::default()));
        let (mut at, mut cells) = (0, Vec::new());
        while at < text.len() {
            cells.clear();
            at = 1 + Dialect::default().row(&text, at, |cell| cells.push(cell)).map_err(changed)?;
            self.row(&text, &cells, out)?;
        }
        Ok(true)
    }
}

impl CsvLines {
    fn row(&mut self, text: &[u8], cells: &[Cell], out: &mut Vec<u8>) -> io::Result<()> {
        if self.header.is_empty() {
            let field = |cell: &Cell| {
                let name = String::from_utf8_lossy(&text[cell.span()]);
                let known = self.schema.fields.iter().find(|field| field.name == name);
                known.cloned().unwrap_or_else(|| Field::new(name, Type::Null))
            };
            self.header = cells.iter().map(field).collect();
            return Ok(());
        }
        if cells.len() != self.header.len() {
            return Err(changed(()));
        }
        let mut scratch = Vec::new();
        out.push(b'{');
        for (field, cell) in self.header.iter().zip(cells).filter(|(_, cell)| !cell.is_null()) {
            write_string(field.name.as_bytes(), out);
            out.push(b':');
            let value = cell.value(text, &mut scratch);
            match &field.ty {
                Type::Json | Type::Struct(_) | Type::Array(_) | Type::Map(..) => {
                    retag(value, 0, &field.ty, out).map_err(changed)?;
                }
                ty => {
                    push_tag(Tag::of(ty), out);
                    write_string(
                        &value
                            [usize::from(self.formulas == Formulas::Escape && is_escaped(value))..],
                        out,
                    );
                }
            }
            out.push(b',');
        }
        close(b'}', out);
        out.push(b'\n');
        Ok(())
    }
}
