//! One ADBC connection, whichever driver made it.

use std::sync::Arc;

use adbc_core::options::{OptionDatabase, OptionValue};
use adbc_core::{Connection as _, Database, Driver, Statement};
use adbc_driver_manager::{ManagedConnection, ManagedDriver};
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchReader, StringArray};
use arrow_schema::{ArrowError, SchemaRef};

#[derive(Debug)]
pub struct Failure {
    /// The driver's own, such as `Binder Error: …`.
    pub message: String,
    /// Empty if the driver gave none.
    pub sqlstate: String,
    /// The database's own number for the error.
    pub vendor_code: Option<i32>,
}

impl From<adbc_core::error::Error> for Failure {
    fn from(error: adbc_core::error::Error) -> Self {
        let sqlstate = error.sqlstate.iter().map(|&byte| char::from(byte as u8));
        Self {
            sqlstate: sqlstate.filter(char::is_ascii_alphanumeric).collect(),
            vendor_code: Some(error.vendor_code).filter(|&code| code > 0),
            message: error.message,
        }
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        let message = match error {
            ArrowError::CDataInterface(in_mid_stream) => in_mid_stream,
            other => other.to_string(),
        };
        Self { message, sqlstate: String::new(), vendor_code: None }
    }
}

impl Failure {
    /// On one line, and without the copy of the statement that DuckDB adds.
    pub fn cause(&self) -> String {
        let message = self.message.split("\n\nLINE ").next().unwrap_or_default();
        message.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

/// A clone is the same session, which ends when the last is dropped.
#[derive(Clone)]
pub struct Connection(ManagedConnection);

impl Connection {
    pub(crate) fn open(
        mut driver: ManagedDriver,
        options: &[(String, String)],
    ) -> Result<Self, Failure> {
        let option = |(key, value): &(String, String)| {
            (OptionDatabase::Other(key.clone()), OptionValue::String(value.clone()))
        };
        Ok(Self(driver.new_database_with_opts(options.iter().map(option))?.new_connection()?))
    }

    /// Runs a statement, with `$1` and so on standing for `texts`, and streams its result.
    pub fn stream(
        &mut self,
        sql: &str,
        texts: &[&str],
    ) -> Result<(SchemaRef, impl Iterator<Item = Result<RecordBatch, Failure>> + use<>), Failure>
    {
        let mut statement = self.0.new_statement()?;
        statement.set_sql_query(sql)?;
        if !texts.is_empty() {
            let column = |(at, text): (usize, &&str)| {
                ((at + 1).to_string(), Arc::new(StringArray::from(vec![*text])) as ArrayRef)
            };
            statement.bind(RecordBatch::try_from_iter(texts.iter().enumerate().map(column))?)?;
        }
        let reader = statement.execute()?;
        // The result is good only for as long as its statement lives.
        let (schema, mut open) = (reader.schema(), (reader, statement));
        let batches = std::iter::from_fn(move || {
            let (reader, _statement) = &mut open;
            Some(reader.next()?.map_err(Failure::from))
        });
        Ok((schema, batches))
    }

    /// Runs a statement that changes rows, and returns their count.
    pub fn count(&mut self, sql: &str) -> Result<u64, Failure> {
        let mut statement = self.0.new_statement()?;
        statement.set_sql_query(sql)?;
        let count = statement.execute_update()?.and_then(|count| u64::try_from(count).ok());
        let untold = || ArrowError::CDataInterface("the driver gave no count of rows".into());
        Ok(count.ok_or_else(untold)?)
    }

    /// The text columns of a statement's rows. A null is empty.
    pub fn texts(&mut self, sql: &str, texts: &[&str]) -> Result<Vec<Vec<String>>, Failure> {
        let mut rows = Vec::new();
        for batch in self.stream(sql, texts)?.1 {
            let batch = batch?;
            let columns: Vec<_> =
                batch.columns().iter().filter_map(|column| column.as_string_opt::<i32>()).collect();
            rows.extend(
                (0..batch.num_rows())
                    .map(|at| columns.iter().map(|column| column.value(at).to_owned()).collect()),
            );
        }
        Ok(rows)
    }
}

/// A name, as standard SQL quotes it.
pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
