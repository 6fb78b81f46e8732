//! One pass over a database's tables.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use skippr_connector::WriteMode;
use skippr_connector::adapters::table_scans::{ScanCallback, ScanOutput};
use skippr_error::{Error, ErrorKind, Result};
use skippr_wal::Checkpoint;

use crate::progress::Progress;
use crate::scan::TableQuery;
use crate::selection::Selection;
use crate::survey::TableSurvey;
use crate::{Reader, Server};

/// A table or query, and its checkpoint as of the start of the pass.
pub(crate) type CheckpointedTable = (Selection, Option<Checkpoint>);

/// The login that the tables of one pass share.
pub(crate) struct Session {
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
    pub fn open(server: &Arc<dyn Server>, accepted: &[String]) -> Result<Self> {
        Ok(Self {
            reader: server.log_in()?,
            server: server.clone(),
            accepted: accepted.into(),
            awaited: HashSet::new(),
            surveys: None,
        })
    }

    /// Logs in again if an earlier table's failure has cost the connection.
    pub fn reader(&mut self) -> Result<&mut dyn Reader> {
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

    /// Surveys `all`, and then begins the snapshot, unless it has begun.
    pub fn begin_snapshot(&mut self, all: &[CheckpointedTable]) -> Result<()> {
        if self.surveys.is_some() {
            return Ok(());
        }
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

    pub fn check(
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

    /// Sends all rows, whatever has landed.
    pub fn audit(&mut self, selection: &Selection, outlet: &mut ScanCallback) -> Result<()> {
        let reader = self.reader()?;
        let scan = TableQuery::new(&Selection { cursor: None, ..selection.clone() }, reader)?;
        // This is where some servers show that a policy hides rows.
        reader.identify(&scan.subject())?;
        scan.read_rows(reader, &scan.sql, &mut |batch| outlet(ScanOutput::Batch(batch.whole()?)))
    }

    pub fn read(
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
