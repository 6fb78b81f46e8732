//! What the end of a turn means for its queue, for the queues that wait for it, and for its sink.

use skippr_connector::Orphans;
use skippr_error::{Error, ErrorKind};
use skippr_wal::{QueueId, SinkId, State, TableId};

use super::{Outage, Schedule};
use crate::delivery::job::{Job, Outcome};
use crate::delivery::stopped::OrphanVerdict;
use crate::events::Reporter;

impl Schedule<'_> {
    /// For a job that no worker will finish.
    pub fn abandon(&mut self, queue: &QueueId) {
        self.running.remove(queue);
    }

    pub fn record(&mut self, job: Job, outcome: Outcome, state: &State, reporter: &Reporter) {
        let Job { queue, sink, orphans, .. } = job;
        self.running.remove(&queue);
        // The end of a pass tries each table once more, so a turn from before it settles nothing.
        let is_stale = job.round != self.round && self.is_finishing;
        let is_halted = !self.wanted.contains_key(&queue) && orphans == Orphans::Wait;
        if !matches!(outcome, Outcome::SinkFailed { .. }) {
            self.outages.remove(&sink);
        }
        match outcome {
            Outcome::Idle => self.stopped.resume(&queue, false),
            Outcome::MovedOn { has_caught_up } => {
                self.stopped.resume(&queue, has_caught_up);
                (self.progress, self.has_delivered) = (self.progress + 1, true);
                if orphans != Orphans::Wait && self.is_finishing && !is_stale {
                    self.judging = None;
                } else if !is_halted {
                    self.want_followers(queue, state);
                }
            }
            Outcome::AwaitsParent(error) => {
                if !is_stale && job.progress == self.progress {
                    self.wanted.remove(&queue);
                }
                self.stopped.stop(queue, error, Some(OrphanVerdict::after(&orphans)));
            }
            Outcome::TableFailed(error) => {
                if !is_stale {
                    self.wanted.remove(&queue);
                }
                self.stopped.stop(queue, error, None);
            }
            Outcome::SinkFailed { error, is_in_doubt }
                if is_in_doubt
                    || (error.kind != ErrorKind::Retry && !self.pipeline.has_several_sinks()) =>
            {
                self.fail(error)
            }
            // The turn that is still under way will show whether the sink is down. This queue waits for it.
            Outcome::SinkFailed { .. } if self.running_at(&sink).next().is_some() => {
                self.crowded.insert(sink);
            }
            Outcome::SinkFailed { .. } if is_stale => {}
            Outcome::SinkFailed { error, .. } => self.pause(sink, error, reporter),
        }
        if !self.is_finishing {
            self.stopped.report_new(reporter);
        }
    }

    /// A queue that has moved on may be the parent that others wait for, or have made dead letters.
    fn want_followers(&mut self, moved: QueueId, state: &State) {
        let dead_letters = QueueId::from(TableId::DeadLetters);
        let has_letters = state.dead_letters.next_load() > 0
            && self.pipeline.sink_of(&dead_letters).is_some()
            && !self.stopped.contains(&dead_letters);
        let awaiting = self.stopped.ids().filter(|id| !self.stopped.has_failed(id)).cloned();
        let followers = awaiting.chain(has_letters.then_some(dead_letters)).chain([moved]);
        let new =
            followers.filter(|id| !self.wanted.contains_key(id) && !self.is_down(id)).collect();
        self.want(new, state);
    }

    pub(super) fn pause(&mut self, sink: SinkId, error: Error, reporter: &Reporter) {
        // Among several sinks, not even a wrong password ends the run.
        let error = Error { kind: ErrorKind::Retry, ..self.pipeline.blame(&sink, error) };
        if !self.is_finishing {
            reporter.warn(format!("{}; the rows wait in the WAL", error.summary()));
        }
        for queues in [&mut self.wanted, &mut self.left_to_others] {
            queues.retain(|id, _| id.sink().as_ref() != Some(&sink));
        }
        let mut backoff =
            self.outages.remove(&sink).map(|outage| outage.backoff).unwrap_or_default();
        let retry_at = Some(self.now() + backoff.next_pause());
        self.outages.insert(sink, Outage { error, retry_at, backoff });
    }
}
