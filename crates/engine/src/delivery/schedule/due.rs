//! Which queues are wanted, and how far each is to be delivered.

use std::collections::BTreeMap;

use skippr_connector::Lifetime;
use skippr_wal::{QueueId, State};

use super::{DeliveryTarget, Schedule};
use crate::delivery::stopped::OrphanCheck;

impl Schedule<'_> {
    /// In mid-pass, the queues that should have a turn now.
    pub fn due_queues(&mut self, state: &State) -> Vec<QueueId> {
        let (now, mut backlogs, mut is_free) = (self.now(), BTreeMap::new(), false);
        for (id, queue) in self.pipeline.undelivered(state) {
            if !self.stopped.contains(&id) && !self.wanted.contains_key(&id) && !self.is_down(&id) {
                *backlogs.entry(id.sink()).or_insert(0) += queue.bytes_in_wal();
                is_free |= !self.leases.is_taken(&id, queue, state);
            }
        }
        // Another process may have died with its rows undelivered.
        if self.due_at.is_none() && !backlogs.is_empty() {
            self.make_due_in(self.pipeline.buffer_time());
        }
        let mut has_recovery = false;
        for outage in self.outages.values_mut() {
            has_recovery |= outage.retry_at.take_if(|at| now >= *at).is_some();
        }
        let is_open = |id: &QueueId| {
            let outage = id.sink().and_then(|sink| self.outages.get(&sink));
            outage.is_none_or(|outage| outage.retry_at.is_none())
        };
        let retries =
            self.stopped.due_for_retry().filter(|id| is_open(id) && !self.wanted.contains_key(id));
        let mut due: Vec<QueueId> = retries.cloned().collect();
        let is_all_due = has_recovery
            || self.due_at.is_some_and(|at| now >= at)
            || (is_free && backlogs.values().any(|&bytes| bytes >= self.pipeline.buffer_bytes()))
            // The rows that it waits for may be in the WAL by now.
            || due.iter().any(|id| !self.stopped.has_failed(id));
        if is_all_due {
            let undelivered = self.pipeline.undelivered(state).map(|(id, _)| id);
            due.extend(undelivered.filter(|id| is_open(id) && !self.stopped.contains(id)));
            self.due_at = None;
        }
        if !due.is_empty() && self.pipeline.source.capabilities().lifetime != Lifetime::Bounded {
            self.judging = Some(OrphanCheck::MidPass);
        }
        due
    }

    pub fn want(&mut self, queues: Vec<QueueId>, state: &State) {
        // In a cluster the others keep adding rows, which are theirs to see to.
        let wants_all = self.is_finishing && self.pipeline.storage.worker().is_none();
        for id in queues {
            let goal = state
                .queue(&id)
                .filter(|_| !wants_all)
                .map_or(DeliveryTarget::EMPTY_QUEUE, DeliveryTarget::of);
            self.left_to_others.remove(&id);
            self.wanted.insert(id, goal);
        }
    }

    /// At the end of a pass. A table that has failed gets a turn only `with_failed`, and then even
    /// with no rows, to see whether it has been mended.
    pub fn want_all(&mut self, with_failed: bool, state: &State) {
        let undelivered = self.pipeline.undelivered(state).map(|(id, _)| id);
        let all = undelivered.chain(self.stopped.ids().cloned());
        let chosen = all.filter(|id| with_failed || !self.stopped.has_failed(id)).collect();
        self.left_to_others.clear();
        self.want(chosen, state);
    }

    pub fn look_again(&mut self) {
        self.wanted.append(&mut self.left_to_others);
    }
}
