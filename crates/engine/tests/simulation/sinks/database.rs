//! Takes a load in one transaction with its entry in a ledger, as the SQL sinks do.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use skippr_config::WriteModeName;
use skippr_connector::changes::{ChangeStep, NetChanges, no_row_to_update};
use skippr_connector::{
    Clock, History, Inspection, Load, LoadId, Loader, ReadBack, Receipt, Refusal, Sink,
    SinkCapabilities, SinkRows, WriteMode,
};
use skippr_error::{Context, Error, ErrorKind, Result};
use skippr_schema::Schema;
use skippr_wal::Replaced;

use super::{id_of, rows_of};
use crate::faults::Environment;

/// Lasts until the test ends it.
#[derive(Clone, Copy, PartialEq)]
pub enum Trouble {
    Down,
    TableHangs(&'static str),
    TableFails(&'static str),
    RefusesMultiplesOf(i64),
    /// Each load takes seconds, and no other login is let in meanwhile.
    OneSlowConnection,
}

pub struct Database {
    environment: Arc<Environment>,
    tables: Mutex<BTreeMap<String, Table>>,
    trouble: Mutex<Option<Trouble>>,
    is_full: AtomicBool,
    /// The number and the mode of each load that was offered.
    pub attempts: Mutex<Vec<(u64, WriteMode)>>,
}

/// Its key, if it has one, is `id`.
#[derive(Clone, Default)]
pub struct Table {
    pub rows: Vec<Value>,
    /// By the number of each load, the ids in each of its segments. Changes are not listed.
    pub ledger: BTreeMap<u64, Vec<Vec<i64>>>,
    token: Option<String>,
}

impl Database {
    pub fn new(environment: &Arc<Environment>) -> Arc<Self> {
        let (tables, trouble, is_full, attempts) = Default::default();
        Arc::new(Self { environment: environment.clone(), tables, trouble, is_full, attempts })
    }

    pub fn table(&self, name: &str) -> Table {
        self.tables.lock().unwrap().get(name).cloned().unwrap_or_default()
    }

    pub fn ids(&self, table: &str) -> Vec<i64> {
        self.table(table).rows.iter().map(id_of).collect()
    }

    pub fn set_trouble(&self, trouble: Option<Trouble>) {
        *self.trouble.lock().unwrap() = trouble;
    }

    fn trouble(&self) -> Option<Trouble> {
        *self.trouble.lock().unwrap()
    }

    fn connect(&self) -> Result<()> {
        if self.trouble() == Some(Trouble::Down) || self.is_full.load(Ordering::SeqCst) {
            return Err(Error::new(ErrorKind::Retry, "the database is down"));
        }
        self.environment.faults.read("database", || ()).context(|| "cannot reach the database")
    }

    fn lock_table(&self, name: &str) -> Result<()> {
        loop {
            match self.trouble() {
                Some(Trouble::TableHangs(table)) if table == name => {
                    self.environment.clock.park(Duration::from_secs(1))
                }
                Some(Trouble::TableFails(table)) if table == name => {
                    return Err(Error::new(ErrorKind::Retry, format!("{name} is locked")));
                }
                Some(Trouble::OneSlowConnection) => {
                    self.is_full.store(true, Ordering::SeqCst);
                    (0..3).for_each(|_| self.environment.clock.park(Duration::from_secs(1)));
                    self.is_full.store(false, Ordering::SeqCst);
                    return Ok(());
                }
                _ => return Ok(()),
            }
        }
    }

    fn refusals(&self, segments: &[Vec<Value>]) -> Vec<Refusal> {
        let Some(Trouble::RefusesMultiplesOf(factor)) = self.trouble() else { return Vec::new() };
        let mut refusals = Vec::new();
        for (segment, rows) in segments.iter().enumerate() {
            let refused = (0..rows.len()).filter(|&row| id_of(&rows[row]) % factor == 0);
            refusals.extend(refused.map(|row| Refusal { segment, row, cause: "a check".into() }));
        }
        refusals
    }
}

impl Table {
    fn last_load(&self) -> u64 {
        self.ledger.keys().next_back().copied().unwrap_or(0)
    }

    fn upsert(&mut self, row: Value) {
        self.rows.retain(|old| old["id"] != row["id"]);
        self.rows.push(row);
    }

    fn add(&mut self, load: &Load, rows: Vec<Value>) {
        if load.replaces() == Some(&Replaced::All) {
            self.rows.clear();
        }
        match load.mode {
            WriteMode::Merge { .. } => rows.into_iter().for_each(|row| self.upsert(row)),
            _ => self.rows.extend(rows),
        }
    }

    fn apply(&mut self, net: NetChanges, name: &str) -> Result<()> {
        if net.truncated_at.is_some() {
            self.rows.clear();
        }
        let mut rows = rows_of(&net.rows);
        if let Some(partial) = &net.partial {
            let lacks = partial.unsent.iter().zip(rows_of(&partial.old_keys));
            for (row, (unsent, key)) in rows.iter_mut().zip(lacks) {
                let old = self.rows.iter().find(|old| old["id"] == key["id"]);
                for column in unsent.unwrap_or("").split(',').filter(|name| !name.is_empty()) {
                    row[column] = old.ok_or_else(|| no_row_to_update(name))?[column].clone();
                }
            }
        }
        let deleted = rows_of(&net.deleted);
        self.rows.retain(|row| deleted.iter().all(|key| key["id"] != row["id"]));
        rows.into_iter().for_each(|row| self.upsert(row));
        Ok(())
    }
}

fn rows_by_segment(load: &Load) -> Result<Vec<Vec<Value>>> {
    let rows = |segment| {
        let batches: Vec<_> = load.batches(segment)?.collect::<Result<_>>()?;
        Ok(batches.iter().flat_map(rows_of).collect())
    };
    load.segments.iter().map(rows).collect()
}

impl Sink for Database {
    fn destination(&self) -> String {
        // The engine tells a pipeline's sinks apart by this.
        format!("database at {self:p}")
    }

    fn capabilities(&self) -> SinkCapabilities {
        SinkCapabilities {
            write_modes: &[WriteModeName::Append, WriteModeName::Merge, WriteModeName::Replace],
            applies_changes: true,
            has_nanoseconds: true,
            has_partitions: false,
            has_ledger: true,
            concurrent_loads: 2,
        }
    }

    fn check(&self) -> Result<String> {
        Ok(self.destination())
    }

    fn deliver(&self, load: &Load) -> Result<Receipt> {
        let (LoadId { namespace, sequence, .. }, queue) = (&load.id, &load.history.queue);
        self.attempts.lock().unwrap().push((*sequence, load.mode.clone()));
        self.connect()?;
        self.lock_table(namespace)?;
        let mut table = self.table(namespace);
        if let Some(drift) = load.history.drift_of_ledger(table.last_load(), table.token.as_deref())
        {
            return Ok(Receipt::Drifted(drift));
        }
        if table.last_load() < *sequence {
            let mut segments = Vec::new();
            if load.has_changes() {
                ChangeStep::each(load, |step| {
                    table.apply(NetChanges::of(&step, &["id".into()])?, namespace)
                })?;
            } else {
                segments = rows_by_segment(load)?;
                let refusals = self.refusals(&segments);
                if !refusals.is_empty() {
                    return Ok(Receipt::Refused(refusals));
                }
                table.add(load, segments.concat());
            }
            let ids = segments.iter().map(|rows| rows.iter().map(id_of).collect());
            table.ledger.insert(*sequence, ids.collect());
            table.token = queue.stamp.as_ref().map(|stamp| stamp.token.clone());
            let commit = || self.tables.lock().unwrap().insert(namespace.clone(), table);
            self.environment.faults.write("database", commit).context(|| "cannot commit")?;
        }
        self.environment.clock.interleave();
        Ok(Receipt::Taken { facts: queue.sink.clone(), lost_nuls: 0 })
    }

    fn inspect(&self, tables: &[History]) -> Result<Vec<Result<Inspection>>> {
        self.connect()?;
        let inspect = |history: &History| {
            let table = self.table(&history.last.namespace);
            let drift = history.drift_of_ledger(table.last_load(), table.token.as_deref());
            Ok(Inspection { drift, facts: history.queue.sink.clone(), ..Inspection::default() })
        };
        Ok(tables.iter().map(inspect).collect())
    }

    fn find_loader(&self, _: &mut dyn FnMut(&Loader) -> Result<bool>) -> Result<Option<Loader>> {
        self.connect().map(|()| None)
    }
}

impl ReadBack for Database {
    fn read<'a>(&'a self, _: &LoadId, _: &Schema) -> Result<SinkRows<'a>> {
        unimplemented!("the tests look at its tables directly")
    }
}
