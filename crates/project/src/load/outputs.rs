//! The two files that `load` writes itself: a destination that is one file, and the rejected records.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use skippr_columnar::arrow::{Columns, conform};
use skippr_columnar::parquet::stitch;
use skippr_engine::{Dataset, LetterChoice, Pipeline, Reporter, export_letters};
use skippr_error::{Context, Error, Result};
use skippr_export::FileFormat;
use skippr_schema::names::path_component;
use skippr_wal::{TableId, WorkFolder, disk};

pub(super) const REJECTED_ENDING: &str = ".rejected.jsonl";

pub(super) struct SingleFile<'a> {
    pub path: &'a Path,
    /// As the user wrote it.
    pub name: &'a str,
    pub format: FileFormat,
    pub may_replace: bool,
}

impl SingleFile<'_> {
    pub fn check(&self) -> Result<()> {
        if !self.may_replace && self.path.metadata().is_ok_and(|found| found.len() > 0) {
            return Err(Error::data(format!(
                "{} is there already, so nothing was loaded",
                self.name
            ))
            .fix("add --mode replace to write over it, or name another file"));
        }
        disk::check_writable(self.path.parent().unwrap_or(self.path)).context(|| self.failure())
    }

    fn failure(&self) -> String {
        format!("cannot write {}", self.name)
    }

    /// Writes the rows that the pipeline's WAL holds. The file appears whole, or not at all.
    pub fn write(&self, pipeline: &Pipeline, reporter: &Reporter) -> Result<()> {
        let dataset = Dataset::open(pipeline)?;
        let [namespace] = dataset.namespaces()[..] else {
            return Err(Error::data(format!(
                "{} can hold one table, so nothing was loaded",
                self.name
            ))
            .cause(format!("the source has several: {}", dataset.namespaces().join(", ")))
            .fix("name a folder or a database; or choose one, with --sheets or, of a database, --table"));
        };
        let rows = dataset.rows(&TableId::Rows(namespace.into()), reporter)?;
        let Columns { stored, arrow: columns, .. } = Columns::of(rows.schema);
        // A link stays a link.
        let path = fs::canonicalize(self.path).unwrap_or_else(|_| self.path.into());
        let folder = path.parent().unwrap_or(&path);
        let work = disk::create_folder(folder).and_then(|()| WorkFolder::new_in(folder));
        let work = work.context(|| self.failure())?;
        let aside = work.path().join("new");
        let write = || {
            let file = File::create(&aside)?;
            match rows.parquet_files.filter(|_| self.format == FileFormat::Parquet) {
                Some(paths) => {
                    let parts: io::Result<Vec<File>> = paths.iter().map(File::open).collect();
                    stitch(&parts?, &columns, &file)?
                }
                None => {
                    let batches = rows.batches.map(|batch| {
                        conform(&batch.map_err(io::Error::other)?, &columns)
                            .map_err(io::Error::other)
                    });
                    self.format.write(&stored, batches, &file)?
                }
            }
            if let Ok(old) = path.metadata() {
                file.set_permissions(old.permissions())?;
            }
            Ok(file)
        };
        let file = write().context(|| self.failure())?;
        self.check()?;
        disk::publish(&file, &aside, &path).context(|| self.failure())
    }
}

/// Made when it is first written. It never takes the place of an earlier load's.
pub(super) struct RejectedFile {
    folder: PathBuf,
    table: String,
    pub path: Option<PathBuf>,
}

impl RejectedFile {
    pub fn new(folder: &Path, table: &str) -> Self {
        Self { folder: folder.into(), table: path_component(table), path: None }
    }

    /// Writes all of the pipeline's dead letters, as `deadletters export` does.
    pub fn write(&mut self, pipeline: &Pipeline, reporter: &Reporter) -> Result<()> {
        let failure = format!("cannot write the rejected records in {}", self.folder.display());
        let mut out = BufWriter::new(self.open().context(|| &failure)?);
        let mut write = |line: &str| writeln!(out, "{line}").context(|| &failure);
        export_letters(pipeline, &LetterChoice::default(), reporter, &mut write)?;
        out.flush().and_then(|()| out.get_ref().sync_all()).context(|| &failure)
    }

    fn open(&mut self) -> io::Result<File> {
        if let Some(path) = &self.path {
            return File::create(path);
        }
        disk::create_folder(&self.folder)?;
        let mut name = self.table.clone();
        for number in 2.. {
            let path = self.folder.join(format!("{name}{REJECTED_ENDING}"));
            match File::create_new(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                created => return created.inspect(|_| self.path = Some(path)),
            }
            name = format!("{}-{number}", self.table);
        }
        Err(io::ErrorKind::AlreadyExists.into())
    }
}
