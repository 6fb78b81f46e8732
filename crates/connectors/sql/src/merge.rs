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
        let rank = format!(
            "row_number() OVER (PARTITION BY {} ORDER BY {}{PLACE} DESC)",
            list(&key, |column| column.converted()),
            order::latest_first(self, &order),
        );
        let ranked =
            format!("SELECT {}, {rank} AS {PLACE} FROM {STAGE}", as_in_table(&self.plan.columns));
        let names = list(&self.plan.columns, MappedColumn::quoted);
        let winners = format!("SELECT {names} FROM ({ranked}) AS ranked WHERE {PLACE} = 1");
        self.upsert(session, &winners, &key, &order::is_no_older(self, &order))
    }

    /// Writes the rows of the query `winners`, which has each key once. A stored row is updated if
    /// `is_no_older` holds. An update, unlike a delete and insert, keeps the row's other columns
    /// and the rows that refer to it.
    pub fn upsert(
        &self,
        session: &mut dyn Session,
        winners: &str,
        key: &[&MappedColumn],
        is_no_older: &str,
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
        session.run(&self.warehouse.empty_temporary(WINNERS), &[])?;
        session.run(&format!("INSERT INTO {WINNERS} {winners}"), &[])?;
        if let Some(sharer) = self.sharer.filter(|_| !others.is_empty()) {
            let any_match = format!(
                "SELECT 'row' FROM {table} AS stored JOIN {WINNERS} AS winner ON {same_key} LIMIT 1"
            );
            if !session.run(&any_match, &[])?.is_empty() {
                let risk = "this merge would overwrite rows with the same key, which may be those";
                return Err(sharer.refusal(&self.plan.table, risk));
            }
        }
        let assignments = list(&others, |column| format!("{0} = winner.{0}", column.quoted()));
        let mut statements = [
            (!others.is_empty())
                .then(|| self.warehouse.update_from(&table, &assignments, WINNERS, &condition)),
            Some(format!(
                "INSERT INTO {table} ({names}){overriding} SELECT {names} FROM {WINNERS} AS winner \
                 WHERE NOT EXISTS (SELECT 1 FROM {table} AS stored WHERE {same_key})"
            )),
        ];
        if self.inserts_first {
            statements.reverse();
        }
        contents::watch_merge(session, self, [&same_key, is_no_older], key, |session| {
            statements.into_iter().flatten().try_for_each(|sql| session.run(&sql, &[]).map(drop))
        })
    }
}
