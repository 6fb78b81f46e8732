//! Lays a lake's table out anew when a column that names its folders has changed its type.
//!
//! Otherwise one value would have two folders, as `k=1` and `k=1.0`. Files cannot change folders in
//! one step, so all rows go back through the WAL, and replace themselves.

use skippr_connector::{Lake, LoadId};
use skippr_error::Result;
use skippr_wal::{Change, MIXED_INPUTS, QueueId, Removal, Replaced, State};

use super::Folder;
use super::cut::{Deletions, Labels};
use super::parts::LakeTable;
use crate::committer::{Committer, SegmentColumns, ignore_conflict};
use crate::dead_letters::schema_of;
use crate::pipeline::Pipeline;

pub(crate) fn needs_repartition(pipeline: &Pipeline, state: &State, id: &QueueId) -> bool {
    state.queue(id).is_some_and(|queue| {
        !queue.former_types.is_empty()
            && pipeline.partitioning(id).is_some_and(|keys| {
                keys.moves_rows(schema_of(state, &id.table), &queue.former_types)
            })
    })
}

/// `approve` is given the count and the bytes of the files, before any is read. `progress` is given
/// how many have been read, and that count.
pub(crate) fn repartition(
    pipeline: &Pipeline,
    committer: &Committer,
    id: &QueueId,
    lake: &dyn Lake,
    approve: impl FnOnce(usize, u64) -> Result<()>,
    progress: impl Fn(usize, usize),
) -> Result<()> {
    let (staging, state) = (committer.stage(), committer.read(State::tables_only)?);
    let Some(queue) = state.queue(id).filter(|queue| !super::has_deletions(queue)) else {
        return Ok(());
    };
    let columns = SegmentColumns::of(schema_of(&state, &id.table), false);
    let folder = Folder { pipeline, id, staging: &staging, columns };
    let step = || {
        let (segments, mut new) = (queue.sealed_segments(), vec![staging.marker(Replaced::All)?]);
        if queue.last_fresh_start().is_none() {
            let last = LoadId::new(&pipeline.label, &state, &id.table, queue.finished_loads);
            let table = LakeTable { folder: &folder, lake, last, queue };
            let placements = Vec::from_iter(table.placements());
            let (parts, none, mut done) = (table.parts(&placements)?, Deletions::default(), 0);
            let files = || parts.values().flat_map(|part| &part.files);
            let count = files().count();
            if count > 0 {
                approve(count, files().map(|file| file.bytes).sum())?;
                progress(0, count);
            }
            let mut in_order = Vec::from_iter(parts.values().filter(|it| !it.files.is_empty()));
            in_order.sort_by_key(|part| part.files[0].rank());
            for part in in_order {
                let survey = table.survey(part, &none)?;
                let mixed = Labels::ByPosition(vec![(MIXED_INPUTS, survey.rows)]);
                let labels = table.labels(part, &survey, &none).unwrap_or(mixed);
                new.extend(table.rows_that_stay(part, &labels, &none)?);
                (1..=part.files.len()).for_each(|more| progress(done + more, count));
                done += part.files.len();
            }
        }
        for segment in segments {
            new.extend(folder.what_stays(segment, &[])?);
        }
        // Rows that `compact` has sorted by their folders may have other folders now.
        new.iter_mut().for_each(|segment| segment.position = None);
        let old = segments.iter().map(|segment| segment.name.clone()).collect();
        let changes = vec![
            Change::Fold { queue: id.clone(), old, new, removal: Removal::default() },
            Change::FinishConversion { queue: id.clone(), types: queue.former_types.clone() },
        ];
        let holds = |now: &State| now.queue(id).is_some_and(|now| now.folds_as(queue));
        ignore_conflict(committer.commit_if(changes, holds))
    };
    committer.unless_outrun(id, queue, step).map(drop)
}
