//! Starting DuckDB takes longer than loading a small file, and a run looks into the database several
//! times before it writes. So a DuckDB that has only looked is kept for the next session.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use skippr_drivers::{Connection, literal, start_duckdb};
use skippr_error::Result;

/// At most one DuckDB, with no file attached.
#[derive(Clone, Default)]
pub(crate) struct Spare(Arc<Mutex<Option<Connection>>>);

impl Spare {
    /// As [`start_duckdb`].
    pub fn take_or_start(&self, spill: &Path) -> Result<Connection> {
        let spare = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        let respill = format!("SET temp_directory = {}", literal(&spill.to_string_lossy()));
        spare
            .and_then(|mut duckdb| duckdb.texts(&respill, &[]).is_ok().then_some(duckdb))
            .map_or_else(|| start_duckdb(spill), Ok)
    }

    /// Keeps it only once it has let go of the file, which other programs may be waiting for.
    pub fn keep(&self, mut duckdb: Connection) {
        let release = ["USE memory", "DETACH DATABASE IF EXISTS _skippr_file"];
        if release.iter().all(|sql| duckdb.texts(sql, &[]).is_ok()) {
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(duckdb);
        }
    }
}
