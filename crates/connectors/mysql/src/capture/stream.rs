//! Turns the steps of transactions into portions of changes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use skippr_database::capture::{
    Effect, LogStream, PORTION_BYTES, Portion, Position, TableDefinition, Unlogged,
};
use skippr_error::Result;

use super::changes::{GARBLED, Layout, PendingChanges, Unreadable};
use super::dump::Event;
use super::transactions::{Context, Mapped, Step, Transactions};
use super::watched::{Finding, Watched};
use crate::binlog::charsets::Charsets;
use crate::binlog::events::{PARTIAL_UPDATE_ROWS, RowsEvent, RowsKind};
use crate::binlog::statement::Statement;
use crate::catalog::Name;
use crate::connection::{Connection, first, quote};
use crate::server::MysqlServer;

pub(super) struct Stream {
    server: MysqlServer,
    transactions: Transactions,
    watched: Watched,
    charsets: Charsets,
    layouts: HashMap<Name, Layout>,
    /// These three make up the next portion.
    pending: Vec<PendingChanges>,
    unlogged: Vec<(usize, Position, Unlogged)>,
    bytes: usize,
}

/// The server ends a stream when another comes with its id. Two pipelines may have the same name, or
/// a copy of the same state, so nothing that is stored would tell them apart.
pub(super) fn any_server_id() -> u32 {
    fastrand::u32(1 << 30..)
}

impl Stream {
    pub fn open(
        server: &MysqlServer,
        base: &str,
        from: Position,
        server_id: u32,
        tables: &[&TableDefinition],
    ) -> Result<Self> {
        let mut connection = Connection::open(server)?;
        let pending = tables.iter().enumerate();
        Ok(Self {
            server: server.clone(),
            watched: Watched::new(&mut connection, tables)?,
            charsets: charsets(&mut connection)?,
            transactions: Transactions::open(server, base, from, Some(server_id))?,
            layouts: HashMap::new(),
            pending: pending.map(|(at, table)| PendingChanges::new(at, &table.columns)).collect(),
            unlogged: Vec::new(),
            bytes: 0,
        })
    }

    fn take_step(&mut self, step: Step) -> Result<()> {
        let findings = match step {
            Step::Rows(mapped, event) => self.rows(&mapped, &event)?,
            Step::Missing(name, reason) => self.watched.lost(name.as_ref(), reason),
            Step::Statement(statement) => self.statement(&statement)?,
        };
        let position = self.transactions.commit.position;
        for (table, effect, reason) in findings {
            let mut reported = self.unlogged.iter().rev().take_while(|known| known.1 == position);
            if !reported.any(|known| known.0 == table && known.2.effect >= effect) {
                self.bytes += size_of::<Unlogged>() + reason.len();
                self.unlogged.push((table, position, Unlogged { effect, reason }));
            }
        }
        Ok(())
    }

    fn statement(&mut self, statement: &Statement) -> Result<Vec<Finding>> {
        if let Statement::Truncate(name) = statement
            && let Some(at) = self.watched.index(name)
        {
            self.pending[at].truncate(self.transactions.commit)?;
        }
        let findings = self.watched.findings(statement);
        if self.watched.is_outdated_by(statement) {
            self.watched.refresh(&mut Connection::open(&self.server)?)?;
            self.layouts.clear();
        }
        Ok(findings)
    }

    fn rows(&mut self, mapped: &Arc<Mapped>, event: &Event) -> Result<Vec<Finding>> {
        let Self { watched, charsets, layouts, .. } = self;
        let name = &mapped.name;
        let Some(rows) = RowsEvent::parse(event.kind, &event.body) else {
            return Ok(watched.lost(Some(name), GARBLED));
        };
        let layout: Result<&Layout, Unreadable> = match layouts.get(name) {
            _ if event.kind == PARTIAL_UPDATE_ROWS => {
                Err("a session has logged only parts of JSON values")
            }
            Some(known) if known.is_of(mapped) => Ok(known),
            _ => Layout::new(mapped, watched, charsets)
                .map(|layout| &*layouts.entry(name.clone()).insert_entry(layout).into_mut()),
        };
        let mut findings = Vec::new();
        if let Some(at) = watched.index(name) {
            let added = match layout {
                Ok(layout) => {
                    self.pending[at].add(layout, &rows, self.transactions.commit, charsets)?
                }
                Err(reason) => Err(reason),
            };
            match added {
                Ok(bytes) => self.bytes += bytes,
                Err(reason) => findings.push((at, Effect::Lost, reason.into())),
            }
        }
        let Some(reach) = watched.reach(name).filter(|_| rows.checks_foreign_keys) else {
            return Ok(findings);
        };
        let (effects, verb) = match rows.kind {
            RowsKind::Write => return Ok(findings),
            RowsKind::Delete => (vec![&reach.on_delete], "a delete"),
            RowsKind::Update => {
                let may_change =
                    |column: &str| layout.map_or(true, |layout| layout.may_change(column, &rows));
                let changed = reach.on_update.iter().filter(|(column, _)| may_change(column));
                (changed.map(|(_, effects)| effects).collect(), "an update")
            }
        };
        let reason = || format!("{verb} in {} may have cascaded into it", name.join("."));
        findings.extend(effects.into_iter().flatten().map(|(&at, &effect)| (at, effect, reason())));
        Ok(findings)
    }
}

impl LogStream for Stream {
    fn read(&mut self, wait: Duration, until: Option<Position>) -> Result<Portion> {
        let (start, mut has_waited) = (Instant::now(), false);
        while self.bytes < PORTION_BYTES {
            let is_due = |position| has_waited || until.is_some_and(|until| position >= until);
            if self.transactions.position().is_some_and(is_due) {
                break;
            }
            let is_watched = |name: &Name| self.watched.has(name);
            let mut context = Context { charsets: &mut self.charsets, is_watched: &is_watched };
            for step in self.transactions.advance(&mut context)? {
                self.take_step(step)?;
            }
            has_waited = start.elapsed() >= wait;
        }
        let changes: Vec<_> =
            self.pending.iter_mut().map(PendingChanges::take).collect::<Result<_>>()?;
        self.bytes = 0;
        Ok(Portion {
            changes: changes.into_iter().flatten().collect(),
            unlogged: std::mem::take(&mut self.unlogged),
            position: self.transactions.position(),
        })
    }
}

fn charsets(connection: &mut Connection) -> Result<Charsets> {
    let list = |view| format!("SELECT ID, CHARACTER_SET_NAME FROM information_schema.{view}");
    // Since 10.10, a collation of MariaDB's may serve several character sets, with an id for each.
    let rows = match connection.answer(&list("COLLATION_CHARACTER_SET_APPLICABILITY"), None)? {
        Ok(rows) => rows,
        Err(_) => connection.texts(&list("COLLATIONS"))?,
    };
    let names = rows.into_iter().map(first);
    let names = names.filter_map(|[id, name]| Some((id.parse().ok()?, name))).collect();
    let (server, mut second_connection) = (connection.server.clone(), None);
    let convert = move |charset: &str, characters: &[&[u8]]| {
        let converted = characters.iter().map(|bytes| {
            let hex: String = bytes.iter().map(|byte| format!("{byte:02X}")).collect();
            format!("CONVERT(CONVERT(X'{hex}' USING {}) USING utf8mb4)", quote(charset))
        });
        let connection = match &mut second_connection {
            Some(connection) => connection,
            none => none.insert(Connection::open(&server)?),
        };
        Ok(connection.texts(&format!("SELECT {}", Vec::from_iter(converted).join(", ")))?.concat())
    };
    Ok(Charsets::new(names, Box::new(convert)))
}
