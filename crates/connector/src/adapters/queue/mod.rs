//! The adapter for messages that come again until they are deleted.
//!
//! It gathers messages into commits, and deletes them only afterwards. A crash in between brings
//! them back, so each commit also records their ids, by which they are dropped the second time.

mod seen;

use std::time::Duration;

use skippr_decode::{Chunk, Reason};
use skippr_error::{Error, Result};
use skippr_wal::{Durable, State};

use super::message;
use super::window::{Events, Window, WindowEnd};
use crate::{
    Boundary, Capabilities, Input, Lifetime, LogView, Piece, ReadContext, SourceEvent,
    SourceReader, Splitting, Urgency,
};
pub use seen::{Retention, SeenMessages};

/// A commit is made once no message has come for the first time, or the oldest has waited the second.
const LINGER: (Duration, Duration) = (Duration::from_millis(25), Duration::from_secs(1));
/// The first commit settles the types, so it waits for more.
const FIRST_LINGER: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(2));
/// A message that was deleted can still come again, though rarely and soon.
const RETENTION: Retention = Retention { ids: 100_000, seconds: 0 };

pub const CAPABILITIES: Capabilities = Capabilities {
    lifetime: Lifetime::Endless,
    can_reread: false,
    can_rewind: false,
    splitting: Splitting::KeepsOrder,
    has_named_inputs: false,
    declares_tables: false,
    is_consistent: false,
    has_changes: false,
    has_tombstones: false,
};

/// One scan's connection to a queue.
///
/// A message may come any number of times, in any order, and to any worker. It must keep coming
/// until it is deleted. Dropping the queue should give back those that were not, so that they need
/// not wait for a timeout.
pub trait Queue: Send {
    fn namespace(&self) -> &str;

    /// A commit is made at this many bytes, if not before.
    fn batch_bytes(&self) -> u64;

    /// What comes within `wait`, which may be nothing. `None` once no more will. After an error,
    /// the messages so far are committed and deleted, and then the scan fails.
    fn receive(&mut self, wait: Duration) -> Result<Option<Vec<Message>>>;

    /// Deletes messages that have landed. Returns whether all are gone for sure; if not, their ids
    /// are kept for as long as a queue may keep a message.
    fn delete(&mut self, handles: &[String], proof: &Durable) -> Result<bool>;

    /// What it has to say since the last call.
    fn take_warnings(&mut self) -> Vec<String>;
}

pub struct Message {
    /// The same whenever this message comes again, and never that of another.
    pub id: String,
    /// What deletes it. With the source's name, it stands for the message in dead letters.
    pub handle: String,
    pub body: Vec<u8>,
    /// Why it is a dead letter whatever its body holds.
    pub fault: Option<&'static str>,
}

pub fn reader(queue: Box<dyn Queue>, context: &ReadContext) -> Box<dyn SourceReader> {
    Box::new(QueueReader {
        queue,
        context: context.clone(),
        seen: SeenMessages::new(context.is_first_worker(), RETENTION),
        handles: Vec::new(),
        end: None,
        events: Events::default(),
    })
}

struct QueueReader {
    queue: Box<dyn Queue>,
    context: ReadContext,
    seen: SeenMessages,
    /// Of the messages that await their commit.
    handles: Vec<String>,
    /// Set once no more will come, with the reason if that is a failure.
    end: Option<Option<Error>>,
    events: Events,
}

impl SourceReader for QueueReader {
    fn next(&mut self, wait: Duration, log: &dyn LogView) -> Result<SourceEvent> {
        if let Some(event) = self.events.pop() {
            return Ok(event);
        }
        let linger = if log.state().has_settled_schema() { LINGER } else { FIRST_LINGER };
        let messages = self.gather(wait, linger);
        self.events.warn(self.queue.take_warnings());
        // A further commit follows the last messages, to record that they are deleted.
        let is_last = messages.is_empty() && self.end.is_some();
        if let Some(Some(error)) = self.end.take_if(|_| is_last) {
            return Err(error);
        }
        if is_last || !messages.is_empty() {
            self.add_commit(messages, log)?;
        }
        if is_last {
            self.events.push(SourceEvent::End { is_whole: true });
        }
        Ok(self.events.pop().unwrap_or(SourceEvent::Idle))
    }

    fn committed(&mut self, proof: &Durable, _: &dyn LogView) -> Result<()> {
        if self.queue.delete(&std::mem::take(&mut self.handles), proof)? {
            self.seen.note_deleted();
        }
        Ok(())
    }

    fn is_still_new(&self, state: &State) -> bool {
        self.seen.is_still_new(&state.message_ids)
    }
}

impl QueueReader {
    fn gather(&mut self, wait: Duration, (quiet, longest): (Duration, Duration)) -> Vec<Message> {
        let (mut messages, mut bytes, clock) = (Vec::new(), 0, &self.context.clock);
        let until = clock.now() + longest;
        while self.end.is_none() && bytes < self.queue.batch_bytes() && clock.now() < until {
            if self.context.stop.is_requested() {
                self.end = Some(None);
                break;
            }
            match self.queue.receive(if messages.is_empty() { wait } else { quiet }) {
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

    fn add_commit(&mut self, messages: Vec<Message>, log: &dyn LogView) -> Result<()> {
        self.seen.follow(&log.state().message_ids)?;
        let mut window = Window { end: WindowEnd::WithinInput, ..Window::default() };
        for message in messages {
            self.handles.push(message.handle.clone());
            if self.seen.insert(&message.id) {
                self.add(message, &mut window);
            }
        }
        self.events.add(window);
        let message_ids = self.seen.take_updates(self.context.clock.utc().timestamp())?;
        self.events.push(SourceEvent::Boundary(Boundary {
            urgency: Urgency::Commit,
            message_ids,
            ..Boundary::default()
        }));
        Ok(())
    }

    fn add(&self, Message { handle, body, fault, .. }: Message, window: &mut Window) {
        let (ReadContext { source_name, .. }, namespace) = (&self.context, self.queue.namespace());
        let input = Input::new(format!("{source_name}#{handle}"), namespace.into(), None);
        window.bytes_read += body.len() as u64;
        let chunks = match fault {
            Some(fault) => vec![Chunk::rejected(body, Reason::Message(fault.into()))],
            None => message::chunks(
                &body,
                namespace,
                &self.context.unpacker_for(namespace),
                &mut window.guesses,
            ),
        };
        window.pieces.extend(chunks.into_iter().map(|chunk| Piece::new(&input, chunk)));
    }
}
