//! Remembers records by their hashes, so that each lands once however often it is read.
//!
//! A record is met again in the next sync if it is at or above the floor, in a further pass, after
//! a kill, and on the next page if an insert has pushed it there.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::page::Record;

/// Bounds the memory of a listing, and its checkpoint.
pub(crate) const MAX_REMEMBERED: usize = 1_000_000;
/// Of records that have gone. One that comes back unchanged has landed already.
const MAX_ABSENT: usize = 100_000;
/// Stands for no cursor value. Such a record is above any floor.
const NO_VALUE: i64 = i64::MAX;

/// One record as a pass has met it.
#[derive(Clone, Copy)]
pub(crate) struct Sighting {
    pub hash: u64,
    pub key: Option<u64>,
    pub value: i64,
    pub page: u64,
}

impl Sighting {
    pub fn new(record: &Record, page: u64) -> Self {
        Self { hash: record.hash, key: record.key, value: record.value.unwrap_or(NO_VALUE), page }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// It is to land, and no earlier pass has met its key.
    New,
    /// It is to land, as another version of a record that this reading has met.
    Changed,
    Landed,
    /// An earlier page of this pass had it.
    Repeated,
    /// This reading has met its key with other content and the same cursor value. If that was a
    /// change, the next sync lands it. If the key is not unique, a further pass shows that.
    Held,
}

/// What is left to know of a listing with too many records to remember. Part of the state format.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Census {
    pub count: u64,
    /// Of their hashes.
    pub sum: u64,
}

#[derive(Default)]
struct Entry {
    /// Of equal records, some may have landed and others not.
    landed: u32,
    /// How many this pass has met, and on which page it met the last.
    met: u32,
    page: u64,
    /// Set once any pass of this reading has met it.
    value: Option<i64>,
    /// The hash of its key, or 0.
    key: u64,
    /// Its place in the checkpoint, where those that have gone longest ago come last.
    place: usize,
}

#[derive(Clone, Copy)]
struct KeySighting {
    pass: u32,
    page: u64,
    value: i64,
    has_landed: bool,
}

/// For one reading of a listing, which is one pass or several.
#[derive(Default)]
pub(crate) struct Ledger {
    /// A merge can take a record again, but must end with each key's latest version.
    merges: bool,
    entries: HashMap<u64, Entry>,
    keys: HashMap<u64, KeySighting>,
    landed_at_start: usize,
    pass: u32,
    /// One page has had a key twice, so keys tell nothing.
    has_shared_keys: bool,
    /// The sightings of this pass that no checkpoint has yet.
    pub journal: Vec<Sighting>,
    /// How many sightings of this pass are remembered.
    remembered: usize,
    /// It has forgotten records, so they cannot be read again.
    pub is_incomplete: bool,
    /// A key of this pass has come again on a later page.
    pub has_moved: bool,
    pub census: Census,
}

impl Ledger {
    /// `landed` is as [`Ledger::settled`] has given it.
    pub fn new(landed: &[u64], merges: bool) -> Self {
        let mut entries = HashMap::<u64, Entry>::with_capacity(landed.len() / 2);
        for (place, &[hash, key]) in landed.as_chunks().0.iter().enumerate() {
            entries.entry(hash).or_insert(Entry { key, place, ..Entry::default() }).landed += 1;
        }
        Self { merges, entries, landed_at_start: landed.len() / 2, ..Self::default() }
    }

    /// A record that was known by one hash now has another.
    pub fn rename(&mut self, former: u64, hash: u64) {
        if let Some(entry) = self.entries.remove(&former) {
            self.entries.entry(hash).or_insert(entry);
        }
    }

    /// With `may_hold`, a further pass will follow if the verdict is [`Verdict::Held`].
    pub fn meet(&mut self, seen: Sighting, may_hold: bool) -> Verdict {
        let earlier = seen.key.and_then(|key| self.keys.get(&key)).copied();
        let in_pass = earlier.filter(|earlier| earlier.pass == self.pass);
        self.has_shared_keys |= !self.merges && in_pass.is_some_and(|it| it.page == seen.page);
        let is_moved = !self.has_shared_keys && in_pass.is_some_and(|it| it.page != seen.page);
        self.has_moved |= is_moved;
        let entry = self.entries.get(&seen.hash);
        let is_known = entry.is_some_and(|entry| entry.landed > entry.met);
        let is_held = !self.merges
            && !self.has_shared_keys
            && earlier.is_some_and(|it| it.value == seen.value && (in_pass.is_none() || may_hold));
        let verdict = match earlier {
            _ if is_moved && entry.is_some_and(|it| it.met > 0 && it.page != seen.page) => {
                return Verdict::Repeated;
            }
            // The reply has an older version after a newer one, which must win.
            Some(earlier)
                if self.merges && seen.value < earlier.value && earlier.value != NO_VALUE =>
            {
                return Verdict::Landed;
            }
            Some(earlier) if self.merges && earlier.has_landed && in_pass.is_some() => {
                Verdict::Changed
            }
            _ if is_known => Verdict::Landed,
            _ if is_held => Verdict::Held,
            Some(_) => Verdict::Changed,
            None => Verdict::New,
        };
        if let Some(key) = seen.key {
            let has_landed = matches!(verdict, Verdict::New | Verdict::Changed);
            self.keys.insert(
                key,
                KeySighting { pass: self.pass, page: seen.page, value: seen.value, has_landed },
            );
        }
        if verdict != Verdict::Held {
            let entry = self.entries.entry(seen.hash).or_default();
            (entry.met, entry.page, entry.value) = (entry.met + 1, seen.page, Some(seen.value));
            (entry.landed, entry.key) = (entry.landed.max(entry.met), seen.key.unwrap_or(0));
            self.census = Census {
                count: self.census.count + 1,
                sum: self.census.sum.wrapping_add(seen.hash),
            };
            self.journal.extend((!self.is_incomplete).then_some(seen));
            self.remembered += 1;
        }
        verdict
    }

    pub fn start_pass(&mut self) {
        // A version that was not met may have been overwritten, and must land again if it returns.
        self.entries.retain(|_, entry| !self.merges || entry.met > 0);
        self.entries.values_mut().for_each(|entry| entry.met = 0);
        self.journal.clear();
        (self.pass, self.remembered, self.has_moved, self.census) =
            (self.pass + 1, 0, false, Census::default());
    }

    pub fn is_full(&self) -> bool {
        self.remembered > MAX_REMEMBERED
    }

    /// Forgets what it has met, but for the records from `floor` on. Returns whether that has made room.
    pub fn forget_below(&mut self, floor: Option<i64>) -> bool {
        let is_needed =
            |entry: &Entry| entry.value.zip(floor).is_some_and(|(value, floor)| value >= floor);
        self.entries.retain(|_, entry| entry.met < entry.landed || is_needed(entry));
        (self.keys, self.journal, self.is_incomplete) = (HashMap::new(), Vec::new(), true);
        self.remembered = self.entries.values().map(|entry| entry.met as usize).sum();
        self.remembered < MAX_REMEMBERED / 10 * 9
    }

    /// The cursor value that only `rank` records of this pass lie above.
    pub fn value_at_rank(&self, rank: usize) -> Option<i64> {
        let met =
            self.entries.values().filter(|entry| entry.met > 0).filter_map(|entry| entry.value);
        let mut values: Vec<_> = met.filter(|value| *value != NO_VALUE).collect();
        (rank < values.len()).then(|| *values.select_nth_unstable_by(rank, |a, b| b.cmp(a)).1)
    }

    /// Whether a record that had landed and has no key has not been met, and so would be forgotten.
    pub fn has_missing(&self) -> bool {
        self.entries.values().any(|entry| entry.value.is_none() && entry.key == 0)
    }

    /// How many records an earlier pass has met, and this one has not.
    pub fn count_passed_over(&self) -> u64 {
        self.entries.values().filter(|entry| entry.value.is_some() && entry.met == 0).count() as u64
    }

    /// As [`Ledger::settled`], with all records that count as landed while the reading is unfinished.
    pub fn known(&self) -> Vec<u64> {
        self.listed(|entry| if self.merges { entry.met } else { entry.landed })
    }

    /// As [`Ledger::known`], without the versions that another has followed.
    pub fn known_after_pass(&self) -> Vec<u64> {
        self.listed(|entry| match entry.value {
            _ if self.merges => entry.met,
            None if !self.has_shared_keys && self.keys.contains_key(&entry.key) => 0,
            _ => entry.landed,
        })
    }

    /// The records that the next reading needs, which starts at `floor`: the hash of each, and of its key.
    pub fn settled(&self, floor: Option<i64>) -> Vec<u64> {
        // A version that another has followed must land again if it returns. With no key, that
        // looks the same as a record that has gone, unless the reply was empty.
        let has_gone = |key: u64| {
            if key == 0 { self.census.count == 0 } else { !self.keys.contains_key(&key) }
        };
        self.listed(|entry| match entry.value {
            None if !self.merges && !self.is_incomplete && has_gone(entry.key) => entry.landed,
            value if value.is_none() || value < floor => 0,
            _ if entry.met == 0 && !self.merges => entry.landed,
            _ => entry.met,
        })
    }

    fn listed(&self, count: impl Fn(&Entry) -> u32) -> Vec<u64> {
        let each = self.entries.iter().flat_map(|(hash, entry)| {
            let absent_since = entry.value.is_none().then_some(entry.place);
            std::iter::repeat_n((absent_since, *hash, entry.key), count(entry) as usize)
        });
        let mut records: Vec<_> = each.collect();
        records.sort_unstable();
        // Those that have just gone are all kept, since a faulty reply may have left them out.
        let present = records.partition_point(|(absent_since, ..)| absent_since.is_none());
        records.truncate((present + MAX_ABSENT).max(self.landed_at_start));
        records.into_iter().flat_map(|(_, hash, key)| [hash, key]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each record is its key and its content, and the key 0 is none. Returns the contents that land.
    fn read(ledger: &mut Ledger, pages: &[&[(u64, u64)]], may_hold: bool) -> Vec<u64> {
        let mut landed = Vec::new();
        for (page, &(key, hash)) in
            pages.iter().zip(1..).flat_map(|(all, page)| all.iter().map(move |it| (page, it)))
        {
            let seen =
                Sighting { hash, key: Some(key).filter(|key| *key > 0), value: NO_VALUE, page };
            landed.extend(
                matches!(ledger.meet(seen, may_hold), Verdict::New | Verdict::Changed)
                    .then_some(hash),
            );
        }
        landed
    }

    #[test]
    fn equal_records_count_each_unless_a_key_shows_that_one_was_pushed_on() {
        let mut ledger = Ledger::new(&[7, 0], false);
        assert_eq!(read(&mut ledger, &[&[(0, 7), (1, 10)], &[(1, 10), (0, 7)]], true), [10, 7]);
        assert_eq!(ledger.settled(None), [7, 0, 7, 0, 10, 1]);
    }

    #[test]
    fn further_pass_tells_a_changed_record_from_a_key_that_is_not_unique() {
        let mut ledger = Ledger::new(&[], false);
        assert_eq!(read(&mut ledger, &[&[(1, 10), (2, 20)], &[(1, 11), (2, 21)]], true), [10, 20]);
        ledger.start_pass();
        assert_eq!(read(&mut ledger, &[&[(2, 20)], &[(1, 11), (2, 21)]], false), [21]);
        assert_eq!(ledger.settled(None), [10, 1, 20, 2, 21, 2]);
    }

    #[test]
    fn merge_ends_with_the_version_that_came_last() {
        let mut ledger = Ledger::new(&[11, 1], true);
        assert_eq!(read(&mut ledger, &[&[(1, 10), (1, 11)]], true), [10, 11]);
        let mut ledger = Ledger::new(&ledger.settled(None), true);
        assert!(read(&mut ledger, &[&[(1, 10), (1, 11)]], true).is_empty());
    }
}
