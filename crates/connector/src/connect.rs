//! From a connector's config to the connector.

use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use skippr_config::Connector;
use skippr_error::Result;

use crate::stop::Stop;

/// What a connector knows of the project around it.
#[derive(Clone)]
pub struct ConnectorContext {
    /// The pipeline's name.
    pub pipeline: String,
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
    /// The variables of the connector's entry, each with its value, which may be a secret.
    pub variables: Vec<(String, String)>,
    /// If other workers read the same source, the name that they share.
    pub cluster: Option<String>,
    /// Ends a connector's waits on a server that is not working.
    pub stop: Stop,
}

/// A connector's config struct. The YAML checks, the flags, the Python classes and the reference
/// are all made from its schema. `T` is `dyn Source` or `dyn Sink`.
pub trait Connect<T: ?Sized>: JsonSchema + DeserializeOwned {
    const HAS_SCHEMA_SINK: bool = false;

    /// Must not reach the system yet. `place` is the entry's file and line, for messages.
    fn connect(self, place: &str, context: &ConnectorContext) -> Result<Arc<T>>;

    /// The files, folders and `s3://` folders that it writes to.
    fn outputs(&self) -> Vec<String> {
        Vec::new()
    }
}
