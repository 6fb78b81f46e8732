//! Tagged JSON: JSON in which three bytes before a value give it a type that JSON lacks.
//!
//! `~tg7` is the `integer` 7. A map is an object after `^` and the tag of its keys. Tags count only
//! in text that we made, never in an input.
//!
//! State format 2 hashed this text for the checkpoint of a typed file, so its spelling must not change.

use skippr_schema::Tag;

pub const SCALAR: u8 = b'~';
pub const MAP: u8 = b'^';
pub const LENGTH: usize = 3;

#[inline]
pub fn push_tag(tag: Tag, out: &mut Vec<u8>) {
    out.extend_from_slice(&[SCALAR, tag.0[0], tag.0[1]]);
}

pub fn push_map_tag(key: Tag, out: &mut Vec<u8>) {
    out.extend_from_slice(&[MAP, key.0[0], key.0[1]]);
}

/// The mark and the tag that stand at `at`, if any do.
#[inline]
pub fn tag_at(text: &[u8], at: usize) -> Option<(u8, Tag)> {
    match *text.get(at..)? {
        [mark @ (SCALAR | MAP), first, second, ..] => Some((mark, Tag([first, second]))),
        _ => None,
    }
}
