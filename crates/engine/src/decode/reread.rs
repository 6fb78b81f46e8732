//! Widens a type in a commit that has more inputs than its journal has room for.
//!
//! The rows so far are then lost. The commit goes on to its end only to learn the types, and the
//! source reads all of it again. So the types still come from every value.

use skippr_connector::Piece;
use skippr_error::Result;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::PendingCommit;

#[derive(Default)]
pub(super) struct Reread {
    /// The source can read the commit again, so the journal may leave inputs out.
    pub is_possible: bool,
    /// Rows that are not in the journal no longer fit the schema.
    pub is_needed: bool,
    /// The fingerprints of the pieces that inference has seen in earlier readings, sorted.
    earlier: Vec<u64>,
    /// Those that it has first seen in this one.
    latest: Vec<u64>,
}

impl Reread {
    /// Whether inference has yet to see this piece, and so would not count its values twice. From now
    /// on it counts as seen in later readings.
    pub fn note(&mut self, Piece { input, stub, .. }: &Piece) -> bool {
        let is_tracked = self.is_possible || !self.earlier.is_empty();
        let Some(stub) = stub.as_ref().filter(|_| is_tracked) else { return true };
        let fingerprint = xxh3_64_with_seed(input.name.as_bytes(), stub.fingerprint());
        let is_new = self.earlier.binary_search(&fingerprint).is_err();
        self.latest.extend(is_new.then_some(fingerprint));
        is_new
    }
}

impl PendingCommit<'_> {
    /// If `is_possible`, its owner must ask [`PendingCommit::needs_reread`] before it finishes it.
    pub fn with_rereads(mut self, is_possible: bool) -> Self {
        self.reread.is_possible = is_possible;
        self
    }

    /// Whether the journal should take no more inputs, and can do without them.
    pub(super) fn has_full_journal(&self) -> bool {
        self.reread.is_possible && self.journal.is_full()
    }

    /// Call it once all data has been added. If so, the commit cannot be finished.
    pub fn needs_reread(&mut self) -> Result<bool> {
        if self.reread.is_possible && !self.reread.is_needed && !self.is_journal_whole {
            // Decoding stale windows again may widen a type once more.
            match self.keep_output() {
                Err(error) if error.is_conflict() => return Ok(true),
                kept => kept?,
            }
        }
        Ok(self.reread.is_needed)
    }

    /// Starts from what inference has learned in a commit whose data is about to come again.
    pub fn take_types_from(&mut self, stale: Self) {
        let Reread { mut earlier, mut latest, .. } = stale.reread;
        earlier.append(&mut latest);
        earlier.sort_unstable();
        (self.namespaces, self.reread.earlier) = (stale.namespaces, earlier);
    }
}
