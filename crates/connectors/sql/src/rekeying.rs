//! What a table needs when its rows are to be told apart in another way: by another key, or as
//! versions.

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use skippr_connector::changes::CHANGED_AT;
use skippr_connector::lineage::{DELETED_AT, VALID_FROM, VALID_TO};
use skippr_connector::{Load, WriteMode, read_segments};
use skippr_drivers::quote;
use skippr_error::{Error, Result};
use skippr_schema::{Field, Schema, Type};
use skippr_wal::Replaced;

use crate::plan::{not_about_a_value, reload};
use crate::standing::count_rows;
use crate::swap::find;
use crate::write::Writer;
use crate::{Column, MappedColumn, Session, Table, UniqueKey, Warehouse, list};

/// Any other write mode would take old versions for rows.
pub(crate) fn refuse_history(
    session: &mut dyn Session,
    warehouse: &dyn Warehouse,
    (table, existing): (&Table, &[Column]),
    load: &Load,
) -> Result<()> {
    let [from, to] = [VALID_FROM, VALID_TO].map(|name| warehouse.identifier(name));
    let Some(column) = find(existing, &from).filter(|_| !load.mode.keeps_history()) else {
        return Ok(());
    };
    let (name, from, to) = (table.quoted(), quote(&from), quote(&to));
    // A history that was refused leaves its columns empty.
    let any = format!("SELECT 'row' FROM {name} WHERE {from} IS NOT NULL LIMIT 1");
    if !column.is_required && session.run(&any, &[])?.is_empty() {
        return Ok(());
    }
    let mut script = format!(
        "DELETE FROM {name} WHERE {to} IS NOT NULL; ALTER TABLE {name} DROP COLUMN {from}; \
         ALTER TABLE {name} DROP COLUMN {to}"
    );
    if let WriteMode::Merge { primary_key, .. } = &load.mode
        && warehouse.traits().indexes_keys
    {
        let key = list(primary_key, |field| quote(&warehouse.identifier(field)));
        script += &format!("; ALTER TABLE {name} ADD PRIMARY KEY ({key})");
    }
    Err(Error::config(format!("{table} keeps a history"))
        .cause("it has several versions of a row, and write_mode is not history")
        .fix(format!("set write_mode: history; or give up the old versions with `{script}`")))
}

impl Writer<'_> {
    /// Gives a table of ours its key. A history also gets an index that finds a key's last version.
    pub fn index(&self, session: &mut dyn Session) -> Result<()> {
        let indexed = self.merging().filter(|_| self.warehouse.traits().indexes_keys);
        let Some((primary_key, _)) = indexed else { return Ok(()) };
        let (table, [from, to]) = (self.plan.table.quoted(), self.validity());
        let mut key = list(self.key_columns(primary_key)?, MappedColumn::quoted);
        if self.load.mode.keeps_history() {
            session.run(&format!("CREATE INDEX ON {table} ({key}, {to})"), &[])?;
            key += &format!(", {from}");
        }
        let add = format!("ALTER TABLE {table} ADD PRIMARY KEY ({key})");
        session.run(&add, &[]).map(drop).map_err(not_about_a_value)
    }

    /// Runs in the load's transaction, once any rows that it replaces are gone.
    pub fn rekey(&self, session: &mut dyn Session) -> Result<()> {
        let Some((key, _)) = self.merging().filter(|_| !self.plan.is_new) else { return Ok(()) };
        let known = &self.load.history.queue.sink;
        let former = if known.merge_key.is_empty() { key } else { &known.merge_key };
        let is_other_key = former.len() != key.len() || former.iter().any(|it| !key.contains(it));
        let starts_history = self.load.mode.keeps_history() && !known.keeps_history;
        if !is_other_key && !starts_history {
            return Ok(());
        }
        if is_other_key
            && !self.load.may_change_shared_rows
            && count_rows(session, &self.plan.table, 1)? > 0
        {
            return Err(self.other_key(former, key));
        }
        if starts_history {
            self.date_stored_rows(session)?;
        }
        self.require_distinct(session, key)?;

        let mut unique_keys = session.unique_keys(&self.plan.table)?;
        let is_ours = self.plan.user_columns.as_ref().is_some_and(Vec::is_empty);
        let mut former: Vec<_> = former.iter().map(|it| self.warehouse.identifier(it)).collect();
        former.extend(known.keeps_history.then(|| self.warehouse.identifier(VALID_FROM)));
        // Postgres gives this ending to the key that we made.
        let is_primary = |key: &UniqueKey| key.name.ends_with("_pkey");
        let is_outdated = |key: &UniqueKey| is_ours && is_primary(key) && key.is_on(&former);
        if let Some(at) = unique_keys.iter().position(is_outdated) {
            let (table, name) = (self.plan.table.quoted(), quote(&unique_keys.remove(at).name));
            session.run(&format!("ALTER TABLE {table} DROP CONSTRAINT {name}"), &[])?;
            for field in known.merge_key.iter().filter(|field| !key.contains(field)) {
                let column = quote(&self.warehouse.identifier(field));
                session.run(&format!("ALTER TABLE {table} ALTER {column} DROP NOT NULL"), &[])?;
            }
        }
        if self.load.mode.keeps_history() {
            unique_keys.iter().try_for_each(|key| self.require_room_for_versions(key))?;
        }
        if is_ours && !unique_keys.iter().any(is_primary) { self.index(session) } else { Ok(()) }
    }

    fn other_key(&self, former: &[String], key: &[String]) -> Error {
        let [former, key] = [former, key].map(|names| names.join(", "));
        let reloading = match self.load.can_reload {
            true => format!("or empty the table, sync, and run {}; ", reload(&self.load.id)),
            false => String::new(),
        };
        Error::config(format!("the key of {} has changed", self.plan.table))
            .cause(format!("its rows were merged by ({former}), and these would be by ({key})"))
            .fix(format!(
                "set primary_key: [{former}] if that still tells rows apart; {reloading}or, if its \
                 rows are right under the new key, sync once with --append-anyway"
            ))
    }

    fn require_distinct(&self, session: &mut dyn Session, key: &[String]) -> Result<()> {
        let (table, columns) = (&self.plan.table, self.key_columns(key)?);
        let current = match self.load.mode.keeps_history() {
            true => format!(" WHERE {} IS NULL", self.validity()[1]),
            false => String::new(),
        };
        let nulls: String =
            columns.iter().map(|it| format!(" OR {} IS NULL", it.quoted())).collect();
        let sql = format!(
            "SELECT 'key' FROM {}{current} GROUP BY {} HAVING count(*) > 1{nulls} LIMIT 1",
            table.quoted(),
            list(&columns, |column| column.quoted())
        );
        if session.run(&sql, &[])?.is_empty() {
            return Ok(());
        }
        Err(Error::config(format!("({}) does not tell the rows of {table} apart", key.join(", ")))
            .cause("some rows that it holds have the same key, or a null in it")
            .fix("delete those rows, or correct primary_key"))
    }

    /// A key on a column that we do not fill, such as a serial number, is in nobody's way.
    fn require_room_for_versions(&self, key: &UniqueKey) -> Result<()> {
        let ours: Vec<String> = self.plan.columns.iter().map(|it| it.name.clone()).collect();
        if key.mentions(VALID_FROM) || key.mentions(VALID_TO) || key.has_column_beyond(&ours) {
            return Ok(());
        }
        Err(Error::config(format!("{} cannot keep a history", self.plan.table))
            .cause(format!("its unique key {} allows only one version of a row", key.name))
            .fix(format!("drop that key, or add {VALID_FROM} to it; or set write_mode: merge")))
    }

    /// The rows that are there become first versions, which hold from just before this load's.
    fn date_stored_rows(&self, session: &mut dyn Session) -> Result<()> {
        let (table, [from, to]) = (self.plan.table.quoted(), self.validity());
        if self.load.replaces() == Some(&Replaced::All) {
            return Ok(());
        }
        let start = self.time(first_time(self.load)?.saturating_sub(1));
        let assignments = match self.plan.column(DELETED_AT).map(MappedColumn::quoted) {
            Some(mark) => {
                let before = self.warehouse.add_microseconds(&mark, "-1");
                format!(
                    "{from} = CASE WHEN {mark} <= {start} THEN {before} ELSE {start} END, {to} = {mark}"
                )
            }
            None => format!("{from} = {start}"),
        };
        let dated =
            session.change(&format!("UPDATE {table} SET {assignments} WHERE {from} IS NULL"))?;
        match self.sharer.filter(|_| dated > 0) {
            Some(sharer) => {
                Err(sharer.refusal(&self.plan.table, "a history would make versions of them"))
            }
            None => Ok(()),
        }
    }
}

/// The time of the load's first row, or else the present.
fn first_time(load: &Load) -> Result<i64> {
    let name = if load.has_changes() { CHANGED_AT } else { VALID_FROM };
    let schema = Schema::new(vec![Field::new(name, Type::Timestamp)]);
    let first = read_segments(load.segments, load.store, &schema).next().transpose()?;
    let time = first
        .and_then(|rows| rows[name].as_primitive::<TimestampMicrosecondType>().iter().next()?);
    Ok(time.unwrap_or_else(|| chrono::Utc::now().timestamp_micros()))
}
