//! The formats in which a sink can keep rows as files.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use arrow_array::RecordBatch;
use arrow_ipc::writer::FileWriter;
use arrow_schema::ArrowError;
use skippr_schema::Schema;

use super::read_back::{LIMITS, decode, read_csv, read_json_lines};
use super::{Formulas, write_csv_header, write_csv_rows, write_json_lines};
use crate::arrow::{self, conform};
use crate::input::Content;
use crate::typed::{Lines, damaged, ipc};
use crate::{avro, parquet};

type Batches<'a> = Box<dyn Iterator<Item = io::Result<RecordBatch>> + 'a>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileFormat {
    Parquet,
    Jsonl,
    Csv(Formulas),
    Avro,
    Arrow,
}

impl FileFormat {
    pub fn ending(self) -> &'static str {
        match self {
            FileFormat::Parquet => "parquet",
            FileFormat::Jsonl => "jsonl",
            FileFormat::Csv(_) => "csv",
            FileFormat::Avro => "avro",
            FileFormat::Arrow => "arrow",
        }
    }

    /// The batches have the columns of `schema`.
    pub fn write(
        self,
        schema: &Schema,
        mut batches: impl Iterator<Item = io::Result<RecordBatch>>,
        out: impl Write + Send,
    ) -> io::Result<()> {
        let (columns, mut out, mut text) = (arrow::schema(schema), BufWriter::new(out), Vec::new());
        match self {
            FileFormat::Parquet => {
                parquet::write(&columns, batches, parquet::Encodings::Basic, &mut out)?
            }
            FileFormat::Arrow => {
                let mut writer = FileWriter::try_new(&mut out, &columns).map_err(to_io)?;
                batches.try_for_each(|batch| writer.write(&batch?).map_err(to_io))?;
                writer.finish().map_err(to_io)?;
            }
            FileFormat::Avro => avro::write(schema, batches, &mut out)?,
            FileFormat::Jsonl | FileFormat::Csv(_) => {
                if self != FileFormat::Jsonl {
                    write_csv_header(&columns, &mut text);
                }
                for batch in batches {
                    match self {
                        FileFormat::Csv(formulas) => write_csv_rows(&batch?, formulas, &mut text),
                        _ => write_json_lines(&batch?, &mut text),
                    }
                    .map_err(to_io)?;
                    out.write_all(&std::mem::take(&mut text))?;
                }
            }
        }
        out.write_all(&text).and_then(|()| out.flush())
    }

    /// The rows of a file that [`FileFormat::write`] made, under a schema that may have grown since.
    pub fn read(self, file: File, schema: &Schema) -> io::Result<Batches<'static>> {
        let columns = arrow::schema(schema);
        Ok(match self {
            FileFormat::Parquet => Box::new(parquet::read(file, columns)?),
            FileFormat::Jsonl => Box::new(read_json_lines(Box::new(file), schema, schema)),
            FileFormat::Csv(formulas) => Box::new(read_csv(Box::new(file), formulas, schema)),
            FileFormat::Avro => {
                let text = avro::Container::open(Box::new(file), LIMITS.record_bytes)?.into_text();
                Box::new(decode(Content::new(text, true), schema))
            }
            FileFormat::Arrow => Box::new(
                ipc::read_file(file)?
                    .rows
                    .map(move |batch| conform(&batch?, &columns).map_err(damaged)),
            ),
        })
    }
}

/// Digs out the operating system's error, so that a full disk is reported as one.
pub fn to_io(error: ArrowError) -> io::Error {
    match error {
        ArrowError::IoError(_, error) => error,
        other => io::Error::other(other),
    }
}
