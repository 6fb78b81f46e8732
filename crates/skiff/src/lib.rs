//! Skiff: reviewed queries into one DuckDB file, which is whole and checked or else not replaced.

mod checks;
mod extract;
mod init;
mod manifest;
mod output;
mod paths;
mod record;
mod refresh;
mod report;
mod section;
mod shape;
mod staged;

pub use init::init;
pub use record::{Build, CheckResult, TableResult};
pub use refresh::{check, refresh, status};
pub use report::Report;
