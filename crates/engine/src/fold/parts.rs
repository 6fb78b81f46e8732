//! Finds the parts of a lake that a deletion touches, and carries their other rows into the WAL.

use std::collections::{BTreeMap, BTreeSet};

use skippr_connector::lineage::SOURCE;
use skippr_connector::{Batches, Lake, LoadId, PartFile};
use skippr_error::Result;
use skippr_wal::{
    PartId, Placement, REPLACED_INPUT, Removal, Segment, TableQueue, UNPLACED_INPUTS,
};

use super::Folder;
use super::cut::{Deletions, Labels, source_at, texts};
use super::labels::{Counts, Placed};

pub(super) struct LakeTable<'a> {
    pub folder: &'a Folder<'a>,
    pub lake: &'a dyn Lake,
    pub last: LoadId,
    pub queue: &'a TableQueue,
}

#[derive(Default)]
pub(super) struct Carried {
    /// The parts to remove, and how many files they have.
    pub parts: BTreeSet<PartId>,
    pub files: u64,
    /// Their rows that stay.
    pub segments: Vec<Segment>,
    pub removal: Removal,
}

/// One part as the log and the lake have it.
#[derive(Default)]
pub(super) struct Part<'a> {
    pub placed: Placed<'a>,
    pub files: Vec<PartFile>,
    /// Its files, one after the other, have its rows as they lay in their segment.
    pub is_in_order: bool,
}

impl Part<'_> {
    /// Adds to `removal` what the log's runs do not say of the part's rows, which `counts` has by
    /// their labels.
    pub fn count_out(&self, counts: &Counts, removal: &mut Removal) {
        let (logged, among) = (self.placed.counts(), &self.placed.among);
        for (input, rows) in counts.iter().filter(|(input, _)| *input != UNPLACED_INPUTS) {
            let unplaced = rows.saturating_sub(logged.get(input).copied().unwrap_or(0));
            let input = if among.contains(&**input) { &**input } else { "" };
            if unplaced > 0 {
                *removal.among.entry(input.into()).or_default() += unplaced;
            }
        }
        let Some(&unplaced) = counts.get(UNPLACED_INPUTS) else { return };
        let mut lost_runs = 0;
        for (input, rows) in logged.into_iter().filter(|(input, _)| !counts.contains_key(input)) {
            *removal.unplaced.entry(input).or_default() += rows;
            lost_runs += rows;
        }
        for input in among.iter().filter(|_| unplaced > lost_runs) {
            removal.unplaced.entry((*input).into()).or_default();
        }
    }
}

/// What a first reading of a part has found.
#[derive(Default)]
pub(super) struct Survey {
    pub rows: u64,
    pub sources: Counts,
    has_deleted_letters: bool,
}

impl<'a> LakeTable<'a> {
    /// Where the log has the delivered rows. The last covers those that an earlier release has
    /// delivered, if there are any.
    pub fn placements(&self) -> impl Iterator<Item = (String, Placement)> {
        let TableQueue { delivered_inputs, delivered_rows, .. } = self.queue;
        let (mut placed_rows, mut first_placed) = (0, u64::MAX);
        for (_, placement) in delivered_inputs.placements() {
            let (first, _, rows) = placement.loads_and_rows();
            (placed_rows, first_placed) = (placed_rows + rows, first_placed.min(first));
        }
        let unplaced = delivered_rows.checked_sub(placed_rows).filter(|&rows| rows > 0);
        let earlier =
            unplaced.map(|rows| (String::new(), Placement::Among(0, first_placed - 1, rows)));
        delivered_inputs.placements().chain(earlier)
    }

    /// As [`LakeTable::placements`], without the runs of the parts that cannot have rows of a chosen
    /// input. A table may have millions.
    fn placements_near(&self, is_chosen: impl Fn(&str) -> bool) -> Vec<(String, Placement)> {
        let (mut parts, mut loads) = (BTreeSet::new(), BTreeSet::new());
        for (_, placement) in self.placements().filter(|(input, _)| is_chosen(input)) {
            match placement {
                Placement::Run(load, index, ..) => parts.insert((load, index)),
                Placement::Among(first, last, _) => loads.insert((first, last)),
            };
        }
        let is_near = |(_, placement): &(String, Placement)| match *placement {
            Placement::Run(load, index, ..) => {
                parts.contains(&(load, index))
                    || loads.iter().any(|&(first, last)| (first..=last).contains(&load))
            }
            Placement::Among(..) => true,
        };
        self.placements().filter(is_near).collect()
    }

    /// The parts whose rows count.
    pub fn parts<'p>(
        &self,
        placements: &'p [(String, Placement)],
    ) -> Result<BTreeMap<PartId, Part<'p>>> {
        let (queue, mut parts) = (self.queue, BTreeMap::<PartId, Part>::new());
        for file in self.lake.list(&self.last)? {
            if !queue.removed_parts().is_some_and(|(removed, _)| removed.contains(&file.part)) {
                parts.entry(file.part).or_default().files.push(file);
            }
        }
        let mut ranges = Vec::new();
        for (input, placement) in placements {
            match *placement {
                Placement::Run(load, index, first_row, rows) => {
                    let part = parts.entry((load, index)).or_default();
                    part.placed.runs.push((first_row, rows, input));
                }
                Placement::Among(first, last, _) => ranges.push((first, last, input)),
            }
        }
        for (first, last, input) in ranges {
            for (_, part) in parts.range_mut((first, 0)..=(last, usize::MAX)) {
                part.placed.among.insert(input);
            }
        }
        let has_all_files = self.has_all_files(&parts);
        for part in parts.values_mut() {
            part.placed.runs.sort();
            // If a file is gone, the rows of the later ones are no longer where the log has them.
            let is_partitioned = part.files.first().is_some_and(|file| !file.folder().is_empty());
            part.placed.may_lack_files =
                is_partitioned && !has_all_files && !part.placed.among.is_empty();
            let is_merged = is_partitioned && part.files[0].position.is_some();
            part.is_in_order = !part.placed.may_lack_files && (is_merged || part.files.len() == 1);
        }
        Ok(parts)
    }

    fn has_all_files(&self, parts: &BTreeMap<PartId, Part>) -> bool {
        let files = parts.values().map(|part| part.files.len() as u64).sum::<u64>()
            + self.queue.removed_parts().map_or(0, |(_, files)| files);
        self.queue.sink.files.is_some_and(|written| files >= written)
    }

    pub fn carry(&self, deletions: &Deletions) -> Result<Carried> {
        let (folder, mut carried) = (self.folder, Carried::default());
        if deletions.is_empty() || self.queue.delivered_rows == 0 {
            return Ok(carried);
        }
        let is_touched = |input: &str| input == REPLACED_INPUT || deletions.has_moved_to(input);
        let may_lose_rows = |input: &str| input.is_empty() || is_touched(input);
        let placements = self.placements_near(|it| !deletions.is_by_input() || may_lose_rows(it));
        let (parts, mut inseparable) = (self.parts(&placements)?, BTreeSet::new());
        let (mut replaced_rows, mut has_unknown, mut neighbours) = (0, false, BTreeSet::new());
        for (id, part) in &parts {
            let inputs = part.placed.inputs();
            if deletions.is_by_input() && !inputs.iter().any(|it| may_lose_rows(it)) {
                continue;
            }
            has_unknown |= inputs.contains("");
            neighbours.extend(inputs.iter().copied());
            let survey = self.survey(part, deletions)?;
            let Some(labels) = self.labels(part, &survey, deletions) else {
                inseparable.extend(inputs);
                continue;
            };
            let counts = labels.counts(&survey.sources);
            if deletions.is_by_input() {
                folder.require_known(counts.get("").copied().unwrap_or(0))?;
            }
            let logged = part.placed.counts();
            let is_named = counts.keys().chain(logged.keys()).any(|input| is_touched(input));
            if !(is_named || survey.has_deleted_letters) {
                continue;
            }
            replaced_rows += counts.get(REPLACED_INPUT).unwrap_or(&0);
            if inseparable.is_empty() && counts.keys().any(|input| input != REPLACED_INPUT) {
                carried.segments.extend(self.rows_that_stay(part, &labels, deletions)?);
            }
            part.count_out(&counts, &mut carried.removal);
            carried.parts.insert(*id);
            carried.files += part.files.len().max(1) as u64;
            carried.removal.rows += survey.rows.max(part.placed.rows());
        }
        if !inseparable.is_empty() {
            return Err(folder.inseparable(inseparable));
        }
        // Where rows were told apart by their source, the log's count is the proof.
        let expected = self.queue.delivered_inputs.rows_of(REPLACED_INPUT);
        let has_all_files = self.has_all_files(&parts);
        if (replaced_rows < expected && has_all_files) || (replaced_rows > expected && !has_unknown)
        {
            return Err(folder.inseparable(neighbours));
        }
        Ok(carried)
    }

    pub fn rows_that_stay(
        &self,
        part: &Part,
        labels: &Labels,
        deletions: &Deletions,
    ) -> Result<Option<Segment>> {
        let cut = self.folder.cut(self.read(&part.files), labels, deletions)?;
        let position = part.files.first().and_then(|file| file.position);
        Ok(cut.segment.map(|segment| Segment { is_carried: true, position, ..segment }))
    }

    pub fn read(&self, files: &[PartFile]) -> Batches<'a> {
        let (schema, former) = (&self.folder.columns.schema, &self.queue.former_types);
        self.lake.read_files(&self.last, files.to_vec(), schema, former).batches
    }

    /// Reads the part only if the log does not tell enough.
    pub fn survey(&self, part: &Part, deletions: &Deletions) -> Result<Survey> {
        let (inputs, mut survey) = (part.placed.inputs(), Survey::default());
        if !part.files.is_empty()
            && part.placed.among.is_empty()
            && !(inputs.is_empty() || inputs.contains(""))
            && (inputs.len() == 1 || part.files.iter().all(|file| !file.path.contains('/')))
            && deletions.is_by_input()
        {
            return Ok(Survey { rows: part.placed.rows(), ..survey });
        }
        for batch in self.read(&part.files) {
            let batch = batch?;
            survey.rows += batch.num_rows() as u64;
            survey.has_deleted_letters |= deletions.letters_in(&batch).contains(&true);
            let sources = texts(&batch, SOURCE);
            for source in (0..batch.num_rows()).map(|row| source_at(sources, row)) {
                match survey.sources.get_mut(source) {
                    Some(rows) => *rows += 1,
                    None => drop(survey.sources.insert(source.into(), 1)),
                }
            }
        }
        Ok(survey)
    }

    pub fn labels(
        &self,
        part: &Part<'a>,
        survey: &Survey,
        deletions: &Deletions,
    ) -> Option<Labels<'a>> {
        if survey.rows == 0 {
            return Some(Labels::ByPosition(Vec::new()));
        }
        let by_position = part.placed.by_position(survey.rows, part.is_in_order);
        // Rows of which none goes need not be told from each other.
        let stays = |input: &&str| {
            !(input.is_empty() || *input == REPLACED_INPUT || deletions.has_moved_to(input))
        };
        let with_unplaced = || {
            let runs = part.placed.with_unplaced(survey.rows, part.is_in_order)?;
            (deletions.is_by_input() && part.placed.among.iter().all(stays)).then_some(runs)
        };
        let is_known = |runs: &Vec<(&str, u64)>| runs.iter().all(|run| !run.0.is_empty());
        if self.folder.has_lineage() && !by_position.as_ref().is_some_and(is_known) {
            let by_source = part.placed.by_source(&survey.sources, deletions);
            return by_source.or_else(|| with_unplaced().map(Labels::ByPosition));
        }
        let by_position = by_position.or_else(with_unplaced);
        // Dead letters go by their ids, whatever their inputs.
        by_position.or_else(|| (!deletions.is_by_input()).then(Vec::new)).map(Labels::ByPosition)
    }
}
