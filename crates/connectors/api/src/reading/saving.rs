//! What a reading leaves in its checkpoints: on its way, at its end, and when it fails.

use std::time::Instant;

use skippr_error::{Error, ErrorKind, Result};
use skippr_wal::CheckpointUpdate;

use super::Reading;
use crate::cursor::Spelling;
use crate::job::Purpose;
use crate::ledger::MAX_REMEMBERED;
use crate::listing::{Outcome, Output};
use crate::pass::Pass;
use crate::progress::{CursorProgress, Progress, pack};

impl Reading<'_, '_> {
    pub(super) fn make_room(&mut self) -> Result<()> {
        let floor =
            self.risen()?.map(|cursor| cursor.floor).filter(|_| self.job.purpose != Purpose::All);
        // A merge loses nothing by what is forgotten.
        self.forgotten_below = floor.filter(|_| !self.job.merges());
        if self.ledger.forget_below(floor) {
            return Ok(());
        } else if self.job.merges() || self.job.purpose != Purpose::News {
            self.ledger.forget_below(None);
            return Ok(());
        }
        Err(Error::config(format!(
            "about {MAX_REMEMBERED} of its records have the latest cursor values or none"
        ))
        .cause("each sync would have to tell them from new ones")
        .fix("use write_mode: merge, a shorter `lookback`, or another cursor"))
    }

    /// The cursor's progress, if this pass is whole. A record that has been read may change before
    /// the pass ends, and a later one after it. So the floor stays below the newest records, at a
    /// value that the API had reached before.
    fn risen(&self) -> Result<Option<CursorProgress>> {
        let (pass, saved) = (&self.pass, self.progress.cursor.as_ref());
        let rank = pass.longest_page.max(pass.count / 100) as usize;
        let earlier = saved.map(|saved| saved.high).max(pass.earlier_high);
        // No clock says how far a version number has risen while no run was reading.
        let is_version = |value: &i64| {
            let is_number = self.fetcher.reader.spelling == Some(Spelling::Number);
            is_number
                && self.job.resource.cursor.as_ref().is_some_and(|cursor| cursor.is_version(*value))
        };
        let reached = pass.reached.filter(|value| is_version(value) && !self.ledger.is_full());
        let safe =
            earlier.max(pass.first_high).max(reached.or_else(|| self.ledger.value_at_rank(rank)));
        let known =
            self.job.resource.cursor.as_ref().zip(self.fetcher.reader.spelling.clone()).zip(safe);
        let Some(((cursor, spelling), safe)) = known else { return Ok(None) };
        let floor = cursor.floor(safe, pass.started, &spelling)?;
        let floor = [saved.map(|saved| saved.floor), self.forgotten_below]
            .into_iter()
            .flatten()
            .fold(floor, i64::max);
        let high = earlier.max(pass.high).unwrap_or(safe);
        Ok(Some(CursorProgress { path: cursor.path.clone(), spelling, floor, high }))
    }

    /// Unless it `is_whole`, the next reading starts where this one did, if it can.
    pub(super) fn finish(&mut self, is_whole: bool) -> Result<Outcome> {
        if self.job.purpose == Purpose::All {
            return Ok(Outcome::Read);
        }
        if is_whole || self.ledger.is_incomplete {
            self.progress.cursor = self.risen()?.or(self.progress.cursor.take());
        }
        let floor = self.progress.cursor.as_ref().map(|cursor| cursor.floor);
        self.progress.census = (floor.is_none()
            && self.ledger.census.count > MAX_REMEMBERED as u64)
            .then_some(self.ledger.census);
        self.progress.landed = match self.progress.census {
            Some(_) => String::new(),
            None if (is_whole && !self.is_resumed) || self.ledger.is_incomplete => {
                pack(self.ledger.settled(floor))
            }
            None => pack(self.ledger.known_after_pass()),
        };
        self.progress.parent = Some(self.parent.hash)
            .filter(|_| is_whole && self.job.resource.skips_unchanged_parents);
        (self.progress.dropped, self.progress.has_failed) =
            (self.fetcher.reader.dropped.clone(), false);
        let updates = self.saved.clear_journal();
        self.save(None, updates, false).map(|()| Outcome::Read)
    }

    /// Lets the records so far be committed. With `is_resumable`, the next run goes on from here;
    /// without, it starts again and passes them over.
    pub(super) fn save_midway(&mut self, is_resumable: bool) -> Result<()> {
        self.unsaved = (Instant::now(), 0);
        if self.job.purpose == Purpose::Replacement {
            return (self.outlet)(Output::Checkpoints { updates: Vec::new(), is_midway: true });
        } else if self.job.purpose != Purpose::News || self.ledger.is_incomplete {
            return Ok(());
        }
        let mut updates = Vec::new();
        if std::mem::take(&mut self.has_stale_journal) || !is_resumable {
            self.progress.landed = pack(self.ledger.known());
            updates = self.saved.clear_journal();
        }
        (self.progress.etag, self.progress.parent) = (None, None);
        if !is_resumable {
            return self.save(None, updates, true);
        }
        updates.extend(self.saved.add_to_journal(&std::mem::take(&mut self.ledger.journal))?);
        let next = self.pass.next.as_ref().and_then(|next| next.without_secrets(self.job));
        self.save(Some(Pass { next, ..self.pass.clone() }), updates, true)
    }

    fn save(
        &mut self,
        unfinished: Option<Pass>,
        mut updates: Vec<CheckpointUpdate>,
        is_midway: bool,
    ) -> Result<()> {
        self.progress.unfinished = unfinished.map(|pass| (self.fetcher.digest(), pass));
        self.progress.path.clone_from(&self.fetcher.reader.path);
        updates.extend(self.saved.set_progress(&self.progress)?);
        (self.outlet)(Output::Checkpoints { updates, is_midway })
    }

    /// The pages before a failure stay read. The floor does not move.
    pub fn salvage(&mut self, error: &Error) -> Result<()> {
        self.progress.has_failed =
            self.job.resource.parent.is_some() && self.job.purpose == Purpose::News;
        if self.pass.pages > 0 || self.pass.number > 0 {
            return self.save_midway(error.kind == ErrorKind::Retry);
        } else if !self.progress.has_failed {
            return Ok(());
        }
        let progress = Progress { has_failed: true, ..self.saved.progress()?.unwrap_or_default() };
        let updates = self.saved.set_progress(&progress)?.into_iter().collect();
        (self.outlet)(Output::Checkpoints { updates, is_midway: false })
    }
}
