//! The last records of an input, which its writer may not have finished.

use std::sync::Arc;

use super::ChunkReader;
use crate::chunk::{Chunk, Layout};
use crate::delimited::{self, MultilineRow, Table, is_filler};
use crate::json::{self, Tail};

/// Says whether an input is still being written. It may take a moment to find out.
pub type IsBeingWritten = Arc<dyn Fn() -> bool + Send + Sync>;

/// How the input ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    #[default]
    Clean,
    /// In an unfinished JSON record, which was not read.
    HeldBack,
    /// In a delimited row that was still being written, and was not read.
    HeldRow,
    /// In a log's first lines, which do not show its format yet, and were not read.
    HeldStart,
    /// In a delimited row that a rotation has cut in two, which was rejected.
    CutRow,
    /// Between two elements of a JSON array.
    OpenArray,
    /// In a delimited row with no line end, which starts at this offset and was read.
    OpenRow(u64),
}

impl Ending {
    pub fn holds_back(self) -> bool {
        matches!(self, Ending::HeldBack | Ending::HeldRow | Ending::HeldStart)
    }
}

/// A sign that an input is only the start of what it should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CutOff {
    Json,
    /// The last row has no line end, and lacks cells or a closing quote.
    Row,
}

impl ChunkReader {
    /// Call it after the last step.
    pub fn cut_off(&self) -> Option<CutOff> {
        self.cut_off
    }

    /// The text that was held back, and the line on which it starts. Call it after the last step.
    pub fn held_back(&self) -> Option<(&[u8], u64)> {
        let is_gap = |byte: &&u8| {
            byte.is_ascii_whitespace() || (self.ending == Ending::HeldBack && b",[".contains(byte))
        };
        let (gap, text) = self.buffer.split_at(self.buffer.iter().take_while(is_gap).count());
        let line = self.line + memchr::memchr_iter(b'\n', gap).count() as u64;
        self.ending.holds_back().then_some((text.trim_ascii_end(), line))
    }

    pub(super) fn last_chunk(&mut self) -> Option<Chunk> {
        match self.layout.clone()? {
            Layout::Json { in_array } => self.last_json(in_array),
            Layout::Delimited(table) => self.last_rows(&table),
            _ => None,
        }
    }

    /// Stops at the end of the last record, so that an array can gain elements as lines can.
    fn last_json(&mut self, in_array: bool) -> Option<Chunk> {
        let (cut, tail) = json::cut_last(&self.buffer, in_array, false, &self.limits);
        let may_grow = self.is_being_written.is_some();
        if tail != Tail::Nothing {
            self.cut_off = Some(CutOff::Json);
        }
        if tail == Tail::OpenRecord && !may_grow && cut.end == 0 {
            return Some(self.reject_rest());
        }
        self.ending = match tail {
            Tail::OpenRecord if may_grow => Ending::HeldBack,
            Tail::OpenArray => Ending::OpenArray,
            _ => Ending::Clean,
        };
        let chunk = (cut.end > 0).then(|| self.take(cut.end))?;
        self.layout = Some(Layout::Json { in_array: cut.in_array });
        Some(chunk)
    }

    fn last_rows(&mut self, table: &Table) -> Option<Chunk> {
        let (length, dialect) = (self.buffer.len(), table.dialect);
        // While a writer is at work, a quote that is open may yet be closed, however many lines on.
        let walk = delimited::walk(&self.buffer, dialect, |_| false);
        let whole_rows = delimited::finished_end(&self.buffer, &walk, table);
        if whole_rows < length
            && (self.ending == Ending::HeldRow
                || self.is_being_written.as_ref().is_some_and(|check| check()))
        {
            self.ending = Ending::HeldRow;
            return (whole_rows > 0).then(|| self.take(whole_rows));
        }
        let rows_end = self.last_row_end(walk.end, table);
        let (open_row, mut cells) = (&self.buffer[rows_end..], 0);
        let is_closed = dialect.row(open_row, 0, |_| cells += 1).is_ok();
        let is_unclosed = !is_closed && dialect.line_end(open_row, 0) < open_row.len();
        let is_cut = self.rejects_open_row && !open_row.trim_ascii().is_empty();
        if (is_unclosed || is_cut) && rows_end > 0 {
            return Some(self.take(rows_end));
        }
        if is_cut {
            self.ending = Ending::CutRow;
            return Some(self.reject_rest());
        }
        if (!is_closed || cells < table.header.len()) && !open_row.iter().all(is_filler) {
            self.cut_off = Some(CutOff::Row);
        }
        if rows_end < length {
            self.ending = Ending::OpenRow(self.offset + rows_end as u64);
        }
        match is_unclosed {
            true => Some(self.reject_rest()),
            false => (length > 0).then(|| self.take(length)),
        }
    }

    /// Where the last whole row of a finished input ends. That is `known` or later, unless the
    /// lines after it belong to a row above.
    fn last_row_end(&self, known: usize, table: &Table) -> usize {
        let (text, length) = (&self.buffer, self.buffer.len());
        let end = known
            + delimited::walk(&text[known..], table.dialect, |rest| table.row_follows(rest)).end;
        let is_last = |row: &MultilineRow| match end < length {
            true => row.span.start < end && end < row.span.end,
            false => row.is_open && text[row.span.end..].iter().all(is_filler),
        };
        match delimited::multiline_rows(text, table).pop().filter(is_last) {
            Some(row) if row.is_certain && !self.rejects_open_row => length.min(row.span.end + 1),
            Some(row) => row.span.start,
            None => end,
        }
    }
}
