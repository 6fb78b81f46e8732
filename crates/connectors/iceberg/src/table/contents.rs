//! The rows of a table: its data files, less the positions that are deleted.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use iceberg::metadata_columns::RESERVED_FIELD_ID_DELETE_FILE_PATH as PATH_ID;
use iceberg::spec::{
    DataContentType, DataFileFormat, Datum, ManifestFile, PrimitiveLiteral, Struct,
};
use roaring::RoaringBitmap;
use skippr_error::{Error, Result};
use skippr_wal::{Segment, Store};

use super::manifests::{BoundSpec, Entry, FileCache, read_list};
use crate::catalog::Table;
use crate::ledger;
use crate::parquet::{Matching, Positions, read_positions};

/// A place in [`Contents::files`]. A later file has a higher one.
pub(crate) type FileId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RowId {
    pub file: FileId,
    pub position: u32,
}

/// A spec's id, and the values under it.
pub(crate) type Partition = (i32, Struct);

pub(crate) struct DataFileState<'a> {
    pub location: String,
    pub rows: u32,
    pub bytes: u64,
    pub partition: Partition,
    pub(super) body: Body<'a>,
    pub is_removed: bool,
    /// By the snapshot's delete files, which are read when they are first needed.
    committed_deletes: OnceCell<RoaringBitmap>,
    pub(super) new_deletes: RoaringBitmap,
}

pub(super) enum Body<'a> {
    Stored(Entry),
    /// It is still in the WAL, and its location is only reserved.
    Segment(&'a Segment, &'a dyn Store),
}

impl<'a> DataFileState<'a> {
    pub(super) fn new(
        location: String,
        (rows, bytes): (u64, u64),
        partition: Partition,
        body: Body<'a>,
    ) -> Result<Self> {
        let rows = rows.try_into().map_err(|_| {
            Error::state(format!("{location} has over {} rows", u32::MAX))
                .fix("write it again as smaller files, with another engine")
        })?;
        let (committed_deletes, new_deletes) = Default::default();
        Ok(Self {
            location,
            rows,
            bytes,
            partition,
            body,
            is_removed: false,
            committed_deletes,
            new_deletes,
        })
    }

    pub(super) fn entry(&self) -> Option<&Entry> {
        if let Body::Stored(entry) = &self.body { Some(entry) } else { None }
    }

    /// Whether the snapshot that the transaction began with has it.
    pub fn is_committed(&self) -> bool {
        self.entry().is_some_and(|entry| entry.provenance.is_some())
    }

    /// False if its bounds show that the text column `id` has none of `texts`.
    pub fn may_have_text(&self, id: i32, texts: &[&str]) -> bool {
        self.entry().is_none_or(|entry| texts.iter().any(|text| is_within_bounds(entry, id, text)))
    }
}

fn is_within_bounds(entry: &Entry, id: i32, text: &str) -> bool {
    fn bound(bounds: &HashMap<i32, Datum>, id: i32) -> Option<&str> {
        if let PrimitiveLiteral::String(text) = bounds.get(&id)?.literal() {
            Some(text)
        } else {
            None
        }
    }
    bound(entry.file.lower_bounds(), id).is_none_or(|least| least <= text)
        && bound(entry.file.upper_bounds(), id).is_none_or(|most| text <= most)
}

pub(crate) struct Contents<'a> {
    pub table: Table,
    pub(super) cache: Arc<FileCache>,
    pub(super) manifests: Vec<ManifestFile>,
    /// False if the snapshot's own files were not listed, which an append has no need of.
    pub(super) is_listed: bool,
    pub files: Vec<DataFileState<'a>>,
    pub(super) delete_files: HashMap<Partition, Vec<Entry>>,
    pub(super) matching: Matching,
}

impl<'a> Contents<'a> {
    pub(super) fn unlisted(table: Table, cache: Arc<FileCache>) -> Result<Self> {
        let snapshot = table.metadata.current_snapshot();
        let manifests =
            snapshot.map_or(Ok(Vec::new()), |it| read_list(&table, it.manifest_list()))?;
        cache.keep(&manifests);
        Ok(Self::with_manifests(table, cache, manifests))
    }

    /// The same, without reading the list of manifests again if `earlier` has that snapshot.
    pub(super) fn unlisted_as(earlier: &Contents, table: Table) -> Result<Self> {
        if table.metadata.current_snapshot_id() != earlier.table.metadata.current_snapshot_id() {
            return Self::unlisted(table, earlier.cache.clone());
        }
        Ok(Self::with_manifests(table, earlier.cache.clone(), earlier.manifests.clone()))
    }

    fn with_manifests(table: Table, cache: Arc<FileCache>, manifests: Vec<ManifestFile>) -> Self {
        let (files, delete_files, matching) =
            (Vec::new(), HashMap::new(), Matching::of(&table.metadata));
        Self {
            is_listed: manifests.is_empty(),
            table,
            cache,
            manifests,
            files,
            delete_files,
            matching,
        }
    }

    pub fn of(table: Table, cache: Arc<FileCache>) -> Result<Self> {
        let mut contents = Self::unlisted(table, cache)?;
        contents.list().map(|()| contents)
    }

    pub fn has_rows(table: &Table, cache: Arc<FileCache>) -> Result<bool> {
        Ok(ledger::row_count(&table.metadata) > 0
            || Self::of(table.clone(), cache)?.count_rows()? > 0)
    }

    /// Reads the manifests. It must come before any file is added.
    pub fn list(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_listed, true) {
            return Ok(());
        }
        for manifest in &self.manifests {
            let entries = self.cache.entries(&self.table, manifest)?;
            if entries.is_empty() {
                continue;
            }
            let spec = BoundSpec::of(&self.table.metadata, manifest.partition_spec_id)?;
            for entry in entries.iter().cloned() {
                let file = entry.file.clone();
                let partition = (entry.spec_id, spec.partition_of(&file));
                match (file.content_type(), file.file_format()) {
                    (DataContentType::EqualityDeletes, _) => {
                        return Err(unsupported("equality deletes"));
                    }
                    (_, format) if format != DataFileFormat::Parquet => {
                        return Err(unsupported(&format!("{format} files")));
                    }
                    (DataContentType::PositionDeletes, _) => {
                        self.delete_files.entry(partition).or_default().push(entry)
                    }
                    (DataContentType::Data, _) => {
                        let size = (file.record_count(), file.file_size_in_bytes());
                        self.files.push(DataFileState::new(
                            file.file_path().into(),
                            size,
                            partition,
                            Body::Stored(entry),
                        )?);
                    }
                }
            }
        }
        let sequence = |file: &DataFileState| Some(file.entry()?.provenance?.sequence);
        self.files.sort_by(|a, b| (sequence(a), &a.location).cmp(&(sequence(b), &b.location)));
        Ok(())
    }

    pub fn file(&self, id: FileId) -> &DataFileState<'a> {
        &self.files[id as usize]
    }

    pub fn live_files(&self) -> Vec<FileId> {
        (0..).zip(&self.files).filter(|(_, file)| !file.is_removed).map(|(id, _)| id).collect()
    }

    /// Data files and delete files.
    pub fn file_count(&self) -> u64 {
        (self.live_files().len() + self.delete_files.values().map(Vec::len).sum::<usize>()) as u64
    }

    /// At least as many as the partition's files have deleted rows. No delete file is read for it.
    pub fn count_deletes(&self, partition: &Partition) -> u64 {
        self.delete_files
            .get(partition)
            .into_iter()
            .flatten()
            .map(|it| it.file.record_count())
            .sum()
    }

    pub(super) fn positions_in(&self, delete_file: &Entry) -> Result<Arc<Positions>> {
        self.cache.positions(delete_file.file.file_path(), || {
            read_positions(self.open_stored(delete_file)?)
        })
    }

    /// Whether a delete file may name rows of `file`, as far as its manifest tells.
    pub(super) fn may_apply(delete_file: &Entry, file: &DataFileState) -> bool {
        let sequence = |entry: &Entry| entry.provenance.map(|it| it.sequence);
        file.is_committed()
            && file.entry().and_then(sequence) <= sequence(delete_file)
            && delete_file.file.referenced_data_file().is_none_or(|named| named == file.location)
            && is_within_bounds(delete_file, PATH_ID, &file.location)
    }

    pub(super) fn committed_deletes(&self, id: FileId) -> Result<&RoaringBitmap> {
        let file = self.file(id);
        if let Some(deleted) = file.committed_deletes.get() {
            return Ok(deleted);
        }
        let (mut deleted, all) = (RoaringBitmap::new(), self.delete_files.get(&file.partition));
        for delete_file in all.into_iter().flatten().filter(|it| Self::may_apply(it, file)) {
            if let Some(positions) = self.positions_in(delete_file)?.get(&file.location) {
                deleted |= positions;
            }
        }
        deleted.remove_range(file.rows..);
        Ok(file.committed_deletes.get_or_init(|| deleted))
    }

    pub fn is_live(&self, row: RowId) -> Result<bool> {
        let file = self.file(row.file);
        Ok(!file.is_removed
            && !file.new_deletes.contains(row.position)
            && !self.committed_deletes(row.file)?.contains(row.position))
    }

    pub fn count_deleted(&self, id: FileId) -> Result<u64> {
        Ok(self.committed_deletes(id)?.len() + self.file(id).new_deletes.len())
    }

    pub fn count_rows(&self) -> Result<u64> {
        let live = |id| Ok(u64::from(self.file(id).rows) - self.count_deleted(id)?);
        self.live_files().into_iter().map(live).sum()
    }

    pub fn all_positions(&self, id: FileId) -> RoaringBitmap {
        let mut all = RoaringBitmap::new();
        all.insert_range(0..self.file(id).rows);
        all
    }

    pub fn live_positions(&self, id: FileId) -> Result<RoaringBitmap> {
        Ok(self.all_positions(id) - self.committed_deletes(id)? - &self.file(id).new_deletes)
    }
}

pub(super) fn unsupported(what: &str) -> Error {
    Error::config(format!("another engine has left {what} in it"))
        .cause("skipprd reads only Parquet with position deletes, and so can only append to it")
        .fix("rewrite its data files with that engine, as Spark's rewrite_data_files or Trino's optimize does")
}
