//! What the log adds up to, and the changes that a commit can make to it.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use skippr_error::{Error, Result};
use skippr_schema::Schema;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// Random, and new after a reset, so that no sink takes a new load for an old one.
    pub id: String,
    /// Raised by each writer that takes over.
    pub epoch: u64,
    pub namespaces: BTreeMap<String, Namespace>,
    pub dead_letters: Table,
    #[serde(default)]
    pub withheld: Table,
    /// Where each role's loads go.
    pub destinations: BTreeMap<Role, String>,
    pub last_run: Option<LastRun>,
    pub checkpoints: BTreeMap<String, Checkpoint>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Namespace {
    pub schema: Schema,
    pub rows: Table,
}

/// A sequence of rows, of which a sink has the first and the WAL the rest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub finished_loads: u64,
    /// The rows of the finished loads that went to the present destination.
    pub delivered_rows: u64,
    /// How many of the first segments make up the load that is planned but not finished.
    pub loading: usize,
    pub segments: Vec<Segment>,
    /// The segments replace all rows, and are not all there yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unsealed: bool,
}

impl Table {
    pub fn rows_in_wal(&self) -> u64 {
        self.segments.iter().map(|segment| segment.rows).sum()
    }

    pub fn bytes_in_wal(&self) -> u64 {
        self.segments.iter().map(|segment| segment.bytes).sum()
    }

    pub fn rows(&self) -> u64 {
        self.delivered_rows + self.rows_in_wal()
    }

    /// How many of the first segments the next load has. A deletion can only start a load.
    pub fn next_load(&self) -> usize {
        match self.loading {
            0 if self.is_unsealed || self.segments.is_empty() => 0,
            0 => 1 + self.segments[1..].iter().take_while(|own| own.replaces.is_none()).count(),
            planned => planned,
        }
    }

    /// Whether a sink has, or may have, some of the rows.
    pub fn has_reached_a_sink(&self) -> bool {
        self.delivered_rows > 0 || self.loading > 0
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TableId {
    Rows(String),
    DeadLetters,
    /// Dead letters that may hold values which were to be dropped or hashed. They go to no sink.
    Withheld,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Rows,
    DeadLetters,
}

impl TableId {
    /// Whose sink takes the table.
    pub fn role(&self) -> Option<Role> {
        match self {
            TableId::Rows(_) => Some(Role::Rows),
            TableId::DeadLetters => Some(Role::DeadLetters),
            TableId::Withheld => None,
        }
    }
}

/// An immutable Parquet file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub name: String,
    pub rows: u64,
    pub bytes: u64,
    /// Earlier rows that go when this segment is delivered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<Replaced>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Replaced {
    All,
    /// The rows that came from the inputs of these names.
    Files(Vec<String>),
    /// Each input has moved from its first name to its second, in place of any that had that.
    Moved(Vec<(String, String)>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastRun {
    pub finished_at: DateTime<Utc>,
    pub rows: u64,
    pub dead_letters: u64,
    /// Why it failed, if it did.
    pub error: Option<String>,
}

/// A source position. The log compares and keeps it, and does not look inside.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Checkpoint(Box<RawValue>);

impl Checkpoint {
    pub fn new(position: &impl Serialize) -> Result<Self> {
        let raw = serde_json::value::to_raw_value(position);
        raw.map(Self).map_err(|error| Error::state("cannot save a checkpoint").cause(error))
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(self.0.get()).map_err(|error| {
            Error::state("a checkpoint was not made by this kind of source")
                .cause(error)
                .fix("restore the pipeline's data_source, or run `skipprd reset`")
        })
    }
}

impl PartialEq for Checkpoint {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

/// Naming where a position moved from keeps the same input from being committed twice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    pub key: String,
    pub from: Option<Checkpoint>,
    pub to: Option<Checkpoint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// Starts from nothing.
    Begin {
        id: String,
    },
    Claim {
        epoch: u64,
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
    FinishLoad {
        table: TableId,
    },
    /// Counts the loads through `last` as made, since the sink has them from a later state.
    SkipLoads {
        table: TableId,
        last: u64,
    },
    Run(LastRun),
}

impl Change {
    pub(crate) fn drops_segments(&self) -> bool {
        use Change::*;
        matches!(
            self,
            Begin { .. } | Replace { .. } | StartOver { .. } | Withdraw { .. } | FinishLoad { .. }
        )
    }
}

impl State {
    /// Whether it holds more than `discover` leaves.
    pub fn has_progress(&self) -> bool {
        !self.checkpoints.is_empty() || self.tables().any(|(_, table)| table.rows() > 0)
    }

    pub fn tables(&self) -> impl Iterator<Item = (TableId, &Table)> {
        let rows =
            self.namespaces.iter().map(|(name, own)| (TableId::Rows(name.clone()), &own.rows));
        rows.chain([
            (TableId::DeadLetters, &self.dead_letters),
            (TableId::Withheld, &self.withheld),
        ])
    }

    /// A role's destination, if it has, or may have, any rows.
    pub fn destination_with_rows(&self, role: Role) -> Option<&String> {
        let has_rows =
            self.tables().any(|(id, table)| id.role() == Some(role) && table.has_reached_a_sink());
        self.destinations.get(&role).filter(|_| has_rows)
    }

    pub fn table(&self, id: &TableId) -> Option<&Table> {
        match id {
            TableId::Rows(name) => self.namespaces.get(name).map(|namespace| &namespace.rows),
            TableId::DeadLetters => Some(&self.dead_letters),
            TableId::Withheld => Some(&self.withheld),
        }
    }

    fn table_mut(&mut self, id: &TableId) -> Result<&mut Table, &'static str> {
        match id {
            TableId::Rows(name) => {
                self.namespaces.get_mut(name).map(|own| &mut own.rows).ok_or("no such namespace")
            }
            TableId::DeadLetters => Ok(&mut self.dead_letters),
            TableId::Withheld => Ok(&mut self.withheld),
        }
    }

    /// The error says which rule of the protocol the change breaks.
    pub(crate) fn apply(&mut self, change: Change) -> Result<(), &'static str> {
        let require = |holds: bool, rule: &'static str| if holds { Ok(()) } else { Err(rule) };
        match change {
            Change::Begin { id } => *self = State { id, epoch: self.epoch, ..State::default() },
            Change::Claim { epoch } => {
                require(epoch > self.epoch, "an epoch went back")?;
                self.epoch = epoch;
            }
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
            Change::Bind { role, destination } => self.bind(role, destination),
            Change::PlanLoad { table, segments } => {
                let table = self.table_mut(&table)?;
                require(table.loading == 0, "a load was planned before the last one finished")?;
                require(segments <= table.segments.len(), "a load names unknown segments")?;
                table.loading = segments;
            }
            Change::FinishLoad { table } => {
                let table = self.table_mut(&table)?;
                require(table.loading > 0, "a load finished that was not planned")?;
                if table.segments[0].replaces == Some(Replaced::All) {
                    table.delivered_rows = 0;
                }
                let delivered = table.segments.drain(..std::mem::take(&mut table.loading));
                table.delivered_rows += delivered.map(|segment| segment.rows).sum::<u64>();
                table.finished_loads += 1;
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
            table.delivered_rows = 0;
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
        self.finished_loads += u64::from(std::mem::take(&mut self.loading) > 0);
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
