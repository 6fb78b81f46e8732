//! DuckDB, the one SQL engine.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use adbc_core::{Connection, Database, Driver, Statement};
use adbc_driver_manager::ManagedConnection;
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchReader, StringArray};
use arrow_schema::{ArrowError, SchemaRef};
use skippr_error::{Error, Result};

use crate::library::Library;

static LIBRARY: Library = Library {
    title: "DuckDB",
    name: "duckdb",
    variable: "SKIPPR_DUCKDB_LIBRARY",
    entry_point: b"duckdb_adbc_init",
    loaded: OnceLock::new(),
};

/// DuckDB's own message, such as `Binder Error: …`.
#[derive(Debug)]
pub struct Failure(pub String);

impl From<adbc_core::error::Error> for Failure {
    fn from(error: adbc_core::error::Error) -> Self {
        Self(error.message)
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::CDataInterface(in_mid_stream) => Self(in_mid_stream),
            other => Self(other.to_string()),
        }
    }
}

impl Failure {
    /// Without the copy of the statement that follows it.
    pub fn cause(&self) -> String {
        self.0
            .split("\n\nLINE ")
            .next()
            .unwrap_or_default()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    }
}

/// A database in memory, to which files can be attached.
pub struct DuckDb(ManagedConnection);

impl DuckDb {
    /// What does not fit in memory goes to the folder `spill`, which is made if need be.
    pub fn start(spill: &Path) -> Result<Self> {
        let failed = |failure: Failure| {
            Error::config("cannot start DuckDB")
                .cause(failure.cause())
                .fix("use version 2.0 or later")
        };
        let connection =
            LIBRARY.driver()?.new_database().and_then(|database| database.new_connection());
        let mut duckdb = Self(connection.map_err(|error| failed(error.into()))?);
        let spill = format!("temp_directory = {}", literal(&spill.to_string_lossy()));
        // Nothing is fetched from the network unless a person's own SQL asks for it.
        for setting in ["autoinstall_known_extensions = false", "TimeZone = 'UTC'", &spill] {
            duckdb.texts(&format!("SET {setting}"), &[]).map_err(failed)?;
        }
        Ok(duckdb)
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

    /// The text columns of a statement's rows. A null is empty.
    pub fn texts(&mut self, sql: &str, texts: &[&str]) -> Result<Vec<Vec<String>>, Failure> {
        let mut rows = Vec::new();
        for batch in self.stream(sql, texts)?.1 {
            let batch = batch?;
            let columns: Vec<_> =
                batch.columns().iter().filter_map(|own| own.as_string_opt::<i32>()).collect();
            rows.extend(
                (0..batch.num_rows())
                    .map(|at| columns.iter().map(|own| own.value(at).to_owned()).collect()),
            );
        }
        Ok(rows)
    }
}

/// A name, as standard SQL quotes it.
pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Text, for the few places in DuckDB's SQL that take no parameter.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
