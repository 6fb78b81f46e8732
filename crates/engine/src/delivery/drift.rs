//! Compares sinks with the log, and says what to do about one that differs.

use std::time::Duration;

use skippr_connector::{Drift, History, Inspection, Sink};
use skippr_error::{Error, ErrorKind, Result};
use skippr_wal::{Change, QueueId, SinkFacts, SinkId, State};

use super::guards::refuse_doubling;
use super::worker::{Workers, lock};
use crate::check::Check;
use crate::committer::ignore_conflict;
use crate::pipeline::Pipeline;

/// Listing a table of very many files is slow. After one that took longer than this, loads go
/// without for [`LISTING_PAUSES`] times as long as it took.
const SLOW_LISTING: Duration = Duration::from_secs(1);
const LISTING_PAUSES: u32 = 20;

/// The queues that a sink has, or may have, loads of.
fn loaded_tables(
    pipeline: &Pipeline,
    state: &State,
    sink: &SinkId,
) -> (Vec<QueueId>, Vec<History>) {
    let loaded = state.queues_at(sink).filter(|(_, queue)| queue.has_reached_a_sink());
    loaded.map(|(id, _)| (id.clone(), pipeline.history(state, &id))).unzip()
}

/// The sinks that are still the ones that the log's rows went to.
fn bound_sinks<'p>(pipeline: &'p Pipeline, state: &State) -> Vec<(SinkId, &'p dyn Sink)> {
    let bound = pipeline
        .sink_ids()
        .filter(|id| pipeline.destination(id).as_ref() == state.destinations.get(id));
    bound.filter_map(|id| pipeline.sink_for(&id).map(|sink| (id, sink))).collect()
}

/// Brings the pipeline's entries in its sinks' ledgers in line with its present name.
pub(crate) fn sign_ledgers(pipeline: &Pipeline, state: &State) -> Result<()> {
    let sign = |(sink_id, sink): (SinkId, &dyn Sink)| {
        let (_, histories) = loaded_tables(pipeline, state, &sink_id);
        let signed = if histories.is_empty() { Ok(()) } else { sink.sign(&histories) };
        signed.map_err(|error| pipeline.blame(&sink_id, error))
    };
    // Each has its turn, though an earlier one has failed.
    bound_sinks(pipeline, state).into_iter().map(sign).fold(Ok(()), Result::and)
}

/// Fails if a table's next load would be refused for a drift. It changes nothing.
pub(crate) fn require_no_drift(
    pipeline: &Pipeline,
    id: &QueueId,
    history: &History,
    sink: &dyn Sink,
) -> Result<()> {
    sink.inspect(std::slice::from_ref(history))?.into_iter().try_for_each(|inspection| {
        inspection?.drift.map_or(Ok(()), |drift| Err(explain(drift, id, history, sink, pipeline)))
    })
}

/// One check for each table that its sink does not hold as `state` says. It changes nothing.
pub fn sink_checks(pipeline: &Pipeline, state: &State) -> Vec<Check> {
    match pipeline.with_own_sinks(state.clone()) {
        Ok(state) => {
            pipeline.sink_ids().flat_map(|id| checks_of_sink(pipeline, &state, &id)).collect()
        }
        Err(error) => vec![Check::of(&format!("{} state", pipeline.name), Err(error))],
    }
}

pub(crate) fn checks_of_sink(pipeline: &Pipeline, state: &State, sink_id: &SinkId) -> Vec<Check> {
    let Some(sink) = pipeline.sink_for(sink_id) else { return Vec::new() };
    let subject = pipeline.subject_of_checks(sink_id);
    let gaps = state.queues_at(sink_id).filter_map(|(id, queue)| pipeline.open_gap(&id, queue));
    let mut checks: Vec<Check> = gaps.map(|gap| Check::of(&subject, Err(gap))).collect();
    if pipeline.destination(sink_id).as_ref() != state.destinations.get(sink_id) {
        let doubling =
            (*sink_id != SinkId::DeadLetters).then(|| refuse_doubling(pipeline, sink, state));
        checks.extend(doubling.and_then(Result::err).map(|error| Check::warning(&subject, error)));
        return checks;
    }
    let (ids, histories) = loaded_tables(pipeline, state, sink_id);
    let inspections = match (!ids.is_empty()).then(|| sink.inspect(&histories)).transpose() {
        Ok(inspections) => inspections.unwrap_or_default(),
        Err(error) => {
            checks.push(Check::warning(&format!("{subject} was not checked"), error));
            return checks;
        }
    };
    // A sync may be running, and its loads since `state` are no sign of a copy.
    let later = pipeline.read_state().unwrap_or_else(|_| state.clone());
    for ((id, history), inspection) in ids.iter().zip(&histories).zip(inspections) {
        let has_moved = !later.continues(id, &history.queue);
        checks.extend(match inspection {
            Err(error) => Some(Check::of(&subject, Err(error))),
            Ok(Inspection { drift: Some(Drift::Ahead { .. }), .. }) if has_moved => None,
            Ok(Inspection { drift: Some(drift), .. }) => {
                Some(Check::of(&subject, Err(explain(drift, id, history, sink, pipeline))))
            }
            Ok(Inspection { missing_files: 0, .. }) => None,
            Ok(found) => {
                Some(Check::warning(&subject, missing(&found, id, history, sink, pipeline)))
            }
        });
    }
    checks
}

fn missing(
    found: &Inspection,
    id: &QueueId,
    history: &History,
    sink: &dyn Sink,
    pipeline: &Pipeline,
) -> Error {
    Error::data(format!(
        "output files of {} are missing from {}",
        history.last.namespace,
        sink.destination()
    ))
    .cause(format!("{} of {} are gone", found.missing_files, found.facts.files.unwrap_or(0)))
    .fix(format!(
        "unless they were removed on purpose, restore them; or {}",
        pipeline.advice_to_refill(id)
    ))
}

fn explain(
    drift: Drift,
    id: &QueueId,
    history: &History,
    sink: &dyn Sink,
    pipeline: &Pipeline,
) -> Error {
    let (place, namespace) = (sink.destination(), &history.last.namespace);
    let (rows, known) = (history.queue.delivered_rows, history.queue.last_delivered_load());
    let lost = |what: String, cause: String| {
        Error::state(what).cause(cause).fix(format!(
            "restore a backup that has those rows; or sync once with --accept-new-sink to go on \
             without them; or {}",
            pipeline.advice_to_refill(id)
        ))
    };
    match drift {
        Drift::Dropped => lost(
            format!("the table of {namespace} was dropped from {place}"),
            format!("{rows} rows had been delivered to it"),
        ),
        Drift::Recreated { rows: found } => lost(
            format!("the table of {namespace} was dropped from {place}, and made anew"),
            match &history.queue.sink.contents {
                Some(contents) => format!("it had {} rows, and now has {found}", contents.rows),
                None => format!("{rows} rows had been delivered to it, and it has {found}"),
            },
        ),
        Drift::Outdated => lost(
            format!("the table of {namespace} was dropped from {place}, and made anew"),
            "it lacks the last change that was delivered, as an older backup would".into(),
        ),
        Drift::Behind { last_load } => lost(
            format!("{place} is behind this pipeline's state"),
            format!(
                "its ledger has load {last_load} of {namespace}, and load {known} was \
                 delivered: it may have been restored from a backup"
            ),
        ),
        Drift::Ahead { last_load } => Error::state(format!("{place} is ahead of this pipeline's state"))
            .cause(format!(
                "it has a load {last_load} of {namespace} that this state did not make: a copy of \
                 the project has loaded it, or this state is an older copy"
            ))
            .fix("run only the copy with the latest state; or add --append-anyway, which lands again what both have read"),
    }
}

impl Workers<'_> {
    /// Finds the tables that must stop although they may have no new rows, and lets an older
    /// state learn how its sink stands.
    pub(super) fn inspect_all(&self, sink_id: &SinkId) -> Result<()> {
        let Some(sink) = self.pipeline.sink_for(sink_id) else { return Ok(()) };
        let (ids, histories) =
            self.committer.read(|state| loaded_tables(self.pipeline, state, sink_id))?;
        // A sink of files can only be ahead, and that is looked for before each load.
        let is_wanted = |history: &History| {
            sink.capabilities().has_ledger || history.queue.sink.files.is_none()
        };
        let (ids, histories): (Vec<_>, Vec<_>) =
            ids.into_iter().zip(histories).filter(|(_, history)| is_wanted(history)).unzip();
        if ids.is_empty() {
            return Ok(());
        }
        let inspections = inspect_and_sign(sink, &histories)?;
        for ((id, history), inspection) in ids.into_iter().zip(&histories).zip(inspections) {
            match self
                .committer
                .unless_outrun(&id, &history.queue, || self.act_on(&id, history, inspection?, sink))
            {
                Err(error) if !self.committer.is_in_doubt() => {
                    self.schedule().stopped.stop(id, error, None)
                }
                acted => drop(acted?),
            }
        }
        Ok(())
    }

    /// Comes before a table's load, unless the sink's own check of the load is enough.
    pub(super) fn inspect(&self, id: &QueueId, sink: &dyn Sink) -> Result<()> {
        let (history, epoch) =
            self.committer.read(|state| (self.pipeline.history(state, id), state.epoch))?;
        let is_needed = if sink.capabilities().has_ledger {
            self.options.append_anyway
                || self.options.accept_new_sink
                || history.queue.next_load() == 0
        } else {
            let is_first_load = epoch == 1 && history.queue.finished_loads == 0;
            !is_first_load && lock(&self.next_listings).get(id).is_none_or(|at| self.now() >= *at)
        };
        if !is_needed {
            return Ok(());
        }
        let started = self.now();
        let found = self.when_free(|| inspect_and_sign(sink, std::slice::from_ref(&history)))?;
        let took = self.now() - started;
        for inspection in found {
            self.committer.unless_outrun(id, &history.queue, || {
                self.act_on(id, &history, inspection?, sink)
            })?;
        }
        if took > SLOW_LISTING {
            lock(&self.next_listings).insert(id.clone(), self.now() + took * LISTING_PAUSES);
        }
        Ok(())
    }

    /// Records what was found, or goes on past a drift if the user has said so.
    fn act_on(
        &self,
        id: &QueueId,
        history: &History,
        inspection: Inspection,
        sink: &dyn Sink,
    ) -> Result<()> {
        let (queue, known) = (id.clone(), &history.queue);
        let changes = match inspection.drift {
            None if inspection.facts == known.sink => Vec::new(),
            None => vec![Change::NoteSink { queue, facts: inspection.facts }],
            Some(Drift::Ahead { last_load }) if self.options.append_anyway => {
                let skip = (last_load > known.finished_loads)
                    .then(|| Change::SkipLoads { queue: id.clone(), last: last_load });
                let (last_load, token, files) = (Some(last_load), None, None);
                let facts = SinkFacts { last_load, token, files, ..known.sink.clone() };
                let cancel = Change::CancelLoad { queue: id.clone() };
                [cancel]
                    .into_iter()
                    .chain(skip)
                    .chain([Change::NoteSink { queue, facts }])
                    .collect()
            }
            Some(
                drift @ (Drift::Dropped
                | Drift::Recreated { .. }
                | Drift::Outdated
                | Drift::Behind { .. }),
            ) if self.options.accept_new_sink => {
                let lost = explain(drift, id, history, sink, self.pipeline);
                self.reporter.warn(format!("{}; going on with new rows only", lost.summary()));
                vec![Change::ForgetDelivered { queue }]
            }
            Some(drift) => return Err(self.refuse(id, drift, history, sink)),
        };
        self.committer.commit_on(id, known, changes)
    }

    /// The error to stop with. A drop is remembered, so that no later table of that name passes for
    /// the old one.
    pub(super) fn refuse(
        &self,
        id: &QueueId,
        drift: Drift,
        history: &History,
        sink: &dyn Sink,
    ) -> Error {
        let facts = SinkFacts { table_identity: Some(String::new()), ..history.queue.sink.clone() };
        let is_news = drift == Drift::Dropped && facts != history.queue.sink;
        let changes =
            Vec::from_iter(is_news.then(|| Change::NoteSink { queue: id.clone(), facts }));
        let noted = ignore_conflict(self.committer.commit_on(id, &history.queue, changes));
        noted.err().unwrap_or_else(|| explain(drift, id, history, sink, self.pipeline))
    }
}

/// Signing may change how a table is known, so what it has touched is inspected again.
fn inspect_and_sign(sink: &dyn Sink, histories: &[History]) -> Result<Vec<Result<Inspection>>> {
    let inspections = sink.inspect(histories)?;
    let needs_signing = |found: &Result<Inspection>| {
        found.as_ref().is_ok_and(|found| found.needs_signing && found.drift.is_none())
    };
    let unsigned = histories.iter().zip(&inspections).filter(|(_, found)| needs_signing(found));
    let unsigned: Vec<History> = unsigned.map(|(history, _)| history.clone()).collect();
    if unsigned.is_empty() {
        return Ok(inspections);
    }
    match sink.sign(&unsigned) {
        // The next load signs too, and says why if it cannot.
        Err(error) if error.kind != ErrorKind::Busy => log::info!("{}", error.summary()),
        signed => signed?,
    }
    sink.inspect(histories)
}
