//! Opens sessions that see tables as of an exact place in the log. MariaDB tells each snapshot its
//! place. MySQL does not, and takes [locks](super::locks).

use std::time::Duration;

use skippr_database::Reader;
use skippr_database::capture::{Position, Snapshot, TableDefinition};
use skippr_error::Result;

use super::locks::under_lock;
use super::position::LogPlace;
use crate::connection::Connection;
use crate::reader::Session;
use crate::server::MysqlServer;

const ATTEMPTS_WITHOUT_LOCK: usize = 5;
const XA_SETTLING: Duration = Duration::from_millis(100);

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
