//! The ids of messages that have landed. They are committed along with their rows.

use std::collections::{BTreeMap, HashSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use skippr_error::{Error, Result};
use skippr_wal::{MessageIds, MessageIdsUpdate, random_id};
use xxhash_rust::xxh3::xxh3_128;
/// Full blocks are joined once more. Each commit looks at every block, so millions of ids must be few.
const LARGE_BLOCK_IDS: usize = 4096;

/// The ids of deleted messages that are remembered, within [`KEPT_SECONDS`].
#[derive(Clone, Copy, Default)]
pub struct Retention {
    /// At least this many of the latest.
    pub ids: usize,
    /// And all of this many seconds, however many those are.
    pub seconds: i64,
}

/// As long as a queue such as SQS can keep a message.
const KEPT_SECONDS: i64 = 14 * 86_400;
/// Smaller blocks are joined, so that a trickle does not make a block per message.
const BLOCK_IDS: usize = 128;

type Id = [u8; 12];

/// The blocks that the log has, by their keys.
type Stored = BTreeMap<String, MessageIds>;

struct Block {
    at: i64,
    is_deleted: bool,
    ids: Vec<Id>,
}

/// It is ahead of the log by the updates that it has handed out, so it must go if their commit fails.
#[derive(Default)]
pub struct SeenMessages {
    forgets: bool,
    retention: Retention,
    ids: HashSet<Id>,
    /// Their keys sort by time.
    blocks: BTreeMap<String, Block>,
    unsaved: Vec<Id>,
    /// The block of the last commit, and whether its messages have been deleted since.
    latest: Option<(String, bool)>,
    /// The block that takes the ids of deleted messages.
    filling: Option<String>,
    /// The blocks that were filled before it, and have yet to be joined.
    filled: Vec<String>,
}

impl Block {
    fn read(MessageIds { at, is_deleted, ids }: &MessageIds) -> Result<Self> {
        let bytes = BASE64_STANDARD
            .decode(ids)
            .map_err(|error| Error::state("the ids of messages are damaged").cause(error))?;
        Ok(Self { at: *at, is_deleted: *is_deleted, ids: bytes.as_chunks().0.to_vec() })
    }
}

impl SeenMessages {
    /// Of several workers only one `forgets`, so that their commits do not clash.
    pub fn new(forgets: bool, retention: Retention) -> Self {
        Self { forgets, retention, ..Self::default() }
    }

    fn unknown<'s>(&self, stored: &'s Stored) -> Vec<(&'s String, &'s MessageIds)> {
        stored.iter().filter(|(key, _)| !self.blocks.contains_key(*key)).collect()
    }

    /// Takes over what the log has, from earlier runs and from other workers.
    pub fn follow(&mut self, stored: &Stored) -> Result<()> {
        for (_, gone) in self.blocks.extract_if(.., |key, _| !stored.contains_key(key)) {
            gone.ids.iter().for_each(|id| _ = self.ids.remove(id));
        }
        for (key, block) in self.unknown(stored) {
            let block = Block::read(block)?;
            self.ids.extend(&block.ids);
            self.blocks.insert(key.clone(), block);
        }
        Ok(())
    }

    /// Whether no other worker has committed any of the ids that were last handed out.
    pub fn is_still_new(&self, stored: &Stored) -> bool {
        let latest: HashSet<&Id> = self
            .latest
            .iter()
            .filter_map(|(key, _)| self.blocks.get(key))
            .flat_map(|block| &block.ids)
            .collect();
        let is_apart = |block: Block| !block.ids.iter().any(|id| latest.contains(id));
        self.unknown(stored)
            .into_iter()
            .all(|(_, stored_block)| Block::read(stored_block).is_ok_and(is_apart))
    }

    /// Whether the id is new.
    pub fn insert(&mut self, id: &str) -> bool {
        let hash = xxh3_128(id.as_bytes()).to_be_bytes();
        let id: Id = std::array::from_fn(|at| hash[at]);
        let is_new = self.ids.insert(id);
        self.unsaved.extend(is_new.then_some(id));
        is_new
    }

    /// The sender knows that the messages of the last commit have landed.
    pub fn note_deleted(&mut self) {
        self.latest.iter_mut().for_each(|(_, is_deleted)| *is_deleted = true);
    }

    /// What the next commit must hold: the new ids, the last deletion, and what is too old.
    pub fn take_updates(&mut self, now: i64) -> Result<Vec<MessageIdsUpdate>> {
        let mut updates = Vec::new();
        if let Some((key, true)) = self.latest.take() {
            let mut ids = self.remove(key, &mut updates);
            if let Some(key) = self.filling.take() {
                ids.extend(self.remove(key, &mut updates));
            }
            let filled = self.filled.iter().filter_map(|key| self.blocks.get(key));
            if filled.map(|block| block.ids.len()).sum::<usize>() + ids.len() >= LARGE_BLOCK_IDS {
                for key in std::mem::take(&mut self.filled) {
                    ids.extend(self.remove(key, &mut updates));
                }
            }
            let count = ids.len();
            let key = self.add(Block { at: now, is_deleted: true, ids }, &mut updates)?;
            match count {
                ..BLOCK_IDS => self.filling = Some(key),
                BLOCK_IDS..LARGE_BLOCK_IDS => self.filled.push(key),
                _ => {}
            }
        }
        let (mut newer, Retention { ids, seconds }) = (0, self.retention);
        let is_spent = |(_, block): &(&String, &Block)| {
            let is_surplus = block.is_deleted && newer >= ids && now - block.at >= seconds;
            newer += if block.is_deleted { block.ids.len() } else { 0 };
            self.forgets && (is_surplus || now - block.at > KEPT_SECONDS)
        };
        let spent: Vec<String> =
            self.blocks.iter().rev().filter(is_spent).map(|(key, _)| key.clone()).collect();
        for key in spent {
            for id in self.remove(key, &mut updates) {
                self.ids.remove(&id);
            }
        }
        if !self.unsaved.is_empty() {
            let block =
                Block { at: now, is_deleted: false, ids: std::mem::take(&mut self.unsaved) };
            self.latest = Some((self.add(block, &mut updates)?, false));
        }
        Ok(updates)
    }

    fn add(&mut self, block: Block, updates: &mut Vec<MessageIdsUpdate>) -> Result<String> {
        let (Block { at, is_deleted, .. }, ids) =
            (&block, BASE64_STANDARD.encode(block.ids.as_flattened()));
        let (key, stored) = (
            format!("{at:012}-{}", random_id()?),
            MessageIds { at: *at, is_deleted: *is_deleted, ids },
        );
        updates.push(MessageIdsUpdate { key: key.clone(), block: Some(stored) });
        self.blocks.insert(key.clone(), block);
        Ok(key)
    }

    fn remove(&mut self, key: String, updates: &mut Vec<MessageIdsUpdate>) -> Vec<Id> {
        let Some(block) = self.blocks.remove(&key) else { return Vec::new() };
        updates.push(MessageIdsUpdate { key, block: None });
        block.ids
    }
}

#[cfg(test)]
mod tests {
    use super::super::RETENTION;
    use super::*;

    fn loaded(log: &Stored) -> SeenMessages {
        let mut seen = SeenMessages::new(true, RETENTION);
        seen.follow(log).unwrap();
        seen
    }

    fn commit(seen: &mut SeenMessages, now: i64, log: &mut Stored) {
        for MessageIdsUpdate { key, block } in seen.take_updates(now).unwrap() {
            assert_eq!(log.remove(&key).is_some(), block.is_none());
            log.extend(block.map(|block| (key, block)));
        }
    }

    #[test]
    fn undeleted_id_outlasts_any_count_of_deleted_ones_but_not_two_weeks() {
        let (mut seen, mut log) = (SeenMessages::new(true, RETENTION), Stored::new());
        seen.insert("undeleted");
        commit(&mut seen, 0, &mut log);
        for batch in 1..=120 {
            (0..1000).for_each(|n| assert!(seen.insert(&format!("{batch}.{n}"))));
            commit(&mut seen, batch, &mut log);
            seen.note_deleted();
        }
        let mut seen = loaded(&log);
        assert_eq!(["undeleted", "21.0", "1.0"].map(|id| seen.insert(id)), [false, false, true]);
        commit(&mut seen, KEPT_SECONDS + 1, &mut log);
        assert!(loaded(&log).insert("undeleted"));
    }

    #[test]
    fn trickle_of_messages_makes_few_blocks() {
        let (mut seen, mut log) = (SeenMessages::new(true, RETENTION), Stored::new());
        for n in 0..1000 {
            seen.insert(&n.to_string());
            commit(&mut seen, n, &mut log);
            seen.note_deleted();
        }
        assert_eq!((log.len(), loaded(&log).ids.len()), (9, 1000));
    }

    #[test]
    fn flood_is_remembered_for_the_stated_time_in_few_blocks() {
        let retention = Retention { ids: 1000, seconds: 5 };
        let (mut seen, mut log) = (SeenMessages::new(true, retention), Stored::new());
        for batch in 0..1000 {
            (0..50).for_each(|n| assert!(seen.insert(&format!("{batch}.{n}"))));
            commit(&mut seen, batch / 100, &mut log);
            seen.note_deleted();
        }
        let mut seen = loaded(&log);
        assert!((500..1000).all(|batch| !seen.insert(&format!("{batch}.0"))));
        assert!(seen.insert("300.0") && log.len() < 50, "{} blocks", log.len());
    }
}
