//! Logs: to a file per day for `discover` and `sync`, and with `--log` to stderr too.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::OnceLock;

use chrono::{SecondsFormat, Utc};
use log::{LevelFilter, Metadata, Record};

use crate::terminal;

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
    if fs::create_dir_all(&folder).is_ok() {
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
            let path = folder.join(format!("skipprd.{}.log", now.date_naive()));
            let line = format!("{}\n", terminal::printable(&line));
            let file = File::options().append(true).create(true).open(path);
            let _ = file.and_then(|mut file| file.write_all(line.as_bytes()));
        }
    }

    fn flush(&self) {}
}
