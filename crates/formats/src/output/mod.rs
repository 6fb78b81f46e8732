//! Rows as text and as files.

mod csv;
mod files;
mod read_back;
pub(crate) mod scalars;
pub(crate) mod spelling;
mod values;

use arrow_array::RecordBatch;
use arrow_schema::ArrowError;

pub use csv::{Formulas, write_csv_header, write_csv_rows};
pub use files::{FileFormat, to_io};
pub use read_back::{read_foreign_parquet, read_json_lines};
pub use values::{Printer, write_json_string};

/// Appends one JSON object per row, with every column in it.
pub fn write_json_lines(batch: &RecordBatch, out: &mut Vec<u8>) -> Result<(), ArrowError> {
    let row = Printer::of_rows(batch)?;
    for at in 0..batch.num_rows() {
        row.json(at, out);
        out.push(b'\n');
    }
    Ok(())
}
pub use spelling::decimal as write_decimal;
