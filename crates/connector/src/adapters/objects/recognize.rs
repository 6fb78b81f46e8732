//! Identifies, by content, a file that its own checkpoint does not describe. It may be new, an
//! earlier file under another name, or a copy.

use std::io::{self, Read};

use skippr_decode::{ChunkReader, ReadError, Resumed, Start, Step, Text, prefix};
use xxhash_rust::xxh3::xxh3_128;

use super::Object;
use super::archive::SEPARATOR;
use super::landed::{KnownContent, LandedObjects, stem};
use super::progress::{Progress, Skipped};
use super::rotation::{Age, Rotation, is_log, wanted_name, without_packing};
use crate::WriteMode;
use crate::adapters::window::WindowFiller;

/// Texts that start with this many equal bytes are seldom different files.
const TELLING_BYTES: usize = 4096;

pub(super) enum Recognition {
    New,
    /// The file starts with all of this landed file, which still exists, and has more.
    Extends(String),
    /// The file is this content under a new name, and takes over its checkpoint.
    Moved(KnownContent),
    /// The file continues this content, under the content's old name or as another download of it.
    Follows(Progress),
    /// The file equals the landed file of this name.
    Copy(String),
    /// The file may be a copy that is still being made.
    Unfinished,
    /// Rotation has copied the file from the file of this name, which still has all of its text.
    Twin(String),
    Skipped(Skipped),
}

pub(super) struct Recognizer<'a> {
    pub object: &'a Object,
    pub mode: &'a WriteMode,
    pub landed: &'a LandedObjects,
    pub filler: &'a WindowFiller,
    /// Records that have landed before may land again.
    pub lands_repeats: bool,
}

impl Recognizer<'_> {
    pub fn judge(
        &self,
        Start { bytes: start, is_whole }: &Start,
        is_typed: bool,
    ) -> Result<Recognition, ReadError> {
        let offsets = self.landed.offsets_for(self.object, start);
        let mut hashes = match *is_whole || offsets.is_empty() {
            true => prefix::hashes_at(&start[..], &offsets)?,
            false => prefix::hashes_at(self.text(self.object)?, &offsets)?,
        };
        let is_short_of_an_offset = hashes.len() < offsets.len();
        if is_typed {
            hashes.splice(..0, self.hashes_of_format_2()?);
        }
        // Today's snapshot may equal yesterday's, and `day=…` above it still makes its rows new.
        let has_same_keys = |known: &KnownContent| {
            self.filler.context.unpacker.options.has_same_folder_keys(&known.key, &self.object.key)
        };
        let mut original = None;
        for hash in hashes.iter().rev() {
            for known in self.landed.find(hash).into_iter().filter(has_same_keys) {
                let is_free = !self.is_still_there(&known)?;
                if is_free && !known.is_outdated && self.may_take_over(&known) {
                    return Ok(Recognition::Moved(known));
                }
                if self.follows(&known) {
                    return Ok(Recognition::Follows(known.content));
                }
                // Under `replace_file`, the rows of content that is gone have gone with it.
                let has_rows = !is_free || (known.is_outdated && *self.mode == WriteMode::Append);
                if has_rows && self.stops_copies() && self.is_telling(&known) {
                    original.get_or_insert(known);
                }
            }
            if original.is_some() {
                break;
            }
        }
        if let Some(verdict) = self.judge_rotated(start)? {
            return Ok(verdict);
        }
        if let Some(KnownContent { key, content, .. }) = original {
            let mut reader = self.reader(self.object)?;
            let is_equal = reader.resume(&content.position)? == Resumed::After
                && matches!(reader.step()?, Step::End);
            let is_download = *self.mode == WriteMode::Append
                && wanted_name(&key) == wanted_name(&self.object.key);
            return Ok(match (is_equal, is_download) {
                (true, _) if self.object.live.as_deref().is_some_and(is_log) => {
                    Recognition::Skipped(Skipped {
                        start: self.telling_start(start)?,
                        is_copy: true,
                    })
                }
                (true, _) => Recognition::Copy(key),
                (false, true) => Recognition::Follows(content),
                (false, false) => Recognition::Extends(key),
            });
        }
        let may_become_a_copy = is_short_of_an_offset
            && start.len() >= TELLING_BYTES
            && self.stops_copies()
            && !self.object.key.ends_with(".log");
        Ok(match may_become_a_copy && self.object.is_being_written(false) {
            true => Recognition::Unfinished,
            false => Recognition::New,
        })
    }

    /// Format 2 identified a typed file by the hash of its printed rows. Printing is done only if
    /// there is a format 2 checkpoint for a file with the same stem.
    fn hashes_of_format_2(&self) -> Result<Vec<String>, ReadError> {
        let offsets = self.landed.offsets_for(self.object, &[]);
        if offsets.is_empty() {
            return Ok(Vec::new());
        }
        Ok(prefix::hashes_at(self.bytes_of_format_2(self.object)?, &offsets)?)
    }

    fn bytes_of_format_2(&self, object: &Object) -> Result<Text, ReadError> {
        Ok(self
            .filler
            .content(object)?
            .into_bytes_of_format_2(&self.filler.context.unpacker.limits))
    }

    fn stops_copies(&self) -> bool {
        !self.lands_repeats && matches!(self.mode, WriteMode::Append | WriteMode::ReplaceFile)
    }

    /// Whether equal content shows that this is the same file. Small files are often equal by
    /// chance, and a copy for another table duplicates nothing.
    fn is_telling(&self, known: &KnownContent) -> bool {
        known.content.position.sample.is_of_many_records()
            && known.content.namespace == self.object.namespace
    }

    fn may_take_over(&self, known: &KnownContent) -> bool {
        let Object { key, live, modified, .. } = self.object;
        let old_stem = stem(&known.key);
        let is_rotated = match Rotation::of(key) {
            // Files that are dated each day may be equal by chance.
            Some(Rotation { age: Age::Dated(_), .. }) if known.key != old_stem => {
                without_packing(&known.key) == without_packing(key)
            }
            Some(rotation) => rotation.live == old_stem,
            None => false,
        };
        let is_related = is_rotated
            || key
                .strip_prefix(&known.key)
                .is_some_and(|rest| !rest.is_empty() && !rest.contains('/'))
            || live.as_ref() == Some(&known.key)
            || (modified.is_some() && *modified == known.content.modified && *key != known.key);
        // Rows are replaced by the name of their file, so a name that is in use keeps them.
        let is_name_free = || self.landed.listed(&known.key).is_none_or(|file| file.bytes == 0);
        (is_related || (self.stops_copies() && self.is_telling(known)))
            && (*self.mode != WriteMode::ReplaceFile || is_name_free())
    }

    /// Whether the file continues `known`, as when an editor keeps the old file as a backup and
    /// saves a longer file under its name.
    fn follows(&self, known: &KnownContent) -> bool {
        *self.mode == WriteMode::Append
            && !self.lands_repeats
            && known.content.landed_as.as_ref() == Some(&self.object.key)
    }

    /// Whether the file that content landed from still starts with it.
    fn is_still_there(&self, known: &KnownContent) -> Result<bool, ReadError> {
        if known.place > 0 || known.key == self.object.key {
            return Ok(false);
        }
        let Some(file) = self.landed.listed(&known.key) else {
            let archive = known.key.split(SEPARATOR).next().unwrap_or_default();
            let is_open = self.object.key.split(SEPARATOR).next() == Some(archive);
            return Ok(!is_open && self.landed.listed(archive).is_some());
        };
        if known.content.version.as_ref() == Some(&file.version) {
            return Ok(true);
        }
        let position = &known.content.position;
        let bytes = if known.content.lacks_fingerprint() {
            self.bytes_of_format_2(&file)
        } else {
            self.text(&file)
        };
        let hashes = bytes.and_then(|text| Ok(prefix::hashes_at(text, &[position.offset])?));
        or_false(hashes.map(|hashes| hashes.first() == Some(&position.hash)))
    }

    /// The rules for a file with a rotated name and no landed content. `None` if it is to land.
    fn judge_rotated(&self, start: &[u8]) -> Result<Option<Recognition>, ReadError> {
        let Some(live) = &self.object.live else {
            // A copy that rotation has made is still a copy under any later name.
            let saved = self.landed.progress(&self.object.key).ok().flatten();
            let Some(skipped) = saved.and_then(|saved| saved.skipped) else { return Ok(None) };
            let is_same = skipped.is_copy && skipped.start == self.telling_start(start)?;
            return Ok(is_same.then_some(Recognition::Skipped(skipped)));
        };
        let unpacked = without_packing(&self.object.key);
        let rotation = Rotation::of(&self.object.key);
        let is_infix = rotation.as_ref().is_some_and(|rotation| rotation.is_infix);
        // `a.csv.gz` and `a-20260101.csv` beside `a.csv` are files in their own right. `a.log.1.gz` beside `a.log.1` is not.
        if !self.object.is_selected || (unpacked != live && (!is_infix || is_log(live))) {
            // A file that is older than the live one was renamed, and is no copy of it.
            let was_renamed = self.landed.listed(live).is_some_and(|live| {
                self.object.created.zip(live.created).is_some_and(|(created, live)| created < live)
            });
            let is_backup = rotation.is_some_and(|rotation| rotation.age == Age::Unknown);
            let rotated = self
                .landed
                .rotated_from(live)
                .iter()
                .take_while(|key| is_backup && **key != self.object.key);
            let originals = [unpacked].into_iter().chain((!was_renamed).then_some(&**live));
            for original in
                originals.chain(rotated.map(String::as_str)).filter(|key| *key != self.object.key)
            {
                if self.is_start_of(original)? {
                    return Ok(Some(Recognition::Twin(original.into())));
                }
            }
        }
        // `worker-2.log` beside `worker.log` may be a log of its own, and stays out as it grows.
        if let Ok(Some(saved)) = self.landed.progress(&self.object.key)
            && let Some(skipped) = saved.skipped.filter(|skipped| !skipped.is_copy)
            && is_infix
            && !self.object.is_selected
            && saved.identity == self.object.identity
        {
            return Ok(Some(Recognition::Skipped(Skipped {
                start: self.telling_start(start)?,
                ..skipped
            })));
        }
        let start = self.telling_start(start)?;
        let mut earlier = self.landed.find(&start).into_iter();
        let is_ours =
            |known: &KnownContent| [live, &stem(&self.object.key)].contains(&&stem(&known.key));
        let skipped = earlier.find(is_ours).and_then(|known| known.content.skipped);
        let skipped = skipped.filter(|skipped| skipped.is_copy || !self.object.is_selected);
        if skipped.is_some() || self.object.is_selected || self.was_rotated_since_last_sync()? {
            return Ok(skipped.map(Recognition::Skipped));
        }
        Ok(Some(Recognition::Skipped(Skipped { start, is_copy: false })))
    }

    /// Whether the listed file of this key starts with all of the object's text.
    pub fn is_start_of(&self, key: &str) -> Result<bool, ReadError> {
        let Some(other) = self.landed.listed(key).filter(|other| other.bytes > 0) else {
            return Ok(false);
        };
        let mut own_text = self.text(self.object)?;
        or_false(self.text(&other).and_then(|mut other| {
            let (mut own_block, mut other_block) = (Vec::new(), Vec::new());
            while own_block == other_block {
                (own_block, other_block) = (Vec::new(), Vec::new());
                let length = (&mut own_text)
                    .take(ChunkReader::PEEK_BYTES as u64)
                    .read_to_end(&mut own_block)?;
                if length == 0 {
                    return Ok(true);
                }
                (&mut other).take(length as u64).read_to_end(&mut other_block)?;
            }
            Ok(false)
        }))
    }

    /// A hash of the object's first text, past any hole that truncation has left.
    pub fn telling_start(&self, start: &[u8]) -> Result<String, ReadError> {
        let mut past_hole = Vec::new();
        if start.first() == Some(&0) {
            let bytes = io::BufReader::new(self.text(self.object)?).bytes();
            let bytes = bytes.skip_while(|byte| matches!(byte, Ok(0)));
            past_hole = bytes.take(ChunkReader::PEEK_BYTES).collect::<io::Result<_>>()?;
        }
        Ok(format!("{:032x}", xxh3_128(if past_hole.is_empty() { start } else { &past_hole })))
    }

    /// For a rotated file that the source's patterns leave out: whether its records were written to
    /// the live file while that was being followed, and so are wanted.
    pub fn was_rotated_since_last_sync(&self) -> Result<bool, ReadError> {
        let Object { key, live: Some(live), modified, .. } = self.object else { return Ok(false) };
        let Some(rotation) = Rotation::of(key).filter(|rotation| rotation.age != Age::Unknown)
        else {
            return Ok(false);
        };
        // Only `app.log.1` beside `app.log` can hardly be anything else.
        let is_plain = !rotation.is_infix && rotation.live == *live;
        let family = self.landed.family(live);
        let is_followed = |content: &Progress| content.skipped.is_none();
        let followed =
            || family.iter().filter(|(_, progress)| progress.contents().any(is_followed));
        if followed().next().is_none() {
            // A log that has begun since the last sync has no past to leave out.
            let newest = self.landed.newest_modified();
            return Ok(is_plain
                && live.ends_with(".log")
                && newest.is_some()
                && *modified > newest);
        }
        if followed().all(|(_, progress)| progress.lacks_fingerprint()) {
            // Format 2 did not record the rotated files that it skipped. The file that it was
            // following sorts after those, and has a fingerprint by the time that any later file is
            // judged.
            return Ok(false);
        }
        if is_plain && is_log(live) {
            return Ok(true);
        }
        let has_rotated = family.iter().any(|(key, progress)| key != live && progress.has_landed());
        let Some((_, content)) =
            family.iter().find(|(key, progress)| key == live && progress.has_landed())
        else {
            return Ok(is_plain || has_rotated || is_log(live));
        };
        // Beside a file that has not been rotated, `export.csv.1` is somebody's own copy.
        let known = KnownContent {
            key: live.clone(),
            place: 0,
            content: content.clone(),
            is_outdated: false,
        };
        Ok((is_plain || has_rotated) && !self.is_still_there(&known)?)
    }

    fn text(&self, object: &Object) -> Result<Text, ReadError> {
        Ok(self.filler.content(object)?.into_bytes())
    }

    fn reader(&self, object: &Object) -> Result<ChunkReader, ReadError> {
        Ok(self.filler.object_reader(self.filler.content(object)?, object))
    }
}

/// Ignores damage in the other file, which is reported when that file is read. If the other file
/// has moved, the error is kept, since the listing is out of date.
fn or_false(outcome: Result<bool, ReadError>) -> Result<bool, ReadError> {
    match outcome {
        Err(ReadError::Io(error))
            if skippr_error::is_outside_fault(&error) || super::listing::has_moved(&error) =>
        {
            Err(error.into())
        }
        outcome => Ok(outcome.unwrap_or(false)),
    }
}
