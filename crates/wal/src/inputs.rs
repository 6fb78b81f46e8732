//! Which rows came from which input, in the WAL and in a sink. Part of the state format.
//!
//! An input is what can be read again by itself, such as a file or a database's table.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// An input that grows for years, such as a log file, gains a placement with each load. Past this
/// many parts, the oldest are merged, so the state grows with the number of inputs and not with time.
const PARTS_PER_INPUT: usize = 64;
/// In a part that `compact` has made, an input has a run for each of its partitions.
const RUNS_PER_INPUT: usize = 1024;
/// The last load of a [`Placement::Among`] of which some rows are back in the WAL.
const NEXT_LOAD: u64 = u64::MAX;

/// Stands for the input of rows that a waiting marker deletes, so that they are not taken for the
/// rows that come under its name afterwards. No path or table has a NUL in its name.
pub const REPLACED_INPUT: &str = "\0replaced";
/// Stands for the inputs that the source has forgotten, which will not be read again.
pub const FORGOTTEN_INPUT: &str = "\0forgotten";
/// Stands for rows of known inputs that can no longer be told apart, as after a new partitioning.
pub const MIXED_INPUTS: &str = "\0mixed";
/// Stands for rows that a fold has carried into the WAL without knowing which input each is from.
/// Their inputs go on counting them, each under a [`Placement::Among`].
pub const UNPLACED_INPUTS: &str = "\0unplaced";

/// What one segment became in a sink: the number of its load, and its index in that.
pub type PartId = (u64, usize);

/// Each old name with its new one. All apply at once, so two inputs may swap names.
pub(crate) type Renames<'a> = HashMap<&'a str, &'a str>;

/// The inputs of a segment's rows, in order, each with its count of adjacent rows.
///
/// An empty name stands for rows whose input is not known. Rows past the last run are such rows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InputRuns(Arc<Vec<(String, u64)>>);

impl InputRuns {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, input: &str, rows: u64) {
        let runs = Arc::make_mut(&mut self.0);
        match runs.last_mut() {
            _ if rows == 0 => {}
            Some((last, count)) if last == input => *count += rows,
            _ => runs.push((input.into(), rows)),
        }
    }

    /// The runs of a segment that has this many rows in all.
    pub fn covering(&self, rows: u64) -> impl Iterator<Item = (&str, u64)> {
        let unknown = rows.saturating_sub(self.0.iter().map(|run| run.1).sum());
        let known = self.0.iter().map(|(input, rows)| (&**input, *rows));
        known.chain((unknown > 0).then_some(("", unknown)))
    }

    /// The runs of the rows that `stays` accepts. It is asked about each of `rows`, in order.
    pub fn select(&self, rows: u64, mut stays: impl FnMut(usize) -> bool) -> Self {
        let of_each_row =
            self.covering(rows).flat_map(|(input, rows)| std::iter::repeat_n(input, rows as usize));
        of_each_row
            .enumerate()
            .filter(|(row, _)| stays(*row))
            .map(|(_, input)| (input, 1))
            .collect()
    }

    pub(crate) fn rename(&mut self, renames: &Renames) {
        if self.0.iter().any(|(input, _)| renames.contains_key(&**input)) {
            let renamed = self
                .0
                .iter()
                .map(|(input, rows)| (*renames.get(&**input).unwrap_or(&&**input), *rows));
            *self = renamed.collect();
        }
    }
}

impl<'a> FromIterator<(&'a str, u64)> for InputRuns {
    fn from_iter<I: IntoIterator<Item = (&'a str, u64)>>(runs: I) -> Self {
        let mut all = Self::default();
        runs.into_iter().for_each(|(input, rows)| all.push(input, rows));
        Arc::make_mut(&mut all.0).pop_if(|(input, _)| input.is_empty());
        all
    }
}

/// Where some rows of one input stand in a sink. Stored as a bare list of its numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Placement {
    /// The load, the index of the segment in it, the first row in that segment, and the count.
    Run(u64, usize, u64, u64),
    /// The first and the last load that have any of the rows, and the count.
    Among(u64, u64, u64),
}

impl Placement {
    /// The first and the last load, and the count.
    pub fn loads_and_rows(self) -> (u64, u64, u64) {
        match self {
            Self::Run(load, _, _, rows) => (load, load, rows),
            Self::Among(first, last, rows) => (first, last, rows),
        }
    }
}

/// For each input, where its delivered rows are, from the oldest. The empty name has the rows whose
/// input is not known. Rows that were delivered under format 1 or 2 are not listed at all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeliveredInputs(Arc<BTreeMap<String, Vec<Placement>>>);

impl DeliveredInputs {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &[Placement])> {
        self.0.iter().map(|(input, placements)| (&**input, &placements[..]))
    }

    pub fn of(&self, input: &str) -> &[Placement] {
        self.0.get(input).map_or(&[], Vec::as_slice)
    }

    pub fn rows_of(&self, input: &str) -> u64 {
        self.of(input).iter().map(|placement| placement.loads_and_rows().2).sum()
    }

    pub fn placements(&self) -> impl Iterator<Item = (&str, Placement)> {
        self.0.iter().flat_map(|(input, all)| all.iter().map(|placement| (&**input, *placement)))
    }

    pub(crate) fn add<'a>(
        &mut self,
        load: u64,
        segment: usize,
        runs: impl Iterator<Item = (&'a str, u64)>,
    ) {
        let (mut first_row, mut are_unplaced_counted) = (0, None);
        for (input, rows) in runs {
            let run = [Placement::Run(load, segment, first_row, rows)];
            first_row += rows;
            if input != UNPLACED_INPUTS {
                self.place(input, run);
            } else if !*are_unplaced_counted.get_or_insert_with(|| self.awaits_load()) {
                self.place(MIXED_INPUTS, run);
            }
        }
    }

    fn awaits_load(&self) -> bool {
        self.placements().any(|(_, placement)| placement.loads_and_rows().1 == NEXT_LOAD)
    }

    /// Notes that these inputs may have rows anywhere in the next load, which is `load` or a later
    /// one. Each comes with a count of rows that no placement has any more.
    pub(crate) fn expect_in_next_load(&mut self, load: u64, inputs: &BTreeMap<String, u64>) {
        for (input, &more) in inputs {
            if more == 0 && self.of(input).is_empty() {
                continue;
            }
            let placements = Arc::make_mut(&mut self.0).entry(input.clone()).or_default();
            let (mut first, mut rows) = (load, more);
            for among in placements.extract_if(.., |it| matches!(it, Placement::Among(..))) {
                let (its_first, _, its_rows) = among.loads_and_rows();
                (first, rows) = (first.min(its_first), rows + its_rows);
            }
            if rows > 0 {
                placements.insert(0, Placement::Among(first, NEXT_LOAD, rows));
            }
        }
    }

    /// Call it once all segments of the load have been added.
    pub(crate) fn finish_load(&mut self, load: u64) {
        if self.awaits_load() {
            for placement in Arc::make_mut(&mut self.0).values_mut().flatten() {
                if let Placement::Among(_, last @ NEXT_LOAD, _) = placement {
                    *last = load;
                }
            }
        }
    }

    fn place(&mut self, input: &str, more: impl IntoIterator<Item = Placement>) {
        let placements = Arc::make_mut(&mut self.0).entry(input.into()).or_default();
        placements.extend(more);
        // Replaced rows are soon gone, and must be found exactly until then.
        if placements.len() <= PARTS_PER_INPUT || input == REPLACED_INPUT {
            return;
        }
        let is_same_part = |a: &Placement, b: &Placement| match (a, b) {
            (Placement::Run(load, index, ..), Placement::Run(other_load, other_index, ..)) => {
                (load, index) == (other_load, other_index)
            }
            _ => false,
        };
        let latest = placements.chunk_by(is_same_part).rev().take(PARTS_PER_INPUT - 1);
        let oldest = placements.len() - latest.map(<[_]>::len).sum::<usize>().min(RUNS_PER_INPUT);
        if oldest > 1 {
            let joined = placements.drain(..oldest).map(Placement::loads_and_rows);
            let (first, last, rows) = joined.fold((u64::MAX, 0, 0), |all, one| {
                (all.0.min(one.0), all.1.max(one.1), all.2 + one.2)
            });
            placements.insert(0, Placement::Among(first, last, rows));
        }
    }

    /// Takes out the rows of these parts, and those that were to be replaced. `among` counts each
    /// input's rows in those parts that no run places.
    pub(crate) fn remove_parts(&mut self, parts: &BTreeSet<PartId>, among: &BTreeMap<String, u64>) {
        self.remove(REPLACED_INPUT);
        Arc::make_mut(&mut self.0).retain(|input, placements| {
            let mut left = among.get(input).copied().unwrap_or(0);
            placements.retain_mut(|placement| match placement {
                Placement::Run(load, segment, ..) => !parts.contains(&(*load, *segment)),
                Placement::Among(_, _, rows) => {
                    let taken = left.min(*rows);
                    (left, *rows) = (left - taken, *rows - taken);
                    *rows > 0
                }
            });
            !placements.is_empty()
        });
    }

    pub(crate) fn remove(&mut self, input: &str) -> Option<Vec<Placement>> {
        self.0.contains_key(input).then(|| Arc::make_mut(&mut self.0).remove(input))?
    }

    /// Rows that already go by a new name keep it, since they are still in the sink.
    pub(crate) fn rename(&mut self, renames: &Renames) {
        let take = |(old, &new): (&&str, &&str)| Some((new.to_owned(), self.remove(old)?));
        let mut moved: Vec<_> = renames.iter().filter_map(take).collect();
        moved.sort_by_key(|(_, placements)| placements[0].loads_and_rows());
        moved.into_iter().for_each(|(new, placements)| self.place(&new, placements));
    }
}

// Queues are cloned often, and these types may be large. So each wraps an `Arc`, and is serialized
// as its inner value.
macro_rules! stored_as_inner {
    ($name:ident) => {
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                (*self.0).serialize(out)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                Deserialize::deserialize(input).map(Arc::new).map(Self)
            }
        }
    };
}
stored_as_inner!(InputRuns);
stored_as_inner!(DeliveredInputs);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn input_that_grows_for_ever_keeps_its_count_in_bounded_space() {
        let (mut delivered, runs) =
            (DeliveredInputs::default(), InputRuns::from_iter([("", 2), ("log", 3)]));
        (1..=1000).for_each(|load| delivered.add(load, 0, runs.covering(5)));
        let stored = serde_json::to_string(&delivered).unwrap();
        let read: DeliveredInputs = serde_json::from_str(&stored).unwrap();
        assert_eq!(read.of("log").len(), PARTS_PER_INPUT);
        assert_eq!(
            read.of("log")[..2],
            [Placement::Among(1, 937, 2811), Placement::Run(938, 0, 2, 3)]
        );
    }
}
