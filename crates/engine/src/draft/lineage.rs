//! The two columns that say where a row came from, and when.

use std::sync::Arc;

use arrow_array::{RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow_schema::ArrowError;
use skippr_schema::{Field, Schema, Type};

// No field of the data can have these names, since the name rule drops a leading `_`.
pub const SOURCE: &str = "_skippr_source";
pub const LOADED_AT: &str = "_skippr_loaded_at";

pub(crate) fn is_lineage(name: &str) -> bool {
    [SOURCE, LOADED_AT].contains(&name)
}

/// Inference knows nothing of them, so they count against no limit and break no contract.
pub(super) fn set_aside(schema: &mut Schema, is_wanted: bool) -> Vec<Field> {
    let own: Vec<Field> = schema.fields.extract_if(.., |field| is_lineage(&field.name)).collect();
    match own.is_empty() && is_wanted {
        true => vec![Field::new(SOURCE, Type::String), Field::new(LOADED_AT, Type::Timestamp)],
        false => own,
    }
}

pub(super) fn fill(
    rows: RecordBatch,
    source: &str,
    loaded_at: i64,
) -> Result<RecordBatch, ArrowError> {
    let (schema, mut columns, count) = rows.into_parts();
    if let (Ok(first), Ok(second)) = (schema.index_of(SOURCE), schema.index_of(LOADED_AT)) {
        columns[first] = Arc::new(StringArray::new_repeated(source, count));
        columns[second] =
            Arc::new(TimestampMicrosecondArray::from_value(loaded_at, count).with_timezone("UTC"));
    }
    RecordBatch::try_new(schema, columns)
}
