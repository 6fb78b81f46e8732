//! The threads behind a reader: several that poll, and one that keeps held messages hidden.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use skippr_aws::Failure;
use skippr_connector::Backoff;
use skippr_error::{Context, Error, Result};

use super::LONG_POLL;
use super::client::{Client, Received};

const RECEIVERS: usize = 8;
const TICK: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Polling pauses once the engine has been busy for this long, so that few messages wait here.
const DEMAND: Duration = Duration::from_secs(1);
/// Longer than a sample lasts, so that it reads each message once.
pub(super) const SAMPLE_VISIBILITY: Duration = Duration::from_secs(5);
/// SQS's default, for a queue whose own may not be read.
const USUAL_VISIBILITY: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub(super) struct Plan {
    /// The pass ends after this long with no message.
    pub idle_time: Option<Duration>,
    pub is_sample: bool,
    pub outlasts_failures: bool,
    pub batch_bytes: u64,
}

pub(super) struct InFlightMessage {
    pub receipt: String,
    /// When its visibility timeout last began.
    pub since: Instant,
}

pub(super) struct ReceiverState {
    /// Each id with its body, not yet handed to the engine.
    pub waiting: Vec<(String, String)>,
    /// Received and not deleted, by id.
    pub held: HashMap<String, InFlightMessage>,
    /// Their deletion failed, so their return is no news.
    pub undeletable: HashSet<String>,
    pub warnings: Vec<String>,
    pub failure: Option<Error>,
    pub asked_at: Instant,
    pub active_at: Instant,
    pub polls: usize,
    /// A poll has come back empty at the end of the idle time.
    pub is_dry: bool,
    pub is_closed: bool,
    /// One receiver is enough for an empty queue, and every poll is billed.
    is_flowing: bool,
}

pub(super) struct Receivers {
    pub client: Arc<Client>,
    pub plan: Plan,
    mailbox: Mutex<ReceiverState>,
    pub changed: Condvar,
}

type Guard<'a> = MutexGuard<'a, ReceiverState>;

impl Receivers {
    pub fn new(client: Arc<Client>, plan: Plan) -> Self {
        let (waiting, held, undeletable, warnings, failure) = Default::default();
        let (asked_at, active_at) = (Instant::now(), Instant::now());
        let mailbox = ReceiverState {
            waiting,
            held,
            undeletable,
            warnings,
            failure,
            asked_at,
            active_at,
            polls: 0,
            is_dry: false,
            is_closed: false,
            is_flowing: false,
        };
        Self { client, plan, mailbox: Mutex::new(mailbox), changed: Condvar::new() }
    }

    pub fn start(self: &Arc<Self>) -> Result<()> {
        for index in 0..RECEIVERS + usize::from(!self.plan.is_sample) {
            let receivers = self.clone();
            let run = move || {
                if index < RECEIVERS { receivers.poll(index == 0) } else { receivers.keep_hidden() }
            };
            std::thread::Builder::new()
                .name("sqs".into())
                .spawn(run)
                .context(|| "cannot start a thread")?;
        }
        Ok(())
    }

    pub fn lock(&self) -> Guard<'_> {
        self.mailbox.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn wait_while<'a>(
        &self,
        mailbox: Guard<'a>,
        longest: Duration,
        holds: impl FnMut(&mut ReceiverState) -> bool,
    ) -> Guard<'a> {
        self.changed
            .wait_timeout_while(mailbox, longest, holds)
            .unwrap_or_else(PoisonError::into_inner)
            .0
    }

    fn idle_time_left(&self, mailbox: &ReceiverState) -> Duration {
        self.plan
            .idle_time
            .map_or(LONG_POLL, |time| time.saturating_sub(mailbox.active_at.elapsed()))
    }

    fn poll(&self, is_first: bool) {
        let is_resting = |mailbox: &mut ReceiverState| {
            let is_full = mailbox.waiting.iter().map(|(_, body)| body.len() as u64).sum::<u64>()
                >= self.plan.batch_bytes;
            let is_wanted = mailbox.asked_at.elapsed() < DEMAND
                && !is_full
                && !mailbox.is_dry
                && mailbox.failure.is_none();
            !(mailbox.is_closed || (is_wanted && (is_first || mailbox.is_flowing)))
        };
        let (mut mailbox, mut backoff) = (self.lock(), Backoff::new(TICK, LONGEST_PAUSE));
        loop {
            mailbox = self
                .changed
                .wait_while(mailbox, is_resting)
                .unwrap_or_else(PoisonError::into_inner);
            if mailbox.is_closed {
                return;
            }
            let longest =
                if self.plan.is_sample || !is_first { Duration::from_secs(1) } else { LONG_POLL };
            let (wait, began) =
                (self.idle_time_left(&mailbox).clamp(TICK, longest), Instant::now());
            mailbox.polls += 1;
            drop(mailbox);
            let received =
                self.client.receive(wait, self.plan.is_sample.then_some(SAMPLE_VISIBILITY));
            mailbox = self.lock();
            mailbox.polls -= 1;
            self.changed.notify_all();
            if mailbox.is_closed && !self.plan.is_sample {
                drop(mailbox);
                let receipts: Vec<String> =
                    received.into_iter().flatten().map(|message| message.receipt).collect();
                return drop(self.client.hide_for(&receipts, Duration::ZERO));
            }
            mailbox.is_flowing = self.take_in(received, &mut mailbox);
            if mailbox.is_flowing || began.elapsed() >= wait {
                backoff = Backoff::new(TICK, LONGEST_PAUSE);
            } else {
                let (longest, then) =
                    (backoff.next_pause().min(self.idle_time_left(&mailbox)), mailbox.active_at);
                mailbox = self.wait_while(mailbox, longest, |mailbox| {
                    !mailbox.is_closed && mailbox.active_at == then
                });
            }
        }
    }

    /// Returns whether there was a new message.
    fn take_in(
        &self,
        received: Result<Vec<Received>, Failure>,
        mailbox: &mut ReceiverState,
    ) -> bool {
        let is_time_up = self.idle_time_left(mailbox).is_zero();
        let messages = match received {
            Ok(messages) => messages,
            Err(failure) if failure.may_pass() && self.plan.outlasts_failures && !is_time_up => {
                mailbox.warnings.push(format!("{}; trying again", failure.error.summary()));
                return false;
            }
            Err(failure) => {
                mailbox.failure = Some(failure.into());
                return false;
            }
        };
        let mut has_news = false;
        for Received { id, receipt, body } in messages {
            // Only the latest receipt deletes a message.
            if mailbox
                .held
                .insert(id.clone(), InFlightMessage { receipt, since: Instant::now() })
                .is_none()
            {
                has_news |= !mailbox.undeletable.contains(&id);
                mailbox.waiting.push((id, body));
            }
        }
        if has_news {
            mailbox.active_at = Instant::now();
        }
        mailbox.is_dry = is_time_up && !has_news;
        has_news
    }

    /// Without the right to do this, a slow commit's messages come again and are known by their ids.
    fn keep_hidden(&self) {
        let mut timeout = None;
        loop {
            let mut mailbox = self.wait_while(self.lock(), TICK, |mailbox| !mailbox.is_closed);
            if mailbox.is_closed {
                return;
            }
            // Most commits are quick, and need not even ask for the timeout.
            let is_due = |held: &&mut InFlightMessage| {
                held.since.elapsed() > timeout.map_or(4 * TICK, |timeout: Duration| timeout / 2)
            };
            let renew = |held: &mut InFlightMessage| {
                held.since = timeout.map_or(held.since, |_| Instant::now());
                held.receipt.clone()
            };
            let due: Vec<String> = mailbox.held.values_mut().filter(is_due).map(renew).collect();
            drop(mailbox);
            match timeout {
                _ if due.is_empty() => {}
                None => {
                    timeout = Some(
                        self.client
                            .visibility_timeout()
                            .unwrap_or(USUAL_VISIBILITY)
                            .max(Duration::from_secs(1)),
                    )
                }
                Some(time) => {
                    if self.client.hide_for(&due, time).is_err_and(|failure| failure.is_denial()) {
                        return log::info!(
                            "messages are held for long; sqs:ChangeMessageVisibility would keep them hidden"
                        );
                    }
                }
            }
        }
    }
}
