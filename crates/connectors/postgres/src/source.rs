//! The `Postgres` source.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use skippr_connector::{Connect, ConnectorContext, Source};
use skippr_database::capture::{CaptureSource, CdcMode};
use skippr_database::statement::DatabaseKind;
use skippr_database::{Address, Reading, SslMode};
use skippr_error::Result;

use crate::PostgresServer;
use crate::replication::{Names, PostgresLog};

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
    /// `snapshot_then_cdc` copies each table once and then follows the log, and `cdc_only` leaves the copy out. Default: `snapshot`, which reads by queries alone.
    cdc_mode: Option<CdcMode>,
    /// With `cdc_mode`. It is made if need be. Default: `skippr_`, the pipeline's name and a random ending.
    replication_slot_name: Option<String>,
    /// With `cdc_mode`. It is made if need be. Default: `skippr_` and the pipeline's name.
    publication_name: Option<String>,
}

impl Connect<dyn Source> for SourceConfig {
    fn connect(self, place: &str, context: &ConnectorContext) -> Result<Arc<dyn Source>> {
        let Self { address, sslmode, sslrootcert, reading, .. } = self;
        let names = Names::new(self.replication_slot_name, self.publication_name, place)?;
        let mut server = PostgresServer::from_keys(address, sslmode, sslrootcert, place, context)?;
        server.allows_row_security = reading.allow_row_security.unwrap_or(false);
        let log = Arc::new(PostgresLog { server: server.clone(), names });
        let cdc_mode = self.cdc_mode.unwrap_or_default();
        CaptureSource::of(
            Arc::new(server),
            log,
            cdc_mode,
            DatabaseKind::Postgres,
            reading,
            place,
            &context.pipeline,
        )
    }
}
