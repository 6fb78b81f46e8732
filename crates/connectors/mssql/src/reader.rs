//! Logs in, and streams queries.

use std::path::PathBuf;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use mssql_tds::connection::client_context::{ClientContext, VectorVersion};
use mssql_tds::connection::tds_client::{ExecuteOptions, ResultSet, TdsClient};
use mssql_tds::connection_provider::tds_connection_provider::TdsConnectionProvider;
use mssql_tds::core::{EncryptionOptions, EncryptionSetting};
use mssql_tds::error::Error as TdsError;
use mssql_tds::message::login_options::ApplicationIntent;
use skippr_connector::server_timeout;
use skippr_database::{
    Activity, Batch, Builder, Column, Identity, ReadTarget, Reader, Server, timed_out,
};
use skippr_error::{Error, ErrorKind, Result};
use skippr_watchdog::{Liveness, Runtime, Watchdog, no_probe};
use tempfile::NamedTempFile;

use crate::connection_string::LoginOptions;
use crate::names::{QualifiedTable, bracketed, literal};
use crate::{authority, decode};

const CANCEL_SECONDS: u32 = 5;

/// Not `Debug`: it holds a secret.
#[derive(Clone, Default)]
pub struct SqlServer {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: String,
    pub database: String,
    pub trusts_any_certificate: bool,
    pub authorities: Option<PathBuf>,
    /// Where these settings stand, for messages.
    pub place: String,
    /// Whether a table may be read though a security policy filters its rows.
    pub allows_row_security: bool,
    pub options: LoginOptions,
    pub watchdog: Watchdog,
}

impl Server for SqlServer {
    fn describe(&self) -> String {
        format!("SQL Server at {}:{}/{}", self.host, self.port, self.database)
    }

    fn log_in(&self) -> Result<Box<dyn Reader>> {
        let verify = |path: &PathBuf| {
            let (host, port, path) = (self.machine().to_owned(), self.port, path.clone());
            let handshake = move || authority::verified_certificate(&host, port, &path);
            self.watchdog.watch_blocking(&self.describe(), Liveness::Silent, handshake)?.map_err(
                |error| {
                    Error::within(&error)
                        .cloned()
                        .unwrap_or_else(|| self.unreachable(error.to_string()))
                },
            )
        };
        let pinned = self
            .authorities
            .as_ref()
            .filter(|_| !self.trusts_any_certificate)
            .map(verify)
            .transpose()?;
        let (runtime, name) = (Runtime::new()?, self.describe());
        let login = self.connect(pinned.as_ref());
        let client =
            runtime.block_on(self.watchdog.watch(&name, self.login_timeout(), no_probe, login))?;
        let mut session = Session {
            client: client.map_err(|error| self.explain_login(&error))?,
            runtime,
            server: self.clone(),
            pinned,
            has_lock_bound: false,
            is_in_snapshot: false,
            is_usable: true,
        };
        if let Some((_, instance)) = self.host.split_once('\\') {
            session.require_instance(instance)?;
        }
        Ok(Box::new(session))
    }
}

impl SqlServer {
    /// The host without the name of an instance, for which the port stands.
    fn machine(&self) -> &str {
        self.host.split_once('\\').map_or(&self.host, |(machine, _)| machine)
    }

    fn login_timeout(&self) -> Duration {
        let given = self.options.timeout_seconds;
        given.map_or_else(server_timeout, |seconds| Duration::from_secs(seconds.into()))
    }

    /// `pinned` has the only certificate to accept.
    async fn connect(&self, pinned: Option<&NamedTempFile>) -> Result<TdsClient, TdsError> {
        let mut context = ClientContext::default();
        (context.user_name, context.password, context.database) =
            (self.user.clone(), self.password.clone(), self.database.clone());
        // A session that was quietly made anew would be outside its snapshot.
        (context.connect_retry_count, context.vector_version) = (0, VectorVersion::Off);
        context.application_name =
            self.options.application_name.clone().unwrap_or("skipprd".into());
        context.connect_timeout = self.login_timeout().as_secs().try_into().unwrap_or(u32::MAX);
        context.multi_subnet_failover = self.options.multi_subnet_failover;
        if self.options.is_read_only {
            context.application_intent = ApplicationIntent::ReadOnly;
        }
        context.encryption_options = EncryptionOptions {
            mode: EncryptionSetting::On,
            trust_server_certificate: self.trusts_any_certificate,
            host_name_in_cert: None,
            server_certificate: pinned.map(|file| file.path().into()),
        };
        let address = format!("tcp:{},{}", self.machine(), self.port);
        Box::pin(TdsConnectionProvider {}.create_client(context, &address, None)).await
    }

    /// Awaits a step of a query for as long as the server takes a second login. Seeing what another
    /// session does takes a privilege that a reader rarely has, so `LOCK_TIMEOUT` bounds its locks.
    async fn answer<T>(
        &self,
        pinned: Option<&NamedTempFile>,
        step: impl Future<Output = T>,
    ) -> Result<T> {
        let mut step = pin!(step);
        // Most rows have arrived already.
        if let Some(done) = (&mut step).now_or_never() {
            return Ok(done);
        }
        let probe =
            async || match tokio::time::timeout(server_timeout() / 2, self.connect(pinned)).await {
                Ok(Ok(_)) => Liveness::Working,
                Ok(Err(TdsError::SqlServerError { .. })) => Liveness::Unknown,
                _ => Liveness::Silent,
            };
        self.watchdog.watch(&self.describe(), server_timeout(), probe, step).await
    }
}

pub(crate) struct Session {
    client: TdsClient,
    runtime: Runtime,
    pub server: SqlServer,
    pinned: Option<NamedTempFile>,
    has_lock_bound: bool,
    is_in_snapshot: bool,
    is_usable: bool,
}

impl Session {
    fn run(&mut self, sql: &str) -> Result<()> {
        let run = async {
            self.client.execute(sql.into(), ()).await.map(drop).and(self.client.close_query().await)
        };
        let answer = self.runtime.block_on(self.server.answer(self.pinned.as_ref(), run));
        answer
            .and_then(|ran| ran.map_err(|error| self.server.explain(&error, None)))
            .inspect_err(|_| self.is_usable = false)
    }

    /// A query with a timeout of its own needs no other bound on its locks.
    fn bound_locks(&mut self, timeout: Option<Duration>) -> Result<()> {
        if timeout.is_some() || std::mem::replace(&mut self.has_lock_bound, true) {
            return Ok(());
        }
        self.run(&format!(
            "SET LOCK_TIMEOUT {}",
            server_timeout().as_millis().min(i32::MAX as u128)
        ))
    }
}

impl Reader for Session {
    fn begin_snapshot(&mut self) -> Result<()> {
        self.run("SET TRANSACTION ISOLATION LEVEL SNAPSHOT")?;
        self.is_in_snapshot = true;
        self.run("BEGIN TRANSACTION")
    }

    fn is_usable(&self) -> bool {
        self.is_usable
    }

    /// This way gives the very description that the rows will have.
    fn describe(&mut self, sql: &str, timeout: Option<Duration>) -> Result<Vec<Column>> {
        let mut columns = Vec::new();
        self.bound_locks(timeout)?;
        self.run("SET FMTONLY ON")?;
        let described = self.read(sql, timeout, &mut |batch| {
            columns = batch.columns.to_vec();
            Ok(())
        });
        let restored = if self.is_usable { self.run("SET FMTONLY OFF") } else { Ok(()) };
        described.and(restored).map(|()| columns)
    }

    fn read(
        &mut self,
        sql: &str,
        timeout: Option<Duration>,
        take: &mut dyn FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        self.bound_locks(timeout)?;
        let (Self { client, runtime, server, pinned, is_usable, is_in_snapshot, .. }, start) =
            (self, Instant::now());
        let (failed, pinned) = (|error: TdsError| server.explain(&error, timeout), pinned.as_ref());
        let stream = async {
            let options = ExecuteOptions {
                timeout: timeout.map(|limit| limit.as_secs().min(u32::MAX.into()) as u32),
                ..Default::default()
            };
            server.answer(pinned, client.execute(sql.into(), options)).await?.map_err(failed)?;
            if !client.on_rows()
                && !server.answer(pinned, client.advance_to_rows()).await?.map_err(failed)?
            {
                return Err(Error::config("the query has no columns").fix("write one SELECT"));
            }
            let columns: Vec<Column> = client.get_metadata().iter().map(decode::column).collect();
            let mut builder = Builder::new(columns.clone());
            while let Some(row) = server.answer(pinned, client.next_row()).await?.map_err(failed)? {
                for ((value, column), values) in
                    row.into_iter().zip(&columns).zip(&mut builder.values)
                {
                    decode::push(value, &column.ty, values);
                }
                if builder.end_row() {
                    take(builder.finish()?)?;
                    timeout
                        .is_none_or(|limit| start.elapsed() < limit)
                        .then_some(())
                        .ok_or_else(|| timed_out(timeout))?;
                }
            }
            // An error can follow the last row.
            if client.has_open_batch()
                && server.answer(pinned, client.advance_to_rows()).await?.map_err(failed)?
            {
                return Err(Error::config("the query has several results").fix("write one SELECT"));
            }
            server.answer(pinned, client.close_query()).await?.map_err(failed)?;
            take(builder.finish()?)
        };
        runtime.block_on(stream).inspect_err(|error| {
            let cancel = async {
                let limit = Duration::from_secs(CANCEL_SECONDS.into());
                tokio::time::timeout(limit, client.cancel_query(CANCEL_SECONDS)).await
            };
            // A missing name or privilege ends no transaction, but a deadlock or a bad value may.
            *is_usable &= matches!(runtime.block_on(cancel), Ok(Ok(())))
                && error.kind == ErrorKind::Config
                && (!*is_in_snapshot || client.has_active_transaction());
        })
    }

    fn quote(&self, name: &str) -> String {
        bracketed(name)
    }

    fn first_rows(&self, count: usize, from: &str) -> String {
        format!("SELECT TOP ({count}) * FROM {from}")
    }

    fn identify(&mut self, subject: &ReadTarget) -> Result<Identity> {
        self.ask_identity(subject)
    }

    fn activity(&mut self, subject: &ReadTarget) -> Result<Activity> {
        self.ask_activity(subject)
    }

    fn tables_query(&self) -> String {
        "SELECT SCHEMA_NAME(schema_id) AS schema_name, name AS table_name, \
            IIF(OBJECT_ID(QUOTENAME(name)) = object_id, N'yes', N'no') AS needs_no_schema \
         FROM sys.tables WHERE is_ms_shipped = 0 AND name <> N'sysdiagrams'"
            .into()
    }

    fn text_literal(&self, text: &str) -> String {
        literal(text)
    }

    fn bytes_literal(&self, hex: &str) -> String {
        format!("0x{hex}")
    }

    fn key_query(&self, table: &str) -> String {
        let located = QualifiedTable::of(table, &self.server.database);
        located.run_there(format!(
            "SELECT c.name FROM sys.indexes AS i \
             JOIN sys.index_columns AS k ON k.object_id = i.object_id AND k.index_id = i.index_id \
             JOIN sys.columns AS c ON c.object_id = k.object_id AND c.column_id = k.column_id \
             WHERE i.is_primary_key = 1 AND k.key_ordinal > 0 AND i.object_id = OBJECT_ID({}) \
             ORDER BY k.key_ordinal",
            literal(located.table)
        ))
    }
}
