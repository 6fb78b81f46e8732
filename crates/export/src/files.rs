//! The formats in which a sink can keep rows as files.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use arrow_array::RecordBatch;
use arrow_ipc::writer::FileWriter;
use skippr_schema::Schema;

use skippr_columnar::arrow::{self, conform};
use skippr_columnar::field_ids::with_ids;
use skippr_columnar::print::write_json_lines;
use skippr_columnar::{damaged, parquet, to_io};
use skippr_decode::read_back;

use crate::{Formulas, avro, write_csv_header, write_csv_rows};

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
            FileFormat::Parquet => parquet::write(
                &with_ids(&columns, schema),
                batches,
                parquet::Encodings::Basic,
                &mut out,
            )?,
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
    pub(crate) fn read(self, file: File, schema: &Schema) -> io::Result<Batches<'static>> {
        let columns = arrow::schema(schema);
        Ok(match self {
            FileFormat::Parquet => Box::new(parquet::read(file, columns)?),
            FileFormat::Jsonl => read_back::json_lines(Box::new(file), schema, schema),
            FileFormat::Csv(formulas) => {
                read_back::csv(Box::new(file), move |cell| formulas.restore(cell), schema)
            }
            FileFormat::Avro => read_back::avro(Box::new(file), schema)?,
            FileFormat::Arrow => Box::new(
                read_back::arrow(file)?
                    .map(move |batch| conform(&batch?, &columns).map_err(damaged)),
            ),
        })
    }
}
