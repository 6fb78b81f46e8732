//! A few figures in columns, within a report.

use comfy_table::{CellAlignment, Table, TableStyle};

use crate::terminal::printable;

/// One line for each of `rows`. The columns in `numbers` are set to the right.
pub fn lines(rows: impl IntoIterator<Item = Vec<String>>, numbers: &[usize]) -> Vec<String> {
    let mut table = Table::new();
    table.load_style(TableStyle::new());
    for row in rows {
        table.add_row(row.iter().map(|cell| printable(cell)));
    }
    for column in table.column_iter_mut() {
        column.set_padding((2, 0));
        if numbers.contains(&column.index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.lines().map(|line| line.trim_end().into()).collect()
}

/// `1,234`.
pub fn number(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

pub fn time(at: chrono::DateTime<chrono::Utc>) -> String {
    at.format("%Y-%m-%d %H:%M:%S UTC").to_string()
}
