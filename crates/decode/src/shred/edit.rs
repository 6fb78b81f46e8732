//! The changes that a transform makes to a shred, a column at a time.

use std::sync::Arc;

use super::{Node, NodeId, ROOT, Shred, most_records};
use crate::cell::{Cell, Detail, Token};
use crate::chunk::Chunk;
use crate::repair::Patched;

impl Shred {
    /// Makes the objects of a node the records. Every other node loses its cells.
    pub fn make_records_of(&mut self, id: NodeId) {
        self.nodes.swap(ROOT, id);
        self.clear_unreachable();
    }

    /// Empties the nodes that a transform has taken out of the tree, so that no later step reads them.
    pub fn clear_unreachable(&mut self) {
        let mut is_reached = vec![false; self.nodes.len()];
        self.descendants().into_iter().for_each(|(id, _)| is_reached[id] = true);
        for (node, _) in self.nodes.iter_mut().zip(is_reached).filter(|(_, is_reached)| !is_reached)
        {
            (node.cells, node.members, node.items) = (Vec::new(), Vec::new(), None);
        }
    }

    /// The root and each node below it, with its parent. Parents come first.
    fn descendants(&self) -> Vec<(NodeId, NodeId)> {
        let (mut all, mut next) = (vec![(ROOT, ROOT)], 0);
        while let Some(&(parent, _)) = all.get(next) {
            let Node { members, items, .. } = &self.nodes[parent];
            all.extend(members.iter().chain(items).map(|&child| (child, parent)));
            next += 1;
        }
        all
    }

    /// Puts a string in the place of each scalar of these nodes. `write` takes the scalar's value
    /// and appends the string's, which must need no escape.
    ///
    /// A cell belongs to the container whose span holds it. So the strings go into a copy of the
    /// text, each where its scalar stood, and all later cells move up.
    pub fn replace_scalars(
        &mut self,
        chunk: &Chunk,
        nodes: &[NodeId],
        mut write: impl FnMut(&[u8], &mut Vec<u8>),
    ) {
        let mut scalars = Vec::new();
        for &id in nodes {
            let cells = self.nodes[id].cells.iter().enumerate();
            let values = cells.filter(|(_, cell)| !cell.is_null() && !cell.is_container());
            scalars.extend(values.map(|(index, &cell)| (cell, id, index)));
        }
        scalars.sort_by_key(|(cell, ..)| cell.start);
        let records = &self.nodes[ROOT].cells;
        let (Some(first), Some(last), false) =
            (records.first(), records.last(), scalars.is_empty())
        else {
            return;
        };
        let originals: Vec<_> = records.iter().map(|record| self.original(record.span())).collect();

        let (old, mut text, mut scratch) = (self.text(&chunk.text), Vec::new(), Vec::new());
        let mut copied = first.start as usize;
        // `shifts[n]` is added, wrapping, to a position that has `n` of the scalars before it.
        let (mut shifts, mut strings) = (vec![first.start.wrapping_neg()], Vec::new());
        for &(scalar, ..) in &scalars {
            text.extend_from_slice(&old[copied..scalar.start as usize]);
            text.push(b'"');
            let start = text.len();
            write(scalar.value(old, &mut scratch), &mut text);
            strings.push(Cell::new(start..text.len(), Token::String, Detail::Plain));
            text.push(b'"');
            copied = scalar.end as usize;
            shifts.push((text.len() as u32).wrapping_sub(scalar.end));
        }
        // The byte after a delimited cell tells how it is quoted.
        text.extend_from_slice(&old[copied..old.len().min(last.end as usize + 1)]);

        let starts: Vec<u32> = scalars.iter().map(|(cell, ..)| cell.start).collect();
        for node in &mut self.nodes {
            let mut passed = 0;
            let mut shifted = |position: u32| {
                passed += starts[passed..].iter().take_while(|&&start| start < position).count();
                position.wrapping_add(shifts[passed])
            };
            for cell in &mut node.cells {
                (cell.start, cell.end) = (shifted(cell.start), shifted(cell.end));
            }
        }
        for ((_, id, index), string) in scalars.into_iter().zip(strings) {
            self.nodes[id].cells[index] = string;
        }
        let places = self.nodes[ROOT].cells.iter().map(|record| record.span()).zip(originals);
        self.patched = Some(Arc::new(Patched::of_records(text, places.collect())));
    }

    /// Deals the records out to new shreds. `group_of` takes a record's index, and gives a number
    /// below `groups`. Each shred comes with its group, which has several if it is large.
    ///
    /// The rejects and the counts of repairs stay behind.
    pub fn split(&self, groups: usize, group_of: impl Fn(usize) -> usize) -> Vec<(usize, Shred)> {
        let records = &self.nodes[ROOT].cells;
        let most = most_records(self.nodes.len());
        let (mut parts, mut open) = (Vec::new(), vec![(0, most); groups]);
        let mut choose = |record: usize| {
            let group = group_of(record);
            if open[group].1 == most {
                open[group] = (parts.len(), 0);
                parts.push((group, self.without_records()));
            }
            open[group].1 += 1;
            open[group].0
        };
        let part_of: Vec<usize> = (0..records.len()).map(&mut choose).collect();
        // For each container and each part that has cells of it, the node's id in that part.
        let mut ids = ahash::AHashMap::new();
        // For each part, the last node that it had cells of, and its own id for that.
        let mut last = vec![(ROOT, ROOT); parts.len()];
        // Thousands of small parts must not each have room to spare.
        let nodes_of_record = self.cells() / records.len().max(1) + 1;
        parts.iter_mut().for_each(|(_, part)| {
            part.nodes.reserve_exact(self.nodes.len().min(2 * nodes_of_record))
        });
        for (record, &part) in records.iter().zip(&part_of) {
            parts[part].1.nodes[ROOT].cells.push(*record);
        }
        for (id, parent) in self.descendants().into_iter().skip(1) {
            let (node, mut record) = (&self.nodes[id], 0);
            for &cell in &node.cells {
                record += records[record..].iter().take_while(|next| next.end < cell.start).count();
                let part = part_of[record];
                let nodes = &mut parts[part].1.nodes;
                if last[part].0 != id {
                    let new_parent = ids.get(&(parent, part)).copied().unwrap_or(ROOT);
                    let is_items = self.nodes[parent].items == Some(id);
                    last[part] = (id, add_like(node, new_parent, is_items, nodes));
                    if node.items.is_some() || !node.members.is_empty() {
                        ids.insert((id, part), last[part].1);
                    }
                }
                nodes[last[part].1].cells.push(cell);
            }
        }
        parts
    }

    fn without_records(&self) -> Shred {
        Shred {
            provenance: self.provenance,
            patched: self.patched.clone(),
            quotes_edits: self.quotes_edits,
            constants: self.constants.clone(),
            ..Shred::default()
        }
    }
}

/// Adds an empty node like `model` below `parent`, and returns its id.
fn add_like(model: &Node, parent: NodeId, is_items: bool, nodes: &mut Vec<Node>) -> NodeId {
    let id = nodes.len();
    nodes.push(Node { is_edited: model.is_edited, ..Node::new(model.key.clone(), model.place) });
    match is_items {
        true => nodes[parent].items = Some(id),
        false => nodes[parent].members.push(id),
    }
    id
}
