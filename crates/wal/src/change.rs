//! The changes that a commit can make, and the rules that they keep. Part of the state format.

use serde::{Deserialize, Serialize};
use skippr_schema::Schema;

use crate::checkpoint::{CheckpointUpdate, CheckpointUpdates, MessageIdsUpdate};
use crate::delivery::{FormerTypes, Lease, LoadStamp, SinkFacts};
use crate::history::RunNote;
use crate::inputs::{FORGOTTEN_INPUT, REPLACED_INPUT, Renames};
use crate::privacy::Privacy;
use crate::queue::{QueueId, Removal, Segment, SinkId, TableId, TableQueue};
use crate::runs::OpenRun;
use crate::sinks::{Gap, ListedSink};
use crate::state::{LastRun, Location, Member, Namespace, State, Worker};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// Starts a new state, which keeps only the ancestry.
    Begin {
        id: String,
    },
    Claim {
        epoch: u64,
    },
    /// Fences any earlier worker of this number, and any worker whose number is past the count.
    Join {
        worker: Worker,
        epoch: u64,
        writer: String,
    },
    Leave {
        index: u32,
    },
    Schema {
        namespace: String,
        schema: Schema,
    },
    /// Adds the segment to each of the table's queues.
    Append {
        table: TableId,
        segment: Segment,
    },
    #[serde(rename = "move")]
    Checkpoint(CheckpointUpdate),
    /// Stands for a `Checkpoint` for each update, and is stored as those. Adjacent ones are read
    /// back as this.
    #[serde(skip)]
    Checkpoints(CheckpointUpdates),
    MessageIds(MessageIdsUpdate),
    /// Pairs of an input's old and new name. Its rows go by the new name from now on.
    RenameInputs(Vec<(String, String)>),
    /// The dead letters of these inputs are of versions that `replace_file` has replaced.
    SupersedeLetters(Vec<String>),
    /// Lists the sinks for rows, from the first. One that joins is given the rows that still wait
    /// for another, and one that is left out loses those that wait for it.
    ListSinks(Vec<ListedSink>),
    /// As `Append`, for rows that the table's other sinks have already.
    AppendTo {
        queue: QueueId,
        segment: Segment,
    },
    SetGap {
        queue: QueueId,
        gap: Option<Gap>,
    },
    Lease {
        queue: QueueId,
        lease: Lease,
    },
    /// Puts `new` in the place of the adjacent segments `old`, which hold the same rows.
    Replace {
        #[serde(rename = "table")]
        queue: QueueId,
        old: Vec<String>,
        new: Vec<Segment>,
    },
    /// Puts `new` in the place of the adjacent segments `old`, none of which is in a planned load.
    /// Unlike `Replace`, it may lose or gain rows.
    Rewrite {
        #[serde(rename = "table")]
        queue: QueueId,
        old: Vec<String>,
        new: Vec<Segment>,
    },
    /// The sink has converted its rows from these types. Any that have been added since stay.
    FinishConversion {
        #[serde(rename = "table")]
        queue: QueueId,
        types: FormerTypes,
    },
    /// Forgets the rows in the WAL, and begins a generation that will replace all others.
    StartOver {
        table: TableId,
        segment: Segment,
    },
    /// As `StartOver`, but the earlier rows and any planned load stay until the `Seal`.
    OpenGeneration {
        table: TableId,
        segment: Segment,
    },
    /// Puts `new` in the place of the first segments `old`, whose deletions it has carried out or
    /// turned into one of whole parts. A planned load is given up.
    Fold {
        #[serde(rename = "table")]
        queue: QueueId,
        old: Vec<String>,
        new: Vec<Segment>,
        removal: Removal,
    },
    /// The generation is whole, and may be delivered.
    Seal {
        table: TableId,
    },
    /// Splits the segment `old`. `new` takes its place, and `segment`, the rows that a sink
    /// refused, goes to the queue `to`.
    #[serde(rename = "withdraw")]
    Quarantine {
        #[serde(rename = "table")]
        queue: QueueId,
        old: String,
        new: Segment,
        to: TableId,
        segment: Segment,
    },
    /// Splits the segment `old`. `new` takes its place, and `segment` goes right after the planned
    /// load.
    Defer {
        #[serde(rename = "table")]
        queue: QueueId,
        old: String,
        new: Segment,
        segment: Segment,
    },
    /// Cancels the planned load, so that the deletion queued after it goes first. `rows` are the
    /// load's rows that survive the deletion.
    Overtake {
        #[serde(rename = "table")]
        queue: QueueId,
        rows: Vec<Segment>,
    },
    /// Sets where later loads go. With no destination, they go nowhere.
    Bind {
        #[serde(rename = "role")]
        sink: SinkId,
        destination: Option<String>,
    },
    NoteKeyHashing {
        namespace: String,
        hashing: String,
    },
    /// Sets where a namespace's later loads go within its sinks. Earlier rows are left behind.
    Locate {
        namespace: String,
        location: Location,
        /// The sinks to which the change means nothing, as partitions do to a SQL sink.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        unmoved: Vec<SinkId>,
    },
    /// Fixes the next load as the first `segments` segments, before its sink is touched.
    PlanLoad {
        #[serde(rename = "table")]
        queue: QueueId,
        segments: usize,
    },
    /// Follows `PlanLoad` in the same commit. It is repeated if the load is given another write
    /// mode.
    StampLoad {
        #[serde(rename = "table")]
        queue: QueueId,
        stamp: LoadStamp,
    },
    /// Takes back the plan of a load that the sink has not taken.
    CancelLoad {
        #[serde(rename = "table")]
        queue: QueueId,
    },
    FinishLoad {
        #[serde(rename = "table")]
        queue: QueueId,
    },
    NoteSink {
        #[serde(rename = "table")]
        queue: QueueId,
        facts: SinkFacts,
    },
    /// Gives up the delivered rows, which the sink has lost.
    ForgetDelivered {
        #[serde(rename = "table")]
        queue: QueueId,
    },
    NoteSource {
        source: String,
    },
    NoteFollowedServer {
        source: String,
    },
    /// The state is about to move to this workspace and name, and takes no more rows here.
    Retire {
        successor: (String, String),
    },
    /// Replaces this log's state with another log's.
    Become(Box<State>),
    /// Counts the loads through `last` as finished, since the sink has them from a later state.
    SkipLoads {
        #[serde(rename = "table")]
        queue: QueueId,
        last: u64,
    },
    Run(LastRun),
    /// Adds to the recorded privacy settings. Whatever it leaves out stays as it is.
    Privacy(Privacy),
    StartRun(OpenRun),
    EndRun {
        id: String,
    },
    /// Changes only the history, which takes it together with the rest of its commit.
    NoteRun(Box<RunNote>),
}

impl Change {
    pub fn is_of_checkpoints(&self) -> bool {
        matches!(self, Self::Checkpoint(_) | Self::Checkpoints(_))
    }

    pub(crate) fn drops_segments(&self) -> bool {
        use Change::*;
        matches!(
            self,
            Begin { .. }
                | Become(_)
                | Join { .. }
                | Leave { .. }
                | ListSinks(_)
                | Replace { .. }
                | Rewrite { .. }
                | StartOver { .. }
                | OpenGeneration { .. }
                | Seal { .. }
                | Fold { .. }
                | Quarantine { .. }
                | Defer { .. }
                | Overtake { .. }
                | FinishLoad { .. }
        )
    }
}

impl State {
    /// Applies changes that are not committed, to a copy of the state that shows what they would do.
    pub fn rehearse(&mut self, changes: &[Change]) -> skippr_error::Result<()> {
        changes.iter().try_for_each(|change| self.apply(change.clone())).map_err(|rule| {
            skippr_error::Error::state("a change does not fit the state").cause(rule)
        })
    }

    /// The error says which rule of the protocol the change breaks.
    pub(crate) fn apply(&mut self, change: Change) -> Result<(), &'static str> {
        let require = |holds: bool, rule: &'static str| if holds { Ok(()) } else { Err(rule) };
        match change {
            Change::Begin { id } => {
                let mut ancestry = std::mem::take(&mut self.ancestry);
                let has_loaded =
                    self.queues().any(|(_, queue)| queue.finished_loads > 0 || queue.loading > 0);
                ancestry.state_ids.extend(has_loaded.then(|| self.id.clone()));
                *self = State { id, epoch: self.epoch, ancestry, ..State::default() };
            }
            // Segments are named by their epoch, so the epoch must not go back for either log.
            Change::Become(state) => *self = State { epoch: self.epoch.max(state.epoch), ..*state },
            Change::Retire { successor } => self.successor = Some(successor),
            Change::NoteSource { source } => self.source = Some(source),
            Change::NoteFollowedServer { source } => self.followed_server = Some(source),
            Change::Claim { epoch } => {
                require(epoch > self.epoch, "an epoch went back")?;
                self.epoch = epoch;
                self.workers.clear();
            }
            Change::Join { worker, epoch, writer } => {
                require(epoch > self.epoch, "an epoch went back")?;
                self.epoch = epoch;
                self.workers.retain(|&index, _| index < worker.count);
                self.workers.insert(worker.index, Member { epoch, writer, last_commit: 0 });
            }
            Change::Leave { index } => drop(self.workers.remove(&index)),
            Change::Schema { namespace, schema } => {
                let further_queues =
                    self.further_sinks.iter().map(|sink| (sink.clone(), TableQueue::default()));
                let new = || Namespace {
                    further_queues: further_queues.collect(),
                    ..Namespace::default()
                };
                self.namespaces.entry(namespace).or_insert_with(new).set_schema(schema);
            }
            Change::AppendTo { queue, segment } => self.queue_mut(&queue)?.append(segment),
            Change::SetGap { queue, gap } => self.queue_mut(&queue)?.gap = gap,
            Change::Append { table, segment } => {
                self.note_missed(&table, &segment);
                self.queues_of(&table)?.into_iter().for_each(|queue| queue.append(segment.clone()));
            }
            Change::Checkpoint(update) => self.update_checkpoint(update)?,
            Change::Checkpoints(updates) => {
                updates.iter().try_for_each(|update| self.update_checkpoint(update))?
            }
            Change::MessageIds(MessageIdsUpdate { key, block }) => {
                let is_added = block.is_some();
                let previous = match block {
                    Some(block) => self.message_ids.insert(key, block),
                    None => self.message_ids.remove(&key),
                };
                require(
                    previous.is_none() == is_added,
                    "a block of message ids was added or removed twice",
                )?;
            }
            Change::RenameInputs(names) => {
                let renames: Renames = names.iter().map(|(old, new)| (&**old, &**new)).collect();
                for queue in self.namespaces.values_mut().flat_map(Namespace::all_queues_mut) {
                    queue.rename_inputs(&renames);
                }
                self.rename_inputs_of_letters(&renames);
            }
            Change::SupersedeLetters(names) => self.rename_inputs_of_letters(
                &names.iter().map(|name| (&**name, REPLACED_INPUT)).collect(),
            ),
            Change::ListSinks(sinks) => self.list_sinks(&sinks)?,
            Change::Lease { queue, lease } => self.queue_mut(&queue)?.lease = Some(lease),
            Change::Replace { queue, old, new } => {
                let queue = self.queue_mut(&queue)?;
                let rows = queue.rows_in_wal();
                queue.replace(&old, new)?;
                require(queue.rows_in_wal() == rows, "a replacement lost or gained rows")?;
            }
            Change::Rewrite { queue, old, new } => self.queue_mut(&queue)?.replace(&old, new)?,
            Change::FinishConversion { queue, types } => {
                let left = &mut self.queue_mut(&queue)?.former_types;
                left.retain(|path, former| types.get(path) != Some(former));
            }
            Change::StartOver { table, segment } => {
                self.note_missed(&table, &segment);
                for queue in self.queues_of(&table)? {
                    queue.abandon_load();
                    (queue.segments, queue.is_unsealed) = (vec![segment.clone()], true);
                }
            }
            Change::OpenGeneration { table, segment } => {
                self.note_missed(&table, &segment);
                for queue in self.queues_of(&table)? {
                    queue.open_generation(segment.clone());
                }
            }
            Change::Fold { queue, old, new, removal } => {
                self.queue_mut(&queue)?.fold(&old, new, &removal)?
            }
            Change::Seal { table } => {
                self.queues_of(&table)?.into_iter().for_each(TableQueue::seal)
            }
            Change::Quarantine { queue, old, new, to, segment } => {
                let old =
                    self.queue_mut(&queue)?.segments.iter_mut().find(|known| known.name == old);
                let old = old.filter(|old| old.rows == new.rows + segment.rows);
                *old.ok_or("a quarantine lost or gained rows")? = new;
                self.queue_mut(&to.into())?.segments.push(segment);
            }
            Change::Defer { queue, old, new, segment } => {
                let queue = self.queue_mut(&queue)?;
                let old =
                    queue.segments[..queue.loading].iter_mut().find(|known| known.name == old);
                let old = old.filter(|old| old.rows == new.rows + segment.rows);
                *old.ok_or("a deferral lost or gained rows")? = new;
                queue.segments.insert(queue.loading, segment);
            }
            Change::Overtake { queue, rows } => {
                let queue = self.queue_mut(&queue)?;
                let next = queue.segments.get(queue.loading).filter(|next| next.replaces.is_some());
                let deletion = next.cloned().ok_or("a load was overtaken by no deletion")?;
                queue.segments.splice(..=queue.loading, std::iter::once(deletion).chain(rows));
                (queue.loading, queue.stamp) = (0, None);
            }
            Change::Bind { sink, destination } => self.bind(sink, destination)?,
            Change::NoteKeyHashing { namespace, hashing } => {
                let saved = self.namespaces.get_mut(&namespace).ok_or("no such namespace")?;
                saved.key_hashing = Some(hashing);
            }
            Change::Locate { namespace, location, unmoved } => {
                let saved = self.namespaces.get_mut(&namespace).ok_or("no such namespace")?;
                saved.location = location;
                for queue in saved.left_queues.values_mut() {
                    queue.forget_delivered();
                    queue.gap = Some(Gap::Open);
                }
                let moved = self.sinks().map(|(id, _)| id).filter(|id| !unmoved.contains(id));
                for sink in moved.collect::<Vec<_>>() {
                    let queue = self.queue_mut(&QueueId::of_rows(&namespace, &sink))?;
                    queue.abandon_load();
                    queue.forget_delivered();
                }
            }
            Change::PlanLoad { queue, segments } => {
                let queue = self.queue_mut(&queue)?;
                require(queue.loading == 0, "a load was planned before the last one finished")?;
                require(segments <= queue.segments.len(), "a load names unknown segments")?;
                queue.loading = segments;
                if queue.segments.first().is_some_and(|first| first.replaces.is_some()) {
                    queue.last_removal = queue.finished_loads + 1;
                }
            }
            Change::StampLoad { queue, stamp } => self.queue_mut(&queue)?.stamp = Some(stamp),
            Change::CancelLoad { queue } => {
                let queue = self.queue_mut(&queue)?;
                (queue.loading, queue.stamp) = (0, None);
            }
            Change::NoteSink { queue, facts } => self.queue_mut(&queue)?.sink = facts,
            Change::ForgetDelivered { queue } => self.queue_mut(&queue)?.forget_delivered(),
            Change::FinishLoad { queue } => {
                let queue = self.queue_mut(&queue)?;
                require(queue.loading > 0, "a load finished that was not planned")?;
                queue.finish_load();
            }
            Change::SkipLoads { queue, last } => {
                let queue = self.queue_mut(&queue)?;
                require(
                    queue.loading == 0 && last > queue.finished_loads,
                    "a load's number went back",
                )?;
                (queue.finished_loads, queue.has_uncounted_loads) = (last, true);
            }
            Change::Run(run) => self.last_run = Some(run),
            Change::Privacy(news) => self.add_privacy(news),
            Change::StartRun(run) => self.start_run(run),
            Change::EndRun { id } => self.open_runs.retain(|run| run.id != id),
            Change::NoteRun(_) => {}
        }
        Ok(())
    }

    fn rename_inputs_of_letters(&mut self, renames: &Renames) {
        self.letter_contexts.segments.iter_mut().for_each(|segment| segment.inputs.rename(renames));
    }

    fn update_checkpoint(&mut self, update: CheckpointUpdate) -> Result<(), &'static str> {
        if self.apply_old_update(&update)? {
            return Ok(());
        }
        let CheckpointUpdate { key, from, to } = update;
        if to.is_none() {
            let renames = Renames::from([(&*key, FORGOTTEN_INPUT)]);
            for queue in self.namespaces.values_mut().flat_map(Namespace::all_queues_mut) {
                queue.delivered_inputs.rename(&renames);
            }
        }
        let previous = self.checkpoints.replace(&key, to.as_ref());
        if previous == from { Ok(()) } else { Err("a position moved from where it did not stand") }
    }

    fn bind(&mut self, sink: SinkId, destination: Option<String>) -> Result<(), &'static str> {
        let ids = self.queues_at(&sink).map(|(id, _)| id);
        for id in ids.collect::<Vec<_>>() {
            let queue = self.queue_mut(&id)?;
            queue.abandon_load();
            queue.forget_delivered();
        }
        match destination {
            Some(destination) => self.destinations.insert(sink, destination),
            None => self.destinations.remove(&sink),
        };
        Ok(())
    }
}
