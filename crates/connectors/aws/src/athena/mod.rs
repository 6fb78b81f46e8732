//! Athena: Parquet in a bucket, and tables for it in the Glue catalog.

mod columns;
mod glue;
mod partitions;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use skippr_aws::{ATHENA, Api, Bucket, Settings};
use skippr_aws_access::{Reach, encrypting};
use skippr_columnar::hive::Reader;
use skippr_config::{Connector, Encryption};
use skippr_connector::{
    Connect, ConnectorContext, History, Inspection, Lake, Load, LoadId, Loader, PartFile, Receipt,
    Sink, SinkCapabilities, SinkRows,
};
use skippr_error::{Error, Result};
use skippr_export::FileFormat;
use skippr_folders::{Layout, folder_prefix};
use skippr_schema::Schema;
use skippr_wal::FormerTypes;

use crate::s3::BucketSink;
use glue::Glue;

/// Parquet in a bucket, with a Glue table per namespace for Athena to read.
#[derive(Deserialize, JsonSchema)]
pub struct SinkConfig {
    /// The bucket for the rows. It must exist.
    s3_bucket: String,
    /// Athena reads `parquet` alone here, which is the default.
    #[expect(dead_code, reason = "there is one choice")]
    format: Option<Format>,
    /// `true` agrees to pay for the requests, as some buckets demand. Default: `false`.
    requester_pays: Option<bool>,
    #[serde(flatten)]
    encryption: Encryption,
    #[serde(flatten)]
    catalog: CatalogConfig,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    Parquet,
}

/// The Glue catalog of an Athena sink. What it leaves out is as in that sink.
#[derive(Deserialize, JsonSchema)]
pub struct GlueConfig {
    /// The bucket of the rows, which must be the sink's.
    s3_bucket: Option<String>,
    #[serde(flatten)]
    catalog: CatalogConfig,
}

#[derive(Deserialize, JsonSchema)]
struct CatalogConfig {
    /// The folder for the rows.
    s3_prefix: Option<String>,
    /// The database for the tables. It is created if need be. The sink or its schema sink must name it.
    glue_database_name: Option<String>,
    /// Athena's name for a Glue catalog, or the id of the account that has it. Default: `AwsDataCatalog`.
    catalog: Option<String>,
    /// A workgroup for `doctor` to check.
    athena_workgroup_name: Option<String>,
    /// A bucket of query results for `doctor` to check.
    athena_results_s3_bucket: Option<String>,
    #[serde(flatten)]
    reach: Reach,
}

struct AthenaSink {
    files: BucketSink,
    glue: Glue,
    workgroup: Option<(Api, String)>,
    /// With the folder in it.
    results: Option<(Bucket, String)>,
}

impl SinkConfig {
    /// The schema sink's settings, over those of this sink.
    fn with_schema_sink(self, entry: &Connector) -> Result<CatalogConfig> {
        let (GlueConfig { s3_bucket, catalog: preferred }, usual) =
            (entry.options()?, self.catalog);
        let prefix = |config: &CatalogConfig| folder_prefix(config.s3_prefix.as_deref());
        if s3_bucket.is_some_and(|bucket| bucket != self.s3_bucket)
            || (preferred.s3_prefix.is_some() && prefix(&preferred) != prefix(&usual))
        {
            return Err(Error::config(format!(
                "{}: the tables would not point at the sink's files",
                entry.place
            ))
            .fix("give it the s3_bucket and s3_prefix of its Athena sink, or leave them out"));
        }
        // An external id belongs to its role.
        let (role_arn, external_id) = match preferred.reach.role_arn {
            Some(arn) => (Some(arn), preferred.reach.external_id),
            None => (usual.reach.role_arn, preferred.reach.external_id.or(usual.reach.external_id)),
        };
        Ok(CatalogConfig {
            s3_prefix: usual.s3_prefix,
            glue_database_name: preferred.glue_database_name.or(usual.glue_database_name),
            catalog: preferred.catalog.or(usual.catalog),
            athena_workgroup_name: preferred.athena_workgroup_name.or(usual.athena_workgroup_name),
            athena_results_s3_bucket: preferred
                .athena_results_s3_bucket
                .or(usual.athena_results_s3_bucket),
            reach: Reach {
                region: preferred.reach.region.or(usual.reach.region),
                endpoint_url: preferred.reach.endpoint_url.or(usual.reach.endpoint_url),
                role_arn,
                external_id,
            },
        })
    }
}

impl Connect<dyn Sink> for SinkConfig {
    const HAS_SCHEMA_SINK: bool = true;

    fn connect(self, place: &str, context: &ConnectorContext) -> Result<Arc<dyn Sink>> {
        let storage = Settings {
            requester_pays: self.requester_pays == Some(true),
            ..self.catalog.reach.clone().settings(place, &context.stop)?
        };
        let storage = encrypting(storage, self.encryption.clone())?;
        let files = BucketSink {
            bucket: Bucket::new(&self.s3_bucket, storage.clone())?,
            prefix: folder_prefix(self.catalog.s3_prefix.as_deref()),
            layout: Layout {
                format: FileFormat::Parquet,
                reader: Some(Reader::Athena),
                encodings: Default::default(),
            },
        };
        let (config, place) = match &context.schema_sink {
            Some(entry) => (self.with_schema_sink(entry)?, &*entry.place),
            None => (self.catalog, place),
        };
        let database =
            config.glue_database_name.filter(|name| !name.trim().is_empty()).ok_or_else(|| {
                Error::config(format!("{place}: there is no glue_database_name"))
                    .fix("name the database for the tables")
            })?;
        let settings = config.reach.settings(place, &context.stop)?;
        let workgroup = |name: String| {
            Api::new(ATHENA, settings.clone(), format!("the workgroup {name}"))
                .map(|api| (api, name))
        };
        let results = |given: String| {
            let given = given.trim_start_matches("s3://");
            let (name, folder) = given.split_once('/').unwrap_or((given, ""));
            Bucket::new(name, storage).map(|bucket| (bucket, folder_prefix(Some(folder))))
        };
        Ok(Arc::new(AthenaSink {
            files,
            workgroup: config.athena_workgroup_name.map(workgroup).transpose()?,
            results: config.athena_results_s3_bucket.map(results).transpose()?,
            glue: Glue::new(settings, config.catalog, database)?,
        }))
    }

    fn outputs(&self) -> Vec<String> {
        vec![format!(
            "s3://{}/{}",
            self.s3_bucket,
            folder_prefix(self.catalog.s3_prefix.as_deref())
        )]
    }
}

impl Sink for AthenaSink {
    fn capabilities(&self) -> SinkCapabilities {
        SinkCapabilities::FILES
    }

    fn destination(&self) -> String {
        self.files.destination()
    }

    fn check(&self) -> Result<String> {
        let mut found = vec![self.files.check()?, self.glue.check()?];
        if let Some((athena, name)) = &self.workgroup {
            if athena.call("GetWorkGroup", &json!({"WorkGroup": name}))?["WorkGroup"]["State"]
                != "ENABLED"
            {
                return Err(Error::config(format!("the workgroup {name} is missing or disabled"))
                    .fix(format!(
                        "enable it, or correct athena_workgroup_name at {}",
                        athena.place()
                    )));
            }
            found.push(format!("the workgroup {name} is enabled"));
        }
        if let Some((bucket, folder)) = &self.results {
            bucket.check_writable(folder)?;
            found.push(format!("results can go to {}", bucket.uri(folder)));
        }
        Ok(found.join("; "))
    }

    /// The table comes first, so that no file is added which it could not read.
    fn deliver(&self, load: &Load) -> Result<Receipt> {
        let mut load = load.clone();
        // Nothing has been written under such a name, so after a rename the load takes the new one.
        if load.id.pipeline.starts_with('_') {
            load.id.pipeline.clone_from(&load.history.last.pipeline);
        }
        if load.id.pipeline.starts_with('_') {
            return Err(Error::config(
                "Athena skips files whose names start with _, as this pipeline's would",
            )
            .fix("give the pipeline or its workspace another name with `skipprd rename`"));
        }
        if let Some(refusal) = self.files.refuse_rewrite(&load)? {
            return Ok(refusal);
        }
        let table = self.glue.prepare(&load, &self.files)?;
        self.files.rewrite_outdated(&load)?;
        let (paths, receipt) = self.files.upload(&load)?;
        self.glue.add_partitions(&table, &paths)?;
        let forget = |emptied: &_| Ok(self.glue.remove_partitions(&table, emptied)?);
        self.files.remove_replaced(&load, forget).map(|()| receipt)
    }

    fn inspect(&self, tables: &[History]) -> Result<Vec<Result<Inspection>>> {
        self.files.inspect(tables)
    }

    fn find_loader(
        &self,
        is_wanted: &mut dyn FnMut(&Loader) -> Result<bool>,
    ) -> Result<Option<Loader>> {
        self.files.find_loader(is_wanted)
    }
}

impl Lake for AthenaSink {
    fn is_in_bucket(&self) -> bool {
        true
    }

    fn list(&self, last: &LoadId) -> Result<Vec<PartFile>> {
        self.files.list(last)
    }

    fn read_files<'a>(
        &'a self,
        last: &LoadId,
        files: Vec<PartFile>,
        schema: &Schema,
        former: &FormerTypes,
    ) -> SinkRows<'a> {
        self.files.read_files(last, files, schema, former)
    }
}
