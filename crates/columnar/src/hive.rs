//! Columns as Athena and Spark take them, which both inherit their limits from Hive.
//! `conform` converts rows in both directions.

use std::borrow::Cow;
use std::fmt::Write;

use skippr_schema::names::shortened;
use skippr_schema::{Field, Schema, Type};
use unicode_properties::{GeneralCategory, GeneralCategoryGroup, UnicodeGeneralCategory};

/// The value in the folder's name of a partition of nulls.
pub const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
/// The same for empty text. Spark and Glue refuse a partition with no value, and Hive's own habit
/// of filing it under null would make two values one.
pub const EMPTY_PARTITION: &str = "__EMPTY__";
/// Glue's limit for the name of a table or a column, in bytes.
pub const LONGEST_NAME: usize = 255;
/// The name rule never gives two underscores in a row.
const UNTYPED: &str = "__untyped";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    /// Takes a file's types from the catalog, and ignores columns that are not listed there.
    Athena,
    /// Takes them from the files, and refuses a file if it does not know one.
    Spark,
}

impl Reader {
    /// The types that it lacks become text. A field with no typed value yet, such as `[]`, gets
    /// another name: under its own, the reader would fail on this file once later ones give it a type.
    pub fn stored(self, schema: &Schema) -> Schema {
        Schema::new(self.fields(&schema.fields, column_name))
    }

    fn fields(self, fields: &[Field], name_of: fn(&str) -> Cow<str>) -> Vec<Field> {
        let stored = |field: &Field| {
            let ending = match self {
                _ if !is_untyped(&field.ty) => String::new(),
                Reader::Athena => UNTYPED.into(),
                Reader::Spark => format!("{UNTYPED}{}", shape(&field.ty)),
            };
            Field::new(format!("{}{ending}", name_of(&field.name)), self.stored_type(&field.ty))
        };
        fields.iter().map(stored).collect()
    }

    fn stored_type(self, ty: &Type) -> Type {
        match ty {
            Type::Time | Type::TimeNs | Type::Uuid => Type::String,
            Type::TimestampNs | Type::TimestampNtzNs | Type::Null if self == Reader::Spark => {
                Type::String
            }
            Type::Struct(members) => Type::Struct(self.fields(members, member_name)),
            Type::Array(element) => Type::Array(self.stored_type(element).into()),
            Type::Map(key, value) => {
                Type::Map(self.stored_type(key).into(), self.stored_type(value).into())
            }
            other => other.clone(),
        }
    }
}

/// Whether a field of [`Reader::stored`] belongs in the table.
pub fn is_listed(field: &Field) -> bool {
    !field.name.contains(UNTYPED)
}

/// The stored name of a top-level column.
fn column_name(name: &str) -> Cow<'_, str> {
    if name.len() <= LONGEST_NAME { name.into() } else { portable_name(name) }
}

/// The stored name of a struct's member, which Hive must parse as part of the column's type.
pub fn member_name(name: &str) -> Cow<'_, str> {
    if name.chars().all(can_be_in_type) { name.into() } else { portable_name(name) }
}

/// A name that suits both uses. It is the same for a field and for what that is stored as.
pub(crate) fn portable_name(name: &str) -> Cow<'_, str> {
    let name = name.split_once(UNTYPED).map_or(name, |(name, _)| name);
    if name.len() <= LONGEST_NAME && name.chars().all(can_be_in_type) {
        return name.into();
    }
    let mut escaped = String::new();
    for letter in name.chars() {
        if can_be_in_type(letter) {
            escaped.push(letter);
        } else {
            for unit in letter.encode_utf16(&mut [0; 2]) {
                let _ = write!(escaped, "__u{unit:04x}");
            }
        }
    }
    shortened(escaped, LONGEST_NAME).into()
}

/// Hive asks Java's `isLetterOrDigit` of each UTF-16 unit, which leaves out marks and `²`.
/// The name rule has already dealt with ASCII.
fn can_be_in_type(letter: char) -> bool {
    letter.is_ascii()
        || (letter.len_utf16() == 1
            && (letter.general_category_group() == GeneralCategoryGroup::Letter
                || letter.general_category() == GeneralCategory::DecimalNumber))
}

/// Spark merges the columns of all files by name, and a field may gain levels before it gains a value.
fn shape(ty: &Type) -> String {
    match ty {
        Type::Array(element) => format!("_list{}", shape(element)),
        Type::Map(_, value) => format!("_map{}", shape(value)),
        Type::Struct(_) => "_struct".into(),
        _ => String::new(),
    }
}

fn is_untyped(ty: &Type) -> bool {
    match ty {
        Type::Struct(fields) => fields.iter().all(|field| is_untyped(&field.ty)),
        Type::Array(inner) | Type::Map(_, inner) => is_untyped(inner),
        other => *other == Type::Null,
    }
}
