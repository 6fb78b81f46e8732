//! Cuts a typed input into chunks, and keeps its position.
//!
//! A position in text counts and hashes bytes. A typed file is written anew when it grows, so its
//! own bytes say nothing of which rows have been read. Its position counts other bytes instead: a
//! fixed mark, and then eight bytes for each row, which hash its values. That is part of the
//! state format.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use xxhash_rust::xxh3::Xxh3Default;

use super::prefix::{self, digest};
use super::sample::Sample;
use super::{Position, Resumed, Start, Step, Text};
use crate::chunk::Chunk;
use crate::typed::{FormatReader, RowDigests, TypedRows, damaged, text_of_steps};

const MARK: [u8; 8] = *b"\0typed\0\x01";
const ROW_BYTES: u64 = 8;
/// With the mark, these rows make up the longest head. They are all that is read ahead to look a file up.
const HEAD_ROWS: usize = 15;

pub(super) struct TypedReader {
    format: Box<dyn FormatReader>,
    /// Read but not yet handed out.
    waiting: VecDeque<Waiting>,
    is_exhausted: bool,
    /// Nothing has been handed out or passed over, not even a chunk with no rows.
    is_at_start: bool,
    passed_rows: u64,
    hasher: Xxh3Default,
    head: Vec<u8>,
    sample: Sample,
}

struct Waiting {
    rows: TypedRows,
    digests: RowDigests,
    /// The first of the rows that is left.
    next: usize,
}

impl Waiting {
    fn left(&self) -> Range<usize> {
        self.next..self.digests.hashes.len()
    }
}

impl TypedReader {
    pub fn new(format: Box<dyn FormatReader>) -> Self {
        let mut hasher = Xxh3Default::new();
        hasher.update(&MARK);
        Self {
            format,
            waiting: VecDeque::new(),
            is_exhausted: false,
            is_at_start: true,
            passed_rows: 0,
            hasher,
            head: MARK.into(),
            sample: Sample::default(),
        }
    }

    /// The bytes that its positions count.
    pub fn into_row_hashes(mut self) -> Text {
        text_of_steps(MARK.into(), move |out| {
            let has_more = self.read_more()?;
            out.extend(self.waiting.drain(..).flat_map(|rows| bytes_of(&rows.digests.hashes)));
            Ok(has_more)
        })
    }

    /// Adds to the waiting rows. False at the end of the input.
    fn read_more(&mut self) -> io::Result<bool> {
        while !self.is_exhausted {
            match self.format.next_rows()? {
                None => self.is_exhausted = true,
                Some(rows) if rows.is_empty() => {}
                Some(rows) => {
                    self.waiting.push_back(Waiting { digests: rows.digests()?, rows, next: 0 });
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Reads until `count` rows wait, or the input ends. Returns how many do.
    fn fill(&mut self, count: usize) -> io::Result<usize> {
        let mut waiting = self.waiting.iter().map(|rows| rows.left().len()).sum();
        while waiting < count && self.read_more()? {
            waiting += self.waiting.back().map_or(0, |rows| rows.left().len());
        }
        Ok(waiting)
    }

    pub fn start(&mut self) -> io::Result<Start> {
        let is_whole = self.fill(HEAD_ROWS + 1)? <= HEAD_ROWS;
        let hashes = self.waiting.iter().flat_map(|rows| &rows.digests.hashes[rows.left()]);
        let hashes: Vec<u64> = hashes.take(HEAD_ROWS).copied().collect();
        Ok(Start { bytes: [&MARK[..], &bytes_of(&hashes)].concat(), is_whole })
    }

    pub fn position(&self) -> Position {
        Position {
            offset: if self.is_at_start { 0 } else { self.offset() },
            hash: digest(&self.hasher),
            head: prefix::head(&self.head),
            sample: self.sample.clone(),
            is_typed: true,
            ..Position::default()
        }
    }

    fn offset(&self) -> u64 {
        MARK.len() as u64 + self.passed_rows * ROW_BYTES
    }

    pub fn step(&mut self, chunk_bytes: usize) -> io::Result<Step> {
        let count = match self.next_chunk_rows(chunk_bytes as u64) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(Step::Idle),
            count => count?,
        };
        // An input with no rows still has a schema to show.
        if count == 0 && !self.is_at_start {
            return Ok(Step::End);
        }
        self.take(count).map(Step::Chunk)
    }

    /// How many rows the next chunk has. Batches are joined only while they are small, since that
    /// takes a copy.
    fn next_chunk_rows(&mut self, chunk_bytes: u64) -> io::Result<usize> {
        let (mut count, mut bytes) = (0, 0);
        for index in 0.. {
            if index == self.waiting.len() {
                match self.read_more() {
                    Ok(true) => {}
                    Err(error) if count == 0 || error.kind() != io::ErrorKind::WouldBlock => {
                        return Err(error);
                    }
                    _ => break,
                }
            }
            let waiting = &self.waiting[index];
            if index > 0 && !(waiting.rows.can_be_joined() && self.waiting[0].rows.can_be_joined())
            {
                break;
            }
            for &size in &waiting.digests.sizes[waiting.left()] {
                if count > 0 && bytes + size > 2 * chunk_bytes {
                    return Ok(count);
                }
                (count, bytes) = (count + 1, bytes + size);
            }
            if bytes >= chunk_bytes / 4 {
                break;
            }
        }
        Ok(count)
    }

    /// The next `count` rows as a chunk. They must be waiting.
    fn take(&mut self, count: usize) -> io::Result<Chunk> {
        let (offset, earlier, is_first) = (self.offset(), self.passed_rows, self.is_at_start);
        let (mut parts, mut hashes, mut bytes) = (Vec::new(), Vec::new(), 0);
        self.pass(count, |waiting, range| {
            hashes.extend_from_slice(&waiting.digests.hashes[range.clone()]);
            bytes += waiting.digests.sizes[range.clone()].iter().sum::<u64>();
            parts.push(waiting.rows.slice(range));
        });
        let rows = TypedRows::join(parts)?.unwrap_or_else(|| self.format.no_rows());
        let chunk = rows.into_chunk(earlier, bytes as usize);
        Ok(Chunk { offset, is_first, row_hashes: Some(hashes), ..chunk })
    }

    /// Moves the position past up to `count` waiting rows, and shows them to `visit`.
    fn pass(&mut self, mut count: usize, mut visit: impl FnMut(&Waiting, Range<usize>)) {
        self.is_at_start = false;
        while let Some(waiting) = self.waiting.front_mut().filter(|_| count > 0) {
            let range = waiting.next..waiting.left().end.min(waiting.next + count);
            let hashes = &waiting.digests.hashes[range.clone()];
            let bytes = bytes_of(hashes);
            self.hasher.update(&bytes);
            let room = MARK.len() + HEAD_ROWS * ROW_BYTES as usize - self.head.len();
            self.head.extend(bytes.iter().take(room));
            self.sample.add_rows(hashes);
            self.passed_rows += range.len() as u64;
            (count, waiting.next) = (count - range.len(), range.end);
            visit(waiting, range);
            self.waiting.pop_front_if(|waiting| waiting.left().is_empty());
        }
    }

    /// Passes over the rows before `offset`, as far as there are any.
    fn skip_to(&mut self, offset: u64) -> io::Result<()> {
        self.is_at_start = false;
        while self.offset() < offset && self.fill(1)? > 0 {
            self.pass((offset - self.offset()).div_ceil(ROW_BYTES) as usize, |_, _| {});
        }
        Ok(())
    }

    /// The chunk of `count` rows that starts at `offset`.
    pub fn chunk_at(&mut self, offset: u64, count: usize) -> io::Result<Chunk> {
        self.skip_to(offset)?;
        if self.offset() != offset || self.fill(count)? < count {
            return Err(damaged("it has fewer rows than it had"));
        }
        self.take(count)
    }

    pub fn resume(&mut self, saved: &Position, record_bytes: usize) -> io::Result<Resumed> {
        let is_same = match saved.is_typed {
            true => {
                self.skip_to(saved.offset)?;
                self.offset() == saved.offset && digest(&self.hasher) == saved.hash
            }
            false => self.skip_printed(saved, record_bytes)?,
        };
        Ok(if is_same { Resumed::After } else { Resumed::Rewritten })
    }

    /// Passes over the rows that a position of state format 2 covers, by printing them as that
    /// release did. Returns whether they are the same rows.
    fn skip_printed(&mut self, saved: &Position, record_bytes: usize) -> io::Result<bool> {
        let (mut text, mut hasher) = (Vec::new(), Xxh3Default::new());
        self.format.no_rows().print_sample(record_bytes, &mut text)?;
        hasher.update(&text);
        let mut printed = text.len() as u64;
        self.is_at_start = false;
        while printed < saved.offset && self.fill(1)? > 0 {
            let (waiting, mut count) = (&self.waiting[0], 0);
            waiting.rows.slice(waiting.left()).print_each(record_bytes, |line| {
                hasher.update(line);
                (count, printed) = (count + 1, printed + line.len() as u64);
                printed < saved.offset
            })?;
            self.pass(count, |_, _| {});
        }
        Ok(printed == saved.offset && digest(&hasher) == saved.hash)
    }
}

pub(super) fn bytes_of(hashes: &[u64]) -> Vec<u8> {
    hashes.iter().map(|hash| hash.to_le_bytes()).collect::<Vec<_>>().into_flattened()
}
