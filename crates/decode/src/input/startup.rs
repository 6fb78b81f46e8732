//! Logs of JSON that start with a few lines of plain text, which look like a table until the JSON comes.

use super::detect::{first_json_line, is_named};
use super::{ChunkReader, Ending};
use crate::chunk::{Chunk, Layout};
use crate::delimited::{self, Table};

/// Past this many lines, text is no longer taken for what a program prints as it starts.
const STARTUP_LINES: usize = 100;

impl ChunkReader {
    fn is_format_guessed(&self) -> bool {
        let options = &self.options;
        options.format.is_none()
            && options.delimiter.is_none()
            && options.header.is_none()
            && !is_named(&self.name, &["csv", "tsv"])
    }

    /// A log that was emptied under a writer who does not append starts with a hole of NULs.
    pub(super) fn pass_hole(&mut self) -> std::io::Result<()> {
        const SHORTEST: usize = 8;
        if self.offset > 0 || !self.peek()?.starts_with(&[0; SHORTEST]) {
            return Ok(());
        }
        while let hole @ 1.. = self.peek()?.iter().take_while(|&&byte| byte == 0).count() {
            self.take(hole);
        }
        self.body = self.offset;
        Ok(())
    }

    /// Holds back a short log that is no table, until it shows what it is.
    pub(super) fn waits_for_json(&mut self) -> bool {
        let is_candidate = self.exhausted
            && self.is_being_written.is_some()
            && self.is_format_guessed()
            && is_named(&self.name, &["log", "out"])
            && memchr::memchr_iter(b'\n', &self.buffer).count() <= STARTUP_LINES;
        let waits = is_candidate && !delimited::is_table(&self.buffer, &self.options);
        self.ending = if waits { Ending::HeldStart } else { self.ending };
        waits
    }

    /// Goes over to JSON where a line of it comes among the first `length` bytes of what was taken for
    /// a table. Returns the rows before that line, if there are any.
    pub(super) fn rows_before_json(&mut self, length: usize) -> Option<Chunk> {
        let Some(Layout::Delimited(table)) = &self.layout else { return None };
        let Table { dialect, header, .. } = &**table;
        if !self.is_format_guessed() {
            return None;
        }
        let at = first_json_line(&self.buffer).filter(|&at| at <= length)?;
        let rows = &self.buffer[..at];
        let line = self.line as usize + memchr::memchr_iter(b'\n', rows).count();
        let is_prose = header.len() == 1 || line <= STARTUP_LINES;
        if !is_prose || delimited::cut(rows, *dialect) < at {
            return None;
        }
        let rows = (at > 0).then(|| self.take(at));
        self.layout = Some(Layout::Json { in_array: false });
        rows
    }
}
