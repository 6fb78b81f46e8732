//! What lies in a table's folder before a one-off load, whoever has put it there.

use skippr_connector::{Load, ONE_OFF_LABEL, has_rows_already};
use skippr_error::{Error, Result};
use skippr_wal::Replaced;

use crate::layout::LoadFile;

/// The files that a reader of the folder takes for rows, by their paths below it, with their sizes.
pub struct Occupants(Vec<(String, u64)>);

impl Occupants {
    /// Leaves out empty files, and those that readers skip by convention, such as `_SUCCESS`.
    pub fn among(files: impl IntoIterator<Item = (String, u64)>) -> Self {
        let is_skipped = |name: &str| name.starts_with(['.', '_']) && !name.contains('=');
        let has_rows =
            |(path, bytes): &(String, u64)| *bytes > 0 && !path.split('/').any(is_skipped);
        Self(files.into_iter().filter(has_rows).collect())
    }

    pub fn has_rows(&self) -> bool {
        !self.0.is_empty()
    }

    /// The Parquet file that is cheapest to read the table's columns from.
    pub fn smallest_parquet(&self) -> Option<&str> {
        let parquet = self.0.iter().filter(|(path, _)| path.ends_with(".parquet"));
        parquet.min_by_key(|(_, bytes)| bytes).map(|(path, _)| &**path)
    }

    /// The files that go when `load` lands. It fails if the load must not touch the folder, which
    /// messages call `place`.
    pub fn displaced_by(
        self,
        load: &Load,
        must_be_empty: bool,
        place: &str,
    ) -> Result<Vec<String>> {
        if must_be_empty && self.has_rows() {
            return Err(has_rows_already(place));
        }
        if load.replaces() != Some(&Replaced::All) {
            return Ok(Vec::new());
        }
        let is_one_off = |path: &str| {
            LoadFile::parse(path).is_some_and(|file| file.loader().pipeline == ONE_OFF_LABEL)
        };
        match self.0.iter().find(|(path, _)| !is_one_off(path)) {
            Some((path, _)) => Err(Error::data(format!("the rows of {place} were not replaced"))
                .cause(format!(
                    "it has files that a pipeline or another program wrote, such as {path}"
                ))
                .fix("delete them if they may go, or name another table with --table")),
            None => Ok(self.0.into_iter().map(|(path, _)| path).collect()),
        }
    }
}
