//! The HttpClient source, which reads HTTP APIs and files at URLs.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use skippr_connector::{Connect, ConnectorContext, Source};
use skippr_error::{Error, Result};

/// Not built yet.
#[derive(Deserialize, JsonSchema)]
pub struct SourceConfig {}

impl Connect<dyn Source> for SourceConfig {
    fn connect(self, place: &str, _: &ConnectorContext) -> Result<Arc<dyn Source>> {
        Err(Error::config(format!("{place}: HttpClient is not built yet")))
    }
}
