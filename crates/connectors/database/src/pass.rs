//! Turns the tables of one pass into scans for the adapter.

use std::sync::{Arc, Mutex};

use skippr_connector::adapters::table_scans::{ScanCallback, ScanOutput, TableScan};
use skippr_connector::{ReadMode, WriteMode};
use skippr_error::Result;
use skippr_wal::{Checkpoint, CheckpointUpdate, Checkpoints};

use crate::scan::TableQuery;
use crate::selection::{Relation, Selection};
use crate::session::{CheckpointedTable, Session};
use crate::sharing::{Share, plan_shared_copy, worker_among_others};
use crate::source::lock;
use crate::sweep::is_swept;
use crate::table_sync::{self, PassSettings};
use crate::{Batch, unless_refused};

pub(crate) struct Pass {
    settings: PassSettings,
    session: Mutex<Session>,
    tables: Vec<CheckpointedTable>,
    /// One for each of `tables`.
    shares: Vec<Share>,
    /// The keys that would show that another worker has read a matched table under its other name.
    other_keys: Vec<Option<String>>,
    /// All tables are read as of one moment.
    has_snapshot: bool,
}

impl Pass {
    /// `key_of` gives the key of a namespace's checkpoint.
    pub fn new(
        settings: PassSettings,
        session: Session,
        tables: Vec<Selection>,
        has_snapshot: bool,
        key_of: impl Fn(&str) -> String,
        checkpoints: &Checkpoints,
    ) -> Arc<Self> {
        let mut places = 0..;
        let share = |table: &Selection| {
            let place = if table.is_matched { None } else { places.next() };
            let key = key_of(&table.namespace);
            Share::new(table, place.unwrap_or(0), key, &settings.context, checkpoints)
        };
        let shares: Vec<_> = tables.iter().map(share).collect();
        let other_key = |table: &Selection| match &table.relation {
            Relation::Table(parts) if table.is_matched => {
                let names = [parts.last()?.clone(), parts.join(".")];
                let other = names.into_iter().find(|name| *name != table.namespace)?;
                Some(key_of(&other)).filter(|key| !checkpoints.contains_key(key))
            }
            _ => None,
        };
        let other_keys = tables.iter().map(other_key).collect();
        let saved = shares.iter().map(|share| checkpoints.get(&share.key));
        let (tables, session) = (tables.into_iter().zip(saved).collect(), Mutex::new(session));
        Arc::new(Self { settings, session, tables, shares, other_keys, has_snapshot })
    }

    pub fn scans(self: Arc<Self>) -> Vec<TableScan> {
        let scan = |at: usize| {
            let (pass, (table, _)) = (self.clone(), &self.tables[at]);
            TableScan {
                key: self.shares[at].key.clone(),
                namespace: table.namespace.clone(),
                is_uniform: true,
                read: Box::new(move |from, mode, outlet| {
                    pass.read(at, from, mode, outlet)
                        .map_err(|error| pass.tables[at].0.blame(error))
                }),
            }
        };
        let planning = worker_among_others(&self.settings.context).filter(|_| !self.has_snapshot);
        let planning = planning.map(|worker| {
            let pass = self.clone();
            TableScan {
                key: "the plans of first copies".into(),
                namespace: String::new(),
                is_uniform: true,
                read: Box::new(move |from, _, outlet| {
                    pass.plan(worker.count, outlet).map(|()| from)
                }),
            }
        });
        planning.into_iter().chain((0..self.tables.len()).map(scan)).collect()
    }

    /// Plans the copies of all large new tables in one commit, before any row is read. A worker that
    /// loses the race for it starts over with the winner's plans, and has wasted little.
    fn plan(&self, workers: u32, outlet: &mut ScanCallback) -> Result<()> {
        let (mut session, context) = (lock(&self.session), &self.settings.context);
        let (mut guards, mut plans) = (Vec::new(), Vec::new());
        for (at, (table, checkpoint)) in self.tables.iter().enumerate() {
            if checkpoint.is_some()
                || matches!(table.relation, Relation::Query(_))
                || context.stopped_namespaces.contains(&table.namespace)
            {
                continue;
            }
            // What is wrong with a table is reported by its owner.
            let planned =
                unless_refused(plan_shared_copy(session.reader()?, table, workers, context));
            if let Some(to) = planned.map_err(|error| table.blame(error))?.flatten() {
                plans.push((self.shares[at].key.clone(), Some(to)));
                guards.extend(self.other_keys[at].clone());
            }
        }
        guards.retain(|guard| plans.iter().all(|(key, _)| key != guard));
        let guards = guards.into_iter().map(|key| (key, None));
        (guards.chain(plans)).try_for_each(|(key, to)| {
            outlet(ScanOutput::Update(CheckpointUpdate { key, from: None, to }))
        })
    }

    fn read(
        &self,
        at: usize,
        from: Option<Checkpoint>,
        mode: &WriteMode,
        outlet: &mut ScanCallback,
    ) -> Result<Option<Checkpoint>> {
        let (session, context) = (&mut *lock(&self.session), &self.settings.context);
        let ((table, _), share) = (&self.tables[at], &self.shares[at]);
        if let Some(clash) = &table.clash {
            return if share.is_owner { Err(clash.clone()) } else { Ok(from) };
        }
        match context.mode {
            ReadMode::Sample => {
                let query = TableQuery::new(table, session.reader()?)?;
                outlet(ScanOutput::Batch(Batch::empty(query.columns)?.rows)).map(|()| from)
            }
            ReadMode::Audit => self.audit(session, table, outlet).map(|()| from),
            ReadMode::Drain | ReadMode::Follow | ReadMode::Preview => {
                if self.has_snapshot {
                    session
                        .begin_snapshot(&self.tables, |name| is_swept(&context.modes.of(name)))?;
                }
                table_sync::sync(session, &self.settings, (table, share), from, mode, outlet)
            }
        }
    }

    /// Sends all rows, whatever has landed.
    fn audit(
        &self,
        session: &mut Session,
        table: &Selection,
        outlet: &mut ScanCallback,
    ) -> Result<()> {
        if self.has_snapshot {
            session.begin_snapshot(&[], |_| false)?;
        }
        let reader = session.reader()?;
        let query = TableQuery::new(&Selection { cursor: None, ..table.clone() }, reader)?;
        // This is where some servers show that a policy hides rows.
        reader.identify(&query.subject())?;
        query.read_rows(reader, &query.sql, &mut |batch| outlet(ScanOutput::Batch(batch.whole()?)))
    }
}
