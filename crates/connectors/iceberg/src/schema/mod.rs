//! A table's schema in our types, and how it follows the pipeline's.

mod evolution;
mod field_ids;
mod nulls;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use iceberg::spec::{self, NestedField, PrimitiveType, TableMetadata};
use skippr_columnar::arrow;
use skippr_columnar::field_ids::with_ids;
use skippr_error::{Error, Result};
use skippr_schema::{Field, Schema, Type};

pub(crate) use evolution::Evolution;
pub(crate) use nulls::find_forbidden_null;

/// The table property that holds the [`Refinements`].
pub(crate) const TYPES_PROPERTY: &str = "skippr.types";

/// By field id, our type of each field whose Iceberg type does not tell it, such as JSON in a string.
pub(crate) type Refinements = BTreeMap<i32, Type>;

pub(crate) fn refinements(table: &TableMetadata) -> Refinements {
    let text = table.properties().get(TYPES_PROPERTY);
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// Some or all of a table's top-level columns.
#[derive(Clone)]
pub(crate) struct Columns {
    /// As the values are stored. This is the schema of all batches that are read or written.
    pub arrow: SchemaRef,
    /// The same with field ids, as a file has it.
    pub numbered: SchemaRef,
}

impl Columns {
    pub fn of(schema: &spec::Schema) -> Result<Self> {
        let schema = to_ours(schema, &Refinements::new())?;
        let arrow = arrow::schema(&schema);
        Ok(Self { numbered: with_ids(&arrow, &schema), arrow })
    }

    /// Those of `names` that the table has, in that order.
    pub fn select(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let places = names.into_iter().filter_map(|name| self.arrow.index_of(name.as_ref()).ok());
        let places: Vec<usize> = places.collect();
        let part = |all: &SchemaRef| {
            let fields = places.iter().map(|&at| all.fields()[at].clone());
            Arc::new(arrow_schema::Schema::new(Vec::from_iter(fields)))
        };
        Self { arrow: part(&self.arrow), numbered: part(&self.numbered) }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.arrow.fields().iter().map(|field| field.name())
    }

    pub fn has(&self, name: &str) -> bool {
        self.arrow.fields().find(name).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.arrow.fields().is_empty()
    }
}

pub(crate) fn to_ours(schema: &spec::Schema, refined: &Refinements) -> Result<Schema> {
    fields_to_ours(schema.as_struct(), refined).map(Schema::new)
}

fn fields_to_ours(fields: &spec::StructType, refined: &Refinements) -> Result<Vec<Field>> {
    let convert = |field: &Arc<NestedField>| {
        let mut inner_ids = Vec::new();
        let ty = type_to_ours(field, refined, &mut inner_ids)?;
        Ok(Field { id: field.id as u32, inner_ids, ..Field::new(&field.name, ty) })
    };
    fields.fields().iter().map(convert).collect()
}

fn type_to_ours(field: &NestedField, refined: &Refinements, ids: &mut Vec<u32>) -> Result<Type> {
    let mut inner = |part: &NestedField| {
        ids.push(part.id as u32);
        type_to_ours(part, refined, ids).map(Box::new)
    };
    Ok(match &*field.field_type {
        spec::Type::Struct(fields) => Type::Struct(fields_to_ours(fields, refined)?),
        spec::Type::List(list) => Type::Array(inner(&list.element_field)?),
        spec::Type::Map(map) => Type::Map(inner(&map.key_field)?, inner(&map.value_field)?),
        other => scalar_of(field, refined).ok_or_else(|| {
            Error::config(format!(
                "its column \"{}\" is {other}, which is not supported",
                field.name
            ))
            .fix("drop that column, or give the pipeline another table")
        })?,
    })
}

/// `None` if the field is no scalar that we know.
fn scalar_of(field: &NestedField, refined: &Refinements) -> Option<Type> {
    let stored = field.field_type.as_primitive_type()?;
    // Another engine may have promoted the column since.
    let noted = refined.get(&field.id).filter(|noted| stored_type(noted) == *stored);
    noted.cloned().or_else(|| plain_type(stored))
}

fn plain_type(stored: &PrimitiveType) -> Option<Type> {
    Some(match *stored {
        PrimitiveType::Boolean => Type::Boolean,
        PrimitiveType::Int => Type::Integer,
        PrimitiveType::Long => Type::Long,
        PrimitiveType::Float => Type::Float,
        PrimitiveType::Double => Type::Double,
        PrimitiveType::Decimal { precision, scale } => {
            Type::Decimal { precision: precision.try_into().ok()?, scale: scale.try_into().ok()? }
        }
        PrimitiveType::Date => Type::Date,
        PrimitiveType::Time => Type::Time,
        PrimitiveType::Timestamp => Type::TimestampNtz,
        PrimitiveType::Timestamptz => Type::Timestamp,
        PrimitiveType::String => Type::String,
        PrimitiveType::Uuid => Type::Uuid,
        PrimitiveType::Binary => Type::Binary,
        _ => return None,
    })
}

/// Of a scalar. What format version 2 has no type for is text.
fn stored_type(ty: &Type) -> PrimitiveType {
    match *ty {
        Type::Boolean => PrimitiveType::Boolean,
        Type::Byte | Type::Short | Type::Integer => PrimitiveType::Int,
        Type::Long => PrimitiveType::Long,
        Type::Float => PrimitiveType::Float,
        Type::Double => PrimitiveType::Double,
        Type::Decimal { precision, scale } => {
            PrimitiveType::Decimal { precision: precision.into(), scale: scale.into() }
        }
        Type::Date => PrimitiveType::Date,
        Type::Time => PrimitiveType::Time,
        Type::TimestampNtz => PrimitiveType::Timestamp,
        Type::Timestamp => PrimitiveType::Timestamptz,
        Type::Uuid => PrimitiveType::Uuid,
        Type::Binary => PrimitiveType::Binary,
        _ => PrimitiveType::String,
    }
}
