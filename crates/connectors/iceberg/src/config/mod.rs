//! The sink's config, and the catalog that it names.

mod catalog;

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use skippr_aws::Login;
use skippr_aws_access::{Access, encrypting};
use skippr_config::Encryption;
use skippr_connector::paths::{resolve, spell};
use skippr_connector::{Connect, ConnectorContext, Sink};
use skippr_error::{Error, Result};
use skippr_schema::names::path_component;

use crate::catalog::{Catalog, FolderCatalog, GlueCatalog, RestCatalog};
use crate::sink::IcebergSink;
use crate::storage::{Files, Location};
use catalog::{CatalogConfig, CatalogKind, first_given};

const USUAL_NAMESPACE: &str = "default";

/// Apache Iceberg tables, in a folder or a bucket, or in a REST or Glue catalog.
#[derive(Deserialize, JsonSchema)]
pub struct SinkConfig {
    /// A folder, or `s3://bucket/folder`. For a REST catalog it is that catalog's name for a warehouse, and optional.
    warehouse: Option<String>,
    /// The tables' namespace, which is a database in Glue. It is created if need be. Default: `default`.
    table_namespace: Option<String>,
    /// What keeps track of the tables. By default the warehouse's own folders do.
    catalog: Option<CatalogConfig>,
    /// How long a snapshot is kept once another has followed it. By default the last 100 are, for up to 5 days.
    keep_snapshots_seconds: Option<u64>,
    #[serde(flatten)]
    access: Access,
    #[serde(flatten)]
    encryption: Encryption,
}

impl Connect<dyn Sink> for SinkConfig {
    fn connect(self, place: &str, context: &ConnectorContext) -> Result<Arc<dyn Sink>> {
        let retention = self.keep_snapshots_seconds.map(Duration::from_secs);
        let (catalog, stop) = (self.catalog(place, context)?, context.stop.clone());
        Ok(Arc::new(IcebergSink { catalog, retention, stop, caches: Default::default() }))
    }

    fn outputs(&self) -> Vec<String> {
        self.folders()
    }
}

impl SinkConfig {
    /// Reaches nothing yet. `place` is the entry's file and line, for messages.
    fn catalog(self, place: &str, context: &ConnectorContext) -> Result<Box<dyn Catalog>> {
        let namespace = self.namespace().to_owned();
        let Self { warehouse, catalog, access, encryption, .. } = self;
        let catalog = catalog.unwrap_or_default();
        let kind = catalog.checked_kind(place)?;
        if namespace.split('.').any(|level| level.trim().is_empty()) {
            return Err(Error::config(format!(
                "{place}: table_namespace is empty, or a part of it is"
            ))
            .fix("name a namespace, or leave the key out"));
        }
        let bucket_key = access.first_key().or(first_given([
            ("sse", encryption.sse.is_some()),
            ("sse_kms_key_id", encryption.sse_kms_key_id.is_some()),
        ]));
        // The keys and the endpoint of `object_store` are for the files alone.
        let service = access.reach.clone().settings(place, &context.stop)?;
        let storage = encrypting(access.settings(Login::Chain, place, &context.stop)?, encryption)?;
        let warehouse = warehouse.filter(|text| !text.trim().is_empty());
        if kind == CatalogKind::Rest {
            let options = catalog.rest_options(warehouse, service, &storage, context)?;
            return Ok(Box::new(RestCatalog::new(options, namespace, storage)));
        }
        let warehouse = warehouse.ok_or_else(|| {
            Error::config(format!("{place}: there is no warehouse"))
                .fix("add it: a folder, or s3://bucket/folder")
        })?;
        let (files, folder) = (Files::new(storage), path_component(&namespace));
        let (location, description) = match (Warehouse::parse(&warehouse, place)?, kind) {
            (Warehouse::Bucket(root), CatalogKind::Glue) => {
                return Ok(Box::new(GlueCatalog::new(
                    service, catalog.id, &namespace, &root, files,
                )?));
            }
            (Warehouse::Folder(_), CatalogKind::Glue) => {
                return Err(Error::config(format!(
                    "{place}: the warehouse of a Glue catalog is no bucket"
                ))
                .fix("write it like s3://bucket/folder"));
            }
            (Warehouse::Bucket(root), _) => {
                let location = format!("{root}/{folder}");
                let description = files.describe(&location)?;
                (location, description)
            }
            (Warehouse::Folder(path), _) => {
                if let Some(key) = bucket_key {
                    return Err(Error::config(format!(
                        "{place}: {key} does not apply to a local folder"
                    ))
                    .fix("write the warehouse like s3://bucket/folder, or leave that key out"));
                }
                let path = resolve(&context.folder, path).join(folder);
                let text = path.to_str().ok_or_else(|| {
                    Error::config(format!("{place}: the warehouse's path is not UTF-8"))
                        .fix("name a folder whose whole path is, since Iceberg stores it as text")
                })?;
                (Location::of_path(text), spell(&resolve(&context.folder, "."), &path))
            }
        };
        let (files, place) = (Arc::new(files), place.into());
        Ok(Box::new(FolderCatalog { files, namespace, location, description, place }))
    }

    /// The folders that it writes to, as far as the config tells.
    fn folders(&self) -> Vec<String> {
        let kind = self.catalog.as_ref().and_then(|catalog| catalog.kind).unwrap_or_default();
        let warehouse = self.warehouse.as_deref().filter(|text| !text.trim().is_empty());
        let folder = path_component(self.namespace());
        let output = match (warehouse.and_then(|text| Warehouse::parse(text, "").ok()), kind) {
            (Some(Warehouse::Folder(path)), CatalogKind::Folder) => format!("{path}/{folder}"),
            (Some(Warehouse::Bucket(root)), CatalogKind::Folder) => format!("{root}/{folder}/"),
            (Some(Warehouse::Bucket(root)), CatalogKind::Glue) => {
                GlueCatalog::location(&root, self.namespace()) + "/"
            }
            (Some(Warehouse::Bucket(root)), CatalogKind::Rest) => format!("{root}/"),
            _ => return Vec::new(),
        };
        vec![output]
    }

    fn namespace(&self) -> &str {
        self.table_namespace.as_deref().unwrap_or(USUAL_NAMESPACE)
    }
}

enum Warehouse<'a> {
    /// It may be relative to the project.
    Folder(&'a str),
    /// Such as `s3://bucket/folder`, with no `/` at its end.
    Bucket(String),
}

impl<'a> Warehouse<'a> {
    fn parse(text: &'a str, place: &str) -> Result<Self> {
        if text.starts_with("arn:") {
            return Err(Error::config(format!("{place}: the warehouse is an ARN"))
                .fix("for S3 Tables, add a catalog with `type: rest` and its uri"));
        }
        if !text.contains("://") && !text.starts_with("file:/") {
            return Ok(Self::Folder(text));
        }
        let unreachable =
            |error| Error { what: format!("{place}: cannot use that warehouse"), ..error };
        Ok(match Location::parse(text).map_err(unreachable)? {
            Location::Local(path) => Self::Folder(path.to_str().unwrap_or(text)),
            Location::Object { bucket, key } => {
                let folders = key.split('/').filter(|part| !part.is_empty());
                Self::Bucket(folders.fold(format!("s3://{bucket}"), |root, part| root + "/" + part))
            }
        })
    }
}
