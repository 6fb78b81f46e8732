//! Which columns each rule applies to.

use std::collections::{BTreeMap, BTreeSet};

use ahash::AHashMap;
use skippr_decode::shred::{NodeId, ROOT};
use skippr_schema::Key;
use skippr_schema::names::stem;

use super::{ColumnTree, members_of};
use crate::Transform;
use crate::path::{Name, NewName, Path};

/// A field that a path has matched.
pub(super) struct Match {
    /// The nodes above it, from the root to its own object.
    pub ancestors: Vec<NodeId>,
    pub id: NodeId,
}

/// Finds paths among the keys as the source has them, so the order of the rules does not matter.
pub(super) struct Finder<'a, T> {
    tree: &'a T,
    text: &'a [u8],
    is_flat: bool,
    dropped: BTreeSet<NodeId>,
    names: AHashMap<NodeId, Name>,
}

impl<'a, T: ColumnTree> Finder<'a, T> {
    pub fn new(transform: &Transform, tree: &'a T, text: &'a [u8]) -> Self {
        Self {
            tree,
            text,
            is_flat: transform.is_flat,
            dropped: BTreeSet::new(),
            names: AHashMap::new(),
        }
    }

    pub fn find(&mut self, path: &Path) -> Option<Vec<Match>> {
        let mut found = Vec::new();
        for reading in &path.readings {
            self.descend(ROOT, reading, &mut Vec::new(), &mut found)?;
        }
        if !found.is_empty() {
            path.note_match();
        }
        found.retain(|field| !self.dropped.contains(&field.id));
        Some(found)
    }

    /// Arrays on the way are looked through.
    fn descend(
        &mut self,
        id: NodeId,
        path: &str,
        ancestors: &mut Vec<NodeId>,
        found: &mut Vec<Match>,
    ) -> Option<()> {
        let tree = self.tree;
        tree.is_transparent(id, path, self.text).then_some(())?;
        ancestors.push(id);
        if let Some(items) = tree.items(id) {
            self.descend(items, path, ancestors, found)?;
        }
        for member in members_of(tree, id) {
            let name =
                self.names.entry(member).or_insert_with(|| Name::new(&tree.key(member).text));
            match name.strip(path, self.is_flat) {
                Some("") => found.push(Match { ancestors: ancestors.clone(), id: member }),
                Some(rest) if !self.dropped.contains(&member) => {
                    self.descend(member, rest, ancestors, found)?
                }
                _ => {}
            }
        }
        ancestors.pop().map(drop)
    }
}

pub(super) struct Plan<'t> {
    /// Each field to drop, with its object.
    dropped: BTreeMap<NodeId, NodeId>,
    /// Each field to hash, and the elements of its arrays at any depth.
    pub hashed: Vec<NodeId>,
    /// Each field to rename, with its object.
    renamed: BTreeMap<NodeId, (NodeId, &'t NewName)>,
    /// The names of the fields to inject, by the name rule.
    injected: Vec<String>,
    /// For each of `namespace_fields`, its column, if the records have it.
    pub namespaces: Vec<Option<NodeId>>,
    /// The containers that have a changed field within them.
    pub edited: BTreeSet<NodeId>,
}

impl<'t> Plan<'t> {
    pub fn new(transform: &'t Transform, tree: &impl ColumnTree, text: &[u8]) -> Option<Self> {
        let mut finder = Finder::new(transform, tree, text);
        let (dropped, hashed, renamed, namespaces, edited) = Default::default();
        let injected =
            transform.injected.iter().map(|(key, _)| stem(&String::from_utf8_lossy(key))).collect();
        let mut plan = Self { dropped, hashed, renamed, injected, namespaces, edited };
        for path in &transform.drops {
            for Match { ancestors, id } in finder.find(path)? {
                finder.dropped.insert(id);
                plan.dropped.insert(id, *ancestors.last()?);
                plan.edited.extend(ancestors);
            }
        }
        for path in &transform.hashes {
            for Match { ancestors, id } in finder.find(path)? {
                let levels = std::iter::successors(Some(id), |&id| tree.items(id));
                plan.hashed.extend(levels.clone());
                plan.edited.extend(ancestors.into_iter().chain(levels));
            }
        }
        plan.hashed.sort_unstable();
        plan.hashed.dedup();
        for (path, name) in &transform.renames {
            for Match { ancestors, id } in finder.find(path)? {
                plan.renamed.insert(id, (*ancestors.last()?, name));
                plan.edited.extend(ancestors);
            }
        }
        for path in &transform.namespaces {
            let found = finder.find(path)?;
            (found.len() <= 1).then_some(())?;
            plan.namespaces.push(found.first().map(|field| field.id));
        }
        Some(plan)
    }

    pub fn drop_and_rename(&self, tree: &mut impl ColumnTree) -> Option<()> {
        for (dropped, &object) in &self.dropped {
            tree.members_mut(object).retain(|member| member != dropped);
        }
        for (&id, (_, new)) in &self.renamed {
            *tree.key_mut(id) = Key::new(&new.name.text);
        }
        // Which of two namesakes keeps the name depends on the records in which they meet.
        let is_alone = |(&id, &(object, new)): (&NodeId, &(NodeId, &NewName))| {
            members_of(tree, object)
                .all(|other| other == id || stem(&tree.key(other).text) != new.name.stem)
        };
        let is_taken = |injected: &String| {
            members_of(tree, ROOT).any(|id| stem(&tree.key(id).text) == *injected)
        };
        (self.renamed.iter().all(is_alone) && !self.injected.iter().any(is_taken)).then_some(())
    }

    /// Makes the members of objects fields of the record, each under its dotted path.
    ///
    /// `open` takes from a node the objects that have members, and returns whether values of other
    /// kinds are left, which stay under the node's own path.
    pub fn flatten<T: ColumnTree>(
        &self,
        tree: &mut T,
        mut open: impl FnMut(&mut T, NodeId) -> Option<bool>,
    ) -> Option<()> {
        let below = |prefix: String, members: Vec<NodeId>| {
            members.into_iter().rev().map(move |id| (prefix.clone(), id))
        };
        let mut waiting: Vec<_> =
            below(String::new(), std::mem::take(tree.members_mut(ROOT))).collect();
        while let Some((prefix, id)) = waiting.pop() {
            if !self.renamed.get(&id).is_some_and(|(_, new)| new.is_whole) {
                tree.key_mut(id).text.insert_str(0, &prefix);
            }
            // A key that an object repeats is numbered by the object, and not by the record.
            (tree.key(id).repeat == 0 || prefix.is_empty() && tree.members(id).is_empty())
                .then_some(())?;
            if open(tree, id)? {
                tree.members_mut(ROOT).push(id);
            }
            waiting.extend(below(
                format!("{}.", tree.key(id).text),
                std::mem::take(tree.members_mut(id)),
            ));
        }
        Some(())
    }
}
