//! Delivers all tables of a one-off load in one step, on the caller's thread.

use skippr_connector::{Load, Receipt, Sink};
use skippr_error::{Error, Result};
use skippr_wal::{QueueId, TableQueue};

use super::job::{Job, Outcome};
use super::{Workers, order};

impl Workers<'_> {
    /// Returns false if the sink has taken nothing, since it refuses some rows. Those are dead
    /// letters by then, and the caller may try again without them.
    pub(crate) fn deliver_together(&self, sink: &dyn Sink, must_be_empty: bool) -> Result<bool> {
        let (pipeline, committer) = (self.pipeline, self.committer);
        self.locate_tables()?;
        let queues: Vec<(QueueId, TableQueue)> = committer.read(|state| {
            pipeline.undelivered(state).map(|(id, queue)| (id, queue.clone())).collect()
        })?;
        let (mut jobs, mut planned) = (Vec::new(), Vec::new());
        for (id, queue) in queues {
            let (Some(sink_id), Some(namespace)) = (id.sink(), id.namespace()) else { continue };
            self.locate_new_table(namespace)?;
            self.bind(&sink_id)?;
            if queue.next_load() < queue.segments.len() {
                return Err(Error::data(format!(
                    "the input of {namespace} changed while it was read"
                ))
                .fix("run the command again"));
            }
            let mode = pipeline.mode_of(&id);
            let text_orders = order::text_orders(&id, &queue, &mode, pipeline, committer)?;
            self.plan(&id, &queue, &mode)?;
            let queue = committer.read(|state| state.queue(&id).cloned())?.unwrap_or(queue);
            planned.push(self.planned_load(&id, &queue, &mode, text_orders)?);
            jobs.push(Job::unscheduled(id, sink_id));
        }
        let loads: Vec<Load> =
            planned.iter().zip(&jobs).map(|(load, job)| load.as_load(&job.orphans)).collect();
        let receipts = self.when_free(|| sink.deliver_all(&loads, must_be_empty));
        let receipts = receipts.map_err(|error| pipeline.redact(error))?;
        let is_taken = receipts.iter().all(|(_, receipt)| matches!(receipt, Receipt::Taken { .. }));
        for (at, receipt) in receipts {
            if let Outcome::AwaitsParent(error) =
                self.act_on_receipt(&jobs[at], sink, &loads[at], receipt)?
            {
                return Err(error);
            }
        }
        Ok(is_taken)
    }
}
