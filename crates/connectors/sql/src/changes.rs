//! Applies a load of changes to its table, as sets of rows.

use std::ops::Range;

use arrow_array::{ArrayRef, RecordBatch};
use skippr_connector::Batches;
use skippr_connector::changes::{ChangeStep, NetChanges};
use skippr_connector::lineage::{DELETED_AT, VALID_FROM, VALID_TO};
use skippr_error::{Error, ErrorKind, Result};

use crate::by_index::{MANY_ROWS, looking_up};
use crate::constraints::FailedSteps;
use crate::merge::{as_in_table, same_key};
use crate::write::{SPARED, STAGE, VERSIONS, Writer, Written, arranged};
use crate::{MappedColumn, Session};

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
        let is_indexed = net.deleted.num_rows() + net.rows.num_rows() >= MANY_ROWS
            && self.has_key_index(session)?;
        if net.deleted.num_rows() > 0 {
            self.stage(session, &net.deleted, &[(DELETED_AT, net.deleted_at.clone())])?;
            looking_up(session, is_indexed, |session| self.remove_staged(session))?;
        }
        if self.writer.load.mode.keeps_history() {
            let goes_on = self.last_time.filter(|time| step.times().first() == Some(time));
            self.write_versions(session, &net, goes_on)?;
        } else {
            self.write_rows(session, &net, is_indexed)?;
        }
        if net.spared.num_rows() > 0 {
            self.need_temporary(session, SPARED)?;
            let key: Vec<MappedColumn> = self.key.iter().copied().cloned().collect();
            session.copy(SPARED, &key, arranged(in_slices(net.spared), &key))?;
        }
        if let Some(time) = net.swept_at {
            self.sweep(session, time)?;
        }
        self.last_time = step.times().last().copied();
        Ok(())
    }

    fn write_rows(
        &mut self,
        session: &mut dyn Session,
        net: &NetChanges,
        is_indexed: bool,
    ) -> Result<()> {
        let count = net.rows.num_rows();
        if !is_indexed || net.new_rows < MANY_ROWS / 2 {
            return self.upsert(session, net, 0..count, is_indexed);
        }
        // Updates come first, since they may free a unique value. The last row is left for a witness.
        let first_new = count - net.new_rows;
        self.upsert(session, net, 0..first_new, true)?;
        let is_copied = self.try_to_copy(session, net.rows.slice(first_new, net.new_rows - 1))?;
        self.upsert(session, net, if is_copied { count - 1 } else { first_new }..count, true)
    }

    /// Writes the rows at `places`. Those must start at 0 if any of them is partial.
    fn upsert(
        &mut self,
        session: &mut dyn Session,
        net: &NetChanges,
        places: Range<usize>,
        is_indexed: bool,
    ) -> Result<()> {
        let (start, count) = (places.start, places.len());
        if count == 0 {
            return Ok(());
        }
        let marks = [(DELETED_AT, net.rows_deleted_at.slice(start, count))];
        self.written.lost_nuls += self.stage(session, &net.rows.slice(start, count), &marks)?;
        let partial = net.partial.as_ref().filter(|_| start == 0);
        let (rows, most_updates) = (self.whole_rows(partial), is_indexed.then_some(count as u64));
        // The rows that were copied aside have no index.
        let effect = looking_up(session, is_indexed && partial.is_none(), |session| {
            self.writer.upsert(session, &rows, &self.key, "TRUE", most_updates)
        })?;
        self.written.effect.add(effect);
        Ok(())
    }

    /// `goes_on` is the time of a transaction that an earlier step has begun.
    fn write_versions(
        &mut self,
        session: &mut dyn Session,
        net: &NetChanges,
        goes_on: Option<i64>,
    ) -> Result<()> {
        if net.rows.num_rows() == 0 {
            return Ok(());
        }
        let (writer, rows) = (self.writer, self.whole_rows(net.partial.as_ref()));
        self.need_temporary(session, VERSIONS)?;
        let times =
            [(VALID_FROM, net.rows_changed_at.clone()), (VALID_TO, net.rows_deleted_at.clone())];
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
    pub fn need_temporary(&mut self, session: &mut dyn Session, name: &'static str) -> Result<()> {
        if self.writer.warehouse.traits().has_transactional_ddl && !self.temporaries.contains(&name)
        {
            self.writer.create_temporary(session, name)?;
            self.temporaries.push(name);
        }
        Ok(())
    }

    /// Stages `rows`, with the columns `more` beside theirs or in their place.
    pub fn stage(
        &self,
        session: &mut dyn Session,
        rows: &RecordBatch,
        more: &[(&str, ArrayRef)],
    ) -> Result<u64> {
        let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
        let named_columns = names.zip(rows.columns().iter().cloned());
        let named_columns =
            named_columns.filter(|(name, _)| more.iter().all(|(other, _)| other != name));
        let rows = RecordBatch::try_from_iter(named_columns.chain(more.iter().cloned()))
            .map_err(|cause| Error::state("cannot arrange the rows").cause(cause))?;
        let lost_nuls = self.writer.stage(session, in_slices(rows))?;
        session.analyze_temporary(STAGE, &self.key).map(|()| lost_nuls)
    }
}

/// A bulk loader encodes a batch at once, and its server is idle meanwhile.
pub(crate) fn in_slices(rows: RecordBatch) -> Batches<'static> {
    const ROWS: usize = 4096;
    let starts = (0..rows.num_rows()).step_by(ROWS);
    Box::new(starts.map(move |start| Ok(rows.slice(start, ROWS.min(rows.num_rows() - start)))))
}
