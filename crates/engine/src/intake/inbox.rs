//! Gathers a queue's messages into commits, drops those that have landed before, and deletes them after.

use std::io::Cursor;
use std::sync::Arc;
use std::time::{Duration, Instant};

use skippr_error::{Error, Result};
use skippr_formats::{Chunk, ChunkReader, Guess, ReadError, Reason, Step, Text, Unpacker};
use skippr_wal::{Durable, State};

use super::seen::Seen;
use super::{Input, Piece, Window};
use crate::pipeline::Pipeline;
use crate::source::{Message, Queue};
use crate::sync::Stop;

/// A commit is made once no message has come for the first time, or the oldest has waited the second.
const LINGER: (Duration, Duration) = (Duration::from_millis(25), Duration::from_secs(1));
/// The first commit settles the types, so it waits for more.
const FIRST_LINGER: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(2));

pub(crate) struct Inbox {
    queue: Box<dyn Queue>,
    name: String,
    unpacker: Unpacker,
    seen: Option<Seen>,
    /// Of the messages in the last window.
    handles: Vec<String>,
    /// Set once no more will come, with the reason if that is a failure.
    end: Option<Option<Error>>,
}

impl Inbox {
    pub fn new(queue: Box<dyn Queue>, pipeline: &Pipeline) -> Self {
        let (name, unpacker) = (pipeline.source.describe(), pipeline.unpacker());
        Self { queue, name, unpacker, seen: None, handles: Vec::new(), end: None }
    }

    /// Each window is a commit, which must be acknowledged before the next is asked for.
    pub fn next(
        &mut self,
        patience: Duration,
        stop: &Stop,
        state: &State,
    ) -> Result<Option<Window>> {
        let mut seen = self.seen.take().map_or_else(|| Seen::load(&state.checkpoints), Ok)?;
        let is_settled = state.namespaces.values().any(|own| own.schema.is_settled());
        let messages = self.gather(patience, if is_settled { LINGER } else { FIRST_LINGER }, stop);
        let mut window = Window { warnings: self.queue.take_warnings(), ..Window::default() };
        window.ends_draft = !messages.is_empty();
        // A further commit follows the last messages, to record that they are deleted.
        window.is_last = messages.is_empty() && self.end.is_some();
        if let Some(Some(error)) = self.end.take_if(|_| window.is_last) {
            return Err(error);
        }
        for message in messages {
            self.handles.push(message.handle.clone());
            if seen.insert(&message.id) {
                self.add(message, &mut window);
            }
        }
        let has_news = window.ends_draft || window.is_last;
        if has_news {
            window.moves = seen.take_moves(chrono::Utc::now().timestamp())?;
        }
        self.seen = Some(seen);
        Ok((has_news || !window.warnings.is_empty()).then_some(window))
    }

    pub fn acknowledge(&mut self, durable: &Durable) -> Result<()> {
        if self.queue.delete(&std::mem::take(&mut self.handles), durable)? {
            self.seen.iter_mut().for_each(Seen::note_deleted);
        }
        Ok(())
    }

    fn gather(
        &mut self,
        patience: Duration,
        (quiet, longest): (Duration, Duration),
        stop: &Stop,
    ) -> Vec<Message> {
        let (mut messages, mut bytes, start) = (Vec::new(), 0, Instant::now());
        while self.end.is_none() && bytes < self.queue.batch_bytes() && start.elapsed() < longest {
            if stop.is_requested() {
                self.end = Some(None);
                break;
            }
            match self.queue.receive(if messages.is_empty() { patience } else { quiet }) {
                Ok(Some(more)) if more.is_empty() => break,
                Ok(Some(more)) => {
                    bytes += more.iter().map(|message| message.body.len() as u64).sum::<u64>();
                    messages.extend(more);
                }
                ended => self.end = Some(ended.err()),
            }
        }
        messages
    }

    /// The message is about to be deleted, so one that gives no record is kept as a dead letter.
    fn add(&self, Message { handle, body, fault, .. }: Message, window: &mut Window) {
        let (name, namespace) = (format!("{}#{handle}", self.name), self.queue.namespace().into());
        let input = Arc::new(Input { name, namespace, open: None });
        window.bytes_read += body.len() as u64;
        let chunks = fault
            .map_or_else(|| self.chunks(&body, &mut window.guesses), |fault| Err(fault.into()));
        let chunks =
            chunks.unwrap_or_else(|cause| vec![Chunk::rejected(body, Reason::Message(cause))]);
        window.pieces.extend(chunks.into_iter().map(|chunk| Piece { input: input.clone(), chunk }));
    }

    fn chunks(&self, body: &[u8], guesses: &mut Vec<Guess>) -> Result<Vec<Chunk>, String> {
        let mut read = || {
            let content = self
                .unpacker
                .open((Box::new(Cursor::new(body.to_vec())) as Text).into())?
                .content()?;
            let name = format!("a message of {}", self.queue.namespace());
            let (mut reader, mut chunks) = (
                ChunkReader::new(content, &name, &self.unpacker.options, &self.unpacker.limits),
                Vec::new(),
            );
            while let Step::Chunk(chunk) = reader.step()? {
                chunks.push(chunk);
            }
            guesses.extend(reader.take_guesses());
            Ok(chunks)
        };
        let is_empty_list = || body.iter().filter(|byte| !byte.is_ascii_whitespace()).eq(b"[]");
        match read() {
            Ok(chunks) if chunks.is_empty() && !is_empty_list() => Err("it holds no record".into()),
            Ok(chunks) => Ok(chunks),
            Err(ReadError::Refused { cause, .. }) => Err(cause),
            Err(ReadError::Io(error)) => Err(error.to_string()),
        }
    }
}
