//! The keys of `skippr.yml` that belong to no connector. Their doc comments are the manual's text.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::catalog::{Literal, Secret};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct Settings {
    /// Keeps the state of these pipelines apart from others of the same name. Default: `default`.
    pub workspace: Option<String>,
    /// Where state is kept. Default: `local`.
    pub skipprd_el_storage_mode: Option<StorageMode>,
    /// The bucket for state, with storage mode `s3`.
    pub skippr_s3_bucket: Option<String>,
    /// The bucket for the WAL, with `--wal-storage s3`. Default: the bucket for state.
    pub wal_s3_bucket: Option<String>,
    /// Where commits are kept.
    pub store: Option<StoreSettings>,
    #[serde(flatten)]
    pub encryption: Encryption,
}

// For buckets whose policy demands that each upload names its encryption.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct Encryption {
    /// How S3 encrypts new objects. Default: `aws:kms` with `sse_kms_key_id`, or else as the bucket does.
    pub sse: Option<Sse>,
    /// The id, alias or ARN of the KMS key for new objects.
    pub sse_kms_key_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum Sse {
    #[serde(rename = "AES256")]
    S3,
    #[serde(rename = "aws:kms")]
    Kms,
    #[serde(rename = "aws:kms:dsse")]
    DualLayerKms,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum StorageMode {
    Local,
    S3,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct StoreSettings {
    /// `sled`, the default, keeps commits with the rest of the state. `cloud-tables` keeps them in the bucket for state.
    #[serde(rename = "type")]
    pub kind: Option<StoreType>,
    /// The DynamoDB table, or the folder for `cloud-tables`.
    pub name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum StoreType {
    Sled,
    Dynamodb,
    CloudTables,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct PipelineOptions {
    /// The source, as `data_sources.NAME`.
    pub data_source: String,
    /// The sink, as `data_sinks.NAME`, or a list of sinks that each get every row. Without one, the WAL is the dataset.
    #[serde(default)]
    #[schemars(extend("type" = ["array", "string", "null"]))]
    pub data_sink: Vec<String>,
    /// A sink for dead letters, as `deadletter_sinks.NAME`. Without one, the WAL keeps them.
    pub deadletter_sink: Option<String>,
    /// The time between two looks at the source, without `--once`. Default: 900.
    #[schemars(range(min = 1, max = 31_536_000))]
    pub sync_frequency_seconds: Option<u64>,
    /// After the first load, commit at this much input or about 16,000 files; deliver at this much backlog. Default: 128 MiB.
    #[schemars(range(min = 1))]
    pub buffer_threshold_bytes: Option<u64>,
    /// Commit a stream's rows, and deliver any rows, when they have waited this long. Default: 60.
    #[schemars(range(max = 31_536_000))]
    pub buffer_threshold_seconds: Option<u64>,
    /// Drops the progress of a file that has been gone this long; if it comes back then, it lands again. By default, and with 0, it is kept.
    #[schemars(range(max = 36_500))]
    pub forget_deleted_after_days: Option<u64>,
    /// `true` lets `replace` from files or streams take an empty input, or remove over half of a table. Default: `false`.
    pub allow_shrink: Option<bool>,
    /// Adds the columns `_skippr_source` and `_skippr_loaded_at`. Default: `false`.
    pub lineage: Option<bool>,
    /// Changes to each record, before its types are inferred.
    #[serde(default)]
    pub transform: TransformOptions,
    #[serde(flatten)]
    pub defaults: NamespaceOptions,
    /// Settings for single namespaces, in place of the pipeline's.
    #[serde(default)]
    pub namespaces: BTreeMap<String, NamespaceEntry>,
    /// Bounds on the input. A record past one is a dead letter.
    #[serde(default)]
    pub limits: LimitOptions,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TransformOptions {
    /// The field that holds the records, such as `data.items`. The rest of its document is not kept.
    pub record_field_path: Option<String>,
    /// Fields to leave out, such as `user.password`.
    pub drop_fields: Vec<String>,
    /// Fields to replace by their HMAC-SHA256, in hex.
    pub hash_fields: Vec<String>,
    /// Paths of `drop_fields` and `hash_fields` that may match nothing, and that a header may lack.
    pub optional_fields: Vec<String>,
    /// The key for `hash_fields`. Another key gives other hashes, so a change stops the run.
    pub hash_key: Option<Secret>,
    /// New names by field, such as `user.mail: email`.
    pub rename_fields: BTreeMap<String, String>,
    /// Constants to add to each record, such as `region: eu`.
    #[serde(deserialize_with = "in_order")]
    #[schemars(with = "BTreeMap<String, Literal>")]
    pub inject_fields: Vec<(String, serde_json::Value)>,
    /// Makes each nested field a column of its own: `a.b` gives `a_b`. Default: `false`.
    pub flatten_events: Option<bool>,
    /// Fields whose values, joined by `_`, name each record's namespace.
    pub namespace_fields: Vec<String>,
    /// Columns by whose values a sink of files makes folders, such as `country=FR`.
    pub batch_partition_fields: Vec<String>,
    /// Columns of which the first with a time makes folders, such as `year=2026/month=12`.
    pub batch_time_fields: Vec<String>,
    /// The smallest folder of time. Default: `day`.
    pub batch_time_unit: Option<TimeUnit>,
}

fn in_order<'de, D: Deserializer<'de>>(
    map: D,
) -> Result<Vec<(String, serde_json::Value)>, D::Error> {
    serde_json::Map::deserialize(map).map(|map| map.into_iter().collect())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TimeUnit {
    Year,
    Month,
    Day,
    Hour,
    Minute,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct NamespaceEntry {
    /// Adds to the pipeline's `transform`, whose dropped and hashed fields stay so.
    pub transform: Option<TransformOptions>,
    #[serde(flatten)]
    pub settings: NamespaceOptions,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct NamespaceOptions {
    /// The table or folder in the sink. No two namespaces can share one. Default: the namespace.
    pub table: Option<String>,
    /// What new rows do to those in the sink. `merge` and `history` need a SQL or Iceberg sink. Default: `append`, but `merge` with `cdc_mode` and such a sink.
    pub write_mode: Option<WriteModeName>,
    /// What a merge does to a row that the source no longer has. Default: `apply` with `cdc_mode`, and else `ignore`.
    pub deletes: Option<DeletesName>,
    /// In a merge, the top-level columns that tell rows apart.
    #[serde(default)]
    pub primary_key: Vec<String>,
    /// In a merge, the columns whose greatest values win. By default the last record does.
    #[serde(default)]
    pub order_by: Vec<String>,
    /// Pinned types by field, such as `amount: decimal(18,2)` or `rider.id: string`.
    #[serde(default)]
    pub columns: BTreeMap<String, String>,
    /// What a new field, or a value that needs a sibling column, does after the first load. Default: `evolve`.
    pub on_schema_change: Option<OnSchemaChange>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WriteModeName {
    #[default]
    Append,
    Merge,
    Replace,
    ReplaceFile,
    History,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeletesName {
    Apply,
    Mark,
    Ignore,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnSchemaChange {
    #[default]
    Evolve,
    DeadLetter,
    Fail,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct LimitOptions {
    /// The size of one record. Default: 64 MiB.
    #[schemars(range(min = 1, max = 268_435_456))]
    pub record_bytes: Option<usize>,
    /// Levels of nesting in one record. Default: 128.
    #[schemars(range(min = 1, max = 1000))]
    pub depth: Option<usize>,
    /// Columns in one namespace, counting nested ones. Default: 1,500.
    #[schemars(range(min = 1, max = 100_000))]
    pub columns: Option<usize>,
    /// Namespaces in the pipeline. Default: 1,000.
    #[schemars(range(min = 1))]
    pub namespaces: Option<usize>,
    /// How much input settles the types. Default: 1 GiB.
    #[schemars(range(min = 1))]
    pub first_load_bytes: Option<u64>,
}
