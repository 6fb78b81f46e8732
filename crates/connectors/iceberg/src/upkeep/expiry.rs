//! Expires snapshots, and then deletes those of our own files that no snapshot needs.
//!
//! Another process may have written files that it has yet to commit. So the commit that expires
//! snapshots also raises a mark, and no transaction that began below the mark may commit after it. Each
//! file's name says where its transaction began. No clock has a part in that.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use iceberg::TableUpdate;
use iceberg::spec::{MAIN_BRANCH, ManifestFile, SnapshotRef, SnapshotRetention, TableMetadata};
use skippr_aws::side_by_side;
use skippr_connector::Compaction;
use skippr_error::Result;

use super::{Effort, Upkeep};
use crate::catalog::Table;
use crate::ledger::{PIPELINE_KEY, ancestors, is_our_table};
use crate::table::{
    FOLDER_PROPERTIES, FileCache, Retries, base_of_name, folder_of, name_of, own_prefix,
};

const MARK_PROPERTY: &str = "skippr.cleaned-below";
/// Iceberg's own default.
const USUAL_RETENTION: Duration = Duration::from_secs(5 * 24 * 3600);
/// Each commit and each query parses all snapshots. So unless someone has chosen a time, those beyond
/// this many are kept for only [`SHORT_RETENTION`].
const MANY_SNAPSHOTS: usize = 500;
const SHORT_RETENTION: Duration = Duration::from_secs(3600);
const REQUESTS_AT_ONCE: usize = 16;

/// No transaction that began at a lower sequence number may commit.
pub(crate) fn cleaned_below(table: &TableMetadata) -> i64 {
    number(table, MARK_PROPERTY).unwrap_or(0)
}

fn number<T: std::str::FromStr>(table: &TableMetadata, property: &str) -> Option<T> {
    table.properties().get(property)?.parse().ok()
}

impl Upkeep<'_> {
    pub(super) fn expire(
        &self,
        table: Table,
        effort: Effort,
        retries: &mut Retries,
    ) -> Result<Compaction> {
        let (metadata, nothing) = (table.metadata.clone(), Ok(Compaction::default()));
        // Another table may have been made from this one's files.
        if metadata.current_snapshot().is_none()
            || metadata
                .properties()
                .get("gc.enabled")
                .is_some_and(|it| !it.eq_ignore_ascii_case("true"))
        {
            return nothing;
        }
        let (mark, next) = (cleaned_below(&metadata), metadata.next_sequence_number());
        let is_news =
            |all: &[&SnapshotRef]| all.iter().any(|snapshot| snapshot.sequence_number() >= mark);
        // Cleaning reads every manifest, so it waits until a tenth of the time has passed again.
        if effort == Effort::Routine && !is_news(&self.expired(&table, 1.1, 0)) {
            return nothing;
        }
        let expired = self.expired(&table, 1.0, 1);
        let new_mark = match effort {
            Effort::Routine => {
                expired.iter().map(|it| it.sequence_number() + 1).max().unwrap_or(0).max(mark)
            }
            Effort::Thorough
                if self.expired(&table, 1.0, 0).is_empty()
                    && unused_files(&table, next)?.is_empty() =>
            {
                return nothing;
            }
            Effort::Thorough => next,
        };
        let snapshot_ids = Vec::from_iter(expired.iter().map(|snapshot| snapshot.snapshot_id()));
        let mut transaction = self.begin(table.clone())?;
        transaction.set_property((MARK_PROPERTY.into(), new_mark.to_string()));
        if !snapshot_ids.is_empty() {
            transaction
                .updates
                .push(TableUpdate::RemoveSnapshots { snapshot_ids: snapshot_ids.clone() });
        }
        // Someone may have tagged one of them, or rolled the table back to it.
        let is_unaffected = |then: &TableMetadata, now: &TableMetadata| then == now;
        let table = transaction.commit(
            self.catalog,
            crate::table::Isolation::Rewrite,
            retries,
            &is_unaffected,
        )?;
        let unused = unused_files(&table, new_mark)?;
        side_by_side(&unused, REQUESTS_AT_ONCE, |location| table.storage.delete(location))?;
        Ok(Compaction {
            snapshots_expired: snapshot_ids
                .iter()
                .filter(|id| table.metadata.snapshot_by_id(**id).is_none())
                .count() as u64,
            unused_files_removed: unused.len() as u64,
            ..Compaction::default()
        })
    }

    /// The snapshots that have not been the current one for `factor` times as long as they are kept.
    /// A query may have begun just before a snapshot was followed, however old that was by then.
    /// `coming` is how many snapshots are about to be added.
    fn expired<'t>(&self, table: &'t Table, factor: f64, coming: i32) -> Vec<&'t SnapshotRef> {
        let metadata = &table.metadata;
        let chosen = self
            .retention
            .or(number(metadata, "history.expire.max-snapshot-age-ms").map(Duration::from_millis));
        let now = chrono::Utc::now().timestamp_millis();
        let kept = kept_by_refs(table, chosen.unwrap_or(USUAL_RETENTION), now, coming);
        let followed: HashMap<i64, i64> = metadata
            .history()
            .windows(2)
            .map(|pair| (pair[0].snapshot_id, pair[1].timestamp_ms))
            .collect();
        let mut all = Vec::from_iter(metadata.snapshots());
        all.sort_by_key(|snapshot| std::cmp::Reverse(snapshot.sequence_number()));
        let mut later = None;
        let is_expired = |(count, snapshot): &(usize, &SnapshotRef)| {
            let next_made =
                later.replace(snapshot.timestamp_ms()).unwrap_or(snapshot.timestamp_ms());
            let since = match Some(snapshot.snapshot_id()) == metadata.current_snapshot_id() {
                true => now,
                false => followed.get(&snapshot.snapshot_id()).copied().unwrap_or(next_made),
            };
            let usual = if *count as f64 >= MANY_SNAPSHOTS as f64 * factor {
                SHORT_RETENTION
            } else {
                USUAL_RETENTION
            };
            // In somebody else's table, the history that other engines have made is theirs to give up.
            let is_ours = chosen.is_some()
                || is_our_table(metadata)
                || snapshot.summary().additional_properties.contains_key(PIPELINE_KEY);
            is_ours
                && !kept.contains(&snapshot.snapshot_id())
                && (now - since) as f64 >= chosen.unwrap_or(usual).as_millis() as f64 * factor
        };
        all.into_iter().enumerate().filter(is_expired).map(|(_, snapshot)| snapshot).collect()
    }
}

/// The snapshots that tags name, and those that branches ask to keep. One other than the main branch
/// keeps all that it alone has, since we do not write to it.
fn kept_by_refs(table: &Table, usual: Duration, now: i64, coming: i32) -> HashSet<i64> {
    let metadata = &table.metadata;
    let fewest: i32 = number(metadata, "history.expire.min-snapshots-to-keep").unwrap_or(1);
    let on_main: HashSet<i64> =
        ancestors(metadata, metadata.current_snapshot_id()).map(|it| it.snapshot_id()).collect();
    let mut kept = HashSet::from_iter(metadata.current_snapshot_id().filter(|_| coming == 0));
    for (name, reference) in &table.refs {
        let later = if name == MAIN_BRANCH { coming } else { 0 };
        kept.extend((later == 0).then_some(reference.snapshot_id));
        let SnapshotRetention::Branch { min_snapshots_to_keep, max_snapshot_age_ms, .. } =
            reference.retention
        else {
            continue;
        };
        let age = max_snapshot_age_ms
            .or((name != MAIN_BRANCH).then(|| usual.as_millis().try_into().unwrap_or(i64::MAX)));
        let own = ancestors(metadata, Some(reference.snapshot_id)).zip(later..).filter(
            |(snapshot, count)| {
                *count < min_snapshots_to_keep.unwrap_or(fewest)
                    || age.is_some_and(|age| now.saturating_sub(snapshot.timestamp_ms()) < age)
                    || !on_main.contains(&snapshot.snapshot_id())
            },
        );
        kept.extend(own.map(|(snapshot, _)| snapshot.snapshot_id()));
    }
    kept
}

/// The files that we have written below `mark`, and that no snapshot of `table` needs.
fn unused_files(table: &Table, mark: i64) -> Result<Vec<String>> {
    let (metadata, mut unused) = (&table.metadata, HashMap::new());
    let folders = FOLDER_PROPERTIES.map(|it| folder_of(metadata, it));
    for (folder, prefix) in folders.into_iter().zip(own_prefix(metadata)) {
        let names = table.storage.list(&folder, &prefix)?.into_iter();
        let old = names.filter(|name| base_of_name(metadata, name).is_some_and(|base| base < mark));
        unused.extend(old.map(|name| (name.clone(), format!("{folder}/{name}"))));
    }
    let mut seen = HashSet::new();
    for snapshots in Vec::from_iter(metadata.snapshots()).chunks(4 * REQUESTS_AT_ONCE) {
        if unused.is_empty() {
            break;
        }
        let lists =
            side_by_side(snapshots, REQUESTS_AT_ONCE, |it| FileCache::manifests_of(table, it))?;
        let manifests: Vec<ManifestFile> = lists
            .into_iter()
            .flatten()
            .filter(|it| seen.insert(it.manifest_path.clone()))
            .collect();
        let files_in = |manifest: &ManifestFile| {
            let entries = FileCache::read_once(table, manifest)?;
            Ok::<_, skippr_error::Error>(Vec::from_iter(
                entries.iter().map(|entry| entry.file.file_path().to_owned()),
            ))
        };
        let files = side_by_side(&manifests, REQUESTS_AT_ONCE, files_in)?;
        let needed = snapshots
            .iter()
            .map(|it| it.manifest_list())
            .chain(manifests.iter().map(|it| &*it.manifest_path));
        for location in needed.chain(files.iter().flatten().map(String::as_str)) {
            unused.remove(name_of(location));
        }
    }
    Ok(unused.into_values().collect())
}
