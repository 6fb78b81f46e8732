//! The login that the tables of one pass share.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use skippr_connector::WriteMode;
use skippr_error::{Error, ErrorKind, Result};
use skippr_wal::Checkpoint;

use crate::progress::Progress;
use crate::scan::TableQuery;
use crate::selection::Selection;
use crate::survey::TableSurvey;
use crate::{Reader, Server, unless_refused};

/// How many sessions read one table, going by the number of cores.
const SESSIONS: [usize; 2] = [2, 4];
/// A pooler with no session to give does not refuse a login, but keeps it waiting.
const FURTHER_LOGIN_WAIT: Duration = Duration::from_secs(2);

/// A table or query, and its checkpoint as of the start of the pass.
pub(crate) type CheckpointedTable = (Selection, Option<Checkpoint>);

pub(crate) struct Session {
    reader: Box<dyn Reader>,
    server: Arc<dyn Server>,
    /// The open transactions that have been waited for.
    awaited: HashSet<String>,
    /// In a snapshot: by namespace, what was measured before it was taken.
    surveys: Option<BTreeMap<String, Result<(TableQuery, TableSurvey)>>>,
    /// How many more sessions may read beside this one. It falls once the server has given fewer.
    further_sessions: usize,
}

impl Session {
    pub fn open(server: &Arc<dyn Server>) -> Result<Self> {
        let cores = skippr_columnar::cores();
        Ok(Self {
            reader: server.log_in()?,
            server: server.clone(),
            awaited: HashSet::new(),
            surveys: None,
            further_sessions: cores.clamp(SESSIONS[0], SESSIONS[1]) - 1,
        })
    }

    /// Logs in again if an earlier table's failure has cost the connection.
    pub fn reader(&mut self) -> Result<&mut dyn Reader> {
        if !self.reader.is_usable() {
            if self.is_in_snapshot() {
                return Err(Error::new(
                    ErrorKind::Retry,
                    "the snapshot ended with an earlier failure",
                )
                .fix("fix that, and run the command again"));
            }
            self.reader = self.server.log_in()?;
        }
        Ok(&mut *self.reader)
    }

    /// Whether all tables are read as of one moment, so that the session cannot be replaced.
    pub fn is_in_snapshot(&self) -> bool {
        self.surveys.is_some()
    }

    /// With `waits`, open transactions get a moment to end.
    pub fn survey(
        &mut self,
        selection: &Selection,
        saved: Option<&Progress>,
        waits: bool,
    ) -> Result<(TableQuery, TableSurvey)> {
        if let Some(surveyed) =
            self.surveys.as_mut().and_then(|all| all.remove(&selection.namespace))
        {
            return surveyed;
        }
        let scan = TableQuery::new(selection, self.reader()?)?;
        let survey = scan.survey(&mut *self.reader, saved, waits.then_some(&mut self.awaited))?;
        Ok((scan, survey))
    }

    /// Surveys `all`, and then begins the snapshot, unless it has begun. A table for which
    /// `is_swept` holds must not come to look empty, since all its rows would then be deleted.
    pub fn begin_snapshot(
        &mut self,
        all: &[CheckpointedTable],
        is_swept: impl Fn(&str) -> bool,
    ) -> Result<()> {
        if self.is_in_snapshot() {
            return Ok(());
        }
        let mut survey = |(selection, checkpoint): &CheckpointedTable| {
            let saved = checkpoint.as_ref().and_then(|checkpoint| checkpoint.read().ok());
            (selection.namespace.clone(), self.survey(selection, saved.as_ref(), true))
        };
        let mut surveys: BTreeMap<_, _> = all.iter().map(&mut survey).collect();
        self.reader()?.begin_snapshot()?;
        for (_, surveyed) in surveys.iter_mut().filter(|(namespace, _)| is_swept(namespace)) {
            if let Ok((scan, _)) = surveyed
                && let Err(error) = self.reader.hold_tables(&scan.sql)
            {
                *surveyed = Err(error);
            }
        }
        self.surveys = Some(surveys);
        Ok(())
    }

    /// Gives `read` up to `wanted` sessions that see `table` alike, this one among them.
    pub fn with_readers<T>(
        &mut self,
        table: Option<&str>,
        wanted: usize,
        read: impl FnOnce(&mut [&mut Box<dyn Reader>]) -> Result<T>,
    ) -> Result<T> {
        let reader = self.reader()?;
        let exported = match table.filter(|_| wanted > 1) {
            Some(table) => {
                unless_refused(reader.export_snapshot(table))?.flatten().zip(Some(table))
            }
            None => None,
        };
        let Some((name, table)) = exported else { return read(&mut [&mut self.reader]) };
        let mut further = self.log_in_further(wanted - 1);
        further.retain_mut(|reader| reader.join_snapshot(&name, table).is_ok());
        let outcome =
            read(&mut [&mut self.reader].into_iter().chain(&mut further).collect::<Vec<_>>());
        drop(further);
        let ended =
            if self.reader.is_usable() { self.reader.end_exported_snapshot() } else { Ok(()) };
        outcome.and_then(|value| ended.map(|()| value))
    }

    /// Logs in once more than it keeps, so that it never takes the last session that the server has
    /// for this login. The sink may need that one.
    fn log_in_further(&mut self, wanted: usize) -> Vec<Box<dyn Reader>> {
        let wanted = wanted.min(self.further_sessions);
        if wanted == 0 {
            return Vec::new();
        }
        let ((sender, logins), start) = (channel(), Instant::now());
        for _ in 0..=wanted {
            let (server, sender) = (self.server.clone(), sender.clone());
            // A login that comes too late is closed by its thread.
            let log_in = move || drop(server.log_in().map(|reader| sender.send(reader)));
            drop(std::thread::Builder::new().name("login".into()).spawn(log_in));
        }
        drop(sender);
        let next = || logins.recv_timeout(FURTHER_LOGIN_WAIT.saturating_sub(start.elapsed())).ok();
        let mut readers: Vec<_> = std::iter::from_fn(next).collect();
        readers.pop();
        if readers.len() < wanted {
            self.further_sessions = readers.len();
        }
        readers
    }

    /// A merge whose key could not be learned must not be given rows.
    pub fn require_key(
        &mut self,
        scan: &TableQuery,
        namespace: &str,
        mode: &WriteMode,
    ) -> Result<()> {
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
}
