//! Hive's spelling of types, and a table's columns grown by those of a load.

use serde_json::{Value, json};
use skippr_columnar::hive::{is_listed, member_name};
use skippr_schema::{Field, Type};

/// Glue's limit, in bytes.
const LONGEST_TYPE: usize = 131_072;

/// `fields` added to Glue's list of columns, at any depth. The error names a column that cannot be both.
/// Only the columns that `retyped` names may take other types.
pub(super) fn merged(saved: &Value, fields: &[Field], retyped: &[String]) -> Result<Value, String> {
    let mut columns = saved.as_array().cloned().unwrap_or_default();
    for field in fields.iter().filter(|field| is_listed(field)) {
        let Some(column) = columns.iter_mut().find(|column| column["Name"] == *field.name) else {
            columns.push(json!({"Name": field.name, "Type": spelled(&field.ty)}));
            continue;
        };
        let old = column["Type"].as_str().unwrap_or_default();
        let compact = old.to_lowercase().replace([' ', '`'], "");
        if let Some(member) = unreadable_member(old) {
            return Err(format!(
                "Hive cannot parse the member \"{member}\" of its column \"{}\"; a new table \
                 calls it {}, which is null for rows that are not loaded again",
                field.name,
                member_name(member)
            ));
        }
        let new = grown(&compact, &field.ty, retyped.contains(&field.name)).ok_or_else(|| {
            format!(
                "its column \"{}\" is {old}, and the rows have {}",
                field.name,
                spelled(&field.ty)
            )
        })?;
        if new != compact {
            column["Type"] = new.into();
        }
    }
    let length = |column: &Value| column["Type"].as_str().unwrap_or_default().len();
    match columns.iter().find(|column| length(column) > LONGEST_TYPE) {
        Some(column) => Err(format!(
            "the type of its column {} would be over Glue's {LONGEST_TYPE} bytes; \
             pin that column as json, or leave it out with drop_fields",
            column["Name"]
        )),
        None => Ok(columns.into()),
    }
}

/// Glue's list of columns for a table whose rows are all replaced: those that `fields` still has,
/// with their comments and their new types.
pub(super) fn renewed(saved: &Value, fields: &[Field]) -> Value {
    let renew = |column: &Value| {
        let field =
            fields.iter().find(|field| is_listed(field) && column["Name"] == *field.name)?;
        let mut column = column.clone();
        column["Type"] = spelled(&field.ty).into();
        Some(column)
    };
    saved.as_array().into_iter().flatten().filter_map(renew).collect()
}

/// A member that our own naming rule gave, and that makes the whole table unreadable.
fn unreadable_member(ty: &str) -> Option<&str> {
    let mut words =
        ty.split(|letter: char| letter.is_ascii() && !letter.is_alphanumeric() && letter != '_');
    words.find(|word| member_name(word) != *word)
}

fn spelled(ty: &Type) -> String {
    match ty {
        Type::Struct(fields) => {
            let members = fields
                .iter()
                .filter(|field| is_listed(field))
                .map(|field| format!("{}:{}", field.name, spelled(&field.ty)));
            format!("struct<{}>", members.collect::<Vec<_>>().join(","))
        }
        Type::Array(element) => format!("array<{}>", spelled(element)),
        Type::Map(key, value) => format!("map<{},{}>", spelled(key), spelled(value)),
        Type::Byte => "tinyint".into(),
        Type::Short => "smallint".into(),
        Type::Integer => "int".into(),
        Type::Long => "bigint".into(),
        Type::Timestamp | Type::TimestampNs | Type::TimestampNtz | Type::TimestampNtzNs => {
            "timestamp".into()
        }
        Type::Json | Type::Null | Type::Time | Type::TimeNs | Type::Uuid => "string".into(),
        Type::Boolean
        | Type::Float
        | Type::Double
        | Type::Decimal { .. }
        | Type::String
        | Type::Binary
        | Type::Date => ty.to_string(),
    }
}

/// New members of a struct go last, for readers that match them by place.
fn grown(old: &str, ty: &Type, may_retype: bool) -> Option<String> {
    let grown = |old: &str, ty: &Type| grown(old, ty, may_retype);
    match ty {
        Type::Struct(fields) => {
            let mut members: Vec<String> =
                parameters(old, "struct")?.into_iter().map(Into::into).collect();
            for field in fields.iter().filter(|field| is_listed(field)) {
                let label = format!("{}:", field.name);
                match members.iter_mut().find(|member| member.starts_with(&label)) {
                    Some(member) => {
                        *member = format!("{label}{}", grown(&member[label.len()..], &field.ty)?)
                    }
                    None => members.push(label + &spelled(&field.ty)),
                }
            }
            Some(format!("struct<{}>", members.join(",")))
        }
        Type::Array(element) => {
            Some(format!("array<{}>", grown(parameters(old, "array")?.first()?, element)?))
        }
        Type::Map(key, value) => {
            let [old_key, old_value] = parameters(old, "map")?[..] else { return None };
            Some(format!("map<{},{}>", grown(old_key, key)?, grown(old_value, value)?))
        }
        scalar => Some(spelled(scalar)).filter(|new| may_retype || new == old),
    }
}

/// What stands between the outer commas of `kind<…>`.
fn parameters<'a>(text: &'a str, kind: &str) -> Option<Vec<&'a str>> {
    let (inside, mut depth) = (text.strip_prefix(kind)?.strip_prefix('<')?.strip_suffix('>')?, 0);
    let is_outer_comma = |letter: char| {
        depth += i32::from("<(".contains(letter)) - i32::from(">)".contains(letter));
        letter == ',' && depth == 0
    };
    Some(inside.split(is_outer_comma).collect())
}
