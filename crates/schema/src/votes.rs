//! The kinds of a field's first values, which decide which kind keeps the field's name.

use crate::types::Type;

/// How many values have a vote.
const VOTERS: usize = 1000;

/// JSON's own kinds of value, and the maps of typed inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ValueKind {
    Boolean,
    Number,
    String,
    Object,
    Array,
    Map,
}

impl ValueKind {
    pub fn of_scalar(ty: &Type) -> Self {
        match ty {
            Type::Boolean => ValueKind::Boolean,
            _ if ty.is_number() => ValueKind::Number,
            _ => ValueKind::String,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Votes {
    /// Votes for one kind that follow each other: the place of the first in the load, and their count.
    runs: Vec<(u64, ValueKind, u16)>,
    count: u16,
}

impl Votes {
    pub(crate) fn one(position: u64, kind: ValueKind) -> Self {
        Self { runs: vec![(position, kind, 1)], count: 1 }
    }

    /// How many more it takes.
    pub fn room(&self) -> usize {
        VOTERS - usize::from(self.count)
    }

    /// Call it in the order of the load.
    pub fn add(&mut self, position: u64, kind: ValueKind, count: usize) {
        let count = count.min(self.room()) as u16;
        self.runs.extend((count > 0).then_some((position, kind, count)));
        self.count += count;
    }

    /// Joins the votes of one kind that follow each other. That loses only how they would
    /// alternate with those of a spelling of the same field that has been seen already.
    pub(crate) fn join_runs(&mut self) {
        self.runs.dedup_by(|(_, kind, count), (_, earlier, total)| {
            *total += if kind == earlier { *count } else { 0 };
            kind == earlier
        });
        self.runs.shrink_to_fit();
    }

    pub(crate) fn remove(&mut self, unwanted: ValueKind) {
        self.runs.retain(|&(_, kind, _)| kind != unwanted);
        self.count = self.runs.iter().map(|&(.., count)| count).sum();
    }

    pub(crate) fn merge(&mut self, other: &Votes) {
        let mut runs = [&std::mem::take(self).runs[..], &other.runs].concat();
        runs.sort_unstable();
        runs.into_iter().for_each(|(position, kind, count)| self.add(position, kind, count.into()));
    }

    /// The commonest kind, the earliest on a tie.
    pub(crate) fn winner(&self) -> Option<ValueKind> {
        let mut tally = [0; 6];
        self.runs.iter().for_each(|&(_, kind, count)| tally[kind as usize] += count);
        let most = tally.into_iter().max()?;
        self.runs.iter().map(|&(_, kind, _)| kind).find(|&kind| tally[kind as usize] == most)
    }
}

#[cfg(test)]
mod tests {
    use super::ValueKind::{Number, String};
    use super::*;

    #[test]
    fn joined_runs_give_the_same_winner_beside_a_later_spelling() {
        for (numbers, winner) in [(499, String), (500, Number), (2000, Number)] {
            let (mut first, mut later) = (Votes::default(), Votes::default());
            (0..numbers).for_each(|position| first.add(position, Number, 1));
            later.add(numbers, String, 5000);
            first.join_runs();
            assert_eq!(first.runs.len(), 1);
            first.merge(&later);
            assert_eq!(first.winner(), Some(winner));
        }
    }
}
