//! Gives a dead letter's JSON the types back that its values had, also after a person has edited it.
//!
//! The list of tags that [`tags_of`] makes is part of the state format.

use skippr_schema::{Field, Tag, Type};
use xxhash_rust::xxh3::xxh3_64;

use crate::json::syntax::{self, Fault, Parsed, entries, skip_own_value, skip_space, skip_value};
use crate::json::{minified, minify, write_string};
use crate::options::DEEPEST;
use crate::reject::Reason;
use crate::tagged::{self, close, push_tag, retag, tag_at};

const NO_TAG: u8 = b'.';

/// Fails unless the text is one value of strict JSON.
pub fn check(json: &[u8]) -> Result<(), Reason> {
    str::from_utf8(json).map_err(|_| Reason::NotUtf8)?;
    match skip_value(json, skip_space(json, 0), DEEPEST).map(|end| skip_space(json, end)) {
        Ok(end) if end == json.len() => Ok(()),
        Ok(end) => Err(Reason::Syntax { expected: "no more text", at: end + 1 }),
        Err(Fault::Expected(_, at)) if at >= json.len() => Err(Reason::Unfinished),
        Err(Fault::Expected(expected, at)) => Err(Reason::Syntax { expected, at: at + 1 }),
        Err(Fault::TooDeep) => Err(Reason::TooDeep(DEEPEST)),
    }
}

/// Calls `visit` with the start of each value within the one at `at`, in order.
fn walk(text: &[u8], at: usize, visit: &mut dyn FnMut(usize)) -> Parsed<usize> {
    visit(at);
    let start = at + tag_at(text, at).map_or(0, |_| tagged::LENGTH);
    match text.get(start) {
        Some(b'{') => entries(text, start, b'}', |at| {
            walk(text, skip_space(text, syntax::key(text, at)?.1), visit)
        }),
        Some(b'[') => entries(text, start, b']', |at| walk(text, at, visit)),
        _ => skip_own_value(text, at, DEEPEST),
    }
}

/// A sink's user may have changed the record, and tags must only ever go before their own values.
fn digest(json: &[u8]) -> String {
    format!("{:08x}", xxh3_64(json) as u32)
}

/// The tag of each value of a tagged record, after a digest of the record without them.
pub fn tags_of(record: &[u8]) -> Option<String> {
    skip_own_value(record, 0, DEEPEST).ok()?;
    let mut tags = digest(&minified(record)).into_bytes();
    let mut note = |at| match tag_at(record, at) {
        Some(_) => tags.extend_from_slice(&record[at..at + tagged::LENGTH]),
        None => tags.push(NO_TAG),
    };
    walk(record, 0, &mut note).ok()?;
    String::from_utf8(tags).ok()
}

/// Undoes [`tags_of`]. `None` if they are the tags of another record.
pub fn with_tags(json: &[u8], tags: &str) -> Option<Vec<u8>> {
    let mut tags = tags.strip_prefix(&digest(json))?.as_bytes();
    let (mut out, mut copied) = (Vec::new(), 0);
    let mut insert = |at| {
        out.extend_from_slice(&json[std::mem::replace(&mut copied, at)..at]);
        let length = tag_at(tags, 0).map_or(0, |_| tagged::LENGTH);
        out.extend_from_slice(&tags[..length]);
        tags = tags.get(length.max(1)..).unwrap_or_default();
    };
    walk(json, 0, &mut insert).ok()?;
    out.extend_from_slice(&json[copied..]);
    Some(out)
}

/// The keys, with their quotes, and the values of a container. An array's keys are empty.
fn parts(value: &[u8]) -> Vec<(&[u8], &[u8])> {
    let (start, mut parts) = (tag_at(value, 0).map_or(0, |_| tagged::LENGTH), Vec::new());
    let Some(&open @ (b'{' | b'[')) = value.get(start) else { return parts };
    let _ = entries(value, start, open + 2, |at| {
        let (key, at) = match open {
            b'{' => syntax::key(value, at)
                .map(|(key, after)| (&value[at..=key.end as usize], skip_space(value, after)))?,
            _ => (&[][..], at),
        };
        skip_own_value(value, at, DEEPEST).inspect(|&end| parts.push((key, &value[at..end])))
    });
    parts
}

/// Writes a container again, with what `write` makes of each key, value and index.
fn rewrite(
    value: &[u8],
    out: &mut Vec<u8>,
    mut write: impl FnMut(&[u8], &[u8], usize, &mut Vec<u8>),
) {
    out.push(value[0]);
    for (index, (key, part)) in parts(value).into_iter().enumerate() {
        out.extend_from_slice(key);
        out.extend((!key.is_empty()).then_some(b':'));
        write(key, part, index, out);
        out.push(b',');
    }
    close(value[0] + 2, out);
}

/// Appends `edited`, which is minified, with the tags of the values that it shares with `tagged`.
/// A value that was changed has only the type that JSON gives it.
pub fn carry_over(tagged: &[u8], edited: &[u8], out: &mut Vec<u8>) {
    if minified(tagged) == edited {
        return out.extend_from_slice(tagged);
    }
    let tag = tag_at(tagged, 0);
    if !matches!(edited.first(), Some(b'{' | b'[')) {
        return out.extend_from_slice(edited);
    }
    if tag.is_some_and(|(_, tag)| tag == Tag::JSON) {
        return tagged::write_tagged_json(edited, out);
    }
    let former = parts(tagged);
    rewrite(edited, out, |key, value, index, out| {
        let in_place = former.get(index).filter(|part| part.0 == key);
        match in_place.or_else(|| former.iter().find(|part| !key.is_empty() && part.0 == key)) {
            Some((_, tagged)) => carry_over(tagged, value, out),
            None => out.extend_from_slice(value),
        }
    });
}

/// Appends minified JSON with its strings as cells, which are typed by their spelling.
pub fn as_cells(json: &[u8], out: &mut Vec<u8>) {
    match json.first() {
        Some(b'{' | b'[') => rewrite(json, out, |_, value, _, out| as_cells(value, out)),
        first => {
            if first == Some(&b'"') {
                push_tag(Tag::UNTYPED, out);
            }
            out.extend_from_slice(json);
        }
    }
}

/// Appends a row, as minified JSON, as the record that gave it: with its source's keys, and with
/// each sibling's value back in its field. Columns that `is_added` were in no record.
pub fn row_as_record(
    row: &[u8],
    fields: &[Field],
    is_added: &dyn Fn(&str) -> bool,
    out: &mut Vec<u8>,
) {
    if !row.starts_with(b"{") {
        return out.extend_from_slice(row);
    }
    let named = |name: &str| fields.iter().find(|field| field.name == name);
    let columns = parts(row).into_iter().map(|(key, value)| {
        let name: String = serde_json::from_slice(key).unwrap_or_default();
        (named(&name), name, value)
    });
    let columns: Vec<_> = columns.filter(|(_, name, _)| !is_added(name)).collect();
    let filled = columns.iter().filter(|(.., value)| *value != b"null");
    let diverted: Vec<&str> =
        filled.filter_map(|(field, ..)| field.as_ref()?.sibling_of.as_deref()).collect();
    out.push(b'{');
    for (field, name, value) in &columns {
        let main = field.and_then(|field| field.sibling_of.as_deref());
        if *value == b"null" && (main.is_some() || diverted.contains(&&**name)) {
            continue;
        }
        let key = main.and_then(named).or(*field).and_then(|field| field.keys.first());
        write_string(key.map_or(name, |key| &key.text).as_bytes(), out);
        out.push(b':');
        value_as_record(value, field.map_or(&Type::Null, |field| &field.ty), out);
        out.push(b',');
    }
    close(b'}', out);
}

fn value_as_record(value: &[u8], ty: &Type, out: &mut Vec<u8>) {
    match (ty, value.first()) {
        (Type::Struct(fields), _) => row_as_record(value, fields, &|_| false, out),
        (Type::Array(element), Some(b'[')) => {
            rewrite(value, out, |_, item, _, out| value_as_record(item, element, out))
        }
        // The row has passed `check`, so this cannot fail.
        (Type::Map(..), Some(b'{')) | (Type::Binary, Some(b'"')) => _ = retag(value, 0, ty, out),
        _ => minify(value, out),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_come_back_to_the_values_that_were_not_edited() {
        let tagged = br#"{"a":~tg7,"m":^ta{"k":~ta"x"},"l":[~tc"AA==",null],"b":~ta"no"}"#;
        let (json, tags) = (minified(tagged), tags_of(tagged).unwrap());
        assert_eq!(with_tags(&json, &tags).unwrap(), tagged);
        assert_eq!(with_tags(br#"{"a":"seven"}"#, &tags), None);

        let mut out = Vec::new();
        carry_over(tagged, br#"{"b":2,"l":["AA=="],"a":7,"m":{"k":"x"}}"#, &mut out);
        assert_eq!(out, br#"{"b":2,"l":[~tc"AA=="],"a":~tg7,"m":^ta{"k":~ta"x"}}"#);
    }
}
