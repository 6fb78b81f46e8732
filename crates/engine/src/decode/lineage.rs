//! Fills the two columns that say where a row came from, and when.

use std::sync::Arc;

use arrow_array::{RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow_schema::ArrowError;
use skippr_connector::lineage::{LOADED_AT, SOURCE, VALID_FROM, columns_of_mode, is_lineage};
use skippr_schema::{Field, Schema, Type};
use skippr_wal::WriteMode;

/// Inference knows nothing of them, so they count against no limit and break no contract.
pub(super) fn set_aside(schema: &mut Schema, is_wanted: bool) -> Vec<Field> {
    let lineage: Vec<Field> =
        schema.fields.extract_if(.., |field| is_lineage(&field.name)).collect();
    let more = [Field::new(SOURCE, Type::String), Field::new(LOADED_AT, Type::Timestamp)];
    with_missing(lineage, more.into_iter().filter(|_| is_wanted))
}

/// Adds the columns that the write mode calls for. The sink fills them.
pub(super) fn for_mode(lineage: Vec<Field>, mode: &WriteMode) -> Vec<Field> {
    with_missing(lineage, columns_of_mode(mode).map(|name| Field::new(name, Type::Timestamp)))
}

fn with_missing(mut fields: Vec<Field>, wanted: impl Iterator<Item = Field>) -> Vec<Field> {
    for field in wanted {
        if fields.iter().all(|known| known.name != field.name) {
            fields.push(field);
        }
    }
    fields
}

/// In a history, a row that is no change holds from the time of its reading.
pub(super) fn date_versions(rows: RecordBatch, read_at: i64) -> Result<RecordBatch, ArrowError> {
    let (schema, mut columns, count) = rows.into_parts();
    if let Ok(at) = schema.index_of(VALID_FROM) {
        columns[at] =
            Arc::new(TimestampMicrosecondArray::from_value(read_at, count).with_timezone("UTC"));
    }
    RecordBatch::try_new(schema, columns)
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
