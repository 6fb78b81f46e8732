//! Columns as a Hive table, and so Athena, can have them. `conform` converts in both directions.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    ArrayRef, FixedSizeBinaryArray, StringArray, Time64MicrosecondArray, Time64NanosecondArray,
};
use arrow_schema::{ArrowError, DataType, TimeUnit};
use skippr_schema::{Field, Schema, Type, calendar, holders};

use crate::output::Printer;

/// The name rule never gives two underscores in a row.
const UNTYPED: &str = "__untyped";

/// Times of day and UUIDs become text. A field with no typed value yet, such as `[]`, gets another
/// name: under its own, a reader would fail on this file once the table has a type for it.
pub fn stored(schema: &Schema) -> Schema {
    Schema::new(fields(&schema.fields))
}

/// Whether a field of [`stored`] belongs in the table.
pub fn is_listed(field: &Field) -> bool {
    !field.name.ends_with(UNTYPED)
}

fn fields(fields: &[Field]) -> Vec<Field> {
    let name =
        |own: &Field| if is_untyped(&own.ty) { other_name(&own.name) } else { own.name.clone() };
    fields.iter().map(|own| Field::new(name(own), stored_type(&own.ty))).collect()
}

fn stored_type(ty: &Type) -> Type {
    match ty {
        Type::Time | Type::TimeNs | Type::Uuid => Type::String,
        Type::Struct(own) => Type::Struct(fields(own)),
        Type::Array(element) => Type::Array(stored_type(element).into()),
        Type::Map(key, value) => Type::Map(stored_type(key).into(), stored_type(value).into()),
        other => other.clone(),
    }
}

fn is_untyped(ty: &Type) -> bool {
    match ty {
        Type::Struct(fields) => fields.iter().all(|field| is_untyped(&field.ty)),
        Type::Array(inner) | Type::Map(_, inner) => is_untyped(inner),
        other => *other == Type::Null,
    }
}

pub(crate) fn other_name(name: &str) -> String {
    name.strip_suffix(UNTYPED).map_or_else(|| format!("{name}{UNTYPED}"), Into::into)
}

pub(crate) fn to_text(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let is_uuid = matches!(array.data_type(), DataType::FixedSizeBinary(_));
    let field = arrow_schema::Field::new("", array.data_type().clone(), true);
    let field =
        if is_uuid { field.with_extension_type(arrow_schema::extension::Uuid) } else { field };
    let printer = Printer::new(&field, array)?;
    let text = |at| (!printer.is_null(at)).then(|| printer.string(at));
    Ok(Arc::new((0..array.len()).map(text).collect::<StringArray>()))
}

pub(crate) fn from_text(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef, ArrowError> {
    let texts = array.as_string::<i32>().iter().map(|text| text.map(str::as_bytes));
    let nanos = texts.clone().map(|text| text.and_then(calendar::parse_time));
    let parsed: ArrayRef = match wanted {
        DataType::Time64(TimeUnit::Nanosecond) => {
            Arc::new(nanos.collect::<Time64NanosecondArray>())
        }
        DataType::Time64(_) => {
            Arc::new(nanos.map(|time| Some(time? / 1000)).collect::<Time64MicrosecondArray>())
        }
        _ => {
            let uuids = texts.map(|text| text.and_then(holders::to_uuid));
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids, 16)?)
        }
    };
    match parsed.null_count() == array.null_count() {
        true => Ok(parsed),
        false => Err(ArrowError::ParseError(format!("some text is no {wanted}"))),
    }
}
