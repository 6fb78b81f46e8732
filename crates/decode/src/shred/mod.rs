//! A chunk taken apart by field: one list of cells per field, not one tree per record.
//!
//! A cell is a place in the chunk's text. Cells carry no row numbers: a cell belongs to the object
//! or array whose span contains it. So a bad record is undone by cutting the lists short.

mod edit;
mod render;

use std::ops::Range;
use std::sync::Arc;

use skippr_schema::{DateFormat, FileLayout, Key, Precedent, Spelling};

use crate::cell::{Cell, Detail};
use crate::chunk::{Chunk, Layout};
use crate::delimited::Omission;
use crate::input::Guess;
use crate::options::Limits;
use crate::reject::{Reason, Reject};
use crate::repair::{Patched, Repair, Repairs};
use crate::summary::Summary;
use crate::{delimited, json, xml};
pub(crate) use render::Renderer;
use skippr_columnar::memory::Buffer;
use skippr_columnar::scan::line_end;

pub const MAX_RECORDS: usize = 4096;
/// What an Arrow array takes beside its slots.
const ARRAY_BYTES: usize = 256;

/// A node with its key and its shortest lists.
pub const NODE_BYTES: usize = size_of::<Node>() + 96;
/// A dead letter's columns, but for its record.
const DEAD_LETTER_BYTES: usize = 400;
const QUOTED_LETTERS: usize = 200;

/// In Arrow, a field that one record has takes a slot in every record. This bounds the slots of a
/// shred, however sparse and wide its records are.
pub(crate) fn most_slots() -> usize {
    const SLOT_BYTES: usize = 8;
    Buffer::Rows.bytes() / 2 / SLOT_BYTES
}

/// How many records a shred may have to be built, if they have so many fields between them.
pub(crate) fn most_records(fields: usize) -> usize {
    (most_slots() / fields.max(1)).clamp(1, MAX_RECORDS)
}

pub type NodeId = usize;
pub const ROOT: NodeId = 0;

/// One field, by its exact spelling, or the elements of one field's arrays.
#[derive(Clone, Debug)]
pub struct Node {
    pub key: Key,
    /// The key's place in the first record that has it, from 1.
    pub place: u32,
    /// In the order of the text.
    pub cells: Vec<Cell>,
    pub members: Vec<NodeId>,
    /// The elements of its arrays, and the values of its maps.
    pub items: Option<NodeId>,
    pub map_keys: Option<NodeId>,
    pub(crate) summary: Summary,
    pub(crate) spelling: Spelling,
    /// A transform has changed something within its containers, so their text is out of date.
    pub is_edited: bool,
}

impl Node {
    pub fn new(key: Key, place: u32) -> Self {
        let summary = Summary::default();
        let (cells, members) = (Vec::new(), Vec::new());
        Self {
            key,
            place,
            cells,
            members,
            items: None,
            map_keys: None,
            summary,
            spelling: Spelling::default(),
            is_edited: false,
        }
    }
}

/// Up to [`MAX_RECORDS`] records of one chunk.
#[derive(Clone, Debug)]
pub struct Shred {
    pub nodes: Vec<Node>,
    /// By their place in the chunk as it was read.
    pub rejects: Vec<Reject>,
    /// Likewise, the rows that are no records.
    omitted: Vec<(Range<usize>, Omission)>,
    pub provenance: Provenance,
    /// What its file shows of how numbers and dates are spelled.
    pub(crate) shown: Precedent,
    pub(crate) dates: Option<Arc<DateFormat>>,
    /// Some cells have a type of their own.
    pub(crate) is_typed: bool,
    /// The namespace that the records' own fields name, if they do.
    pub namespace: Option<String>,
    pub(crate) repairs: Repairs,
    patched: Option<Arc<Patched>>,
    /// One record, whose fields every record here has as well, such as the keys of its folders.
    pub constants: Option<Box<Shred>>,
    /// A dead letter quotes its record as the nodes have it, and not as it was read.
    pub quotes_edits: bool,
}

/// What inference needs to know of where records came from. It outlasts a transform.
#[derive(Clone, Copy, Debug, Default)]
pub struct Provenance {
    /// Only of delimited text and XML.
    pub layout: Option<FileLayout>,
    pub is_xml: bool,
    /// The one record shows a typed input's types. It is no row.
    pub is_sample: bool,
}

impl Default for Shred {
    fn default() -> Self {
        Self {
            nodes: vec![Node::new(Key::new(""), 0)],
            rejects: Vec::new(),
            omitted: Vec::new(),
            provenance: Provenance::default(),
            shown: Precedent::default(),
            dates: None,
            is_typed: false,
            namespace: None,
            repairs: Repairs::new(),
            patched: None,
            constants: None,
            quotes_edits: false,
        }
    }
}

impl Shred {
    /// Records that parsed and records that did not.
    pub fn records(&self) -> usize {
        if self.provenance.is_sample {
            0
        } else {
            self.nodes[ROOT].cells.len() + self.rejects.len()
        }
    }

    /// How many values it holds, at every level.
    pub fn cells(&self) -> usize {
        self.nodes.iter().map(|node| node.cells.len()).sum()
    }

    /// About how much memory it takes, beside its chunk.
    pub fn memory(&self) -> usize {
        let of_node = |node: &Node| {
            let lists = size_of::<Cell>() * node.cells.capacity() + node.summary.parsed.memory();
            NODE_BYTES + lists
        };
        let shared_text = |text: &Arc<Patched>| text.text.capacity() / Arc::strong_count(text);
        size_of::<Self>()
            + self.nodes.iter().map(of_node).sum::<usize>()
            + self.rejects.capacity() * size_of::<Reject>()
            + self.patched.as_ref().map_or(0, shared_text)
    }

    /// About how much memory its rows and dead letters will take in Arrow.
    pub fn memory_when_built(&self) -> usize {
        let slots = |node: &Node| {
            let members = node.members.iter().filter(|&&id| !self.nodes[id].cells.is_empty());
            node.cells.len() * (members.count() + 1)
        };
        let records = &self.nodes[ROOT].cells;
        let text: usize = records.iter().map(|record| record.span().len()).sum();
        let letters = self.rejects.iter().map(|reject| reject.range.len() + DEAD_LETTER_BYTES);
        let arrays = self.nodes.iter().map(|node| ARRAY_BYTES + 8 * slots(node));
        text + arrays.chain(letters).sum::<usize>()
    }

    /// Whether there is anything to build or to count.
    pub fn has_output(&self) -> bool {
        self.records() > 0 || !self.repairs.is_empty() || !self.omitted.is_empty()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    pub fn repairs(&self) -> &Repairs {
        &self.repairs
    }

    /// One for each row that was left out, to follow the name of its input.
    pub fn omissions<'a>(
        &'a self,
        chunk: &'a Chunk,
        may_quote: bool,
    ) -> impl Iterator<Item = Guess> + 'a {
        self.omitted.iter().map(move |(span, omission)| {
            let ((kind, what), row) =
                (omission.names(), String::from_utf8_lossy(&chunk.text[span.clone()]));
            let row: String = row.trim().chars().take(QUOTED_LETTERS).collect();
            let quoted = if may_quote { format!(": \"{row}\"") } else { String::new() };
            Guess {
                kind,
                warning: format!("has {what}, which is no record and was skipped{quoted}"),
            }
        })
    }

    pub(crate) fn omit(&mut self, row: Range<usize>, omission: Omission) {
        match omission {
            Omission::PossibleTotal => self.reject(row, Reason::PossibleTotal),
            _ => self.omitted.push((row, omission)),
        }
    }

    pub(crate) fn count_repairs(&mut self, kinds: impl IntoIterator<Item = Repair>) {
        kinds.into_iter().for_each(|kind| *self.repairs.entry(kind).or_default() += 1);
    }

    /// The text that the cells point into, given the chunk's.
    pub fn text<'a>(&'a self, original: &'a [u8]) -> &'a [u8] {
        self.patched.as_ref().map_or(original, |patched| &patched.text)
    }

    /// Where a record of this shred stands in the chunk as it was read.
    pub fn original(&self, record: Range<usize>) -> Range<usize> {
        self.patched.as_ref().map_or(record.clone(), |patched| patched.original(record))
    }

    /// The reject for a record that parsed. `text` is what [`Shred::text`] gives.
    pub(crate) fn reject_of(&self, record: Cell, reason: Reason, text: &[u8]) -> Reject {
        let reject = match &self.patched {
            Some(patched) => patched.reject(record.span(), reason),
            None => Reject::new(record.span(), reason),
        };
        let edited = self.quotes_edits.then(|| self.render_record(record, text));
        Reject { rewritten: edited.or(reject.rewritten), ..reject }
    }

    /// Turns every record into a reject.
    pub fn reject_all(&mut self, chunk: &Chunk, reason: &Reason) {
        let (text, records) = (self.text(&chunk.text), &self.nodes[ROOT].cells);
        let rejects: Vec<Reject> =
            records.iter().map(|&record| self.reject_of(record, reason.clone(), text)).collect();
        self.rejects.extend(rejects);
        (self.nodes, self.constants) = (Self::default().nodes, None);
    }

    /// Takes the rejects, the omissions and the count of repairs from `other`.
    pub fn take_over(&mut self, other: &mut Shred) {
        self.rejects.append(&mut other.rejects);
        self.omitted.append(&mut other.omitted);
        for (kind, count) in std::mem::take(&mut other.repairs) {
            *self.repairs.entry(kind).or_default() += count;
        }
    }

    /// The keys of a sample's maps stand for their type alone.
    fn become_sample(&mut self) {
        self.provenance.is_sample = true;
        self.rejects.clear();
        for keys in self.nodes.iter().filter_map(|node| node.map_keys).collect::<Vec<_>>() {
            self.nodes[keys].cells.iter_mut().for_each(|key| key.detail = Detail::Missing);
        }
    }

    /// Forgets every cell from `start` on.
    pub(crate) fn roll_back(&mut self, start: usize) {
        for node in &mut self.nodes {
            while node.cells.pop_if(|cell| cell.start as usize >= start).is_some() {}
        }
    }

    pub(crate) fn reject(&mut self, range: Range<usize>, reason: Reason) {
        self.rejects.push(Reject::new(range, reason));
    }
}

/// The checks that every format makes on a record that parsed.
pub(crate) struct Vetting<'a> {
    text: &'a [u8],
    all_utf8: bool,
    record_bytes: usize,
}

impl<'a> Vetting<'a> {
    pub fn new(text: &'a [u8], limits: &Limits) -> Self {
        let all_utf8 = simdutf8::basic::from_utf8(text).is_ok();
        Self { text, all_utf8, record_bytes: limits.record_bytes }
    }

    pub fn passes_all(&self) -> bool {
        self.all_utf8 && self.text.len() <= self.record_bytes
    }

    #[inline]
    pub fn objection(&self, record: Range<usize>) -> Option<Reason> {
        if record.len() > self.record_bytes {
            Some(Reason::TooLarge(self.record_bytes))
        } else if !self.all_utf8 && std::str::from_utf8(&self.text[record]).is_err() {
            Some(Reason::NotUtf8)
        } else {
            None
        }
    }
}

/// Parses a chunk. Every record in it ends up in one of the shreds, as cells or as a reject.
///
/// It leaves out the chunk's folder keys, which a transform adds.
pub fn shred(chunk: &Chunk, limits: &Limits, repairs: bool) -> Vec<Shred> {
    let mut shreds = parse(chunk, limits, repairs);
    shreds.iter_mut().for_each(|shred| shred.summarize(&chunk.text, false));
    shreds
}

/// Shreds that are not summed up yet.
pub fn parse(chunk: &Chunk, limits: &Limits, repairs: bool) -> Vec<Shred> {
    parse_into(ShredSize::Buildable, chunk, limits, repairs)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ShredSize {
    Buildable,
    /// For a caller that will [split](Shred::split) them, and so wants few.
    Unbounded,
}

/// As [`parse`]. The size counts for JSON and delimited text.
pub fn parse_into(size: ShredSize, chunk: &Chunk, limits: &Limits, repairs: bool) -> Vec<Shred> {
    let mut patched = repairs.then(Patched::default);
    let mut shreds = match &chunk.layout {
        Layout::Json { in_array } => {
            json::shred(&chunk.text, *in_array, size, limits, patched.as_mut())
        }
        Layout::Delimited(table) => {
            delimited::shred(&chunk.text, table, &chunk.omitted, size, limits, patched.as_mut())
        }
        &Layout::Tagged { has_sample } => {
            let mut shreds = parse_tagged(&chunk.text, has_sample, limits);
            if let Some(retried) = &chunk.retried {
                shreds.iter_mut().for_each(|shred| shred.provenance = retried.format.provenance());
            }
            shreds
        }
        Layout::Batch { .. } | Layout::Avro { .. } => {
            unreachable!("typed rows are printed before they are parsed")
        }
        Layout::Xml(records) => {
            let (converted, mut rest) = xml::convert(&chunk.text, records, limits, repairs);
            let provenance =
                Provenance { layout: Some(FileLayout::XML), is_xml: true, is_sample: false };
            let mut shreds = parse_generated(converted, provenance, limits);
            match shreds.first_mut() {
                Some(first) => first.take_over(&mut rest),
                None => shreds.extend(Some(rest).filter(Shred::has_output)),
            }
            return shreds;
        }
        Layout::Rejected(reason) => {
            let mut shred = Shred::default();
            shred.reject(0..chunk.text.len(), reason.clone());
            vec![shred]
        }
    };
    let patched = patched.and_then(|patched| patched.finish(&chunk.text)).map(Arc::new);
    shreds.retain(|shred| shred.has_output() || shred.provenance.is_sample);
    for shred in &mut shreds {
        shred.patched = patched.clone();
        if chunk.encoded_bytes.is_some() {
            let (text, records) = (shred.text(&chunk.text), &shred.nodes[ROOT].cells);
            let converted = records.iter().filter(|record| !text[record.span()].is_ascii()).count();
            shred.count_repairs(std::iter::repeat_n(Repair::Encoding, converted));
        }
    }
    shreds
}

fn parse_tagged(text: &[u8], has_sample: bool, limits: &Limits) -> Vec<Shred> {
    let rows = if has_sample { text.len().min(line_end(text, 0) + 1) } else { 0 };
    let mut shreds = json::shred_tagged(text, 0..rows, limits);
    for sample in &mut shreds {
        sample.become_sample();
    }
    shreds.retain(|sample| !sample.nodes[ROOT].cells.is_empty());
    shreds.extend(json::shred_tagged(text, rows..text.len(), limits));
    shreds
}

/// Shreds tagged lines that were made from a chunk's records.
pub fn parse_generated(lines: Patched, provenance: Provenance, limits: &Limits) -> Vec<Shred> {
    // The records have passed this limit in the form in which they came.
    let limits = Limits { record_bytes: usize::MAX, ..*limits };
    let mut shreds = json::shred_tagged(&lines.text, 0..lines.text.len(), &limits);
    shreds.retain(Shred::has_output);
    let lines = Arc::new(lines);
    for shred in &mut shreds {
        for reject in &mut shred.rejects {
            *reject = lines.reject(reject.range.clone(), reject.reason.clone());
        }
        (shred.provenance, shred.patched) = (provenance, Some(lines.clone()));
        if provenance.is_sample {
            shred.become_sample();
        }
    }
    shreds
}
