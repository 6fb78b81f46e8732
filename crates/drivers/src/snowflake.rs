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

/// Unless the process began with this set to `true`, the driver asks the machine's metadata
/// services which cloud it is on, and tells Snowflake.
pub const SNOWFLAKE_PROBES_OFF: &str = "SNOWFLAKE_DISABLE_PLATFORM_DETECTION";

/// An option that is not the driver's own is a parameter of the session.
pub fn log_in_to_snowflake(
    options: &[(String, String)],
    explain: impl FnOnce(Failure) -> Error,
) -> Result<Connection> {
    if LIBRARY.loaded.get().is_none() && std::env::var_os(SNOWFLAKE_PROBES_OFF).is_none() {
        log::warn!(
            "Snowflake's driver asks this machine's metadata services which cloud it is on; \
             start the program with {SNOWFLAKE_PROBES_OFF}=true to stop that"
        );
    }
    Connection::open(LIBRARY.driver()?, options).map_err(explain)
}
