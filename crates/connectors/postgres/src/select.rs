//! Reads rows back through a cursor, as JSON Lines for the usual decoder, which can nest them.

use skippr_connector::Batches;
use skippr_error::Result;
use skippr_schema::{Schema, Type};
use skippr_sql::lines::{decode, decode_all, write_line, write_value};
use skippr_sql::{MappedColumn, Table, list};
use tokio_postgres::SimpleQueryMessage;

use crate::connection::Connection;

/// About how much is fetched at a time, going by the size of the rows so far.
const FETCH_BYTES: usize = 4 << 20;
const MOST_ROWS: usize = 10_000;

pub(crate) fn select(
    connection: Connection,
    table: &Table,
    columns: &[MappedColumn],
    schema: &Schema,
) -> Result<Batches<'static>> {
    let mut cursor = Cursor::open(&connection, &table.quoted(), columns)?;
    Ok(decode(table, schema, move || cursor.fetch(&connection)))
}

pub(crate) fn copy_out(
    connection: &Connection,
    table: &Table,
    rows: &str,
    columns: &[MappedColumn],
    schema: &Schema,
) -> Result<Batches<'static>> {
    let mut cursor = Cursor::open(connection, rows, columns)?;
    let batches = decode_all(table, schema, || cursor.fetch(connection))?;
    connection.run_all("CLOSE landed").map(|()| batches)
}

struct Cursor {
    columns: Vec<MappedColumn>,
    rows_wanted: usize,
}

impl Cursor {
    fn open(connection: &Connection, rows: &str, columns: &[MappedColumn]) -> Result<Self> {
        let values = list(columns, expression);
        connection
            .run_all(&format!("DECLARE landed NO SCROLL CURSOR FOR SELECT {values} FROM {rows}"))?;
        Ok(Self { columns: columns.to_vec(), rows_wanted: 10 })
    }

    fn fetch(&mut self, connection: &Connection) -> Result<Vec<u8>> {
        let (columns, fetch) = (&self.columns, format!("FETCH {} FROM landed", self.rows_wanted));
        let (mut out, mut rows) = (Vec::new(), 0);
        for message in connection.wait(connection.client.simple_query(&fetch))? {
            let SimpleQueryMessage::Row(row) = message else { continue };
            write_line(columns, &mut out, |index, out| {
                write_value(row.get(index).unwrap_or("null"), &columns[index].field.ty, 1000, out);
            });
            rows += 1;
        }
        self.rows_wanted = (rows * FETCH_BYTES).div_ceil(out.len().max(1)).min(MOST_ROWS);
        Ok(out)
    }
}

/// JSON, but for dates and timestamps: the server spells far years its own way, so they come as counts.
fn expression(column: &MappedColumn) -> String {
    let value = format!(
        "CAST({} AS {})",
        column.read_as.clone().unwrap_or_else(|| column.quoted()),
        column.ty
    );
    match &column.field.ty {
        Type::Date | Type::Timestamp | Type::TimestampNtz => {
            format!(
                "CASE WHEN isfinite({value}) THEN round(extract(epoch FROM {value}) * 1000000) END"
            )
        }
        Type::Binary => format!("to_json(replace(encode({value}, 'base64'), chr(10), ''))"),
        _ => format!("to_json({value})"),
    }
}
