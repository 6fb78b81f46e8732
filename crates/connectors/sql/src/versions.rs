//! Writes a history: each version of a row, with the time for which it held.
//!
//! An *event* is a row in the table's columns. Its `_skippr_valid_from` says when it happened. If
//! it has a `_skippr_valid_to`, it is an *ending*: the row was deleted then, and only its key counts.

use skippr_connector::Deletes;
use skippr_connector::lineage::{DELETED_AT, VALID_FROM, VALID_TO, is_lineage};
use skippr_drivers::quote;
use skippr_error::Result;

use crate::contents::{self, MergeEffect};
use crate::merge::{as_in_table, same_key};
use crate::write::{PLACE, STAGE, VERSIONS, WINNERS, Writer};
use crate::{MappedColumn, Session, list, order};

impl Writer<'_> {
    /// SQL for the columns `_skippr_valid_from` and `_skippr_valid_to`.
    pub fn validity(&self) -> [String; 2] {
        [VALID_FROM, VALID_TO].map(|name| quote(&self.warehouse.identifier(name)))
    }

    /// Takes each staged row for an event, in the order of `order_by` and then of the log.
    pub fn add_staged_versions(
        &self,
        session: &mut dyn Session,
        key: &[&MappedColumn],
        order: &[&MappedColumn],
    ) -> Result<MergeEffect> {
        let (table, [from, to]) = (self.plan.table.quoted(), self.validity());
        // A row has no time if it was committed under another write mode.
        let now = self.time(chrono::Utc::now().timestamp_micros());
        let values = list(&self.plan.columns, |column| match &*column.field.name {
            VALID_FROM => format!("COALESCE({from}, {now}) AS {from}"),
            _ => as_in_table([column]),
        });
        let mut events = format!("SELECT {values}, {PLACE} FROM {STAGE}");
        if !order.is_empty() {
            let rank = format!(
                "row_number() OVER (ORDER BY {}{PLACE})",
                order::earliest_first(self, order)
            );
            events = format!(
                "SELECT * FROM (SELECT {values}, {rank} AS {PLACE} FROM {STAGE}) AS winner \
                 WHERE NOT EXISTS (SELECT 1 FROM {table} AS stored \
                 WHERE {} AND stored.{to} IS NULL AND NOT COALESCE({}, FALSE))",
                same_key(key),
                order::is_no_older(self, order)
            );
        }
        session.run(&self.warehouse.empty_temporary(WINNERS), &[])?;
        session.run(&format!("INSERT INTO {WINNERS} {events}"), &[])?;
        session.analyze_temporary(WINNERS, key)?;
        self.add_versions(session, WINNERS, key)
    }

    /// `events` is a table or a subquery. A key's events are in the order of their places.
    pub fn add_versions(
        &self,
        session: &mut dyn Session,
        events: &str,
        key: &[&MappedColumn],
    ) -> Result<MergeEffect> {
        let (table, same_key, [from, to]) =
            (self.plan.table.quoted(), same_key(key), self.validity());
        session.run(&self.warehouse.empty_temporary(VERSIONS), &[])?;
        if session.change(&format!("INSERT INTO {VERSIONS} {}", self.versions(events, key)))? == 0 {
            return Ok(MergeEffect::default());
        }
        let ends = [VALID_TO, DELETED_AT].into_iter().filter_map(|name| self.plan.column(name));
        let ended = session.change(&self.warehouse.update_from(
            &table,
            &list(ends, |column| format!("{0} = winner.{0}", column.quoted())),
            &format!("(SELECT * FROM {VERSIONS} WHERE {PLACE} < 0)"),
            &format!("{same_key} AND stored.{to} IS NULL"),
        ))?;
        if let Some(sharer) = self.sharer.filter(|_| ended > 0) {
            let risk = "this load would end versions with the same key, which may be those";
            return Err(sharer.refusal(&self.plan.table, risk));
        }
        let names = list(&self.plan.columns, MappedColumn::quoted);
        let added_rows = session.change(&format!(
            "INSERT INTO {table} ({names}){} SELECT {names} FROM {VERSIONS} WHERE {PLACE} >= 0",
            self.plan.overriding(self.warehouse)
        ))?;
        let is_it = format!("{same_key} AND stored.{from} = winner.{from}");
        let witness =
            contents::read_witness(session, self, VERSIONS, &is_it, &format!("{PLACE} >= 0"))?;
        Ok(MergeEffect { added_rows, removed_rows: 0, witness })
    }

    /// Takes back what earlier steps have done at `time` to the keys that have one of `events` then.
    /// Those steps had only part of a transaction, and no version may show a row in the middle of one.
    pub fn take_back(
        &self,
        session: &mut dyn Session,
        events: &str,
        key: &[&MappedColumn],
        time: i64,
    ) -> Result<MergeEffect> {
        let (table, same_key, [from, to]) =
            (self.plan.table.quoted(), same_key(key), self.validity());
        let (names, time) = (list(key, |column| column.quoted()), self.time(time));
        let keys =
            format!("(SELECT DISTINCT {names} FROM {events} AS staged WHERE {from} = {time})");
        let is_begun = format!("{same_key} AND stored.{from} = {time} AND stored.{to} IS NULL");
        let removed_rows =
            session.change(&self.warehouse.delete_using(&table, &keys, &is_begun))?;
        let unfollowed = format!(
            "(SELECT {names} FROM {keys} AS winner WHERE NOT EXISTS \
             (SELECT 1 FROM {table} AS stored WHERE {same_key} AND stored.{from} >= {time}))"
        );
        let ends = [VALID_TO, DELETED_AT].into_iter().filter_map(|name| self.plan.column(name));
        session.change(&self.warehouse.update_from(
            &table,
            &list(ends, |column| format!("{} = NULL", column.quoted())),
            &unfollowed,
            &format!("{same_key} AND stored.{to} = {time}"),
        ))?;
        Ok(MergeEffect { removed_rows, ..MergeEffect::default() })
    }

    /// A query for the versions that `events` begin, and for the stored ones that they end. The
    /// latter have a place below zero.
    fn versions(&self, events: &str, key: &[&MappedColumn]) -> String {
        let ([from, to], key_names) = (self.validity(), list(key, |column| column.quoted()));
        let window = format!("PARTITION BY {key_names} ORDER BY {PLACE}, {from}");
        let differs = |column: &MappedColumn| {
            // The type of a user's column may have no equality, or a loose one.
            let value = match &column.foreign_type {
                Some(ty) => self.warehouse.as_text(&column.quoted(), ty),
                None => column.quoted(),
            };
            format!(" OR ({value} IS DISTINCT FROM lag({value}) OVER ({window}))")
        };
        let compared = self.plan.columns.iter().filter(|column| {
            !is_lineage(&column.field.name) && key.iter().all(|part| part.name != column.name)
        });
        let was_there =
            format!("lag(CASE WHEN {to} IS NULL THEN 1 ELSE 0 END, 1, 0) OVER ({window})");
        let judged = format!(
            "SELECT *, CASE WHEN {PLACE} < 0 THEN TRUE WHEN {to} IS NOT NULL THEN {was_there} = 1 \
             ELSE {was_there} = 0{} END AS _skippr_is_news FROM ({}) AS events",
            compared.map(differs).collect::<String>(),
            self.after_stored(events, key)
        );
        let numbered = format!(
            "SELECT *, row_number() OVER ({window}) AS _skippr_turn FROM ({judged}) AS judged \
             WHERE _skippr_is_news"
        );
        // Each event comes at its own time, or else a microsecond after the one before.
        let floor = self.warehouse.add_microseconds(&from, "-_skippr_turn");
        let floor = format!(
            "max({floor}) OVER ({window} ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW)"
        );
        let time = self.warehouse.add_microseconds(&floor, "_skippr_turn");
        let timed = format!("SELECT *, {time} AS _skippr_time FROM ({numbered}) AS numbered");
        let paired = format!(
            "SELECT *, lead(_skippr_time) OVER ({window}) AS _skippr_next, \
             lead({to}) OVER ({window}) AS _skippr_ending FROM ({timed}) AS timed"
        );
        let marks = self.load.mode.deletes() == Deletes::Mark;
        let values = list(&self.plan.columns, |column| match &*column.field.name {
            VALID_FROM => "_skippr_time".into(),
            VALID_TO => "_skippr_next".into(),
            DELETED_AT if marks => "_skippr_ending".into(),
            _ => column.quoted(),
        });
        format!(
            "SELECT {values}, {PLACE} FROM ({paired}) AS paired \
             WHERE {to} IS NULL AND ({PLACE} >= 0 OR _skippr_next IS NOT NULL)"
        )
    }

    /// A query for `events`, and as further ones for what the table has last seen of their keys: the
    /// current version, and any that ended later than an event. One of those counts as an ending at
    /// its last moment, so that a new version can begin where it ends.
    fn after_stored(&self, events: &str, key: &[&MappedColumn]) -> String {
        let (table, [from, to]) = (self.plan.table.quoted(), self.validity());
        let names = list(key, |column| column.quoted());
        let keys = format!(
            "(SELECT {names}, min({from}) AS {from} FROM {events} AS staged GROUP BY {names})"
        );
        let stored = |time: String, condition: String| {
            let values = list(&self.plan.columns, |column| match &*column.field.name {
                VALID_FROM => time.clone(),
                _ => format!("stored.{}", column.quoted()),
            });
            format!(
                "SELECT {values}, -1 FROM {keys} AS winner JOIN {table} AS stored ON {} AND {condition}",
                same_key(key)
            )
        };
        let last_moment = self.warehouse.add_microseconds(&format!("stored.{to}"), "-1");
        format!(
            "SELECT {}, {PLACE} FROM {events} AS staged UNION ALL {} UNION ALL {}",
            list(&self.plan.columns, MappedColumn::quoted),
            stored(format!("stored.{from}"), format!("stored.{to} IS NULL")),
            stored(last_moment, format!("stored.{to} > winner.{from}"))
        )
    }
}
