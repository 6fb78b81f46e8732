//! Cells of the dialects that the fast parser leaves out: backslash escapes, and delimiters of several bytes.

use serde::{Deserialize, Serialize};

use super::syntax::{Dialect, StrayQuote, Walk};
use crate::cell::{Cell, Detail, Token};
use skippr_columnar::scan::{self, equal};

/// Where a backslash takes the meaning from the character after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Escape {
    #[default]
    Nowhere,
    /// As Spark writes: `\"` and `\\`.
    InQuotes,
    /// As MySQL, Hive and Postgres's text format write, with `\N` for null.
    Everywhere,
}

impl Dialect {
    #[inline(always)]
    pub(super) fn is_unusual(self) -> bool {
        self.escape != Escape::Nowhere || self.wide_delimiter.is_some()
    }

    fn ends_cell(self, rest: &[u8]) -> bool {
        let delimiter = self.delimiter_char();
        rest.first().is_none_or(|&byte| self.ends_row(byte))
            || rest.starts_with(delimiter.encode_utf8(&mut [0; 4]).as_bytes())
    }

    pub(super) fn escaped_detail(self) -> Detail {
        match self.escape {
            _ if self.is_sheet => Detail::Backslashes,
            Escape::Nowhere => Detail::DoubledQuotes,
            Escape::InQuotes => Detail::EscapedQuotes,
            // Those who write `\n` for a line break part their cells with a control character.
            Escape::Everywhere if self.delimiter.is_ascii_control() => Detail::EscapedLetters,
            Escape::Everywhere => Detail::EscapedMarks,
        }
    }

    #[inline(never)]
    pub(super) fn unusual_cell(self, text: &[u8], at: usize) -> Result<(Cell, usize), StrayQuote> {
        let is_quoted = text.get(at) == Some(&self.quote);
        let escapes =
            self.escape == Escape::Everywhere || (self.escape == Escape::InQuotes && is_quoted);
        let (start, mut detail) = (at + usize::from(is_quoted), Detail::Plain);
        let [one, two, three] = match is_quoted {
            true => [self.quote; 3],
            false => [self.delimiter, b'\n', self.other_row_end()],
        };
        let mut end = start;
        loop {
            end = scan::find(text, end, |block| {
                equal(block, b'\\') | equal(block, one) | equal(block, two) | equal(block, three)
            });
            match text[end..] {
                [] if is_quoted => return Err(StrayQuote::Unclosed),
                [b'\\', _, ..] if escapes => (end, detail) = (end + 2, self.escaped_detail()),
                [a, b, ..] if is_quoted && [a, b] == [self.quote; 2] => {
                    (end, detail) = (end + 2, self.escaped_detail());
                }
                [byte, ..] if is_quoted && byte == self.quote => {
                    let stop = self.after_padding(text, end + 1);
                    let cell = Cell::new(start..end, Token::Untyped, detail);
                    return self
                        .ends_cell(&text[stop..])
                        .then_some((cell, stop))
                        .ok_or(StrayQuote::Misplaced);
                }
                _ if !is_quoted && self.ends_cell(&text[end..]) => break,
                _ => end += 1,
            }
        }
        let cell = Cell { detail, ..self.bare_cell(text, start, end) };
        let is_null = self.escape == Escape::Everywhere && text[cell.span()] == *b"\\N";
        Ok((
            if is_null { Cell { token: Token::Null, detail: Detail::Plain, ..cell } } else { cell },
            end,
        ))
    }

    /// As [`super::walk`]. A writer of these dialects escapes its quotes, so none is odd.
    pub(super) fn walk_by_cells(self, text: &[u8], give_up: impl Fn(&[u8]) -> bool) -> Walk {
        let (mut at, mut walk) = (0, Walk::default());
        if self.is_sheet {
            return Walk { end: memchr::memrchr(b'\n', text).map_or(0, |end| end + 1), ..walk };
        }
        loop {
            let stop = match self.unusual_cell(text, at) {
                Ok((_, stop)) => stop,
                Err(StrayQuote::Unclosed) if !give_up(&text[at..]) => return walk,
                Err(_) => self.line_end(text, at),
            };
            match text.get(stop) {
                None => return walk,
                Some(&byte) if self.ends_row(byte) => (at, walk.end) = (stop + 1, stop + 1),
                Some(_) => at = self.after_delimiter(text, stop),
            }
        }
    }
}

/// The byte that a backslash and `byte` stand for, if they are an escape.
fn escaped(byte: u8, detail: Detail) -> Option<u8> {
    match (byte, detail) {
        (b'\\' | b'"' | b'\'', _) => Some(byte),
        (_, Detail::EscapedQuotes) => None,
        (b'\n' | b'\r' | b'\t' | b',' | b';' | b'|' | 1, _) => Some(byte),
        (b'0', _) => Some(0),
        (_, Detail::EscapedLetters) => b"bfnrtvZ"
            .iter()
            .position(|&letter| letter == byte)
            .map(|at| b"\x08\x0C\n\r\t\x0B\x1A"[at]),
        _ => None,
    }
}

/// `after` is the byte that follows the cell's text. A backslash that starts no escape is kept.
pub(crate) fn unescape_backslashes(
    mut raw: &[u8],
    detail: Detail,
    after: Option<u8>,
    out: &mut Vec<u8>,
) {
    let quote = after.filter(|byte| b"\"'".contains(byte));
    loop {
        let (byte, length) = match *raw {
            [] => return,
            [b'\\', next, ..] if let Some(byte) = escaped(next, detail) => (byte, 2),
            [first, second, ..] if Some(first) == quote && first == second => (first, 2),
            [byte, ..] => (byte, 1),
        };
        out.push(byte);
        raw = &raw[length..];
    }
}

/// Whether a writer who escapes by backslash could have written this text of a cell.
pub(super) fn is_well_escaped(mut raw: &[u8], detail: Detail) -> bool {
    // `C:\temp\new` is a path as it stands.
    if matches!(raw, [drive, b':', b'\\', next, ..] if drive.is_ascii_alphabetic() && next.is_ascii_alphabetic())
    {
        return false;
    }
    while let Some(at) = memchr::memchr(b'\\', raw) {
        match raw.get(at + 1).and_then(|&next| escaped(next, detail)) {
            Some(_) => raw = &raw[at + 2..],
            None => return false,
        }
    }
    true
}
