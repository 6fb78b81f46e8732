//! Tells title rows, a header and data apart.

use skippr_schema::{Form, Origin, Shape};

use super::sniff::Row;
use crate::cell::Cell;

const MAX_TITLE_ROWS: usize = 20;

fn text_of<'a>(head: &'a [u8], cell: &Cell) -> &'a [u8] {
    head[cell.span()].trim_ascii()
}

/// Whether the cell is a number, a date or a boolean. `None` if it is empty or a null word.
fn is_typed(head: &[u8], cell: &Cell) -> Option<bool> {
    let form = Shape::of(text_of(head, cell), Origin::Cell).form;
    (form != Form::NullWord).then_some(form != Form::Text)
}

/// How many of the first rows stand above the table: they fill at most half as many cells as it.
pub(super) fn title_rows(head: &[u8], rows: &[Row]) -> usize {
    let filled =
        |row: &Row| row.cells.iter().filter(|cell| !text_of(head, cell).is_empty()).count();
    let starts_table = |&at: &usize| {
        let (titles, first, below) = (&rows[..at], &rows[at], &rows[at + 1..]);
        let is_all_text = first.cells.iter().all(|cell| is_typed(head, cell) != Some(true));
        let is_title = |row: &Row| {
            // A header that leaves names out, as in `,value`, is as wide as its table.
            let is_narrow = row.cells.len() < first.cells.len() && filled(row) == 1;
            let has_lead = row.cells.first().is_none_or(|cell| is_typed(head, cell).is_some());
            let is_comment = head[row.start..].starts_with(b"# ")
                && is_all_text
                && row.cells.len() <= first.cells.len()
                && has_header_by_types(head, first, below);
            is_comment
                || (filled(row) * 2 <= filled(first) && (is_narrow || (is_all_text && has_lead)))
        };
        let alike = below.iter().filter(|row| row.cells.len() == first.cells.len()).count();
        filled(first) > 1 && alike * 2 > below.len() && titles.iter().all(is_title)
    };
    (1..rows.len().min(MAX_TITLE_ROWS + 1)).find(starts_table).unwrap_or(0)
}

/// Whether all of a column's values are typed. `None` if it has none.
fn is_typed_column(head: &[u8], rows: &[Row], column: usize) -> Option<bool> {
    let mut values =
        rows.iter().filter_map(|row| is_typed(head, row.cells.get(column)?)).peekable();
    values.peek().is_some().then(|| values.all(|typed| typed))
}

/// Text above a column of numbers or dates can only be its name.
fn has_header_by_types(head: &[u8], first: &Row, below: &[Row]) -> bool {
    let mut cells = first.cells.iter().enumerate();
    cells.any(|(column, cell)| {
        is_typed(head, cell) == Some(false) && is_typed_column(head, below, column) == Some(true)
    })
}

/// A first row is data only if it has typed cells, and is like the rows below in every column.
pub(super) fn has_header(head: &[u8], rows: &[Row]) -> bool {
    let Some((first, below)) = rows.split_first() else { return true };
    let is_like_below = |&(column, cell): &(usize, &Cell)| {
        is_typed(head, cell) == Some(true) && is_typed_column(head, below, column) != Some(false)
    };
    let typed: Vec<&[u8]> = first
        .cells
        .iter()
        .enumerate()
        .filter(is_like_below)
        .map(|(_, cell)| text_of(head, cell))
        .collect();
    typed.is_empty() || has_header_by_types(head, first, below) || are_periods(&typed, below, head)
}

/// `country,2025,2026` is a header, though each year is a number above numbers.
fn are_periods(cells: &[&[u8]], below: &[Row], head: &[u8]) -> bool {
    let is_year = |text: &[u8]| matches!(text, [b'1', b'9', _, _] | [b'2', b'0', _, _]);
    let is_date =
        |text: &[u8]| matches!(Shape::of(text, Origin::Cell).form, Form::Date | Form::Dated { .. });
    let heads_columns = |is_period: &dyn Fn(&[u8]) -> bool| {
        let has_none = |row: &&Row| !row.cells.iter().any(|cell| is_period(text_of(head, cell)));
        cells.iter().all(|cell| is_period(cell))
            && below.iter().filter(has_none).count() * 2 > below.len()
    };
    cells.len() > 1 && (heads_columns(&is_year) || heads_columns(&is_date))
}
