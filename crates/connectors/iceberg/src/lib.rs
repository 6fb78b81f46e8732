//! The `Iceberg` sink: tables of format version 2, with position deletes.

pub mod catalog;
pub mod storage;
