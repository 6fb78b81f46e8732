//! Database libraries that load at run time, through ADBC. A binary without them still syncs files.

mod duckdb;
mod library;

pub use duckdb::{DuckDb, Failure, literal, quote};
