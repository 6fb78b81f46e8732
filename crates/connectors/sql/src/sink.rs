//! A warehouse as a sink: each load is one transaction.

use std::time::Duration;

use skippr_config::WriteModeName;
use skippr_connector::{
    Backoff, History, Inspection, Load, LoadId, Loader, ReadBack, Receipt, RowCounts, Sink,
    SinkCapabilities, SinkRows,
};
use skippr_error::{Error, ErrorKind, Result};
use skippr_schema::{Field, Schema};
use skippr_wal::TableQueue;

use crate::ledger::{Ledger, position};
use crate::standing::{TableStatus, count_rows, has_rows};
use crate::{
    Access, MappedColumn, Session, Table, Warehouse, deletion, one_off, ownership, read, table_of,
    transaction,
};

/// After a connection is lost in mid-load. A longer outage is the engine's to wait out.
const RETRIES: usize = 5;

pub struct SqlSink<W>(pub W);

/// Adds the table's name to an error, since the server's message may lack it.
pub(crate) fn blame(verb: &str, table: &Table, error: Error) -> Error {
    if error.kind == ErrorKind::Busy || error.what.contains(&table.to_string()) {
        return error;
    }
    Error { what: format!("cannot {verb} {table}: {}", error.what), ..error }
}

impl<W: Warehouse> SqlSink<W> {
    fn table(&self, id: &LoadId) -> Table {
        table_of(&self.0, &id.table)
    }

    fn try_to_deliver(&self, session: &mut dyn Session, load: &Load) -> Result<Receipt> {
        transaction::deliver(&self.0, session, load)
    }

    fn blame(&self, verb: &str, id: &LoadId, error: Error) -> Error {
        blame(verb, &self.table(id), error)
    }

    /// The number of the table's last load, or 0 if it has had none.
    fn last_load(&self, session: &mut dyn Session, id: &LoadId) -> Result<u64> {
        let Some(ledger) = Ledger::open(session, &self.0)? else { return Ok(0) };
        let table = self.table(id);
        position(&ledger.entries(session, &table)?, id, &table).map(|(last_load, _)| last_load)
    }

    fn try_to_read(
        &self,
        last: &LoadId,
        schema: &Schema,
        queue: &TableQueue,
        most: Option<u64>,
    ) -> Result<SinkRows<'static>> {
        let (mut session, table) = (self.0.connect(Access::Read)?, self.table(last));
        session.begin_snapshot()?;
        let last_load = self.last_load(&mut *session, last)?;
        let Some(existing) = session.columns(&table)? else {
            return Ok(SinkRows::nothing(last_load));
        };
        let rows = most.is_none().then(|| count_all(&mut *session, &table)).transpose()?;
        if session.is_newer_than_snapshot(&table)? {
            return Err(Error::new(ErrorKind::Busy, format!("{table} is being loaded")));
        }
        let is_ahead = last_load > last.sequence;
        let batches =
            read::rows(session, &self.0, (&table, &existing), schema, queue, is_ahead, most)?;
        Ok(SinkRows { batches, last_load, rows, parquet_files: None })
    }
}

impl<W: Warehouse> Sink for SqlSink<W> {
    fn capabilities(&self) -> SinkCapabilities {
        use WriteModeName::{Append, Merge, Replace, ReplaceFile};
        SinkCapabilities {
            write_modes: &[Append, Merge, Replace, ReplaceFile],
            applies_changes: true,
            has_nanoseconds: !crate::is_text_type(
                &self.0.column_type(&skippr_schema::Type::TimestampNs),
            ),
            has_partitions: false,
            has_ledger: true,
            concurrent_loads: self.0.traits().concurrent_loads,
        }
    }

    fn destination(&self) -> String {
        self.0.destination()
    }

    fn text_columns(&self, table: &str, fields: &[&Field]) -> Result<Vec<String>> {
        let table = table_of(&self.0, table);
        let existing = self.0.connect(Access::Read)?.columns(&table)?.unwrap_or_default();
        let is_text = |field: &&&Field| {
            let mut ours = MappedColumn::new(field, &self.0);
            ours.find_in(&existing).is_some_and(|theirs| ours.is_respelled_in(theirs))
        };
        Ok(fields.iter().filter(is_text).map(|field| field.name.clone()).collect())
    }

    fn check(&self) -> Result<String> {
        self.0.connect(Access::Read)?.check_privileges(self.0.schema())?;
        Ok(format!("can create tables in {}", self.destination()))
    }

    fn deliver(&self, load: &Load) -> Result<Receipt> {
        let attempt = |mut session: Box<dyn Session>| {
            (self.try_to_deliver(&mut *session, load), session.has_timed_out())
        };
        let (mut delivered, mut has_timed_out) = attempt(self.0.connect(Access::Write)?);
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(4));
        for _ in 0..RETRIES {
            let Some(error) = delivered
                .as_ref()
                .err()
                .filter(|error| error.kind == ErrorKind::Retry && !has_timed_out)
            else {
                break;
            };
            log::warn!("{}; trying again", error.clone().redacted().summary());
            std::thread::sleep(backoff.next_pause());
            (delivered, has_timed_out) =
                self.0.connect(Access::Write).map_or_else(|error| (Err(error), false), attempt);
        }
        delivered.map_err(|error| self.blame("load into", &load.id, error))
    }

    fn deliver_all(&self, loads: &[Load], must_be_empty: bool) -> Result<Vec<(usize, Receipt)>> {
        one_off::deliver_all(&self.0, loads, must_be_empty)
    }

    fn inspect(&self, tables: &[History]) -> Result<Vec<Result<Inspection>>> {
        let session = &mut *self.0.connect(Access::Read)?;
        let ledger = Ledger::open(session, &self.0)?;
        let inspect = |history: &History| match TableStatus::read(
            session,
            ledger.as_ref(),
            &self.table(&history.last),
            history,
        )
        .map_err(|error| self.blame("check", &history.last, error))
        {
            Err(error) if error.kind == ErrorKind::Retry => Err(error),
            standing => Ok(standing.map(|standing| standing.inspection)),
        };
        tables.iter().map(inspect).collect()
    }

    fn check_deletion(&self, history: &History, is_of_all_rows: bool) -> Result<()> {
        let session = &mut *self.0.connect(Access::Read)?;
        deletion::check(session, &self.0, &self.table(&history.last), history, is_of_all_rows)
            .map_err(|error| self.blame("check", &history.last, error))
    }

    fn sign(&self, tables: &[History]) -> Result<()> {
        let session = &mut *self.0.connect(Access::Write)?;
        let Some(ledger) = Ledger::open(session, &self.0)? else { return Ok(()) };
        let ledger = ledger.upgraded(session)?;
        tables.iter().try_for_each(|history| {
            let table = self.table(&history.last);
            session.begin(&table.quoted())?;
            let entries = ledger.entries(session, &table)?;
            if let (_, Some(entry)) = position(&entries, &history.last, &table)? {
                ledger.sign(session, entry, history)?;
            }
            session.mark(&table)?;
            session.run("COMMIT", &[]).map(drop)
        })
    }

    fn has_rows(&self, table: &str) -> Result<bool> {
        has_rows(&mut *self.0.connect(Access::Read)?, &table_of(&self.0, table))
    }

    fn count_up_to(&self, table: &str, most: u64) -> Result<u64> {
        let (session, table) = (&mut *self.0.connect(Access::Read)?, table_of(&self.0, table));
        session.identity(&table)?.map_or(Ok(0), |_| count_rows(session, &table, most))
    }

    fn renews_columns(&self, table: &str) -> Result<bool> {
        let (session, table) = (&mut *self.0.connect(Access::Read)?, table_of(&self.0, table));
        let (ledger, existing) = (Ledger::open(session, &self.0)?, session.columns(&table)?);
        let Some((ledger, existing)) = ledger.zip(existing) else { return Ok(false) };
        Ok(ownership::noted(session, &ledger, &table, &existing)?
            .is_some_and(|names| names.is_empty()))
    }

    fn schema_in(&self, database: &str) -> Result<Option<String>> {
        Ok(self.0.is_database(database)?.then(|| self.0.schema().into()))
    }

    fn find_loader(
        &self,
        is_wanted: &mut dyn FnMut(&Loader) -> Result<bool>,
    ) -> Result<Option<Loader>> {
        let session = &mut *self.0.connect(Access::Read)?;
        let Some(ledger) = Ledger::open(session, &self.0)? else { return Ok(None) };
        let mut loaders = ledger.loaders(session)?;
        loaders.sort_by(|a, b| a.0.cmp(&b.0));
        for tables in loaders.chunk_by(|a, b| a.0 == b.0) {
            if !is_wanted(&tables[0].0)? {
                continue;
            }
            // A table that was dropped or emptied no longer holds the loader's rows.
            for (loader, table) in tables {
                if has_rows(session, table)? {
                    return Ok(Some(loader.clone()));
                }
            }
        }
        Ok(None)
    }
}

impl<W: Warehouse> ReadBack for SqlSink<W> {
    fn read<'a>(&'a self, last: &LoadId, schema: &Schema) -> Result<SinkRows<'a>> {
        self.read_converted(last, schema, &TableQueue::default())
    }

    fn read_converted<'a>(
        &'a self,
        last: &LoadId,
        schema: &Schema,
        queue: &TableQueue,
    ) -> Result<SinkRows<'a>> {
        let sink_rows = self
            .try_to_read(last, schema, queue, None)
            .map_err(|error| self.blame("read", last, error))?;
        if self.0.traits().has_snapshots {
            return Ok(sink_rows);
        }
        // With no snapshot, the rows match `last_load` only if no other load has come since.
        let session = &mut *self.0.connect(Access::Read)?;
        match self.last_load(session, last)? == sink_rows.last_load {
            true => Ok(sink_rows),
            false => {
                Err(Error::new(ErrorKind::Busy, format!("{} is being loaded", self.table(last))))
            }
        }
    }

    fn read_some<'a>(
        &'a self,
        last: &LoadId,
        schema: &Schema,
        queue: &TableQueue,
        most: u64,
    ) -> Result<SinkRows<'a>> {
        self.try_to_read(last, schema, queue, Some(most))
            .map_err(|error| self.blame("read", last, error))
    }

    fn count_rows<'a>(&'a self, tables: &'a [LoadId], patience: Duration) -> Result<RowCounts<'a>> {
        let mut session = self.0.connect(Access::Read)?;
        Ok(Box::new(tables.iter().map(move |id| {
            let (session, table) = (&mut *session, self.table(id));
            let mut count = || {
                // A transaction for each table, so that none stays locked while the next is counted.
                session.begin_snapshot()?;
                session.limit_statements(patience)?;
                let rows = match session.columns(&table)? {
                    Some(_) => count_all(session, &table)?,
                    None => 0,
                };
                match session.is_newer_than_snapshot(&table)? {
                    true => Err(Error::new(ErrorKind::Busy, format!("{table} is being loaded"))),
                    false => Ok(rows),
                }
            };
            let counted = count().map_err(|error| self.blame("count", id, error));
            let ended = self.0.traits().has_snapshots.then(|| session.run("ROLLBACK", &[]));
            counted.and_then(|rows| ended.transpose().map(|_| rows))
        })))
    }
}

fn count_all(session: &mut dyn Session, table: &Table) -> Result<u64> {
    let count =
        session.run(&format!("SELECT CAST(count(*) AS text) FROM {}", table.quoted()), &[])?;
    count
        .concat()
        .concat()
        .parse()
        .map_err(|cause| Error::state(format!("cannot count {table}")).cause(cause))
}
