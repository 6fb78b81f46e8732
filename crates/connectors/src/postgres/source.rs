//! The `Postgres` source.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use postgres::config::Host;
use schemars::JsonSchema;
use serde::Deserialize;
use skippr_engine::Source;
use skippr_error::{Error, Result};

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
        let Address { host, port, user, password, database, connection_string } = self.address;
        // The library's message might quote the secret.
        let malformed = || {
            Error::config(format!("{place}: connection_string is not valid"))
                .fix("write it like postgres://USER:PASSWORD@HOST:5432/DATABASE")
        };
        let mut text =
            connection_string.map(|own| own.expose().trim().to_owned()).unwrap_or_default();
        let sslmode = take_setting(&mut text, "sslmode")
            .map(|own| serde_json::from_value(own.into()))
            .transpose()
            .map_err(|_| malformed())?;
        let authorities = self
            .sslrootcert
            .or(take_setting(&mut text, "sslrootcert"))
            .filter(|own| own != "system");
        let given: postgres::Config = text.parse().map_err(|_| malformed())?;
        let host = host.or(given.get_hosts().first().map(|own| match own {
            Host::Tcp(name) => name.clone(),
            Host::Unix(folder) => folder.display().to_string(),
        }));
        let (Some(host), Some(user)) = (host, user.or(given.get_user().map(Into::into))) else {
            return Err(Error::config(format!("{place}: there is no host or no user"))
                .fix("set both, or connection_string"));
        };
        let database = database.or(given.get_dbname().map(Into::into)).unwrap_or(user.clone());
        let mut server = PostgresServer::new(
            &host,
            port.or(given.get_ports().first().copied()).unwrap_or(5432),
            &user,
            &database,
            place,
        );
        password
            .as_ref()
            .map(|own| own.expose().as_bytes())
            .or(given.get_password())
            .into_iter()
            .for_each(|own| server.set_password(own));
        given.get_options().into_iter().for_each(|options| server.set_options(options));
        server.sslmode = self.sslmode.or(sslmode).unwrap_or(SslMode::Prefer);
        server.authorities = authorities.map(|path| crate::file::resolve(&around.folder, &path));
        DatabaseSource::of(Arc::new(server), Kind::Postgres, self.reading, place)
    }
}

/// Takes out of a URL, or a list of settings, one that the library knows too little of.
fn take_setting(text: &mut String, key: &str) -> Option<String> {
    let start = ["?", "&", " "]
        .iter()
        .filter_map(|before| text.rfind(&format!("{before}{key}=")).map(|at| at + 1))
        .max();
    let start = start.or(text.starts_with(&format!("{key}=")).then_some(0))?;
    let end = text[start..].find(['&', ' ']).map_or(text.len(), |length| start + length + 1);
    let setting: String = text.drain(start..end).collect();
    Some(
        percent_decode_str(setting[key.len() + 1..].trim_matches(['&', ' ', '\'']))
            .decode_utf8_lossy()
            .into(),
    )
}
