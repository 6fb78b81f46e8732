//! Works out which input each row of a lake's part came from.

use std::collections::{BTreeMap, BTreeSet};

use skippr_wal::{REPLACED_INPUT, UNPLACED_INPUTS};

use super::cut::{Deletions, Labels};

/// Row counts by the name of an input.
pub(super) type Counts = BTreeMap<String, u64>;

/// What the log knows of one part.
#[derive(Default)]
pub(super) struct Placed<'a> {
    /// The first row, the count and the input of each run, in the order of the segment.
    pub runs: Vec<(u64, u64, &'a str)>,
    /// The inputs that may have further rows in it.
    pub among: BTreeSet<&'a str>,
    /// One of its partitions may be gone, and the rows of those inputs would hide that from a count.
    pub may_lack_files: bool,
}

impl<'a> Placed<'a> {
    pub fn rows(&self) -> u64 {
        self.runs.iter().map(|run| run.1).sum()
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts::new();
        self.runs.iter().for_each(|run| *counts.entry(run.2.into()).or_default() += run.1);
        counts
    }

    pub fn inputs(&self) -> BTreeSet<&'a str> {
        self.runs.iter().map(|run| run.2).chain(self.among.iter().copied()).collect()
    }

    /// The runs of all of the part's `rows`, if the log alone tells them. `is_in_order` if its
    /// rows lie as they did in their segment.
    pub fn by_position(&self, rows: u64, is_in_order: bool) -> Option<Vec<(&'a str, u64)>> {
        let filler = match (rows > self.rows(), Vec::from_iter(&self.among).as_slice()) {
            (false, _) if self.may_lack_files => return None,
            (false, _) => None,
            (true, [only]) => Some(**only),
            (true, _) => return None,
        };
        self.filled_with(filler, rows, is_in_order)
    }

    /// As [`Placed::by_position`], where the rows between the runs may be of several inputs.
    pub fn with_unplaced(&self, rows: u64, is_in_order: bool) -> Option<Vec<(&'a str, u64)>> {
        let has_gaps = rows > self.rows() && self.among.len() > 1;
        has_gaps.then(|| self.filled_with(Some(UNPLACED_INPUTS), rows, is_in_order))?
    }

    fn filled_with(
        &self,
        filler: Option<&'a str>,
        rows: u64,
        is_in_order: bool,
    ) -> Option<Vec<(&'a str, u64)>> {
        let present: BTreeSet<&str> = self.runs.iter().map(|run| run.2).chain(filler).collect();
        if present.len() == 1 {
            return Some(present.into_iter().map(|input| (input, rows)).collect());
        }
        let (mut all, mut next) = (Vec::new(), 0);
        for &(first, count, input) in &self.runs {
            all.extend((first > next).then(|| (filler.unwrap_or(""), first - next)));
            all.push((input, count));
            next = first + count;
        }
        all.extend((rows > next).then(|| (filler.unwrap_or(""), rows - next)));
        (is_in_order && next <= rows).then_some(all)
    }

    /// Pairs the values of `_skippr_source` with the log's inputs, whose counts must bear them out.
    /// The two differ for a file that was renamed under `append`, which leaves the column as it was.
    pub fn by_source(&self, sources: &Counts, deletions: &Deletions) -> Option<Labels<'a>> {
        let (placed, mut found) = (self.counts(), Counts::new());
        for (source, rows) in sources {
            *found.entry(deletions.name_after(source).into()).or_default() += rows;
        }
        let has_lost_files = sources.values().sum::<u64>() < self.rows();
        let has_unknown = self.inputs().contains("");
        let agrees = |input: &str| {
            let [logged, seen] = [&placed, &found].map(|all| all.get(input).copied().unwrap_or(0));
            seen > 0
                && (seen == logged
                    || (seen > logged && (has_unknown || self.among.contains(input)))
                    || (seen < logged && has_lost_files))
        };
        let open: Vec<&str> = self.inputs().into_iter().filter(|input| !agrees(input)).collect();
        let mut labels = BTreeMap::new();
        for (source, rows) in sources {
            let name = deletions.name_after(source);
            let alike = open.iter().filter(|input| placed.get(**input) == Some(rows));
            let label = match (&open[..], &Vec::from_iter(alike)[..]) {
                _ if agrees(name) => name,
                _ if has_lost_files => return None,
                ([only], _) | (_, &[only]) => only,
                // These rows landed without lineage, and none of them is to go.
                _ if source.is_empty() && !open.contains(&REPLACED_INPUT) => "",
                _ => return None,
            };
            labels.insert(source.clone(), label.to_owned());
        }
        let labels = Labels::BySource(labels);
        let replaced = labels.counts(sources).get(REPLACED_INPUT).copied().unwrap_or(0);
        let logged = placed.get(REPLACED_INPUT).copied().unwrap_or(0);
        let is_exact = !(has_lost_files || has_unknown || self.among.contains(REPLACED_INPUT));
        (replaced == logged || !is_exact).then_some(labels)
    }
}

impl Labels<'_> {
    /// How many rows each input has, given those of each source.
    pub fn counts(&self, sources: &Counts) -> Counts {
        let mut counts = Counts::new();
        let mut add = |input: &str, rows: u64| *counts.entry(input.into()).or_default() += rows;
        match self {
            Labels::ByPosition(runs) => runs.iter().for_each(|(input, rows)| add(input, *rows)),
            Labels::BySource(labels) => {
                labels.iter().for_each(|(source, input)| add(input, sources[source]))
            }
        }
        counts
    }
}
