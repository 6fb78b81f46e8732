//! Gathers a queue's messages into commits, drops those that have landed before, and deletes them after.

use std::time::{Duration, Instant};

use skippr_error::{Error, Result};
use skippr_formats::{Chunk, Reason, Unpacker};
use skippr_wal::{Durable, State};

use super::seen::Seen;
use super::{Input, Piece, Window, message};
use crate::pipeline::Pipeline;
use crate::source::{Message, Queue};
use crate::stop::Stop;

/// A commit is made once no message has come for the first time, or the oldest has waited the second.
const LINGER: (Duration, Duration) = (Duration::from_millis(25), Duration::from_secs(1));
/// The first commit settles the types, so it waits for more.
const FIRST_LINGER: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(2));

pub(crate) struct Inbox {
    queue: Box<dyn Queue>,
    name: String,
    unpacker: Unpacker,
    seen: Seen,
    /// Of the messages in the last window.
    handles: Vec<String>,
    /// Set once no more will come, with the reason if that is a failure.
    end: Option<Option<Error>>,
}

impl Inbox {
    pub fn new(queue: Box<dyn Queue>, pipeline: &Pipeline) -> Self {
        let (name, unpacker) = (pipeline.source.describe(), pipeline.unpacker());
        Self {
            queue,
            name,
            unpacker,
            seen: Seen::new(pipeline.home.worker().is_none_or(|own| own.index == 0)),
            handles: Vec::new(),
            end: None,
        }
    }

    /// Each window is a commit, which must be acknowledged before the next is asked for.
    pub fn next(
        &mut self,
        patience: Duration,
        stop: &Stop,
        state: &State,
    ) -> Result<Option<Window>> {
        let is_settled = state.namespaces.values().any(|own| own.schema.is_settled());
        let messages = self.gather(patience, if is_settled { LINGER } else { FIRST_LINGER }, stop);
        let mut window = Window { warnings: self.queue.take_warnings(), ..Window::default() };
        window.ends_draft = !messages.is_empty();
        // A further commit follows the last messages, to record that they are deleted.
        window.is_last = messages.is_empty() && self.end.is_some();
        if let Some(Some(error)) = self.end.take_if(|_| window.is_last) {
            return Err(error);
        }
        let has_news = window.ends_draft || window.is_last;
        if has_news {
            self.seen.follow(&state.checkpoints)?;
        }
        for message in messages {
            self.handles.push(message.handle.clone());
            if self.seen.insert(&message.id) {
                self.add(message, &mut window);
            }
        }
        if has_news {
            window.moves = self.seen.take_moves(chrono::Utc::now().timestamp())?;
        }
        Ok((has_news || !window.warnings.is_empty()).then_some(window))
    }

    /// Whether no other worker has landed a message of the last window.
    pub fn is_still_new(&self, state: &State) -> bool {
        self.seen.is_still_new(&state.checkpoints)
    }

    pub fn acknowledge(&mut self, durable: &Durable) -> Result<()> {
        if self.queue.delete(&std::mem::take(&mut self.handles), durable)? {
            self.seen.note_deleted();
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

    fn add(&self, Message { handle, body, fault, .. }: Message, window: &mut Window) {
        let (name, namespace) = (format!("{}#{handle}", self.name), self.queue.namespace());
        let input = Input::new(name, namespace.into(), None);
        window.bytes_read += body.len() as u64;
        let chunks = match fault {
            Some(fault) => vec![Chunk::rejected(body, Reason::Message(fault.into()))],
            None => message::chunks(&body, namespace, &self.unpacker, &mut window.guesses),
        };
        window.pieces.extend(chunks.into_iter().map(|chunk| Piece::new(&input, chunk)));
    }
}
