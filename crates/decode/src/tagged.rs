//! Tagged JSON lines, the form of records whose values have types and that are no columns.
//!
//! Those are XML, a program's own records, and the rows that the columnar paths cannot take.

pub use skippr_columnar::print::close;
pub use skippr_columnar::print::tags::{LENGTH, MAP, SCALAR, push_map_tag, push_tag, tag_at};
use skippr_schema::{Field, Tag, Type};

use crate::json::syntax::{self, Parsed, entries, skip_space, skip_value};
use crate::json::{is_valid, minify, write_string};
use crate::options::DEEPEST;

/// Text that an input calls JSON, and that is not, is kept as a string.
pub fn write_tagged_json(text: &[u8], out: &mut Vec<u8>) {
    push_tag(Tag::JSON, out);
    match is_valid(text, DEEPEST) {
        true => minify(text, out),
        false => write_string(text, out),
    }
}

/// Ends the line that began at `start`. Of one that is over the limit, just enough is kept to show that.
pub(crate) fn end_line(start: usize, record_bytes: usize, out: &mut Vec<u8>) {
    out.truncate(start + record_bytes + 1);
    out.push(b'\n');
}

/// Appends a value that was printed as plain JSON, with the tags that it needs to be read back.
pub(crate) fn retag(json: &[u8], at: usize, ty: &Type, out: &mut Vec<u8>) -> Parsed<usize> {
    match (ty, json.get(at)) {
        (Type::Struct(fields), Some(b'{')) => retag_fields(json, at, fields, out),
        (Type::Map(key, value), Some(b'{')) => {
            push_map_tag(Tag::of(key), out);
            retag_members(json, at, |_| value, out)
        }
        (Type::Array(element), Some(b'[')) => {
            out.push(b'[');
            let end = entries(json, at, b']', |at| {
                retag(json, at, element, out).inspect(|_| out.push(b','))
            })?;
            close(b']', out);
            Ok(end)
        }
        (_, first) => {
            if matches!(ty, Type::Binary | Type::Double)
                && !matches!(first, Some(b'n' | b'{' | b'['))
            {
                push_tag(Tag::of(ty), out);
            }
            let end = skip_value(json, at, DEEPEST)?;
            syntax::compact(&json[at..end], out);
            Ok(end)
        }
    }
}

pub(crate) fn retag_fields(
    json: &[u8],
    at: usize,
    fields: &[Field],
    out: &mut Vec<u8>,
) -> Parsed<usize> {
    // Members come in the order of their fields, so the search for each starts after the last.
    let mut next = fields.iter().cycle();
    let type_of = |key: &[u8]| {
        let field = next.by_ref().take(fields.len()).find(|field| field.name.as_bytes() == key);
        field.map_or(&Type::Json, |field| &field.ty)
    };
    retag_members(json, at, type_of, out)
}

fn retag_members<'t>(
    json: &[u8],
    at: usize,
    mut type_of: impl FnMut(&[u8]) -> &'t Type,
    out: &mut Vec<u8>,
) -> Parsed<usize> {
    out.push(b'{');
    let end = entries(json, at, b'}', |at| {
        let (key, after) = syntax::key(json, at)?;
        out.extend_from_slice(&json[at..=key.end as usize]);
        out.push(b':');
        retag(json, skip_space(json, after), type_of(&json[key.span()]), out)
            .inspect(|_| out.push(b','))
    })?;
    close(b'}', out);
    Ok(end)
}
