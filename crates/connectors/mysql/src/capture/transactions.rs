//! Groups events into transactions, and leaves out what was rolled back.
//!
//! The log has more than commits. An XA transaction is logged when it is prepared. One that has
//! touched a temporary or a non-transactional table is logged with its rollbacks. So a transaction
//! is held until it ends. One that is too large for that is handed on in parts, and if it then
//! takes rows back, its tables count as lost.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use skippr_database::capture::{PORTION_BYTES, Position};
use skippr_error::Result;

use super::dump::{Dump, Event};
use super::position::{FILE_START, position, split};
use crate::binlog::charsets::{Charset, Charsets};
use crate::binlog::events::{self, Query};
use crate::binlog::statement::{Statement, classify};
use crate::binlog::table_map::table_name;
use crate::binlog::tokens::{Words, tokenize};
use crate::catalog::Name;
use crate::server::MysqlServer;

const MAX_PREPARED_BYTES: usize = 8 * PORTION_BYTES;
/// How many files are searched for a transaction that was prepared before the stream began.
const MAX_FILES_BACK: u64 = 4;
/// Flags of MariaDB's GTID event.
const STANDALONE: u8 = 1;
const PREPARED_XA: u8 = 64;

/// A table map, as it was logged.
pub(super) struct Mapped {
    pub name: Name,
    pub body: Vec<u8>,
}

pub(super) enum Step {
    Rows(Arc<Mapped>, Event),
    Statement(Statement),
    /// Changes of this table, or of any, are missing for this reason.
    Missing(Option<Name>, &'static str),
}

#[derive(Clone, Copy, Default)]
pub(super) struct Commit {
    pub position: Position,
    /// In microseconds since 1970.
    pub time: i64,
}

/// What reading a transaction needs to know of the stream.
pub(super) struct Context<'c> {
    pub charsets: &'c mut Charsets,
    /// Whether the rows of a table matter.
    pub is_watched: &'c dyn Fn(&Name) -> bool,
}

#[derive(Default)]
struct Open {
    /// Otherwise its first statement ends it.
    is_group: bool,
    is_xa: bool,
    xid: Vec<u8>,
    maps: HashMap<usize, Option<Arc<Mapped>>>,
    steps: Vec<Step>,
    bytes: usize,
    /// Each with the number of steps before it, unless some after it have been handed on.
    savepoints: Vec<(String, Option<usize>)>,
    /// The tables whose rows are no longer held.
    let_go: BTreeSet<Name>,
}

pub(super) struct Transactions {
    dump: Dump,
    server: MysqlServer,
    base: String,
    open: Option<Open>,
    /// Of the transaction that is open, or has just ended.
    pub commit: Commit,
    prepared: HashMap<Vec<u8>, Vec<Step>>,
    /// From where all that was prepared is known. `None` in a search for what was prepared.
    known_from: Option<Position>,
}

impl Transactions {
    pub fn open(server: &MysqlServer, base: &str, from: Position, id: Option<u32>) -> Result<Self> {
        let dump = Dump::open(server, base, from, id)?;
        Ok(Self {
            dump: dump.map_err(|error| server.errors.of_statement(&error))?,
            server: server.clone(),
            base: base.into(),
            open: None,
            commit: Commit::default(),
            prepared: HashMap::new(),
            known_from: id.map(|_| from),
        })
    }

    /// `None` within a transaction.
    pub fn position(&self) -> Option<Position> {
        (self.open.is_none() && self.dump.can_resume()).then(|| self.dump.position())
    }

    /// Reads one event, and returns the steps that can now be taken.
    pub fn advance(&mut self, context: &mut Context) -> Result<Vec<Step>> {
        use events::*;
        let (start, event) = (self.dump.position(), self.dump.expect_next()?);
        let commit = Commit { position: start, time: i64::from(event.timestamp) * 1_000_000 };
        match event.kind {
            kind if HEARTBEATS.contains(&kind) || WITHOUT_EFFECT.contains(&kind) => {
                return Ok(Vec::new());
            }
            // A crash can leave a file with half a transaction, which the server has rolled back.
            ROTATE | FORMAT_DESCRIPTION => return Ok(self.roll_back()),
            GTID | ANONYMOUS_GTID | TAGGED_GTID | MARIADB_GTID => {
                let mut open = Open { steps: self.roll_back(), ..Open::default() };
                self.commit = commit;
                if event.kind == MARIADB_GTID {
                    let flags = *event.body.get(12).ok_or_else(|| self.dump.garbled())?;
                    (open.is_group, open.is_xa) =
                        (flags & STANDALONE == 0, flags & PREPARED_XA != 0);
                } else if event.kind != TAGGED_GTID {
                    self.commit.time = commit_time(&event.body).unwrap_or(commit.time);
                }
                self.open = Some(open);
                return Ok(Vec::new());
            }
            _ if self.open.is_none() => self.commit = commit,
            _ => {}
        }
        let open = self.open.get_or_insert_default();
        match event.kind {
            QUERY | QUERY_COMPRESSED => {
                let query = Query::parse(event.kind, &event.body);
                return self.query(query.ok_or_else(|| self.dump.garbled())?, context);
            }
            XID => open.is_group = false,
            XA_PREPARE => {
                let Open { xid, mut steps, let_go, .. } = self.open.take().unwrap_or_default();
                let reason = "an XA transaction was too large to hold until its commit";
                steps.extend(let_go.into_iter().map(|name| Step::Missing(Some(name), reason)));
                // Its first byte says that it is committed in one phase.
                if event.body.first() == Some(&1) {
                    return Ok(steps);
                }
                self.prepared.insert(xid, steps);
                return Ok(Vec::new());
            }
            TABLE_MAP => {
                let parsed = table_id(&event.body).zip(table_name(&event.body));
                let (id, (name, _)) = parsed.ok_or_else(|| self.dump.garbled())?;
                let is_watched = (context.is_watched)(&name);
                open.maps
                    .insert(id, is_watched.then(|| Arc::new(Mapped { name, body: event.body })));
            }
            kind if RowsKind::of(kind).is_some() => {
                // Rows with no map are a dummy, which only ends a statement.
                if let Some(Some(map)) = table_id(&event.body).and_then(|id| open.maps.get(&id)) {
                    // MariaDB's compressed rows take more room once they are read.
                    open.bytes +=
                        (event.body.len() + map.body.len()) * if kind >= 166 { 8 } else { 1 };
                    open.steps.push(Step::Rows(map.clone(), event));
                }
            }
            EXECUTE_LOAD_QUERY => open.steps.push(Step::Statement(Statement::Write(None))),
            _ if event.is_ignorable => {}
            _ => {
                open.steps.push(Step::Missing(None, "the log has an incident, or an unknown event"))
            }
        }
        Ok(self.hand_on())
    }

    fn query(&mut self, query: Query, context: &mut Context) -> Result<Vec<Step>> {
        let open = self.open.get_or_insert_default();
        // The server writes these itself, always in the same spelling.
        match &*query.text {
            b"BEGIN" => open.is_group = true,
            b"COMMIT" => open.is_group = false,
            b"ROLLBACK" => return Ok(self.roll_back()),
            text if text.starts_with(b"XA START ") => (open.is_group, open.is_xa) = (true, true),
            text if let Some(xid) = text.strip_prefix(b"XA END ") => open.xid = xid.into(),
            text if let Some(xid) = text.strip_prefix(b"XA ROLLBACK ") => {
                self.prepared.remove(xid);
                return Ok(self.roll_back());
            }
            text if let Some(xid) = text.strip_prefix(b"XA COMMIT ") => {
                self.open = None;
                return self.take_prepared(xid, context);
            }
            text => {
                let charset = query.collation.and_then(|id| context.charsets.of(id));
                let charset = charset.filter(|_| !text.is_ascii()).unwrap_or(Charset::Utf8);
                let text = context.charsets.decode(charset, text)?;
                let tokens = tokenize(&String::from_utf8_lossy(&text), query.sql_mode);
                let mut words = Words(&tokens);
                let savepoint =
                    |mut words: Words| words.identifier().unwrap_or_default().to_lowercase();
                if words.eat("SAVEPOINT") {
                    open.savepoints.push((savepoint(words), Some(open.steps.len())));
                } else if words.eat("ROLLBACK TO") {
                    let name = savepoint(words);
                    let found = open.savepoints.iter().rposition(|(known, _)| *known == name);
                    open.savepoints.truncate(found.map_or(0, |at| at + 1));
                    open.undo(open.savepoints.last().and_then(|(_, kept)| *kept));
                } else {
                    open.bytes += 64;
                    open.steps.push(Step::Statement(classify(&tokens, &query.database)));
                }
            }
        }
        Ok(self.hand_on())
    }

    fn hand_on(&mut self) -> Vec<Step> {
        let Some(open) = self.open.as_mut().filter(|open| open.is_group) else {
            return self.open.take().unwrap_or_default().steps;
        };
        if open.bytes < if open.is_xa { MAX_PREPARED_BYTES } else { PORTION_BYTES } {
            return Vec::new();
        }
        open.bytes = 0;
        open.savepoints.iter_mut().for_each(|(_, kept)| *kept = None);
        open.let_go.extend(open.steps.iter().filter_map(table_of).cloned());
        if open.is_xa {
            open.steps.retain(|step| table_of(step).is_none());
            return Vec::new();
        }
        std::mem::take(&mut open.steps)
    }

    fn roll_back(&mut self) -> Vec<Step> {
        let mut open = self.open.take().unwrap_or_default();
        open.undo(None);
        open.steps
    }

    fn take_prepared(&mut self, xid: &[u8], context: &mut Context) -> Result<Vec<Step>> {
        for _ in 0..MAX_FILES_BACK {
            let Some(end) = self.known_from.filter(|_| !self.prepared.contains_key(xid)) else {
                break;
            };
            let (file, offset) = split(end);
            let file = file.saturating_sub((offset <= FILE_START).into());
            let start = position(file, FILE_START);
            if super::continuity::peek(&self.server, &self.base, start)?.is_err() {
                break;
            }
            let mut earlier = Self::open(&self.server, &self.base, start, None)?;
            while earlier.position().is_none_or(|reached| reached < end) {
                earlier.advance(context)?;
            }
            // An id may be used again, and then the later transaction is meant.
            earlier.prepared.extend(self.prepared.drain());
            (self.prepared, self.known_from) = (earlier.prepared, Some(start));
        }
        let reason = "an XA transaction was committed whose changes are no longer in the log";
        Ok(self.prepared.remove(xid).unwrap_or_else(|| vec![Step::Missing(None, reason)]))
    }
}

fn table_of(step: &Step) -> Option<&Name> {
    if let Step::Rows(map, _) = step { Some(&map.name) } else { None }
}

impl Open {
    /// Takes back the rows after the first `kept` steps, or all. What a statement has done may stay.
    fn undo(&mut self, kept: Option<usize>) {
        let mut undone = self.steps.split_off(kept.unwrap_or(0).min(self.steps.len()));
        if kept.is_none() && !self.let_go.is_empty() {
            self.let_go.extend(undone.iter().filter_map(table_of).cloned());
            let reason = "a large transaction has rolled rows back";
            undone.extend(self.let_go.iter().map(|name| Step::Missing(Some(name.clone()), reason)));
        }
        self.steps.extend(undone.into_iter().filter(|step| table_of(step).is_none()));
    }
}
