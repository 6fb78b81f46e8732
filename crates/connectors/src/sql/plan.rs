//! Brings a table in line with a load's columns.

use skippr_engine::Load;
use skippr_error::{Error, ErrorKind, Result};
use skippr_schema::{Field, Schema, Type};

use super::{Column, Conversion, Filling, Mapped, Session, Table, Warehouse, infinity, list};

pub(super) struct Plan {
    pub table: Table,
    pub columns: Vec<Mapped>,
    /// Staged along with them, and not in the table.
    pub folded: Vec<Mapped>,
    /// A new table is created along with its first rows, so that nobody sees it empty.
    pub is_new: bool,
}

/// The fields that have a type. Rows with none still need a column to exist.
pub(super) fn mapped(schema: &Schema, warehouse: &dyn Warehouse) -> Vec<Mapped> {
    let typed = schema.fields.iter().filter(|field| field.ty != Type::Null);
    let mut columns: Vec<Mapped> = typed.map(|field| Mapped::new(field, warehouse)).collect();
    if columns.is_empty() {
        columns.push(Mapped::new(&Field::new("_skippr_empty", Type::Boolean), warehouse));
    }
    columns
}

impl Plan {
    /// Adds columns in a transaction of their own, since that locks readers out.
    pub fn make(
        session: &mut dyn Session,
        warehouse: &dyn Warehouse,
        table: Table,
        load: &Load,
    ) -> Result<Self> {
        let mut columns = mapped(&load.columns(), warehouse);
        let Some(existing) = session.columns(&table)? else {
            return Ok(Self { table, columns, folded: Vec::new(), is_new: true });
        };
        columns.retain_mut(|own| {
            own.find_in(&existing).is_none_or(|own| own.filling != Filling::Generated)
        });
        let folded = match warehouse.traits().has_infinity {
            true => infinity::fold_siblings(&mut columns, &existing, load)?,
            false => Vec::new(),
        };
        let is_ours = |own: &Column| columns.iter().any(|column| column.name == own.name);
        if let Some(Column { name, .. }) =
            existing.iter().find(|own| own.is_required && !is_ours(own))
        {
            return Err(Error::config(format!("cannot load into {table}"))
                .cause(format!("its column \"{name}\" takes no null, and the rows have no such field"))
                .fix("give that column a default, or fill it with inject_fields or rename_fields and reset"));
        }
        let mut missing = Vec::new();
        for column in &mut columns {
            let Some(own) = column.find_in(&existing) else {
                missing.push(column.definition());
                continue;
            };
            column.filling = own.filling;
            if column.field.typed_blind && !column.field.declared && column.is_respelled_in(own) {
                return Err(typed_blind(&table, column));
            }
            if own.ty != column.ty && !session.grow(&table, column, own)? {
                let fallback = column.conversion.fallback.take();
                column.conversion =
                    Conversion { fallback, ..warehouse.conversion(&column.field.ty, &own.ty) };
                column.foreign_type = Some(convertible(session, &table, column, own, load)?);
            }
        }
        for column in missing {
            let add = format!("ALTER TABLE {} ADD COLUMN IF NOT EXISTS {column}", table.quoted());
            session.run(&add, &[]).map_err(not_about_a_value)?;
        }
        Ok(Self { table, columns, folded, is_new: false })
    }

    pub fn create_table(&self, session: &mut dyn Session, primary_key: &[String]) -> Result<()> {
        if self.is_new {
            let key = self.named(primary_key);
            let key =
                (!key.is_empty()).then(|| format!("PRIMARY KEY ({})", list(key, Mapped::quoted)));
            let parts = list(self.columns.iter().map(Mapped::definition).chain(key), |part| part);
            session
                .run(&format!("CREATE TABLE {} ({parts})", self.table.quoted()), &[])
                .map_err(not_about_a_value)?;
        }
        Ok(())
    }

    /// What follows the names of the columns in an `INSERT`.
    pub fn overriding(&self) -> &'static str {
        let has_identity = self.columns.iter().any(|own| own.filling == Filling::Identity);
        if has_identity { " OVERRIDING SYSTEM VALUE" } else { "" }
    }

    /// The columns of those of these fields that have one.
    pub fn named(&self, fields: &[String]) -> Vec<&Mapped> {
        fields
            .iter()
            .filter_map(|name| self.columns.iter().find(|own| own.field.name == *name))
            .collect()
    }
}

/// Their type, if values convert to it and back. Whether each comes back the same is checked per row.
fn convertible(
    session: &mut dyn Session,
    table: &Table,
    ours: &Mapped,
    theirs: &Column,
    load: &Load,
) -> Result<String> {
    let (name, ty) = (&theirs.name, &theirs.ty);
    // The text `123` may or may not be meant as JSON. A column with objects or arrays in it is.
    let is_json = || ours.has_text(load, |text| text.starts_with(['{', '[']));
    if changes_meaning(&ours.field.ty, &ty.to_lowercase())
        && !(ours.conversion.is_kept.is_some() && is_json()?)
    {
        return Err(no_conversion(table, name, ty, &ours.ty));
    }
    let there = ours.conversion.cast(&format!("CAST(NULL AS {})", ours.ty), ty);
    match session
        .run(&format!("SELECT CAST({} AS text)", ours.conversion.cast(&there, &ours.ty)), &[])
    {
        Ok(_) => Ok(ty.clone()),
        Err(error) if error.kind == ErrorKind::Retry => Err(error),
        Err(_) => Err(no_conversion(table, name, ty, &ours.ty)),
    }
}

/// These casts can be undone, and yet invent a zone or another kind of value.
fn changes_meaning(ours: &Type, theirs: &str) -> bool {
    match ours {
        Type::Date | Type::Time | Type::TimestampNtz | Type::TimestampNtzNs => {
            theirs.contains("with time zone")
                || ["_tz", "_ltz", "ptz", "etz"].iter().any(|own| theirs.contains(own))
        }
        Type::String => {
            ["json", "variant", "object", "array"].iter().any(|own| theirs.starts_with(own))
        }
        Type::Boolean => !["text", "varchar", "character", "json", "variant"]
            .iter()
            .any(|own| theirs.starts_with(own)),
        _ => ours.is_number() && theirs == "boolean",
    }
}

pub(super) fn no_conversion(table: &Table, column: &str, theirs: &str, ours: &str) -> Error {
    Error::config(format!("cannot load into {table}"))
        .cause(format!("its column \"{column}\" is {theirs}, and the rows have {ours} there"))
        .fix("change that column's type; or pin the field's type under `columns:` and reset")
}

fn typed_blind(table: &Table, Mapped { name, ty, .. }: &Mapped) -> Error {
    Error::config(format!("cannot load into {table}"))
        .cause(format!(
            "its column \"{name}\" is text, and while it could not be reached the rows were read \
             as {ty}, which may change how a value is written"
        ))
        .fix(
            "reset if the source still has these rows, which reads them as text; otherwise change \
             that column's type",
        )
}

/// A limit of the table must not be taken for a fault of some row.
fn not_about_a_value(error: Error) -> Error {
    if error.kind == ErrorKind::Data { Error { kind: ErrorKind::Config, ..error } } else { error }
}
