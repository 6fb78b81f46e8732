//! A catalog says which metadata is a table's current one, and swaps it in one step.

mod folder;
mod glue;
mod metadata;
mod rest;

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::spec::{Schema, SnapshotReference, TableMetadata};
use iceberg::{TableRequirement, TableUpdate};
use skippr_error::Result;

use crate::storage::Storage;

pub(crate) use folder::FolderCatalog;
pub(crate) use glue::GlueCatalog;
pub(crate) use metadata::number;
pub(crate) use rest::{Authentication, Endpoint, OAuthClient, RestCatalog, RestOptions};

/// The tables of one namespace. A table's name is already as the name rule makes it.
pub trait Catalog: Send + Sync {
    /// Where the tables are, without credentials. The state stores this text.
    fn describe(&self) -> String;

    /// Reaches the catalog and its storage without changing them.
    fn check(&self) -> Result<()>;

    /// Empty if the namespace does not exist.
    fn list_tables(&self) -> Result<Vec<String>>;

    /// The table as it is now. One of another format version than 2 is an error.
    fn load(&self, name: &str) -> Result<Option<Table>>;

    /// Makes a table with no snapshot and no partitions, and its namespace if need be. The field ids
    /// stay if the catalog allows that. The error is a conflict if the table exists.
    fn create(
        &self,
        name: &str,
        schema: Schema,
        properties: HashMap<String, String>,
    ) -> Result<Table>;

    /// Applies all of `updates` or none. The error is a conflict if a requirement does not hold, and
    /// may be one if `base` is outdated in any other way. After any error, even a conflict, the
    /// updates may have been applied all the same, since a reply can be lost. Only after one of the
    /// kind `Config` or `State` is it sure that they will not be applied later.
    fn commit(
        &self,
        base: &Table,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> Result<Table>;
}

/// A table at one moment.
#[derive(Clone)]
pub struct Table {
    pub name: String,
    /// With its namespace, for messages.
    pub full_name: String,
    pub metadata: Arc<TableMetadata>,
    /// The file that `metadata` came from.
    pub metadata_location: String,
    /// Its branches and tags. [`TableMetadata`] has no way to list them.
    pub refs: HashMap<String, SnapshotReference>,
    /// With the credentials that the catalog has lent for this table, if any.
    pub storage: Arc<dyn Storage>,
}
