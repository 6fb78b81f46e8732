//! Runs the queries: each source on a thread and a connection of its own.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use skippr_columnar::STACK_BYTES;
use skippr_connector_mssql::SqlServer;
use skippr_connector_postgres::PostgresServer;
use skippr_database::{Batch, Reader, Server, SslMode};
use skippr_error::{Error, Result};

use crate::manifest::{DatabaseKind, Manifest, Source, Table};
use crate::report::{Report, about};
use crate::staged::{Stage, Staged};

/// A shorter one would be found in ordinary words.
const SHORTEST_HIDDEN: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ExtractMode {
    /// The columns alone. A failure stops nothing else.
    Describe,
    Rows,
}

struct Extraction<'a> {
    manifest: &'a Manifest,
    depth: ExtractMode,
    folder: &'a Path,
    is_abandoned: AtomicBool,
}

/// The tables that could be read, in the manifest's order.
pub(crate) fn extract<'a>(
    manifest: &'a Manifest,
    depth: ExtractMode,
    folder: &Path,
    report: &mut Report,
) -> Vec<(&'a Table, Staged)> {
    let extraction = &Extraction { manifest, depth, folder, is_abandoned: AtomicBool::new(false) };
    let used = manifest
        .sources
        .iter()
        .filter(|source| manifest.tables.iter().any(|table| table.source == source.name));
    let logins: Vec<_> =
        used.filter_map(|source| Some((source, report.take(password_of(source))?))).collect();
    if depth == ExtractMode::Rows && !report.is_ok() {
        return Vec::new();
    }
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let start = |(source, password): (_, String)| {
            std::thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, move || extraction.source(source, &password))
        };
        let threads: Vec<_> = logins.into_iter().map(start).collect();
        let lost =
            || vec![Err(Error::state("a source's thread has failed").fix("report this as a bug"))];
        threads
            .into_iter()
            .flat_map(|thread| {
                thread.ok().and_then(|handle| handle.join().ok()).unwrap_or_else(lost)
            })
            .collect()
    });
    let mut staged: Vec<(usize, Staged)> =
        outcomes.into_iter().filter_map(|outcome| report.take(outcome)).collect();
    staged.sort_by_key(|(at, _)| *at);
    for (at, table) in &staged {
        report.warnings.extend(
            table
                .warnings
                .iter()
                .map(|warning| format!("table {}: {warning}", manifest.tables[*at].name)),
        );
    }
    staged.into_iter().map(|(at, table)| (&manifest.tables[at], table)).collect()
}

fn password_of(Source { password_env: name, place, .. }: &Source) -> Result<String> {
    std::env::var(name).map_err(|_| {
        // It may be the password itself, pasted in the wrong place.
        let is_usual = name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
        let name = if is_usual { name } else { "<password_env>" };
        Error::config(format!("{place}: the environment variable {name} is not set"))
            .fix(format!("export {name}=…; Skiff reads no .env file"))
    })
}

fn log_in(source: &Source, password: &str) -> Result<Box<dyn Reader>> {
    let Source { host, port, user, database, place, .. } = source;
    let mut reader = match source.kind {
        DatabaseKind::SqlServer => SqlServer {
            host: host.clone(),
            port: *port,
            user: user.clone(),
            password: password.into(),
            database: database.clone(),
            trusts_any_certificate: source.trust_cert,
            authorities: source.ca_cert.clone(),
            place: place.clone(),
            ..SqlServer::default()
        }
        .log_in(),
        DatabaseKind::Mysql => Err(Error::config("Skiff does not read MySQL")),
        DatabaseKind::Postgres => {
            let mut server = PostgresServer::new(host, *port, user, database, place);
            server.set_password(password);
            server.sslmode = if source.trust_cert { SslMode::Prefer } else { SslMode::VerifyFull };
            server.authorities.clone_from(&source.ca_cert);
            server.allows_row_security = source.allow_row_security;
            server.log_in()
        }
    }?;
    if source.snapshot {
        reader.begin_snapshot()?;
    }
    Ok(reader)
}

impl Extraction<'_> {
    /// Each table comes with its place in the manifest.
    fn source(&self, source: &Source, password: &str) -> Vec<Result<(usize, Staged)>> {
        let (mut outcomes, mut session) = (Vec::new(), None);
        for (at, table) in
            self.manifest.tables.iter().enumerate().filter(|(_, table)| table.source == source.name)
        {
            // A failure may have ended the session's transaction.
            let reader = session.take().map_or_else(|| log_in(source, password), Ok);
            let has_logged_in = reader.is_ok();
            let outcome = reader
                .map_err(|error| about(format!("source {}", source.name), error))
                .and_then(|mut reader| {
                    let staged =
                        self.table(table, &self.folder.join(format!("{at}.parquet")), &mut *reader);
                    session = staged.is_ok().then_some(reader);
                    staged.map(|staged| (at, staged)).map_err(|error| {
                        about(format!("table {} ({})", table.name, table.query.path), error)
                    })
                });
            let is_fatal = outcome.is_err() && self.depth == ExtractMode::Rows;
            if self.is_abandoned.fetch_or(is_fatal, Ordering::Relaxed) {
                break;
            }
            let hide = |text: String| {
                if password.len() < SHORTEST_HIDDEN { text } else { text.replace(password, "…") }
            };
            outcomes.push(outcome.map_err(|error| Error { cause: error.cause.map(hide), ..error }));
            if is_fatal || !has_logged_in {
                break;
            }
        }
        outcomes
    }

    fn table(&self, table: &Table, path: &Path, reader: &mut dyn Reader) -> Result<Staged> {
        let (sql, timeout, mut stage) = (&table.query.sql, Some(table.limits.timeout), None);
        let mut take = |batch: Batch| {
            let stage = match &mut stage {
                Some(stage) => stage,
                none => none.insert(Stage::new(path, batch.columns.clone())?),
            };
            stage.write(batch)?;
            match table.limits.max_rows.filter(|&most| stage.rows > most) {
                Some(most) => {
                    Err(Error::data(format!("it has more rows than max_rows, which is {most}"))
                        .fix("narrow the query, or raise max_rows; -1 lifts the limit"))
                }
                None if self.is_abandoned.load(Ordering::Relaxed) => {
                    Err(Error::state("another source has failed"))
                }
                None => Ok(()),
            }
        };
        match self.depth {
            ExtractMode::Describe => take(Batch::empty(reader.describe(sql, timeout)?)?),
            ExtractMode::Rows => reader.read(sql, timeout, &mut take),
        }?;
        stage.ok_or_else(|| Error::data("the server has sent no result"))?.finish()
    }
}
