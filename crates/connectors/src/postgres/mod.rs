//! PostgreSQL as a sink.

mod copy;
mod errors;
mod select;
mod session;
mod tls;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use skippr_config::Secret;
use skippr_engine::Sink;
use skippr_error::{Error, Result};
use skippr_schema::Type;
use skippr_schema::names::shortened;

use crate::registry::{Connect, Surroundings};
use crate::sql::{Access, Session, SqlSink, Traits, Warehouse};
use errors::Errors;
use session::Connection;
use tls::SslMode;

const LONGEST_NAME: usize = 63;
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];

/// A PostgreSQL database, version 14 or later, with a table per namespace.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct SinkConfig {
    /// The server's name or address, or the folder of its socket.
    host: String,
    /// Default: 5432.
    #[schemars(range(min = 1, max = 65_535))]
    port: Option<u16>,
    /// The role to log in as.
    user: String,
    /// The role's password, if the server asks for one.
    password: Option<Secret>,
    /// It must exist.
    database: String,
    /// It is created if need be. Default: `public`.
    schema: Option<String>,
    /// As in libpq. Only `verify-full` proves which server answers. Default: `prefer`.
    sslmode: Option<SslMode>,
    /// A PEM file with the authorities to trust. By default, those of this machine.
    sslrootcert: Option<String>,
}

struct Postgres {
    config: SinkConfig,
    authorities: Option<PathBuf>,
    errors: Errors,
}

impl Connect<dyn Sink> for SinkConfig {
    fn connect(self, place: &str, around: &Surroundings) -> Result<Arc<dyn Sink>> {
        if self.schema.as_ref().is_some_and(|name| name.is_empty() || name.len() > LONGEST_NAME) {
            return Err(Error::config(format!("{place}: schema is empty or too long"))
                .fix("use 1 to 63 bytes"));
        }
        let errors =
            Errors { address: format!("{}:{}", self.host, self.port()), place: place.into() };
        let authorities =
            self.sslrootcert.as_ref().map(|path| crate::file::resolve(&around.folder, path));
        Ok(Arc::new(SqlSink(Postgres { config: self, authorities, errors })))
    }
}

impl SinkConfig {
    fn port(&self) -> u16 {
        self.port.unwrap_or(5432)
    }
}

impl Warehouse for Postgres {
    fn destination(&self) -> String {
        format!(
            "Postgres at {}/{}, schema {}",
            self.errors.address,
            self.config.database,
            self.schema()
        )
    }

    fn schema(&self) -> &str {
        self.config.schema.as_deref().unwrap_or("public")
    }

    fn traits(&self) -> Traits {
        Traits {
            indexes_keys: true,
            has_savepoints: true,
            has_transactional_ddl: true,
            has_snapshots: true,
        }
    }

    fn connect(&self, _: Access) -> Result<Box<dyn Session>> {
        let (own, mut config) = (&self.config, postgres::Config::new());
        let mode = own.sslmode.unwrap_or(SslMode::Prefer);
        config.host(&own.host).port(own.port()).user(&own.user).dbname(&own.database);
        config.application_name("skipprd").ssl_mode(mode.negotiation(&own.host));
        config.connect_timeout(Duration::from_secs(15)).keepalives_idle(Duration::from_secs(60));
        if let Some(password) = &own.password {
            config.password(password.expose());
        }
        let client = config.connect(tls::connector(mode, self.authorities.as_deref())?);
        let client = client.map_err(|error| self.errors.of_login(&error))?;
        Ok(Box::new(Connection::new(client, self.errors.clone())?))
    }

    /// No name of ours ends in `_`, so one that gets it stays distinct.
    fn identifier(&self, name: &str) -> String {
        if SYSTEM_COLUMNS.contains(&name) {
            format!("{name}_")
        } else {
            shortened(name.into(), LONGEST_NAME)
        }
    }

    fn column_type(&self, ty: &Type) -> String {
        match ty {
            Type::Decimal { precision, scale } => return format!("numeric({precision},{scale})"),
            Type::Null | Type::Boolean => "boolean",
            Type::Byte | Type::Short => "smallint",
            Type::Integer => "integer",
            Type::Long => "bigint",
            Type::Float => "real",
            Type::Double => "double precision",
            // The server's own times end at the microsecond.
            Type::String | Type::TimeNs | Type::TimestampNs | Type::TimestampNtzNs => "text",
            Type::Binary => "bytea",
            Type::Uuid => "uuid",
            Type::Date => "date",
            Type::Time => "time without time zone",
            Type::Timestamp => "timestamp with time zone",
            Type::TimestampNtz => "timestamp without time zone",
            Type::Json | Type::Struct(_) | Type::Array(_) | Type::Map(..) => "jsonb",
        }
        .into()
    }
}
