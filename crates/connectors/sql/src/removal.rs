//! What becomes of the rows that the source no longer has: they are deleted or marked, or their
//! versions end.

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
        at: i64,
    ) -> Result<()> {
        let Writer { plan, warehouse, load, .. } = self.writer;
        let (table, time) = (plan.table.quoted(), self.writer.time(at));
        let delete = format!("DELETE FROM {table} AS stored WHERE {is_gone}");
        let update = |assignments: String, open: &str| {
            format!(
                "UPDATE {table} AS stored SET {assignments} WHERE stored.{open} IS NULL AND {is_gone}"
            )
        };
        if !load.mode.keeps_history() {
            return match self.mark() {
                Some(mark) => {
                    self.retire(session, &update(format!("{mark} = {time}"), &mark)).map(drop)
                }
                None => self.delete(session, &delete),
            };
        }
        let [from, to] = self.writer.validity();
        if self.last_time == Some(at) {
            // These were begun in the same transaction, so they never held.
            let is_begun = format!("stored.{from} = {time} AND stored.{to} IS NULL");
            self.delete(session, &format!("{delete} AND {is_begun}"))?;
        }
        let earliest = warehouse.add_microseconds(&format!("stored.{from}"), "1");
        let mark = self.mark().map_or(String::new(), |mark| format!(", {mark} = {time}"));
        let end = format!(
            "{to} = CASE WHEN stored.{from} < {time} THEN {time} ELSE {earliest} END{mark}"
        );
        self.retire(session, &update(end, &to)).map(drop)
    }

    /// Removes the rows whose keys are staged, each with its time. A history has none such.
    pub fn remove_staged(&mut self, session: &mut dyn Session) -> Result<()> {
        let Writer { plan, warehouse, .. } = self.writer;
        let (table, same_key) = (plan.table.quoted(), same_key(&self.key));
        let columns = self.key.iter().copied().chain(plan.column(DELETED_AT));
        let keys = format!("(SELECT {} FROM {STAGE})", as_in_table(columns));
        let Some(mark) = self.mark() else {
            return self.delete(session, &warehouse.delete_using(&table, &keys, &same_key));
        };
        let (assignment, is_unmarked) =
            (format!("{mark} = winner.{mark}"), format!("{same_key} AND stored.{mark} IS NULL"));
        self.retire(session, &warehouse.update_from(&table, &assignment, &keys, &is_unmarked))
            .map(drop)
    }

    /// The column to set, if rows are marked.
    fn mark(&self) -> Option<String> {
        let column = self.writer.plan.column(DELETED_AT)?;
        (self.writer.load.mode.deletes() == Deletes::Mark).then(|| column.quoted())
    }

    fn delete(&mut self, session: &mut dyn Session, statement: &str) -> Result<()> {
        let removed_rows = self.retire(session, statement)?;
        self.written.effect.add(MergeEffect { removed_rows, ..MergeEffect::default() });
        Ok(())
    }

    /// Runs a statement that deletes, marks or ends rows, and counts them. An error abandons the
    /// transaction, and so undoes it.
    fn retire(&self, session: &mut dyn Session, statement: &str) -> Result<u64> {
        let count = session.change(statement)?;
        let risk = "these changes would delete rows, which may be those";
        match self.writer.sharer.filter(|_| count > 0) {
            Some(sharer) => Err(sharer.refusal(&self.writer.plan.table, risk)),
            None => Ok(count),
        }
    }
}
