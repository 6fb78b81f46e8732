//! A queue that delivers at least once, behind the adapter for queues.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skippr_connector::adapters::queue::{self, Message, Queue};
use skippr_connector::{Capabilities, Clock, LogView, ReadContext, SourceReader};
use skippr_error::{Context, Result};
use skippr_wal::Durable;

use super::{Lines, Observed, Upstream};
use crate::faults::{Environment, Flaw};

pub struct Messages {
    environment: Arc<Environment>,
    /// A message's index is its id and its handle.
    bodies: Mutex<Vec<String>>,
    deleted: Mutex<BTreeSet<usize>>,
    /// A scan waits for more messages, and does not end with the last.
    pub stays_open: AtomicBool,
}

impl Upstream for Messages {
    const CAPABILITIES: Capabilities = queue::CAPABILITIES;

    fn new(environment: Arc<Environment>) -> Self {
        let (bodies, deleted, stays_open) = Default::default();
        Self { environment, bodies, deleted, stays_open }
    }

    fn reader(
        self: Arc<Self>,
        context: &ReadContext,
        _: &dyn LogView,
    ) -> Result<Box<dyn SourceReader>> {
        Ok(queue::reader(Box::new(Consumer { messages: self, in_flight: Vec::new() }), context))
    }
}

impl Lines for Messages {
    fn push(&self, _: &str, line: String) {
        self.bodies.lock().unwrap().push(line);
    }

    fn acknowledged(&self, _: &Observed) -> Vec<String> {
        let bodies = self.bodies.lock().unwrap();
        self.deleted.lock().unwrap().iter().map(|&index| bodies[index].clone()).collect()
    }
}

/// What it has not deleted goes to the next consumer.
struct Consumer {
    messages: Arc<Messages>,
    in_flight: Vec<usize>,
}

impl Consumer {
    /// Up to three new messages, and one of an earlier call again, even if that is deleted.
    fn take(&mut self) -> Vec<Message> {
        let Messages { environment, bodies, deleted, .. } = &*self.messages;
        let (bodies, mut deleted) = (bodies.lock().unwrap(), deleted.lock().unwrap());
        let is_visible =
            |index: &usize| !deleted.contains(index) && !self.in_flight.contains(index);
        let new: Vec<usize> = (0..bodies.len()).filter(is_visible).take(3).collect();
        let again = self.in_flight.last().copied().filter(|_| !new.is_empty());
        self.in_flight.extend(&new);
        if environment.has(Flaw::QueueDeletesOnReceipt) {
            deleted.extend(&new);
        }
        let message = |index: usize| Message {
            id: index.to_string(),
            handle: index.to_string(),
            body: bodies[index].clone().into(),
            fault: None,
        };
        new.into_iter().chain(again).map(message).collect()
    }
}

impl Queue for Consumer {
    fn namespace(&self) -> &str {
        "p"
    }

    fn batch_bytes(&self) -> u64 {
        90
    }

    fn receive(&mut self, wait: Duration) -> Result<Option<Vec<Message>>> {
        let environment = self.messages.environment.clone();
        let taken =
            environment.faults.read("receive", || self.take()).context(|| "cannot receive")?;
        if taken.is_empty() {
            environment.clock.park(wait);
        }
        let stays_open = self.messages.stays_open.load(Ordering::SeqCst);
        Ok((stays_open || !taken.is_empty()).then_some(taken))
    }

    fn delete(&mut self, handles: &[String], _: &Durable) -> Result<bool> {
        let Messages { environment, deleted, .. } = &*self.messages;
        let indexes = handles.iter().map(|handle| handle.parse::<usize>().unwrap());
        if !handles.is_empty() {
            let delete = || deleted.lock().unwrap().extend(indexes);
            environment.faults.write("delete", delete).context(|| "cannot delete messages")?;
        }
        Ok(true)
    }

    fn take_warnings(&mut self) -> Vec<String> {
        Vec::new()
    }
}
