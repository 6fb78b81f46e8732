//! What the log adds up to.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use skippr_error::{Error, Result};
use skippr_schema::Schema;

use crate::delivery::{Ancestry, Deferral, LoadStamp, SinkFacts, is_default};
use crate::privacy::Privacy;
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
    pub dead_letters: Table,
    #[serde(default)]
    pub withheld: Table,
    /// Where each role's loads go.
    pub destinations: BTreeMap<Role, String>,
    /// The database or topic that the checkpoints are of, as it describes itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ancestry: Ancestry,
    /// Set while the pipeline is being renamed: its new workspace and name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub successor: Option<(String, String)>,
    pub last_run: Option<LastRun>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub open_runs: Vec<OpenRun>,
    /// `None` before the first load, and in a state of format 1 or 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub privacy: Option<Privacy>,
    pub checkpoints: BTreeMap<String, Checkpoint>,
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
    /// Of the planned load, unless a release from before stamps planned it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stamp: Option<LoadStamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sink: SinkFacts,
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

    /// Whether it has at most gained segments since `earlier`, as far as a planned load or else all go.
    pub fn continues(&self, earlier: &Table) -> bool {
        let relied_on = if earlier.loading > 0 {
            &earlier.segments[..earlier.loading]
        } else {
            &earlier.segments
        };
        (self.finished_loads, self.loading) == (earlier.finished_loads, earlier.loading)
            && self.segments.starts_with(relied_on)
    }

    /// The number of the last load that the sink is known to have taken.
    pub fn last_delivered_load(&self) -> u64 {
        self.sink.last_load.unwrap_or(self.finished_loads)
    }

    pub fn has_deferred_rows(&self) -> bool {
        self.segments.iter().any(|own| own.rows > 0 && own.deferral.is_some())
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deferral: Option<Box<Deferral>>,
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

    pub fn as_json(&self) -> &str {
        self.0.get()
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

    pub(crate) fn table_mut(&mut self, id: &TableId) -> Result<&mut Table, &'static str> {
        match id {
            TableId::Rows(name) => {
                self.namespaces.get_mut(name).map(|own| &mut own.rows).ok_or("no such namespace")
            }
            TableId::DeadLetters => Ok(&mut self.dead_letters),
            TableId::Withheld => Ok(&mut self.withheld),
        }
    }
}
