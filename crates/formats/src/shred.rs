//! A chunk taken apart by field: one list of cells per field, not one tree per record.
//!
//! A cell is a place in the chunk's text. Cells carry no row numbers: a cell belongs to the object
//! or array whose span contains it. So a bad record is undone by cutting the lists short.

use std::ops::Range;
use std::sync::Arc;

use skippr_schema::{Form, Key, Origin, Shape};

use crate::chunk::{Chunk, Layout};
use crate::observe::Summary;
use crate::options::Limits;
use crate::reject::{Reason, Reject};
use crate::repair::{Patched, Repair, Repairs};
use crate::{delimited, json};

/// Bounds the Arrow batch of a shred, however sparse and wide its records are.
pub(crate) const MAX_RECORDS: usize = 4096;

/// No number or time is written longer, so longer text need not be unescaped to know its shape.
const LONGEST_TYPED_TEXT: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Token {
    /// The record has no such key.
    Absent,
    Null,
    Boolean,
    Number,
    String,
    /// A delimited cell.
    Untyped,
    Object,
    Array,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Detail {
    Plain,
    Backslashes,
    DoubledQuotes,
    /// A container whose contents were not all noted. Only a `json` column can take it.
    Partial,
}

/// One value. The span of a string leaves out its quotes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cell {
    pub start: u32,
    pub end: u32,
    pub token: Token,
    pub detail: Detail,
}

impl Cell {
    pub const ABSENT: Cell = Cell { start: 0, end: 0, token: Token::Absent, detail: Detail::Plain };

    #[inline(always)]
    pub fn new(span: Range<usize>, token: Token, detail: Detail) -> Self {
        Self { start: span.start as u32, end: span.end as u32, token, detail }
    }

    /// The cell in a text where `shift` more bytes, wrapping, stand before it.
    #[inline(always)]
    pub fn shifted(self, shift: usize) -> Self {
        Self {
            start: self.start.wrapping_add(shift as u32),
            end: self.end.wrapping_add(shift as u32),
            ..self
        }
    }

    #[inline(always)]
    pub fn span(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        matches!(self.token, Token::Absent | Token::Null)
    }

    #[inline(always)]
    pub fn is_container(self) -> bool {
        matches!(self.token, Token::Object | Token::Array)
    }

    /// The end counts, because an empty last cell starts where its row ends.
    #[inline(always)]
    pub fn contains(self, position: u32) -> bool {
        self.is_container() && self.start <= position && position <= self.end
    }

    #[inline(always)]
    pub fn append_value(self, text: &[u8], out: &mut Vec<u8>) {
        let raw = &text[self.span()];
        match self.detail {
            Detail::Backslashes => json::unescape(raw, out),
            Detail::DoubledQuotes => delimited::unescape(raw, text[self.end as usize], out),
            Detail::Plain | Detail::Partial => out.extend_from_slice(raw),
        }
    }

    #[inline(always)]
    pub fn value<'a>(self, text: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
        if self.detail == Detail::Plain {
            return &text[self.span()];
        }
        scratch.clear();
        self.append_value(text, scratch);
        scratch
    }

    /// The shape of a scalar. Nulls and containers have none.
    #[inline(always)]
    pub fn shape(self, text: &[u8], scratch: &mut Vec<u8>) -> Option<Shape> {
        let origin = match self.token {
            Token::Boolean | Token::Number => Origin::Literal,
            Token::String => Origin::Quoted,
            Token::Untyped => Origin::Cell,
            Token::Absent | Token::Null | Token::Object | Token::Array => return None,
        };
        if self.detail != Detail::Plain && self.span().len() > LONGEST_TYPED_TEXT {
            return Some(Shape { origin, form: Form::Text });
        }
        Some(Shape::of(self.value(text, scratch), origin))
    }
}

pub(crate) type NodeId = usize;
pub(crate) const ROOT: NodeId = 0;

/// One field, by its exact spelling, or the elements of one field's arrays.
#[derive(Debug)]
pub(crate) struct Node {
    pub key: Key,
    /// The key's place in the first record that has it, from 1.
    pub place: u32,
    /// In the order of the text.
    pub cells: Vec<Cell>,
    pub members: Vec<NodeId>,
    pub items: Option<NodeId>,
    pub summary: Summary,
}

impl Node {
    pub fn new(key: Key, place: u32) -> Self {
        let summary = Summary::default();
        Self { key, place, cells: Vec::new(), members: Vec::new(), items: None, summary }
    }
}

/// Up to [`MAX_RECORDS`] records of one chunk.
#[derive(Debug)]
pub struct Shred {
    pub(crate) nodes: Vec<Node>,
    /// By their place in the chunk as it was read.
    pub(crate) rejects: Vec<Reject>,
    pub(crate) has_semicolons: bool,
    repairs: Repairs,
    patched: Option<Arc<Patched>>,
}

impl Shred {
    pub(crate) fn new() -> Self {
        let nodes = vec![Node::new(Key::new(""), 0)];
        Self {
            nodes,
            rejects: Vec::new(),
            has_semicolons: false,
            repairs: Repairs::new(),
            patched: None,
        }
    }

    /// Records that parsed and records that did not.
    pub fn records(&self) -> usize {
        self.nodes[ROOT].cells.len() + self.rejects.len()
    }

    pub fn repairs(&self) -> &Repairs {
        &self.repairs
    }

    pub(crate) fn count_repairs(&mut self, kinds: impl IntoIterator<Item = Repair>) {
        kinds.into_iter().for_each(|kind| *self.repairs.entry(kind).or_default() += 1);
    }

    /// The text that the cells point into, given the chunk's.
    pub(crate) fn text<'a>(&'a self, original: &'a [u8]) -> &'a [u8] {
        self.patched.as_ref().map_or(original, |patched| &patched.text)
    }

    /// The reject for a record that parsed.
    pub(crate) fn reject_of(&self, record: Cell, reason: Reason) -> Reject {
        let original = self.patched.as_ref().map(|patched| patched.original(record.span()));
        Reject::new(original.unwrap_or(record.span()), reason)
    }

    /// Turns every record into a reject.
    pub fn reject_all(&mut self, reason: &Reason) {
        for record in std::mem::replace(&mut self.nodes, Self::new().nodes).swap_remove(ROOT).cells
        {
            self.rejects.push(self.reject_of(record, reason.clone()));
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
pub fn shred(chunk: &Chunk, limits: &Limits, repairs: bool) -> Vec<Shred> {
    let mut patched = repairs.then(Patched::default);
    let mut shreds = match &chunk.layout {
        Layout::Json { in_array } => json::shred(&chunk.text, *in_array, limits, patched.as_mut()),
        Layout::Delimited(table) => delimited::shred(&chunk.text, table, limits, patched.as_mut()),
        Layout::Rejected(reason) => {
            let mut shred = Shred::new();
            shred.reject(0..chunk.text.len(), reason.clone());
            vec![shred]
        }
    };
    let patched = patched.and_then(|patched| patched.finish(&chunk.text)).map(Arc::new);
    shreds.retain(|shred| shred.records() > 0 || !shred.repairs.is_empty());
    for shred in &mut shreds {
        shred.summarize(patched.as_ref().map_or(&chunk.text, |patched| &patched.text));
        shred.patched = patched.clone();
    }
    shreds
}
