//! Decides for each key whether the sink has it right, and if not, whether anything explains that.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;

use skippr_error::Result;

use super::comparison::Subject;
use super::evidence::{Entry, Witness};
use super::inputs::InputAccount;
use super::repair::Mending;
use super::report::{Difference, DifferenceKind, NamespaceReport};

/// Of each kind, in one table.
pub(super) const MAX_NAMED: usize = 20;

/// What may explain a difference in one table.
#[derive(Clone, Copy)]
pub(super) struct Judge<'a> {
    pub subject: &'a Subject<'a>,
    pub inputs: &'a InputAccount<'a>,
    /// The input and line of each record that is a dead letter.
    pub letters: &'a HashSet<(u32, u64)>,
    /// The sink is meant to keep rows that the source no longer has.
    pub keeps_extras: bool,
    /// The evidence has a second reading of the source.
    pub has_read_again: bool,
    pub trusts_sweeps: bool,
    /// A key may be of a record that the audit did not see.
    pub allows_unseen: bool,
    pub will_repair: bool,
}

#[derive(Default)]
pub(super) struct Verdict {
    pub report: NamespaceReport,
    /// Keys that only the sink has, and that a sweep is about to remove.
    pub swept: u64,
    /// Keys whose row in the sink is the later one by `order_by`.
    pub newer: u64,
    pub mending: Mending,
    named: [BTreeSet<Named>; 3],
}

/// Sorted as people expect: by place, or else with shorter keys first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Named {
    input: Option<String>,
    line: u64,
    length: usize,
    label: Box<[u8]>,
    columns: Vec<usize>,
}

struct Row {
    hash: u64,
    input: u32,
    place: (u64, u32),
    line: u64,
    order: Box<[u8]>,
    label: Box<[u8]>,
    columns: Box<[u8]>,
}

impl From<Entry<'_>> for Row {
    fn from(Entry { row, input, place, line, order, label, columns, .. }: Entry) -> Self {
        let [order, label, columns] = [order, label, columns].map(Box::from);
        Self { hash: row, input, place, line, order, label, columns }
    }
}

#[derive(Default)]
struct Key {
    /// The source's rows that may have won the merge. With no key, any one of them.
    candidates: Vec<Row>,
    stored: Option<Row>,
    /// By [`Witness`].
    counts: [u64; 6],
    /// The hashes of the rows that are dead letters, and of those in the second reading. Only in a merge.
    letters: Vec<u64>,
    again: Vec<u64>,
}

impl Key {
    fn count(&self, witness: Witness) -> u64 {
        self.counts[witness as usize]
    }
}

impl Judge<'_> {
    pub fn decide(&self) -> Result<Verdict> {
        let (evidence, mut verdict) = (&self.subject.evidence, Verdict::default());
        for partition in 0..evidence.partitions() {
            let mut keys = HashMap::<u128, Key>::new();
            evidence
                .each(partition, |entry| self.note(keys.entry(entry.key).or_default(), entry))?;
            for (hash, key) in &keys {
                match self.subject.table.has_key() {
                    true => self.decide_key(*hash as u64, key, &mut verdict),
                    false => self.decide_rows(key, &mut verdict),
                }
            }
        }
        let kinds = [DifferenceKind::Missing, DifferenceKind::Extra, DifferenceKind::Different];
        for (kind, all) in kinds.into_iter().zip(std::mem::take(&mut verdict.named)) {
            verdict.report.differences.extend(all.into_iter().map(|one| self.describe(kind, one)));
        }
        Ok(verdict)
    }

    fn note(&self, key: &mut Key, entry: Entry) {
        let has_key = self.subject.table.has_key();
        key.counts[entry.witness as usize] += 1;
        let is_letter = match entry.witness {
            Witness::Source => self.letters.contains(&(entry.input, entry.line)),
            witness => witness == Witness::DeadLetter,
        };
        key.counts[Witness::DeadLetter as usize] +=
            u64::from(is_letter && entry.witness == Witness::Source);
        key.letters.extend((is_letter && has_key).then_some(entry.row));
        match entry.witness {
            Witness::Source if has_key => {
                let row = Row::from(entry);
                if !key.candidates.iter().any(|other| self.beats(other, &row)) {
                    key.candidates.retain(|other| !self.beats(&row, other));
                    key.candidates.push(row);
                }
            }
            Witness::Source if key.candidates.is_empty() => key.candidates.push(entry.into()),
            Witness::Sink if key.stored.is_none() => key.stored = Some(entry.into()),
            Witness::SourceAgain if has_key => key.again.push(entry.row),
            _ => {}
        }
    }

    /// Whether a merge surely prefers `one`. Files that grew by turns have no known order.
    fn beats(&self, one: &Row, other: &Row) -> bool {
        match one.order.cmp(&other.order) {
            std::cmp::Ordering::Equal if one.input == other.input => one.place > other.place,
            std::cmp::Ordering::Equal => self.inputs.is_before(other.input, one.input),
            order => order.is_gt(),
        }
    }

    fn decide_key(&self, hash: u64, key: &Key, verdict: &mut Verdict) {
        let (Subject { table, evidence, .. }, report) = (self.subject, &mut verdict.report);
        let (copies, stored) = (key.count(Witness::Sink), key.stored.as_ref());
        let wanted = key.candidates.iter().max_by_key(|row| row.place);
        let is_alike = |stored: &Row| key.candidates.iter().any(|row| row.hash == stored.hash);
        if copies <= 1 && stored.map_or(wanted.is_none(), is_alike) {
            return;
        }
        let has_changed = self.has_read_again
            && (key.again.is_empty() != wanted.is_none()
                || key.candidates.iter().any(|row| !key.again.contains(&row.hash)));
        let sweeps = evidence.sweeps.load(Relaxed);
        // The source lacked the key when it was read, and has had it at each sweep before and since.
        let has_returned = wanted.is_none() && sweeps > 0 && key.count(Witness::Present) >= sweeps;
        if has_returned
            || key.count(Witness::Pending) > 0
            || evidence.resets.load(Relaxed) > 0
            || has_changed
        {
            return report.pending += 1;
        }
        if self.trusts_sweeps && key.count(Witness::Present) < sweeps {
            verdict.swept += u64::from(wanted.is_none());
            return report.pending += 1;
        }
        if copies <= 1 && key.candidates.iter().any(|row| key.letters.contains(&row.hash)) {
            return report.dead_letters += 1;
        }
        let is_newer =
            stored.zip(wanted).is_some_and(|(stored, wanted)| stored.order > wanted.order);
        let (kind, row) = match (wanted, stored) {
            (None, None) => return,
            (Some(wanted), None) => (DifferenceKind::Missing, wanted),
            (None, Some(_)) if self.keeps_extras => return report.kept += 1,
            (None, Some(_)) if self.allows_unseen => return report.unverifiable += 1,
            (Some(wanted), Some(stored)) if copies == 1 => {
                let is_tied = stored.order == wanted.order;
                let may_have_lost =
                    is_newer || (is_tied && self.inputs.may_be_overwritten(wanted.input));
                if self.allows_unseen && may_have_lost && wanted.input > 0 {
                    return report.unverifiable += 1;
                }
                (DifferenceKind::Different, wanted)
            }
            (_, Some(stored)) => (DifferenceKind::Extra, stored),
        };
        match kind {
            DifferenceKind::Missing => report.missing += 1,
            DifferenceKind::Extra => report.extra += copies - u64::from(wanted.is_some()),
            DifferenceKind::Different => report.different += 1,
        }
        verdict.newer += u64::from(is_newer);
        if self.will_repair && !is_newer {
            let goes = stored.filter(|_| kind == DifferenceKind::Extra && table.follows_deletes());
            let [wanted, goes] = [wanted, goes].map(|row| row.map(|row| (hash, row.hash)));
            verdict.mending.add(wanted, goes, copies);
        }
        let hashes = |row: &'_ Row| row.columns.as_chunks::<2>().0.to_vec();
        let columns = || match stored.filter(|_| kind == DifferenceKind::Different) {
            Some(stored) => {
                let pairs = hashes(row).into_iter().zip(hashes(stored)).enumerate();
                pairs.filter(|(_, (one, other))| one != other).map(|(index, _)| index).collect()
            }
            None => Vec::new(),
        };
        self.name(kind, row, columns, verdict);
    }

    /// The "key" is the whole row, which either side may have several times.
    fn decide_rows(&self, key: &Key, verdict: &mut Verdict) {
        let report = &mut verdict.report;
        let (wanted, stored) = (key.count(Witness::Source), key.count(Witness::Sink));
        let again = if self.has_read_again { key.count(Witness::SourceAgain) } else { wanted };
        let moving = match self.subject.evidence.resets.load(Relaxed) {
            0 => key.count(Witness::Pending) + wanted.abs_diff(again),
            _ => u64::MAX,
        };
        let mut left = wanted.abs_diff(stored);
        let mut explain = |most: u64, count: &mut u64| {
            *count += most.min(left);
            left = left.saturating_sub(most);
        };
        if wanted > stored {
            explain(key.count(Witness::DeadLetter), &mut report.dead_letters);
        } else if self.keeps_extras {
            explain(u64::MAX, &mut report.kept);
        }
        explain(moving, &mut report.pending);
        let (kind, row, count) = match wanted > stored {
            true => (DifferenceKind::Missing, key.candidates.first(), &mut report.missing),
            false => (DifferenceKind::Extra, key.stored.as_ref(), &mut report.extra),
        };
        *count += left;
        // Only its lineage tells a stranger's row from that of a file which has gone.
        let is_told_apart = |row: &&Row| {
            let input = || self.subject.table.read_label(&row.label).1;
            kind == DifferenceKind::Missing
                || !self.allows_unseen
                || input().is_some_and(|input| !self.inputs.is_doubtful(&input))
        };
        if let Some(row) = row.filter(|_| left > 0).filter(is_told_apart) {
            self.name(kind, row, Vec::new, verdict);
        }
    }

    fn name(
        &self,
        kind: DifferenceKind,
        row: &Row,
        columns: impl FnOnce() -> Vec<usize>,
        verdict: &mut Verdict,
    ) {
        let (all, input) = (&mut verdict.named[kind as usize], self.inputs.name(row.input));
        let rank = (input, row.line, row.label.len(), &row.label);
        let is_before =
            |last: &Named| rank < (last.input.as_ref(), last.line, last.length, &last.label);
        if all.len() < MAX_NAMED || all.last().is_some_and(is_before) {
            let (input, label) = (input.cloned(), row.label.clone());
            all.insert(Named {
                input,
                line: row.line,
                length: label.len(),
                label,
                columns: columns(),
            });
        }
        if all.len() > MAX_NAMED {
            all.pop_last();
        }
    }

    fn describe(&self, kind: DifferenceKind, named: Named) -> Difference {
        let table = &self.subject.table;
        let (key, lineage) = table.read_label(&named.label);
        let columns = named.columns.into_iter().flat_map(|index| table.names_of_column(index));
        Difference {
            kind,
            key,
            columns: columns.collect(),
            input: named.input.or(lineage),
            line: Some(named.line).filter(|line| *line > 0),
        }
    }
}
