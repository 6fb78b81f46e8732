//! Order-free sums of the rows in each bucket of the key space.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::table::Digests;

const ROWS_PER_BUCKET: u64 = 64;
const MAX_BUCKETS: u64 = 1 << 18;

/// The source's rows are added and the sink's are subtracted, so a bucket that is equal ends at 0.
pub(super) struct Sums(Vec<AtomicU64>);

impl Sums {
    pub fn for_rows(rows: u64) -> Self {
        let buckets = (rows / ROWS_PER_BUCKET).clamp(1, MAX_BUCKETS).next_power_of_two();
        Self((0..buckets).map(|_| AtomicU64::new(0)).collect())
    }

    fn bucket(&self, key: u64) -> &AtomicU64 {
        &self.0[key as usize & (self.0.len() - 1)]
    }

    pub fn add(&self, digests: &Digests) {
        for (key, row) in digests.keys.iter().zip(&digests.rows) {
            self.bucket(*key).fetch_add(*row, Relaxed);
        }
    }

    pub fn subtract(&self, digests: &Digests) {
        for (key, row) in digests.keys.iter().zip(&digests.rows) {
            self.bucket(*key).fetch_sub(*row, Relaxed);
        }
    }

    pub fn differs_at(&self, key: u64) -> bool {
        self.bucket(key).load(Relaxed) != 0
    }

    /// From 0 to 1.
    pub fn share_that_differs(&self) -> f64 {
        self.0.iter().filter(|sum| sum.load(Relaxed) != 0).count() as f64 / self.0.len() as f64
    }
}
