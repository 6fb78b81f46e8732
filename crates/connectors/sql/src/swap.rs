//! Changes a column's type where DDL is not transactional, by filling a new column and swapping it
//! in. The names of the table's columns show how far a killed process has come.

use skippr_connector::Load;
use skippr_error::{Error, ErrorKind, Result};
use skippr_wal::Replaced;

use crate::former::Outdated;
use crate::mapping::Mapping;
use crate::{Column, MappedColumn, Session, Table, Warehouse, quote, renewal};

pub(crate) struct Swap<'a> {
    warehouse: &'a dyn Warehouse,
    table: &'a Table,
    ours: &'a MappedColumn,
    /// Holds converted copies of the stored values, and so may be dropped at any time.
    copy: String,
    /// Holds values that a load has brought. They are nowhere else once that has committed.
    pub next: String,
    /// The old column, from the first renaming until it is dropped.
    pub old: String,
}

impl<'a> Swap<'a> {
    pub fn of(warehouse: &'a dyn Warehouse, table: &'a Table, ours: &'a MappedColumn) -> Self {
        let [copy, next, old] = ["copy", "next", "old"]
            .map(|role| warehouse.identifier(&format!("_skippr_{role}_{}", ours.field.name)));
        Self { warehouse, table, ours, copy, next, old }
    }

    fn rename(&self, from: &str, to: &str) -> String {
        format!(
            "ALTER TABLE {} RENAME COLUMN {} TO {}",
            self.table.quoted(),
            quote(from),
            quote(to)
        )
    }

    fn drop(&self, name: &str) -> String {
        format!("ALTER TABLE {} DROP COLUMN IF EXISTS {}", self.table.quoted(), quote(name))
    }

    fn add_copy(&self, ty: &str) -> String {
        self.warehouse.add_column(&self.table.quoted(), &format!("{} {ty}", quote(&self.copy)))
    }

    fn fill_copy(&self, value: &str) -> String {
        format!("UPDATE {} SET {} = {value}", self.table.quoted(), quote(&self.copy))
    }

    /// The whole swap, for a person to run.
    pub fn statements(&self, ty: &str, value: &str) -> Vec<String> {
        vec![
            self.add_copy(ty),
            self.fill_copy(value),
            self.rename(&self.ours.name, &self.old),
            self.rename(&self.copy, &self.ours.name),
            self.drop(&self.old),
        ]
    }

    /// Puts the old column back if a swap has stopped between its renamings. Every pipeline does
    /// so, since it would otherwise add an empty column of that name. Returns whether it had to.
    pub fn undo(&self, session: &mut dyn Session, existing: &[Column]) -> Result<bool> {
        let is_halfway =
            find(existing, &self.old).is_some() && self.ours.clone().find_in(existing).is_none();
        if is_halfway {
            session.run(&self.rename(&self.old, &self.ours.name), &[])?;
        }
        Ok(is_halfway)
    }

    /// Finishes or clears away what an earlier try has left. `has_load` says that it has committed.
    pub fn resume(&self, session: &mut dyn Session, load: &Load, has_load: bool) -> Result<()> {
        let existing = session.columns(self.table)?.unwrap_or_default();
        let [copy, next, old] =
            [&self.copy, &self.next, &self.old].map(|name| find(&existing, name));
        if old.is_some() && copy.or(next).is_some() {
            let (table, name) = (self.table, &self.ours.name);
            return Err(Error::config(format!("cannot change the type of \"{name}\" in {table}"))
                .cause(format!("it was made anew while its values were in \"{}\"", self.old))
                .fix(format!("move any values of \"{name}\" there, drop it, and sync again")));
        }
        if copy.is_some() {
            session.run(&self.drop(&self.copy), &[])?;
        }
        match next {
            Some(_) if has_load || self.has_values(session, &self.next)? => {
                self.finish(session, load)
            }
            // One of the right type stays, since another worker may be about to fill it.
            Some(next) if next.ty != self.ours.ty => {
                session.run(&self.drop(&self.next), &[]).map(drop)
            }
            None if old.is_some() => self.settle_old(session, load),
            _ => Ok(()),
        }
    }

    /// Without a `mapping`, the warehouse's own cast converts the values.
    pub fn convert(
        &self,
        session: &mut dyn Session,
        column: &Outdated,
        mapping: Option<&Mapping>,
    ) -> Result<()> {
        let (name, ty) = (self.ours.quoted(), &self.ours.ty);
        let (copy, old) = (quote(&self.copy), quote(&self.old));
        let fill = match mapping {
            Some(mapping) => mapping.update(&copy, &name),
            None => self.fill_copy(&format!("CAST({name} AS {ty})")),
        };
        for sql in [self.add_copy(ty), fill, self.rename(&self.ours.name, &self.old)] {
            session.run(&sql, &[])?;
        }
        // Nobody can write the column under its new name, so this comparison is final.
        let has_changed = match mapping {
            Some(mapping) => mapping.misses(session, &old, Some(&copy))?,
            None => {
                let back = format!("CAST({copy} AS {})", column.stored.ty);
                self.has_row(session, &format!("{back} IS DISTINCT FROM {old}"))?
            }
        };
        if has_changed {
            session.run(&self.rename(&self.old, &self.ours.name), &[])?;
            let what = format!("another writer has changed {} meanwhile", self.table);
            return Err(Error::new(ErrorKind::Retry, what).fix("run the command again"));
        }
        session.run(&self.rename(&self.copy, &self.ours.name), &[])?;
        session.run(&self.drop(&self.old), &[]).map(drop)
    }

    /// Swaps in the column that a committed load has filled.
    pub fn finish(&self, session: &mut dyn Session, load: &Load) -> Result<()> {
        session.run(&self.rename(&self.ours.name, &self.old), &[])?;
        session.run(&self.rename(&self.next, &self.ours.name), &[])?;
        self.settle_old(session, load)
    }

    /// A load that brings the column anew has cleared each old value that it has replaced.
    fn settle_old(&self, session: &mut dyn Session, load: &Load) -> Result<()> {
        let field = &self.ours.field;
        let is_renewed = match load.replaces() {
            Some(Replaced::Columns(names)) => names.contains(&field.name),
            _ => false,
        };
        if !is_renewed || !self.has_values(session, &self.old)? {
            return session.run(&self.drop(&self.old), &[]).map(drop);
        }
        let existing = session.columns(self.table)?.unwrap_or_default();
        let older = load.former_types().get(&field.name).into_iter().flatten();
        let stored = find(&existing, &self.old).map(|old| &old.ty);
        let former = older.rev().find(|ty| Some(&self.warehouse.column_type(ty)) == stored);
        let former = former.unwrap_or(&field.ty);
        let name = renewal::spare_name(self.warehouse, load, field, former, &existing);
        renewal::warn_of_kept_values(load, &self.ours.name, &name);
        session.run(&self.rename(&self.old, &name), &[]).map(drop)
    }

    fn has_values(&self, session: &mut dyn Session, name: &str) -> Result<bool> {
        self.has_row(session, &format!("{} IS NOT NULL", quote(name)))
    }

    fn has_row(&self, session: &mut dyn Session, condition: &str) -> Result<bool> {
        let sql = format!("SELECT 'row' FROM {} WHERE {condition} LIMIT 1", self.table.quoted());
        Ok(!session.run(&sql, &[])?.is_empty())
    }
}

pub(crate) fn find<'a>(existing: &'a [Column], name: &str) -> Option<&'a Column> {
    existing.iter().find(|column| column.name == name)
}
