//! The changes that a commit can make, and the rules that they keep. Part of the state format.

use serde::{Deserialize, Serialize};
use skippr_schema::Schema;

use crate::delivery::{LoadStamp, SinkFacts};
use crate::privacy::Privacy;
use crate::runs::OpenRun;
use crate::state::{LastRun, Member, Move, Replaced, Role, Segment, State, Table, TableId, Worker};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// Starts from nothing but the ancestry.
    Begin {
        id: String,
    },
    Claim {
        epoch: u64,
    },
    /// Fences any earlier worker of this number, and those whose numbers are past the count.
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
    Append {
        table: TableId,
        segment: Segment,
    },
    Move(Move),
    /// Puts `new` in the place of the adjacent segments `old`, which hold the same rows.
    Replace {
        table: TableId,
        old: Vec<String>,
        new: Vec<Segment>,
    },
    /// Forgets the rows in the WAL, and begins a generation that will replace all others.
    StartOver {
        table: TableId,
        segment: Segment,
    },
    /// The generation is whole, and may be delivered.
    Seal {
        table: TableId,
    },
    /// Parts `old` into `new` in its place and `segment`, the rows that a sink refused, in `to`.
    Withdraw {
        table: TableId,
        old: String,
        new: Segment,
        to: TableId,
        segment: Segment,
    },
    /// Parts `old` into `new` in its place and `segment`, which comes right after the planned load.
    Defer {
        table: TableId,
        old: String,
        new: Segment,
        segment: Segment,
    },
    /// Takes back the planned load, and lets the deletion that follows it go first. `rows` are what
    /// that leaves of the load's rows.
    Overtake {
        table: TableId,
        rows: Vec<Segment>,
    },
    /// Sends later loads elsewhere, or with no destination, nowhere.
    Bind {
        role: Role,
        destination: Option<String>,
    },
    /// Fixes the next load as the first `segments` segments, before its sink is touched.
    PlanLoad {
        table: TableId,
        segments: usize,
    },
    /// Follows `PlanLoad` in its commit.
    StampLoad {
        table: TableId,
        stamp: LoadStamp,
    },
    /// Takes back the plan of a load that the sink has not taken.
    CancelLoad {
        table: TableId,
    },
    FinishLoad {
        table: TableId,
    },
    NoteSink {
        table: TableId,
        facts: SinkFacts,
    },
    /// Gives up the delivered rows, which the sink has lost.
    ForgetDelivered {
        table: TableId,
    },
    NoteSource {
        source: String,
    },
    /// The state is about to move to this workspace and name, and takes no more rows here.
    Retire {
        successor: (String, String),
    },
    /// Puts another log's state in the place of this one's.
    Become(Box<State>),
    /// Counts the loads through `last` as made, since the sink has them from a later state.
    SkipLoads {
        table: TableId,
        last: u64,
    },
    Run(LastRun),
    /// Adds to what is known. What it leaves out stays as it is.
    Privacy(Privacy),
    StartRun(OpenRun),
    EndRun {
        id: String,
    },
}

impl Change {
    pub(crate) fn drops_segments(&self) -> bool {
        use Change::*;
        matches!(
            self,
            Begin { .. }
                | Become(_)
                | Join { .. }
                | Leave { .. }
                | Replace { .. }
                | StartOver { .. }
                | Withdraw { .. }
                | Defer { .. }
                | Overtake { .. }
                | FinishLoad { .. }
        )
    }
}

impl State {
    /// The error says which rule of the protocol the change breaks.
    pub(crate) fn apply(&mut self, change: Change) -> Result<(), &'static str> {
        let require = |holds: bool, rule: &'static str| if holds { Ok(()) } else { Err(rule) };
        match change {
            Change::Begin { id } => {
                let mut ancestry = std::mem::take(&mut self.ancestry);
                let has_loaded = self.tables().any(|(_, t)| t.finished_loads > 0 || t.loading > 0);
                ancestry.state_ids.extend(has_loaded.then(|| self.id.clone()));
                *self = State { id, epoch: self.epoch, ancestry, ..State::default() };
            }
            // Segments are named by their epoch, so it must not go back for either log.
            Change::Become(state) => *self = State { epoch: self.epoch.max(state.epoch), ..*state },
            Change::Retire { successor } => self.successor = Some(successor),
            Change::NoteSource { source } => self.source = Some(source),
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
                self.namespaces.entry(namespace).or_default().schema = schema;
            }
            Change::Append { table, segment } => self.table_mut(&table)?.segments.push(segment),
            Change::Move(Move { key, from, to }) => {
                let previous = match to {
                    Some(to) => self.checkpoints.insert(key, to),
                    None => self.checkpoints.remove(&key),
                };
                require(previous == from, "a position moved from where it did not stand")?;
            }
            Change::Replace { table, old, new } => self.table_mut(&table)?.replace(&old, new)?,
            Change::StartOver { table, segment } => {
                let table = self.table_mut(&table)?;
                table.abandon_load();
                (table.segments, table.is_unsealed) = (vec![segment], true);
            }
            Change::Seal { table } => self.table_mut(&table)?.is_unsealed = false,
            Change::Withdraw { table, old, new, to, segment } => {
                let old = self.table_mut(&table)?.segments.iter_mut().find(|own| own.name == old);
                let old = old.filter(|old| old.rows == new.rows + segment.rows);
                *old.ok_or("a withdrawal lost or gained rows")? = new;
                self.table_mut(&to)?.segments.push(segment);
            }
            Change::Defer { table, old, new, segment } => {
                let table = self.table_mut(&table)?;
                let old = table.segments[..table.loading].iter_mut().find(|own| own.name == old);
                let old = old.filter(|old| old.rows == new.rows + segment.rows);
                *old.ok_or("a deferral lost or gained rows")? = new;
                table.segments.insert(table.loading, segment);
            }
            Change::Overtake { table, rows } => {
                let table = self.table_mut(&table)?;
                let next = table.segments.get(table.loading).filter(|own| own.replaces.is_some());
                let deletion = next.cloned().ok_or("a load was overtaken by no deletion")?;
                table.segments.splice(..=table.loading, std::iter::once(deletion).chain(rows));
                (table.loading, table.stamp) = (0, None);
            }
            Change::Bind { role, destination } => self.bind(role, destination),
            Change::PlanLoad { table, segments } => {
                let table = self.table_mut(&table)?;
                require(table.loading == 0, "a load was planned before the last one finished")?;
                require(segments <= table.segments.len(), "a load names unknown segments")?;
                table.loading = segments;
            }
            Change::StampLoad { table, stamp } => self.table_mut(&table)?.stamp = Some(stamp),
            Change::CancelLoad { table } => {
                let table = self.table_mut(&table)?;
                (table.loading, table.stamp) = (0, None);
            }
            Change::NoteSink { table, facts } => self.table_mut(&table)?.sink = facts,
            Change::ForgetDelivered { table } => self.table_mut(&table)?.forget_delivered(),
            Change::FinishLoad { table } => {
                let table = self.table_mut(&table)?;
                require(table.loading > 0, "a load finished that was not planned")?;
                if table.segments[0].replaces == Some(Replaced::All) {
                    table.delivered_rows = 0;
                }
                let delivered = table.segments.drain(..std::mem::take(&mut table.loading));
                table.delivered_rows += delivered.map(|segment| segment.rows).sum::<u64>();
                table.finished_loads += 1;
                table.sink.last_load = Some(table.finished_loads);
                table.sink.token = table.stamp.take().map(|stamp| stamp.token);
            }
            Change::SkipLoads { table, last } => {
                let table = self.table_mut(&table)?;
                require(
                    table.loading == 0 && last > table.finished_loads,
                    "a load's number went back",
                )?;
                table.finished_loads = last;
            }
            Change::Run(run) => self.last_run = Some(run),
            Change::Privacy(news) => self.add_privacy(news),
            Change::StartRun(run) => self.start_run(run),
            Change::EndRun { id } => self.open_runs.retain(|run| run.id != id),
        }
        Ok(())
    }

    fn bind(&mut self, role: Role, destination: Option<String>) {
        let tables = match role {
            Role::Rows => self.namespaces.values_mut().map(|own| &mut own.rows).collect(),
            Role::DeadLetters => vec![&mut self.dead_letters],
        };
        for table in tables {
            table.abandon_load();
            table.forget_delivered();
        }
        match destination {
            Some(destination) => self.destinations.insert(role, destination),
            None => self.destinations.remove(&role),
        };
    }
}

impl Table {
    /// The sink may have part or all of a planned load, so its number is not used again.
    fn abandon_load(&mut self) {
        if std::mem::take(&mut self.loading) > 0 {
            (self.sink.last_load, self.stamp) = (Some(self.last_delivered_load()), None);
            self.finished_loads += 1;
        }
    }

    fn forget_delivered(&mut self) {
        (self.delivered_rows, self.sink) = (0, SinkFacts::default());
    }

    fn replace(&mut self, old: &[String], new: Vec<Segment>) -> Result<(), &'static str> {
        let is_old = |run: &[Segment]| run.iter().map(|segment| &segment.name).eq(old);
        let start = self.segments.windows(old.len().max(1)).position(is_old);
        let start = start.filter(|&start| start >= self.loading);
        let start = start.ok_or("segments were replaced that are unknown or in a load")?;
        let rows = self.rows_in_wal();
        self.segments.splice(start..start + old.len(), new);
        if self.rows_in_wal() == rows { Ok(()) } else { Err("a replacement lost or gained rows") }
    }
}
