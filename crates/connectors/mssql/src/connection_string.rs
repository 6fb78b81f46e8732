//! A connection string of ADO.NET or ODBC. Each of its settings is honoured or refused.

use std::collections::BTreeMap;

use skippr_error::{Error, Result};

/// Keys that can be named in a message. An unknown word may be part of a password that lacks quotes.
const UNSUPPORTED: [&str; 16] = [
    "attachdbfilename",
    "authentication",
    "columnencryption",
    "columnencryptionsetting",
    "connectretrycount",
    "connectretryinterval",
    "commandtimeout",
    "currentlanguage",
    "dsn",
    "failoverpartner",
    "failover_partner",
    "hostnameincertificate",
    "language",
    "packetsize",
    "servercertificate",
    "workstationid",
];

/// What changes how the server is reached, beyond its address and the login.
#[derive(Clone, Default)]
pub struct LoginOptions {
    pub(crate) application_name: Option<String>,
    pub(crate) timeout_seconds: Option<u32>,
    /// Lets a listener route the login to a readable secondary.
    pub(crate) is_read_only: bool,
    pub(crate) multi_subnet_failover: Option<bool>,
}

/// Not `Debug`: it holds a secret.
#[derive(Default)]
pub(crate) struct Settings {
    pub host: Option<String>,
    pub port: Option<u16>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: Option<String>,
    pub trusts_any_certificate: bool,
    pub options: LoginOptions,
}

pub(crate) fn parse(text: &str, place: &str) -> Result<Settings> {
    let malformed = || {
        Error::config(format!("{place}: connection_string is not valid"))
            .fix("write it like Server=HOST,1433;Database=NAME;User Id=USER;Password=PASSWORD")
    };
    let mut settings = Settings::default();
    for (key, value) in pairs(text).ok_or_else(malformed)? {
        let refused = || {
            Error::config(format!("{place}: cannot honour {key} as connection_string sets it"))
                .fix("correct its value, or take it out")
        };
        let (lower, options) = (value.to_lowercase(), &mut settings.options);
        let flag = || match &*lower {
            "true" | "yes" => Ok(true),
            "false" | "no" => Ok(false),
            _ => Err(refused()),
        };
        match &*key {
            "server" | "datasource" | "address" | "addr" | "networkaddress" => {
                let address = value.trim_start_matches("tcp:");
                let (host, port) = address.split_once(',').unzip();
                let port = port.map(|port| port.trim().parse()).transpose();
                let host = host.unwrap_or(address).trim();
                settings.host = Some(host.into());
                settings.port = port.map_err(|_| malformed())?;
            }
            "userid" | "uid" | "user" => settings.user = Some(value),
            "password" | "pwd" => settings.password = Some(value),
            "database" | "initialcatalog" => settings.database = Some(value),
            "trustservercertificate" => settings.trusts_any_certificate = flag()?,
            "applicationname" | "app" => options.application_name = Some(value),
            "multisubnetfailover" => options.multi_subnet_failover = Some(flag()?),
            "applicationintent" if matches!(&*lower, "readonly" | "readwrite") => {
                options.is_read_only = lower == "readonly"
            }
            "connecttimeout" | "connectiontimeout" | "timeout" | "logintimeout" => {
                let seconds = value.parse().ok().filter(|&seconds| seconds > 0);
                options.timeout_seconds = Some(seconds.ok_or_else(refused)?);
            }
            // Every connection is encrypted, which `false` and `optional` allow too.
            "encrypt" if matches!(&*lower, "mandatory" | "optional") || flag().is_ok() => {}
            "integratedsecurity" | "trusted_connection" if flag() == Ok(false) => {}
            "authentication" if lower.replace(' ', "") == "sqlpassword" => {}
            // These choose a client library, or what a program may do with its connections.
            "driver"
            | "persistsecurityinfo"
            | "multipleactiveresultsets"
            | "mars_connection"
            | "pooling" => {}
            "applicationintent" | "encrypt" | "integratedsecurity" | "trusted_connection" => {
                return Err(refused());
            }
            other if UNSUPPORTED.contains(&other) => return Err(refused()),
            _ => return Err(malformed().cause("it has a setting that is not known")),
        }
    }
    Ok(settings)
}

/// The values by their keys, which are in lower case and without spaces.
fn pairs(mut text: &str) -> Option<BTreeMap<String, String>> {
    let mut settings = BTreeMap::new();
    while !text.trim_matches([';', ' ']).is_empty() {
        let (key, rest) = text.trim_start_matches([';', ' ']).split_once('=')?;
        let (rest, mut value) = (rest.trim_start(), String::new());
        if let Some(closer) = rest
            .chars()
            .next()
            .and_then(|first| {
                [('"', '"'), ('\'', '\''), ('{', '}')].into_iter().find(|quotes| quotes.0 == first)
            })
            .map(|quotes| quotes.1)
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
