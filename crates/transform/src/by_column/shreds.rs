//! The rules on the shreds of JSON and delimited text.

use ahash::AHashMap;
use skippr_decode::cell::{Cell, Detail, Token};
use skippr_decode::shred::{MAX_RECORDS, NODE_BYTES, NodeId, ROOT};
use skippr_decode::{Chunk, Limits, Shred};
use skippr_schema::Key;

use super::plan::{Finder, Match, Plan};
use super::{ColumnTree, constants, has_distinct_names};
use crate::by_record::embeds;
use crate::path::Path;
use crate::{Refusal, Transform, namespace_of};

/// A shred that the rules have been applied to.
pub(crate) struct Edited {
    /// One, unless `record_field_path` has found more records than a shred may have.
    shreds: Vec<Shred>,
    /// Set if the records of the one shred name their namespaces.
    sorting: Option<NamespaceAssignment>,
}

struct NamespaceAssignment {
    /// In the order of their first records.
    namespaces: Vec<Option<String>>,
    /// For each record, the index of its namespace.
    of_record: Vec<usize>,
}

impl Edited {
    pub fn untouched(shred: Shred) -> Self {
        Self { shreds: vec![shred], sorting: None }
    }

    pub fn new(
        transform: &Transform,
        chunk: &Chunk,
        mut shred: Shred,
        limits: &Limits,
    ) -> Option<Self> {
        if let Some(path) = transform.records.as_ref().filter(|_| shred.occurs(ROOT)) {
            let records = records_at(transform, path, &shred, chunk)?;
            shred.make_records_of(records);
        }
        if !shred.occurs(ROOT) {
            return Some(Self::untouched(shred));
        }
        let (untouched, text) = (&shred, &chunk.text[..]);
        let plan = Plan::new(transform, untouched, text)?;
        let constants = constants(transform, chunk, untouched, limits)?;

        // An object is hashed as its text.
        let is_hashable =
            |cell: &Cell| cell.token != Token::Object && cell.detail != Detail::Partial;
        plan.hashed.iter().all(|&id| shred.nodes[id].cells.iter().all(is_hashable)).then_some(())?;
        plan.drop_and_rename(&mut shred)?;
        plan.edited.iter().for_each(|&id| shred.nodes[id].is_edited = true);
        shred.clear_unreachable();
        shred.replace_scalars(chunk, &plan.hashed, |value, out| transform.write_hash(value, out));
        let sorting = match plan.namespaces.is_empty() {
            true => None,
            false => Some(NamespaceAssignment::of(&shred, &plan.namespaces, chunk)?),
        };
        if transform.is_flat {
            plan.flatten(&mut shred, |shred, id| take_objects(shred, id, chunk))?;
        }
        shred.quotes_edits = transform.quotes_edits();
        shred.constants = constants.map(Box::new);
        has_distinct_names(&shred).then_some(())?;
        if shred.nodes[ROOT].cells.len() <= MAX_RECORDS || sorting.is_some() {
            return Some(Self { shreds: vec![shred], sorting });
        }
        let mut shreds: Vec<Shred> =
            shred.split(1, |_| 0).into_iter().map(|(_, part)| part).collect();
        shreds[0].take_over(&mut shred);
        Some(Self { shreds, sorting })
    }

    pub fn namespaces(&self) -> Vec<Option<&str>> {
        match &self.sorting {
            Some(sorting) => sorting.namespaces.iter().map(Option::as_deref).collect(),
            None => self.shreds.iter().filter(|shred| shred.occurs(ROOT)).map(|_| None).collect(),
        }
    }

    /// Each part gets the nodes that its records have, with little in them.
    pub fn memory_when_parted(&self) -> usize {
        let parts = self.sorting.as_ref().map_or(0, |sorting| sorting.namespaces.len());
        let of_shred = |shred: &Shred| {
            2 * shred.memory() + (parts * shred.nodes.len()).min(shred.cells()) * NODE_BYTES
        };
        self.shreds.iter().map(of_shred).sum()
    }

    pub fn into_shreds(mut self, chunk: &Chunk, refusal: &Refusal) -> Vec<Shred> {
        let (Some(NamespaceAssignment { namespaces, of_record }), [whole]) =
            (self.sorting, &mut self.shreds[..])
        else {
            if let Some(reason) = refusal(None) {
                self.shreds.iter_mut().for_each(|shred| shred.reject_all(chunk, &reason));
            }
            return self.shreds;
        };
        // All that are refused make one group, however many namespaces they name.
        let refusals: Vec<_> = namespaces.iter().map(|name| refusal(name.as_deref())).collect();
        let first_refused = refusals.iter().position(Option::is_some).unwrap_or(0);
        let group_of = |record: usize| match refusals[of_record[record]] {
            Some(_) => first_refused,
            None => of_record[record],
        };
        let (mut shreds, mut rest) = (Vec::new(), Shred::default());
        rest.take_over(whole);
        for (group, mut part) in whole.split(namespaces.len(), group_of) {
            if let Some(reason) = &refusals[group] {
                part.reject_all(chunk, reason);
                rest.take_over(&mut part);
            } else {
                part.namespace.clone_from(&namespaces[group]);
                shreds.push(part);
            }
        }
        shreds.extend(Some(rest).filter(Shred::has_output));
        shreds
    }
}

/// The node whose objects are the records, if each envelope has them in the same place.
fn records_at(transform: &Transform, path: &Path, shred: &Shred, chunk: &Chunk) -> Option<NodeId> {
    let [Match { ancestors, id }] = &Finder::new(transform, shred, &chunk.text).find(path)?[..]
    else {
        return None;
    };
    let (node, envelopes) = (&shred.nodes[*id], shred.nodes[ROOT].cells.len());
    let is_all = |cells: &[Cell], token| {
        cells.iter().all(|cell| cell.token == token && cell.detail == Detail::Plain)
    };
    let is_one_to_each = node.cells.len() == envelopes
        && ancestors.iter().all(|&above| is_all(&shred.nodes[above].cells, Token::Object));
    let records = if is_all(&node.cells, Token::Array) { node.items? } else { *id };
    (is_one_to_each && is_all(&shred.nodes[records].cells, Token::Object)).then_some(records)
}

/// For [`Plan::flatten`].
fn take_objects(shred: &mut Shred, id: NodeId, chunk: &Chunk) -> Option<bool> {
    let (text, mut others) = (shred.text(&chunk.text), Vec::new());
    for &cell in &shred.nodes[id].cells {
        match (cell.token, cell.detail) {
            (Token::Object, Detail::Partial) => return None,
            (Token::Object, _) if text[cell.span()][1..].trim_ascii_start() != b"}" => {}
            _ => others.push(cell),
        }
    }
    shred.nodes[id].cells = others;
    Some(shred.occurs(id))
}

impl NamespaceAssignment {
    fn of(shred: &Shred, fields: &[Option<NodeId>], chunk: &Chunk) -> Option<Self> {
        let text = shred.text(&chunk.text);
        let cells_of = |field: &Option<NodeId>| field.map_or(&[][..], |id| &shred.nodes[id].cells);
        let mut columns: Vec<&[Cell]> = fields.iter().map(cells_of).collect();
        (!columns.iter().copied().flatten().any(|cell| cell.is_container())).then_some(())?;
        let (mut sorting, mut values) =
            (Self { namespaces: Vec::new(), of_record: Vec::new() }, Vec::new());
        let (mut by_values, mut by_name) = (AHashMap::new(), AHashMap::new());
        for record in &shred.nodes[ROOT].cells {
            values.clear();
            for cells in &mut columns {
                let count = cells.iter().take_while(|cell| cell.start <= record.end).count();
                let first = cells.split_off(..count)?.iter().find(|cell| !cell.is_null());
                first.into_iter().for_each(|cell| cell.append_value(text, &mut values));
                values.push(b' ');
            }
            let known = by_values.get(&values).copied();
            let index = known.unwrap_or_else(|| {
                let index = *by_name.entry(namespace_of(&values)).or_insert_with_key(|name| {
                    sorting.namespaces.push(name.clone());
                    sorting.namespaces.len() - 1
                });
                by_values.insert(values.clone(), index);
                index
            });
            sorting.of_record.push(index);
        }
        Some(sorting)
    }
}

impl ColumnTree for Shred {
    fn key(&self, id: NodeId) -> &Key {
        &self.nodes[id].key
    }

    fn key_mut(&mut self, id: NodeId) -> &mut Key {
        &mut self.nodes[id].key
    }

    fn members(&self, id: NodeId) -> &[NodeId] {
        &self.nodes[id].members
    }

    fn members_mut(&mut self, id: NodeId) -> &mut Vec<NodeId> {
        &mut self.nodes[id].members
    }

    fn items(&self, id: NodeId) -> Option<NodeId> {
        self.nodes[id].items
    }

    fn constants(&self) -> Option<&Shred> {
        self.constants.as_deref()
    }

    fn occurs(&self, id: NodeId) -> bool {
        !self.nodes[id].cells.is_empty()
    }

    fn is_in_every_record(&self, id: NodeId) -> bool {
        self.nodes[id].cells.len() == self.nodes[ROOT].cells.len()
    }

    fn is_transparent(&self, id: NodeId, path: &str, text: &[u8]) -> bool {
        let (text, mut scratch) = (self.text(text), Vec::new());
        self.nodes[id].cells.iter().all(|cell| match cell.token {
            // `text` names the value of an XML element that has no attribute, and of a cell.
            Token::Untyped if path == "text" => false,
            Token::String | Token::Untyped => !embeds(cell.value(text, &mut scratch), path),
            _ => cell.detail != Detail::Partial,
        })
    }
}
