//! A sorted map of bytes: a B-tree of two levels, whose root stays in memory.

use std::sync::Arc;

use super::block::{BLOCK_BYTES, Block, Entry};
use super::page::Page;

#[derive(Clone, Default)]
pub(super) struct Tree {
    leaves: Arc<Vec<Leaf>>,
    len: usize,
}

#[derive(Clone)]
struct Leaf {
    /// Its keys are at least this, and less than the next leaf's. The first leaf takes any below.
    start: Arc<[u8]>,
    page: Page,
}

impl Tree {
    pub fn len(&self) -> usize {
        self.len
    }

    /// The index of the leaf that has the key or would get it. Zero if there is no leaf.
    fn leaf_of(&self, key: &[u8]) -> usize {
        match self.leaves.split_first() {
            Some((_, [.., last])) if *last.start <= *key => self.leaves.len() - 1,
            Some((_, later)) => later.partition_point(|leaf| *leaf.start <= *key),
            None => 0,
        }
    }

    pub fn get<T>(&self, key: &[u8], look: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        let block = self.leaves.get(self.leaf_of(key))?.page.read();
        look(block.get(block.search(key).ok()?)?.value)
    }

    pub fn insert(&mut self, entry: Entry) {
        let index = self.leaf_of(entry.key);
        let leaves = Arc::make_mut(&mut self.leaves);
        let is_last = index + 1 == leaves.len();
        let alone = || {
            let mut block = Block::default();
            block.insert(0, entry);
            block
        };
        let insert = |block: &mut Block| {
            let found = block.search(entry.key);
            // Entries that come in order leave full blocks behind, and not half-full ones.
            if is_last && found == Err(block.len()) && block.size() + entry.size() > BLOCK_BYTES {
                return (true, Some(alone()));
            }
            found.into_iter().for_each(|at| block.remove(at));
            block.insert(found.unwrap_or_else(|at| at), entry);
            (found.is_err(), (block.size() > BLOCK_BYTES).then(|| block.compact()).flatten())
        };
        let (is_new, next) = match leaves.get_mut(index) {
            Some(leaf) => leaf.page.edit(insert),
            None => (true, Some(alone())),
        };
        if let Some(block) = next {
            let start = block.get(0).map(|first| first.key.into()).unwrap_or_default();
            leaves.insert(leaves.len().min(index + 1), Leaf { start, page: Page::new(block) });
        }
        self.len += usize::from(is_new);
    }

    pub fn remove(&mut self, key: &[u8]) {
        let index = self.leaf_of(key);
        let Some(leaf) = Arc::make_mut(&mut self.leaves).get_mut(index) else { return };
        let remove = |block: &mut Block| {
            block.remove(block.search(key).ok()?);
            Some(block.len())
        };
        let Some(left) = leaf.page.edit(remove) else { return };
        if left == 0 {
            Arc::make_mut(&mut self.leaves).remove(index);
        }
        self.len -= 1;
    }

    /// It goes through the tree as that is now, whatever is done to it later.
    pub fn cursor_at(&self, key: &[u8]) -> Cursor {
        let leaf = self.leaf_of(key);
        let block = self.leaves.get(leaf).map(|leaf| leaf.page.read()).unwrap_or_default();
        let next = block.search(key).unwrap_or_else(|at| at);
        Cursor { leaves: self.leaves.clone(), leaf, block, next }
    }
}

impl PartialEq for Tree {
    fn eq(&self, other: &Self) -> bool {
        let have_same_entries = || {
            let (mut ours, mut theirs) = (self.cursor_at(&[]), other.cursor_at(&[]));
            while let Some((one, other)) = ours.advance().zip(theirs.advance()) {
                if (one.key, one.value) != (other.key, other.value) {
                    return false;
                }
            }
            true
        };
        self.len == other.len && (Arc::ptr_eq(&self.leaves, &other.leaves) || have_same_entries())
    }
}

pub(super) struct Cursor {
    leaves: Arc<Vec<Leaf>>,
    leaf: usize,
    block: Arc<Block>,
    next: usize,
}

impl Cursor {
    pub fn advance(&mut self) -> Option<Entry<'_>> {
        while self.next == self.block.len() {
            self.block = self.leaves.get(self.leaf + 1)?.page.read();
            (self.leaf, self.next) = (self.leaf + 1, 0);
        }
        self.next += 1;
        self.block.get(self.next - 1)
    }
}
