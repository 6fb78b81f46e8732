//! Snowflake as a sink.

mod errors;
mod obstacles;
mod select;
mod session;
mod upload;

use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use skippr_config::Secret;
use skippr_connector::paths::resolve;
use skippr_connector::{Connect, ConnectorContext, Sink};
use skippr_drivers::log_in_to_snowflake;
use skippr_error::{Context, Error, Result};
use skippr_schema::Type;
use skippr_schema::names::shortened;
use skippr_sql::{Access, Dialect, DialectCapabilities, MappedColumn, Session, SqlSink, Warehouse};
use skippr_watchdog::{Liveness, Watchdog};

use errors::Errors;

const LONGEST_NAME: usize = 255;
/// No column can have one of these names, not even in quotes.
const RESERVED: [&str; 6] = [
    "current_date",
    "current_time",
    "current_timestamp",
    "current_user",
    "localtime",
    "localtimestamp",
];
/// An account may have set any of these otherwise.
const SESSION: [(&str, &str); 9] = [
    ("AUTOCOMMIT", "true"),
    ("DATE_INPUT_FORMAT", "AUTO"),
    ("LOCK_TIMEOUT", "600"),
    ("QUERY_TAG", "skipprd"),
    ("QUOTED_IDENTIFIERS_IGNORE_CASE", "false"),
    ("TIME_INPUT_FORMAT", "AUTO"),
    ("TIME_OUTPUT_FORMAT", "HH24:MI:SS.FF9"),
    ("TIMESTAMP_INPUT_FORMAT", "AUTO"),
    ("TIMEZONE", "UTC"),
];

/// A Snowflake database, with a table per namespace. It needs Apache's ADBC driver.
#[derive(Deserialize, JsonSchema)]
pub struct SinkConfig {
    /// Such as `myorg-myaccount`.
    account: String,
    /// The login name.
    user: String,
    /// The PEM file of the user's RSA key. Give this or `password`.
    private_key_path: Option<String>,
    /// Opens that key, if it is encrypted.
    private_key_passphrase: Option<Secret>,
    /// The user's password, or a programmatic access token.
    password: Option<Secret>,
    /// By default, the user's.
    warehouse: Option<String>,
    /// It must exist.
    database: String,
    /// It is created if need be. Default: `PUBLIC`.
    schema: Option<String>,
    /// By default, the user's.
    role: Option<String>,
    /// An internal stage for uploads, such as `@SKIPPR_STAGE`. It is created if need be. By default, a temporary one.
    stage: Option<String>,
    /// Replaces the account's own address, as for PrivateLink or an emulator.
    endpoint_url: Option<String>,
}

struct Snowflake {
    config: SinkConfig,
    key_path: Option<PathBuf>,
    schema: String,
    /// Without its `@`.
    stage: Option<String>,
    errors: Errors,
    watchdog: Watchdog,
}

impl Connect<dyn Sink> for SinkConfig {
    fn connect(self, place: &str, context: &ConnectorContext) -> Result<Arc<dyn Sink>> {
        let refuse =
            |problem: &str, fix: &str| Err(Error::config(format!("{place}: {problem}")).fix(fix));
        if self.private_key_path.is_some() == self.password.is_some() {
            return refuse(
                "Snowflake needs one way to log in",
                "give either private_key_path or password",
            );
        }
        if self.account.contains("snowflakecomputing.") || self.account.contains('/') {
            return refuse("account is an address", "give the part before .snowflakecomputing.com");
        }
        if self.endpoint_url.as_deref().is_some_and(|url| split_url(url).is_none()) {
            return refuse(
                "endpoint_url is not an address",
                "write it as https://HOST or https://HOST:PORT",
            );
        }
        let stage = self
            .stage
            .as_ref()
            .map(|stage| stage.trim_start_matches('@').trim_end_matches('/').to_owned());
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_$.~/".contains(letter);
        if stage.as_ref().is_some_and(|stage| stage.is_empty() || !stage.chars().all(is_plain)) {
            return refuse(
                "stage is not a plain name",
                "write it as @NAME or @DATABASE.SCHEMA.NAME, with no quotes",
            );
        }
        Ok(Arc::new(SqlSink(Snowflake {
            key_path: self.private_key_path.as_ref().map(|path| resolve(&context.folder, path)),
            schema: as_stored(self.schema.as_deref().unwrap_or("PUBLIC")),
            errors: Errors { account: self.account.clone(), place: place.into() },
            watchdog: Watchdog::new(&context.stop),
            config: self,
            stage,
        })))
    }
}

/// As in Snowflake's SQL, a name is in capitals unless it stands in double quotes.
fn as_stored(name: &str) -> String {
    match name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(exact) => exact.replace("\"\"", "\""),
        None => name.to_ascii_uppercase(),
    }
}

/// The protocol, the host and the port.
fn split_url(url: &str) -> Option<[&str; 3]> {
    let (protocol, address) = url.trim_end_matches('/').split_once("://")?;
    let usual =
        [("https", "443"), ("http", "80")].into_iter().find(|default| default.0 == protocol)?.1;
    let (host, port) = address.rsplit_once(':').unwrap_or((address, usual));
    (port.parse::<u16>().is_ok() && !host.contains(['/', '@'])).then_some([protocol, host, port])
}

impl Snowflake {
    /// The driver's options, without their common start.
    fn key_options(&self) -> Result<Vec<(&'static str, String)>> {
        let Some(path) = &self.key_path else { return Ok(Vec::new()) };
        let key = std::fs::read_to_string(path)
            .context(|| format!("cannot read the key that {} names", self.errors.place));
        // The path is left out: it may be a key that was pasted in its place.
        let key = key.map_err(|error| Error { kind: skippr_error::ErrorKind::Config, ..error })?;
        let mut options = vec![("auth_type", "auth_jwt".into())];
        options.push(match key.contains("BEGIN RSA PRIVATE KEY") {
            true => ("client_option.jwt_private_key", path.to_string_lossy().into_owned()),
            false => ("client_option.jwt_private_key_pkcs8_value", key),
        });
        let passphrase = self.config.private_key_passphrase.as_ref();
        options.extend(passphrase.map(|secret| {
            ("client_option.jwt_private_key_pkcs8_password", secret.expose().into())
        }));
        Ok(options)
    }

    fn options(&self) -> Result<Vec<(String, String)>> {
        let SinkConfig { account, user, password, warehouse, database, role, endpoint_url, .. } =
            &self.config;
        let mut options = self.key_options()?;
        options.extend([
            ("account", account.clone()),
            ("db", database.clone()),
            ("client_option.disable_telemetry", "true".into()),
            ("client_option.login_timeout", "15s".into()),
            // The service answers a request within about 45 s, if only to say that its statement still runs.
            ("client_option.client_timeout", "120s".into()),
            ("client_option.request_timeout", "120s".into()),
            ("client_option.tracing", "fatal".into()),
        ]);
        options.extend(warehouse.clone().map(|name| ("warehouse", name)));
        options.extend(role.clone().map(|name| ("role", name)));
        let address = endpoint_url.as_deref().and_then(split_url).into_iter().flatten();
        options.extend(
            ["uri.protocol", "uri.host", "uri.port"].into_iter().zip(address.map(Into::into)),
        );
        let options =
            options.into_iter().map(|(key, value)| (format!("adbc.snowflake.sql.{key}"), value));
        let plain = SESSION.into_iter().chain([("username", &**user)]);
        let plain = plain.chain(password.as_ref().map(|password| ("password", password.expose())));
        Ok(options.chain(plain.map(|(key, value)| (key.into(), value.into()))).collect())
    }
}

impl Warehouse for Snowflake {
    fn destination(&self) -> String {
        let (account, database) =
            (self.config.account.to_lowercase(), as_stored(&self.config.database));
        format!("Snowflake account {account}, schema {database}.{}", self.schema)
    }

    fn schema(&self) -> &str {
        &self.schema
    }

    fn connect(&self, _: Access) -> Result<Box<dyn Session>> {
        let (options, errors) = (self.options()?, self.errors.clone());
        let log_in = move || log_in_to_snowflake(&options, |failure| errors.of_login(&failure));
        let connection =
            self.watchdog.watch_blocking(&self.errors.server(), Liveness::Silent, log_in)??;
        Ok(Box::new(session::Login {
            connection,
            errors: self.errors.clone(),
            schema: self.schema.clone(),
            stage: self.stage.clone(),
            watchdog: self.watchdog.clone(),
        }))
    }
}

impl Dialect for Snowflake {
    fn traits(&self) -> DialectCapabilities {
        DialectCapabilities {
            indexes_keys: false,
            has_savepoints: false,
            has_transactional_ddl: false,
            has_snapshots: false,
            has_stale_sessions: true,
            has_infinity: false,
            // Each load changes the one ledger, and Snowflake locks a whole table for that.
            concurrent_loads: 1,
        }
    }

    /// In capitals, so that people need no quotes. No name of ours ends in `_`.
    fn identifier(&self, name: &str) -> String {
        let suffix = if RESERVED.contains(&name) { "_" } else { "" };
        shortened(format!("{name}{suffix}"), LONGEST_NAME).to_ascii_uppercase()
    }

    fn column_type(&self, ty: &Type) -> String {
        match ty {
            Type::Decimal { precision, scale } => return format!("NUMBER({precision},{scale})"),
            Type::Null | Type::Boolean => "BOOLEAN",
            Type::Byte | Type::Short | Type::Integer | Type::Long => "NUMBER(38,0)",
            Type::Float | Type::Double => "FLOAT",
            Type::String | Type::Uuid => "VARCHAR",
            Type::Binary => "BINARY",
            Type::Date => "DATE",
            Type::Time | Type::TimeNs => "TIME(9)",
            Type::Timestamp | Type::TimestampNs => "TIMESTAMP_TZ(9)",
            Type::TimestampNtz | Type::TimestampNtzNs => "TIMESTAMP_NTZ(9)",
            Type::Json | Type::Struct(_) | Type::Array(_) | Type::Map(..) => "VARIANT",
        }
        .into()
    }

    /// Snowflake changes a number's precision, but neither its scale nor any other type.
    fn widen_in_place(&self, table: &str, ours: &MappedColumn, from: &Type) -> Option<String> {
        let is_wider = matches!(
            (from, &ours.field.ty),
            (Type::Decimal { precision: old, scale }, Type::Decimal { precision: new, scale: same })
                if scale == same && new > old
        );
        let (name, ty) = (ours.quoted(), &ours.ty);
        is_wider.then(|| format!("ALTER TABLE {table} ALTER COLUMN {name} SET DATA TYPE {ty}"))
    }

    /// A cast gives the same text for the JSON values `1` and `"1"`.
    fn as_text(&self, value: &str, ty: &str) -> String {
        if ty == "VARIANT" { format!("TO_JSON({value})") } else { value.into() }
    }

    fn add_microseconds(&self, time: &str, count: &str) -> String {
        format!("DATEADD(microsecond, {count}, {time})")
    }

    fn table_options(&self) -> &'static str {
        " COMMENT = 'Made by skipprd'"
    }
}
