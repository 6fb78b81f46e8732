//! Merges the small segments of a table that has no sink, and those that a queue's commits make.

use arrow_array::RecordBatch;
use skippr_error::{Context, Result};
use skippr_formats::arrow::Columns;
use skippr_formats::parquet::Writer;
use skippr_wal::{Change, Log, Segment, Table, TableId};

use crate::cluster::on_table;
use crate::deliver::schema_of;
use crate::home::Home;
use crate::orphans::cohort;
use crate::pipeline::Pipeline;
use crate::sink::read_segments;

const MIN_SEGMENTS: usize = 8;
/// A segment of this size is left alone.
const LARGE_BYTES: u64 = 32 << 20;
/// A file of this size is fit for a sink.
const SMALL_BYTES: u64 = 8 << 20;
/// Below this size, a segment is cheap to write again however often.
const TINY_BYTES: u64 = 1 << 20;

pub(crate) fn compact(pipeline: &Pipeline, log: &mut Log) -> Result<()> {
    if log.worker().is_some_and(|own| own.index > 0) {
        return Ok(());
    }
    let is_due =
        |id: &TableId| pipeline.sink_of(id).is_none() || pipeline.source.kind().has_no_end();
    let runs = log.state().tables().filter(|(id, _)| is_due(id));
    let runs =
        runs.map(|(id, table)| (id, run_to_merge(&table.segments[table.loading..]).to_vec()));
    runs.collect::<Vec<_>>()
        .into_iter()
        .try_for_each(|(table, run)| merge(table, run, &pipeline.home, log))
}

/// Spares a sink a small file for each of a queue's commits.
pub(crate) fn before_load(id: &TableId, pipeline: &Pipeline, log: &mut Log) -> Result<()> {
    let table = log
        .state()
        .table(id)
        .filter(|table| table.loading == 0 && pipeline.source.kind().has_no_end());
    let segments = table.map_or(&[][..], |table| &table.segments);
    let small =
        segments.iter().rev().take_while(|own| own.replaces.is_none() && own.bytes < SMALL_BYTES);
    merge(id.clone(), segments[segments.len() - small.count()..].to_vec(), &pipeline.home, log)
}

/// Deferred rows are merged only with others that have waited about as long.
fn merge(table: TableId, run: Vec<Segment>, home: &Home, log: &mut Log) -> Result<()> {
    let cohort_of = |segment: &Segment| segment.deferral.as_deref().map(cohort);
    run.chunk_by(|a, b| cohort_of(a) == cohort_of(b))
        .try_for_each(|alike| merge_alike(&table, alike, home, log))
}

fn merge_alike(table: &TableId, run: &[Segment], home: &Home, log: &mut Log) -> Result<()> {
    let is_there = |own: &&Table| {
        run.len() > 1 && own.segments[own.loading..].windows(run.len()).any(|own| own == run)
    };
    let Some(before) = log.state().table(table).filter(is_there).cloned() else { return Ok(()) };
    on_table(table, &before, log, |log| {
        let columns = Columns::of(schema_of(log.state(), table));
        let rows = read_segments(run, home.store(), &columns.stored);
        let deferral = run.iter().filter_map(|own| own.deferral.clone()).max_by_key(|own| own.at);
        let new = vec![Segment { deferral, ..write_segment(rows, &columns, home, log)? }];
        let old = run.iter().map(|segment| segment.name.clone()).collect();
        log.commit(vec![Change::Replace { table: table.clone(), old, new }]).map(drop)
    })
}

/// The last segments, as far back as each is at most twice the size of those after it together.
/// So, past the tiny ones, a row is written again only when its file grows by half.
fn run_to_merge(segments: &[Segment]) -> &[Segment] {
    let mut later_bytes = 0;
    let joins = |segment: &&Segment| {
        let fits = segment.replaces.is_none()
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

/// Stores rows as one segment that no commit names yet.
pub(crate) fn write_segment(
    batches: impl Iterator<Item = Result<RecordBatch>>,
    columns: &Columns,
    home: &Home,
    log: &mut Log,
) -> Result<Segment> {
    let failure = || home.write_failure();
    let file = home.scratch_file()?;
    let mut writer = Writer::new(file.as_file(), &columns.arrow).context(failure)?;
    let mut rows = 0;
    for batch in batches {
        let batch = batch?;
        rows += batch.num_rows() as u64;
        writer.write(&[batch]).context(failure)?;
    }
    writer.finish().context(failure)?;
    log.put_segment(file, rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_stay_few_and_rows_are_rewritten_a_bounded_number_of_times() {
        const COMMIT_BYTES: u64 = 300 << 10;
        let segment =
            |bytes| Segment { name: String::new(), rows: 1, bytes, replaces: None, deferral: None };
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
