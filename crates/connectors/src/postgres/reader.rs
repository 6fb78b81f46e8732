//! Logs in, and reads queries by binary `COPY`.

use std::io::{self, BufRead};
use std::path::PathBuf;
use std::time::Duration;

use postgres::Client;
use postgres::error::SqlState;
use skippr_drivers::quote;
use skippr_error::{Error, ErrorKind, Result};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::decode::{Decoder, Wire, plan};
use super::errors::Errors;
use super::tls::{self, SslMode};
use crate::database::{Batch, Column, Reader, Server, timed_out};

const SETTINGS: &str = "SET default_transaction_read_only = on; SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; \
    SET IntervalStyle = 'iso_8601'; SET extra_float_digits = 1; SET standard_conforming_strings = on";

#[derive(Clone)]
pub struct PostgresServer {
    config: postgres::Config,
    host: String,
    pub sslmode: SslMode,
    pub authorities: Option<PathBuf>,
    pub(super) errors: Errors,
}

impl PostgresServer {
    /// `place` is where these settings stand, for messages.
    pub fn new(host: &str, port: u16, user: &str, database: &str, place: &str) -> Self {
        let mut config = postgres::Config::new();
        config.host(host).port(port).user(user).dbname(database).application_name("skipprd");
        config.connect_timeout(Duration::from_secs(15)).keepalives_idle(Duration::from_secs(60));
        let errors = Errors { address: format!("{host}:{port}"), place: place.into() };
        Self { config, host: host.into(), sslmode: SslMode::VerifyFull, authorities: None, errors }
    }

    pub fn set_password(&mut self, password: impl AsRef<[u8]>) {
        self.config.password(password);
    }

    pub(super) fn set_options(&mut self, options: &str) {
        self.config.options(options);
    }

    pub(super) fn client(&self) -> Result<Client> {
        let client =
            self.config.clone().ssl_mode(self.sslmode.negotiation(&self.host)).connect(self.tls()?);
        client.map_err(|error| self.errors.of_login(&error))
    }

    fn tls(&self) -> Result<MakeRustlsConnect> {
        tls::client_config(self.sslmode, self.authorities.as_deref()).map(MakeRustlsConnect::new)
    }
}

impl Server for PostgresServer {
    fn describe(&self) -> String {
        format!(
            "Postgres at {}/{}",
            self.errors.address,
            self.config.get_dbname().unwrap_or_default()
        )
    }

    fn log_in(&self) -> Result<Box<dyn Reader>> {
        let mut session = Session {
            client: self.client()?,
            server: self.clone(),
            timeout: None,
            has_snapshot: false,
        };
        session.run(SETTINGS).map(|()| Box::new(session) as _)
    }
}

struct Session {
    client: Client,
    server: PostgresServer,
    timeout: Option<Duration>,
    has_snapshot: bool,
}

impl Session {
    fn run(&mut self, statements: &str) -> Result<()> {
        self.client
            .batch_execute(statements)
            .map_err(|error| explain(&error, &self.server.errors, None))
    }

    /// Each column, how it comes, and the expression that makes it come so.
    fn plan(
        &mut self,
        sql: &str,
        timeout: Option<Duration>,
    ) -> Result<Vec<(Column, Wire, String)>> {
        if std::mem::replace(&mut self.timeout, timeout) != timeout {
            self.run(&format!(
                "SET statement_timeout = {}",
                timeout.unwrap_or_default().as_millis().min(i32::MAX as u128)
            ))?;
        }
        let statement = self
            .client
            .prepare(sql)
            .map_err(|error| explain(&error, &self.server.errors, timeout))?;
        if statement.columns().is_empty() {
            return Err(Error::config("the query has no columns").fix("write one SELECT"));
        }
        Ok(statement
            .columns()
            .iter()
            .enumerate()
            .map(|(at, column)| plan(column, &format!("c{at}")))
            .collect())
    }

    fn copy(
        &mut self,
        statement: &str,
        mut decoder: Decoder,
        take: &mut dyn FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        let failed = |error: &postgres::Error| explain(error, &self.server.errors, self.timeout);
        let broken = |error: io::Error| match error.get_ref().and_then(|own| own.downcast_ref()) {
            Some(own) => failed(own),
            None => Error::io(format!("lost Postgres at {}", self.server.errors.address), &error),
        };
        let mut pipe = self.client.copy_out(statement).map_err(|error| failed(&error))?;
        loop {
            let message = pipe.fill_buf().map_err(broken)?;
            let length = message.len();
            if length == 0 {
                return take(decoder.finish()?);
            }
            decoder.feed(message, take)?;
            pipe.consume(length);
        }
    }
}

fn explain(error: &postgres::Error, errors: &Errors, timeout: Option<Duration>) -> Error {
    let usual = errors.of_statement(error);
    match error.code() {
        Some(&SqlState::QUERY_CANCELED)
            if usual.summary().contains("timeout") && timeout.is_some() =>
        {
            timed_out(timeout)
        }
        Some(&SqlState::INSUFFICIENT_PRIVILEGE) => usual.fix("grant this user SELECT on it"),
        _ if usual.kind == ErrorKind::Retry => usual,
        _ => usual.fix("correct the query or the name"),
    }
}

impl Reader for Session {
    fn begin_snapshot(&mut self) -> Result<()> {
        self.has_snapshot = true;
        self.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT 1")
    }

    fn describe(&mut self, sql: &str, timeout: Option<Duration>) -> Result<Vec<Column>> {
        let columns = self.plan(sql, timeout)?.into_iter().map(|(column, ..)| column).collect();
        // Privileges are checked only when a query starts.
        let started =
            self.client.execute(&format!("SELECT FROM (\n{sql}\n) AS whole LIMIT 0"), &[]);
        started.map(|_| columns).map_err(|error| explain(&error, &self.server.errors, timeout))
    }

    fn read(
        &mut self,
        sql: &str,
        timeout: Option<Duration>,
        take: &mut dyn FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        let plan = self.plan(sql, timeout)?;
        let names: Vec<String> = (0..plan.len()).map(|at| format!("c{at}")).collect();
        let values: Vec<&str> = plan.iter().map(|(.., value)| &**value).collect();
        let statement = format!(
            "COPY (SELECT {} FROM (\n{sql}\n) AS whole ({})) TO STDOUT (FORMAT binary)",
            values.join(", "),
            names.join(", ")
        );
        let decoder =
            Decoder::new(plan.into_iter().map(|(column, wire, _)| (column, wire)).collect());
        // The rollback undoes any setting that a function has changed.
        self.run(if self.has_snapshot { "SAVEPOINT query" } else { "BEGIN READ ONLY" })?;
        self.copy(&statement, decoder, take).inspect_err(|_| {
            let _ = self.server.tls().map(|tls| self.client.cancel_token().cancel_query(tls));
        })?;
        self.run(if self.has_snapshot { "ROLLBACK TO query" } else { "ROLLBACK" })
    }

    fn quote(&self, name: &str) -> String {
        quote(name)
    }

    /// As it is spelled, or else in lower case, as SQL would read it.
    fn table(&mut self, parts: &[String]) -> Result<String> {
        let exact = parts.iter().map(|part| quote(part)).collect::<Vec<_>>().join(".");
        let found = self
            .client
            .query_one("SELECT to_regclass($1::text) IS NOT NULL", &[&exact])
            .and_then(|row| row.try_get(0));
        Ok(if found.map_err(|error| explain(&error, &self.server.errors, None))? {
            exact
        } else {
            exact.to_lowercase()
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
