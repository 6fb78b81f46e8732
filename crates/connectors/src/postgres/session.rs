//! One connection to the server.

use std::io::{self, Write};

use postgres::Client;
use postgres::types::ToSql;
use skippr_engine::Batches;
use skippr_error::{Error, Result};
use skippr_schema::Schema;

use super::copy::{HEADER, TRAILER, write_rows};
use super::errors::Errors;
use crate::sql::{Column, Mapped, Session, Table, list};

/// A commit must be on the server's disk before the WAL lets go of its rows.
const SETTINGS: &str = "SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET extra_float_digits = 1; \
    SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off'";

const COLUMNS: &str = "SELECT attname::text, format_type(atttypid, atttypmod), \
        (attnotnull AND NOT atthasdef AND attidentity = '')::text \
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace \
    JOIN pg_attribute ON attrelid = pg_class.oid \
    WHERE nspname = $1::text AND relname = $2::text AND NOT attisdropped AND attnum > 0 ORDER BY attnum";

/// The privileges that this user lacks.
const MISSING_PRIVILEGES: &str = "SELECT needed FROM (VALUES \
        ('TEMPORARY on the database', has_database_privilege(current_database(), 'TEMP')), \
        ('CREATE on the database, for a new schema', EXISTS (SELECT FROM pg_namespace WHERE nspname = $1::text) \
            OR has_database_privilege(current_database(), 'CREATE')), \
        ('USAGE on the schema', (SELECT has_schema_privilege(oid, 'USAGE') FROM pg_namespace WHERE nspname = $1)), \
        ('CREATE on the schema', (SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = $1)), \
        ('a server that is not read-only', current_setting('transaction_read_only') = 'off') \
    ) AS checks (needed, is_given) WHERE NOT is_given";

pub(super) struct Connection {
    pub client: Client,
    pub errors: Errors,
}

impl Connection {
    pub fn new(client: Client, errors: Errors) -> Result<Self> {
        let mut connection = Self { client, errors };
        connection.run_all(SETTINGS).map(|()| connection)
    }

    pub fn run_all(&mut self, statements: &str) -> Result<()> {
        self.client.batch_execute(statements).map_err(|error| self.errors.of_statement(&error))
    }
}

impl Session for Connection {
    fn run(&mut self, sql: &str, texts: &[&str]) -> Result<Vec<Vec<String>>> {
        let typed: Vec<_> = texts
            .iter()
            .map(|text| (text as &(dyn ToSql + Sync), postgres::types::Type::TEXT))
            .collect();
        let texts_of = |row: &postgres::Row| {
            (0..row.len())
                .map(|at| row.try_get::<_, Option<String>>(at).map(Option::unwrap_or_default))
                .collect()
        };
        let rows = self
            .client
            .query_typed(sql, &typed)
            .and_then(|rows| rows.iter().map(texts_of).collect());
        rows.map_err(|error| self.errors.of_statement(&error))
    }

    /// Each statement must see what was committed while the lock was awaited.
    fn begin(&mut self, lock: &str) -> Result<()> {
        self.run_all("BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL IMMEDIATE")?;
        self.run(
            "SELECT pg_advisory_xact_lock(hashtextextended('skippr ' || $1, 0))::text",
            &[lock],
        )
        .map(drop)
    }

    fn begin_snapshot(&mut self) -> Result<()> {
        self.run_all("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    }

    fn columns(&mut self, table: &Table) -> Result<Option<Vec<Column>>> {
        self.run(COLUMNS, &[&table.schema, &table.name]).map(Column::all_of)
    }

    fn dependant(&mut self, table: &Table) -> Result<Option<String>> {
        let sql = "SELECT conrelid::regclass::text FROM pg_constraint \
            WHERE confrelid = to_regclass($1) AND conrelid <> confrelid";
        Ok(self.run(sql, &[&table.quoted()])?.concat().pop())
    }

    fn has_schema(&mut self, schema: &str) -> Result<bool> {
        self.run("SELECT 'schema' FROM pg_namespace WHERE nspname = $1", &[schema])
            .map(|rows| !rows.is_empty())
    }

    fn check_privileges(&mut self, schema: &str) -> Result<()> {
        let missing = self.run(MISSING_PRIVILEGES, &[schema])?.concat();
        if missing.is_empty() {
            return Ok(());
        }
        Err(Error::config(format!(
            "cannot load into the schema {schema} at {}",
            self.errors.address
        ))
        .cause(format!("this user needs {}", missing.join(", and ")))
        .fix("grant that, or name another user or schema"))
    }

    fn copy(&mut self, table: &str, columns: &[Mapped], rows: Batches) -> Result<u64> {
        let statement =
            format!("COPY {table} ({}) FROM STDIN (FORMAT binary)", list(columns, Mapped::quoted));
        let failed = |error: postgres::Error| self.errors.of_statement(&error);
        let mut pipe = self.client.copy_in(&statement).map_err(failed)?;
        let (mut bytes, mut lost_nuls, mut sent) = (HEADER.to_vec(), 0, io::Result::Ok(()));
        for batch in rows {
            lost_nuls += write_rows(&batch?, columns, &mut bytes)?;
            sent = pipe.write_all(&bytes);
            bytes.clear();
            if sent.is_err() {
                break;
            }
        }
        bytes.extend(TRAILER);
        let sent = sent.and_then(|()| pipe.write_all(&bytes));
        // If the pipe broke, the server's answer says why.
        pipe.finish().map_err(failed)?;
        sent.map(|()| lost_nuls)
            .map_err(|error| Error::io(format!("lost Postgres at {}", self.errors.address), &error))
    }

    fn select(
        self: Box<Self>,
        table: &Table,
        columns: &[Mapped],
        schema: &Schema,
    ) -> Result<Batches<'static>> {
        super::select::select(*self, table, columns, schema)
    }
}
