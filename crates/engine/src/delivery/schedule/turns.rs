//! Hands out turns at the wanted queues, within the count of loads that a sink takes at once.

use std::time::{Duration, Instant};

use skippr_connector::Orphans;
use skippr_wal::{QueueId, SinkId, State};

use super::{SLOW_TURN, Schedule};
use crate::delivery::job::Job;

/// At a queue that another process is delivering.
const NEXT_LOOK: Duration = Duration::from_secs(2);

impl Schedule<'_> {
    fn max_turns(&self, sink: &SinkId) -> usize {
        let most =
            self.pipeline.sink_for(sink).map_or(0, |sink| sink.capabilities().concurrent_loads);
        match self.crowded.contains(sink) {
            _ if self.inspecting.contains_key(sink) => 0,
            true => 1,
            false => most,
        }
    }

    pub fn needs_worker(&self, sink: &SinkId, may_have_several: bool) -> bool {
        let is_slow =
            |(_, began): (_, &Instant)| may_have_several && self.now() >= *began + SLOW_TURN;
        self.running_at(sink).count() < self.max_turns(sink) && self.running_at(sink).all(is_slow)
    }

    /// The job counts as running from here on, until [`Schedule::record`] is told of it.
    pub fn next_job(&mut self, sink: &SinkId, state: &State) -> Option<Job> {
        if self.running_at(sink).count() >= self.max_turns(sink) {
            return None;
        }
        let (queue, orphans) = match self.next_wanted(sink, state) {
            Some(queue) => (queue, Orphans::Wait),
            // A load that is under way may bring the parent rows.
            None if self.running_at(sink).any(|(id, _)| !self.stopped.has_failed(id)) => {
                return None;
            }
            None => {
                // Nothing is left to try it with, so it no longer counts as failing.
                if self.outages.get(sink).is_some_and(|outage| outage.retry_at.is_none())
                    && self.running_at(sink).next().is_none()
                {
                    self.outages.remove(sink);
                }
                let judging = self.judging.filter(|_| !self.outages.contains_key(sink))?;
                self.stopped.next_to_judge(sink, judging, state)?
            }
        };
        self.running.insert(queue.clone(), self.now());
        let (sink, pass) = (sink.clone(), self.stopped.pass.clone());
        Some(Job { queue, sink, orphans, pass, round: self.round, progress: self.progress })
    }

    /// Tables that have stopped come last and leave one worker free, so that the others do not wait
    /// for their timeouts.
    fn next_wanted(&mut self, sink: &SinkId, state: &State) -> Option<QueueId> {
        let retries = self.running_at(sink).filter(|(id, _)| self.stopped.contains(id)).count();
        let may_retry = retries == 0 || retries + 1 < self.max_turns(sink);
        loop {
            let open = self.wanted.iter().filter(|(id, _)| {
                id.sink().as_ref() == Some(sink) && !self.running.contains_key(id)
            });
            let working = open.clone().find(|(id, _)| !self.stopped.contains(id));
            let (id, &goal) = working.or_else(|| open.clone().next().filter(|_| may_retry))?;
            let (id, is_stopped) = (id.clone(), working.is_none());
            match state.queue(&id) {
                Some(queue) if !goal.is_met(queue) && self.leases.is_taken(&id, queue, state) => {
                    self.left_to_others.insert(id.clone(), goal);
                    self.stopped.postpone(&id, NEXT_LOOK);
                    self.make_due_in(NEXT_LOOK);
                }
                Some(queue) if is_stopped || (queue.next_load() > 0 && !goal.is_met(queue)) => {
                    return Some(id);
                }
                _ => {}
            }
            self.wanted.remove(&id);
        }
    }
}
