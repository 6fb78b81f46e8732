//! Notices a JSON document that only wraps its records, and so lands as one row.

use skippr_schema::{Field, Type};

/// What APIs and exports call their list of records, and the objects around it.
const USUAL_NAMES: [&str; 14] = [
    "records", "data", "features", "items", "results", "result", "rows", "value", "entries",
    "events", "hits", "docs", "response", "elements",
];

/// The `record_field_path` that would read the records. `are_documents` if each record was a whole file.
pub(super) fn records_path(fields: &[Field], are_documents: bool) -> Option<String> {
    let source_fields = || fields.iter().filter(|field| !field.keys.is_empty());
    // An order has items too, but it is a record in its own right.
    let is_envelope = are_documents
        && source_fields().all(|field| field.name != "id" && !field.name.ends_with("_id"));
    let is_only = source_fields().count() == 1;
    source_fields()
        .filter(|field| is_only || (is_envelope && USUAL_NAMES.contains(&&*field.name)))
        .find_map(|field| {
            let key = &field.keys[0].text;
            match &field.ty {
                Type::Array(element) if matches!(**element, Type::Struct(_)) => Some(key.clone()),
                Type::Struct(inner) => {
                    Some(format!("{key}.{}", records_path(inner, are_documents)?))
                }
                _ => None,
            }
        })
}
