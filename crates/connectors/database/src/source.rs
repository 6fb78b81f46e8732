//! A database's tables and queries as a source. If one fails, the others are still read.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use skippr_connector::adapters::table_scans::{self, ScanCallback, ScanOutput, TableScan};
use skippr_connector::{
    Capabilities, Lifetime, LogView, ReadContext, ReadMode, Source, SourceReader, Splitting,
    WriteMode,
};
use skippr_decode::ReadOptions;
use skippr_error::{Error, ErrorKind, Result};
use skippr_wal::Checkpoint;

use crate::progress::Progress;
use crate::scan::TableQuery;
use crate::selection::{ConfiguredTables, Selection};
use crate::survey::TableSurvey;
use crate::{Batch, Reader, Reading, Server, provenance, statement};

/// A table or query, and its checkpoint as of the start of the pass.
type CheckpointedTable = (Selection, Option<Checkpoint>);

pub struct DatabaseSource {
    server: Arc<dyn Server>,
    /// The prefix of each checkpoint's key.
    scheme: &'static str,
    wanted: ConfiguredTables,
    recalled: Mutex<Vec<CheckpointedTable>>,
    snapshot: bool,
    accepted: Vec<String>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl DatabaseSource {
    pub fn of(
        server: Arc<dyn Server>,
        kind: statement::DatabaseKind,
        reading: Reading,
        place: &str,
    ) -> Result<Arc<dyn Source>> {
        let (snapshot, accepted) =
            (reading.snapshot.unwrap_or(false), reading.accept_changes.clone());
        let wanted = ConfiguredTables::new(reading, kind, place)?;
        let recalled = wanted.selections(|_| None).into_iter().map(|selection| (selection, None));
        Ok(Arc::new(Self {
            server,
            scheme: if kind == statement::DatabaseKind::Postgres { "postgres" } else { "mssql" },
            recalled: Mutex::new(recalled.collect()),
            wanted,
            snapshot,
            accepted,
        }))
    }

    fn key(&self, namespace: &str) -> String {
        format!("{}://{namespace}", self.scheme)
    }

    fn log_in(&self) -> Result<Session> {
        Ok(Session {
            reader: self.server.log_in()?,
            server: self.server.clone(),
            accepted: self.accepted.clone(),
            awaited: HashSet::new(),
            surveys: None,
        })
    }
}

/// The login that the tables of one pass share.
struct Session {
    reader: Box<dyn Reader>,
    server: Arc<dyn Server>,
    accepted: Vec<String>,
    /// The open transactions that have been waited for.
    awaited: HashSet<String>,
    /// In a snapshot: by namespace, what was measured before it was taken.
    surveys: Option<BTreeMap<String, Result<(TableQuery, TableSurvey)>>>,
}

/// `replace` needs no checkpoint, so it also gets past one that cannot be read.
fn progress(checkpoint: Option<&Checkpoint>, mode: &WriteMode) -> Result<Option<Progress>> {
    checkpoint.filter(|_| *mode != WriteMode::Replace).map(Checkpoint::read).transpose()
}

impl Session {
    /// Logs in again if an earlier table's failure has cost the connection.
    fn reader(&mut self) -> Result<&mut dyn Reader> {
        if !self.reader.is_usable() {
            if self.surveys.is_some() {
                return Err(Error::new(
                    ErrorKind::Retry,
                    "the snapshot ended with an earlier failure",
                )
                .fix("mend that, and run the command again"));
            }
            self.reader = self.server.log_in()?;
        }
        Ok(&mut *self.reader)
    }

    fn survey(
        &mut self,
        selection: &Selection,
        saved: Option<&Progress>,
        waits: bool,
    ) -> Result<(TableQuery, TableSurvey)> {
        let scan = TableQuery::new(selection, self.reader()?)?;
        let survey = scan.survey(&mut *self.reader, saved, waits.then_some(&mut self.awaited))?;
        Ok((scan, survey))
    }

    fn begin_snapshot(&mut self, all: &[CheckpointedTable]) -> Result<()> {
        let mut survey = |(selection, checkpoint): &CheckpointedTable| {
            let saved = checkpoint.as_ref().and_then(|checkpoint| checkpoint.read().ok());
            (selection.namespace.clone(), self.survey(selection, saved.as_ref(), true))
        };
        let surveys = all.iter().map(&mut survey).collect();
        self.reader()?.begin_snapshot().map(|()| self.surveys = Some(surveys))
    }

    /// A merge whose key could not be learned must not be given rows.
    fn require_key(&mut self, scan: &TableQuery, namespace: &str, mode: &WriteMode) -> Result<()> {
        if !matches!(mode, WriteMode::Merge { primary_key, .. } if primary_key.is_empty()) {
            return Ok(());
        }
        Err(if scan.primary_key(self.reader()?)?.is_empty() {
            Error::config(
                "it has no primary key to merge by, or one whose name is too like another column's",
            )
            .fix(format!("name its columns in `namespaces: {{{namespace}: {{primary_key: …}}}}`"))
        } else {
            Error::new(
                ErrorKind::Retry,
                "its primary key could not be read at the start of this sync",
            )
            .fix("run the command again")
        })
    }

    fn check(
        &mut self,
        (selection, checkpoint): &CheckpointedTable,
        mode: &WriteMode,
    ) -> Result<()> {
        let saved = progress(checkpoint.as_ref(), mode)?;
        let (scan, survey) = self.survey(selection, saved.as_ref(), false)?;
        self.require_key(&scan, &selection.namespace, mode)?;
        scan.filter(survey, saved.as_ref(), mode, &self.accepted, &mut Vec::new())?;
        scan.check_size(self.reader()?, saved.as_ref(), mode)
    }

    fn read(
        &mut self,
        selection: &Selection,
        from: Option<Checkpoint>,
        mode: &WriteMode,
        outlet: &mut ScanCallback,
    ) -> Result<Option<Checkpoint>> {
        let (saved, mut warnings) = (progress(from.as_ref(), mode)?, Vec::new());
        let (scan, survey) =
            match self.surveys.as_mut().and_then(|all| all.remove(&selection.namespace)) {
                Some(surveyed) => surveyed?,
                None => self.survey(selection, saved.as_ref(), *mode != WriteMode::Replace)?,
            };
        self.require_key(&scan, &selection.namespace, mode)?;
        let filter = scan.filter(survey, saved.as_ref(), mode, &self.accepted, &mut warnings)?;
        let keeps_session = self.surveys.is_some();
        let next = scan.read(self.reader()?, filter, keeps_session, outlet, &mut warnings)?;
        for warning in warnings {
            outlet(ScanOutput::Warning(format!("{}: {warning}", selection.namespace)))?;
        }
        // Writes to other tables are no reason for a commit.
        let is_unchanged = saved.is_some_and(|mut saved| {
            let has_moved_on = saved.landmarks.next_xid <= next.landmarks.next_xid;
            saved.landmarks.next_xid = next.landmarks.next_xid;
            has_moved_on && saved == next
        });
        if is_unchanged { Ok(from) } else { Checkpoint::new(&next).map(Some) }
    }
}

const CAPABILITIES: Capabilities = Capabilities {
    lifetime: Lifetime::Bounded,
    can_reread: true,
    can_rewind: false,
    splitting: Splitting::KeepsOrder,
    has_named_inputs: false,
    declares_tables: true,
    is_consistent: true,
    has_changes: false,
};

impl Source for DatabaseSource {
    fn describe(&self) -> String {
        self.server.describe()
    }

    fn read_options(&self) -> &ReadOptions {
        static USUAL: LazyLock<ReadOptions> = LazyLock::new(ReadOptions::default);
        &USUAL
    }

    fn capabilities(&self) -> Capabilities {
        CAPABILITIES
    }

    fn recall(&self, checkpoints: &BTreeMap<String, Checkpoint>) -> Result<()> {
        let checkpoint = |namespace: &str| checkpoints.get(&self.key(namespace));
        let selections = self.wanted.selections(|namespace| checkpoint(namespace)?.read().ok());
        self.wanted.check_cursors(
            selections.iter().map(|selection| selection.namespace.clone()).collect(),
        )?;
        let with_checkpoint = |selection: Selection| {
            let checkpoint = checkpoint(&selection.namespace).cloned();
            (selection, checkpoint)
        };
        *lock(&self.recalled) = selections.into_iter().map(with_checkpoint).collect();
        Ok(())
    }

    fn covers(&self, namespace: &str) -> bool {
        lock(&self.recalled).iter().any(|(selection, _)| selection.namespace == namespace)
    }

    fn input_of(
        &self,
        namespace: &str,
        checkpoints: &BTreeMap<String, Checkpoint>,
    ) -> Option<String> {
        provenance::input_of(checkpoints.get(&self.key(namespace))?)
    }

    fn may_have_made(&self, checkpoints: &BTreeMap<String, Checkpoint>) -> Result<bool> {
        let checkpoint =
            |(selection, _): &CheckpointedTable| checkpoints.get(&self.key(&selection.namespace));
        let found = lock(&self.recalled).iter().find_map(checkpoint);
        found.map_or(Ok(false), |found| provenance::may_be_from(found, &*self.server))
    }

    fn check(&self) -> Result<String> {
        self.log_in().map(|_| format!("can log in to {}", self.describe()))
    }

    fn check_each(&self, mode_of: &dyn Fn(&str) -> WriteMode) -> Vec<Result<String>> {
        let mut session = match self.log_in() {
            Ok(session) => session,
            Err(error) => return vec![Err(error)],
        };
        let (mut readable, mut findings) = (Vec::new(), Vec::new());
        for recalled @ (selection, _) in &lock(&self.recalled).clone() {
            match session.check(recalled, &mode_of(&selection.namespace)) {
                Ok(()) => readable.push(selection.namespace.clone()),
                Err(error) => findings.push(Err(selection.blame(error))),
            }
        }
        if !readable.is_empty() {
            findings.insert(
                0,
                Ok(format!("can read {} from {}", readable.join(", "), self.describe())),
            );
        }
        findings
    }

    fn primary_keys(&self, is_wanted: &dyn Fn(&str) -> bool) -> Result<Vec<(String, Vec<String>)>> {
        let (mut session, mut keys) = (None, Vec::new());
        for (selection, _) in &lock(&self.recalled).clone() {
            let mut key = Vec::new();
            if is_wanted(&selection.namespace) {
                let reader = match &mut session {
                    Some(session) => session,
                    none => none.insert(self.log_in()?),
                }
                .reader()?;
                // What is wrong with this table is reported when it is read.
                key = TableQuery::new(selection, reader)
                    .and_then(|scan| scan.primary_key(reader))
                    .unwrap_or_default();
            }
            keys.push((selection.namespace.clone(), key));
        }
        Ok(keys)
    }

    fn open(
        self: Arc<Self>,
        context: &ReadContext,
        log: &dyn LogView,
    ) -> Result<Box<dyn SourceReader>> {
        let is_sample = context.mode == ReadMode::Sample;
        let (session, all) =
            (Arc::new(Mutex::new(self.log_in()?)), Arc::new(lock(&self.recalled).clone()));
        let scan = |(selection, _): &CheckpointedTable| {
            let (session, all, snapshot, table) =
                (session.clone(), all.clone(), self.snapshot, selection.clone());
            let read = move |from, mode: &WriteMode, outlet: &mut ScanCallback| {
                let mut session = lock(&session);
                table.clash.clone().map_or(Ok(()), Err)?;
                if is_sample {
                    let scan = TableQuery::new(&table, session.reader()?)?;
                    return outlet(ScanOutput::Batch(Batch::empty(scan.columns)?.rows))
                        .map(|()| from);
                }
                if snapshot && session.surveys.is_none() {
                    session.begin_snapshot(&all)?;
                }
                session.read(&table, from, mode, outlet)
            };
            let blamed = selection.clone();
            TableScan {
                key: self.key(&selection.namespace),
                namespace: selection.namespace.clone(),
                is_uniform: true,
                read: Box::new(move |from, mode, outlet| {
                    read(from, mode, outlet).map_err(|error| blamed.blame(error))
                }),
            }
        };
        table_scans::reader(all.iter().map(scan).collect(), CAPABILITIES, context, log)
    }
}
