//! Prints Arrow values exactly: as JSON, as plain text, or as JSON with [`tags`].

mod scalars;
pub mod spelling;
pub mod tags;
mod values;

use arrow_array::RecordBatch;
use arrow_schema::ArrowError;

pub use scalars::{INT96, INTERVAL, PARQUET_TYPE, int96_nanos};
pub use values::{Printer, WriteJson};

use crate::scan::{self, below, equal};

/// Appends one JSON object per row, with every column in it.
pub fn write_json_lines(batch: &RecordBatch, out: &mut Vec<u8>) -> Result<(), ArrowError> {
    let row = Printer::of_rows(batch)?;
    for at in 0..batch.num_rows() {
        row.json(at, out);
        out.push(b'\n');
    }
    Ok(())
}

/// Appends `text` in quotes. Bytes that are not UTF-8 stay as they are, for their record's dead letter.
#[inline]
pub fn write_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    // A vector would need a padded copy of a short text, which costs more than this.
    let is_plain = |all, &byte: &u8| all & (byte >= 32) & (byte != b'"') & (byte != b'\\');
    if text.len() < 16 && text.iter().fold(true, is_plain) {
        out.extend_from_slice(text);
        return out.push(b'"');
    }
    let mut at = 0;
    loop {
        let next =
            scan::find(text, at, |word| equal(word, b'"') | equal(word, b'\\') | below(word, 32));
        out.extend_from_slice(&text[at..next]);
        match text.get(next) {
            None => return out.push(b'"'),
            Some(&same @ (b'"' | b'\\')) => out.extend([b'\\', same]),
            Some(&control @ (8..=10 | 12 | 13)) => {
                out.extend([b'\\', b"btn fr"[usize::from(control - 8)]])
            }
            Some(control) => out.extend(format!("\\u{control:04x}").bytes()),
        }
        at = next + 1;
    }
}

/// Ends a JSON container whose entries each have a comma after them.
#[inline]
pub fn close(bracket: u8, out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}
