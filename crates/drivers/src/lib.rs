//! Database libraries that load at run time, through ADBC. A binary without them still syncs files.

mod connection;
mod duckdb;
mod library;
mod snowflake;

pub use connection::{Connection, Failure, quote};
pub use duckdb::{literal, start_duckdb};
pub use library::look_in_python;
pub use snowflake::{SNOWFLAKE_PROBES_OFF, log_in_to_snowflake};
