//! Cuts one input into chunks of whole records.

use std::io::{self, Read};
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3Default;

use super::detect::{self, Syntax};
use super::{Content, Guess, ReadError, Text};
use crate::chunk::{Chunk, Layout};
use crate::delimited::{self, Dialect, Sniffed, Table};
use crate::json::{self, Skipper, Tail};
use crate::options::{Limits, ReadOptions};
use crate::reject::{KEPT_START_BYTES, Reason};
use crate::xml::Cutter;

const HEAD_BYTES: usize = 64 << 10;

pub enum Step {
    Chunk(Chunk),
    /// The input answered `WouldBlock`, and no whole record is waiting.
    Idle,
    End,
}

/// How the input ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    #[default]
    Clean,
    /// In an unfinished JSON record, which was not read.
    HeldBack,
    /// Between two elements of a JSON array.
    OpenArray,
    /// In a delimited row with no line end, which starts at this offset and was read.
    OpenRow(u64),
}

pub struct ChunkReader {
    input: Text,
    name: String,
    pub(super) options: ReadOptions,
    pub(super) limits: Limits,
    pub(super) chunk_bytes: usize,
    may_grow: bool,
    /// Read but not yet handed out. Starts at `offset`.
    pub(super) buffer: Vec<u8>,
    pub(super) exhausted: bool,
    pub(super) layout: Option<Layout>,
    pub(super) offset: u64,
    pub(super) hasher: Xxh3Default,
    pub(super) ending: Ending,
    /// Where the first record may start, below any title and header.
    pub(super) body: u64,
    line: u64,
    oversized: Option<Oversized>,
    pub(super) xml: Option<Cutter>,
    pub(super) guesses: Vec<Guess>,
}

/// A record over the limit, while its rest is being passed over.
struct Oversized {
    start: Chunk,
    json: Skipper,
    quoted: bool,
}

impl ChunkReader {
    pub fn new(content: Content, name: &str, options: &ReadOptions, limits: &Limits) -> Self {
        Self {
            input: content.text,
            name: name.into(),
            options: options.clone(),
            limits: *limits,
            chunk_bytes: 512 << 10,
            may_grow: false,
            buffer: Vec::new(),
            exhausted: false,
            layout: content.is_typed.then_some(Layout::Typed),
            offset: 0,
            hasher: Xxh3Default::new(),
            ending: Ending::Clean,
            body: 0,
            // A typed input's sample is line 0, so that its lines are its rows.
            line: u64::from(!content.is_typed),
            oversized: None,
            xml: None,
            guesses: Vec::new(),
        }
    }

    /// Makes chunks no larger than this, unless one record is.
    #[must_use]
    pub fn chunks_up_to(mut self, bytes: usize) -> Self {
        self.chunk_bytes = self.chunk_bytes.min(bytes.max(1));
        self
    }

    /// An input that may grow has an unfinished last record held back, not rejected.
    #[must_use]
    pub fn may_grow(mut self, may_grow: bool) -> Self {
        self.may_grow = may_grow;
        self
    }

    pub fn step(&mut self) -> Result<Step, ReadError> {
        let step = self.next_step()?;
        // The header of a file that was resumed has not been checked yet.
        if let Step::Chunk(Chunk { layout: Layout::Delimited(table), .. }) = &step {
            self.options.check_header(table)?;
        }
        Ok(step)
    }

    fn next_step(&mut self) -> Result<Step, ReadError> {
        if self.layout.is_none() && !self.sniff(None)? {
            return Ok(if self.exhausted { Step::End } else { Step::Idle });
        }
        if self.xml.is_some() {
            return self.step_xml(u64::MAX);
        }
        let mut wanted = self.chunk_bytes;
        loop {
            let idle = !self.fill(wanted)?;
            if self.oversized.is_some() {
                if let Some(reject) = self.pass_oversized() {
                    return Ok(Step::Chunk(reject));
                }
            } else if self.exhausted && self.buffer.len() <= wanted {
                return Ok(self.last_chunk().map_or(Step::End, Step::Chunk));
            } else if let Some(chunk) = self.cut(wanted.min(self.buffer.len()), idle) {
                return Ok(Step::Chunk(chunk));
            } else if wanted.min(self.buffer.len()) > self.limits.record_bytes + HEAD_BYTES {
                self.begin_oversized();
                wanted = self.chunk_bytes;
            } else {
                wanted = (wanted * 2).min(self.limits.record_bytes + HEAD_BYTES + 1);
            }
            if idle && self.buffer.len() < wanted {
                return Ok(Step::Idle);
            }
        }
    }

    /// What was guessed of the input's layout since the last call, for a person to check.
    pub fn take_guesses(&mut self) -> impl Iterator<Item = Guess> {
        self.guesses
            .drain(..)
            .map(|guess| Guess { warning: format!("{} {}", self.name, guess.warning), ..guess })
    }

    /// Gives up on the input. What was read of an unfinished record comes back as a reject.
    pub fn abandon(&mut self) -> Option<Chunk> {
        if let Some(record) = self.oversized.take() {
            return Some(record.start);
        }
        let is_gap = self.buffer.iter().all(|b| b.is_ascii_whitespace() || b",]".contains(b));
        (!is_gap).then(|| self.reject_rest())
    }

    /// Reads until `wanted` bytes are buffered or the input ends. False if the input went idle.
    pub(super) fn fill(&mut self, wanted: usize) -> io::Result<bool> {
        let missing = wanted.saturating_sub(self.buffer.len());
        if self.exhausted || missing == 0 {
            return Ok(true);
        }
        self.buffer.reserve_exact(missing);
        match (&mut self.input).take(missing as u64).read_to_end(&mut self.buffer) {
            Ok(read) => self.exhausted = read < missing,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    /// Settles the layout and passes the header. False if there is too little text to tell.
    pub(super) fn sniff(&mut self, saved: Option<Dialect>) -> Result<bool, ReadError> {
        let mut wanted = HEAD_BYTES;
        loop {
            let idle = !self.fill(wanted)?;
            let head = &self.buffer[..];
            let has_a_line = head.trim_ascii_start().contains(&b'\n');
            if (idle && !has_a_line) || (self.exhausted && head.trim_ascii().is_empty()) {
                return Ok(false);
            }
            let detected = || detect::syntax(head, &self.name, self.options.format);
            match saved.map_or_else(detected, |_| Ok(Syntax::Delimited))? {
                Syntax::Json => self.layout = Some(Layout::Json { in_array: false }),
                Syntax::Xml => self.begin_xml(),
                // All that a stream has sent so far may be an opening tag.
                Syntax::Delimited if idle && head.starts_with(b"<") && head.len() < 1024 => {
                    return Ok(false);
                }
                Syntax::Delimited => {}
            }
            if self.layout.is_some() {
                return Ok(true);
            }
            let head = &self.buffer[..];
            if let Some(Sniffed { table, body, guesses }) =
                delimited::sniff(head, self.exhausted, &self.options, saved)?
            {
                // A header with no line end may itself still grow, and has no rows to lose.
                if body > head.len() {
                    return Ok(false);
                }
                self.layout = Some(Layout::Delimited(Arc::new(table)));
                self.guesses = guesses;
                self.take(body);
                self.body = self.offset;
                return Ok(true);
            }
            if idle || self.exhausted {
                return Ok(false);
            }
            if wanted > self.limits.record_bytes {
                let cause = "its first line is over limits.record_bytes".into();
                return Err(ReadError::Refused { cause, fix: "check that it is a table".into() });
            }
            wanted *= 2;
        }
    }

    /// The whole records in the first `length` bytes, which more will follow.
    fn cut(&mut self, length: usize, idle: bool) -> Option<Chunk> {
        let text = &self.buffer[..length];
        let (end, next) = match self.layout.as_ref()? {
            &Layout::Json { in_array } => {
                let cut = match idle {
                    true => json::cut_last(text, in_array, true, &self.limits).0,
                    false => json::cut(text, in_array, &self.limits),
                };
                (cut.end, Layout::Json { in_array: cut.in_array })
            }
            Layout::Delimited(table) => {
                let give_up =
                    |rest: &[u8]| length > self.limits.record_bytes && table.row_follows(rest);
                (delimited::cut(text, table.dialect, give_up), Layout::Delimited(table.clone()))
            }
            Layout::Typed => (memchr::memrchr(b'\n', text).map_or(0, |end| end + 1), Layout::Typed),
            Layout::Xml(_) | Layout::Batch { .. } | Layout::Rejected(_) => return None,
        };
        let chunk = (end > 0).then(|| self.take(end))?;
        self.layout = Some(next);
        Some(chunk)
    }

    fn last_chunk(&mut self) -> Option<Chunk> {
        match self.layout.clone()? {
            Layout::Json { in_array } => self.last_json(in_array),
            Layout::Delimited(table) => self.last_rows(&table),
            Layout::Typed => self.cut(self.buffer.len(), false),
            Layout::Xml(_) | Layout::Batch { .. } | Layout::Rejected(_) => None,
        }
    }

    /// Stops at the end of the last record, so that an array can gain elements as lines can.
    fn last_json(&mut self, in_array: bool) -> Option<Chunk> {
        let (cut, tail) = json::cut_last(&self.buffer, in_array, false, &self.limits);
        if tail == Tail::OpenRecord && !self.may_grow && cut.end == 0 {
            return Some(self.reject_rest());
        }
        self.ending = match tail {
            Tail::OpenRecord if self.may_grow => Ending::HeldBack,
            Tail::OpenArray => Ending::OpenArray,
            _ => Ending::Clean,
        };
        let chunk = (cut.end > 0).then(|| self.take(cut.end))?;
        self.layout = Some(Layout::Json { in_array: cut.in_array });
        Some(chunk)
    }

    fn last_rows(&mut self, table: &Table) -> Option<Chunk> {
        let (length, dialect) = (self.buffer.len(), table.dialect);
        let rows_end = delimited::cut(&self.buffer, dialect, |rest| table.row_follows(rest));
        let open_row = &self.buffer[rows_end..];
        let spans_lines = dialect.line_end(open_row, 0) < open_row.len();
        let is_unclosed = spans_lines && dialect.row(open_row, 0, |_| {}).is_err();
        if is_unclosed && rows_end > 0 {
            return Some(self.take(rows_end));
        }
        if rows_end < length {
            self.ending = Ending::OpenRow(self.offset + rows_end as u64);
        }
        match is_unclosed {
            true => Some(self.reject_rest()),
            false => (length > 0).then(|| self.take(length)),
        }
    }

    /// Keeps the start of a record that is over the limit, and begins to pass over it.
    fn begin_oversized(&mut self) {
        let is_gap = |byte: &&u8| byte.is_ascii_whitespace() || b",[".contains(byte);
        if let Some(Layout::Json { in_array }) = &mut self.layout {
            let gap = self.buffer.iter().take(HEAD_BYTES / 2).take_while(is_gap).count();
            *in_array |= self.buffer[..gap].contains(&b'[');
            self.take(gap);
        }
        let text = self.buffer[..KEPT_START_BYTES].to_vec();
        let layout = Layout::Rejected(Reason::TooLarge(self.limits.record_bytes));
        let start = Chunk { text, offset: self.offset, line: self.line, layout };
        self.oversized = Some(Oversized { start, json: Skipper::default(), quoted: false });
    }

    /// The reject comes only once the record is over, so that no position ever lies inside it.
    fn pass_oversized(&mut self) -> Option<Chunk> {
        let Oversized { json, quoted, .. } = self.oversized.as_mut()?;
        let end = match &self.layout {
            Some(Layout::Delimited(table)) => table.dialect.pass_row(&self.buffer, quoted),
            _ => json.feed(&self.buffer),
        };
        self.take(end.unwrap_or(self.buffer.len()));
        self.oversized.take_if(|_| end.is_some() || self.exhausted).map(|record| record.start)
    }

    /// The rest of the buffer as one record that is cut off.
    fn reject_rest(&mut self) -> Chunk {
        let is_gap = |byte: &&u8| byte.is_ascii_whitespace();
        self.take(self.buffer.iter().take_while(is_gap).count());
        let mut chunk = self.take(self.buffer.len());
        chunk.text.truncate(chunk.text.trim_ascii_end().len());
        Chunk { layout: Layout::Rejected(Reason::Unfinished), ..chunk }
    }

    /// Hands out the first `length` bytes and moves the position past them.
    pub(super) fn take(&mut self, length: usize) -> Chunk {
        let text = if length * 2 < self.buffer.capacity() {
            self.buffer.drain(..length).as_slice().to_vec()
        } else {
            let rest = self.buffer.split_off(length);
            std::mem::replace(&mut self.buffer, rest)
        };
        let layout = self.layout.clone().unwrap_or(Layout::Json { in_array: false });
        let (offset, line) = (self.offset, self.line);
        self.hasher.update(&text);
        self.offset += length as u64;
        self.line += layout.count_lines(&text);
        Chunk { text, offset, line, layout }
    }
}
