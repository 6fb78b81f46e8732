//! The `Postgres` source.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use skippr_connector::{Connect, ConnectorContext, Source};
use skippr_database::statement::DatabaseKind;
use skippr_database::{Address, DatabaseSource, Reading, SslMode};
use skippr_error::Result;

use crate::PostgresServer;

/// Tables and queries of a PostgreSQL database, each as a namespace.
#[derive(Deserialize, JsonSchema)]
pub struct SourceConfig {
    #[serde(flatten)]
    address: Address,
    /// As in libpq. Only `verify-full` proves which server answers. Default: `prefer`.
    sslmode: Option<SslMode>,
    /// A PEM file with the authorities to trust. By default, those of this machine.
    sslrootcert: Option<String>,
    #[serde(flatten)]
    reading: Reading,
}

impl Connect<dyn Source> for SourceConfig {
    fn connect(self, place: &str, context: &ConnectorContext) -> Result<Arc<dyn Source>> {
        let Self { address, sslmode, sslrootcert, reading } = self;
        let mut server = PostgresServer::from_keys(address, sslmode, sslrootcert, place, context)?;
        server.allows_row_security = reading.allow_row_security.unwrap_or(false);
        DatabaseSource::of(Arc::new(server), DatabaseKind::Postgres, reading, place)
    }
}
