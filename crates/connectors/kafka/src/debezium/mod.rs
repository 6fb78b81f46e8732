//! Debezium's envelopes, each of which says what has happened to one row of a table.

mod changes;
mod converter;
mod types;

use skippr_connector::changes::Operation;
use skippr_decode::json::syntax::minified;
use skippr_decode::tagged::close;

use crate::tagged::{self, Member, field, integer, members, text, untagged, write_name};
pub(crate) use changes::Changes;
use converter::{Converter, Payload};
pub(crate) use types::ConnectType;

/// Postgres does not log a large value that an update leaves alone. Debezium puts one of these in
/// its place: the same words as text, bytes, an `hstore`, and arrays of text, bytes and UUIDs.
const UNAVAILABLE: [&str; 7] = [
    r#""__debezium_unavailable_value""#,
    r#""X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==""#,
    r#"{"__debezium_unavailable_value":"__debezium_unavailable_value"}"#,
    r#""{\"__debezium_unavailable_value\":\"__debezium_unavailable_value\"}""#,
    r#"["__debezium_unavailable_value"]"#,
    r#"["X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="]"#,
    r#"["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]"#,
];
/// With tags, the longest of them is shorter than this.
const UNAVAILABLE_BYTES: usize = 256;
/// An array of numbers or times has a number for each of these bytes.
const UNAVAILABLE_LETTERS: &[u8] = b"__debezium_unavailable_value";

struct Event {
    pub operation: Operation,
    /// As a tagged record: the row after the change, or before a delete.
    pub row: Vec<u8>,
    /// Of an update, where the table logs that.
    pub old_row: Option<Vec<u8>>,
    pub unsent: Vec<String>,
    /// In microseconds since 1970.
    pub changed_at: Option<i64>,
}

impl Event {
    /// `None` for a message that is about no row. The error is a cause.
    pub fn of(payload: &Payload, wants_old_row: bool) -> Result<Option<Self>, String> {
        let not_an_envelope = "it is no envelope of Debezium's, with `op` and `after`";
        let envelope = members(&payload.json).ok_or(not_an_envelope)?;
        let has = |name: &str| envelope.iter().any(|member| member.0 == name.as_bytes());
        let Some(code) = field(&envelope, "op").map(text) else {
            let is_heartbeat = has("ts_ms") && envelope.len() == 1;
            let is_of_transaction = has("status") && has("event_count");
            let is_of_schema = has("source") && (has("ddl") || has("tableChanges"));
            let is_about_no_row = is_heartbeat || is_of_transaction || is_of_schema;
            return if is_about_no_row { Ok(None) } else { Err(not_an_envelope.into()) };
        };
        let operation = match &*code {
            b"r" | b"c" => Operation::Insert,
            b"u" => Operation::Update,
            b"d" => Operation::Delete,
            b"t" => Operation::Truncate,
            // What `pg_logical_emit_message` has written.
            b"m" => return Ok(None),
            _ => return Err("its `op` is none of r, c, u, d and t".into()),
        };
        let row_at = |name: &str, unsent: &mut Vec<String>| {
            let Some(row) = field(&envelope, name) else { return Ok(None) };
            let row = members(row).ok_or(format!("its `{name}` is no row, as with MongoDB"))?;
            convert(&row, payload.ty.field(name.as_bytes()), unsent).map(Some)
        };
        let (mut unsent, mut old_row) = (Vec::new(), None);
        let row = match operation {
            Operation::Delete => row_at("before", &mut Vec::new())?.unwrap_or(b"{}".into()),
            Operation::Truncate => b"{}".into(),
            _ => row_at("after", &mut unsent)?.ok_or(not_an_envelope)?,
        };
        if wants_old_row && operation == Operation::Update {
            old_row = row_at("before", &mut Vec::new())?;
        }
        let source = field(&envelope, "source").and_then(members).unwrap_or_default();
        let time = |name| field(&source, name).and_then(integer);
        let changed_at = time("ts_us").or_else(|| time("ts_ms")?.checked_mul(1000));
        // MySQL's first copy has a zero there.
        let changed_at = changed_at.filter(|&time| time > 0);
        Ok(Some(Self { operation, row, old_row, unsent, changed_at }))
    }
}

fn convert(row: &[Member], ty: &ConnectType, unsent: &mut Vec<String>) -> Result<Vec<u8>, String> {
    let mut out = vec![b'{'];
    for (index, &(name, value)) in row.iter().enumerate() {
        write_name(name, &mut out);
        let ty = ty.field_near(index, name);
        if is_unavailable(value) || spells_unavailable(value, ty) {
            unsent.push(tagged::name(name));
            out.extend_from_slice(b"null");
        } else if ty.write(value, &mut out).is_none() {
            return Err(format!(
                "\"{}\" is not of the type that its schema states",
                tagged::name(name)
            ));
        }
        out.push(b',');
    }
    close(b'}', &mut out);
    Ok(out)
}

fn is_unavailable(value: &[u8]) -> bool {
    let is_among = |value: &[u8]| UNAVAILABLE.iter().any(|known| known.as_bytes() == value);
    match untagged(value) {
        text @ [b'"', ..] => is_among(text),
        [b'[' | b'{', ..] => value.len() < UNAVAILABLE_BYTES && is_among(&minified(value)),
        _ => false,
    }
}

fn spells_unavailable(value: &[u8], ty: &ConnectType) -> bool {
    let is_number = |item: &[u8], letter: u8| {
        str::from_utf8(untagged(item)).is_ok_and(|text| text.parse() == Ok(f64::from(letter)))
    };
    let spells = |array: &[u8]| {
        let items =
            tagged::items(array).filter(|items| items.len() == UNAVAILABLE_LETTERS.len())?;
        Some(items.iter().zip(UNAVAILABLE_LETTERS).all(|(item, &letter)| is_number(item, letter)))
    };
    // A decimal is a number only once it is converted, and a time only until then.
    let mut converted = Vec::new();
    spells(value).is_some_and(|is_so| {
        is_so || ty.write(value, &mut converted).and_then(|()| spells(&converted)) == Some(true)
    })
}
