//! Rows as CSV. A null is an empty cell and empty text is `""`.

use arrow_array::RecordBatch;
use arrow_schema::{ArrowError, Schema};

use skippr_columnar::print::Printer;

/// What to do with text that a spreadsheet would run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Formulas {
    /// Put `'` before it, which spreadsheets take to mean text.
    Escape,
    Raw,
}

pub fn write_csv_header(schema: &Schema, out: &mut Vec<u8>) {
    for (index, field) in schema.fields().iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_cell(field.name().as_bytes(), out);
    }
    out.push(b'\n');
}

pub fn write_csv_rows(
    batch: &RecordBatch,
    formulas: Formulas,
    out: &mut Vec<u8>,
) -> Result<(), ArrowError> {
    let printers = Printer::of_columns(batch)?;
    let mut cell = Vec::new();
    for at in 0..batch.num_rows() {
        for (index, printer) in printers.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            if printer.is_null(at) {
                continue;
            }
            cell.clear();
            printer.text(at, &mut cell);
            if formulas == Formulas::Escape && printer.is_text() && needs_escape(&cell) {
                cell.insert(0, b'\'');
            }
            write_cell(&cell, out);
        }
        out.push(b'\n');
    }
    Ok(())
}

/// Text that looks escaped already gets one more mark, so that taking one off always restores it.
fn needs_escape(text: &[u8]) -> bool {
    text.iter().find(|&&byte| byte != b'\'').is_some_and(|first| b"=+-@\t\r".contains(first))
}

impl Formulas {
    /// The value of a cell that was written with this setting.
    pub(crate) fn restore(self, cell: &[u8]) -> &[u8] {
        let is_escaped = self == Formulas::Escape && cell.starts_with(b"'") && needs_escape(cell);
        &cell[usize::from(is_escaped)..]
    }
}

fn write_cell(text: &[u8], out: &mut Vec<u8>) {
    // Spreadsheets in many countries split on `;`, which could lay a formula bare.
    if !text.is_empty() && !text.iter().any(|byte| b",;\t\"\r\n".contains(byte)) {
        return out.extend_from_slice(text);
    }
    out.push(b'"');
    for &byte in text {
        if byte == b'"' {
            out.push(b'"');
        }
        out.push(byte);
    }
    out.push(b'"');
}
