//! Applies the rules to whole columns: the nodes of a shred, or typed columns.
//!
//! Every function here gives `None` as soon as a rule might treat two records differently, or might
//! have to look into a value. The caller then starts that chunk over, record by record. So giving
//! up is always safe, and going on must never leave a field that was to be dropped or hashed.

mod plan;
mod shreds;
mod typed;

use skippr_decode::shred::{NodeId, ROOT};
use skippr_decode::{Chunk, FolderKey, Limits, Shred};
use skippr_schema::Key;
use skippr_schema::names::stem;

use crate::Transform;
use crate::by_record::Rewritten;
pub(crate) use shreds::Edited;
pub(crate) use typed::edit_typed;

/// The tree of fields that shreds and typed columns share, so that one planner serves both. The
/// root is the record. A [`NodeId`] must be [`ROOT`] or come from the same tree.
///
/// `is_in_every_record` and `is_transparent` may answer `false` when in doubt, which only sends the
/// chunk down the record-by-record path. A wrong `true` could leave a private field in the output.
pub(crate) trait ColumnTree {
    fn key(&self, id: NodeId) -> &Key;

    fn key_mut(&mut self, id: NodeId) -> &mut Key;

    /// The fields of the objects at this node.
    fn members(&self, id: NodeId) -> &[NodeId];

    fn members_mut(&mut self, id: NodeId) -> &mut Vec<NodeId>;

    /// The node for the elements of the arrays at this node.
    fn items(&self, id: NodeId) -> Option<NodeId>;

    fn constants(&self) -> Option<&Shred>;

    /// Whether any record has the field, if only as a null.
    fn occurs(&self, id: NodeId) -> bool;

    /// Whether every record has this top-level field.
    fn is_in_every_record(&self, id: NodeId) -> bool;

    /// Whether the node's members and items are all that `path` could match within its values.
    /// `text` is the chunk's text.
    fn is_transparent(&self, id: NodeId, path: &str, text: &[u8]) -> bool;
}

/// The fields that every record gains: the keys of its folders, and the injected ones. The inner
/// `None` says that there are none. Call it before the tree is edited.
fn constants(
    transform: &Transform,
    chunk: &Chunk,
    tree: &impl ColumnTree,
    limits: &Limits,
) -> Option<Option<Shred>> {
    let mut missing: Vec<FolderKey> = Vec::new();
    for key in chunk.folder_keys.iter() {
        let name = stem(&key.name);
        // A record's own field wins over its folder's.
        match members_of(tree, ROOT).find(|&member| stem(&tree.key(member).text) == name) {
            Some(namesake) => tree.is_in_every_record(namesake).then_some(())?,
            None => missing.push(key.clone()),
        }
    }
    if missing.is_empty() && transform.injected.is_empty() {
        return Some(None);
    }
    // A constant could name the namespace.
    transform
        .namespaces
        .is_empty()
        .then(|| Rewritten::constants(transform, &missing, limits))?
        .map(Some)
}

/// Whether each top-level field has a key of its own, and no constant gives the name of one.
fn has_distinct_names(tree: &impl ColumnTree) -> bool {
    let mut keys = ahash::AHashSet::new();
    let constants = tree.constants().into_iter();
    let stems: Vec<String> = constants
        .flat_map(|shred| shred.members(ROOT).iter().map(|&id| stem(&shred.key(id).text)))
        .collect();
    members_of(tree, ROOT)
        .map(|member| tree.key(member))
        .all(|key| keys.insert(key) && (stems.is_empty() || !stems.contains(&stem(&key.text))))
}

fn members_of(tree: &impl ColumnTree, id: NodeId) -> impl Iterator<Item = NodeId> {
    tree.members(id).iter().copied().filter(|&member| tree.occurs(member))
}
