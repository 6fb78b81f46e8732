//! Turns rows that a warehouse returns as text into JSON Lines, and decodes them with the usual
//! decoder.

use std::io::{self, BufRead, Cursor, Read, Seek, Write};

use skippr_columnar::print::write_string;
use skippr_connector::Batches;
use skippr_decode::read_back;
use skippr_error::{Context, Error, Result};
use skippr_schema::calendar::{Clock, Moment};
use skippr_schema::{Schema, Type};

use crate::{MappedColumn, Table};

/// Each call of `fetch` returns some complete JSON lines, or nothing at the end.
pub fn decode(
    table: &Table,
    schema: &Schema,
    fetch: impl FnMut() -> Result<Vec<u8>> + Send + 'static,
) -> Batches<'static> {
    decode_text(table, schema, Lines { fetch: Some(fetch), fetched: Cursor::default() })
}

/// As [`decode`], but fetches all lines into a scratch file before it returns.
pub fn decode_all(
    table: &Table,
    schema: &Schema,
    mut fetch: impl FnMut() -> Result<Vec<u8>>,
) -> Result<Batches<'static>> {
    let failure = || format!("cannot copy values of {table} to a scratch file");
    let mut file = tempfile::tempfile().context(failure)?;
    while let Some(lines) = Some(fetch()?).filter(|lines| !lines.is_empty()) {
        file.write_all(&lines).context(failure)?;
    }
    file.rewind().context(failure)?;
    Ok(decode_text(table, schema, file))
}

fn decode_text(
    table: &Table,
    schema: &Schema,
    lines: impl Read + Send + 'static,
) -> Batches<'static> {
    let failure = format!("cannot read {table}");
    let explain = move |error: io::Error| {
        error.downcast().unwrap_or_else(|cause| {
            Error::data(&failure)
                .cause(cause)
                .fix("read it with a SQL client; it holds values that this pipeline did not write")
        })
    };
    Box::new(
        read_back::json_lines(Box::new(lines), schema, schema)
            .map(move |rows| rows.map_err(&explain)),
    )
}

/// `value` writes the JSON of the column at an index.
pub fn write_line(
    columns: &[MappedColumn],
    out: &mut Vec<u8>,
    mut value: impl FnMut(usize, &mut Vec<u8>),
) {
    out.push(b'{');
    for (index, MappedColumn { field, .. }) in columns.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write_string(field.name.as_bytes(), out);
        out.push(b':');
        value(index, out);
    }
    out.extend(b"}\n");
}

pub fn clock_of(ty: &Type) -> Option<Clock> {
    match ty {
        Type::Date => Some(Clock::None),
        Type::Timestamp | Type::TimestampNs => Some(Clock::Utc),
        Type::TimestampNtz | Type::TimestampNtzNs => Some(Clock::Local),
        _ => None,
    }
}

/// `text` is JSON already, or for a date or timestamp, a count of `unit` nanoseconds since 1970.
pub fn write_value(text: &str, ty: &Type, unit: i128, out: &mut Vec<u8>) {
    match clock_of(ty).zip(text.parse::<i128>().ok()) {
        Some((clock, count)) => {
            out.push(b'"');
            Moment { nanos: count * unit, clock }.write(out);
            out.push(b'"');
        }
        None => out.extend_from_slice(text.as_bytes()),
    }
}

struct Lines<F> {
    /// `None` at the end.
    fetch: Option<F>,
    fetched: Cursor<Vec<u8>>,
}

impl<F: FnMut() -> Result<Vec<u8>>> Read for Lines<F> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if let Some(fetch) = &mut self.fetch
            && self.fetched.fill_buf()?.is_empty()
        {
            self.fetched = Cursor::new(fetch().map_err(io::Error::other)?);
            self.fetch.take_if(|_| self.fetched.get_ref().is_empty());
        }
        self.fetched.read(out)
    }
}
