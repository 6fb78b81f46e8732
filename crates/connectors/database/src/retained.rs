//! The rows of one scan that the next checkpoint may have to remember.
//!
//! The floor rises as rows arrive, and ends above nearly all of a large table. So hashing is put
//! off, and most batches are dropped before they are ever hashed.

use std::collections::VecDeque;

use arrow_array::RecordBatch;
use arrow_schema::ArrowError;

use crate::progress::RowHasher;

const MAX_WAITING_BYTES: usize = 32 << 20;
/// Stands for a row with no cursor value, which is above any floor.
pub(crate) const NO_VALUE: i128 = i128::MAX;

#[derive(Clone)]
pub(crate) struct RetainedRow {
    pub value: i128,
    pub hash: u64,
    /// The hash of its key columns.
    pub key: u64,
}

#[derive(Clone)]
struct WaitingBatch {
    rows: RecordBatch,
    values: Vec<Option<i128>>,
    highest: i128,
    bytes: usize,
}

#[derive(Clone)]
pub(crate) struct Retained {
    key_columns: Vec<usize>,
    waiting: VecDeque<WaitingBatch>,
    hashed: Vec<RetainedRow>,
    /// How many hashed rows were left when those below the floor were last dropped.
    pruned_to: usize,
}

impl Retained {
    pub fn new(key_columns: Vec<usize>) -> Self {
        Self { key_columns, waiting: VecDeque::new(), hashed: Vec::new(), pruned_to: 0 }
    }

    /// `floor` must not be lower than in an earlier call.
    pub fn add(
        &mut self,
        rows: RecordBatch,
        values: Vec<Option<i128>>,
        floor: i128,
    ) -> Result<(), ArrowError> {
        let Some(highest) = values.iter().map(|value| value.unwrap_or(NO_VALUE)).max() else {
            return Ok(());
        };
        let bytes = rows.get_array_memory_size() + size_of_val(&values[..]);
        self.waiting.push_back(WaitingBatch { rows, values, highest, bytes });
        self.waiting.retain(|batch| batch.highest >= floor);
        while self.waiting.iter().map(|batch| batch.bytes).sum::<usize>() > MAX_WAITING_BYTES {
            self.hash_oldest(floor)?;
        }
        if self.hashed.len() > 2 * self.pruned_to {
            self.hashed.retain(|row| row.value >= floor);
            self.pruned_to = self.hashed.len();
        }
        Ok(())
    }

    /// Whether more than `count` rows have a value in this range, going by those hashed so far.
    pub fn has_more_than(&self, count: usize, values: std::ops::Range<i128>) -> bool {
        !values.is_empty()
            && self.hashed.len() > count
            && self.hashed.iter().filter(|row| values.contains(&row.value)).count() > count
    }

    pub fn count_from(&self, floor: i128) -> usize {
        let waiting = self.waiting.iter().flat_map(|batch| &batch.values);
        let values = waiting.map(|value| value.unwrap_or(NO_VALUE));
        values
            .chain(self.hashed.iter().map(|row| row.value))
            .filter(|&value| value >= floor)
            .count()
    }

    pub fn finish(mut self, floor: i128) -> Result<Vec<RetainedRow>, ArrowError> {
        while !self.waiting.is_empty() {
            self.hash_oldest(floor)?;
        }
        self.hashed.retain(|row| row.value >= floor);
        Ok(self.hashed)
    }

    fn hash_oldest(&mut self, floor: i128) -> Result<(), ArrowError> {
        let Some(WaitingBatch { rows, values, .. }) = self.waiting.pop_front() else {
            return Ok(());
        };
        let mut hasher = RowHasher::new(&rows)?;
        for (row, value) in values.iter().map(|value| value.unwrap_or(NO_VALUE)).enumerate() {
            if value >= floor {
                let (hash, key) = (
                    hasher.hash(row, 0..rows.num_columns()),
                    hasher.hash(row, self.key_columns.iter().copied()),
                );
                self.hashed.push(RetainedRow { value, hash, key });
            }
        }
        Ok(())
    }
}
