//! Applies a load of changes to its table, as sets of rows.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch};
use skippr_connector::changes::{ChangeStep, NetChanges, PartialRows, UNSENT, no_row_to_update};
use skippr_connector::lineage::{DELETED_AT, VALID_FROM, VALID_TO};
use skippr_drivers::literal;
use skippr_error::{Error, ErrorKind, Result};
use skippr_schema::Type;

use crate::constraints::FailedSteps;
use crate::contents::count;
use crate::merge::{as_in_table, same_key};
use crate::write::{KEPT, PLACE, SPARED, STAGE, VERSIONS, Writer, Written, arranged};
use crate::{MappedColumn, Session, list};

/// A load of changes on its way into its table, within one transaction.
#[derive(Clone)]
pub(crate) struct ChangeWriter<'a> {
    pub writer: &'a Writer<'a>,
    pub key: Vec<&'a MappedColumn>,
    pub written: Written,
    /// The time of the last change of the step before.
    pub last_time: Option<i64>,
    /// The temporary tables that have been made on demand.
    temporaries: Vec<&'static str>,
}

impl Writer<'_> {
    /// The source's order decides, so `order_by` plays no part. With `failed`, a step that the table
    /// refuses is halved.
    pub fn apply_changes(
        &self,
        session: &mut dyn Session,
        failed: Option<&FailedSteps>,
    ) -> Result<Written> {
        let Some((primary_key, _)) = self.merging() else {
            let error = Error::config(format!("cannot apply changes to {}", self.plan.table));
            return Err(error.fix("set write_mode: merge; the changes wait in the WAL"));
        };
        let mut changes = ChangeWriter {
            writer: self,
            key: self.key_columns(primary_key)?,
            written: Written::default(),
            last_time: None,
            temporaries: Vec::new(),
        };
        let applied = ChangeStep::each(self.load, |step| match failed {
            Some(failed) => changes.apply_in_order(session, &step, failed),
            None => changes.apply(session, &step),
        });
        applied.map(|()| changes.written).map_err(|error| match error.kind {
            // A change cannot become a dead letter, since the table would then differ from the
            // source.
            ErrorKind::Data if error.fix.is_none() => {
                error.fix("alter the table so that it takes them; the changes wait in the WAL")
            }
            _ => error,
        })
    }
}

impl ChangeWriter<'_> {
    pub fn apply(&mut self, session: &mut dyn Session, step: &ChangeStep) -> Result<()> {
        let (primary_key, _) = self.writer.merging().unwrap_or_default();
        let net = NetChanges::of(step, primary_key)?;
        if let Some(time) = net.truncated_at {
            self.remove_where(session, "TRUE", time)?;
        }
        if let Some(partial) = &net.partial {
            self.keep_stored_rows(session, partial)?;
        }
        if net.deleted.num_rows() > 0 {
            self.stage(session, &net.deleted, &[(DELETED_AT, net.deleted_at.clone())])?;
            self.remove_staged(session)?;
        }
        if net.rows.num_rows() > 0 {
            let goes_on = self.last_time.filter(|time| step.times().first() == Some(time));
            self.write_rows(session, &net, goes_on)?;
        }
        if net.spared.num_rows() > 0 {
            self.need_temporary(session, SPARED)?;
            let key: Vec<MappedColumn> = self.key.iter().copied().cloned().collect();
            session.copy(SPARED, &key, arranged(Box::new([Ok(net.spared)].into_iter()), &key))?;
        }
        if let Some(time) = net.swept_at {
            self.sweep(session, time)?;
        }
        self.last_time = step.times().last().copied();
        Ok(())
    }

    /// `goes_on` is the time of a transaction that an earlier step has begun.
    fn write_rows(
        &mut self,
        session: &mut dyn Session,
        net: &NetChanges,
        goes_on: Option<i64>,
    ) -> Result<()> {
        let (writer, rows) = (self.writer, self.whole_rows(net.partial.as_ref()));
        let deleted_at = net.rows_deleted_at.clone();
        if !writer.load.mode.keeps_history() {
            self.written.lost_nuls +=
                self.stage(session, &net.rows, &[(DELETED_AT, deleted_at)])?;
            self.written.effect.add(writer.upsert(session, &rows, &self.key, "TRUE")?);
            return Ok(());
        }
        self.need_temporary(session, VERSIONS)?;
        let times = [(VALID_FROM, net.rows_changed_at.clone()), (VALID_TO, deleted_at)];
        self.written.lost_nuls += self.stage(session, &net.rows, &times)?;
        if let Some(time) = goes_on {
            self.written.effect.add(writer.take_back(session, &rows, &self.key, time)?);
        }
        self.written.effect.add(writer.add_versions(session, &rows, &self.key)?);
        Ok(())
    }

    fn sweep(&mut self, session: &mut dyn Session, time: i64) -> Result<()> {
        self.need_temporary(session, SPARED)?;
        session.analyze_temporary(SPARED, &self.key)?;
        let is_gone = format!(
            "NOT EXISTS (SELECT 1 FROM (SELECT {} FROM {SPARED}) AS winner WHERE {})",
            as_in_table(self.key.iter().copied()),
            same_key(&self.key)
        );
        self.remove_where(session, &is_gone, time)?;
        session.run(&self.writer.warehouse.empty_temporary(SPARED), &[]).map(drop)
    }

    /// Most loads need few of them, and each one that is made leaves dead rows in a catalog.
    fn need_temporary(&mut self, session: &mut dyn Session, name: &'static str) -> Result<()> {
        if self.writer.warehouse.traits().has_transactional_ddl && !self.temporaries.contains(&name)
        {
            self.writer.create_temporary(session, name)?;
            self.temporaries.push(name);
        }
        Ok(())
    }

    /// Stages `rows`, with the columns `more` beside theirs or in their place.
    fn stage(
        &self,
        session: &mut dyn Session,
        rows: &RecordBatch,
        more: &[(&str, ArrayRef)],
    ) -> Result<u64> {
        let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
        let own = names.zip(rows.columns().iter().cloned());
        let own = own.filter(|(name, _)| more.iter().all(|(other, _)| other != name));
        let rows = RecordBatch::try_from_iter(own.chain(more.iter().cloned()))
            .map_err(|cause| Error::state("cannot arrange the rows").cause(cause));
        let lost_nuls = self.writer.stage(session, Box::new(std::iter::once(rows)))?;
        session.analyze_temporary(STAGE, &self.key).map(|()| lost_nuls)
    }

    /// Copies aside the stored rows that partial updates build on, since a change of key deletes
    /// the old row.
    fn keep_stored_rows(&mut self, session: &mut dyn Session, partial: &PartialRows) -> Result<()> {
        let writer = self.writer;
        self.need_temporary(session, KEPT)?;
        self.stage(session, &partial.old_keys, &[(UNSENT, Arc::new(partial.unsent.clone()))])?;
        let unsent = writer.stage_column(UNSENT, Type::String).quoted();
        let wanted = format!(
            "SELECT {}, {PLACE}, {unsent} FROM {STAGE} WHERE {unsent} IS NOT NULL",
            as_in_table(self.key.iter().copied())
        );
        let lacking = writer.plan.named(&Vec::from_iter(partial.columns.iter().cloned()));
        let [names, stored] = ["", "stored."].map(|row| {
            lacking.iter().map(|column| format!("{row}{}, ", column.quoted())).collect::<String>()
        });
        let is_current = match writer.load.mode.keeps_history() {
            true => format!(" AND stored.{} IS NULL", writer.validity()[1]),
            false => String::new(),
        };
        let keep = format!(
            "INSERT INTO {KEPT} ({names}{PLACE}, {unsent}) \
             SELECT {stored}winner.{PLACE}, winner.{unsent} \
             FROM {} AS stored JOIN ({wanted}) AS winner ON {}{is_current}",
            writer.plan.table.quoted(),
            same_key(&self.key)
        );
        session.run(&writer.warehouse.empty_temporary(KEPT), &[])?;
        session.run(&keep, &[])?;
        // A table with no unique key may have one row twice, and lack another.
        let found = count(session, &format!("(SELECT DISTINCT {PLACE} FROM {KEPT}) AS found"))?;
        match found as usize == partial.unsent.len() - partial.unsent.null_count() {
            true => Ok(()),
            false => Err(no_row_to_update(&writer.plan.table.to_string())),
        }
    }

    /// A subquery for the staged rows and their places, with their missing values taken from the
    /// rows that were copied aside.
    fn whole_rows(&self, partial: Option<&PartialRows>) -> String {
        let Writer { plan, warehouse, .. } = self.writer;
        let staged = format!("(SELECT {}, {PLACE} FROM {STAGE})", as_in_table(&plan.columns));
        let Some(partial) = partial else { return staged };
        let unsent = format!("kept.{}", self.writer.stage_column(UNSENT, Type::String).quoted());
        let value = |column: &MappedColumn| {
            let (field, name) = (&column.field.name, column.quoted());
            let is_unsent = warehouse.contains(&unsent, &literal(&format!(",{field},")));
            match partial.columns.contains(field) {
                true => {
                    format!("CASE WHEN {is_unsent} THEN kept.{name} ELSE sent.{name} END AS {name}")
                }
                false => format!("sent.{name}"),
            }
        };
        format!(
            "(SELECT {}, sent.{PLACE} FROM {staged} AS sent \
             LEFT JOIN {KEPT} AS kept ON kept.{PLACE} = sent.{PLACE})",
            list(&plan.columns, value)
        )
    }
}
