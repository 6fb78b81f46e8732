//! Reads a table back, also while some of its columns have yet to follow their fields' types.

use skippr_columnar::arrow;
use skippr_connector::Batches;
use skippr_error::{Error, Result};
use skippr_schema::Schema;
use skippr_wal::{Replaced, TableQueue};

use crate::former::{Outdated, has_changed, is_nested};
use crate::plan::mapped;
use crate::swap::{Swap, find};
use crate::{Column, MappedColumn, Session, Table, Warehouse, infinity};

/// The table's rows under `schema`, or at `most` so many. `is_ahead` says that it has taken a load
/// which `queue` does not show as finished.
pub(crate) fn rows(
    mut session: Box<dyn Session>,
    warehouse: &dyn Warehouse,
    (table, existing): (&Table, &[Column]),
    schema: &Schema,
    queue: &TableQueue,
    is_ahead: bool,
    most: Option<u64>,
) -> Result<Batches<'static>> {
    let is_read_again = |name: &String| {
        queue.segments.iter().any(|segment| match &segment.replaces {
            Some(Replaced::Columns(names)) => names.contains(name),
            replaced => *replaced == Some(Replaced::All),
        })
    };
    let (mut columns, mut as_stored) = (mapped(schema, warehouse), schema.clone());
    columns.retain_mut(|column| {
        let stored = column.find_in(existing);
        let swap = Swap::of(warehouse, table, column);
        let next = find(existing, &swap.next).filter(|_| is_ahead);
        let Some(stored) = next.or(stored).or(find(existing, &swap.old)) else { return true };
        column.name.clone_from(&stored.name);
        let is_read_again = is_read_again(&column.field.name) && !is_ahead;
        let Some(outdated) = has_changed(&column.field, &queue.former_types)
            .then(|| Outdated::find(warehouse, column, stored, &queue.former_types, is_read_again))
            .flatten()
        else {
            return true;
        };
        if is_read_again {
            // These values have no conversion. The rows that wait in the WAL bring the new ones.
            return false;
        }
        // The new type reads JSON in either spelling, and the values may have been respelled.
        if !(outdated.keeps_sql_type() && (is_ahead || is_nested(&column.field.ty))) {
            (column.field.ty, column.ty) = (outdated.latest_type().clone(), stored.ty.clone());
            let fields = as_stored.fields.iter_mut();
            fields.filter(|field| field.name == column.field.name).for_each(|field| {
                field.ty = column.field.ty.clone();
            });
        }
        true
    });
    let has = |column: &MappedColumn| find(existing, &column.name).is_some();
    if warehouse.traits().has_infinity {
        infinity::unfold_siblings(&mut columns, has);
    }
    columns.retain(|column| has(column) || column.read_as.is_some());
    let batches = match most {
        None => session.select(table, &columns, &as_stored)?,
        Some(most) => {
            let some = format!("(SELECT * FROM {} LIMIT {most}) AS chosen", table.quoted());
            session.copy_out(table, &some, &columns, &as_stored)?
        }
    };
    if as_stored == *schema {
        return Ok(batches);
    }
    let (target, failure) = (arrow::schema(schema), format!("cannot read {table}"));
    Ok(Box::new(batches.map(move |rows| {
        arrow::conform(&rows?, &target).map_err(|cause| {
            Error::data(&failure)
                .cause(cause)
                .fix("run `skipprd sync --once`, which says how to fix it")
        })
    })))
}
