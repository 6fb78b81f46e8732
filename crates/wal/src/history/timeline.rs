//! Counts over time, which do not depend on how long runs last or how many there are.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

/// Each map has only the slots in which something happened, by their start in seconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timeline {
    /// For three hours.
    pub minutes: BTreeMap<i64, Slot>,
    /// For eight days.
    pub hours: BTreeMap<i64, Slot>,
    /// For 400 days.
    pub days: BTreeMap<i64, Slot>,
}

/// It is stored as a list, since there are hundreds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[u64; 3]", into = "[u64; 3]")]
pub struct Slot {
    pub rows: u64,
    pub dead_letters: u64,
    /// Errors, and runs that were interrupted.
    pub failures: u64,
}

impl From<[u64; 3]> for Slot {
    fn from([rows, dead_letters, failures]: [u64; 3]) -> Self {
        Self { rows, dead_letters, failures }
    }
}

impl From<Slot> for [u64; 3] {
    fn from(slot: Slot) -> Self {
        [slot.rows, slot.dead_letters, slot.failures]
    }
}

impl Timeline {
    /// `refused_rows` have been counted before, and are taken back from the latest slots.
    pub(super) fn add(&mut self, at: DateTime<Utc>, more: Slot, refused_rows: u64) {
        if more == Slot::default() {
            return;
        }
        let tiers = [
            (&mut self.minutes, 60, 180),
            (&mut self.hours, 3_600, 192),
            (&mut self.days, 86_400, 400),
        ];
        for (slots, seconds, most) in tiers {
            let slot = slots.entry(at.timestamp().div_euclid(seconds) * seconds).or_default();
            slot.rows += more.rows;
            slot.dead_letters += more.dead_letters;
            slot.failures += more.failures;
            let mut left = refused_rows;
            for slot in slots.values_mut().rev().take_while(|_| refused_rows > 0) {
                let taken = left.min(slot.rows);
                (slot.rows, left) = (slot.rows - taken, left - taken);
            }
            if slots.len() > most {
                slots.pop_first();
            }
        }
    }
}
