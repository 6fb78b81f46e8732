//! DuckDB, the one SQL engine.

use std::path::Path;
use std::sync::OnceLock;

use skippr_error::{Error, Result};

use crate::connection::{Connection, Failure};
use crate::library::Library;

static LIBRARY: Library = Library {
    title: "DuckDB",
    name: "duckdb",
    file: "libduckdb.so",
    python_package: "duckdb",
    variable: "SKIPPR_DUCKDB_LIBRARY",
    entry_point: b"duckdb_adbc_init",
    loaded: OnceLock::new(),
};

/// A database in memory, to which files can be attached.
///
/// What does not fit in memory goes to the folder `spill`, which is made if need be.
pub fn start_duckdb(spill: &Path) -> Result<Connection> {
    let failed = |failure: Failure| {
        Error::config("cannot start DuckDB").cause(failure.cause()).fix("use version 2.0 or later")
    };
    let mut duckdb = Connection::open(LIBRARY.driver()?, &[]).map_err(failed)?;
    let spill = format!("temp_directory = {}", literal(&spill.to_string_lossy()));
    // Nothing is fetched from the network unless a person's own SQL asks for it.
    for setting in ["autoinstall_known_extensions = false", "TimeZone = 'UTC'", &spill] {
        duckdb.texts(&format!("SET {setting}"), &[]).map_err(failed)?;
    }
    Ok(duckdb)
}

/// Text, for the few places in DuckDB's SQL that take no parameter.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
