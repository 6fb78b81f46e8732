//! Finds tags, and where an element ends, in text that may be broken.

use memchr::{memchr, memmem};
use skippr_columnar::scan::{self, equal};

use crate::json::indent_at;

/// How far an element is followed past one of its own name that looks like its sibling.
const PATIENCE_BYTES: usize = 4 << 20;

pub(super) type Name = Box<[u8]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MarkupKind {
    Open,
    Empty,
    Close,
    Doctype,
    CharacterData,
    /// A comment, a declaration or a processing instruction.
    Remark,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Markup<'a> {
    pub kind: MarkupKind,
    pub start: usize,
    pub end: usize,
    pub name: &'a [u8],
}

impl Markup<'_> {
    pub fn starts_element(&self) -> bool {
        matches!(self.kind, MarkupKind::Open | MarkupKind::Empty)
    }

    pub fn has_attributes(&self, text: &[u8]) -> bool {
        self.attribute_names(text).next().is_some()
    }

    /// Namespace declarations and schema locations hold no data.
    pub fn attribute_names<'t>(&self, text: &'t [u8]) -> impl Iterator<Item = &'t [u8]> {
        let attributes = &text[self.start + 1 + self.name.len()..self.end];
        let parts = attributes.split(|byte| b"\"'".contains(byte)).step_by(2);
        let names =
            parts.filter_map(|part| Some(part.trim_ascii().strip_suffix(b"=")?.trim_ascii()));
        names.filter(|name| !is_plumbing(name))
    }
}

pub(super) fn is_plumbing(attribute: &[u8]) -> bool {
    const NAMES: [&[u8]; 4] =
        [b"xmlns", b"xsi:nil", b"xsi:schemaLocation", b"xsi:noNamespaceSchemaLocation"];
    attribute.starts_with(b"xmlns:") || NAMES.contains(&attribute)
}

const fn starts_name(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || matches!(byte, b'_' | b':' | 0x80..)
}

#[inline(always)]
fn is_in_name(byte: u8) -> bool {
    const IS_IN_NAME: [bool; 256] = {
        let (mut table, mut at) = ([false; 256], 0);
        while at < table.len() {
            table[at] = starts_name(at as u8) || matches!(at as u8, b'0'..=b'9' | b'-' | b'.');
            at += 1;
        }
        table
    };
    IS_IN_NAME[usize::from(byte)]
}

/// Of the name that `text` starts with. 0 if it starts with none.
#[inline]
pub(super) fn name_length(text: &[u8]) -> usize {
    let length = text.iter().take_while(|&&byte| is_in_name(byte)).count();
    if length > 0 && starts_name(text[0]) { length } else { 0 }
}

pub(super) fn is_name(text: &[u8]) -> bool {
    !text.is_empty() && name_length(text) == text.len()
}

/// What ends the markup that `text` starts with.
pub(super) fn terminator(text: &[u8]) -> &'static [u8] {
    match text {
        [b'<', b'!', b'-', b'-', ..] => b"-->",
        [b'<', b'!', b'[', ..] => b"]]>",
        [b'<', b'?', ..] => b"?>",
        _ => b">",
    }
}

/// The next markup from `at`. If the text ends first, the error says where to look again.
#[inline]
pub(super) fn next(text: &[u8], mut at: usize) -> Result<Markup<'_>, usize> {
    loop {
        let start = scan::find(text, at, |block| equal(block, b'<'));
        if start == text.len() {
            return Err(start);
        }
        let nameless = |kind, end: Option<usize>| {
            Ok(Markup { kind, start, end: end.ok_or(start)?, name: &[] })
        };
        let terminated = |kind| {
            let end = terminator(&text[start..]);
            nameless(
                kind,
                memmem::find(&text[start + 2..], end).map(|at| start + 2 + at + end.len()),
            )
        };
        return match text[start + 1..] {
            [first, ..] if starts_name(first) => tag(text, start, MarkupKind::Open),
            [b'/', ..] => tag(text, start, MarkupKind::Close),
            [b'!', b'[', ..] => terminated(MarkupKind::CharacterData),
            [b'?', ..] | [b'!', b'-', b'-', ..] => terminated(MarkupKind::Remark),
            [b'!', b'D' | b'd', ..] => nameless(MarkupKind::Doctype, doctype_end(text, start)),
            [] | [b'!'] | [b'!', b'-'] => Err(start),
            _ => {
                at = start + 1;
                continue;
            }
        };
    }
}

/// No `<` may stand in a tag, so one whose quote or bracket is lost ends there.
#[inline]
fn tag(text: &[u8], start: usize, kind: MarkupKind) -> Result<Markup<'_>, usize> {
    let from = start + 1 + usize::from(kind == MarkupKind::Close);
    let length = text[from..].iter().take_while(|&&byte| is_in_name(byte)).count();
    let (name, mut quote) = (&text[from..from + length], None);
    for (at, &byte) in text.iter().enumerate().skip(from + length) {
        let end = match (byte, quote) {
            (b'<', _) => start + text[start..at].trim_ascii_end().len(),
            (b'>', None) => at + 1,
            (b'"' | b'\'', _) if quote.is_none_or(|open| open == byte) => {
                quote = quote.xor(Some(byte));
                continue;
            }
            _ => continue,
        };
        let is_empty = kind == MarkupKind::Open && text[..end].ends_with(b"/>");
        return Ok(Markup {
            kind: if is_empty { MarkupKind::Empty } else { kind },
            start,
            end,
            name,
        });
    }
    Err(start)
}

fn doctype_end(text: &[u8], start: usize) -> Option<usize> {
    let (mut at, mut is_in_subset) = (start + 2, false);
    loop {
        match *text.get(at..)? {
            [quote @ (b'"' | b'\''), ..] => at += 1 + memchr(quote, &text[at + 1..])?,
            [b'<', b'!', b'-', b'-', ..] => at += 2 + memmem::find(&text[at..], b"-->")?,
            [bracket @ (b'[' | b']'), ..] => is_in_subset = bracket == b'[',
            [b'>', ..] if !is_in_subset => return Some(at + 1),
            _ => {}
        }
        at += 1;
    }
}

/// Where the element that `open` starts ends. `None` if `text` ends first.
///
/// Only tags of its own name count. One that is never closed ends before the next of its name, or
/// at the end of `parent`. With `is_all`, no more text will be looked at.
pub(super) fn element_end(
    text: &[u8],
    open: Markup,
    parent: &[u8],
    levels: usize,
    is_all: bool,
) -> Option<usize> {
    if open.kind == MarkupKind::Empty {
        return Some(open.end);
    }
    let before = |at: usize| Some(open.start + text[open.start..at].trim_ascii_end().len());
    let (mut at, mut depth, mut inner_parents, mut namesake) = (open.end, 1, 0, None);
    let is_sibling = |&start: &usize| indent_at(text, start) <= indent_at(text, open.start);
    while let Ok(markup) = next(text, at) {
        at = markup.end;
        match markup.kind {
            MarkupKind::Close if markup.name == open.name && depth == 1 => return Some(markup.end),
            MarkupKind::Close if markup.name == open.name => depth -= 1,
            MarkupKind::Open | MarkupKind::Empty if markup.name == open.name => {
                let first = *namesake.get_or_insert(markup.start);
                depth += usize::from(markup.kind == MarkupKind::Open);
                if (depth > levels + 1 || at - first > PATIENCE_BYTES) && is_sibling(&first) {
                    return before(first);
                }
            }
            MarkupKind::Open if markup.name == parent => inner_parents += 1,
            MarkupKind::Close if markup.name == parent && inner_parents > 0 => inner_parents -= 1,
            MarkupKind::Close if markup.name == parent => {
                return before(namesake.unwrap_or(markup.start));
            }
            _ => {}
        }
    }
    before(namesake.filter(|first| is_all && is_sibling(first))?)
}

pub(super) fn is_blank(text: &[u8]) -> bool {
    let mut rest = text.trim_ascii();
    // Files that were joined keep their byte order marks.
    rest = rest.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(rest);
    rest.iter().all(|byte| byte.is_ascii_whitespace() || matches!(byte, 0 | 0x1A))
}
