//! One table that is followed.

use std::sync::Arc;

use skippr_connector::{Deletes, Input, ReadContext, WriteMode};
use skippr_error::{Error, Result};

use super::checkpoints::type_of;
use super::{Captured, Effect, LogSession, TableDefinition, Unlogged};
use crate::key_mapping::source_column;
use crate::selection::{Relation, Selection};
use crate::{Column, Reader};

pub(super) struct Table {
    pub selection: Selection,
    /// As of the latest look. Its key is the one that the sink goes by.
    pub definition: TableDefinition,
    /// The key that the server has for it.
    pub own_key: Vec<String>,
    pub mode: WriteMode,
    pub input: Arc<Input>,
    /// `None` before its first copy has been planned.
    pub captured: Option<Captured>,
    /// Why it must be copied again.
    pub stale: Option<Unlogged>,
}

impl Table {
    pub fn namespace(&self) -> &str {
        &self.selection.namespace
    }

    /// Its name in SQL.
    pub fn quoted(&self, reader: &dyn Reader) -> String {
        self.definition.name.each_ref().map(|part| reader.quote(part)).join(".")
    }

    pub fn note(&mut self, unlogged: Unlogged) {
        let is_ignored = unlogged.effect == Effect::Deleted
            && matches!(self.mode, WriteMode::Merge { deletes: Deletes::Ignore, .. });
        if !is_ignored && self.stale.as_ref().is_none_or(|known| known.effect < unlogged.effect) {
            self.stale = Some(unlogged);
        }
    }

    pub fn lose(&mut self, reason: impl Into<String>) {
        self.note(Unlogged { effect: Effect::Lost, reason: reason.into() });
    }

    /// Whether its changes are of use, though a new copy may be about to follow them.
    pub fn takes_changes(&self) -> bool {
        match self.stale.as_ref().map(|stale| stale.effect) {
            None | Some(Effect::Deleted) => true,
            Some(Effect::Changed) => !self.mode.is_mirror(),
            Some(Effect::Lost) => false,
        }
    }

    /// Brings `captured` up to the definition, unless that takes a new copy.
    pub fn catch_up(&mut self, session: &mut dyn LogSession) -> Result<()> {
        let (Some(captured), definition) = (&mut self.captured, &self.definition) else {
            return Ok(());
        };
        let lost = |reason| Some(Unlogged { effect: Effect::Lost, reason });
        let has_returned = |column: &&Column| captured.dropped.contains(&column.name);
        let unlogged = if captured.is_behind {
            lost("some of its changes were not followed".into())
        } else if let Some(reason) = retyped(captured, &definition.columns) {
            lost(reason)
        } else if let Some(column) = definition.columns.iter().find(has_returned) {
            lost(format!("the column \"{}\" has been dropped and added", column.name))
        } else if captured.signature != definition.signature {
            session.compare(&captured.signature, definition)?
        } else {
            None
        };
        if let Some(unlogged) = unlogged {
            self.note(unlogged);
            return Ok(());
        }
        let Captured { signature, columns, .. } = Captured::of(definition, &self.own_key);
        let earlier = std::mem::replace(&mut captured.columns, columns);
        captured
            .dropped
            .extend(earlier.into_keys().filter(|name| !captured.columns.contains_key(name)));
        (captured.signature, captured.own_key) = (signature, self.own_key.clone());
        Ok(())
    }
}

/// Names a column whose type is not the known one.
pub(super) fn retyped(captured: &Captured, columns: &[Column]) -> Option<String> {
    let differs = |column: &&Column| {
        captured.columns.get(&column.name).is_some_and(|known| *known != type_of(column))
    };
    columns
        .iter()
        .find(differs)
        .map(|column| format!("the column \"{}\" has another type", column.name))
}

pub(super) fn names_of<'a>(tables: impl IntoIterator<Item = &'a Selection>) -> Vec<Vec<String>> {
    let name = |table: &Selection| match &table.relation {
        Relation::Table(parts) => parts.clone(),
        Relation::Query(_) => Vec::new(),
    };
    tables.into_iter().map(name).collect()
}

/// Each table's definition, or why it cannot be followed.
pub(super) fn define(
    session: &mut dyn LogSession,
    tables: &[Selection],
) -> Result<Vec<Result<TableDefinition>>> {
    let definitions = session.define(&names_of(tables))?.into_iter().zip(tables);
    Ok(definitions.map(|(found, table)| table.clash.clone().map_or(found, Err)).collect())
}

/// The table's columns by which the sink tells its rows apart.
pub(super) fn merge_key(
    definition: &TableDefinition,
    namespace: &str,
    mode: &WriteMode,
    context: &ReadContext,
) -> Result<Vec<String>> {
    let WriteMode::Merge { primary_key, .. } = mode else { return Ok(definition.key.clone()) };
    if primary_key.is_empty() {
        return Err(no_key(namespace));
    }
    let feeding = |name: &String| match source_column(name, &definition.columns, namespace, context)
    {
        Some(at) => Ok(definition.columns[at].name.clone()),
        None => Err(Error::config(format!(
            "the key \"{name}\" does not come from exactly one of its columns"
        ))
        .fix(
            "name its own columns in primary_key, or tell two like ones apart with rename_fields",
        )),
    };
    let key: Vec<String> = primary_key.iter().map(feeding).collect::<Result<_>>()?;
    match key.iter().find(|column| !definition.identity.contains(column)) {
        None => Ok(key),
        Some(column) => Err(Error::config(format!("the log does not say which \"{column}\" a changed row had"))
            .fix("take out primary_key, so that the table's own key counts; or make the column part of its replica identity")),
    }
}

pub(super) fn no_key(namespace: &str) -> Error {
    Error::config("it has no key to merge its changes by").fix(format!(
        "give it a primary key; or under `namespaces: {{{namespace}: …}}` name its unique columns \
             in `primary_key`, or set `write_mode: append` for a row from each change; or leave it \
             out with exclude_tables"
    ))
}
