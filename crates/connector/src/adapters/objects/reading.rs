//! Reads one object into windows.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use skippr_decode::{
    Chunk, ChunkReader, Content, CutOff, Ending, IsBeingWritten, Opened, Position, Raw, ReadError,
    Samples, Step, Text,
};
use skippr_error::{Error, ErrorKind, is_outside_fault};
use skippr_wal::CheckpointUpdate;

use super::archive::SEPARATOR;
use super::held::HeldRecord;
use super::listing::{WriterCheck, has_moved};
use super::progress::{Progress, ending_warning, has_members};
use super::scan::Scan;
use super::{Object, Routing};
use crate::adapters::refusals;
use crate::adapters::window::{
    Abandoned, MIN_CHUNK_WEIGHT, ReadInterruption, WindowEnd, WindowFiller, unreadable,
};
use crate::{Input, WriteMode};

pub(super) enum Interrupted {
    Abandoned,
    Unreadable(ReadError),
    Failed(Error),
    /// Someone is still writing it, so it cannot be judged yet.
    BeingWritten,
}

impl From<Abandoned> for Interrupted {
    fn from(_: Abandoned) -> Self {
        Self::Abandoned
    }
}

impl From<ReadError> for Interrupted {
    fn from(error: ReadError) -> Self {
        Self::Unreadable(error)
    }
}

impl From<io::Error> for Interrupted {
    fn from(error: io::Error) -> Self {
        Self::Unreadable(error.into())
    }
}

impl From<Error> for Interrupted {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) struct ObjectRead<'a> {
    pub object: Object,
    pub mode: WriteMode,
    pub scan: &'a mut Scan,
    pub filler: &'a mut WindowFiller,
    /// The object's next checkpoint, except for what [`ObjectRead::advance`] fills in.
    pub progress: Progress,
    /// Samples of landed records that the object must not repeat.
    pub earlier: Samples,
    /// The object's earlier rows are to be deleted, along with its first checkpoint update.
    pub is_rewritten: bool,
    /// The object's former key, whose rows it takes over with its first checkpoint update.
    pub moved_from: Option<String>,
    /// Updates to other checkpoints, which go into a window along with this object's first update.
    pub unsent: Vec<CheckpointUpdate>,
    /// The end of a row that rotation cut in two, with which this object starts.
    pub rest_of_row: Option<Chunk>,
    pub bytes_reported: u64,
    pub input: Arc<Input>,
    bytes_read: Arc<AtomicU64>,
    /// How many of the window's last checkpoint updates are this object's.
    updates_in_window: usize,
    text_bytes: u64,
    has_sent_pieces: bool,
    has_noted_move: bool,
}

impl<'a> ObjectRead<'a> {
    pub fn new(object: Object, scan: &'a mut Scan, filler: &'a mut WindowFiller) -> Self {
        let Object { key, namespace, open, .. } = &object;
        let namespace = namespace.as_ref().unwrap_or(&filler.context.default_namespace).clone();
        let saved = filler.context.reread.as_ref().and_then(|_| scan.landed.progress(key).ok()?);
        let input = Arc::new(Input {
            name: key.clone(),
            namespace,
            open: Some(open.clone()),
            is_untracked: saved
                .is_some_and(|saved| saved.is_untracked || saved.lacks_fingerprint()),
            has_lost_records: Default::default(),
            evidence: Default::default(),
        });
        Self {
            mode: filler.context.modes.of(&input.namespace),
            progress: Progress { has_lineage: scan.rules.has_lineage, ..Progress::default() },
            object,
            scan,
            filler,
            earlier: Samples::default(),
            is_rewritten: false,
            moved_from: None,
            unsent: Vec::new(),
            rest_of_row: None,
            bytes_reported: 0,
            input,
            bytes_read: Arc::default(),
            updates_in_window: 0,
            text_bytes: 0,
            has_sent_pieces: false,
            has_noted_move: false,
        }
    }

    pub fn open(&self, raw: Option<io::Result<Raw>>) -> Result<Opened, ReadError> {
        let raw = raw.unwrap_or_else(|| (self.object.open)())?;
        let bytes = Box::new(CountingReader { bytes: raw.bytes, count: self.bytes_read.clone() });
        self.filler.context.unpacker.open(Raw { bytes, ..raw })
    }

    pub fn content(&self) -> Result<Content, ReadError> {
        self.filler.content(&self.object)
    }

    /// Returns whether the object was read to its end.
    pub fn read_records(&mut self, content: Content) -> Result<bool, Interrupted> {
        if let Some(sheet) = &self.object.sheet {
            sheet.check_privacy(&self.input.namespace, &self.filler.context)?;
        }
        // A checksum comes at the end, so nothing before it may be committed.
        let mut is_unchecked = content.is_packed || self.object.key.contains(SEPARATOR);
        self.scan.landed.remember(&self.object.key);
        let saved = self.scan.landed.progress(&self.object.key)?;
        let Some(mut reader) = self.at_new_records(content, saved.clone())? else {
            return Ok(true);
        };
        reader.expect_names(self.scan.headers.of(&self.input.namespace));
        self.expect_xml_records(&mut reader)?;
        let replaces = self.is_rewritten || self.mode == WriteMode::Replace;
        // Some checks run at the end of the file, and may reject it. Nothing of it may be committed
        // before them.
        let is_on_trial =
            self.is_rewritten || (replaces && saved.is_some()) || !self.earlier.is_empty();
        if self.was_rotated_mid_write() {
            reader.reject_open_row();
        }
        while let Step::Chunk(chunk) = self
            .rest_of_row
            .take()
            .map_or_else(|| self.filler.step(&mut reader), |rest| Ok(Step::Chunk(rest)))?
        {
            if !self.earlier.is_empty()
                && let Some(line) = self
                    .earlier
                    .first_in(&chunk, self.filler.context.record_hasher_for(&self.input.namespace))
            {
                let (key, pipeline) = (&self.object.key, &self.filler.context.pipeline_name);
                let is_same_name = self.progress.former.len() == 1;
                return Err(refusals::repeats(
                    key,
                    (chunk.unit(), line),
                    is_same_name.then_some(pipeline),
                )
                .into());
            }
            if is_unchecked && self.text_bytes > self.scan.rules.unchecked_bytes {
                io::copy(&mut self.content()?.into_bytes(), &mut io::sink())?;
                is_unchecked = false;
            }
            self.push(chunk, is_unchecked || is_on_trial)?;
            self.filler.window.guesses.extend(reader.take_guesses());
            self.advance(reader.position(), false)?;
        }
        if replaces {
            self.require_whole(&reader, saved.as_ref())?;
        }
        if reader.has_missed_its_records() {
            self.filler.window.warnings.extend(reader.take_guesses().map(|guess| guess.warning));
            self.take_back();
            return Ok(false);
        }
        let position = reader.position();
        self.note_xml_records(&position.xml_records);
        // An XML file may have nothing new but an element that is not a record, which must still be
        // reported.
        let has_news = self.text_bytes > 0 || reader.is_xml()?;
        self.filler.window.guesses.extend(reader.take_guesses().filter(|_| has_news));
        self.filler.window.warnings.extend(ending_warning(&self.input.name, position.ending));
        self.progress.held =
            reader.held_back().map(|held| HeldRecord::new(held, self.scan.rules.conceals));
        if self.is_rewritten || self.filler.context.reread.is_some() {
            self.filler.window.rewritten.push(self.input.clone());
        }
        // Windows seldom end where a file does, so end this one: a commit has been waiting for the
        // file's end.
        if self.has_sent_pieces && (is_unchecked || is_on_trial) {
            self.filler.weight = self.filler.weight.max(self.filler.context.window_bytes);
        }
        // These two endings can resolve with no change to the file: its writer closes it, or
        // `format` is set.
        let is_done = !matches!(position.ending, Ending::HeldRow | Ending::HeldStart);
        self.advance(position, is_done).map(|()| true)
    }

    /// With `is_one_commit`, no commit may fall between two of the object's chunks.
    fn push(&mut self, chunk: Chunk, is_one_commit: bool) -> Result<(), Abandoned> {
        let has_pieces = self.text_bytes > 0;
        // Let the window grow a little rather than end inside a small file, where no commit could
        // follow.
        let may_end_soon =
            is_one_commit && has_pieces && self.text_bytes < self.filler.context.window_bytes / 8;
        if self.filler.is_full() && !may_end_soon {
            (self.has_sent_pieces, self.updates_in_window) = (has_pieces, 0);
            let is_within = is_one_commit && has_pieces;
            self.filler.send(if is_within {
                WindowEnd::WithinInput
            } else {
                WindowEnd::default()
            })?;
        }
        self.text_bytes += chunk.bytes().max(1);
        self.filler.push(&self.input, chunk);
        Ok(())
    }

    /// Fails if the file looks truncated, since only a whole file may replace rows.
    fn require_whole(
        &self,
        reader: &ChunkReader,
        saved: Option<&Progress>,
    ) -> Result<(), Interrupted> {
        let (key, now) = (&self.object.key, reader.position());
        if now.ending == Ending::HeldRow || self.object.is_being_written(false) {
            return Err(Interrupted::BeingWritten);
        }
        let cause = match reader.cut_off() {
            Some(CutOff::Json) => return Err(refusals::unfinished_json(key).into()),
            _ if reader.has_missed_its_records() => "record_path matches nothing in it",
            _ if now.ending == Ending::HeldStart => "its few lines of text do not show its format",
            _ if self.filler.context.may_shrink => return Ok(()),
            Some(CutOff::Row) => return Err(refusals::cut_off(key, refusals::SHORT_ROW).into()),
            None => {
                let Some(before) = saved.map(|saved| &saved.position) else { return Ok(()) };
                let has_lost_all = (before.offset > 0 && now.offset == 0)
                    || (now.sample.is_empty() && !before.sample.is_empty());
                // Under `replace_file`, a whole header or `[]` is how a file says that it has no rows.
                let is_meant =
                    self.is_rewritten && now.offset == 0 && reader.is_laid_out_as(before);
                if has_lost_all && !is_meant {
                    return Err(refusals::empty(key).into());
                }
                if let (Ending::Clean, Ending::OpenRow(_)) = (before.ending, now.ending)
                    && before.offset > now.offset
                {
                    let sign = "it is shorter than before, and its last row has lost its line end";
                    return Err(refusals::cut_off(key, sign).into());
                }
                return Ok(());
            }
        };
        let fix = "correct that; rows are replaced only by a whole file".into();
        Err(ReadError::Refused { cause: cause.into(), fix }.into())
    }

    /// An empty file gets a checkpoint too, which tells a later sync that it was seen so.
    pub fn note_empty(&mut self) -> Result<(), Interrupted> {
        let (rules, landed) = (&self.scan.rules, &self.scan.landed);
        if self.mode == WriteMode::Replace
            && rules.has_delivered_rows
            && !self.filler.context.may_shrink
        {
            // Format 2 did not record empty files, so under such a state an empty file may not be
            // new.
            let is_new = || landed.newest_modified().is_some() || self.object.modified.is_none();
            if landed.progress(&self.object.key)?.map_or_else(is_new, |saved| saved.has_landed())
                || has_members(&self.object.key, &landed.checkpoints)
            {
                return Err(refusals::empty(&self.object.key).into());
            }
        }
        self.advance(Position::default(), true)
    }

    pub fn advance(&mut self, position: Position, is_done: bool) -> Result<(), Interrupted> {
        let Object { key, identity, version, bytes, modified, namespace, .. } = &self.object;
        let progress = Progress {
            version: is_done.then(|| version.clone()),
            identity: identity.clone(),
            position,
            gone_since: None,
            modified: *modified,
            namespace: namespace.clone(),
            is_routed: self.object.routing != Routing::None,
            sheet: self.object.sheet.clone(),
            ..self.progress.clone()
        };
        self.unsent.push(self.scan.landed.set(key, Some(&progress))?);
        self.updates_in_window += self.unsent.len();
        let window = &mut self.filler.window;
        window.updates.append(&mut self.unsent);
        self.has_noted_move |= self.moved_from.is_some();
        window.renamed.extend(self.moved_from.take().map(|from| (from, key.clone())));
        // Formats that are read from their end bypass the count.
        let read =
            if is_done { *bytes } else { self.bytes_read.load(Ordering::Relaxed).min(*bytes) };
        let news = read.saturating_sub(self.bytes_reported);
        self.bytes_reported += news;
        window.bytes_read += (news as f64 * self.filler.byte_weight) as u64;
        Ok(())
    }

    /// Handles whatever cut the read short, if anything did. Returns the kind of the failure.
    pub fn conclude<T>(
        mut self,
        outcome: Result<T, Interrupted>,
    ) -> Result<Option<ErrorKind>, Abandoned> {
        let key = self.input.name.clone();
        let (is_moved, failure) = match outcome {
            Ok(_) => return self.send_if_idle().map(|()| None),
            Err(Interrupted::Abandoned) => return Err(Abandoned),
            Err(Interrupted::Failed(error)) => (false, Some(error)),
            Err(Interrupted::BeingWritten) => (false, None),
            Err(Interrupted::Unreadable(ReadError::Io(error))) if has_moved(&error) => (true, None),
            Err(Interrupted::Unreadable(ReadError::Io(error)))
                if !is_outside_fault(&error) && self.object.is_being_written(true) =>
            {
                (false, None)
            }
            Err(Interrupted::Unreadable(error)) => (false, Some(unreadable(&key, error))),
        };
        self.take_back();
        if failure.is_some() && self.skip_if_unwanted() {
            return Ok(None);
        }
        let failure = failure.or_else(|| {
            let replaces = self.mode == WriteMode::Replace || self.filler.context.reread.is_some();
            let cannot_wait = replaces || self.filler.context.is_last_scan;
            (cannot_wait && !is_moved).then(|| refusals::being_written(&key))
        });
        let (window, kind) = (&mut self.filler.window, failure.as_ref().map(|error| error.kind));
        match failure {
            Some(error) => window.fail(&key, error),
            None => {
                self.scan.postpone(&self.object);
                window
                    .setbacks
                    .push(ReadInterruption::Postponed { family: self.object.family().into() });
                window
                    .setbacks
                    .extend(is_moved.then(|| ReadInterruption::Moved { key: key.clone() }));
                window.warnings.extend(
                    (!is_moved)
                        .then(|| format!("{key} is being written, and waits for a later sync")),
                );
            }
        }
        if self.has_sent_pieces {
            self.filler.send(WindowEnd::Abort)?;
        }
        Ok(kind)
    }

    /// Files with nothing new fill no window, but a run that is stopped should still keep their
    /// checkpoint updates.
    fn send_if_idle(&mut self) -> Result<(), Abandoned> {
        if self.text_bytes == 0 && self.updates_in_window > 0 {
            self.filler.weight += self.object.bytes.max(MIN_CHUNK_WEIGHT);
            if self.filler.is_full() {
                return self.filler.send(WindowEnd::default());
            }
        }
        Ok(())
    }

    /// Removes what was read of this object and is still in the window.
    fn take_back(&mut self) {
        let window = &mut self.filler.window;
        while window.pieces.pop_if(|piece| Arc::ptr_eq(&piece.input, &self.input)).is_some() {}
        // A workbook notes the renames of its sheets before they are read, and those stay.
        if std::mem::take(&mut self.has_noted_move) {
            window.renamed.pop_if(|(_, to)| *to == self.input.name);
        }
        let others =
            window.updates.len().saturating_sub(std::mem::take(&mut self.updates_in_window));
        for moved in window.updates.drain(others..).chain(self.unsent.drain(..)).rev() {
            self.scan.landed.undo(moved);
        }
    }
}

impl WindowFiller {
    pub(in crate::adapters) fn content(&self, object: &Object) -> Result<Content, ReadError> {
        Ok(self.context.unpacker.open((object.open)()?)?.content()?)
    }

    pub(in crate::adapters) fn namespace_of<'a>(&'a self, object: &'a Object) -> &'a str {
        object.namespace.as_ref().unwrap_or(&self.context.default_namespace)
    }

    pub(super) fn object_reader(&self, content: Content, object: &Object) -> ChunkReader {
        let check = |writers: WriterCheck| Arc::new(move || writers(true)) as IsBeingWritten;
        let reopen = self.context.unpacker.reopener(object.open.clone());
        let namespace = self.namespace_of(object);
        let reader = self.reader(content, &object.key, namespace).of_file(reopen);
        // A record that is held back from the last scan would be lost, so it becomes a dead letter.
        let may_grow = !self.context.is_last_scan || object.is_being_written(false);
        reader
            .sampled(self.context.record_hasher_for(namespace).clone())
            .may_grow(object.writers.clone().filter(|_| may_grow).map(check))
    }
}

struct CountingReader {
    bytes: Text,
    count: Arc<AtomicU64>,
}

impl Read for CountingReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let read = self.bytes.read(out)?;
        self.count.fetch_add(read as u64, Ordering::Relaxed);
        Ok(read)
    }
}
