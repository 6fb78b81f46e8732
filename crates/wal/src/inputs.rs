//! Which rows came from which input, in the WAL and in a sink. Part of the state format.
//!
//! An input is what can be read again by itself, such as a file or a database's table.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::packed::{Pack, PackedList, PackedMap};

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
#[derive(Clone, Debug, Default, PartialEq)]
pub struct InputRuns(Arc<Runs>);

impl Eq for InputRuns {}

#[derive(Clone, Debug, Default, PartialEq)]
struct Runs {
    earlier: PackedList<(String, u64)>,
    /// It is not packed, since it may grow a row at a time.
    last: Option<(String, u64)>,
    rows: u64,
}

impl InputRuns {
    pub fn is_empty(&self) -> bool {
        self.0.last.is_none()
    }

    pub fn push(&mut self, input: &str, rows: u64) {
        let runs = Arc::make_mut(&mut self.0);
        runs.rows += rows;
        match &mut runs.last {
            _ if rows == 0 => {}
            Some((last, count)) if last == input => *count += rows,
            last => {
                last.replace((input.into(), rows)).iter().for_each(|run| runs.earlier.push(run))
            }
        }
    }

    fn iter(&self) -> impl Iterator<Item = (String, u64)> + use<> {
        self.0.earlier.iter().chain(self.0.last.clone())
    }

    /// The runs of a segment that has this many rows in all.
    pub fn covering(&self, rows: u64) -> impl Iterator<Item = (String, u64)> + use<> {
        let unknown = rows.saturating_sub(self.0.rows);
        self.iter().chain((unknown > 0).then_some((String::new(), unknown)))
    }

    /// The runs of the rows that `stays` accepts. It is asked about each of `rows`, in order.
    pub fn select(&self, rows: u64, mut stays: impl FnMut(usize) -> bool) -> Self {
        let mut numbers = 0..;
        let select = |(input, rows): (String, u64)| {
            (input, numbers.by_ref().take(rows as usize).filter(|&row| stays(row)).count() as u64)
        };
        self.covering(rows).map(select).collect()
    }

    pub(crate) fn rename(&mut self, renames: &Renames) {
        if self.iter().any(|(input, _)| renames.contains_key(&*input)) {
            let rename = |(input, rows): (String, u64)| {
                (renames.get(&*input).map(|&new| new.to_owned()).unwrap_or(input), rows)
            };
            *self = self.iter().map(rename).collect();
        }
    }
}

impl<S: AsRef<str>> FromIterator<(S, u64)> for InputRuns {
    fn from_iter<I: IntoIterator<Item = (S, u64)>>(runs: I) -> Self {
        let mut all = Self::default();
        runs.into_iter().for_each(|(input, rows)| all.push(input.as_ref(), rows));
        let runs = Arc::make_mut(&mut all.0);
        if let Some((_, unknown)) = runs.last.take_if(|(input, _)| input.is_empty()) {
            (runs.last, runs.rows) = (runs.earlier.pop(), runs.rows - unknown);
        }
        all
    }
}

/// Stored as a list of pairs.
impl Serialize for InputRuns {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for InputRuns {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_seq(RunsVisitor)
    }
}

struct RunsVisitor;

impl<'de> Visitor<'de> for RunsVisitor {
    type Value = InputRuns;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a list of runs")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut stored: A) -> Result<InputRuns, A::Error> {
        let mut runs = InputRuns::default();
        while let Some((input, rows)) = stored.next_element::<(String, u64)>()? {
            runs.push(&input, rows);
        }
        Ok(runs)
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

    fn awaits_load(&self) -> bool {
        self.loads_and_rows().1 == NEXT_LOAD
    }
}

impl Pack for Placement {
    fn pack(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Run(load, index, row, rows) => ((load, Some(index as u64)), (row, rows)),
            Self::Among(first, last, rows) => ((first, None), (last, rows)),
        }
        .pack(out);
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        Some(match <((u64, Option<u64>), (u64, u64))>::unpack(bytes)? {
            ((load, Some(index)), (row, rows)) => Self::Run(load, index as usize, row, rows),
            ((first, None), (last, rows)) => Self::Among(first, last, rows),
        })
    }
}

/// For each input, where its delivered rows are, from the oldest. The empty name has the rows whose
/// input is not known. Rows that were delivered under format 1 or 2 are not listed at all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DeliveredInputs {
    by_input: PackedMap<Vec<Placement>>,
    /// It is certain that no placement waits for the next load, so a load need not look at them all.
    #[serde(skip)]
    is_settled: bool,
}

impl PartialEq for DeliveredInputs {
    fn eq(&self, other: &Self) -> bool {
        self.by_input == other.by_input
    }
}

impl DeliveredInputs {
    pub fn is_empty(&self) -> bool {
        self.by_input.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (String, Vec<Placement>)> + use<> {
        self.by_input.iter()
    }

    pub fn of(&self, input: &str) -> Vec<Placement> {
        self.by_input.get(input).unwrap_or_default()
    }

    pub fn rows_of(&self, input: &str) -> u64 {
        self.of(input).iter().map(|placement| placement.loads_and_rows().2).sum()
    }

    pub fn placements(&self) -> impl Iterator<Item = (String, Placement)> + use<> {
        self.iter().flat_map(|(input, all)| std::iter::repeat_n(input, all.len()).zip(all))
    }

    pub(crate) fn add(
        &mut self,
        load: u64,
        segment: usize,
        runs: impl Iterator<Item = (String, u64)>,
    ) {
        let (mut first_row, mut are_unplaced_counted, mut replaced) = (0, None, Vec::new());
        for (input, rows) in runs {
            let run = Placement::Run(load, segment, first_row, rows);
            first_row += rows;
            if input == REPLACED_INPUT {
                replaced.push(run);
            } else if input != UNPLACED_INPUTS {
                self.place(&input, [[run]]);
            } else if !*are_unplaced_counted.get_or_insert_with(|| self.awaits_load()) {
                self.place(MIXED_INPUTS, [[run]]);
            }
        }
        // Their list has no bound, so it is packed only once.
        if !replaced.is_empty() {
            self.place(REPLACED_INPUT, [replaced]);
        }
    }

    fn awaits_load(&self) -> bool {
        !self.is_settled && self.by_input.values().flatten().any(|it| it.awaits_load())
    }

    /// Notes that these inputs may have rows anywhere in the next load, which is `load` or a later
    /// one. Each comes with a count of rows that no placement has any more.
    pub(crate) fn expect_in_next_load(&mut self, load: u64, inputs: &BTreeMap<String, u64>) {
        for (input, &more) in inputs {
            let mut placements = self.of(input);
            let (mut first, mut rows) = (load, more);
            for among in placements.extract_if(.., |it| matches!(it, Placement::Among(..))) {
                let (its_first, _, its_rows) = among.loads_and_rows();
                (first, rows) = (first.min(its_first), rows + its_rows);
            }
            if rows > 0 {
                placements.insert(0, Placement::Among(first, NEXT_LOAD, rows));
                self.is_settled = false;
            }
            self.set(input, placements);
        }
    }

    /// Call it once all segments of the load have been added.
    pub(crate) fn finish_load(&mut self, load: u64) {
        if !std::mem::replace(&mut self.is_settled, true) {
            self.edit_all(|_, placements| {
                for placement in placements {
                    if let Placement::Among(_, last @ NEXT_LOAD, _) = placement {
                        *last = load;
                    }
                }
            });
        }
    }

    fn set(&mut self, input: &str, placements: Vec<Placement>) {
        match placements.is_empty() {
            true => self.remove(input),
            false => self.by_input.insert(input, &placements),
        }
    }

    fn edit_all(&mut self, mut edit: impl FnMut(&str, &mut Vec<Placement>)) {
        for (input, before) in self.iter() {
            let mut placements = before.clone();
            edit(&input, &mut placements);
            if placements != before {
                self.set(&input, placements);
            }
        }
    }

    /// Adds the groups of placements, one after the other.
    fn place(&mut self, input: &str, groups: impl IntoIterator<Item = impl AsRef<[Placement]>>) {
        let mut placements = self.of(input);
        for group in groups {
            placements.extend(group.as_ref());
            // Replaced rows are soon gone, and must be found exactly until then.
            if placements.len() > PARTS_PER_INPUT && input != REPLACED_INPUT {
                join_oldest(&mut placements);
            }
        }
        self.set(input, placements);
    }

    /// Takes out the rows of these parts, and those that were to be replaced. `among` counts each
    /// input's rows in those parts that no run places.
    pub(crate) fn remove_parts(&mut self, parts: &BTreeSet<PartId>, among: &BTreeMap<String, u64>) {
        self.remove(REPLACED_INPUT);
        self.edit_all(|input, placements| {
            let mut left = among.get(input).copied().unwrap_or(0);
            placements.retain_mut(|placement| match placement {
                Placement::Run(load, segment, ..) => !parts.contains(&(*load, *segment)),
                Placement::Among(_, _, rows) => {
                    let taken = left.min(*rows);
                    (left, *rows) = (left - taken, *rows - taken);
                    *rows > 0
                }
            });
        });
    }

    pub(crate) fn remove(&mut self, input: &str) {
        self.by_input.remove(input);
    }

    /// Rows that already go by a new name keep it, since they are still in the sink.
    pub(crate) fn rename(&mut self, renames: &Renames) {
        let mut moved = BTreeMap::<&str, Vec<_>>::new();
        for (old, new) in renames.iter().collect::<BTreeMap<_, _>>() {
            moved.entry(new).or_default().extend(self.by_input.remove(old));
        }
        for (new, mut groups) in moved.into_iter().filter(|(_, groups)| !groups.is_empty()) {
            groups.sort_by_key(|group| group.first().map(|first| first.loads_and_rows()));
            self.place(new, groups);
        }
    }
}

fn join_oldest(placements: &mut Vec<Placement>) {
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
        let (first, last, rows) = joined
            .fold((u64::MAX, 0, 0), |all, one| (all.0.min(one.0), all.1.max(one.1), all.2 + one.2));
        placements.insert(0, Placement::Among(first, last, rows));
    }
}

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
