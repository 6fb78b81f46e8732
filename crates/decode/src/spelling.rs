//! Gathers what the cells of one file show of its numbers and dates, and tells its shreds the result.
//!
//! The rules are in [`skippr_schema::Spelling`].

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use skippr_schema::{FileLayout, Key, Precedent, Precedents, Side, Spelling, Tally};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::shred::{Node, NodeId, ROOT, Shred};

/// A hash of the keys that lead to a field.
type ColumnId = u64;

/// Bounds the memory of an XML file whose names never repeat.
const MAX_COLUMNS: usize = 10_000;

/// Part of the state format, in dead letters' contexts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Evidence {
    columns: BTreeMap<ColumnId, Tally>,
    layout: Option<FileLayout>,
}

/// How each column of a file is read, as far as the file itself says.
#[derive(Debug)]
pub struct FileSpelling {
    /// By id.
    columns: Vec<(ColumnId, Spelling)>,
    shown: Precedent,
    /// What it was worked out from, which the file's dead letters keep.
    pub(crate) evidence: Evidence,
}

impl FileSpelling {
    pub fn column_count(&self) -> usize {
        self.columns.len()
    }
}

impl Evidence {
    pub fn add(&mut self, shred: &Shred) {
        self.layout = self.layout.or(shred.provenance.layout);
        for (node, id) in columns(&shred.nodes).into_iter().filter(|_| shred.has_cells()) {
            if self.columns.len() < MAX_COLUMNS || self.columns.contains_key(&id) {
                let tally = shred.nodes[node].summary.tally;
                let tally = if shred.is_of_sheet() { tally.of_dates() } else { tally };
                self.columns.entry(id).or_default().merge(&tally);
            }
        }
    }

    pub fn merge(&mut self, other: &Evidence) {
        self.layout = self.layout.or(other.layout);
        for (&id, tally) in &other.columns {
            self.columns.entry(id).or_default().merge(tally);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    /// That of a file, with what one of its records shows where the file shows nothing.
    #[must_use]
    pub fn filled_from(&self, record: &Evidence) -> Self {
        let mut all = Self { layout: self.layout.or(record.layout), ..self.clone() };
        for (&id, tally) in &record.columns {
            all.columns.entry(id).or_default().fill_from(tally);
        }
        all
    }

    fn shown(&self) -> Precedent {
        self.layout.map(|layout| Tally::of_file(self.columns.values(), layout)).unwrap_or_default()
    }

    /// Whether more of the file could change how these cells are read. `chosen` is `decimal_separator`.
    pub fn is_open(&self, chosen: Option<Side>) -> bool {
        let shown = self.shown();
        self.columns.values().any(|tally| tally.is_open(shown, chosen))
    }

    /// Whether it has cells such as `1.234` or `03/04/2031`.
    pub fn has_ambiguous_cells(&self) -> bool {
        self.columns.values().any(Tally::has_ambiguous_cells)
    }

    /// See [`Precedent::overturns`].
    pub fn overturns(&self, earlier: &Precedents, chosen: Option<Side>) -> Option<&'static str> {
        let (layout, mut shown) = (self.layout?, self.shown());
        if chosen.is_some() {
            shown.numbers = Default::default();
        }
        shown.overturns(earlier.get(layout), layout)
    }

    pub fn spelling(self, chosen: Option<Side>) -> FileSpelling {
        let (shown, layout) = (self.shown(), self.layout.unwrap_or(FileLayout::XML));
        let spelling = |(&id, tally): (_, &Tally)| (id, tally.spelling(shown, layout, chosen));
        FileSpelling { columns: self.columns.iter().map(spelling).collect(), shown, evidence: self }
    }
}

/// The elements of an array, and the text of an XML element with attributes, count with their field.
fn columns(nodes: &[Node]) -> Vec<(NodeId, ColumnId)> {
    let (mut all, mut next) = (vec![(ROOT, 0)], 0);
    while let Some(&(parent, id)) = all.get(next) {
        let of_member = |&member: &NodeId| match &nodes[member].key {
            key if key.text == Key::XML_TEXT => (member, id),
            key => (member, xxh3_64_with_seed(key.text.as_bytes(), id ^ u64::from(key.repeat))),
        };
        all.extend(nodes[parent].members.iter().map(of_member));
        all.extend(nodes[parent].items.map(|items| (items, id)));
        next += 1;
    }
    all
}

impl Shred {
    /// Whether it is of delimited text or XML, whose values are typed by their spelling.
    pub fn has_cells(&self) -> bool {
        self.provenance.layout.is_some()
    }

    fn is_of_sheet(&self) -> bool {
        self.provenance.layout.is_some_and(FileLayout::is_of_sheet)
    }

    /// Call it before the shred is observed.
    pub fn spell(&mut self, file: &FileSpelling) {
        self.shown = file.shown;
        for (node, id) in columns(&self.nodes) {
            let found = file.columns.binary_search_by_key(&id, |&(column, _)| column);
            let spelling = found.map_or(Spelling::UNKNOWN, |at| file.columns[at].1);
            self.nodes[node].spelling =
                if self.is_of_sheet() { spelling.in_sheet() } else { spelling };
        }
    }

    /// Call it after the shred is observed, and before it is built. Returns whether some value is
    /// now another than it was before [`Shred::spell`].
    pub fn follow(&mut self, precedents: &Precedents) -> bool {
        let Some(layout) = self.provenance.layout else { return false };
        let (precedent, mut has_changed) = (precedents.get(layout), false);
        let plain = Spelling::default();
        let plain = if self.is_of_sheet() { plain.in_sheet() } else { plain };
        for Node { spelling, summary, .. } in &mut self.nodes {
            *spelling = spelling.following(precedent, layout);
            has_changed |=
                summary.shapes.iter().any(|shape| shape.read_as(*spelling) != shape.read_as(plain));
        }
        has_changed
    }
}

/// What is known of an input that is not decoded all at once.
#[derive(Default)]
pub struct InputEvidence {
    pub evidence: Evidence,
    pub has_seen_start: bool,
    pub has_surveyed: bool,
    /// It is of every record, so later chunks have nothing to add.
    pub is_whole: bool,
}
