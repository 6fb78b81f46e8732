//! Gives columns a new type with no conversion, in a load that brings their values anew.

use skippr_connector::{Load, SinkNotice};
use skippr_error::Result;
use skippr_schema::names::first_free;
use skippr_schema::{Field, Type};
use skippr_wal::Replaced;

use crate::former::Outdated;
use crate::merge::{as_in_table, same_key};
use crate::retype::{NewValue, alter};
use crate::swap::{Swap, find};
use crate::write::{STAGE, Writer};
use crate::{Column, MappedColumn, Session, Warehouse, mend, order, quote};

impl Writer<'_> {
    /// Saves the old values of the rows that this load will not overwrite, such as those that the
    /// source has deleted. Returns each column that had some, with the column that keeps them.
    pub fn keep_old_values(&self, session: &mut dyn Session) -> Result<Vec<[String; 2]>> {
        let (table, renewed) = (self.plan.table.quoted(), &self.plan.renewed);
        if renewed.is_empty() || self.load.replaces() == Some(&Replaced::All) {
            return Ok(Vec::new());
        }
        if let Some(sharer) = self.sharer {
            let risk = "a column is being read again, which would take the values of those";
            return Err(sharer.refusal(&self.plan.table, risk));
        }
        let (primary_key, order_by) = self.merging().unwrap_or_default();
        let key = self.key_columns(primary_key)?;
        let mut order = self.plan.named(order_by);
        order.retain(|part| {
            renewed.iter().all(|column| column.target.field.name != part.field.name)
                && !primary_key.contains(&part.field.name)
        });
        self.stage(session, self.load.all_batches())?;
        let staged = as_in_table(key.iter().chain(&order).copied());
        let staged = format!("(SELECT {staged} FROM {STAGE})");
        // A history overwrites no version.
        let overwrites = match self.load.mode.keeps_history() {
            true => "FALSE".into(),
            false => format!("{} AND {}", same_key(&key), order::is_no_older(self, &order)),
        };

        let mut kept = Vec::new();
        for column in renewed {
            let (Outdated { target, stored, .. }, name) = (column, column.target.quoted());
            if !self.warehouse.traits().has_transactional_ddl {
                // The old column itself keeps what is left, once the new one has been swapped in.
                let clear = format!("{name} = NULL");
                session
                    .run(&self.warehouse.update_from(&table, &clear, &staged, &overwrites), &[])?;
                continue;
            }
            let is_left = format!(
                "stored.{name} IS NOT NULL \
                 AND NOT EXISTS (SELECT 1 FROM {staged} AS winner WHERE {overwrites})"
            );
            let any = format!("SELECT 'row' FROM {table} AS stored WHERE {is_left} LIMIT 1");
            if session.run(&any, &[])?.is_empty() {
                continue;
            }
            let existing = session.columns(&self.plan.table)?.unwrap_or_default();
            let spare = spare_name(
                self.warehouse,
                self.load,
                &target.field,
                column.latest_type(),
                &existing,
            );
            let definition = format!("{} {}", quote(&spare), stored.ty);
            session.run(&self.warehouse.add_column(&table, &definition), &[])?;
            let save = format!("{} = stored.{name}", quote(&spare));
            session.run(&format!("UPDATE {table} AS stored SET {save} WHERE {is_left}"), &[])?;
            kept.push([target.name.clone(), spare]);
        }
        Ok(kept)
    }

    /// Empties the columns and gives them their new types, where the load's transaction can do so.
    pub fn renew_columns(&self, session: &mut dyn Session) -> Result<()> {
        let table = &self.plan.table;
        let is_transactional = self.warehouse.traits().has_transactional_ddl;
        for column in self.plan.renewed.iter().filter(|_| is_transactional) {
            let (name, ty) = (column.target.quoted(), &column.target.ty);
            let renewed = match column.keeps_sql_type() {
                true => session
                    .run(&format!("UPDATE {} SET {name} = NULL", table.quoted()), &[])
                    .map(drop),
                false => {
                    alter(session, table, column, &NewValue::Sql(format!("CAST(NULL AS {ty})")))
                }
            };
            renewed.map_err(|error| mend::unrenewed(session, table, column, error))?;
        }
        Ok(())
    }

    /// Anywhere else, the load has filled other columns, which take their places after its commit.
    pub fn swap_in_renewed(&self, session: &mut dyn Session) -> Result<()> {
        let is_transactional = self.warehouse.traits().has_transactional_ddl;
        self.plan.renewed.iter().filter(|_| !is_transactional).try_for_each(|column| {
            Swap::of(self.warehouse, &self.plan.table, &column.target).finish(session, self.load)
        })
    }
}

/// A name for the column that keeps a field's old values, which no other column or field has.
pub(crate) fn spare_name(
    warehouse: &dyn Warehouse,
    load: &Load,
    field: &Field,
    former: &Type,
    existing: &[Column],
) -> String {
    let is_taken = |name: &str| {
        let is_named = |field: &Field| MappedColumn::new(field, warehouse).name == name;
        find(existing, name).is_some() || load.schema.fields.iter().any(is_named)
    };
    let stem = format!("{}_{}", field.name, former.label());
    warehouse.identifier(&first_free(&stem, |name| !is_taken(&warehouse.identifier(name))))
}

pub(crate) fn warn_of_kept_values(load: &Load, name: &str, spare: &str) {
    (load.notify)(SinkNotice::Warning(format!(
        "some rows were not read again, so \"{name}\" is null in them, and the new column \
         \"{spare}\" keeps their old values"
    )));
}
