//! One dead letter, out of its table and back into it.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampMicrosecondType};
use arrow_array::{
    Array, ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use arrow_schema::ArrowError;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use skippr_columnar::arrow::conform;
use skippr_decode::json::syntax::minified;
use skippr_decode::retagging;
use skippr_wal::{FORGOTTEN_INPUT, REPLACED_INPUT};

use crate::dead_letters::{ContextRow, columns};

#[derive(Clone)]
pub(super) struct Letter {
    pub id: String,
    pub namespace: String,
    pub record: Vec<u8>,
    pub error: String,
    pub code: String,
    pub source_uri: Option<String>,
    pub line: Option<i64>,
    pub position: Option<i64>,
    pub time: i64,
    pub place: Place,
    /// A letter from before format 3 has none.
    pub origin: Option<Origin>,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Place {
    /// The sink has it, or a load that is planned will bring it there.
    Sink,
    /// In the segment of this name.
    Waiting(Arc<str>),
    Withheld(Arc<str>),
}

/// What the WAL knows of a letter beyond its columns.
#[derive(Clone, Default)]
pub(super) struct Origin {
    pub row: ContextRow,
    /// The name that its input has now. It is empty for one that cannot be read again by itself.
    pub input: Arc<str>,
    /// Of two letters of one commit, the one that was read first has the lower rank.
    pub rank: usize,
}

impl Letter {
    pub fn all_in(batch: &RecordBatch, place: &Place) -> Result<Vec<Self>, ArrowError> {
        let batch = conform(batch, &columns().arrow)?;
        let letter = |at: usize| {
            let text = |name: &str| {
                let column = batch[name].as_string::<i32>();
                column.is_valid(at).then(|| column.value(at).to_owned())
            };
            let number = |name: &str| {
                let column = batch[name].as_primitive::<Int64Type>();
                column.is_valid(at).then(|| column.value(at))
            };
            let bytes = text("record_base64").filter(|text| !text.is_empty());
            let bytes = bytes.and_then(|text| BASE64_STANDARD.decode(text).ok());
            Self {
                id: text("id").unwrap_or_default(),
                namespace: text("namespace").unwrap_or_default(),
                record: bytes.or_else(|| text("record").map(Into::into)).unwrap_or_default(),
                error: text("error").unwrap_or_default(),
                code: text("failure_code").unwrap_or_default(),
                source_uri: text("source_uri"),
                line: number("line"),
                position: number("position"),
                time: batch["time"].as_primitive::<TimestampMicrosecondType>().value(at),
                place: place.clone(),
                origin: None,
            }
        };
        Ok((0..batch.num_rows()).map(letter).collect())
    }

    pub fn to_batch(letters: &[&Self]) -> Result<RecordBatch, ArrowError> {
        let texts = |text: fn(&Self) -> Option<String>| {
            Arc::new(StringArray::from_iter(letters.iter().map(|letter| text(letter)))) as ArrayRef
        };
        let numbers = |number: fn(&Self) -> Option<i64>| {
            Arc::new(Int64Array::from_iter(letters.iter().map(|letter| number(letter)))) as ArrayRef
        };
        let times = letters.iter().map(|letter| letter.time);
        let arrays = vec![
            texts(|letter| Some(letter.id.clone())),
            texts(|letter| Some(letter.namespace.clone())),
            texts(|letter| Some(String::from_utf8_lossy(&letter.record).into())),
            texts(|letter| Some(letter.error.clone())),
            texts(|letter| Some(letter.code.clone())),
            texts(|letter| letter.source_uri.clone()),
            numbers(|letter| letter.line),
            numbers(|letter| letter.position),
            Arc::new(TimestampMicrosecondArray::from_iter_values(times).with_timezone("UTC")),
            texts(Self::base64),
        ];
        RecordBatch::try_new(columns().arrow.clone(), arrays)
    }

    /// Its record, if text cannot hold that.
    pub fn base64(&self) -> Option<String> {
        str::from_utf8(&self.record).is_err().then(|| BASE64_STANDARD.encode(&self.record))
    }

    /// Values that stay as they were keep their types.
    pub fn correct(&mut self, record: &[u8]) {
        let old = std::mem::replace(&mut self.record, record.into());
        let Some(tags) = self.origin.as_mut().map(|origin| &mut origin.row.tags) else { return };
        let tagged = tags.take().and_then(|tags| retagging::with_tags(&old, &tags));
        if let Some(tagged) = tagged.filter(|_| retagging::check(record).is_ok()) {
            let (json, mut new) = (minified(record), Vec::new());
            retagging::carry_over(&tagged, &json, &mut new);
            (*tags, self.record) = (retagging::tags_of(&new), json);
        }
    }

    pub fn is_withheld(&self) -> bool {
        matches!(self.place, Place::Withheld(_))
    }

    /// Whether `replace_file` has replaced the version of the file that it is from.
    pub fn is_superseded(&self) -> bool {
        self.origin.as_ref().is_some_and(|origin| &*origin.input == REPLACED_INPUT)
    }

    /// The name of its input, which may have been renamed since.
    pub fn input(&self) -> Option<&str> {
        let now = self.origin.as_ref().map(|origin| &*origin.input);
        now.filter(|name| !["", FORGOTTEN_INPUT, REPLACED_INPUT].contains(name))
            .or(self.source_uri.as_deref())
    }
}
