//! What a turn does for a lake, whose files others may be reading and which cannot be edited.

use std::time::Duration;

use skippr_connector::Lake;
use skippr_error::{Error, Result};
use skippr_wal::{QueueId, State};

use super::Workers;
use crate::events::Event;
use crate::fold;

/// How long the files of a lake stay as they are for those who have begun to read them.
const READERS_WAIT: Duration = Duration::from_secs(10);

impl Workers<'_> {
    /// Leaves the queue with a load that only adds and removes files.
    pub(super) fn prepare_lake(&self, id: &QueueId, lake: &dyn Lake) -> Result<()> {
        let (pipeline, committer) = (self.pipeline, self.committer);
        let is_taken =
            |state: &State| state.queue(id).is_some_and(|it| self.leases.is_taken(id, it, state));
        if committer.read(is_taken)? {
            return Ok(());
        }
        fold::catch_up(pipeline, committer, id)?;
        if !committer.read(|state| fold::needs_repartition(pipeline, state, id))? {
            return Ok(());
        }
        let (namespace, columns) = (id.namespace().unwrap_or_default(), self.retyped_columns(id)?);
        let approve = |objects, bytes| match lake.is_in_bucket() && !self.options.allow_rewrite {
            true => Err(self.costly_rewrite(namespace, &columns, objects, bytes)),
            false => Ok(()),
        };
        let progress = |done, files| {
            let (namespace, columns) = (namespace.into(), columns.clone());
            self.reporter.emit(Event::FilesRewritten { namespace, columns, done, files })
        };
        fold::repartition(pipeline, committer, id, lake, approve, progress)
    }

    pub(super) fn retyped_columns(&self, id: &QueueId) -> Result<Vec<String>> {
        self.committer.read(|state| {
            state.queue(id).iter().flat_map(|queue| queue.former_types.keys().cloned()).collect()
        })
    }

    pub(super) fn costly_rewrite(
        &self,
        namespace: &str,
        columns: &[String],
        objects: usize,
        bytes: u64,
    ) -> Error {
        let ending = if objects == 1 { "" } else { "s" };
        let size = match bytes {
            ..1_000_000 => format!("{bytes} bytes"),
            1_000_000..1_000_000_000 => format!("{:.1} MB", bytes as f64 / 1e6),
            _ => format!("{:.1} GB", bytes as f64 / 1e9),
        };
        Error::config(format!(
            "the rows of {namespace} wait in the WAL, since \"{}\" has a new type",
            columns.join("\", \"")
        ))
        .cause(format!(
            "up to {objects} object{ending} of {size} must be written again, which costs money \
             and fires the bucket's notifications"
        ))
        .fix(format!(
            "allow it with `skipprd sync -p {} --once --allow-rewrite`",
            self.pipeline.name
        ))
    }

    pub(super) fn await_readers(&self) {
        let until = self.now() + READERS_WAIT;
        while self.pipeline.storage.has_readers() && self.now() < until {
            self.pipeline.clock.park(Duration::from_millis(50));
        }
    }
}
