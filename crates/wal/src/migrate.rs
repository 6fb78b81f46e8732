//! Converts a state of format 1 or 2 to format 3.
//!
//! This happens in memory, each time that the log is replayed. Nothing is rewritten, so there is no
//! moment at which a kill could leave a state half migrated. The next snapshot is of format 3.

use skippr_schema::Schema;

use crate::checkpoint::{Checkpoint, CheckpointUpdate};
use crate::state::State;

/// Format 2 kept these records as checkpoints, under keys that no path can have.
const MESSAGE_IDS: &str = "//messages/";
const LEASES: &str = "//delivery/";

impl State {
    /// Call it on a state that has been read from a snapshot.
    pub(crate) fn migrate(&mut self) -> Result<(), &'static str> {
        for namespace in self.namespaces.values_mut() {
            namespace.schema.number_fields(&Schema::default());
        }
        self.begin_history();
        for prefix in [MESSAGE_IDS, LEASES] {
            for (key, record) in self.checkpoints.with_prefix(prefix) {
                self.checkpoints.remove(&key);
                self.put_old_record(&key, Some(&record))?;
            }
        }
        Ok(())
    }

    /// Applies a format 2 checkpoint update that stood for something else, such as message ids.
    /// Returns whether this update was of that kind.
    pub(crate) fn apply_old_update(
        &mut self,
        update: &CheckpointUpdate,
    ) -> Result<bool, &'static str> {
        let is_old = is_no_checkpoint(&update.key);
        if is_old {
            self.put_old_record(&update.key, update.to.as_ref())?;
        }
        Ok(is_old)
    }

    fn put_old_record(
        &mut self,
        key: &str,
        record: Option<&Checkpoint>,
    ) -> Result<(), &'static str> {
        // An old lease is dropped, since a worker of that release cannot continue in this release's
        // log.
        let Some(key) = key.strip_prefix(MESSAGE_IDS) else { return Ok(()) };
        match record
            .map(Checkpoint::read)
            .transpose()
            .map_err(|_| "the ids of messages are damaged")?
        {
            Some(block) => self.message_ids.insert(key.into(), block),
            None => self.message_ids.remove(key),
        };
        Ok(())
    }
}

fn is_no_checkpoint(key: &str) -> bool {
    key.starts_with(MESSAGE_IDS) || key.starts_with(LEASES)
}
