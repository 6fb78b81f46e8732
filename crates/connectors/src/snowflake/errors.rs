//! Snowflake's errors, by what has to happen next.

use skippr_drivers::Failure;
use skippr_error::{Error, ErrorKind};

#[derive(Clone)]
pub(super) struct Errors {
    pub account: String,
    /// The sink's entry in the config.
    pub place: String,
}

impl Errors {
    pub fn server(&self) -> String {
        format!("Snowflake account {}", self.account)
    }

    pub fn of_login(&self, failure: &Failure) -> Error {
        let (place, cause) = (&self.place, cause_of(failure));
        let says = |words: &[&str]| words.iter().any(|word| cause.to_lowercase().contains(word));
        let (kind, fix) = if says(&["private key", "pkcs", "pem "]) {
            (ErrorKind::Config, "check private_key_path and private_key_passphrase")
        } else if says(&["390189", "390201"]) {
            (ErrorKind::Config, "check that this user may use the role, warehouse and database")
        } else if says(&["261004", "260008"]) {
            (ErrorKind::Config, "check the account")
        } else if failure.sqlstate == "08004" {
            // Trying a wrong password again would lock the user out.
            (ErrorKind::Config, "check the user and the password or key")
        } else {
            (ErrorKind::Retry, "check the network, and the account and endpoint_url")
        };
        let what = format!("cannot log in to Snowflake account {}", self.account);
        Error::new(kind, what).cause(cause).fix(format!("{fix} at {place}"))
    }

    /// Goes by the class of the SQLSTATE. A failure that has none never reached the service.
    pub fn of_statement(&self, failure: &Failure) -> Error {
        let cause = cause_of(failure);
        let (kind, fix) = match failure.sqlstate.as_str() {
            "42501" => (ErrorKind::Config, "grant the role that privilege".into()),
            "57P03" => (
                ErrorKind::Config,
                format!("name a warehouse that the role may use at {}", self.place),
            ),
            code => match code.get(..2).unwrap_or("08") {
                "22" | "23" if !cause.contains("compilation error") => {
                    (ErrorKind::Data, "change the table so that it takes these rows".into())
                }
                "00" | "08" | "40" | "57" | "XX" => {
                    (ErrorKind::Retry, "run the command again".into())
                }
                _ => (
                    ErrorKind::Config,
                    "correct the database or the config, and run the command again".into(),
                ),
            },
        };
        let what = format!("a statement failed in Snowflake account {}", self.account);
        let error = Error::new(kind, what).cause(cause).fix(fix);
        match failure.sqlstate.get(..2) {
            Some("22" | "23" | "P0") => {
                error.quoting_input(format!("SQLSTATE {}", failure.sqlstate))
            }
            _ => error,
        }
    }
}

/// Leaves out the query strings of addresses, since those of uploads hold a signature.
fn cause_of(failure: &Failure) -> String {
    let cause = failure.cause();
    let words = cause.trim_start_matches("[Snowflake] ").split(' ');
    let without_query = |word| match str::split_once(word, '?') {
        Some((address, _)) if address.contains("://") => address,
        _ => word,
    };
    words.map(without_query).collect::<Vec<_>>().join(" ")
}
