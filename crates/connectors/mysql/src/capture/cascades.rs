//! InnoDB carries out `ON DELETE` and `ON UPDATE` itself, and logs nothing for the children. So the
//! stream watches each parent from which such an action can reach a table that it follows.

use std::collections::{BTreeMap, BTreeSet};

use skippr_database::capture::{Effect, TableDefinition};
use skippr_error::{Error, Result};

use crate::binlog::statement::{Action, ForeignKey, foreign_keys};
use crate::binlog::tokens::{ANSI_QUOTES, tokenize};
use crate::catalog::{Name, fold};
use crate::connection::{Connection, first, quote_table};
use crate::errors::{NO_SUCH_DATABASE, NO_SUCH_TABLE, code, is_denied};

/// The strongest effect on each followed table, by its index.
pub(super) type Effects = BTreeMap<usize, Effect>;

/// What the changes of one parent's rows can do.
#[derive(Default)]
pub(super) struct Reach {
    pub on_delete: Effects,
    /// For each of its columns, in lower case, that a child refers to.
    pub on_update: BTreeMap<String, Effects>,
}

impl Reach {
    pub fn tables(&self) -> BTreeSet<usize> {
        self.on_update.values().chain([&self.on_delete]).flat_map(Effects::keys).copied().collect()
    }
}

/// The foreign keys with an action, by the folded name of the table that has them.
#[derive(Default)]
pub(super) struct ForeignKeys(BTreeMap<Name, Vec<ForeignKey>>);

impl ForeignKeys {
    /// Adds those of `table` and of its ancestors. The inner error is for one that is hidden.
    ///
    /// MariaDB's `information_schema` shows no constraints to a login that can only select.
    pub fn add(&mut self, connection: &mut Connection, table: &Name) -> Result<Result<()>> {
        let (mut waiting, mut found) = (vec![fold(table, connection.folds_names)], BTreeMap::new());
        while let Some(name) = waiting.pop() {
            if self.0.contains_key(&name) || found.contains_key(&name) {
                continue;
            }
            let quoted = quote_table(&name);
            let [_, sql] = match connection.answer(&format!("SHOW CREATE TABLE {quoted}"), None)? {
                Ok(rows) => first(rows.concat()),
                Err(error) if matches!(code(&error), Some(NO_SUCH_TABLE | NO_SUCH_DATABASE)) => {
                    Default::default()
                }
                Err(error) if is_denied(&error) => {
                    let what = format!("it is not known what cascades into it through {quoted}");
                    let missing = connection.missing_privilege("SELECT", &quoted)?;
                    return Ok(Err(Error {
                        fix: missing.fix.clone(),
                        ..Error::config(what).caused_by(missing)
                    }));
                }
                Err(error) => return Err(connection.explain(&error)),
            };
            let mut keys = foreign_keys(&tokenize(&sql, ANSI_QUOTES), &name[0]);
            keys.iter_mut().for_each(|key| key.parent = fold(&key.parent, connection.folds_names));
            waiting.extend(keys.iter().map(|key| key.parent.clone()));
            found.insert(name, keys);
        }
        self.0.extend(found);
        Ok(Ok(()))
    }

    /// By the name of each parent. `followed` has the index of each of `tables`.
    pub fn reaches(
        &self,
        followed: &BTreeMap<Name, usize>,
        tables: &[TableDefinition],
    ) -> BTreeMap<Name, Reach> {
        let mut children: BTreeMap<&Name, Vec<(&Name, &ForeignKey)>> = BTreeMap::new();
        for (child, keys) in &self.0 {
            keys.iter().for_each(|key| children.entry(&key.parent).or_default().push((child, key)));
        }
        // A change is a table with the column that is updated, or with none for a delete.
        let effects = |start: (&Name, Option<&String>)| {
            let (mut waiting, mut seen, mut effects) =
                (vec![start], BTreeSet::new(), Effects::new());
            while let Some((parent, column)) = waiting.pop() {
                for &(child, key) in children.get(parent).into_iter().flatten() {
                    let action = match column {
                        None => key.on_delete,
                        Some(column) => key.on_update.filter(|_| key.referenced.contains(column)),
                    };
                    let changed: Vec<Option<&String>> = match (action, column) {
                        (None, _) => continue,
                        (Some(Action::Cascade), None) => vec![None],
                        _ => key.columns.iter().map(Some).collect(),
                    };
                    for column in changed.into_iter().filter(|&column| seen.insert((child, column)))
                    {
                        waiting.push((child, column));
                        if let Some(&at) = followed.get(child) {
                            let effect =
                                column.map_or(Effect::Deleted, |name| effect_on(&tables[at], name));
                            effects.insert(
                                at,
                                effects.get(&at).map_or(effect, |&known| effect.max(known)),
                            );
                        }
                    }
                }
            }
            effects
        };
        let reach = |(&parent, keys): (&&Name, &Vec<(&Name, &ForeignKey)>)| {
            let columns = keys.iter().flat_map(|(_, key)| &key.referenced);
            let on_update = columns.map(|column| (column.clone(), effects((parent, Some(column)))));
            let on_update = on_update.filter(|(_, effects)| !effects.is_empty()).collect();
            (parent.clone(), Reach { on_delete: effects((parent, None)), on_update })
        };
        children.iter().map(reach).collect()
    }
}

/// Of unlogged changes to one column. Later changes name a row by its key, or by all its values.
pub(super) fn effect_on(table: &TableDefinition, column: &str) -> Effect {
    let is_it = |name: &String| name.to_lowercase() == column.to_lowercase();
    if table.key.is_empty() || table.key.iter().any(is_it) { Effect::Lost } else { Effect::Changed }
}
