//! Logs in, and streams queries.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use mssql_tds::connection::client_context::{ClientContext, VectorVersion};
use mssql_tds::connection::tds_client::{ExecuteOptions, ResultSet, TdsClient};
use mssql_tds::connection_provider::tds_connection_provider::TdsConnectionProvider;
use mssql_tds::core::{EncryptionOptions, EncryptionSetting};
use mssql_tds::error::Error as TdsError;
use skippr_error::{Context, Error, ErrorKind, Result};
use tokio::runtime::Runtime;

use super::{authority, decode};
use crate::database::{Batch, Builder, Column, Reader, Server, timed_out};

const CANCEL_SECONDS: u32 = 5;

/// Not `Debug`: it holds a secret.
#[derive(Clone)]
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
}

impl SqlServer {
    fn unreachable(&self, cause: String) -> Error {
        let (place, lower) = (&self.place, cause.to_lowercase());
        let (kind, fix) = match () {
            _ if lower.contains("certificate") => (
                ErrorKind::Config,
                format!(
                    "use the host that its certificate names, and name its authority in ca_cert at {place}"
                ),
            ),
            _ if lower.contains("cannot open database") => (
                ErrorKind::Config,
                format!("correct the database at {place}, or give this login access to it"),
            ),
            _ if lower.contains("login failed") || lower.contains("error 18456") => {
                (ErrorKind::Config, format!("check the user and the password at {place}"))
            }
            _ => (
                ErrorKind::Retry,
                format!("check that the server is running, and the host and port at {place}"),
            ),
        };
        Error::new(kind, format!("cannot reach {}", self.describe())).cause(cause).fix(fix)
    }

    /// Goes by the number of the server's error.
    fn explain(&self, error: &TdsError, timeout: Option<Duration>) -> Error {
        let number = match error {
            TdsError::TimeoutError(_) if timeout.is_some() => return timed_out(timeout),
            TdsError::SqlServerError { diagnostics } => {
                diagnostics.errors.first().map(|own| own.number)
            }
            _ => None,
        };
        let (kind, fix) = match number {
            Some(3952) => (
                ErrorKind::Config,
                format!(
                    "have its owner run ALTER DATABASE {} SET ALLOW_SNAPSHOT_ISOLATION ON, which makes writes keep row \
                     versions; or turn snapshot off. NOLOCK is no substitute",
                    bracketed(&self.database)
                ),
            ),
            Some(229 | 230) => (ErrorKind::Config, "grant this login SELECT on it".into()),
            // A deadlock, a change of schema under a snapshot, and Azure's passing faults.
            None | Some(1205 | 1222 | 3961 | 40197 | 40501 | 40613) => {
                (ErrorKind::Retry, "check the server, and run the command again".into())
            }
            Some(_) => (ErrorKind::Config, "correct the query or the name".into()),
        };
        Error::new(kind, format!("a query failed in {}", self.describe()))
            .cause(cause_of(error))
            .fix(fix)
    }
}

fn cause_of(error: &TdsError) -> String {
    let TdsError::SqlServerError { diagnostics } = error else { return error.to_string() };
    let each = diagnostics.errors.iter().map(|own| match own.line_number {
        Some(line @ 2..) => format!("{} (error {}, line {line})", own.message, own.number),
        _ => format!("{} (error {})", own.message, own.number),
    });
    each.collect::<Vec<_>>().join("; ")
}

fn bracketed(name: &str) -> String {
    format!("[{}]", name.replace(']', "]]"))
}

impl Server for SqlServer {
    fn describe(&self) -> String {
        format!("SQL Server at {}:{}/{}", self.host, self.port, self.database)
    }

    fn log_in(&self) -> Result<Box<dyn Reader>> {
        let verify = |path: &PathBuf| {
            authority::verified_certificate(&self.host, self.port, path).map_err(|error| {
                Error::within(&error)
                    .cloned()
                    .unwrap_or_else(|| self.unreachable(error.to_string()))
            })
        };
        let pinned = self
            .authorities
            .as_ref()
            .filter(|_| !self.trusts_any_certificate)
            .map(verify)
            .transpose()?;
        let mut context = ClientContext::default();
        (context.user_name, context.password, context.database) =
            (self.user.clone(), self.password.clone(), self.database.clone());
        // A session that was quietly made anew would be outside its snapshot.
        (context.application_name, context.connect_retry_count, context.vector_version) =
            ("skipprd".into(), 0, VectorVersion::Off);
        context.encryption_options = EncryptionOptions {
            mode: EncryptionSetting::On,
            trust_server_certificate: self.trusts_any_certificate,
            host_name_in_cert: None,
            server_certificate: pinned.as_ref().map(|file| file.path().into()),
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .context(|| "cannot start a connection")?;
        let address = format!("tcp:{},{}", self.host, self.port);
        let client = runtime
            .block_on(Box::pin(TdsConnectionProvider {}.create_client(context, &address, None)));
        let client = client.map_err(|error| self.unreachable(cause_of(&error)))?;
        Ok(Box::new(Session { client, runtime, server: self.clone() }))
    }
}

struct Session {
    client: TdsClient,
    runtime: Runtime,
    server: SqlServer,
}

impl Session {
    fn run(&mut self, sql: &str) -> Result<()> {
        let run = async {
            self.client.execute(sql.into(), ()).await.map(drop).and(self.client.close_query().await)
        };
        self.runtime.block_on(Box::pin(run)).map_err(|error| self.server.explain(&error, None))
    }
}

impl Reader for Session {
    fn begin_snapshot(&mut self) -> Result<()> {
        self.run("SET TRANSACTION ISOLATION LEVEL SNAPSHOT")?;
        self.run("BEGIN TRANSACTION")
    }

    /// This way gives the very description that the rows will have.
    fn describe(&mut self, sql: &str, timeout: Option<Duration>) -> Result<Vec<Column>> {
        let mut columns = Vec::new();
        self.run("SET FMTONLY ON")?;
        let described = self.read(sql, timeout, &mut |batch| {
            columns = batch.columns.to_vec();
            Ok(())
        });
        described.and(self.run("SET FMTONLY OFF")).map(|()| columns)
    }

    fn read(
        &mut self,
        sql: &str,
        timeout: Option<Duration>,
        take: &mut dyn FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        let (Self { client, runtime, server }, start) = (self, Instant::now());
        let failed = |error: TdsError| server.explain(&error, timeout);
        let stream = async {
            let options = ExecuteOptions {
                timeout: timeout.map(|own| own.as_secs().min(u32::MAX.into()) as u32),
                ..Default::default()
            };
            client.execute(sql.into(), options).await.map_err(failed)?;
            if !client.on_rows() && !client.advance_to_rows().await.map_err(failed)? {
                return Err(Error::config("the query has no columns").fix("write one SELECT"));
            }
            let columns: Vec<Column> = client.get_metadata().iter().map(decode::column).collect();
            let mut builder = Builder::new(columns.clone());
            while let Some(row) = client.next_row().await.map_err(failed)? {
                for ((value, column), values) in
                    row.into_iter().zip(&columns).zip(&mut builder.values)
                {
                    decode::push(value, &column.ty, values);
                }
                if builder.end_row() {
                    take(builder.finish()?)?;
                    timeout
                        .is_none_or(|own| start.elapsed() < own)
                        .then_some(())
                        .ok_or_else(|| timed_out(timeout))?;
                }
            }
            // An error can follow the last row.
            if client.has_open_batch() && client.advance_to_rows().await.map_err(failed)? {
                return Err(Error::config("the query has several results").fix("write one SELECT"));
            }
            client.close_query().await.map_err(failed)?;
            take(builder.finish()?)
        };
        let outcome = runtime.block_on(Box::pin(stream));
        outcome
            .inspect_err(|_| drop(runtime.block_on(Box::pin(client.cancel_query(CANCEL_SECONDS)))))
    }

    fn quote(&self, name: &str) -> String {
        bracketed(name)
    }

    fn key_query(&self, table: &str) -> String {
        format!(
            "SELECT c.name FROM sys.indexes AS i \
             JOIN sys.index_columns AS k ON k.object_id = i.object_id AND k.index_id = i.index_id \
             JOIN sys.columns AS c ON c.object_id = k.object_id AND c.column_id = k.column_id \
             WHERE i.is_primary_key = 1 AND k.key_ordinal > 0 AND i.object_id = OBJECT_ID(N'{}') ORDER BY k.key_ordinal",
            table.replace('\'', "''")
        )
    }
}
