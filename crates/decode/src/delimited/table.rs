//! A file's table, and what it tells of a row that is out of the ordinary.

use serde::{Deserialize, Serialize};
use skippr_schema::{FileLayout, Key};

use super::kind::{CellKind, Column};
use super::rows::{Head, Row, SAMPLE_ROWS, rows};
use super::syntax::Dialect;

const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();

#[derive(Debug)]
pub(crate) struct Table {
    pub dialect: Dialect,
    pub header: Vec<Key>,
    pub layout: FileLayout,
    /// As the first rows show them.
    pub(super) columns: Vec<Column>,
    /// How the header's line starts. `None` if a row of data could be just like it.
    first_name: Option<Vec<u8>>,
    /// Which bytes that line may start with, since every row is tested.
    header_starts: [bool; 256],
}

/// A table as its dead letters keep it. Part of the state format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SavedTable {
    pub dialect: Dialect,
    pub header: Vec<Key>,
    columns: Vec<Column>,
}

impl SavedTable {
    pub fn layout(&self) -> FileLayout {
        layout_of(&self.header, self.dialect)
    }
}

fn layout_of(header: &[Key], dialect: Dialect) -> FileLayout {
    let delimiter = if dialect.is_sheet { FileLayout::OF_SHEETS } else { dialect.delimiter_char() };
    FileLayout::new(header.iter(), delimiter)
}

impl Table {
    pub fn saved(&self) -> SavedTable {
        let (header, columns) = (self.header.clone(), self.columns.clone());
        SavedTable { dialect: self.dialect, header, columns }
    }

    pub fn restored(saved: &SavedTable) -> Self {
        Self {
            columns: saved.columns.clone(),
            ..Self::new(saved.dialect, saved.header.clone(), &[])
        }
    }

    pub(super) fn new(dialect: Dialect, header: Vec<Key>, data: &[Row]) -> Self {
        let widths = dialect.widths(header.len());
        let full = || data.iter().filter(|row| widths.contains(&row.width()) && !row.stray_quote);
        let mut table = Self {
            layout: layout_of(&header, dialect),
            columns: (0..header.len()).map(|at| Column::of(full(), at)).collect(),
            dialect,
            header,
            first_name: None,
            header_starts: [false; 256],
        };
        let has_words =
            table.names().any(|name| CellKind::of(name).is_some_and(|kind| !kind.is_typed()));
        let is_telling = table.header.len() > 1 || table.columns.iter().any(|kind| kind.is_typed());
        let first_name = table.names().next().map(Vec::from);
        table.first_name = first_name.filter(|_| !dialect.headerless && has_words && is_telling);
        if let Some(name) = &table.first_name {
            let may_start = |byte: u8| {
                name.first().is_none_or(|initial| initial.eq_ignore_ascii_case(&byte))
                    || !byte.is_ascii_graphic()
            };
            table.header_starts = std::array::from_fn(|byte| may_start(byte as u8));
        }
        table
    }

    /// For rows that go on under the header of another file.
    pub fn of_rows(dialect: Dialect, header: Vec<Key>, head: Head) -> Self {
        Self::new(dialect, header, &head.sample(0, dialect))
    }

    /// The header's cells.
    fn names(&self) -> impl Iterator<Item = &[u8]> {
        let names = self.header.iter().zip(1..).map(|(key, place)| {
            let is_made_up =
                key.text.strip_prefix("column_").is_some_and(|number| number.parse() == Ok(place));
            if is_made_up { &[] } else { key.text.as_bytes().trim_ascii() }
        });
        names.skip(usize::from(self.dialect.has_row_names))
    }

    /// The most cells that a row may have.
    pub(super) fn most_cells(&self) -> usize {
        *self.dialect.widths(self.header.len()).end()
    }

    /// Whether a whole row comes soon after an unclosed quote, so that the quote was a slip.
    pub fn row_follows(&self, from_quote: &[u8]) -> bool {
        let next = self.dialect.line_end(from_quote, 0) + 1;
        let is_whole = |row: &Row| {
            !row.stray_quote && self.dialect.widths(self.header.len()).contains(&row.width())
        };
        rows(from_quote, next, self.dialect)
            .enumerate()
            .any(|(index, row)| is_whole(&row) || index == SAMPLE_ROWS)
    }

    /// Whether the row at the start of `text` is the header again, as where files were joined.
    #[inline(always)]
    pub fn repeats_header(&self, text: &[u8]) -> bool {
        let first =
            if text[0] == self.dialect.quote { text.get(1).unwrap_or(&0) } else { &text[0] };
        self.may_start_header(*first)
            && self.first_name.as_ref().is_some_and(|name| self.is_header(text, name))
    }

    #[inline(always)]
    pub(super) fn may_start_header(&self, byte: u8) -> bool {
        self.header_starts[usize::from(byte)]
    }

    #[inline(never)]
    fn is_header(&self, text: &[u8], first_name: &[u8]) -> bool {
        let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
        let bare = text.strip_prefix(&[self.dialect.quote]).unwrap_or(text);
        let starts_alike = match first_name {
            [] => bare.first().is_some_and(|&byte| {
                [self.dialect.delimiter, self.dialect.quote, b' '].contains(&byte)
            }),
            name => bare
                .trim_ascii_start()
                .get(..name.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(name)),
        };
        starts_alike && {
            let (row, count) = (Row::at(text, 0, self.dialect), self.names().count());
            self.names().zip(0..).all(|(name, at)| row.cell(at).eq_ignore_ascii_case(name))
                && row.texts().skip(count).all(<[u8]>::is_empty)
        }
    }

    /// Whether a short row's values would suit the columns better if the missing cells stood before some of them.
    pub(super) fn has_moved_values(&self, text: &[u8]) -> bool {
        let row = Row::at(text, 0, self.dialect);
        let kinds: Vec<_> = (0..row.width()).map(|at| row.kind(at)).collect();
        let is_foreign = |at: usize, shift: usize| self.columns[at + shift].is_foreign(kinds[at]);
        let Some(first_stranger) = (0..kinds.len()).find(|&at| is_foreign(at, 0)) else {
            return false;
        };
        let strangers =
            |shift| (first_stranger..kinds.len()).filter(|&at| is_foreign(at, shift)).count();
        let (in_place, missing) = (strangers(0), self.header.len() - kinds.len());
        // A column with no value so far would take anything, and so shows nothing.
        let is_telling = |shift: &usize| self.columns[first_stranger + shift].kind.is_some();
        (1..=missing).filter(is_telling).any(|shift| strangers(shift) < in_place)
    }
}
