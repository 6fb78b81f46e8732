//! The server's errors, by what has to happen next.

use std::error::Error as _;

use skippr_error::{Error, ErrorKind};
use skippr_watchdog::locked;

#[derive(Clone)]
pub(crate) struct Errors {
    pub address: String,
    /// Where its settings stand.
    pub place: String,
}

impl Errors {
    pub fn server(&self) -> String {
        format!("Postgres at {}", self.address)
    }

    pub fn of_login(&self, error: &tokio_postgres::Error) -> Error {
        let (place, cause) = (&self.place, cause_of(error));
        let (kind, fix) = match error.code().map(|code| code.code()) {
            Some("28P01") => {
                (ErrorKind::Config, format!("check the user and the password at {place}"))
            }
            Some("28000") => (
                ErrorKind::Config,
                format!("check the user and sslmode at {place} against the server's pg_hba.conf"),
            ),
            Some("3D000") => {
                (ErrorKind::Config, format!("create the database, or correct it at {place}"))
            }
            Some("42501") => (ErrorKind::Config, "grant this user CONNECT on the database".into()),
            None if cause.contains("password missing") => {
                (ErrorKind::Config, format!("add `password: ${{NAME}}` at {place}"))
            }
            None if cause.contains("channel binding") => (
                ErrorKind::Config,
                format!(
                    "channel binding needs TLS and SCRAM on the server; or take it out at {place}"
                ),
            ),
            None if cause.contains("certificate") || cause.contains("does not support TLS") => (
                ErrorKind::Config,
                format!(
                    "check the host and the TLS settings at {place}: sslmode and sslrootcert, or in Skiff ca_cert"
                ),
            ),
            _ => (
                ErrorKind::Retry,
                format!("check that the server is running, and the host and port at {place}"),
            ),
        };
        Error::new(kind, format!("cannot reach Postgres at {}", self.address)).cause(cause).fix(fix)
    }

    pub fn of_replication_login(&self, error: &tokio_postgres::Error) -> Error {
        match error.code().map(|code| code.code()) {
            Some("42501") => self
                .of_login(error)
                .fix("run `skipprd doctor`, which prints the SQL that lets this role replicate"),
            Some("53300") => self
                .of_login(error)
                .fix("raise max_wal_senders and restart the server; a copy takes a second sender"),
            _ => self.of_login(error),
        }
    }

    /// Goes by the class of the SQLSTATE.
    pub fn of_statement(&self, error: &tokio_postgres::Error) -> Error {
        let code = error.code().map_or("08000", |code| code.code());
        if code == "55P03" {
            return locked(&self.server());
        }
        let (kind, fix) = match code.get(..2).unwrap_or_default() {
            // A bad value, a constraint, a size limit, a view's check or a trigger.
            "22" | "23" | "54" | "44" | "P0" => {
                (ErrorKind::Data, "change the table so that it takes these rows")
            }
            "08" | "40" | "53" | "55" | "57" | "58" => {
                (ErrorKind::Retry, "check the server, and run the command again")
            }
            _ if code == "42501" => {
                (ErrorKind::Config, "grant this user that privilege, or make it the table's owner")
            }
            _ => {
                (ErrorKind::Config, "correct the database or the config, and run the command again")
            }
        };
        let failure =
            Error::new(kind, format!("a statement failed in Postgres at {}", self.address))
                .cause(cause_of(error))
                .fix(fix);
        if may_quote_a_value(error) {
            failure.quoting_input(format!("SQLSTATE {code}"))
        } else {
            failure
        }
    }
}

/// The messages of the listed classes name only objects, unless a user's function has raised them.
fn may_quote_a_value(error: &tokio_postgres::Error) -> bool {
    const CLASSES: [&str; 11] = ["08", "0A", "23", "25", "3F", "40", "42", "53", "55", "57", "58"];
    error.as_db_error().is_some_and(|said| {
        said.routine() == Some("exec_stmt_raise")
            || !CLASSES.iter().any(|class| said.code().code().starts_with(class))
    })
}

/// Leaves out the server's detail, which quotes whole rows.
fn cause_of(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(said), _) => said.message().into(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}
