//! The state that replaying the log produces.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use skippr_schema::{Field, Schema, Type, retyped};

use crate::checkpoint::{Checkpoints, INPUT_TEXT, MessageIds};
use crate::delivery::{Ancestry, is_default};
use crate::history::RunHistory;
use crate::privacy::Privacy;
use crate::queue::{QueueId, Replaced, SinkId, TableId, TableQueue};
use crate::runs::OpenRun;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// Random, and new after a reset, so that no sink takes a new load for an old one.
    pub id: String,
    /// Raised by each writer that takes over.
    pub epoch: u64,
    /// The writers that share the log, by their number.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub workers: BTreeMap<u32, Member>,
    pub namespaces: BTreeMap<String, Namespace>,
    pub dead_letters: TableQueue,
    #[serde(default)]
    pub withheld: TableQueue,
    /// Their `inputs` follow each letter's input to its present name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub letter_contexts: TableQueue,
    /// The name of the first sink for rows. It is noted only once there have been several.
    #[serde(default, skip_serializing_if = "is_default")]
    pub first_sink: Option<String>,
    /// Counts the changes of that list, each of which may give a sink another id.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sink_listings: u64,
    /// The names of the sinks for rows beside the first. Each namespace has a queue for each.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub further_sinks: BTreeSet<String>,
    /// Where each sink's loads go.
    pub destinations: BTreeMap<SinkId, String>,
    /// The source's description of the database or topic that the checkpoints refer to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<String>,
    /// As `source`, of a server whose log has been followed. It may keep that log for this state,
    /// whatever the config says by now.
    #[serde(default, skip_serializing_if = "is_default")]
    pub followed_server: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ancestry: Ancestry,
    /// Set while the pipeline is being renamed: its new workspace and name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub successor: Option<(String, String)>,
    pub last_run: Option<LastRun>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub open_runs: Vec<OpenRun>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub history: RunHistory,
    /// `None` before the first load, and in a state of format 1 or 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub privacy: Option<Privacy>,
    pub checkpoints: Checkpoints,
    /// The keys sort by time.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub message_ids: BTreeMap<String, MessageIds>,
}

/// One of several writers: number `index`, from 0, of `count`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Worker {
    pub index: u32,
    pub count: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub epoch: u64,
    pub writer: String,
    /// Tells the writer whether a snapshot includes its commit.
    pub last_commit: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Namespace {
    pub schema: Schema,
    /// The queue of the first sink. With no sink, the rows stay here.
    pub rows: TableQueue,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub further_queues: BTreeMap<String, TableQueue>,
    /// What each sink that has been taken out was given, by its destination, in case it comes back.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub left_queues: BTreeMap<String, TableQueue>,
    /// The top-level columns that a reload has taken out of the schema. A SQL table still has them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub dropped_columns: BTreeMap<String, Type>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub location: Location,
    /// Which columns of a merge's key its rows have as hashes, and under which fingerprint. Empty if
    /// none, and `None` if that is not known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key_hashing: Option<String>,
}

/// Where a namespace's rows lie within their sinks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Location {
    /// Its table or folder. `None` if that has the namespace's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// The keys of its partitions. `None` if they are those of the sink's destination.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitions: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastRun {
    pub finished_at: DateTime<Utc>,
    pub rows: u64,
    pub dead_letters: u64,
    /// Why the run failed, if it did.
    pub error: Option<String>,
}

impl Namespace {
    pub fn queues(&self) -> impl Iterator<Item = &TableQueue> {
        std::iter::once(&self.rows).chain(self.further_queues.values())
    }

    /// Notes, for each sink that has had a load, the columns that it must convert.
    pub(crate) fn set_schema(&mut self, mut schema: Schema) {
        schema.number_fields(&self.schema);
        // A table that was created empty has its columns, though no row has settled their types.
        let created = (!self.schema.is_settled()).then(|| self.schema.clone().settled());
        let retyped = retyped(created.as_ref().unwrap_or(&self.schema), &schema).into_iter();
        let mut former: Vec<_> = retyped.map(|(path, old, _)| (path, old.clone())).collect();
        let is_typed = |field: &&Field| field.ty != Type::Null;
        let typed: BTreeMap<_, _> =
            schema.fields.iter().filter(is_typed).map(|field| (&field.name, &field.ty)).collect();
        let returned = self.dropped_columns.extract_if(.., |name, _| typed.contains_key(name));
        former.extend(returned.filter(|(name, ty)| typed[name] != ty));
        let dropped = self
            .schema
            .fields
            .iter()
            .filter(|field| field.loaded && !typed.contains_key(&field.name));
        self.dropped_columns
            .extend(dropped.filter(is_typed).map(|field| (field.name.clone(), field.ty.clone())));
        self.schema = schema;
        for queue in
            self.all_queues_mut().filter(|queue| queue.finished_loads > 0 || queue.loading > 0)
        {
            for (path, ty) in &former {
                queue.former_types.entry(path.clone()).or_default().push(ty.clone());
            }
        }
    }

    /// With those of the sinks that have left.
    pub(crate) fn all_queues_mut(&mut self) -> impl Iterator<Item = &mut TableQueue> {
        let others = self.further_queues.values_mut().chain(self.left_queues.values_mut());
        std::iter::once(&mut self.rows).chain(others)
    }

    pub(crate) fn queues_mut(&mut self) -> impl Iterator<Item = &mut TableQueue> {
        std::iter::once(&mut self.rows).chain(self.further_queues.values_mut())
    }
}

impl State {
    /// Whether the state holds more than `discover` would leave.
    pub fn has_progress(&self) -> bool {
        !self.checkpoints.is_empty()
            || !self.message_ids.is_empty()
            || self.queues().any(|(_, queue)| queue.rows() > 0)
    }

    /// How many dead letters there are. Those that the sink has yet to delete do not count.
    pub fn dead_letter_count(&self) -> u64 {
        let removed = self.dead_letters.segments.iter().map(|segment| match &segment.replaces {
            Some(Replaced::Letters(ids)) => ids.len() as u64,
            _ => 0,
        });
        self.dead_letters.rows().saturating_sub(removed.sum()) + self.withheld.rows()
    }

    /// Whether any namespace has had its first commit, which settles its types.
    pub fn has_settled_schema(&self) -> bool {
        self.namespaces.values().any(|namespace| namespace.schema.is_settled())
    }

    pub fn queues(&self) -> impl Iterator<Item = (QueueId, &TableQueue)> {
        let of_rows = self.namespaces.iter().flat_map(|(name, namespace)| {
            let sinks =
                std::iter::once(None).chain(namespace.further_queues.keys().cloned().map(Some));
            let ids = sinks
                .map(|further_sink| QueueId { table: TableId::Rows(name.clone()), further_sink });
            ids.zip(namespace.queues())
        });
        of_rows.chain([
            (TableId::DeadLetters.into(), &self.dead_letters),
            (TableId::Withheld.into(), &self.withheld),
            (TableId::LetterContexts.into(), &self.letter_contexts),
        ])
    }

    pub fn queues_at(&self, sink: &SinkId) -> impl Iterator<Item = (QueueId, &TableQueue)> {
        self.queues().filter(|(id, _)| id.sink().as_ref() == Some(sink))
    }

    /// The state as people may see it: with no text of any record, which the history's warnings may
    /// quote too, and without the long lists of messages' ids and of which rows came from which input.
    pub fn for_display(&self) -> Self {
        let mut shown = Self { history: RunHistory::default(), ..self.clone() };
        shown.message_ids.clear();
        for (key, checkpoint) in self.checkpoints.mentioning(INPUT_TEXT) {
            if let Some(stripped) = checkpoint.without_input_text() {
                shown.checkpoints.insert(&key, &stripped);
            }
        }
        let of_rows = shown.namespaces.values_mut().flat_map(Namespace::all_queues_mut);
        for queue in of_rows.chain([&mut shown.dead_letters, &mut shown.letter_contexts]) {
            queue.delivered_inputs = Default::default();
            queue.segments.iter_mut().for_each(|segment| segment.inputs = Default::default());
        }
        shown
    }

    /// A copy of the tables alone, since the source's positions grow with the input.
    pub fn tables_only(&self) -> Self {
        Self {
            id: self.id.clone(),
            namespaces: self.namespaces.clone(),
            dead_letters: self.dead_letters.clone(),
            withheld: self.withheld.clone(),
            destinations: self.destinations.clone(),
            ..Self::default()
        }
    }

    /// The table or folder that a namespace's loads go to.
    pub fn table_of<'a>(&'a self, namespace: &'a str) -> &'a str {
        let saved = self.namespaces.get(namespace);
        saved.and_then(|saved| saved.location.table.as_deref()).unwrap_or(namespace)
    }

    /// A sink's destination, if it has, or may have, any rows.
    pub fn destination_with_rows(&self, sink: &SinkId) -> Option<&String> {
        let mut queues = self.queues_at(sink);
        self.destinations.get(sink).filter(|_| queues.any(|(_, queue)| queue.has_reached_a_sink()))
    }

    pub fn queue(&self, id: &QueueId) -> Option<&TableQueue> {
        match (&id.table, &id.further_sink) {
            (TableId::Rows(name), None) => Some(&self.namespaces.get(name)?.rows),
            (TableId::Rows(name), Some(sink)) => {
                self.namespaces.get(name)?.further_queues.get(sink)
            }
            (TableId::DeadLetters, _) => Some(&self.dead_letters),
            (TableId::Withheld, _) => Some(&self.withheld),
            (TableId::LetterContexts, _) => Some(&self.letter_contexts),
        }
    }

    /// [`TableQueue::continues`], of the queue with this id.
    pub fn continues(&self, id: &QueueId, earlier: &TableQueue) -> bool {
        self.queue(id).is_some_and(|now| now.continues(earlier))
    }

    pub(crate) fn queue_mut(&mut self, id: &QueueId) -> Result<&mut TableQueue, &'static str> {
        match (&id.table, &id.further_sink) {
            (TableId::Rows(name), Some(sink)) => {
                let namespace = self.namespaces.get_mut(name).ok_or("no such namespace")?;
                namespace.further_queues.get_mut(sink).ok_or("no such sink")
            }
            (table, _) => Ok(self.queues_of(table)?.swap_remove(0)),
        }
    }

    /// The first sink's queue comes first.
    pub(crate) fn queues_of(
        &mut self,
        table: &TableId,
    ) -> Result<Vec<&mut TableQueue>, &'static str> {
        Ok(match table {
            TableId::Rows(name) => {
                self.namespaces.get_mut(name).ok_or("no such namespace")?.queues_mut().collect()
            }
            TableId::DeadLetters => vec![&mut self.dead_letters],
            TableId::Withheld => vec![&mut self.withheld],
            TableId::LetterContexts => vec![&mut self.letter_contexts],
        })
    }
}
