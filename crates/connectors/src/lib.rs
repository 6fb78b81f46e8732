//! Sources and sinks, a folder per system, and the one place where a config becomes a pipeline.

mod athena;
pub mod database;
mod duckdb;
mod file;
mod kafka;
mod mssql;
mod postgres;
mod project;
mod query;
mod registry;
mod rename;
mod s3;
mod snowflake;
mod sql;
mod sqs;
mod state_names;
mod stdin;
mod stores;
mod watchdog;

pub use duckdb::column_type as duckdb_type;
pub use mssql::SqlServer;
pub use postgres::{PostgresServer, SslMode};
pub use project::{Overrides, Project, WalStorage};
pub use query::{Answer, Queries};
pub use registry::catalog;
pub use rename::{RenameRequest, Renamed};
pub use skippr_drivers::SNOWFLAKE_PROBES_OFF;
