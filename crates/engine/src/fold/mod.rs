//! Carries out deletions where rows lie in files, which cannot be edited: in the WAL and in a lake.
//!
//! A *fold* cuts the deleted rows out of a queue's segments. Of each part of the lake that has
//! such rows, it carries the others back into the WAL, behind one marker that removes those parts
//! whole. The load that follows only adds and removes files, so it can be repeated.

mod cut;
mod labels;
mod merge;
mod merge_plan;
mod parts;
mod repartition;

use skippr_connector::lineage::SOURCE;
use skippr_connector::{LoadId, read_segment};
use skippr_error::Result;
use skippr_wal::{
    Change, QueueId, REPLACED_INPUT, Removal, Replaced, Segment, State, TableQueue, UNPLACED_INPUTS,
};

use crate::committer::{Committer, SegmentColumns, Staging, ignore_conflict};
use crate::dead_letters::schema_of;
use crate::pipeline::Pipeline;
use cut::{Deletions, Labels};
pub(crate) use merge::{Merger, require_not_stopped};
use parts::{Carried, LakeTable};
pub(crate) use repartition::{needs_repartition, repartition};

fn needs_folding(segment: &Segment) -> bool {
    matches!(segment.replaces, Some(Replaced::Files(_) | Replaced::Moved(_) | Replaced::Letters(_)))
}

fn has_deletions(queue: &TableQueue) -> bool {
    is_due(queue) || queue.sealed_segments().iter().any(needs_folding)
}

/// Whether the queue must be folded before a lake is given its next load.
///
/// A planned load goes first, unless all of its rows are replaced: they may no longer fit the schema.
/// So do rows that were carried without their inputs, which only the lake's account can tell apart.
pub(crate) fn is_due(queue: &TableQueue) -> bool {
    let segments = queue.sealed_segments();
    let has_unplaced = |segment: &Segment| {
        segment.inputs.covering(segment.rows).any(|(input, _)| input == UNPLACED_INPUTS)
    };
    queue.last_fresh_start().is_some_and(|start| start > 0)
        || (queue.loading == 0
            && segments.iter().any(needs_folding)
            && !segments.iter().any(has_unplaced))
}

/// Folds a queue if that is due, and commits it unless the queue has moved on meanwhile.
pub(crate) fn catch_up(pipeline: &Pipeline, committer: &Committer, id: &QueueId) -> Result<()> {
    if pipeline.sink_of(id).is_some_and(|sink| sink.lake().is_none()) {
        return Ok(());
    }
    let staging = committer.stage();
    let due = |state: &State| {
        // A planned load cannot go first if its partitions have changed since it was begun.
        let queue = state.queue(id).filter(|queue| {
            is_due(queue) || (has_deletions(queue) && needs_repartition(pipeline, state, id))
        })?;
        Some((queue.clone(), state.tables_only()))
    };
    let Some((queue, state)) = committer.read(due)? else { return Ok(()) };
    let step = || {
        let changes = fold(pipeline, &state, id, &staging)?;
        let holds = |now: &State| now.queue(id).is_some_and(|now| now.folds_as(&queue));
        ignore_conflict(committer.commit_if(changes, holds))
    };
    committer.unless_outrun(id, &queue, step).map(drop)
}

/// The changes that fold a queue's deletions. There are none for a SQL sink, which deletes by itself.
pub(crate) fn fold(
    pipeline: &Pipeline,
    state: &State,
    id: &QueueId,
    staging: &Staging,
) -> Result<Vec<Change>> {
    let Some(queue) = state.queue(id) else { return Ok(Vec::new()) };
    let (sink, start) = (pipeline.sink_of(id), queue.last_fresh_start());
    let (lake, segments) = (sink.and_then(|sink| sink.lake()), queue.sealed_segments());
    // A sink that waits for its earlier rows has had none, so its deletions are all within the WAL.
    let is_served = sink.is_some() && !queue.awaits_first_load();
    let is_out_of_reach = lake.is_none() && (is_served || queue.has_reached_a_sink());
    if is_out_of_reach || !has_deletions(queue) {
        return Ok(Vec::new());
    }
    let schema = schema_of(state, &id.table);
    let folder = Folder { pipeline, id, staging, columns: SegmentColumns::of(schema, false) };
    let (mut new, mut removal) = (Vec::new(), Removal::default());
    if let Some(start) = start {
        new.push(segments[start].clone());
    } else if let Some(lake) = lake {
        let last = LoadId::new(&pipeline.label, state, &id.table, queue.finished_loads);
        let table = LakeTable { folder: &folder, lake, last, queue };
        let Carried { mut parts, mut files, segments, removal: removed } =
            table.carry(&Deletions::of(segments))?;
        if let Some((earlier, their_files)) = queue.removed_parts() {
            parts.extend(earlier);
            files += their_files;
        }
        // The planned load is given up, and the lake may have any of its files.
        parts.extend((0..queue.loading).map(|index| (queue.finished_loads + 1, index)));
        if !parts.is_empty() {
            new.push(staging.marker(Replaced::Parts { parts, files })?);
        }
        new.extend(segments);
        removal = removed;
    }
    for (at, segment) in segments.iter().enumerate().skip(start.map_or(0, |start| start + 1)) {
        new.extend(folder.what_stays(segment, &segments[at + 1..])?);
    }
    // A lake converts its files with a load, so one must still come.
    if new.is_empty() && !queue.former_types.is_empty() {
        new.push(staging.write(std::iter::empty(), &folder.columns)?);
    }
    let old = segments.iter().map(|segment| segment.name.clone()).collect();
    Ok(vec![Change::Fold { queue: id.clone(), old, new, removal }])
}

/// What the steps of one fold share.
struct Folder<'a> {
    pipeline: &'a Pipeline,
    id: &'a QueueId,
    staging: &'a Staging<'a>,
    columns: SegmentColumns,
}

impl Folder<'_> {
    fn has_lineage(&self) -> bool {
        self.columns.schema.fields.iter().any(|field| field.name == SOURCE)
    }

    /// A segment of the WAL without the rows that the `later` ones delete. `None` if none is left.
    fn what_stays(&self, segment: &Segment, later: &[Segment]) -> Result<Option<Segment>> {
        let runs = || segment.inputs.covering(segment.rows);
        if runs().all(|(input, _)| input == REPLACED_INPUT) {
            return Ok(None);
        }
        let deletions = Deletions::of(later);
        let is_touched = |(input, _): (String, u64)| {
            input == REPLACED_INPUT
                || deletions.has_moved_to(&input)
                || (input.is_empty() && deletions.is_by_input())
        };
        if !runs().any(is_touched) && !deletions.has_letters() {
            return Ok(Some(Segment { replaces: None, ..segment.clone() }));
        }
        let rows = read_segment(segment, self.pipeline.storage.store(), &self.columns.schema)?;
        let runs = Vec::from_iter(runs());
        let labels = Labels::ByPosition(runs.iter().map(|run| (&*run.0, run.1)).collect());
        let cut = self.cut(rows, &labels, &deletions)?;
        self.require_known(cut.unknown_rows)?;
        let Segment { is_carried, position, .. } = *segment;
        Ok(cut.segment.map(|new| Segment { is_carried, position, ..new }))
    }
}
