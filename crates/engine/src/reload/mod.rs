//! `reload`: reads part of the source again under today's config, and replaces that part's rows.
//!
//! All is read and checked before anything changes. One commit then holds the deletion, the new rows
//! and the checkpoints, so a kill leaves either the old rows or the new ones.

mod changes;
mod comparison;
mod plan;
mod reading;
mod scope;
mod source_types;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;
use skippr_connector::{Reread, WriteMode};
use skippr_error::{Error, Result, some_of};
use skippr_schema::Type;
use skippr_wal::{QueueId, RunVerb, State};

use crate::commit::{report_evolution, warn_of_new_columns};
use crate::committer::{Committer, Staging};
use crate::delivery::flush_for;
use crate::events::Reporter;
use crate::options::SyncOptions;
use crate::pipeline::Pipeline;
use crate::recording::record;
use crate::{exposure, privacy};
pub(crate) use plan::Origins;
use plan::{Plan, Table, missing_inputs};
use reading::{Reading, reopened};
pub use scope::ReloadScope;
pub(crate) use source_types::{NewTypes, follow_source_types};

pub struct ReloadOptions {
    pub scope: ReloadScope,
    /// Rows of the chosen part go even if the source cannot give them again.
    pub drop_missing: bool,
    /// For the delivery.
    pub sync: SyncOptions,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct ReloadSummary {
    pub ok: bool,
    pub pipeline: String,
    pub namespaces: Vec<String>,
    pub inputs: usize,
    /// A merge removes none: it overwrites the rows that have the new rows' keys.
    pub rows_removed: u64,
    pub rows_loaded: u64,
    pub dead_letters_removed: u64,
    pub dead_letters: u64,
}

/// `confirm` is shown what would happen, and nothing changes unless it agrees. `None` if it does not.
pub fn reload(
    pipeline: &Pipeline,
    options: &ReloadOptions,
    reporter: &Reporter,
    confirm: &dyn Fn(&ReloadSummary) -> Result<bool>,
) -> Result<Option<ReloadSummary>> {
    if !pipeline.can_reload() {
        return Err(Error::config(format!("the source of \"{}\" cannot be read again", pipeline.name))
            .cause("only files, buckets and database tables can")
            .fix("correct types with `skipprd metadata apply`, and rejected records with `skipprd deadletters retry`"));
    }
    record(RunVerb::Reload, pipeline, &options.sync, reporter, |committer, reporter, _| {
        let reloaded = Reload::new(pipeline, options, reporter, committer).run(confirm);
        let tidied = committer.tidy().and_then(|()| committer.write_state_copy());
        reloaded
            .and_then(|summary| tidied.map(|()| summary))
            .map_err(|error| pipeline.redact(error))
    })
}

struct Reload<'a> {
    pipeline: &'a Pipeline,
    options: &'a ReloadOptions,
    reporter: &'a Reporter<'a>,
    /// For looks at the sink, whose warnings would only suggest a reload.
    silent: Reporter<'a>,
    committer: &'a Committer<'a>,
    /// What a database is already known to declare, which spares a reading.
    source_types: BTreeMap<String, NewTypes>,
}

/// The schemas that a reading starts from.
struct Start {
    /// These namespaces are expected to lose all of their rows, so their types are inferred anew.
    reopened: BTreeSet<String>,
    /// What a database has been found to declare, by namespace.
    source_types: BTreeMap<String, NewTypes>,
}

impl<'a> Reload<'a> {
    fn new(
        pipeline: &'a Pipeline,
        options: &'a ReloadOptions,
        reporter: &'a Reporter,
        committer: &'a Committer<'a>,
    ) -> Self {
        let silent = Reporter::new(&pipeline.name, |_, _| {});
        Self { pipeline, options, reporter, silent, committer, source_types: BTreeMap::new() }
    }

    /// Where records name their namespace, any input may feed any table, so all are read.
    fn covers(&self, input: &str, namespace: &str) -> bool {
        self.is_whole(namespace) || self.options.scope.covers(input, namespace)
    }

    fn is_whole(&self, namespace: &str) -> bool {
        let scope = &self.options.scope;
        scope.is_namespace() && (self.pipeline.sorts_records() || scope.covers("", namespace))
    }

    fn run(
        &self,
        confirm: &dyn Fn(&ReloadSummary) -> Result<bool>,
    ) -> Result<Option<ReloadSummary>> {
        let Self { pipeline, options, reporter, committer, .. } = *self;
        let state = committer.read(State::clone)?;
        pipeline.storage.require_segments(&state, &pipeline.name)?;
        pipeline.recall_first_name(&state);
        if let ReloadScope::Namespace(name) = &options.scope
            && !state.namespaces.contains_key(name)
        {
            return Err(pipeline.no_namespace(name, &state));
        }
        privacy::begin(pipeline, &options.sync, committer)?;
        // A table that has stopped may be the very reason for the reload.
        let is_chosen = |name: &str| !options.scope.is_namespace() || self.is_whole(name);
        let backlog = flush_for(pipeline, &options.sync, reporter, committer, &is_chosen);
        let state = committer.read(State::clone)?;
        if pipeline
            .sinks_for_rows()
            .any(|(id, _)| pipeline.destination(&id).as_ref() != state.destinations.get(&id))
        {
            backlog.clone()?;
        }
        pipeline.check_locations(&state)?;
        pipeline.source.recall(&state.checkpoints)?;
        pipeline.learn_keys()?;
        privacy::survey(pipeline, committer, &options.sync.stop)?;

        let staging = committer.stage();
        let (reading, plans) = self.read_and_plan(&state, &staging)?;
        let (changes, summary) = self.changes(&state, &reading, &plans, backlog, &staging)?;
        if !confirm(&summary)? {
            return Ok(None);
        }
        let is_as_read = |now: &State| {
            plans.keys().all(|name| now.namespaces.get(name) == state.namespaces.get(name))
        };
        committer.with_log(|log| {
            committer.commit_to(log, changes, &reading.tally.by_table, is_as_read)
        })?;
        drop(staging);
        self.report(&state, &reading);
        let is_reloaded = |name: &str| plans.contains_key(name);
        flush_for(pipeline, &options.sync, reporter, committer, &is_reloaded).map_err(|error| {
            Error {
                what: format!("the new rows are committed, and wait in the WAL: {}", error.what),
                ..error
            }
        })?;
        exposure::report_leftovers(pipeline, committer, reporter, &summary.namespaces)?;
        Ok(Some(summary))
    }

    /// Reads once as a rule, and again if what it finds calls for other schemas to start from.
    fn read_and_plan(
        &self,
        state: &State,
        staging: &Staging,
    ) -> Result<(Reading, BTreeMap<String, Plan>)> {
        let expects_all = |name: &&String| self.expects_to_replace_all(name, state);
        let mut start = Start {
            reopened: state.namespaces.keys().filter(expects_all).cloned().collect(),
            source_types: self.source_types.clone(),
        };
        loop {
            let first_state = self.starting_state(state, &start);
            let reading = self.read(first_state.clone(), self.reread(state), staging)?;
            let new_types = reading.schemas.iter().filter_map(|(name, schema)| {
                let first = first_state.namespaces.get(name)?;
                Some((name.clone(), NewTypes::for_reload(&first.schema, schema)?))
            });
            let known = start.source_types.len();
            start.source_types.extend(new_types);
            if start.source_types.len() > known {
                continue;
            }
            let (plans, expected) = (self.plans(state, &reading)?, start.reopened.len());
            start.reopened.retain(|name| matches!(plans.get(name), Some(Plan::ReplaceAll { .. })));
            if start.reopened.len() == expected {
                return Ok((self.without_unused_fields(reading, &start), plans));
            }
        }
    }

    /// For a source of changes: whether a table's new copy is all that it is to hold. A mirror drops
    /// what its source has dropped, and any other table keeps its past unless that may go.
    fn takes_copy_for_all(&self, name: &str) -> bool {
        self.pipeline.is_mirror(name)
            || (self.pipeline.source.capabilities().has_changes && self.options.drop_missing)
    }

    fn expects_to_replace_all(&self, name: &str, state: &State) -> bool {
        if self.pipeline.source.capabilities().has_changes {
            return self.is_whole(name)
                && self.takes_copy_for_all(name)
                && !self.pipeline.rules(name, true).contract;
        }
        let is_merged = matches!(self.pipeline.modes.of(name), WriteMode::Merge { .. })
            && !(self.options.drop_missing && self.is_whole(name));
        self.is_all_chosen(name, state) && !is_merged && !self.pipeline.rules(name, true).contract
    }

    /// Whether every row of the table, in any sink, is of an input that is to be read.
    fn is_all_chosen(&self, name: &str, state: &State) -> bool {
        let each: Vec<Origins> = state.namespaces[name].queues().map(Origins::of).collect();
        let mut inputs = each.iter().flat_map(|origins| origins.inputs.keys()).peekable();
        self.is_whole(name)
            || (each.iter().all(|origins| origins.unknown_rows == 0)
                && inputs.peek().is_some()
                && inputs.all(|input| self.covers(input, name)))
    }

    fn starting_state(&self, state: &State, start: &Start) -> State {
        let mut state = state.clone();
        for (name, saved) in &mut state.namespaces {
            saved.schema = match start.source_types.get(name) {
                _ if start.reopened.contains(name) => reopened(&saved.schema),
                Some(types) => types.applied_to(&saved.schema).pinned(&self.pipeline.pins(name)),
                None => saved.schema.clone().pinned(&self.pipeline.pins(name)),
            };
        }
        state
    }

    fn without_unused_fields(&self, mut reading: Reading, start: &Start) -> Reading {
        for (_, schema) in
            reading.schemas.iter_mut().filter(|(name, _)| start.reopened.contains(*name))
        {
            schema.fields.retain(|field| field.ty != Type::Null);
        }
        reading
    }

    fn reread(&self, state: &State) -> Reread {
        // A merge must meet its records in the order in which they first came.
        let is_merged =
            |name: &str| matches!(self.pipeline.modes.of(name), WriteMode::Merge { .. });
        let merged = state.namespaces.iter().filter(|(name, _)| is_merged(name));
        let fullest = merged.filter_map(|(_, saved)| saved.queues().min_by_key(|queue| queue.gap));
        let mut inputs: Vec<_> = fullest.flat_map(|queue| Origins::of(queue).inputs).collect();
        inputs.sort_by_key(|(_, origin)| origin.last);
        let ranks: HashMap<_, _> = inputs.into_iter().map(|(name, _)| name).zip(0..).collect();
        let (scope, is_all) = (self.options.scope.clone(), self.is_whole(""));
        Reread {
            takes_corrections: !scope.is_namespace(),
            is_chosen: Box::new(move |input, namespace| is_all || scope.covers(input, namespace)),
            drops_missing: self.options.drop_missing,
            ranks,
        }
    }

    /// The table in each of its sinks. There is none for a namespace that is new.
    fn tables<'t>(
        &'t self,
        name: &'t str,
        state: &'t State,
        reading: &'t Reading,
    ) -> Vec<Table<'t>> {
        let table = |id: QueueId| {
            let (saved, queue) = (state.namespaces.get(name)?, state.queue(&id)?);
            let origins = Origins::of(queue);
            Some(Table { reload: self, name, saved, id, queue, origins, state, reading })
        };
        self.pipeline.queue_ids(name).filter_map(table).collect()
    }

    fn plans(&self, state: &State, reading: &Reading) -> Result<BTreeMap<String, Plan>> {
        let tables: Vec<_> =
            state.namespaces.keys().flat_map(|name| self.tables(name, state, reading)).collect();
        let missing = missing_inputs(&tables);
        if reading.inputs.is_empty() && (missing.is_empty() || !self.options.drop_missing) {
            return Err(self.nothing_read(&missing, state));
        }
        if let Some(first) = &reading.tally.first_dead_letter
            && reading.tally.rows.values().all(|&rows| rows == 0)
            && tables.iter().any(Table::loses_rows)
        {
            return Err(Error::data("no record could land, so nothing was changed")
                .cause(format!("the first is {first}"))
                .fix("correct the input or the config"));
        }
        let by_name = tables.chunk_by(|one, other| one.name == other.name);
        let mut plans: BTreeMap<_, _> = by_name
            .filter(|in_sinks| in_sinks.iter().any(Table::is_affected))
            .map(|in_sinks| Ok((in_sinks[0].name.to_owned(), Plan::for_all(in_sinks)?)))
            .collect::<Result<_>>()?;
        // Today's config may send records to a namespace that is new.
        for name in reading.schemas.keys() {
            plans
                .entry(name.clone())
                .or_insert(Plan::ReplaceInputs { inputs: Vec::new(), rows: 0 });
        }
        Ok(plans)
    }

    fn nothing_read(&self, missing: &[&str], state: &State) -> Error {
        if !missing.is_empty() {
            return Error::data("nothing can be read again, so nothing was changed")
                .cause(format!("the source no longer has {}", some_of(missing)))
                .fix("bring that back; or, if its rows may go, add --drop-missing");
        }
        let known: Vec<String> = state.checkpoints.keys().collect();
        let fix = match known.is_empty() {
            true => format!("run `skipprd sync -p {} --once` first", self.pipeline.name),
            false => {
                format!("name inputs such as {}; `sync` loads any that are new", some_of(&known))
            }
        };
        Error::config("no input that has landed is among those to reload").fix(fix)
    }

    fn report(&self, before: &State, reading: &Reading) {
        for (name, new) in &reading.schemas {
            let old =
                before.namespaces.get(name).map(|saved| saved.schema.clone()).unwrap_or_default();
            report_evolution(self.reporter, name, &old, new);
            warn_of_new_columns(self.pipeline, self.reporter, name, &old, new);
        }
        if let Some(first) = &reading.tally.first_dead_letter {
            self.reporter.warn(format!("some records are dead letters; the first is {first}"));
        }
    }
}
