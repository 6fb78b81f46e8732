//! The arguments of `load`.

use serde::Deserialize;
use serde_json::{Map, Value};
use skippr_config::{Catalog, FieldSpec, Role};

use crate::registry::catalog;

/// Keys of a pipeline, and of its `transform`, that are options too.
pub(super) const PIPELINE_KEYS: [&str; 4] = ["columns", "order_by", "lineage", "allow_shrink"];
pub(super) const TRANSFORM_KEYS: [&str; 4] =
    ["record_field_path", "flatten_events", "drop_fields", "rename_fields"];
/// Keys of the `S3` connectors. They hold for both ends.
pub(super) const BUCKET_KEYS: [&str; 3] = ["region", "endpoint_url", "anonymous"];

/// Keys of the `HttpClient` source.
const API_KEYS: [&str; 5] = ["auth", "params", "records", "paging", "rate_limit"];

/// Not `Debug`: a URL may hold a password.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct LoadRequest {
    pub source: String,
    pub destination: Option<String>,
    /// The table to load. Of a database source with no `query`, the tables to read.
    pub table: Option<String>,
    pub schema: Option<String>,
    pub query: Option<String>,
    pub mode: Option<LoadMode>,
    pub key: Vec<String>,
    pub save: Option<String>,
    pub fail_on_dead_letters: bool,
    /// In CSV, text that a spreadsheet would run as a formula is written as it is.
    pub raw: bool,
    /// By the names in [`load_options`].
    pub options: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LoadMode {
    Append,
    Replace,
    Merge,
    History,
}

/// The keys of the config that `load` takes as options.
pub fn load_options() -> Vec<FieldSpec> {
    let (catalog, mut options) = (catalog(), Vec::new());
    options.extend(keys_of(catalog, Role::DataSource, "File").filter(|key| key.name != "path"));
    let root = catalog.root();
    let pipeline = root.member("pipelines").and_then(|all| all.member(""));
    let transform = pipeline.and_then(|keys| keys.member("transform"));
    for (keys, names) in [(pipeline, PIPELINE_KEYS), (transform, TRANSFORM_KEYS)] {
        let keys = keys.iter().flat_map(|keys| keys.fields());
        options.extend(keys.filter(|key| names.contains(&&*key.name)).cloned());
    }
    options.extend(
        keys_of(catalog, Role::DataSource, "S3").filter(|key| BUCKET_KEYS.contains(&&*key.name)),
    );
    options.extend(
        keys_of(catalog, Role::DataSource, "Postgres").filter(|key| key.name == "exclude_tables"),
    );
    options.extend(
        keys_of(catalog, Role::DataSource, "HttpClient")
            .filter(|key| API_KEYS.contains(&&*key.name)),
    );
    options
}

pub(super) fn keys_of(catalog: &Catalog, role: Role, tag: &str) -> impl Iterator<Item = FieldSpec> {
    let specs = catalog.connectors(role).filter(move |spec| spec.tag == tag);
    specs.flat_map(|spec| spec.fields.clone())
}
