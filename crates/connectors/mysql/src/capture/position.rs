//! A place in the binary log is a file's number, in the upper 32 bits, and an offset in that file.

use skippr_database::capture::Position;
use skippr_error::{Error, Result};

use crate::connection::{Answer, Connection, Texts, first};
use crate::errors::code;

/// Where the first event of a file starts.
pub(super) const FILE_START: u64 = 4;
const SYNTAX_ERROR: u16 = 1064;

/// A huge transaction can take a file past 4 GiB. The server cannot be asked for such an offset, and
/// it starts a new file at once, so the offset counts as the end of its file.
pub(super) fn position(file: u64, offset: u64) -> Position {
    file << 32 | offset.min(u32::MAX.into())
}

pub(super) fn split(position: Position) -> (u64, u64) {
    (position >> 32, position & u64::from(u32::MAX))
}

pub(super) fn file_name(base: &str, file: u64) -> String {
    format!("{base}.{file:06}")
}

/// The base name and the number of a file such as `binlog.000012`.
pub(super) fn parse_file_name(name: &str) -> Option<(&str, u64)> {
    let (base, number) = name.rsplit_once('.')?;
    Some((base, number.parse::<u32>().ok()?.into()))
}

/// A file of the log, and an offset in it or its size.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct LogPlace {
    pub base: String,
    pub file: u64,
    pub offset: u64,
}

impl LogPlace {
    pub fn parse([name, offset]: [String; 2]) -> Result<Self> {
        let parsed = parse_file_name(&name).zip(offset.parse().ok());
        let ((base, file), offset) = parsed.ok_or_else(no_binlog)?;
        Ok(Self { base: base.into(), file, offset })
    }

    /// `None` if no stream can start here.
    pub fn exact(&self) -> Option<Position> {
        (self.offset < u32::MAX.into()).then(|| position(self.file, self.offset))
    }

    pub fn position(&self) -> Position {
        self.exact().unwrap_or(position(self.file + 1, FILE_START))
    }
}

pub(super) fn no_binlog() -> Error {
    Error::config("the server keeps no binary log")
        .fix("set `log_bin = binlog` under [mysqld] in its option file, and restart it")
}

impl Connection {
    /// One row of the file, the offset, and the databases that are and are not logged.
    pub(super) fn log_status(&mut self) -> Result<Answer<Texts>> {
        // MySQL has renamed this statement in 8.2, and has dropped the old name in 8.4.
        if !self.is_mariadb {
            match self.answer("SHOW BINARY LOG STATUS", None)? {
                Err(error) if code(&error) == Some(SYNTAX_ERROR) => {}
                answer => return Ok(answer),
            }
        }
        self.answer("SHOW MASTER STATUS", None)
    }

    pub(super) fn log_end(&mut self) -> Result<LogPlace> {
        let rows = self.log_status()?.map_err(|error| self.explain(&error))?;
        LogPlace::parse(first(rows.into_iter().next().unwrap_or_default()))
    }

    /// Each with its size, from the oldest.
    pub(super) fn log_files(&mut self) -> Result<Vec<LogPlace>> {
        self.rows("SHOW BINARY LOGS")?.into_iter().map(LogPlace::parse).collect()
    }
}
