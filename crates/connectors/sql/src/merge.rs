//! Merges staged rows into their table, by key.

use skippr_error::{Error, Result};

use crate::contents::{self, MergeEffect};
use crate::write::{PLACE, STAGE, WINNERS, Writer};
use crate::{ColumnGeneration, MappedColumn, Session, list, order};

/// The condition that the rows `stored` and `winner` have the same key.
pub(crate) fn same_key(key: &[&MappedColumn]) -> String {
    let pairs = key.iter().map(|column| format!("stored.{0} = winner.{0}", column.quoted()));
    pairs.collect::<Vec<_>>().join(" AND ")
}

/// A select list over the stage, which gives the columns their names and types in the table.
pub(crate) fn as_in_table<'a>(columns: impl IntoIterator<Item = &'a MappedColumn>) -> String {
    list(columns, |column| format!("{} AS {}", column.converted(), column.quoted()))
}

impl Writer<'_> {
    pub fn key_columns(&self, primary_key: &[String]) -> Result<Vec<&MappedColumn>> {
        let key = self.plan.named(primary_key);
        if key.len() < primary_key.len() {
            return Err(Error::config(format!("cannot merge into {}", self.plan.table))
                .cause("the rows in the WAL lack a column of primary_key")
                .fix("correct primary_key, or deliver them with write_mode: append first"));
        }
        Ok(key)
    }

    /// Among staged rows with the same key, the latest wins.
    pub fn merge(
        &self,
        session: &mut dyn Session,
        primary_key: &[String],
        order_by: &[String],
    ) -> Result<MergeEffect> {
        let (key, order) = (self.key_columns(primary_key)?, self.plan.named(order_by));
        if self.load.mode.keeps_history() {
            return self.add_staged_versions(session, &key, &order);
        }
        let rank = format!(
            "row_number() OVER (PARTITION BY {} ORDER BY {}{PLACE} DESC)",
            list(&key, |column| column.converted()),
            order::latest_first(self, &order),
        );
        let values = as_in_table(&self.plan.columns);
        let ranked = format!("SELECT {values}, {PLACE}, {rank} AS _skippr_rank FROM {STAGE}");
        let names = list(&self.plan.columns, MappedColumn::quoted);
        let winners =
            format!("SELECT {names}, {PLACE} FROM ({ranked}) AS ranked WHERE _skippr_rank = 1");
        session.run(&self.warehouse.empty_temporary(WINNERS), &[])?;
        session.run(&format!("INSERT INTO {WINNERS} {winners}"), &[])?;
        self.upsert(session, WINNERS, &key, &order::is_no_older(self, &order), None)
    }

    /// Writes `winners`, a table or a subquery that has each key once, and each row's place. A
    /// stored row is updated if `is_no_older` holds. An update, unlike a delete and insert, keeps
    /// the row's other columns and the rows that refer to it. If `most_updates` rows are updated,
    /// none is left to insert.
    pub fn upsert(
        &self,
        session: &mut dyn Session,
        winners: &str,
        key: &[&MappedColumn],
        is_no_older: &str,
        most_updates: Option<u64>,
    ) -> Result<MergeEffect> {
        let (table, columns, same_key) =
            (self.plan.table.quoted(), &self.plan.columns, same_key(key));
        let (names, overriding) =
            (list(columns, MappedColumn::quoted), self.plan.overriding(self.warehouse));
        let is_updated = |column: &&MappedColumn| {
            column.filling == ColumnGeneration::Open
                && key.iter().all(|part| part.name != column.name)
        };
        let others: Vec<&MappedColumn> = columns.iter().filter(is_updated).collect();
        let mut condition = format!("{same_key} AND {is_no_older}");
        // DuckDB would not find a newly inserted parent row if that row were updated too.
        if self.inserts_first {
            let differs = |column: &&MappedColumn| {
                format!(
                    "CAST(stored.{0} AS text) IS DISTINCT FROM CAST(winner.{0} AS text)",
                    column.quoted()
                )
            };
            condition +=
                &format!(" AND ({})", others.iter().map(differs).collect::<Vec<_>>().join(" OR "));
        }
        if !others.is_empty() {
            self.refuse_shared_keys(session, winners, &same_key)?;
        }
        let assignments = list(&others, |column| format!("{0} = winner.{0}", column.quoted()));
        let update = |session: &mut dyn Session| match others.is_empty() {
            true => Ok(0),
            false => session.change(&self.warehouse.update_from(
                &table,
                &assignments,
                winners,
                &condition,
            )),
        };
        let insert = format!(
            "INSERT INTO {table} ({names}){overriding} SELECT {names} FROM {winners} AS winner \
             WHERE NOT EXISTS (SELECT 1 FROM {table} AS stored WHERE {same_key})"
        );
        let chosen = contents::choose_witness(session, self, winners, key, is_no_older)?;
        let updated = if self.inserts_first { 0 } else { update(session)? };
        let added_rows = if Some(updated) == most_updates { 0 } else { session.change(&insert)? };
        if self.inserts_first {
            update(session)?;
        }
        let read = |place| {
            contents::read_witness(session, self, winners, &same_key, &format!("{PLACE} = {place}"))
        };
        let witness = chosen.map(read).transpose()?.flatten();
        Ok(MergeEffect { added_rows, removed_rows: 0, witness })
    }

    /// Fails if another pipeline may have loaded a row `stored` that `is_pair` pairs with one of
    /// `winners`.
    fn refuse_shared_keys(
        &self,
        session: &mut dyn Session,
        winners: &str,
        is_pair: &str,
    ) -> Result<()> {
        let (Some(sharer), table) = (self.sharer, self.plan.table.quoted()) else { return Ok(()) };
        let any_match = format!(
            "SELECT 'row' FROM {table} AS stored JOIN {winners} AS winner ON {is_pair} LIMIT 1"
        );
        if session.run(&any_match, &[])?.is_empty() {
            return Ok(());
        }
        let risk = "this merge would overwrite rows with the same key, which may be those";
        Err(sharer.refusal(&self.plan.table, risk))
    }
}
