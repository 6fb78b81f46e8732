//! How the workers of a cluster share a database's tables.
//!
//! Each table has one owner. A large one's first copy is cut into parts, by a plan that the first
//! worker to come commits. Once all parts are finished, the owner's next pass reads each by its own
//! checkpoint, and leaves one for the whole table.

use std::ops::Range;

use skippr_connector::{ReadContext, ReadMode};
use skippr_error::Result;
use skippr_wal::{Checkpoint, CheckpointUpdate, Checkpoints, Worker};

use crate::Reader;
use crate::first_copy::CopyPlan;
use crate::progress::{Progress, query_hash};
use crate::scan::TableQuery;
use crate::selection::{Relation, Selection};

/// Starts the key of a part's checkpoint, which goes on with its index and the table's key.
const PART: &str = "part ";

/// This worker, if others read the same source.
pub(crate) fn worker_among_others(context: &ReadContext) -> Option<Worker> {
    let is_shared = matches!(context.mode, ReadMode::Drain | ReadMode::Follow | ReadMode::Preview);
    context.worker.filter(|worker| is_shared && worker.count > 1)
}

/// What this worker has to do with one table.
pub(crate) struct Share {
    /// Of the table's checkpoint.
    pub key: String,
    pub is_owner: bool,
    worker: Option<Worker>,
    /// Of the parts of its first copy.
    checkpoints: Checkpoints,
}

/// Neighbouring ranges of a first copy, which one worker reads.
pub(crate) struct Part {
    pub key: String,
    pub ranges: Range<usize>,
    pub checkpoint: Option<Checkpoint>,
    pub saved: Option<Progress>,
    pub is_ours: bool,
}

impl Part {
    pub fn is_finished(&self) -> bool {
        self.saved.as_ref().is_some_and(|saved| saved.finished_ranges >= self.ranges.len())
    }
}

impl Share {
    /// `place` is the table's among the named tables and the queries, which all workers have alike.
    pub fn new(
        selection: &Selection,
        place: u32,
        key: String,
        context: &ReadContext,
        checkpoints: &Checkpoints,
    ) -> Self {
        let worker = worker_among_others(context);
        let is_owner = worker.is_none_or(|worker| match &selection.relation {
            // Workers list the tables at different times. Namesakes have the same owner, so they
            // cannot come by different namespaces.
            Relation::Table(parts) if selection.is_matched => {
                context.is_share(&parts.last().map_or(String::new(), |name| name.to_lowercase()))
            }
            _ => place % worker.count == worker.index,
        });
        let is_its_part =
            |part: &str| part[PART.len()..].split_once(' ').is_some_and(|(_, of)| of == key);
        let checkpoints =
            checkpoints.with_prefix(PART).filter(|(part, _)| is_its_part(part)).collect();
        Self { key, is_owner, worker, checkpoints }
    }

    pub fn parts(&self, plan: &CopyPlan) -> Result<Vec<Part>> {
        let start_of = |index: usize| index * plan.ranges.len() / plan.parts;
        let part = |index: usize| {
            let key = format!("{PART}{index} {}", self.key);
            let checkpoint = self.checkpoints.get(&key);
            Ok(Part {
                ranges: start_of(index)..start_of(index + 1),
                saved: checkpoint.as_ref().map(Checkpoint::read).transpose()?,
                is_ours: self
                    .worker
                    .is_none_or(|worker| index as u32 % worker.count == worker.index),
                key,
                checkpoint,
            })
        };
        (0..plan.parts).map(part).collect()
    }

    pub fn forget_parts(&self) -> impl Iterator<Item = CheckpointUpdate> {
        let forget = |(key, from)| CheckpointUpdate { key, from: Some(from), to: None };
        self.checkpoints.iter().map(forget)
    }
}

/// The first checkpoint of a table that is large enough to share among `workers`.
pub(crate) fn plan_shared_copy(
    reader: &mut dyn Reader,
    selection: &Selection,
    workers: u32,
    context: &ReadContext,
) -> Result<Option<Checkpoint>> {
    let query = TableQuery::new(selection, reader)?;
    let key = query.primary_key(reader)?;
    let Some(ranges) = query.split(reader, &key, &selection.namespace, context)? else {
        return Ok(None);
    };
    let planned = Progress {
        origin: Some(reader.identify(&query.subject())?.origin),
        query: Some(query_hash(&query.sql)),
        copy: Some(CopyPlan { parts: ranges.len().min(workers as usize), ranges }),
        ..Progress::default()
    };
    Checkpoint::new(&planned).map(Some)
}
