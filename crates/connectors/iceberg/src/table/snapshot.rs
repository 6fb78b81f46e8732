//! Writes the manifests of a transaction's snapshot, and merges earlier ones as it goes.

use std::collections::{BTreeMap, HashMap, HashSet};

use iceberg::spec::{
    DataContentType, ManifestContentType, ManifestFile, Operation, Snapshot,
    SnapshotSummaryCollector, Summary,
};
use skippr_error::{Error, Result};

use super::Transaction;
use super::contents::Contents;
use super::manifests::{BoundSpec, Entry, encode_list, encode_manifest};

/// A manifest with this many entries is merged with no other.
const MANIFEST_ENTRIES: usize = 2000;
/// One with fewer is always merged into a new one.
const FEW_ENTRIES: usize = 8;

/// Each total of a summary, with the keys that add to it and take from it.
const TOTALS: [[&str; 3]; 6] = [
    ["total-data-files", "added-data-files", "deleted-data-files"],
    ["total-delete-files", "added-delete-files", "removed-delete-files"],
    ["total-records", "added-records", "deleted-records"],
    ["total-files-size", "added-files-size", "removed-files-size"],
    ["total-position-deletes", "added-position-deletes", "removed-position-deletes"],
    ["total-equality-deletes", "added-equality-deletes", "removed-equality-deletes"],
];

/// Each with whether this snapshot removes its file.
type NewEntries = Vec<(Entry, bool)>;

/// The files that come and go.
pub(super) struct FileChanges {
    pub added: Vec<Entry>,
    pub removed: Vec<Entry>,
    /// No row changes.
    pub is_rewrite: bool,
}

impl FileChanges {
    fn operation(&self) -> Operation {
        let adds_data = self.added.iter().any(|entry| !is_deletes(entry));
        let deletes = !self.removed.is_empty() || self.added.iter().any(is_deletes);
        match (adds_data, deletes) {
            _ if self.is_rewrite => Operation::Replace,
            (_, false) => Operation::Append,
            (true, true) => Operation::Overwrite,
            (false, true) => Operation::Delete,
        }
    }
}

fn is_deletes(entry: &Entry) -> bool {
    entry.file.content_type() != DataContentType::Data
}

fn live_count(manifest: &ManifestFile) -> usize {
    let count = manifest.added_files_count.zip(manifest.existing_files_count);
    count.map_or(MANIFEST_ENTRIES, |(added, existing)| (added + existing) as usize)
}

/// The manifests of one spec and one kind of content, with the entries that are new to them.
#[derive(Default)]
struct ManifestGroup {
    manifests: Vec<ManifestFile>,
    added: Vec<Entry>,
}

impl Transaction<'_> {
    /// `parent` is the table as it is now, which may have moved on since the transaction began.
    pub(super) fn write_snapshot(
        &mut self,
        parent: &Contents,
        changes: &FileChanges,
    ) -> Result<Snapshot> {
        let mut groups = BTreeMap::<(bool, i32), ManifestGroup>::new();
        let is_carried = |it: &&ManifestFile| live_count(it) > 0 && !self.forgets_snapshots;
        for manifest in parent.manifests.iter().filter(is_carried) {
            let key =
                (manifest.content == ManifestContentType::Deletes, manifest.partition_spec_id);
            groups.entry(key).or_default().manifests.push(manifest.clone());
        }
        for entry in &changes.added {
            groups.entry((is_deletes(entry), entry.spec_id)).or_default().added.push(entry.clone());
        }
        let removed: HashSet<&str> = changes.removed.iter().map(|it| it.file.file_path()).collect();
        let mut manifests = Vec::new();
        for ((is_deletes, spec_id), group) in groups {
            let (kept, entries) = merge_group(parent, group, &removed)?;
            let content =
                if is_deletes { ManifestContentType::Deletes } else { ManifestContentType::Data };
            // Bounds and partitions are values of rows. So entries of removed files that have such get
            // manifests of their own, which the next snapshot leaves out.
            let has_values = |entry: &Entry| !is_deletes || entry.file.partition().iter().len() > 0;
            let (gone, live): (Vec<_>, Vec<_>) = entries
                .into_iter()
                .partition(|(entry, is_removed)| *is_removed && has_values(entry));
            for entries in live.chunks(MANIFEST_ENTRIES).chain(gone.chunks(MANIFEST_ENTRIES)) {
                let (location, spec) =
                    (self.names.next_avro(), BoundSpec::of(&self.metadata, spec_id)?);
                let (manifest, bytes) =
                    encode_manifest(&location, self.snapshot_id, (content, &spec), entries)?;
                self.create(location, &bytes)?;
                manifests.push(manifest);
            }
            manifests.extend(kept);
        }
        let table = &parent.table.metadata;
        let snapshot = Snapshot::builder()
            .with_snapshot_id(self.snapshot_id)
            .with_parent_snapshot_id(table.current_snapshot_id())
            .with_sequence_number(table.next_sequence_number())
            // Another writer's clock may be ahead.
            .with_timestamp_ms(chrono::Utc::now().timestamp_millis().max(table.last_updated_ms()))
            .with_manifest_list(self.names.next_avro())
            .with_summary(self.summarize(parent, changes)?)
            .with_schema_id(self.metadata.current_schema_id())
            .build();
        self.create(snapshot.manifest_list().into(), &encode_list(&snapshot, manifests)?)?;
        Ok(snapshot)
    }

    fn create(&mut self, location: String, bytes: &[u8]) -> Result<()> {
        self.written.push(location.clone());
        match self.contents.table.storage.create(&location, bytes)? {
            true => Ok(()),
            false => Err(Error::conflict()),
        }
    }

    fn summarize(&self, parent: &Contents, changes: &FileChanges) -> Result<Summary> {
        let mut collector = SnapshotSummaryCollector::default();
        let (schema, spec) =
            (self.metadata.current_schema(), iceberg::spec::PartitionSpec::unpartition_spec());
        let spec = std::sync::Arc::new(spec);
        changes
            .added
            .iter()
            .for_each(|it| collector.add_file(&it.file, schema.clone(), spec.clone()));
        changes
            .removed
            .iter()
            .for_each(|it| collector.remove_file(&it.file, schema.clone(), spec.clone()));
        let mut summary = collector.build();
        // It was given no spec, since a summary that lists partitions would hold the rows' values.
        summary.retain(|key, _| !key.contains("partition"));
        let number = |all: &HashMap<String, String>, key: &str| all.get(key)?.parse::<u64>().ok();
        for [total, added, removed] in TOTALS {
            let before = match parent.table.metadata.current_snapshot() {
                Some(snapshot) => number(&snapshot.summary().additional_properties, total),
                None => Some(0),
            };
            let [added, removed] = [added, removed].map(|key| number(&summary, key).unwrap_or(0));
            let after = before.and_then(|before| (before + added).checked_sub(removed));
            summary.extend(after.map(|after| (total.into(), after.to_string())));
        }
        summary.extend(self.summary.clone());
        Ok(Summary { operation: changes.operation(), additional_properties: summary })
    }
}

/// Returns the manifests that stay as they are, and the entries of the new ones.
/// A manifest that loses a file is written again. So are the small ones, which leaves each
/// at least twice the size of the next.
fn merge_group(
    parent: &Contents,
    ManifestGroup { mut manifests, added }: ManifestGroup,
    removed: &HashSet<&str>,
) -> Result<(Vec<ManifestFile>, NewEntries)> {
    let (mut kept, mut entries) =
        (Vec::new(), Vec::from_iter(added.into_iter().map(|entry| (entry, false))));
    manifests.sort_by_key(live_count);
    for manifest in manifests {
        let count = live_count(&manifest);
        let is_small = !entries.is_empty()
            && count < MANIFEST_ENTRIES
            && count <= (2 * entries.len()).max(FEW_ENTRIES);
        if is_small || !removed.is_empty() {
            let in_manifest = parent.cache.entries(&parent.table, &manifest)?;
            let is_removed = |entry: &Entry| removed.contains(entry.file.file_path());
            if is_small || in_manifest.iter().any(is_removed) {
                entries.extend(in_manifest.iter().map(|entry| (entry.clone(), is_removed(entry))));
                continue;
            }
        }
        kept.push(manifest);
    }
    Ok((kept, entries))
}
