//! Prints rows in each style of `df` and `query`, as they stream.

use std::io::{self, IsTerminal};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use skippr_columnar::parquet;
use skippr_columnar::print::{Printer, write_string};
use skippr_connector::Batches;
use skippr_engine::{Event, Reporter};
use skippr_error::{Error, Result};
use skippr_export::Formulas;

use crate::args::{RowOptions, RowStyle};
use crate::table::{self, Heading};
use crate::terminal;

const TABLE_ROWS: u64 = 20;

pub struct Printable<'a> {
    pub title: &'a str,
    pub schema: SchemaRef,
    /// Each column's type, for people.
    pub types: Vec<String>,
    /// If it is not known, a table counts the rows that it leaves out.
    pub total: Option<u64>,
    pub batches: Batches<'a>,
}

impl RowOptions {
    pub fn is_table(&self) -> bool {
        self.output == RowStyle::Table && !self.plain
    }
}

pub fn warner(pipeline: &str) -> Reporter<'static> {
    Reporter::new(pipeline, |_, event| {
        if let Event::Warning { message } = event {
            terminal::note(format!("warning: {message}"));
        }
    })
}

pub fn print(rows: Printable, options: &RowOptions) -> Result<()> {
    let Printable { title, schema, types, total, batches: mut all } = rows;
    let mut left = options.limit.unwrap_or(if options.is_table() { TABLE_ROWS } else { u64::MAX });
    let mut seen = 0;
    let batches = std::iter::from_fn(|| {
        Some((left > 0).then(|| all.next())??.map(|batch| {
            let taken = left.min(batch.num_rows() as u64);
            (left, seen) = (left - taken, seen + batch.num_rows() as u64);
            batch.slice(0, taken as usize)
        }))
    });
    match options.output {
        _ if options.plain => plain(&schema, batches),
        RowStyle::Table => {
            let mut cells = Vec::new();
            for batch in batches {
                cells.extend(texts(&batch?)?);
            }
            let count = || -> Result<u64> {
                all.try_fold(seen, |sum, batch| Ok(sum + batch?.num_rows() as u64))
            };
            let heading = |(at, field): (usize, &arrow_schema::FieldRef)| Heading {
                name: field.name().clone(),
                ty: types.get(at).cloned().unwrap_or_default(),
                is_number: field.data_type().is_numeric(),
            };
            let headings = schema.fields().iter().enumerate().map(heading).collect();
            // A sink may have lost rows that the total counts.
            table::print(
                title,
                headings,
                &cells,
                total.filter(|_| left == 0).map_or_else(count, Ok)?,
            )
        }
        RowStyle::Jsonl => stream(batches, |batch, out| {
            skippr_columnar::print::write_json_lines(batch, out).map_err(unprintable)
        }),
        RowStyle::Csv => {
            let mut header = Vec::new();
            skippr_export::write_csv_header(&schema, &mut header);
            terminal::write(&header)?;
            let formulas = if options.raw { Formulas::Raw } else { Formulas::Escape };
            stream(batches, |batch, out| {
                skippr_export::write_csv_rows(batch, formulas, out).map_err(unprintable)
            })
        }
        RowStyle::Parquet => parquet(&schema, batches),
    }
}

fn stream(
    batches: impl Iterator<Item = Result<RecordBatch>>,
    mut render: impl FnMut(&RecordBatch, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    let mut text = Vec::new();
    for batch in batches {
        text.clear();
        render(&batch?, &mut text)?;
        if !terminal::write(&text)? {
            break;
        }
    }
    Ok(())
}

/// Each row's values as text, with `None` for a null.
pub fn texts(batch: &RecordBatch) -> Result<Vec<Vec<Option<String>>>> {
    let printers = Printer::of_columns(batch).map_err(unprintable)?;
    let row = |at| {
        printers.iter().map(|printer| (!printer.is_null(at)).then(|| printer.string(at))).collect()
    };
    Ok((0..batch.num_rows()).map(row).collect())
}

fn plain(schema: &SchemaRef, batches: impl Iterator<Item = Result<RecordBatch>>) -> Result<()> {
    let header: Vec<&str> = schema.fields().iter().map(|field| &**field.name()).collect();
    terminal::write(format!("{{\"header\":{},\"rows\":[", serde_json::json!(header)).as_bytes())?;
    let mut opening = "[";
    stream(batches, |batch, out| {
        for row in texts(batch)? {
            out.extend_from_slice(std::mem::replace(&mut opening, ",[").as_bytes());
            for (index, value) in row.iter().enumerate() {
                out.extend_from_slice(if index > 0 { b"," } else { b"" });
                write_string(value.as_deref().unwrap_or_default().as_bytes(), out);
            }
            out.push(b']');
        }
        Ok(())
    })?;
    terminal::line("]}")
}

fn parquet(columns: &SchemaRef, batches: impl Iterator<Item = Result<RecordBatch>>) -> Result<()> {
    if io::stdout().is_terminal() {
        return Err(Error::data("Parquet is not for a terminal").fix("add `> rows.parquet`"));
    }
    let mut writer = match parquet::Writer::new(io::stdout(), columns) {
        Ok(writer) => writer,
        Err(error) => return terminal::still_open(Err(error)).map(drop),
    };
    for batch in batches {
        if !terminal::still_open(writer.write(&[batch?]))? {
            return Ok(());
        }
    }
    terminal::still_open(writer.finish()).map(drop)
}

pub fn unprintable(cause: impl std::fmt::Display) -> Error {
    Error::state("cannot print the rows").cause(cause)
}
