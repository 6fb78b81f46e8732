//! Snowflake's errors, by what has to happen next.

use skippr_drivers::Failure;
use skippr_error::{Error, ErrorKind};

/// The errors that a row's value causes. Their SQLSTATE does not tell: an exhausted resource monitor
/// has `22000` too. Any other error stops the table, and so costs no row.
const REFUSALS: [i32; 15] = [
    100_035, // Not a timestamp.
    100_037, // Not a boolean.
    100_038, // Not a number.
    100_039, // A number is out of range.
    100_040, // Not a date.
    100_046, // A number is too large for its column.
    100_069, // Not JSON.
    100_071, // A variant cannot be cast.
    100_072, // A null in a column that takes none.
    100_074, // Text is too long for its column, in `COPY`.
    100_078, // The same in other statements.
    100_082, // A value is larger than any column holds.
    100_108, // Not a time.
    200_001, // A hybrid table has that key already.
    200_009, // A hybrid table's foreign key is violated.
];
const QUOTA_EXCEEDED: i32 = 90_073;

#[derive(Clone)]
pub(crate) struct Errors {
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

    /// A failure that has no SQLSTATE never reached the service.
    pub fn of_statement(&self, failure: &Failure) -> Error {
        let cause = cause_of(failure);
        let (kind, fix) = match failure.sqlstate.as_str() {
            _ if failure.vendor_code.is_some_and(|code| REFUSALS.contains(&code)) => {
                (ErrorKind::Data, "change the table so that it takes these rows".into())
            }
            _ if failure.vendor_code == Some(QUOTA_EXCEEDED) => {
                (ErrorKind::Config, "raise the quota of the warehouse's resource monitor".into())
            }
            "42501" => (ErrorKind::Config, "grant the role that privilege".into()),
            "57P03" => (
                ErrorKind::Config,
                format!("name a warehouse that the role may use at {}", self.place),
            ),
            code => match code.get(..2).unwrap_or("08") {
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
