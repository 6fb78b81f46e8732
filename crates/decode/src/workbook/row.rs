//! One row of a sheet, and its line in the sheet's text.

use std::ops::{Range, RangeInclusive};

/// No spreadsheet has more.
pub(super) const MAX_ROWS: u32 = 1 << 20;
pub(super) const MAX_COLUMNS: u32 = 1 << 14;

#[derive(Clone, Default)]
pub(super) struct Row {
    /// From 0.
    pub number: u32,
    /// The column of each filled cell, in their order, and its place in `text`.
    cells: Vec<(u32, Range<usize>)>,
    text: Vec<u8>,
}

impl Row {
    /// Sets a cell to what `write` appends, unless that is nothing.
    pub fn set(&mut self, column: u32, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.text.len();
        write(&mut self.text);
        let cell = (column, start..self.text.len());
        if cell.1.is_empty() {
        } else if self.cells.last().is_none_or(|last| last.0 < column) {
            self.cells.push(cell);
        } else {
            match self.place_of(column) {
                Ok(at) => self.cells[at] = cell,
                Err(at) => self.cells.insert(at, cell),
            }
        }
    }

    /// Sets a cell if it is empty.
    pub fn fill(&mut self, column: u32, text: &[u8]) {
        if self.get(column).is_none() {
            self.set(column, |out| out.extend_from_slice(text));
        }
    }

    fn place_of(&self, column: u32) -> Result<usize, usize> {
        self.cells.binary_search_by_key(&column, |cell| cell.0)
    }

    pub fn get(&self, column: u32) -> Option<&[u8]> {
        Some(&self.text[self.cells[self.place_of(column).ok()?].1.clone()])
    }

    pub fn cells(&self) -> impl Iterator<Item = (u32, &[u8])> {
        self.cells.iter().map(|(column, place)| (*column, &self.text[place.clone()]))
    }

    pub fn filled(&self) -> usize {
        self.cells.len()
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    pub fn clear(&mut self) {
        self.cells.clear();
        self.text.clear();
    }

    /// For a row of one cell.
    pub fn move_to(&mut self, column: u32) {
        self.cells[0].0 = column;
    }

    /// The line has a cell for each of the table's `columns`. Any filled cell beside the table
    /// follows those, which makes the row a dead letter.
    pub fn write(&self, columns: &RangeInclusive<u32>, out: &mut Vec<u8>) {
        let mut at = *columns.start();
        for (column, text) in self.cells().filter(|cell| columns.contains(&cell.0)) {
            out.extend(std::iter::repeat_n(b',', (column - at) as usize));
            out.extend_from_slice(text);
            at = column;
        }
        out.extend(std::iter::repeat_n(b',', (columns.end() - at) as usize));
        for (_, text) in self.cells().filter(|cell| !columns.contains(&cell.0)) {
            out.push(b',');
            out.extend_from_slice(text);
        }
        out.push(b'\n');
    }
}
