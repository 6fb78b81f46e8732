//! The loads of `skipprd load`: several tables in one transaction, from a state that knows nothing
//! of what they hold.

use skippr_connector::{Load, Orphans, Receipt, SinkNotice, has_rows_already};
use skippr_error::Result;
use skippr_schema::Type;
use skippr_wal::Replaced;

use crate::former::Outdated;
use crate::plan::Plan;
use crate::sink::blame;
use crate::standing::has_rows;
use crate::{Column, MappedColumn, Session, Table, Warehouse, quote, table_of, transaction};

/// See [`Sink::deliver_all`](skippr_connector::Sink::deliver_all).
pub(crate) fn deliver_all(
    warehouse: &dyn Warehouse,
    loads: &[Load],
    must_be_empty: bool,
) -> Result<Vec<(usize, Receipt)>> {
    let (mut taken, mut refused) = (Vec::new(), Vec::new());
    warehouse.in_one_transaction(&mut |session| {
        for load in loads.iter().filter(|_| must_be_empty) {
            let table = table_of(warehouse, &load.id.table);
            if has_rows(session, &table)? {
                return Err(has_rows_already(table));
            }
        }
        // A table may refer to one that comes after it. Its rows are orphans only if they still
        // have no parent once no other table can be loaded.
        let (mut waiting, mut orphans) = (Vec::from_iter(0..loads.len()), Orphans::Wait);
        while !waiting.is_empty() && refused.is_empty() {
            let taken_before = taken.len();
            for at in std::mem::take(&mut waiting) {
                let load = Load { orphans: orphans.clone(), ..loads[at].clone() };
                let receipt = transaction::deliver(warehouse, session, &load).map_err(|error| {
                    blame("load into", &table_of(warehouse, &load.id.table), error)
                })?;
                session.run("ROLLBACK", &[])?;
                match receipt {
                    Receipt::Taken { .. } => taken.push((at, receipt)),
                    Receipt::Awaits(_) if orphans == Orphans::Wait => waiting.push(at),
                    other => refused.push((at, other)),
                }
            }
            if taken.len() == taken_before {
                orphans = Orphans::Refuse;
            }
        }
        Ok(refused.is_empty())
    })?;
    Ok(if refused.is_empty() { taken } else { refused })
}

/// Whether the load gives the table its own columns, as if it made it anew.
pub(crate) fn renews_table(load: &Load, user_columns: Option<&[String]>) -> bool {
    load.is_one_off && load.replaces() == Some(&Replaced::All) && user_columns == Some(&[])
}

/// `None` for a type that inference never chooses, and so someone has given the column on purpose.
fn inferred_type(warehouse: &dyn Warehouse, stored: &Column) -> Option<Type> {
    use Type::*;
    let inferred = [Boolean, Long, Double, String, Date, Time, Timestamp, TimestampNtz, Uuid, Json];
    let plain = inferred.into_iter().find(|ty| warehouse.column_type(ty) == stored.ty);
    plain.or_else(|| warehouse.nested_type(&stored.ty))
}

/// A column of a renewed table that is to get another type. One that a view needs may hold the
/// rows as it is.
pub(crate) fn outdated_column(
    session: &mut dyn Session,
    warehouse: &dyn Warehouse,
    table: &Table,
    ours: &MappedColumn,
    stored: &Column,
) -> Result<Option<Outdated>> {
    let Some(from) = inferred_type(warehouse, stored) else { return Ok(None) };
    let can_stay = !ours.is_respelled_in(stored);
    if can_stay && !session.obstacles(table, &ours.name, &ours.ty, None)?.is_empty() {
        return Ok(None);
    }
    Ok(Some(Outdated { target: ours.clone(), stored: stored.clone(), from: vec![from] }))
}

/// Drops the columns of a renewed table that the new rows lack, unless something depends on them.
pub(crate) fn drop_unused_columns(
    session: &mut dyn Session,
    warehouse: &dyn Warehouse,
    plan: &Plan,
    load: &Load,
) -> Result<()> {
    let table = &plan.table;
    let with_defaults = session.defaults(table)?;
    for stored in session.columns(table)?.unwrap_or_default() {
        let is_used = plan.columns.iter().any(|column| column.name == stored.name)
            || load.schema.fields.iter().any(|field| field.name == stored.name)
            || with_defaults.iter().any(|row| row.first() == Some(&stored.name))
            || stored.is_required
            || stored.filling != Default::default();
        if is_used {
            continue;
        }
        if inferred_type(warehouse, &stored).is_some()
            && session.obstacles(table, &stored.name, &stored.ty, None)?.is_empty()
        {
            let name = quote(&stored.name);
            session.run(&format!("ALTER TABLE {} DROP COLUMN {name}", table.quoted()), &[])?;
        } else {
            (load.notify)(SinkNotice::Warning(format!(
                "the new rows lack \"{}\", which stays as a column of nulls, since it has a type of \
                 your choosing or something depends on it",
                stored.name
            )));
        }
    }
    Ok(())
}
