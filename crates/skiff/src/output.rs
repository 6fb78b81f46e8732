//! The folder in which a new file is built, and the one step that puts it in place.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use skippr_drivers::{Connection, Failure, literal, start_duckdb};
use skippr_error::{Context, Error, ErrorKind, Result};
use skippr_wal::disk;

/// DuckDB's share of memory. What does not fit goes to disk.
const MEMORY: &str = "SET memory_limit = '240MB'";

/// It goes when this is dropped. What a killed run leaves, the next clears.
pub(crate) struct BuildFolder {
    pub folder: PathBuf,
    _lock: File,
}

impl BuildFolder {
    /// Beside `output`, so that the last step is a rename. Only one process can have it.
    pub fn beside(output: &Path) -> Result<Self> {
        let name = output.file_name().unwrap_or_default().to_string_lossy();
        let folder = output.with_file_name(format!(".{name}.building"));
        let failure = || format!("cannot write to {}", folder.display());
        disk::create_folder(&folder).context(failure)?;
        let (lock, found) = File::open(&folder)
            .and_then(|lock| Ok((lock, fs::symlink_metadata(&folder)?)))
            .context(failure)?;
        let is_same =
            |metadata: fs::Metadata| metadata.ino() == found.ino() && metadata.nlink() > 0;
        if lock.try_lock().is_err() || !lock.metadata().is_ok_and(is_same) {
            return Err(Error::new(ErrorKind::Busy, format!("another refresh is building {name}"))
                .fix("wait for it to finish"));
        }
        for name in disk::names_in(&folder).context(failure)? {
            fs::remove_file(folder.join(&name))
                .or_else(|_| fs::remove_dir_all(folder.join(&name)))
                .context(failure)?;
        }
        Ok(Self { folder, _lock: lock })
    }

    pub fn temporary() -> Result<Self> {
        let made = skippr_wal::private::temporary_folder("skiff-").map(tempfile::TempDir::keep);
        made.and_then(|folder| Ok(Self { _lock: File::open(&folder)?, folder }))
            .context(|| "cannot make a temporary folder")
    }

    pub fn new_file(&self) -> PathBuf {
        self.folder.join("new.duckdb")
    }

    pub fn duckdb(&self) -> Result<DuckDbConnection> {
        let mut duck = DuckDbConnection(start_duckdb(&self.folder.join("spill"))?);
        duck.run(MEMORY, &[]).map(|_| duck)
    }

    /// DuckDB with the new file as its database. If that is made now, `is_portable` lets DuckDB 1 open it.
    pub fn builder(&self, is_portable: bool) -> Result<DuckDbConnection> {
        let options = if is_portable { "(STORAGE_VERSION 'v1.2.0')" } else { "" };
        let mut duck = self.duckdb()?;
        duck.run(
            &format!(
                "ATTACH {} AS skiff_new {options}",
                literal(&self.new_file().to_string_lossy())
            ),
            &[],
        )?;
        duck.run("USE skiff_new", &[]).map(|_| duck)
    }

    /// A program that has the file open for writing keeps readers out, but not out of a copy.
    pub fn attach(&self, duck: &mut DuckDbConnection, file: &Path, name: &str) -> Result<()> {
        let mut attach = |path: &Path| {
            duck.run(
                &format!(
                    "ATTACH {} AS {name} (TYPE duckdb, READ_ONLY)",
                    literal(&path.to_string_lossy())
                ),
                &[],
            )
        };
        let attached = match attach(file) {
            Err(error) if error.summary().contains("Could not set lock") => {
                let copy = self.folder.join(format!("{name}.duckdb"));
                fs::copy(file, &copy)
                    .context(|| format!("cannot copy {}", file.display()))
                    .and_then(|_| attach(&copy))
            }
            attached => attached,
        };
        attached.map(drop).map_err(|error| {
            Error { what: format!("cannot open {}", file.display()), ..error }
                .fix("if it is damaged, delete it and refresh")
        })
    }

    pub fn publish(&self, output: &Path) -> Result<()> {
        refuse_open_changes(output)?;
        let publish = || -> io::Result<()> {
            let file = File::open(self.new_file())?;
            fs::metadata(output)
                .into_iter()
                .try_for_each(|old| file.set_permissions(old.permissions()))?;
            disk::publish(&file, &self.new_file(), output)
        };
        publish().context(|| format!("cannot replace {}", output.display()))
    }
}

impl Drop for BuildFolder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// DuckDB would apply that log to the new file.
pub(crate) fn refuse_open_changes(output: &Path) -> Result<()> {
    let log = output.with_extension("duckdb.wal");
    if fs::metadata(&log).is_ok_and(|metadata| metadata.len() > 0) {
        return Err(Error::new(
            ErrorKind::Busy,
            format!("{} holds someone's changes to the output", log.display()),
        )
        .fix("close the program that made them, or delete that file; open the output read-only"));
    }
    Ok(())
}

pub(crate) struct DuckDbConnection(pub Connection);

impl DuckDbConnection {
    pub fn run(&mut self, sql: &str, texts: &[&str]) -> Result<Vec<Vec<String>>> {
        self.0.texts(sql, texts).map_err(failed)
    }

    /// For a step that cannot go to disk.
    pub fn lift_memory_limit(&mut self) -> Result<()> {
        self.run("RESET memory_limit", &[]).map(drop)
    }
}

pub(crate) fn failed(failure: Failure) -> Error {
    let cause = failure.cause().to_string();
    let fix = if cause.contains("Conversion Error") {
        "cast that column to text in its query"
    } else {
        "remove the cause, such as a full disk, and run the command again"
    };
    Error::data("DuckDB has failed").cause(cause).fix(fix)
}

pub(crate) fn is_out_of_memory<T>(outcome: &Result<T>) -> bool {
    outcome.as_ref().is_err_and(|error| error.summary().contains("Out of Memory"))
}
