//! The schema model. It is stored in the log, so its serde form is part of the state format.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::locale::Reading;
use crate::number::MAX_DIGITS;
use crate::spelling::Precedents;
use crate::widen::Extent;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    /// No value has been seen yet.
    Null,
    Boolean,
    Long,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    String,
    Date,
    /// An instant, in microseconds, UTC.
    Timestamp,
    /// A wall-clock time with no zone, in microseconds.
    TimestampNtz,
    Json,
    Struct(Vec<Field>),
    Array(Box<Type>),
    // But for timestamps in nanoseconds, the rest come from typed inputs, or a person declares them.
    Byte,
    Short,
    Integer,
    Float,
    /// A time of day, in microseconds.
    Time,
    TimeNs,
    TimestampNs,
    TimestampNtzNs,
    Binary,
    Uuid,
    /// Scalar keys, and values.
    Map(Box<Type>, Box<Type>),
}

impl Type {
    pub(crate) const SIMPLE: [Type; 18] = [
        Type::String,
        Type::Json,
        Type::Binary,
        Type::Uuid,
        Type::Boolean,
        Type::Byte,
        Type::Short,
        Type::Integer,
        Type::Long,
        Type::Float,
        Type::Double,
        Type::Date,
        Type::Time,
        Type::TimeNs,
        Type::Timestamp,
        Type::TimestampNs,
        Type::TimestampNtz,
        Type::TimestampNtzNs,
    ];

    /// The type's name without its parameters, as in a sibling column's suffix.
    pub fn label(&self) -> &'static str {
        match self {
            Type::Null => "null",
            Type::Boolean => "boolean",
            Type::Long => "long",
            Type::Double => "double",
            Type::Decimal { .. } => "decimal",
            Type::String => "string",
            Type::Date => "date",
            Type::Timestamp => "timestamp",
            Type::TimestampNtz => "timestamp_ntz",
            Type::Json => "json",
            Type::Struct(_) => "struct",
            Type::Array(_) => "array",
            Type::Byte => "byte",
            Type::Short => "short",
            Type::Integer => "integer",
            Type::Float => "float",
            Type::Time => "time",
            Type::TimeNs => "time_ns",
            Type::TimestampNs => "timestamp_ns",
            Type::TimestampNtzNs => "timestamp_ntz_ns",
            Type::Binary => "binary",
            Type::Uuid => "uuid",
            Type::Map(..) => "map",
        }
    }

    pub(crate) fn integer_bits(&self) -> Option<u8> {
        match self {
            Type::Byte => Some(8),
            Type::Short => Some(16),
            Type::Integer => Some(32),
            Type::Long => Some(64),
            _ => None,
        }
    }

    pub fn is_number(&self) -> bool {
        self.integer_bits().is_some()
            || matches!(self, Type::Float | Type::Double | Type::Decimal { .. })
    }

    /// Whether it is a date or a timestamp.
    pub fn is_moment(&self) -> bool {
        use Type::*;
        matches!(self, Date | Timestamp | TimestampNs | TimestampNtz | TimestampNtzNs)
    }

    /// Whether only an examined shape tells if a value fits this scalar type.
    pub fn needs_examining(&self) -> bool {
        use Type::*;
        matches!(self, Byte | Short | Integer | Float | Binary | Uuid)
            || matches!(self, Time | TimeNs | TimestampNs | TimestampNtzNs)
    }

    /// Whether this type, or one inside it, passes `test`.
    pub fn contains(&self, test: fn(&Type) -> bool) -> bool {
        test(self)
            || match self {
                Type::Struct(fields) => fields.iter().any(|field| field.ty.contains(test)),
                Type::Array(inner) | Type::Map(_, inner) => inner.contains(test),
                _ => false,
            }
    }

    /// The fields of a struct, or of the structs inside an array or a map.
    pub fn fields(&self) -> &[Field] {
        match self {
            Type::Struct(fields) => fields,
            Type::Array(inner) | Type::Map(_, inner) => inner.fields(),
            _ => &[],
        }
    }

    pub fn fields_mut(&mut self) -> Option<&mut Vec<Field>> {
        match self {
            Type::Struct(fields) => Some(fields),
            Type::Array(inner) | Type::Map(_, inner) => inner.fields_mut(),
            _ => None,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Type::Array(element) => write!(f, "array<{element}>"),
            Type::Map(key, value) => write!(f, "map<{key},{value}>"),
            other => f.write_str(other.label()),
        }
    }
}

impl FromStr for Type {
    type Err = String;

    /// Reads a type as a person declares it. The error is the fix.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let inside = |open: &str, close: char| text.strip_prefix(open)?.strip_suffix(close);
        if let Some(simple) = Type::SIMPLE.into_iter().find(|ty| ty.label() == text) {
            return Ok(simple);
        }
        if let Some(element) = inside("array<", '>')
            && text.matches('<').count() < crate::MAX_TYPE_DEPTH
        {
            return Ok(Type::Array(Box::new(element.parse()?)));
        }
        if let Some(parameters) = inside("decimal(", ')') {
            let (precision, scale) = parameters.split_once(',').unwrap_or((parameters, "0"));
            return match (precision.trim().parse(), scale.trim().parse()) {
                (Ok(precision @ 1..=MAX_DIGITS), Ok(scale)) if scale <= precision => {
                    Ok(Type::Decimal { precision, scale })
                }
                _ => Err("write decimal(P,S) with P from 1 to 38 and S no greater than P".into()),
            };
        }
        let simple = Type::SIMPLE.map(|ty| ty.label()).join(", ");
        Err(format!("use one of: {simple}, decimal(P,S), array<TYPE>"))
    }
}

/// A field's name as the source spells it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    pub text: String,
    /// How many keys of this very spelling come before it in the record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repeat: u32,
}

impl Key {
    /// The text of an XML element that has attributes too.
    pub const XML_TEXT: &str = "#text";

    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), repeat: 0 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: Type,
    /// Never changes, and is never given to another field of the table. 0 until the schema is numbered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub id: u32,
    /// The ids of what has no field of its own: an array's elements, and a map's keys and values.
    /// They come in the order in which the type is written.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inner_ids: Vec<u32>,
    /// The spellings that feed this column. Of those that a record holds, the first listed wins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<Key>,
    /// If not empty, this column takes its key only from records that hold one of these as well.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub displaced_by: Vec<Key>,
    /// The column whose misfits this one holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sibling_of: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reading: Reading,
    /// The sign that its amounts were written with. An amount with another is text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub currency: Option<String>,
    /// An XML element that repeats: where it stands once, it is an array of one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repeats: bool,
    /// Its type was inferred from text while the sink could not say if it has a column of text for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub typed_blind: bool,
    /// A person chose the type.
    #[serde(default, skip_serializing_if = "is_default")]
    pub declared: bool,
    /// The config fixes the type: a misfit is a dead letter, never a sibling's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pinned: bool,
    /// Rows have been committed with this column.
    #[serde(default, skip_serializing_if = "is_default")]
    pub loaded: bool,
    /// Some file has had no value for it, so another such file is no news.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_sporadic: bool,
    /// How much room its numbers or times take. `None` if that is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extent: Option<Extent>,
    /// The type that a database declared for it when it was last read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_type: Option<Type>,
}

impl Field {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self {
            name: name.into(),
            ty,
            id: 0,
            inner_ids: Vec::new(),
            keys: Vec::new(),
            displaced_by: Vec::new(),
            sibling_of: None,
            reading: Reading::Plain,
            currency: None,
            repeats: false,
            typed_blind: false,
            declared: false,
            pinned: false,
            loaded: false,
            is_sporadic: false,
            extent: None,
            source_type: None,
        }
    }

    pub fn is_xml_text(&self) -> bool {
        self.keys.iter().any(|key| key.text == Key::XML_TEXT)
    }

    /// Whether the values of the next load may still decide the type.
    pub fn is_open(&self) -> bool {
        !self.declared && !self.loaded
    }
}

/// The columns of one namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    pub fields: Vec<Field>,
    /// How its files have spelled numbers and dates, for the next one that does not show that.
    #[serde(default, skip_serializing_if = "Precedents::is_empty")]
    pub precedents: Precedents,
    /// The highest id that any field has had.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_id: u32,
}

impl Schema {
    pub fn new(fields: Vec<Field>) -> Self {
        Self { fields, precedents: Precedents::default(), last_id: 0 }
    }

    /// Whether a first load has been committed.
    pub fn is_settled(&self) -> bool {
        self.fields.iter().any(|field| field.loaded)
    }

    /// The schema as it is saved along with rows.
    #[must_use]
    pub fn settled(mut self) -> Self {
        self.update_fields(|field| field.loaded = field.ty != Type::Null);
        self
    }

    /// The schema that reads back what was written under this one, column by column.
    #[must_use]
    pub fn keyed_by_name(mut self) -> Self {
        self.update_fields(|field| {
            let ty = std::mem::replace(&mut field.ty, Type::Null);
            let keys = vec![Key::new(&field.name)];
            *field = Field { keys, declared: true, pinned: true, ..Field::new(&field.name, ty) };
        });
        self
    }

    /// The number of columns, counting each leaf of a nested one.
    pub fn width(&self) -> usize {
        let mut leaves = 0;
        self.visit(|_, field| leaves += usize::from(field.ty.fields().is_empty()));
        leaves
    }

    /// Calls `visitor` with every field at every depth and its dotted path, parents first.
    pub fn visit<'a>(&'a self, mut visitor: impl FnMut(&str, &'a Field)) {
        fn walk<'a>(fields: &'a [Field], parent: &str, visitor: &mut impl FnMut(&str, &'a Field)) {
            for field in fields {
                let path = join_path(parent, &field.name);
                visitor(&path, field);
                walk(field.ty.fields(), &path, visitor);
            }
        }
        walk(&self.fields, "", &mut visitor);
    }

    fn update_fields(&mut self, update: fn(&mut Field)) {
        fn walk(fields: &mut [Field], update: fn(&mut Field)) {
            for field in fields {
                update(field);
                if let Some(children) = field.ty.fields_mut() {
                    walk(children, update);
                }
            }
        }
        walk(&mut self.fields, update);
    }
}

/// Column names hold no dot, so a dotted path is unambiguous.
pub(crate) fn join_path(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn declared_types_print_as_they_parse() {
        for text in ["long", "timestamp_ntz", "decimal(18,2)", "array<array<date>>"] {
            assert_eq!(text.parse::<Type>().unwrap().to_string(), text);
        }
        assert_eq!(" DECIMAL(9, 1)".parse(), Ok(Type::Decimal { precision: 9, scale: 1 }));
    }

    #[test]
    fn impossible_types_are_refused() {
        for text in ["decimal(39,0)", "decimal(2,3)", "decimal(0,0)", "varchar", "array<>"] {
            assert!(text.parse::<Type>().is_err(), "{text}");
        }
    }
}
