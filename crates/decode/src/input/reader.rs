//! Cuts one input into chunks of whole records.

use std::io::{self, Read};
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3Default;

use super::KnownNames;
use super::charset::Charset;
use super::detect::{self, Syntax};
use super::ending::{CutOff, Ending, IsBeingWritten};
use super::prefix;
use super::sample::{RecordHasher, Sample};
use super::typed::TypedReader;
use super::{Body, Content, Guess, ReadError, Reopen, Text};
use crate::chunk::{Chunk, Layout};
use crate::delimited::{self, Dialect, Head, Sniffed, TAIL_BYTES, Trimmer};
use crate::folder_keys::FolderKey;
use crate::json::{self, Skipper};
use crate::options::{Limits, ReadOptions};
use crate::reject::{KEPT_START_BYTES, Reason};
use crate::xml::Cutter;

const HEAD_BYTES: usize = 64 << 10;
/// How far the start of a table of long rows is read, to guess its layout.
const LONGEST_HEAD: usize = 4 << 20;

pub enum Step {
    Chunk(Chunk),
    /// The input answered `WouldBlock`, and no whole record is waiting.
    Idle,
    End,
}

/// The first bytes of an input, as a [`Position`](super::Position) counts them.
pub struct Start {
    pub bytes: Vec<u8>,
    /// The input has no more.
    pub is_whole: bool,
}

pub struct ChunkReader {
    input: Text,
    /// Set for a typed input. It does the reading, and the fields that are about text stay unused.
    pub(super) typed: Option<TypedReader>,
    pub(super) name: String,
    pub(super) options: ReadOptions,
    pub(super) limits: Limits,
    pub(super) chunk_bytes: usize,
    /// Only an input that may grow has this.
    pub(super) is_being_written: Option<IsBeingWritten>,
    /// Read but not yet handed out. Starts at `offset`.
    pub(super) buffer: Vec<u8>,
    pub(super) exhausted: bool,
    pub(super) layout: Option<Layout>,
    pub(super) offset: u64,
    pub(super) hasher: Xxh3Default,
    /// The first bytes that were handed out.
    pub(super) head: Vec<u8>,
    pub(super) sample: Sample,
    record_hasher: Option<RecordHasher>,
    pub(super) ending: Ending,
    pub(super) cut_off: Option<CutOff>,
    pub(super) rejects_open_row: bool,
    /// The header of the file before, where this one has none.
    pub(super) inherited_header: Option<Vec<skippr_schema::Key>>,
    /// Where the first record may start, below any title and header.
    pub(super) body: u64,
    pub(super) line: u64,
    oversized: Option<Oversized>,
    pub(super) xml: Option<Cutter>,
    pub(super) guesses: Vec<Guess>,
    pub(super) reopen: Option<Reopen>,
    pub(super) charset: Charset,
    pub(super) folder_keys: Arc<[FolderKey]>,
    pub(super) trimmer: Trimmer,
    known_names: KnownNames,
    /// No record has been handed out, or passed over.
    pub(super) is_at_start: bool,
}

/// A record over the limit, while its rest is being passed over.
struct Oversized {
    start: Chunk,
    json: Skipper,
    quoted: bool,
}

impl ChunkReader {
    pub const PEEK_BYTES: usize = HEAD_BYTES;

    pub fn new(content: Content, name: &str, options: &ReadOptions, limits: &Limits) -> Self {
        let is_sheet = matches!(content.body, Body::Sheet(_));
        let (input, is_utf8, typed): (Text, _, _) = match content.body {
            Body::Sheet(text) => (text, true, None),
            Body::Text { text, is_utf8 } => (text, is_utf8, None),
            Body::Typed(format) => (Box::new(io::empty()), true, Some(TypedReader::new(format))),
        };
        Self {
            input,
            name: name.into(),
            options: if is_sheet { options.of_sheet() } else { options.clone() },
            limits: *limits,
            chunk_bytes: 512 << 10,
            is_being_written: None,
            buffer: Vec::new(),
            exhausted: false,
            layout: typed.as_ref().map(|_| Layout::Tagged { has_sample: true }),
            typed,
            offset: 0,
            hasher: Xxh3Default::new(),
            head: Vec::new(),
            sample: Sample::default(),
            record_hasher: None,
            ending: Ending::Clean,
            cut_off: None,
            rejects_open_row: false,
            inherited_header: None,
            body: 0,
            line: 1,
            oversized: None,
            xml: None,
            guesses: Vec::new(),
            reopen: None,
            charset: if is_utf8 || !options.repairs() { Charset::Utf8 } else { Charset::Open },
            folder_keys: Arc::default(),
            trimmer: Trimmer::default(),
            known_names: KnownNames::default(),
            is_at_start: true,
        }
    }

    /// Makes chunks no larger than this, unless one record is.
    #[must_use]
    pub fn chunks_up_to(mut self, bytes: usize) -> Self {
        self.chunk_bytes = self.chunk_bytes.min(bytes.max(1));
        self
    }

    /// Makes the next chunks at least this large.
    pub fn widen_chunks(&mut self, bytes: usize) {
        self.chunk_bytes = self.chunk_bytes.max(bytes);
    }

    /// An input that may grow has an unfinished last record held back, not rejected.
    #[must_use]
    pub fn may_grow(self, is_being_written: Option<IsBeingWritten>) -> Self {
        Self { is_being_written, ..self }
    }

    /// For an input whose name is its path, and which can be looked through before or after its turn.
    #[must_use]
    pub fn of_file(self, reopen: Reopen) -> Self {
        let folder_keys = self.options.folder_keys_in(&self.name).into();
        Self { reopen: Some(reopen), folder_keys, ..self }
    }

    /// Makes the position hold a sample of the records.
    #[must_use]
    pub fn sampled(self, hasher: RecordHasher) -> Self {
        Self { record_hasher: Some(hasher), ..self }
    }

    /// For delimited text: tells it the names of its table. Call it before the first step.
    pub fn expect_names(&mut self, names: KnownNames) {
        self.known_names = names;
    }

    pub fn is_typed(&self) -> bool {
        self.typed.is_some()
    }

    /// Enough of the input to look it up by. It is still to be read. Call it before the first step.
    pub fn start(&mut self) -> io::Result<Start> {
        match &mut self.typed {
            Some(typed) => typed.start(),
            None => {
                let bytes = self.peek()?.to_vec();
                Ok(Start { is_whole: bytes.len() < HEAD_BYTES, bytes })
            }
        }
    }

    /// The next [`Self::PEEK_BYTES`] of the text, or all that is left. They are still to be read.
    pub(super) fn peek(&mut self) -> io::Result<&[u8]> {
        self.fill(HEAD_BYTES)?;
        Ok(&self.buffer[..self.buffer.len().min(HEAD_BYTES)])
    }

    pub fn step(&mut self) -> Result<Step, ReadError> {
        if let Some(typed) = &mut self.typed {
            let mut step = typed.step(self.chunk_bytes)?;
            if let Step::Chunk(chunk) = &mut step {
                chunk.folder_keys = self.folder_keys.clone();
            }
            return Ok(step);
        }
        let mut step = self.next_step()?;
        if let Step::Chunk(chunk) = &mut step
            && let Err(error) = self.finish(chunk)
        {
            // A stream cannot be read again, so what it has given is kept for a dead letter.
            self.buffer.splice(..0, std::mem::take(&mut chunk.text));
            (self.offset, self.line) = (chunk.offset, chunk.line);
            return Err(error);
        }
        if let (Step::Chunk(chunk), Some(hasher)) = (&step, &self.record_hasher) {
            let may_be_last = self.exhausted || self.buffer.trim_ascii().len() <= 1;
            self.sample.add(chunk, may_be_last, hasher);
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
        // The last rows of a table must be known as such when they are handed out.
        let beyond = if matches!(self.layout, Some(Layout::Delimited(_))) { TAIL_BYTES } else { 0 };
        loop {
            let idle = !self.fill(wanted + beyond)? && self.buffer.len() < wanted;
            if self.oversized.is_some() {
                if let Some(reject) = self.pass_oversized() {
                    return Ok(Step::Chunk(reject));
                }
            } else if let Some(rows) = self.rows_before_json(wanted) {
                return Ok(Step::Chunk(rows));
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
        let mut rest = (!is_gap).then(|| self.reject_rest())?;
        if matches!(self.charset, Charset::Unsure { .. }) {
            rest.layout = Layout::Rejected(Reason::NotUtf8);
        }
        Some(rest)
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
        if self.is_being_written.is_some() {
            self.pass_hole()?;
        }
        let mut wanted = HEAD_BYTES;
        loop {
            let idle = !self.fill(wanted)?;
            let head = &self.buffer[..];
            let has_a_line = head.trim_ascii_start().contains(&b'\n');
            if (idle && !has_a_line) || (self.exhausted && head.trim_ascii().is_empty()) {
                return Ok(false);
            }
            let detected = || match self.options.is_sheet {
                true => Ok(Syntax::Delimited),
                false => detect::syntax(head, &self.name, &self.options),
            };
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
            if saved.is_none() && self.waits_for_json() {
                return Ok(false);
            }
            let lines = memchr::memrchr2(b'\n', b'\r', &self.buffer).filter(|_| !self.exhausted);
            if self.charset == Charset::Open {
                self.charset =
                    self.settle_charset(&self.buffer[..lines.unwrap_or(self.buffer.len())], &[])?;
            }
            let head = Head { text: &self.buffer, is_whole: self.exhausted };
            let is_encoded = !matches!(self.charset, Charset::Open | Charset::Utf8);
            let may_get_more = !idle && !self.exhausted && wanted < LONGEST_HEAD;
            let sniffed = delimited::sniff(head, &self.options, saved, is_encoded)?;
            if let Some(Sniffed { table, body, guesses, is_header_presumed, .. }) =
                sniffed.filter(|sniffed| !(sniffed.is_scant && may_get_more))
            {
                // A header may itself still grow, or its rows show more of it. It has none to lose.
                if body > self.buffer.len() || (idle && self.buffer[body..].trim_ascii().is_empty())
                {
                    return Ok(false);
                }
                // A file that was read before is checked only if it has new rows.
                if table.dialect.is_sheet {
                    self.folder_keys =
                        FolderKey::with_sheet(&self.folder_keys, &self.name, &table.header);
                }
                if saved.is_none() {
                    self.refuse_unsure_charset()?;
                    self.options.check_header(&table, &self.folder_keys)?;
                    self.known_names.admit(&table.header, is_header_presumed, &self.options)?;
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
            if wanted > self.limits.record_bytes.max(LONGEST_HEAD) {
                let cause = "its first line is over limits.record_bytes".into();
                return Err(ReadError::Refused { cause, fix: "check that it is a table".into() });
            }
            wanted *= 2;
        }
    }

    /// The whole records in the first `length` bytes, which more will follow.
    pub(super) fn cut(&mut self, length: usize, idle: bool) -> Option<Chunk> {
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
                let walk = delimited::walk(text, table.dialect, give_up);
                let end = match idle {
                    true => delimited::finished_end(text, &walk, table),
                    false => delimited::safe_end(text, &walk, table),
                };
                // Rows that are kept back must not be taken for the start of an oversized one.
                let is_full = end == 0 && length > self.limits.record_bytes + HEAD_BYTES;
                (if is_full { walk.end } else { end }, Layout::Delimited(table.clone()))
            }
            _ => return None,
        };
        let chunk = (end > 0).then(|| self.take(end))?;
        self.layout = Some(next);
        Some(chunk)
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
        let layout = self.layout.clone().unwrap_or(Layout::Json { in_array: false });
        let start = Chunk::new(text, self.offset, self.line, layout)
            .into_rejected(Reason::TooLarge(self.limits.record_bytes));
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
    pub(super) fn reject_rest(&mut self) -> Chunk {
        let is_gap = |byte: &&u8| byte.is_ascii_whitespace();
        self.take(self.buffer.iter().take_while(is_gap).count());
        let mut chunk = self.take(self.buffer.len());
        chunk.text.truncate(chunk.text.trim_ascii_end().len());
        chunk.into_rejected(Reason::Unfinished)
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
        self.head.extend(text.iter().take(prefix::HEAD_BYTES - self.head.len()));
        self.offset += length as u64;
        self.line += layout.count_lines(&text);
        Chunk::new(text, offset, line, layout)
    }
}
