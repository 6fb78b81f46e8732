//! A table's columns as Glue lists them. Athena and Lake Formation go by this list.

use iceberg::spec::{NestedFieldRef, PrimitiveType, Schema, Type};
use serde_json::{Value, json};

/// Glue's limits, in bytes.
const LONGEST_NAME: usize = 255;
const LONGEST_COMMENT: usize = 255;
const LONGEST_TYPE: usize = 131_072;

/// `saved` is Glue's list, whose comments and parameters stay. A column that Glue would refuse is
/// left out, since readers take the schema from the table's metadata.
pub(super) fn columns(schema: &Schema, saved: &Value) -> Value {
    let column = |field: &NestedFieldRef| {
        let ty = spelled(&field.field_type);
        if !is_line(&field.name, LONGEST_NAME) || !is_line(&ty, LONGEST_TYPE) {
            return None;
        }
        let id = field.id.to_string();
        let mut saved = saved.as_array().into_iter().flatten();
        let known = saved.find(|column| column["Parameters"]["iceberg.field.id"] == *id);
        let mut column = known.cloned().unwrap_or_default();
        column["Name"] = field.name.clone().into();
        column["Type"] = ty.into();
        column["Parameters"]["iceberg.field.id"] = id.into();
        column["Parameters"]["iceberg.field.optional"] = (!field.required).to_string().into();
        column["Parameters"]["iceberg.field.current"] = json!("true");
        if let Some(doc) = field.doc.as_ref().filter(|doc| is_line(doc, LONGEST_COMMENT)) {
            column["Comment"] = doc.clone().into();
        }
        Some(column)
    };
    schema.as_struct().fields().iter().filter_map(column).collect()
}

fn is_line(text: &str, most_bytes: usize) -> bool {
    (1..=most_bytes).contains(&text.len()) && !text.contains(char::is_control)
}

fn spelled(ty: &Type) -> String {
    use PrimitiveType::*;
    match ty {
        Type::Struct(members) => {
            let member =
                |field: &NestedFieldRef| format!("{}:{}", field.name, spelled(&field.field_type));
            format!("struct<{}>", Vec::from_iter(members.fields().iter().map(member)).join(","))
        }
        Type::List(list) => format!("array<{}>", spelled(&list.element_field.field_type)),
        Type::Map(map) => format!(
            "map<{},{}>",
            spelled(&map.key_field.field_type),
            spelled(&map.value_field.field_type)
        ),
        Type::Primitive(Decimal { precision, scale }) => format!("decimal({precision},{scale})"),
        Type::Primitive(Long) => "bigint".into(),
        Type::Primitive(Timestamp | Timestamptz | TimestampNs | TimestamptzNs) => {
            "timestamp".into()
        }
        Type::Primitive(Fixed(_) | Binary) => "binary".into(),
        Type::Primitive(Time | Uuid | String) | Type::Variant(_) => "string".into(),
        Type::Primitive(alike @ (Boolean | Int | Float | Double | Date)) => alike.to_string(),
    }
}
