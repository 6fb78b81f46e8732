//! SQL Server's errors, by what has to happen next.

use std::time::Duration;

use mssql_tds::error::Error as TdsError;
use skippr_database::{Server, timed_out};
use skippr_error::{Error, ErrorKind};
use skippr_watchdog::locked;

use crate::names::bracketed;
use crate::reader::SqlServer;

/// What Microsoft's clients and Azure's manual take for transient, such as a failover or a limit
/// that was reached. To those we add a change of schema under a snapshot, a server's upgrade,
/// and a replica that is changing its role.
const TRANSIENT: [u32; 29] = [
    233, 615, 926, 976, 978, 983, 997, 1204, 1205, 3961, 4060, 4221, 10053, 10054, 10060, 10928,
    10929, 10936, 18401, 40143, 40197, 40501, 40540, 40613, 42108, 42109, 49918, 49919, 49920,
];
/// A database that does not exist gives the same error as one that is failing over.
const CANNOT_OPEN_DATABASE: u32 = 4060;
const LOGIN_FAILED: u32 = 18456;

/// A failure may come with several, as a login's does with its reason.
fn numbers_of(error: &TdsError) -> Vec<u32> {
    let TdsError::SqlServerError { diagnostics } = error else { return Vec::new() };
    diagnostics.errors.iter().map(|error| error.number).collect()
}

fn cause_of(error: &TdsError) -> String {
    let TdsError::SqlServerError { diagnostics } = error else { return error.to_string() };
    let each = diagnostics.errors.iter().map(|error| match error.line_number {
        Some(line @ 2..) => format!("{} (error {}, line {line})", error.message, error.number),
        _ => format!("{} (error {})", error.message, error.number),
    });
    each.collect::<Vec<_>>().join("; ")
}

impl SqlServer {
    pub(crate) fn explain_login(&self, error: &TdsError) -> Error {
        let (place, numbers) = (&self.place, numbers_of(error));
        let failure = self.unreachable(cause_of(error));
        if numbers.contains(&CANNOT_OPEN_DATABASE) {
            Error { kind: ErrorKind::Retry, ..failure }.fix(format!(
                "if it stays so, correct the database at {place}, or give this login access to it"
            ))
        } else if numbers.iter().any(|number| TRANSIENT.contains(number)) {
            Error { kind: ErrorKind::Retry, ..failure }.fix("run the command again")
        } else if numbers.contains(&LOGIN_FAILED) || cause_of(error).contains("Login failed") {
            Error { kind: ErrorKind::Config, ..failure }
                .fix(format!("check the user and the password at {place}"))
        } else {
            failure
        }
    }

    pub(crate) fn unreachable(&self, cause: String) -> Error {
        let (kind, fix) = if cause.to_lowercase().contains("certificate") {
            let fix = "use the host that its certificate names, and name its authority in ca_cert";
            (ErrorKind::Config, fix)
        } else {
            (ErrorKind::Retry, "check that the server is running, and the host and port")
        };
        Error::new(kind, format!("cannot reach {}", self.describe()))
            .cause(cause)
            .fix(format!("{fix} at {}", self.place))
    }

    pub(crate) fn explain(&self, error: &TdsError, timeout: Option<Duration>) -> Error {
        if matches!(error, TdsError::TimeoutError(_)) && timeout.is_some() {
            return timed_out(timeout);
        }
        let number = numbers_of(error).first().copied();
        let (kind, fix) = match number {
            Some(3952) => (
                ErrorKind::Config,
                format!(
                    "have its owner run ALTER DATABASE {} SET ALLOW_SNAPSHOT_ISOLATION ON, which \
                     makes writes keep row versions; or turn snapshot off. NOLOCK is no substitute",
                    bracketed(&self.database)
                ),
            ),
            Some(1222) => return locked(&self.describe()),
            Some(229 | 230) => (ErrorKind::Config, "grant this login SELECT on it".into()),
            Some(number) if !TRANSIENT.contains(&number) => {
                (ErrorKind::Config, "correct the query or the name".into())
            }
            _ => (ErrorKind::Retry, "check the server, and run the command again".into()),
        };
        let failure = Error::new(kind, format!("a query failed in {}", self.describe()))
            .cause(cause_of(error))
            .fix(fix);
        match number {
            // Syntax, unknown names, privileges, locks and snapshots: these quote no value.
            None | Some(102 | 156 | 207 | 208 | 229 | 230 | 1205 | 1222 | 3952 | 3961) => failure,
            Some(number) => failure.quoting_input(format!("error {number}")),
        }
    }
}
