//! Reads and writes the tagged JSON that every format of message is decoded to.

use std::borrow::Cow;

use skippr_columnar::print::{spelling, write_string};
use skippr_decode::json::syntax::{self, entries, skip_own_value, skip_space};
use skippr_decode::tagged::{LENGTH, close, push_tag, tag_at};
use skippr_decode::{DEEPEST, avro, retagging};
use skippr_schema::calendar::{self, Clock, Moment};
use skippr_schema::number::MAX_DIGITS;
use skippr_schema::{Tag, Type};

/// Of a decimal whose schema states none, as for a database's `numeric` with no scale.
const USUAL_SCALE: i16 = 9;
const LARGEST_SCALE: u16 = 1000;

/// A field's name, as JSON spells it between its quotes, and its value.
pub(crate) type Member<'a> = (&'a [u8], &'a [u8]);

/// Text from a message on one line, if it is strict JSON. Tags in it would not pass.
pub(crate) fn from_json(text: &[u8]) -> Option<Cow<'_, [u8]>> {
    retagging::check(text).ok()?;
    let text = text.trim_ascii();
    Some(memchr::memchr(b'\n', text).map_or(text.into(), |_| syntax::minified(text).into()))
}

pub(crate) fn untagged(value: &[u8]) -> &[u8] {
    if tag_at(value, 0).is_some() { &value[LENGTH..] } else { value }
}

pub(crate) fn is_null(value: &[u8]) -> bool {
    untagged(value) == b"null"
}

/// `None` unless it is an object.
pub(crate) fn members(value: &[u8]) -> Option<Vec<Member<'_>>> {
    let (text, mut all) =
        (Some(untagged(value)).filter(|text| text.starts_with(b"{"))?, Vec::new());
    let member = |at| {
        let (name, after) = syntax::key(text, at)?;
        let start = skip_space(text, after);
        skip_own_value(text, start, DEEPEST)
            .inspect(|&end| all.push((&text[name.span()], &text[start..end])))
    };
    entries(text, 0, b'}', member).ok()?;
    Some(all)
}

/// The schema and the payload, if it is as Connect's JSON converter writes a key or a value.
pub(crate) fn connect_parts(json: &[u8]) -> Option<(&[u8], &[u8])> {
    match members(json)?[..] {
        [(b"schema", schema), (b"payload", payload)]
        | [(b"payload", payload), (b"schema", schema)] => Some((schema, payload)),
        _ => None,
    }
}

/// `None` unless it is an array.
pub(crate) fn items(value: &[u8]) -> Option<Vec<&[u8]>> {
    let mut all = value.starts_with(b"[").then(Vec::new)?;
    let item = |at| skip_own_value(value, at, DEEPEST).inspect(|&end| all.push(&value[at..end]));
    entries(value, 0, b']', item).ok()?;
    Some(all)
}

/// The value of a field, unless it is missing or null.
pub(crate) fn field<'a>(members: &[Member<'a>], name: &str) -> Option<&'a [u8]> {
    let found = members.iter().find(|member| member.0 == name.as_bytes());
    found.map(|member| member.1).filter(|value| !is_null(value))
}

/// A scalar without its tag, quotes and escapes.
pub(crate) fn text(value: &[u8]) -> Cow<'_, [u8]> {
    match untagged(value) {
        [b'"', inner @ .., b'"'] => unescaped(inner),
        other => other.into(),
    }
}

pub(crate) fn integer(value: &[u8]) -> Option<i64> {
    str::from_utf8(untagged(value)).ok()?.parse().ok()
}

pub(crate) fn name(spelled: &[u8]) -> String {
    String::from_utf8_lossy(&unescaped(spelled)).into_owned()
}

fn unescaped(raw: &[u8]) -> Cow<'_, [u8]> {
    if !raw.contains(&b'\\') {
        return raw.into();
    }
    let mut out = Vec::new();
    syntax::unescape(raw, &mut out);
    out.into()
}

/// What `write` appends to an empty buffer.
pub(crate) fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut out);
    out
}

/// Appends a field's name, as JSON spells it, and its colon.
pub(crate) fn write_name(spelled: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend_from_slice(spelled);
    out.extend_from_slice(b"\":");
}

pub(crate) fn write_object<'a>(members: impl IntoIterator<Item = Member<'a>>, out: &mut Vec<u8>) {
    out.push(b'{');
    for (name, value) in members {
        write_name(name, out);
        out.extend_from_slice(value);
        out.push(b',');
    }
    close(b'}', out);
}

pub(crate) fn write_null(tag: Tag, out: &mut Vec<u8>) {
    push_tag(tag, out);
    out.extend_from_slice(b"null");
}

pub(crate) fn write_integer(ty: &Type, value: i64, out: &mut Vec<u8>) {
    push_tag(Tag::of(ty), out);
    spelling::integer(value, out);
}

/// Text that stays text, whatever it looks like.
pub(crate) fn write_text(text: &[u8], out: &mut Vec<u8>) {
    push_tag(Tag::STRING, out);
    write_string(text, out);
}

pub(crate) fn write_binary(bytes: &[u8], out: &mut Vec<u8>) {
    write_quoted(&Type::Binary, out, |out| spelling::binary(bytes, out));
}

pub(crate) fn write_moment(ty: &Type, nanos: i128, out: &mut Vec<u8>) {
    let clock = match ty {
        Type::Date => Clock::None,
        Type::Timestamp | Type::TimestampNs => Clock::Utc,
        _ => Clock::Local,
    };
    write_quoted(ty, out, |out| Moment { nanos, clock }.write(out));
}

/// In nanoseconds only if it has any, since those do not reach every year.
pub(crate) fn write_instant(nanos: i128, out: &mut Vec<u8>) {
    write_moment(if nanos % 1000 == 0 { &Type::Timestamp } else { &Type::TimestampNs }, nanos, out);
}

pub(crate) fn write_time(ty: &Type, nanos: i128, out: &mut Vec<u8>) {
    write_quoted(ty, out, |out| calendar::write_time(nanos, out));
}

pub(crate) fn write_duration(nanos: i128, out: &mut Vec<u8>) {
    write_quoted(&Type::String, out, |out| calendar::write_duration(0, 0, nanos, out));
}

fn write_quoted(ty: &Type, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    push_tag(Tag::of(ty), out);
    out.push(b'"');
    write(out);
    out.push(b'"');
}

/// Of decimals that each have a scale of their own.
pub(crate) fn usual_decimal() -> Tag {
    spelling::decimal_tag(MAX_DIGITS.into(), USUAL_SCALE.into())
}

/// As [`write_decimal`], with a larger scale than the usual one where the value has it.
pub(crate) fn write_variable_decimal(unscaled: &[u8], scale: i64, out: &mut Vec<u8>) -> Option<()> {
    let tag = spelling::decimal_tag(MAX_DIGITS.into(), scale.max(USUAL_SCALE.into()));
    write_decimal(tag, unscaled, scale, out)
}

/// `unscaled` is big-endian, in two's complement. `None` if it or its scale is beyond reason.
pub(crate) fn write_decimal(
    tag: Tag,
    unscaled: &[u8],
    scale: i64,
    out: &mut Vec<u8>,
) -> Option<()> {
    let scale = i16::try_from(scale).ok().filter(|scale| scale.unsigned_abs() <= LARGEST_SCALE)?;
    let digits = avro::whole_number(unscaled).ok()?;
    push_tag(tag, out);
    spelling::decimal(&digits, scale, out);
    Some(())
}
