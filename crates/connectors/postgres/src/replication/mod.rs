//! Change capture by logical replication, with the `pgoutput` plugin.

mod catalog;
mod completion;
mod login;
pub mod pgoutput;
mod prerequisites;
mod publication;
mod pump;
mod session;
mod signature;
mod slot;
mod stream;
mod subscription;
pub mod text;
mod tuples;
mod walsender;

use serde_json::Value;
use skippr_database::Reader;
use skippr_database::capture::{
    ChangeLog, LogMeasure, LogSession, LogStream, Position, Snapshot, TableDefinition, Unlogged,
};
use skippr_error::{Error, Result};

use crate::PostgresServer;
use session::CatalogSession;
pub(crate) use subscription::Names;
use subscription::Subscription;
use walsender::WalSender;

pub(crate) struct PostgresLog {
    pub server: PostgresServer,
    pub names: Names,
}

struct Replication {
    session: CatalogSession,
    subscription: Subscription,
    /// Of the database that the source names now.
    database_id: String,
    /// The config names another slot or publication than the pipeline has.
    is_renamed: bool,
    /// From then on, a table that is not in the publication is not about to be added.
    has_published: bool,
}

impl ChangeLog for PostgresLog {
    fn connect(&self, pipeline: &str, saved: Option<&Value>) -> Result<Box<dyn LogSession>> {
        let mut session = CatalogSession::open(&self.server)?;
        let (subscription, database_id) =
            Subscription::find(&mut session, &self.names, pipeline, saved)?;
        let is_renamed = !self.names.agree_with(&subscription);
        Ok(Box::new(Replication {
            session,
            subscription,
            database_id,
            is_renamed,
            has_published: false,
        }))
    }
}

impl LogSession for Replication {
    fn subscription(&self) -> Value {
        serde_json::json!(self.subscription)
    }

    fn check(&mut self) -> Result<Vec<Error>> {
        self.missing_prerequisites()
    }

    fn warnings(&mut self) -> Result<Vec<String>> {
        self.idle_namesakes()
    }

    fn define(&mut self, tables: &[Vec<String>]) -> Result<Vec<Result<TableDefinition>>> {
        let publication = self.publication()?;
        let found = catalog::look_up(&mut self.session, tables, &self.subscription.publication)?;
        let define = |table: Result<catalog::Table>| match table
            .and_then(|table| self.admit(&table, publication.as_ref()).map(|()| table))
        {
            Ok(table) => table.definition(&mut self.session).map(Ok),
            Err(refusal) => Ok(Err(refusal)),
        };
        found.into_iter().map(define).collect()
    }

    fn publish(&mut self, tables: &[Vec<String>]) -> Result<()> {
        self.update_publication(tables).map(|()| self.has_published = true)
    }

    fn compare(&mut self, old: &Value, new: &TableDefinition) -> Result<Option<Unlogged>> {
        signature::compare(&mut self.session, old, &new.signature)
    }

    fn start(&mut self) -> Result<Position> {
        self.start_slot()
    }

    fn gap(&mut self, position: Position) -> Result<Option<String>> {
        self.find_gap(position)
    }

    fn await_flush(&mut self) -> Result<()> {
        self.wait_for_wal_writer()
    }

    fn measure(&mut self, position: Position) -> Result<LogMeasure> {
        self.measure_log(position)
    }

    /// Only a new slot tells which place in the log a snapshot has. Making one waits for the open
    /// transactions, so it also has those that began before a table was published.
    fn snapshot(&mut self, _: &[&TableDefinition], count: usize) -> Result<Snapshot> {
        let mut sender = WalSender::open(&self.session.connection)?;
        let (position, name) = sender.create_slot(&subscription::temporary_slot(), true)?;
        let open = || crate::reader::in_snapshot(&self.session.connection.server, &name);
        let mut readers: Vec<Box<dyn Reader>> = vec![open()?];
        // A server that takes no more logins is read with those that it has given.
        readers.extend((1..count).map_while(|_| open().ok()));
        Ok(Snapshot { position, readers })
    }

    fn stream(
        &mut self,
        from: Position,
        tables: &[&TableDefinition],
    ) -> Result<Box<dyn LogStream>> {
        let stream = stream::Stream::open(&self.session, &self.subscription, from, tables)?;
        Ok(Box::new(stream))
    }

    fn release(&mut self) -> Result<Vec<String>> {
        self.drop_slot_and_publication(&self.subscription.clone())
    }
}
