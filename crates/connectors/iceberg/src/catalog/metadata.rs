//! A table's metadata as a file: reading it, making its first version, and making the next.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{Read, Write};
use std::sync::Arc;

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use iceberg::spec::{
    MAIN_BRANCH, Schema, SnapshotReference, SnapshotRetention, TableMetadata,
    TableMetadataBuildResult,
};
use iceberg::{TableRequirement, TableUpdate};
use serde::Deserialize;
use serde_json::{Value, json};
use skippr_error::{Error, ErrorKind, Result};

use super::Table;
use crate::storage::{Location, Storage};

pub(super) const PLAIN_ENDING: &str = ".metadata.json";
pub(super) const GZIP_ENDING: &str = ".gz.metadata.json";
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const FORMAT_VERSION: u64 = 2;
/// Iceberg's default for `write.metadata.previous-versions-max`.
const USUAL_PREVIOUS_VERSIONS: u64 = 100;

/// What can be read of any format version's metadata, and cheaply.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Outline {
    format_version: u64,
    pub last_updated_ms: Option<i64>,
    current_snapshot_id: Option<i64>,
    refs: Option<HashMap<String, SnapshotReference>>,
}

impl Outline {
    pub fn parse(file: &[u8]) -> Option<Self> {
        serde_json::from_slice(&unpacked(file).ok()?).ok()
    }

    /// Some engines write -1 for none.
    pub fn current_snapshot_id(&self) -> Option<i64> {
        self.current_snapshot_id.filter(|&id| id != -1)
    }

    fn into_refs(self) -> HashMap<String, SnapshotReference> {
        let branch = |id| SnapshotReference::new(id, SnapshotRetention::branch(None, None, None));
        let main = self.current_snapshot_id().map(|id| (MAIN_BRANCH.to_owned(), branch(id)));
        main.into_iter().chain(self.refs.into_iter().flatten()).collect()
    }
}

fn unpacked(file: &[u8]) -> std::io::Result<Cow<'_, [u8]>> {
    if !file.starts_with(&GZIP_MAGIC) {
        return Ok(file.into());
    }
    let mut text = Vec::new();
    MultiGzDecoder::new(file).read_to_end(&mut text).map(|_| text.into())
}

/// The table whose metadata is `file`, which lies at `location`.
pub(super) fn read_table(
    (namespace, name): (&str, &str),
    location: String,
    file: &[u8],
    storage: Arc<dyn Storage>,
) -> Result<Table> {
    let full_name = format!("{namespace}.{name}");
    let damaged = |cause: &dyn std::fmt::Display| {
        Error::state(format!("cannot read the Iceberg table {full_name}"))
            .cause(format!("{location} is no valid table metadata: {cause}"))
            .fix("restore that file, or repair the table with the engine that wrote it")
    };
    let text = unpacked(file).map_err(|cause| damaged(&cause))?;
    let outline: Outline = serde_json::from_slice(&text).map_err(|cause| damaged(&cause))?;
    check_format_version(&full_name, outline.format_version)?;
    let metadata: TableMetadata = serde_json::from_slice(&text).map_err(|cause| damaged(&cause))?;
    Location::parse(metadata.location()).map_err(|error| Error {
        what: format!("cannot reach the files of the Iceberg table {full_name}"),
        ..error
    })?;
    Ok(Table {
        name: name.into(),
        full_name,
        metadata: Arc::new(metadata),
        metadata_location: location,
        refs: outline.into_refs(),
        storage,
    })
}

fn check_format_version(full_name: &str, version: u64) -> Result<()> {
    let fix = match version {
        FORMAT_VERSION => return Ok(()),
        ..FORMAT_VERSION => {
            "upgrade it, as in ALTER TABLE … SET TBLPROPERTIES ('format-version' = '2'), or use \
             another table_namespace"
        }
        _ => "a table cannot go back to version 2, so rename it or use another table_namespace",
    };
    Err(Error::config(format!("cannot use the Iceberg table {full_name}"))
        .cause(format!("it has format version {version}, and only version 2 is supported"))
        .fix(fix))
}

/// Metadata that is yet to be committed, with the bytes of its file.
pub(super) struct PendingMetadata {
    pub metadata: TableMetadata,
    pub file: Vec<u8>,
    /// Of the file's name. Other engines go by it to know whether the file is packed.
    pub ending: &'static str,
}

impl PendingMetadata {
    /// The crate's builder would give the fields new ids, so this goes by way of JSON.
    pub fn first(
        full_name: &str,
        location: &str,
        schema: Schema,
        properties: HashMap<String, String>,
    ) -> Result<Self> {
        let document = json!({
            "format-version": FORMAT_VERSION,
            "table-uuid": uuid::Uuid::now_v7().to_string(),
            "location": location,
            "last-sequence-number": 0,
            "last-updated-ms": chrono::Utc::now().timestamp_millis(),
            "last-column-id": schema.highest_field_id(),
            "current-schema-id": schema.schema_id(),
            "schemas": [schema],
            "default-spec-id": 0,
            "partition-specs": [{"spec-id": 0, "fields": []}],
            "last-partition-id": 999,
            "default-sort-order-id": 0,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "properties": properties,
        });
        let metadata =
            serde_json::from_value(document).map_err(|cause| invalid(full_name, cause))?;
        Self::encode(full_name, metadata)
    }

    pub fn encode(full_name: &str, metadata: TableMetadata) -> Result<Self> {
        let mut document =
            serde_json::to_value(&metadata).map_err(|cause| invalid(full_name, cause))?;
        // The crate writes these in the order of a hash table, and leaves out those that are empty.
        for (list, key) in [
            ("snapshots", "sequence-number"),
            ("schemas", "schema-id"),
            ("partition-specs", "spec-id"),
            ("sort-orders", "order-id"),
        ] {
            match &mut document[list] {
                Value::Array(entries) => entries.sort_by_cached_key(|entry| entry[key].as_i64()),
                missing => *missing = json!([]),
            }
        }
        let text = serde_json::to_vec(&document).map_err(|cause| invalid(full_name, cause))?;
        if !has_property(&metadata, "write.metadata.compression-codec", "gzip") {
            return Ok(Self { metadata, file: text, ending: PLAIN_ENDING });
        }
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        let packed = packer.write_all(&text).and_then(|()| packer.finish());
        let file = packed.map_err(|cause| invalid(full_name, cause))?;
        Ok(Self { metadata, file, ending: GZIP_ENDING })
    }

    /// The table, once this has been committed at `location`.
    pub fn into_table(
        self,
        (namespace, name): (&str, &str),
        location: String,
        storage: Arc<dyn Storage>,
    ) -> Table {
        Table {
            name: name.into(),
            full_name: format!("{namespace}.{name}"),
            refs: Outline::parse(&self.file).map(Outline::into_refs).unwrap_or_default(),
            metadata: Arc::new(self.metadata),
            metadata_location: location,
            storage,
        }
    }
}

/// What `base` becomes by `updates`.
pub(super) fn apply(
    base: &Table,
    requirements: &[TableRequirement],
    updates: Vec<TableUpdate>,
) -> Result<TableMetadataBuildResult> {
    for requirement in requirements {
        let checked = requirement.check(Some(&base.metadata));
        checked.map_err(|broken| conflict(&base.full_name).cause(broken.message()))?;
    }
    let builder = (*base.metadata).clone().into_builder(Some(base.metadata_location.clone()));
    let builder = updates.into_iter().try_fold(builder, |builder, update| update.apply(builder));
    builder
        .and_then(|builder| builder.build())
        .map_err(|cause| invalid(&base.full_name, cause.message()))
}

/// The value of one of a table's properties.
pub(crate) fn number<T: std::str::FromStr>(table: &TableMetadata, property: &str) -> Option<T> {
    table.properties().get(property)?.parse().ok()
}

fn has_property(metadata: &TableMetadata, key: &str, value: &str) -> bool {
    metadata.properties().get(key).is_some_and(|found| found.eq_ignore_ascii_case(value))
}

/// How many earlier metadata files stay, if the table asks that older ones be removed.
pub(super) fn previous_versions_kept(metadata: &TableMetadata) -> Option<u64> {
    let most =
        number(metadata, "write.metadata.previous-versions-max").unwrap_or(USUAL_PREVIOUS_VERSIONS);
    has_property(metadata, "write.metadata.delete-after-commit.enabled", "true")
        .then_some(most.max(1))
}

/// Whether `table` is the version at `location`, or its log shows that it has come from that one.
pub(super) fn has_been_at(table: &Table, location: &str) -> bool {
    table.metadata_location == location
        || table.metadata.metadata_log().iter().any(|entry| entry.metadata_file == location)
}

pub(super) fn conflict(full_name: &str) -> Error {
    Error::new(
        ErrorKind::Conflict,
        format!("another writer has changed the Iceberg table {full_name}"),
    )
    .fix("run the command again")
}

fn invalid(full_name: &str, cause: impl std::fmt::Display) -> Error {
    Error::state(format!("cannot change the Iceberg table {full_name}"))
        .cause(cause)
        .fix("check this machine's clock, and what other engines have changed in the table")
}
