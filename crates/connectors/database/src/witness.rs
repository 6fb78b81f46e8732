//! Witnesses are sampled rows. They show a later pass whether a value of a numeric cursor still
//! belongs to the same row.

use std::collections::BTreeSet;
use std::iter::successors;

use arrow_array::{Array, RecordBatch};
use serde::{Deserialize, Serialize};
use skippr_schema::Type;

use crate::Column;
use crate::progress::RowHasher;

/// How many of the lowest values are sampled, and how many of the highest.
const LOWEST: i128 = 4;
const HIGHEST: i128 = 12;
const MAX_STAMPS: usize = 4;

/// The values to sample. A restore loses the newest rows, so they thin out from the top down.
pub(crate) fn sample(lowest: i128, highest: i128) -> BTreeSet<i128> {
    let depths = successors(Some(HIGHEST), |depth| depth.checked_add(depth / 2)).take(48);
    let high = (0..HIGHEST).chain(depths).map(|depth| highest.saturating_sub(depth));
    let low = (0..LOWEST).map(|step| lowest.saturating_add(step));
    high.chain(low).filter(|value| (lowest..=highest).contains(value)).collect()
}

/// The hash of a row, followed by the hashes of its *stamps*: its timestamps and UUIDs. An update
/// tends to leave some stamp unchanged, and a different row is unlikely to share any.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Witness(String);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RowMatch {
    Same,
    /// The row has changed, but has kept a stamp.
    Updated,
    /// Nothing shows that it is the same row.
    Other,
}

impl Witness {
    /// The witness for the columns at `places` in one row. `hasher` must be over the same rows.
    pub fn of(
        hasher: &mut RowHasher,
        rows: &RecordBatch,
        row: usize,
        columns: &[Column],
        places: &[usize],
    ) -> Self {
        use Type::{Timestamp, TimestampNs, TimestampNtz, TimestampNtzNs, Uuid};
        let is_stamp = |&&at: &&usize| {
            matches!(columns[at].ty, Timestamp | TimestampNs | TimestampNtz | TimestampNtzNs | Uuid)
                && rows.column(at).is_valid(row)
        };
        let mut text = format!("{:016x}", hasher.hash(row, places.iter().copied()));
        for &at in places.iter().filter(is_stamp).take(MAX_STAMPS) {
            text += &format!(" {:08x}", hasher.hash(row, [at]) as u32);
        }
        Self(text)
    }

    pub fn likeness(&self, other: &Self) -> RowMatch {
        let (mut stamps, mut others) = (self.0.split(' '), other.0.split(' '));
        if stamps.next() == others.next() {
            RowMatch::Same
        } else if stamps.any(|stamp| others.clone().any(|other| other == stamp)) {
            RowMatch::Updated
        } else {
            RowMatch::Other
        }
    }
}
