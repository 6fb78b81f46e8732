//! The counts of one commit, or of a whole run.

use std::collections::{BTreeMap, BTreeSet};

use skippr_error::Error;
use skippr_wal::RunCounts;

use crate::dead_letters::Attempt;

/// Of one commit. The summary still counts every skipped row.
const MAX_WARNINGS: usize = 20;

#[derive(Clone, Debug, Default)]
pub(crate) struct IngestCounts {
    pub rows: BTreeMap<String, u64>,
    /// How many of those are deletes that came with nothing but their key.
    pub bare_deletes: u64,
    /// The namespaces whose changes include a present, and those whose changes include a read.
    pub with_presents: BTreeSet<String>,
    pub read_whole: BTreeSet<String>,
    pub dead_letters: BTreeMap<&'static str, u64>,
    pub repairs: BTreeMap<&'static str, u64>,
    /// The dead letters and the repairs again, by namespace, for the history.
    pub by_table: BTreeMap<String, RunCounts>,
    pub guesses: BTreeMap<&'static str, u64>,
    /// Of rows that are no records, and of cells that are in doubt.
    pub warnings: Vec<String>,
    pub tombstones: u64,
    /// Of the records' text.
    pub bytes: u64,
    /// The place and the reason of the first dead letter.
    pub first_dead_letter: Option<String>,
    /// Why these rows must not be committed, such as a record that breaks `on_schema_change: fail`.
    pub breach: Option<Error>,
    /// The first namespace with a change that cannot land.
    pub unfit_table: Option<String>,
    /// Of dead letters that were decoded again. Those that fail are only here, and in no file.
    pub attempts: Vec<Attempt>,
}

impl IngestCounts {
    pub fn add(&mut self, later: IngestCounts) {
        fn sum<K: Ord>(totals: &mut BTreeMap<K, u64>, more: BTreeMap<K, u64>) {
            for (key, count) in more.into_iter().filter(|&(_, count)| count > 0) {
                *totals.entry(key).or_default() += count;
            }
        }
        sum(&mut self.rows, later.rows);
        sum(&mut self.dead_letters, later.dead_letters);
        sum(&mut self.repairs, later.repairs);
        sum(&mut self.guesses, later.guesses);
        for (namespace, counts) in later.by_table {
            self.by_table.entry(namespace).or_default().add(&counts);
        }
        later.warnings.into_iter().for_each(|warning| self.warn(warning));
        self.bare_deletes += later.bare_deletes;
        self.with_presents.extend(later.with_presents);
        self.read_whole.extend(later.read_whole);
        self.tombstones += later.tombstones;
        self.bytes += later.bytes;
        self.attempts.extend(later.attempts);
        self.first_dead_letter = self.first_dead_letter.take().or(later.first_dead_letter);
        self.breach = self.breach.take().or(later.breach);
        self.unfit_table = self.unfit_table.take().or(later.unfit_table);
    }

    /// Says that all dead letters and repairs so far are of this namespace.
    pub fn assign_to(&mut self, namespace: &str) {
        let [dead_letters, repairs] =
            [&self.dead_letters, &self.repairs].map(|it| it.values().sum());
        if dead_letters + repairs > 0 {
            let counts = RunCounts { dead_letters, repairs, ..RunCounts::default() };
            self.by_table = [(namespace.into(), counts)].into();
        }
    }

    /// Whether any row has shown which fields its table has.
    pub fn has_whole_rows(&self) -> bool {
        self.rows.values().sum::<u64>() > self.bare_deletes
    }

    pub fn warn(&mut self, warning: String) {
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}
