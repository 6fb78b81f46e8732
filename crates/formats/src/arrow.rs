//! Our schema as Arrow's, and old rows under a schema that has grown since.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, ListArray, RecordBatch, RecordBatchOptions, StructArray, new_null_array,
};
use arrow_schema::extension::{ExtensionType, Json};
use arrow_schema::{ArrowError, DataType, FieldRef, Fields, SchemaRef, TimeUnit};
use skippr_schema::{Field, Schema, Type};

/// Parquet counts rows by their columns, so rows without any need one to exist.
const PLACEHOLDER: &str = "_skippr_empty";

/// The columns that rows are stored with.
#[derive(Clone, Debug)]
pub struct Columns {
    /// The schema without the fields that have no type yet.
    pub stored: Schema,
    pub arrow: SchemaRef,
}

impl Columns {
    pub fn of(schema: &Schema) -> Self {
        let mut fields = typed(&schema.fields);
        if fields.is_empty() {
            fields.push(Field::new(PLACEHOLDER, Type::Null));
        }
        let stored = Schema { fields };
        Self { arrow: self::schema(&stored), stored }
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

pub(crate) fn fields(fields: &[Field]) -> Fields {
    fields.iter().map(|own| field(&own.name, &own.ty)).collect()
}

pub(crate) fn element(ty: &Type) -> FieldRef {
    field("element", ty)
}

fn field(name: &str, ty: &Type) -> FieldRef {
    let field = arrow_schema::Field::new(name, data_type(ty), true);
    Arc::new(if *ty == Type::Json { field.with_extension_type(Json::default()) } else { field })
}

pub(crate) fn is_json(field: &arrow_schema::Field) -> bool {
    field.extension_type_name() == Some(Json::NAME)
}

pub(crate) fn data_type(ty: &Type) -> DataType {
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
    }
}

/// `batch` with the columns of `target`, matched by name at every depth. New ones are null.
pub fn conform(batch: &RecordBatch, target: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let rows = batch.num_rows();
    let columns = by_name(batch.schema_ref().fields(), batch.columns(), target.fields(), rows)?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(target.clone(), columns, &options)
}

fn by_name(
    fields: &Fields,
    arrays: &[ArrayRef],
    targets: &Fields,
    rows: usize,
) -> Result<Vec<ArrayRef>, ArrowError> {
    let arrays: HashMap<&String, &ArrayRef> = fields.iter().map(|f| f.name()).zip(arrays).collect();
    let conformed = |target: &FieldRef| match arrays.get(target.name()) {
        Some(array) => conform_array(array, target),
        None => Ok(new_null_array(target.data_type(), rows)),
    };
    targets.iter().map(conformed).collect()
}

fn conform_array(array: &ArrayRef, target: &FieldRef) -> Result<ArrayRef, ArrowError> {
    Ok(match (array.data_type(), target.data_type()) {
        (found, wanted) if found == wanted => array.clone(),
        (DataType::Null, wanted) => new_null_array(wanted, array.len()),
        (DataType::Struct(fields), DataType::Struct(targets)) => {
            let children = by_name(fields, array.as_struct().columns(), targets, array.len())?;
            Arc::new(StructArray::try_new(targets.clone(), children, array.nulls().cloned())?)
        }
        (DataType::List(_), DataType::List(element)) => {
            let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            let values = conform_array(&values, element)?;
            Arc::new(ListArray::try_new(element.clone(), offsets, values, nulls)?)
        }
        (found, wanted) => {
            let name = target.name();
            return Err(ArrowError::SchemaError(format!("\"{name}\" is {found}, not {wanted}")));
        }
    })
}
