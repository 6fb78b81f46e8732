//! Rows as lists of cells, for the code that looks at a few of them.

use super::kind::CellKind;
use super::syntax::{Dialect, NO_QUOTE, StrayQuote};
use crate::cell::Cell;

/// How many rows of a table show what it is like.
pub(super) const SAMPLE_ROWS: usize = 100;
/// How many comments and other lines of one cell may stand above it.
const LEADING_LINES: usize = 1000;

pub(super) struct Row<'a> {
    text: &'a [u8],
    /// A row with a stray quote is split as if there were no quotes.
    pub cells: Vec<Cell>,
    pub start: usize,
    /// Where its line end is.
    pub end: usize,
    pub stray_quote: bool,
    /// How many of its cells are not blank.
    pub filled: usize,
    pub follows_blank: bool,
}

impl<'a> Row<'a> {
    pub fn at(text: &'a [u8], start: usize, dialect: Dialect) -> Self {
        let mut cells = Vec::with_capacity(16);
        let parsed = dialect.row(text, start, |cell| cells.push(cell));
        let (Ok(end) | Err(end)) = parsed;
        if parsed.is_err() {
            cells.clear();
            let unquoted = Dialect { quote: NO_QUOTE, ..dialect };
            let _ = unquoted.row(&text[..end], start, |cell| cells.push(cell));
        }
        let filled = cells.iter().filter(|cell| !text[cell.span()].trim_ascii().is_empty()).count();
        Self { text, cells, start, end, stray_quote: parsed.is_err(), filled, follows_blank: false }
    }

    pub fn width(&self) -> usize {
        self.cells.len()
    }

    /// A cell as it is written, but for its quotes. Empty past the row's end.
    pub fn raw(&self, column: usize) -> &'a [u8] {
        self.cells.get(column).map_or(&[], |cell| &self.text[cell.span()])
    }

    /// Without the space around it.
    pub fn cell(&self, column: usize) -> &'a [u8] {
        self.raw(column).trim_ascii()
    }

    pub fn texts(&self) -> impl Iterator<Item = &'a [u8]> {
        (0..self.width()).map(|column| self.cell(column))
    }

    pub fn kind(&self, column: usize) -> Option<CellKind> {
        CellKind::of(self.cell(column))
    }

    pub fn is_quoted(&self, column: usize) -> bool {
        let before = |cell: &Cell| &self.text[self.start..cell.start as usize];
        self.cells.get(column).is_some_and(|cell| matches!(before(cell), [.., b'"' | b'\'']))
    }

    /// Whether a space follows each of its delimiters.
    pub fn is_spaced(&self) -> bool {
        let follows_space = |cell: &Cell| {
            matches!(self.text[..cell.start as usize], [.., b' '] | [.., b' ', b'"' | b'\''])
                || self.text[cell.span()].starts_with(b" ")
        };
        self.width() > 1 && self.cells[1..].iter().all(follows_space)
    }

    /// Whether a delimiter stands within what is a quoted cell under another one, as `|` does in `8,"a|b",9`.
    pub fn is_split_in_quotes(&self) -> bool {
        let has = |at: usize, mark: [u8; 2]| self.raw(at).windows(2).any(|pair| pair == mark);
        let is_odd = |at: usize| {
            !self.is_quoted(at) && memchr::memchr_iter(b'"', self.raw(at)).count() % 2 == 1
        };
        (0..self.width())
            .any(|at| is_odd(at) && b",;|\t".iter().any(|&delimiter| has(at, [delimiter, b'"'])))
    }

    pub fn lines_before(&self, end: usize) -> usize {
        memchr::memchr_iter(b'\n', &self.text[self.start..self.end.min(end)]).count() + 1
    }

    /// The row as one cell.
    pub fn line(&self) -> &'a [u8] {
        self.text[self.start..self.end].trim_ascii()
    }

    pub fn has_typed_cell(&self) -> bool {
        (0..self.width()).any(|at| self.kind(at).is_some_and(CellKind::is_typed))
    }

    pub fn is_comment(&self) -> bool {
        matches!(self.cell(0), [b'#', ..] | [b'/', b'/', b' ', ..] | [b'%', b' ' | b'%', ..])
    }
}

/// The rows that are not empty.
pub(super) fn rows(text: &[u8], mut at: usize, dialect: Dialect) -> impl Iterator<Item = Row<'_>> {
    std::iter::from_fn(move || {
        let mut follows_blank = false;
        while at < text.len() {
            let row = Row::at(text, at, dialect);
            at = row.end + 1;
            if row.stray_quote || row.filled > 0 {
                return Some(Row { follows_blank, ..row });
            }
            // Where `\r` ends a row, the `\n` after it is no line of its own.
            follows_blank |= !(text[..row.start].ends_with(b"\r") && row.start == row.end);
        }
        None
    })
}

/// The start of an input.
#[derive(Clone, Copy)]
pub(crate) struct Head<'a> {
    pub text: &'a [u8],
    /// Otherwise its last row may be cut off.
    pub is_whole: bool,
}

impl<'a> Head<'a> {
    /// Whole rows from `start` on: any lines above the table, and then some of it.
    pub(super) fn sample(self, start: usize, dialect: Dialect) -> Vec<Row<'a>> {
        let (mut sample, mut leading) = (Vec::new(), 0);
        for row in rows(self.text, start, dialect) {
            if sample.len() == leading + SAMPLE_ROWS || (!self.is_whole && self.cuts(&row, dialect))
            {
                break;
            }
            let is_leading = leading == sample.len() && (row.is_comment() || row.filled == 1);
            leading += usize::from(is_leading && leading < LEADING_LINES);
            sample.push(row);
        }
        sample
    }

    pub(super) fn rows_with_backslash(self, start: usize, dialect: Dialect) -> Vec<Row<'a>> {
        if !self.text.get(start..).is_some_and(|rest| rest.contains(&b'\\')) {
            return Vec::new();
        }
        let whole = rows(self.text, start, dialect)
            .take_while(|row| self.is_whole || !self.cuts(row, dialect));
        whole.filter(|row| row.line().contains(&b'\\')).take(SAMPLE_ROWS).collect()
    }

    fn cuts(self, row: &Row, dialect: Dialect) -> bool {
        row.end == self.text.len()
            || (row.stray_quote
                && dialect.stray_quote(self.text, row.start) == Some(StrayQuote::Unclosed))
    }
}
