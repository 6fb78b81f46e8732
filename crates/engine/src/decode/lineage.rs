//! Fills the two columns that say where a row came from, and when.

use std::sync::Arc;

use arrow_array::{RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow_schema::ArrowError;
use skippr_connector::lineage::{LOADED_AT, SOURCE, is_lineage};
use skippr_schema::{Field, Schema, Type};

/// Inference knows nothing of them, so they count against no limit and break no contract.
pub(super) fn set_aside(schema: &mut Schema, is_wanted: bool) -> Vec<Field> {
    let mut lineage: Vec<Field> =
        schema.fields.extract_if(.., |field| is_lineage(&field.name)).collect();
    if is_wanted && lineage.iter().all(|field| field.name != SOURCE) {
        lineage.extend([Field::new(SOURCE, Type::String), Field::new(LOADED_AT, Type::Timestamp)]);
    }
    lineage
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
