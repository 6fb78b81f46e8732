//! Converts the stored columns whose fields have changed their types, before a load.

use skippr_connector::{Drift, Load};
use skippr_error::Result;
use skippr_schema::Type;
use skippr_wal::Replaced;

use crate::former::{Outdated, has_changed};
use crate::ledger::Ledger;
use crate::mapping::Mapping;
use crate::plan::{mapped, not_about_a_value};
use crate::standing::TableStatus;
use crate::swap::Swap;
use crate::{ColumnGeneration, MappedColumn, Session, Table, Warehouse, mend, one_off};

/// Where a column's values come from when it gets a new type.
pub enum NewValue {
    /// An expression over the table's row.
    Sql(String),
    /// The row of [`MAPPING`](crate::MAPPING) whose key is this expression.
    Mapped(String),
}

pub(crate) struct Retyper<'a> {
    pub warehouse: &'a dyn Warehouse,
    pub table: &'a Table,
    pub load: &'a Load<'a>,
    pub user_columns: &'a [String],
    /// See [`one_off::renews_table`].
    pub renews_table: bool,
}

impl Retyper<'_> {
    /// Returns the columns that are left to the load's own transaction, since it brings their
    /// values anew. A table that has drifted is not touched.
    pub fn convert_all(
        &self,
        session: &mut dyn Session,
        ledger: &Ledger,
    ) -> Result<Result<Vec<Outdated>, Drift>> {
        let Self { warehouse, table, load, .. } = *self;
        let is_transactional = warehouse.traits().has_transactional_ddl;
        if is_transactional {
            session.begin(&table.quoted())?;
        }
        let standing = TableStatus::read(session, Some(ledger), table, &load.history)?;
        if let Some(drift) = standing.inspection.drift {
            return Ok(Err(drift));
        }
        let has_load = standing.last_load >= load.id.sequence;
        let is_shared = standing.entries.iter().any(|entry| !entry.is_of_pipeline(&load.history));
        let mut renewed = Vec::new();
        let changed = mapped(&load.columns(), warehouse).into_iter();
        let before = session.columns(table)?.unwrap_or_default();
        let may_differ = |ours: &MappedColumn| match load.is_one_off {
            true => ours.clone().find_in(&before).is_some_and(|stored| stored.ty != ours.ty),
            false => has_changed(&ours.field, load.former_types()),
        };
        for mut ours in changed.filter(may_differ) {
            if !is_transactional {
                Swap::of(warehouse, table, &ours).resume(session, load, has_load)?;
            }
            let existing = session.columns(table)?.unwrap_or_default();
            let Some(stored) = ours.find_in(&existing).filter(|stored| {
                stored.filling != ColumnGeneration::Generated
                    && !self.user_columns.contains(&stored.name)
            }) else {
                continue;
            };
            let is_renewed = match load.replaces() {
                Some(Replaced::All) if stored.ty == ours.ty => continue,
                Some(Replaced::All) => true,
                Some(Replaced::Columns(names)) => names.contains(&ours.field.name),
                _ => false,
            };
            let widened = || Outdated::find_shared(warehouse, &ours, stored);
            let found = if self.renews_table {
                one_off::outdated_column(session, warehouse, table, &ours, stored)?
            } else if load.is_one_off {
                widened()
            } else {
                Outdated::find(warehouse, &ours, stored, load.former_types(), is_renewed)
                    .or_else(|| widened().filter(|_| is_shared))
            };
            let Some(column) = found else { continue };
            if is_renewed && !has_load {
                let column = Outdated { target: ours, ..column };
                if !(is_transactional && column.keeps_sql_type()) {
                    mend::refuse_obstacles(session, table, &column)
                        .map_err(|error| mend::unrenewed(session, table, &column, error))?;
                }
                renewed.push(column);
            } else if !(is_renewed && column.keeps_sql_type()) {
                self.convert(session, &column, has_load).map_err(|error| {
                    mend::unconverted(session, warehouse, table, &column, error)
                })?;
            }
        }
        if is_transactional {
            session.run("COMMIT", &[])?;
        }
        Ok(Ok(renewed))
    }

    fn convert(&self, session: &mut dyn Session, column: &Outdated, has_load: bool) -> Result<()> {
        let Self { warehouse, table, .. } = *self;
        let (target, name) = (&column.target, column.target.quoted());
        if let Some(alter) = warehouse.widen_in_place(&table.quoted(), target, column.latest_type())
        {
            return session.run(&alter, &[]).map(drop);
        }
        if !column.keeps_sql_type() {
            mend::refuse_obstacles(session, table, column)?;
        }
        session.keep_writers_out(table)?;
        let mapping = Mapping { warehouse, table, column };
        let is_cast = is_cast_exact(session, table, column)?;
        if !is_cast {
            mapping.stage(session, &types_to_try(column, has_load))?;
        }
        if column.keeps_sql_type() {
            session.run(&mapping.update(&name, &name), &[]).map_err(not_about_a_value)?;
        } else if warehouse.traits().has_transactional_ddl {
            let value = match is_cast {
                true => NewValue::Sql(format!("CAST({name} AS {})", target.ty)),
                false => NewValue::Mapped(mapping.key(&name)),
            };
            alter(session, table, column, &value)?;
        } else {
            let swap = Swap::of(warehouse, table, target);
            swap.convert(session, column, (!is_cast).then_some(&mapping))?;
        }
        if is_cast { Ok(()) } else { mapping.drop(session) }
    }
}

/// Gives the column its new type, in the open transaction.
pub(crate) fn alter(
    session: &mut dyn Session,
    table: &Table,
    Outdated { target, .. }: &Outdated,
    value: &NewValue,
) -> Result<()> {
    let statements = session.retyping(table, &target.name, &target.ty, value)?;
    statements.iter().try_for_each(|sql| session.run(sql, &[]).map(drop)).map_err(not_about_a_value)
}

/// Whether the warehouse's own cast converts each value that the column has.
pub(crate) fn is_cast_exact(
    session: &mut dyn Session,
    table: &Table,
    column: &Outdated,
) -> Result<bool> {
    let Some(condition) = column.cast_condition() else { return Ok(false) };
    let sql = format!("SELECT 'row' FROM {} WHERE NOT ({condition}) LIMIT 1", table.quoted());
    Ok(session.run(&sql, &[])?.is_empty())
}

/// Where the column's type stays, an earlier try may have converted its values, so the new type is
/// tried too. It comes first once the load has landed, since an older type might respell its rows.
fn types_to_try(column: &Outdated, has_load: bool) -> Vec<&Type> {
    let new = column.keeps_sql_type().then_some(&column.target.field.ty);
    let mut types: Vec<&Type> = column.from.iter().chain(new).collect();
    if has_load || new.is_none() {
        types.reverse();
    }
    types
}
