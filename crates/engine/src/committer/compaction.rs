//! Merges small segments into larger ones, with their rows in the same order.

use skippr_connector::{LogView, deferral_cohort, read_segments};
use skippr_error::Result;
use skippr_wal::{Change, QueueId, Segment, State};

use super::{Committer, SegmentColumns};
use crate::dead_letters::schema_of;

const MIN_SEGMENTS: usize = 8;
/// A segment of this size is left alone.
const LARGE_BYTES: u64 = 32 << 20;
/// A file of this size is fit for a sink.
const SMALL_BYTES: u64 = 8 << 20;
/// Below this size, a segment is cheap to write again however often.
const TINY_BYTES: u64 = 1 << 20;

impl Committer<'_> {
    /// Keeps the segments of the chosen queues few, however many commits add to them.
    pub fn compact(&self, is_chosen: impl Fn(&QueueId) -> bool) -> Result<()> {
        if self.worker().is_some_and(|worker| worker.index > 0) {
            return Ok(());
        }
        let state = self.state();
        let queues = state.queues().filter(|(id, _)| is_chosen(id));
        let runs: Vec<_> = queues
            .map(|(id, queue)| (id, run_to_merge(&queue.segments[queue.loading..]).to_vec()))
            .collect();
        drop(state);
        runs.into_iter().try_for_each(|(id, run)| self.merge(&id, &run))
    }

    /// Spares a sink a small file for each of many small commits.
    pub fn compact_before_load(&self, id: &QueueId) -> Result<()> {
        let small_ones = |state: &State| {
            let segments = &state.queue(id).filter(|queue| queue.loading == 0)?.segments;
            let is_small = |segment: &&Segment| can_merge(segment) && segment.bytes < SMALL_BYTES;
            Some(
                segments[segments.len() - segments.iter().rev().take_while(is_small).count()..]
                    .to_vec(),
            )
        };
        self.merge(id, &self.read(small_ones)?.unwrap_or_default())
    }

    /// Deferred rows are merged only with others that have waited about as long.
    fn merge(&self, id: &QueueId, run: &[Segment]) -> Result<()> {
        let class = |segment: &Segment| {
            (segment.has_changes, segment.deferral.as_deref().map(deferral_cohort))
        };
        let runs = run.chunk_by(|a, b| class(a) == class(b));
        runs.filter(|alike| alike.len() > 1).try_for_each(|alike| self.merge_alike(id, alike))
    }

    fn merge_alike(&self, id: &QueueId, run: &[Segment]) -> Result<()> {
        let is_unplanned = |state: &State| {
            state.queue(id).is_some_and(|queue| {
                queue.segments[queue.loading..].windows(run.len()).any(|found| found == run)
            })
        };
        let staging = self.stage();
        let look = |state: &State| {
            let queue = state.queue(id).filter(|_| is_unplanned(state))?.clone();
            Some((queue, SegmentColumns::of(schema_of(state, &id.table), run[0].has_changes)))
        };
        let Some((queue, columns)) = self.read(look)? else { return Ok(()) };
        let merge = || {
            let merged = staging
                .write(read_segments(run, self.storage.store(), &columns.schema), &columns)?;
            let deferrals = run.iter().filter_map(|segment| segment.deferral.clone());
            let inputs =
                run.iter().flat_map(|segment| segment.inputs.covering(segment.rows)).collect();
            let new = vec![Segment {
                deferral: deferrals.max_by_key(|deferral| deferral.at),
                inputs,
                ..merged
            }];
            let old = run.iter().map(|segment| segment.name.clone()).collect();
            self.commit_if(vec![Change::Replace { queue: id.clone(), old, new }], is_unplanned)
        };
        self.unless_outrun(id, &queue, merge).map(drop)
    }
}

fn can_merge(segment: &Segment) -> bool {
    segment.replaces.is_none() && segment.position.is_none()
}

/// The last segments, as far back as each is at most twice the size of those after it together.
/// So, past the tiny ones, a row is written again only when its file grows by half.
fn run_to_merge(segments: &[Segment]) -> &[Segment] {
    let mut later_bytes = 0;
    let joins = |segment: &&Segment| {
        let fits = can_merge(segment)
            && segment.bytes < LARGE_BYTES
            && later_bytes < MIN_SEGMENTS as u64 * LARGE_BYTES;
        let is_peer = later_bytes == 0 || segment.bytes <= (later_bytes * 2).max(TINY_BYTES);
        later_bytes += segment.bytes;
        fits && is_peer
    };
    match segments.iter().rev().take_while(joins).count() {
        count @ MIN_SEGMENTS.. => &segments[segments.len() - count..],
        _ => &[],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_stay_few_and_rows_are_rewritten_a_bounded_number_of_times() {
        const COMMIT_BYTES: u64 = 300 << 10;
        let segment = |bytes| Segment { rows: 1, bytes, ..Segment::default() };
        let (mut segments, mut rewritten) = (Vec::new(), 0);
        for _ in 0..2000 {
            segments.push(segment(COMMIT_BYTES));
            let run = run_to_merge(&segments).to_vec();
            let bytes = run.iter().map(|segment| segment.bytes).sum();
            segments.splice(segments.len() - run.len().., run.first().map(|_| segment(bytes)));
            rewritten += bytes;
        }
        assert!(segments.len() < 40, "{} files", segments.len());
        assert!(rewritten < 5 * 2000 * COMMIT_BYTES, "{rewritten} bytes");
    }
}
