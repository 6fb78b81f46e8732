//! Reads and rewrites a sink's files that may have been written under former types.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};

use arrow_array::RecordBatch;
use skippr_columnar::arrow::{self, conform, with_types_of};
use skippr_columnar::damaged;
use skippr_columnar::parquet::{Encodings, Footer, stitch_with};
use skippr_decode::read_back;
use skippr_schema::{Field, Schema, Type};

use crate::{FileFormat, avro};

type Batches = Box<dyn Iterator<Item = io::Result<RecordBatch>>>;

#[derive(Clone)]
pub struct Conversion {
    format: FileFormat,
    schema: Schema,
    /// By dotted path, the types from which a file must be converted.
    former: BTreeMap<String, Vec<Type>>,
}

/// Whether text that was printed under `old` is read under `new` as it stands.
fn keeps_text(old: &Type, new: &Type) -> bool {
    old == new || old.widens_to(new)
}

fn type_at<'s>(fields: &'s mut [Field], path: &str) -> Option<&'s mut Type> {
    let (name, rest) = path.split_once('.').map_or((path, None), |(name, rest)| (name, Some(rest)));
    let field = fields.iter_mut().find(|field| field.name == name)?;
    match rest {
        None => Some(&mut field.ty),
        Some(rest) => type_at(field.ty.fields_mut()?, rest),
    }
}

fn from_start(mut file: &File) -> io::Result<File> {
    file.rewind().and_then(|()| file.try_clone())
}

impl Conversion {
    pub fn new(format: FileFormat, schema: &Schema, former: &BTreeMap<String, Vec<Type>>) -> Self {
        let (mut schema, mut former) = (schema.clone(), former.clone());
        let is_text = matches!(format, FileFormat::Jsonl | FileFormat::Csv(_));
        former.retain(|path, types| {
            let new = type_at(&mut schema.fields, path);
            !is_text || new.is_some_and(|new| !types.iter().all(|old| keeps_text(old, new)))
        });
        Self { format, schema, former }
    }

    /// Whether any file may have to be written again.
    pub fn is_needed(&self) -> bool {
        !self.former.is_empty()
    }

    /// The file's rows under the present types.
    pub fn read(&self, file: &File) -> io::Result<Batches> {
        if !self.is_needed() || matches!(self.format, FileFormat::Parquet | FileFormat::Arrow) {
            return self.format.read(from_start(file)?, &self.schema);
        }
        // These formats are decoded under a schema, and only a trial tells which one a file has.
        let target = arrow::schema(&self.schema);
        let read = |schema: &Schema| -> io::Result<Batches> {
            let (rows, target) = (self.format.read(from_start(file)?, schema)?, target.clone());
            Ok(Box::new(rows.map(move |batch| conform(&batch?, &target).map_err(damaged))))
        };
        let fits = |schema: &Schema| read(schema).is_ok_and(|mut rows| rows.all(|it| it.is_ok()));
        read(&self.schemas().find(fits).unwrap_or_else(|| self.schema.clone()))
    }

    /// The schemas that a file may have been written under, from the present one.
    fn schemas(&self) -> impl Iterator<Item = Schema> {
        // Columns mostly change together, so all former types are tried before each mix.
        const MAX_MIXES: usize = 256;
        let choices = self.former.values().map(|types| types.len() + 1);
        let count = choices.fold(1, usize::saturating_mul);
        [0, count - 1].into_iter().chain(1..(count - 1).min(MAX_MIXES)).map(|mut number| {
            let mut schema = self.schema.clone();
            for (path, types) in &self.former {
                let choice = number % (types.len() + 1);
                number /= types.len() + 1;
                if let Some(ty) = type_at(&mut schema.fields, path).filter(|_| choice > 0) {
                    *ty = types[types.len() - choice].clone();
                }
            }
            schema
        })
    }

    /// Whether the file has yet to be written again. Of a Parquet file it reads only the footer.
    pub fn is_outdated(&self, file: &File) -> io::Result<bool> {
        let target = arrow::schema(&self.schema);
        match self.format {
            FileFormat::Parquet => Ok(Footer::of(file)?.retyped(&target).is_some()),
            FileFormat::Arrow => {
                let first = read_back::arrow(from_start(file)?)?.next().transpose()?;
                Ok(first.is_some_and(|rows| with_types_of(rows.schema_ref(), &target).is_some()))
            }
            FileFormat::Avro => {
                let (header, mut start) = (avro::header(&self.schema), Vec::new());
                from_start(file)?.take(header.len() as u64).read_to_end(&mut start)?;
                Ok(start != header)
            }
            FileFormat::Jsonl | FileFormat::Csv(_) => {
                let (mut old, mut new) = (Digest::default(), Digest::default());
                io::copy(&mut BufReader::new(from_start(file)?), &mut old)?;
                self.format.write(&self.schema, self.read(file)?, &mut new)?;
                Ok(old.finish() != new.finish())
            }
        }
    }

    /// Writes the file's rows under the present types. Of Parquet, all other columns are copied.
    pub fn rewrite(&self, file: &File, encodings: Encodings, mut out: &File) -> io::Result<()> {
        if self.format != FileFormat::Parquet {
            return self.format.write(&self.schema, self.read(file)?, out);
        }
        match Footer::of(file)?.retyped(&arrow::schema(&self.schema)) {
            Some(columns) => stitch_with(&[file.try_clone()?], &columns, encodings, out),
            None => io::copy(&mut from_start(file)?, &mut out).map(drop),
        }
    }
}

#[derive(Default)]
struct Digest(xxhash_rust::xxh3::Xxh3Default);

impl Digest {
    fn finish(&self) -> u128 {
        self.0.digest128()
    }
}

impl Write for Digest {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
