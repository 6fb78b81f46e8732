//! Change capture from the binary log, which is read as a replica reads it.

mod cascades;
mod changes;
mod continuity;
mod definition;
mod dump;
mod locks;
mod position;
mod prerequisites;
mod snapshot;
mod stream;
mod transactions;
mod watched;

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};
use skippr_database::capture::{
    ChangeLog, LogMeasure, LogSession, LogStream, Position, Snapshot, TableDefinition, Unlogged,
};
use skippr_error::{Error, Result};

use crate::catalog::fold;
use crate::connection::Connection;
use crate::server::MysqlServer;
use cascades::ForeignKeys;
use continuity::Subscription;
use stream::Stream;

pub(crate) struct Binlog {
    pub server: MysqlServer,
    pub server_id: Option<u32>,
}

impl ChangeLog for Binlog {
    fn connect(&self, _pipeline: &str, saved: Option<&Value>) -> Result<Box<dyn LogSession>> {
        let mut connection = Connection::open(&self.server)?;
        let subscription = match saved {
            // That of another kind of server is a gap, as any other server's is.
            Some(saved) => Subscription::deserialize(saved).unwrap_or_default(),
            None => Subscription::of(&mut connection)?,
        };
        Ok(Box::new(Session {
            connection,
            subscription,
            is_same_log: false,
            server_id: self.server_id,
            foreign_keys: ForeignKeys::default(),
            lockable: BTreeSet::new(),
        }))
    }
}

struct Session {
    connection: Connection,
    subscription: Subscription,
    /// Whether the server's log has been found to be the subscription's.
    is_same_log: bool,
    server_id: Option<u32>,
    /// The tables and the schemas for which the login is known to have what it needs.
    foreign_keys: ForeignKeys,
    lockable: BTreeSet<String>,
}

impl Session {
    fn check_privileges(&mut self, table: &TableDefinition) -> Result<Result<()>> {
        let schema = &table.name[0];
        if !self.connection.is_mariadb && !self.lockable.contains(schema) {
            if let Err(missing) = locks::check_lock_privilege(&mut self.connection, schema)? {
                return Ok(Err(missing));
            }
            self.lockable.insert(schema.clone());
        }
        self.foreign_keys.add(&mut self.connection, &table.name)
    }
}

impl LogSession for Session {
    fn subscription(&self) -> Value {
        json!(self.subscription)
    }

    fn check(&mut self) -> Result<Vec<Error>> {
        self.connection.missing_prerequisites()
    }

    fn define(&mut self, tables: &[Vec<String>]) -> Result<Vec<Result<TableDefinition>>> {
        let names: Vec<_> =
            tables.iter().map(|parts| self.connection.server.qualify(parts)).collect();
        let catalog = self.connection.catalog(names.iter().flatten())?;
        let folds_names = self.connection.folds_names;
        let define = |name: Result<_>| match name
            .and_then(|name| definition::define(catalog.get(&fold(&name, folds_names))))
        {
            Ok(table) => Ok(self.check_privileges(&table)?.map(|()| table)),
            refusal => Ok(refusal),
        };
        names.into_iter().map(define).collect()
    }

    fn compare(&mut self, old: &Value, new: &TableDefinition) -> Result<Option<Unlogged>> {
        Ok(definition::compare(old, new))
    }

    fn start(&mut self) -> Result<Position> {
        let end = self.connection.log_end()?;
        self.subscription = Subscription::of(&mut self.connection)?;
        self.subscription.anchor_at(&self.connection, end.file).map(|()| end.position())
    }

    fn gap(&mut self, position: Position) -> Result<Option<String>> {
        let gap = self.subscription.gap(&mut self.connection, position);
        gap.inspect(|gap| self.is_same_log = gap.is_none())
    }

    fn measure(&mut self, position: Position) -> Result<LogMeasure> {
        let (end, (file, offset)) = (self.connection.log_end()?, position::split(position));
        let files = if file < end.file { self.connection.log_files()? } else { Vec::new() };
        // The anchor moves on with the stream, since the server purges the older files.
        if self.is_same_log && self.subscription.anchor.is_none_or(|(anchor, _)| anchor < file) {
            self.subscription.anchor_at(&self.connection, file)?;
        }
        let whole = files.iter().filter(|kept| (file..end.file).contains(&kept.file));
        let bytes = whole.map(|kept| kept.offset).sum::<u64>() + end.offset;
        Ok(LogMeasure {
            end: end.position(),
            lag_bytes: bytes.saturating_sub(offset),
            retained_bytes: None,
        })
    }

    fn snapshot(&mut self, tables: &[&TableDefinition], readers: usize) -> Result<Snapshot> {
        snapshot::open(&self.connection.server, tables, readers)
    }

    fn stream(
        &mut self,
        from: Position,
        tables: &[&TableDefinition],
    ) -> Result<Box<dyn LogStream>> {
        let id = self.server_id.unwrap_or_else(stream::any_server_id);
        let stream =
            Stream::open(&self.connection.server, &self.subscription.base, from, id, tables)?;
        Ok(Box::new(stream))
    }
}
