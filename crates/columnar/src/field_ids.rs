//! Field ids as the metadata from which the Parquet library writes them.
//!
//! Only the schema of a file carries them. Batches go without, so that their types compare equal
//! whichever table they are of.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Fields, SchemaRef};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use skippr_schema::{Field, Schema};

/// `columns` with the ids of the fields of `schema` that have the same names.
pub fn with_ids(columns: &SchemaRef, schema: &Schema) -> SchemaRef {
    Arc::new(arrow_schema::Schema::new(members(columns.fields(), &schema.fields)))
}

pub(crate) fn without_ids(columns: &Fields) -> Fields {
    members(columns, &[])
}

fn members(columns: &Fields, fields: &[Field]) -> Fields {
    let by_name: HashMap<&str, &Field> = fields.iter().map(|field| (&*field.name, field)).collect();
    let number = |column: &FieldRef| match by_name.get(column.name().as_str()) {
        Some(field) => {
            let mut ids = [field.id].into_iter().chain(field.inner_ids.iter().copied());
            numbered(column, &mut ids, field.ty.fields())
        }
        None => numbered(column, &mut std::iter::empty(), &[]),
    };
    columns.iter().map(number).collect()
}

/// `ids` are those of the column and then of what it holds. `fields` are those of its structs.
fn numbered(column: &FieldRef, ids: &mut dyn Iterator<Item = u32>, fields: &[Field]) -> FieldRef {
    let mut column = column.as_ref().clone();
    match ids.next().filter(|&id| id > 0) {
        Some(id) => column.metadata_mut().insert(PARQUET_FIELD_ID_META_KEY.into(), id.to_string()),
        None => column.metadata_mut().remove(PARQUET_FIELD_ID_META_KEY),
    };
    let ty = match column.data_type() {
        DataType::Struct(children) => DataType::Struct(members(children, fields)),
        DataType::List(element) => DataType::List(numbered(element, ids, fields)),
        DataType::Map(entries, is_sorted) if let DataType::Struct(pair) = entries.data_type() => {
            let pair = pair.iter().map(|part| numbered(part, ids, fields)).collect();
            let entries = entries.as_ref().clone().with_data_type(DataType::Struct(pair));
            DataType::Map(Arc::new(entries), *is_sorted)
        }
        scalar => scalar.clone(),
    };
    Arc::new(column.with_data_type(ty))
}
