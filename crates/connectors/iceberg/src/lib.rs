//! The `Iceberg` sink: tables of format version 2, with position deletes.

pub mod catalog;
mod config;
pub mod storage;

pub use config::SinkConfig;
