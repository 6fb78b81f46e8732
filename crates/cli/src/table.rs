//! Rows as a table for people.

use comfy_table::{CellAlignment, ColumnConstraint, Row, Table, TableStyle, Width};
use skippr_error::Result;

use crate::colour::{FAINT, STRONG, paint};
use crate::terminal::{self, count, printable};

const WIDEST: usize = 80;
/// Columns are squeezed down to this before any is left out.
const NARROWEST: usize = 20;
const GAP: usize = 2;
/// The library wraps all of a value before it keeps the first line, which is slow for a long one.
const LETTERS_PER_CELL: usize = 4 * WIDEST;

pub struct Heading {
    pub name: String,
    pub ty: String,
    pub is_number: bool,
}

impl Heading {
    /// `types` are for people.
    pub fn all_of(columns: &arrow_schema::Schema, types: &[String]) -> Vec<Self> {
        let heading = |(at, field): (usize, &arrow_schema::FieldRef)| Self {
            name: field.name().clone(),
            ty: types.get(at).cloned().unwrap_or_default(),
            is_number: field.data_type().is_numeric(),
        };
        columns.fields().iter().enumerate().map(heading).collect()
    }
}

pub fn print(
    title: &str,
    headings: Vec<Heading>,
    rows: &[Vec<Option<String>>],
    total: u64,
) -> Result<()> {
    let mut table = Table::new();
    // No cell holds this delimiter, so a long value is cut at the column's edge and not at a space.
    table.load_style(TableStyle::new()).set_delimiter('\0').set_truncation_indicator("…");
    table.add_row(row(headings.iter().map(|heading| &*heading.name)));
    table.add_row(row(headings.iter().map(|heading| &*heading.ty)));
    for values in rows {
        table.add_row(row(values.iter().map(|value| value.as_deref().unwrap_or("null"))));
    }
    let needed = table.column_max_content_widths();
    let mut widths: Vec<usize> = needed.into_iter().map(|width| WIDEST.min(width.into())).collect();
    if let Some((screen, _)) = terminal_size::terminal_size_of(std::io::stdout()) {
        fit(&mut widths, screen.0.into());
    }
    for (column, heading) in table.column_iter_mut().zip(&headings) {
        let fixed = |width: &usize| ColumnConstraint::Absolute(Width::Fixed((width + GAP) as u16));
        column.set_constraint(widths.get(column.index).map_or(ColumnConstraint::Hidden, fixed));
        column.set_padding((0, GAP as u16));
        if heading.is_number {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    // The library's rule would run through the gaps between the columns.
    let rule: Vec<String> = widths.iter().map(|&width| "─".repeat(width)).collect();
    for (number, line) in table.lines().enumerate() {
        let (line, out) = (line.trim_end(), &std::io::stdout());
        terminal::line(match number {
            0 => paint(line, STRONG, out),
            1 => paint(&format!("{line}\n{}", rule.join(&" ".repeat(GAP))), FAINT, out),
            _ => line.into(),
        })?;
    }
    let mut footer = format!("{title}: {}", count(total, "row"));
    if total > rows.len() as u64 {
        footer += &format!(
            ", {} not shown (--limit N)",
            indicatif::HumanCount(total - rows.len() as u64)
        );
    }
    if widths.len() < headings.len() {
        let hidden = count((headings.len() - widths.len()) as u64, "column");
        footer += &format!(", {hidden} not shown (--output jsonl)");
    }
    terminal::text(footer)
}

fn row<'a>(values: impl Iterator<Item = &'a str>) -> Row {
    let cell = |value| printable(value).chars().take(LETTERS_PER_CELL).collect::<String>();
    let mut row = Row::from(values.map(cell));
    row.max_height(1);
    row
}

/// Squeezes the widest columns, and drops the last ones if that is not enough.
fn fit(widths: &mut Vec<usize>, screen: usize) {
    let needed = |widths: &[usize], cap: usize| {
        widths.iter().map(|&width| width.min(cap) + GAP).sum::<usize>() - GAP
    };
    while widths.len() > 1 && needed(widths, NARROWEST) > screen {
        widths.pop();
    }
    let fits = |&cap: &usize| widths.is_empty() || needed(widths, cap) <= screen;
    let cap = (NARROWEST..=WIDEST).rev().find(fits).unwrap_or(NARROWEST);
    widths.iter_mut().for_each(|width| *width = cap.min(*width));
}
