//! What a stream knows of its tables and their parents, and what a statement does to them.
//!
//! The catalog shows the present, while the stream may be far behind. So a statement that could
//! have hidden an earlier cascade, by dropping a foreign key or renaming a parent, counts as a loss.

use std::collections::{BTreeMap, BTreeSet};

use skippr_database::capture::{Effect, TableDefinition};
use skippr_error::Result;

use super::cascades::{ForeignKeys, Reach, effect_on};
use crate::binlog::statement::{Alteration, Statement};
use crate::catalog::{CatalogTable, Name, fold};
use crate::connection::Connection;

/// A followed table's index, what has happened to its rows, and why.
pub(super) type Finding = (usize, Effect, String);

pub(super) struct Watched {
    pub tables: Vec<TableDefinition>,
    /// These three go by folded names.
    followed: BTreeMap<Name, usize>,
    parents: BTreeMap<Name, Reach>,
    catalog: BTreeMap<Name, CatalogTable>,
    folds_names: bool,
    pub is_mariadb: bool,
}

impl Watched {
    pub fn new(connection: &mut Connection, tables: &[&TableDefinition]) -> Result<Self> {
        let Connection { folds_names, is_mariadb, .. } = *connection;
        let names = tables.iter().map(|table| fold(&table.name, folds_names));
        let mut watched = Self {
            tables: tables.iter().copied().cloned().collect(),
            followed: names.zip(0..).collect(),
            parents: BTreeMap::new(),
            catalog: BTreeMap::new(),
            folds_names,
            is_mariadb,
        };
        watched.refresh(connection).map(|()| watched)
    }

    pub fn refresh(&mut self, connection: &mut Connection) -> Result<()> {
        // This comes first, since it waits for a statement that is logged but not yet done.
        let mut keys = ForeignKeys::default();
        for name in self.followed.keys() {
            keys.add(connection, name)??;
        }
        self.parents = keys.reaches(&self.followed, &self.tables);
        if self.is_mariadb {
            self.catalog = connection.catalog(self.followed.keys())?;
        }
        Ok(())
    }

    fn find<'m, T>(&self, map: &'m BTreeMap<Name, T>, name: &Name) -> Option<&'m T> {
        if self.folds_names { map.get(&fold(name, true)) } else { map.get(name) }
    }

    pub fn index(&self, name: &Name) -> Option<usize> {
        self.find(&self.followed, name).copied()
    }

    pub fn reach(&self, name: &Name) -> Option<&Reach> {
        self.find(&self.parents, name)
    }

    pub fn has(&self, name: &Name) -> bool {
        self.index(name).is_some() || self.reach(name).is_some()
    }

    /// On MariaDB, the type that the catalog gives a column.
    pub fn data_type(&self, table: &Name, column: &str) -> Option<&str> {
        let columns = &self.find(&self.catalog, table)?.columns;
        columns.iter().find(|found| found.column.name == column).map(|found| &*found.data_type)
    }

    /// For a table and all that it cascades into, or for all tables.
    pub fn lost(&self, name: Option<&Name>, reason: &str) -> Vec<Finding> {
        let tables: BTreeSet<usize> = match name {
            Some(name) => self
                .reach(name)
                .iter()
                .flat_map(|reach| reach.tables())
                .chain(self.index(name))
                .collect(),
            None => (0..self.tables.len()).collect(),
        };
        tables.into_iter().map(|at| (at, Effect::Lost, reason.into())).collect()
    }

    /// Whether [`Watched::refresh`] must follow the statement.
    pub fn is_outdated_by(&self, statement: &Statement) -> bool {
        match statement {
            Statement::Replace(names) => names.iter().any(|name| self.has(name)),
            Statement::Alter(name, alterations) => {
                let is_ours = |change: &Alteration| matches!(change, Alteration::Swap(other) if self.has(other));
                self.has(name) || alterations.iter().any(is_ours)
            }
            _ => false,
        }
    }

    pub fn findings(&self, statement: &Statement) -> Vec<Finding> {
        let replaced = |name: &Name| {
            self.lost(Some(name), &format!("{} was dropped, renamed or replaced", name.join(".")))
        };
        let is_in = |name: &Name, schema: &str| {
            name[0] == schema || (self.folds_names && name[0] == schema.to_lowercase())
        };
        match statement {
            Statement::Harmless | Statement::Truncate(_) => Vec::new(),
            Statement::Replace(names) => names.iter().flat_map(replaced).collect(),
            Statement::DropDatabase(schema) => {
                self.followed.keys().filter(|name| is_in(name, schema)).flat_map(replaced).collect()
            }
            // Managed services write their heartbeat so, and the server's own tables have no triggers.
            Statement::Write(Some(name)) if is_in(name, "mysql") && !self.has(name) => Vec::new(),
            Statement::Write(_) => {
                self.lost(None, "a session has logged a write as a statement, and not as rows")
            }
            Statement::Alter(name, alterations) => {
                let table_index = self.index(name);
                let findings = |alteration: &Alteration| match alteration {
                    Alteration::Rows(effect, reason) => {
                        Vec::from_iter(table_index.map(|at| (at, *effect, (*reason).into())))
                    }
                    Alteration::Column(column) => {
                        let reason =
                            format!("the column \"{column}\" was dropped, renamed or retyped");
                        Vec::from_iter(
                            table_index.map(|at| (at, effect_on(&self.tables[at], column), reason)),
                        )
                    }
                    Alteration::Swap(other) => [replaced(name), replaced(other)].concat(),
                    Alteration::DropForeignKey => self.lost(
                        Some(name),
                        &format!(
                            "a constraint of {} was dropped, which may have cascaded",
                            name.join(".")
                        ),
                    ),
                };
                alterations.iter().flat_map(findings).collect()
            }
        }
    }
}
