//! Reads a table back by binary `COPY`.

use std::pin::Pin;
use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch};
use futures_util::{FutureExt, TryStreamExt};
use skippr_columnar::arrow::{self, conform};
use skippr_connector::Batches;
use skippr_database::{Batch, Column};
use skippr_decode::json::syntax::minified;
use skippr_error::{Error, Result};
use skippr_schema::{Schema, Type};
use skippr_sql::{MappedColumn, Table, list};
use tokio_postgres::CopyOutStream;

use crate::connection::Connection;
use crate::decode::{Decoder, Wire};

/// The columns, of which those that have a type of the user's are read as they were given. A plain
/// cast would drop the padding of a `character`, mask an address, and widen the 0.1 of a `real`.
pub(crate) fn exactly(
    columns: &[MappedColumn],
    existing: &[skippr_sql::Column],
) -> Vec<MappedColumn> {
    let exact = |column: &MappedColumn| {
        let theirs = existing.iter().find(|theirs| theirs.name == column.name)?;
        let value = column.quoted();
        match (&column.field.ty, &*theirs.ty) {
            (_, theirs) if theirs == column.ty => None,
            (Type::String, "boolean") => None,
            (Type::String, _) => {
                Some(format!("CASE WHEN {value} IS NOT NULL THEN concat({value}) END"))
            }
            (Type::Double, "real") => Some(format!("CAST({value} AS text)")),
            (ours, "money") if ours.is_number() => Some(format!("CAST({value} AS numeric)")),
            _ => None,
        }
    };
    let with_expression = |column: &MappedColumn| MappedColumn {
        read_as: column.read_as.clone().or_else(|| exact(column)),
        ..column.clone()
    };
    columns.iter().map(with_expression).collect()
}

pub(crate) fn is_possible(columns: &[MappedColumn]) -> bool {
    columns.iter().all(|column| plan(column).is_some())
}

/// The type in which a column arrives, how, and its SQL. `None` for a nested one.
fn plan(column: &MappedColumn) -> Option<(Type, Wire, String)> {
    let value = column.read_as.clone().unwrap_or_else(|| column.quoted());
    let ours = column.field.ty.clone();
    let (ty, wire, sql_type) = match ours {
        Type::Null | Type::Struct(_) | Type::Array(_) | Type::Map(..) => return None,
        Type::Boolean => (ours, Wire::Swapped, "boolean"),
        Type::Byte | Type::Short => (Type::Short, Wire::Swapped, "smallint"),
        Type::Integer => (ours, Wire::Swapped, "integer"),
        Type::Long => (ours, Wire::Swapped, "bigint"),
        Type::Float => (ours, Wire::Swapped, "real"),
        Type::Double => (ours, Wire::Swapped, "double precision"),
        Type::Decimal { precision, scale } => {
            let sql = format!("CAST({value} AS numeric({precision},{scale}))");
            return Some((ours, Wire::Numeric { scale }, sql));
        }
        Type::Json => {
            let sql = format!("CAST(CAST({value} AS jsonb) AS text)");
            return Some((ours, Wire::Bytes, sql));
        }
        Type::String | Type::TimeNs | Type::TimestampNs | Type::TimestampNtzNs => {
            (Type::String, Wire::Bytes, "text")
        }
        Type::Binary => (ours, Wire::Bytes, "bytea"),
        Type::Uuid => (ours, Wire::Uuid, "uuid"),
        Type::Date => (ours, Wire::Date, "date"),
        Type::Time => (ours, Wire::Time, "time"),
        Type::Timestamp => (ours, Wire::Timestamp, "timestamptz"),
        Type::TimestampNtz => (ours, Wire::Timestamp, "timestamp"),
    };
    Some((ty, wire, format!("CAST({value} AS {sql_type})")))
}

pub(crate) fn rows(
    connection: Connection,
    table: &Table,
    columns: &[MappedColumn],
    schema: &Schema,
) -> Result<Batches<'static>> {
    let planned = columns.iter().filter_map(|column| Some((&column.field.name, plan(column)?)));
    let (wires, values): (Vec<_>, Vec<_>) =
        planned.map(|(name, (ty, wire, sql))| ((Column::new(name, ty), wire), sql)).unzip();
    let statement = format!(
        "COPY (SELECT {} FROM {}) TO STDOUT (FORMAT binary)",
        list(values, |value| value),
        table.quoted()
    );
    let messages = Some(Box::pin(connection.wait(connection.client.copy_out(&statement))?));
    let mut copy = Copy { messages, decoder: Decoder::new(wires), ready: Vec::new(), connection };
    let (target, failure) = (arrow::schema(schema), format!("cannot read {table}"));
    let unreadable = move |cause: String| {
        Error::data(&failure)
            .cause(cause)
            .fix("read it with a SQL client; it holds values that this pipeline did not write")
    };
    Ok(Box::new(std::iter::from_fn(move || copy.next().transpose()).map(move |batch| {
        let rows = whole(batch?).map_err(&unreadable)?;
        conform(&rows, &target).map_err(|cause| unreadable(cause.to_string()))
    })))
}

struct Copy {
    /// `None` once they have ended or failed.
    messages: Option<Pin<Box<CopyOutStream>>>,
    decoder: Decoder,
    ready: Vec<Batch>,
    connection: Connection,
}

impl Copy {
    fn next(&mut self) -> Result<Option<Batch>> {
        while self.ready.is_empty() {
            let Some(messages) = &mut self.messages else { return Ok(None) };
            // Each row is a message, and most have arrived already.
            let message = match messages.try_next().now_or_never() {
                Some(Ok(arrived)) => Ok(arrived),
                Some(Err(error)) => Err(self.connection.server.errors.of_statement(&error)),
                None => self.connection.wait(messages.try_next()),
            };
            match message.inspect_err(|_| self.messages = None)? {
                Some(message) => self.decoder.feed(&message, &mut |batch| {
                    self.ready.push(batch);
                    Ok(())
                })?,
                None => {
                    self.messages = None;
                    return self.decoder.finish().map(Some);
                }
            }
        }
        Ok(Some(self.ready.remove(0)))
    }
}

impl Drop for Copy {
    /// A reader that leaves early must not wait for the rest of the table.
    fn drop(&mut self) {
        if self.messages.is_some() {
            self.connection.abandon();
        }
    }
}

/// The rows with their JSON spelled as ours is. An infinity is null here, since its sibling has it.
fn whole(Batch { columns, rows, misfits, .. }: Batch) -> Result<RecordBatch, String> {
    let (schema, mut arrays, _) = rows.into_parts();
    for ((column, array), misfits) in columns.iter().zip(&mut arrays).zip(misfits) {
        if misfits.iter().flatten().flatten().any(|text| !text.ends_with("infinity")) {
            return Err(format!("\"{}\" has a value that is no {}", column.name, column.ty));
        }
        if column.ty == Type::Json {
            *array = without_spaces(array);
        }
    }
    RecordBatch::try_new(schema, arrays).map_err(|cause| cause.to_string())
}

fn without_spaces(json: &ArrayRef) -> ArrayRef {
    let texts = json.as_string::<i32>();
    let mut out = StringBuilder::with_capacity(json.len(), texts.value_data().len());
    for text in texts {
        let compact = text.filter(|text| *text != "null").map(|text| minified(text.as_bytes()));
        out.append_option(compact.as_deref().map(String::from_utf8_lossy));
    }
    Arc::new(out.finish())
}
