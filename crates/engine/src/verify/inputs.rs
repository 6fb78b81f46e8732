//! What the log knows of the files that a table's rows came from.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use skippr_connector::Input;
use skippr_wal::{REPLACED_INPUT, TableQueue};

use crate::reload::Origins;

/// Numbers the names of inputs from 1, so that an entry of the evidence stays small.
#[derive(Default)]
pub(super) struct InputNumbers(Mutex<HashMap<String, u32>>);

impl InputNumbers {
    pub fn of(&self, name: &str) -> u32 {
        let mut numbers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let next = numbers.len() as u32 + 1;
        numbers.get(name).copied().unwrap_or_else(|| *numbers.entry(name.into()).or_insert(next))
    }

    pub fn names(&self) -> HashMap<u32, String> {
        let numbers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        numbers.iter().map(|(name, number)| (*number, name.clone())).collect()
    }
}

/// Of one table.
pub(super) struct InputAccount<'a> {
    origins: Origins,
    names: &'a HashMap<u32, String>,
    /// They have had rows, and are gone or rewritten.
    pub unread: BTreeSet<String>,
    /// The inputs that have had records which the audit did not see.
    doubtful: BTreeSet<String>,
    /// The two of those that landed last, from the last.
    latest: Vec<String>,
    /// At most this many of the sink's rows are of records that the audit did not see.
    pub unseen_rows: u64,
}

impl<'a> InputAccount<'a> {
    /// `audited` is `None` for a source whose inputs have no names.
    pub fn new(
        queue: &TableQueue,
        audited: Option<&HashMap<String, Arc<Input>>>,
        names: &'a HashMap<u32, String>,
    ) -> Self {
        let origins = Origins::of(queue);
        let (mut unread, mut doubtful, mut unseen_rows) = (BTreeSet::new(), BTreeSet::new(), 0);
        if let Some(audited) = audited {
            for (name, origin) in &origins.inputs {
                let input = audited.get(name);
                unread.extend(input.is_none().then(|| name.clone()));
                if input.is_none_or(|it| it.is_untracked || it.has_lost_records.load(Relaxed)) {
                    doubtful.insert(name.clone());
                    unseen_rows += origin.rows;
                }
            }
            unseen_rows += origins.unknown_rows + queue.delivered_inputs.rows_of(REPLACED_INPUT);
        }
        let mut latest = Vec::from_iter(doubtful.iter().cloned());
        latest.sort_by_key(|name| std::cmp::Reverse(origins.inputs[name].last));
        latest.truncate(2);
        Self { origins, names, unread, doubtful, latest, unseen_rows }
    }

    pub fn name(&self, number: u32) -> Option<&String> {
        self.names.get(&number)
    }

    /// Whether the audit may have missed some records that have landed from this input.
    pub fn is_doubtful(&self, name: &str) -> bool {
        self.doubtful.contains(name)
    }

    /// Whether all rows of the one input have landed before any of the other.
    pub fn is_before(&self, one: u32, other: u32) -> bool {
        let origin = |number| self.origins.inputs.get(self.name(number)?);
        origin(one).zip(origin(other)).is_some_and(|(one, other)| one.last < other.first)
    }

    /// Whether a record that the audit did not see may have landed after those of this input.
    pub fn may_be_overwritten(&self, number: u32) -> bool {
        let Some(name) = self.name(number) else { return false };
        let Some(origin) = self.origins.inputs.get(name) else { return self.unseen_rows > 0 };
        let latest = self.latest.iter().find(|other| *other != name);
        self.origins.unknown_rows > 0
            || latest.is_some_and(|other| self.origins.inputs[other].last >= origin.first)
    }
}
