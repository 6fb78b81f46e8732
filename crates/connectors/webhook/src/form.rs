//! Form-encoded bodies, as JSON.

use percent_encoding::percent_decode;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::objects::{check_growth, joined, objects_in};

/// `curl -d` calls whatever it sends a form, so the content has to bear that out.
pub fn is_form(body: &[u8]) -> bool {
    let body = body.trim_ascii();
    !matches!(body.first(), None | Some(b'{' | b'[' | b'<'))
        && body.contains(&b'=')
        && !body.iter().any(u8::is_ascii_control)
}

/// An object of its fields, whose values stay text. A repeated field is a list. A `payload` of JSON
/// is the record itself, and gains the other fields. The error is the cause for a dead letter.
pub fn to_json(body: &[u8]) -> Result<Vec<u8>, &'static str> {
    if let Some(json) = lone_payload(body) {
        return Ok(json);
    }
    let (mut fields, mut records) = (Map::new(), Vec::new());
    for pair in body.trim_ascii().split(|&byte| byte == b'&').filter(|pair| !pair.is_empty()) {
        let mut halves = pair.splitn(2, |&byte| byte == b'=');
        let mut next_half =
            || decode(halves.next().unwrap_or_default()).ok_or("it is a form that is not UTF-8");
        let (name, value) = (next_half()?, next_half()?);
        if name == "payload" && starts_as_records(&value) {
            // As text, it would take private fields past `drop_fields`.
            let json = serde_json::from_str::<&RawValue>(&value).ok();
            let objects = json.and_then(|json| objects_in(json.get()));
            let objects =
                objects.ok_or("its payload is not a valid JSON object, or a list of them")?;
            records.extend(objects.into_iter().map(String::from));
            continue;
        }
        match fields.entry(name).or_insert(Value::Null) {
            first @ Value::Null => *first = value.into(),
            Value::Array(values) => values.push(value.into()),
            first => *first = vec![first.take(), value.into()].into(),
        }
    }
    let fields = Value::Object(fields).to_string();
    if records.is_empty() {
        return Ok(fields.into());
    }
    check_growth(records.len(), &fields)?;
    let records: Vec<String> = records.iter().map(|record| joined(record, &fields)).collect();
    Ok(format!("[{}]", records.join(",")).into())
}

/// Text such as `[urgent] call me` or `{name}` does not.
fn starts_as_records(text: &str) -> bool {
    let mut signs = text.bytes().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        (signs.next(), signs.next()),
        (Some(b'{'), Some(b'"' | b'}')) | (Some(b'['), Some(b'{'))
    )
}

/// GitHub, Gitea and Slack send their JSON in a form's only field.
pub fn lone_payload(body: &[u8]) -> Option<Vec<u8>> {
    let encoded = body.trim_ascii().strip_prefix(b"payload=").filter(|it| !it.contains(&b'&'))?;
    decode(encoded).filter(|json| json.trim_start().starts_with(['{', '['])).map(Vec::from)
}

/// The usual parser of forms would put U+FFFD in place of what is not UTF-8, and so lose it.
fn decode(encoded: &[u8]) -> Option<String> {
    let spaced: Vec<u8> =
        encoded.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    String::from_utf8(percent_decode(&spaced).collect()).ok()
}
