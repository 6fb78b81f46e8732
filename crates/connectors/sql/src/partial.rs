//! Completes the updates that left values out, from the rows that the table has.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::Array;
use skippr_connector::changes::{PartialRows, UNSENT};
use skippr_drivers::literal;
use skippr_error::Result;
use skippr_schema::Type;

use crate::changes::ChangeWriter;
use crate::contents::count;
use crate::merge::{as_in_table, same_key};
use crate::write::{KEPT, PLACE, STAGE, Writer};
use crate::{MappedColumn, Session, list};

impl ChangeWriter<'_> {
    /// Copies aside the stored rows that partial updates build on, since a change of key deletes
    /// the old row.
    pub fn keep_stored_rows(
        &mut self,
        session: &mut dyn Session,
        partial: &PartialRows,
    ) -> Result<()> {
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
        if found as usize == partial.unsent.len() - partial.unsent.null_count() {
            return Ok(());
        }
        let places = session.run(&format!("SELECT CAST({PLACE} AS text) FROM {KEPT}"), &[])?;
        let places: HashSet<usize> = places.iter().flatten().flat_map(|at| at.parse()).collect();
        partial.check_found(&writer.plan.table.to_string(), |row| places.contains(&row))
    }

    /// A subquery for the staged rows and their places, with their missing values taken from the
    /// rows that were copied aside.
    pub fn whole_rows(&self, partial: Option<&PartialRows>) -> String {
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
