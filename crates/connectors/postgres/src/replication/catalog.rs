//! What the catalog says of the tables that are followed.

use serde::Deserialize;
use skippr_database::Column;
use skippr_database::capture::TableDefinition;
use skippr_drivers::quote;
use skippr_error::{Error, Result};

use super::session::CatalogSession;
pub(super) use super::signature::Attribute;
use super::signature::Signature;

#[derive(Deserialize)]
pub(super) struct Table {
    /// Its index among the wanted.
    place: usize,
    schema: String,
    name: String,
    /// Of the server.
    pub version: u32,
    role: String,
    is_table: bool,
    is_logged: bool,
    pub is_partitioned: bool,
    pub is_partition: bool,
    has_heirs: bool,
    has_deferrable_key: bool,
    may_select: bool,
    hides_rows: bool,
    pub is_owned: bool,
    pub is_filtered: bool,
    /// Each is of a unique index that is checked row by row.
    primary_key: Option<Vec<String>>,
    identity_index: Option<Vec<String>>,
    /// As `pg_class.relreplident` has it.
    identity: char,
    /// A partition whose changes might lack the primary key.
    odd_partition: Option<String>,
    pub signature: Signature,
}

/// `$1` has each name as `[schema, table]` in JSON, and `$2` is the publication. A name is taken as
/// it is spelled, or else in lower case. Only a generated column makes this lock its table.
const TABLES: &str = include_str!("tables.sql");

/// Each table, or why there is none.
pub(super) fn look_up(
    session: &mut CatalogSession,
    wanted: &[Vec<String>],
    publication: &str,
) -> Result<Vec<Result<Table>>> {
    let pair = |parts: &Vec<String>| [parts.iter().rev().nth(1).cloned(), parts.last().cloned()];
    let names = serde_json::json!(wanted.iter().map(pair).collect::<Vec<_>>()).to_string();
    let missing = |parts: &Vec<String>| {
        Err(Error::config(format!("there is no table {}", parts.join(".")))
            .fix("correct it under `tables`, or take it out"))
    };
    let mut tables: Vec<_> = wanted.iter().map(missing).collect();
    for table in session.rows::<Table>(TABLES, &[&names, publication])? {
        let place = table.place;
        tables[place] = Ok(table);
    }
    Ok(tables)
}

impl Table {
    pub fn quoted(&self) -> String {
        format!("{}.{}", quote(&self.schema), quote(&self.name))
    }

    /// The primary key, unless only the columns of another index are in the log.
    pub fn key(&self) -> &[String] {
        let index = self.identity_index.as_ref().filter(|_| self.identity == 'i');
        let is_logged = |key: &&Vec<String>| {
            index.is_none_or(|index| key.iter().all(|column| index.contains(column)))
        };
        self.primary_key.as_ref().filter(is_logged).or(index).map_or(&[], Vec::as_slice)
    }

    pub fn identity_columns(&self) -> impl Iterator<Item = &Attribute> {
        let has = |index: &Option<Vec<String>>, name| index.iter().flatten().any(|it| it == name);
        self.signature.columns.iter().filter(move |column| match self.identity {
            // Each partition has an identity of its own, and all of those have the primary key.
            _ if self.is_partitioned => has(&self.primary_key, &column.name),
            'd' => has(&self.primary_key, &column.name),
            'i' => has(&self.identity_index, &column.name),
            identity => identity == 'f',
        })
    }

    /// Fails if no publication could carry its changes.
    pub fn check(&self) -> Result<()> {
        let (table, role) = (self.quoted(), quote(&self.role));
        let refuse = |problem: &str, way_on: String| {
            Err(Error::config(problem)
                .fix(format!("{way_on}; or leave it out with exclude_tables")))
        };
        let elsewhere = "read it in a pipeline without cdc_mode".to_owned();
        let no_identity =
            "it has no replica identity, so publishing it would make its updates and deletes fail";
        if !self.is_table {
            refuse("only a table has changes in the log", elsewhere)
        } else if !self.is_logged {
            refuse("it is not logged", format!("run `ALTER TABLE {table} SET LOGGED`"))
        } else if self.has_heirs {
            refuse("other tables inherit from it, and their changes are not its own", elsewhere)
        } else if !self.may_select {
            let schema = quote(&self.schema);
            refuse(
                "the role may not read it",
                format!(
                    "run `GRANT USAGE ON SCHEMA {schema} TO {role}; GRANT SELECT ON {table} TO {role}`"
                ),
            )
        } else if self.hides_rows {
            refuse(
                "row-level security applies to the role, and the log has all rows",
                format!("run `ALTER ROLE {role} BYPASSRLS`"),
            )
        } else if self.identity_columns().next().is_none() {
            refuse(
                no_identity,
                match (&self.primary_key, self.is_partitioned) {
                    (Some(_), _) => format!("run `ALTER TABLE {table} REPLICA IDENTITY DEFAULT`"),
                    (None, true) => "give it a primary key that is not deferrable".into(),
                    (None, false) => format!(
                        "give it a primary key that is not deferrable; or run `ALTER TABLE {table} \
                     REPLICA IDENTITY USING INDEX …` with a unique index, or `ALTER TABLE {table} REPLICA IDENTITY FULL` and set `primary_key` or `write_mode: append` for it"
                    ),
                },
            )
        } else if self.key().is_empty() && self.has_deferrable_key {
            refuse(
                "its only key is deferrable, so the log may show two rows with the same one",
                format!("give it a primary key that is not deferrable, or {elsewhere}"),
            )
        } else if let Some(partition) = &self.odd_partition {
            refuse(
                &format!("the log would lack the keys of its partition {partition}"),
                format!("run `ALTER TABLE {partition} SET LOGGED, REPLICA IDENTITY DEFAULT`"),
            )
        } else {
            Ok(())
        }
    }

    pub fn definition(&self, session: &mut CatalogSession) -> Result<TableDefinition> {
        let column = |attribute: &Attribute| {
            let found = session.column_type(attribute.type_id, attribute.modifier)?;
            Ok(Column { name: attribute.name.clone(), ..found.column })
        };
        Ok(TableDefinition {
            name: [self.schema.clone(), self.name.clone()],
            columns: self.signature.columns.iter().map(column).collect::<Result<_>>()?,
            key: self.key().to_vec(),
            identity: self.identity_columns().map(|column| column.name.clone()).collect(),
            signature: serde_json::json!(self.signature),
        })
    }
}
