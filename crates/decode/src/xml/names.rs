//! Which elements were taken as records, so that the files of one table are read alike.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// Bounds a checkpoint.
const MAX_NAMES: usize = 64;

/// Stored in checkpoints.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RecordNames {
    kinds: BTreeSet<String>,
    /// Each root with the records that repeat in it.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    lists: BTreeSet<(String, String)>,
}

impl RecordNames {
    pub fn is_empty(&self) -> bool {
        self.kinds.is_empty()
    }

    pub fn merge(&mut self, other: &RecordNames) {
        self.kinds.extend(other.kinds.iter().cloned());
        self.lists.extend(other.lists.iter().cloned());
    }

    pub(super) fn add_kind(&mut self, name: &[u8]) {
        let name = String::from_utf8_lossy(name);
        if self.kinds.len() < MAX_NAMES && !self.kinds.contains(&*name) {
            self.kinds.insert(name.into());
        }
    }

    pub(super) fn add_list(&mut self, root: &[u8], item: &[u8]) {
        if self.lists.len() < MAX_NAMES && !self.items_of(root).any(|known| known == item) {
            self.lists.insert((
                String::from_utf8_lossy(root).into(),
                String::from_utf8_lossy(item).into(),
            ));
        }
    }

    pub(super) fn items_of<'a>(&'a self, root: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        self.lists
            .iter()
            .filter(move |(list, _)| list.as_bytes() == root)
            .map(|(_, item)| item.as_bytes())
    }

    pub(super) fn has_several_kinds_with(&self, other: &RecordNames) -> bool {
        self.kinds.union(&other.kinds).nth(1).is_some()
    }
}

/// `orders`, `OrderList` and `ArrayOfOrder` are named for the `order` within them.
pub(super) fn is_plural_of(root: &[u8], item: &[u8]) -> bool {
    let local =
        |name: &[u8]| name.rsplit(|&byte| byte == b':').next().unwrap_or(name).to_ascii_lowercase();
    let (root, item) = (local(root), local(item));
    let ending = root.strip_prefix(&item[..]).map(|rest| rest.strip_prefix(b"_").unwrap_or(rest));
    matches!(ending, Some(b"s" | b"es" | b"list" | b"set"))
        || root.strip_prefix(b"arrayof") == Some(&item)
        || root.strip_suffix(b"ies").is_some_and(|stem| item.strip_suffix(b"y") == Some(stem))
}
