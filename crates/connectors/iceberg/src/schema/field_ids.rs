//! Makes Iceberg's fields from ours, with ids that the table has never used.

use std::sync::Arc;

use iceberg::spec::{
    self, ListType, MapType, NestedField, NestedFieldRef, StructType, TableMetadata,
};
use skippr_schema::{Field, Schema, Type};

use super::{Refinements, plain_type, refinements, stored_type};

pub(crate) struct FieldIds {
    last_id: i32,
    /// There is no table yet.
    is_first: bool,
    pub refined: Refinements,
}

impl FieldIds {
    pub fn first(schema: &Schema) -> Self {
        Self { last_id: schema.last_id as i32, is_first: true, refined: Refinements::new() }
    }

    pub fn after(table: &TableMetadata) -> Self {
        Self { last_id: table.last_column_id(), is_first: false, refined: refinements(table) }
    }

    /// It keeps the ids that it has in the WAL if the table has not used those, since segments with the
    /// table's ids need no new footer.
    pub fn new_field(&mut self, field: &Field) -> NestedFieldRef {
        let id = self.new_id(Some(field.id));
        let ty = self.new_type(&field.ty, id, &mut field.inner_ids.iter().copied());
        NestedField::optional(id, &field.name, ty).into()
    }

    fn new_id(&mut self, wanted: Option<u32>) -> i32 {
        let floor = if self.is_first { 0 } else { self.last_id };
        let id = wanted.map(|id| id as i32).filter(|id| *id > floor).unwrap_or(self.last_id + 1);
        self.last_id = self.last_id.max(id);
        id
    }

    pub fn new_type(
        &mut self,
        ty: &Type,
        id: i32,
        ids: &mut dyn Iterator<Item = u32>,
    ) -> spec::Type {
        let mut inner = |ty: &Type| {
            let id = self.new_id(ids.next());
            (id, self.new_type(ty, id, ids))
        };
        match ty {
            Type::Array(element) => {
                let (id, ty) = inner(element);
                spec::Type::List(ListType::new(NestedField::list_element(id, ty, false).into()))
            }
            Type::Map(key, value) => {
                let ((key_id, key), (value_id, value)) = (inner(key), inner(value));
                spec::Type::Map(MapType::optional(key_id, key, value_id, value))
            }
            Type::Struct(fields) => {
                let fields = fields.iter().map(|field| self.new_field(field));
                spec::Type::Struct(StructType::new(fields.collect()))
            }
            scalar => {
                let stored = stored_type(scalar);
                if plain_type(&stored).as_ref() != Some(scalar) {
                    self.refined.insert(id, scalar.clone());
                }
                spec::Type::Primitive(stored)
            }
        }
    }

    pub fn renumbered(&mut self, field: &NestedField) -> NestedFieldRef {
        let id = self.new_id(None);
        if let Some(refinement) = self.refined.remove(&field.id) {
            self.refined.insert(id, refinement);
        }
        let ty = match &*field.field_type {
            spec::Type::Struct(members) => {
                let members = members.fields().iter().map(|member| self.renumbered(member));
                spec::Type::Struct(StructType::new(members.collect()))
            }
            spec::Type::List(list) => {
                spec::Type::List(ListType::new(self.renumbered(&list.element_field)))
            }
            spec::Type::Map(map) => spec::Type::Map(MapType::new(
                self.renumbered(&map.key_field),
                self.renumbered(&map.value_field),
            )),
            scalar => scalar.clone(),
        };
        Arc::new(NestedField { id, field_type: ty.into(), ..field.clone() })
    }
}
