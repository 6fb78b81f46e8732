//! What has come of decoding a dead letter again.

use std::collections::BTreeMap;

use arrow_array::RecordBatch;
use arrow_schema::ArrowError;
use serde_json::value::RawValue;
use skippr_columnar::print::Printer;
use skippr_connector::lineage::is_lineage;
use skippr_decode::{Chunk, Reason, Reject};
use xxhash_rust::xxh3::xxh3_128;

/// Of one letter's records in one namespace. As a rule a letter has just one record.
#[derive(Clone, Debug)]
pub(crate) struct Attempt {
    /// Which of the retry's letters it is.
    pub letter: usize,
    pub namespace: String,
    /// A [`row_digest`] for each row.
    pub rows: Vec<u128>,
    /// Under a merge, the [`keys`] of the rows.
    pub keys: Vec<String>,
    pub failures: Vec<Failure>,
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub reason: Reason,
    /// The record and its tags, if today's transform has been applied to all of it.
    pub transformed: Option<(Vec<u8>, Option<String>)>,
}

impl Attempt {
    pub fn new(
        letter: usize,
        namespace: &str,
        rows: &RecordBatch,
        primary_key: &[String],
        rejects: &[Reject],
        chunk: &Chunk,
    ) -> Result<Self, ArrowError> {
        let printer = Printer::of_rows(rows)?;
        let failure = |reject: &Reject| Failure {
            reason: reject.reason.clone(),
            transformed: reject
                .is_transformed()
                .then(|| (reject.record(chunk).into_owned(), reject.tags(chunk))),
        };
        Ok(Self {
            letter,
            namespace: namespace.into(),
            rows: (0..rows.num_rows())
                .map(|at| row_digest(printer.string(at).as_bytes()))
                .collect(),
            keys: if primary_key.is_empty() { Vec::new() } else { keys(rows, primary_key)? },
            failures: rejects.iter().map(failure).collect(),
        })
    }
}

/// Finds a row again among those that a sink has refused, whatever columns have been added since.
pub(crate) fn row_digest(json: &[u8]) -> u128 {
    let mut columns: BTreeMap<String, &RawValue> = serde_json::from_slice(json).unwrap_or_default();
    columns.retain(|name, value| value.get() != "null" && !is_lineage(name));
    xxh3_128(&serde_json::to_vec(&columns).unwrap_or_default())
}

/// Each row's key as text. `7` and `7.00` are one key, since its column may be about to widen.
pub(crate) fn keys(rows: &RecordBatch, primary_key: &[String]) -> Result<Vec<String>, ArrowError> {
    let (schema, mut keys) = (rows.schema(), vec![String::new(); rows.num_rows()]);
    for (at, field) in primary_key.iter().filter_map(|name| schema.column_with_name(name)) {
        let printer = Printer::new(field, rows.column(at))?;
        for (row, key) in keys.iter_mut().enumerate() {
            let text = printer.string(row);
            let has_decimals = field.data_type().is_numeric() && text.contains('.');
            *key +=
                if has_decimals { text.trim_end_matches('0').trim_end_matches('.') } else { &text };
            key.push('\0');
        }
    }
    Ok(keys)
}
