//! Where a Postgres database is, and how to log in to it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use skippr_connector::ConnectorContext;
use skippr_connector::paths::resolve;
use skippr_database::{Address, SslMode, tls};
use skippr_error::{Error, Result};
use skippr_watchdog::Watchdog;
use tokio_postgres::Config;
use tokio_postgres::config::{LoadBalanceHosts, SslMode as Negotiation};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::connection_string;
use crate::errors::Errors;

const USUAL_PORT: u16 = 5432;
/// The settings that the client library honours, or whose other values it refuses.
const PASSED_ON: [&str; 11] = [
    "application_name",
    "channel_binding",
    "connect_timeout",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
    "load_balance_hosts",
    "options",
    "target_session_attrs",
    "tcp_user_timeout",
];
/// Settings that only one value of describes what happens here.
const FIXED: [(&str, &str); 4] = [
    ("client_encoding", "UTF8"),
    ("gssencmode", "disable"),
    ("sslcompression", "0"),
    ("sslnegotiation", "postgres"),
];
/// Other keys of libpq start with one of these. A message names no key but those, since an unknown
/// word may be part of a password that was not escaped.
const KNOWN_STARTS: [&str; 9] =
    ["ssl", "gss", "krb", "require", "passfile", "service", "replication", "oauth", "fallback_"];

#[derive(Clone)]
pub(crate) struct Host {
    /// A name, an address, or the folder of a socket.
    name: String,
    /// Spares looking the name up.
    address: Option<IpAddr>,
    port: u16,
}

#[derive(Clone)]
pub struct PostgresServer {
    /// All settings but the hosts, which are tried one at a time, so that each has its own timeout.
    config: Config,
    hosts: Vec<Host>,
    pub sslmode: SslMode,
    pub authorities: Option<PathBuf>,
    /// Whether a reader may be shown only the rows that row-level security lets through.
    pub allows_row_security: bool,
    pub(crate) errors: Errors,
    pub(crate) watchdog: Watchdog,
}

impl PostgresServer {
    /// `place` is where these settings stand, for messages.
    pub fn new(host: &str, port: u16, user: &str, database: &str, place: &str) -> Self {
        let host = Host { name: host.into(), address: None, port };
        Self::at(vec![host], Config::new(), user, database, place)
    }

    fn at(hosts: Vec<Host>, mut config: Config, user: &str, database: &str, place: &str) -> Self {
        config.user(user).dbname(database);
        if config.get_application_name().is_none() {
            config.application_name("skipprd");
        }
        if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
            config.keepalives_idle(Duration::from_secs(60));
        }
        let addresses: Vec<_> =
            hosts.iter().map(|host| format!("{}:{}", host.name, host.port)).collect();
        Self {
            config,
            hosts,
            sslmode: SslMode::VerifyFull,
            authorities: None,
            allows_row_security: false,
            errors: Errors { address: addresses.join(","), place: place.into() },
            watchdog: Watchdog::default(),
        }
    }

    /// From a connector's keys, each of which wins over the same setting in its connection string.
    pub(crate) fn from_keys(
        keys: Address,
        sslmode: Option<SslMode>,
        sslrootcert: Option<String>,
        place: &str,
        context: &ConnectorContext,
    ) -> Result<Self> {
        let mut given = connection_string::parse(
            keys.connection_string.as_ref().map_or("", |secret| secret.expose()),
        )
        .ok_or_else(|| malformed(place))?;
        let hosts = hosts(&mut given, keys.host, keys.port).ok_or_else(|| malformed(place))?;
        let Some(user) = keys.user.or(given.remove("user")).filter(|_| !hosts.is_empty()) else {
            return Err(Error::config(format!("{place}: there is no host or no user"))
                .fix("set both, or connection_string"));
        };
        let database = keys.database.or(given.remove("dbname")).unwrap_or(user.clone());
        let password =
            keys.password.map(|secret| secret.expose().into()).or(given.remove("password"));
        let given_mode = given.remove("sslmode").map(|mode| serde_json::from_value(mode.into()));
        let sslmode = sslmode.or(given_mode.transpose().map_err(|_| refused("sslmode", place))?);
        let mut authorities = sslrootcert.or(given.remove("sslrootcert"));
        // Anyone can get a certificate from a public authority, so libpq then checks the name too.
        let is_public = authorities.take_if(|path| path == "system").is_some();
        if is_public && sslmode.is_some_and(|mode| mode != SslMode::VerifyFull) {
            return Err(Error::config(format!("{place}: sslrootcert=system needs verify-full"))
                .fix("set sslmode to verify-full, or take out sslrootcert"));
        }
        let mut server = Self::at(hosts, other_settings(given, place)?, &user, &database, place);
        password.iter().for_each(|password: &String| server.set_password(password));
        server.sslmode =
            sslmode.unwrap_or(if is_public { SslMode::VerifyFull } else { SslMode::Prefer });
        server.authorities = authorities.map(|path| resolve(&context.folder, &path));
        server.watchdog = Watchdog::new(&context.stop);
        Ok(server)
    }

    pub fn set_password(&mut self, password: &str) {
        self.config.password(password);
    }

    pub(crate) fn database(&self) -> &str {
        self.config.get_dbname().unwrap_or_default()
    }

    /// Whether the connection string's `options` sets this parameter of the server.
    pub(crate) fn has_option(&self, parameter: &str) -> bool {
        let options = self.config.get_options().unwrap_or_default();
        options.to_lowercase().replace('-', "_").contains(parameter)
    }

    /// The settings for each host, in the order in which to try them.
    pub(crate) fn candidates(&self) -> Vec<Config> {
        let for_host = |host: &Host| {
            let mut config = self.config.clone();
            config.host(&host.name).port(host.port).ssl_mode(negotiation(self.sslmode, &host.name));
            if let Some(address) = host.address {
                config.hostaddr(address);
            }
            config
        };
        let mut candidates: Vec<Config> = self.hosts.iter().map(for_host).collect();
        if self.config.get_load_balance_hosts() == LoadBalanceHosts::Random {
            fastrand::shuffle(&mut candidates);
        }
        candidates
    }

    pub(crate) fn tls(&self) -> Result<MakeRustlsConnect> {
        tls::client_config(self.sslmode, self.authorities.as_deref()).map(MakeRustlsConnect::new)
    }
}

/// Takes the lists of hosts, addresses and ports out of `given`. `None` if they do not agree.
fn hosts(
    given: &mut BTreeMap<String, String>,
    host: Option<String>,
    port: Option<u16>,
) -> Option<Vec<Host>> {
    let mut list = |key| -> Vec<String> {
        given.remove(key).iter().flat_map(|list| list.split(',')).map(Into::into).collect()
    };
    let (mut names, mut addresses, mut ports) = (list("host"), list("hostaddr"), list("port"));
    if let Some(host) = host {
        (names, addresses) = (vec![host], Vec::new());
        ports.truncate(1);
    } else if names.is_empty() {
        names.clone_from(&addresses);
    }
    let agrees = (ports.len() <= 1 || ports.len() == names.len())
        && (addresses.is_empty() || addresses.len() == names.len());
    let host = |(at, name): (usize, String)| {
        let given_port = ports.get(at).or(ports.first()).filter(|port| !port.is_empty());
        let given_port = given_port.map(|port| port.parse()).transpose().ok()?;
        let address = addresses.get(at).map(|address| address.parse()).transpose().ok()?;
        let port = port.or(given_port).unwrap_or(USUAL_PORT);
        (agrees && !name.is_empty()).then_some(Host { name, address, port })
    };
    names.into_iter().enumerate().map(host).collect()
}

/// Each setting is either handed to the client library or refused.
fn other_settings(given: BTreeMap<String, String>, place: &str) -> Result<Config> {
    let mut passed_on = String::new();
    for (key, value) in given {
        let key = if key == "keepalives_count" { "keepalives_retries" } else { &key };
        let setting = format!("{key}='{}' ", value.replace('\\', r"\\").replace('\'', r"\'"));
        // To libpq this means no bound at all.
        let is_endless =
            key == "connect_timeout" && value.parse().is_ok_and(|seconds: i64| seconds <= 0);
        match FIXED.iter().find(|fixed| fixed.0 == key) {
            Some((_, only)) if value.eq_ignore_ascii_case(only) => {}
            Some(_) => return Err(refused(key, place)),
            None if PASSED_ON.contains(&key) => {
                if is_endless || setting.parse::<Config>().is_err() {
                    return Err(refused(key, place));
                }
                passed_on += &setting;
            }
            None if KNOWN_STARTS.iter().any(|start| key.starts_with(start))
                && key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_') =>
            {
                return Err(refused(key, place));
            }
            None => return Err(malformed(place).cause("it has a setting that is not known")),
        }
    }
    passed_on.parse().map_err(|_| malformed(place))
}

fn malformed(place: &str) -> Error {
    Error::config(format!("{place}: connection_string is not valid"))
        .fix("write it like postgres://USER:PASSWORD@HOST:5432/DATABASE")
}

fn refused(key: &str, place: &str) -> Error {
    let fix = match key {
        "sslmode" => "use disable, prefer, require, verify-ca or verify-full",
        "target_session_attrs" => "use any, read-write or read-only",
        "connect_timeout" => "give it a positive number of seconds, or take it out",
        _ => "correct its value, or take it out",
    };
    Error::config(format!("{place}: cannot honour {key} as connection_string sets it")).fix(fix)
}

fn negotiation(mode: SslMode, host: &str) -> Negotiation {
    match mode {
        _ if host.starts_with('/') => Negotiation::Disable,
        SslMode::Disable => Negotiation::Disable,
        SslMode::Prefer => Negotiation::Prefer,
        _ => Negotiation::Require,
    }
}
