//! Apache's driver for Snowflake.

use std::sync::OnceLock;

use skippr_error::{Error, Result};

use crate::connection::{Connection, Failure};
use crate::library::Library;

static LIBRARY: Library = Library {
    title: "Snowflake",
    name: "snowflake",
    file: "libadbc_driver_snowflake.so",
    python_package: "adbc-driver-snowflake",
    variable: "SKIPPR_SNOWFLAKE_LIBRARY",
    entry_point: b"AdbcDriverSnowflakeInit",
    loaded: OnceLock::new(),
};

/// An option that is not the driver's own is a parameter of the session.
pub fn log_in_to_snowflake(
    options: &[(String, String)],
    explain: impl FnOnce(Failure) -> Error,
) -> Result<Connection> {
    Connection::open(LIBRARY.driver()?, options).map_err(explain)
}
