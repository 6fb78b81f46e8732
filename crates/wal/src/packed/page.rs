//! Moves blocks between memory and the scratch file.

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::block::Block;
use super::scratch::Slot;
use super::{lock, note_loss};

/// How many blocks stay in memory. The tests take few, so that most of theirs leave it.
const POOL_PAGES: usize = if cfg!(test) { 8 } else { 512 };
/// A smaller block stays in memory, and does not count.
const MIN_POOLED_BYTES: usize = 2 << 10;

/// The pages whose blocks are in memory, from the one that came first.
static POOL: Mutex<Vec<Weak<Mutex<Content>>>> = Mutex::new(Vec::new());

/// A block, wherever it is. Clones share it until one of them is edited.
#[derive(Clone, Default)]
pub(super) struct Page(Arc<Mutex<Content>>);

#[derive(Default)]
struct Content {
    block: Option<Arc<Block>>,
    /// Set if the scratch file has the block as it is now.
    stored: Option<Stored>,
    is_pooled: bool,
}

struct Stored {
    slot: Slot,
    entries: usize,
}

impl Page {
    pub fn new(block: Block) -> Self {
        let page = Self::default();
        page.hold(lock(&page.0), Arc::new(block));
        page
    }

    pub fn read(&self) -> Arc<Block> {
        let content = lock(&self.0);
        let Stored { slot, entries } = match (&content.block, &content.stored) {
            (None, Some(stored)) => stored,
            (block, _) => return block.clone().unwrap_or_default(),
        };
        let Ok(bytes) = slot.read().map_err(note_loss) else { return Arc::default() };
        let block = Arc::new(Block::decode(bytes, *entries));
        self.hold(content, block.clone());
        block
    }

    /// `edit` must not use any page.
    pub fn edit<T>(&mut self, edit: impl FnOnce(&mut Block) -> T) -> T {
        let mut block = self.read();
        if Arc::strong_count(&self.0) > 1 {
            *self = Self::default();
        }
        let mut content = lock(&self.0);
        (content.block, content.stored) = (None, None);
        let outcome = edit(Arc::make_mut(&mut block));
        self.hold(content, block);
        outcome
    }

    /// It lets go of this page's lock before it takes any other.
    fn hold(&self, mut content: MutexGuard<Content>, block: Arc<Block>) {
        let joins_pool = !content.is_pooled && block.size() >= MIN_POOLED_BYTES;
        content.is_pooled |= joins_pool;
        content.block = Some(block);
        drop(content);
        if joins_pool {
            for oldest in self.join_pool().iter().filter_map(Weak::upgrade) {
                lock(&oldest).leave_memory();
            }
        }
    }

    /// Returns the pages that must make room. They go a few at a time, since each time the whole
    /// pool is searched for pages that have been dropped.
    fn join_pool(&self) -> Vec<Weak<Mutex<Content>>> {
        let mut pool = lock(&POOL);
        pool.push(Arc::downgrade(&self.0));
        if pool.len() <= POOL_PAGES {
            return Vec::new();
        }
        pool.retain(|page| page.strong_count() > 0);
        let excess = pool.len().saturating_sub(POOL_PAGES * 7 / 8);
        pool.drain(..excess).collect()
    }
}

impl Content {
    fn leave_memory(&mut self) {
        self.is_pooled = false;
        if let (Some(block), None) = (&self.block, &self.stored) {
            match Slot::write(&block.encode()) {
                Ok(slot) => self.stored = Some(Stored { slot, entries: block.len() }),
                Err(error) => return log::debug!("a block stays in memory: {error}"),
            }
        }
        self.block = None;
    }
}
