//! Counts the rows that each table holds now, which merges, deletes and other writers make differ
//! from those that were loaded.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use skippr_connector::{History, Lake, LoadId, Sink};
use skippr_error::{Error, ErrorKind, Result};
use skippr_wal::{QueueId, Segment, SinkId, State, TableQueue};

use crate::patience::Answers;
use crate::pipeline::Pipeline;

const PATIENCE: Duration = Duration::from_secs(10);

/// For each queue of rows, how many its sink holds, or why that is not known. The sinks are asked
/// side by side, and none is changed.
pub fn held_rows(pipeline: &Arc<Pipeline>, state: &State) -> BTreeMap<QueueId, Result<u64>> {
    let mut by_sink = BTreeMap::<SinkId, Vec<QueueId>>::new();
    for (id, _) in state.queues().filter(|(id, _)| id.namespace().is_some()) {
        id.sink().into_iter().for_each(|sink| by_sink.entry(sink).or_default().push(id.clone()));
    }
    let ask = |(sink_id, ids): (SinkId, Vec<QueueId>)| {
        let tables: Vec<History> = ids.iter().map(|id| pipeline.history(state, id)).collect();
        // The config may list the sinks in another order than it did at the last sync.
        let was = state.destinations.get(&sink_id);
        let same = pipeline.row_sink_ids().find(|id| pipeline.destination(id).as_ref() == was);
        let (is_bound, sink_id) = (was.is_none() || same.is_some(), same.unwrap_or(sink_id));
        let (now, pipeline) = (pipeline.destination(&sink_id), pipeline.clone());
        let answers = Answers::of(now.unwrap_or_default(), PATIENCE, move |answers| {
            let sink = pipeline.sink_for(&sink_id).filter(|_| is_bound);
            let sink = sink.ok_or_else(|| Error::config("the config no longer names that sink"));
            let sent =
                sink.and_then(|sink| count(sink, &tables, &mut |it| answers.send(it).is_ok()));
            if let Err(error) = sent {
                tables.iter().for_each(|_| drop(answers.send(Err(error.clone()))));
            }
        });
        (ids, answers)
    };
    let mut held = BTreeMap::new();
    for (ids, answers) in Vec::from_iter(by_sink.into_iter().map(ask)) {
        let next = |id| (id, answers.next().map_err(|error| pipeline.redact(error)));
        held.extend(ids.into_iter().map(next));
    }
    held
}

/// The rows of a table that has no sink.
pub fn held_in_wal(queue: &TableQueue) -> Result<u64> {
    let kept = &queue.sealed_segments()[queue.last_fresh_start().unwrap_or(0)..];
    let deletes = |segment: &Segment| {
        segment.has_changes || segment.replaces.as_ref().is_some_and(|it| it.is_by_input())
    };
    match kept.iter().any(deletes) {
        true => Err(unknown("some rows wait to be replaced by the next sync")),
        false => Ok(kept.iter().map(|segment| segment.rows).sum()),
    }
}

/// Tells one count for each table, for as long as `tell` returns true.
fn count(
    sink: &dyn Sink,
    tables: &[History],
    tell: &mut dyn FnMut(Result<u64>) -> bool,
) -> Result<()> {
    let ids: Vec<LoadId> = tables.iter().map(|table| table.last.clone()).collect();
    match sink.lake() {
        Some(lake) => tables.iter().map(|table| held_in_lake(lake, table)).all(tell),
        None => sink.count_rows(&ids, PATIENCE)?.all(tell),
    };
    Ok(())
}

/// Files do not change, so the log's count is right if the lake has just the files that it names.
fn held_in_lake(lake: &dyn Lake, History { last, queue, .. }: &History) -> Result<u64> {
    let under_way = || unknown("a load is under way, or was cut short");
    let removes = queue.segments.first().is_some_and(|first| first.replaces.is_some());
    if (queue.loading > 0 && removes) || queue.removed_parts().is_some() {
        return Err(under_way());
    }
    if queue.has_uncounted_loads {
        return Err(unknown("a copy of this pipeline has written some of its files"));
    }
    let planned = LoadId { sequence: last.sequence + u64::from(queue.loading > 0), ..last.clone() };
    let files = lake.list(&planned)?;
    if files.iter().any(|file| file.part.0 > last.sequence) {
        return Err(under_way());
    }
    match queue.sink.files.or((queue.delivered_rows == 0).then_some(0)) {
        Some(written) if written == files.len() as u64 => Ok(queue.delivered_rows),
        Some(written) => {
            Err(unknown(format!("{written} files were written, and it has {}", files.len())))
        }
        None => Err(unknown("its files have not been counted yet; the next sync does that")),
    }
}

fn unknown(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::Retry, why)
}
