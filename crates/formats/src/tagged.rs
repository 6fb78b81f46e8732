//! Tagged JSON lines: the one form that typed inputs, XML and transformed records are brought to.
//!
//! A tag before a value gives it a type that JSON lacks: `~tg7` is an `integer`. A map is an object
//! after `^` and the tag of its keys. Tags count only in text that we made, never in an input.
//!
//! A checkpoint in a typed input hashes this text, so its spelling is part of the state format.

use skippr_schema::{Field, Tag, Type};

use crate::json::syntax::{self, Parsed, entries, skip_space, skip_value};

pub(crate) const SCALAR: u8 = b'~';
pub(crate) const MAP: u8 = b'^';
pub(crate) const LENGTH: usize = 3;

#[inline]
pub(crate) fn push_tag(tag: Tag, out: &mut Vec<u8>) {
    out.extend_from_slice(&[SCALAR, tag.0[0], tag.0[1]]);
}

pub(crate) fn push_map_tag(key: Tag, out: &mut Vec<u8>) {
    out.extend_from_slice(&[MAP, key.0[0], key.0[1]]);
}

/// The mark and the tag that `text` starts with.
#[inline]
pub(crate) fn tag_at(text: &[u8], at: usize) -> Option<(u8, Tag)> {
    match *text.get(at..)? {
        [mark @ (SCALAR | MAP), first, second, ..] => Some((mark, Tag([first, second]))),
        _ => None,
    }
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
            let end = skip_value(json, at, crate::options::DEEPEST)?;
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

/// Ends a container whose entries each have a comma after them.
#[inline]
pub(crate) fn close(bracket: u8, out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}
