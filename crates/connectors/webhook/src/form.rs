//! Form-encoded bodies, as JSON.

use percent_encoding::percent_decode;
use serde_json::{Map, Value};

/// `curl -d` calls whatever it sends a form, so the content has to bear that out.
pub fn is_form(body: &[u8]) -> bool {
    let body = body.trim_ascii();
    !matches!(body.first(), None | Some(b'{' | b'[' | b'<'))
        && body.contains(&b'=')
        && !body.iter().any(u8::is_ascii_control)
}

/// An object of its fields, whose values stay text. A repeated field is a list. `None` if it is
/// not UTF-8.
pub fn to_json(body: &[u8]) -> Option<Vec<u8>> {
    if let Some(json) = payload(body) {
        return Some(json);
    }
    let mut fields = Map::new();
    for pair in body.trim_ascii().split(|&byte| byte == b'&').filter(|pair| !pair.is_empty()) {
        let mut halves = pair.splitn(2, |&byte| byte == b'=').map(decode);
        let (name, value) = (halves.next()??, halves.next().unwrap_or(Some(String::new()))?);
        match fields.entry(name).or_insert(Value::Null) {
            first @ Value::Null => *first = value.into(),
            Value::Array(values) => values.push(value.into()),
            first => *first = vec![first.take(), value.into()].into(),
        }
    }
    serde_json::to_vec(&fields).ok()
}

/// GitHub, Gitea and Slack send their JSON in a form's only field.
pub fn payload(body: &[u8]) -> Option<Vec<u8>> {
    let encoded = body.trim_ascii().strip_prefix(b"payload=").filter(|it| !it.contains(&b'&'))?;
    decode(encoded).filter(|json| json.trim_start().starts_with(['{', '['])).map(Vec::from)
}

/// The usual parser of forms would put U+FFFD in place of what is not UTF-8, and so lose it.
fn decode(encoded: &[u8]) -> Option<String> {
    let spaced: Vec<u8> =
        encoded.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    String::from_utf8(percent_decode(&spaced).collect()).ok()
}
