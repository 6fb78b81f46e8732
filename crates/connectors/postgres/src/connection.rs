//! One connection to the server, for sources and sinks alike.
//!
//! Behind a pooler in transaction mode, the server's session passes to another program as soon as
//! a transaction ends. So every setting is local to a transaction, and a connection that cannot
//! tidy up is closed inside its transaction, which makes a pooler discard the session.

use std::cell::Cell;
use std::time::Duration;

use skippr_connector::server_timeout;
use skippr_error::{Error, Result};
use skippr_watchdog::{Liveness, Runtime, no_probe};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, Row, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::PostgresServer;

/// For saying goodbye, and for cancelling a statement. Neither is worth a longer wait.
const COURTESY: Duration = Duration::from_secs(1);
/// A role's limits are meant for its queries, and would keep a large table from ever loading.
/// `pg_dump` lifts the same ones.
const LIFTED_TIMEOUTS: [&str; 3] =
    ["statement_timeout", "idle_in_transaction_session_timeout", "transaction_timeout"];
/// Names a process, and the run of the server that it belongs to.
const BACKEND: &str =
    "SELECT pg_backend_pid(), extract(epoch FROM pg_postmaster_start_time())::numeric";

/// An error of the server's, where the wait itself has gone well.
pub(crate) type Answer<T> = Result<T, tokio_postgres::Error>;

pub(crate) struct Connection {
    /// Fields are dropped in order, and dropping the client is what lets the driver end.
    pub client: Client,
    driver: Driver,
    pub server: PostgresServer,
    /// Of the host that took the login.
    config: Config,
    tls: MakeRustlsConnect,
    /// While a transaction is open: the row of [`BACKEND`].
    backend: Option<[String; 2]>,
    /// The next statements have a timeout of their own, which covers their waits for locks.
    pub may_wait_for_locks: bool,
    /// Set while a sink's transactions are savepoints of one that encloses them: whether one is open.
    pub has_inner_transaction: Option<bool>,
    has_timed_out: Cell<bool>,
    is_abandoned: Cell<bool>,
}

/// Moves the connection's bytes, whenever the runtime is being waited on.
struct Driver {
    runtime: Runtime,
    task: JoinHandle<Answer<()>>,
}

impl Drop for Driver {
    fn drop(&mut self) {
        let _ = self.runtime.block_on(async { timeout(COURTESY, &mut self.task).await });
    }
}

impl Connection {
    /// Logs in to the first host that lets it. If none does, the error is the last one's.
    pub fn open(server: &PostgresServer) -> Result<Self> {
        let (runtime, tls) = (Runtime::new()?, server.tls()?);
        let mut failure = Error::config("there is no host");
        for config in server.candidates() {
            let limit = config.get_connect_timeout().copied().unwrap_or_else(server_timeout);
            let (name, login) = (server.errors.server(), config.connect(tls.clone()));
            match runtime.block_on(server.watchdog.watch(&name, limit, no_probe, login)) {
                Ok(Ok((client, socket))) => {
                    return Ok(Self {
                        client,
                        driver: Driver { task: runtime.spawn(socket), runtime },
                        server: server.clone(),
                        config,
                        tls,
                        backend: None,
                        may_wait_for_locks: false,
                        has_inner_transaction: None,
                        has_timed_out: Cell::new(false),
                        is_abandoned: Cell::new(false),
                    });
                }
                Ok(Err(error)) => failure = server.errors.of_login(&error),
                Err(stalled) => failure = stalled,
            }
        }
        Err(failure)
    }

    /// Awaits something of `self.client`, for as long as the server shows that it works on it.
    pub fn answer<T>(&self, work: impl Future<Output = Answer<T>>) -> Result<Answer<T>> {
        let (name, probe) = (self.server.errors.server(), async || self.probe().await);
        let watched = self.server.watchdog.watch(&name, server_timeout(), probe, work);
        let answer = self.driver.runtime.block_on(watched);
        match &answer {
            Ok(Err(error)) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {
                self.has_timed_out.set(true)
            }
            Ok(_) => {}
            Err(_) => {
                self.has_timed_out.set(true);
                self.abandon();
            }
        }
        answer
    }

    /// As [`Connection::answer`], with the usual explanation of the server's errors.
    pub fn wait<T>(&self, work: impl Future<Output = Answer<T>>) -> Result<T> {
        self.answer(work)?.map_err(|error| self.server.errors.of_statement(&error))
    }

    pub fn run_all(&self, statements: &str) -> Result<()> {
        self.wait(self.client.batch_execute(statements))
    }

    /// Runs one statement, with `$1` and so on standing for `texts`. Its columns must be text, and
    /// a null is empty. The statement has no name, so the server does not keep it.
    pub fn texts(&self, sql: &str, texts: &[&str]) -> Result<Vec<Vec<String>>> {
        let typed: Vec<_> =
            texts.iter().map(|text| (text as &(dyn ToSql + Sync), Type::TEXT)).collect();
        let texts_of = |row: &Row| {
            (0..row.len())
                .map(|at| row.try_get::<_, Option<String>>(at).map(Option::unwrap_or_default))
                .collect()
        };
        self.wait(async {
            self.client.query_typed(sql, &typed).await?.iter().map(texts_of).collect()
        })
    }

    /// Runs `start`, which must open a transaction, and makes the settings that all ours have.
    pub fn begin_with(&mut self, start: &str) -> Result<()> {
        let lifted = LIFTED_TIMEOUTS.iter().filter(|name| !self.server.has_option(name));
        // The first must hold before any other statement runs, and older servers lack the last.
        let lift = lifted.map(|&name| match name {
            "transaction_timeout" => format!(
                "SELECT set_config('{name}', '0', true) WHERE current_setting('{name}', true) <> '0'; "
            ),
            _ => format!("SET LOCAL {name} = 0; "),
        });
        let statements = format!(
            "{start}; {}SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; \
             SET LOCAL extra_float_digits = 1; {}; {BACKEND}",
            lift.collect::<String>(),
            self.lock_bound()
        );
        self.backend = None;
        let messages = self.wait(self.client.simple_query(&statements))?;
        self.backend = last_row(&messages);
        Ok(())
    }

    /// A statement that bounds this transaction's waits for locks. A role's own bound holds if it
    /// is shorter, since its purpose is to keep others from queueing behind us.
    pub fn lock_bound(&self) -> String {
        let ours = server_timeout().as_millis().min(i32::MAX as u128);
        format!(
            "SELECT set_config(name, least(nullif(reset_val::int, 0), {ours})::text, true) \
             FROM pg_settings WHERE name = 'lock_timeout'"
        )
    }

    /// `end` is `COMMIT` or `ROLLBACK`.
    pub fn end(&mut self, end: &str) -> Result<()> {
        let ended = self.run_all(end);
        self.backend = None;
        ended
    }

    /// The settings of the host that took the login.
    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn is_in_transaction(&self) -> bool {
        self.backend.is_some()
    }

    /// Whether some wait has reached its bound.
    pub fn has_timed_out(&self) -> bool {
        self.has_timed_out.get()
    }

    pub fn is_open(&self) -> bool {
        !self.is_abandoned.get() && !self.client.is_closed()
    }

    /// Cancels the statement that is running, if the server listens, and closes the connection.
    pub fn abandon(&self) {
        if !self.is_abandoned.replace(true) {
            let token = self.client.cancel_token();
            let cancel = async { timeout(COURTESY, token.cancel_query(self.tls.clone())).await };
            let _ = self.driver.runtime.block_on(cancel);
            self.driver.task.abort();
        }
    }

    /// Ends the open transaction, after `tidy`. If any of that fails, the
    /// connection closes with the transaction open.
    pub fn close(&mut self, tidy: impl AsyncFnOnce(&Client) -> Answer<()>) {
        if self.backend.take().is_some() && self.is_open() {
            let rollback = async {
                tidy(&self.client).await?;
                self.client.batch_execute("ROLLBACK").await
            };
            let ended = self.driver.runtime.block_on(async { timeout(COURTESY, rollback).await });
            if !matches!(ended, Ok(Ok(()))) {
                self.driver.task.abort();
            }
        }
    }

    /// Asks over a second connection what this one's process is doing.
    async fn probe(&self) -> Liveness {
        let Some([pid, server_start]) = &self.backend else { return Liveness::Silent };
        let limit = server_timeout() / 2;
        let (client, socket) = match timeout(limit, self.config.connect(self.tls.clone())).await {
            Ok(Ok(connected)) => connected,
            // Even a refusal, such as for too many connections, is a sign of life.
            Ok(Err(error)) if error.code().is_some() => return Liveness::Unknown,
            _ => return Liveness::Silent,
        };
        let (task, query) = (tokio::spawn(socket), liveness_query(pid, server_start));
        // A pooler takes the login, and then waits if it has no second session to give.
        let Ok(Ok(messages)) = timeout(limit / 2, client.simple_query(&query)).await else {
            task.abort();
            return Liveness::Unknown;
        };
        match last_row(&messages).as_ref().map(|[found]| found.as_str()) {
            Some("working") => Liveness::Working,
            Some("locked") if self.may_wait_for_locks => Liveness::Unknown,
            Some("locked") => Liveness::Locked,
            Some("unknown") => Liveness::Unknown,
            _ => Liveness::Silent,
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close(async |_| Ok(()));
    }
}

/// A wait for an advisory lock is a wait for another load, so it is judged by that load's process.
/// A process that waits for us, while we wait for it, is frozen or cut off.
fn liveness_query(pid: &str, server_start: &str) -> String {
    format!(
        "SELECT CASE \
            WHEN extract(epoch FROM pg_postmaster_start_time())::numeric <> {server_start} THEN 'unknown' \
            ELSE (SELECT CASE \
                WHEN subject.state IS NULL OR subject.state = 'disabled' THEN 'unknown' \
                WHEN subject.wait_event_type = 'Lock' THEN 'locked' \
                WHEN subject.state <> 'active' THEN CASE WHEN subject.pid <> ours.pid THEN 'locked' END \
                WHEN subject.wait_event = 'ClientRead' THEN CASE WHEN subject.pid <> ours.pid THEN 'unknown' END \
                WHEN subject.wait_event IN ('ClientWrite', 'SyncRep') THEN 'unknown' \
                ELSE 'working' END \
            FROM pg_stat_activity AS ours JOIN pg_stat_activity AS subject ON subject.pid = ANY ( \
                CASE WHEN ours.wait_event = 'advisory' THEN pg_blocking_pids(ours.pid) ELSE ARRAY[ours.pid] END) \
            WHERE ours.pid = {pid} ORDER BY subject.wait_event IS NOT DISTINCT FROM 'advisory' LIMIT 1) END"
    )
}

fn last_row<const N: usize>(messages: &[SimpleQueryMessage]) -> Option<[String; N]> {
    messages.iter().rev().find_map(|message| {
        let SimpleQueryMessage::Row(row) = message else { return None };
        let text = |at| row.try_get(at).ok().flatten().unwrap_or_default().to_owned();
        Some(std::array::from_fn(text))
    })
}
