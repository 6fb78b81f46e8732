//! Whether a position still means what it did. The server keeps nothing for a reader, and a new log
//! counts its files from 1 again, so the subscription remembers what the log looked like.

use serde::{Deserialize, Serialize};
use skippr_database::capture::Position;
use skippr_error::Result;

use super::dump::Dump;
use super::position::{FILE_START, file_name, position, split};
use crate::binlog::events::{self, FORMAT_DESCRIPTION, ROTATE, RowsKind};
use crate::connection::{Answer, Connection};
use crate::errors::{CANNOT_READ_BINLOG, code};
use crate::server::MysqlServer;

/// Part of the state format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Subscription {
    /// MySQL's `server_uuid`. MariaDB has only its `server_id`.
    pub server: String,
    /// What the names of the log's files start with.
    pub base: String,
    /// The number of a file that has been read, and the time at which the server made it.
    pub anchor: Option<(u64, u32)>,
}

/// What a dump starts with.
pub(super) struct Opening {
    /// When its file was made, in seconds since 1970.
    pub created: u32,
    pub is_between_transactions: bool,
}

pub(super) fn peek(server: &MysqlServer, base: &str, at: Position) -> Result<Answer<Opening>> {
    let mut dump = match Dump::open(server, base, at, None)? {
        Ok(dump) => dump,
        Err(error) => return Ok(Err(error)),
    };
    let mut created = None;
    let next = loop {
        match dump.next()? {
            Err(error) => return Ok(Err(error)),
            Ok(Some(event)) if event.kind == ROTATE && created.is_none() => {}
            Ok(Some(event)) if event.kind == FORMAT_DESCRIPTION => created = Some(event.timestamp),
            Ok(next) => break next.map(|event| event.kind),
        }
    };
    let is_within = |kind| {
        RowsKind::of(kind).is_some()
            || [events::QUERY, events::TABLE_MAP, events::XID].contains(&kind)
    };
    let created = created.unwrap_or_default();
    Ok(Ok(Opening { created, is_between_transactions: !next.is_some_and(is_within) }))
}

impl Subscription {
    /// Of the log as it is, with no anchor. It does not fail where the log is off or hidden.
    pub fn of(connection: &mut Connection) -> Result<Self> {
        let id = if connection.is_mariadb { "@@server_id" } else { "@@server_uuid" };
        let [server, path] = connection.row(&format!("SELECT {id}, @@log_bin_basename"))?;
        let base = path.rsplit(['/', '\\']).next().unwrap_or_default().into();
        Ok(Self { server, base, anchor: None })
    }

    /// It stays where it is if that file has just been purged.
    pub fn anchor_at(&mut self, connection: &Connection, file: u64) -> Result<()> {
        let opening = peek(&connection.server, &self.base, position(file, FILE_START))?;
        self.anchor = opening.map(|opening| (file, opening.created)).ok().or(self.anchor);
        Ok(())
    }

    /// As [`LogSession::gap`](skippr_database::capture::LogSession::gap). If there is none, the
    /// anchor moves to the position's file, which the server keeps for longer.
    pub fn gap(&mut self, connection: &mut Connection, at: Position) -> Result<Option<String>> {
        let (now, (file, offset)) = (Self::of(connection)?, split(at));
        if now.server != self.server {
            return Ok(Some(format!(
                "the log was that of the server {}, and this is {}",
                self.server, now.server
            )));
        }
        let (files, name) = (connection.log_files()?, file_name(&self.base, file));
        let size = |file| {
            files
                .iter()
                .find(|kept| kept.file == file && kept.base == self.base)
                .map(|kept| kept.offset)
        };
        let reset =
            || Ok(Some(format!("the binary log has been reset, or has lost the end of {name}")));
        if now.base != self.base {
            return Ok(Some(format!(
                "the binary log is now named {}, and not {}",
                now.base, self.base
            )));
        } else if files.first().is_some_and(|oldest| oldest.file > file) {
            return Ok(Some(format!("the server has purged {name} from its binary log")));
        } else if size(file).is_none_or(|size| size < offset) {
            return reset();
        }
        let opening = |at| match peek(&connection.server, &self.base, at)? {
            Err(error) if code(&error) == Some(CANNOT_READ_BINLOG) => Ok(None),
            answer => answer.map(Some).map_err(|error| connection.explain(&error)),
        };
        // This comes first, since in another log the position may be in the middle of an event.
        if let Some((anchor, created)) = self.anchor.filter(|&(anchor, _)| size(anchor).is_some())
            && opening(position(anchor, FILE_START))?.is_some_and(|there| there.created != created)
        {
            return reset();
        }
        let Some(here) = opening(at)?.filter(|here| here.is_between_transactions) else {
            return reset();
        };
        self.anchor = Some((file, here.created));
        Ok(None)
    }
}
