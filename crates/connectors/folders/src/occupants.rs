//! What lies in a table's folder before a one-off load, whoever has put it there.

use arrow_schema::FieldRef;
use skippr_columnar::parquet::Footer;
use skippr_connector::{Load, ONE_OFF_LABEL, has_rows_already};
use skippr_error::{Error, Result};
use skippr_wal::Replaced;

use crate::layout::LoadFile;

/// In a bucket each takes three requests.
const FILES_FOR_COLUMNS: usize = 100;

/// Takes a file's path below the folder.
type ReadFooter<'a> = dyn Fn(&str) -> Result<Footer> + 'a;

/// The files that a reader of the folder takes for rows, by their paths below it.
pub struct Occupants(Vec<String>);

impl Occupants {
    /// Takes paths with their sizes. It leaves out empty files, and those that readers skip by convention, such as `_SUCCESS`.
    pub fn among(files: impl IntoIterator<Item = (String, u64)>) -> Self {
        let is_skipped = |name: &str| name.starts_with(['.', '_']) && !name.contains('=');
        let has_rows =
            |(path, bytes): &(String, u64)| *bytes > 0 && !path.split('/').any(is_skipped);
        Self(files.into_iter().filter(has_rows).map(|(path, _)| path).collect())
    }

    pub fn has_rows(&self) -> bool {
        !self.0.is_empty()
    }

    /// See [`Sink::count_up_to`](skippr_connector::Sink::count_up_to).
    pub fn count_rows(&self, most: u64, footer: &ReadFooter) -> Result<u64> {
        self.parquet_files().try_fold(0, |rows, path| {
            Ok(if rows >= most { rows } else { rows + footer(path)?.rows() })
        })
    }

    /// See [`Sink::file_columns`](skippr_connector::Sink::file_columns).
    pub fn columns(&self, footer: &ReadFooter) -> Result<Vec<FieldRef>> {
        let mut columns: Vec<FieldRef> = Vec::new();
        for path in self.parquet_files().take(FILES_FOR_COLUMNS) {
            let file_schema = footer(path)?.columns();
            let new = file_schema.fields().iter().filter(|column| !columns.contains(column));
            columns.extend(Vec::from_iter(new.cloned()));
        }
        Ok(columns)
    }

    fn parquet_files(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter(|path| path.ends_with(".parquet"))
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
        match self.0.iter().find(|path| !is_one_off(path)) {
            Some(path) => Err(Error::data(format!("the rows of {place} were not replaced"))
                .cause(format!(
                    "it has files that a pipeline or another program wrote, such as {path}"
                ))
                .fix("delete them if they may go, or name another table with --table")),
            None => Ok(self.0),
        }
    }
}
