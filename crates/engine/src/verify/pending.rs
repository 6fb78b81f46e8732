//! Finds the changes that were on their way to the sink at any moment of the comparison.
//!
//! The sink had all that the log showed as delivered at the start. Whatever else the source has had
//! since is in the WAL of that moment, in a later commit, or in what the next sync would bring.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use skippr_connector::{ReadMode, WriteMode, read_segment, server_timeout};
use skippr_error::{Error, ErrorKind, Result};
use skippr_schema::retyped;
use skippr_wal::{Change, LogTail, Replaced, Segment, State, TableId};

use super::comparison::Subject;
use super::evidence::{Whereabouts, Witness};
use super::sides::{Scanned, Sides, stopped};
use crate::committer::SegmentColumns;
use crate::pipeline::Pipeline;

const POLL: Duration = Duration::from_millis(200);

/// Whether a sync reads all of the table anyway, so that its rows do not show what has changed.
pub(super) fn is_read_whole(pipeline: &Pipeline, name: &str) -> bool {
    match pipeline.modes.of(name) {
        WriteMode::Replace => true,
        WriteMode::Merge { .. } => pipeline.source.repeats_all_rows(name),
        WriteMode::Append | WriteMode::ReplaceFile => false,
    }
}

/// Adds what the WAL held at the start.
pub(super) fn add_waiting(sides: &Sides, subjects: &[&Subject]) -> Result<()> {
    for subject in subjects.iter().filter(|_| sides.pipeline.sink.is_some()) {
        let mut segments = subject.table.queue.segments.iter();
        segments
            .try_for_each(|segment| add_segment(sides, &sides.dataset.state, subject, segment))?;
    }
    Ok(())
}

/// Adds all that has come after `tail`. Call it once the source and the sink have been read. It is a
/// conflict if they must be read again.
pub(super) fn add_later(
    sides: &Sides,
    tail: &mut LogTail,
    subjects: &[&Subject],
) -> Result<Scanned> {
    let pipeline = sides.pipeline;
    let (changes, is_caught_up) = follow_sync(sides, tail)?;
    let state = tail.state();
    for subject in subjects {
        let table = &subject.table;
        let now = state.namespaces.get(table.name).filter(|_| state.id == sides.dataset.state.id);
        if now.is_none_or(|now| !retyped(&table.saved.schema, &now.schema).is_empty()) {
            return Err(Error::conflict());
        }
        let mut later = changes.iter().filter_map(|change| match change {
            Change::Append { table: TableId::Rows(name), segment }
            | Change::StartOver { table: TableId::Rows(name), segment }
            | Change::OpenGeneration { table: TableId::Rows(name), segment } => {
                Some(segment).filter(|_| name == table.name)
            }
            Change::AppendTo { queue, segment } => Some(segment).filter(|_| *queue == table.id),
            _ => None,
        });
        later.try_for_each(|segment| add_segment(sides, state, subject, segment))?;
    }
    let is_previewed = |name: &str| !is_caught_up && !is_read_whole(pipeline, name);
    let tables = subjects.iter().map(|subject| &subject.table).enumerate();
    let tables: Vec<_> = tables.filter(|(_, table)| is_previewed(table.name)).collect();
    let previewed =
        sides.read_source((ReadMode::Preview, state), &tables, false, &|index, rows, _| {
            let add = |rows| subjects[index].add(Witness::Pending, &rows, Whereabouts::default());
            rows.rows.map_or(Ok(()), add)
        });
    // A sync that has just started has the server's log to itself, and may have moved it on.
    let has_failed = !previewed.as_ref().is_ok_and(|scanned| scanned.failures.is_empty());
    if pipeline.source.capabilities().has_changes && !is_caught_up {
        let (now, runs) = pipeline.storage.state_and_runs()?;
        if now.checkpoints != state.checkpoints || (has_failed && !runs.running.is_empty()) {
            return Err(Error::conflict());
        }
    }
    previewed
}

/// The changes to the log since the start. While a sync follows a server's log, nobody else can, so
/// this waits until it has committed all that the server has now. It says whether that has happened.
fn follow_sync(sides: &Sides, tail: &mut LogTail) -> Result<(Vec<Change>, bool)> {
    let Pipeline { storage, source, clock, name, .. } = sides.pipeline;
    let patience = sides.pipeline.buffer_time() + 6 * server_timeout();
    let (mut changes, mut target, mut reached, mut has_moved) = (Vec::new(), None, None, true);
    let mut deadline = clock.now() + patience;
    loop {
        let news = tail.catch_up(storage.store())?;
        has_moved |= news.iter().any(Change::is_of_checkpoints);
        changes.extend(news.into_iter().filter(|change| !change.is_of_checkpoints()));
        if !source.capabilities().has_changes || !storage.has_running_sync(tail.state())? {
            return Ok((changes, false));
        }
        if std::mem::take(&mut has_moved)
            && let Some(standing) = source.log_standing(&tail.state().checkpoints)?
        {
            if standing.committed >= *target.get_or_insert(standing.end) {
                return Ok((changes, true));
            }
            if reached.replace(standing.committed) < Some(standing.committed) {
                deadline = clock.now() + patience;
            }
        }
        if sides.stop.is_requested() {
            return Err(stopped());
        }
        if clock.now() >= deadline {
            return Err(Error::new(
                ErrorKind::Retry,
                "cannot tell differences from changes on their way",
            )
            .cause(format!(
                "the running sync has committed nothing for {} seconds",
                patience.as_secs()
            ))
            .fix(format!("see `skipprd status -p {name}`, or stop the sync and verify again")));
        }
        clock.park(POLL);
    }
}

fn add_segment(sides: &Sides, state: &State, subject: &Subject, segment: &Segment) -> Result<()> {
    let (evidence, schema) = (&subject.evidence, &state.namespaces[subject.table.name].schema);
    evidence.segments.fetch_add(1, Relaxed);
    if let Some(Replaced::All | Replaced::Columns(_)) = segment.replaces {
        evidence.resets.fetch_add(1, Relaxed);
    }
    let columns = SegmentColumns::of(schema, segment.has_changes).schema;
    for batch in read_segment(segment, sides.pipeline.storage.store(), &columns)? {
        subject.add(Witness::Pending, &batch?, Whereabouts::default())?;
    }
    Ok(())
}
