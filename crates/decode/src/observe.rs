//! Merges the summaries of shreds, in input order, into the profile that inference reads.

use skippr_schema::{Doubt, Origin, Profile, ValueKind};

use crate::cell::{Cell, Detail, Token};
use crate::options::Limits;
use crate::shred::{Node, NodeId, Provenance, ROOT, Shred};
use crate::summary::Summary;

/// Adds a shred to `profile`. Shreds come in input order; `base` orders their chunks in the load.
pub fn observe(profile: &mut Profile, shred: &Shred, base: u64, limits: &Limits) {
    if let Some(layout) = shred.provenance.layout {
        let shown = profile.shown.entry(layout).or_default();
        *shown = shown.and(shred.shown);
    }
    Observer { nodes: &shred.nodes, base, limits, provenance: shred.provenance, after: None }
        .observe(profile, ROOT);
    if let (Some(constants), Some(first)) = (&shred.constants, shred.nodes[ROOT].cells.first()) {
        let members = shred.nodes[ROOT].members.iter();
        let places = members.map(|&member| shred.nodes[member].place).max().unwrap_or(0);
        observe_constants(profile, constants, base + u64::from(first.end), places, limits);
    }
}

/// Adds fields that count as standing at `position` in the load, after the record's first `places`.
pub(crate) fn observe_constants(
    profile: &mut Profile,
    constants: &Shred,
    position: u64,
    places: u32,
    limits: &Limits,
) {
    let (nodes, provenance) = (&constants.nodes, constants.provenance);
    Observer { nodes, base: position, limits, provenance, after: Some(places) }
        .observe_members(profile, ROOT);
}

struct Observer<'a> {
    nodes: &'a [Node],
    base: u64,
    limits: &'a Limits,
    provenance: Provenance,
    /// Set for constants, which all stand at `base`, after this many fields.
    after: Option<u32>,
}

impl Observer<'_> {
    fn position(&self, cell: &Cell) -> u64 {
        self.base + if self.after.is_some() { 0 } else { cell.start.into() }
    }
    fn observe(&self, profile: &mut Profile, id: NodeId) {
        let node = &self.nodes[id];
        let Some(first) = node.cells.first() else { return };
        if profile.count == 0 {
            (profile.first_seen, profile.place) =
                (self.position(first), self.after.unwrap_or(0) + node.place);
        }
        profile.count += node.cells.len() as u64;
        profile.objects += node.summary.objects as u64;
        profile.arrays += node.summary.arrays as u64;
        profile.maps += node.summary.maps as u64;
        profile.is_xml |= self.provenance.is_xml;
        profile.overflowed |= node.summary.partial;
        for &shape in &node.summary.shapes {
            match self.provenance.layout.filter(|_| node.spelling.leaves_open(shape)) {
                Some(layout) => {
                    _ = profile.doubts.insert(Doubt { layout, spelling: node.spelling, shape })
                }
                None => profile.add(shape, node.spelling),
            }
        }
        let Summary { shapes, objects, arrays, maps, .. } = &node.summary;
        let has_kinds =
            objects + arrays + maps > 0 || shapes.iter().any(|shape| shape.origin != Origin::Cell);
        if has_kinds {
            let vote = |cell: &Cell| Some((self.position(cell), kind(*cell)?));
            let votes = node.cells.iter().filter_map(vote).take(profile.votes.room());
            votes.for_each(|(position, kind)| profile.votes.add(position, kind, 1));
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
        let room = self.limits.profiled_members(id == ROOT);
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

fn kind(cell: Cell) -> Option<ValueKind> {
    match cell.token {
        Token::Typed => {
            (cell.detail != Detail::Missing).then(|| ValueKind::of_scalar(&cell.tag.ty()))
        }
        Token::Map => Some(ValueKind::Map),
        Token::Boolean => Some(ValueKind::Boolean),
        Token::Number => Some(ValueKind::Number),
        Token::String => Some(ValueKind::String),
        Token::Object => Some(ValueKind::Object),
        Token::Array => Some(ValueKind::Array),
        Token::Absent | Token::Null | Token::Untyped => None,
    }
}
