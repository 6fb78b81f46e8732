//! A table's checkpoint. Its serde form is part of the state format.

use std::collections::{BTreeMap, HashMap};
use std::num::ParseIntError;

use arrow_array::RecordBatch;
use arrow_schema::ArrowError;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use skippr_columnar::print::Printer;
use xxhash_rust::xxh3::xxh3_64;

use crate::capture::Captured;
use crate::census::Census;
use crate::cursor::BOTTOM;
use crate::first_copy::CopyPlan;
use crate::witness::Witness;
use crate::{Column, Origin};

/// A value of a cursor. It is stored as text, since it may not fit in 64 bits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct CursorValue(pub i128);

impl CursorValue {
    pub fn of(value: i128) -> Option<Self> {
        (value != BOTTOM).then_some(Self(value))
    }

    pub fn value(mark: Option<Self>) -> i128 {
        mark.map_or(BOTTOM, |mark| mark.0)
    }
}

impl From<CursorValue> for String {
    fn from(mark: CursorValue) -> Self {
        mark.0.to_string()
    }
}

impl TryFrom<String> for CursorValue {
    type Error = ParseIntError;

    fn try_from(text: String) -> Result<Self, ParseIntError> {
        text.parse().map(Self)
    }
}

/// Every row below the floor has landed. Each other row that has landed is in `hashes` or `settled`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// The cursor's name and the kind of its values.
    pub cursor: Option<(String, String)>,
    pub floor: Option<CursorValue>,
    /// The columns that `hashes` cover.
    pub columns: Vec<String>,
    /// The hashes of the rows that land again if they change. `None` if there were too many.
    pub hashes: Option<Hashes>,
    /// The types of `columns`.
    #[serde(default)]
    pub types: Vec<String>,
    /// A hash of the SQL that was read.
    #[serde(default)]
    pub query: Option<String>,
    /// The columns that `keys` and `settled` cover: the cursor, and the primary key if there is one.
    #[serde(default)]
    pub key_columns: Vec<String>,
    /// Whether those columns tell any two rows apart.
    #[serde(default)]
    pub is_key_unique: bool,
    /// The key hashes of the rows in `hashes`, which identify them after other columns have
    /// changed.
    #[serde(default)]
    pub keys: Hashes,
    /// The key hashes of the rows that are read again only to find late rows among them.
    #[serde(default)]
    pub settled: Hashes,
    /// No transaction that began after the last scan can write a cursor value below this.
    #[serde(default)]
    pub frontier: Option<CursorValue>,
    /// Each open transaction that could write below the frontier, with the lowest value that it
    /// could write.
    #[serde(default)]
    pub held: BTreeMap<String, Option<CursorValue>>,
    /// `None` in state formats 1 and 2.
    #[serde(default)]
    pub origin: Option<Origin>,
    #[serde(default)]
    pub landmarks: Landmarks,
    /// Set for a table with no cursor that was already too large for `hashes` at its first load.
    #[serde(default)]
    pub first_load: Option<FirstLoad>,
    /// Set until the first copy of a large table is finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy: Option<CopyPlan>,
    /// Within a first copy, or a part of one: all the above holds only for this many of its ranges.
    #[serde(default)]
    pub finished_ranges: usize,
    /// Set where deleted rows are looked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub census: Option<Census>,
    /// Set while the table's changes come from the server's log, and not by a cursor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capture: Option<Captured>,
}

/// What a later pass checks, to be sure that the table has not been restored or refilled.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Landmarks {
    pub lowest: Option<CursorValue>,
    pub highest: Option<CursorValue>,
    /// An earlier highest value, for as long as the table stays below it.
    pub peak: Option<CursorValue>,
    /// The highest number that was read, if its row came after `highest` was measured.
    pub overshoot: Option<CursorValue>,
    pub counter: Option<CursorValue>,
    pub next_xid: Option<u64>,
    /// Sampled rows, by cursor value. Samples above the present highest value are kept, in case
    /// those values come back.
    pub witnesses: BTreeMap<CursorValue, Witness>,
}

/// Enough to tell the rows of the first load from later rows, once the user names a cursor.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct FirstLoad {
    pub rows: u64,
    /// The highest value of each column that could be a cursor.
    pub highest: BTreeMap<String, Option<CursorValue>>,
}

impl Progress {
    /// Whether `next` is not worth a commit. Writes to other tables are no reason for one.
    pub fn says_as_much_as(mut self, next: &Self) -> bool {
        let has_moved_on = self.landmarks.next_xid <= next.landmarks.next_xid;
        self.landmarks.next_xid = next.landmarks.next_xid;
        has_moved_on && self == *next
    }

    /// Whether the column `name` is gone from `columns`, or has a new type that prints its values
    /// differently.
    pub fn has_changed(&self, name: &str, columns: &[Column]) -> bool {
        let is_integer = |ty: &str| matches!(ty, "short" | "integer" | "long");
        let old = self.columns.iter().position(|old| old == name).and_then(|at| self.types.get(at));
        columns.iter().find(|column| column.name == name).is_none_or(|column| {
            let new = column.ty.to_string();
            old.is_some_and(|old| *old != new && !(is_integer(old) && is_integer(&new)))
        })
    }

    /// A column that keeps `hashes` from matching the rows that they were made of.
    pub fn changed_column(&self, columns: &[Column]) -> Option<&String> {
        self.columns.iter().find(|name| self.has_changed(name, columns))
    }
}

pub(crate) fn query_hash(sql: &str) -> String {
    format!("{:016x}", xxh3_64(sql.as_bytes()))
}

/// The indexes in `columns` of `names`. A name with no column is skipped.
pub(crate) fn places(names: &[String], columns: &[Column]) -> Vec<usize> {
    names.iter().filter_map(|name| columns.iter().position(|column| column.name == *name)).collect()
}

/// In base64, sorted hashes of eight bytes each. Two equal rows give the same hash twice.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hashes(String);

impl Hashes {
    pub fn of(hashes: impl Iterator<Item = u64>) -> Self {
        let mut hashes: Vec<[u8; 8]> = hashes.map(u64::to_be_bytes).collect();
        hashes.sort_unstable();
        Self(BASE64_STANDARD.encode(hashes.as_flattened()))
    }

    /// Adds to `counts` how often each hash occurs.
    pub fn count_into(&self, counts: &mut HashMap<u64, u32>) {
        for hash in BASE64_STANDARD.decode(&self.0).unwrap_or_default().as_chunks().0 {
            *counts.entry(u64::from_be_bytes(*hash)).or_default() += 1;
        }
    }
}

/// Takes the XXH3-64 of some of a row's values, as JSON prints them.
pub(crate) struct RowHasher<'a> {
    printers: Vec<Printer<'a>>,
    text: Vec<u8>,
}

impl<'a> RowHasher<'a> {
    pub fn new(rows: &'a RecordBatch) -> Result<Self, ArrowError> {
        Ok(Self { printers: Printer::of_columns(rows)?, text: Vec::new() })
    }

    pub fn hash(&mut self, row: usize, columns: impl IntoIterator<Item = usize>) -> u64 {
        self.text.clear();
        for column in columns {
            self.printers[column].json(row, &mut self.text);
            self.text.push(b',');
        }
        xxh3_64(&self.text)
    }
}
