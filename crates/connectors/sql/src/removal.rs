//! What becomes of the rows that the source no longer has: they are deleted, or marked.

use chrono::DateTime;
use skippr_connector::Deletes;
use skippr_connector::lineage::DELETED_AT;
use skippr_error::Result;
use skippr_schema::Type;

use crate::Session;
use crate::changes::ChangeWriter;
use crate::contents::MergeEffect;
use crate::merge::{as_in_table, same_key};
use crate::write::{STAGE, Writer};

impl Writer<'_> {
    /// SQL for a time in microseconds since 1970.
    pub fn time(&self, micros: i64) -> String {
        let time = DateTime::from_timestamp_micros(micros).unwrap_or_default();
        let ty = self.warehouse.column_type(&Type::Timestamp);
        format!("CAST('{}' AS {ty})", time.format("%Y-%m-%dT%H:%M:%S%.6f+00:00"))
    }
}

impl ChangeWriter<'_> {
    /// Removes each row `stored` for which `is_gone` holds.
    pub fn remove_where(
        &mut self,
        session: &mut dyn Session,
        is_gone: &str,
        time: i64,
    ) -> Result<()> {
        let (table, time) = (self.writer.plan.table.quoted(), self.writer.time(time));
        let statement = match self.mark() {
            Some(mark) => format!(
                "UPDATE {table} AS stored SET {mark} = {time} \
                 WHERE stored.{mark} IS NULL AND {is_gone}"
            ),
            None => format!("DELETE FROM {table} AS stored WHERE {is_gone}"),
        };
        self.remove(session, &statement)
    }

    /// Removes the rows whose keys are staged, each with its time.
    pub fn remove_staged(&mut self, session: &mut dyn Session) -> Result<()> {
        let Writer { plan, warehouse, .. } = self.writer;
        let (table, same_key) = (plan.table.quoted(), same_key(&self.key));
        let columns = self.key.iter().copied().chain(plan.column(DELETED_AT));
        let keys = format!("(SELECT {} FROM {STAGE})", as_in_table(columns));
        let statement = match self.mark() {
            Some(mark) => warehouse.update_from(
                &table,
                &format!("{mark} = winner.{mark}"),
                &keys,
                &format!("{same_key} AND stored.{mark} IS NULL"),
            ),
            None => warehouse.delete_using(&table, &keys, &same_key),
        };
        self.remove(session, &statement)
    }

    /// The column to set, if rows are marked.
    fn mark(&self) -> Option<String> {
        let column = self.writer.plan.column(DELETED_AT)?;
        (self.writer.load.mode.deletes() == Deletes::Mark).then(|| column.quoted())
    }

    /// An error abandons the transaction, and so undoes the statement.
    fn remove(&mut self, session: &mut dyn Session, statement: &str) -> Result<()> {
        let count = session.change(statement)?;
        if let Some(sharer) = self.writer.sharer.filter(|_| count > 0) {
            let risk = "these changes would delete rows, which may be those";
            return Err(sharer.refusal(&self.writer.plan.table, risk));
        }
        let removed_rows = if self.mark().is_some() { 0 } else { count };
        self.written.effect.add(MergeEffect { removed_rows, ..MergeEffect::default() });
        Ok(())
    }
}
