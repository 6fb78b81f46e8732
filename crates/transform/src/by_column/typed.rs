//! The rules on typed columns.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::cast::AsArray;
use skippr_columnar::arrow;
use skippr_columnar::print::{Printer, spelling};
use skippr_decode::shred::NodeId;
use skippr_decode::typed::{TypedColumns, TypedNode, Values};
use skippr_decode::{Chunk, Limits, Shred};
use skippr_schema::{Key, Type};

use super::plan::Plan;
use super::{ColumnTree, constants, has_distinct_names};
use crate::Transform;
use crate::by_record::embeds;

const HASH_LETTERS: usize = 64;

pub(crate) fn edit_typed(
    transform: &Transform,
    chunk: &Chunk,
    columns: &mut TypedColumns,
    limits: &Limits,
) -> Option<()> {
    let plan = Plan::new(transform, columns, &[])?;
    columns.constants = constants(transform, chunk, columns, limits)?;
    columns.constants.iter_mut().for_each(|constants| constants.summarize(&[], true));
    plan.drop_and_rename(columns)?;
    plan.hashed.iter().try_for_each(|&id| hash(transform, &mut columns.nodes[id]))?;
    if transform.is_flat {
        let nodes = &columns.nodes;
        let with_nulls = nodes.iter().flat_map(|parent| {
            parent.members.iter().filter(|&&id| nodes[id].valid() < parent.valid())
        });
        let with_nulls: BTreeSet<NodeId> = with_nulls.copied().collect();
        plan.flatten(columns, |columns, id| {
            Some(take_structs(&mut columns.nodes[id], with_nulls.contains(&id)))
        })?;
    }
    // A struct that has lost all of its fields is the JSON `{}`.
    let is_emptied =
        |node: &TypedNode| matches!(node.values, Values::Struct) && node.members.is_empty();
    (!columns.nodes.iter().any(is_emptied)
        && has_distinct_names(columns)
        && !columns.has_namesakes())
    .then_some(())
}

/// A list stays one, and its items have a node of their own.
fn hash(transform: &Transform, node: &mut TypedNode) -> Option<()> {
    let (ty, array) = match &node.values {
        Values::List(_) => return Some(()),
        Values::Scalar(ty, array) if *ty != Type::Json => (ty, array),
        _ => return None,
    };
    let printer = Printer::new(&arrow::field("", ty), array).ok()?;
    let floats = array.as_primitive_opt::<arrow_array::types::Float32Type>();
    let mut hashes = StringBuilder::with_capacity(node.len, node.valid() * HASH_LETTERS);
    let (mut text, mut hash) = (Vec::new(), Vec::new());
    for row in 0..node.len {
        if printer.is_null(row) {
            hashes.append_null();
            continue;
        }
        text.clear();
        match floats {
            // It must get the same hash after its source has widened it to a double.
            Some(floats) => spelling::float(f64::from(floats.value(row)), &mut text),
            None => printer.text(row, &mut text),
        }
        hash.clear();
        transform.write_hash(&text, &mut hash);
        hashes.append_value(str::from_utf8(&hash).ok()?);
    }
    drop(printer);
    node.values = Values::Scalar(Type::String, Arc::new(hashes.finish()));
    Some(())
}

/// For [`Plan::flatten`]. A struct stays, as a field with no type, if it is null in some row where
/// its parent is not.
fn take_structs(node: &mut TypedNode, has_nulls: bool) -> bool {
    let is_struct = matches!(node.values, Values::Struct);
    if is_struct {
        node.values = Values::Null;
    }
    !is_struct || has_nulls
}

impl ColumnTree for TypedColumns {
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
        self.constants.as_ref()
    }

    fn occurs(&self, _: NodeId) -> bool {
        true
    }

    fn is_in_every_record(&self, _: NodeId) -> bool {
        true
    }

    fn is_transparent(&self, id: NodeId, path: &str, _: &[u8]) -> bool {
        match &self.nodes[id].values {
            Values::Map(_) | Values::Scalar(Type::Json, _) => false,
            Values::Scalar(Type::String, texts) => {
                !texts.as_string::<i32>().iter().flatten().any(|text| embeds(text.as_bytes(), path))
            }
            _ => true,
        }
    }
}
