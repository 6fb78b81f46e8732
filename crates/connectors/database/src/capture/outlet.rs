//! The capturing thread's end of its way to the engine.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow_array::RecordBatch;
use arrow_schema::ArrowError;
use serde::Serialize;
use skippr_connector::changes::ChangeBatch;
use skippr_connector::{
    Boundary, Data, Input, InputError, LogStanding, Notice, Piece, SourceEvent, Urgency,
};
use skippr_decode::Chunk;
use skippr_error::{Error, Result};
use skippr_wal::{Checkpoint, CheckpointUpdate, Checkpoints};

use super::Position;

/// A piece costs about this much to decode, however little it holds.
const MIN_PIECE_BYTES: u64 = 8 << 10;
const WINDOW_BYTES: u64 = 4 << 20;

pub(super) enum Message {
    Event(SourceEvent),
    /// Asks for the log's checkpoints. The answer comes once all earlier events have been acted on.
    Refresh(SyncSender<Checkpoints>),
    Failure(Error),
}

/// What the two threads see of each other at any time.
#[derive(Default)]
pub(super) struct Shared {
    pub is_closed: AtomicBool,
    news: Mutex<News>,
}

#[derive(Default)]
pub(super) struct News {
    pub confirm: Option<Arc<dyn Fn(Position) + Send + Sync>>,
    pub standing: Option<LogStanding>,
}

impl Shared {
    pub fn news(&self) -> MutexGuard<'_, News> {
        self.news.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Outlet {
    pub shared: Arc<Shared>,
    /// As they will be after the next commit.
    pub checkpoints: Checkpoints,
    /// Of the rows and changes since the last commit.
    pub uncommitted_bytes: u64,
    sender: SyncSender<Message>,
    window: Data,
    boundary: Boundary,
}

impl Outlet {
    pub fn new(sender: SyncSender<Message>, shared: Arc<Shared>, checkpoints: Checkpoints) -> Self {
        let (window, boundary) = Default::default();
        Self { shared, checkpoints, uncommitted_bytes: 0, sender, window, boundary }
    }

    /// Fails once nobody waits for this thread any more.
    pub fn check(&self) -> Result<()> {
        if self.shared.is_closed.load(Relaxed) { Err(abandoned()) } else { Ok(()) }
    }

    pub fn send(&self, message: Message) -> Result<()> {
        self.check()?;
        self.sender.send(message).map_err(|_| abandoned())
    }

    pub fn warn(&self, warning: String) -> Result<()> {
        self.send(Message::Event(SourceEvent::Notice(Notice::Warning(warning))))
    }

    pub fn fail(&self, error: Error, namespace: &str) -> Result<()> {
        let namespace = Some(namespace.into());
        self.send(Message::Event(SourceEvent::Failed(InputError { error, namespace })))
    }

    pub fn rows(&mut self, input: &Arc<Input>, rows: &RecordBatch) -> Result<()> {
        let chunks = Chunk::of_batch(rows, 0).map_err(|cause| unreadable(input, cause))?;
        chunks.into_iter().try_for_each(|chunk| self.push(Piece::new(input, chunk)))
    }

    pub fn changes(&mut self, input: &Arc<Input>, batch: &ChangeBatch) -> Result<()> {
        let pieces =
            Piece::of_changes(input, batch, 0).map_err(|cause| unreadable(input, cause))?;
        pieces.into_iter().try_for_each(|piece| self.push(piece))
    }

    fn push(&mut self, piece: Piece) -> Result<()> {
        self.uncommitted_bytes += piece.chunk.bytes().max(1);
        self.window.bytes_read += piece.chunk.bytes();
        self.window.pieces.push(piece);
        let weight = self.window.bytes_read.max(self.window.pieces.len() as u64 * MIN_PIECE_BYTES);
        if weight >= WINDOW_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        match std::mem::take(&mut self.window) {
            window if window.pieces.is_empty() => Ok(()),
            window => {
                self.send(Message::Event(SourceEvent::Data(Data { is_uniform: true, ..window })))
            }
        }
    }

    pub fn save(&mut self, key: &str, progress: &impl Serialize) -> Result<()> {
        let to = Checkpoint::new(progress)?;
        if self.checkpoints.get(key).as_ref() != Some(&to) {
            self.update(key, Some(to));
        }
        Ok(())
    }

    pub fn forget(&mut self, key: &str) {
        if self.checkpoints.contains_key(key) {
            self.update(key, None);
        }
    }

    /// Makes the next commit a conflict if another worker has changed this checkpoint.
    pub fn rely_on(&mut self, key: &str) {
        self.update(key, self.checkpoints.get(key));
    }

    fn update(&mut self, key: &str, to: Option<Checkpoint>) {
        let from = self.checkpoints.replace(key, to.as_ref());
        self.boundary.checkpoints.push(CheckpointUpdate { key: key.into(), from, to });
    }

    /// In a reload: all of this input has been read.
    pub fn finish_input(&mut self, input: &Arc<Input>) {
        self.boundary.rewritten_inputs.push(input.clone());
    }

    /// Does nothing if nothing has come since the last one.
    pub fn commit(&mut self, urgency: Urgency) -> Result<()> {
        self.flush()?;
        let boundary = Boundary { urgency, ..std::mem::take(&mut self.boundary) };
        let is_empty = boundary.checkpoints.is_empty() && boundary.rewritten_inputs.is_empty();
        match std::mem::take(&mut self.uncommitted_bytes) {
            0 if is_empty => Ok(()),
            _ => self.send(Message::Event(SourceEvent::Boundary(boundary))),
        }
    }

    /// Commits, waits until that is durable, and takes in what other workers have committed.
    pub fn settle(&mut self) -> Result<()> {
        self.commit(Urgency::Commit)?;
        let (sender, answer) = sync_channel(1);
        self.send(Message::Refresh(sender))?;
        answer.recv().map(|checkpoints| self.checkpoints = checkpoints).map_err(|_| abandoned())
    }
}

fn abandoned() -> Error {
    Error::state("the run has stopped")
}

pub(super) fn unreadable(input: &Input, cause: ArrowError) -> Error {
    Error::data(format!("cannot read {}", input.name)).cause(cause).fix("report this as a bug")
}
