//! What one row of strict parsing shows of being a true row, or a part of one.

use std::ops::Range;

use super::repair::repair;
use super::table::Table;

/// How many quotes within a line's last cells are passed in the search for a closing one.
const SPARE_QUOTES: usize = 8;

#[derive(Default)]
pub(super) struct Line {
    pub span: Range<usize>,
    pub is_blank: bool,
    /// It has the header's cells, as it stands or once it is repaired.
    pub is_whole: bool,
    /// Its first cell is a number, a code or a time, and others follow. Prose hardly starts so.
    pub has_id: bool,
    /// The place of the last cell that starts with a quote.
    pub quoted: Option<usize>,
    /// One of several cells is quoted and well-formed, with no odd quote before that.
    pub opens_well: bool,
    pub has_stray_quote: bool,
    /// Before any quoted cell, a quote ends a cell that no quote has opened.
    pub has_loose_quote: bool,
    /// That quote has no partner, unlike the last one of `said "hi"`.
    pub has_unpaired_quote: bool,
    /// The stray quote has no text after it. So ends a cell whose text ends in a line break or a delimiter.
    pub has_lone_quote: bool,
}

impl Line {
    pub fn read(text: &[u8], start: usize, table: &Table) -> Self {
        let (dialect, width) = (table.dialect, table.header.len());
        let (mut line, mut cells, mut filled, mut loose_quotes) = (Self::default(), 0, 0, 0);
        let mut rest = start;
        let parsed = dialect.row(text, start, |cell| {
            let (value, at) = (&text[cell.span()], cell.start as usize);
            if at > start && text[at - 1] == dialect.quote {
                line.opens_well |= !line.has_loose_quote;
                line.quoted = Some(cells);
            } else if line.quoted.is_none() {
                loose_quotes += memchr::memchr_iter(dialect.quote, value).count();
                line.has_loose_quote |= value.ends_with(&[dialect.quote]);
            }
            line.has_id |= cells == 0 && is_id(value);
            (cells, rest) = (cells + 1, cell.span().end + 1);
            filled = if value.is_empty() { filled } else { cells };
        });
        let (Ok(end) | Err(end)) = parsed;
        let row = text[start..end].strip_suffix(b"\r").unwrap_or(&text[start..end]);
        line.is_whole = filled <= width && width <= cells;
        if parsed.is_err() {
            (line.has_stray_quote, line.quoted) = (true, Some(cells));
            let mut from_quote =
                row[rest - start..].iter().skip_while(|&&byte| byte != dialect.quote);
            line.has_lone_quote = from_quote.nth(1).is_none_or(|&next| next == dialect.delimiter);
            line.is_whole = !(line.has_lone_quote && cells == 0) && repair(row, table).is_some();
        }
        let has_more_cells = cells > 1 || line.has_stray_quote;
        Self {
            span: start..end,
            is_blank: row.trim_ascii().is_empty(),
            has_id: line.has_id && has_more_cells,
            opens_well: line.opens_well && has_more_cells,
            has_unpaired_quote: line.has_loose_quote && loose_quotes % 2 == 1,
            ..line
        }
    }

    pub fn is_broken(&self) -> bool {
        self.has_stray_quote && !self.is_whole
    }

    pub fn has_odd_quote(&self) -> bool {
        self.has_stray_quote || self.has_loose_quote
    }

    /// Whether it ends in a quote and then `count` well-formed cells.
    pub fn closes_before(&self, count: usize, text: &[u8], table: &Table) -> bool {
        let (dialect, row) = (table.dialect, &text[self.span.clone()]);
        let row = row.strip_suffix(b"\r").unwrap_or(row);
        if count == 0 {
            return row.ends_with(&[dialect.quote]);
        }
        let mark = [dialect.quote, dialect.delimiter];
        memchr::memmem::rfind_iter(row, &mark).take(count + SPARE_QUOTES).any(|at| {
            let mut cells = 0;
            dialect.row(row, at + 1, |_| cells += 1) == Ok(row.len()) && cells == count + 1
        })
    }
}

fn is_id(cell: &[u8]) -> bool {
    let has_words = cell.contains(&b' ') && cell.iter().any(u8::is_ascii_alphabetic);
    let is_part = |byte: &u8| byte.is_ascii_alphanumeric() || b" -_:./+#".contains(byte);
    cell.iter().any(u8::is_ascii_digit) && cell.iter().all(is_part) && !has_words
}
