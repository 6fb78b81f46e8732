//! Where a MySQL or MariaDB server is, and how to log in to it.

use std::collections::HashMap;

use mysql::{Conn, DriverError, Opts, OptsBuilder, SslOpts};
use percent_encoding::percent_decode_str;
use skippr_connector::paths::resolve;
use skippr_connector::{ConnectorContext, server_timeout};
use skippr_database::{Address, SslMode, tls};
use skippr_error::{Error, Result};
use skippr_watchdog::Watchdog;

use crate::errors::Errors;

/// The protocol's own limit. An event of the log may be larger than the server lets a query be.
const MAX_PACKET_BYTES: usize = (1 << 30) + (1 << 20);

#[derive(Clone)]
pub(crate) struct MysqlServer {
    options: Opts,
    may_go_without_tls: bool,
    pub errors: Errors,
    pub watchdog: Watchdog,
}

/// What a connection string says.
#[derive(Default)]
struct Url {
    options: Option<Opts>,
    sslmode: Option<SslMode>,
    sslrootcert: Option<String>,
}

impl MysqlServer {
    /// From a connector's keys, each of which wins over the same setting in its connection string.
    pub fn from_keys(
        keys: Address,
        sslmode: Option<SslMode>,
        sslrootcert: Option<String>,
        place: &str,
        context: &ConnectorContext,
    ) -> Result<Self> {
        let url = keys.connection_string.map(|text| Url::parse(text.expose(), place));
        let url = url.transpose()?.unwrap_or_default();
        let given = url.options.as_ref();
        let host = keys.host.or(given.map(|given| given.get_ip_or_hostname().into()));
        let user = keys.user.or(given.and_then(Opts::get_user).map(Into::into));
        let Some((host, user)) = host.zip(user) else {
            return Err(Error::config(format!("{place}: there is no host or no user"))
                .fix("set both, or connection_string"));
        };
        let port = keys.port.or(given.map(Opts::get_tcp_port)).unwrap_or(3306);
        let password = keys.password.as_ref().map(|secret| secret.expose());
        let is_socket = host.starts_with('/');
        let mode = sslmode.or(url.sslmode).unwrap_or(SslMode::Prefer);
        let authorities = sslrootcert.or(url.sslrootcert).filter(|path| path != "system");
        let authorities = authorities.map(|path| resolve(&context.folder, &path));
        // The client library always trusts the public authorities too. Anyone can get a certificate
        // from those, so a check of the chain is worth nothing without a check of the name.
        let verifies = matches!(mode, SslMode::VerifyCa | SslMode::VerifyFull)
            || (mode == SslMode::Require && authorities.is_some());
        let authorities = authorities.filter(|_| verifies);
        if authorities.is_some() {
            tls::client_config(mode, authorities.as_deref())?;
        }
        let tls = SslOpts::default()
            .with_root_cert_path(authorities)
            .with_danger_accept_invalid_certs(!verifies);
        let options = OptsBuilder::new()
            .ip_or_hostname((!is_socket).then_some(&host))
            .socket(is_socket.then_some(&host))
            .tcp_port(port)
            .user(Some(user))
            .pass(password.or(given.and_then(Opts::get_pass)))
            .db_name(keys.database.as_deref().or(given.and_then(Opts::get_db_name)))
            .ssl_opts((mode != SslMode::Disable && !is_socket).then_some(tls))
            // The library would otherwise move to whatever socket a server on loopback names.
            .prefer_socket(false)
            // A cached statement would keep the columns that its table once had.
            .stmt_cache_size(0)
            .max_allowed_packet(Some(MAX_PACKET_BYTES))
            .tcp_keepalive_time_ms(Some(60_000))
            .tcp_connect_timeout(Some(server_timeout()))
            .read_timeout(Some(server_timeout()))
            .write_timeout(Some(server_timeout()))
            .connect_attrs(Some(HashMap::from([("program_name", "skipprd")])));
        let address = if is_socket { host } else { format!("{host}:{port}") };
        Ok(Self {
            options: options.into(),
            may_go_without_tls: mode == SslMode::Prefer,
            errors: Errors { address, place: place.into() },
            watchdog: Watchdog::new(&context.stop),
        })
    }

    pub fn database(&self) -> Option<&str> {
        self.options.get_db_name().filter(|name| !name.is_empty())
    }

    /// Blocks. Each read and write of the connection is bounded by [`server_timeout`].
    pub fn connect(&self) -> mysql::Result<Conn> {
        match Conn::new(self.options.clone()) {
            Err(mysql::Error::DriverError(DriverError::TlsNotSupported))
                if self.may_go_without_tls =>
            {
                Conn::new(OptsBuilder::from_opts(self.options.clone()).ssl_opts(None))
            }
            outcome => outcome,
        }
    }

    /// The schema and the name of a table that the config gives by these parts.
    pub fn qualify(&self, parts: &[String]) -> Result<[String; 2]> {
        match (parts, self.database()) {
            ([schema, name], _) => Ok([schema.clone(), name.clone()]),
            ([name], Some(database)) => Ok([database.into(), name.clone()]),
            _ => Err(Error::config("its name does not say which database it is in")
                .fix("write it as DATABASE.TABLE, or set `database` on the source")),
        }
    }
}

impl Url {
    /// No message quotes the text, since any part of it may be a password that was not escaped.
    fn parse(text: &str, place: &str) -> Result<Self> {
        let malformed = || {
            Error::config(format!("{place}: connection_string is not valid"))
                .fix("write it like mysql://USER:PASSWORD@HOST:3306/DATABASE?ssl-mode=REQUIRED")
        };
        let rest = ["mysql://", "mariadb://"].iter().find_map(|to| text.trim().strip_prefix(to));
        let rest = rest.filter(|rest| !rest.contains('#')).ok_or_else(malformed)?;
        let (rest, parameters) = rest.split_once('?').unwrap_or((rest, ""));
        if rest.split_once('/').is_some_and(|(_, database)| database.contains(['@', '/'])) {
            return Err(malformed());
        }
        let options = Opts::from_url(&format!("mysql://{rest}")).map_err(|_| malformed())?;
        let mut url = Self { options: Some(options), ..Self::default() };
        for pair in parameters.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or_else(malformed)?;
            let value = percent_decode_str(value).decode_utf8().map_err(|_| malformed())?;
            match &*key.to_lowercase().replace(['-', '_'], "") {
                "sslmode" => url.sslmode = Some(ssl_mode(&value).ok_or_else(malformed)?),
                "sslca" | "sslrootcert" => url.sslrootcert = Some(value.into()),
                "charset" if value == "utf8mb4" => {}
                _ => {
                    return Err(
                        malformed().cause("it has a setting other than ssl-mode and ssl-ca")
                    );
                }
            }
        }
        Ok(url)
    }
}

/// By MySQL's name or libpq's.
fn ssl_mode(name: &str) -> Option<SslMode> {
    Some(match &*name.to_lowercase().replace('_', "-") {
        "disable" | "disabled" => SslMode::Disable,
        "prefer" | "preferred" => SslMode::Prefer,
        "require" | "required" => SslMode::Require,
        "verify-ca" => SslMode::VerifyCa,
        "verify-full" | "verify-identity" => SslMode::VerifyFull,
        _ => return None,
    })
}
