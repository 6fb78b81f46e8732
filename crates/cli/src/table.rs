//! Rows as a table for people.

use skippr_error::Result;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::terminal::{self, count, printable};

const WIDEST: usize = 80;
/// Columns are squeezed down to this before any is left out.
const NARROWEST: usize = 20;
const GAP: &str = "  ";

pub struct Heading {
    pub name: String,
    pub ty: String,
    pub is_number: bool,
}

struct Column {
    /// The name, the type, and then the values.
    cells: Vec<String>,
    width: usize,
    is_number: bool,
}

pub fn print(
    title: &str,
    headings: Vec<Heading>,
    rows: &[Vec<Option<String>>],
    total: u64,
) -> Result<()> {
    let column = |(index, heading): (usize, &Heading)| {
        let values =
            rows.iter().map(|row| printable(row[index].as_deref().unwrap_or("null")).into());
        let cells: Vec<String> = [&heading.name, &heading.ty]
            .map(|text| printable(text).into())
            .into_iter()
            .chain(values)
            .collect();
        let width = cells.iter().map(|cell| cell.width()).max().unwrap_or(0).min(WIDEST);
        Column { cells, width, is_number: heading.is_number }
    };
    let mut columns: Vec<Column> = headings.iter().enumerate().map(column).collect();
    if let Some((screen, _)) = terminal_size::terminal_size_of(std::io::stdout()) {
        fit(&mut columns, screen.0.into());
    }
    let join = |cell: &dyn Fn(&Column) -> String| {
        columns.iter().map(cell).collect::<Vec<_>>().join(GAP).trim_end().to_owned()
    };
    for line in 0..rows.len() + 2 {
        terminal::line(join(&|column| pad(&column.cells[line], column)))?;
        if line == 1 {
            terminal::line(join(&|column| "─".repeat(column.width)))?;
        }
    }
    let mut footer = format!("{title}: {}", count(total, "row"));
    if total > rows.len() as u64 {
        footer += &format!(
            ", {} not shown (--limit N)",
            indicatif::HumanCount(total - rows.len() as u64)
        );
    }
    if columns.len() < headings.len() {
        let hidden = count((headings.len() - columns.len()) as u64, "column");
        footer += &format!(", {hidden} not shown (--output jsonl)");
    }
    terminal::text(footer)
}

fn fit(columns: &mut Vec<Column>, screen: usize) {
    let needed = |columns: &[Column], cap: usize| {
        columns.iter().map(|column| column.width.min(cap) + GAP.len()).sum::<usize>() - GAP.len()
    };
    while columns.len() > 1 && needed(columns, NARROWEST) > screen {
        columns.pop();
    }
    let fits = |&cap: &usize| columns.is_empty() || needed(columns, cap) <= screen;
    let cap = (NARROWEST..=WIDEST).rev().find(fits).unwrap_or(NARROWEST);
    columns.iter_mut().for_each(|column| column.width = column.width.min(cap));
}

fn pad(text: &str, column: &Column) -> String {
    let mut room = column.width.saturating_sub(1) as isize;
    let fits = |letter: &char| {
        room -= letter.width().unwrap_or(0) as isize;
        room >= 0
    };
    let text = match text.width() > column.width {
        true => text.chars().take_while(fits).chain(['…']).collect(),
        false => text.to_owned(),
    };
    let space = " ".repeat(column.width.saturating_sub(text.width()));
    if column.is_number { space + &text } else { text + &space }
}
