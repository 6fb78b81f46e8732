//! Cells and rows. Cutting and shredding share [`closing_quote`], so they agree on where rows end.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::cell::{Cell, Detail, Token};
use crate::scan::{self, equal};

/// Stands for no delimiter or no quote. It is ASCII's unit separator, which text does not hold.
pub(crate) const NO_BYTE: u8 = 0x1F;

/// Saved with a file's position, so that the rest of the file is read as its start was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dialect {
    pub(crate) delimiter: u8,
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
}

impl Default for Dialect {
    fn default() -> Self {
        Self {
            delimiter: b',',
            spaced: false,
            return_ends_row: false,
            quote: b'"',
            title_bytes: 0,
            headerless: false,
            width: None,
        }
    }
}

/// A quote that opens a cell and is not closed where a cell can end.
pub(crate) struct StrayQuote;

impl Dialect {
    #[inline(always)]
    fn other_row_end(self) -> u8 {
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
        if text.get(at) == Some(&self.quote) {
            return match closing_quote(text, at, self) {
                Closing::At { quote, stop, detail } => {
                    Ok((Cell::new(at + 1..quote, Token::Untyped, detail), stop))
                }
                Closing::Stray | Closing::Missing => Err(StrayQuote),
            };
        }
        let stop = scan::find(text, at, |word| {
            equal(word, self.delimiter) | equal(word, b'\n') | equal(word, self.other_row_end())
        });
        let mut end = stop;
        while end > at && text[end - 1] == b'\r' && text.get(stop) != Some(&self.delimiter) {
            end -= 1;
        }
        let token = if end == at { Token::Null } else { Token::Untyped };
        Ok((Cell::new(at..end, token, Detail::Plain), stop))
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
            let (cell, stop) = self.cell(text, at).map_err(|StrayQuote| self.line_end(text, at))?;
            take(cell);
            if text.get(stop) != Some(&self.delimiter) {
                return Ok(stop);
            }
            at = stop + 1 + usize::from(self.spaced && text.get(stop + 1) == Some(&b' '));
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
            [.., delimiter, b' '] if self.spaced => delimiter == self.delimiter,
            [.., last] => last == self.delimiter || self.ends_row(last),
        }
    }
}

enum Closing {
    At { quote: usize, stop: usize, detail: Detail },
    Stray,
    Missing,
}

#[inline]
fn closing_quote(text: &[u8], opening: usize, dialect: Dialect) -> Closing {
    let (mut at, mut detail) = (opening + 1, Detail::Plain);
    loop {
        let quote = scan::find(text, at, |word| equal(word, dialect.quote));
        if quote == text.len() {
            return Closing::Missing;
        }
        if text.get(quote + 1) == Some(&dialect.quote) {
            (at, detail) = (quote + 2, Detail::DoubledQuotes);
            continue;
        }
        let is_padding = |byte: u8| byte == b' ' || (byte == b'\r' && !dialect.return_ends_row);
        let stop = quote + 1 + text[quote + 1..].iter().take_while(|&&b| is_padding(b)).count();
        return match text.get(stop) {
            Some(&byte) if byte != dialect.delimiter && !dialect.ends_row(byte) => Closing::Stray,
            _ => Closing::At { quote, stop, detail },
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
            Closing::At { stop, .. } => Some(stop),
            Closing::Missing if !give_up(&text[quote..]) => return walk,
            Closing::Stray | Closing::Missing => None,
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
