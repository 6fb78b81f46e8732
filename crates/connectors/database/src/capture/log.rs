//! What change capture asks of a server.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use skippr_connector::changes::Operation;
use skippr_error::{Error, Result};

use crate::{Batch, Column, Reader};

/// A place in the server's log. Later places are greater.
///
/// Each transaction has a position. A place *covers* the transactions whose position is below it: a
/// snapshot at that place shows just those, and a stream from that place brings just the others.
pub type Position = u64;

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CdcMode {
    #[default]
    Snapshot,
    SnapshotThenCdc,
    CdcOnly,
}

/// How to reach one server's log. It holds no connection itself.
pub trait ChangeLog: Send + Sync {
    /// Opens a session within a bounded time, and changes nothing on the server.
    ///
    /// `subscription` is what [`LogSession::subscription`] gave when the pipeline first ran, or
    /// `None` before that.
    fn connect(&self, pipeline: &str, subscription: Option<&Value>) -> Result<Box<dyn LogSession>>;
}

/// Every wait has a bound. An error of the kind `Retry` ends the scan, and a later one connects again.
pub trait LogSession: Send {
    /// Identifies the server's log, and names what the server keeps for this pipeline. It is
    /// committed before [`LogSession::start`] makes any of that, and again with each
    /// position. It is part of the state format.
    fn subscription(&self) -> Value;

    /// What the server or the login lacks for any table to be followed. Each fix has the SQL or the
    /// setting that supplies it.
    fn check(&mut self) -> Result<Vec<Error>>;

    /// What people should know of the server, though it stops nothing.
    fn warnings(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// The tables as they are now, each given by the parts of its name. An inner error says why that
    /// table cannot be followed, and the ways on. This is called before each commit, so it should be
    /// a few queries for all tables together. It changes nothing.
    fn define(&mut self, tables: &[Vec<String>]) -> Result<Vec<Result<TableDefinition>>>;

    /// Makes the log carry the changes of just those `tables` that can be followed. It comes before
    /// [`LogSession::start`], and again when the tables change.
    fn publish(&mut self, _tables: &[Vec<String>]) -> Result<()> {
        Ok(())
    }

    /// What has happened to the rows of `new` that the log does not show, going by the table's
    /// earlier [`TableDefinition::signature`]. It is called only if the two differ.
    fn compare(&mut self, old: &Value, new: &TableDefinition) -> Result<Option<Unlogged>>;

    /// Makes the server keep its log from now on, whatever it kept before, and returns that place.
    /// The subscription may have changed afterwards.
    fn start(&mut self) -> Result<Position>;

    /// Why a stream from `position` would not bring all changes since: the log is gone, or it is
    /// another server's, or another reader has moved it on.
    fn gap(&mut self, position: Position) -> Result<Option<String>>;

    /// Waits until every transaction that the server has acknowledged can be streamed, for a
    /// server that writes its log later.
    fn await_flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Where the log ends, and how that stands to `position`.
    fn measure(&mut self, position: Position) -> Result<LogMeasure>;

    /// Opens from 1 to `readers` sessions that all see `tables` as of one place in the log.
    fn snapshot(&mut self, tables: &[&TableDefinition], readers: usize) -> Result<Snapshot>;

    /// Streams the changes of `tables` that `position` does not cover. The stream has its own
    /// connection, and keeps it alive for however long it is not read.
    fn stream(
        &mut self,
        position: Position,
        tables: &[&TableDefinition],
    ) -> Result<Box<dyn LogStream>>;

    /// As [`Source::release`](skippr_connector::Source::release).
    fn release(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

#[derive(Clone)]
pub struct TableDefinition {
    /// The schema and the name, as the server spells them.
    pub name: [String; 2],
    /// As `SELECT *` gives them to a [`Reader`].
    pub columns: Vec<Column>,
    /// The columns that tell its rows apart. Empty if it has no such key.
    pub key: Vec<String>,
    /// The columns whose old values the log has for an update or a delete.
    pub identity: Vec<String>,
    /// Changes with all that may change rows behind the log's back. It is part of the state format.
    pub signature: Value,
}

pub struct LogMeasure {
    /// Covers every transaction that has been committed.
    pub end: Position,
    pub lag_bytes: u64,
    pub retained_bytes: Option<u64>,
}

pub struct Snapshot {
    pub position: Position,
    /// [`Reader::begin_snapshot`] must not be called on them.
    pub readers: Vec<Box<dyn Reader>>,
}

/// Rows have changed, and the log does not say how. The table is then read again.
#[derive(Clone)]
pub struct Unlogged {
    pub effect: Effect,
    /// For people, as in `a column was added with a default`.
    pub reason: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// Rows may have gone, and nothing else. Reading the keys is enough.
    Deleted,
    /// Values may have changed too. Later changes still apply to the rows that they name.
    Changed,
    /// Rows may have come too, or changes are missing, so later ones cannot be applied.
    Lost,
}

pub trait LogStream: Send {
    /// The next changes. It returns between two transactions once `wait` has passed, once it holds
    /// about [`PORTION_BYTES`], or once its position has reached `until`. It returns within a
    /// transaction only for its size. It never brings a transaction that `until` does not cover.
    ///
    /// The position must move on with the log even while none of our tables is written.
    fn read(&mut self, wait: Duration, until: Option<Position>) -> Result<Portion>;

    /// A function that tells the server that it may let go of what a position covers. It is called
    /// from another thread, and does not wait.
    fn confirmer(&self) -> Arc<dyn Fn(Position) + Send + Sync> {
        Arc::new(|_| {})
    }
}

pub const PORTION_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Portion {
    /// Those of one table are in the log's order.
    pub changes: Vec<TableChanges>,
    /// Each with the index of its table, and the position of its transaction.
    pub unlogged: Vec<(usize, Position, Unlogged)>,
    /// Covers all that the stream has brought so far, and nothing else. `None` within a transaction.
    pub position: Option<Position>,
}

/// Changes of one table that have the same columns.
pub struct TableChanges {
    /// Its index among those given to [`LogSession::stream`].
    pub table: usize,
    /// With the columns that the table had at the time, and the values that a [`Reader`] would give.
    pub batch: Batch,
    /// One for each row. An old key and its update are in the same batch.
    pub changes: Vec<LoggedChange>,
}

#[derive(Clone)]
pub struct LoggedChange {
    /// An insert, an update, an old key, a delete or a truncate. An update needs no old key unless
    /// one of the [`TableDefinition::identity`] columns has changed.
    pub operation: Operation,
    pub transaction: Position,
    /// In microseconds since 1970.
    pub committed_at: i64,
    /// As in [`RowChange`](skippr_connector::changes::RowChange).
    pub unsent: Vec<String>,
}
