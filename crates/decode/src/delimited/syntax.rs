//! Cells and rows. Cutting and shredding share [`closing_quote`], so they agree on where rows end.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::escaped::Escape;
use crate::cell::{Cell, Detail, Token};
use skippr_columnar::scan::{self, equal};

/// Stands for no delimiter. It is ASCII's unit separator, which text does not hold.
pub(crate) const NO_BYTE: u8 = 0x1F;
/// ASCII's delete, with which no cell starts.
pub(crate) const NO_QUOTE: u8 = 0x7F;

/// Saved with a file's position, so that the rest of the file is read as its start was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dialect {
    /// Its first byte, if it has several.
    pub(crate) delimiter: u8,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) wide_delimiter: Option<char>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) escape: Escape,
    /// A space after a delimiter is not part of the next cell.
    pub(crate) spaced: bool,
    /// A carriage return on its own ends a row. Elsewhere it is text.
    pub(crate) return_ends_row: bool,
    pub(crate) quote: u8,
    /// Where the table starts, below any title.
    pub(crate) title_bytes: usize,
    pub(crate) headerless: bool,
    /// The count of columns of a table with no header, where its first row does not show that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) width: Option<NonZeroU32>,
    /// The header has no cell for the first column.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) has_row_names: bool,
    /// How many blank cells each row has past the last column. Format 2 did not save that.
    pub(crate) surplus: Option<u32>,
    /// The text stands for a workbook's sheet. See [`super::sheet`].
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) is_sheet: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Default for Dialect {
    fn default() -> Self {
        Self {
            delimiter: b',',
            wide_delimiter: None,
            escape: Escape::Nowhere,
            spaced: false,
            return_ends_row: false,
            quote: b'"',
            title_bytes: 0,
            headerless: false,
            width: None,
            has_row_names: false,
            surplus: None,
            is_sheet: false,
        }
    }
}

/// A quote that opens a cell and is not closed where a cell can end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StrayQuote {
    Misplaced,
    /// The text has no further quote.
    Unclosed,
}

impl Dialect {
    #[must_use]
    pub(crate) fn with_delimiter(self, delimiter: char) -> Self {
        let wide_delimiter = (!delimiter.is_ascii()).then_some(delimiter);
        Self { delimiter: delimiter.encode_utf8(&mut [0; 4]).as_bytes()[0], wide_delimiter, ..self }
    }

    /// How many cells a whole row of a table with so many columns may have.
    pub(crate) fn widths(self, columns: usize) -> RangeInclusive<usize> {
        columns..=columns + self.surplus.unwrap_or(0) as usize
    }

    pub(crate) fn delimiter_char(self) -> char {
        self.wide_delimiter.unwrap_or(self.delimiter.into())
    }

    #[inline(always)]
    pub(super) fn other_row_end(self) -> u8 {
        if self.return_ends_row { b'\r' } else { b'\n' }
    }

    #[inline(always)]
    pub(crate) fn ends_row(self, byte: u8) -> bool {
        byte == b'\n' || byte == self.other_row_end()
    }

    pub(crate) fn line_end(self, text: &[u8], at: usize) -> usize {
        memchr::memchr2(b'\n', self.other_row_end(), &text[at..]).map_or(text.len(), |end| at + end)
    }

    /// The cell at `at`, and the position of the delimiter or line end after it.
    #[inline(always)]
    pub(crate) fn cell(self, text: &[u8], at: usize) -> Result<(Cell, usize), StrayQuote> {
        if self.is_unusual() {
            return self.unusual_cell(text, at);
        }
        if text.get(at) == Some(&self.quote) {
            let (quote, stop, detail) = closing_quote(text, at, self)?;
            return Ok((Cell::new(at + 1..quote, Token::Untyped, detail), stop));
        }
        let stop = scan::find(text, at, |word| {
            equal(word, self.delimiter) | equal(word, b'\n') | equal(word, self.other_row_end())
        });
        Ok((self.bare_cell(text, at, stop), stop))
    }

    /// A cell with no quotes, which ends at `stop`.
    #[inline(always)]
    pub(super) fn bare_cell(self, text: &[u8], at: usize, stop: usize) -> Cell {
        let mut end = stop;
        while end > at && text[end - 1] == b'\r' && text.get(stop) != Some(&self.delimiter) {
            end -= 1;
        }
        Cell::new(at..end, if end == at { Token::Null } else { Token::Untyped }, Detail::Plain)
    }

    /// Where the cell starts that follows the delimiter at `stop`.
    #[inline(always)]
    pub(super) fn after_delimiter(self, text: &[u8], stop: usize) -> usize {
        let at = stop + self.wide_delimiter.map_or(1, char::len_utf8);
        if !self.spaced {
            return at;
        }
        // Any number of spaces may line up a quoted cell. In one with no quotes, the others are its text.
        let spaces = text[at..].iter().take_while(|&&byte| byte == b' ').count();
        at + if text.get(at + spaces) == Some(&self.quote) { spaces } else { spaces.min(1) }
    }

    /// Passes what may stand between a closing quote and the end of its cell.
    #[inline(always)]
    pub(super) fn after_padding(self, text: &[u8], at: usize) -> usize {
        let is_padding = |byte: u8| {
            (byte == b' ' && self.delimiter != b' ') || (byte == b'\r' && !self.return_ends_row)
        };
        at + text[at..].iter().take_while(|&&byte| is_padding(byte)).count()
    }

    /// What is wrong with the quotes of the row at `at`.
    pub(super) fn stray_quote(self, text: &[u8], mut at: usize) -> Option<StrayQuote> {
        loop {
            match self.cell(text, at) {
                Ok((_, stop)) if text.get(stop) == Some(&self.delimiter) => {
                    at = self.after_delimiter(text, stop)
                }
                ended => return ended.err(),
            }
        }
    }

    /// Calls `take` with each cell of the row at `at`. Returns where the row's line end is, or
    /// as an error the end of the line on which a stray quote stands.
    #[inline(always)]
    pub(crate) fn row(
        self,
        text: &[u8],
        mut at: usize,
        mut take: impl FnMut(Cell),
    ) -> Result<usize, usize> {
        loop {
            let (cell, stop) = self.cell(text, at).map_err(|_| self.line_end(text, at))?;
            take(cell);
            if text.get(stop) != Some(&self.delimiter) {
                return Ok(stop);
            }
            at = self.after_delimiter(text, stop);
        }
    }

    /// Looks for the end of a row that comes in pieces, going by the count of quotes alone.
    pub(crate) fn pass_row(self, piece: &[u8], quoted: &mut bool) -> Option<usize> {
        let is_end = |&byte: &u8| {
            *quoted ^= byte == self.quote;
            !*quoted && self.ends_row(byte)
        };
        piece.iter().position(is_end).map(|end| end + 1)
    }

    fn starts_cell(self, before: &[u8]) -> bool {
        match *before {
            [] => true,
            [.., b' '] if self.spaced => {
                before.iter().rfind(|&&byte| byte != b' ') == Some(&self.delimiter)
            }
            [.., last] => last == self.delimiter || self.ends_row(last),
        }
    }
}

/// Where the quote is, where the cell ends, and what it holds.
#[inline]
fn closing_quote(
    text: &[u8],
    opening: usize,
    dialect: Dialect,
) -> Result<(usize, usize, Detail), StrayQuote> {
    let (mut at, mut detail) = (opening + 1, Detail::Plain);
    loop {
        let quote = scan::find(text, at, |word| equal(word, dialect.quote));
        if quote == text.len() {
            return Err(StrayQuote::Unclosed);
        }
        if text.get(quote + 1) == Some(&dialect.quote) {
            (at, detail) = (quote + 2, Detail::DoubledQuotes);
            continue;
        }
        let stop = dialect.after_padding(text, quote + 1);
        return match text.get(stop) {
            Some(&byte) if byte != dialect.delimiter && !dialect.ends_row(byte) => {
                Err(StrayQuote::Misplaced)
            }
            _ => Ok((quote, stop, detail)),
        };
    }
}

pub(crate) fn unescape(raw: &[u8], quote: u8, out: &mut Vec<u8>) {
    let mut at = 0;
    while at < raw.len() {
        let end = raw.len().min(scan::find(raw, at, |word| equal(word, quote)) + 1);
        out.extend_from_slice(&raw[at..end]);
        at = end + 1;
    }
}

/// White space, or what pads the end of a file: NULs, and the end mark of DOS.
pub(crate) fn is_filler(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || matches!(byte, 0 | 0x1A)
}

/// What a text's quotes show of its rows.
#[derive(Default)]
pub(crate) struct Walk {
    /// The position after the last line end that ends a row.
    pub end: usize,
    /// A quote is stray, or ends a cell that no quote has opened.
    pub(super) has_odd_quote: bool,
    /// The start of the last whole row that has a quoted cell, up to the first odd quote.
    pub(super) quoted_row: Option<usize>,
}

/// A quote with no closing one is taken as stray if `give_up` says so for the rest of the text.
pub(crate) fn walk(text: &[u8], dialect: Dialect, give_up: impl Fn(&[u8]) -> bool) -> Walk {
    if dialect.is_unusual() {
        return dialect.walk_by_cells(text, give_up);
    }
    let (mut at, mut walk, mut quoted_row) = (0, Walk::default(), None);
    loop {
        let quote =
            memchr::memchr(dialect.quote, &text[at..]).map_or(text.len(), |found| at + found);
        if let Some(end) = memchr::memrchr2(b'\n', dialect.other_row_end(), &text[at..quote]) {
            (walk.end, walk.quoted_row) = (at + end + 1, quoted_row);
        }
        if quote == text.len() {
            return walk;
        }
        if !dialect.starts_cell(&text[..quote]) {
            at = quote + 1;
            let ends_cell = |&next: &u8| next == dialect.delimiter || b"\r\n".contains(&next);
            walk.has_odd_quote |= walk.quoted_row.is_some() && text.get(at).is_none_or(ends_cell);
            continue;
        }
        let stop = match closing_quote(text, quote, dialect) {
            Ok((_, stop, _)) => Some(stop),
            Err(StrayQuote::Unclosed) if !give_up(&text[quote..]) => return walk,
            Err(_) => None,
        };
        // A stray quote may close a cell of the row above, and a quotation on its own line lie in one.
        let is_among_cells = |stop| quote > walk.end || text.get(stop) == Some(&dialect.delimiter);
        if walk.quoted_row.is_none() || (!walk.has_odd_quote && stop.is_some_and(is_among_cells)) {
            quoted_row = Some(walk.end);
        }
        walk.has_odd_quote |= stop.is_none();
        at = stop.unwrap_or_else(|| dialect.line_end(text, quote));
    }
}

/// The position after the last row that strict parsing finds whole.
pub(crate) fn cut(text: &[u8], dialect: Dialect) -> usize {
    walk(text, dialect, |_| false).end
}
