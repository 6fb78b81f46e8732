//! A table's checkpoint. Its serde form is part of the state format.

use std::collections::{BTreeMap, HashMap};
use std::num::ParseIntError;

use arrow_array::RecordBatch;
use arrow_schema::ArrowError;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use skippr_formats::output::Printer;
use xxhash_rust::xxh3::xxh3_64;

use super::cursor::BOTTOM;
use super::witness::Witness;
use super::{Column, Origin};

/// A value of a cursor. It is stored as text, since it may not fit in 64 bits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct Mark(pub i128);

impl Mark {
    pub fn of(value: i128) -> Option<Self> {
        (value != BOTTOM).then_some(Self(value))
    }

    pub fn value(mark: Option<Self>) -> i128 {
        mark.map_or(BOTTOM, |mark| mark.0)
    }
}

impl From<Mark> for String {
    fn from(mark: Mark) -> Self {
        mark.0.to_string()
    }
}

impl TryFrom<String> for Mark {
    type Error = ParseIntError;

    fn try_from(text: String) -> Result<Self, ParseIntError> {
        text.parse().map(Self)
    }
}

/// Every row below the floor has landed. Each other row that has landed is in `hashes` or `settled`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress {
    /// The cursor's name and the kind of its values.
    pub cursor: Option<(String, String)>,
    pub floor: Option<Mark>,
    /// The columns that `hashes` cover.
    pub columns: Vec<String>,
    /// Of the rows that land again if they change. Absent if there were too many.
    pub hashes: Option<Hashes>,
    /// Of those columns.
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
    /// Of the same rows as `hashes`, to know them by when other columns have changed.
    #[serde(default)]
    pub keys: Hashes,
    /// Of the rows that are read again only to find late ones among them.
    #[serde(default)]
    pub settled: Hashes,
    /// No transaction that began after the last reading can write below this.
    #[serde(default)]
    pub frontier: Option<Mark>,
    /// The transactions that were open and could write below the frontier, and how far below.
    #[serde(default)]
    pub held: BTreeMap<String, Option<Mark>>,
    /// Absent in the formats 1 and 2.
    #[serde(default)]
    pub origin: Option<Origin>,
    #[serde(default)]
    pub landmarks: Landmarks,
    /// Of a table with no cursor that was too large for `hashes` from the start.
    #[serde(default)]
    pub first_load: Option<FirstLoad>,
}

/// What a later sync looks for, to be sure that the table has only moved on.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Landmarks {
    pub lowest: Option<Mark>,
    pub highest: Option<Mark>,
    /// An earlier highest value, for as long as the table stays below it.
    pub peak: Option<Mark>,
    /// The highest number that was read, if its row came after `highest` was measured.
    pub overshoot: Option<Mark>,
    pub counter: Option<Mark>,
    pub next_xid: Option<u64>,
    /// Some of the rows, by their cursor's value. Those that have gone from the top are kept.
    pub witnesses: BTreeMap<Mark, Witness>,
}

/// Enough to tell those rows from later ones, once a cursor is named.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct FirstLoad {
    pub rows: u64,
    /// The highest value of each column that could be a cursor.
    pub highest: BTreeMap<String, Option<Mark>>,
}

impl Progress {
    /// Whether a column that it knows is gone from `columns`, or now prints its values otherwise.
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

pub(super) fn query_hash(sql: &str) -> String {
    format!("{:016x}", xxh3_64(sql.as_bytes()))
}

/// The places in `columns` of those among `names` that it has.
pub(super) fn places(names: &[String], columns: &[Column]) -> Vec<usize> {
    names.iter().filter_map(|name| columns.iter().position(|column| column.name == *name)).collect()
}

/// In base64, sorted hashes of eight bytes each. Two equal rows give the same hash twice.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Hashes(String);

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
pub(super) struct RowHasher<'a> {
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
