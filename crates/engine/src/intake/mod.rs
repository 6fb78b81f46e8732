//! Reads a source on a thread of its own, one window ahead of the decoders.

mod ahead;
mod archive;
mod extracts;
mod families;
mod headers;
mod held;
mod inbox;
mod landed;
mod message;
mod objects;
mod offsets;
mod partitions;
mod progress;
mod reading;
mod recognize;
mod replay;
mod resume;
mod seen;
mod stops;
mod stream;
mod xml_records;

use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skippr_error::{Context, Error, Result, is_outside_fault};
use skippr_formats::{
    Chunk, ChunkReader, Content, FileSpelling, Guess, IsBeingWritten, ReadError, RecordHasher,
    Unpacker,
};
use skippr_wal::{Move, State};

pub(crate) use families::{add_renamed, arrange};
pub(crate) use held::without_held_text;
pub(crate) use inbox::Inbox;
pub(crate) use objects::{PassedOver, Scan};
pub(crate) use partitions::Partitions;
pub(crate) use progress::{Renames, departures, renames};
pub(crate) use replay::Journal;
pub(crate) use stops::keeps_moving;

use crate::draft::FileEvidence;
use crate::modes::Modes;
use crate::pipeline::Pipeline;
use crate::source::{Extract, Object, Opener, Source, Stream, WriterCheck};
use crate::stop::Stop;

/// Large enough to keep the cores busy between two steps, and the main bound on memory.
const WINDOW_BYTES: u64 = 16 << 20;
/// A chunk costs about this much to decode, however little it holds.
const MIN_CHUNK_WEIGHT: u64 = 8 << 10;
/// Enough to follow the deepest record that a typed input may have.
const STACK_BYTES: usize = 32 << 20;

/// One object or stream.
pub(crate) struct Input {
    pub name: String,
    pub namespace: String,
    /// A stream has none.
    pub open: Option<Opener>,
    pub evidence: Mutex<FileEvidence>,
}

impl Input {
    fn new(name: String, namespace: String, open: Option<Opener>) -> Arc<Self> {
        Arc::new(Self { name, namespace, open, evidence: Mutex::default() })
    }
}

pub(crate) struct Piece {
    pub input: Arc<Input>,
    pub chunk: Chunk,
    /// Of delimited text and XML, once its window has been parsed.
    pub spelling: Option<Arc<FileSpelling>>,
    /// Of an object's text, taken while that is in the processor's cache.
    hash: Option<u64>,
}

impl Piece {
    fn new(input: &Arc<Input>, chunk: Chunk) -> Self {
        Self {
            hash: input.open.as_ref().map(|_| xxhash_rust::xxh3::xxh3_64(&chunk.text)),
            input: input.clone(),
            chunk,
            spelling: None,
        }
    }
}

/// Input that is decoded together. For objects, its bounds depend on the input alone.
#[derive(Default)]
pub(crate) struct Window {
    pub pieces: Vec<Piece>,
    /// The positions that hold once the pieces are committed.
    pub moves: Vec<Move>,
    pub warnings: Vec<String>,
    pub guesses: Vec<Guess>,
    /// Inputs whose earlier rows go once the moves are committed.
    pub rewritten: Vec<Arc<Input>>,
    /// Inputs whose rows go by another name once the moves are committed: the old key and the new.
    pub renamed: Vec<(String, String)>,
    /// Files that are left for a later look, by their family.
    pub postponed: Vec<String>,
    /// The keys of those that have changed since they were listed, in a way that a new listing explains.
    pub moved: Vec<String>,
    /// Inputs that could not be read, by key.
    pub failures: Vec<(String, Error)>,
    /// An input failed after earlier windows had some of it. They must not be committed.
    pub spoils_earlier: bool,
    /// A stream's rows have waited long enough.
    pub is_due: bool,
    /// Messages, or a whole extract, wait for their commit.
    pub ends_draft: bool,
    /// It has only positions, to be committed before any record is read.
    pub is_preamble: bool,
    pub tombstones: u64,
    /// No position stands after these pieces, so no commit may.
    pub holds_draft: bool,
    /// They are batches with the same columns as all others of their draft.
    pub is_uniform: bool,
    pub is_last: bool,
    /// Of the source, before decompression.
    pub bytes_read: u64,
}

pub(crate) struct Intake {
    windows: Receiver<Window>,
}

impl Intake {
    /// With `may_shrink`, a `replace` takes an input that seems to be cut off.
    pub fn of_objects(pipeline: &Pipeline, scan: Scan, may_shrink: bool) -> Result<Self> {
        Self::start(pipeline, move |filler| {
            filler.may_shrink = may_shrink;
            scan.run(filler)
        })
    }

    pub fn of_stream(
        pipeline: &Pipeline,
        stream: Stream,
        stop: Stop,
        may_shrink: bool,
        state: &State,
    ) -> Result<Self> {
        let patience = pipeline.buffer_time();
        let names = headers::Headers::new(pipeline, state).of(pipeline.default_namespace());
        Self::start(pipeline, move |filler| {
            filler.may_shrink = may_shrink;
            stream::read(stream, names, patience, stop, filler)
        })
    }

    pub fn of_extracts(
        pipeline: &Pipeline,
        all: Vec<Extract>,
        state: &State,
        is_peek: bool,
    ) -> Result<Self> {
        let with_checkpoint = |own: Extract| (state.checkpoints.get(&own.key).cloned(), own);
        let is_share = |at: &u32| {
            is_peek || pipeline.home.worker().is_none_or(|own| at % own.count == own.index)
        };
        let all: Vec<_> = (0..)
            .zip(all)
            .filter(|(at, _)| is_share(at))
            .map(|(_, own)| with_checkpoint(own))
            .collect();
        Self::start(pipeline, move |filler| {
            all.into_iter().try_for_each(|(from, own)| extracts::read(own, from, is_peek, filler))
        })
    }

    fn start(
        pipeline: &Pipeline,
        read: impl FnOnce(&mut Filler) -> Result<(), Abandoned> + Send + 'static,
    ) -> Result<Self> {
        let (sender, windows) = sync_channel(0);
        let mut filler = Filler {
            sender,
            window: Window::default(),
            weight: 0,
            early_bytes: WINDOW_BYTES / 8,
            window_bytes: WINDOW_BYTES
                .min(pipeline.buffer_bytes())
                .min(pipeline.first_load_bytes()),
            namespace: pipeline.default_namespace().into(),
            modes: pipeline.modes.clone(),
            may_shrink: false,
            record_hasher: pipeline.record_hasher(),
            byte_weight: 1.0,
            source: pipeline.source.clone(),
            unpacker: pipeline.unpacker(),
        };
        let run = move || {
            read(&mut filler)?;
            filler.window.is_last = true;
            filler.send()
        };
        spawn("intake", run).map(|()| Self { windows })
    }

    /// `None` if no window is ready within `patience`.
    pub fn next(&self, patience: Duration) -> Result<Option<Window>> {
        match self.windows.recv_timeout(patience) {
            Ok(window) => Ok(Some(window)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => {
                Err(Error::state("reading stopped before the end of the input")
                    .fix("report this as a bug; nothing that was committed is lost"))
            }
        }
    }
}

fn spawn<T: Send + 'static>(name: &str, run: impl FnOnce() -> T + Send + 'static) -> Result<()> {
    let thread = std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES);
    thread.spawn(run).map(drop).context(|| "cannot start a thread")
}

/// Nobody waits for more windows.
struct Abandoned;

/// The reading thread's end of an [`Intake`].
struct Filler {
    sender: SyncSender<Window>,
    window: Window,
    weight: u64,
    window_bytes: u64,
    /// The first windows are smaller, so that the cores have work sooner.
    early_bytes: u64,
    namespace: String,
    modes: Modes,
    may_shrink: bool,
    record_hasher: RecordHasher,
    /// What a byte that is read counts towards progress: less inside an archive.
    byte_weight: f64,
    source: Arc<dyn Source>,
    unpacker: Unpacker,
}

impl Filler {
    fn reader(&self, content: Content, name: &str) -> ChunkReader {
        let reader = ChunkReader::new(content, name, &self.unpacker.options, &self.unpacker.limits);
        reader.chunks_up_to(self.window_bytes as usize)
    }

    fn content(&self, object: &Object) -> Result<Content, ReadError> {
        Ok(self.unpacker.open((object.open)()?)?.content()?)
    }

    fn object_reader(&self, content: Content, object: &Object) -> ChunkReader {
        let check = |writers: WriterCheck| Arc::new(move || writers(true)) as IsBeingWritten;
        let reader =
            self.reader(content, &object.key).of_file(self.unpacker.reopener(object.open.clone()));
        let reader = reader.sampled(self.record_hasher.clone());
        reader.may_grow(object.writers.clone().map(check))
    }

    fn is_full(&self) -> bool {
        self.weight >= self.window_bytes.min(self.early_bytes)
    }

    fn push(&mut self, input: &Arc<Input>, chunk: Chunk) {
        self.weight += chunk.bytes().max(MIN_CHUNK_WEIGHT);
        self.window.pieces.push(Piece::new(input, chunk));
    }

    fn send(&mut self) -> Result<(), Abandoned> {
        (self.weight, self.early_bytes) = (0, WINDOW_BYTES.min(self.early_bytes * 2));
        self.sender.send(std::mem::take(&mut self.window)).map_err(|_| Abandoned)
    }
}

fn unreadable(name: &str, error: ReadError) -> Error {
    let what = format!("cannot read {name}");
    match error {
        ReadError::Refused { cause, fix } => Error::data(what).cause(cause).fix(fix),
        ReadError::Io(error) if is_outside_fault(&error) => Error::io(what, &error),
        ReadError::Io(error) if error.kind() == io::ErrorKind::Unsupported => Error::data(what)
            .cause(error)
            .fix("give it as plain files of a usual kind, one by one, or leave it out with `exclude`"),
        ReadError::Io(error) => Error::data(what)
            .cause(format!("it is cut off or damaged ({error})"))
            .fix("replace it with a whole copy, which the next run will load"),
    }
}
