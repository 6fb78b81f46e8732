//! Prints containers as JSON from their nodes, for those whose text a transform has outdated.

use super::{Node, NodeId, ROOT, Shred};
use crate::cell::{Cell, Token};
use crate::json::{minify, write_string};
use crate::tagged::close;

#[derive(Clone, Copy)]
pub(crate) struct Renderer<'a> {
    pub nodes: &'a [Node],
    pub text: &'a [u8],
}

impl<'a> Renderer<'a> {
    /// Appends a container that is a cell of one of `sources`.
    pub fn container(self, sources: &[NodeId], cell: Cell, out: &mut Vec<u8>) {
        let has_it = |id: &&NodeId| {
            let node = &self.nodes[**id];
            node.is_edited
                && node.cells.binary_search_by_key(&cell.start, |other| other.start).is_ok()
        };
        match sources.iter().find(has_it) {
            Some(&id) => self.value(id, cell, out),
            None => minify(&self.text[cell.span()], out),
        }
    }

    fn value(self, id: NodeId, cell: Cell, out: &mut Vec<u8>) {
        let (node, span) = (&self.nodes[id], cell.span());
        match cell.token {
            Token::Object if node.is_edited => {
                out.push(b'{');
                self.members(id, cell, out);
                close(b'}', out);
            }
            Token::Array if node.is_edited => {
                out.push(b'[');
                for items in node.items.iter().copied() {
                    for &item in self.cells_within(items, cell) {
                        self.value(items, item, out);
                        out.push(b',');
                    }
                }
                close(b']', out);
            }
            Token::Absent | Token::Null => out.extend_from_slice(b"null"),
            Token::String => out.extend_from_slice(&self.text[span.start - 1..=span.end]),
            Token::Untyped | Token::Typed => {
                write_string(cell.value(self.text, &mut Vec::new()), out)
            }
            _ => minify(&self.text[span], out),
        }
    }

    /// Appends each member of an object with a comma after it, in the order of the text.
    fn members(self, id: NodeId, object: Cell, out: &mut Vec<u8>) {
        let find = |&member: &NodeId| Some((*self.cells_within(member, object).first()?, member));
        let mut members: Vec<_> = self.nodes[id].members.iter().filter_map(find).collect();
        members.sort_by_key(|(cell, _)| cell.start);
        for (cell, member) in members {
            write_string(self.nodes[member].key.text.as_bytes(), out);
            out.push(b':');
            self.value(member, cell, out);
            out.push(b',');
        }
    }

    fn cells_within(self, id: NodeId, container: Cell) -> &'a [Cell] {
        let cells = &self.nodes[id].cells;
        let cells = &cells[cells.partition_point(|cell| cell.start < container.start)..];
        &cells[..cells.partition_point(|cell| cell.start <= container.end)]
    }
}

impl Shred {
    /// A record as JSON, with the constants that it has gained.
    pub(super) fn render_record(&self, record: Cell, text: &[u8]) -> Vec<u8> {
        let mut out = vec![b'{'];
        Renderer { nodes: &self.nodes, text }.members(ROOT, record, &mut out);
        if let Some(constants) = &self.constants {
            let renderer = Renderer { nodes: &constants.nodes, text: constants.text(&[]) };
            for &only in &constants.nodes[ROOT].cells {
                renderer.members(ROOT, only, &mut out);
            }
        }
        close(b'}', &mut out);
        out
    }
}
