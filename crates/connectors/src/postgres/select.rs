//! Reads a table back through a cursor, as JSON Lines for the usual decoder.

use std::io::{self, BufRead, Cursor, Read};

use postgres::SimpleQueryMessage;
use skippr_engine::Batches;
use skippr_error::{Error, Result};
use skippr_formats::output::{read_json_lines, write_json_string};
use skippr_schema::calendar::{Clock, Moment};
use skippr_schema::{Schema, Type};

use super::session::Connection;
use crate::sql::{Mapped, Table, list};

/// About how much is fetched at a time, going by the size of the rows so far.
const FETCH_BYTES: usize = 4 << 20;
const MOST_ROWS: usize = 10_000;

pub(super) fn select(
    mut connection: Connection,
    table: &Table,
    columns: &[Mapped],
    schema: &Schema,
) -> Result<Batches<'static>> {
    connection.run_all(&format!(
        "DECLARE landed NO SCROLL CURSOR FOR SELECT {} FROM {}",
        list(columns, expression),
        table.quoted()
    ))?;
    let lines = Lines {
        connection,
        columns: columns.to_vec(),
        rows_wanted: 10,
        fetched: Cursor::default(),
    };
    let failure = format!("cannot read {table}");
    let explain = move |error: io::Error| {
        error.downcast().unwrap_or_else(|cause| {
            Error::data(&failure)
                .cause(cause)
                .fix("read it with a SQL client; it holds values that this pipeline did not write")
        })
    };
    Ok(Box::new(
        read_json_lines(Box::new(lines), schema, schema).map(move |rows| rows.map_err(&explain)),
    ))
}

fn clock_of(ty: &Type) -> Option<Clock> {
    match ty {
        Type::Date => Some(Clock::None),
        Type::Timestamp => Some(Clock::Utc),
        Type::TimestampNtz => Some(Clock::Local),
        _ => None,
    }
}

/// JSON, but for dates and timestamps: the server spells far years its own way, so they come as counts.
fn expression(column: &Mapped) -> String {
    let value = format!("CAST({} AS {})", column.quoted(), column.ty);
    match &column.field.ty {
        ty if clock_of(ty).is_some() => format!("round(extract(epoch FROM {value}) * 1000000)"),
        Type::Binary => format!("to_json(replace(encode({value}, 'base64'), chr(10), ''))"),
        _ => format!("to_json({value})"),
    }
}

struct Lines {
    connection: Connection,
    columns: Vec<Mapped>,
    /// 0 at the end.
    rows_wanted: usize,
    fetched: Cursor<Vec<u8>>,
}

impl Lines {
    fn fetch(&mut self) -> Result<Vec<u8>> {
        let Connection { client, errors } = &mut self.connection;
        let messages = client.simple_query(&format!("FETCH {} FROM landed", self.rows_wanted));
        let (mut out, mut rows) = (Vec::new(), 0);
        for message in messages.map_err(|error| errors.of_statement(&error))? {
            let SimpleQueryMessage::Row(row) = message else { continue };
            out.push(b'{');
            for (index, Mapped { field, .. }) in self.columns.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_json_string(&field.name, &mut out);
                out.push(b':');
                write_value(row.get(index).unwrap_or("null"), &field.ty, &mut out);
            }
            out.extend(b"}\n");
            rows += 1;
        }
        self.rows_wanted = (rows * FETCH_BYTES).div_ceil(out.len().max(1)).min(MOST_ROWS);
        Ok(out)
    }
}

fn write_value(text: &str, ty: &Type, out: &mut Vec<u8>) {
    match clock_of(ty).zip(text.parse::<i128>().ok()) {
        Some((clock, micros)) => {
            out.push(b'"');
            Moment { nanos: micros * 1000, clock }.write(out);
            out.push(b'"');
        }
        None => out.extend_from_slice(text.as_bytes()),
    }
}

impl Read for Lines {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.fetched.fill_buf()?.is_empty() && self.rows_wanted > 0 {
            self.fetched = Cursor::new(self.fetch().map_err(io::Error::other)?);
        }
        self.fetched.read(out)
    }
}
