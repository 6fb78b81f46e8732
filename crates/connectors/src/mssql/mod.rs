//! SQL Server as a source.

mod authority;
mod decode;
mod reader;

use std::collections::HashMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use skippr_engine::Source;
use skippr_error::{Error, Result};

use crate::database::statement::Kind;
use crate::database::{Address, DatabaseSource, Reading};
use crate::registry::{Connect, Surroundings};
pub use reader::SqlServer;

/// Tables and queries of a SQL Server database, each as a namespace.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct SourceConfig {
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
    fn connect(self, place: &str, around: &Surroundings) -> Result<Arc<dyn Source>> {
        let Address { host, port, user, password, database, connection_string } = self.address;
        let malformed = || {
            Error::config(format!("{place}: connection_string is not valid"))
                .fix("write it like Server=HOST,1433;Database=NAME;User Id=USER;Password=PASSWORD")
        };
        let given = settings(connection_string.as_ref().map_or("", |own| own.expose()))
            .ok_or_else(malformed)?;
        let first_of = |keys: &[&str]| keys.iter().find_map(|key| given.get(*key)).cloned();
        let server = first_of(&["server", "datasource", "address", "addr"]);
        let mut address =
            server.iter().flat_map(|own| own.trim_start_matches("tcp:").split(',')).map(str::trim);
        let (given_host, given_port) =
            (address.next(), address.next().map(str::parse).transpose().map_err(|_| malformed())?);
        let (Some(host), Some(user)) =
            (host.or(given_host.map(Into::into)), user.or(first_of(&["userid", "uid", "user"])))
        else {
            return Err(Error::config(format!("{place}: there is no host or no user"))
                .fix("set both, or connection_string"));
        };
        let trusts = first_of(&["trustservercertificate"])
            .is_some_and(|own| matches!(&*own.to_lowercase(), "true" | "yes"));
        let server = SqlServer {
            host,
            port: port.or(given_port).unwrap_or(1433),
            user,
            password: password
                .map(|own| own.expose().into())
                .or(first_of(&["password", "pwd"]))
                .unwrap_or_default(),
            database: database.or(first_of(&["database", "initialcatalog"])).unwrap_or_default(),
            trusts_any_certificate: self.trust_cert.unwrap_or(trusts),
            authorities: self.ca_cert.map(|path| crate::file::resolve(&around.folder, &path)),
            place: place.into(),
        };
        DatabaseSource::of(Arc::new(server), Kind::SqlServer, self.reading, place)
    }
}

/// Those of an ADO.NET or ODBC string, by their keys in lower case and without spaces.
fn settings(mut text: &str) -> Option<HashMap<String, String>> {
    let mut settings = HashMap::new();
    while !text.trim_matches([';', ' ']).is_empty() {
        let (key, rest) = text.trim_start_matches([';', ' ']).split_once('=')?;
        let (rest, mut value) = (rest.trim_start(), String::new());
        if let Some(closer) = rest
            .chars()
            .next()
            .and_then(|first| {
                [('"', '"'), ('\'', '\''), ('{', '}')].into_iter().find(|own| own.0 == first)
            })
            .map(|own| own.1)
        {
            text = &rest[1..];
            loop {
                let (part, after) = text.split_once(closer)?;
                (value, text) = (value + part, after);
                let Some(after) = after.strip_prefix(closer) else { break };
                value.push(closer);
                text = after;
            }
        } else {
            let (plain, after) = rest.split_once(';').unwrap_or((rest, ""));
            (value, text) = (plain.trim_end().into(), after);
        }
        settings.insert(key.to_lowercase().replace(' ', ""), value);
    }
    Some(settings)
}
