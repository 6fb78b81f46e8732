//! A change to a table that is being worked out. Nobody sees it until it is committed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use iceberg::TableUpdate;
use iceberg::spec::{Schema, SortField, SortOrder, TableMetadata, UnboundPartitionSpec};
use roaring::RoaringBitmap;
use skippr_connector::ScratchFolder;
use skippr_error::{Error, Result};

use super::contents::{Contents, FileId, RowId};
use super::manifests::{Entry, FileCache};
use super::naming::FileNames;
use crate::catalog::Table;
use crate::errors::OrInvalid;
use crate::schema::Columns;

/// If it is dropped without a commit, the files that it wrote are deleted.
pub(crate) struct Transaction<'a> {
    /// The snapshot that it began with, and what it has done to that.
    pub contents: Contents<'a>,
    /// With the schema and the spec that the table will have.
    pub metadata: Arc<TableMetadata>,
    pub columns: Columns,
    pub scratch: &'a ScratchFolder,
    pub(super) snapshot_id: i64,
    pub summary: HashMap<String, String>,
    /// Of the schema and the spec.
    pub(super) layout_updates: Vec<TableUpdate>,
    /// These follow the snapshot in the commit.
    pub updates: Vec<TableUpdate>,
    pub(super) forgets_snapshots: bool,
    pub(super) began: Instant,
    pub(super) names: FileNames,
    pub(super) written: Vec<String>,
    pub(super) added_delete_files: Vec<Entry>,
    pub(super) removed_delete_files: Vec<Entry>,
}

impl<'a> Transaction<'a> {
    pub fn begin(table: Table, cache: Arc<FileCache>, scratch: &'a ScratchFolder) -> Result<Self> {
        let random = || {
            getrandom::u64()
                .map_err(|cause| Error::state("the system gives no random numbers").cause(cause))
        };
        let metadata = table.metadata.clone();
        Ok(Self {
            columns: Columns::of(metadata.current_schema())?,
            contents: Contents::unlisted(table, cache)?,
            scratch,
            snapshot_id: (random()? >> 1).max(1) as i64,
            summary: HashMap::new(),
            layout_updates: Vec::new(),
            updates: Vec::new(),
            forgets_snapshots: false,
            began: Instant::now(),
            names: FileNames::new(&metadata, random()?),
            metadata,
            written: Vec::new(),
            added_delete_files: Vec::new(),
            removed_delete_files: Vec::new(),
        })
    }

    pub fn set_layout(&mut self, schema: Schema, spec: UnboundPartitionSpec) -> Result<()> {
        let base = &self.metadata;
        let has_schema = base.current_schema().as_struct() == schema.as_struct();
        let current =
            base.default_partition_spec().fields().iter().map(|it| (it.source_id, it.transform));
        let has_spec = current.eq(spec.fields().iter().map(|it| (it.source_id, it.transform)));
        self.columns = Columns::of(&schema)?;
        if has_schema && has_spec {
            return Ok(());
        }
        let mut builder = (**base).clone().into_builder(None);
        if !has_schema {
            let order = followed_sort_order(base, &schema);
            builder = builder.add_current_schema(schema).or_invalid("the new schema")?;
            if order.fields != base.default_sort_order().fields {
                let sorted =
                    builder.add_sort_order(order).and_then(|it| it.set_default_sort_order(-1));
                builder = sorted.or_invalid("the new sort order")?;
            }
        }
        if !has_spec {
            builder =
                builder.add_default_partition_spec(spec).or_invalid("the new partitioning")?;
        }
        let built = builder.build().or_invalid("the new schema")?;
        // The builder leaves the ids of new partition fields open, and not every catalog fills them.
        let bound = (**built.metadata.default_partition_spec()).clone().into_unbound();
        let with_ids = |update| match update {
            TableUpdate::AddSpec { .. } => TableUpdate::AddSpec { spec: bound.clone() },
            other => other,
        };
        self.layout_updates.extend(built.changes.into_iter().map(with_ids));
        self.metadata = Arc::new(built.metadata);
        Ok(())
    }

    /// Leaves the table with this transaction's snapshot alone, which must remove all earlier files.
    pub fn forget_snapshots(&mut self) {
        let snapshot_ids = self.metadata.snapshots().map(|it| it.snapshot_id()).collect();
        self.updates.push(TableUpdate::RemoveSnapshots { snapshot_ids });
        self.forgets_snapshots = true;
    }

    pub fn set_property(&mut self, (name, value): (String, String)) {
        if self.metadata.properties().get(&name) != Some(&value) {
            self.updates.push(TableUpdate::SetProperties { updates: [(name, value)].into() });
        }
    }

    /// The row must be live.
    pub fn delete(&mut self, row: RowId) {
        self.contents.files[row.file as usize].new_deletes.insert(row.position);
    }

    /// The rows must be live.
    pub fn delete_all(&mut self, file: FileId, positions: &RoaringBitmap) {
        self.contents.files[file as usize].new_deletes |= positions;
    }

    pub fn remove_file(&mut self, file: FileId) {
        self.contents.files[file as usize].is_removed = true;
    }

    pub fn remove_all_files(&mut self) {
        self.contents.files.iter_mut().for_each(|file| file.is_removed = true);
    }

    /// Whether any row of these files is gone or was written again.
    pub fn has_touched(&self, files: &[FileId]) -> bool {
        let mut files = files.iter().map(|&id| self.contents.file(id));
        files.any(|file| file.is_removed || !file.new_deletes.is_empty())
    }

    /// Deletes files that no snapshot can come to need. What is left goes at the next cleaning.
    pub(super) fn discard(&self, locations: impl IntoIterator<Item = String>) {
        let storage = &self.contents.table.storage;
        if let Err(error) = locations.into_iter().try_for_each(|location| storage.delete(&location))
        {
            log::info!("{}", error.summary());
        }
    }
}

/// The table's sort order, with the ids that its columns have in `schema`.
fn followed_sort_order(table: &TableMetadata, schema: &Schema) -> SortOrder {
    let follow = |field: &SortField| {
        let source =
            schema.field_by_name(table.current_schema().name_by_field_id(field.source_id)?)?;
        field.transform.result_type(&source.field_type).ok()?;
        Some(SortField { source_id: source.id, ..field.clone() })
    };
    let fields: Vec<SortField> =
        table.default_sort_order().fields.iter().filter_map(follow).collect();
    SortOrder { order_id: (!fields.is_empty()).into(), fields }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        let written = std::mem::take(&mut self.written);
        self.discard(written);
    }
}
