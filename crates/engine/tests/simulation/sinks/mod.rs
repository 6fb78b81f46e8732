//! Sinks in memory: one that adds files, and one that has transactions.

mod database;
mod folder;

use arrow_array::RecordBatch;
use serde_json::Value;
use skippr_columnar::print::Printer;

pub use database::{Database, Trouble};
pub use folder::Folder;

/// Each row as a JSON object.
pub fn rows_of(batch: &RecordBatch) -> Vec<Value> {
    let printer = Printer::of_rows(batch).unwrap();
    let row = |index| {
        let mut text = Vec::new();
        printer.json(index, &mut text);
        serde_json::from_slice(&text).unwrap()
    };
    (0..batch.num_rows()).map(row).collect()
}

pub fn id_of(row: &Value) -> i64 {
    row["id"].as_i64().unwrap()
}
