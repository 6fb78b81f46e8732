//! Where in an object its new records start.

use std::io::Read;

use skippr_decode::{
    Body, ChunkReader, Content, Ending, Generation, Position, ReadError, Resumed, Step,
};

use super::progress::{Progress, Skipped};
use super::reading::{Interrupted, ObjectRead};
use super::recognize::{Recognition, Recognizer};
use super::rotation::is_log;
use crate::adapters::refusals;
use crate::{ReadMode, WriteMode};

impl ObjectRead<'_> {
    /// A reader that stands before the first record to land. `None` if the object is to be left out.
    pub fn at_new_records(
        &mut self,
        content: Content,
        saved: Option<Progress>,
    ) -> Result<Option<ChunkReader>, Interrupted> {
        let mut reader = self.filler.object_reader(content, &self.object);
        if self.filler.context.mode == ReadMode::Audit {
            return self.at_start_if_landed(reader, saved);
        }
        if self.mode == WriteMode::Replace {
            return Ok(Some(reader));
        }
        if let Some(reread) = self.filler.context.reread.clone() {
            return self.at_start_again(reader, saved.unwrap_or_default(), &reread).map(Some);
        }
        if let Some(saved) = saved.as_ref().filter(|saved| saved.has_landed()) {
            if self.resume(&mut reader, saved)? {
                self.guard_against_repeats(false);
                return Ok(Some(reader));
            }
            self.refuse_other_columns(saved)?;
            reader = self.new_reader()?;
            if self.mode == WriteMode::ReplaceFile {
                return self.replace_rows_of(saved).map(|()| Some(reader));
            }
        }
        let (key, verdict) = (
            self.object.key.clone(),
            self.recognizer().judge(&reader.start()?, reader.is_typed())?,
        );
        let is_new = matches!(verdict, Recognition::New | Recognition::Extends(_));
        let continued = match verdict {
            Recognition::New => None,
            Recognition::Extends(original) => {
                self.filler.window.warnings.push(refusals::extends(&key, &original));
                None
            }
            Recognition::Moved(known) => {
                // The rows of a former content cannot be told from those that stay under the old key.
                let takes_rows =
                    self.mode == WriteMode::ReplaceFile || (known.place == 0 && known.key != key);
                self.moved_from = takes_rows.then(|| known.key.clone());
                let (content, moved) = self.scan.landed.take(known, &key)?;
                self.unsent.push(moved);
                Some(content)
            }
            Recognition::Follows(content) => {
                Some(Progress { landed_as: None, is_untracked: true, ..content })
            }
            Recognition::Copy(original) => {
                let option = if self.object.sheet.is_some() { "sheets" } else { "exclude" };
                return Err(refusals::copy(&key, &original, option).into());
            }
            Recognition::Unfinished => return Err(Interrupted::BeingWritten),
            Recognition::Twin(original) => {
                self.scan.twins.push((self.object.clone(), original));
                return Ok(None);
            }
            Recognition::Skipped(skipped) => return self.skip(skipped).map(|()| None),
        };
        if let Some(content) = continued
            && !self.resume(&mut reader, &content)?
        {
            // The file's last row has grown since. `replace_file` can repair that, under the new
            // name.
            self.replace_rows_of(&content)?;
            reader = self.new_reader()?;
        }
        if let Some(mut displaced) = self.scan.landed.progress(&key)? {
            if is_new && displaced.lacks_fingerprint() && self.mode == WriteMode::Append {
                self.filler.window.warnings.push(refusals::rewritten_before_upgrade(&key));
            }
            // Nothing has landed, so the held record is still to be read, if this is the same file.
            let is_same_file =
                !displaced.has_landed() && displaced.identity == self.object.identity;
            if is_same_file
                && displaced
                    .held
                    .as_ref()
                    .is_some_and(|held| reader.start().is_ok_and(|start| held.is_in(&start.bytes)))
            {
                displaced.held = None;
            }
            self.progress.displace(displaced);
        }
        self.guard_against_repeats(is_new);
        if is_new && let Some(earlier) = self.generation_before() {
            self.rest_of_row = reader.follow(earlier)?;
        }
        Ok(Some(reader))
    }

    /// The table of the file that was rotated last before this one, if that has landed as one.
    pub fn generation_before(&self) -> Option<Generation> {
        let landed = &self.scan.landed;
        let rotated = landed.rotated_from(self.object.family()).iter();
        let earlier: Vec<_> = rotated.take_while(|key| **key != self.object.key).collect();
        let with_rows = |key: &&String| {
            let saved = landed.progress(key).ok()?.filter(Progress::has_landed)?;
            Some((landed.listed(key)?, saved.position))
        };
        let (file, position) = earlier
            .iter()
            .rev()
            .find_map(with_rows)
            .filter(|(_, position)| position.is_of_a_table())?;
        let content = self.filler.content(&file).ok()?;
        self.filler.object_reader(content, &file).into_generation(&position).ok()?
    }

    /// Whether the file was rotated while it was being written, perhaps in mid-row.
    pub fn was_rotated_mid_write(&self) -> bool {
        let live = self.object.live.as_ref().and_then(|live| self.scan.landed.listed(live));
        self.object.live.is_some()
            && (self.progress.position.ending == Ending::HeldRow
                || live.is_some_and(|live| live.is_being_written(false)))
    }

    pub fn new_reader(&self) -> Result<ChunkReader, ReadError> {
        Ok(self.filler.object_reader(self.open(None)?.content()?, &self.object))
    }

    fn recognizer(&self) -> Recognizer<'_> {
        let (landed, lands_repeats) = (&self.scan.landed, self.scan.rules.lands_repeats);
        Recognizer {
            object: &self.object,
            mode: &self.mode,
            landed,
            filler: self.filler,
            lands_repeats,
        }
    }

    /// Skips past `content`, and adopts it as this object's progress. Returns false if the object
    /// does not continue it.
    fn resume(
        &mut self,
        reader: &mut ChunkReader,
        content: &Progress,
    ) -> Result<bool, Interrupted> {
        let (mut position, mut has_lineage) = (content.position.clone(), content.has_lineage);
        if content.lacks_fingerprint() {
            has_lineage = self.scan.rules.had_lineage;
            if !reader.is_typed() {
                let again = self.read_again(position.offset)?;
                (position.head, position.sample) = (again.head, again.sample);
            }
        }
        match (reader.resume(&position)?, &self.mode) {
            // Skipping the rows has produced a position in the present format.
            (Resumed::After, _) if reader.is_typed() => position = reader.position(),
            (Resumed::After, _) => {}
            // The file is unchanged, so the difference is in how its text is now decoded.
            (Resumed::Rewritten, _) if content.version.as_ref() == Some(&self.object.version) => {
                *reader = self.new_reader()?;
                while let Step::Chunk(_) = reader.step()? {}
                position = reader.position();
            }
            (Resumed::Rewritten, _) | (Resumed::AtGrownRow, WriteMode::ReplaceFile) => {
                return Ok(false);
            }
            (Resumed::AtGrownRow, WriteMode::Append) if !self.scan.rules.lands_repeats => {
                return Err(refusals::grown_row(
                    &self.object.key,
                    &self.filler.context.pipeline_name,
                )
                .into());
            }
            (Resumed::AtGrownRow, _) => {}
        }
        let has_lineage = has_lineage && self.scan.rules.has_lineage;
        let is_untracked = content.is_untracked || content.lacks_fingerprint();
        self.progress =
            Progress { has_lineage, is_untracked, position, held: None, ..content.clone() };
        if content.lacks_fingerprint() {
            let adopted =
                Progress { namespace: self.object.namespace.clone(), ..self.progress.clone() };
            self.scan.landed.adopt(&self.object.key, &adopted)?;
        }
        Ok(true)
    }

    /// Reads the first `bytes` again, to get their position with the sample that format 2 lacked.
    fn read_again(&self, bytes: u64) -> Result<Position, ReadError> {
        let mut start = self.content()?;
        if let Body::Text { text, is_utf8 } = start.body {
            start.body = Body::Text { text: Box::new(text.take(bytes)), is_utf8 };
        }
        let mut reader = self
            .filler
            .reader(start, &self.object.key, &self.input.namespace)
            .sampled(self.filler.context.record_hasher_for(&self.input.namespace).clone());
        // The start of an XML document ends in an error, after its last record.
        while let Ok(Step::Chunk(_)) = reader.step() {}
        Ok(reader.position())
    }

    fn replace_rows_of(&mut self, content: &Progress) -> Result<(), Interrupted> {
        let rules = &self.scan.rules;
        let has_lineage =
            if content.lacks_fingerprint() { rules.had_lineage } else { content.has_lineage };
        if self.mode != WriteMode::ReplaceFile {
            return Err(super::moved().into());
        }
        if !has_lineage && !rules.lands_repeats {
            return Err(refusals::without_lineage(
                &self.object.key,
                &self.filler.context.pipeline_name,
            )
            .into());
        }
        self.is_rewritten = true;
        Ok(())
    }

    /// Text that is appended to a rewritten file is checked too, since a download may be seen half
    /// done.
    fn guard_against_repeats(&mut self, is_new: bool) {
        let is_rotated_log = self.object.live.as_deref().is_some_and(is_log);
        if self.mode != WriteMode::Append || self.scan.rules.lands_repeats || is_rotated_log {
            return;
        }
        self.progress.former.iter().for_each(|content| self.earlier.add(&content.position.sample));
        self.scan.landed.add_samples_of_downloads(&self.object, &mut self.earlier);
        if is_new {
            self.scan.landed.add_samples_of_moved(&self.object.key, &mut self.earlier);
        }
    }

    fn skip(&mut self, skipped: Skipped) -> Result<(), Interrupted> {
        let displaced = self.scan.landed.progress(&self.object.key)?;
        let is_same = |saved: &Progress| {
            saved.skipped.as_ref().is_some_and(|earlier| earlier.start == skipped.start)
        };
        match displaced {
            Some(saved) if is_same(&saved) => self.progress = saved,
            Some(saved) => self.progress.displace(saved),
            None => {}
        }
        self.progress.skipped = Some(skipped);
        self.advance(Position::default(), true)
    }

    /// Notes that the object's records have landed from `original`, if that still has them.
    pub fn skip_as_copy_of(&mut self, original: &str) -> Result<(), Interrupted> {
        if !self.recognizer().is_start_of(original)? {
            return Err(super::moved().into());
        }
        let start = self.recognizer().telling_start(&self.new_reader()?.start()?.bytes)?;
        self.skip(Skipped { start, is_copy: true })
    }

    /// A file from before the first sync, which the source's patterns leave out, need not be readable.
    pub fn skip_if_unwanted(&mut self) -> bool {
        let Ok(saved) = self.scan.landed.progress(&self.object.key) else { return false };
        let is_wanted = || match &saved {
            Some(saved) if saved.identity == self.object.identity => saved.skipped.is_none(),
            _ => self.recognizer().was_rotated_since_last_sync().unwrap_or(true),
        };
        let skipped = saved.as_ref().and_then(|saved| saved.skipped.clone());
        !self.object.is_selected
            && !is_wanted()
            && self
                .skip(skipped.unwrap_or(Skipped { start: String::new(), is_copy: false }))
                .is_ok()
    }
}
