//! Where rows go.

mod history;
mod lake;
mod load;
mod one_off;
mod orphans;
mod partition;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_schema::FieldRef;
use skippr_config::WriteModeName;
use skippr_error::{Error, Result};
use skippr_schema::{Field, Schema};
use skippr_wal::{Deferral, Replaced, SinkFacts, TableQueue};

use crate::scratch::ScratchFolder;

pub use history::{Drift, History, Inspection, Loader};
pub use lake::{Lake, PartFile};
pub use load::{Load, LoadId, SinkNotice, TextOrder, read_segment, read_segments};
pub use one_off::{ONE_OFF_LABEL, has_rows_already};
pub use orphans::{Orphans, ParentWait, Patience, deferral_cohort};
pub use partition::{Partitioning, split_by_partition};

pub type Batches<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + 'a>;
pub type RowCounts<'a> = Box<dyn Iterator<Item = Result<u64>> + 'a>;

/// A sink takes numbered loads, and knows nothing of sources.
///
/// The engine fixes each load in the log first, and repeats it until the log says that it is
/// finished. Exactly-once delivery therefore asks one thing of a sink: that a repeated load changes
/// nothing, whether the first try took all of it, part of it or none.
///
/// The loads of one table come in order, and one at a time from each process. Two workers may be at
/// the same load at once, though. Loads of different tables come side by side, on different
/// threads, up to [`SinkCapabilities::concurrent_loads`].
///
/// The kind of an error says what the engine does. After `Busy` it waits and calls again. After any
/// other it asks [`Sink::inspect`] whether the sink can be reached. If so, only that table stops,
/// and is tried again with growing pauses. If not, the whole sink does, or the run ends if the kind
/// is not `Retry`. Either way the rows stay in the WAL.
///
/// Every wait must have a bound, and should end once the context's `stop` is requested.
pub trait Sink: ReadBack + Send + Sync {
    /// Where the rows go, without credentials. If this changes, earlier rows are somewhere else.
    fn destination(&self) -> String;

    /// The same on every call.
    fn capabilities(&self) -> SinkCapabilities;

    /// Reaches the sink without changing it, and says what it found.
    fn check(&self) -> Result<String>;

    /// Returns [`Receipt::Taken`] only once all of the load is durable, since the WAL then lets go
    /// of its rows. With any other receipt, it must have taken nothing.
    fn deliver(&self, load: &Load) -> Result<Receipt>;

    /// Takes the first loads of several tables in one step, for `skipprd load`. They are never
    /// repeated after a kill, so readers must see nothing of them until the sink has them all.
    ///
    /// Returns receipts by the place of their loads: [`Receipt::Taken`] for every load, or else
    /// only those of the loads that stood in the way. With `must_be_empty`, it fails with
    /// [`has_rows_already`] if any of the tables has a row.
    fn deliver_all(&self, _loads: &[Load], _must_be_empty: bool) -> Result<Vec<(usize, Receipt)>> {
        Err(Error::config(format!("`load` cannot write to {}", self.destination()))
            .fix("make a pipeline with `skipprd connect`"))
    }

    /// Compares each table with what the log says it has had, and changes nothing. The outer
    /// error is about the whole sink. With no tables, it only tests that the sink can be reached.
    fn inspect(&self, tables: &[History]) -> Result<Vec<Result<Inspection>>>;

    /// The first loader that `is_wanted` accepts, among those whose rows it still holds. The engine
    /// asks before a state's first load, so that a lost state does not double the sink's rows.
    fn find_loader(
        &self,
        is_wanted: &mut dyn FnMut(&Loader) -> Result<bool>,
    ) -> Result<Option<Loader>>;

    /// The names of those of `fields` that a [`LoadId::table`] has as text, though their types call
    /// for another kind of column. It is called while input is decoded, before the fields' first
    /// rows are committed. An error does not stop that.
    fn text_columns(&self, _table: &str, _fields: &[&Field]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Whether a table has any row, whoever has written it.
    fn has_rows(&self, _table: &str) -> Result<bool> {
        Ok(false)
    }

    /// Whether a one-off `replace` gives the table the columns of its new rows, since no person has
    /// made the present ones.
    fn renews_columns(&self, _table: &str) -> Result<bool> {
        Ok(false)
    }

    /// How many rows a table has, whoever has written them. It may stop counting at `most`.
    fn count_up_to(&self, _table: &str, _most: u64) -> Result<u64> {
        Ok(0)
    }

    /// The columns of a table's Parquet files, whoever has written them. Nothing converts the rows
    /// of a one-off load on their way there, so they must have these types already.
    fn file_columns(&self, _table: &str) -> Result<Vec<FieldRef>> {
        Ok(Vec::new())
    }

    /// The schema that it writes to, if that is in the database which
    /// [`Source::database`](crate::Source::database) has named.
    fn schema_in(&self, _database: &str) -> Result<Option<String>> {
        Ok(None)
    }

    /// Fails if the table would refuse a load that deletes its rows: all of them, or else those of
    /// some inputs. `reload` asks before it commits such a load. It changes nothing.
    fn check_deletion(&self, _table: &History, _is_of_all_rows: bool) -> Result<()> {
        Ok(())
    }

    /// Writes the pipeline's present name and origin into its ledger, and marks the tables so
    /// that they can be told from later ones of the same name. It may be repeated.
    fn sign(&self, _tables: &[History]) -> Result<()> {
        Ok(())
    }

    /// Merges a table's small files and folds its deletions in, which changes no row. A sync may be
    /// delivering meanwhile. `None` if the sink has no such table, or does not do that by itself.
    fn compact(&self, _table: &History, _scratch: &ScratchFolder) -> Result<Option<Compaction>> {
        Ok(None)
    }
}

/// What `compact` has done to one table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Compaction {
    /// The files that a reader of the whole table opens, those of deletions included.
    pub files_before: u64,
    pub files_after: u64,
    pub snapshots_expired: u64,
    /// Files that a killed run had left, or that only expired snapshots had needed.
    pub unused_files_removed: u64,
}

/// Reads what a sink has taken, for `df` and `query`. A sync may be delivering meanwhile.
pub trait ReadBack {
    /// A namespace's rows under `schema`, which may have gained columns since they were delivered.
    ///
    /// A sink that can tell its loads apart gives those through `last`. Any other gives all that it
    /// has at one moment, and says in [`SinkRows::last_load`] how far that goes. No load may be
    /// there in part.
    fn read<'a>(&'a self, last: &LoadId, schema: &Schema) -> Result<SinkRows<'a>>;

    /// `None` unless the sink keeps its rows as files.
    fn lake(&self) -> Option<&dyn Lake> {
        None
    }

    /// As [`ReadBack::read`], for a sink whose rows do not say which types they were written with.
    /// `queue` has the former types that they may still have.
    fn read_converted<'a>(
        &'a self,
        last: &LoadId,
        schema: &Schema,
        _queue: &TableQueue,
    ) -> Result<SinkRows<'a>> {
        self.read(last, schema)
    }

    /// As [`ReadBack::read_converted`], for a reader that stops after `most` rows and needs no count.
    fn read_some<'a>(
        &'a self,
        last: &LoadId,
        schema: &Schema,
        queue: &TableQueue,
        _most: u64,
    ) -> Result<SinkRows<'a>> {
        self.read_converted(last, schema, queue)
    }

    /// How many rows each table has now, whoever has written them. A table is counted once its item
    /// is asked for, and is not kept locked for longer than `patience`. A lake is not asked.
    fn count_rows<'a>(
        &'a self,
        tables: &'a [LoadId],
        _patience: Duration,
    ) -> Result<RowCounts<'a>> {
        Ok(Box::new(tables.iter().map(|last| {
            let SinkRows { rows, batches, .. } = self.read(last, &Schema::default())?;
            rows.map_or_else(|| batches.map(|batch| Ok(batch?.num_rows() as u64)).sum(), Ok)
        })))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SinkCapabilities {
    pub write_modes: &'static [WriteModeName],
    /// In a merge, it takes loads of [`changes`](crate::changes).
    pub applies_changes: bool,
    /// Its columns can be timestamps that count nanoseconds.
    pub has_nanoseconds: bool,
    /// It lays rows out in folders by the pipeline's partitions, so other keys make it another
    /// destination. A table that keeps its partitions in its metadata does not.
    pub has_partitions: bool,
    /// It keeps a record of its loads, against which `deliver` checks each one itself. Any other
    /// sink is inspected before a load is planned.
    pub has_ledger: bool,
    /// How many tables it may be given at once. At least 1.
    pub concurrent_loads: usize,
}

impl SinkCapabilities {
    /// Of a sink that adds files to a folder.
    pub const FILES: Self = Self {
        write_modes: &[WriteModeName::Append, WriteModeName::Replace, WriteModeName::ReplaceFile],
        applies_changes: false,
        has_nanoseconds: true,
        has_partitions: true,
        has_ledger: false,
        concurrent_loads: 2,
    };
}

pub enum Receipt {
    /// The sink has all of the load, from this try or an earlier one.
    Taken {
        /// How the sink stands now.
        facts: SinkFacts,
        /// Values in which a NUL became U+FFFD.
        lost_nuls: u64,
    },
    /// The sink has taken nothing. The load comes again without these rows, which are in order.
    Refused(Vec<Refusal>),
    /// The sink has taken nothing, since some rows refer to rows that are yet to come.
    Awaits(Awaited),
    /// The sink has taken nothing. The load comes again without these rows, which are in order,
    /// and they wait behind it for their parent rows.
    Deferred(Vec<Refusal>, Deferral),
    /// The sink has taken nothing, since it does not hold what the log says.
    Drifted(Drift),
    /// The sink has taken nothing, since it must first write up to this many objects again, and
    /// [`Load::may_rewrite_objects`] is not set.
    NeedsRewrite { objects: usize, bytes: u64 },
}

impl Receipt {
    /// Of a load that has become `count` files.
    pub fn of_files(load: &Load, count: u64) -> Self {
        let TableQueue { sink, delivered_rows, .. } = &load.history.queue;
        let earlier = match load.replaces() {
            Some(Replaced::All) => Some(0),
            Some(Replaced::Parts { files, .. }) => sink.files.map(|all| all.saturating_sub(*files)),
            _ => sink.files.or((*delivered_rows == 0).then_some(0)),
        };
        let facts = SinkFacts { files: earlier.map(|earlier| earlier + count), ..sink.clone() };
        Self::Taken { facts, lost_nuls: 0 }
    }
}

/// A row that the sink cannot hold.
pub struct Refusal {
    /// Its segment's place in the load, and its own in the segment.
    pub segment: usize,
    pub row: usize,
    pub cause: Arc<str>,
}

/// The table that a foreign key of the load's table refers to.
pub struct Awaited {
    pub parent: String,
    /// The load might be decided if it also had the rows that wait behind it in the WAL.
    pub wants_later_rows: bool,
}

/// What a sink has of a namespace at one moment.
pub struct SinkRows<'a> {
    pub batches: Batches<'a>,
    /// The last load that the rows include. The log may not know yet that it is finished.
    pub last_load: u64,
    /// Their count, from a sink where it need not be the log's.
    pub rows: Option<u64>,
    /// The same rows, if they lie in local Parquet files.
    pub parquet_files: Option<Vec<PathBuf>>,
}

impl SinkRows<'_> {
    pub fn nothing(last_load: u64) -> Self {
        Self {
            batches: Box::new(std::iter::empty()),
            last_load,
            rows: Some(0),
            parquet_files: Some(Vec::new()),
        }
    }
}
