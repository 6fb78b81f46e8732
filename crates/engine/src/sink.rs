//! Where rows go.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use skippr_error::{Context, Error, ErrorKind, Result};
use skippr_formats::{arrow, parquet};
use skippr_schema::{Field, Schema};
use skippr_wal::{Deferral, Replaced, Segment, SinkFacts, Store, Table};

use crate::events::Reporter;
use crate::history::{Drift, History, Inspection, Loader};
use crate::home::Home;
use crate::modes::WriteMode;
use crate::orphans::Orphans;
use crate::partition::{Partitioning, Spelling, split};
use crate::stop::{Stop, server_timeout};

pub type Batches<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + 'a>;

/// A sink takes numbered loads and knows nothing of sources.
///
/// The engine fixes each load in the log first, and repeats it until the log says it is finished.
/// Exactly-once delivery therefore asks one thing of a sink: that a repeated load changes nothing.
pub trait Sink: Send + Sync {
    /// Where the rows go, without credentials. If this changes, earlier rows are somewhere else.
    fn destination(&self) -> String;

    /// Whether it lays rows out in the pipeline's partitions.
    fn has_partitions(&self) -> bool {
        false
    }

    /// Whether it can merge and replace rows, as well as append them.
    fn can_change_rows(&self) -> bool {
        false
    }

    /// The names of those of `fields` that a namespace's table has as text, though their types call
    /// for another kind of column.
    fn text_columns(&self, _namespace: &str, _fields: &[&Field]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Reaches the sink without changing it, and says what it found.
    fn check(&self) -> Result<String>;

    /// Returns once all of the load is durable. Any part of it may be there from an earlier try.
    fn deliver(&self, load: &Load) -> Result<Receipt>;

    /// A namespace's rows under `schema`: through `last`, if the sink can tell its loads apart.
    fn read<'a>(&'a self, last: &LoadId, schema: &Schema) -> Result<Held<'a>>;

    /// Whether it keeps a record of its loads, against which `deliver` checks each one itself.
    /// Any other sink is inspected before a load is planned.
    fn has_ledger(&self) -> bool {
        false
    }

    /// Compares each table with what the log says it has had, and changes nothing. The outer
    /// error is about the whole sink. With no tables, it only tests that the sink can be reached.
    fn inspect(&self, tables: &[History]) -> Result<Vec<Result<Inspection>>>;

    /// Writes the pipeline's present name and origin into its ledger, and marks the tables so
    /// that they can be told from later ones of the same name.
    fn sign(&self, _tables: &[History]) -> Result<()> {
        Ok(())
    }

    /// The first loader that `is_wanted` accepts, among those whose rows it still holds.
    fn find_loader(
        &self,
        is_wanted: &mut dyn FnMut(&Loader) -> Result<bool>,
    ) -> Result<Option<Loader>>;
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
}

impl Receipt {
    /// Of a load that has become `count` files.
    pub fn of_files(load: &Load, count: u64) -> Self {
        let Table { sink, delivered_rows, .. } = &load.history.table;
        let earlier = sink.files.or((*delivered_rows == 0).then_some(0));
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

/// What all values of a load's text column spell, and so how `order_by` compares them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextOrder {
    /// ISO 8601 dates, or times with seconds. One with no zone counts as UTC.
    Times,
    /// Digits that fit `decimal(38,10)`.
    Numbers,
}

/// What a sink has of a namespace at one moment.
pub struct Held<'a> {
    pub batches: Batches<'a>,
    /// The last load that the rows include. The log may not know yet that it is finished.
    pub last_load: u64,
    /// Their count, from a sink where it need not be the log's.
    pub rows: Option<u64>,
    /// The same rows, if they lie in local Parquet files.
    pub parquet_files: Option<Vec<PathBuf>>,
}

impl Held<'_> {
    pub fn nothing(last_load: u64) -> Self {
        Self {
            batches: Box::new(std::iter::empty()),
            last_load,
            rows: Some(0),
            parquet_files: Some(Vec::new()),
        }
    }
}

/// Repeats `step` while someone else has the sink, and says so once. That may be another program's
/// whole load, so it gets several times as long as a lock in a server does.
pub(crate) fn wait_while_busy<T>(
    reporter: &Reporter,
    stop: &Stop,
    mut step: impl FnMut() -> Result<T>,
) -> Result<T> {
    let (mut has_warned, until) = (false, std::time::Instant::now() + 6 * server_timeout());
    let gives_up = || stop.is_requested() || std::time::Instant::now() >= until;
    loop {
        match step() {
            Err(error) if error.kind == ErrorKind::Busy && gives_up() => {
                return Err(Error { kind: ErrorKind::Retry, ..error });
            }
            Err(error) if error.kind == ErrorKind::Busy => {
                if !std::mem::replace(&mut has_warned, true) {
                    reporter.warn(format!("{}; waiting until it is free", error.summary()));
                }
                std::thread::sleep(Duration::from_millis(200));
            }
            done => return done,
        }
    }
}

/// The same on every try of a load, and different for any other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LoadId {
    pub pipeline: String,
    pub state: String,
    pub namespace: String,
    /// From 1. A namespace's loads come one at a time, in order.
    pub sequence: u64,
}

#[derive(Clone)]
pub struct Load<'a> {
    pub id: LoadId,
    /// What the sink should hold before this load.
    pub history: History,
    pub orphans: Orphans,
    /// By the name of the column. Other text is compared letter by letter.
    pub text_orders: BTreeMap<String, TextOrder>,
    /// The user lets this load change rows that another pipeline may have loaded.
    pub may_change_shared_rows: bool,
    /// May have grown since the segments were written, and between two tries.
    pub schema: &'a Schema,
    pub segments: &'a [Segment],
    pub mode: WriteMode,
    pub(crate) partitioning: Option<&'a Partitioning>,
    pub(crate) home: &'a Home,
    /// Gathers the partition keys of which a value was too long for a folder's name.
    pub(crate) cut_keys: &'a RefCell<BTreeSet<String>>,
}

impl Load<'_> {
    /// A segment as it is stored: zstd Parquet, ready to copy.
    pub fn parquet(&self, segment: &Segment) -> Result<File> {
        segment.open(self.home.store())
    }

    pub fn local_path(&self, segment: &Segment) -> Option<std::path::PathBuf> {
        segment.local_path(self.home.store())
    }

    /// A segment's rows, with every column that has a type.
    pub fn batches(&self, segment: &Segment) -> Result<Batches<'static>> {
        read_segment(segment, self.home.store(), &self.columns())
    }

    /// The rows of all segments, in order.
    pub fn all_batches(&self) -> Batches<'_> {
        let batches_of = |segment| {
            self.batches(segment).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
        };
        Box::new(self.segments.iter().flat_map(batches_of))
    }

    /// The rows to delete, in one step with adding these.
    pub fn replaces(&self) -> Option<&Replaced> {
        self.segments.first()?.replaces.as_ref()
    }

    /// The schema of the batches.
    pub fn columns(&self) -> Schema {
        arrow::Columns::of(self.schema).stored
    }

    /// The keys of its partitions' folders, from the top.
    pub fn partition_keys(&self) -> Vec<&str> {
        self.partitioning.map(Partitioning::keys).unwrap_or_default()
    }

    /// A local file that goes when it is dropped.
    pub fn scratch_file(&self) -> Result<File> {
        self.home.scratch_file().map(tempfile::NamedTempFile::into_file)
    }

    /// Calls `write` once with the path and the rows of each of a segment's partitions. The paths
    /// are the same on every try. Without partitions there is one, which is empty.
    /// `is_catalogued` says that a catalog shows the folders as a table's partitions.
    pub fn each_partition(
        &self,
        segment: &Segment,
        is_catalogued: bool,
        mut write: impl FnMut(&str, Batches) -> Result<()>,
    ) -> Result<()> {
        let Some(partitioning) = self.partitioning else {
            return write("", self.batches(segment)?);
        };
        let is_stamped = self.history.table.stamp.is_some();
        let spelling = Spelling::new(is_catalogued, is_stamped, self.cut_keys);
        split(self.batches(segment)?, &self.columns(), partitioning, &spelling, self.home, write)
    }
}

/// The rows of `segments` in order. Each is opened only when its turn comes.
pub(crate) fn read_segments<'a>(
    segments: &'a [Segment],
    store: &'a dyn Store,
    schema: &'a Schema,
) -> impl Iterator<Item = Result<RecordBatch>> + 'a {
    segments.iter().flat_map(move |segment| {
        read_segment(segment, store, schema)
            .unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
    })
}

pub(crate) fn read_segment(
    segment: &Segment,
    store: &dyn Store,
    schema: &Schema,
) -> Result<Batches<'static>> {
    let failure = format!("cannot read {}", segment.locate(store));
    let batches =
        parquet::read(segment.open(store)?, arrow::schema(schema)).context(|| &failure)?;
    Ok(Box::new(batches.map(move |batch| batch.context(|| &failure))))
}
