//! Which of a topic's partitions have had messages. Messages have an order only within one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Default)]
pub(crate) struct Partitions {
    pub count: usize,
    used: BTreeSet<i32>,
}

impl Partitions {
    /// Takes the offsets that each partition has.
    pub fn survey(&mut self, bounds: &BTreeMap<i32, Range<i64>>) {
        self.count = bounds.len();
        self.used.extend(bounds.iter().filter(|(_, range)| range.end > 0).map(|(&at, _)| at));
    }

    /// A message may have come since the last survey.
    pub fn note_message(&mut self, partition: i32) {
        self.used.insert(partition);
    }

    /// If so, messages of one row that have no key may be in any of them.
    pub fn are_several_used(&self) -> bool {
        self.used.len() > 1
    }
}
