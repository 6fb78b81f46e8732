//! Finds the rows in which a cell has both line breaks and undoubled quotes.
//!
//! Strict parsing ends such a row too early, and takes its other lines for rows of their own. What
//! gives it away is that they do not start as rows do, and that the last closes a quote which it has not opened.

use std::ops::Range;

use super::line::Line;
use super::syntax::{Walk, walk};
use super::table::Table;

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
    /// No line has closed the cell.
    pub is_open: bool,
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
        |candidate: &Candidate| candidate.is_unfinished() && !candidate.has_doubtful_line;
    undecided(text, walk, table)
        .filter(is_unfinished)
        .map_or(walk.end, |candidate| candidate.first.span.start)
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
        if !candidate.as_mut().is_some_and(|candidate| candidate.takes(&line, text, table)) {
            rows.extend(candidate.and_then(|candidate| candidate.row));
            candidate = line.quoted.is_some().then(|| Candidate::new(line));
        }
    }
    (rows, candidate)
}

/// A line with a quoted cell that may go on below, and what the lines since have shown.
struct Candidate {
    first: Line,
    row: Option<MultilineRow>,
    is_closed: bool,
    /// One of the lines could be a row, or the start of one.
    has_doubtful_line: bool,
    /// One of the lines has too few cells for a row, or too many.
    has_fragment: bool,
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
            has_fragment: false,
            lines: 0,
            whole_lines: 0,
        }
    }

    fn is_unfinished(&self) -> bool {
        self.first.is_broken() && !self.is_closed
    }

    /// The row has not yet got past a first cell that starts with a quote.
    fn is_in_first_cell(&self) -> bool {
        self.first.quoted == Some(0) && !self.first.is_whole && !self.is_closed
    }

    /// Whether the line belongs to the row, or a later one could still show that it does.
    fn takes(&mut self, line: &Line, text: &[u8], table: &Table) -> bool {
        self.lines += 1;
        if line.is_blank {
            return self.lines < MAX_LINES;
        }
        // Nothing suggests that this row goes on, and the next has begun as a row should.
        let is_left_behind = !self.first.has_stray_quote && self.row.is_none() && line.opens_well;
        if is_left_behind || (self.first.has_id && line.has_id) {
            return false;
        }
        self.has_fragment |= !line.is_whole;
        let cells_after = self.first.quoted.and_then(|at| table.header.len().checked_sub(at + 1));
        let closes = cells_after.is_some_and(|count| line.closes_before(count, text, table));
        let joins = match self.first.has_id {
            true => self.joins_line_without_id(line, closes),
            false => self.joins_line(line, closes),
        };
        if joins {
            self.join(line, closes);
            return true;
        }
        if self.ends_before(line) {
            return false;
        }
        self.has_doubtful_line |= line.is_whole || (line.quoted.is_some() && !self.first.has_id);
        self.whole_lines = if line.is_whole { self.whole_lines + 1 } else { 0 };
        self.lines < MAX_LINES && self.whole_lines < MAX_WHOLE_LINES
    }

    /// Whether the line has a stray quote in the same cell as the first, as another row might.
    fn is_repeated_by(&self, line: &Line) -> bool {
        line.has_stray_quote && line.quoted == self.first.quoted && !line.has_lone_quote
    }

    /// Where rows start with an id, a line with none needs little else against it.
    fn joins_line_without_id(&self, line: &Line, closes: bool) -> bool {
        let is_suspect = self.first.has_stray_quote || self.row.is_some();
        match line.has_odd_quote() {
            _ if self.is_unfinished() => line.has_odd_quote() || !line.is_whole,
            true if self.first.is_whole && line.is_whole && !self.has_fragment => {
                closes && self.first.has_stray_quote && line.has_loose_quote
            }
            true => (is_suspect || closes) && !self.is_repeated_by(line),
            false => false,
        }
    }

    /// A quote after a number may stand for inches, so it closes a cell only if the first line
    /// or this one is no row by itself.
    fn joins_line(&self, line: &Line, closes: bool) -> bool {
        let first = &self.first;
        let may_end_first_cell = first.quoted == Some(0)
            && (self.row.is_some() || !first.is_whole || (closes && self.has_fragment));
        if may_end_first_cell && line.has_loose_quote {
            true
        } else if self.is_in_first_cell() && closes {
            line.has_odd_quote() || first.is_broken()
        } else if line.is_whole {
            closes && line.has_unpaired_quote && !first.is_whole && !self.is_closed
        } else if first.is_broken() {
            line.has_loose_quote
                || (closes && line.has_stray_quote && !self.is_repeated_by(line) && !self.is_closed)
        } else {
            closes && line.has_loose_quote && (line.has_unpaired_quote || !first.is_whole)
        }
    }

    fn join(&mut self, line: &Line, closes: bool) {
        let first = &self.first;
        // The last line of a first cell has the header's width in any case.
        let may_be_a_row = line.is_whole && (first.quoted != Some(0) || !line.has_loose_quote);
        let may_start_a_row = !line.has_loose_quote
            && line.quoted > Some(0)
            && (!first.has_id || self.is_repeated_by(line));
        self.has_doubtful_line |= may_be_a_row || may_start_a_row;
        let is_open = !closes && !line.has_loose_quote;
        let is_certain = !is_open && first.has_stray_quote && !self.has_doubtful_line;
        self.row =
            Some(MultilineRow { span: first.span.start..line.span.end, is_certain, is_open });
        self.is_closed = !is_open
            && (first.has_id || line.is_whole || line.has_unpaired_quote || line.has_stray_quote);
        (self.lines, self.whole_lines) = (0, 0);
    }

    /// Whether a line that does not join it is a row, or the start of one.
    fn ends_before(&self, line: &Line) -> bool {
        if self.first.has_id {
            return (line.is_whole && line.opens_well)
                || (line.has_stray_quote && line.quoted > Some(0) && self.row.is_none());
        }
        // Prose may start a line with a quote, but hardly has one right after a delimiter.
        let is_prose = (self.is_unfinished() || self.is_in_first_cell())
            && !line.is_whole
            && line.quoted == Some(0);
        (line.quoted.is_some() && !is_prose)
            || (line.is_whole && !self.is_unfinished() && !self.is_in_first_cell())
    }
}
