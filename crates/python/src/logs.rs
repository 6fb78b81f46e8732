//! Keeps log lines until Python takes them for `logging`.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use log::{Level, LevelFilter, Metadata, Record};
use pyo3::prelude::*;

const KEPT_LINES: usize = 10_000;

/// Each with Python's number for its level.
static LINES: Mutex<VecDeque<(u8, String)>> = Mutex::new(VecDeque::new());

struct BufferingLogger;

pub fn start() {
    if log::set_logger(&BufferingLogger).is_ok() {
        log::set_max_level(LevelFilter::Debug);
    }
}

#[pyfunction]
pub fn take_logs() -> Vec<(u8, String)> {
    LINES.lock().unwrap_or_else(PoisonError::into_inner).drain(..).collect()
}

impl log::Log for BufferingLogger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("skippr")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let level = match record.level() {
                Level::Error => 40,
                Level::Warn => 30,
                Level::Info => 20,
                Level::Debug | Level::Trace => 10,
            };
            let mut lines = LINES.lock().unwrap_or_else(PoisonError::into_inner);
            if lines.len() == KEPT_LINES {
                lines.pop_front();
            }
            lines.push_back((level, record.args().to_string()));
        }
    }

    fn flush(&self) {}
}
