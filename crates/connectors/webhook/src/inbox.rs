//! Where requests wait for the next commit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use skippr_decode::FolderKey;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::bodies::BodyKind;
use crate::lock;
use crate::refusal::Refusal;

/// How a request has come to be in the log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stored {
    Now,
    /// By another request with its id.
    Before,
}

/// A request that has passed every check.
pub struct Webhook {
    pub id: Option<String>,
    pub kind: BodyKind,
    pub body: Vec<u8>,
    /// What its records gain from its headers.
    pub fields: Vec<FolderKey>,
    /// Dropping it tells the sender that the commit is in doubt.
    pub answer: oneshot::Sender<Result<Stored, Refusal>>,
    /// Its body's share of the backlog.
    pub _room: Option<OwnedSemaphorePermit>,
}

/// A place in the inbox. They rise in the order of arrival.
pub type Ticket = u64;

#[derive(Default)]
pub struct Inbox {
    contents: Mutex<Contents>,
    arrival: Condvar,
}

#[derive(Default)]
struct Contents {
    waiting: BTreeMap<Ticket, Webhook>,
    last_ticket: Ticket,
    /// The count at which the reader is woken.
    wanted: usize,
    is_closed: bool,
    /// They quote nothing of a request, so there are few.
    warnings: BTreeSet<String>,
}

impl Inbox {
    pub fn put(&self, webhook: Webhook) -> Result<Ticket, Refusal> {
        let mut contents = lock(&self.contents);
        if contents.is_closed {
            return Err(Refusal::Stopping);
        }
        let ticket = contents.last_ticket + 1;
        contents.last_ticket = ticket;
        contents.waiting.insert(ticket, webhook);
        if contents.waiting.len() == contents.wanted {
            self.arrival.notify_one();
        }
        Ok(ticket)
    }

    /// False if the reader has taken it already.
    pub fn withdraw(&self, ticket: Ticket) -> bool {
        lock(&self.contents).waiting.remove(&ticket).is_some()
    }

    pub fn take(&self) -> Option<Webhook> {
        lock(&self.contents).waiting.pop_first().map(|(_, webhook)| webhook)
    }

    /// Returns how many wait, once that is `count` or `time` is over.
    pub fn wait_for(&self, count: usize, time: Duration) -> usize {
        let mut contents = lock(&self.contents);
        contents.wanted = count;
        let waited = self.arrival.wait_timeout_while(contents, time, |it| it.waiting.len() < count);
        waited.unwrap_or_else(PoisonError::into_inner).0.waiting.len()
    }

    pub fn count(&self) -> usize {
        lock(&self.contents).waiting.len()
    }

    pub fn open(&self) {
        lock(&self.contents).is_closed = false;
    }

    /// Refuses later requests. Those that wait can still be taken.
    pub fn close(&self) {
        lock(&self.contents).is_closed = true;
    }

    pub fn warn(&self, warning: Option<String>) {
        lock(&self.contents).warnings.extend(warning);
    }

    pub fn take_warnings(&self) -> BTreeSet<String> {
        std::mem::take(&mut lock(&self.contents).warnings)
    }
}
