//! Reads what is new in files and objects.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use skippr_error::{Error, ErrorKind};
use skippr_formats::{
    ChunkReader, Content, Ending, Opened, Position, Raw, ReadError, Resumed, Step, Text,
};
use skippr_wal::{Checkpoint, Move};

use super::progress::{Pending, Progress, ending_warning, is_replaced, pending};
use super::{Abandoned, Filler, Input, ahead, archive, unreadable};
use crate::modes::WriteMode;
use crate::source::Object;

/// Past this many, the fault is the network's or the policy's, and the same for all the rest.
const MAX_FAULTS_IN_A_ROW: usize = 8;

enum Interrupted {
    Abandoned,
    Failed(Error),
}

/// Returns whether all were read to their ends. `failed` has the keys that are not to be tried again.
pub(super) fn read(
    objects: Vec<Pending>,
    failed: &HashSet<String>,
    filler: &mut Filler,
) -> Result<bool, Abandoned> {
    let (mut is_whole, mut left, mut faults_in_a_row) = (true, objects.len(), 0);
    for (pending, raw) in ahead::opened(objects) {
        if faults_in_a_row == MAX_FAULTS_IN_A_ROW {
            let error = Error::new(ErrorKind::Retry, format!("{left} more objects were not tried"))
                .cause(format!("the {MAX_FAULTS_IN_A_ROW} before them all failed"))
                .fix("mend that and run again, or leave those out with `exclude`");
            filler.window.failures.push((pending.object.key, error));
            return Ok(false);
        }
        let (is_remote, mut reading) = (pending.object.is_remote, Reading::new(pending, filler));
        left -= 1;
        match reading.run(raw, failed) {
            Ok(has_ended) => (is_whole, faults_in_a_row) = (is_whole && has_ended, 0),
            Err(Interrupted::Abandoned) => return Err(Abandoned),
            Err(Interrupted::Failed(error)) => {
                faults_in_a_row += usize::from(is_remote && error.kind != ErrorKind::Data);
                is_whole = false;
                reading.withdraw(error)?;
            }
        }
    }
    Ok(is_whole)
}

/// One object on its way into windows.
struct Reading<'a> {
    pending: Pending,
    input: Arc<Input>,
    filler: &'a mut Filler,
    bytes_read: Arc<AtomicU64>,
    bytes_reported: u64,
    /// Its earlier rows are to go, which its first move brings about.
    is_rewritten: bool,
    has_pieces: bool,
    has_sent_pieces: bool,
}

impl<'a> Reading<'a> {
    fn new(pending: Pending, filler: &'a mut Filler) -> Self {
        let Object { key, namespace, open, .. } = &pending.object;
        let namespace = namespace.as_ref().unwrap_or(&filler.namespace).clone();
        let input = Arc::new(Input { name: key.clone(), namespace, open: Some(open.clone()) });
        let bytes_read = Arc::default();
        Self {
            pending,
            input,
            filler,
            bytes_read,
            bytes_reported: 0,
            is_rewritten: false,
            has_pieces: false,
            has_sent_pieces: false,
        }
    }

    fn unreadable(&self, error: ReadError) -> Interrupted {
        Interrupted::Failed(unreadable(&self.input.name, error))
    }

    fn run(
        &mut self,
        raw: Option<io::Result<Raw>>,
        failed: &HashSet<String>,
    ) -> Result<bool, Interrupted> {
        match self.open(raw).map_err(|error| self.unreadable(error))? {
            Opened::Content(content) => self.read_records(content),
            Opened::Zip(file) => self.read_members(Arc::new(file), failed),
        }
    }

    fn open(&self, raw: Option<io::Result<Raw>>) -> Result<Opened, ReadError> {
        let Raw { bytes, file } = raw.unwrap_or_else(|| (self.pending.object.open)())?;
        let bytes = Box::new(Counted { bytes, count: self.bytes_read.clone() });
        self.filler.unpacker.open(Raw { bytes, file })
    }

    fn read_records(&mut self, content: Content) -> Result<bool, Interrupted> {
        let mut reader = self.at_checkpoint(content).map_err(|error| self.unreadable(error))?;
        let replaces =
            self.is_rewritten || *self.filler.modes.of(&self.input.namespace) == WriteMode::Replace;
        while let Step::Chunk(chunk) = reader.step().map_err(|error| self.unreadable(error))? {
            if self.filler.is_full() {
                self.has_sent_pieces = self.has_pieces;
                self.filler.send().map_err(|Abandoned| Interrupted::Abandoned)?;
            }
            self.filler.push(&self.input, chunk);
            self.filler.window.guesses.extend(reader.take_guesses());
            self.has_pieces = true;
            self.advance(reader.position(), false)?;
        }
        let is_open = matches!(reader.position().ending, Ending::HeldBack | Ending::OpenArray);
        if replaces && (is_open || reader.has_missed_its_records()) {
            let cause = if is_open {
                "it ends before its JSON does"
            } else {
                "record_path matches nothing in it"
            };
            let fix = "correct that; rows are replaced only by a whole file".into();
            return Err(self.unreadable(ReadError::Refused { cause: cause.into(), fix }));
        }
        if reader.has_missed_its_records() {
            self.filler.window.warnings.extend(reader.take_guesses().map(|guess| guess.warning));
            return Ok(false);
        }
        self.filler.window.guesses.extend(reader.take_guesses().filter(|_| self.has_pieces));
        self.filler
            .window
            .warnings
            .extend(ending_warning(&self.input.name, reader.position().ending));
        self.advance(reader.position(), true).map(|()| true)
    }

    /// The archive counts as read only once all of its members are.
    fn read_members(
        &mut self,
        file: Arc<File>,
        failed: &HashSet<String>,
    ) -> Result<bool, Interrupted> {
        let Filler { source, unpacker, window, namespace, modes, .. } = &mut *self.filler;
        let members = archive::members(&self.pending.object, &file, &**source, unpacker);
        let members =
            members.map_err(|error| Interrupted::Failed(unreadable(&self.input.name, error)))?;
        let is_always_read =
            |member: &Object| is_replaced(member, namespace, modes, &self.pending.members);
        let new = pending(&members, &self.pending.members, failed, is_always_read, |warning| {
            window.warnings.push(warning)
        });
        let new = new.map_err(Interrupted::Failed)?;
        // Its identity is saved first, so that its members follow it if it is renamed.
        self.advance(Position::default(), false)?;
        let unpacked: u64 = new.iter().map(|member| member.object.bytes).sum();
        let outer = self.filler.byte_weight;
        self.filler.byte_weight *= self.pending.object.bytes as f64 / unpacked.max(1) as f64;
        let is_whole =
            read(new, failed, self.filler).map_err(|Abandoned| Interrupted::Abandoned)?;
        (self.filler.byte_weight, self.bytes_reported) = (outer, self.pending.object.bytes);
        let is_whole = is_whole && members.iter().all(|member| !failed.contains(&member.key));
        self.advance(Position::default(), is_whole).map(|()| is_whole)
    }

    fn reader(&self, content: Content) -> ChunkReader {
        self.filler.reader(content, &self.input.name).may_grow(self.pending.object.may_grow)
    }

    fn at_checkpoint(&mut self, content: Content) -> Result<ChunkReader, ReadError> {
        let (mut reader, key) = (self.reader(content), &self.input.name);
        let mode = self.filler.modes.of(&self.input.namespace);
        let Some(position) = self.pending.position.as_ref().filter(|_| *mode != WriteMode::Replace)
        else {
            return Ok(reader);
        };
        let warning = match reader.resume(position)? {
            Resumed::After => return Ok(reader),
            _ if *mode == WriteMode::ReplaceFile => {
                self.is_rewritten = true;
                return Ok(self.reader(self.open(None)?.content()?));
            }
            Resumed::AtGrownRow => format!(
                "the last row of {key} has grown since it was loaded, so it lands again, whole"
            ),
            Resumed::Rewritten => {
                reader = self.reader(self.open(None)?.content()?);
                format!(
                    "{key} was rewritten, so all of it lands again beside its earlier rows \
                     (replacing them takes write_mode: replace_file, which needs a SQL sink)"
                )
            }
        };
        self.filler.window.warnings.push(warning);
        Ok(reader)
    }

    fn advance(&mut self, position: Position, is_done: bool) -> Result<(), Interrupted> {
        let Object { key, identity, version, bytes, .. } = &self.pending.object;
        let progress = Progress {
            version: is_done.then(|| version.clone()),
            identity: identity.clone(),
            position,
            gone_since: None,
        };
        let to = Checkpoint::new(&progress).map_err(Interrupted::Failed)?;
        let from = self.pending.checkpoint.replace(to.clone());
        self.filler.window.moves.push(Move { key: key.clone(), from, to: Some(to) });
        self.filler
            .window
            .rewritten
            .extend(std::mem::take(&mut self.is_rewritten).then(|| self.input.clone()));
        // Formats that are read from their end bypass the count.
        let read =
            if is_done { *bytes } else { self.bytes_read.load(Ordering::Relaxed).min(*bytes) };
        let news = read.saturating_sub(self.bytes_reported);
        self.bytes_reported += news;
        self.filler.window.bytes_read += (news as f64 * self.filler.byte_weight) as u64;
        Ok(())
    }

    /// Takes back what was read. A checksum comes at the end, so none of it can be trusted.
    fn withdraw(self, error: Error) -> Result<(), Abandoned> {
        let (window, key) = (&mut self.filler.window, &self.input.name);
        while window.pieces.pop_if(|piece| Arc::ptr_eq(&piece.input, &self.input)).is_some() {}
        while window.moves.pop_if(|moved| moved.key == *key).is_some() {}
        window.rewritten.retain(|input| !Arc::ptr_eq(input, &self.input));
        window.failures.push((key.clone(), error));
        window.spoils_earlier = self.has_sent_pieces;
        if self.has_sent_pieces { self.filler.send() } else { Ok(()) }
    }
}

struct Counted {
    bytes: Text,
    count: Arc<AtomicU64>,
}

impl Read for Counted {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let read = self.bytes.read(out)?;
        self.count.fetch_add(read as u64, Ordering::Relaxed);
        Ok(read)
    }
}
