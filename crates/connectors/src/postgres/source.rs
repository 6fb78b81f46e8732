//! The `Postgres` source.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use skippr_engine::Source;
use skippr_error::Result;

use super::{PostgresServer, SslMode};
use crate::database::statement::Kind;
use crate::database::{Address, DatabaseSource, Reading};
use crate::registry::{Connect, Surroundings};

/// Tables and queries of a PostgreSQL database, each as a namespace.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct SourceConfig {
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
    fn connect(self, place: &str, around: &Surroundings) -> Result<Arc<dyn Source>> {
        let Self { address, sslmode, sslrootcert, reading } = self;
        let mut server = PostgresServer::from_keys(address, sslmode, sslrootcert, place, around)?;
        server.allows_row_security = reading.allow_row_security.unwrap_or(false);
        DatabaseSource::of(Arc::new(server), Kind::Postgres, reading, place)
    }
}
