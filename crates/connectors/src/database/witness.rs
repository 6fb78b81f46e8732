//! Witnesses are a sample of a table's rows, by which a later sync sees whether a number of its
//! cursor still stands for the same row.

use std::collections::BTreeSet;
use std::iter::successors;

use arrow_array::{Array, RecordBatch};
use serde::{Deserialize, Serialize};
use skippr_schema::Type;

use super::Column;
use super::progress::RowHasher;

/// How many of the lowest values are sampled, and how many of the highest.
const LOWEST: i128 = 4;
const HIGHEST: i128 = 12;
const MAX_STAMPS: usize = 4;

/// The values to sample. A restore loses the newest rows, so they thin out from the top down.
pub(super) fn sample(lowest: i128, highest: i128) -> BTreeSet<i128> {
    let depths = successors(Some(HIGHEST), |depth| depth.checked_add(depth / 2)).take(48);
    let high = (0..HIGHEST).chain(depths).map(|depth| highest.saturating_sub(depth));
    let low = (0..LOWEST).map(|step| lowest.saturating_add(step));
    high.chain(low).filter(|value| (lowest..=highest).contains(value)).collect()
}

/// The hash of a row, and after it those of its stamps: its timestamps and UUIDs. An update tends to
/// leave one of those alone, and another row is unlikely to have it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Witness(String);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Likeness {
    Same,
    /// It has changed, but has kept a stamp.
    Updated,
    /// Nothing shows that it is the same row.
    Other,
}

impl Witness {
    /// Of the values at `places` in a row of `rows`, which `hasher` hashes.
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

    pub fn likeness(&self, other: &Self) -> Likeness {
        let (mut own, mut others) = (self.0.split(' '), other.0.split(' '));
        if own.next() == others.next() {
            Likeness::Same
        } else if own.any(|stamp| others.clone().any(|other| other == stamp)) {
            Likeness::Updated
        } else {
            Likeness::Other
        }
    }
}
