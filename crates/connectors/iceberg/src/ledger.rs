//! Which loads a table has taken. Each loader has a table property, which the load's own commit sets,
//! so it outlasts the snapshot. This is a stored format.

use std::collections::{BTreeSet, HashMap};

use iceberg::spec::{SnapshotRef, TableMetadata};
use serde::{Deserialize, Serialize};
use skippr_connector::{Drift, History, Inspection, LoadId, Loader};
use skippr_error::{Error, Result};
use skippr_wal::SinkFacts;

/// Set on the tables that we create.
pub(crate) const CREATOR_PROPERTY: &str = "skippr.created-by";
const ENTRY_PREFIX: &str = "skippr.loads.";
/// In a snapshot's summary: the series and the number of its load, with a `/` between them.
const LOAD_KEY: &str = "skippr.load";
/// In the summary of every snapshot that we make: the pipeline's name.
pub(crate) const PIPELINE_KEY: &str = "skippr.pipeline";
pub(crate) const ENTRY_VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LedgerEntry {
    pub version: u32,
    pub pipeline: String,
    pub state: String,
    /// [`History::origin`].
    pub origin: String,
    pub last_load: u64,
    pub token: Option<String>,
    /// The table's last sequence number when that load began.
    pub after_sequence_number: i64,
    /// The table's schema after it.
    pub schema_id: i32,
    /// The partitions that the config asked for then.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<String>,
    /// [`Evolution::dropped`](crate::schema::Evolution::dropped).
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub dropped: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_history: bool,
}

impl LedgerEntry {
    pub fn loader(&self) -> Loader {
        Loader { pipeline: self.pipeline.clone(), state: self.state.clone() }
    }

    /// Whether it is of the same pipeline, under this state or an earlier one.
    pub fn is_of_pipeline(&self, history: &History) -> bool {
        self.state == history.last.state
            || history.former_states.contains(&self.state)
            || (self.pipeline == history.last.pipeline && self.origin == history.origin)
    }

    pub fn as_property(&self, id: &LoadId) -> (String, String) {
        (property_of(id), serde_json::to_string(self).unwrap_or_default())
    }
}

pub(crate) fn is_our_table(table: &TableMetadata) -> bool {
    table.properties().contains_key(CREATOR_PROPERTY)
}

pub(crate) fn property_of(id: &LoadId) -> String {
    format!("{ENTRY_PREFIX}{}", id.series())
}

/// What the summary of a load's snapshot says of it.
pub(crate) fn summary_of(id: &LoadId) -> (String, String) {
    (LOAD_KEY.into(), format!("{}/{}", id.series(), id.sequence))
}

/// Each entry, by the name of its property.
pub(crate) fn entries(table: &TableMetadata) -> Result<HashMap<String, LedgerEntry>> {
    let parse = |(name, text): (&String, &String)| {
        let version =
            serde_json::from_str(text).map(|entry: serde_json::Value| entry["version"].as_u64());
        if version.is_ok_and(|version| version > Some(ENTRY_VERSION.into())) {
            return Err(
                Error::state("a later release of skipprd has loaded it").fix("upgrade skipprd")
            );
        }
        serde_json::from_str(text).map(|entry| (name.clone(), entry)).map_err(|cause| {
            Error::state(format!("its property {name} is damaged"))
                .cause(cause)
                .fix("restore the value that an earlier metadata file has")
        })
    };
    table
        .properties()
        .iter()
        .filter(|(name, _)| name.starts_with(ENTRY_PREFIX))
        .map(parse)
        .collect()
}

/// That of `id`'s series.
pub(crate) fn entry(table: &TableMetadata, id: &LoadId) -> Result<Option<LedgerEntry>> {
    Ok(entries(table)?.remove(&property_of(id)))
}

/// A snapshot and those before it, as far as they have not expired.
pub(crate) fn ancestors(
    table: &TableMetadata,
    id: Option<i64>,
) -> impl Iterator<Item = &SnapshotRef> {
    let find = |id: Option<i64>| table.snapshot_by_id(id?);
    let all = std::iter::successors(find(id), move |child| find(child.parent_snapshot_id()));
    all.take(table.snapshots().len())
}

/// The number of the last load of `id`'s series that the table has, and its token if that is known.
pub(crate) fn position(table: &TableMetadata, id: &LoadId) -> Result<(u64, Option<String>)> {
    let Some(entry) = entry(table, id)? else { return Ok((0, None)) };
    // A rollback leaves the properties as they are, so the snapshots that are left have the last word.
    let prefix = format!("{}/", id.series());
    let mut lineage = ancestors(table, table.current_snapshot_id());
    let latest = lineage.find_map(|snapshot| {
        snapshot.summary().additional_properties.get(LOAD_KEY)?.strip_prefix(&prefix)?.parse().ok()
    });
    let oldest = ancestors(table, table.current_snapshot_id()).last();
    let may_have_expired =
        oldest.is_some_and(|it| it.sequence_number() > entry.after_sequence_number);
    Ok(match latest {
        Some(load) if load != entry.last_load => (load, None),
        None if !may_have_expired => (0, None),
        _ => (entry.last_load, entry.token),
    })
}

/// Compares a table, or its absence, with what the log says of it.
pub(crate) fn inspect(table: Option<&TableMetadata>, history: &History) -> Result<Inspection> {
    let known = &history.queue.sink;
    let Some(table) = table else {
        let drift = history.relies_on_earlier_rows().then_some(Drift::Dropped);
        return Ok(Inspection { drift, facts: known.clone(), ..Inspection::default() });
    };
    let (identity, (last_load, token)) =
        (table.uuid().to_string(), position(table, &history.last)?);
    let is_other_table = known.table_identity.as_ref().is_some_and(|known| *known != identity);
    let drift = match history.drift_of_ledger(last_load, token.as_deref()) {
        Some(Drift::Behind { .. }) if is_other_table => {
            Some(Drift::Recreated { rows: row_count(table) })
        }
        drift => drift,
    };
    let entry = entry(table, &history.last)?;
    Ok(Inspection {
        drift,
        facts: SinkFacts { table_identity: Some(identity), ..known.clone() },
        needs_signing: entry.is_some_and(|entry| {
            (&entry.pipeline, &entry.origin) != (&history.last.pipeline, &history.origin)
        }),
        missing_files: 0,
    })
}

/// By the current snapshot's summary, which gives too few where another engine has left deletes of
/// files that are gone. One that gives no totals counts as one row.
pub(crate) fn row_count(table: &TableMetadata) -> u64 {
    let Some(snapshot) = table.current_snapshot() else { return 0 };
    let total = |key| snapshot.summary().additional_properties.get(key)?.parse::<u64>().ok();
    total("total-records")
        .map_or(1, |rows| rows.saturating_sub(total("total-position-deletes").unwrap_or(0)))
}
