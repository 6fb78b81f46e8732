//! Sources and sinks, a folder per system, and the one place where a config becomes a pipeline.

mod duckdb;
mod file;
mod postgres;
mod project;
mod query;
mod registry;
mod snowflake;
mod sql;
mod stdin;

pub use project::{Overrides, Project, WalStorage};
pub use query::{Answer, Queries};
pub use registry::catalog;
