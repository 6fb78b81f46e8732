//! Hashes of a few of an input's records, by which another version of it is known to repeat them.
//!
//! A hash leaves out what saving a file again tends to change: white space, quotes and delimiters.

use std::collections::HashSet;
use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use skippr_schema::names::normalize;
use xxhash_rust::xxh3::xxh3_64;

use crate::chunk::{Chunk, Layout};
use crate::options::Limits;
use crate::{delimited, json};

/// An export that overlaps the one before does so at one of its ends. Several records are kept of
/// each end, since the very last may have been corrected since.
const AT_EACH_END: usize = 3;
const BETWEEN: usize = 10;
/// Up to this many, every record is sampled, so the sample also counts the records of a small input.
const COUNTED: usize = 10;
/// A sample of the last chunk takes a record at each such part of it, and looks for the last ones in its last bytes.
const PARTS: usize = 8;
const TAIL_BYTES: usize = 1024;

/// Among a billion records, one passes for a sampled one by chance once in 17,000 files.
type RecordHash = [u8; 6];

/// The first records, some between, and the last ones. Stored in checkpoints, as base64.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Sample(Vec<RecordHash>);

impl From<Sample> for String {
    fn from(sample: Sample) -> Self {
        BASE64_STANDARD.encode(sample.0.as_flattened())
    }
}

impl TryFrom<String> for Sample {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Ok(Self(BASE64_STANDARD.decode(text)?.as_chunks().0.to_vec()))
    }
}

impl Sample {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the input has ten records or more, so that another like it is hardly a coincidence.
    pub fn is_of_many_records(&self) -> bool {
        self.0.len() >= COUNTED
    }

    /// Of those between the ends, the smallest hashes stay, which is a fair draw that needs no count.
    fn push(&mut self, hash: RecordHash) {
        self.0.push(hash);
        if self.0.len() > 2 * AT_EACH_END + BETWEEN {
            let between = AT_EACH_END..self.0.len() - AT_EACH_END;
            let largest = between.max_by_key(|&at| self.0[at]);
            largest.into_iter().for_each(|at| _ = self.0.remove(at));
        }
    }

    /// Takes from the hashes of a typed input's next rows: the first ones, some between, and the last.
    pub(super) fn add_rows(&mut self, hashes: &[u64]) {
        let (first, stride) = (COUNTED.saturating_sub(self.0.len()), hashes.len().div_ceil(PARTS));
        let last = hashes.len().saturating_sub(AT_EACH_END).max(first);
        let between = (first..last).step_by(stride.max(1));
        let chosen = (0..first).chain(between).chain(last..hashes.len());
        chosen.filter_map(|at| hashes.get(at)).for_each(|&hash| self.push(shortened(hash)));
    }

    /// Takes from the input's next chunk. Only a chunk that may be the last is searched to its end.
    pub(super) fn add(&mut self, chunk: &Chunk, may_be_last: bool, hasher: &RecordHasher) {
        let (mut place, mut passed) = (Boundary::start_of(chunk), 0);
        let first = COUNTED.saturating_sub(self.0.len()).max(1);
        // Of the first `count` records from a place that have not been passed, the last `kept` are taken.
        let mut take = |place: Boundary, count: usize, kept: usize| {
            let start = passed;
            let unseen = hasher.records(chunk, place).filter(|(span, _)| span.start >= start);
            let found: Vec<_> = unseen.take(count).collect();
            for (span, hash) in &found[found.len().saturating_sub(kept)..] {
                passed = span.end;
                self.push(*hash);
            }
        };
        // The records within a document can only be found by walking it.
        let walks = hasher.records_field.is_some();
        take(place, if walks && may_be_last { usize::MAX } else { first }, usize::MAX);
        if may_be_last && !walks {
            let tail = chunk.text.len().saturating_sub(TAIL_BYTES);
            for part in 1..PARTS {
                let limit = tail.min(chunk.text.len() * part / PARTS);
                place = place.last_before(limit, chunk, &hasher.limits);
                take(place, 1, 1);
            }
            take(place.last_before(tail, chunk, &hasher.limits), usize::MAX, AT_EACH_END);
        }
    }
}

/// The sampled records of several inputs.
#[derive(Default)]
pub struct Samples {
    records: HashSet<RecordHash, ahash::RandomState>,
    /// These may stand first in the input, as the line does that a program writes on each start.
    openings: Vec<RecordHash>,
}

impl Samples {
    pub fn add(&mut self, sample: &Sample) {
        self.records.extend(&sample.0);
    }

    /// For a file that was rotated away, whose first record the next one may well start with too.
    pub fn add_rotated(&mut self, sample: &Sample) {
        self.add(sample);
        self.openings.extend(sample.0.first());
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// The line of the chunk's first record that is one of these. Give it the chunks in their order.
    pub fn first_in(&mut self, chunk: &Chunk, hasher: &RecordHasher) -> Option<u64> {
        let mut is_repeat = |hash: &RecordHash| {
            let is_opening = self.openings.contains(hash);
            self.openings.clear();
            !is_opening && self.records.contains(hash)
        };
        if let Some(hashes) = &chunk.row_hashes {
            let index = hashes.iter().position(|&hash| is_repeat(&shortened(hash)))?;
            return Some(chunk.line + u64::from(chunk.is_typed()) + index as u64);
        }
        let mut records = hasher.records(chunk, Boundary::start_of(chunk));
        let (span, _) = records.find(|(_, hash)| is_repeat(hash))?;
        Some(chunk.line + chunk.lines_in(0..span.start))
    }
}

/// How a new version of an input lies to the sample of the one before.
pub struct Overlap<'a> {
    sample: &'a Sample,
    has_any: bool,
    /// For the old first and the old last record: whether it is there, and is still at its end.
    ends: [Option<bool>; 2],
    is_at_start: bool,
}

impl<'a> Overlap<'a> {
    pub fn new(sample: &'a Sample) -> Self {
        Self { sample, has_any: false, ends: [None; 2], is_at_start: true }
    }

    /// Give it the new version's chunks in their order.
    pub fn add(&mut self, chunk: &Chunk, hasher: &RecordHasher) {
        let take = |hash: RecordHash| {
            let (old, [first, last]) = (&self.sample.0, &mut self.ends);
            self.has_any |= old.contains(&hash);
            if old.first() == Some(&hash) {
                first.get_or_insert(self.is_at_start);
            }
            let is_last = old.last() == Some(&hash);
            *last = if is_last { Some(true) } else { last.map(|_| false) };
            self.is_at_start = false;
        };
        match &chunk.row_hashes {
            Some(hashes) => hashes.iter().map(|&hash| shortened(hash)).for_each(take),
            None => hasher
                .records(chunk, Boundary::start_of(chunk))
                .map(|(_, hash)| hash)
                .for_each(take),
        }
    }

    pub fn is_empty(&self) -> bool {
        !self.has_any
    }

    /// Whether the record at one end has gone, and the one at the other has new ones beyond it.
    pub fn has_rolled(&self) -> bool {
        matches!(self.ends, [None, Some(false)] | [Some(false), None])
    }
}

/// A place between two records of a chunk.
#[derive(Clone, Copy)]
struct Boundary {
    at: usize,
    in_array: bool,
}

impl Boundary {
    fn start_of(chunk: &Chunk) -> Self {
        Self { at: 0, in_array: matches!(chunk.layout, Layout::Json { in_array: true }) }
    }

    /// The last boundary from this one up to `limit`.
    fn last_before(self, limit: usize, chunk: &Chunk, limits: &Limits) -> Self {
        let text = &chunk.text[self.at..limit.max(self.at)];
        let (length, in_array) = match &chunk.layout {
            Layout::Json { .. } => {
                let cut = json::cut(text, self.in_array, limits);
                (cut.end, cut.in_array)
            }
            Layout::Delimited(table) => (delimited::cut(text, table.dialect), false),
            Layout::Xml(records) => {
                let before = records.spans().take_while(|span| span.start <= limit).last();
                (before.map_or(0, |span| span.start.saturating_sub(self.at)), false)
            }
            _ => (memchr::memrchr(b'\n', text).map_or(0, |end| end + 1), false),
        };
        Self { at: self.at + length, in_array }
    }
}

/// Finds the records of a chunk and hashes them.
#[derive(Clone)]
pub struct RecordHasher {
    limits: Limits,
    /// The name of the field that holds the records, where each JSON document has many.
    records_field: Option<String>,
}

type Hashed<'a> = Box<dyn Iterator<Item = (Range<usize>, RecordHash)> + 'a>;

impl RecordHasher {
    pub fn new(limits: Limits, record_field_path: Option<&str>) -> Self {
        let last_step = record_field_path.and_then(|path| path.rsplit('.').next());
        Self { limits, records_field: last_step.map(normalize) }
    }

    /// Whether the namespace that this hasher is for has a `record_field_path`.
    pub fn has_record_field_path(&self) -> bool {
        self.records_field.is_some()
    }

    fn records<'a>(&'a self, chunk: &'a Chunk, from: Boundary) -> Hashed<'a> {
        let (text, mut scratch) = (&chunk.text[..], Vec::new());
        let hashed = move |span: Range<usize>| {
            scratch.clear();
            scratch.extend(text[span.clone()].iter().filter(|byte| !byte.is_ascii_whitespace()));
            (span, short_hash(&scratch))
        };
        match &chunk.layout {
            Layout::Json { .. } => {
                let documents = json::objects(text, from.at, from.in_array, &self.limits);
                match &self.records_field {
                    None => Box::new(documents.map(hashed)),
                    Some(field) => {
                        let within = |document| self.within(text, document, field);
                        Box::new(documents.flat_map(within).map(hashed))
                    }
                }
            }
            Layout::Delimited(table) => Box::new(rows(text, from.at, table)),
            Layout::Xml(records) => {
                Box::new(records.spans().filter(move |span| span.start >= from.at).map(hashed))
            }
            _ => Box::new(std::iter::empty()),
        }
    }

    /// The objects in the document's first member that is called `field`, at any depth.
    fn within(&self, text: &[u8], document: Range<usize>, field: &str) -> Vec<Range<usize>> {
        let (text, mut at) = (&text[..document.end], document.start);
        while let Some(quote) = memchr::memchr(b'"', &text[at..]) {
            let Ok(string) = json::syntax::string(text, at + quote) else { break };
            at = json::syntax::skip_space(text, string.span().end + 1);
            if text.get(at) == Some(&b':')
                && normalize(&String::from_utf8_lossy(&text[string.span()])) == field
            {
                let start = json::syntax::skip_space(text, at + 1);
                let end = json::syntax::skip_value(text, start, self.limits.depth).unwrap_or(start);
                return json::objects(&text[..end], start, false, &self.limits).collect();
            }
        }
        vec![document]
    }
}

/// A row that fills one cell of several is left out: exports that share no record share such footers.
fn rows<'a>(
    text: &'a [u8],
    mut at: usize,
    table: &'a delimited::Table,
) -> impl Iterator<Item = (Range<usize>, RecordHash)> + 'a {
    let mut values = Vec::new();
    std::iter::from_fn(move || {
        while at < text.len() {
            let (start, mut filled) = (at, 0);
            values.clear();
            let (Ok(end) | Err(end)) = table.dialect.row(text, at, |cell| {
                let value = text[cell.span()].trim_ascii();
                filled += usize::from(!value.is_empty());
                values.extend(value.iter().filter(|&&byte| byte != table.dialect.quote));
                values.push(delimited::NO_BYTE);
            });
            at = end + 1;
            if filled >= table.header.len().clamp(1, 2) && !table.repeats_header(&text[start..]) {
                return Some((start..end, short_hash(&values)));
            }
        }
        None
    })
}

fn short_hash(bytes: &[u8]) -> RecordHash {
    shortened(xxh3_64(bytes))
}

fn shortened(hash: u64) -> RecordHash {
    let bytes = hash.to_be_bytes();
    std::array::from_fn(|at| bytes[at])
}
