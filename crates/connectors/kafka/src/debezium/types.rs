//! Kafka Connect's types, which give a number or some bytes the meaning of a time or a decimal.
//!
//! The JSON converter sends them with each message, and the Avro converter as `connect.name`.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use skippr_columnar::print::{spelling, write_string};
use skippr_decode::tagged::{close, push_map_tag, push_tag, write_tagged_json};
use skippr_schema::calendar::{self, NANOS_PER_DAY};
use skippr_schema::number::MAX_DIGITS;
use skippr_schema::{Tag, Type};

use crate::tagged::{self, field, integer, is_null, members, text, untagged, write_name};

const MILLI: i128 = 1_000_000;
const MICRO: i128 = 1000;
/// What Postgres's `infinity` and `-infinity` come to in a timestamp, and in the 32 bits of a date.
/// Those of a date depend on how it was read, and all lie outside Postgres's calendar.
const INFINITIES: [(i64, &str); 7] = [
    (9_223_372_036_825_200_000, "infinity"),
    (-9_223_372_036_832_400_000, "-infinity"),
    (-2_147_472_692, "infinity"),
    (-2_147_472_691, "-infinity"),
    (-622_191_234, "infinity"),
    (-622_191_233, "-infinity"),
    (-625_821_272, "-infinity"),
];

#[derive(Clone)]
pub(crate) enum ConnectType {
    /// The value has its type already, or it is to be inferred.
    Unchanged,
    /// The value lacks only its tag.
    Scalar(Tag),
    Struct(Arc<[(String, ConnectType)]>),
    Array(Arc<ConnectType>),
    /// Of these values.
    Map(Arc<ConnectType>),
    /// A count of this many nanoseconds since 1970, or ISO 8601.
    Moment(Type, i128),
    /// A count of this many nanoseconds since midnight, or ISO 8601.
    Time(Type, i128),
    /// A count of this many nanoseconds.
    Duration(i128),
    /// With its scale.
    Decimal(Tag, i64),
    VariableScaleDecimal,
    Json,
}

impl ConnectType {
    /// From the `schema` beside a `payload`.
    pub fn of_json(schema: &Value) -> Self {
        if let Some(logical) = Self::logical(&schema["name"], &schema["parameters"]) {
            return logical;
        }
        Self::Scalar(Tag::of(&match schema["type"].as_str().unwrap_or_default() {
            "struct" => return Self::of_fields(schema, "field", Self::of_json),
            "array" => return Self::Array(Self::of_json(&schema["items"]).into()),
            "map" if schema["keys"]["type"] == "string" => {
                return Self::Map(Self::of_json(&schema["values"]).into());
            }
            "int8" | "int16" => Type::Short,
            "int32" => Type::Integer,
            "int64" => Type::Long,
            "float" => Type::Float,
            "double" => Type::Double,
            "boolean" => Type::Boolean,
            "string" => Type::String,
            "bytes" => Type::Binary,
            _ => return Self::Unchanged,
        }))
    }

    /// From a schema that has parsed as Avro, and those that it refers to.
    pub fn of_avro(schema: &[u8], references: &[&[u8]]) -> Self {
        let mut named = HashMap::new();
        let mut parse = |text: &[u8]| {
            Self::of_avro_type(&serde_json::from_slice(text).unwrap_or_default(), "", &mut named)
        };
        references.iter().for_each(|text| drop(parse(text)));
        parse(schema)
    }

    fn of_avro_type(json: &Value, space: &str, named: &mut HashMap<String, Self>) -> Self {
        match json {
            Value::String(name) => {
                let known = named.get(&format!("{space}.{name}")).or(named.get(name));
                return known.cloned().unwrap_or(Self::Unchanged);
            }
            Value::Array(branches) => {
                let typed = branches.iter().filter(|branch| *branch != "null");
                let typed: Vec<Self> =
                    typed.map(|branch| Self::of_avro_type(branch, space, named)).collect();
                return <[Self; 1]>::try_from(typed).map_or(Self::Unchanged, |[only]| only);
            }
            Value::Object(_) => {}
            _ => return Self::Unchanged,
        }
        let name = json["name"].as_str().unwrap_or_default();
        let (space, name) =
            name.rsplit_once('.').unwrap_or((json["namespace"].as_str().unwrap_or(space), name));
        let full_name = format!("{space}.{name}");
        let mut inner = |json: &Value| Self::of_avro_type(json, space, named);
        let logical = Self::logical(&json["connect.name"], &json["connect.parameters"])
            .or_else(|| Self::logical(&full_name.as_str().into(), &Value::Null));
        let ty = logical.unwrap_or_else(|| match json["type"].as_str() {
            Some("record") => Self::of_fields(json, "name", |field| inner(&field["type"])),
            Some("array") => Self::Array(inner(&json["items"]).into()),
            Some("map") => Self::Map(inner(&json["values"]).into()),
            Some(_) => Self::Unchanged,
            None => inner(&json["type"]),
        });
        named.extend((!name.is_empty()).then(|| (full_name, ty.clone())));
        ty
    }

    fn of_fields(json: &Value, name: &str, mut type_of: impl FnMut(&Value) -> Self) -> Self {
        let fields = json["fields"].as_array().into_iter().flatten();
        let named =
            |field: &Value| (field[name].as_str().unwrap_or_default().into(), type_of(field));
        Self::Struct(fields.map(named).collect())
    }

    fn logical(name: &Value, parameters: &Value) -> Option<Self> {
        let packages = ["org.apache.kafka.connect.data.", "io.debezium.time.", "io.debezium.data."];
        let number = |key: &str| parameters[key].as_str()?.parse::<i64>().ok();
        Some(match packages.iter().find_map(|package| name.as_str()?.strip_prefix(package))? {
            "Date" | "IsoDate" => Self::Moment(Type::Date, NANOS_PER_DAY),
            "Time" => Self::Time(Type::Time, MILLI),
            "MicroTime" | "IsoTime" => Self::Time(Type::Time, MICRO),
            "NanoTime" => Self::Time(Type::TimeNs, 1),
            // These are of columns with no zone, though they are counted as if in UTC.
            "Timestamp" => Self::Moment(Type::TimestampNtz, MILLI),
            "MicroTimestamp" | "IsoTimestamp" => Self::Moment(Type::TimestampNtz, MICRO),
            "NanoTimestamp" => Self::Moment(Type::TimestampNtzNs, 1),
            "ZonedTimestamp" => Self::Moment(Type::Timestamp, MICRO),
            "MicroDuration" => Self::Duration(MICRO),
            "NanoDuration" => Self::Duration(1),
            "Decimal" => {
                let scale = number("scale").filter(|scale| scale.unsigned_abs() <= 1000)?;
                let precision = number("connect.decimal.precision").unwrap_or(MAX_DIGITS.into());
                Self::Decimal(spelling::decimal_tag(precision.clamp(1, 1000), scale), scale)
            }
            "VariableScaleDecimal" => Self::VariableScaleDecimal,
            "Json" => Self::Json,
            "Uuid" => Self::Scalar(Tag::of(&Type::Uuid)),
            _ => return None,
        })
    }

    /// Of a field of a struct.
    pub fn field(&self, name: &[u8]) -> &Self {
        self.field_near(0, name)
    }

    /// Members come in the order of their fields, so the one at `index` is tried first.
    pub fn field_near(&self, index: usize, name: &[u8]) -> &Self {
        let Self::Struct(fields) = self else { return &Self::Unchanged };
        let is_it = |field: &&(String, Self)| field.0.as_bytes() == name;
        let found = fields.get(index).filter(is_it).or_else(|| {
            let name = tagged::name(name);
            fields.iter().find(|field| field.0 == name)
        });
        found.map_or(&Self::Unchanged, |field| &field.1)
    }

    fn tag(&self) -> Option<Tag> {
        match self {
            Self::Scalar(tag) | Self::Decimal(tag, _) => Some(*tag),
            Self::Moment(ty, _) | Self::Time(ty, _) => Some(Tag::of(ty)),
            Self::Duration(_) => Some(Tag::STRING),
            Self::VariableScaleDecimal => Some(tagged::usual_decimal()),
            Self::Json => Some(Tag::JSON),
            Self::Unchanged | Self::Struct(_) | Self::Array(_) | Self::Map(_) => None,
        }
    }

    /// A value that shows this type and holds nothing. `known` is Avro's, for what stays unchanged.
    pub fn write_sample(&self, known: Option<&[u8]>, out: &mut Vec<u8>) {
        match self {
            // Avro's sample ends where a type is too deep or too large, and that bounds this one.
            Self::Struct(_) | Self::Array(_) | Self::Map(_) if known.is_some_and(is_null) => {
                out.extend_from_slice(b"null");
            }
            Self::Struct(fields) => {
                let known = known.and_then(members);
                out.push(b'{');
                for (index, (name, ty)) in fields.iter().enumerate() {
                    write_string(name.as_bytes(), out);
                    out.push(b':');
                    ty.write_sample(known.as_ref().and_then(|all| Some(all.get(index)?.1)), out);
                    out.push(b',');
                }
                close(b'}', out);
            }
            Self::Array(items) => {
                out.push(b'[');
                items.write_sample(known.and_then(|known| tagged::items(known)?.pop()), out);
                out.push(b']');
            }
            Self::Map(values) => {
                push_map_tag(Tag::STRING, out);
                out.extend_from_slice(b"{\"\":");
                values.write_sample(known.and_then(|known| Some(members(known)?.pop()?.1)), out);
                out.push(b'}');
            }
            _ => match self.tag() {
                Some(tag) => tagged::write_null(tag, out),
                None => out.extend_from_slice(known.unwrap_or(b"null")),
            },
        }
    }

    /// Appends `value` with its meaning. `None` if it is not of this type.
    pub fn write(&self, value: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let is_text = untagged(value).starts_with(b"\"");
        match self {
            _ if is_null(value) => out.extend_from_slice(b"null"),
            Self::Unchanged => out.extend_from_slice(value),
            Self::Scalar(_) if matches!(untagged(value), [b'{' | b'[', ..]) => return None,
            // JSON has the shortest digits of a float, and a wider column must get the same number.
            &Self::Scalar(Tag::FLOAT) if !is_text => {
                push_tag(Tag::FLOAT, out);
                spelling::exact_float(str::from_utf8(value).ok()?.parse::<f32>().ok()?.into(), out);
            }
            Self::Scalar(tag) => {
                push_tag(*tag, out);
                out.extend_from_slice(untagged(value));
            }
            Self::Struct(_) | Self::Map(_) => {
                if let Self::Map(_) = self {
                    push_map_tag(Tag::STRING, out);
                }
                out.push(b'{');
                for (index, (name, value)) in members(value)?.into_iter().enumerate() {
                    write_name(name, out);
                    let ty =
                        if let Self::Map(ty) = self { ty } else { self.field_near(index, name) };
                    ty.write(value, out)?;
                    out.push(b',');
                }
                close(b'}', out);
            }
            Self::Array(ty) => {
                out.push(b'[');
                for item in tagged::items(value)? {
                    ty.write(item, out)?;
                    out.push(b',');
                }
                close(b']', out);
            }
            Self::Moment(ty, _) | Self::Time(ty, _) if is_text => write_iso(ty, &text(value), out),
            Self::Moment(ty, unit) => {
                let count = integer(value)?;
                let is_infinity =
                    |it: &&(i64, _)| it.0 == count && (*ty == Type::Date) == (it.0.abs() < 1 << 32);
                match INFINITIES.iter().find(is_infinity) {
                    Some((_, word)) => write_iso(ty, word.as_bytes(), out),
                    None => tagged::write_moment(ty, i128::from(count) * unit, out),
                }
            }
            Self::Time(ty, unit) => tagged::write_time(ty, i128::from(integer(value)?) * unit, out),
            Self::Duration(unit) => tagged::write_duration(i128::from(integer(value)?) * unit, out),
            &Self::Decimal(tag, scale) if is_text => {
                tagged::write_decimal(tag, &BASE64_STANDARD.decode(text(value)).ok()?, scale, out)?;
            }
            Self::Decimal(tag, _) => Self::Scalar(*tag).write(value, out)?,
            Self::VariableScaleDecimal => {
                let parts = members(value)?;
                let unscaled = BASE64_STANDARD.decode(text(field(&parts, "value")?)).ok()?;
                let scale = integer(field(&parts, "scale")?)?;
                tagged::write_variable_decimal(&unscaled, scale, out)?;
            }
            Self::Json => write_tagged_json(&text(value), out),
        }
        Some(())
    }
}

/// Debezium ends each with a `Z`, also where the column has no zone. What is no time, such as
/// `infinity`, keeps its text.
fn write_iso(ty: &Type, text: &[u8], out: &mut Vec<u8>) {
    let bare = text.strip_suffix(b"Z").filter(|_| *ty != Type::Timestamp).unwrap_or(text);
    let is_time = matches!(ty, Type::Time | Type::TimeNs);
    let nanos = match is_time {
        true => calendar::parse_time(bare).map(i128::from),
        false => calendar::parse(bare).map(|moment| moment.nanos),
    };
    let exact = match (ty, nanos.is_some_and(|nanos| nanos % MICRO != 0)) {
        (Type::Time, true) => &Type::TimeNs,
        (Type::Timestamp, true) => &Type::TimestampNs,
        (Type::TimestampNtz, true) => &Type::TimestampNtzNs,
        _ => ty,
    };
    match nanos {
        Some(nanos) if is_time => tagged::write_time(exact, nanos, out),
        Some(nanos) => tagged::write_moment(exact, nanos, out),
        None => {
            push_tag(Tag::of(ty), out);
            write_string(text, out);
        }
    }
}
