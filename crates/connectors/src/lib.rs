//! Sources and sinks, a folder per system, and the one place where a config becomes a pipeline.

mod athena;
mod duckdb;
mod file;
mod postgres;
mod project;
mod query;
mod registry;
mod s3;
mod snowflake;
mod sql;
mod sqs;
mod stdin;
mod stores;

pub use project::{Overrides, Project, WalStorage};
pub use query::{Answer, Queries};
pub use registry::catalog;
