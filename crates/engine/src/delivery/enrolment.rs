//! Takes the log over for a pipeline, and tells it which sinks have joined, left or changed places.

use skippr_error::Result;
use skippr_wal::{Change, Gap, ListedSink, QueueId, SinkId, State};

use super::guards::require_same_destination;
use crate::committer::{Committer, ignore_conflict};
use crate::events::Reporter;
use crate::options::SyncOptions;
use crate::pipeline::Pipeline;

/// As [`Committer::claim`]. The state then has each sink's queues under the pipeline's id for it.
pub(crate) fn claim<'p>(
    pipeline: &'p Pipeline,
    options: &SyncOptions,
    reporter: &Reporter,
) -> Result<Committer<'p>> {
    let mut committer = Committer::claim(&pipeline.storage, &pipeline.name)?;
    let unlisted = |state: &State| Some((pipeline.new_listing(state)?, state.clone()));
    // It is repeated only if another worker has listed the sinks meanwhile.
    while let Some((sinks, before)) = committer.read(unlisted)? {
        let after = pipeline.with_own_sinks(before.clone())?;
        // A config that is refused must not cost any sink the rows that wait for it.
        require_same_destinations(pipeline, options, &after)?;
        let notices = notices(pipeline, &sinks, [&before, &after]);
        let is_as_seen = |now: &State| now.sink_listings == before.sink_listings;
        let listed = committer.commit_if(vec![Change::ListSinks(sinks)], is_as_seen);
        notices.into_iter().filter(|_| listed.is_ok()).for_each(|notice| reporter.warn(notice));
        ignore_conflict(listed)?;
    }
    committer.rely_on_sinks();
    if pipeline.has_several_sinks() {
        committer.read(|state| require_same_destinations(pipeline, options, state))??;
    }
    if options.accept_new_sink {
        accept_gaps(pipeline, &committer, reporter)?;
    }
    Ok(committer)
}

fn require_same_destinations(
    pipeline: &Pipeline,
    options: &SyncOptions,
    state: &State,
) -> Result<()> {
    pipeline.sink_ids().try_for_each(|id| {
        require_same_destination(pipeline, options, state, &id)
            .map_err(|error| pipeline.blame(&id, error))
    })
}

/// What to say of each sink that joins or leaves. A table that a sink cannot be given whole has an
/// error of its own.
fn notices(pipeline: &Pipeline, sinks: &[ListedSink], [before, after]: [&State; 2]) -> Vec<String> {
    let mut notices = Vec::new();
    let has_left = |id: &SinkId| sinks.iter().all(|sink| sink.was.as_ref() != Some(id));
    for (id, name) in before.sinks().filter(|(id, _)| has_left(id)) {
        let waiting: u64 = before.queues_at(&id).map(|(_, it)| it.counted_rows_in_wal()).sum();
        let place = before.destinations.get(&id).map(|place| format!(" ({place})"));
        let (name, place) = (name.unwrap_or_default(), place.unwrap_or_default());
        let fate = match waiting {
            0 => "it keeps its rows, and gets no more".into(),
            1 => "it keeps its rows, and does not get the 1 that waited for it".into(),
            _ => format!("it keeps its rows, and does not get the {waiting} that waited for it"),
        };
        notices.push(format!("sink \"{name}\"{place} has been taken out: {fate}"));
    }
    for (sink, id) in sinks.iter().zip(pipeline.row_sink_ids()).filter(|(it, _)| it.was.is_none()) {
        let has_rows = |id: &QueueId| {
            let saved = id.namespace().and_then(|name| before.namespaces.get(name));
            saved.is_some_and(|saved| saved.queues().any(|queue| queue.rows() > 0))
        };
        let tables: Vec<_> = after.queues_at(&id).filter(|(id, _)| has_rows(id)).collect();
        let whole = tables.iter().filter(|(id, it)| pipeline.open_gap(id, it).is_none()).count();
        let all = tables.len();
        let given = match whole {
            0 => continue,
            _ if whole == all => "all rows that it lacks".into(),
            _ => format!("all rows of {whole} of the {all} tables"),
        };
        notices.push(format!("sink \"{}\" has been added, and gets {given}", sink.name));
    }
    notices
}

/// A mirror is left out: its updates need the rows that they change.
fn accept_gaps(pipeline: &Pipeline, committer: &Committer, reporter: &Reporter) -> Result<()> {
    let open: Vec<QueueId> = committer.read(|state| {
        let open = state.queues().filter(|(id, queue)| pipeline.open_gap(id, queue).is_some());
        let is_mirror = |id: &QueueId| id.namespace().is_some_and(|name| pipeline.is_mirror(name));
        open.map(|(id, _)| id).filter(|id| !is_mirror(id)).collect()
    })?;
    let accept = |id: &QueueId| Change::SetGap { queue: id.clone(), gap: Some(Gap::Accepted) };
    committer.commit(open.iter().map(accept).collect())?;
    for id in open {
        let table = pipeline.table_in_sink(&id);
        reporter.warn(format!("{table} goes on without its earlier rows"));
    }
    Ok(())
}
