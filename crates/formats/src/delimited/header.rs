//! Tells title rows, a header and data apart.

use skippr_schema::{Form, Origin, Shape};

use super::sniff::Row;
use crate::shred::Cell;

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
            filled(row) * 2 <= filled(first) && (is_narrow || (is_all_text && has_lead))
        };
        let alike = below.iter().filter(|row| row.cells.len() == first.cells.len()).count();
        filled(first) > 1 && alike * 2 > below.len() && titles.iter().all(is_title)
    };
    (1..rows.len().min(MAX_TITLE_ROWS + 1)).find(starts_table).unwrap_or(0)
}

/// A first row is data only if it has typed cells, and is like the rows below in every column.
pub(super) fn has_header(head: &[u8], rows: &[Row]) -> bool {
    let Some((first, below)) = rows.split_first() else { return true };
    let mut typed = Vec::new();
    for (column, cell) in first.cells.iter().enumerate() {
        let mut values =
            below.iter().filter_map(|row| is_typed(head, row.cells.get(column)?)).peekable();
        let is_typed_below = values.peek().is_some().then(|| values.all(|typed| typed));
        match (is_typed(head, cell), is_typed_below) {
            (Some(false), Some(true)) => return true,
            (Some(true), Some(true) | None) => typed.push(text_of(head, cell)),
            _ => {}
        }
    }
    typed.is_empty() || are_periods(&typed, below, head)
}

/// `country,2025,2026` is a header, though each year is a number above numbers.
fn are_periods(cells: &[&[u8]], below: &[Row], head: &[u8]) -> bool {
    let is_period = |text: &[u8]| {
        let is_year = matches!(text, [b'1', b'9', _, _] | [b'2', b'0', _, _]);
        let form = Shape::of(text, Origin::Cell).form;
        (is_year && matches!(form, Form::Number(_)))
            || matches!(form, Form::Date | Form::Dated { .. })
    };
    let periods_in =
        |row: &Row| row.cells.iter().filter(|cell| is_period(text_of(head, cell))).count();
    cells.iter().all(|cell| is_period(cell))
        && below.first().is_none_or(|row| periods_in(row) < cells.len())
}
