//! A replication connection, which speaks to a WAL sender of the server.

use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use postgres_protocol::message::frontend;
use skippr_connector::{TIMEOUT_VARIABLE, server_timeout};
use skippr_database::capture::Position;
use skippr_error::{Error, ErrorKind, Result};
use skippr_watchdog::{Runtime, no_probe};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::login::{Socket, log_in};
use super::pgoutput::{self, Frame};
use crate::PostgresServer;
use crate::connection::Connection;

const READ_BYTES: usize = 256 << 10;
/// For the server to take our last word and let go of the slot.
const FAREWELL: Duration = Duration::from_secs(2);
/// The log's values are printed under the sender's settings, which must be those of a reader.
const SETTINGS: &str = "SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0; \
    SET idle_session_timeout = 0; SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; \
    SET IntervalStyle = 'iso_8601'; SET extra_float_digits = 1; SET bytea_output = 'hex'; \
    SELECT set_config('transaction_timeout', '0', false) WHERE current_setting('transaction_timeout', true) <> '0'";
const OBJECT_IN_USE: &str = "55006";
const LOCK_NOT_AVAILABLE: &str = "55P03";
const LIMIT_EXCEEDED: &str = "53400";

pub(super) struct WalSender {
    socket: Box<dyn Socket>,
    /// Received, and not yet handed out.
    input: BytesMut,
    runtime: Runtime,
    server: PostgresServer,
}

impl WalSender {
    /// Logs in to the host that `beside` is connected to.
    pub fn open(beside: &Connection) -> Result<Self> {
        let (runtime, server, config) = (Runtime::new()?, beside.server.clone(), beside.config());
        let limit = config.get_connect_timeout().copied().unwrap_or_else(server_timeout);
        let (name, login) = (server.errors.server(), log_in(config, server.tls()?));
        let socket = runtime
            .block_on(server.watchdog.watch(&name, limit, no_probe, login))?
            .map_err(|cause| lost(&server, cause))?
            .map_err(|error| server.errors.of_replication_login(&error))?;
        let mut sender = Self { socket, input: BytesMut::new(), runtime, server };
        // While it skips a large transaction, the server speaks only at half of its own timeout.
        let millis = server_timeout().as_millis().min(i32::MAX as u128);
        sender.command(&format!(
            "{SETTINGS}; SET lock_timeout = {millis}; SET wal_sender_timeout = {millis}"
        ))?;
        Ok(sender)
    }

    /// Makes a slot, and returns where it starts. A temporary one also gives the name of a snapshot
    /// of that place, which lasts until this connection's next command.
    pub fn create_slot(&mut self, name: &str, is_temporary: bool) -> Result<(Position, String)> {
        let kind = match is_temporary {
            true => "TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT",
            false => "LOGICAL pgoutput NOEXPORT_SNAPSHOT",
        };
        let row = self.command(&format!("CREATE_REPLICATION_SLOT \"{name}\" {kind}"))?;
        match (row.get(1).and_then(|text| pgoutput::parse_position(text)), row.get(2)) {
            (Some(position), Some(snapshot)) => Ok((position, snapshot.clone())),
            _ => Err(self.garbled()),
        }
    }

    /// Returns the last row, once the command has ended or has begun to stream.
    pub fn command(&mut self, text: &str) -> Result<Vec<String>> {
        self.try_command(text)?.map_err(|(code, message)| self.refusal(&code, &message))
    }

    /// As [`WalSender::command`]. The sender of a process that has just ended may still hold the slot.
    pub fn command_on_slot(&mut self, text: &str) -> Result<()> {
        for _ in 0..50 {
            match self.try_command(text)? {
                Ok(_) => return Ok(()),
                Err((code, _)) if code == OBJECT_IN_USE => {
                    std::thread::sleep(Duration::from_millis(100))
                }
                Err((code, message)) => return Err(self.refusal(&code, &message)),
            }
        }
        self.command(text).map(drop)
    }

    fn try_command(&mut self, text: &str) -> Result<Result<Vec<String>, (String, String)>> {
        let mut query = BytesMut::new();
        frontend::query(text, &mut query).map_err(|cause| lost(&self.server, cause))?;
        self.send(&query)?;
        let mut outcome = Ok(Vec::new());
        loop {
            let Some((frame, rest)) = Frame::first_of(&self.input) else {
                // Longer than the bound on locks, so that the server's own reason comes first.
                let (name, limit) = (self.server.errors.server(), server_timeout() + FAREWELL);
                let read = fill(&mut *self.socket, &mut self.input);
                self.runtime
                    .block_on(self.server.watchdog.watch(&name, limit, no_probe, read))?
                    .map_err(|cause| lost(&self.server, cause))?;
                continue;
            };
            let (tag, length) = (frame.tag, self.input.len() - rest.len());
            match tag {
                b'D' => outcome = Ok(frame.row().ok_or_else(|| self.garbled())?),
                b'E' => outcome = Err(frame.error()),
                _ => {}
            }
            drop(self.input.split_to(length));
            if matches!(tag, b'Z' | b'W') {
                return Ok(outcome);
            }
        }
    }

    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        let write = async {
            let all = async {
                self.socket.write_all(bytes).await?;
                self.socket.flush().await
            };
            timeout(server_timeout(), all).await?
        };
        self.runtime.block_on(write).map_err(|cause| lost(&self.server, cause))
    }

    /// Whole frames of the stream. `None` if no byte has come within `wait`.
    pub fn receive(&mut self, wait: Duration) -> Result<Option<Bytes>> {
        if Frame::first_of(&self.input).is_none() {
            let read = async { timeout(wait, fill(&mut *self.socket, &mut self.input)).await };
            let Ok(filled) = self.runtime.block_on(read) else { return Ok(None) };
            filled.map_err(|cause| lost(&self.server, cause))?;
        }
        let mut rest = &self.input[..];
        while let Some((frame, after)) = Frame::first_of(rest) {
            match frame.tag {
                b'E' => {
                    let (code, message) = frame.error();
                    return Err(self.refusal(&code, &message));
                }
                b'c' | b'C' => return Err(lost(&self.server, "the server is shutting down")),
                _ => rest = after,
            }
        }
        Ok(Some(self.input.split_to(self.input.len() - rest.len()).freeze()))
    }

    pub fn silence(&self) -> Error {
        lost(&self.server, format!("it has not answered for {} s", server_timeout().as_secs()))
    }

    fn garbled(&self) -> Error {
        lost(&self.server, "its answer is not in the replication protocol")
    }

    fn refusal(&self, code: &str, message: &str) -> Error {
        let what = format!("cannot replicate from {}", self.server.errors.server());
        let error = Error::new(ErrorKind::Retry, what);
        match code {
            LOCK_NOT_AVAILABLE => error
                .cause("a transaction that has written stays open, and a snapshot must wait for it")
                .fix(format!(
                    "let it end, or raise {TIMEOUT_VARIABLE}; it is among `SELECT pid, xact_start \
                     FROM pg_stat_activity WHERE backend_xid IS NOT NULL`, or in pg_prepared_xacts"
                )),
            OBJECT_IN_USE => error
                .cause(message)
                .fix("stop the other reader of this slot; each pipeline needs its own"),
            LIMIT_EXCEEDED => error.cause(message).fix(
                "drop a slot that is not needed, or raise max_replication_slots and restart the \
                 server; a copy takes a second slot for a moment",
            ),
            _ => error.cause(message).fix("see what `skipprd doctor` finds, and run again"),
        }
    }
}

impl Drop for WalSender {
    /// Reading to the end shows that the server has taken all that was sent before.
    fn drop(&mut self) {
        let mut goodbye = BytesMut::new();
        frontend::terminate(&mut goodbye);
        let part = async {
            self.socket.write_all(&goodbye).await?;
            self.socket.flush().await?;
            tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await
        };
        let _ = self.runtime.block_on(async { timeout(FAREWELL, part).await });
    }
}

/// Waits for some bytes, and adds those that have already come behind them.
async fn fill(socket: &mut dyn Socket, input: &mut BytesMut) -> io::Result<()> {
    use futures_util::FutureExt;

    if input.capacity() - input.len() < READ_BYTES / 8 {
        input.reserve(READ_BYTES);
    }
    let mut socket = socket;
    if (&mut socket).read_buf(input).await? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    while input.len() < input.capacity()
        && let Some(read) = (&mut socket).read_buf(input).now_or_never()
        && read? > 0
    {}
    Ok(())
}

fn lost(server: &PostgresServer, cause: impl std::fmt::Display) -> Error {
    let what = format!("the replication connection to {} has failed", server.errors.server());
    Error::new(ErrorKind::Retry, what)
        .cause(cause)
        .fix("check the server and the network; a sync goes on from its last commit")
}
