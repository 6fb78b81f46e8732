//! The `Iceberg` sink: tables of format version 2, with position deletes.
//!
//! Apache's library parses and writes the metadata. A load is a `table::Transaction` that `delivery`
//! fills and commits to a `catalog`. A `merge` finds its rows by the `index`, and `upkeep` follows.

mod catalog;
mod config;
mod delivery;
mod errors;
mod index;
mod layout;
mod ledger;
mod merge;
mod parquet;
mod partitions;
mod replacement;
mod schema;
mod sink;
mod storage;
mod table;
mod upkeep;

pub use config::SinkConfig;
