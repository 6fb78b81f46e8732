//! A topic of two partitions, behind the adapter for partitioned logs.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skippr_connector::adapters::partitioned_log::{
    self, Body, Entry, Marks, Polled, Positions, Topic,
};
use skippr_connector::{Capabilities, LogView, ReadContext, SourceReader};
use skippr_error::{Context, Error, ErrorKind, Result};
use skippr_wal::Durable;

use super::{Lines, Observed, Upstream};
use crate::faults::{Environment, Flaw};

/// Polls may come from the adapter's own thread, and so in no fixed order with other steps. They
/// go wrong by their own count instead: this many make a round with one rebalance and one failure.
const POLLS_PER_ROUND: usize = 40;

pub struct Partitions {
    environment: Arc<Environment>,
    messages: Mutex<[Vec<String>; 2]>,
    published: Mutex<Positions>,
    polls: AtomicUsize,
}

impl Upstream for Partitions {
    const CAPABILITIES: Capabilities = partitioned_log::CAPABILITIES;

    fn new(environment: Arc<Environment>) -> Self {
        let (messages, published, polls) = Default::default();
        Self { environment, messages, published, polls }
    }

    fn reader(
        self: Arc<Self>,
        context: &ReadContext,
        _: &dyn LogView,
    ) -> Result<Box<dyn SourceReader>> {
        Ok(partitioned_log::reader(Box::new(Consumer { topic: self, next: [0; 2] }), context))
    }
}

impl Lines for Partitions {
    fn push(&self, input: &str, line: String) {
        self.messages.lock().unwrap()[usize::from(input != "a")].push(line);
    }

    fn acknowledged(&self, _: &Observed) -> Vec<String> {
        let (messages, published) = (self.messages.lock().unwrap(), self.published.lock().unwrap());
        let before =
            |(partition, next): (&i32, &i64)| &messages[*partition as usize][..*next as usize];
        published.iter().flat_map(before).cloned().collect()
    }
}

struct Consumer {
    topic: Arc<Partitions>,
    next: [usize; 2],
}

impl Topic for Consumer {
    fn namespace(&self) -> &str {
        "p"
    }

    fn key(&self) -> &str {
        "topic"
    }

    fn seek(&mut self, positions: &Positions, _: &Marks) -> Result<Positions> {
        let environment = &self.topic.environment;
        environment.faults.read("seek", || ()).context(|| "cannot seek")?;
        // A broker may start at the head of a batch, before the offset that was asked for.
        let shift = if environment.has(Flaw::ResumesPastItsPosition) { 1 } else { -1 };
        let start = |partition| positions.get(&partition).map_or(0, |next| (next + shift).max(0));
        self.next = [0, 1].map(|partition| start(partition) as usize);
        let unknown = (0..2).filter(|partition| !positions.contains_key(partition));
        Ok(unknown.map(|partition| (partition, 0)).collect())
    }

    fn poll(&mut self, _: Duration, take: &mut dyn FnMut(Entry)) -> Result<Polled> {
        let poll = self.topic.polls.fetch_add(1, Ordering::SeqCst);
        match poll % POLLS_PER_ROUND {
            7 => return Ok(Polled::Moved),
            23 => return Err(Error::new(ErrorKind::Retry, "the broker has gone")),
            _ => {}
        }
        let messages = self.topic.messages.lock().unwrap();
        let has_more = |&partition: &usize| self.next[partition] < messages[partition].len();
        let Some(partition) = [poll % 2, (poll + 1) % 2].into_iter().find(has_more) else {
            return Ok(Polled::Ended);
        };
        let offset = self.next[partition];
        self.next[partition] += 1;
        take(Entry {
            partition: partition as i32,
            offset: offset as i64,
            timestamp: Some(offset as i64),
            leader_epoch: None,
            body: Body::Bytes(messages[partition][offset].as_bytes()),
        });
        Ok(Polled::Busy)
    }

    fn publish(&mut self, positions: &Positions, _: &Durable) {
        let publish = || self.topic.published.lock().unwrap().clone_from(positions);
        let _ = self.topic.environment.faults.write("publish", publish);
    }

    fn lag(&self, _: &Positions) -> u64 {
        0
    }

    fn is_short_of_its_end(&self) -> bool {
        false
    }

    fn take_warnings(&mut self) -> Vec<String> {
        Vec::new()
    }
}
