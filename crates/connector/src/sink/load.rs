//! One delivery to one table.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;

use arrow_array::RecordBatch;
use skippr_columnar::{arrow, parquet, to_io};
use skippr_error::{Context, Result};
use skippr_schema::Schema;
use skippr_wal::{FormerTypes, PartId, Replaced, Segment, Store, WriteMode};

use super::partition::{Partitioning, Spelling, split_by_partition};
use super::{Batches, History, Orphans};
use crate::scratch::ScratchFolder;

/// What all values of a load's text column spell, and so how `order_by` compares them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextOrder {
    /// ISO 8601 dates, or times with seconds. One with no zone counts as UTC.
    Times,
    /// Digits that fit `decimal(38,10)`.
    Numbers,
}

/// The same on every try of a load, and different for any other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LoadId {
    pub pipeline: String,
    pub state: String,
    pub namespace: String,
    /// The table or folder, before the sink's own rules for names. As a rule it is the namespace.
    pub table: String,
    /// From 1. A namespace's loads come one at a time, in order.
    pub sequence: u64,
}

/// What a sink tells people while it takes a load.
pub enum SinkNotice {
    Warning(String),
    /// It has written `done` of `files` earlier files again. The first comes before any is touched.
    Rewriting {
        done: usize,
        files: usize,
    },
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
    /// As [`Source::accepts_missing_values`](crate::Source::accepts_missing_values).
    pub accepts_missing_values: Option<bool>,
    /// `skipprd reload` can read its source again.
    pub can_reload: bool,
    /// It comes by [`Sink::deliver_all`](super::Sink::deliver_all), from a new state that does not
    /// know which types the table's columns have had.
    pub is_one_off: bool,
    /// The user accepts what it costs to write objects in a bucket again.
    pub may_rewrite_objects: bool,
    pub notify: &'a (dyn Fn(SinkNotice) + Sync),
    /// Gives those who are reading the sink's files a bounded time to finish, before any changes.
    pub await_readers: &'a (dyn Fn() + Sync),
    /// May have grown or widened since the segments were written, and between two tries.
    pub schema: &'a Schema,
    pub segments: &'a [Segment],
    /// As it was when the load was planned.
    pub mode: WriteMode,
    pub partitioning: Option<&'a Partitioning>,
    pub store: &'a dyn Store,
    pub scratch: &'a ScratchFolder,
    /// Gathers the partition keys of which a value was too long for a folder's name.
    pub cut_keys: &'a RefCell<BTreeSet<String>>,
}

impl Load<'_> {
    /// A segment as it is stored: zstd Parquet, ready to copy.
    pub fn parquet(&self, segment: &Segment) -> Result<File> {
        segment.open(self.store)
    }

    pub fn local_path(&self, segment: &Segment) -> Option<std::path::PathBuf> {
        segment.local_path(self.store)
    }

    /// A segment's rows, with every column that has a type.
    pub fn batches(&self, segment: &Segment) -> Result<Batches<'static>> {
        read_segment(segment, self.store, &self.columns())
    }

    /// The rows of all segments, in order.
    pub fn all_batches(&self) -> Batches<'_> {
        let batches_of = |segment| {
            self.batches(segment).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
        };
        Box::new(self.segments.iter().flat_map(batches_of))
    }

    /// Whether its segments hold changes. [`NetChanges`](crate::changes::NetChanges) reads those.
    pub fn has_changes(&self) -> bool {
        self.segments.iter().any(|segment| segment.has_changes)
    }

    /// The rows to delete, in one step with adding these.
    pub fn replaces(&self) -> Option<&Replaced> {
        self.segments.first()?.replaces.as_ref()
    }

    /// Whether a lake is to remove the files of this part, which that pipeline and state wrote.
    pub fn removes(&self, pipeline: &str, state: &str, part: PartId) -> bool {
        let is_own = self.id.is_in_series_with(pipeline, state);
        match self.replaces() {
            Some(Replaced::All) if is_own => part.0 < self.id.sequence,
            Some(Replaced::All) => {
                self.mode == WriteMode::Replace
                    && self.history.former_states.iter().any(|former| former == state)
                    && self.id.is_in_series_with(pipeline, &self.id.state)
            }
            Some(Replaced::Parts { parts, .. }) => is_own && parts.contains(&part),
            _ => false,
        }
    }

    /// The fields that the sink's earlier rows have under other types than [`Load::schema`] gives.
    /// The sink must convert those rows before it says that it has taken the load, even if an
    /// earlier try has brought the load's own rows.
    pub fn former_types(&self) -> &FormerTypes {
        &self.history.queue.former_types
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
        self.scratch.file().map(tempfile::NamedTempFile::into_file)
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
        let is_stamped = self.history.queue.stamp.is_some();
        let spelling = Spelling::new(is_catalogued, is_stamped, self.cut_keys);
        let columns = self.columns();
        split_by_partition(
            self.batches(segment)?,
            &arrow::schema(&columns),
            &mut |rows, take| {
                let named = partitioning.each_path(&columns, rows, &spelling, take);
                named.map_err(to_io).context(|| self.scratch.write_failure())
            },
            self.scratch,
            |path, rows| write(&String::from_utf8_lossy(path), rows),
        )
    }
}

/// The rows of `segments` in order. Each is opened only when its turn comes.
pub fn read_segments<'a>(
    segments: &'a [Segment],
    store: &'a dyn Store,
    schema: &'a Schema,
) -> impl Iterator<Item = Result<RecordBatch>> + 'a {
    segments.iter().flat_map(move |segment| {
        read_segment(segment, store, schema)
            .unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
    })
}

/// The columns of `schema`, with nulls for those that the segment lacks.
pub fn read_segment(
    segment: &Segment,
    store: &dyn Store,
    schema: &Schema,
) -> Result<Batches<'static>> {
    let failure = format!("cannot read {}", segment.locate(store));
    let batches =
        parquet::read(segment.open(store)?, arrow::schema(schema)).context(|| &failure)?;
    Ok(Box::new(batches.map(move |batch| batch.context(|| &failure))))
}
