//! Decides when a topic's messages are committed, and gathers the next while the last are decoded.

use std::collections::BTreeSet;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use skippr_error::{Context, Error, Result};
use skippr_wal::{Checkpoint, CheckpointUpdate, Durable};

use super::gatherer::WindowBuilder;
use super::offsets::{
    Offset, Offsets, key_encoding_checkpoints, key_fields_checkpoint, saved_key_fields,
};
use super::{KeyEncoding, Polled, Topic};
use crate::adapters::window::{Events, WindowEnd, thread_failure};
use crate::{LogView, Notice, ReadContext, STACK_BYTES, SourceEvent, SourceReader, Urgency};

/// Rows are committed once no message has come for the first time, or the oldest has waited the second.
const QUIET: Duration = Duration::from_millis(500);
const LINGER: Duration = Duration::from_secs(5);
/// A look at the clock costs about as much as a message does.
const POLLS_PER_LOOK: usize = 64;

pub fn reader(topic: Box<dyn Topic>, context: &ReadContext) -> Box<dyn SourceReader> {
    let (key, gatherer) = (
        topic.key().into(),
        WindowBuilder::new(&*topic, context.unpacker_for(topic.namespace()).into_owned()),
    );
    let poller =
        Poller { topic, gatherer, context: context.clone(), gathered: None, failure: None };
    Box::new(LogReader {
        key,
        context: context.clone(),
        poller: Some(poller),
        ahead: None,
        handed: None,
        waiting: None,
        has_key_fields: false,
        key_encodings: BTreeSet::new(),
        events: Events::default(),
    })
}

struct LogReader {
    key: String,
    context: ReadContext,
    /// It is here, or with the thread that gathers ahead.
    poller: Option<Poller>,
    ahead: Option<JoinHandle<Poller>>,
    /// The offsets as of the last boundary. `None` until the topic has been told where to start.
    handed: Option<Offsets>,
    /// When the first and the last of the uncommitted messages came.
    waiting: Option<(Instant, Instant)>,
    /// The key's fields are in the log, or on their way there.
    has_key_fields: bool,
    /// Those that are in the log, or on their way there.
    key_encodings: BTreeSet<KeyEncoding>,
    events: Events,
}

struct Poller {
    topic: Box<dyn Topic>,
    gatherer: WindowBuilder,
    context: ReadContext,
    /// How the gathering of the next window has ended, if that was done ahead.
    gathered: Option<Polled>,
    failure: Option<Error>,
}

impl Poller {
    fn gather(&mut self, wait: Duration) -> Polled {
        let ReadContext { clock, stop, window_bytes, .. } = &self.context;
        // A large window is worth a longer wait than an empty one.
        let (until, mut polled, mut polls) = (clock.now() + 10 * wait, Polled::Busy, 0);
        while polled == Polled::Busy && self.gatherer.weight < *window_bytes {
            polls += 1;
            if polls % POLLS_PER_LOOK == 1 && (stop.is_requested() || clock.now() > until) {
                break;
            }
            polled = self.topic.poll(wait, &mut |entry| self.gatherer.add(entry)).unwrap_or_else(
                |error| {
                    self.failure = Some(error);
                    Polled::Idle
                },
            );
        }
        polled
    }
}

impl SourceReader for LogReader {
    fn next(&mut self, wait: Duration, log: &dyn LogView) -> Result<SourceEvent> {
        if let Some(event) = self.events.pop() {
            return Ok(event);
        }
        match self.handed.take() {
            Some(handed) => self.add_window(handed, wait, log)?,
            None => self.start(log)?,
        }
        Ok(self.events.pop().unwrap_or(SourceEvent::Idle))
    }

    fn committed(&mut self, proof: &Durable, log: &dyn LogView) -> Result<()> {
        self.waiting = None;
        let positions = Offsets::committed(&self.key, &log.state().checkpoints)?.positions();
        self.poller().map(|poller| poller.topic.publish(&positions, proof))
    }

    fn rewind(&mut self) {
        (self.handed, self.waiting, self.events, self.has_key_fields) = Default::default();
        self.key_encodings.clear();
        if let Ok(poller) = self.poller() {
            poller.gatherer.clear();
            // A failure that lasts is met again, after the messages before it.
            (poller.gathered, poller.failure) = (None, None);
        }
    }

    fn lag(&mut self, log: &dyn LogView) -> Option<u64> {
        let positions = Offsets::committed(&self.key, &log.state().checkpoints).ok()?.positions();
        Some(self.poller().ok()?.topic.lag(&positions))
    }
}

impl Drop for LogReader {
    /// The topic must be closed before the next scan opens it.
    fn drop(&mut self) {
        let _ = self.poller();
    }
}

impl LogReader {
    /// Waits for the thread that gathers ahead, if there is one.
    fn poller(&mut self) -> Result<&mut Poller> {
        if let Some(thread) = self.ahead.take() {
            self.poller = thread.join().ok();
        }
        self.poller.as_mut().ok_or_else(thread_failure)
    }

    /// Brings the topic and the log to know the same of the key's fields.
    fn share_key_fields(&mut self, log: &dyn LogView) -> Result<Option<CheckpointUpdate>> {
        if self.has_key_fields {
            return Ok(None);
        }
        let key = key_fields_checkpoint(&self.key);
        let saved = saved_key_fields(&self.key, &log.state().checkpoints)?;
        if let Some(fields) = saved {
            self.has_key_fields = true;
            return self.poller()?.topic.recall_key_fields(fields).map(|()| None);
        }
        let found = self.poller()?.topic.key_fields().map(|fields| Checkpoint::new(&fields));
        self.has_key_fields = found.is_some();
        Ok(found.transpose()?.map(|to| CheckpointUpdate { key, from: None, to: Some(to) }))
    }

    /// Brings the topic and the log to know the same of the keys' encodings.
    fn share_key_encodings(&mut self, log: &dyn LogView) -> Result<Vec<CheckpointUpdate>> {
        let mut updates = Vec::new();
        for (encoding, key) in key_encoding_checkpoints(&self.key) {
            let is_saved = log.state().checkpoints.contains_key(&key);
            let Some(shown) = self.poller()?.topic.key_encodings() else { break };
            if is_saved {
                shown.insert(encoding);
            } else if shown.contains(&encoding) && self.key_encodings.insert(encoding) {
                updates.push(CheckpointUpdate {
                    key,
                    from: None,
                    to: Some(Checkpoint::new(&true)?),
                });
            }
        }
        Ok(updates)
    }

    /// A start at the end is committed at once, or a crash would move it.
    fn start(&mut self, log: &dyn LogView) -> Result<()> {
        let mut handed = Offsets::committed(&self.key, &log.state().checkpoints)?;
        let (positions, marks) = (handed.positions(), handed.marks());
        let Poller { topic, gatherer, .. } = self.poller()?;
        for (&partition, &next) in positions.iter().chain(&topic.seek(&positions, &marks)?) {
            // A partition that has lost its end is read again from before its mark.
            let mark = marks.get(&partition).filter(|mark| mark.offset < next);
            let last_delete = handed.0.get(&partition).and_then(|saved| saved.last_delete());
            gatherer.start_at(partition, Offset::new(next, mark.copied(), last_delete));
        }
        let mut window = gatherer.take_window(&mut handed)?;
        window.updates.extend(self.share_key_fields(log)?);
        window.updates.extend(self.share_key_encodings(log)?);
        if !window.updates.is_empty() {
            window.end = WindowEnd::Boundary(Urgency::Commit);
            self.events.add(window);
        }
        self.handed = Some(handed);
        Ok(())
    }

    fn add_window(&mut self, mut handed: Offsets, wait: Duration, log: &dyn LogView) -> Result<()> {
        let stop = self.context.stop.clone();
        let poller = self.poller()?;
        // The messages before a failure come first.
        poller.failure.take_if(|_| poller.gathered.is_none()).map_or(Ok(()), Err)?;
        let polled = poller.gathered.take().unwrap_or_else(|| poller.gather(wait));
        if polled == Polled::Moved {
            self.rewind();
            self.events.push(SourceEvent::Abort);
            return Ok(());
        }
        let mut window = poller.gatherer.take_window(&mut handed)?;
        window.warnings.extend(poller.topic.take_warnings());
        let (tombstones, has_failed) =
            (std::mem::take(&mut poller.gatherer.tombstones), poller.failure.is_some());
        let is_last = !has_failed && (polled == Polled::Ended || stop.is_requested());
        let is_whole = !(stop.is_requested() && poller.topic.is_short_of_its_end());
        window.updates.extend(self.share_key_fields(log)?);
        window.updates.extend(self.share_key_encodings(log)?);

        let now = self.context.clock.now();
        if !window.updates.is_empty() {
            self.waiting = Some((self.waiting.map_or(now, |(first, _)| first), now));
        }
        // While a backlog lasts, a first commit goes on to its full size.
        let may_linger_out = polled == Polled::Idle || log.state().has_settled_schema();
        let linger = LINGER.min(self.context.buffer_time);
        let is_due = |(first, last): (Instant, Instant)| {
            now - last >= QUIET || (now - first >= linger && may_linger_out)
        };
        if is_last || has_failed || self.waiting.is_some_and(is_due) {
            window.end = WindowEnd::Boundary(Urgency::Commit);
        }
        let has_backlog =
            polled == Polled::Busy && window.bytes_read >= self.context.window_bytes / 2;
        self.handed = Some(handed);
        self.events.push(SourceEvent::Notice(Notice::Tombstones(tombstones)));
        self.events.add(window);
        if is_last {
            self.events.push(SourceEvent::End { is_whole });
        } else if has_backlog {
            self.gather_ahead(wait)?;
        }
        Ok(())
    }

    fn gather_ahead(&mut self, wait: Duration) -> Result<()> {
        let mut poller = self.poller.take().ok_or_else(thread_failure)?;
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            poller.gathered = Some(poller.gather(wait));
            poller
        });
        self.ahead = Some(thread.context(|| "cannot start a thread")?);
        Ok(())
    }
}
