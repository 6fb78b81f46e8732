//! From cells to the profile that inference reads: summed up per shred in parallel, then merged.

use ahash::AHashMap;
use skippr_schema::names::stem;
use skippr_schema::{Kind, Origin, Profile, Shape, VOTERS};

use crate::options::Limits;
use crate::outline::{Outline, Outlines};
use crate::shred::{Cell, Detail, Node, NodeId, ROOT, Shred, Token};

#[derive(Debug, Default)]
pub(crate) struct Summary {
    pub shapes: Vec<Shape>,
    pub objects: usize,
    pub arrays: usize,
    /// Some container's contents were not all noted.
    pub partial: bool,
    /// Members that give one name and stand in one object.
    clashes: Vec<(NodeId, NodeId)>,
}

impl Shred {
    pub(crate) fn summarize(&mut self, text: &[u8]) {
        for id in 0..self.nodes.len() {
            let clashes = clashes(&self.nodes, &self.nodes[id]);
            self.nodes[id].summary = Summary { clashes, ..summarize(&self.nodes[id].cells, text) };
        }
    }
}

fn summarize(cells: &[Cell], text: &[u8]) -> Summary {
    let mut summary = Summary::default();
    let mut scratch = Vec::new();
    let (mut outlines, mut last_code) = (Outlines::default(), u32::MAX);
    for &cell in cells {
        let outline = Outline::of(cell, text);
        if outline.is_some_and(|outline| outlines.contains(outline)) {
            continue;
        }
        let Some(shape) = cell.shape(text, &mut scratch) else {
            summary.objects += usize::from(cell.token == Token::Object);
            summary.arrays += usize::from(cell.token == Token::Array);
            summary.partial |= cell.detail == Detail::Partial;
            continue;
        };
        if let Some(outline) = outline {
            outlines.remember(outline, shape, &text[cell.span()]);
        }
        let code = shape.code();
        if std::mem::replace(&mut last_code, code) != code && !summary.shapes.contains(&shape) {
            summary.shapes.push(shape);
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
    let has_semicolons = shred.has_semicolons;
    Observer { nodes: &shred.nodes, base, limits, has_semicolons }.observe(profile, ROOT);
}

struct Observer<'a> {
    nodes: &'a [Node],
    base: u64,
    limits: &'a Limits,
    has_semicolons: bool,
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
        profile.overflowed |= node.summary.partial;
        let cells = if self.has_semicolons {
            &mut profile.semicolon_cells
        } else {
            &mut profile.other_cells
        };
        cells.extend(node.summary.shapes.iter().filter(|shape| shape.origin == Origin::Cell));
        profile.shapes.extend(&node.summary.shapes);
        if first.token != Token::Untyped {
            let vote = |cell: &Cell| Some((self.base + u64::from(cell.start), kind(cell.token)?));
            let room = VOTERS - profile.votes.len();
            profile.votes.extend(node.cells.iter().filter_map(vote).take(room));
        }
        if let Some(items) = node.items {
            self.observe(profile.items.get_or_insert_default(), items);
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

fn kind(token: Token) -> Option<Kind> {
    match token {
        Token::Boolean => Some(Kind::Boolean),
        Token::Number => Some(Kind::Number),
        Token::String => Some(Kind::String),
        Token::Object => Some(Kind::Object),
        Token::Array => Some(Kind::Array),
        Token::Absent | Token::Null | Token::Untyped => None,
    }
}
