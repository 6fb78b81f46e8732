//! Expires snapshots, and then deletes those of our own files that nobody needs.
//!
//! Another process may have written files that it has yet to commit. So the commit that expires
//! snapshots also raises a mark, and no transaction that began below the mark may commit after it. Each
//! file's name says where its transaction began. No clock has a part in that.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use iceberg::TableUpdate;
use iceberg::spec::{ManifestFile, TableMetadata};
use serde::{Deserialize, Serialize};
use skippr_aws::side_by_side;
use skippr_connector::Compaction;
use skippr_error::Result;

use super::expiry::Retention;
use super::{Effort, Upkeep};
use crate::catalog::{Table, number};
use crate::table::{
    FOLDER_PROPERTIES, Isolation, Retries, base_of_name, folder_of, name_of, own_prefix,
    read_entries, read_list,
};

const MARK_PROPERTY: &str = "skippr.cleaned-below";
const PIN_PROPERTY: &str = "skippr.pinned";
/// How long a query may take, unless someone has chosen how long snapshots are kept.
const QUERY_TIME: Duration = Duration::from_secs(3600);
const REQUESTS_AT_ONCE: usize = 16;

/// No transaction that began at a lower sequence number may commit.
pub(crate) fn cleaned_below(table: &TableMetadata) -> i64 {
    number(table, MARK_PROPERTY).unwrap_or(0)
}

/// A busy table's snapshots expire by their count, while queries may still be reading their files. So it
/// notes which one was current at some time. [`QUERY_TIME`] later, no query needs any files but that
/// one's and newer ones.
#[derive(Serialize, Deserialize)]
struct Pin {
    at_ms: i64,
    sequence_number: i64,
    manifest_list: String,
}

impl Pin {
    fn stored(table: &TableMetadata) -> Option<Self> {
        serde_json::from_str(table.properties().get(PIN_PROPERTY)?).ok()
    }

    fn current(table: &TableMetadata) -> Option<Self> {
        table.current_snapshot().map(|snapshot| Self {
            at_ms: chrono::Utc::now().timestamp_millis(),
            sequence_number: snapshot.sequence_number(),
            manifest_list: snapshot.manifest_list().into(),
        })
    }

    fn is_old(&self) -> bool {
        chrono::Utc::now().timestamp_millis().saturating_sub(self.at_ms)
            >= QUERY_TIME.as_millis() as i64
    }
}

impl Upkeep<'_> {
    pub(super) fn clean(
        &self,
        table: Table,
        effort: Effort,
        retries: &mut Retries,
    ) -> Result<Compaction> {
        let (metadata, retention) = (&table.metadata, Retention::of(&table, self.retention));
        let (mark, nothing) = (cleaned_below(metadata), Ok(Compaction::default()));
        // Another table may have been made from this one's files.
        let is_off = metadata
            .properties()
            .get("gc.enabled")
            .is_some_and(|it| !it.eq_ignore_ascii_case("true"));
        let is_due = effort == Effort::Thorough
            || retention.overdue().iter().any(|it| it.sequence_number >= mark);
        let Some(current) = Pin::current(metadata).filter(|_| is_due && !is_off) else {
            return nothing;
        };

        let (expired, may_pin) = (retention.due_with_commit(), retention.chosen.is_none());
        let pin = Pin::stored(metadata).filter(|_| may_pin);
        let is_busy = pin.is_some() || (may_pin && expired.iter().any(|it| it.idle < QUERY_TIME));
        let wanted = match effort {
            Effort::Routine => expired.iter().map(|it| it.sequence_number + 1).max().unwrap_or(0),
            Effort::Thorough => metadata.next_sequence_number(),
        };
        // `None` if no file may go yet.
        let new_mark = match &pin {
            Some(pin) => pin.is_old().then(|| wanted.min(pin.sequence_number).max(mark)),
            None => (!is_busy).then(|| wanted.max(mark)),
        };
        let unused = |table: &Table| match new_mark {
            Some(mark) if table.storage.may_delete() => unused_files(table, mark, pin.as_ref()),
            _ => Ok(Vec::new()),
        };
        let renews_pin = is_busy && pin.as_ref().is_none_or(Pin::is_old);
        if effort == Effort::Thorough
            && !renews_pin
            && retention.due().is_empty()
            && unused(&table)?.is_empty()
        {
            return nothing;
        }

        let mut transaction = self.begin(table.clone())?;
        transaction.set_property((MARK_PROPERTY.into(), new_mark.unwrap_or(mark).to_string()));
        if renews_pin {
            transaction.set_property((
                PIN_PROPERTY.into(),
                serde_json::to_string(&current).unwrap_or_default(),
            ));
        }
        let snapshot_ids = Vec::from_iter(expired.iter().map(|snapshot| snapshot.id));
        transaction
            .updates
            .extend((!expired.is_empty()).then_some(TableUpdate::RemoveSnapshots { snapshot_ids }));
        // Someone may have tagged one of them, or rolled the table back to it.
        let table =
            transaction
                .commit(self.catalog, Isolation::Rewrite, retries, &|then, now| then == now)?;
        let unused = unused(&table)?;
        side_by_side(&unused, REQUESTS_AT_ONCE, |location| table.storage.delete(location))?;
        let gone = expired.iter().filter(|it| table.metadata.snapshot_by_id(it.id).is_none());
        Ok(Compaction {
            snapshots_expired: gone.count() as u64,
            unused_files_removed: unused.len() as u64,
            ..Compaction::default()
        })
    }
}

/// The files that we have written below `mark`, and that neither `pin` nor a snapshot of `table` needs.
fn unused_files(table: &Table, mark: i64, pin: Option<&Pin>) -> Result<Vec<String>> {
    let (metadata, mut unused) = (&table.metadata, HashMap::new());
    let folders = FOLDER_PROPERTIES.map(|it| folder_of(metadata, it));
    for (folder, prefix) in folders.into_iter().zip(own_prefix(metadata)) {
        let names = table.storage.list(&folder, &prefix)?.into_iter();
        let old = names.filter(|name| base_of_name(metadata, name).is_some_and(|base| base < mark));
        unused.extend(old.map(|name| (name.clone(), format!("{folder}/{name}"))));
    }
    // Another engine may have removed the pinned snapshot's files as orphans, and then no query has them.
    if let Some(Err(error)) = pin.map(|pin| spare(table, &[&pin.manifest_list], &mut unused)) {
        log::info!("{}", error.summary());
    }
    spare(table, &Vec::from_iter(metadata.snapshots().map(|it| it.manifest_list())), &mut unused)?;
    Ok(unused.into_values().collect())
}

/// Takes these lists, their manifests and those manifests' live files out of `unused`, by their names.
fn spare(table: &Table, lists: &[&str], unused: &mut HashMap<String, String>) -> Result<()> {
    let mut seen = HashSet::new();
    for lists in lists.chunks(4 * REQUESTS_AT_ONCE) {
        if unused.is_empty() {
            break;
        }
        let manifests =
            side_by_side(lists, REQUESTS_AT_ONCE, |it| read_list(table, it))?.into_iter().flatten();
        let manifests =
            Vec::from_iter(manifests.filter(|it| seen.insert(it.manifest_path.clone())));
        let files_in = |manifest: &ManifestFile| {
            let entries = read_entries(table, manifest);
            entries.map(|all| {
                Vec::from_iter(all.iter().map(|entry| entry.file.file_path().to_owned()))
            })
        };
        let files = side_by_side(&manifests, REQUESTS_AT_ONCE, files_in)?;
        let needed = manifests.iter().map(|it| &it.manifest_path).chain(files.iter().flatten());
        for location in needed.map(String::as_str).chain(lists.iter().copied()) {
            unused.remove(name_of(location));
        }
    }
    Ok(())
}
