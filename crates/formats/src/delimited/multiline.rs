//! Finds the rows in which a cell has both line breaks and undoubled quotes.
//!
//! Strict parsing ends such a row too early, and takes its other lines for rows of their own. What
//! gives it away is its last line, which closes a quote that it has not opened.

use std::ops::Range;

use super::repair::repair;
use super::sniff::Table;
use super::syntax::{Walk, walk};

/// How many lines may pass with no sign that the cell goes on.
const MAX_LINES: usize = 1000;
/// Prose may happen to have as many commas as a row, but hardly on this many lines together.
const MAX_WHOLE_LINES: usize = 10;

/// Lines that strict parsing takes for several rows, and that may well be one.
pub(crate) struct MultilineRow {
    /// Up to the end of its last line.
    pub span: Range<usize>,
    /// Otherwise some of the lines could be rows of their own, so no repair is to be trusted.
    pub is_certain: bool,
}

pub(crate) fn multiline_rows(text: &[u8], table: &Table) -> Vec<MultilineRow> {
    let walk = walk(text, table.dialect, |_| true);
    let Some(from) = walk.quoted_row.filter(|_| walk.has_odd_quote) else { return Vec::new() };
    let (mut rows, last) = search(text, from, table);
    rows.extend(last.and_then(|candidate| candidate.row));
    rows
}

/// Where a text can be cut so that no such row is parted, if more of the input is at hand.
pub(crate) fn safe_end(text: &[u8], walk: &Walk, table: &Table) -> usize {
    undecided(text, walk, table).map_or(walk.end, |candidate| candidate.first.span.start)
}

/// As [`safe_end`], where the rest of the input may be long in coming. It keeps back only a row
/// that is plainly unfinished.
pub(crate) fn finished_end(text: &[u8], walk: &Walk, table: &Table) -> usize {
    let is_unfinished =
        |own: &Candidate| own.first.is_broken() && !own.is_closed && !own.has_doubtful_line;
    undecided(text, walk, table).filter(is_unfinished).map_or(walk.end, |own| own.first.span.start)
}

fn undecided(text: &[u8], walk: &Walk, table: &Table) -> Option<Candidate> {
    search(&text[..walk.end], walk.quoted_row?, table).1
}

/// The rows that it finds from `at` on, and the one that later lines could still add to.
fn search(text: &[u8], mut at: usize, table: &Table) -> (Vec<MultilineRow>, Option<Candidate>) {
    let (mut rows, mut candidate) = (Vec::new(), None::<Candidate>);
    while at < text.len() {
        if candidate.is_none() {
            let Some(quote) = memchr::memchr(table.dialect.quote, &text[at..]) else { break };
            let before = &text[at..at + quote];
            at += before.iter().rposition(|&b| table.dialect.ends_row(b)).map_or(0, |end| end + 1);
        }
        let line = Line::read(text, at, table);
        at = line.span.end + 1;
        if !candidate.as_mut().is_some_and(|own| own.takes(&line, table.header.len())) {
            rows.extend(candidate.and_then(|own| own.row));
            candidate = line.quoted.is_some().then(|| Candidate::new(line));
        }
    }
    (rows, candidate)
}

/// A row as strict parsing sees it.
struct Line {
    span: Range<usize>,
    is_blank: bool,
    has_stray_quote: bool,
    /// It has the header's cells, as it stands or once it is repaired.
    is_whole: bool,
    /// The place of the last cell that starts with a quote.
    quoted: Option<usize>,
    closing: Option<Closing>,
}

/// Quotes that end a cell which no quote has opened, before any quoted cell of the line.
struct Closing {
    /// From the fewest to the most cells that follow one of them.
    cells_after: Range<usize>,
    /// Unlike the last quote of `said "hi"`.
    is_unpaired: bool,
}

impl Line {
    fn read(text: &[u8], start: usize, table: &Table) -> Self {
        let (dialect, width) = (table.dialect, table.header.len());
        let count = |byte, text: &[u8]| memchr::memchr_iter(byte, text).count();
        let (mut cells, mut filled, mut cells_end) = (0, 0, start);
        let (mut quoted, mut closed, mut loose_quotes) = (None, 0..0, 0);
        let parsed = dialect.row(text, start, |cell| {
            let span = cell.span();
            if span.start > start && text[span.start - 1] == dialect.quote {
                quoted = Some(cells);
            } else if quoted.is_none() {
                loose_quotes += count(dialect.quote, &text[span.clone()]);
                if text[span.clone()].ends_with(&[dialect.quote]) {
                    closed = if closed.is_empty() { cells } else { closed.start }..cells + 1;
                }
            }
            (cells, cells_end) = (cells + 1, span.end);
            filled = if span.is_empty() { filled } else { cells };
        });
        let (Ok(end) | Err(end)) = parsed;
        let row = text[start..end].strip_suffix(b"\r").unwrap_or(&text[start..end]);
        let mut is_whole = filled <= width && width <= cells;
        if parsed.is_err() {
            // A cell that ends with a line break has its closing quote at the start of a line.
            if cells == 0 && row.get(1).is_none_or(|&next| next == dialect.delimiter) {
                (closed, loose_quotes) = (0..1, 1);
            } else {
                quoted = Some(cells);
            }
            cells += usize::from(cells == 0) + count(dialect.delimiter, &text[cells_end..end]);
            is_whole = repair(row, table, true).is_some();
        }
        let closing = (!closed.is_empty()).then(|| Closing {
            cells_after: cells - closed.end..cells - closed.start,
            is_unpaired: loose_quotes % 2 == 1,
        });
        Self {
            span: start..end,
            is_blank: row.trim_ascii().is_empty(),
            has_stray_quote: parsed.is_err(),
            is_whole,
            quoted,
            closing,
        }
    }

    fn is_broken(&self) -> bool {
        self.has_stray_quote && !self.is_whole
    }
}

/// A line with a quoted cell that may go on below, and what the lines since have shown.
struct Candidate {
    first: Line,
    row: Option<MultilineRow>,
    is_closed: bool,
    /// One of the lines could be a row, or the start of one.
    has_doubtful_line: bool,
    lines: usize,
    whole_lines: usize,
}

impl Candidate {
    fn new(first: Line) -> Self {
        Self {
            first,
            row: None,
            is_closed: false,
            has_doubtful_line: false,
            lines: 0,
            whole_lines: 0,
        }
    }

    /// Whether the line belongs to the row, or a later one could still show that it does.
    fn takes(&mut self, line: &Line, width: usize) -> bool {
        if let Some(closing) = line.closing.as_ref().filter(|own| self.ends_at(line, own, width)) {
            // The last line of a first cell has the header's width in any case.
            let may_be_a_row = line.is_whole && self.first.quoted != Some(0);
            let is_certain = self.first.has_stray_quote && !self.has_doubtful_line && !may_be_a_row;
            self.row =
                Some(MultilineRow { span: self.first.span.start..line.span.end, is_certain });
            self.is_closed = closing.is_unpaired && (!line.is_broken() || line.quoted.is_none());
            (self.lines, self.whole_lines) = (0, 0);
            return true;
        }
        self.lines += 1;
        if !line.is_blank {
            // Prose may start a line with a quote, but hardly has one right after a delimiter.
            let is_prose = self.first.is_broken()
                && !self.is_closed
                && !line.is_whole
                && line.quoted == Some(0);
            if (line.quoted.is_some() && !is_prose) || (line.is_whole && self.is_closed) {
                return false;
            }
            self.has_doubtful_line |= line.is_whole || is_prose;
            self.whole_lines = if line.is_whole { self.whole_lines + 1 } else { 0 };
        }
        self.lines < MAX_LINES && self.whole_lines < MAX_WHOLE_LINES
    }

    /// A quote after a number may stand for inches, so it closes a cell only if the first line
    /// or this one is no row by itself.
    fn ends_at(&self, line: &Line, closing: &Closing, width: usize) -> bool {
        let cells_after = self.first.quoted.and_then(|place| width.checked_sub(place + 1));
        let fits = cells_after.is_some_and(|count| closing.cells_after.contains(&count));
        match line.is_whole {
            true => fits && closing.is_unpaired && !self.first.is_whole && !self.is_closed,
            false => self.first.is_broken() || (fits && closing.is_unpaired),
        }
    }
}
