//! Our schema as Arrow's, and old rows under a schema that has grown or widened since.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray,
    new_null_array,
};
use arrow_buffer::NullBuffer;
use arrow_schema::extension::{ExtensionType, Json, Uuid};
use arrow_schema::{ArrowError, DataType, FieldRef, Fields, SchemaRef, TimeUnit};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use skippr_schema::{Field, Schema, Type};

use crate::{cast, hive};

/// Parquet counts rows by their columns, so rows without any need one to exist.
const PLACEHOLDER: &str = "_skippr_empty";

/// Field metadata on text that spells decimals of no fixed scale.
pub const ANY_SCALE: &str = "skippr.any_scale";
/// Their column starts with this one, so that later values find room.
pub const OPEN_SCALE: i64 = 9;

/// The columns that rows are stored with.
#[derive(Clone, Debug)]
pub struct Columns {
    /// The schema without the fields that have no type yet.
    pub stored: Schema,
    pub arrow: SchemaRef,
    /// The count of its fields at every level.
    pub width: usize,
    /// Top-level columns that every row must have a value in.
    pub required: Vec<String>,
    /// Top-level columns whose misfits go to no sibling.
    pub unsplit: Vec<String>,
}

impl Columns {
    pub fn of(schema: &Schema) -> Self {
        let mut fields = typed(&schema.fields);
        if fields.is_empty() {
            fields.push(Field::new(PLACEHOLDER, Type::Null));
        }
        let stored = Schema::new(fields);
        let (arrow, width) = (self::schema(&stored), stored.width());
        Self { arrow, width, stored, required: Vec::new(), unsplit: Vec::new() }
    }
}

fn typed(fields: &[Field]) -> Vec<Field> {
    // Parquet has no struct without fields.
    let keep_all = fields.iter().all(|field| field.ty == Type::Null);
    let mut kept: Vec<Field> =
        fields.iter().filter(|field| keep_all || field.ty != Type::Null).cloned().collect();
    for children in kept.iter_mut().filter_map(|field| field.ty.fields_mut()) {
        *children = typed(children);
    }
    kept
}

/// Every field of `schema`, typed or not.
pub fn schema(schema: &Schema) -> SchemaRef {
    Arc::new(arrow_schema::Schema::new(fields(&schema.fields)))
}

pub fn fields(fields: &[Field]) -> Fields {
    fields.iter().map(|member| field(&member.name, &member.ty)).collect()
}

pub fn element(ty: &Type) -> FieldRef {
    field("element", ty)
}

/// The names are those of Parquet's own layout, so a map reads back as it was written.
pub fn entry_fields(key: &Type, value: &Type) -> Fields {
    [Arc::new(field("key", key).as_ref().clone().with_nullable(false)), field("value", value)]
        .into()
}

pub fn entries(fields: Fields) -> FieldRef {
    Arc::new(arrow_schema::Field::new("key_value", DataType::Struct(fields), false))
}

pub fn field(name: &str, ty: &Type) -> FieldRef {
    let field = arrow_schema::Field::new(name, data_type(ty), true);
    Arc::new(match ty {
        Type::Json => field.with_extension_type(Json::default()),
        Type::Uuid => field.with_extension_type(Uuid),
        _ => field,
    })
}

/// The type whose [`field`] is like this one. `None` for a nested one, or one that we never write.
pub fn scalar_type(column: &arrow_schema::Field) -> Option<Type> {
    use Type::*;
    match *column.data_type() {
        DataType::Decimal128(precision, scale) => {
            return Some(Decimal { precision, scale: scale.try_into().ok()? });
        }
        // In Parquet they are the same.
        DataType::LargeUtf8 | DataType::Utf8View => return Some(String),
        _ => {}
    }
    let times = [Date, Time, TimeNs, Timestamp, TimestampNs, TimestampNtz, TimestampNtzNs];
    let others = [Boolean, Byte, Short, Integer, Long, Float, Double, String, Json, Binary, Uuid];
    times
        .into_iter()
        .chain(others)
        .find(|ty| data_type(ty) == *column.data_type() && (*ty == Json) == is_json(column))
}

pub fn is_uuid(field: &arrow_schema::Field) -> bool {
    field.extension_type_name() == Some(Uuid::NAME)
}

pub fn is_json(field: &arrow_schema::Field) -> bool {
    field.extension_type_name() == Some(Json::NAME)
}

pub fn data_type(ty: &Type) -> DataType {
    match ty {
        Type::Null => DataType::Null,
        Type::Boolean => DataType::Boolean,
        Type::Long => DataType::Int64,
        Type::Double => DataType::Float64,
        Type::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
        Type::String | Type::Json => DataType::Utf8,
        Type::Date => DataType::Date32,
        Type::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        Type::TimestampNtz => DataType::Timestamp(TimeUnit::Microsecond, None),
        Type::Struct(children) => DataType::Struct(fields(children)),
        Type::Array(ty) => DataType::List(element(ty)),
        Type::Byte => DataType::Int8,
        Type::Short => DataType::Int16,
        Type::Integer => DataType::Int32,
        Type::Float => DataType::Float32,
        Type::Time => DataType::Time64(TimeUnit::Microsecond),
        Type::TimeNs => DataType::Time64(TimeUnit::Nanosecond),
        Type::TimestampNs => DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into())),
        Type::TimestampNtzNs => DataType::Timestamp(TimeUnit::Nanosecond, None),
        Type::Binary => DataType::Binary,
        Type::Uuid => DataType::FixedSizeBinary(16),
        Type::Map(key, value) => DataType::Map(entries(entry_fields(key, value)), false),
    }
}

/// `batch` with the columns of `target`, matched by name at every depth. New ones are null.
/// One that has another type is converted, and it is an error if that would lose a value.
pub fn conform(batch: &RecordBatch, target: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    if Arc::ptr_eq(batch.schema_ref(), target) {
        return Ok(batch.clone());
    }
    let rows = batch.num_rows();
    let columns = by_name(batch.schema_ref().fields(), batch.columns(), target.fields(), rows)?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(target.clone(), columns, &options)
}

/// The columns of a file, with their field ids, but with the types that `target` has under their
/// names. `None` if no type differs.
pub fn with_types_of(columns: &SchemaRef, target: &SchemaRef) -> Option<SchemaRef> {
    let fields = retyped_members(columns.fields(), target.fields());
    (fields != *columns.fields()).then(|| Arc::new(arrow_schema::Schema::new(fields)))
}

fn retyped_members(fields: &Fields, targets: &Fields) -> Fields {
    let named: HashMap<&String, &FieldRef> = targets.iter().map(|it| (it.name(), it)).collect();
    let member = |field: &FieldRef| match named.get(field.name()) {
        Some(target) => retyped(field, target),
        None => field.clone(),
    };
    fields.iter().map(member).collect()
}

fn retyped(field: &FieldRef, target: &FieldRef) -> FieldRef {
    let mut new = field.as_ref().clone();
    let ty = match (field.data_type(), target.data_type()) {
        (DataType::Null, _) | (_, DataType::Null) => return field.clone(),
        (DataType::Struct(found), DataType::Struct(targets)) => {
            DataType::Struct(retyped_members(found, targets))
        }
        (DataType::List(found), DataType::List(target)) => DataType::List(retyped(found, target)),
        (DataType::Map(found, is_sorted), DataType::Map(target, _)) => {
            DataType::Map(retyped(found, target), *is_sorted)
        }
        (found, wanted) if found == wanted => return field.clone(),
        (_, wanted) => {
            let mut metadata = target.metadata().clone();
            metadata.extend(new.metadata_mut().remove_entry(PARQUET_FIELD_ID_META_KEY));
            new.set_metadata(metadata);
            wanted.clone()
        }
    };
    Arc::new(new.with_data_type(ty))
}

/// Arrays of nulls, of one length. The columns of one type share theirs, since a wide table may
/// have thousands that a batch does not fill.
pub struct NullArrays {
    length: usize,
    scalars: Vec<ArrayRef>,
}

impl NullArrays {
    pub fn new(length: usize) -> Self {
        Self { length, scalars: Vec::new() }
    }

    pub fn of(&mut self, ty: &DataType) -> ArrayRef {
        if let Some(known) = self.scalars.iter().find(|array| array.data_type() == ty) {
            return known.clone();
        }
        match ty {
            DataType::Struct(fields) if !fields.is_empty() => {
                let members = fields.iter().map(|member| self.of(member.data_type())).collect();
                let nulls = NullBuffer::new_null(self.length);
                Arc::new(StructArray::new(fields.clone(), members, Some(nulls)))
            }
            _ if ty.is_nested() => new_null_array(ty, self.length),
            _ => self.scalars.push_mut(new_null_array(ty, self.length)).clone(),
        }
    }
}

fn by_name(
    fields: &Fields,
    arrays: &[ArrayRef],
    targets: &Fields,
    rows: usize,
) -> Result<Vec<ArrayRef>, ArrowError> {
    let named: HashMap<&String, &ArrayRef> = fields.iter().map(|f| f.name()).zip(arrays).collect();
    // One side may have the names that a Hive table needs.
    let renamed = LazyCell::new(|| {
        let names = fields.iter().map(|field| hive::portable_name(field.name()));
        names.zip(arrays).collect::<HashMap<_, _>>()
    });
    let mut nulls = NullArrays::new(rows);
    let conformed = |target: &FieldRef| {
        let name = target.name();
        match named.get(name).or_else(|| renamed.get(&*hive::portable_name(name))) {
            Some(array) => conform_array(array, target),
            None => Ok(nulls.of(target.data_type())),
        }
    };
    targets.iter().map(conformed).collect()
}

/// As [`conform`], for one column.
pub fn conform_array(array: &ArrayRef, target: &FieldRef) -> Result<ArrayRef, ArrowError> {
    Ok(match (array.data_type(), target.data_type()) {
        (found, wanted) if found == wanted => array.clone(),
        (DataType::Null, wanted) => new_null_array(wanted, array.len()),
        // For Spark, a field that has no type yet is stored as text.
        (DataType::Utf8, wanted) if array.null_count() == array.len() => {
            new_null_array(wanted, array.len())
        }
        (DataType::Struct(fields), DataType::Struct(targets)) => {
            let children = by_name(fields, array.as_struct().columns(), targets, array.len())?;
            Arc::new(StructArray::try_new(targets.clone(), children, array.nulls().cloned())?)
        }
        (DataType::List(_), DataType::List(element)) => {
            let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            let values = conform_array(&values, element)?;
            Arc::new(ListArray::try_new(element.clone(), offsets, values, nulls)?)
        }
        (DataType::Map(..), DataType::Map(entry, _)) => {
            let (_, offsets, entries, nulls, _) = array.as_map().clone().into_parts();
            let entries = conform_array(&(Arc::new(entries) as ArrayRef), entry)?;
            Arc::new(MapArray::try_new(
                entry.clone(),
                offsets,
                entries.as_struct().clone(),
                nulls,
                false,
            )?)
        }
        _ => cast::convert(array, target)?,
    })
}
