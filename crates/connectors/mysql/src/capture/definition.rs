//! Which tables can be followed, and how one has changed behind the log's back.
//!
//! The stream sees each `ALTER`. The signature is for a migration that was run with `sql_log_bin`
//! off.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skippr_database::capture::{Effect, TableDefinition, Unlogged};
use skippr_error::{Error, Result};

use crate::catalog::CatalogTable;
use crate::connection::quote_table;

/// Part of the state format.
#[derive(Serialize, Deserialize)]
struct Signature {
    key: Vec<String>,
    /// By name, each column's declaration, and whether it has a default.
    columns: BTreeMap<String, (String, bool)>,
}

pub(super) fn define(table: Option<&CatalogTable>) -> Result<TableDefinition> {
    let table = table.filter(|table| !table.columns.is_empty()).ok_or_else(|| {
        Error::config("there is no such table, or this login cannot see it")
            .fix("correct its name, or grant this user SELECT on it")
    })?;
    let (name, other_way) = (quote_table(&table.name), "read it in a pipeline without cdc_mode");
    if table.kind != "BASE TABLE" {
        let problem = match &*table.kind {
            "SYSTEM VERSIONED" => {
                "it is system-versioned, so the log mixes its history with its rows".into()
            }
            kind => {
                format!("it is a {}, and the log has only the rows of tables", kind.to_lowercase())
            }
        };
        return Err(Error::config(problem).fix(other_way));
    }
    if table.engine != "InnoDB" {
        return Err(Error::config(format!("its engine is {}", table.engine))
            .cause("only InnoDB can show a table as of one place in the log")
            .fix(format!("run: ALTER TABLE {name} ENGINE = InnoDB; or {other_way}")));
    }
    if table.columns.iter().any(|column| column.declaration.contains("/* mariadb-5.3 */")) {
        return Err(Error::config(
            "it has times in an old format, which the log does not describe",
        )
        .fix(format!("run: ALTER TABLE {name} FORCE; or {other_way}")));
    }
    let (key, columns) = (table.key(), table.columns.iter());
    let declared = columns
        .clone()
        .map(|found| (found.column.name.clone(), (found.declaration.clone(), found.has_default)));
    Ok(TableDefinition {
        name: table.name.clone(),
        columns: columns.clone().map(|found| found.column.clone()).collect(),
        identity: columns.map(|found| found.column.name.clone()).collect(),
        signature: json!(Signature { key: key.clone(), columns: declared.collect() }),
        key,
    })
}

pub(super) fn compare(old: &Value, new: &TableDefinition) -> Option<Unlogged> {
    let found = |effect, reason: String| Some(Unlogged { effect, reason });
    let (Ok(old), Ok(new)) = (Signature::deserialize(old), Signature::deserialize(&new.signature))
    else {
        return found(Effect::Lost, "what is known of its columns is another server's".into());
    };
    let is_changed = |name: &&String| {
        old.columns.get(*name).map(|column| &column.0)
            != new.columns.get(*name).map(|column| &column.0)
    };
    if old.key != new.key || old.key.iter().any(|name| is_changed(&name)) {
        return found(Effect::Lost, "its key was changed".into());
    }
    if let Some(name) = old.columns.keys().find(is_changed) {
        let effect = if old.key.is_empty() { Effect::Lost } else { Effect::Changed };
        return found(effect, format!("the column \"{name}\" was dropped, renamed or retyped"));
    }
    let is_filled =
        |(name, column): &(&String, &(String, bool))| column.1 && !old.columns.contains_key(*name);
    let (name, _) = new.columns.iter().find(is_filled)?;
    found(Effect::Changed, format!("the column \"{name}\" was added with a value for each row"))
}
