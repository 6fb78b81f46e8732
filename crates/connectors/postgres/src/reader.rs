//! Reads queries by binary `COPY`.
//!
//! A reader's whole life is one read-only transaction, which keeps it on one session of a pooler.
//! Each query is rolled back to a savepoint, which frees its locks, undoes any setting that a
//! function has changed, and lets the transaction go on after an error.

use std::pin::pin;
use std::time::Duration;

use futures_util::{FutureExt, TryStreamExt};
use skippr_database::{
    Activity, Batch, Column, Identity, ReadTarget, Reader, Server, hidden_rows, timed_out,
};
use skippr_drivers::quote;
use skippr_error::{Error, ErrorKind, Result};
use skippr_schema::Type;
use tokio_postgres::error::SqlState;

use crate::PostgresServer;
use crate::connection::{Answer, Connection};
use crate::decode::{Decoder, Wire, plan};

/// The client library prepares statements of its own to learn about types, and never closes them.
const OUR_STATEMENTS: &str = "SELECT 'DEALLOCATE ' || name FROM pg_prepared_statements \
    WHERE name ~ '^s[0-9]+$' AND NOT from_sql AND prepare_time >= $1::timestamptz";

/// A pooler takes its session back only between two messages, and each of these is one.
const REPEATABLE_READ: &str = "ROLLBACK; BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
const READ_COMMITTED: &str = "ROLLBACK; BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY";
const USUAL_ROWS_PER_PAGE: u64 = 60;
const MAX_PAGE_RANGES: u64 = 1024;
const MAY_EXPORT: &str =
    "SELECT 'yes' WHERE has_function_privilege('pg_export_snapshot()', 'EXECUTE')";

/// A table that is rewritten looks empty in every older snapshot. So each session locks it before
/// the snapshot is taken, and keeps that lock between its queries. Waiting for it could mean
/// waiting behind a migration that itself waits for another of our sessions.
fn lock(table: &str) -> String {
    format!("LOCK TABLE {table} IN ACCESS SHARE MODE NOWAIT")
}

impl Server for PostgresServer {
    fn describe(&self) -> String {
        format!("{}/{}", self.errors.server(), self.database())
    }

    /// A copy of a server has all of its ids, but not the time of its start.
    fn running_database(&self) -> Result<Option<String>> {
        let query =
            "SELECT extract(epoch FROM pg_postmaster_start_time()) || '/' || current_database()";
        Ok(Some(Connection::open(self)?.texts(query, &[])?.concat().concat()))
    }

    fn log_in(&self) -> Result<Box<dyn Reader>> {
        open(self, "BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY", false)
    }
}

/// A reader that sees the snapshot which another session has exported under this name.
pub(crate) fn in_snapshot(server: &PostgresServer, name: &str) -> Result<Box<dyn Reader>> {
    let start = format!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT '{name}'"
    );
    open(server, &start, true)
}

fn open(server: &PostgresServer, start: &str, is_in_snapshot: bool) -> Result<Box<dyn Reader>> {
    let connection = Connection::open(server)?;
    let mut session = Session { connection, started: String::new(), timeout: None, is_in_snapshot };
    session.begin(start)?;
    session.started = session.connection.texts("SELECT now()::text", &[])?.concat().concat();
    Ok(Box::new(session))
}

pub(crate) struct Session {
    pub connection: Connection,
    /// By the server's clock.
    started: String,
    /// Of the query that is running.
    timeout: Option<Duration>,
    /// Its snapshot lasts for as long as it does.
    is_in_snapshot: bool,
}

impl Session {
    fn begin(&mut self, start: &str) -> Result<()> {
        self.connection.begin_with(start)?;
        // With this off, a query fails where a policy would filter its rows.
        let row_security = if self.connection.server.allows_row_security { "on" } else { "off" };
        self.connection.run_all(&format!(
            "SET LOCAL IntervalStyle = 'iso_8601'; SET LOCAL standard_conforming_strings = on; \
             SET LOCAL row_security = {row_security}; SAVEPOINT query"
        ))
    }

    /// Runs `statements`, and then undoes them, whether or not they have failed.
    pub fn isolated<T>(
        &mut self,
        timeout: Option<Duration>,
        statements: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        (self.timeout, self.connection.may_wait_for_locks) = (timeout, timeout.is_some());
        if let Some(millis) = timeout.map(|timeout| timeout.as_millis().min(i32::MAX as u128)) {
            let bounds =
                format!("SET LOCAL statement_timeout = {millis}; SET LOCAL lock_timeout = 0");
            self.connection.run_all(&bounds)?;
        }
        let outcome = statements(self);
        let undone = self.connection.run_all("ROLLBACK TO query");
        let undone = undone.inspect_err(|_| self.connection.abandon());
        outcome.and_then(|value| undone.map(|()| value))
    }

    pub fn wait<T>(&self, work: impl Future<Output = Answer<T>>) -> Result<T> {
        self.connection.answer(work)?.map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &tokio_postgres::Error) -> Error {
        let usual = self.connection.server.errors.of_statement(error);
        match error.code() {
            Some(&SqlState::QUERY_CANCELED)
                if usual.summary().contains("timeout") && self.timeout.is_some() =>
            {
                timed_out(self.timeout)
            }
            // The message itself is in the server's language.
            _ if error.as_db_error().and_then(|said| said.routine())
                == Some("check_enable_rls") =>
            {
                hidden_rows("give this role BYPASSRLS").cause(usual.cause.unwrap_or_default())
            }
            Some(&SqlState::INSUFFICIENT_PRIVILEGE) => usual.fix("grant this user SELECT on it"),
            _ if usual.kind == ErrorKind::Retry => usual,
            _ => usual.fix("correct the query or the name"),
        }
    }

    /// Each column, how it comes, and the expression that makes it come so.
    fn plan(&self, sql: &str) -> Result<Vec<(Column, Wire, String)>> {
        let statement = self.wait(self.connection.client.prepare(sql))?;
        if statement.columns().is_empty() {
            return Err(Error::config("the query has no columns").fix("write one SELECT"));
        }
        let columns = statement.columns().iter().enumerate();
        Ok(columns.map(|(at, column)| plan(column, &format!("c{at}"))).collect())
    }

    /// Starts a query for none of its rows. That checks its privileges, and locks its tables.
    pub fn start(&self, sql: &str) -> Result<()> {
        let empty = format!("SELECT FROM (\n{sql}\n) AS whole LIMIT 0");
        self.wait(self.connection.client.query_typed(&empty, &[])).map(drop)
    }

    fn copy(&self, sql: &str, take: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> {
        let plan = self.plan(sql)?;
        let names: Vec<String> = (0..plan.len()).map(|at| format!("c{at}")).collect();
        let values: Vec<&str> = plan.iter().map(|(.., value)| &**value).collect();
        let statement = format!(
            "COPY (SELECT {} FROM (\n{sql}\n) AS whole ({})) TO STDOUT (FORMAT binary)",
            values.join(", "),
            names.join(", ")
        );
        let mut decoder =
            Decoder::new(plan.into_iter().map(|(column, wire, _)| (column, wire)).collect());
        let mut messages = pin!(self.wait(self.connection.client.copy_out(&statement))?);
        loop {
            // Each row is a message, and most have arrived already.
            let message = match messages.try_next().now_or_never() {
                Some(arrived) => arrived.map_err(|error| self.explain(&error))?,
                None => self.wait(messages.try_next())?,
            };
            let Some(message) = message else { return take(decoder.finish()?) };
            decoder.feed(&message, take).inspect_err(|_| self.connection.abandon())?;
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let started = &self.started;
        self.connection.close(async |client| {
            let since = [(started as _, tokio_postgres::types::Type::TEXT)];
            for row in client.query_typed(OUR_STATEMENTS, &since).await? {
                client.batch_execute(row.try_get(0)?).await?;
            }
            Ok(())
        });
    }
}

impl Reader for Session {
    fn begin_snapshot(&mut self) -> Result<()> {
        self.is_in_snapshot = true;
        self.begin(REPEATABLE_READ)
    }

    fn is_usable(&self) -> bool {
        self.connection.is_open()
    }

    fn describe(&mut self, sql: &str, timeout: Option<Duration>) -> Result<Vec<Column>> {
        self.isolated(timeout, |session| {
            let columns = session.plan(sql)?.into_iter().map(|(column, ..)| column).collect();
            session.start(sql).map(|()| columns)
        })
    }

    fn read(
        &mut self,
        sql: &str,
        timeout: Option<Duration>,
        take: &mut dyn FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        self.isolated(timeout, |session| session.copy(sql, take))
    }

    fn quote(&self, name: &str) -> String {
        quote(name)
    }

    /// As it is spelled, or else in lower case, as SQL would read it.
    fn table(&mut self, parts: &[String]) -> Result<String> {
        let exact = parts.iter().map(|part| quote(part)).collect::<Vec<_>>().join(".");
        let find = "SELECT 'table' WHERE to_regclass($1) IS NOT NULL";
        let found = self.isolated(None, |session| session.connection.texts(find, &[&exact]))?;
        Ok(if found.is_empty() { exact.to_lowercase() } else { exact })
    }

    fn first_rows(&self, count: usize, from: &str) -> String {
        format!("SELECT * FROM {from} LIMIT {count}")
    }

    fn identify(&mut self, subject: &ReadTarget) -> Result<Identity> {
        self.ask_identity(subject)
    }

    fn activity(&mut self, subject: &ReadTarget) -> Result<Activity> {
        self.ask_activity(subject)
    }

    fn tables_query(&self) -> String {
        "SELECT nspname::text, relname::text, CASE WHEN pg_table_is_visible(pg_class.oid) THEN 'yes' ELSE 'no' END \
         FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace \
         WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname !~ '^pg_' AND nspname <> 'information_schema'"
            .into()
    }

    fn bytes_literal(&self, hex: &str) -> String {
        format!("decode('{hex}', 'hex')")
    }

    fn orders_bytewise(&self, _ty: &Type) -> bool {
        true
    }

    fn sample(&self, table: &str, percent: f64) -> Option<String> {
        // The seed makes all workers agree on whether a table is large.
        Some(format!("{table} TABLESAMPLE SYSTEM ({percent}) REPEATABLE (1)"))
    }

    /// The planner's statistics would tell, but a table that has just been filled has none.
    fn is_stored_in_order(&mut self, sample: &str, column: &str) -> Result<bool> {
        let scattered = format!(
            "SELECT 'scattered' FROM (SELECT abs(corr(place, page)) AS likeness, count(*) AS weight \
                FROM (SELECT tableoid, rank() OVER (ORDER BY {column}) AS place, (ctid::text::point)[0] AS page \
                    FROM {sample}) AS sampled GROUP BY tableoid) AS partitions \
             HAVING sum(coalesce(likeness, 1) * weight) < 0.7 * sum(weight)"
        );
        Ok(self.value_if_allowed(&scattered)?.is_none())
    }

    /// Before version 14, each range of pages would cost a pass over the table.
    fn storage_ranges(&mut self, table: &str, rows: u64) -> Result<Vec<String>> {
        let pages = format!(
            "SELECT (pg_relation_size(oid) / current_setting('block_size')::bigint)::text FROM pg_class \
             WHERE oid = '{}'::regclass AND relkind = 'r' AND NOT relhassubclass \
                AND relam = (SELECT oid FROM pg_am WHERE amname = 'heap') AND has_table_privilege(oid, 'SELECT') \
                AND current_setting('enable_tidscan')::bool AND current_setting('server_version_num')::int >= 140000",
            table.replace('\'', "''")
        );
        let pages: u64 =
            self.value_if_allowed(&pages)?.and_then(|count| count.parse().ok()).unwrap_or(0);
        let count = (pages * USUAL_ROWS_PER_PAGE / rows).min(pages).min(MAX_PAGE_RANGES);
        let start = |index: u64| format!("'({},0)'::tid", pages * index / count);
        // The table may grow until the snapshot begins, so the last range has no end.
        let condition = |index: u64| match index + 1 < count {
            true => format!("ctid >= {} AND ctid < {}", start(index), start(index + 1)),
            false => format!("ctid >= {}", start(index)),
        };
        Ok((0..count).map(condition).collect())
    }

    fn export_snapshot(&mut self, table: &str) -> Result<Option<String>> {
        if self.value_if_allowed(MAY_EXPORT)?.is_none() {
            return Ok(None);
        }
        if self.is_in_snapshot {
            self.hold_tables(&format!("SELECT FROM {table}"))?;
        } else if self.begin(&format!("{REPEATABLE_READ}; {}", lock(table))).is_err() {
            return self.begin(READ_COMMITTED).map(|()| None);
        }
        // A savepoint counts as a subtransaction, which cannot export.
        let export = || {
            self.connection.run_all("RELEASE query")?;
            let name = self.connection.texts("SELECT pg_export_snapshot()", &[])?;
            self.connection.run_all("SAVEPOINT query").map(|()| Some(name.concat().concat()))
        };
        export().inspect_err(|_| self.connection.abandon())
    }

    fn join_snapshot(&mut self, name: &str, table: &str) -> Result<()> {
        let name = self.text_literal(name);
        let start = format!("{REPEATABLE_READ}; SET TRANSACTION SNAPSHOT {name}; {}", lock(table));
        // The session is still good to be handed back to a pooler.
        self.begin(&start).or_else(|error| self.begin(READ_COMMITTED).and(Err(error)))
    }

    fn end_exported_snapshot(&mut self) -> Result<()> {
        if self.is_in_snapshot { Ok(()) } else { self.begin(READ_COMMITTED) }
    }

    fn hold_tables(&mut self, sql: &str) -> Result<()> {
        // Releasing the savepoint passes its locks on to the transaction.
        self.isolated(None, |session| {
            session.start(sql)?;
            session.connection.run_all("RELEASE query; SAVEPOINT query")
        })
    }

    fn key_query(&self, table: &str) -> String {
        format!(
            "SELECT attname::text FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey) \
             WHERE contype = 'p' AND conrelid = '{}'::regclass ORDER BY array_position(conkey, attnum)",
            table.replace('\'', "''")
        )
    }
}
