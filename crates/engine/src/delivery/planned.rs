//! Makes what a sink is given from a load that the log has fixed.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use skippr_connector::changes::has_change_columns;
use skippr_connector::{
    History, Load, LoadId, Orphans, ScratchFolder, SinkNotice, TextOrder, WriteMode,
};
use skippr_error::Result;
use skippr_schema::Schema;
use skippr_wal::{QueueId, TableQueue};

use super::Workers;
use crate::dead_letters::schema_of;
use crate::events::Event;
use crate::options::SyncOptions;
use crate::pipeline::Pipeline;

/// Owns all that a [`Load`] borrows.
pub(super) struct PlannedLoad<'w> {
    pipeline: &'w Pipeline,
    options: &'w SyncOptions,
    queue: QueueId,
    id: LoadId,
    history: History,
    schema: Schema,
    text_orders: BTreeMap<String, TextOrder>,
    notify: Box<dyn Fn(SinkNotice) + Sync + 'w>,
    await_readers: Box<dyn Fn() + Sync + 'w>,
    scratch: ScratchFolder,
    cut_keys: RefCell<BTreeSet<String>>,
}

impl Workers<'_> {
    /// `queue` is as it was right after the plan.
    pub(super) fn planned_load(
        &self,
        id: &QueueId,
        queue: &TableQueue,
        mode: &WriteMode,
        text_orders: BTreeMap<String, TextOrder>,
    ) -> Result<PlannedLoad<'_>> {
        let pipeline = self.pipeline;
        let (load_id, mut history, schema) = self.committer.read(|state| {
            // A load with no stamp was planned before any rename.
            let label =
                queue.stamp.as_ref().map(|stamp| &stamp.label).or(state.ancestry.labels.first());
            let load_id = LoadId::new(
                label.unwrap_or(&pipeline.label),
                state,
                &id.table,
                queue.finished_loads + 1,
            );
            (load_id, pipeline.history(state, id), schema_of(state, &id.table).clone())
        })?;
        // These must be of the same moment as the schema, which may have widened since the plan.
        let former_types = std::mem::take(&mut history.queue.former_types);
        let columns: Vec<String> = former_types.keys().cloned().collect();
        (history.queue, history.mode) =
            (TableQueue { former_types, ..queue.clone() }, mode.clone());
        let namespace = load_id.namespace.clone();
        let notify = move |notice| match notice {
            SinkNotice::Warning(warning) => self.reporter.warn(format!("{namespace}: {warning}")),
            SinkNotice::Rewriting { done, files } => {
                let (namespace, columns) = (namespace.clone(), columns.clone());
                self.reporter.emit(Event::FilesRewritten { namespace, columns, done, files })
            }
        };
        Ok(PlannedLoad {
            pipeline,
            options: self.options,
            queue: id.clone(),
            id: load_id,
            history,
            schema,
            text_orders,
            notify: Box::new(notify),
            await_readers: Box::new(|| self.await_readers()),
            scratch: pipeline.storage.scratch(),
            cut_keys: RefCell::default(),
        })
    }
}

impl PlannedLoad<'_> {
    pub fn as_load(&self, orphans: &Orphans) -> Load<'_> {
        let (pipeline, options, queue) = (self.pipeline, self.options, &self.history.queue);
        let segments = &queue.segments[..queue.loading];
        Load {
            id: self.id.clone(),
            history: self.history.clone(),
            // Changes must land in their order, so none can be set aside to wait.
            orphans: match segments[0].has_changes || has_change_columns(&self.schema) {
                true => Orphans::Wait,
                false => orphans.clone(),
            },
            text_orders: self.text_orders.clone(),
            may_change_shared_rows: options.append_anyway,
            accepts_missing_values: pipeline.source.accepts_missing_values(),
            can_reload: pipeline.can_reload(),
            is_one_off: pipeline.is_one_off,
            may_rewrite_objects: options.allow_rewrite,
            notify: &*self.notify,
            await_readers: &*self.await_readers,
            schema: &self.schema,
            segments,
            partitioning: pipeline.partitioning(&self.queue),
            mode: self.history.mode.clone(),
            store: pipeline.storage.store(),
            scratch: &self.scratch,
            cut_keys: &self.cut_keys,
        }
    }
}
