//! `df`: streams the rows that have landed.

use std::io::{self, IsTerminal};

use arrow_array::RecordBatch;
use skippr_engine::{Dataset, Event, Reporter, Rows};
use skippr_error::{Error, Result};
use skippr_formats::arrow::{Columns, conform};
use skippr_formats::output::{self, Formulas, Printer, write_json_string};
use skippr_formats::{arrow, parquet};
use skippr_schema::Schema;
use skippr_wal::TableId;

use crate::args::{self, Global, RowStyle};
use crate::{table, terminal};

const TABLE_ROWS: u64 = 20;

pub fn run(global: &Global, args: &args::Df) -> Result<()> {
    let project = global.project()?;
    let pipeline = project.pipeline(args.choice.one(&project)?)?;
    let dataset = Dataset::open(&pipeline)?;
    let reporter = Reporter::new(&pipeline.name, |_, event| {
        if let Event::Warning { message } = event {
            terminal::note(format!("warning: {message}"));
        }
    });
    let is_table = args.output == RowStyle::Table && !args.plain;
    let rows_of = |namespace: &str| dataset.rows(&TableId::Rows(namespace.into()), &reporter);
    match (args.namespace.as_deref(), &dataset.namespaces()[..]) {
        (namespace, _) if args.deadletters => {
            print("dead letters", dataset.dead_letters(namespace, &reporter)?, args)
        }
        (Some(namespace), _) | (None, &[namespace]) => print(namespace, rows_of(namespace)?, args),
        (None, []) => {
            terminal::note(format!(
                "Nothing has landed yet. Run `skipprd sync -p {} --once`.",
                pipeline.name
            ));
            let none = Rows {
                schema: &Schema::default(),
                total: 0,
                batches: Box::new(std::iter::empty()),
            };
            if args.plain { print("", none, args) } else { Ok(()) }
        }
        (None, all) if is_table => {
            all.iter().try_for_each(|name| print(name, rows_of(name)?, args))
        }
        (None, all) => {
            Err(Error::data(format!("pipeline \"{}\" has several namespaces", pipeline.name))
                .fix(format!("choose one with --namespace: {}", all.join(", "))))
        }
    }
}

fn print(title: &str, rows: Rows, args: &args::Df) -> Result<()> {
    let Rows { schema, total, mut batches } = rows;
    let is_table = args.output == RowStyle::Table && !args.plain;
    let mut left = args.limit.unwrap_or(if is_table { TABLE_ROWS } else { u64::MAX });
    let batches = std::iter::from_fn(|| {
        Some((left > 0).then(|| batches.next())??.map(|batch| {
            let taken = left.min(batch.num_rows() as u64);
            left -= taken;
            batch.slice(0, taken as usize)
        }))
    });
    match args.output {
        _ if args.plain => plain(schema, batches),
        RowStyle::Table => {
            let mut cells = Vec::new();
            for batch in batches {
                cells.extend(texts(&batch?)?);
            }
            table::print(title, schema, &cells, total)
        }
        RowStyle::Jsonl => {
            stream(batches, |batch, out| output::write_json_lines(batch, out).map_err(unprintable))
        }
        RowStyle::Csv => {
            let mut header = Vec::new();
            output::write_csv_header(&arrow::schema(schema), &mut header);
            terminal::write(&header)?;
            let formulas = if args.raw { Formulas::Raw } else { Formulas::Escape };
            stream(batches, |batch, out| {
                output::write_csv_rows(batch, formulas, out).map_err(unprintable)
            })
        }
        RowStyle::Parquet => parquet(schema, batches),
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
fn texts(batch: &RecordBatch) -> Result<Vec<Vec<Option<String>>>> {
    let printers = Printer::of_columns(batch).map_err(unprintable)?;
    let row = |at| printers.iter().map(|own| (!own.is_null(at)).then(|| own.string(at))).collect();
    Ok((0..batch.num_rows()).map(row).collect())
}

fn plain(schema: &Schema, batches: impl Iterator<Item = Result<RecordBatch>>) -> Result<()> {
    let header: Vec<&str> = schema.fields.iter().map(|field| &*field.name).collect();
    terminal::write(format!("{{\"header\":{},\"rows\":[", serde_json::json!(header)).as_bytes())?;
    let mut opening = "[";
    stream(batches, |batch, out| {
        for row in texts(batch)? {
            out.extend_from_slice(std::mem::replace(&mut opening, ",[").as_bytes());
            for (index, value) in row.iter().enumerate() {
                out.extend_from_slice(if index > 0 { b"," } else { b"" });
                write_json_string(value.as_deref().unwrap_or_default(), out);
            }
            out.push(b']');
        }
        Ok(())
    })?;
    terminal::line("]}")
}

fn parquet(schema: &Schema, batches: impl Iterator<Item = Result<RecordBatch>>) -> Result<()> {
    if io::stdout().is_terminal() {
        return Err(Error::data("Parquet is not for a terminal").fix("add `> rows.parquet`"));
    }
    let columns = Columns::of(schema).arrow;
    let mut writer = match parquet::Writer::new(io::stdout(), &columns) {
        Ok(writer) => writer,
        Err(error) => return terminal::still_open(Err(error)).map(drop),
    };
    for batch in batches {
        let batch = conform(&batch?, &columns).map_err(unprintable)?;
        if !terminal::still_open(writer.write(&[batch]))? {
            return Ok(());
        }
    }
    terminal::still_open(writer.finish()).map(drop)
}

fn unprintable(cause: impl std::fmt::Display) -> Error {
    Error::state("cannot print the rows").cause(cause)
}
