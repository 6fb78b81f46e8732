//! Turns the messages of the replication stream into changes of the followed tables.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use skippr_connector::changes::Operation;
use skippr_database::capture::{
    Effect, LogStream, LoggedChange, PORTION_BYTES, Portion, Position, TableDefinition, Unlogged,
};
use skippr_drivers::{literal, quote};
use skippr_error::{Error, ErrorKind, Result};

use super::completion::complete;
use super::pgoutput::{Frame, Message, RelationColumn, Tuple, spell_position};
use super::pump::Pump;
use super::session::CatalogSession;
use super::signature::Signature;
use super::subscription::Subscription;
use super::tuples::{LaidColumn, Layout, Tuples};
use super::walsender::WalSender;

pub(super) struct Stream {
    pump: Pump,
    /// Frames that have yet to be read.
    frames: Bytes,
    session: CatalogSession,
    tables: Vec<Table>,
    /// The index of each table, by its id.
    places: HashMap<u32, usize>,
    position: Position,
    /// While one is open: its position and time.
    transaction: Option<(Position, i64)>,
    /// The table that the last message has described, if it has partitions.
    described_root: Option<usize>,
    portion: Portion,
    bytes: usize,
}

struct Table {
    definition: TableDefinition,
    signature: Signature,
    relation: Vec<RelationColumn>,
    /// The reason, while its changes cannot be read.
    tuples: Result<Tuples, String>,
}

impl Stream {
    pub fn open(
        beside: &CatalogSession,
        subscription: &Subscription,
        position: Position,
        definitions: &[&TableDefinition],
    ) -> Result<Self> {
        let table = |&definition: &&TableDefinition| {
            Ok(Table {
                signature: Signature::read(&definition.signature)?,
                definition: definition.clone(),
                relation: Vec::new(),
                tuples: Err("the log has not described it".into()),
            })
        };
        let tables: Vec<_> = definitions.iter().map(table).collect::<Result<_>>()?;
        let session = CatalogSession::open(&beside.connection.server)?;
        let mut sender = WalSender::open(&beside.connection)?;
        sender.command_on_slot(&format!(
            "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', publication_names {})",
            quote(&subscription.slot),
            spell_position(position),
            literal(&quote(&subscription.publication))
        ))?;
        Ok(Self {
            pump: Pump::start(sender)?,
            frames: Bytes::new(),
            session,
            places: tables.iter().map(|table| table.signature.id).zip(0..).collect(),
            tables,
            position,
            transaction: None,
            described_root: None,
            portion: Portion::default(),
            bytes: 0,
        })
    }

    /// Reads the frames at hand, until the portion is full or has reached `until`.
    fn read_frames(&mut self, until: Position) -> Result<()> {
        let frames = self.frames.clone();
        let mut rest = &frames[..];
        while let Some((frame, after)) = Frame::first_of(rest).filter(|_| !self.is_done(until)) {
            match frame.message().ok_or_else(garbled)? {
                // Transactions come in order, so all before this one have come.
                Message::Begin { position, .. } if position >= until => self.position = until,
                message => self.take(message).map(|()| rest = after)?,
            }
        }
        self.frames.advance(frames.len() - rest.len());
        Ok(())
    }

    fn is_done(&self, until: Position) -> bool {
        match self.transaction {
            None => self.bytes >= PORTION_BYTES || self.position >= until,
            // A little more room lets a small transaction end.
            Some(_) => self.bytes >= PORTION_BYTES * 3 / 2,
        }
    }

    fn take(&mut self, message: Message) -> Result<()> {
        let root = self.described_root.take();
        match message {
            Message::Other => self.described_root = root,
            Message::Keepalive { .. } if self.transaction.is_some() => self.described_root = root,
            Message::Keepalive { end, .. } | Message::Commit { end } => {
                (self.position, self.transaction) = (self.position.max(end), None)
            }
            Message::Begin { position, committed_at } => {
                self.transaction = Some((position, committed_at))
            }
            Message::Relation { id, columns } => match (self.places.get(&id), root) {
                (Some(&table), _) => self.describe(table, columns)?,
                (None, Some(root)) => self.check_partition(root, id)?,
                (None, None) => {}
            },
            Message::Insert { relation, new } => {
                self.push(relation, Operation::Insert, new, None)?
            }
            Message::Update { relation, old, new } => {
                self.push(relation, Operation::Update, new, old)?
            }
            Message::Delete { relation, old } => {
                self.push(relation, Operation::Delete, old, None)?
            }
            Message::Truncate { relations } => {
                for relation in relations {
                    self.push(relation, Operation::Truncate, Tuple::EMPTY, None)?;
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn push(
        &mut self,
        relation: u32,
        operation: Operation,
        tuple: Tuple,
        old: Option<Tuple>,
    ) -> Result<()> {
        let (transaction, committed_at) = self.transaction.ok_or_else(garbled)?;
        let Some(&table) = self.places.get(&relation) else { return Ok(()) };
        let tuples = match &mut self.tables[table].tuples {
            Ok(tuples) => tuples,
            Err(reason) => {
                let reason = reason.clone();
                self.lose(table, transaction, reason);
                return Ok(());
            }
        };
        if operation != Operation::Truncate && tuple.count != tuples.layout.logged {
            return Err(garbled());
        }
        let change =
            |operation| LoggedChange { operation, transaction, committed_at, unsent: Vec::new() };
        if let Some(old) = old.filter(|&old| tuples.has_new_key(old, tuple)) {
            self.bytes += tuples.push(change(Operation::OldKey), old, None);
        }
        self.bytes += tuples.push(change(operation), tuple, old);
        Ok(())
    }

    /// Only a table's latest loss matters, since a copy may cover the earlier ones.
    fn lose(&mut self, table: usize, transaction: Position, reason: String) {
        self.portion.unlogged.retain(|(other, ..)| *other != table);
        self.portion.unlogged.push((table, transaction, Unlogged { effect: Effect::Lost, reason }));
    }

    fn describe(&mut self, table: usize, relation: Vec<RelationColumn>) -> Result<()> {
        self.described_root =
            (!self.tables[table].signature.partitions.is_empty()).then_some(table);
        if self.tables[table].relation != relation {
            self.hand_over(table)?;
            let layout = self.tables[table].lay_out(&relation, &mut self.session);
            self.tables[table].tuples = refusal_as_reason(layout)?.map(Tuples::new);
            self.tables[table].relation = relation;
        }
        Ok(())
    }

    /// The log describes a partition right after its table. One that has come and gone between two
    /// looks at the catalog shows nowhere else.
    fn check_partition(&mut self, root: usize, id: u32) -> Result<()> {
        let query = format!("SELECT FROM pg_inherits WHERE inhrelid = {id}");
        if let (Some((transaction, _)), false) =
            (self.transaction, self.session.has_rows(&query, &[])?)
        {
            self.lose(root, transaction, "a partition has been taken away".into());
        }
        Ok(())
    }

    /// Moves a table's changes into the portion.
    fn hand_over(&mut self, place: usize) -> Result<()> {
        let Table { definition, tuples: Ok(tuples), .. } = &mut self.tables[place] else {
            return Ok(());
        };
        let Some(last) = tuples.changes.last().map(|change| change.transaction) else {
            return Ok(());
        };
        let name = definition.name.each_ref().map(|part| quote(part)).join(".");
        let changes =
            complete(tuples, &name, &mut self.session).and_then(|()| tuples.finish(place));
        tuples.clear();
        match refusal_as_reason(changes)? {
            Ok(changes) => self.portion.changes.push(changes),
            Err(reason) => self.lose(place, last, reason),
        }
        Ok(())
    }
}

impl Table {
    fn lay_out(&self, relation: &[RelationColumn], session: &mut CatalogSession) -> Result<Layout> {
        let attribute =
            |name: &str| self.signature.columns.iter().find(|column| column.name == name);
        let unlogged = self.signature.columns.iter().filter(|column| {
            column.expression.is_some() && relation.iter().all(|logged| logged.name != column.name)
        });
        let logged =
            relation.iter().map(|it| (&it.name, it.type_id, it.modifier, it.is_in_identity));
        let all = logged.chain(unlogged.map(|it| (&it.name, it.type_id, it.modifier, false)));
        let column = |(name, type_id, modifier, is_in_identity): (&String, _, _, _)| {
            let (ty, attribute) =
                (session.column_type(type_id, modifier)?, attribute(name).cloned());
            Ok(LaidColumn { name: name.clone(), ty, is_in_identity, attribute })
        };
        let columns: Vec<_> = all.map(column).collect::<Result<_>>()?;
        let is_logged =
            |column: &LaidColumn| column.is_in_identity || !self.signature.partitions.is_empty();
        let place = |name: &String| {
            columns.iter().position(|column| column.name == *name && is_logged(column))
        };
        let key = match &self.definition.key[..] {
            [] => Some((0..relation.len()).collect()),
            key => key.iter().map(place).collect(),
        };
        let key = key.ok_or_else(|| Error::data("its replica identity has lacked the key"))?;
        Ok(Layout { columns, logged: relation.len(), key })
    }
}

impl LogStream for Stream {
    fn read(&mut self, wait: Duration, until: Option<Position>) -> Result<Portion> {
        let (deadline, until) = (Instant::now() + wait, until.unwrap_or(Position::MAX));
        loop {
            self.read_frames(until)?;
            let left = deadline.saturating_duration_since(Instant::now());
            if self.is_done(until) || (left.is_zero() && self.transaction.is_none()) {
                break;
            }
            let left = if self.transaction.is_some() { wait } else { left };
            match self.pump.next(left)? {
                Some(frames) => self.frames = frames,
                None => break,
            }
        }
        (0..self.tables.len()).try_for_each(|table| self.hand_over(table))?;
        self.bytes = 0;
        let position = self.transaction.is_none().then_some(self.position);
        Ok(Portion { position, ..std::mem::take(&mut self.portion) })
    }

    fn confirmer(&self) -> Arc<dyn Fn(Position) + Send + Sync> {
        self.pump.confirmer()
    }
}

/// What the server refuses for good, such as a type that has been dropped since, costs only that
/// table a new copy. The server's words may quote a value, so they are left out.
fn refusal_as_reason<T>(outcome: Result<T>) -> Result<Result<T, String>> {
    match outcome {
        Err(error) if error.kind != ErrorKind::Retry => Ok(Err(format!(
            "its changes cannot be read with today's columns ({})",
            error.redacted().summary()
        ))),
        outcome => outcome.map(Ok),
    }
}

fn garbled() -> Error {
    Error::data("the server's changes cannot be read")
        .cause("they are not in the format of pgoutput")
        .fix("report this as a bug; nothing that was committed is lost")
}
