//! Writes the cells of a sheet as delimited text, in which line 7 is row 7.

use std::fs::File;
use std::io::Write;
use std::ops::RangeInclusive;
use std::sync::Arc;

use calamine::Dimensions;

use super::heading::{Arranged, Heading, Merges};
use super::row::{MAX_COLUMNS, MAX_ROWS, Row};
use super::spans::Spans;
use super::values::{Above, Value};
use super::{SheetTable, over_limit, too_large};
use crate::delimited::sheet::FoundTable;
use crate::input::ReadError;
use crate::options::ReadOptions;
use crate::typed::damaged;

/// The first rows are held until they have shown the table's columns and its header.
const HEAD_ROWS: usize = 1100;
const HEAD_BYTES: usize = 4 << 20;
const LONGEST_ROW: usize = 64 << 20;
const BUFFER_BYTES: usize = 256 << 10;

/// The scratch file that has the text of all sheets.
pub(super) struct Spool {
    file: Arc<File>,
    buffer: Vec<u8>,
    written: u64,
    most_bytes: u64,
    options: ReadOptions,
}

impl Spool {
    pub fn new(file: Arc<File>, most_bytes: u64, options: ReadOptions) -> Self {
        Self { file, buffer: Vec::new(), written: 0, most_bytes, options }
    }

    fn flush(&mut self) -> Result<(), ReadError> {
        self.written += self.buffer.len() as u64;
        if self.written > self.most_bytes {
            return Err(too_large(self.most_bytes));
        }
        Ok(self.file.write_all(self.buffer.drain(..).as_slice())?)
    }
}

pub(super) struct SheetWriter<'a> {
    spool: &'a mut Spool,
    start: u64,
    merges: Merges,
    row: Row,
    above: Vec<Above>,
    head: Vec<Row>,
    head_bytes: usize,
    /// Set once the head has been written.
    columns: Option<RangeInclusive<u32>>,
    table: Option<FoundTable>,
    has_joined_header: bool,
    lines: u32,
    spans: Spans,
}

impl<'a> SheetWriter<'a> {
    pub fn new(merges: Vec<Dimensions>, spool: &'a mut Spool) -> Self {
        Self {
            start: spool.written,
            spool,
            merges: Merges::new(merges),
            row: Row::default(),
            above: vec![Above::default(); MAX_COLUMNS as usize],
            head: Vec::new(),
            head_bytes: 0,
            columns: None,
            table: None,
            has_joined_header: false,
            lines: 0,
            spans: Spans::default(),
        }
    }

    /// Rows and columns count from 0.
    pub fn push(&mut self, (row, column): (u32, u32), value: &Value) -> Result<(), ReadError> {
        if row >= MAX_ROWS || column >= MAX_COLUMNS {
            return Err(over_limit(format!(
                "a cell lies beyond the {MAX_ROWS} rows and {MAX_COLUMNS} columns of a sheet"
            )));
        }
        if row < self.row.number {
            return Err(damaged("the rows of a sheet are out of order").into());
        }
        if row > self.row.number {
            self.end_row()?;
            self.row.number = row;
        }
        self.row.set(column, |out| value.write(&mut self.above[column as usize], out));
        if self.row.bytes() > LONGEST_ROW {
            return Err(over_limit(format!(
                "a row is over the limit of {} MiB",
                LONGEST_ROW >> 20
            )));
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<SheetTable, ReadError> {
        self.end_row()?;
        self.write_head()?;
        self.spool.flush()?;
        let has_rows = self.table.as_ref().is_some_and(|table| self.lines > table.first_record);
        let header = self.table.map(|table| table.header).unwrap_or_default();
        let (has_joined_header, place) = (self.has_joined_header, self.start..self.spool.written);
        Ok(SheetTable { header, has_rows, has_joined_header, place })
    }

    fn end_row(&mut self) -> Result<(), ReadError> {
        if self.row.filled() == 0 {
            return Ok(());
        }
        let mut row = std::mem::take(&mut self.row);
        if let Some(columns) = self.columns.clone() {
            self.write_row(&mut row, &columns)?;
            row.clear();
            self.row = row;
            return Ok(());
        }
        self.head_bytes += row.bytes();
        self.head.push(row);
        let is_full = self.head.len() == HEAD_ROWS || self.head_bytes > HEAD_BYTES;
        if is_full { self.write_head() } else { Ok(()) }
    }

    fn write_head(&mut self) -> Result<(), ReadError> {
        let head = std::mem::take(&mut self.head);
        let Some(heading) = Heading::new(head, &self.merges, &self.spool.options) else {
            return Ok(());
        };
        let Arranged { mut rows, columns, table, has_joined_header } = heading.arrange();
        (self.table, self.has_joined_header) = (table, has_joined_header);
        rows.iter_mut().try_for_each(|row| self.write_row(row, &columns))?;
        self.columns = Some(columns);
        Ok(())
    }

    fn write_row(&mut self, row: &mut Row, columns: &RangeInclusive<u32>) -> Result<(), ReadError> {
        // A note to the left of the table is read as one in its first column.
        if row.filled() == 1 && row.cells().all(|(column, _)| column < *columns.start()) {
            row.move_to(*columns.start());
        } else {
            let header = self.table.as_ref().map_or(&[][..], |table| &table.header);
            self.spans.carry_down(row, &self.merges, header, *columns.start());
        }
        let out = &mut self.spool.buffer;
        out.extend(std::iter::repeat_n(b'\n', (row.number - self.lines) as usize));
        row.write(columns, out);
        self.lines = row.number + 1;
        if out.len() > BUFFER_BYTES { self.spool.flush() } else { Ok(()) }
    }
}
