//! A connection as a sink's session.

use std::pin::pin;

use bytes::Bytes;
use futures_util::SinkExt;
use skippr_connector::Batches;
use skippr_error::{Error, ErrorKind, Result};
use skippr_schema::Schema;
use skippr_sql::{
    Column, EnclosedWork, ForeignKey, MappedColumn, NewValue, Obstacle, Session, Table, UniqueKey,
    list,
};

use crate::connection::Connection;
use crate::copy::{HEADER, TRAILER, write_rows};
use crate::{catalog, read_back, retyping};

/// A commit must be on the server's disk before the WAL lets go of its rows. Compiling our
/// statements takes longer than it saves.
const WRITE_SETTINGS: &str = "SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL jit = off; \
    SELECT set_config('synchronous_commit', 'local', true) WHERE current_setting('synchronous_commit') = 'off'";
/// Each piece of a `COPY` is one wait, so that a slow network is not taken for a silent server.
const COPY_PIECE_BYTES: usize = 256 << 10;

const COLUMNS: &str = "SELECT attname::text, format_type(atttypid, atttypmod), \
        (attnotnull AND NOT atthasdef AND attidentity = '')::text, \
        CASE WHEN attgenerated <> '' THEN 'generated' WHEN attidentity = 'a' THEN 'identity' ELSE '' END, \
        (SELECT typcategory = 'S' FROM pg_type WHERE oid = atttypid)::text \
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

impl Connection {
    fn is_loading(&self) -> bool {
        self.has_inner_transaction.unwrap_or(self.is_in_transaction())
    }

    fn start_transaction(&mut self) -> Result<()> {
        let Some(is_open) = &mut self.has_inner_transaction else {
            return self.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED");
        };
        *is_open = true;
        self.run_all("SAVEPOINT enclosed")
    }

    /// `end` is `COMMIT` or `ROLLBACK`.
    fn end_transaction(&mut self, end: &str) -> Result<()> {
        match (self.has_inner_transaction.as_mut().map(std::mem::take), end) {
            (None, _) => self.end(end),
            (Some(false), _) => Ok(()),
            (Some(true), "COMMIT") => self.run_all("RELEASE enclosed"),
            (Some(true), _) => self.run_all("ROLLBACK TO enclosed; RELEASE enclosed"),
        }
    }

    /// See [`Warehouse::in_one_transaction`](skippr_sql::Warehouse::in_one_transaction).
    pub fn enclose(mut self, schema: &str, work: &mut EnclosedWork) -> Result<()> {
        self.begin(schema)?;
        self.has_inner_transaction = Some(false);
        if !work(&mut self)? {
            return self.end("ROLLBACK");
        }
        self.end("COMMIT").map_err(|error| match error.kind {
            ErrorKind::Retry => error.fix(
                "the server may have committed all the same, so look at the table before you load again",
            ),
            _ => error,
        })
    }
}

impl Session for Connection {
    /// Settings last only for a transaction, so a statement that is outside of one gets its own.
    fn run(&mut self, sql: &str, texts: &[&str]) -> Result<Vec<Vec<String>>> {
        if matches!(sql, "COMMIT" | "ROLLBACK") {
            return self.end_transaction(sql).map(|()| Vec::new());
        }
        if self.is_loading() {
            return self.texts(sql, texts);
        }
        self.start_transaction()?;
        let rows = self.texts(sql, texts);
        let ended = self.end_transaction(if rows.is_ok() { "COMMIT" } else { "ROLLBACK" });
        rows.and_then(|rows| ended.map(|()| rows))
    }

    fn change(&mut self, sql: &str) -> Result<u64> {
        self.wait(self.client.execute_typed(sql, &[]))
    }

    /// Each statement must see what was committed while the lock was awaited. Whoever holds that
    /// lock is loading the same table, and is waited for as long as the load makes progress.
    fn begin(&mut self, lock: &str) -> Result<()> {
        self.start_transaction()?;
        self.run_all(&format!("{WRITE_SETTINGS}; SET LOCAL lock_timeout = 0"))?;
        let take = "SELECT pg_advisory_xact_lock(hashtextextended('skippr ' || $1, 0))::text";
        self.texts(take, &[lock])?;
        self.run_all(&self.lock_bound())
    }

    fn begin_snapshot(&mut self) -> Result<()> {
        self.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    }

    fn limit_statements(&mut self, longest: std::time::Duration) -> Result<()> {
        self.run_all(&format!("SET LOCAL statement_timeout = {}", longest.as_millis()))
    }

    fn has_timed_out(&self) -> bool {
        Connection::has_timed_out(self)
    }

    fn create_temporary(&mut self, name: &str, columns: &str) -> Result<()> {
        // An earlier table's load has not really committed, and so has not dropped its own.
        if self.has_inner_transaction.is_some() {
            self.run(&format!("DROP TABLE IF EXISTS pg_temp.{name}"), &[])?;
        }
        self.run(&format!("CREATE TEMPORARY TABLE {name} ({columns}) ON COMMIT DROP"), &[])
            .map(drop)
    }

    fn analyze_temporary(&mut self, name: &str, key: &[&MappedColumn]) -> Result<()> {
        self.run_all(&format!("ANALYZE {name} ({})", list(key, |column| column.quoted())))
    }

    fn join_by_index(&mut self, is_forced: bool) -> Result<()> {
        let value = if is_forced { "off" } else { "DEFAULT" };
        self.run_all(&format!(
            "SET LOCAL enable_hashjoin = {value}; SET LOCAL enable_mergejoin = {value}"
        ))
    }

    fn columns(&mut self, table: &Table) -> Result<Option<Vec<Column>>> {
        self.run(COLUMNS, &[&table.schema, &table.name]).map(Column::all_of)
    }

    fn retyping(
        &mut self,
        table: &Table,
        name: &str,
        ty: &str,
        value: &NewValue,
    ) -> Result<Vec<String>> {
        Ok(retyping::statements(table, name, ty, value))
    }

    fn obstacles(
        &mut self,
        table: &Table,
        name: &str,
        ty: &str,
        cause: Option<&str>,
    ) -> Result<Vec<Obstacle>> {
        retyping::obstacles(self, table, name, ty, cause)
    }

    /// Rows that a policy hides would go unchecked, so such a policy is made to fail instead.
    fn keep_writers_out(&mut self, table: &Table) -> Result<()> {
        let table = table.quoted();
        self.run_all(&format!("SET LOCAL row_security = off; LOCK TABLE {table} IN EXCLUSIVE MODE"))
    }

    fn is_newer_than_snapshot(&mut self, table: &Table) -> Result<bool> {
        Ok(!self.run(catalog::REWRITTEN, &[&table.quoted()])?.is_empty())
    }

    fn dependant(&mut self, table: &Table) -> Result<Option<String>> {
        let sql = "SELECT conrelid::regclass::text FROM pg_constraint \
            WHERE confrelid = to_regclass($1) AND conrelid <> confrelid";
        Ok(self.run(sql, &[&table.quoted()])?.concat().pop())
    }

    fn identity(&mut self, table: &Table) -> Result<Option<String>> {
        Ok(self.run(catalog::IDENTITY, &[&table.schema, &table.name])?.concat().pop())
    }

    fn defaults(&mut self, table: &Table) -> Result<Vec<Vec<String>>> {
        self.run(catalog::DEFAULTS, &[&table.quoted()])
    }

    fn unique_keys(&mut self, table: &Table) -> Result<Vec<UniqueKey>> {
        self.run(catalog::UNIQUE_KEYS, &[&table.quoted()]).map(|rows| UniqueKey::all_of(&rows))
    }

    fn foreign_keys(&mut self, table: &Table) -> Result<Vec<ForeignKey>> {
        self.run(catalog::FOREIGN_KEYS, &[&table.quoted()]).map(|rows| ForeignKey::all_of(&rows))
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
            self.server.errors.address
        ))
        .cause(format!("this user needs {}", missing.join(", and ")))
        .fix("grant that, or name another user or schema"))
    }

    fn copy(&mut self, table: &str, columns: &[MappedColumn], rows: Batches) -> Result<u64> {
        let statement = format!(
            "COPY {table} ({}) FROM STDIN (FORMAT binary)",
            list(columns, MappedColumn::quoted)
        );
        let mut pipe = pin!(self.wait(self.client.copy_in::<_, Bytes>(&statement))?);
        let mut send = |bytes: Vec<u8>| {
            let mut bytes = Bytes::from(bytes);
            while !bytes.is_empty() {
                let piece = bytes.split_to(bytes.len().min(COPY_PIECE_BYTES));
                self.wait(pipe.send(piece))?;
            }
            Result::<()>::Ok(())
        };
        let (mut bytes, mut lost_nuls) = (HEADER.to_vec(), 0);
        for batch in rows {
            lost_nuls += write_rows(&batch?, columns, &mut bytes)?;
            let next = Vec::with_capacity(bytes.len());
            send(std::mem::replace(&mut bytes, next))?;
        }
        bytes.extend(TRAILER);
        send(bytes)?;
        self.wait(pipe.finish()).map(|_| lost_nuls)
    }

    fn copy_out(
        &mut self,
        table: &Table,
        rows: &str,
        columns: &[MappedColumn],
        schema: &Schema,
    ) -> Result<Batches<'static>> {
        super::select::copy_out(self, table, rows, columns, schema)
    }

    fn select(
        mut self: Box<Self>,
        table: &Table,
        columns: &[MappedColumn],
        schema: &Schema,
    ) -> Result<Batches<'static>> {
        let existing = self.columns(table)?.unwrap_or_default();
        let columns = read_back::exactly(columns, &existing);
        match read_back::is_possible(&columns) {
            true => read_back::rows(*self, table, &columns, schema),
            false => super::select::select(*self, table, &columns, schema),
        }
    }
}
