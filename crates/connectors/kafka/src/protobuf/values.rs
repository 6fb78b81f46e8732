//! Protobuf's values as tagged JSON. `None` means that a message does not suit its schema.

use prost_reflect::{
    DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, Value,
};
use skippr_columnar::print::{spelling, write_string};
use skippr_decode::json::syntax::minify;
use skippr_decode::tagged::{close, push_map_tag, push_tag};
use skippr_schema::{MAX_TYPE_DEPTH, Tag, Type};

use crate::tagged::{self, write_name, write_null};

const MAX_SAMPLE_BYTES: usize = 1 << 20;
const NANOS_PER_SECOND: i128 = 1_000_000_000;
const UNSIGNED_LONG: Type = Type::Decimal { precision: 20, scale: 0 };

/// The message types that stand for one value.
enum WellKnown {
    Timestamp,
    Duration,
    Date,
    TimeOfDay,
    Decimal,
    /// `Struct`, `ListValue` and `Value`.
    Json,
    Wrapper(FieldDescriptor),
}

impl WellKnown {
    fn of(ty: &MessageDescriptor) -> Option<Self> {
        Some(match (ty.package_name(), ty.name()) {
            ("google.protobuf", "Timestamp") => Self::Timestamp,
            ("google.protobuf", "Duration") => Self::Duration,
            ("google.protobuf", "Struct" | "ListValue" | "Value") => Self::Json,
            ("google.protobuf", name) if name.ends_with("Value") && ty.fields().len() == 1 => {
                Self::Wrapper(ty.get_field(1)?)
            }
            ("google.type", "Date") => Self::Date,
            ("google.type", "TimeOfDay") => Self::TimeOfDay,
            ("confluent.type", "Decimal") => Self::Decimal,
            _ => return None,
        })
    }
}

/// `None` for a message that lands as a struct.
fn tag_of(kind: &Kind) -> Option<Tag> {
    Some(Tag::of(&match kind {
        Kind::Double => Type::Double,
        Kind::Float => Type::Float,
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Type::Integer,
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint32 | Kind::Fixed32 => Type::Long,
        Kind::Uint64 | Kind::Fixed64 => UNSIGNED_LONG,
        Kind::Bool => Type::Boolean,
        Kind::String | Kind::Enum(_) => Type::String,
        Kind::Bytes => Type::Binary,
        Kind::Message(ty) => match WellKnown::of(ty)? {
            WellKnown::Timestamp => Type::Timestamp,
            WellKnown::Duration => Type::String,
            WellKnown::Date => Type::Date,
            WellKnown::TimeOfDay => Type::Time,
            WellKnown::Json => Type::Json,
            WellKnown::Decimal => return Some(tagged::usual_decimal()),
            WellKnown::Wrapper(field) => return tag_of(&field.kind()),
        },
    }))
}

/// The kinds of a map's keys and values.
fn entry_kinds(map: &FieldDescriptor) -> Option<(Kind, Kind)> {
    let kind = map.kind();
    let entry = kind.as_message().filter(|_| map.is_map())?;
    Some((entry.map_entry_key_field().kind(), entry.map_entry_value_field().kind()))
}

pub(super) fn write_record(message: &DynamicMessage, out: &mut Vec<u8>) -> Option<()> {
    // The schema is the writer's own, so these are a sign of another one, and they would be lost.
    message.unknown_fields().next().is_none().then_some(())?;
    out.push(b'{');
    for field in message.descriptor().fields() {
        write_name(field.name().as_bytes(), out);
        // The wire leaves out a plain field of proto3 that has its default, such as 0.
        let has_default =
            !field.supports_presence() || field.field_descriptor_proto().default_value.is_some();
        if has_default || message.has_field(&field) {
            write_field(&field, &message.get_field(&field), out)?;
        } else {
            out.extend_from_slice(b"null");
        }
        out.push(b',');
    }
    for (extension, value) in message.extensions() {
        write_name(extension.full_name().as_bytes(), out);
        write_value(&extension.kind(), value, out)?;
        out.push(b',');
    }
    close(b'}', out);
    Some(())
}

fn write_field(field: &FieldDescriptor, value: &Value, out: &mut Vec<u8>) -> Option<()> {
    let Value::Map(map) = value else { return write_value(&field.kind(), value, out) };
    let (keys, values) = entry_kinds(field)?;
    push_map_tag(tag_of(&keys)?, out);
    write_entries(map.iter(), out, |value, out| write_value(&values, value, out))
}

/// In the order of their keys, since the wire has none.
fn write_entries<'v>(
    entries: impl Iterator<Item = (&'v MapKey, &'v Value)>,
    out: &mut Vec<u8>,
    write: impl Fn(&Value, &mut Vec<u8>) -> Option<()>,
) -> Option<()> {
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by_key(|entry| entry.0);
    out.push(b'{');
    for (key, value) in entries {
        let key = match key {
            MapKey::Bool(key) => key.to_string(),
            MapKey::I32(key) => key.to_string(),
            MapKey::I64(key) => key.to_string(),
            MapKey::U32(key) => key.to_string(),
            MapKey::U64(key) => key.to_string(),
            MapKey::String(key) => key.clone(),
        };
        write_string(key.as_bytes(), out);
        out.push(b':');
        write(value, out)?;
        out.push(b',');
    }
    close(b'}', out);
    Some(())
}

fn write_items(
    items: &[Value],
    out: &mut Vec<u8>,
    write: impl Fn(&Value, &mut Vec<u8>) -> Option<()>,
) -> Option<()> {
    out.push(b'[');
    items.iter().try_for_each(|item| write(item, out).map(|()| out.push(b',')))?;
    close(b']', out);
    Some(())
}

fn write_value(kind: &Kind, value: &Value, out: &mut Vec<u8>) -> Option<()> {
    if let Value::Bool(_) | Value::U64(_) | Value::F32(_) | Value::F64(_) = value {
        push_tag(tag_of(kind)?, out);
    }
    match value {
        Value::Bool(value) => out.extend_from_slice(if *value { b"true" } else { b"false" }),
        &Value::I32(value) => tagged::write_integer(&Type::Integer, value.into(), out),
        &Value::I64(value) => tagged::write_integer(&Type::Long, value, out),
        &Value::U32(value) => tagged::write_integer(&Type::Long, value.into(), out),
        &Value::U64(value) => spelling::integer(value, out),
        &Value::F32(value) => spelling::exact_float(value.into(), out),
        &Value::F64(value) => spelling::exact_float(value, out),
        Value::String(text) => tagged::write_text(text.as_bytes(), out),
        Value::Bytes(bytes) => tagged::write_binary(bytes, out),
        &Value::EnumNumber(number) => match kind.as_enum()?.get_value(number) {
            Some(known) => tagged::write_text(known.name().as_bytes(), out),
            None => tagged::write_text(number.to_string().as_bytes(), out),
        },
        Value::List(items) => write_items(items, out, |item, out| write_value(kind, item, out))?,
        Value::Message(message) => match WellKnown::of(&message.descriptor()) {
            Some(known) => write_well_known(&known, message, out)?,
            None => write_record(message, out)?,
        },
        Value::Map(_) => return None,
    }
    Some(())
}

fn write_well_known(known: &WellKnown, message: &DynamicMessage, out: &mut Vec<u8>) -> Option<()> {
    let number = |field| {
        let value = message.get_field_by_number(field)?;
        value.as_i64().or(value.as_i32().map(Into::into))
    };
    let nanos = || Some(i128::from(number(1)?) * NANOS_PER_SECOND + i128::from(number(2)?));
    match known {
        WellKnown::Timestamp => tagged::write_instant(nanos()?, out),
        WellKnown::Duration => tagged::write_duration(nanos()?, out),
        WellKnown::Date => {
            // One with a zero for a part is no date, and is kept as any such text is.
            let date = format!("{:04}-{:02}-{:02}", number(1)?, number(2)?, number(3)?);
            push_tag(Tag::of(&Type::Date), out);
            write_string(date.as_bytes(), out);
        }
        WellKnown::TimeOfDay => {
            let seconds = (number(1)? * 60 + number(2)?) * 60 + number(3)?;
            let nanos = i128::from(seconds) * NANOS_PER_SECOND + i128::from(number(4)?);
            let ty = if nanos % 1000 == 0 { Type::Time } else { Type::TimeNs };
            tagged::write_time(&ty, nanos, out);
        }
        WellKnown::Decimal => {
            let unscaled = message.get_field_by_number(1)?;
            tagged::write_variable_decimal(unscaled.as_bytes()?, number(3)?, out)?;
        }
        WellKnown::Json => {
            let mut json = Vec::new();
            write_json(message, &mut json)?;
            push_tag(Tag::JSON, out);
            minify(&json, out);
        }
        WellKnown::Wrapper(field) => write_value(&field.kind(), &message.get_field(field), out)?,
    }
    Some(())
}

/// Each of `Struct`, `ListValue` and `Value` has at most one field that is set.
fn write_json(message: &DynamicMessage, out: &mut Vec<u8>) -> Option<()> {
    let inner = |value: &Value, out: &mut Vec<u8>| write_json(value.as_message()?, out);
    match message.fields().next() {
        Some((_, Value::Map(map))) => write_entries(map.iter(), out, inner),
        Some((_, Value::List(items))) => write_items(items, out, inner),
        Some((_, Value::Message(message))) => write_json(message, out),
        Some((_, Value::EnumNumber(_))) | None => {
            out.extend_from_slice(match message.descriptor().name() {
                "Struct" => b"{}",
                "ListValue" => b"[]",
                _ => b"null",
            });
            Some(())
        }
        Some((field, scalar)) => write_value(&field.kind(), scalar, out),
    }
}

/// A record that shows the types of `ty` and holds nothing. `open` lists the types around it.
pub(super) fn write_sample(
    ty: &MessageDescriptor,
    open: &mut Vec<MessageDescriptor>,
    out: &mut Vec<u8>,
) {
    if open.contains(ty) || open.len() > MAX_TYPE_DEPTH || out.len() > MAX_SAMPLE_BYTES {
        return out.extend_from_slice(b"null");
    }
    open.push(ty.clone());
    out.push(b'{');
    for field in ty.fields() {
        write_name(field.name().as_bytes(), out);
        let (kind, end) = if let Some((keys, values)) = entry_kinds(&field) {
            push_map_tag(tag_of(&keys).unwrap_or(Tag::STRING), out);
            out.extend_from_slice(b"{\"\":");
            (values, "},")
        } else if field.is_list() {
            out.push(b'[');
            (field.kind(), "],")
        } else {
            (field.kind(), ",")
        };
        match (tag_of(&kind), &kind) {
            (None, Kind::Message(inner)) => write_sample(inner, open, out),
            (tag, _) => write_null(tag.unwrap_or(Tag::STRING), out),
        }
        out.extend_from_slice(end.as_bytes());
    }
    close(b'}', out);
    open.pop();
}
