//! Reads rows that a sink has kept, under a schema that is already known.
//!
//! A row that does not fit that schema is an error of the kind `InvalidData`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use arrow_array::RecordBatch;
use skippr_columnar::arrow::{self, Columns, conform};
use skippr_schema::{Field, Schema, Tag, Type};

use crate::cell::Cell;
use crate::chunk::{Chunk, Layout};
use crate::delimited::{self, Dialect};
use crate::input::{Body, ChunkReader, Content, Step, Text};
use crate::json::write_string;
use crate::options::{DEEPEST, Format, Limits, ReadOptions};
use crate::tagged::{close, push_tag, retag, retag_fields};
use crate::typed::{self, FormatReader, STEP_BYTES, TypedColumns, damaged, ipc, read_parquet};
use crate::{build, shred};

/// These rows passed the limits on their way in.
const LIMITS: Limits = Limits { record_bytes: 1 << 30, depth: DEEPEST, columns: 1 << 20 };
const CHUNK_BYTES: usize = 512 << 10;

pub type Batches = Box<dyn Iterator<Item = io::Result<RecordBatch>>>;

/// Rows that were printed under `written`, as they are under `schema`.
pub fn json_lines(text: Text, written: &Schema, schema: &Schema) -> Batches {
    // A warehouse may spell a large double inside JSON as a whole number.
    let needs_tags = |field: &Field| {
        field.ty != Type::Double
            && field.ty.contains(|ty| matches!(ty, Type::Map(..) | Type::Binary | Type::Double))
    };
    if !written.fields.iter().any(needs_tags) {
        return decode(chunks_of(Content::of_utf8(text)), schema);
    }
    let mut lines = JsonLines { text: BufReader::new(text), schema: written.clone() };
    decode(tagged_chunks(move |out| lines.more(out)), schema)
}

/// `restore` gives the value of a scalar's cell, without anything that its writer has put before it.
pub fn csv(text: Text, restore: impl Fn(&[u8]) -> &[u8] + 'static, schema: &Schema) -> Batches {
    let (restore, waiting, header) = (Box::new(restore), Vec::new(), Vec::new());
    let mut lines = CsvLines { text, restore, schema: schema.clone(), waiting, header };
    decode(tagged_chunks(move |out| lines.more(out)), schema)
}

pub fn avro(bytes: Text, schema: &Schema) -> io::Result<Batches> {
    Ok(typed(crate::avro::Container::open(bytes, LIMITS.record_bytes)?, schema))
}

/// Rows that someone else wrote as Parquet, with types that may differ from those of `schema`.
pub fn foreign_parquet(file: File, schema: &Schema) -> io::Result<Batches> {
    Ok(typed(typed::Batches::open(|| read_parquet(file))?, schema))
}

/// The batches of an Arrow file, as they are.
pub fn arrow(file: File) -> io::Result<Batches> {
    Ok(ipc::read_file(file)?.rows)
}

fn typed(format: impl FormatReader + 'static, schema: &Schema) -> Batches {
    decode(chunks_of(Content { body: Body::Typed(Box::new(format)), is_packed: false }), schema)
}

fn chunks_of(content: Content) -> impl Iterator<Item = io::Result<Chunk>> {
    let options = ReadOptions { format: Some(Format::Jsonl), ..ReadOptions::default() };
    let mut reader = ChunkReader::new(content, "", &options, &LIMITS);
    std::iter::from_fn(move || match reader.step() {
        Ok(Step::Chunk(chunk)) => Some(Ok(chunk)),
        Ok(Step::Idle | Step::End) => None,
        Err(error) => Some(Err(error.into())),
    })
}

/// `more` appends whole tagged lines, and returns false once there are none.
fn tagged_chunks(
    mut more: impl FnMut(&mut Vec<u8>) -> io::Result<bool>,
) -> impl Iterator<Item = io::Result<Chunk>> {
    let mut next = move || {
        let mut text = Vec::new();
        while text.len() < CHUNK_BYTES && more(&mut text)? {}
        Ok((!text.is_empty()).then(|| Chunk::new(text, 0, 1, Layout::Tagged { has_sample: false })))
    };
    std::iter::from_fn(move || next().transpose())
}

fn decode(chunks: impl Iterator<Item = io::Result<Chunk>> + 'static, schema: &Schema) -> Batches {
    let (columns, target) = (Columns::of(&schema.clone().keyed_by_name()), arrow::schema(schema));
    let conformed = move |rows: RecordBatch| conform(&rows, &target).map_err(damaged);
    Box::new(chunks.flat_map(move |chunk| match chunk.and_then(|chunk| rows_of(chunk, &columns)) {
        Ok(batches) => batches.into_iter().map(&conformed).collect(),
        Err(error) => vec![Err(error)],
    }))
}

fn rows_of(mut chunk: Chunk, columns: &Columns) -> io::Result<Vec<RecordBatch>> {
    if let Some(rows) =
        TypedColumns::of(&chunk, &LIMITS).and_then(|typed| typed.fit(columns, &LIMITS))
    {
        return Ok(vec![rows]);
    }
    chunk.print(&LIMITS)?;
    let batch = |shred| {
        let built = build(&chunk.text, shred, columns, true, &LIMITS).map_err(damaged)?;
        built
            .rejects
            .first()
            .map_or(Ok(built.rows), |reject| Err(damaged(reject.reason.to_string())))
    };
    shred(&chunk, &LIMITS, false).iter().filter(|shred| shred.has_output()).map(batch).collect()
}

fn changed<T>(_: T) -> io::Error {
    damaged("it is not as it was written")
}

struct JsonLines {
    text: BufReader<Text>,
    schema: Schema,
}

impl JsonLines {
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

type Restore = dyn Fn(&[u8]) -> &[u8];

struct CsvLines {
    text: Text,
    restore: Box<Restore>,
    schema: Schema,
    waiting: Vec<u8>,
    header: Vec<Field>,
}

impl CsvLines {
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
                    write_string((self.restore)(value), out);
                }
            }
            out.push(b',');
        }
        close(b'}', out);
        out.push(b'\n');
        Ok(())
    }
}
