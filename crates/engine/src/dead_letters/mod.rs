//! The table of records that could not land.

mod attempt;
pub(crate) mod contexts;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use arrow_array::builder::{ArrayBuilder, Int64Builder, StringBuilder};
use arrow_array::{ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow_schema::ArrowError;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use skippr_columnar::arrow::{Columns, conform};
use skippr_columnar::print::Printer;
use skippr_decode::Reject;
use skippr_schema::{Field, Schema, Type};
use skippr_wal::{REPLACED_INPUT, State, TableId};
use xxhash_rust::xxh3::xxh3_128;

use skippr_connector::Piece;
use skippr_connector::lineage;

pub(crate) use attempt::{Attempt, Failure, keys, row_digest};
pub(crate) use contexts::{Context, ContextRow, EditRules, Edits};

pub(crate) const REFUSED: &str = "refused_by_sink";
pub(crate) const UNREADABLE_MESSAGE: &str = "unreadable_message";
/// A retry has found no record in the letter.
pub(crate) const NO_RECORD: &str = "no_record";
/// A retry has found that newer rows have taken the record's place, or may have.
pub(crate) const SUPERSEDED: &str = "superseded";
pub(crate) const POSSIBLY_SUPERSEDED: &str = "possibly_superseded";
/// Every `failure_code`.
pub(crate) const CODES: [&str; 23] = [
    "invalid_json",
    "invalid_xml",
    UNREADABLE_MESSAGE,
    "embedded_field",
    "no_record_field",
    "unfinished_record",
    "not_an_object",
    "invalid_encoding",
    "stray_quote",
    "surplus_cells",
    "missing_cells",
    "possible_total",
    "record_too_large",
    "too_deep",
    "too_many_columns",
    "too_many_namespaces",
    "type_mismatch",
    "null_key",
    "schema_change",
    REFUSED,
    NO_RECORD,
    SUPERSEDED,
    POSSIBLY_SUPERSEDED,
];
const FIELDS: [(&str, Type); 10] = [
    ("id", Type::String),
    ("namespace", Type::String),
    ("record", Type::String),
    ("error", Type::String),
    ("failure_code", Type::String),
    ("source_uri", Type::String),
    ("line", Type::Long),
    ("position", Type::Long),
    ("time", Type::Timestamp),
    ("record_base64", Type::String),
];

pub(crate) fn columns() -> &'static Arc<Columns> {
    static COLUMNS: LazyLock<Arc<Columns>> = LazyLock::new(|| {
        Columns::of(&Schema::new(FIELDS.map(|(name, ty)| Field::new(name, ty)).into())).into()
    });
    &COLUMNS
}

/// The schema of any table of the state.
pub(crate) fn schema_of<'s>(state: &'s State, table: &TableId) -> &'s Schema {
    match table {
        TableId::Rows(name) => &state.namespaces[name].schema,
        TableId::DeadLetters | TableId::Withheld => &columns().stored,
        TableId::LetterContexts => &contexts::columns().stored,
    }
}

fn new_id(input: &str, time: i64) -> String {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    let unique = format!("{input}\n{time}\n{}", SERIAL.fetch_add(1, Ordering::Relaxed));
    format!("{:032x}", xxh3_128(unique.as_bytes()))
}

/// The dead letters for rows that a sink refused. `inputs` has where each came from, or an empty
/// name if only `lineage` can tell.
pub(crate) fn of_refused<'c>(
    rows: &RecordBatch,
    namespace: &str,
    causes: impl Iterator<Item = &'c str>,
    inputs: impl Iterator<Item = String>,
    time: i64,
) -> Result<RecordBatch, ArrowError> {
    let count = rows.num_rows();
    let printer = Printer::of_rows(rows)?;
    let times = TimestampMicrosecondArray::from_value(time, count).with_timezone("UTC");
    let texts = [
        ("id", StringArray::from_iter_values((0..count).map(|_| new_id(namespace, time)))),
        ("namespace", StringArray::new_repeated(namespace, count)),
        ("record", StringArray::from_iter_values((0..count).map(|at| printer.string(at)))),
        ("error", StringArray::from_iter_values(causes)),
        ("failure_code", StringArray::new_repeated(REFUSED, count)),
    ];
    let inputs: StringArray = inputs
        .map(|name| Some(name).filter(|name| !name.is_empty() && *name != REPLACED_INPUT))
        .collect();
    let source = rows.column_by_name(lineage::SOURCE).cloned().unwrap_or(Arc::new(inputs));
    let known = texts.into_iter().map(|(name, texts)| (name, Arc::new(texts) as ArrayRef));
    let known = known.chain([("time", Arc::new(times) as ArrayRef), ("source_uri", source)]);
    conform(&RecordBatch::try_from_iter(known)?, &columns().arrow)
}

/// The dead letters of one piece.
pub(crate) struct DeadLetters<'a> {
    piece: &'a Piece,
    namespace: &'a str,
    /// A place in the chunk, with its line and its position in the input.
    counted: (usize, u64, u64),
    time: i64,
    /// `id`, `record`, `error`, `failure_code` and `record_base64`.
    texts: [StringBuilder; 5],
    lines: Int64Builder,
    positions: Int64Builder,
}

impl<'a> DeadLetters<'a> {
    /// `time` is in microseconds since 1970.
    pub fn new(piece: &'a Piece, namespace: &'a str, time: i64) -> Self {
        Self {
            piece,
            namespace,
            counted: (0, piece.chunk.line, piece.chunk.offset),
            time,
            texts: std::array::from_fn(|_| StringBuilder::with_capacity(0, 0)),
            lines: Int64Builder::with_capacity(0),
            positions: Int64Builder::with_capacity(0),
        }
    }

    /// Rejects come in input order. Returns the letter's id, and the line on which it starts.
    pub fn push(&mut self, reject: &Reject) -> (String, u64) {
        let Piece { input, chunk, .. } = self.piece;
        let passed = self.counted.0..reject.range.start;
        let line = self.counted.1.wrapping_add(chunk.lines_in(passed.clone()));
        let position = self.counted.2 + chunk.input_bytes_in(passed);
        self.counted = (reject.range.start, line, position);
        let raw = &*reject.record(chunk);

        let [id, record, error, code, base64] = &mut self.texts;
        let new_id = new_id(&input.name, self.time);
        id.append_value(&new_id);
        record.append_value(String::from_utf8_lossy(raw));
        error.append_value(reject.reason.to_string());
        code.append_value(reject.reason.code());
        // Text cannot hold these bytes, and they must not be lost.
        base64.append_option(str::from_utf8(raw).is_err().then(|| BASE64_STANDARD.encode(raw)));
        self.lines.append_value(line as i64);
        self.positions.append_value(position as i64);
        (new_id, line)
    }

    pub fn finish(mut self) -> Result<Option<RecordBatch>, ArrowError> {
        let (count, input) = (self.lines.len(), &self.piece.input);
        if count == 0 {
            return Ok(None);
        }
        let repeated = |text: &str| Arc::new(StringArray::new_repeated(text, count)) as ArrayRef;
        let [id, record, error, code, base64] =
            self.texts.map(|mut text| ArrayBuilder::finish(&mut text));
        let arrays = vec![
            id,
            repeated(self.namespace),
            record,
            error,
            code,
            repeated(&input.name),
            Arc::new(self.lines.finish()),
            Arc::new(self.positions.finish()),
            Arc::new(TimestampMicrosecondArray::from_value(self.time, count).with_timezone("UTC")),
            base64,
        ];
        RecordBatch::try_new(columns().arrow.clone(), arrays).map(Some)
    }
}
