//! Brings a table in line with a load's columns.

use skippr_connector::lineage::{DELETED_AT, VALID_FROM, VALID_TO, columns_of_mode};
use skippr_connector::{Deletes, Load, LoadId};
use skippr_error::{Error, ErrorKind, Result};
use skippr_schema::{Field, Schema, Type};

use crate::former::{Outdated, has_changed};
use crate::swap::{Swap, find};
use crate::{
    Column, ColumnGeneration, Conversion, MappedColumn, Session, Table, Warehouse, infinity,
    is_text_type, list, mend,
};

pub(crate) struct Plan {
    pub table: Table,
    pub columns: Vec<MappedColumn>,
    /// Sibling columns that are staged, but are not in the table. See [`infinity`].
    pub folded: Vec<MappedColumn>,
    /// A new table is created along with its first rows, so that nobody sees it empty.
    pub is_new: bool,
    /// Columns that get a new type along with the load. See [`renewal`](crate::renewal).
    pub renewed: Vec<Outdated>,
    /// See [`ownership`](crate::ownership).
    pub user_columns: Option<Vec<String>>,
    /// The names of the columns that have kept their types while their fields got other ones.
    pub outgrown: Vec<String>,
}

/// A table that a load has found, once its stored values have been converted.
pub(crate) struct Found {
    pub existing: Vec<Column>,
    pub renewed: Vec<Outdated>,
    pub user_columns: Option<Vec<String>>,
}

/// Maps the fields that have a type. If none has, one column is still needed to hold the rows.
pub(crate) fn mapped(schema: &Schema, warehouse: &dyn Warehouse) -> Vec<MappedColumn> {
    let typed = schema.fields.iter().filter(|field| field.ty != Type::Null);
    let mut columns: Vec<MappedColumn> =
        typed.map(|field| MappedColumn::new(field, warehouse)).collect();
    if columns.is_empty() {
        columns.push(MappedColumn::new(&Field::new("_skippr_empty", Type::Boolean), warehouse));
    }
    columns
}

impl Plan {
    /// Adds any missing columns before the load's transaction, since `ALTER TABLE` locks readers
    /// out.
    pub fn make(
        session: &mut dyn Session,
        warehouse: &dyn Warehouse,
        table: Table,
        found: Option<Found>,
        load: &Load,
    ) -> Result<Self> {
        let mut columns = mapped(&load.columns(), warehouse);
        // Rows may have been committed under another write mode.
        let existing = found.as_ref().map_or(&[][..], |found| &found.existing);
        let has_marks = find(existing, &warehouse.identifier(DELETED_AT)).is_some();
        columns.retain(|column| ![VALID_FROM, VALID_TO, DELETED_AT].contains(&&*column.field.name));
        let marks = (has_marks && load.mode.deletes() != Deletes::Mark).then_some(DELETED_AT);
        let of_mode = columns_of_mode(&load.mode).chain(marks);
        columns.extend(
            of_mode.map(|name| MappedColumn::new(&Field::new(name, Type::Timestamp), warehouse)),
        );
        let mut outgrown = Vec::new();
        let Some(Found { existing, renewed, user_columns }) = found else {
            let (folded, renewed, user_columns) = (Vec::new(), Vec::new(), Some(Vec::new()));
            return Ok(Self {
                table,
                columns,
                folded,
                is_new: true,
                renewed,
                user_columns,
                outgrown,
            });
        };
        columns.retain_mut(|column| {
            column
                .find_in(&existing)
                .is_none_or(|stored| stored.filling != ColumnGeneration::Generated)
        });
        let is_renewed = |name: &str| renewed.iter().any(|column| column.target.name == name);
        let mut existing = existing;
        for column in &mut columns {
            if !is_renewed(&column.name) {
                continue;
            }
            match existing.iter_mut().find(|stored| stored.name == column.name) {
                // By the time that rows are written, the column has its new type.
                Some(stored) if warehouse.traits().has_transactional_ddl => {
                    (stored.ty, stored.is_text) = (column.ty.clone(), is_text_type(&column.ty));
                }
                _ => column.name = Swap::of(warehouse, &table, column).next,
            }
        }
        let folded = match warehouse.traits().has_infinity {
            true => infinity::fold_siblings(&mut columns, &existing, load)?,
            false => Vec::new(),
        };
        let is_ours = |stored: &Column| columns.iter().any(|column| column.name == stored.name);
        // A column that is required only as a part of our earlier key is freed along with that key.
        let former_key = &load.history.queue.sink.merge_key;
        let was_key =
            |stored: &Column| former_key.iter().any(|it| warehouse.identifier(it) == stored.name);
        if let Some(Column { name, .. }) = existing
            .iter()
            .find(|stored| stored.is_required && !is_ours(stored) && !was_key(stored))
        {
            return Err(Error::config(format!("cannot load into {table}"))
                .cause(format!("its column \"{name}\" takes no null, and the rows have no such field"))
                .fix(format!("give that column a default; or fill it with inject_fields or rename_fields, and run {}", reload(&load.id))));
        }
        let mut missing = Vec::new();
        for column in &mut columns {
            let Some(stored) = find(&existing, &column.name) else {
                missing.push(column.definition());
                continue;
            };
            column.filling = stored.filling;
            if column.field.typed_blind && !column.field.declared && column.is_respelled_in(stored)
            {
                return Err(typed_blind(&table, column, &load.id));
            }
            if stored.ty == column.ty {
                continue;
            }
            let theirs = session.grow(&table, column, stored)?;
            if theirs == column.ty {
                continue;
            }
            let fallback = column.conversion.fallback.take();
            column.conversion =
                Conversion { fallback, ..warehouse.conversion(&column.field.ty, &theirs) };
            let is_outgrown = has_changed(&column.field, load.former_types())
                || load.history.queue.sink.outgrown_columns.contains(&column.name);
            if !is_convertible(session, column, &theirs, load)? {
                return Err(match is_outgrown {
                    true => mend::outgrown(session, warehouse, &table, column, &theirs, false),
                    false => no_conversion(&table, column, &theirs, &load.id),
                });
            }
            outgrown.extend(is_outgrown.then(|| column.name.clone()));
            column.foreign_type = Some(theirs);
        }
        for column in missing {
            let add = warehouse.add_column(&table.quoted(), &column);
            session.run(&add, &[]).map_err(not_about_a_value)?;
        }
        Ok(Self { table, columns, folded, is_new: false, renewed, user_columns, outgrown })
    }

    pub fn create_table(&self, session: &mut dyn Session, options: &str) -> Result<()> {
        let columns = list(&self.columns, MappedColumn::definition);
        let create = format!("CREATE TABLE {} ({columns}){options}", self.table.quoted());
        session.run(&create, &[]).map(drop).map_err(not_about_a_value)
    }

    /// What follows the names of the columns in an `INSERT`.
    pub fn overriding(&self, warehouse: &dyn Warehouse) -> &'static str {
        let has_identity =
            self.columns.iter().any(|column| column.filling == ColumnGeneration::Identity);
        if has_identity { warehouse.override_identity() } else { "" }
    }

    pub fn column(&self, field: &str) -> Option<&MappedColumn> {
        self.columns.iter().find(|column| column.field.name == field)
    }

    /// The columns for `fields`. A field with no column is skipped.
    pub fn named(&self, fields: &[String]) -> Vec<&MappedColumn> {
        fields.iter().filter_map(|name| self.column(name)).collect()
    }
}

/// Whether values can be cast to the stored column's type `ty`, and back. Whether a value survives
/// that is checked later, row by row.
fn is_convertible(
    session: &mut dyn Session,
    ours: &MappedColumn,
    ty: &str,
    load: &Load,
) -> Result<bool> {
    // The text `123` may or may not be meant as JSON. A column that has objects or arrays surely
    // is.
    let is_json = || ours.has_text(load, |text| text.starts_with(['{', '[']));
    if changes_meaning(&ours.field.ty, &ty.to_lowercase())
        && !(ours.conversion.is_kept.is_some() && is_json()?)
    {
        return Ok(false);
    }
    let there = ours.conversion.cast(&format!("CAST(NULL AS {})", ours.ty), ty);
    match session
        .run(&format!("SELECT CAST({} AS text)", ours.conversion.cast(&there, &ours.ty)), &[])
    {
        Ok(_) => Ok(true),
        Err(error) if error.kind == ErrorKind::Retry => Err(error),
        Err(_) => Ok(false),
    }
}

/// These casts survive a round trip, and yet invent a time zone or change the kind of value.
fn changes_meaning(ours: &Type, theirs: &str) -> bool {
    match ours {
        Type::Date | Type::Time | Type::TimestampNtz | Type::TimestampNtzNs => {
            theirs.contains("with time zone")
                || ["_tz", "_ltz", "ptz", "etz"].iter().any(|marker| theirs.contains(marker))
        }
        Type::String => {
            ["json", "variant", "object", "array"].iter().any(|prefix| theirs.starts_with(prefix))
        }
        Type::Boolean => !["text", "varchar", "character", "json", "variant"]
            .iter()
            .any(|prefix| theirs.starts_with(prefix)),
        _ => ours.is_number() && theirs == "boolean",
    }
}

pub(crate) fn no_conversion(
    table: &Table,
    ours: &MappedColumn,
    theirs: &str,
    id: &LoadId,
) -> Error {
    let (column, ours) = (&ours.name, &ours.ty);
    Error::config(format!("cannot load into {table}"))
        .cause(format!("its column \"{column}\" is {theirs}, and the rows have {ours} there"))
        .fix(format!(
            "change that column's type; or pin the field's type under `columns:`, and run {}",
            reload(id)
        ))
}

fn typed_blind(table: &Table, MappedColumn { name, ty, .. }: &MappedColumn, id: &LoadId) -> Error {
    Error::config(format!("cannot load into {table}"))
        .cause(format!(
            "its column \"{name}\" is text, and while it could not be reached the rows were read \
             as {ty}, which may change how a value is written"
        ))
        .fix(format!(
            "if the source still has these rows, run {}, which reads them as text; otherwise \
             change that column's type",
            reload(id)
        ))
}

/// The command that reads a load's namespace again, under the config as it is by then.
pub(crate) fn reload(id: &LoadId) -> String {
    id.reload_command("")
}

/// A limit of the table must not be reported as the fault of a row.
pub(crate) fn not_about_a_value(error: Error) -> Error {
    if error.kind == ErrorKind::Data { Error { kind: ErrorKind::Config, ..error } } else { error }
}
