//! Opens sessions that see tables as of an exact place in the log.
//!
//! MariaDB tells each snapshot its place. MySQL does not, so the tables are locked for the moment
//! that it takes to open the snapshots and to ask where the log ends. A global read lock would do
//! too, but managed services refuse it, and behind one long query it stalls all others.

use std::time::{Duration, Instant};

use skippr_connector::server_timeout;
use skippr_database::Reader;
use skippr_database::capture::{Position, Snapshot, TableDefinition};
use skippr_error::{Error, ErrorKind, Result};
use skippr_watchdog::locked;

use super::position::LogPlace;
use crate::connection::{Connection, quote, quote_table};
use crate::errors::{LOCK_WAIT_TIMEOUT, code};
use crate::reader::Session;
use crate::server::MysqlServer;

/// The longest that the application can queue behind our wait for the lock, and the pause after it.
const LOCK_WAIT: Duration = Duration::from_millis(500);
const ATTEMPTS_WITHOUT_LOCK: usize = 5;
const XA_SETTLING: Duration = Duration::from_millis(100);
const DATABASE_DENIED: u16 = 1044;
const DEADLOCK: u16 = 1213;

pub(super) fn open(
    server: &MysqlServer,
    tables: &[&TableDefinition],
    count: usize,
) -> Result<Snapshot> {
    let log_in = || Connection::open(server).map(|opened| Session::for_capture(opened, tables));
    let mut sessions = vec![log_in()?];
    // A server that is short of connections only makes the copy slower.
    sessions.extend((1..count).map_while(|_| log_in().ok()));
    let told = if sessions[0].connection.is_mariadb { without_lock(&mut sessions)? } else { None };
    let position = told.map_or_else(|| under_lock(server, tables, &mut sessions), Ok)?;
    let readers = sessions.into_iter().map(|session| Box::new(session) as Box<dyn Reader>);
    Ok(Snapshot { position, readers: readers.collect() })
}

/// Keeps those of the sessions that have got the same place as the first.
fn without_lock(sessions: &mut Vec<Session>) -> Result<Option<Position>> {
    // An XA COMMIT is logged a moment before a snapshot can see it, so none may be under way.
    let xa_commits = |session: &mut Session| {
        session.connection.row("SHOW GLOBAL STATUS LIKE 'Com_xa_commit'").map(|[_, count]| count)
    };
    for attempt in 1..=ATTEMPTS_WITHOUT_LOCK {
        let before = xa_commits(&mut sessions[0])?;
        if before != "0" {
            std::thread::sleep(XA_SETTLING);
        }
        sessions.iter_mut().try_for_each(Session::begin_snapshot)?;
        let places: Vec<_> = sessions.iter_mut().map(place_of).collect::<Result<_>>()?;
        let do_all_agree = places.iter().all(|place| *place == places[0]);
        if places[0].is_some()
            && (do_all_agree || attempt == ATTEMPTS_WITHOUT_LOCK)
            && xa_commits(&mut sessions[0])? == before
        {
            let mut others = places.iter();
            sessions.retain(|_| others.next() == places.first());
            return Ok(places[0]);
        }
    }
    Ok(None)
}

/// The server passes the place through variables that all sessions share, so it is read twice.
fn place_of(session: &mut Session) -> Result<Option<Position>> {
    let mut ask = || {
        let mut rows = session.connection.rows("SHOW STATUS LIKE 'binlog_snapshot_%'")?;
        rows.sort();
        let mut values = rows.into_iter().map(|[_, value]| value);
        LogPlace::parse(std::array::from_fn(|_| values.next().unwrap_or_default()))
    };
    let place = ask()?;
    Ok(if place == ask()? { place.exact() } else { None })
}

fn under_lock(
    server: &MysqlServer,
    tables: &[&TableDefinition],
    sessions: &mut [Session],
) -> Result<Position> {
    let start = Instant::now();
    // A read lock yields to each new writer, so on a busy table it may never be granted.
    for mode in ["READ", "READ", "WRITE"].iter().cycle() {
        let mut locker = Connection::open(server)?;
        locker.run("SET SESSION TRANSACTION READ WRITE")?;
        let locks: Vec<_> =
            tables.iter().map(|table| format!("{} {mode}", quote_table(&table.name))).collect();
        let sql = if locks.is_empty() {
            "DO 0".into()
        } else {
            format!("LOCK TABLES {}", locks.join(", "))
        };
        match locker.answer(&sql, Some(LOCK_WAIT)) {
            Ok(Ok(_)) => {
                sessions.iter_mut().try_for_each(Session::begin_snapshot)?;
                let end = locker.log_end()?;
                locker.run("UNLOCK TABLES")?;
                if let Some(position) = end.exact() {
                    return Ok(position);
                }
            }
            Ok(Err(error)) if matches!(code(&error), Some(LOCK_WAIT_TIMEOUT | DEADLOCK)) => {}
            // A read-only server refuses this lock.
            Ok(Err(_)) if *mode == "WRITE" => {}
            Ok(Err(error)) => {
                for table in tables {
                    check_lock_privilege(&mut locker, &table.name[0])??;
                }
                return Err(locker.explain(&error));
            }
            Err(error) if error.kind == ErrorKind::Retry => {}
            Err(error) => return Err(error),
        }
        if start.elapsed() >= server_timeout() {
            break;
        }
        std::thread::sleep(LOCK_WAIT);
    }
    Err(locked(&server.errors.server())
        .cause("a copy starts at a moment when no open transaction has written to its tables, and there was none"))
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
