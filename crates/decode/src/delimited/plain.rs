//! Takes rows that have no quote and the right count of cells, from a list of their delimiters.

use super::escaped::Escape;
use super::table::Table;
use crate::cell::{Cell, Detail, Token};
use crate::shred::{ROOT, Shred};
use skippr_columnar::scan::{self, equal};

const SAMPLE_BYTES: usize = 8 << 10;

pub(super) struct PlainRows<'a> {
    text: &'a [u8],
    table: &'a Table,
    delimiter: u8,
    /// Where the delimiters, quotes and line feeds are. Those before `next` have been passed.
    marks: Vec<u32>,
    next: usize,
}

impl<'a> PlainRows<'a> {
    /// `None` if few rows will be such.
    pub fn of(text: &'a [u8], table: &'a Table) -> Option<Self> {
        let (dialect, sample) = (table.dialect, &text[..text.len().min(SAMPLE_BYTES)]);
        let count = |byte| memchr::memchr_iter(byte, sample).count();
        if dialect.spaced
            || dialect.is_sheet
            || dialect.escape == Escape::Everywhere
            || dialect.wide_delimiter.is_some()
            || dialect.return_ends_row
            || table.header.len() < 2
            || count(dialect.quote) > count(b'\n')
        {
            return None;
        }
        let marks = scan::find_all(text, |block| {
            equal(block, dialect.delimiter) | equal(block, dialect.quote) | equal(block, b'\n')
        });
        Some(Self { text, table, delimiter: dialect.delimiter, marks, next: 0 })
    }

    /// About how many rows the text has. Too many if it has quotes, and too few if rows are short.
    pub fn estimate(&self) -> usize {
        self.marks.len() / self.table.header.len()
    }

    /// Adds up to `most` rows from `at` on, moved by `shift`. Returns where the first other row starts.
    pub fn take(&mut self, mut at: usize, most: usize, shift: usize, shred: &mut Shred) -> usize {
        let (text, width) = (self.text, shred.nodes.len() - 1);
        self.next +=
            self.marks[self.next..].iter().take_while(|&&mark| (mark as usize) < at).count();
        let (marks, rows) = (&self.marks[self.next..], &mut shred.nodes[ROOT].cells);
        let first = rows.len();
        for row in marks.chunks_exact(width).take(most) {
            let (feed, inner) = (row[width - 1] as usize, &row[..width - 1]);
            let end = feed - usize::from(text[feed - 1] == b'\r');
            let has_its_cells = inner.iter().fold(text[feed] == b'\n', |all, &mark| {
                all & (text[mark as usize] == self.delimiter)
            });
            // The general code sees to empty rows, several carriage returns, and a repeated header.
            if !has_its_cells
                || end - at < width
                || text[end - 1] == b'\r'
                || (self.table.may_start_header(text[at]) && self.table.repeats_header(&text[at..]))
            {
                break;
            }
            rows.push(Cell::new(at..end, Token::Object, Detail::Plain).shifted(shift));
            at = feed + 1;
        }
        let Some((root, columns)) = shred.nodes.split_first_mut() else { return at };
        let (rows, marks) = (&root.cells[first..], marks.chunks_exact(width));
        let after = |mark: u32| mark.wrapping_add(shift as u32);
        for (place, column) in columns.iter_mut().enumerate() {
            column.cells.extend(rows.iter().zip(marks.clone()).map(|(row, row_marks)| {
                let start = if place == 0 { row.start } else { after(row_marks[place - 1]) + 1 };
                let end = if place == width - 1 { row.end } else { after(row_marks[place]) };
                Cell {
                    start,
                    end,
                    token: if start == end { Token::Null } else { Token::Untyped },
                    ..*row
                }
            }));
        }
        self.next += rows.len() * width;
        at
    }
}
