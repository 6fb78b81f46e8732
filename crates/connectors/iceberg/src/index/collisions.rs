//! The keys that new files have more than once, or share with earlier ones.

use std::ops::Range;

use skippr_error::{Context, Result};

use super::{KeyIndex, Matches, OpenRun, hash_of};
use crate::table::{Contents, FileId};

impl KeyIndex<'_> {
    /// Indexes the last files of `contents`, and returns the keys that they have more than once or
    /// share with earlier files. No file may have been added between the last lookup and those.
    pub fn collisions(&mut self, contents: &Contents, files: Range<FileId>) -> Result<Collisions> {
        let run = self.build(contents, &Vec::from_iter(files.clone()))?;
        self.covered = files.end;
        Ok(Collisions { run, next_block: 0, rest: Vec::new() })
    }

    /// Takes over the run that [`KeyIndex::collisions`] has made.
    pub fn keep(&mut self, collisions: Collisions) {
        self.runs.push(collisions.run);
    }
}

/// Goes through the keys of new files in the order of their hashes, so that each older run is read
/// once at most, however large the load is.
pub(crate) struct Collisions {
    run: OpenRun,
    next_block: u64,
    /// The entries of a key whose last ones have not been read yet.
    rest: Vec<u128>,
}

impl Collisions {
    const BLOCKS_AT_ONCE: u64 = 2048;

    /// All rows of some keys that have several. `None` once there are no more keys.
    pub fn next(&mut self, index: &KeyIndex, contents: &Contents) -> Result<Option<Matches>> {
        let (mut entries, end) = (std::mem::take(&mut self.rest), self.run.run.blocks());
        let blocks = self.next_block..end.min(self.next_block + Self::BLOCKS_AT_ONCE);
        self.next_block = blocks.end;
        self.run.run.read_blocks(blocks, &mut entries).context(|| index.scratch.write_failure())?;
        let Some(&last) = entries.last() else { return Ok(None) };
        if self.next_block < end {
            self.rest = entries.split_off(entries.partition_point(|&entry| entry < hash_of(last)));
        }
        let keys = || entries.chunk_by(|a, b| hash_of(*a) == hash_of(*b)).zip(0u32..);
        let numbered = Vec::from_iter(keys().map(|(same, at)| hash_of(same[0]) | u128::from(at)));
        let Matches(stored) = index.find_sorted(contents, &numbered)?;
        let (mut stored, mut all) = (stored.into_iter().peekable(), Vec::new());
        for (same, at) in keys() {
            let start = all.len();
            all.extend(std::iter::from_fn(|| stored.next_if(|(key, _)| *key == at)));
            if all.len() > start || same.len() > 1 {
                all.extend(same.iter().filter_map(|&entry| Some((at, self.run.row_of(entry)?))));
            }
        }
        Ok(Some(Matches(all)))
    }
}
