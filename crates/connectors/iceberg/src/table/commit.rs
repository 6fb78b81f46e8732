//! Commits a transaction, on top of what other writers have done meanwhile if that is safe.

use std::collections::HashSet;
use std::time::Duration;

use iceberg::spec::{MAIN_BRANCH, Snapshot, TableMetadata};
use iceberg::{TableRequirement, TableUpdate};
use skippr_connector::{Backoff, Stop};
use skippr_error::{Error, ErrorKind, Result};

use super::Transaction;
use super::contents::{Contents, Partition};
use super::snapshot::FileChanges;
use crate::catalog::{Catalog, Table};
use crate::errors::OrInvalid;
use crate::upkeep::cleaned_below;

const ATTEMPTS: u32 = 30;
/// One that has taken longer looks at the table again before it tries to commit.
const LONG_TRANSACTION: Duration = Duration::from_secs(2);

/// What other writers may have done meanwhile, without the transaction being worked out again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Isolation {
    /// Anything to the rows, since it only adds some.
    Append,
    /// They may have added data files. The result is as if they had come after this transaction.
    Snapshot,
    /// Nothing.
    Serializable,
    /// Anything that leaves alone the files that it rewrites. It changes no row.
    Rewrite,
}

/// Bounds how often a writer gives way to others.
pub(crate) struct Retries<'a> {
    stop: &'a Stop,
    backoff: Backoff,
    count: u32,
}

impl<'a> Retries<'a> {
    pub fn new(stop: &'a Stop) -> Self {
        Self {
            stop,
            backoff: Backoff::new(Duration::from_millis(5), Duration::from_secs(1)),
            count: 0,
        }
    }

    /// A random share of the pause keeps two writers from meeting again.
    pub fn pause(&mut self, conflict: Error) -> Result<()> {
        self.count += 1;
        if self.count >= ATTEMPTS || (self.count > 3 && self.stop.is_requested()) {
            return Err(Error::new(ErrorKind::Retry, "other writers keep changing it")
                .cause(format!(
                    "{} commits in a row have lost to theirs: {}",
                    self.count,
                    conflict.summary()
                ))
                .fix("run the command again, or let them commit less often"));
        }
        std::thread::sleep(self.backoff.next_pause().mul_f64(fastrand::f64()));
        Ok(())
    }
}

impl Transaction<'_> {
    /// Returns the table with this snapshot. The error is a conflict if the transaction must be worked
    /// out again, which may show that it has been committed after all. `is_unaffected` compares the
    /// properties that the transaction relies on, in the table as it was and as it is.
    pub fn commit(
        mut self,
        catalog: &dyn Catalog,
        isolation: Isolation,
        retries: &mut Retries,
        is_unaffected: &dyn Fn(&TableMetadata, &TableMetadata) -> bool,
    ) -> Result<Table> {
        self.write_deletes()?;
        let changes = self.file_changes(isolation == Isolation::Rewrite);
        let mut table = self.contents.table.clone();
        // After a failed commit, the snapshots since this one must still be there to tell its outcome.
        if self.began.elapsed() > LONG_TRANSACTION {
            let now = catalog
                .load(&table.name)?
                .filter(|now| is_unaffected(&table.metadata, &now.metadata));
            table = now.ok_or_else(Error::conflict)?;
        }
        loop {
            let mut parent = Contents::unlisted_as(&self.contents, table)?;
            if !self.may_follow(&mut parent, isolation)? {
                return Err(Error::conflict());
            }
            let data_files = self.written.len();
            let snapshot = self.write_snapshot(&parent, &changes)?;
            let (base, updates) =
                (&parent.table, self.updates_for(&parent.table.metadata, snapshot)?);
            // From here on, the files may be needed even though there is an error.
            let mut written = std::mem::take(&mut self.written);
            let error = match catalog.commit(base, self.requirements(base), updates) {
                Ok(table) => return Ok(table),
                Err(error) => error,
            };
            let now = match catalog.load(&base.name) {
                Ok(Some(now)) if now.metadata.snapshot_by_id(self.snapshot_id).is_some() => {
                    return Ok(now);
                }
                Ok(Some(now)) => now,
                _ => return Err(error),
            };
            // Our snapshot may have been committed and have expired since.
            if !is_unaffected(&self.contents.table.metadata, &now.metadata)
                || may_hide_commit(&base.metadata, &now.metadata)
            {
                return Err(Error::conflict());
            }
            let is_outdated =
                now.metadata.current_snapshot_id() != base.metadata.current_snapshot_id();
            // A request that was not answered may yet arrive, unless it no longer fits the table.
            if is_outdated || matches!(error.kind, ErrorKind::Config | ErrorKind::State) {
                self.discard(written.split_off(data_files));
                self.written = written;
            }
            if !is_outdated && !error.is_conflict() {
                return Err(error);
            }
            retries.pause(error)?;
            table = now;
        }
    }

    fn file_changes(&mut self, is_rewrite: bool) -> FileChanges {
        let mut changes = FileChanges {
            added: self.added_delete_files.clone(),
            removed: self.removed_delete_files.clone(),
            is_rewrite,
        };
        let mut unused = HashSet::new();
        for file in &self.contents.files {
            match (file.entry(), file.is_committed(), file.is_removed) {
                (Some(entry), false, false) => changes.added.push(entry.clone()),
                (Some(entry), true, true) => changes.removed.push(entry.clone()),
                (Some(_), false, true) => drop(unused.insert(file.location.clone())),
                _ => {}
            }
        }
        self.written.retain(|location| !unused.contains(location));
        self.discard(unused);
        changes
    }

    /// Whether what the transaction has worked out holds for `parent` too.
    fn may_follow(&self, parent: &mut Contents, isolation: Isolation) -> Result<bool> {
        let (then, now) = (&self.contents.table.metadata, &parent.table.metadata);
        let layout = |table: &TableMetadata| {
            let ids =
                (table.last_column_id(), table.last_partition_id(), table.schemas_iter().len());
            (table.uuid(), table.current_schema_id(), table.default_partition_spec_id(), ids)
        };
        if layout(then) != layout(now) || cleaned_below(now) > then.last_sequence_number() {
            return Ok(false);
        }
        if then.current_snapshot_id() == now.current_snapshot_id() || isolation == Isolation::Append
        {
            return Ok(true);
        }
        parent.list()?;
        let earlier = || self.contents.files.iter().filter(|file| file.is_committed());
        let touched: HashSet<&Partition> =
            earlier().filter(|it| it.is_removed).map(|it| &it.partition).collect();
        let is_partial = isolation == Isolation::Rewrite && !touched.is_empty();
        let matters = |partition: &Partition| !is_partial || touched.contains(partition);
        let delete_files = |contents: &'_ Contents| -> HashSet<String> {
            let all = contents.delete_files.iter().filter(|(partition, _)| matters(partition));
            all.flat_map(|(_, entries)| entries)
                .map(|entry| entry.file.file_path().into())
                .collect()
        };
        let live: HashSet<&String> = parent.files.iter().map(|file| &file.location).collect();
        Ok(earlier()
            .filter(|file| matters(&file.partition))
            .all(|file| live.contains(&file.location))
            && (isolation != Isolation::Serializable || live.len() == earlier().count())
            && delete_files(&self.contents) == delete_files(parent))
    }

    /// Snapshots expire only while the tags and branches are where they were seen.
    fn requirements(&self, base: &Table) -> Vec<TableRequirement> {
        let expires =
            self.updates.iter().any(|it| matches!(it, TableUpdate::RemoveSnapshots { .. }));
        let refs = base.refs.iter().filter(|(name, _)| expires && *name != MAIN_BRANCH);
        let refs = refs.map(|(name, at)| TableRequirement::RefSnapshotIdMatch {
            r#ref: name.clone(),
            snapshot_id: Some(at.snapshot_id),
        });
        requirements(&base.metadata).into_iter().chain(refs).collect()
    }

    fn updates_for(&self, table: &TableMetadata, snapshot: Snapshot) -> Result<Vec<TableUpdate>> {
        // The builder knows how long the branch is to keep its snapshots, which must stay as it is.
        let built = table.clone().into_builder(None).set_branch_snapshot(snapshot, MAIN_BRANCH);
        let advance =
            built.and_then(|builder| builder.build()).or_invalid("the new snapshot")?.changes;
        Ok([self.layout_updates.clone(), advance, self.updates.clone()].concat())
    }
}

/// Whether a snapshot since `then` is gone from `now`, or has been rolled back.
fn may_hide_commit(then: &TableMetadata, now: &TableMetadata) -> bool {
    let later = now.snapshots().filter(|it| it.sequence_number() > then.last_sequence_number());
    then.uuid() != now.uuid()
        || (later.count() as i64) < now.last_sequence_number() - then.last_sequence_number()
}

fn requirements(table: &TableMetadata) -> Vec<TableRequirement> {
    use TableRequirement::*;
    vec![
        UuidMatch { uuid: table.uuid() },
        RefSnapshotIdMatch { r#ref: MAIN_BRANCH.into(), snapshot_id: table.current_snapshot_id() },
        CurrentSchemaIdMatch { current_schema_id: table.current_schema_id() },
        LastAssignedFieldIdMatch { last_assigned_field_id: table.last_column_id() },
        DefaultSpecIdMatch { default_spec_id: table.default_partition_spec_id() },
    ]
}
