//! Finds a body's JSON objects and adds fields to them. They stay text, so that numbers stay exact.

use serde_json::value::RawValue;

/// Each record of a body gains the same fields, so a small body could grow to any size.
const ADDED_BYTES: usize = 64 << 20;

/// The records of valid JSON that is one object, or a list of objects.
pub fn objects_in(json: &str) -> Option<Vec<&str>> {
    let values = match json.trim_ascii() {
        list if list.starts_with('[') => {
            let items: Vec<&RawValue> = serde_json::from_str(list).ok()?;
            items.into_iter().map(RawValue::get).collect()
        }
        value => vec![value],
    };
    values.iter().all(|value| value.starts_with('{')).then_some(values)
}

/// Fails with the cause for a dead letter, if `count` records may not each gain `fields`.
pub fn check_growth(count: usize, fields: &str) -> Result<(), &'static str> {
    match count.saturating_mul(fields.len()) <= ADDED_BYTES {
        true => Ok(()),
        false => Err("the fields that each of its records gains come to over 64 MiB"),
    }
}

/// The members of two valid objects, as one. Of two with one name, the first keeps its column.
pub fn joined(first: &str, second: &str) -> String {
    let [first, second] = [first, second].map(|object| object[1..object.len() - 1].trim_ascii());
    let comma = if first.is_empty() || second.is_empty() { "" } else { "," };
    format!("{{{first}{comma}{second}}}")
}
