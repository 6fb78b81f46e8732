//! Sums up a table's keys, so that a later pass can tell whether any has gone or come back.

use std::collections::{HashMap, HashSet};

use arrow_array::RecordBatch;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use skippr_error::Result;

use crate::Batch;
use crate::filter::incomparable;
use crate::progress::{CursorValue, RowHasher};

const BUCKETS: usize = 256;
/// Bounds the memory for the keys of one pass's rows, at about 20 MB.
const MAX_SEEN_KEYS: usize = 500_000;

/// A table's keys as they were last read. Its serde form is part of the state format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Census {
    pub columns: Vec<String>,
    /// The sink has no key but these. `None` until a sweep has made that so.
    pub keys: Option<KeyDigest>,
    pub floor: Option<CursorValue>,
    /// The keys of the rows below `floor`. Rows can only leave those, unless one comes back.
    pub below_floor: Buckets,
}

/// The count of some keys, and the sum of their hashes.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeyDigest(u64, u64);

impl KeyDigest {
    fn add(&mut self, hash: u64) {
        *self = Self(self.0 + 1, self.1.wrapping_add(hash));
    }
}

/// A short count and sum for each share of the keys, so that rows which leave one share do not hide
/// a row that joins another.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub(crate) struct Buckets(Vec<[u32; 2]>);

impl Default for Buckets {
    fn default() -> Self {
        Self(vec![[0; 2]; BUCKETS])
    }
}

impl From<Buckets> for String {
    fn from(mut buckets: Buckets) -> Self {
        while buckets.0.pop_if(|bucket| *bucket == [0; 2]).is_some() {}
        let bytes = buckets.0.as_flattened().iter().flat_map(|word| word.to_be_bytes());
        BASE64_STANDARD.encode(bytes.collect::<Vec<_>>())
    }
}

impl From<String> for Buckets {
    fn from(text: String) -> Self {
        let (bytes, mut buckets) =
            (BASE64_STANDARD.decode(text).unwrap_or_default(), Self::default());
        for (word, bytes) in buckets.0.as_flattened_mut().iter_mut().zip(bytes.as_chunks().0) {
            *word = u32::from_be_bytes(*bytes);
        }
        buckets
    }
}

impl Buckets {
    pub fn index_of(hash: u64) -> usize {
        (hash >> 32) as usize % BUCKETS
    }

    fn add(&mut self, hash: u64) {
        let [count, sum] = &mut self.0[Self::index_of(hash)];
        (*count, *sum) = (count.wrapping_add(1), sum.wrapping_add(hash as u32));
    }

    /// The buckets that surely have a key which they lacked in `earlier`.
    pub fn joined_since(&self, earlier: &Self) -> HashSet<usize> {
        let has_joined =
            |&at: &usize| self.0[at] != earlier.0[at] && self.0[at][0] >= earlier.0[at][0];
        (0..BUCKETS).filter(has_joined).collect()
    }

    /// Makes the next pass find that keys have joined these buckets.
    pub fn forget(&mut self, indexes: HashSet<usize>) {
        indexes.into_iter().for_each(|at| self.0[at] = [0; 2]);
    }
}

/// The hash of the values at `places`, for each row.
pub(crate) fn key_hashes(rows: &RecordBatch, places: &[usize]) -> Result<Vec<u64>> {
    let keys = rows.project(places).map_err(incomparable)?;
    let mut hasher = RowHasher::new(&keys).map_err(incomparable)?;
    Ok((0..keys.num_rows()).map(|row| hasher.hash(row, 0..places.len())).collect())
}

/// The keys of the rows that this pass has read. Any of them may be deleted before the keys are read.
pub(crate) struct SeenKeys {
    /// The indexes of the key's columns.
    pub places: Vec<usize>,
    /// By its hash, whether each has landed in this pass.
    has_landed: HashMap<u64, bool>,
    /// More have landed than there is room for.
    is_incomplete: bool,
}

impl SeenKeys {
    pub fn new(places: Vec<usize>) -> Self {
        Self { places, has_landed: HashMap::new(), is_incomplete: false }
    }

    /// `new` are those of the batch's rows that land.
    pub fn add(&mut self, batch: &Batch, new: &RecordBatch) -> Result<()> {
        self.is_incomplete |= new.num_rows() > MAX_SEEN_KEYS.saturating_sub(self.has_landed.len());
        if self.is_incomplete {
            return Ok(());
        }
        self.has_landed.extend(key_hashes(new, &self.places)?.into_iter().map(|hash| (hash, true)));
        if new.num_rows() < batch.rows.num_rows() && self.has_landed.len() < MAX_SEEN_KEYS / 2 {
            for hash in key_hashes(&batch.whole()?, &self.places)? {
                self.has_landed.entry(hash).or_insert(false);
            }
        }
        Ok(())
    }
}

/// One reading of a table's keys.
#[derive(Default)]
pub(crate) struct KeyCount {
    pub all: KeyDigest,
    /// Without those that have landed in this pass.
    others: KeyDigest,
    /// Those of the seen keys that are still there.
    found: HashSet<u64>,
    pub below_old_floor: Buckets,
    pub below_new_floor: Buckets,
}

impl KeyCount {
    pub fn add(&mut self, hash: u64, [is_below_old, is_below_new]: [bool; 2], seen: &SeenKeys) {
        self.all.add(hash);
        let has_landed = seen.has_landed.get(&hash).copied();
        self.found.extend(has_landed.map(|_| hash));
        if has_landed != Some(true) {
            self.others.add(hash);
        }
        if is_below_old {
            self.below_old_floor.add(hash);
        }
        if is_below_new {
            self.below_new_floor.add(hash);
        }
    }

    pub fn lacks_any_of(&self, seen: &SeenKeys) -> bool {
        self.found.len() < seen.has_landed.len()
    }

    /// Whether the sink surely has no other keys. That shows if the rows of this pass were all
    /// updates, or all inserts.
    pub fn covers(&self, earlier: &Census, seen: &SeenKeys) -> bool {
        !seen.is_incomplete
            && !self.lacks_any_of(seen)
            && earlier.keys.is_some_and(|keys| keys == self.all || keys == self.others)
    }
}
