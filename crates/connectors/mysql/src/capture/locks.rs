//! Finds the place of a snapshot on a server that does not tell it.
//!
//! A table that is not written while the snapshot is opened needs no lock to be held, and the log
//! shows afterwards which were. Only those *busy* ones are locked in the next try.
//!
//! The server resolves a deadlock by failing the application's transaction, never our lock. So no
//! session of ours waits for one table while it holds another, and none asks for a write lock.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use skippr_connector::server_timeout;
use skippr_database::Reader;
use skippr_database::capture::{LogStream, Position, TableDefinition};
use skippr_error::{Error, ErrorKind, Result};
use skippr_watchdog::locked;

use super::position::LogPlace;
use super::stream::{Stream, any_server_id};
use crate::connection::{Connection, quote, quote_table};
use crate::errors::{LOCK_WAIT_TIMEOUT, code};
use crate::reader::Session;
use crate::server::MysqlServer;

/// The longest that the application can queue behind one try, and the pause after it.
const LOCK_WAIT: Duration = Duration::from_millis(500);
/// Each busy table takes a connection.
const MAX_BUSY_TABLES: usize = 32;
const DATABASE_DENIED: u16 = 1044;
const DEADLOCK: u16 = 1213;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Lock {
    /// It yields to each new writer, so it is never granted where writers always overlap.
    Read,
    /// It does not yield, but takes the privilege `RELOAD`.
    Flush,
    /// Managed services refuse it.
    Global,
}

/// Begins a snapshot in each of `sessions`, and returns their place.
pub(super) fn under_lock(
    server: &MysqlServer,
    tables: &[&TableDefinition],
    sessions: &mut [Session],
) -> Result<Position> {
    let (start, mut busy) = (Instant::now(), BTreeSet::new());
    let mut asker = Connection::open(server)?;
    let tries = [Lock::Read, Lock::Read, Lock::Read, Lock::Flush, Lock::Read, Lock::Global];
    for (count, lock) in tries.into_iter().cycle().enumerate() {
        if count >= tries.len() && start.elapsed() >= server_timeout() {
            break;
        }
        let before = asker.log_end()?;
        await_writers(server, tables, &mut busy)?;
        let names = busy.iter().map(|&at| quote_table(&tables[at].name));
        let statements: Vec<String> = match lock {
            Lock::Read => names.map(|name| format!("LOCK TABLES {name} READ")).collect(),
            _ if !may_flush(&mut asker)? => continue,
            Lock::Flush => {
                names.map(|name| format!("FLUSH TABLES {name} WITH READ LOCK")).collect()
            }
            Lock::Global => vec!["FLUSH TABLES WITH READ LOCK".into()],
        };
        let Some(holders) = hold(server, statements)? else {
            std::thread::sleep(LOCK_WAIT);
            continue;
        };
        sessions.iter_mut().try_for_each(Session::begin_snapshot)?;
        let end = asker.log_end()?;
        drop(holders);
        let Some(position) = end.exact() else { continue };
        let written = match lock {
            Lock::Global => BTreeSet::new(),
            _ => written_between(server, tables, &before, position)?,
        };
        if written.is_subset(&busy) {
            return Ok(position);
        }
        busy.extend(written);
    }
    Err(locked(&server.errors.server())
        .cause("a copy starts at a moment when no open transaction has written to its tables, and there was none")
        .fix("let a long transaction end; or, if writers always overlap, grant this login RELOAD and PROCESS, or read from a replica"))
}

/// A transaction is logged a moment before a snapshot can see it, and keeps its locks until then.
/// A table whose writers do not end becomes busy.
fn await_writers(
    server: &MysqlServer,
    tables: &[&TableDefinition],
    busy: &mut BTreeSet<usize>,
) -> Result<()> {
    let mut locker = Connection::open(server)?;
    for (at, table) in tables.iter().enumerate() {
        if busy.contains(&at) {
            continue;
        }
        // This lets go of the table before.
        let sql = format!("LOCK TABLES {} READ", quote_table(&table.name));
        match locker.answer(&sql, Some(LOCK_WAIT)) {
            Ok(Ok(_)) => continue,
            Ok(Err(error)) if matches!(code(&error), Some(LOCK_WAIT_TIMEOUT | DEADLOCK)) => {}
            Ok(Err(error)) => {
                check_lock_privilege(&mut locker, &table.name[0])??;
                return Err(locker.explain(&error));
            }
            Err(error) if error.kind == ErrorKind::Retry => {}
            Err(error) => return Err(error),
        }
        busy.insert(at);
        locker = Connection::open(server)?;
    }
    Ok(())
}

/// A session for each statement, until they are dropped. `None` if not all got their locks in time.
fn hold(server: &MysqlServer, mut statements: Vec<String>) -> Result<Option<Vec<Connection>>> {
    if statements.len() > MAX_BUSY_TABLES {
        return Ok(None);
    }
    // In one order, a transaction may always be waiting for the table that we have locked first.
    fastrand::shuffle(&mut statements);
    let holders = statements.iter().map(|_| Connection::open(server));
    let (mut holders, start) = (holders.collect::<Result<Vec<_>>>()?, Instant::now());
    let is_granted = |(holder, sql): (&mut Connection, &String)| {
        matches!(holder.answer(sql, Some(LOCK_WAIT.saturating_sub(start.elapsed()))), Ok(Ok(_)))
    };
    Ok(holders.iter_mut().zip(&statements).all(is_granted).then_some(holders))
}

/// After a flush, even one that was given up, each query on a table waits for those that were
/// running. So none may be long, which only a login with `PROCESS` can tell.
fn may_flush(connection: &mut Connection) -> Result<bool> {
    if connection.texts_if_allowed("SHOW ENGINE INNODB MUTEX")?.is_none() {
        return Ok(false);
    }
    let long = "SELECT ID FROM information_schema.PROCESSLIST \
        WHERE COMMAND IN ('Query', 'Execute') AND TIME > 1 AND INFO IS NOT NULL";
    Ok(connection.texts(long)?.is_empty())
}

fn written_between(
    server: &MysqlServer,
    tables: &[&TableDefinition],
    start: &LogPlace,
    end: Position,
) -> Result<BTreeSet<usize>> {
    let (mut written, Some(from)) = (BTreeSet::new(), start.exact()) else {
        return Ok((0..tables.len()).collect());
    };
    if from < end {
        let mut stream = Stream::open(server, &start.base, from, any_server_id(), tables)?;
        loop {
            let portion = stream.read(LOCK_WAIT, Some(end))?;
            written.extend(portion.changes.iter().map(|changes| changes.table));
            written.extend(portion.unlogged.iter().map(|(table, ..)| table));
            if portion.position >= Some(end) {
                break;
            }
        }
    }
    Ok(written)
}

/// The server checks the privilege before it looks for the table, so this locks nothing.
pub(super) fn check_lock_privilege(
    connection: &mut Connection,
    schema: &str,
) -> Result<Result<(), Error>> {
    let sql = format!("LOCK TABLES {}.skippr_no_such_table READ", quote(schema));
    match connection.answer(&sql, None)? {
        // A login that may select only from some tables is refused this one by another code.
        Err(error) if code(&error) == Some(DATABASE_DENIED) => {
            connection.missing_privilege("LOCK TABLES", &format!("{}.*", quote(schema))).map(Err)
        }
        _ => connection.run("UNLOCK TABLES").map(Ok),
    }
}
