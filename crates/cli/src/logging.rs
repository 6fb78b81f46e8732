//! Logs: to a file per day for `discover` and `sync`, and with `--log` to stderr too.
//!
//! Files are rotated here because `flexi_logger` cannot create them private, and limits either their
//! number or their age, but not both.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use chrono::{NaiveDate, SecondsFormat, Utc};
use log::{LevelFilter, Metadata, Record};
use skippr_wal::private;

use crate::terminal;

const FILE_BYTES: u64 = 16 << 20;
const KEPT_DAYS: i64 = 14;

static FOLDER: OnceLock<PathBuf> = OnceLock::new();

struct Logger {
    on_stderr: LevelFilter,
}

pub fn start(on_stderr: Option<LevelFilter>) {
    let on_stderr = on_stderr.unwrap_or(LevelFilter::Off);
    if log::set_boxed_logger(Box::new(Logger { on_stderr })).is_ok() {
        log::set_max_level(on_stderr.max(LevelFilter::Info));
    }
}

/// A log that cannot be written must not stop a load, so failures here pass.
pub fn also_to(folder: PathBuf) {
    if private::create_folder(&folder).is_ok() {
        // A folder that was there may hold other programs' logs, so only our files are changed.
        log_files(&folder).for_each(|(path, _)| private::restrict(&path));
        FOLDER.get_or_init(|| folder);
    }
}

impl log::Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("skippr")
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let now = Utc::now();
        let time = now.to_rfc3339_opts(SecondsFormat::Millis, true);
        let line = format!("{time} {:<5} {}", record.level(), record.args());
        if record.level() <= self.on_stderr {
            terminal::note(&line);
        }
        if let Some(folder) = FOLDER.get() {
            let _ = append(folder, now.date_naive(), &format!("{}\n", terminal::printable(&line)));
        }
    }

    fn flush(&self) {}
}

/// A day's file that is full takes the place of that day's `.1`. A new day's clears the old days'.
fn append(folder: &Path, day: NaiveDate, line: &str) -> io::Result<()> {
    let path = folder.join(format!("skipprd.{day}.log"));
    match fs::metadata(&path) {
        Ok(file) if file.len() >= FILE_BYTES => {
            fs::rename(&path, folder.join(format!("skipprd.{day}.1.log")))?
        }
        Ok(_) => {}
        Err(_) => {
            let is_old = |(_, written): &(_, NaiveDate)| (day - *written).num_days() >= KEPT_DAYS;
            log_files(folder).filter(is_old).for_each(|(old, _)| drop(fs::remove_file(old)));
        }
    }
    private::file_options().append(true).create(true).open(path)?.write_all(line.as_bytes())
}

/// Our files in the folder, each with its day.
fn log_files(folder: &Path) -> impl Iterator<Item = (PathBuf, NaiveDate)> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| {
        let name = entry.file_name();
        let day = name.to_str()?.strip_prefix("skipprd.")?.strip_suffix(".log")?;
        Some((entry.path(), day.trim_end_matches(".1").parse().ok()?))
    })
}
