//! Reads on a thread of its own, one window ahead of the decoders, and turns windows into events.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use skippr_columnar::memory::Buffer;
use skippr_decode::{Chunk, ChunkReader, Content, Guess, ReadError, Step};
use skippr_error::{Context, Error, Result, is_outside_fault};
use skippr_wal::CheckpointUpdate;

use crate::source::{
    Boundary, Data, Input, InputError, Notice, Piece, ReadContext, STACK_BYTES, SourceEvent,
    Urgency,
};

/// A chunk costs about this much to decode, however little it holds.
pub(super) const MIN_CHUNK_WEIGHT: u64 = 8 << 10;
const BYTES_PER_NAMESPACE: usize = 16 << 10;
/// The first windows are smaller, so that the cores have work sooner.
const FIRST_WINDOW_BYTES: u64 = 2 << 20;

/// Input that is decoded together, with all that was learned while it was read.
#[derive(Default)]
pub(super) struct Window {
    pub pieces: Vec<Piece>,
    pub bytes_read: u64,
    pub is_uniform: bool,
    /// What holds once the pieces are committed, as in a [`Boundary`].
    pub updates: Vec<CheckpointUpdate>,
    pub rewritten: Vec<Arc<Input>>,
    pub renamed: Vec<(String, String)>,
    pub warnings: Vec<String>,
    pub guesses: Vec<Guess>,
    pub setbacks: Vec<ReadInterruption>,
    pub end: WindowEnd,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WindowEnd {
    Boundary(Urgency),
    /// No commit may fall after its pieces. Its updates wait for the next boundary.
    WithinInput,
    /// An input has failed after earlier windows had some of it. They must not be committed.
    Abort,
    /// The input has no more.
    Last,
}

impl Default for WindowEnd {
    fn default() -> Self {
        Self::Boundary(Urgency::Optional)
    }
}

/// Why an input was not read, or not to its end.
pub(super) enum ReadInterruption {
    Failed {
        key: String,
        error: Error,
    },
    /// It is being written or rotated, so it and its family are left for a later look.
    Postponed {
        family: String,
    },
    /// It is no longer what was listed, in a way that a new listing explains.
    Moved {
        key: String,
    },
}

impl Window {
    pub fn fail(&mut self, key: &str, error: Error) {
        self.setbacks.push(ReadInterruption::Failed { key: key.into(), error });
    }
}

/// The events that a reader has yet to hand out.
#[derive(Default)]
pub(super) struct Events {
    waiting: VecDeque<SourceEvent>,
    /// What the next boundary must hold of the windows that have ended in none.
    next_boundary: Boundary,
}

impl Events {
    pub fn pop(&mut self) -> Option<SourceEvent> {
        self.waiting.pop_front()
    }

    pub fn push(&mut self, event: SourceEvent) {
        self.waiting.push_back(event);
    }

    pub fn warn(&mut self, warnings: impl IntoIterator<Item = String>) {
        self.waiting.extend(warnings.into_iter().map(Notice::Warning).map(SourceEvent::Notice));
    }

    pub fn fail(&mut self, error: Error, namespace: Option<String>) {
        self.push(SourceEvent::Failed(InputError { error, namespace }));
    }

    /// Adds what a window holds, but for its setbacks and the end of the scan.
    pub fn add(&mut self, window: Window) {
        let Window { pieces, bytes_read, is_uniform, warnings, guesses, end, .. } = window;
        self.warn(warnings);
        self.waiting.extend(guesses.into_iter().map(Notice::Guess).map(SourceEvent::Notice));
        if end == WindowEnd::Abort {
            self.next_boundary = Boundary::default();
            return self.push(SourceEvent::Abort);
        }
        self.push(SourceEvent::Data(Data { pieces, bytes_read, is_uniform }));
        self.next_boundary.checkpoints.extend(window.updates);
        self.next_boundary.rewritten_inputs.extend(window.rewritten);
        self.next_boundary.renamed_inputs.extend(window.renamed);
        let urgency = match end {
            WindowEnd::Boundary(urgency) => urgency,
            WindowEnd::Last => Urgency::Commit,
            WindowEnd::WithinInput | WindowEnd::Abort => return,
        };
        let boundary = Boundary { urgency, ..std::mem::take(&mut self.next_boundary) };
        self.push(SourceEvent::Boundary(boundary));
    }
}

/// The reader's end of a reading thread. Dropping it ends the thread at its next window.
pub(super) struct ReadingThread {
    windows: Receiver<Window>,
}

impl ReadingThread {
    pub fn start(
        context: &ReadContext,
        read: impl FnOnce(&mut WindowFiller) -> Result<(), Abandoned> + Send + 'static,
    ) -> Result<Self> {
        let (sender, windows) = sync_channel(0);
        let mut filler = WindowFiller {
            context: context.clone(),
            window: Window::default(),
            weight: 0,
            byte_weight: 1.0,
            early_bytes: FIRST_WINDOW_BYTES,
            sender,
        };
        let run = move || {
            read(&mut filler)?;
            filler.send(WindowEnd::Last)
        };
        spawn("reader", run).map(|()| Self { windows })
    }

    /// `None` if no window is ready within `wait`.
    pub fn next(&self, wait: Duration) -> Result<Option<Window>> {
        match self.windows.recv_timeout(wait) {
            Ok(window) => Ok(Some(window)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(thread_failure()),
        }
    }
}

pub(super) fn thread_failure() -> Error {
    Error::state("reading stopped before the end of the input")
        .fix("report this as a bug; nothing that was committed is lost")
}

pub(super) fn spawn<T: Send + 'static>(
    name: &str,
    run: impl FnOnce() -> T + Send + 'static,
) -> Result<()> {
    let thread = std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES);
    thread.spawn(run).map(drop).context(|| "cannot start a thread")
}

/// Nobody waits for more windows.
pub(super) struct Abandoned;

/// The thread's end of a [`ReadingThread`].
pub(super) struct WindowFiller {
    pub context: ReadContext,
    pub window: Window,
    /// About how much work the window is, in bytes.
    pub weight: u64,
    /// What a byte that is read counts towards progress: less inside an archive.
    pub byte_weight: f64,
    early_bytes: u64,
    sender: SyncSender<Window>,
}

impl WindowFiller {
    pub fn reader(&self, content: Content, name: &str, namespace: &str) -> ChunkReader {
        let unpacker = self.context.unpacker_for(namespace);
        ChunkReader::new(content, name, &unpacker.options, &unpacker.limits)
            .chunks_up_to(self.context.window_bytes as usize)
    }

    pub fn is_full(&self) -> bool {
        self.weight >= self.window_bytes().min(self.early_bytes)
    }

    /// Other loads may have started since this one did, and taken a share of the memory.
    fn window_bytes(&self) -> u64 {
        self.context.window_bytes.min(Buffer::Input.bytes() as u64)
    }

    /// The next step, with a chunk that has a good many records for each namespace.
    pub fn step(&self, reader: &mut ChunkReader) -> Result<Step, ReadError> {
        // The largest is a little over a window, so that it fills one even once it is cut at a record.
        let namespaces = self.context.namespaces_per_chunk.load(Ordering::Relaxed);
        reader.widen_chunks(
            (namespaces * BYTES_PER_NAMESPACE).min(self.window_bytes() as usize / 16 * 17),
        );
        reader.step()
    }

    pub fn push(&mut self, input: &Arc<Input>, chunk: Chunk) {
        self.push_piece(Piece::new(input, chunk));
    }

    pub fn push_piece(&mut self, piece: Piece) {
        self.weight += piece.chunk.bytes().max(MIN_CHUNK_WEIGHT);
        self.window.pieces.push(piece);
    }

    /// Waits until the reader takes the window.
    pub fn send(&mut self, end: WindowEnd) -> Result<(), Abandoned> {
        (self.weight, self.early_bytes) = (0, self.early_bytes.saturating_mul(2));
        self.sender.send(Window { end, ..std::mem::take(&mut self.window) }).map_err(|_| Abandoned)
    }
}

pub(super) fn unreadable(name: &str, error: ReadError) -> Error {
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
