//! The server's errors, by what has to happen next.

use mysql::DriverError;
use skippr_connector::server_timeout;
use skippr_error::{Error, ErrorKind};
use skippr_watchdog::locked;

pub(crate) const NO_SUCH_DATABASE: u16 = 1049;
pub(crate) const NO_SUCH_TABLE: u16 = 1146;
pub(crate) const LOCK_WAIT_TIMEOUT: u16 = 1205;
pub(crate) const CANNOT_READ_BINLOG: u16 = 1236;
pub(crate) const TABLE_HAS_CHANGED: u16 = 1412;
const DENIED: [u16; 6] = [1044, 1045, 1142, 1143, 1227, 1370];
/// The server lacks room or connections, has killed the statement, or has seen its table change.
const PASSING: [u16; 17] = [
    1021, 1037, 1038, 1040, 1041, 1114, 1135, 1203, 1226, 1236, 1412, 1615, 1927, 3024, 3169, 4031,
    4052,
];

/// The server's number for the error, if it is the server's.
pub(crate) fn code(error: &mysql::Error) -> Option<u16> {
    match error {
        mysql::Error::MySqlError(said) => Some(said.code),
        _ => None,
    }
}

pub(crate) fn is_denied(error: &mysql::Error) -> bool {
    code(error).is_some_and(|code| DENIED.contains(&code))
}

#[derive(Clone)]
pub(crate) struct Errors {
    pub address: String,
    /// Where its settings stand.
    pub place: String,
}

impl Errors {
    pub fn server(&self) -> String {
        format!("MySQL at {}", self.address)
    }

    pub fn of_login(&self, error: &mysql::Error) -> Error {
        let (place, cause) = (&self.place, cause_of(error));
        let tls = || {
            format!(
                "check the host, sslmode and sslrootcert at {place}; a certificate that is verified must also name the host"
            )
        };
        let fix = match (code(error), error) {
            (Some(1045 | 1130 | 1698 | 1862 | 3118 | 4151), _) => {
                Some(format!("check the user, the password and sslmode at {place}"))
            }
            (Some(1044 | NO_SUCH_DATABASE), _) => {
                Some(format!("correct the database at {place}, or grant this user SELECT on it"))
            }
            (Some(3159), _)
            | (_, mysql::Error::TlsError(_))
            | (_, mysql::Error::DriverError(DriverError::TlsNotSupported)) => Some(tls()),
            (None, _) if cause.contains("certificate") => Some(tls()),
            (
                _,
                mysql::Error::DriverError(
                    DriverError::UnknownAuthPlugin(_)
                    | DriverError::CleartextPluginDisabled
                    | DriverError::OldMysqlPasswordDisabled,
                ),
            ) => Some("use a login with caching_sha2_password or mysql_native_password".into()),
            _ => None,
        };
        let kind = if fix.is_some() { ErrorKind::Config } else { ErrorKind::Retry };
        let usual = format!("check that the server is running, and the host and port at {place}");
        Error::new(kind, format!("cannot reach {}", self.server()))
            .cause(cause)
            .fix(fix.unwrap_or(usual))
    }

    pub fn of_statement(&self, error: &mysql::Error) -> Error {
        let failure = |kind, fix: &str| {
            Error::new(kind, format!("a statement failed in {}", self.server()))
                .cause(cause_of(error))
                .fix(fix)
        };
        let passing = || failure(ErrorKind::Retry, "check the server, and run the command again");
        let mysql::Error::MySqlError(said) = error else { return passing() };
        let class = said.state.get(..2).unwrap_or_default();
        match said.code {
            LOCK_WAIT_TIMEOUT => locked(&self.server()),
            code if PASSING.contains(&code) || ["08", "40", "70"].contains(&class) => passing(),
            _ if is_denied(error) => failure(ErrorKind::Config, "grant this user that privilege"),
            // These name only objects.
            _ if class == "42" => failure(ErrorKind::Config, "correct the query or the name"),
            code => failure(ErrorKind::Config, "correct the query or the name")
                .quoting_input(format!("error {code}")),
        }
    }
}

/// The library's own text wraps each error in the name of its variant.
fn cause_of(error: &mysql::Error) -> String {
    match error {
        mysql::Error::MySqlError(said) => said.message.clone(),
        mysql::Error::IoError(cause) => cause.to_string(),
        // This is how the system says that a socket's timeout has passed.
        mysql::Error::CodecError(cause)
            if cause.to_string().contains("temporarily unavailable") =>
        {
            format!("it has not answered for {} s", server_timeout().as_secs())
        }
        mysql::Error::CodecError(cause) => cause.to_string(),
        mysql::Error::DriverError(cause) => cause.to_string(),
        mysql::Error::TlsError(cause) => cause.to_string(),
        _ => "its answer was not understood".into(),
    }
}
