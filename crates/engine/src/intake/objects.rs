//! Progress through files and objects: what is new, and reading just that.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};
use skippr_error::{Error, Result};
use skippr_formats::{ChunkReader, Ending, Position, ReadError, Resumed, Step, Text, open_text};
use skippr_wal::{Checkpoint, Move};

use super::{Abandoned, Filler, Input, unreadable};
use crate::source::Object;

type Checkpoints = BTreeMap<String, Checkpoint>;

/// An object's checkpoint. Part of the state format.
#[derive(Serialize, Deserialize)]
struct Progress {
    /// Set once the object has been read to its end.
    version: Option<String>,
    identity: Option<String>,
    position: Position,
}

/// An object that may hold something new.
pub(crate) struct Pending {
    pub object: Object,
    checkpoint: Option<Checkpoint>,
    position: Option<Position>,
}

/// Moves the checkpoints of renamed objects to their new keys, as log rotation needs.
///
/// This only says where to look: the hash still decides whether the content is the same.
pub(crate) fn renames(objects: &[Object], checkpoints: &Checkpoints) -> Result<Vec<Move>> {
    let mut keys = HashMap::new();
    for (key, checkpoint) in checkpoints {
        keys.extend(checkpoint.read::<Progress>()?.identity.map(|identity| (identity, key)));
    }
    let present: HashMap<&String, &Option<String>> =
        objects.iter().map(|object| (&object.key, &object.identity)).collect();
    let mut targets: BTreeMap<&String, Option<&Checkpoint>> = BTreeMap::new();
    for object in objects {
        let former = object.identity.as_ref().and_then(|identity| keys.get(identity));
        if let Some(&former) = former.filter(|&key| present.get(key) != Some(&&object.identity)) {
            targets.insert(&object.key, checkpoints.get(former));
            targets.entry(former).or_default();
        }
    }
    let moved = |(key, to): (&String, Option<&Checkpoint>)| Move {
        key: key.clone(),
        from: checkpoints.get(key).cloned(),
        to: to.cloned(),
    };
    Ok(targets.into_iter().map(moved).collect())
}

/// The objects to read. `warn` hears of unchanged ones that still end in mid-record.
pub(crate) fn pending(
    objects: &[Object],
    checkpoints: &Checkpoints,
    failed: &HashSet<String>,
    mut warn: impl FnMut(String),
) -> Result<Vec<Pending>> {
    let mut pending = Vec::new();
    for object in objects.iter().filter(|object| !failed.contains(&object.key)) {
        let checkpoint = checkpoints.get(&object.key);
        match checkpoint.map(Checkpoint::read::<Progress>).transpose()? {
            Some(saved) if saved.version.as_ref() == Some(&object.version) => {
                ending_warning(&object.key, saved.position.ending).into_iter().for_each(&mut warn);
            }
            saved => pending.push(Pending {
                object: object.clone(),
                checkpoint: checkpoint.cloned(),
                position: saved.map(|saved| saved.position),
            }),
        }
    }
    Ok(pending)
}

/// Whether a commit holds the start of the object but not its end.
pub(crate) fn is_partly_loaded(key: &str, checkpoints: &Checkpoints) -> bool {
    let saved = checkpoints.get(key).and_then(|checkpoint| checkpoint.read::<Progress>().ok());
    saved.is_some_and(|saved| saved.version.is_none())
}

fn ending_warning(key: &str, ending: Ending) -> Option<String> {
    match ending {
        Ending::HeldBack => Some(format!(
            "{key} ends in an unfinished record, which is held back until the file grows"
        )),
        Ending::OpenArray => {
            Some(format!("{key} ends before its array is closed, so it may be incomplete"))
        }
        Ending::Clean | Ending::OpenRow(_) => None,
    }
}

enum Interrupted {
    Abandoned,
    Failed(Error),
}

pub(super) fn read(objects: Vec<Pending>, filler: &mut Filler) -> Result<(), Abandoned> {
    for pending in objects {
        let mut reading = Reading::new(pending, filler);
        match reading.run() {
            Ok(()) => {}
            Err(Interrupted::Abandoned) => return Err(Abandoned),
            Err(Interrupted::Failed(error)) => reading.withdraw(error)?,
        }
    }
    Ok(())
}

/// One object on its way into windows.
struct Reading<'a> {
    pending: Pending,
    input: Arc<Input>,
    filler: &'a mut Filler,
    bytes_read: Arc<AtomicU64>,
    has_pieces: bool,
    has_sent_pieces: bool,
}

impl<'a> Reading<'a> {
    fn new(pending: Pending, filler: &'a mut Filler) -> Self {
        let Object { key, namespace, open, .. } = &pending.object;
        let namespace = namespace.as_ref().unwrap_or(&filler.namespace).clone();
        let input = Arc::new(Input { name: key.clone(), namespace, open: Some(open.clone()) });
        let bytes_read = Arc::default();
        Self { pending, input, filler, bytes_read, has_pieces: false, has_sent_pieces: false }
    }

    fn run(&mut self) -> Result<(), Interrupted> {
        let input = self.input.clone();
        let failed = |error| Interrupted::Failed(unreadable(&input.name, error));
        let mut reader = self.open_at_checkpoint().map_err(failed)?;
        while let Step::Chunk(chunk) = reader.step().map_err(failed)? {
            if self.filler.is_full() {
                self.has_sent_pieces = self.has_pieces;
                self.filler.send().map_err(|Abandoned| Interrupted::Abandoned)?;
            }
            self.filler.window.warnings.extend(reader.take_guesses());
            self.filler.push(&input, chunk);
            self.has_pieces = true;
            self.advance(reader.position(), None)?;
        }
        self.filler.window.warnings.extend(ending_warning(&input.name, reader.position().ending));
        self.advance(reader.position(), Some(self.pending.object.version.clone()))
    }

    fn open(&self) -> io::Result<ChunkReader> {
        let object = &self.pending.object;
        let counted = Counted { bytes: (object.open)()?, count: self.bytes_read.clone() };
        Ok(self
            .filler
            .reader(open_text(Box::new(counted), &self.filler.options)?, &object.key)
            .may_grow(object.may_grow))
    }

    fn open_at_checkpoint(&mut self) -> Result<ChunkReader, ReadError> {
        let (mut reader, key) = (self.open()?, &self.input.name);
        let Some(position) = &self.pending.position else { return Ok(reader) };
        let warning = match reader.resume(position)? {
            Resumed::After => return Ok(reader),
            Resumed::AtGrownRow => format!(
                "the last row of {key} has grown since it was loaded, so it lands again, whole"
            ),
            Resumed::Rewritten => {
                reader = self.open()?;
                format!(
                    "{key} was rewritten, so all of it lands again beside its earlier rows \
                     (replacing them takes write_mode: replace_file, which needs a SQL sink)"
                )
            }
        };
        self.filler.window.warnings.push(warning);
        Ok(reader)
    }

    fn advance(&mut self, position: Position, version: Option<String>) -> Result<(), Interrupted> {
        let Object { key, identity, .. } = &self.pending.object;
        let progress = Progress { version, identity: identity.clone(), position };
        let to = Checkpoint::new(&progress).map_err(Interrupted::Failed)?;
        let from = self.pending.checkpoint.replace(to.clone());
        self.filler.window.moves.push(Move { key: key.clone(), from, to: Some(to) });
        self.filler.window.bytes_read += self.bytes_read.swap(0, Ordering::Relaxed);
        Ok(())
    }

    /// Takes back what was read. A checksum comes at the end, so none of it can be trusted.
    fn withdraw(self, error: Error) -> Result<(), Abandoned> {
        let (window, key) = (&mut self.filler.window, &self.input.name);
        while window.pieces.pop_if(|piece| Arc::ptr_eq(&piece.input, &self.input)).is_some() {}
        while window.moves.pop_if(|moved| moved.key == *key).is_some() {}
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
