//! PostgreSQL as a sink and as a source.

mod catalog;
mod connection;
mod connection_string;
mod conversion;
mod copy;
mod decode;
mod errors;
mod facts;
mod lineage;
mod read_back;
mod reader;
pub mod replication;
mod retyping;
mod select;
mod server;
mod session;
mod source;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use skippr_config::Secret;
use skippr_connector::{Connect, ConnectorContext, Sink};
use skippr_database::{Address, Server, SslMode};
use skippr_error::{Error, Result};
use skippr_schema::Type;
use skippr_schema::names::shortened;
use skippr_sql::{Access, Conversion, Dialect, DialectCapabilities, Session, SqlSink, Warehouse};

use connection::Connection;
pub use server::PostgresServer;
pub use source::SourceConfig;

const LONGEST_NAME: usize = 63;
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];

/// A PostgreSQL database, version 14 or later, with a table per namespace.
#[derive(Deserialize, JsonSchema)]
pub struct SinkConfig {
    /// The server's name or address, or the folder of its socket.
    host: Option<String>,
    /// Default: 5432.
    #[schemars(range(min = 1, max = 65_535))]
    port: Option<u16>,
    /// The role to log in as.
    user: Option<String>,
    /// The role's password, if the server asks for one.
    password: Option<Secret>,
    /// It must exist.
    database: Option<String>,
    /// All of the above in libpq's notation. A key that is set beside it wins.
    connection_string: Option<Secret>,
    /// It is created if need be. Default: `public`.
    schema: Option<String>,
    /// As in libpq. Only `verify-full` proves which server answers. Default: `prefer`.
    sslmode: Option<SslMode>,
    /// A PEM file with the authorities to trust. By default, those of this machine.
    sslrootcert: Option<String>,
}

struct Postgres {
    server: PostgresServer,
    schema: String,
}

impl Connect<dyn Sink> for SinkConfig {
    fn connect(self, place: &str, context: &ConnectorContext) -> Result<Arc<dyn Sink>> {
        if self.schema.as_ref().is_some_and(|name| name.is_empty() || name.len() > LONGEST_NAME) {
            return Err(Error::config(format!("{place}: schema is empty or too long"))
                .fix("use 1 to 63 bytes"));
        }
        if self.database.is_none() && self.connection_string.is_none() {
            return Err(Error::config(format!("{place}: there is no database"))
                .fix("set host, user and database; or connection_string"));
        }
        let Self { host, port, user, password, database, connection_string, .. } = self;
        let address = Address { host, port, user, password, database, connection_string };
        let server =
            PostgresServer::from_keys(address, self.sslmode, self.sslrootcert, place, context)?;
        Ok(Arc::new(SqlSink(Postgres { server, schema: self.schema.unwrap_or("public".into()) })))
    }
}

impl Warehouse for Postgres {
    fn destination(&self) -> String {
        format!("{}, schema {}", self.server.describe(), self.schema)
    }

    fn schema(&self) -> &str {
        &self.schema
    }

    fn connect(&self, _: Access) -> Result<Box<dyn Session>> {
        Ok(Box::new(Connection::open(&self.server)?))
    }

    fn in_one_transaction(&self, work: &mut skippr_sql::EnclosedWork) -> Result<()> {
        Connection::open(&self.server)?.enclose(&self.schema, work)
    }

    fn is_database(&self, name: &str) -> Result<bool> {
        Ok(self.server.running_database()?.is_some_and(|running| running == name))
    }
}

impl Dialect for Postgres {
    fn traits(&self) -> DialectCapabilities {
        DialectCapabilities {
            indexes_keys: true,
            has_savepoints: true,
            has_transactional_ddl: true,
            has_snapshots: true,
            has_stale_sessions: false,
            has_infinity: true,
            concurrent_loads: 4,
        }
    }

    /// No name of ours ends in `_`, so one that gets it stays distinct.
    fn identifier(&self, name: &str) -> String {
        if SYSTEM_COLUMNS.contains(&name) {
            format!("{name}_")
        } else {
            shortened(name.into(), LONGEST_NAME)
        }
    }

    fn conversion(&self, ours: &Type, theirs: &str) -> Conversion {
        conversion::conversion(ours, theirs)
    }

    fn try_cast(&self, text: &str, ty: &Type, pattern: &str) -> String {
        format!("CASE WHEN {text} ~ '{pattern}' THEN CAST({text} AS {}) END", self.column_type(ty))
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

    fn widest_number(&self) -> &'static str {
        "numeric"
    }

    fn override_identity(&self) -> &'static str {
        " OVERRIDING SYSTEM VALUE"
    }
}
