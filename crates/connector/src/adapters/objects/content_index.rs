//! Finds checkpoints by the content that has landed under them, with 32 bytes of memory for each.

use std::collections::BTreeSet;

use skippr_wal::Checkpoints;
use skippr_wal::packed::PackedList;
use xxhash_rust::xxh3::xxh3_64;

use super::landed::stem;
use super::progress::Progress;

#[derive(Default)]
pub(super) struct ContentIndex {
    /// The offsets that earlier scans reached, by the head of the text. Format 2 saved no head, so
    /// there by the file's stem.
    offsets: NumbersByText,
    /// Indexes in `keys`, by the hash at such an offset, or by the start of a skipped file.
    holders: NumbersByText,
    /// Those of renamed files, by the name that they landed under.
    moved: NumbersByText,
    keys: PackedList<String>,
    /// When the newest file that has been read was last written.
    pub newest: Option<i64>,
}

impl ContentIndex {
    pub fn of(checkpoints: &Checkpoints) -> Self {
        let mut index = Self::default();
        index.offsets.sorted.reserve_exact(checkpoints.len());
        index.holders.sorted.reserve_exact(checkpoints.len());
        for (key, checkpoint) in checkpoints.iter() {
            // Another kind of source may have written this checkpoint.
            if let Ok(progress) = checkpoint.read() {
                index.add_with(key, &progress, |numbers, pair| numbers.sorted.push(pair));
            }
        }
        for numbers in [&mut index.offsets, &mut index.holders, &mut index.moved] {
            numbers.sorted.sort_unstable();
            numbers.sorted.dedup();
        }
        index
    }

    pub fn add(&mut self, key: &str, progress: &Progress) {
        self.add_with(key.into(), progress, |numbers, pair| _ = numbers.later.insert(pair));
    }

    fn add_with(&mut self, key: String, progress: &Progress, put: fn(&mut NumbersByText, Pair)) {
        let number = self.keys.len() as u64;
        for content in progress.contents() {
            let position = &content.position;
            if content.has_landed() {
                let head = position.head.as_deref().map_or_else(|| hash(&stem(&key)), hash);
                put(&mut self.offsets, (head, position.offset));
            }
            let text = content.skipped.as_ref().map(|skipped| &skipped.start);
            if let Some(text) = text.or(content.has_landed().then_some(&position.hash)) {
                put(&mut self.holders, (hash(text), number));
            }
            self.newest = self.newest.max(content.modified);
        }
        if let Some(name) = &progress.landed_as {
            put(&mut self.moved, (hash(name), number));
        }
        self.keys.push(&key);
    }

    pub fn has_offsets(&self) -> bool {
        !(self.offsets.sorted.is_empty() && self.offsets.later.is_empty())
    }

    pub fn offsets(&self, head: &str) -> impl Iterator<Item = u64> + use<'_> {
        self.offsets.get(head)
    }

    /// The keys that have had content with this hash or start, from the one that was added last.
    pub fn holders(&self, hash: &str) -> impl Iterator<Item = String> + use<'_> {
        self.holders.get(hash).rev().filter_map(|number| self.keys.get(number as usize))
    }

    /// As [`ContentIndex::holders`], of the files that landed under this name.
    pub fn moved_from(&self, name: &str) -> impl Iterator<Item = String> + use<'_> {
        self.moved.get(name).rev().filter_map(|number| self.keys.get(number as usize))
    }
}

/// A text's hash, and one of its numbers.
type Pair = (u64, u64);

/// Only the texts' hashes are kept. Among a million texts, another passes for one of them once in
/// 18 trillion searches, and then costs a needless comparison.
#[derive(Default)]
struct NumbersByText {
    sorted: Vec<Pair>,
    later: BTreeSet<Pair>,
}

impl NumbersByText {
    fn get(&self, text: &str) -> impl DoubleEndedIterator<Item = u64> + use<'_> {
        let (first, last) = ((hash(text), 0), (hash(text), u64::MAX));
        let start = self.sorted.partition_point(|pair| *pair < first);
        let end = self.sorted.partition_point(|pair| *pair <= last);
        self.sorted[start..end].iter().chain(self.later.range(first..=last)).map(|pair| pair.1)
    }
}

pub(super) fn hash(text: &str) -> u64 {
    xxh3_64(text.as_bytes())
}

#[cfg(test)]
mod tests {
    use skippr_wal::Checkpoint;

    use super::*;

    fn saved(number: u64) -> (String, Progress) {
        let mut progress =
            Progress { landed_as: Some(format!("name {}", number % 5)), ..Progress::default() };
        let position = &mut progress.position;
        (position.offset, position.hash) = (number % 11, format!("hash {}", number % 7));
        position.head = Some(format!("head {}", number % 3));
        (format!("{number:04}"), progress)
    }

    #[test]
    fn index_finds_what_a_search_of_all_checkpoints_does() {
        let all = Vec::from_iter((0..600).map(saved));
        let stored = all[..400].iter().map(|(key, it)| (key.clone(), Checkpoint::new(it).unwrap()));
        let mut index = ContentIndex::of(&stored.collect());
        all[400..].iter().for_each(|(key, progress)| index.add(key, progress));
        let keys = |is_it: &dyn Fn(&Progress) -> bool| {
            Vec::from_iter(all.iter().rev().filter(|(_, it)| is_it(it)).map(|(key, _)| key.clone()))
        };
        for number in 0..8 {
            let [hash, name, head] = ["hash", "name", "head"].map(|it| format!("{it} {number}"));
            let holders = keys(&|it| it.has_landed() && it.position.hash == hash);
            assert_eq!(Vec::from_iter(index.holders(&hash)), holders);
            let moved = keys(&|it| it.landed_as.as_ref() == Some(&name));
            assert_eq!(Vec::from_iter(index.moved_from(&name)), moved);
            let offsets = if number < 3 { 1..11 } else { 0..0 };
            assert_eq!(BTreeSet::from_iter(index.offsets(&head)), offsets.collect());
        }
    }
}
