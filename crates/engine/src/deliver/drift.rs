//! Compares sinks with the log, and says what to do about one that differs.

use std::time::{Duration, Instant};

use skippr_error::{Error, ErrorKind, Result};
use skippr_wal::{Change, Log, Role, SinkFacts, State, TableId};

use super::Delivery;
use super::guards::refuse_doubling;
use crate::cluster::{on_table, unless_outrun};
use crate::doctor::Check;
use crate::history::{Drift, History, Inspection};
use crate::pipeline::Pipeline;
use crate::sink::{Sink, wait_while_busy};

/// Listing a table of very many files is slow. After one that took longer than this, loads go
/// without for [`LISTING_PAUSES`] times as long as it took.
const SLOW_LISTING: Duration = Duration::from_secs(1);
const LISTING_PAUSES: u32 = 20;

/// The role's tables that a sink has, or may have, loads of.
fn loaded_tables(pipeline: &Pipeline, state: &State, role: Role) -> (Vec<TableId>, Vec<History>) {
    let loaded = state
        .tables()
        .filter(|(id, table)| id.role() == Some(role) && table.has_reached_a_sink())
        .map(|(id, _)| (id.clone(), History::of(pipeline, state, &id)));
    loaded.unzip()
}

/// The roles whose sink is the one that the log's rows went to.
fn bound_sinks<'p>(pipeline: &'p Pipeline, state: &State) -> Vec<(Role, &'p dyn Sink)> {
    let roles = [Role::Rows, Role::DeadLetters].into_iter();
    roles
        .filter(|role| pipeline.destination(*role).as_ref() == state.destinations.get(role))
        .filter_map(|role| Some((role, pipeline.sink_for(role)?)))
        .collect()
}

/// Brings the pipeline's entries in its sinks' ledgers in line with its present name.
pub(crate) fn sign_ledgers(pipeline: &Pipeline, state: &State) -> Result<()> {
    bound_sinks(pipeline, state).into_iter().try_for_each(|(role, sink)| {
        let (_, histories) = loaded_tables(pipeline, state, role);
        if histories.is_empty() { Ok(()) } else { sink.sign(&histories) }
    })
}

/// One check for each table that its sink does not hold as `state` says. It changes nothing.
pub fn sink_checks(pipeline: &Pipeline, state: &State) -> Vec<Check> {
    let (subject, mut checks) = (format!("{} sink", pipeline.name), Vec::new());
    let is_new = pipeline.destination(Role::Rows).as_ref() != state.destinations.get(&Role::Rows);
    if let Some(sink) = pipeline.sink_for(Role::Rows).filter(|_| is_new)
        && let Err(error) = refuse_doubling(pipeline, sink, state)
    {
        checks.push(Check::warning(&subject, error));
    }
    for (role, sink) in bound_sinks(pipeline, state) {
        let (ids, histories) = loaded_tables(pipeline, state, role);
        let inspections = match (!ids.is_empty()).then(|| sink.inspect(&histories)).transpose() {
            Ok(inspections) => inspections.unwrap_or_default(),
            Err(error) => {
                checks.push(Check::warning(&format!("{subject} was not checked"), error));
                continue;
            }
        };
        // A sync may be running, and its loads since `state` are no sign of a copy.
        let later = pipeline.home.state().unwrap_or_else(|_| state.clone());
        for ((id, history), inspection) in ids.iter().zip(&histories).zip(inspections) {
            let has_moved = later.table(id).is_none_or(|now| !now.continues(&history.table));
            checks.extend(match inspection {
                Err(error) => Some(Check::of(&subject, Err(error))),
                Ok(Inspection { drift: Some(Drift::Ahead { .. }), .. }) if has_moved => None,
                Ok(Inspection { drift: Some(drift), .. }) => {
                    Some(Check::of(&subject, Err(explain(drift, history, sink, pipeline))))
                }
                Ok(Inspection { missing_files: 0, .. }) => None,
                Ok(found) => {
                    Some(Check::warning(&subject, missing(&found, history, sink, pipeline)))
                }
            });
        }
    }
    checks
}

fn missing(found: &Inspection, history: &History, sink: &dyn Sink, pipeline: &Pipeline) -> Error {
    Error::data(format!(
        "output files of {} are missing from {}",
        history.last.namespace,
        sink.destination()
    ))
    .cause(format!("{} of {} are gone", found.missing_files, found.facts.files.unwrap_or(0)))
    .fix(format!(
        "unless they were removed on purpose, restore them; or empty the sink and run \
         `skipprd reset -p {}` to load everything again",
        pipeline.name
    ))
}

fn explain(drift: Drift, history: &History, sink: &dyn Sink, pipeline: &Pipeline) -> Error {
    let (place, namespace, name) = (sink.destination(), &history.last.namespace, &pipeline.name);
    let (rows, known) = (history.table.delivered_rows, history.table.last_delivered_load());
    let lost = |what: String, cause: String| {
        Error::state(what).cause(cause).fix(format!(
            "restore a backup that has those rows; or sync once with --accept-new-sink to go on \
             without them; or empty the pipeline's tables and run `skipprd reset -p {name}` to load \
             everything again"
        ))
    };
    match drift {
        Drift::Dropped => lost(
            format!("the table of {namespace} was dropped from {place}"),
            format!("{rows} rows had been delivered to it"),
        ),
        Drift::Recreated { rows: found } => lost(
            format!("the table of {namespace} was dropped from {place}, and made anew"),
            match &history.table.sink.contents {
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
                "its ledger _skippr_loads has load {last_load} of {namespace}, and load {known} was \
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

impl Delivery<'_> {
    /// Finds the tables that must stop although they may have no new rows, and lets an older
    /// state learn how its sink stands.
    pub(super) fn inspect_all(&mut self, role: Role, log: &mut Log) -> Result<()> {
        let Some(sink) = self.pipeline.sink_for(role) else { return Ok(()) };
        let (ids, histories) = loaded_tables(self.pipeline, log.state(), role);
        // A sink of files can only be ahead, and that is looked for before each load.
        let wanted = ids.into_iter().zip(histories);
        let (ids, histories): (Vec<_>, Vec<_>) =
            wanted.filter(|(_, own)| sink.has_ledger() || own.table.sink.files.is_none()).unzip();
        if ids.is_empty() {
            return Ok(());
        }
        let inspections = inspect_and_sign(sink, &histories)?;
        for ((id, history), inspection) in ids.iter().zip(&histories).zip(inspections) {
            let act = |log: &mut Log| self.act_on(id, history, inspection?, sink, log);
            match on_table(id, &history.table, log, act) {
                Err(error) if !log.is_in_doubt() => self.stop_table(id, error, false),
                acted => acted?,
            }
        }
        Ok(())
    }

    /// Comes before a table's load, unless the sink's own check of the load is enough.
    pub(super) fn inspect(&mut self, id: &TableId, sink: &dyn Sink, log: &mut Log) -> Result<()> {
        let history = History::of(self.pipeline, log.state(), id);
        let has_consent = self.options.append_anyway || self.options.accept_new_sink;
        let is_needed = match sink.has_ledger() {
            true => has_consent || history.table.next_load() == 0,
            false => {
                let is_first_load = log.state().epoch == 1 && history.table.finished_loads == 0;
                !is_first_load && self.next_listings.get(id).is_none_or(|at| Instant::now() >= *at)
            }
        };
        if !is_needed {
            return Ok(());
        }
        let (started, histories) = (Instant::now(), [history]);
        let found = wait_while_busy(self.reporter, &self.options.stop, || {
            inspect_and_sign(sink, &histories)
        })?;
        let took = started.elapsed();
        for inspection in found {
            let act = |log: &mut Log| self.act_on(id, &histories[0], inspection?, sink, log);
            on_table(id, &histories[0].table, log, act)?;
        }
        if took > SLOW_LISTING {
            self.next_listings.insert(id.clone(), Instant::now() + took * LISTING_PAUSES);
        }
        Ok(())
    }

    /// Records what was found, or goes on past a drift if the user has said so.
    fn act_on(
        &self,
        id: &TableId,
        history: &History,
        inspection: Inspection,
        sink: &dyn Sink,
        log: &mut Log,
    ) -> Result<()> {
        let (table, known) = (id.clone(), &history.table);
        let changes = match inspection.drift {
            None if inspection.facts == known.sink => Vec::new(),
            None => vec![Change::NoteSink { table, facts: inspection.facts }],
            Some(Drift::Ahead { last_load }) if self.options.append_anyway => {
                let skip = (last_load > known.finished_loads)
                    .then(|| Change::SkipLoads { table: table.clone(), last: last_load });
                let (last_load, token, files) = (Some(last_load), None, None);
                let facts = SinkFacts { last_load, token, files, ..known.sink.clone() };
                let cancel = Change::CancelLoad { table: table.clone() };
                [cancel]
                    .into_iter()
                    .chain(skip)
                    .chain([Change::NoteSink { table, facts }])
                    .collect()
            }
            Some(
                drift @ (Drift::Dropped
                | Drift::Recreated { .. }
                | Drift::Outdated
                | Drift::Behind { .. }),
            ) if self.options.accept_new_sink => {
                let lost = explain(drift, history, sink, self.pipeline);
                self.reporter.warn(format!("{}; going on with new rows only", lost.summary()));
                vec![Change::ForgetDelivered { table }]
            }
            Some(drift) => return self.refuse(id, drift, history, sink, log),
        };
        log.commit_if(changes, |now| now.table(id).is_some_and(|now| now.continues(known)))
            .map(drop)
    }

    /// Always fails. A drop is remembered, so that no later table of that name passes for the old one.
    pub(super) fn refuse(
        &self,
        id: &TableId,
        drift: Drift,
        history: &History,
        sink: &dyn Sink,
        log: &mut Log,
    ) -> Result<()> {
        let facts = SinkFacts { table_identity: Some(String::new()), ..history.table.sink.clone() };
        if drift == Drift::Dropped && facts != history.table.sink {
            unless_outrun(log.commit(vec![Change::NoteSink { table: id.clone(), facts }]))?;
        }
        Err(explain(drift, history, sink, self.pipeline))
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
