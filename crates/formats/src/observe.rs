//! From cells to the profile that inference reads: summed up per shred in parallel, then merged.

use ahash::{AHashMap, AHashSet};
use skippr_schema::names::stem;
use skippr_schema::{Form, Kind, Origin, Profile, Shape, VOTERS};

use crate::cell::{Cell, Detail, Token};
use crate::chunk::Chunk;
use crate::options::Limits;
use crate::parsed::{self, Parsed};
use crate::shred::{Node, NodeId, Provenance, ROOT, Shred};

#[derive(Debug, Default)]
pub(crate) struct Summary {
    pub shapes: Vec<Shape>,
    pub parsed: Parsed,
    /// False if that is not known.
    pub has_no_null: bool,
    /// Each cell is null, or text with no escape.
    pub is_plain_text: bool,
    pub objects: usize,
    pub arrays: usize,
    pub maps: usize,
    /// Some container's contents were not all noted.
    pub partial: bool,
    /// Members that give one name and stand in one object.
    clashes: Vec<(NodeId, NodeId)>,
}

impl Shred {
    pub(crate) fn summarize(&mut self, chunk_text: &[u8], examines: bool) {
        let summary = |node: &Node| {
            let (cells, text) = (&node.cells, self.text(chunk_text));
            let summary = if examines || self.is_typed {
                examine(cells, text)
            } else {
                summarize(cells, text)
            };
            Summary { clashes: clashes(&self.nodes, node), ..summary }
        };
        let summaries: Vec<Summary> = self.nodes.iter().map(summary).collect();
        self.nodes.iter_mut().zip(summaries).for_each(|(node, summary)| node.summary = summary);
    }

    /// Takes the second look at each value that columns from typed inputs call for.
    pub fn examine(&mut self, chunk: &Chunk) {
        if !self.is_typed {
            self.summarize(&chunk.text, true);
        }
    }
}

impl Summary {
    #[inline(never)]
    fn note(&mut self, cell: Cell, text: &[u8], scratch: &mut Vec<u8>, last_code: &mut u64) {
        let Some(shape) = cell.shape(text, scratch) else { return self.count_container(cell) };
        if std::mem::replace(last_code, shape.code()) != *last_code && !self.shapes.contains(&shape)
        {
            self.shapes.push(shape);
        }
    }

    #[inline(always)]
    fn count_container(&mut self, cell: Cell) {
        self.objects += usize::from(cell.token == Token::Object);
        self.arrays += usize::from(cell.token == Token::Array);
        self.maps += usize::from(cell.token == Token::Map);
        self.partial |= cell.detail == Detail::Partial;
    }
}

/// The first value says which reader is likely to take the rest.
fn summarize(cells: &[Cell], text: &[u8]) -> Summary {
    let (mut summary, mut scratch, mut last_code) = (Summary::default(), Vec::new(), u64::MAX);
    let Some(&first) = cells.iter().find(|cell| !cell.is_null()) else { return summary };
    let (token, shape) = (first.token, first.shape(text, &mut scratch));
    let mut note = |cell: Cell| summary.note(cell, text, &mut scratch, &mut last_code);
    let mut parsed = Parsed::Nothing;
    note(first);
    let is_uniform = cells
        .iter()
        .fold(true, |all, cell| all & (cell.token == token) & (cell.detail == Detail::Plain));
    let others = cells.iter().filter(|cell| (cell.token != token) & !cell.is_null());
    match shape.map(|own| (own.origin, own.form)) {
        Some((Origin::Literal | Origin::Cell, Form::Number(_))) => {
            parsed = parsed::numbers(cells, text, token, note)
        }
        Some((_, Form::Date | Form::Timestamp | Form::TimestampNtz)) => {
            parsed = parsed::times(cells, text, token, note)
        }
        Some((origin, Form::Text)) => {
            // An escape stands for any letter.
            let is_text = |cell: &Cell| {
                cell.token == token
                    && cell.detail == Detail::Plain
                    && Shape::is_surely_text(&text[cell.span()], origin)
            };
            cells
                .iter()
                .filter(|cell| !cell.is_null() && !is_text(cell))
                .for_each(|&cell| note(cell));
        }
        Some((Origin::Literal, _)) if is_uniform => {}
        Some((Origin::Literal, _)) => others.for_each(|&cell| note(cell)),
        Some((_, Form::Boolean)) => {
            let head = |cell: &Cell| {
                text[cell.span()].first_chunk().map(|&own| {
                    (u32::from_le_bytes(own), text[cell.end as usize - 1], cell.span().len())
                })
            };
            let [yes, no] = [(*b"true", 4), (*b"fals", 5)]
                .map(|(word, length)| Some((u32::from_le_bytes(word), b'e', length)));
            let is_boolean =
                |cell: &Cell| (cell.token == token) & ((head(cell) == yes) | (head(cell) == no));
            cells.iter().filter(|cell| !is_boolean(cell)).for_each(|&cell| note(cell));
        }
        Some(_) => cells.iter().for_each(|&cell| note(cell)),
        None if is_uniform => {
            (summary.objects, summary.arrays, summary.maps) =
                [summary.objects, summary.arrays, summary.maps].map(|one| one * cells.len()).into();
        }
        None => {
            summary = Summary::default();
            for &cell in cells {
                if cell.is_container() {
                    summary.count_container(cell);
                } else {
                    summary.note(cell, text, &mut scratch, &mut last_code);
                }
            }
        }
    }
    let is_plain = |all, cell: &Cell| {
        all & ((cell.token == token) | cell.is_null()) & (cell.detail == Detail::Plain)
    };
    let is_plain_text = matches!(token, Token::String | Token::Untyped)
        && (is_uniform || cells.iter().fold(true, is_plain));
    Summary { parsed, is_plain_text, has_no_null: is_uniform, ..summary }
}

fn examine(cells: &[Cell], text: &[u8]) -> Summary {
    let (mut summary, mut scratch, mut codes) = (Summary::default(), Vec::new(), AHashSet::new());
    for &cell in cells {
        match cell.examined_shape(text, &mut scratch) {
            Some(shape) => summary.shapes.extend(codes.insert(shape.code()).then_some(shape)),
            None => summary.count_container(cell),
        }
    }
    summary
}

fn clashes(nodes: &[Node], parent: &Node) -> Vec<(NodeId, NodeId)> {
    let mut namesakes: AHashMap<String, Vec<NodeId>> = AHashMap::new();
    for &id in &parent.members {
        namesakes.entry(stem(&nodes[id].key.text)).or_default().push(id);
    }
    let mut pairs = Vec::new();
    for group in namesakes.values().filter(|group| group.len() > 1) {
        let owner = |cell: &Cell| parent.cells.partition_point(|object| object.start <= cell.start);
        let owners: Vec<Vec<usize>> =
            group.iter().map(|&id| nodes[id].cells.iter().map(owner).collect()).collect();
        for later in 1..group.len() {
            let meets = |&earlier: &usize| {
                owners[earlier].iter().any(|object| owners[later].binary_search(object).is_ok())
            };
            pairs.extend((0..later).filter(meets).map(|earlier| (group[earlier], group[later])));
        }
    }
    pairs
}

/// Adds a shred to `profile`. Shreds come in input order; `base` orders their chunks in the load.
pub fn observe(profile: &mut Profile, shred: &Shred, base: u64, limits: &Limits) {
    Observer { nodes: &shred.nodes, base, limits, provenance: shred.provenance }
        .observe(profile, ROOT);
}

struct Observer<'a> {
    nodes: &'a [Node],
    base: u64,
    limits: &'a Limits,
    provenance: Provenance,
}

impl Observer<'_> {
    fn observe(&self, profile: &mut Profile, id: NodeId) {
        let node = &self.nodes[id];
        let Some(first) = node.cells.first() else { return };
        if profile.count == 0 {
            (profile.first_seen, profile.place) = (self.base + u64::from(first.start), node.place);
        }
        profile.count += node.cells.len() as u64;
        profile.objects += node.summary.objects as u64;
        profile.arrays += node.summary.arrays as u64;
        profile.maps += node.summary.maps as u64;
        profile.is_xml |= self.provenance.is_xml;
        profile.overflowed |= node.summary.partial;
        let cells = if self.provenance.has_semicolons {
            &mut profile.semicolon_cells
        } else {
            &mut profile.other_cells
        };
        cells.extend(node.summary.shapes.iter().filter(|shape| shape.origin == Origin::Cell));
        profile.shapes.extend(&node.summary.shapes);
        let Summary { shapes, objects, arrays, maps, .. } = &node.summary;
        let has_kinds =
            objects + arrays + maps > 0 || shapes.iter().any(|shape| shape.origin != Origin::Cell);
        if has_kinds {
            let vote = |cell: &Cell| Some((self.base + u64::from(cell.start), kind(*cell)?));
            let room = VOTERS - profile.votes.len();
            profile.votes.extend(node.cells.iter().filter_map(vote).take(room));
        }
        if let Some(items) = node.items {
            self.observe(profile.items.get_or_insert_default(), items);
        }
        if let Some(keys) = node.map_keys {
            self.observe(profile.map_keys.get_or_insert_default(), keys);
        }
        self.observe_members(profile, id);
    }

    fn observe_members(&self, profile: &mut Profile, id: NodeId) {
        // The top level has no `json` column to fall back on, so it gets room for other spellings.
        let room = if id == ROOT { self.limits.columns * 4 } else { self.limits.columns };
        let node = &self.nodes[id];
        for &member in node.members.iter().filter(|&&member| !self.nodes[member].cells.is_empty()) {
            let key = &self.nodes[member].key;
            if let Some(known) = profile.members.get_mut(key) {
                self.observe(known, member);
            } else if profile.members.len() < room {
                self.observe(profile.members.entry(key.clone()).or_default(), member);
            } else {
                profile.overflowed = true;
            }
        }
        for &(a, b) in &node.summary.clashes {
            profile.clashes.insert((self.nodes[a].key.clone(), self.nodes[b].key.clone()));
        }
    }
}

fn kind(cell: Cell) -> Option<Kind> {
    match cell.token {
        Token::Typed => (cell.detail != Detail::Missing).then(|| Kind::of_scalar(&cell.tag.ty())),
        Token::Map => Some(Kind::Map),
        Token::Boolean => Some(Kind::Boolean),
        Token::Number => Some(Kind::Number),
        Token::String => Some(Kind::String),
        Token::Object => Some(Kind::Object),
        Token::Array => Some(Kind::Array),
        Token::Absent | Token::Null | Token::Untyped => None,
    }
}
