//! Creates the tables that a source declares, and has no rows for yet.
//!
//! Their columns stay open, so the first rows settle the types as in any first load.

use std::collections::{BTreeMap, BTreeSet};

use skippr_schema::{Schema, Type, changes};
use skippr_wal::{QueueId, State, TableQueue, WriteMode};

use crate::pipeline::Pipeline;

/// The namespaces that have never had a row, and have shown their columns in this commit.
#[derive(Default)]
pub(super) struct EmptyTables {
    /// Their schemas are news to the log.
    pub to_save: BTreeSet<String>,
    /// The sink needs a load of no rows to create or alter them.
    pub to_load: BTreeSet<String>,
    /// The same, of single queues whose tables also go to a lake.
    pub queues_to_load: Vec<QueueId>,
}

impl EmptyTables {
    pub fn find(
        without_records: &BTreeSet<String>,
        schemas: &BTreeMap<String, Schema>,
        state: &State,
        pipeline: &Pipeline,
    ) -> Self {
        let mut found = Self::default();
        if !pipeline.source.capabilities().declares_tables || pipeline.sorts_records() {
            return found;
        }
        for (name, schema) in schemas.iter().filter(|(name, _)| without_records.contains(*name)) {
            let saved = state.namespaces.get(name);
            if saved.is_some_and(|saved| saved.schema.is_settled())
                || schema.fields.iter().all(|field| field.ty == Type::Null)
            {
                continue;
            }
            let is_news = saved.is_none_or(|saved| !changes(&saved.schema, schema).is_empty());
            let lacks_table =
                |queue: &TableQueue| queue.sink.last_load.is_none() && queue.segments.is_empty();
            let is_missing = saved.is_none_or(|saved| saved.queues().any(lacks_table));
            // A lake's file of no rows would have to be written again if the first rows chose other types.
            let needs_load = (is_news || is_missing) && !pipeline.keeps_files();
            if pipeline.keeps_files() && pipeline.modes.of(name) != WriteMode::Replace {
                let needs_load = |id: &QueueId| {
                    pipeline.sink_of(id).is_some_and(|sink| sink.lake().is_none())
                        && (is_news || state.queue(id).is_none_or(lacks_table))
                };
                found.queues_to_load.extend(pipeline.queue_ids(name).filter(needs_load));
            }
            found.to_save.extend((is_news || needs_load).then(|| name.clone()));
            found.to_load.extend(needs_load.then(|| name.clone()));
        }
        found
    }
}
