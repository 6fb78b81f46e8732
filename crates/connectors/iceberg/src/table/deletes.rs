//! Turns the rows that a transaction has deleted into delete files.
//!
//! No position is ever deleted twice, and none outlives its data file. Some readers count a table's
//! rows by subtracting the totals in a snapshot's summary.

use std::collections::{HashMap, HashSet};

use skippr_error::{Context, Result};

use super::Transaction;
use super::contents::{Contents, FileId, Partition};
use super::writing::entry_of;
use crate::parquet::{Positions, write_positions};

/// A delete file with fewer positions is always merged into a new one.
const FEW_POSITIONS: u64 = 20_000;

impl Transaction<'_> {
    /// Removes all that the table has, and says whether it has any. They must name no live file.
    pub fn remove_delete_files(&mut self) -> bool {
        self.removed_delete_files.extend(self.contents.delete_files.values().flatten().cloned());
        !self.removed_delete_files.is_empty()
    }

    /// Writes at most one delete file for each partition whose rows have changed.
    pub(super) fn write_deletes(&mut self) -> Result<()> {
        let mut partitions = HashMap::<Partition, Vec<FileId>>::new();
        for id in 0..self.contents.files.len() as FileId {
            let file = self.contents.file(id);
            partitions.entry(file.partition.clone()).or_default().push(id);
            if !file.new_deletes.is_empty()
                && self.contents.count_deleted(id)? == u64::from(file.rows)
            {
                self.remove_file(id);
            }
        }
        partitions.iter().try_for_each(|(partition, files)| self.write_deletes_of(partition, files))
    }

    fn write_deletes_of(&mut self, partition: &Partition, files: &[FileId]) -> Result<()> {
        let contents = &self.contents;
        let (removed, live): (Vec<_>, Vec<_>) =
            files.iter().map(|&id| contents.file(id)).partition(|it| it.is_removed);
        let changed = live.iter().filter(|file| !file.new_deletes.is_empty());
        let mut positions: Positions =
            changed.map(|it| (it.location.clone(), it.new_deletes.clone())).collect();
        if positions.is_empty() && removed.iter().all(|file| !file.is_committed()) {
            return Ok(());
        }
        let earlier: HashSet<&String> =
            live.iter().filter(|it| it.is_committed()).map(|it| &it.location).collect();
        let mut older = contents.delete_files.get(partition).cloned().unwrap_or_default();
        older.sort_by_key(|entry| entry.file.record_count());
        // Each file is at least twice the size of the next, so there are few, and each position is
        // written again only a few times.
        let mut count: u64 = positions.values().map(|rows| rows.len()).sum();
        for entry in older {
            if !earlier.is_empty() {
                let is_small =
                    count > 0 && entry.file.record_count() <= (2 * count).max(FEW_POSITIONS);
                if !is_small && !removed.iter().any(|file| Contents::may_apply(&entry, file)) {
                    continue;
                }
                let by_location = contents.positions_in(&entry)?;
                if !is_small && by_location.keys().all(|location| earlier.contains(location)) {
                    continue;
                }
                for (location, rows) in
                    by_location.iter().filter(|(location, _)| earlier.contains(location))
                {
                    *positions.entry(location.clone()).or_default() |= rows;
                    count += rows.len();
                }
            }
            self.removed_delete_files.push(entry);
        }
        if positions.is_empty() {
            return Ok(());
        }
        let (file, location) = (self.scratch.file()?, self.names.next_parquet());
        let mut description =
            write_positions(&positions, file.as_file()).context(|| self.scratch.write_failure())?;
        description.file_path(location.clone());
        self.written.push(location.clone());
        self.contents.table.storage.store(&location, file.as_file(), Some(file.path()))?;
        self.added_delete_files.push(entry_of(description, partition)?);
        self.contents.cache.positions(&location, || Ok(positions)).map(drop)
    }
}
