//! The engine's end of one pass over a queue.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use skippr_connector::adapters::queue::{Message, Queue};
use skippr_error::Result;
use skippr_wal::Durable;

use super::client::Client;
use super::envelope::Envelope;
use super::receivers::{Plan, ReceiverState, Receivers, SAMPLE_VISIBILITY};

const MAX_UNDELETABLE: usize = 100_000;

pub(super) struct Reader {
    receivers: Arc<Receivers>,
    namespace: String,
    envelope: Envelope,
}

impl Reader {
    pub fn start(
        client: Arc<Client>,
        plan: Plan,
        namespace: String,
        envelope: Envelope,
    ) -> Result<Self> {
        let reader =
            Self { receivers: Arc::new(Receivers::new(client, plan)), namespace, envelope };
        reader.receivers.start().map(|()| reader)
    }
}

impl Queue for Reader {
    fn namespace(&self) -> &str {
        &self.namespace
    }

    fn batch_bytes(&self) -> u64 {
        self.receivers.plan.batch_bytes
    }

    fn receive(&mut self, patience: Duration) -> Result<Option<Vec<Message>>> {
        let (receivers, mut mailbox) = (&self.receivers, self.receivers.lock());
        mailbox.asked_at = Instant::now();
        receivers.changed.notify_all();
        // A FIFO group shows its next messages only once the held ones are deleted.
        let has_ended = |mailbox: &ReceiverState| {
            mailbox.is_dry
                && mailbox.polls == 0
                && (mailbox.held.is_empty() || receivers.plan.is_sample)
        };
        let mut mailbox = receivers.wait_while(mailbox, patience, |mailbox| {
            mailbox.waiting.is_empty() && mailbox.failure.is_none() && !has_ended(mailbox)
        });
        let waiting = std::mem::take(&mut mailbox.waiting);
        match &mailbox.failure {
            Some(error) if waiting.is_empty() => Err(error.clone()),
            None if waiting.is_empty() && has_ended(&mailbox) => Ok(None),
            _ => Ok(Some(
                waiting
                    .into_iter()
                    .map(|(id, body)| self.envelope.open(id, body, &mut mailbox.warnings))
                    .collect(),
            )),
        }
    }

    fn delete(&mut self, handles: &[String], _: &Durable) -> Result<bool> {
        let mut mailbox = self.receivers.lock();
        let has_news = handles.iter().any(|id| !mailbox.undeletable.contains(id));
        let ids: HashMap<String, &String> =
            handles.iter().filter_map(|id| Some((mailbox.held.remove(id)?.receipt, id))).collect();
        drop(mailbox);
        let refused = self.receivers.client.delete(&Vec::from_iter(ids.keys().cloned()))?;
        let mut mailbox = self.receivers.lock();
        if has_news {
            (mailbox.active_at, mailbox.is_dry) = (Instant::now(), false);
        }
        if mailbox.undeletable.len() > MAX_UNDELETABLE {
            mailbox.undeletable.clear();
        }
        for refusal in &refused {
            mailbox.undeletable.extend(ids.get(&refusal.receipt).map(|id| (*id).clone()));
            mailbox.warnings.push(format!(
                "SQS did not delete a message that has landed ({}); it will not land again",
                refusal.code
            ));
        }
        Ok(refused.is_empty())
    }

    fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.receivers.lock().warnings)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let (receivers, mut mailbox) = (&self.receivers, self.receivers.lock());
        mailbox.is_closed = true;
        receivers.changed.notify_all();
        let is_sample = receivers.plan.is_sample;
        let held = std::mem::take(
            &mut receivers
                .wait_while(mailbox, SAMPLE_VISIBILITY, |mailbox| is_sample && mailbox.polls > 0)
                .held,
        );
        let latest = held.values().map(|message| message.since).max();
        let receipts: Vec<String> = held.into_values().map(|message| message.receipt).collect();
        if receivers.client.hide_for(&receipts, Duration::ZERO).is_err() && is_sample {
            // So that a sync right after this finds them.
            std::thread::sleep(
                latest.map_or(Duration::ZERO, |since| {
                    SAMPLE_VISIBILITY.saturating_sub(since.elapsed())
                }),
            );
        }
    }
}
