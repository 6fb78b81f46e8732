//! Applies a load of changes to its table, as sets of rows.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch};
use skippr_connector::changes::{NetChanges, PartialRows, UNSENT, no_row_to_update};
use skippr_drivers::literal;
use skippr_error::{Error, ErrorKind, Result};
use skippr_schema::Type;

use crate::contents::{MergeEffect, count};
use crate::merge::{as_in_table, same_key};
use crate::write::{KEPT, PLACE, STAGE, Writer, Written};
use crate::{MappedColumn, Session, list};

impl Writer<'_> {
    /// The source's order decides, so `order_by` plays no part.
    pub fn apply_changes(&self, session: &mut dyn Session) -> Result<Written> {
        let Some((primary_key, _)) = self.merging() else {
            let error = Error::config(format!("cannot apply changes to {}", self.plan.table));
            return Err(error.fix("set write_mode: merge; the changes wait in the WAL"));
        };
        let (key, mut all) = (self.key_columns(primary_key)?, Written::default());
        let applied = NetChanges::of_load(self.load, primary_key, |step| {
            self.apply_step(session, step, &key, &mut all)
        });
        applied.map(|()| all).map_err(|error| match error.kind {
            // A change cannot become a dead letter, since the table would then differ from the
            // source.
            ErrorKind::Data if error.fix.is_none() => {
                error.fix("alter the table so that it takes them; the changes wait in the WAL")
            }
            _ => error,
        })
    }

    fn apply_step(
        &self,
        session: &mut dyn Session,
        step: NetChanges,
        key: &[&MappedColumn],
        all: &mut Written,
    ) -> Result<()> {
        let table = self.plan.table.quoted();
        if step.truncates {
            all.effect.add(self.delete(session, &table, &format!("DELETE FROM {table}"))?);
        }
        if let Some(partial) = &step.partial {
            self.keep_stored_rows(session, partial, key)?;
        }
        if step.deleted.num_rows() > 0 {
            self.stage_batch(session, step.deleted)?;
            let keys = format!("(SELECT {} FROM {STAGE})", as_in_table(key.iter().copied()));
            let pairs = format!("{table} AS stored JOIN {keys} AS winner ON {}", same_key(key));
            let delete = self.warehouse.delete_using(&table, &keys, &same_key(key));
            all.effect.add(self.delete(session, &pairs, &delete)?);
        }
        if step.rows.num_rows() > 0 {
            all.lost_nuls += self.stage_batch(session, step.rows)?;
            all.effect.add(self.upsert(
                session,
                &self.whole_rows(step.partial.as_ref()),
                key,
                "TRUE",
            )?);
        }
        Ok(())
    }

    fn stage_batch(&self, session: &mut dyn Session, rows: RecordBatch) -> Result<u64> {
        self.stage(session, Box::new(std::iter::once(Ok(rows))))
    }

    /// Runs `statement`, which deletes the `rows`.
    fn delete(
        &self,
        session: &mut dyn Session,
        rows: &str,
        statement: &str,
    ) -> Result<MergeEffect> {
        let removed_rows = count(session, rows)?;
        if let Some(sharer) = self.sharer.filter(|_| removed_rows > 0) {
            return Err(sharer
                .refusal(&self.plan.table, "these changes would delete rows, which may be those"));
        }
        session.run(statement, &[]).map(|_| MergeEffect { removed_rows, ..MergeEffect::default() })
    }

    /// Copies aside the stored rows that partial updates build on, since a change of key deletes
    /// the old row.
    fn keep_stored_rows(
        &self,
        session: &mut dyn Session,
        partial: &PartialRows,
        key: &[&MappedColumn],
    ) -> Result<()> {
        let schema = partial.old_keys.schema();
        let old_keys = schema
            .fields()
            .iter()
            .map(|field| field.name().as_str())
            .zip(partial.old_keys.columns().to_vec());
        let rows = RecordBatch::try_from_iter(
            old_keys.chain([(UNSENT, Arc::new(partial.unsent.clone()) as ArrayRef)]),
        );
        self.stage_batch(
            session,
            rows.map_err(|cause| Error::state("cannot arrange the rows").cause(cause))?,
        )?;

        let unsent = self.stage_column(UNSENT, Type::String).quoted();
        let wanted = format!(
            "SELECT {}, {PLACE}, {unsent} FROM {STAGE} WHERE {unsent} IS NOT NULL",
            as_in_table(key.iter().copied())
        );
        let stored = list(&self.plan.columns, |column| format!("stored.{}", column.quoted()));
        let (table, same_key) = (self.plan.table.quoted(), same_key(key));
        let keep = format!(
            "INSERT INTO {KEPT} SELECT {stored}, winner.{PLACE}, winner.{unsent} \
             FROM {table} AS stored JOIN ({wanted}) AS winner ON {same_key}"
        );
        session.run(&self.warehouse.empty_temporary(KEPT), &[])?;
        session.run(&keep, &[])?;
        let found = count(session, &format!("(SELECT DISTINCT {PLACE} FROM {KEPT}) AS found"))?;
        match found as usize == partial.unsent.len() - partial.unsent.null_count() {
            true => Ok(()),
            false => Err(no_row_to_update(&self.plan.table.to_string())),
        }
    }

    /// A query for the staged rows, with their missing values taken from the rows that were copied
    /// aside.
    fn whole_rows(&self, partial: Option<&PartialRows>) -> String {
        let staged = as_in_table(&self.plan.columns);
        let Some(partial) = partial else { return format!("SELECT {staged} FROM {STAGE}") };
        let unsent = format!("kept.{}", self.stage_column(UNSENT, Type::String).quoted());
        let value = |column: &MappedColumn| {
            let (field, name) = (&column.field.name, column.quoted());
            let is_unsent = self.warehouse.contains(&unsent, &literal(&format!(",{field},")));
            match partial.columns.contains(field) {
                true => format!("CASE WHEN {is_unsent} THEN kept.{name} ELSE sent.{name} END"),
                false => format!("sent.{name}"),
            }
        };
        format!(
            "SELECT {} FROM (SELECT {staged}, {PLACE} FROM {STAGE}) AS sent \
             LEFT JOIN {KEPT} AS kept ON kept.{PLACE} = sent.{PLACE}",
            list(&self.plan.columns, value)
        )
    }
}
