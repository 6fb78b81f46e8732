//! SQL Server as a source.

mod authority;
mod connection_string;
mod decode;
mod errors;
mod facts;
mod names;
mod reader;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use skippr_connector::paths::resolve;
use skippr_connector::{Connect, ConnectorContext, Source};
use skippr_database::statement::DatabaseKind;
use skippr_database::{Address, DatabaseSource, Reading};
use skippr_error::{Error, Result};
use skippr_watchdog::Watchdog;

pub use reader::SqlServer;

/// Tables and queries of a SQL Server database, each as a namespace.
#[derive(Deserialize, JsonSchema)]
pub struct SourceConfig {
    #[serde(flatten)]
    address: Address,
    /// `true` takes any certificate, which suits only a development server. Default: `false`.
    trust_cert: Option<bool>,
    /// A PEM file with the authorities to trust. By default, those of this machine.
    ca_cert: Option<String>,
    #[serde(flatten)]
    reading: Reading,
}

impl Connect<dyn Source> for SourceConfig {
    fn connect(self, place: &str, context: &ConnectorContext) -> Result<Arc<dyn Source>> {
        let Address { host, port, user, password, database, connection_string } = self.address;
        let text = connection_string.as_ref().map_or("", |secret| secret.expose());
        let given = connection_string::parse(text, place)?;
        let (Some(host), Some(user)) = (host.or(given.host), user.or(given.user)) else {
            return Err(Error::config(format!("{place}: there is no host or no user"))
                .fix("set both, or connection_string"));
        };
        let port = port.or(given.port);
        if host.contains('\\') && port.is_none() {
            return Err(Error::config(format!("{place}: a named instance is not looked up"))
                .fix("give its port too"));
        }
        let server = SqlServer {
            host,
            port: port.unwrap_or(1433),
            user,
            password: password
                .map(|secret| secret.expose().into())
                .or(given.password)
                .unwrap_or_default(),
            database: database.or(given.database).unwrap_or_default(),
            trusts_any_certificate: self.trust_cert.unwrap_or(given.trusts_any_certificate),
            authorities: self.ca_cert.map(|path| resolve(&context.folder, &path)),
            place: place.into(),
            allows_row_security: self.reading.allow_row_security.unwrap_or(false),
            options: given.options,
            watchdog: Watchdog::new(&context.stop),
        };
        DatabaseSource::of(Arc::new(server), DatabaseKind::SqlServer, self.reading, place)
    }
}
