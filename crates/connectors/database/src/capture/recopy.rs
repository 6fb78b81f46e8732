//! Reads a table from a snapshot, to take the place of what has landed of it.

use skippr_connector::changes::{ChangeBatch, Operation, RowChange};
use skippr_connector::{Deletes, Reread, Urgency, WriteMode};
use skippr_error::{Error, Result};

use super::checkpoints::LOG_KEY;
use super::outlet::Outlet;
use super::scan::Scan;
use super::source::now;
use super::table::Table;
use super::{Captured, Effect, Snapshot};
use crate::parallel::read_side_by_side;
use crate::ranges::KeyRange;
use crate::{Batch, Builder, Column};

/// How a copy is handed over.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Rows,
    /// With [`Operation::Present`], only the key is read.
    Changes(Operation),
}

impl Scan<'_> {
    /// The stream must stand at the snapshot's position.
    pub(super) fn copy_stale_tables(&mut self, mut snapshot: Snapshot) -> Result<()> {
        for index in 0..self.tables.len() {
            let table = &mut self.tables[index];
            let Some(stale) = table.stale.take() else { continue };
            let only_keys = stale.effect == Effect::Deleted && table.mode != WriteMode::Append;
            let what = if only_keys { "its keys are compared" } else { "it is copied again" };
            self.outlet.warn(format!("{}: {}, so {what}", table.namespace(), stale.reason))?;
            let operation = match table.mode {
                WriteMode::Append => Operation::Insert,
                _ if only_keys => Operation::Present,
                _ => Operation::Read,
            };
            self.copy_whole(index, Form::Changes(operation), &mut snapshot)?;
        }
        Ok(())
    }

    /// Copies the chosen tables without moving the stream. If that has a gap, it starts anew, and
    /// the next sync copies the other tables.
    pub(super) fn reload(&mut self, reread: &Reread) -> Result<()> {
        let Some(position) = self.progress.position else {
            return Err(Error::config("the log has not been followed yet").fix(format!(
                "run `skipprd sync -p {} --once`, which copies each table",
                self.context.pipeline_name
            )));
        };
        let has_gap = self.session.gap(position)?.is_some();
        self.take_stock(true)?;
        if has_gap {
            self.start_log()?;
            self.leave_behind(|_| true)?;
        }
        let is_chosen = |table: &Table| {
            table.captured.is_some() && (reread.is_chosen)(&table.input.name, table.namespace())
        };
        self.tables.retain(is_chosen);
        if self.tables.is_empty() {
            return Ok(());
        }
        let mut snapshot = self.snapshot()?;
        for index in 0..self.tables.len() {
            let form = match self.tables[index].mode {
                WriteMode::Append => Form::Changes(Operation::Insert),
                _ if reread.drops_missing || self.tables[index].mode.is_mirror() => Form::Rows,
                WriteMode::Merge { deletes: Deletes::Ignore, .. } => Form::Rows,
                _ => Form::Changes(Operation::Read),
            };
            self.copy_whole(index, form, &mut snapshot)?;
            self.outlet.finish_input(&self.tables[index].input);
            self.outlet.save(LOG_KEY, &self.progress)?;
            self.outlet.commit(Urgency::Commit)?;
        }
        Ok(())
    }

    fn copy_whole(&mut self, index: usize, form: Form, snapshot: &mut Snapshot) -> Result<()> {
        let (table, order) = (&self.tables[index], &mut self.progress.order);
        if form == Form::Changes(Operation::Insert) {
            signal(table, Operation::Truncate, self.outlet, order)?;
        }
        let copied =
            read_ranges(table, &[KeyRange::default()], form, snapshot, self.outlet, Some(order));
        self.confirm_copy(index, copied)?;
        let table = &mut self.tables[index];
        if matches!(form, Form::Changes(Operation::Read | Operation::Present)) {
            signal(table, Operation::Sweep, self.outlet, &mut self.progress.order)?;
        }
        table.captured.iter_mut().for_each(|captured| captured.has_older_rows = false);
        if form != Form::Changes(Operation::Present) {
            table.captured = Some(Captured {
                fences: vec![snapshot.position],
                ..Captured::of(&table.definition, &table.own_key)
            });
        }
        self.save(index)
    }
}

/// Changes are numbered on from `order`, and with none they all have 0.
pub(super) fn read_ranges(
    table: &Table,
    ranges: &[KeyRange],
    form: Form,
    snapshot: &mut Snapshot,
    outlet: &mut Outlet,
    mut order: Option<&mut i64>,
) -> Result<()> {
    let (reader, read_at) = (&*snapshot.readers[0], now());
    let columns = match form {
        Form::Changes(Operation::Present) => table
            .definition
            .key
            .iter()
            .map(|name| reader.quote(name))
            .collect::<Vec<_>>()
            .join(", "),
        _ => "*".into(),
    };
    let query = |range: &KeyRange| {
        let condition = range.condition(reader).map_or(String::new(), |it| format!(" WHERE {it}"));
        format!("SELECT {columns} FROM {}{condition}", table.quoted(reader))
    };
    let queries: Vec<String> = ranges.iter().map(query).collect();
    read_side_by_side(&mut snapshot.readers, &queries, &mut |_, batch| {
        warn_of(&batch, table, outlet)?;
        let rows = batch.whole()?;
        let Form::Changes(operation) = form else { return outlet.rows(&table.input, &rows) };
        let change = |_| numbered(operation, read_at, order.as_deref_mut());
        let changes = (0..rows.num_rows()).map(change).collect();
        outlet.changes(&table.input, &ChangeBatch { rows, changes })
    })
}

pub(super) fn warn_of(batch: &Batch, table: &Table, outlet: &Outlet) -> Result<()> {
    batch
        .warnings
        .iter()
        .try_for_each(|warning| outlet.warn(format!("{}: {warning}", table.namespace())))
}

/// Hands over a change that has no values.
fn signal(table: &Table, operation: Operation, outlet: &mut Outlet, order: &mut i64) -> Result<()> {
    let columns: Vec<Column> = table.definition.columns.clone();
    let mut builder = Builder::new(columns);
    builder.values.iter_mut().for_each(|values| values.null());
    builder.end_row();
    let changes = vec![numbered(operation, now(), Some(order))];
    outlet.changes(&table.input, &ChangeBatch { rows: builder.finish()?.rows, changes })
}

fn numbered(operation: Operation, changed_at: i64, last: Option<&mut i64>) -> RowChange {
    let order = last.map_or(0, |last| {
        *last += 1;
        *last
    });
    RowChange { operation, order, changed_at, unsent: Vec::new() }
}
