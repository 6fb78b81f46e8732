//! Reads objects again from their start, for `verify`, and for `reload` unless that would lose rows.

use std::sync::atomic::Ordering::Relaxed;

use skippr_decode::{ChunkReader, Overlap, Resumed, Step};
use skippr_error::Result;
use skippr_wal::Checkpoints;

use super::progress::{Progress, with_members};
use super::reading::{Interrupted, ObjectRead};
use super::{Object, ObjectList};
use crate::adapters::refusals;
use crate::{ReadContext, Reread, WriteMode};

/// The objects that have been read before and are chosen, or are archives of such objects.
pub(super) fn chosen(
    objects: &ObjectList,
    is_candidate: impl Fn(&Object) -> bool,
    checkpoints: &Checkpoints,
    reread: &Reread,
    context: &ReadContext,
) -> Result<ObjectList> {
    let is_chosen = |key: &str, namespace: &Option<String>| {
        (reread.is_chosen)(key, namespace.as_ref().unwrap_or(&context.default_namespace))
    };
    let mut chosen = Vec::new();
    for (place, object) in objects.placed().filter(|(_, it)| it.bytes > 0 && is_candidate(it)) {
        let namespace = object.namespace.as_ref().unwrap_or(&context.default_namespace);
        let mut is_wanted = context.modes.of(namespace) == WriteMode::Replace
            && is_chosen(&object.key, &object.namespace);
        for (key, checkpoint) in with_members(&object.key, checkpoints) {
            let saved: Progress = checkpoint.read()?;
            // The config may have given the object another namespace since.
            is_wanted |= saved.skipped.is_none()
                && (is_chosen(&key, &saved.namespace)
                    || (key == object.key && is_chosen(&key, &object.namespace)));
        }
        chosen.extend(is_wanted.then(|| (reread.ranks.get(&object.key), place)));
    }
    chosen.sort_unstable();
    Ok(objects.select(chosen.into_iter().map(|(_, place)| place).collect()))
}

impl ObjectRead<'_> {
    /// `reader` has read nothing yet. Returns one that stands before the object's first record.
    pub fn at_start_again(
        &mut self,
        mut reader: ChunkReader,
        saved: Progress,
        reread: &Reread,
    ) -> Result<ChunkReader, Interrupted> {
        self.progress.landed_as.clone_from(&saved.landed_as);
        let is_merge = matches!(self.mode, WriteMode::Merge { .. });
        if is_merge && !reread.drops_missing {
            // A merge deletes nothing, so the rows of earlier contents stay.
            self.progress.is_untracked = saved.is_untracked || saved.lacks_fingerprint();
            self.progress.former.clone_from(&saved.former);
        } else if !reread.drops_missing && saved.former.iter().any(Progress::has_landed) {
            return Err(refusals::had_other_contents(&self.object.key).into());
        }
        let is_changed = saved.has_landed() && saved.version.as_ref() != Some(&self.object.version);
        if is_changed {
            let is_rewritten = reader.resume(&saved.position)? == Resumed::Rewritten;
            match self.mode {
                _ if !is_rewritten || reread.drops_missing => {}
                WriteMode::Merge { .. } => {
                    self.progress.displace(Progress { former: Vec::new(), ..saved })
                }
                WriteMode::Append => self.require_correction(&saved, reread)?,
                WriteMode::Replace | WriteMode::ReplaceFile => {}
            }
            self.is_rewritten = is_rewritten && !is_merge;
            reader = self.new_reader()?;
        }
        let has_lost_records = self.progress.former.iter().any(Progress::has_landed);
        self.input.has_lost_records.store(has_lost_records, Relaxed);
        if let Some(earlier) = self.generation_before() {
            self.rest_of_row = reader.follow(earlier)?;
        }
        Ok(reader)
    }

    /// For an audit. `None` if the object no longer starts with what has landed from it.
    pub fn at_start_if_landed(
        &mut self,
        mut reader: ChunkReader,
        saved: Option<Progress>,
    ) -> Result<Option<ChunkReader>, Interrupted> {
        let Some(saved) = saved else { return Ok(None) };
        if saved.version.as_ref() != Some(&self.object.version) {
            // No scan of a `replace` tells which records are new.
            if self.mode == WriteMode::Replace || reader.resume(&saved.position)? != Resumed::After
            {
                return Ok(None);
            }
            reader = self.new_reader()?;
        }
        self.input.has_lost_records.store(saved.former.iter().any(Progress::has_landed), Relaxed);
        if let Some(earlier) = self.generation_before() {
            self.rest_of_row = reader.follow(earlier)?;
        }
        Ok(Some(reader))
    }

    /// A file that shares no record with what has landed from it is another export, not a better one.
    fn require_correction(&self, saved: &Progress, reread: &Reread) -> Result<(), Interrupted> {
        let (key, context) = (&self.object.key, &self.filler.context);
        let (mut overlap, mut reader) = (Overlap::new(&saved.position.sample), self.new_reader()?);
        // A log that starts anew may well repeat a line.
        let is_log = self.object.live.is_some() || key.ends_with(".log");
        while !is_log && let Step::Chunk(chunk) = reader.step()? {
            overlap.add(&chunk, context.record_hasher_for(&self.input.namespace));
        }
        let refusal = if overlap.is_empty() {
            refusals::overwritten(key)
        } else if overlap.has_rolled() {
            refusals::moved_on(key)
        } else if !reread.takes_corrections {
            refusals::edited(key, &context.pipeline_name)
        } else {
            return Ok(());
        };
        Err(refusal.into())
    }
}
