//! A database's URL as a connector's keys, with its password apart. No message here quotes the URL.

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};
use skippr_error::{Error, Result};

use crate::registry::has_credential;

/// Parameters that are keys of a connector as well.
const KEYS: [&str; 8] =
    ["host", "port", "user", "password", "sslmode", "sslrootcert", "trust_cert", "ca_cert"];

/// The variables from which each server's own client takes what a URL leaves out.
const VARIABLES: [(&str, &str, &str); 7] = [
    ("Postgres", "host", "PGHOST"),
    ("Postgres", "port", "PGPORT"),
    ("Postgres", "user", "PGUSER"),
    ("Postgres", "password", "PGPASSWORD"),
    ("Postgres", "database", "PGDATABASE"),
    ("Postgres", "sslmode", "PGSSLMODE"),
    ("Mysql", "password", "MYSQL_PWD"),
];

/// Not `Debug`: it holds secrets.
#[derive(Default)]
pub(super) struct DatabaseUrl {
    pub keys: Map<String, Value>,
    /// By key. The config names a variable for each.
    pub secrets: Vec<(&'static str, String)>,
}

/// The connector for a scheme, which may name a driver too, as in `postgresql+psycopg`.
pub(super) fn connector_of(scheme: &str) -> Option<&'static str> {
    match &*scheme.split('+').next()?.to_lowercase() {
        "postgres" | "postgresql" => Some("Postgres"),
        "mysql" | "mariadb" => Some("Mysql"),
        "mssql" | "sqlserver" => Some("Mssql"),
        _ => None,
    }
}

impl DatabaseUrl {
    /// `rest` is what follows `://`.
    pub fn parse(tag: &str, rest: &str) -> Result<Self> {
        let malformed = || {
            Error::config(format!("the {tag} URL is not valid")).fix(
                "write it like postgres://user:password@host:5432/database, with %2F for / and \
                 %3F for ? in the password, and %40 for @ after the host",
            )
        };
        let decode = |text: &str| {
            percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| malformed())
        };
        // A part of the password must never be taken for the host, which messages show.
        let (login, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (path, parameters) = place.split_once('?').unwrap_or((place, ""));
        let (address, database) = path.split_once('/').unwrap_or((path, ""));
        let (host, port) = match address.rsplit_once(':').filter(|(_, port)| !port.contains(']')) {
            Some((host, port)) => (host, port),
            None => (address, ""),
        };
        let has_several_hosts = address.contains(',');
        let is_port = port.is_empty() || port.parse::<u16>().is_ok() || has_several_hosts;
        if login.contains(['/', '?']) || !is_port || path.contains([';', '=']) {
            return Err(malformed());
        }
        let host = host.trim_matches(['[', ']']);
        let mut given = vec![
            ("host", host),
            ("port", port),
            ("user", user),
            ("password", password),
            ("database", database),
        ];
        let mut has_more = has_several_hosts;
        for pair in parameters.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or_else(malformed)?;
            has_more |= !KEYS.contains(&key);
            given.push((if key == "dbname" { "database" } else { key }, value));
        }
        given.retain(|(_, value)| !value.is_empty());

        let mut url = Self::default();
        for (_, key, variable) in VARIABLES.iter().filter(|(connector, ..)| *connector == tag) {
            let value = std::env::var(variable).ok().filter(|value| !value.is_empty());
            if let Some(value) = value.filter(|_| given.iter().all(|(other, _)| other != key)) {
                let value = if *key == "password" { format!("${{{variable}}}") } else { value };
                url.keys.insert((*key).into(), value.into());
            }
        }
        if !url.keys.contains_key("user") && given.iter().all(|(key, _)| *key != "user") {
            url.keys.extend(whoami::username().ok().map(|name| ("user".into(), name.into())));
        }
        if has_more && tag == "Mssql" {
            return Err(Error::config("the Mssql URL has a parameter that it cannot take")
                .fix("use trust_cert or ca_cert; for other settings, make a pipeline with `skipprd connect`"));
        }
        if has_more {
            // No key stands for some of it, so the connector reads the URL itself.
            let login = if login.is_empty() { "".into() } else { login.replace('@', "%40") + "@" };
            let whole = format!("{}://{login}{place}", tag.to_lowercase());
            url.secrets.push(("connection_string", whole));
            return Ok(url);
        }
        url.keys.entry("host").or_insert("localhost".into());
        for (key, value) in given {
            match key {
                "password" => url.secrets = vec![("password", decode(value)?)],
                _ => drop(url.keys.insert(key.into(), decode(value)?.into())),
            }
        }
        Ok(url)
    }
}

/// Whether an argument may hold a password, in a URL or a list of settings, well-formed or not.
pub(super) fn may_hold_password(word: &str) -> bool {
    let lower = word.to_lowercase();
    let has_login = word.rsplit_once('@').is_some_and(|(start, _)| start.contains(':'));
    has_login || lower.contains("password=") || lower.contains("pwd=") || has_credential(word)
}

/// `message` without any of `words` that may hold a password.
pub fn without_passwords(message: &str, words: impl Iterator<Item = String>) -> String {
    let values = words.flat_map(|word| {
        let value =
            word.strip_prefix("--").and_then(|flag| Some(flag.split_once('=')?.1.to_owned()));
        [Some(word), value]
    });
    let secret = values.flatten().filter(|word| may_hold_password(word));
    secret.fold(message.into(), |message, word| message.replace(&word, "…"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn password_with_an_at_sign_stays_whole() {
        let url = DatabaseUrl::parse("Mssql", "u:p@ss%2F@[::1]:14/db?trust_cert=true").unwrap();
        assert_eq!(url.secrets, [("password", "p@ss/".into())]);
        let keys = r#"{"host":"::1","port":"14","user":"u","database":"db","trust_cert":"true"}"#;
        assert_eq!(Value::Object(url.keys).to_string(), keys);
    }

    #[test]
    fn url_whose_password_could_pass_for_another_part_is_refused() {
        for rest in ["u:p/ss@h/db", "u:p?ss@h/db", "u:pass/db", "h/db;password=x"] {
            assert!(DatabaseUrl::parse("Postgres", rest).is_err(), "{rest}");
        }
    }
}
