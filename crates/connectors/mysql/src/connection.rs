//! One session on the server, with a bound on each wait.
//!
//! The client library blocks, and cannot be interrupted. So each call runs on a thread of its own
//! while the watchdog waits, and a call that is given up is ended by shutting its socket down.

use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use mysql::prelude::Queryable;
use mysql::{Conn, Row, Value};
use skippr_connector::server_timeout;
use skippr_database::timed_out;
use skippr_error::{Context, Error, ErrorKind, Result};
use skippr_watchdog::{Liveness, Runtime};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::{timeout, timeout_at};

use crate::errors::{code, is_denied};
use crate::server::MysqlServer;

/// For ending a statement that was given up. That is worth no longer wait.
const COURTESY: Duration = Duration::from_secs(1);
/// How long the server lets us be silent, or not take its rows, as while a sink is down.
const PATIENCE_SECONDS: u32 = 7 * 24 * 3600;
/// The version, and how far the session's zone is ahead of UTC, now and in two hours.
const GREETING: &str = "SELECT VERSION(), @@lower_case_table_names, \
    TIMESTAMPDIFF(SECOND, UTC_TIMESTAMP(), NOW()), \
    TIMESTAMPDIFF(SECOND, UTC_TIMESTAMP(), FROM_UNIXTIME(UNIX_TIMESTAMP() + 7200)) - 7200";
/// The other modes change values or the meaning of a literal. These two only spell a user's query.
const SQL_MODE: &str = "CONCAT_WS(',', IF(FIND_IN_SET('ANSI_QUOTES', @@sql_mode), 'ANSI_QUOTES', NULL), \
    IF(FIND_IN_SET('PIPES_AS_CONCAT', @@sql_mode), 'PIPES_AS_CONCAT', NULL))";

/// An error of the server's, where the wait itself has gone well.
pub(crate) type Answer<T> = mysql::Result<T>;
/// Rows as text, in which a null is empty.
pub(crate) type Texts = Vec<Vec<String>>;

pub(crate) fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub(crate) fn quote_table([schema, name]: &[String; 2]) -> String {
    format!("{}.{}", quote(schema), quote(name))
}

pub(crate) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

pub(crate) struct Connection {
    conn: Conn,
    /// A second handle on the connection's socket.
    socket: TcpStream,
    runtime: Runtime,
    is_open: bool,
    pub server: MysqlServer,
    pub is_mariadb: bool,
    /// Whether the names of tables are compared without their case.
    pub folds_names: bool,
    /// Of the zone that the session would have had, in seconds, now and in two hours.
    pub zone_offsets: [i128; 2],
}

impl Connection {
    pub fn open(server: &MysqlServer) -> Result<Self> {
        let (name, target) = (server.errors.server(), server.clone());
        let conn =
            server.watchdog.watch_blocking(&name, Liveness::Silent, move || target.connect())?;
        let conn = conn.map_err(|error| server.errors.of_login(&error))?;
        // SAFETY: `conn` owns the descriptor, and outlives this borrow.
        #[expect(unsafe_code, reason = "the library gives its socket only as a raw descriptor")]
        let socket = unsafe { BorrowedFd::borrow_raw(conn.as_raw_fd()) }.try_clone_to_owned();
        let socket = TcpStream::from(socket.context(|| "cannot start a connection")?);
        socket.set_read_timeout(None).context(|| "cannot start a connection")?;
        let mut connection = Self {
            conn,
            socket,
            runtime: Runtime::new()?,
            is_open: true,
            server: server.clone(),
            is_mariadb: false,
            folds_names: false,
            zone_offsets: [0; 2],
        };
        connection.settle().map(|()| connection)
    }

    /// A server's limits are meant for an application's queries, and would cut a table short.
    fn settle(&mut self) -> Result<()> {
        let [version, folding, now, soon] = self.row(&format!("{GREETING} LIMIT 1"))?;
        (self.is_mariadb, self.folds_names) = (version.contains("MariaDB"), folding != "0");
        self.zone_offsets = [now, soon].map(|seconds| seconds.parse().unwrap_or(0));
        let flavor_settings = match self.is_mariadb {
            true => {
                "max_statement_time = 0, idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0"
            }
            false => "max_execution_time = 0, information_schema_stats_expiry = 0",
        };
        self.run(&format!(
            "SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = {SQL_MODE}, autocommit = 1, \
                sql_select_limit = {}, sql_big_selects = 1, sql_auto_is_null = 0, sql_quote_show_create = 1, \
                net_write_timeout = {PATIENCE_SECONDS}, wait_timeout = {PATIENCE_SECONDS}, \
                lock_wait_timeout = {}, {flavor_settings}",
            u64::MAX,
            server_timeout().as_secs()
        ))?;
        self.run("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// Runs `work`, and gives `take` what it sends, for as long as the server shows that it works.
    /// Sending returns whether to go on. If `take` fails or `limit` passes, the session ends.
    pub fn stream<T: Send>(
        &mut self,
        limit: Option<Duration>,
        work: impl FnOnce(&mut Conn, &dyn Fn(T) -> bool) -> Answer<()> + Send,
        take: &mut dyn FnMut(T) -> Result<()>,
    ) -> Result<Answer<()>> {
        let Self { conn, socket, runtime, server, is_open, .. } = self;
        let (name, id) = (server.errors.server(), conn.connection_id());
        let deadline = limit.map(|limit| Instant::now() + limit);
        let (sender, mut receiver) = mpsc::channel(1);
        let outcome = std::thread::scope(|scope| {
            let worker =
                scope.spawn(move || work(conn, &|item| sender.blocking_send(item).is_ok()));
            let mut take_all = || loop {
                let probe = async || probe(server, id).await;
                let next = server.watchdog.watch(&name, server_timeout(), probe, receiver.recv());
                let next = runtime.block_on(async {
                    match deadline {
                        Some(at) if Instant::now() >= at => None,
                        Some(at) => timeout_at(at.into(), next).await.ok(),
                        None => Some(next.await),
                    }
                });
                match next.ok_or_else(|| timed_out(limit))?? {
                    Some(item) => take(item)?,
                    None => return Ok(()),
                }
            };
            let taken: Result<()> = take_all();
            if taken.is_err() {
                receiver.close();
                let _ = socket.shutdown(Shutdown::Both);
                let server = server.clone();
                let kill = move || server.connect()?.query_drop(format!("KILL {id}"));
                let _ = runtime.block_on(async { timeout(COURTESY, spawn_blocking(kill)).await });
            }
            let answer = worker.join().map_err(|_| {
                Error::new(ErrorKind::State, format!("the driver for {name} has failed"))
                    .fix("report this as a bug")
            });
            taken.and(answer)
        });
        *is_open &= match &outcome {
            Ok(Err(mysql::Error::MySqlError(said))) => !said.state.starts_with(['0', '7']),
            outcome => matches!(outcome, Ok(Ok(()))),
        };
        outcome
    }

    pub fn answer(&mut self, sql: &str, limit: Option<Duration>) -> Result<Answer<Texts>> {
        let mut rows = Vec::new();
        let ask = |conn: &mut Conn, send: &dyn Fn(Texts) -> bool| {
            conn.query_map(sql, texts_of).map(|rows| _ = send(rows))
        };
        let answer = self.stream(limit, ask, &mut |all| {
            rows = all;
            Ok(())
        })?;
        Ok(answer.map(|()| rows))
    }

    pub fn texts(&mut self, sql: &str) -> Result<Texts> {
        self.answer(sql, None)?.map_err(|error| self.explain(&error))
    }

    /// `None` if the login lacks a privilege for it.
    pub fn texts_if_allowed(&mut self, sql: &str) -> Result<Option<Texts>> {
        match self.answer(sql, None)? {
            Err(error) if is_denied(&error) => Ok(None),
            answer => answer.map(Some).map_err(|error| self.explain(&error)),
        }
    }

    /// The first `N` columns of each row.
    pub fn rows<const N: usize>(&mut self, sql: &str) -> Result<Vec<[String; N]>> {
        Ok(self.texts(sql)?.into_iter().map(first).collect())
    }

    /// The first row, or empty texts if there is none.
    pub fn row<const N: usize>(&mut self, sql: &str) -> Result<[String; N]> {
        Ok(first(self.texts(sql)?.into_iter().next().unwrap_or_default()))
    }

    pub fn run(&mut self, sql: &str) -> Result<()> {
        self.texts(sql).map(drop)
    }

    pub fn explain(&self, error: &mysql::Error) -> Error {
        self.server.errors.of_statement(error)
    }

    /// For the log, whose heartbeats make a plain bound on each read enough.
    pub fn into_bounded(self) -> Result<Conn> {
        let bounded = self.socket.set_read_timeout(Some(server_timeout()));
        bounded.context(|| "cannot start a connection").map(|()| self.conn)
    }
}

pub(crate) fn first<const N: usize>(row: Vec<String>) -> [String; N] {
    let mut texts = row.into_iter();
    std::array::from_fn(|_| texts.next().unwrap_or_default())
}

fn texts_of(row: Row) -> Vec<String> {
    let text = |value| match value {
        Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into(),
        _ => String::new(),
    };
    row.unwrap().into_iter().map(text).collect()
}

/// Asks over a second connection what the session `id` is doing. Any login sees its own sessions.
async fn probe(server: &MysqlServer, id: u32) -> Liveness {
    let sql = format!("SELECT COMMAND, STATE FROM information_schema.PROCESSLIST WHERE ID = {id}");
    let server = server.clone();
    let ask = spawn_blocking(move || server.connect()?.query_map(sql, texts_of));
    let rows = match timeout(server_timeout() / 2, ask).await {
        Ok(Ok(Ok(rows))) => rows,
        // Even a refusal, such as for too many connections, is a sign of life.
        Ok(Ok(Err(error))) if code(&error).is_some() => return Liveness::Unknown,
        _ => return Liveness::Silent,
    };
    // Behind a proxy, the id is not the server's.
    let Some([command, state]) = rows.into_iter().next().map(first) else {
        return Liveness::Unknown;
    };
    match &*state {
        _ if command == "Sleep" => Liveness::Silent,
        "Sending to client" | "Writing to net" => Liveness::Unknown,
        _ if state.starts_with("Waiting for") => Liveness::Locked,
        _ => Liveness::Working,
    }
}
