//! Reads a large table for the first time, in key ranges and with a commit after each wave of them.
//!
//! A checkpoint within the copy is an ordinary one that holds for the finished ranges alone. Going
//! on from it reads those as any sync would, above the floor, and the other ranges whole. So a row
//! that is written to a finished range in the meantime lands by its cursor, and none lands twice.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use skippr_connector::adapters::table_scans::{ScanCallback, ScanOutput};
use skippr_connector::{ReadContext, WriteMode};
use skippr_error::{Error, Result};
use skippr_wal::{Checkpoint, CheckpointUpdate};

use crate::Reader;
use crate::landed::{MAX_COMPARED_ROWS, START_OVER};
use crate::progress::Progress;
use crate::ranges::KeyRanges;
use crate::scan::TableQuery;
use crate::session::Session;
use crate::sharing::Part;
use crate::table_sync::TableSync;

/// Its serde form is part of the state format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct CopyPlan {
    pub ranges: KeyRanges,
    /// Above 1, workers share the copy, and each part has a checkpoint of its own.
    pub parts: usize,
}

impl TableQuery {
    /// The ranges for a first copy. `None` if it is to be read with one query.
    pub fn split(
        &self,
        reader: &mut dyn Reader,
        primary_key: &[String],
        namespace: &str,
        context: &ReadContext,
    ) -> Result<Option<KeyRanges>> {
        // These land in one step, so an interrupted reading has nothing to go on from.
        if context.modes.of(namespace) == WriteMode::Replace || context.reread.is_some() {
            return Ok(None);
        }
        let Some(table) = &self.table else { return Ok(None) };
        KeyRanges::for_first_copy(reader, table, &self.columns, primary_key, namespace, context)
    }
}

impl TableSync<'_, '_> {
    pub fn plan_alone(&self, session: &mut Session) -> Result<Option<CopyPlan>> {
        let (reader, key) = (session.reader()?, &self.survey.primary_key);
        let ranges = self.query.split(reader, key, self.namespace, self.context)?;
        Ok(ranges.map(|ranges| CopyPlan { ranges, parts: 1 }))
    }

    /// `None` if a merge has to start over.
    pub fn if_still_valid<'p>(&self, plan: &'p CopyPlan) -> Result<Option<&'p CopyPlan>> {
        match self.query.table.is_some() && plan.ranges.suits(&self.query.columns) {
            false if *self.mode == WriteMode::Append => {
                let column = plan.ranges.column();
                Err(Error::config("its first copy cannot go on")
                    .cause(format!(
                        "that went by ranges of the table's key \"{column}\", which has gone or has another type"
                    ))
                    .fix(format!("use write_mode merge or replace; or {START_OVER}")))
            }
            is_valid => Ok(is_valid.then_some(plan)),
        }
    }

    /// Copies what `saved` lacks. Returns the checkpoint for the last wave, which is not committed yet.
    pub fn copy_alone(
        &mut self,
        session: &mut Session,
        plan: &CopyPlan,
        saved: Option<&Progress>,
    ) -> Result<Progress> {
        let mut commit = |outlet: &mut ScanCallback, progress| {
            let progress = Progress { copy: Some(plan.clone()), ..progress };
            outlet(ScanOutput::Commit(Some(Checkpoint::new(&progress)?)))
        };
        self.copy(session, &plan.ranges, 0..plan.ranges.len(), saved, &mut commit)
    }

    /// Copies and commits what a part lacks. `planned` is the table's own checkpoint, under `key`.
    pub fn copy_part(
        &mut self,
        session: &mut Session,
        plan: &CopyPlan,
        part: &Part,
        key: &str,
        planned: &Checkpoint,
    ) -> Result<()> {
        let (mut from, planned) = (part.checkpoint.clone(), Some(planned.clone()));
        let mut commit = |outlet: &mut ScanCallback, progress: Progress| {
            let to = Some(Checkpoint::new(&progress)?);
            let from = std::mem::replace(&mut from, to.clone());
            outlet(ScanOutput::Update(CheckpointUpdate { key: part.key.clone(), from, to }))?;
            // A part has no checkpoint before the copy, and none after it. The plan's tells which it is.
            let (key, from, to) = (key.into(), planned.clone(), planned.clone());
            outlet(ScanOutput::Update(CheckpointUpdate { key, from, to }))?;
            outlet(ScanOutput::Commit(planned.clone()))
        };
        let saved = part.saved.as_ref();
        let last = self.copy(session, &plan.ranges, part.ranges.clone(), saved, &mut commit)?;
        let last = Progress { finished_ranges: part.ranges.len(), ..last };
        match saved.is_some_and(|saved| saved.clone().says_as_much_as(&last)) {
            true => Ok(()),
            false => commit(self.outlet, last),
        }
    }

    /// Reads the ranges at `indexes`, and calls `commit` after each wave but the last.
    fn copy(
        &mut self,
        session: &mut Session,
        ranges: &KeyRanges,
        indexes: Range<usize>,
        saved: Option<&Progress>,
        commit: &mut dyn FnMut(&mut ScanCallback, Progress) -> Result<()>,
    ) -> Result<Progress> {
        let saved = self.unless_outdated(saved).filter(|saved| saved.finished_ranges > 0);
        let mut at = indexes.start + saved.map_or(0, |saved| saved.finished_ranges);
        // With no cursor and no hashes, nothing could be learned from reading finished ranges again.
        let counted =
            saved.filter(|saved| self.query.cursor.is_none() && saved.first_load.is_some());
        let compared = saved.filter(|_| counted.is_none());
        let mut filter =
            self.query.filter(&self.survey, compared.as_slice(), self.next.clone(), self.mode)?;
        filter.continue_first_load(counted, &self.query.columns);
        let mut queries = Vec::new();
        if compared.is_some() {
            let finished = ranges.span(indexes.start..at);
            queries.push(self.row_query(session.reader()?, &finished, &filter, Some(0)));
        }
        let (table, wanted) = (self.query.table.clone(), (at..indexes.end).len());
        session.with_readers(table.as_deref(), wanted, |readers| {
            // Only several sessions are known to share a snapshot.
            filter.is_piecemeal |= wanted > 1 && readers.len() == 1;
            let mut committed_rows = filter.rows();
            loop {
                let wave = at..indexes.end.min(at + readers.len());
                at = wave.end;
                let query =
                    |index| self.row_query(&**readers[0], &ranges.get(index), &filter, None);
                queries.extend(wave.map(query));
                self.read_rows(readers, &std::mem::take(&mut queries), &mut filter)?;
                if at == indexes.end {
                    return Ok(());
                }
                // Where most rows must be remembered, as with one cursor value in all, commits get
                // rarer as the checkpoint grows. Writing it each time would take quadratic time.
                let affordable =
                    (2 * (filter.rows() - committed_rows)).max(MAX_COMPARED_ROWS as u64);
                if filter.remembered_rows() <= affordable {
                    let progress = filter.clone().finish(&mut Vec::new())?;
                    commit(
                        self.outlet,
                        Progress { finished_ranges: at - indexes.start, ..progress },
                    )?;
                    committed_rows = filter.rows();
                }
            }
        })?;
        filter.finish(&mut self.warnings)
    }
}
