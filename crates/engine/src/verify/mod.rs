//! `verify`: compares each sink with the source, and with `repair` mends the keys that differ.
//!
//! 1. Both sides are read once, and each row's hash is summed into the bucket of its key. If all
//!    buckets agree, that is all.
//! 2. Both are read again, and the rows of the other buckets go to a scratch file, as evidence.
//! 3. So do the changes that were on their way meanwhile, and the dead letters.
//! 4. Each key is judged by its evidence, a partition at a time.

mod comparison;
mod conclusion;
mod evidence;
mod inputs;
mod json;
mod pending;
mod repair;
mod report;
mod sides;
mod spill;
mod sums;
mod table;
mod values;
mod verdict;

use std::collections::BTreeMap;

use skippr_connector::WriteMode;
use skippr_error::{Error, ErrorKind, Result};
use skippr_wal::{Change, QueueId, RunVerb, SinkId, State};

use crate::committer::Committer;
use crate::delivery::flush_for;
use crate::events::Reporter;
use crate::options::SyncOptions;
use crate::pipeline::Pipeline;
use crate::privacy;
use crate::recording::record;
use comparison::{Comparison, Patient};
pub use report::{Difference, DifferenceKind, NamespaceReport, RepairPlan, VerifyReport};
use sides::Sides;

/// A comparison starts again if an input moves or a type changes under it.
const ATTEMPTS: usize = 4;

pub struct VerifyOptions {
    pub namespace: Option<String>,
    pub repair: bool,
    /// For the stop, and for a repair's delivery.
    pub sync: SyncOptions,
}

/// Without `repair` it takes no lock and changes nothing. A repair that would delete rows shows its
/// plan to `confirm`, and changes nothing unless that agrees.
pub fn verify(
    pipeline: &Pipeline,
    options: &VerifyOptions,
    reporter: &Reporter,
    confirm: &dyn Fn(&RepairPlan) -> Result<bool>,
) -> Result<VerifyReport> {
    let source = pipeline.source.capabilities();
    if !pipeline.can_reload() || (source.has_changes && !source.declares_tables) {
        return Err(Error::config(format!(
            "the source of \"{}\" cannot be read again",
            pipeline.name
        ))
        .cause("only files, buckets, APIs and database tables can be compared with a sink")
        .fix("`skipprd status` says whether the sink has lost any load"));
    }
    let mut all = VerifyReport { ok: true, ..VerifyReport::default() };
    for sink in pipeline.row_sink_ids() {
        let verification = Verification { pipeline, options, reporter, sink: &sink };
        let report = match options.repair {
            true => verification.repair(confirm),
            false => verification.compare(false, |_, report, _| Ok(report)),
        };
        let mut report = report.map_err(|error| pipeline.redact(error))?;
        report.namespaces.iter_mut().for_each(|it| it.sink = pipeline.name_among_sinks(&sink));
        all.namespaces.append(&mut report.namespaces);
        all = VerifyReport { ok: all.ok && report.ok, namespaces: all.namespaces, ..report };
    }
    all.namespaces.sort_by(|one, other| one.namespace.cmp(&other.namespace));
    Ok(all)
}

/// Fails for a table that is not meant to hold the source's rows.
fn require_comparable(pipeline: &Pipeline, name: &str) -> Result<()> {
    let is_merged = matches!(pipeline.modes.of(name), WriteMode::Merge { .. });
    if pipeline.source.capabilities().has_changes && !is_merged {
        return Err(Error::config(format!(
            "{name} is a log of changes, which verify does not compare"
        ))
        .fix("only a table with write_mode: merge or history can be verified"));
    }
    if !pipeline.sorts_records() && !pipeline.source.covers(name) {
        return Err(Error::config(format!("the source no longer reads {name}"))
            .fix("name it in the config again, or verify another namespace"));
    }
    Ok(())
}

/// Of one sink.
struct Verification<'a> {
    sink: &'a SinkId,
    pipeline: &'a Pipeline,
    options: &'a VerifyOptions,
    reporter: &'a Reporter<'a>,
}

impl Verification<'_> {
    /// Fails unless the config gives the rows that it gave when they landed, as far as the log can tell.
    fn prepare(&self, state: &State) -> Result<()> {
        let pipeline = self.pipeline;
        if state.namespaces.is_empty() {
            return Err(Error::state(format!(
                "pipeline \"{}\" has loaded nothing yet",
                pipeline.name
            ))
            .fix(format!("run `skipprd sync -p {} --once` first", pipeline.name)));
        }
        if let Some(name) = &self.options.namespace
            && !state.namespaces.contains_key(name)
        {
            return Err(pipeline.no_namespace(name, state));
        }
        pipeline.storage.require_segments(state, &pipeline.name)?;
        pipeline.recall_first_name(state);
        pipeline.check_pins(state)?;
        pipeline.check_locations(state)?;
        privacy::check_key(pipeline, state)?;
        pipeline.source.recall(&state.checkpoints)?;
        pipeline.learn_keys()
    }

    fn compare<T>(
        &self,
        will_repair: bool,
        then: impl Fn(&Sides, VerifyReport, Vec<Patient>) -> Result<T>,
    ) -> Result<T> {
        let Self { pipeline, options, reporter, .. } = *self;
        let only = options.namespace.as_deref();
        let attempt = || {
            // The pin comes first, so that every commit and segment after this state stays.
            let _pin = pipeline.storage.pin_segments()?;
            let mut tail = pipeline.storage.tail()?;
            let state = pipeline.with_own_sinks(tail.state().clone())?;
            self.prepare(&state)?;
            let sides =
                Sides::open(pipeline, self.sink, reporter, &options.sync.stop, state, only)?;
            let (report, patients) = Comparison::new(&sides, only).run(&mut tail, will_repair)?;
            skippr_wal::packed::check()?;
            then(&sides, report, patients)
        };
        let outcome = (0..ATTEMPTS)
            .map(|_| attempt())
            .find(|outcome| !outcome.as_ref().is_err_and(Error::is_conflict));
        outcome.unwrap_or_else(|| {
            Err(Error::new(ErrorKind::Retry, "the pipeline keeps changing while it is compared")
                .cause("inputs are being moved, columns are changing their types, or syncs start and end")
                .fix("run the command again"))
        })
    }

    fn repair(&self, confirm: &dyn Fn(&RepairPlan) -> Result<bool>) -> Result<VerifyReport> {
        let pipeline = self.pipeline;
        // Claiming the log would fence a sync on another machine, which holds no lock here.
        let (state, runs) = pipeline.storage.state_and_runs()?;
        if !runs.running.is_empty() {
            return Err(Error::state(format!("a sync of \"{}\" is running", pipeline.name))
                .cause("a repair writes to the log, which has one writer at a time")
                .fix("stop the sync for the repair; without --repair, verify works meanwhile"));
        }
        self.prepare(&pipeline.with_own_sinks(state)?)?;
        record(
            RunVerb::Repair,
            pipeline,
            &self.options.sync,
            self.reporter,
            |committer, reporter, _| {
                let repaired = Verification { reporter, ..*self }.repair_with(committer, confirm);
                let tidied = committer.tidy().and_then(|()| committer.write_state_copy());
                repaired.and_then(|report| tidied.map(|()| report))
            },
        )
    }

    fn repair_with(
        &self,
        committer: &Committer,
        confirm: &dyn Fn(&RepairPlan) -> Result<bool>,
    ) -> Result<VerifyReport> {
        let Self { pipeline, options, reporter, .. } = *self;
        let is_chosen = |name: &str| options.namespace.as_deref().is_none_or(|only| only == name);
        // Among several sinks, the comparison shows a failure to the one that it concerns.
        let flushed = flush_for(pipeline, &options.sync, reporter, committer, &is_chosen);
        if !pipeline.has_several_sinks() {
            flushed?;
        } else if !self.is_delivered(committer)? {
            return self.compare(false, |_, report, _| Ok(report));
        }
        let (report, mended) = self.compare(true, |sides, report, patients| {
            Ok((report, self.mend(sides, patients, committer, confirm)?))
        })?;
        if mended.is_empty() {
            return Ok(report);
        }
        let flushed = flush_for(pipeline, &options.sync, reporter, committer, &is_chosen);
        let is_delivered = pipeline.has_several_sinks() && self.is_delivered(committer)?;
        if is_delivered { Ok(()) } else { flushed }.map_err(|error| Error {
            what: format!("the repair is committed, and waits in the WAL: {}", error.what),
            ..error
        })?;
        let mut report = self.compare(false, |_, report, _| Ok(report))?;
        for namespace in &mut report.namespaces {
            (namespace.rows_written, namespace.rows_deleted) =
                mended.get(&namespace.namespace).copied().unwrap_or_default();
        }
        Ok(report)
    }

    /// Whether the sink has taken all rows of the chosen tables, but for those that cannot be compared.
    fn is_delivered(&self, committer: &Committer) -> Result<bool> {
        let only = self.options.namespace.as_deref();
        committer.read(|state| {
            state.queues_at(self.sink).all(|(id, queue)| {
                queue.next_load() == 0
                    || only.is_some_and(|only| id.namespace() != Some(only))
                    || self.pipeline.open_gap(&id, queue).is_some()
            })
        })
    }

    /// Returns how many rows it has written and deleted in each namespace.
    fn mend(
        &self,
        sides: &Sides,
        patients: Vec<Patient>,
        committer: &Committer,
        confirm: &dyn Fn(&RepairPlan) -> Result<bool>,
    ) -> Result<BTreeMap<String, (u64, u64)>> {
        let (pipeline, mut mended) = (self.pipeline, BTreeMap::new());
        let state = committer.read(State::clone)?;
        let mut plan = RepairPlan::default();
        for (table, mending) in &patients {
            self.require_no_drift(&state, table.name)?;
            plan.namespaces.push(table.name.into());
            plan.sink = pipeline.name_among_sinks(self.sink);
            plan.rows_written += mending.rows_to_write();
            plan.rows_deleted += mending.rows_deleted;
        }
        if patients.is_empty() || (plan.rows_deleted > 0 && !confirm(&plan)?) {
            return Ok(mended);
        }
        privacy::survey(pipeline, committer, &self.options.sync.stop)?;
        privacy::require_matches(pipeline, &state, plan.namespaces.iter())?;
        let (staging, mut changes) = (committer.stage(), Vec::new());
        for (table, mut mending) in patients {
            let schema = &state.namespaces[table.name].schema;
            let segments = mending.stage((sides, &table), schema, &staging)?;
            let rows = segments.iter().filter(|segment| !segment.has_changes);
            let written = rows.map(|segment| segment.rows).sum();
            mended.insert(table.name.to_owned(), (written, mending.rows_deleted));
            let append = |segment| Change::AppendTo { queue: table.id.clone(), segment };
            changes.extend(segments.into_iter().map(append));
        }
        committer.commit(changes).map(|_| mended)
    }

    /// A table that was dropped or restored takes no load until it is reloaded.
    fn require_no_drift(&self, state: &State, name: &str) -> Result<()> {
        let (pipeline, id) = (self.pipeline, QueueId::of_rows(name, self.sink));
        let Some(sink) = pipeline.sink_of(&id) else { return Ok(()) };
        for inspection in sink.inspect(&[pipeline.history(state, &id)])? {
            if inspection?.drift.is_some() {
                return Err(Error::state(format!("cannot repair {name}, so nothing was changed"))
                    .cause("its table is no longer the one that was loaded")
                    .fix(pipeline.advice_to_refill(&id)));
            }
        }
        Ok(())
    }
}
