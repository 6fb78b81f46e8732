//! The `Mysql` source, for MySQL and MariaDB.

mod binlog;
mod capture;
mod catalog;
mod connection;
mod errors;
mod facts;
mod reader;
mod results;
mod server;
mod types;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use skippr_connector::{Connect, ConnectorContext, Source};
use skippr_database::capture::{CaptureSource, CdcMode};
use skippr_database::statement::DatabaseKind;
use skippr_database::{Address, Reading, SslMode};
use skippr_error::Result;

pub use binlog::decode_anything;
use capture::Binlog;
use server::MysqlServer;

/// Tables and queries of a MySQL or MariaDB server, each as a namespace.
#[derive(Deserialize, JsonSchema)]
pub struct SourceConfig {
    #[serde(flatten)]
    address: Address,
    /// As for Postgres, but `verify-ca` checks the host's name too. Default: `prefer`.
    sslmode: Option<SslMode>,
    /// A PEM file with authorities to trust, beside the public ones.
    sslrootcert: Option<String>,
    #[serde(flatten)]
    reading: Reading,
    /// `snapshot_then_cdc` copies each table and then follows the binary log; `cdc_only` only follows it. Default: `snapshot`, which queries.
    cdc_mode: Option<CdcMode>,
    /// The id with which to read the binary log. No replica may have it. Default: a new one above 2^30 for each connection.
    #[schemars(range(min = 1, max = 4_294_967_295_u32))]
    server_id: Option<u32>,
}

impl Connect<dyn Source> for SourceConfig {
    fn connect(self, place: &str, context: &ConnectorContext) -> Result<Arc<dyn Source>> {
        let Self { address, sslmode, sslrootcert, reading, cdc_mode, server_id } = self;
        let server = MysqlServer::from_keys(address, sslmode, sslrootcert, place, context)?;
        let log = Arc::new(Binlog { server: server.clone(), server_id });
        let (mode, kind) = (cdc_mode.unwrap_or_default(), DatabaseKind::Mysql);
        CaptureSource::of(Arc::new(server), log, mode, kind, reading, place, &context.pipeline)
    }
}
