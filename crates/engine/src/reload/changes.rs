//! The one commit of a reload: the schemas, the deletions, the new rows and the checkpoints.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use skippr_connector::{Deletes, Input, WriteMode};
use skippr_error::{ErrorKind, Result, some_of};
use skippr_schema::Schema;
use skippr_wal::{Change, CheckpointUpdate, Gap, Replaced, State, TableId};

use super::plan::{Plan, Table, missing_inputs};
use super::reading::Reading;
use super::{Reload, ReloadSummary};
use crate::committer::Staging;
use crate::fold::fold;
use crate::retype::{Conversion, Retyping};
use crate::{letters, privacy};

impl Reload<'_> {
    /// `backlog` is why earlier rows still wait, if any do.
    pub(super) fn changes(
        &self,
        state: &State,
        reading: &Reading,
        plans: &BTreeMap<String, Plan>,
        backlog: Result<()>,
        staging: &Staging,
    ) -> Result<(Vec<Change>, ReloadSummary)> {
        let pipeline = self.pipeline;
        let mut summary = ReloadSummary {
            ok: true,
            pipeline: pipeline.name.clone(),
            namespaces: plans.keys().cloned().collect(),
            inputs: reading.inputs.len(),
            rows_loaded: reading.tally.rows.values().sum(),
            dead_letters: reading.tally.dead_letters.values().sum(),
            ..ReloadSummary::default()
        };
        let mut changes = Vec::from_iter(privacy::before_commit(pipeline, state, &reading.tally)?);
        let (mut dropped, mut closed_gaps) = (BTreeSet::new(), Vec::new());
        for (name, plan) in plans {
            let tables = self.tables(name, state, reading);
            let is_waiting = pipeline.undelivered(state).any(|(id, queue)| {
                id.namespace() == Some(name) && pipeline.open_gap(&id, queue).is_none()
            });
            if is_waiting && !matches!(plan, Plan::ReplaceAll { .. }) {
                backlog.clone()?;
            }
            changes
                .extend(tables.iter().filter_map(|table| self.without_early_changes(table, plan)));
            changes.extend(self.changes_to_table(name, plan, state, reading, staging)?);
            if let Plan::ReplaceAll { rows } | Plan::ReplaceInputs { rows, .. } = plan {
                summary.rows_removed += rows;
            }
            let missing = missing_inputs(&tables);
            if !matches!(plan, Plan::ReplaceAll { .. }) {
                closed_gaps
                    .extend(tables.iter().filter_map(|it| self.close_gap(it, plan, &tables)));
            }
            if self.options.drop_missing && !matches!(plan, Plan::Merge) {
                if !missing.is_empty() {
                    let missing = some_of(&missing);
                    self.reporter.warn(format!(
                        "{name}: the source no longer has {missing}, whose rows go for good"
                    ));
                }
                dropped.extend(missing.into_iter().map(String::from));
            } else if !missing.is_empty() && !matches!(plan, Plan::ReplaceAll { .. }) {
                let missing = some_of(&missing);
                self.reporter.warn(format!(
                    "{name}: the source no longer has {missing}, whose rows stay as they are"
                ));
            }
        }
        // A letter that a sink has refused may not name its input. Its row has been read again too.
        let goes = |namespace: &str, input: Option<&str>| match input {
            // One of an input that has lost records may be the only copy of such a record.
            Some(input) => {
                let is_whole = |read: &Arc<Input>| !read.has_lost_records.load(Relaxed);
                reading.inputs.get(input).is_some_and(is_whole) || dropped.contains(input)
            }
            None => plans.get(namespace).is_some_and(|plan| match plan {
                Plan::ReplaceAll { .. } => true,
                Plan::Merge => self.is_whole(namespace),
                Plan::ReplaceInputs { .. } => false,
            }),
        };
        let (removal, count) = letters::without(pipeline, state, staging, &self.silent, &goes)?;
        summary.dead_letters_removed = count;
        changes.extend(removal);
        for table in [TableId::DeadLetters, TableId::Withheld, TableId::LetterContexts] {
            let segments = reading.segments.get(&table).into_iter().flatten().cloned();
            changes
                .extend(segments.map(|segment| Change::Append { table: table.clone(), segment }));
        }
        changes.extend(reading.checkpoints.iter().cloned());
        // An input whose rows have gone must land again if it comes back.
        let forget = |key: String| {
            let from = state.checkpoints.get(&key);
            from.is_some().then_some(Change::Checkpoint(CheckpointUpdate { key, from, to: None }))
        };
        changes.extend(dropped.into_iter().filter_map(forget));
        // A lake whose rows cannot be told apart must refuse now, while nothing is committed.
        let mut after = state.clone();
        after.rehearse(&changes)?;
        let is_cut = |name: &str| matches!(plans.get(name), Some(Plan::ReplaceInputs { .. }));
        for (id, _) in after.queues().filter(|(id, _)| id.namespace().is_some_and(is_cut)) {
            let tables = self.tables(id.namespace().unwrap_or_default(), state, reading);
            let table = tables.iter().find(|table| table.id == id);
            changes.extend(fold(pipeline, &after, &id, staging).map_err(|error| match table {
                Some(table) if error.kind == ErrorKind::Data => error.fix(table.way_on()),
                _ => error,
            })?);
        }
        // They come last, since a fold goes by the gap.
        changes.extend(closed_gaps);
        Ok((changes, summary))
    }

    /// A new sink's table starts with the copy, since it lacks the rows that earlier changes are to.
    fn without_early_changes(&self, table: &Table, plan: &Plan) -> Option<Change> {
        let old: Vec<String> = table.queue.segments.iter().map(|it| it.name.clone()).collect();
        let starts_anew = matches!(plan, Plan::Merge)
            && self.pipeline.source.capabilities().has_changes
            && table.queue.awaits_first_load();
        (starts_anew && !old.is_empty()).then(|| Change::Rewrite {
            queue: table.id.clone(),
            old,
            new: Vec::new(),
        })
    }

    /// A sink that has missed rows is given all that the source still has, if all of that is read.
    fn close_gap(&self, table: &Table, plan: &Plan, in_sinks: &[Table]) -> Option<Change> {
        table.queue.gap.filter(|_| self.is_all_chosen(table.name, table.state))?;
        let source = self.pipeline.source.capabilities();
        let is_lacking = |input: &&str| !table.origins.inputs.contains_key(*input);
        let lacking: Vec<&str> = missing_inputs(in_sinks).into_iter().filter(is_lacking).collect();
        let keeps_past = match self.pipeline.modes.of(table.name) {
            WriteMode::Merge { deletes, keeps_history, .. } if !source.has_named_inputs => {
                keeps_history || deletes != Deletes::Apply
            }
            _ => source.has_changes && !matches!(plan, Plan::Merge),
        };
        let lost = match &lacking[..] {
            [] if keeps_past => Some("earlier versions of rows, and deleted rows,".into()),
            [] => None,
            inputs => Some(format!("the rows of {},", some_of(inputs))),
        };
        if let Some(lost) = &lost {
            let table = self.pipeline.table_in_sink(&table.id);
            self.reporter
                .warn(format!("{table} goes on without {lost} which the source no longer has"));
        }
        Some(Change::SetGap { queue: table.id.clone(), gap: lost.map(|_| Gap::Accepted) })
    }

    fn changes_to_table(
        &self,
        name: &str,
        plan: &Plan,
        state: &State,
        reading: &Reading,
        staging: &Staging,
    ) -> Result<Vec<Change>> {
        let (table, schema) = (TableId::Rows(name.into()), reading.schemas.get(name));
        let append = |segment| Change::Append { table: table.clone(), segment };
        let mut changes = Vec::from_iter(
            schema.map(|schema| Change::Schema { namespace: name.into(), schema: schema.clone() }),
        );
        let deletion = match (plan, schema.filter(|_| state.namespaces.contains_key(name))) {
            (Plan::ReplaceAll { .. }, _) => {
                let segment = staging.marker(Replaced::All)?;
                changes.push(Change::StartOver { table: table.clone(), segment });
                changes.extend(privacy::note_key_hashing(self.pipeline, state, name));
                None
            }
            (Plan::ReplaceInputs { inputs, .. }, schema) => {
                schema.map_or(Ok(Vec::new()), |schema| self.lost_columns(name, schema, false))?;
                (!inputs.is_empty()).then(|| Replaced::Files(inputs.clone()))
            }
            (Plan::Merge, Some(schema)) => {
                let columns = self.lost_columns(name, schema, self.is_whole(name))?;
                (!columns.is_empty()).then_some(Replaced::Columns(columns))
            }
            (Plan::Merge, None) => None,
        };
        changes.extend(deletion.map(|deletion| staging.marker(deletion).map(append)).transpose()?);
        changes.extend(reading.rows_of(name).iter().cloned().map(append));
        changes.extend(matches!(plan, Plan::ReplaceAll { .. }).then_some(Change::Seal { table }));
        Ok(changes)
    }

    /// The columns of the rows that stay whose values cannot take their types in `schema`. Only a
    /// merge that `may_refill` them gets over that, and never for its key.
    fn lost_columns(
        &self,
        namespace: &str,
        schema: &Schema,
        may_refill: bool,
    ) -> Result<Vec<String>> {
        let Self { pipeline, options, reporter, committer, .. } = *self;
        let retyping =
            Retyping { pipeline, options: &options.sync, reporter, committer, namespace };
        let (losses, key) =
            (retyping.losses(schema, Conversion::Cast)?, pipeline.merge_columns(namespace).0);
        if losses.iter().all(|loss| may_refill && !key.contains(&loss.column)) {
            return Ok(losses.into_iter().map(|loss| loss.column).collect());
        }
        let refusal = retyping.refusal(schema, &losses);
        Err(match self.is_whole(namespace) {
            true => refusal.fix(
                "choose a type that holds them; or add --drop-missing, which replaces all rows by \
                 those that the source has now",
            ),
            false => refusal,
        })
    }
}
