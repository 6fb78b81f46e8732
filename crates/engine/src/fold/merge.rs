//! Merges a lake's small files, by a fold that deletes no row.
//!
//! A group of parts is carried into the WAL as one segment, behind a marker that removes them. The
//! segment has one partition after the other, in the order of their paths. Its files then have the
//! rows in that same order, so the log can go on telling each row's input by its position.

use std::collections::{BTreeMap, BTreeSet};

use skippr_connector::lineage::SOURCE;
use skippr_connector::{Lake, LoadId, PartFile, Stop};
use skippr_error::{Error, ErrorKind, Result};
use skippr_schema::names::path_component;
use skippr_wal::{
    Change, InputRuns, PartId, QueueId, Removal, Replaced, Segment, State, UNPLACED_INPUTS,
};

use super::Folder;
use super::cut::{Deletions, Labels, source_at, texts};
use super::labels::Counts;
use super::merge_plan::next_groups;
use super::parts::{LakeTable, Part};
use crate::committer::{Committer, SegmentColumns};
use crate::dead_letters::schema_of;
use crate::pipeline::Pipeline;

/// How often in a row a round starts again because another program has taken some of its files.
const ATTEMPTS: usize = 5;
/// Of the 255 bytes that a file's name may have, this leaves room for the rest of a merged one's.
const LONGEST_LABEL: usize = 190;

/// Merges one table's files, a round at a time.
pub(crate) struct Merger<'a> {
    pub pipeline: &'a Pipeline,
    pub committer: &'a Committer<'a>,
    pub id: &'a QueueId,
    pub lake: &'a dyn Lake,
    pub stop: &'a Stop,
    /// The parts that are not as their loads left them, and so stay. It starts empty.
    pub altered: BTreeSet<PartId>,
}

/// A part that has been read once.
struct Surveyed {
    /// The inputs of each file's rows.
    runs: Vec<Vec<(String, u64)>>,
    counts: Counts,
}

pub(crate) fn require_not_stopped(stop: &Stop) -> Result<()> {
    match stop.is_requested() {
        true => Err(Error::new(ErrorKind::Retry, "compact was stopped before the end")
            .fix("run it again, and it goes on with the files that are left")),
        false => Ok(()),
    }
}

impl Merger<'_> {
    /// Leaves a load in the queue, which must have none yet. False if nothing is left to merge.
    pub fn carry_round(&mut self) -> Result<bool> {
        let (staging, state) = (self.committer.stage(), self.committer.read(State::tables_only)?);
        let (pipeline, id) = (self.pipeline, self.id);
        if path_component(&pipeline.label).len() > LONGEST_LABEL {
            return Err(Error::config(
                "the pipeline's name is too long for the name of a merged file",
            )
            .fix("give it a shorter one with `skipprd rename`"));
        }
        let Some(queue) = state.queue(id) else { return Ok(false) };
        let columns = SegmentColumns::of(schema_of(&state, &id.table), false);
        let folder = Folder { pipeline, id, staging: &staging, columns };
        let last = LoadId::new(&pipeline.label, &state, &id.table, queue.finished_loads);
        let table = LakeTable { folder: &folder, lake: self.lake, last, queue };
        let placements = Vec::from_iter(table.placements());
        for _ in 0..ATTEMPTS {
            let (parts, mut read) = (table.parts(&placements)?, BTreeSet::new());
            let fold = self.fold(&table, &parts, &mut read);
            require_not_stopped(self.stop)?;
            if read.is_empty() {
                return fold.map(|_| false);
            }
            // The rows of a file that a reader has moved away must not come back.
            let now = self.lake.list(&table.last)?;
            let then = parts.iter().filter(|(id, _)| read.contains(*id));
            let [now, then]: [BTreeSet<&String>; 2] = [
                now.iter().filter(|it| read.contains(&it.part)).map(|it| &it.path).collect(),
                then.flat_map(|(_, part)| &part.files).map(|it| &it.path).collect(),
            ];
            if now == then {
                let Some(fold) = fold? else { return Ok(false) };
                let holds = |now: &State| now.queue(id) == Some(queue);
                return self.committer.commit_if(vec![fold], holds).map(|_| true);
            }
        }
        Err(Error::new(ErrorKind::Retry, "files keep going while they are being merged")
            .cause("another program is moving or removing them")
            .fix("run the command again while that program rests"))
    }

    /// Adds to `read` each part that it opens.
    fn fold(
        &mut self,
        table: &LakeTable,
        parts: &BTreeMap<PartId, Part>,
        read: &mut BTreeSet<PartId>,
    ) -> Result<Option<Change>> {
        let mut parts = Vec::from_iter(parts.iter().filter(|(_, part)| !part.files.is_empty()));
        parts.sort_by_key(|(_, part)| part.files[0].rank());
        let mut surveys = BTreeMap::new();
        let groups = loop {
            let files = parts
                .iter()
                .map(|(id, part)| Some(&part.files[..]).filter(|_| !self.altered.contains(*id)));
            let (groups, known) = (next_groups(&Vec::from_iter(files)), self.altered.len());
            for &(&id, part) in groups.iter().flat_map(|group| &parts[group.clone()]) {
                if read.insert(id) {
                    match self.survey(table, part)? {
                        Some(surveyed) => drop(surveys.insert(id, surveyed)),
                        None => drop(self.altered.insert(id)),
                    }
                }
            }
            if self.altered.len() == known {
                break groups;
            }
        };
        if groups.is_empty() {
            return Ok(None);
        }
        let (mut new, mut removal) = (Vec::new(), Removal::default());
        let (mut removed, mut files) = (BTreeSet::new(), 0);
        for group in groups {
            let mut members = Vec::new();
            for &(id, part) in &parts[group] {
                part.count_out(&surveys[id].counts, &mut removal);
                members.extend(part.files.iter().zip(&surveys[id].runs));
                removed.insert(*id);
            }
            files += members.len() as u64;
            new.push(self.merge(table, members)?);
        }
        removal.rows = new.iter().map(|segment| segment.rows).sum();
        new.insert(0, table.folder.staging.marker(Replaced::Parts { parts: removed, files })?);
        Ok(Some(Change::Fold { queue: self.id.clone(), old: Vec::new(), new, removal }))
    }

    /// `members` are the files in the order of their rows, each with the inputs of those.
    fn merge(
        &self,
        table: &LakeTable,
        mut members: Vec<(&PartFile, &Vec<(String, u64)>)>,
    ) -> Result<Segment> {
        let position = members.first().map(|(file, _)| file.rank().0);
        members.sort_by_key(|&(file, _)| file.folder());
        let files: Vec<PartFile> = members.iter().map(|(file, _)| (*file).clone()).collect();
        let rows = table.read(&files).map(|batch| require_not_stopped(self.stop).and(batch));
        let segment = table.folder.staging.write(rows, &table.folder.columns)?;
        let runs = || members.iter().flat_map(|member| member.1).map(|run| (&*run.0, run.1));
        if runs().map(|run| run.1).sum::<u64>() != segment.rows {
            return Err(Error::new(ErrorKind::Retry, "files changed while they were being merged")
                .fix("run the command again"));
        }
        Ok(Segment { is_carried: true, position, inputs: runs().collect(), ..segment })
    }

    /// `None` if the part has lost or gained rows, or has some in a folder that is not theirs.
    fn survey(&self, table: &LakeTable, part: &Part) -> Result<Option<Surveyed>> {
        let (schema, partitioning) =
            (&table.folder.columns.schema, self.pipeline.partitioning(self.id));
        // Each file's values of `_skippr_source`, and its count of rows.
        let mut files: Vec<(InputRuns, u64)> = Vec::new();
        for file in &part.files {
            let (mut sources, mut rows) = (InputRuns::default(), 0);
            let path = file.folder().trim_end_matches('/');
            for batch in table.read(std::slice::from_ref(file)) {
                let batch = require_not_stopped(self.stop).and(batch)?;
                if !partitioning.map_or(path.is_empty(), |it| it.is_path_of(path, schema, &batch)) {
                    return Ok(None);
                }
                let column = texts(&batch, SOURCE);
                (0..batch.num_rows()).for_each(|row| sources.push(source_at(column, row), 1));
                rows += batch.num_rows() as u64;
            }
            files.push((sources, rows));
        }
        let (placed, rows) = (&part.placed, files.iter().map(|file| file.1).sum::<u64>());
        if rows == 0 || rows < placed.rows() || (rows > placed.rows() && placed.among.is_empty()) {
            return Ok(None);
        }
        let by_position = placed
            .by_position(rows, part.is_in_order)
            .or_else(|| placed.with_unplaced(rows, part.is_in_order));
        let runs = match by_position {
            Some(runs) => cut_into_files(&runs, &files),
            None => by_source(part, &files)
                .unwrap_or_else(|| cut_into_files(&[(UNPLACED_INPUTS, rows)], &files)),
        };
        let counts = count(runs.iter().flatten().map(|run| (&*run.0, run.1)));
        Ok(Some(Surveyed { runs, counts }))
    }
}

fn count(runs: impl Iterator<Item = (impl Into<String>, u64)>) -> Counts {
    let mut counts = Counts::new();
    runs.for_each(|(input, rows)| *counts.entry(input.into()).or_default() += rows);
    counts
}

/// Gives each file as many of the part's rows as it has.
fn cut_into_files(runs: &[(&str, u64)], files: &[(InputRuns, u64)]) -> Vec<Vec<(String, u64)>> {
    let mut left = Vec::from_iter(runs.iter().rev().copied());
    let take = |&(_, mut wanted): &(InputRuns, u64)| {
        let mut taken = Vec::new();
        while wanted > 0
            && let Some((input, rows)) = left.pop()
        {
            taken.push((input.to_owned(), rows.min(wanted)));
            left.extend((rows > wanted).then(|| (input, rows - wanted)));
            wanted = wanted.saturating_sub(rows);
        }
        taken
    };
    files.iter().map(take).collect()
}

/// The inputs of each file's rows by their lineage, if the log's counts bear that out exactly.
fn by_source(part: &Part, files: &[(InputRuns, u64)]) -> Option<Vec<Vec<(String, u64)>>> {
    let sources = count(files.iter().flat_map(|(sources, rows)| sources.covering(*rows)));
    let labels = part.placed.by_source(&sources, &Deletions::default())?;
    let Labels::BySource(inputs) = &labels else { return None };
    let of_file = |(sources, rows): &(InputRuns, u64)| {
        sources.covering(*rows).map(|(source, rows)| (inputs[&source].clone(), rows)).collect()
    };
    (labels.counts(&sources) == part.placed.counts()).then(|| files.iter().map(of_file).collect())
}
