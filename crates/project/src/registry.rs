//! Every connector. A new one is a crate under `connectors/`, a feature, and a line here.

use std::sync::{Arc, LazyLock};

use skippr_config::{Catalog, Connector, ConnectorSpec, Role};
use skippr_connector::{Connect, ConnectorContext, Sink, Source};
use skippr_error::{Error, Result};

#[cfg(feature = "aws")]
pub(crate) use skippr_connector_aws::StateStores;
#[cfg(not(feature = "aws"))]
pub(crate) use without_aws::StateStores;

#[cfg(feature = "api")]
pub(crate) use skippr_connector_api::has_credential;
/// This build reads no URL, so it need not look into one.
#[cfg(not(feature = "api"))]
pub(crate) fn has_credential(url: &str) -> bool {
    url.starts_with("http")
}

/// Each feature, whether this build has it, and its connectors.
const FAMILIES: [(&str, bool, &[&str]); 10] = [
    ("api", cfg!(feature = "api"), &["HttpClient"]),
    ("aws", cfg!(feature = "aws"), &["S3", "Sqs", "Sns", "Eventbridge", "Athena", "Glue"]),
    ("duckdb", cfg!(feature = "duckdb"), &["Duckdb"]),
    ("iceberg", cfg!(feature = "iceberg"), &["Iceberg"]),
    ("kafka", cfg!(feature = "kafka"), &["Kafka"]),
    ("mssql", cfg!(feature = "mssql"), &["Mssql"]),
    ("mysql", cfg!(feature = "mysql"), &["Mysql"]),
    ("postgres", cfg!(feature = "postgres"), &["Postgres"]),
    ("snowflake", cfg!(feature = "snowflake"), &["Snowflake"]),
    ("webhook", cfg!(feature = "webhook"), &["HttpServer"]),
];

static SOURCES: LazyLock<Vec<Entry<dyn Source>>> = LazyLock::new(sources);
static SINKS: LazyLock<Vec<Entry<dyn Sink>>> = LazyLock::new(sinks);

fn sources() -> Vec<Entry<dyn Source>> {
    vec![
        Entry::of::<skippr_connector_files::SourceConfig>(Role::DataSource, "File"),
        Entry::of::<skippr_connector_files::StdinConfig>(Role::DataSource, "Stdin"),
        #[cfg(feature = "aws")]
        Entry::of::<skippr_connector_aws::s3::SourceConfig>(Role::DataSource, "S3"),
        #[cfg(feature = "aws")]
        Entry::of::<skippr_connector_aws::sqs::SqsConfig>(Role::DataSource, "Sqs"),
        #[cfg(feature = "aws")]
        Entry::of::<skippr_connector_aws::sqs::SnsConfig>(Role::DataSource, "Sns"),
        #[cfg(feature = "aws")]
        Entry::of::<skippr_connector_aws::sqs::EventbridgeConfig>(Role::DataSource, "Eventbridge"),
        #[cfg(feature = "kafka")]
        Entry::of::<skippr_connector_kafka::SourceConfig>(Role::DataSource, "Kafka"),
        #[cfg(feature = "postgres")]
        Entry::of::<skippr_connector_postgres::SourceConfig>(Role::DataSource, "Postgres"),
        #[cfg(feature = "mssql")]
        Entry::of::<skippr_connector_mssql::SourceConfig>(Role::DataSource, "Mssql"),
        #[cfg(feature = "mysql")]
        Entry::of::<skippr_connector_mysql::SourceConfig>(Role::DataSource, "Mysql"),
        #[cfg(feature = "api")]
        Entry::of::<skippr_connector_api::SourceConfig>(Role::DataSource, "HttpClient"),
        #[cfg(feature = "webhook")]
        Entry::of::<skippr_connector_webhook::SourceConfig>(Role::DataSource, "HttpServer"),
    ]
}

fn sinks() -> Vec<Entry<dyn Sink>> {
    vec![
        Entry::of::<skippr_connector_files::SinkConfig>(Role::DataSink, "File"),
        #[cfg(feature = "postgres")]
        Entry::of::<skippr_connector_postgres::SinkConfig>(Role::DataSink, "Postgres"),
        #[cfg(feature = "duckdb")]
        Entry::of::<skippr_connector_duckdb::SinkConfig>(Role::DataSink, "Duckdb"),
        #[cfg(feature = "snowflake")]
        Entry::of::<skippr_connector_snowflake::SinkConfig>(Role::DataSink, "Snowflake"),
        #[cfg(feature = "aws")]
        Entry::of::<skippr_connector_aws::s3::SinkConfig>(Role::DataSink, "S3"),
        #[cfg(feature = "aws")]
        Entry::of::<skippr_connector_aws::athena::SinkConfig>(Role::DataSink, "Athena"),
        #[cfg(feature = "iceberg")]
        Entry::of::<skippr_connector_iceberg::SinkConfig>(Role::DataSink, "Iceberg"),
    ]
}

struct Entry<T: ?Sized> {
    spec: ConnectorSpec,
    connect: fn(&Connector, &ConnectorContext) -> Result<Arc<T>>,
    outputs: fn(&Connector) -> Vec<String>,
}

impl<T: ?Sized> Entry<T> {
    fn of<C: Connect<T>>(role: Role, tag: &'static str) -> Self {
        Self {
            spec: ConnectorSpec::of::<C>(role, tag),
            connect: |entry, context| {
                let (place, schema_sink) = (&entry.place, entry.schema_sink.as_deref().cloned());
                if schema_sink.is_some() && !C::HAS_SCHEMA_SINK {
                    return Err(Error::config(format!(
                        "{place}: a {} sink takes no schema_sink",
                        entry.tag
                    ))
                    .fix("take it out, or use an Athena sink"));
                }
                let variables = entry.variables.clone();
                entry
                    .options::<C>()?
                    .connect(place, &ConnectorContext { schema_sink, variables, ..context.clone() })
            },
            outputs: |entry| {
                entry.options::<C>().map(|config| config.outputs()).unwrap_or_default()
            },
        }
    }

    fn find<'e>(entries: &'e [Self], connector: &Connector) -> Result<&'e Self> {
        let Connector { tag, place, .. } = connector;
        let found = entries.iter().find(|entry| entry.spec.tag == tag);
        found.ok_or_else(|| Error::config(format!("{place}: there is no connector \"{tag}\"")))
    }
}

pub fn catalog() -> &'static Catalog {
    static CATALOG: LazyLock<Catalog> = LazyLock::new(new_catalog);
    &CATALOG
}

fn new_catalog() -> Catalog {
    let (sources, sinks) = (
        SOURCES.iter().map(|entry| entry.spec.clone()),
        SINKS.iter().map(|entry| entry.spec.clone()),
    );
    let schema_sinks = [
        #[cfg(feature = "aws")]
        ConnectorSpec::of::<skippr_connector_aws::athena::GlueConfig>(Role::SchemaSink, "Glue"),
    ];
    let left_out = FAMILIES.iter().filter(|(_, is_built, _)| !is_built);
    let left_out =
        left_out.flat_map(|&(feature, _, tags)| tags.iter().map(move |&tag| (tag, feature)));
    Catalog::new(sources.chain(sinks).chain(schema_sinks).collect()).without(left_out.collect())
}

pub(crate) fn source(connector: &Connector, context: &ConnectorContext) -> Result<Arc<dyn Source>> {
    (Entry::find(&SOURCES, connector)?.connect)(connector, context)
}

pub(crate) fn sink(connector: &Connector, context: &ConnectorContext) -> Result<Arc<dyn Sink>> {
    (Entry::find(&SINKS, connector)?.connect)(connector, context)
}

pub(crate) fn outputs(sink: &Connector) -> Vec<String> {
    Entry::find(&SINKS, sink).map(|entry| (entry.outputs)(sink)).unwrap_or_default()
}

#[cfg(not(feature = "aws"))]
mod without_aws {
    use std::path::PathBuf;

    use skippr_wal::Store;

    use super::*;

    /// Refuses a config that keeps its state in AWS.
    #[derive(Clone)]
    pub(crate) struct StateStores;

    impl StateStores {
        pub fn new(_: skippr_config::Encryption, _: String) -> Result<Self> {
            Ok(Self)
        }

        pub fn in_bucket(&self, name: &str, path: String, _: PathBuf) -> Result<Arc<dyn Store>> {
            self.in_table(name, &path)
        }

        pub fn in_table(&self, name: &str, _: &str) -> Result<Arc<dyn Store>> {
            Err(Error::config(format!("this build cannot keep state in {name}"))
                .fix("use a full install, or build with `--features aws`"))
        }
    }
}
