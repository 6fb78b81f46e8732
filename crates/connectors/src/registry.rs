//! Every connector. A new one is a folder and a line here.

use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use skippr_config::{Catalog, Connector, ConnectorSpec, Role};
use skippr_engine::{Sink, Source, Stop};
use skippr_error::{Error, Result};

use crate::{athena, duckdb, file, kafka, mssql, postgres, s3, snowflake, sqs, stdin};

fn sources() -> Vec<Entry<dyn Source>> {
    vec![
        Entry::of::<file::SourceConfig>(Role::DataSource, "File"),
        Entry::of::<stdin::SourceConfig>(Role::DataSource, "Stdin"),
        Entry::of::<s3::SourceConfig>(Role::DataSource, "S3"),
        Entry::of::<sqs::SqsConfig>(Role::DataSource, "Sqs"),
        Entry::of::<sqs::SnsConfig>(Role::DataSource, "Sns"),
        Entry::of::<sqs::EventbridgeConfig>(Role::DataSource, "Eventbridge"),
        Entry::of::<kafka::SourceConfig>(Role::DataSource, "Kafka"),
        Entry::of::<postgres::SourceConfig>(Role::DataSource, "Postgres"),
        Entry::of::<mssql::SourceConfig>(Role::DataSource, "Mssql"),
    ]
}

fn sinks() -> Vec<Entry<dyn Sink>> {
    vec![
        Entry::of::<file::SinkConfig>(Role::DataSink, "File"),
        Entry::of::<postgres::SinkConfig>(Role::DataSink, "Postgres"),
        Entry::of::<duckdb::SinkConfig>(Role::DataSink, "Duckdb"),
        Entry::of::<snowflake::SinkConfig>(Role::DataSink, "Snowflake"),
        Entry::of::<s3::SinkConfig>(Role::DataSink, "S3"),
        Entry::of::<athena::SinkConfig>(Role::DataSink, "Athena"),
    ]
}

/// What a connector knows of the project around it.
#[derive(Clone)]
pub(crate) struct Surroundings {
    /// Absolute. Relative paths start here.
    pub folder: PathBuf,
    /// Files and folders that are skipprd's own, and so never input.
    pub own_paths: Vec<PathBuf>,
    /// The folders in buckets that the pipeline's sinks write to, and those that hold state.
    pub output_uris: Vec<String>,
    pub state_uris: Vec<String>,
    /// The files, folders and `s3://` folders that the config's other pipelines write to.
    pub other_outputs: Vec<String>,
    pub schema_sink: Option<Connector>,
    /// If other workers read the same source, the name that they share.
    pub cluster: Option<String>,
    /// Ends a connector's waits on a server that is not working.
    pub stop: Stop,
}

/// A connector's config struct, which is its entry in the field catalog.
pub(crate) trait Connect<T: ?Sized>: JsonSchema + DeserializeOwned {
    const HAS_SCHEMA_SINK: bool = false;

    /// Must not reach the system yet. `place` is the entry's file and line, for messages.
    fn connect(self, place: &str, surroundings: &Surroundings) -> Result<Arc<T>>;

    /// The files, folders and `s3://` folders that it writes to.
    fn outputs(&self) -> Vec<String> {
        Vec::new()
    }
}

struct Entry<T: ?Sized> {
    spec: ConnectorSpec,
    connect: fn(&Connector, &Surroundings) -> Result<Arc<T>>,
    outputs: fn(&Connector) -> Vec<String>,
}

impl<T: ?Sized> Entry<T> {
    fn of<C: Connect<T>>(role: Role, tag: &'static str) -> Self {
        Self {
            spec: ConnectorSpec::of::<C>(role, tag),
            connect: |entry, around| {
                let (place, schema_sink) = (&entry.place, entry.schema_sink.as_deref().cloned());
                if schema_sink.is_some() && !C::HAS_SCHEMA_SINK {
                    return Err(Error::config(format!(
                        "{place}: a {} sink takes no schema_sink",
                        entry.tag
                    ))
                    .fix("take it out, or use an Athena sink"));
                }
                entry
                    .options::<C>()?
                    .connect(place, &Surroundings { schema_sink, ..around.clone() })
            },
            outputs: |entry| entry.options::<C>().map(|own| own.outputs()).unwrap_or_default(),
        }
    }

    fn find(entries: Vec<Self>, connector: &Connector) -> Result<Self> {
        let Connector { tag, place, .. } = connector;
        let found = entries.into_iter().find(|entry| entry.spec.tag == tag);
        found.ok_or_else(|| Error::config(format!("{place}: there is no connector \"{tag}\"")))
    }
}

pub fn catalog() -> Catalog {
    let sources = sources().into_iter().map(|entry| entry.spec);
    let glue = ConnectorSpec::of::<athena::GlueConfig>(Role::SchemaSink, "Glue");
    Catalog::new(sources.chain(sinks().into_iter().map(|entry| entry.spec)).chain([glue]).collect())
}

pub(crate) fn source(connector: &Connector, around: &Surroundings) -> Result<Arc<dyn Source>> {
    (Entry::find(sources(), connector)?.connect)(connector, around)
}

pub(crate) fn sink(connector: &Connector, around: &Surroundings) -> Result<Arc<dyn Sink>> {
    (Entry::find(sinks(), connector)?.connect)(connector, around)
}

pub(crate) fn outputs(sink: &Connector) -> Vec<String> {
    Entry::find(sinks(), sink).map(|entry| (entry.outputs)(sink)).unwrap_or_default()
}
