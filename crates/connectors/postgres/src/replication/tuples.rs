//! One table's changes as text, on their way from the log into a batch.

use skippr_connector::changes::Operation;
use skippr_database::capture::{LoggedChange, TableChanges};
use skippr_database::{Builder, Column};
use skippr_error::{Error, Result};

use super::pgoutput::{Tuple, Value};
use super::session::ColumnType;
use super::signature::Attribute;
use super::text;

/// The columns that a table had at some place in the log.
pub(super) struct Layout {
    /// Those that the log carries come first.
    pub columns: Vec<LaidColumn>,
    pub logged: usize,
    /// The indexes of the columns whose change makes a row another row.
    pub key: Vec<usize>,
}

pub(super) struct LaidColumn {
    pub name: String,
    pub ty: ColumnType,
    pub is_in_identity: bool,
    /// As the catalog has it today.
    pub attribute: Option<Attribute>,
}

#[derive(Clone, Copy)]
enum Cell {
    Null,
    Unsent,
    Text { start: usize, end: usize },
}

pub(super) struct Tuples {
    pub layout: Layout,
    pub changes: Vec<LoggedChange>,
    /// Row by row.
    cells: Vec<Cell>,
    text: Vec<u8>,
}

impl Tuples {
    pub fn new(layout: Layout) -> Self {
        Self { layout, changes: Vec::new(), cells: Vec::new(), text: Vec::new() }
    }

    /// Returns about how many bytes it has taken. `old` has the values that an update did not send,
    /// if they are part of the replica identity.
    #[inline]
    pub fn push(&mut self, mut change: LoggedChange, tuple: Tuple, old: Option<Tuple>) -> usize {
        let (mut values, mut olds) = (tuple.values(), old.unwrap_or(Tuple::EMPTY).values());
        let before = self.text.len();
        for column in &self.layout.columns {
            let cell = match (values.next(), olds.next()) {
                (Some(Value::Text(text)), _) | (Some(Value::Unsent), Some(Value::Text(text))) => {
                    let start = self.text.len();
                    self.text.extend_from_slice(text);
                    Cell::Text { start, end: self.text.len() }
                }
                (Some(Value::Unsent), _) => {
                    change.unsent.push(column.name.clone());
                    Cell::Unsent
                }
                _ => Cell::Null,
            };
            self.cells.push(cell);
        }
        self.changes.push(change);
        self.text.len() - before + self.layout.columns.len() * size_of::<Cell>()
    }

    pub fn has_new_key(&self, old: Tuple, new: Tuple) -> bool {
        let mut pairs = old.values().zip(new.values()).enumerate();
        pairs.any(|(at, (old, new))| {
            new != Value::Unsent && old != new && self.layout.key.contains(&at)
        })
    }

    fn cell(&self, row: usize, column: usize) -> Cell {
        self.cells[row * self.layout.columns.len() + column]
    }

    pub fn is_unsent(&self, row: usize, column: usize) -> bool {
        matches!(self.cell(row, column), Cell::Unsent)
    }

    pub fn text(&self, row: usize, column: usize) -> Option<&str> {
        let Cell::Text { start, end } = self.cell(row, column) else { return None };
        std::str::from_utf8(&self.text[start..end]).ok()
    }

    pub fn set(&mut self, row: usize, column: usize, text: Option<String>) {
        let start = self.text.len();
        self.text.extend(text.iter().flat_map(String::as_bytes));
        let cell = text.map_or(Cell::Null, |_| Cell::Text { start, end: self.text.len() });
        self.cells[row * self.layout.columns.len() + column] = cell;
    }

    /// The rows that have all of their values, and not only a key.
    pub fn written_rows(&self) -> impl Iterator<Item = usize> {
        let is_written = |row: &usize| {
            matches!(self.changes[*row].operation, Operation::Insert | Operation::Update)
        };
        (0..self.changes.len()).filter(is_written)
    }

    pub fn clear(&mut self) {
        (self.changes, self.cells, self.text) = Default::default();
    }

    pub fn finish(&mut self, table: usize) -> Result<TableChanges> {
        let laid = &self.layout.columns;
        let column =
            |laid: &LaidColumn| Column { name: laid.name.clone(), ..laid.ty.column.clone() };
        let mut builder = Builder::new(laid.iter().map(column).collect());
        for row in self.cells.chunks(laid.len().max(1)) {
            for ((cell, laid), values) in row.iter().zip(laid).zip(&mut builder.values) {
                let Column { ty, has_any_scale, .. } = &laid.ty.column;
                match *cell {
                    Cell::Null | Cell::Unsent => values.null(),
                    Cell::Text { start, end } => {
                        text::push(ty, *has_any_scale, &self.text[start..end], values).ok_or_else(
                            || Error::data(format!("a value of \"{}\" is no {ty}", laid.name)),
                        )?
                    }
                }
            }
            builder.end_row();
        }
        Ok(TableChanges {
            table,
            batch: builder.finish()?,
            changes: std::mem::take(&mut self.changes),
        })
    }
}
