//! The quicker ways to apply a large step, where a unique index on the key vouches for them.
//!
//! Without it, an inserted row may be there already, and one update may change several rows.

use arrow_array::RecordBatch;
use skippr_error::{ErrorKind, Result};

use crate::Session;
use crate::changes::{ChangeWriter, in_slices};
use crate::write::arranged;

/// With fewer rows, the further statements cost as much as they save.
pub(crate) const MANY_ROWS: usize = 2000;

impl ChangeWriter<'_> {
    pub fn has_key_index(&self, session: &mut dyn Session) -> Result<bool> {
        let (plan, traits) = (self.writer.plan, self.writer.warehouse.traits());
        if !traits.indexes_keys
            || !traits.has_savepoints
            || self.writer.load.mode.keeps_history()
            || plan.columns.iter().any(|column| column.foreign_type.is_some())
        {
            return Ok(false);
        }
        let names: Vec<String> = self.key.iter().map(|column| column.name.clone()).collect();
        Ok(session.unique_keys(&plan.table)?.iter().any(|key| key.is_on(&names)))
    }

    /// Copies rows straight into the table. Returns false, with none written, if the table refuses
    /// that, as when it has one of their keys.
    pub fn try_to_copy(&mut self, session: &mut dyn Session, rows: RecordBatch) -> Result<bool> {
        let (plan, count) = (self.writer.plan, rows.num_rows() as u64);
        session.run("SAVEPOINT new_rows", &[])?;
        let rows = arranged(in_slices(rows), &plan.columns);
        let is_copied = match session.copy(&plan.table.quoted(), &plan.columns, rows) {
            Ok(lost_nuls) => {
                self.written.lost_nuls += lost_nuls;
                self.written.effect.added_rows += count;
                true
            }
            Err(error) if matches!(error.kind, ErrorKind::Data | ErrorKind::Config) => {
                session.run("ROLLBACK TO new_rows", &[]).map(|_| false)?
            }
            Err(error) => return Err(error),
        };
        session.run("RELEASE new_rows", &[]).map(|_| is_copied)
    }
}

/// Runs `work` so that, with `is_indexed`, its joins look each row up. A planner would rather read
/// the whole table for each statement of each step.
pub(crate) fn looking_up<T>(
    session: &mut dyn Session,
    is_indexed: bool,
    work: impl FnOnce(&mut dyn Session) -> Result<T>,
) -> Result<T> {
    if !is_indexed {
        return work(session);
    }
    session.join_by_index(true)?;
    let done = work(session)?;
    session.join_by_index(false).map(|()| done)
}
