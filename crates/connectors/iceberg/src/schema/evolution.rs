//! Works out the schema that a table needs for a load.
//!
//! Fields are matched by name, and then live on by id. A type that Iceberg cannot promote gives its
//! whole top-level column new ids, so that older snapshots keep their meaning. A column that the table is or
//! was partitioned by is the exception: Iceberg's Java library cannot open a table that has lost one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use iceberg::spec::{self, ListType, MapType, NestedField, NestedFieldRef, StructType};
use skippr_connector::lineage::columns_of_mode;
use skippr_connector::{Load, read_segments};
use skippr_error::{Error, Result};
use skippr_schema::names::first_free;
use skippr_schema::{Field, Schema, Type};
use skippr_wal::Replaced;

use super::field_ids::FieldIds;
use super::{nulls, scalar_of, stored_type};
use crate::catalog::Table;
use crate::errors::OrInvalid;
use crate::ledger::{LedgerEntry, is_our_table};

pub(crate) struct Evolution<'a> {
    load: &'a Load<'a>,
    /// The table's schema after this pipeline's last load.
    previous: Option<&'a spec::Schema>,
    current: &'a spec::Schema,
    /// A pipeline made the table, so its types follow the data. A user's types stay.
    is_ours: bool,
    /// No row that is there now will stay.
    starts_over: bool,
    /// The column at hand has a type that must be converted.
    is_converting: bool,
    pub ids: FieldIds,
    /// The top-level columns that have or hold a field which any partition spec names.
    partition_columns: BTreeSet<&'a str>,
    /// The top-level columns that must be written anew, each with the one whose values it takes.
    pub converted: BTreeMap<String, Option<String>>,
    /// One of those keeps its id under another type, so earlier snapshots would be misread.
    pub reused_column: Option<String>,
    /// The columns whose values the load brings anew, each with the name that their old values get.
    pub renewed: Vec<[String; 2]>,
    /// The paths of the fields that someone has dropped, and that no rows have needed since.
    pub dropped: BTreeSet<String>,
}

impl<'a> Evolution<'a> {
    /// The schema of a new table, whose field ids are those of the WAL.
    pub fn first_schema(load: &Load) -> Result<spec::Schema> {
        let (mut ids, columns) = (FieldIds::first(load.schema), columns_of(load));
        let fields = columns.fields.iter().map(|field| ids.new_field(field));
        spec::Schema::builder().with_fields(fields).build().or_invalid("the schema")
    }

    pub fn new(table: &'a Table, load: &'a Load, entry: Option<&LedgerEntry>) -> Self {
        let metadata = &table.metadata;
        let starts_over =
            load.replaces() == Some(&Replaced::All) || metadata.current_snapshot().is_none();
        let entry = entry.filter(|_| !starts_over);
        let sources = metadata.partition_specs_iter().flat_map(|spec| spec.fields());
        let paths =
            sources.filter_map(|it| metadata.current_schema().name_by_field_id(it.source_id));
        Self {
            partition_columns: paths.filter_map(|path| path.split('.').next()).collect(),
            previous: entry
                .and_then(|entry| metadata.schema_by_id(entry.schema_id))
                .map(|it| &**it),
            current: metadata.current_schema(),
            is_ours: is_our_table(metadata),
            starts_over,
            ids: FieldIds::after(metadata),
            dropped: entry.map(|entry| entry.dropped.clone()).unwrap_or_default(),
            load,
            is_converting: false,
            converted: BTreeMap::new(),
            reused_column: None,
            renewed: Vec::new(),
        }
    }

    /// The current schema with what the load needs. A required field that stays empty shows when rows come.
    pub fn evolve(&mut self) -> Result<spec::Schema> {
        let current = self.current;
        let (ours, mut stored) = (columns_of(self.load), current.as_struct().fields().to_vec());
        if let Some(Replaced::Columns(names)) = self.load.replaces() {
            self.set_aside(names, &ours, &mut stored);
        }
        let fields = self.members(&stored, &ours.fields, "")?;
        let schema =
            spec::Schema::builder().with_fields(fields).build().or_invalid("the schema")?;
        self.ids.refined.retain(|id, _| schema.field_by_id(*id).is_some());
        let identifiers = current.identifier_field_ids();
        let identifiers =
            identifiers.filter_map(|id| schema.field_id_by_name(current.name_by_field_id(id)?));
        let identifiers: Vec<i32> = identifiers.collect();
        schema
            .into_builder()
            .with_identifier_field_ids(identifiers)
            .build()
            .or_invalid("the schema")
    }

    /// Renames the columns whose values no conversion can follow, and makes new ones in their places.
    fn set_aside(&mut self, names: &[String], ours: &Schema, stored: &mut Vec<NestedFieldRef>) {
        for field in ours.fields.iter().filter(|field| names.contains(&field.name)) {
            let Some(at) = stored.iter().position(|it| it.name == field.name) else { continue };
            let label = scalar_of(&stored[at], &self.ids.refined).map_or("old", |ty| ty.label());
            let is_free = |name: &str| {
                stored.iter().all(|it| it.name != *name)
                    && self.load.schema.fields.iter().all(|it| it.name != *name)
            };
            let spare = first_free(&format!("{}_{label}", field.name), is_free);
            let old = NestedField { name: spare.clone(), required: false, ..(*stored[at]).clone() };
            if self.partition_columns.contains(&*field.name) {
                let copy = self.ids.renumbered(&old);
                let ty = self.ids.new_type(&field.ty, old.id, &mut std::iter::empty());
                stored[at] = NestedField::optional(old.id, &field.name, ty).into();
                stored.push(copy);
                self.converted.insert(field.name.clone(), None);
                self.converted.insert(spare.clone(), Some(field.name.clone()));
                self.reused_column = Some(field.name.clone());
            } else {
                stored[at] = self.ids.new_field(field);
                stored.push(old.into());
            }
            self.renewed.push([field.name.clone(), spare]);
        }
    }

    fn members(
        &mut self,
        stored: &[NestedFieldRef],
        ours: &[Field],
        above: &str,
    ) -> Result<Vec<NestedFieldRef>> {
        let mut fields = stored.to_vec();
        for field in ours {
            let path = format!("{above}{}", field.name);
            let Some(at) = stored.iter().position(|it| it.name == field.name) else {
                if self.may_add(stored, &field.name, &path)? {
                    fields.push(self.ids.new_field(field));
                }
                continue;
            };
            self.dropped.remove(&path);
            fields[at] = self.follow(&stored[at], &field.ty, &path)?;
            if above.is_empty() && std::mem::take(&mut self.is_converting) {
                match self.partition_columns.contains(&*path) {
                    true => self.reused_column = Some(path.clone()),
                    false => fields[at] = self.ids.renumbered(&fields[at]),
                }
                self.converted.insert(path.clone(), Some(path));
            }
        }
        Ok(fields)
    }

    /// Adding a column again that someone has taken away would leave its earlier rows empty.
    fn may_add(&mut self, siblings: &[NestedFieldRef], name: &str, path: &str) -> Result<bool> {
        let former = self.previous.and_then(|previous| previous.field_id_by_name(path));
        if let Some(twin) = siblings.iter().find(|it| it.name.eq_ignore_ascii_case(name)) {
            return Err(Error::config(format!(
                "its column \"{}\" differs from \"{path}\" in case",
                twin.name
            ))
            .cause("most readers cannot tell such columns apart")
            .fix(format!("rename the column to \"{name}\"; the rows wait in the WAL")));
        }
        let is_filled_by_sink = columns_of_mode(&self.load.mode).any(|column| column == path);
        if is_filled_by_sink || (former.is_none() && !self.dropped.contains(path)) {
            return Ok(true);
        }
        if !self.has_value(path)? {
            self.dropped.insert(path.into());
            return Ok(false);
        }
        let renamed = former.and_then(|id| self.current.name_by_field_id(id));
        Err(match renamed {
            Some(new) => Error::config(format!("its column \"{path}\" was renamed to \"{new}\""))
                .cause("the rows that wait in the WAL have values under the old name")
                .fix("give it the old name until they are delivered; rename_fields can then name the field anew"),
            None => Error::config(format!("its column \"{path}\" was dropped"))
                .cause("the rows that wait in the WAL have values for it")
                .fix("add the column again, which leaves it empty in earlier rows; drop_fields keeps a field out of later ones"),
        })
    }

    fn has_value(&self, path: &str) -> Result<bool> {
        let (mut column, path) = (self.load.columns(), Vec::from_iter(path.split('.')));
        column.fields.retain(|field| field.name == path[0]);
        for rows in read_segments(self.load.segments, self.load.store, &column) {
            if rows?.columns().iter().any(|array| nulls::has_value(array, &path[1..])) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `stored` as it must be to hold values of the type `ours`.
    fn follow(
        &mut self,
        stored: &NestedFieldRef,
        ours: &Type,
        path: &str,
    ) -> Result<NestedFieldRef> {
        let ty = match (&*stored.field_type, ours) {
            (_, Type::Null) if !self.is_unwritten(stored) => return Ok(stored.clone()),
            (spec::Type::Struct(members), Type::Struct(fields)) => {
                let members = self.members(members.fields(), fields, &format!("{path}."))?;
                spec::Type::Struct(StructType::new(members))
            }
            (spec::Type::List(list), Type::Array(element)) => {
                spec::Type::List(ListType::new(self.follow(&list.element_field, element, path)?))
            }
            (spec::Type::Map(map), Type::Map(key, value)) => spec::Type::Map(MapType::new(
                self.follow(&map.key_field, key, path)?,
                self.follow(&map.value_field, value, path)?,
            )),
            _ => self.follow_scalar(stored, ours, path)?,
        };
        Ok(Arc::new(NestedField { field_type: ty.into(), ..(**stored).clone() }))
    }

    /// Whether it is a string of a table that has just been made. Its refinement is noted only now,
    /// since a catalog may give the fields other ids than those that it was asked for.
    fn is_unwritten(&self, stored: &NestedField) -> bool {
        self.is_ours
            && self.starts_over
            && scalar_of(stored, &self.ids.refined) == Some(Type::String)
    }

    fn follow_scalar(
        &mut self,
        stored: &NestedField,
        ours: &Type,
        path: &str,
    ) -> Result<spec::Type> {
        let theirs = scalar_of(stored, &self.ids.refined);
        let is_scalar = !matches!(ours, Type::Struct(_) | Type::Array(_) | Type::Map(..));
        let was_ours = |theirs: &Type| {
            let mut former = self.load.former_types().get(path).into_iter().flatten();
            former.any(|former| {
                former.innermost() == theirs
                    || matches!(former, Type::Map(key, _) if **key == *theirs)
            })
        };
        let is_free = self.is_ours && self.starts_over;
        let may_change = is_free
            || theirs.as_ref().is_some_and(|theirs| *theirs == Type::Null || was_ours(theirs));
        match &theirs {
            Some(theirs) if theirs == ours => return Ok((*stored.field_type).clone()),
            Some(theirs) if is_scalar && (may_change || self.is_ours) && promotes(theirs, ours) => {
            }
            Some(theirs) if is_scalar && is_free && stored_type(theirs) == stored_type(ours) => {}
            _ if may_change => self.is_converting = true,
            Some(theirs) if is_scalar && may_hold(theirs, ours) => {
                return Ok((*stored.field_type).clone());
            }
            _ => {
                let theirs = theirs.map_or_else(|| "nested".into(), |ty| ty.to_string());
                return Err(Error::config(format!("its column \"{path}\" is {theirs}, and the field is {ours}"))
                    .cause("someone else has given the column its type")
                    .fix("give the field that type with `skipprd metadata`, or the pipeline another table; the rows wait in the WAL"));
            }
        }
        self.ids.refined.remove(&stored.id);
        Ok(self.ids.new_type(ours, stored.id, &mut std::iter::empty()))
    }
}

/// Rows that were committed under another write mode lack the columns that this one fills.
fn columns_of(load: &Load) -> Schema {
    let mut columns = load.columns();
    for name in columns_of_mode(&load.mode) {
        if columns.fields.iter().all(|field| field.name != name) {
            columns.fields.push(Field::new(name, Type::Timestamp));
        }
    }
    columns
}

/// Whether Iceberg reads the files of `old` as `new`, with every value as it was.
fn promotes(old: &Type, new: &Type) -> bool {
    use Type::*;
    match (old, new) {
        (Byte, Short | Integer | Long)
        | (Short, Integer | Long)
        | (Integer, Long)
        | (Float, Double) => true,
        (Decimal { precision, scale }, Decimal { precision: wider, scale: same }) => {
            precision <= wider && scale == same
        }
        (Null | Json, text) => {
            *text == String || (*old == Null && stored_type(text) == stored_type(old))
        }
        _ => false,
    }
}

/// Whether a column of the type `theirs` can take values of `ours`. Each is checked as it comes.
fn may_hold(theirs: &Type, ours: &Type) -> bool {
    stored_type(theirs) == stored_type(ours)
        || (theirs.is_number() && ours.is_number())
        || ours.widens_to(theirs)
        || theirs.widens_to(ours)
}
