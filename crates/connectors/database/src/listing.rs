//! Finds which of a server's tables the config's patterns stand for.

use std::collections::HashSet;

use arrow_array::cast::AsArray;
use skippr_error::{Error, Result, suggest};

use crate::Reader;
use crate::patterns::TablePattern;
use crate::provenance::Provenances;
use crate::selection::{ConfiguredTables, Relation, Selection};

/// The start of the names of the tables that a SQL sink keeps for itself.
const OUR_TABLES: &str = "_skippr_";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ListedTable {
    pub schema: String,
    pub name: String,
    /// Its name alone finds it.
    pub needs_no_schema: bool,
}

impl ListedTable {
    /// As [`Origin::table`](crate::Origin::table) has it.
    pub fn qualified(&self) -> String {
        format!("{}.{}", self.schema, self.name)
    }

    /// A table that only a checkpoint names.
    pub fn remembered(qualified: &str) -> Option<Self> {
        let (schema, name) = qualified.split_once('.')?;
        Some(Self { schema: schema.into(), name: name.into(), needs_no_schema: true })
    }

    fn is_chosen_by(&self, pattern: &TablePattern) -> bool {
        (pattern.has_schema() || self.needs_no_schema) && self.is_matched_by(pattern)
    }

    fn is_matched_by(&self, pattern: &TablePattern) -> bool {
        pattern.matches(&self.schema, &self.name)
    }
}

/// The server's base tables, in the order of their names.
pub(crate) fn list_tables(reader: &mut dyn Reader) -> Result<Vec<ListedTable>> {
    let mut tables = Vec::new();
    let listed = reader.read(&reader.tables_query(), None, &mut |batch| {
        let texts = batch.rows.columns().iter().filter_map(|texts| texts.as_string_opt::<i32>());
        let [schemas, names, marks] = texts.collect::<Vec<_>>()[..] else {
            return Err(Error::state("the server's answer has other columns than were asked for"));
        };
        tables.extend((0..batch.rows.num_rows()).map(|row| ListedTable {
            schema: schemas.value(row).into(),
            name: names.value(row).into(),
            needs_no_schema: marks.value(row) == "yes",
        }));
        Ok(())
    });
    listed.map_err(|error| Error {
        what: format!("cannot list the tables: {}", error.what),
        ..error
    })?;
    tables.retain(|table| !table.name.to_lowercase().starts_with(OUR_TABLES));
    tables.sort();
    Ok(tables)
}

/// What the config stands for on the server, as it is now.
#[derive(Clone, Default)]
pub(crate) struct Resolution {
    /// The named tables, then the matched ones, then the queries.
    pub tables: Vec<Selection>,
    /// Each pattern that has never matched a table, with the error to report for it.
    pub unmatched: Vec<(String, Error)>,
    pub warnings: Vec<String>,
}

impl ConfiguredTables {
    /// Whether a pattern takes this table in, and no exclusion takes it out.
    fn is_matched(&self, table: &ListedTable) -> bool {
        self.patterns.iter().any(|pattern| table.is_chosen_by(pattern))
            && !self.exclusions.iter().any(|exclusion| table.is_matched_by(exclusion))
    }

    /// Whether a table that a pattern matches could have this namespace.
    pub fn may_match(&self, namespace: &str) -> bool {
        self.patterns.iter().any(|pattern| pattern.matches_name(namespace))
            || ListedTable::remembered(namespace).is_some_and(|table| self.is_matched(&table))
    }

    /// As far as the checkpoints tell, without asking the server.
    pub fn remembered(&self, saved: &Provenances) -> Vec<Selection> {
        self.selections(saved, self.matched(&remembered_tables(saved)))
    }

    pub fn resolve(&self, saved: &Provenances, listed: &[ListedTable]) -> Resolution {
        let tables = self.selections(saved, self.matched(listed));
        let mut resolution = Resolution { tables, ..Resolution::default() };
        if self.patterns.is_empty() {
            return resolution;
        }
        let present: HashSet<_> = listed.iter().map(ListedTable::qualified).collect();
        let mut gone = remembered_tables(saved);
        gone.retain(|table| !present.contains(&table.qualified()));
        let known = || listed.iter().chain(&gone);
        for pattern in &self.patterns {
            if !known().any(|table| table.is_chosen_by(pattern)) {
                resolution.unmatched.push((pattern.text.clone(), matches_nothing(pattern, listed)));
            }
        }
        resolution.warnings.extend(self.matched(&gone).iter().map(|table| {
            format!(
                "the table {} has gone, and its rows stay in the sink; name it in `exclude_tables` to end this warning",
                table.qualified()
            )
        }));
        for exclusion in &self.exclusions {
            if !known().any(|table| table.is_matched_by(exclusion)) {
                resolution.doubt_exclusion(exclusion, saved);
            }
        }
        let unknown = self.check_names(&resolution.tables).err();
        resolution.warnings.extend(unknown.map(|error| error.what));
        resolution
    }

    /// The tables that patterns add to those that are named.
    fn matched(&self, listed: &[ListedTable]) -> Vec<ListedTable> {
        if self.patterns.is_empty() {
            return Vec::new();
        }
        let named = |parts: &Vec<String>| {
            let find = |is_same: fn(&str, &str) -> bool| {
                listed.iter().find(|table| match &parts[..] {
                    [name] => table.needs_no_schema && is_same(name, &table.name),
                    [schema, name] => is_same(schema, &table.schema) && is_same(name, &table.name),
                    _ => false,
                })
            };
            find(|one, other| one == other).or_else(|| find(str::eq_ignore_ascii_case))
        };
        let named: Vec<&ListedTable> = self.tables.iter().filter_map(named).collect();
        let is_added = |table: &&ListedTable| self.is_matched(table) && !named.contains(table);
        listed.iter().filter(is_added).cloned().collect()
    }
}

impl Resolution {
    /// Rows that were meant to stay out cannot be called back, so a table that the exclusion may
    /// have been meant for is not read for the first time.
    fn doubt_exclusion(&mut self, exclusion: &TablePattern, saved: &Provenances) {
        for selection in self.tables.iter_mut().filter(|selection| selection.is_matched) {
            let Relation::Table(parts) = &selection.relation else { continue };
            let [schema, name] = &parts[..] else { continue };
            if !exclusion.nearly_matches(schema, name) {
                continue;
            }
            let problem = format!(
                "\"{}\" in `exclude_tables` matches no table, and may be meant for {schema}.{name}",
                exclusion.text
            );
            if saved.contains_key(&selection.namespace) {
                self.warnings.push(problem);
            } else {
                let fix = "correct it or take it out; or name this table in `tables` to read it";
                selection.clash.get_or_insert(Error::config(problem).fix(fix));
            }
        }
    }
}

fn remembered_tables(saved: &Provenances) -> Vec<ListedTable> {
    let mut tables: Vec<_> =
        saved.values().filter_map(|saved| ListedTable::remembered(saved.table()?)).collect();
    tables.sort();
    tables.dedup();
    tables
}

fn matches_nothing(pattern: &TablePattern, listed: &[ListedTable]) -> Error {
    let mut schemas: Vec<_> = listed.iter().map(|table| format!("{}.*", table.schema)).collect();
    schemas.dedup();
    Error::config(format!("\"{}\" in `tables` matches no table", pattern.text))
        .cause(
            "a pattern matches only base tables, and with no schema only those of the login's own",
        )
        .fix(suggest(&pattern.text, schemas))
}
